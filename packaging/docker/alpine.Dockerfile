# The build context is a folder with install.phar, SHA256SUMS and the musl archives of a release:
#   docker build -f packaging/docker/alpine.Dockerfile target/dist
ARG PHP_VERSION=8.4
FROM php:${PHP_VERSION}-fpm-alpine

RUN --mount=type=bind,target=/release php /release/install.phar
RUN php --ri redis_shard && redis-shard --help
