.PHONY: bench-planner
bench-planner: $(BUILD)/bench-planner
	$<

$(BUILD)/bench-planner: $(BUILD)/scripts/bench/planner.o $(LIBRARIES)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(COORDINATOR_LIBS)
