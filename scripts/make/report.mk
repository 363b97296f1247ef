# The report's page is compiled in: each of its files becomes a list of bytes for report.c.
PAGE := $(wildcard coordinator/report/page/*)

$(BUILD)/generated/page/%.inc: coordinator/report/page/%
	@mkdir -p $(@D)
	@od -An -v -tu1 $< | sed 's/[0-9][0-9]*/&,/g' > $@

$(BUILD)/coordinator/report/report.o: $(PAGE:coordinator/report/%=$(BUILD)/generated/%.inc)
