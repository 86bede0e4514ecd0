# The build context is a folder with install.phar, SHA256SUMS and the glibc archives of a release:
#   docker build -f packaging/docker/debian.Dockerfile target/dist
ARG PHP_VERSION=8.4
FROM php:${PHP_VERSION}-fpm

RUN --mount=type=bind,target=/release php /release/install.phar
RUN php --ri redis_shard && redis-shard --help
