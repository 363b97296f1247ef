# `make install` and `make uninstall` take PREFIX and DESTDIR. `make deb` leaves a package in $(BUILD).
.PHONY: installable install uninstall deb build-deb
PREFIX ?= /usr/local
INSTALL_ROOT = $(DESTDIR)$(PREFIX)
PROGRAMS = bitfront bitfront-worker

# Plain `make` builds all of this, so that `sudo make install` leaves no files of root's in $(BUILD).
.DEFAULT_GOAL = installable
installable: all manual

install: installable
	install -D -m 755 -t "$(INSTALL_ROOT)/bin" $(addprefix $(BUILD)/,$(PROGRAMS))
	install -D -m 644 -t "$(INSTALL_ROOT)/share/man/man1" $(MAN_FOLDER)/*.1
	install -D -m 644 -t "$(INSTALL_ROOT)/share/bash-completion/completions" $(COMPLETION_FOLDER)/*
	install -D -m 644 -t "$(INSTALL_ROOT)/share/doc/bitfront" LICENSE $(wildcard README.md)
	install -D -m 644 -t "$(INSTALL_ROOT)/share/doc/bitfront/docs" $(wildcard docs/*.*)
	install -D -m 644 -t "$(INSTALL_ROOT)/share/doc/bitfront/examples" $(wildcard examples/*.*)

uninstall:
	rm -f $(foreach program,$(PROGRAMS),"$(INSTALL_ROOT)/bin/$(program)")
	rm -f $(foreach program,$(PROGRAMS),"$(INSTALL_ROOT)/share/bash-completion/completions/$(program)")
	rm -f "$(INSTALL_ROOT)/share/man/man1/"bitfront.1 "$(INSTALL_ROOT)/share/man/man1/"bitfront-*.1
	rm -rf "$(INSTALL_ROOT)/share/doc/bitfront"

deb:
	@$(SETUP) build deb
	@$(MAKE) $(AFTER_SETUP) build-deb

DEB_ROOT = $(BUILD)/deb/debian/bitfront
build-deb: installable
	@rm -rf $(BUILD)/deb
	@$(MAKE) --no-print-directory --silent install DESTDIR=$(DEB_ROOT) PREFIX=/usr
	@scripts/package-deb.sh $(BUILD)/deb $(BUILD)
