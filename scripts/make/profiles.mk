# Each file in coordinator/target/profiles/ becomes a built-in target of the same name.
PROFILES := $(sort $(wildcard coordinator/target/profiles/*.json))

$(BUILD)/generated/profiles.inc: $(PROFILES) coordinator/target/profiles
	@mkdir -p $(@D)
	@for file in $(PROFILES); do \
		echo "{\"$$(basename $$file .json)\", (const uint8_t[]){"; \
		od -An -v -tu1 $$file | sed 's/[0-9][0-9]*/&,/g'; \
		echo "0}},"; \
	done > $@

$(BUILD)/coordinator/target/profile.o: $(BUILD)/generated/profiles.inc
