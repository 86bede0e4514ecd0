.PHONY: $(phplibdir)/redis_shard.so
$(phplibdir)/redis_shard.so:
	PHP=$(PHP_EXECUTABLE) PHP_CONFIG=$(REDIS_SHARD_PHP_CONFIG) \
		$(CARGO) build --release --locked --manifest-path $(top_srcdir)/Cargo.toml --target-dir $(top_builddir)/target
	mkdir -p $(phplibdir)
	cp $(top_builddir)/target/release/libredis_shard.so $@
