# Not phony, so that `sudo make install` does not need cargo. Cargo runs in the source folder, to find .cargo there.
$(phplibdir)/redis_shard.so: $(shell find $(top_srcdir)/src $(top_srcdir)/Cargo.* $(top_srcdir)/build.rs -type f)
	cd $(top_srcdir) && PHP=$(PHP_EXECUTABLE) PHP_CONFIG=$(REDIS_SHARD_PHP_CONFIG) \
		$(CARGO) build --release --locked --target-dir $(top_builddir)/target
	mkdir -p $(phplibdir)
	cp $(top_builddir)/target/$(CARGO_BUILD_TARGET)/release/libredis_shard.so $@

# The extension works without the command, so a prefix that cannot be written fails only this step.
# pecl, which sets PHP_PEAR_VERSION, would turn the command's links into files that cannot be run. So pecl installs no
# command, and pecl's package has no folder cli.
.PHONY: install-command
install: install-command
install-command:
	-@if test -z "$$PHP_PEAR_VERSION" && test -d $(top_srcdir)/cli; then \
		sh $(top_srcdir)/packaging/install-command $(INSTALL_ROOT)$(prefix); \
	fi
