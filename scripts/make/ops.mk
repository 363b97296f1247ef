# The operators' own loops are worth vectorising too.
$(BUILD)/worker/engine/ops/%.o: FILE_FLAGS += $(KERNEL_FLAGS)

$(BUILD)/list-operators: $(BUILD)/scripts/list_operators.o $(BUILD)/libworker.a $(BUILD)/libcommon.a
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(WORKER_LIBS)

# The page counts node tests as passing, so they run first.
.PHONY: docs-operators
docs-operators: all $(BUILD)/list-operators $(VENV)
	BUILD=$(BUILD) $(PYTHON) -m pytest -q tests/e2e/test_node_cases.py -k 'not manual'
	BUILD=$(BUILD) $(PYTHON) scripts/operator_table.py docs/operators.md
