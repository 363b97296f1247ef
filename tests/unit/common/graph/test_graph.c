#include <string.h>

#include "common/graph/onnx.h"
#include "tests/unit/unit.h"

static bf_graph *graph;

static int value(const char *name)
{
    int index = bf_graph_find_value(graph, name);
    if (index == BF_NONE)
        ASSERT_OK(bf_graph_add_value(graph, name, NULL, &index, ERR));
    return index;
}

/* The node is named after its output. */
static void add(const char *output, const char *first, const char *second)
{
    int inputs[] = {value(first), value(second)}, made = value(output);
    bf_node node = {.name = output, .op = "Add", .input_count = 2, .output_count = 1};
    node.inputs = inputs;
    node.outputs = &made;
    ASSERT_OK(bf_graph_add_node(graph, &node, ERR));
}

static bf_status declare_x_and_y(void)
{
    BF_APPEND(&graph->arena, graph->inputs, graph->input_count, value("x"), ERR);
    BF_APPEND(&graph->arena, graph->outputs, graph->output_count, value("y"), ERR);
    return BF_OK;
}

static void set_up(void)
{
    ASSERT_OK(bf_graph_create(21, &graph, ERR));
    ASSERT_OK(declare_x_and_y());
}

static void tear_down(void)
{
    bf_graph_free(graph);
}

static void assert_order(const char *names)
{
    ck_assert_int_eq(graph->node_count, (int)strlen(names));
    for (int n = 0; n < graph->node_count; n++) {
        ck_assert_int_eq(graph->nodes[n].name[0], names[n]);
        ck_assert_int_eq(bf_graph_find_node(graph, graph->nodes[n].name), n);
    }
}

START_TEST(a_taken_name_gets_a_suffix_that_is_free)
{
    int index;
    value("x_1");
    ASSERT_OK(bf_graph_add_value(graph, "x", NULL, &index, ERR));
    ck_assert_str_eq(graph->values[index].name, "x_2");
    ck_assert_int_eq(bf_graph_find_value(graph, "x_2"), index);
}
END_TEST

START_TEST(tidy_drops_dead_nodes_and_moves_only_late_ones)
{
    add("b", "x", "x");
    add("dead", "b", "nowhere");
    add("a", "x", "l");
    add("y", "a", "b");
    add("l", "x", "x");
    ASSERT_OK(bf_graph_tidy(graph, ERR));
    assert_order("blay");
    ck_assert_int_eq(bf_graph_find_node(graph, "dead"), BF_NONE);
}
END_TEST

START_TEST(tidy_refuses_cycles_and_missing_values)
{
    add("y", "x", "a");
    ck_assert_int_eq(bf_graph_tidy(graph, ERR), BF_BAD_INPUT);
    ck_assert_ptr_nonnull(strstr(ERR->message, "'a', which nothing provides"));
    add("a", "x", "y");
    ck_assert_int_eq(bf_graph_tidy(graph, ERR), BF_BAD_INPUT);
    ck_assert_ptr_nonnull(strstr(ERR->message, "cycle"));
}
END_TEST

START_TEST(a_captured_value_counts_as_read)
{
    add("y", "x", "x");
    add("c", "x", "x");
    int captured = value("c");
    graph->nodes[0].captures = &captured;
    graph->nodes[0].capture_count = 1;
    ASSERT_OK(bf_graph_tidy(graph, ERR));
    assert_order("cy");
    bf_uses *uses;
    ASSERT_OK(bf_graph_uses(graph, &graph->arena, &uses, ERR));
    ck_assert(uses[captured].producer == 0 && uses[captured].user_count == 1);
    ck_assert_int_eq(uses[value("x")].user_count, 2);
}
END_TEST

START_TEST(nodes_are_found_after_a_pass_reorders_them)
{
    add("a", "x", "x");
    add("b", "x", "x");
    bf_node first = graph->nodes[0];
    graph->nodes[0] = graph->nodes[1];
    graph->nodes[1] = first;
    assert_order("ba");
}
END_TEST

static bool holds(const bf_buffer *file, const void *bytes, size_t size)
{
    return memmem(file->data, file->size, bytes, size) != NULL;
}

static void add_constant(const char *name, bf_tensor tensor)
{
    ASSERT_OK(bf_graph_set_constant(graph, value(name), &tensor, ERR));
}

static void build_example(void)
{
    add_constant("unused", (bf_tensor){BF_FLOAT, {0}, (float[]){1}});
    add_constant("codes", (bf_tensor){BF_INT4, {1, {5}}, (int8_t[]){-8, 7, -1, 2, 3}});
    add("b", "x", "codes");
    add("a", "x", "x");
    add("y", "a", "b");
    graph->nodes[1].inputs[0] = BF_NONE;
    bf_attr pads = {.name = "pads", .type = BF_ATTR_INTS, .count = 2, .ints = (int64_t[]){1, -2}};
    ASSERT_OK(bf_graph_set_attr(graph, 0, &pads, ERR));
    graph->values[value("a")].tensor = (bf_tensor){BF_FLOAT, {2, {0, 5}}, NULL};
    graph->values[value("x")].tensor = (bf_tensor){BF_FLOAT, {2, {-1, 5}}, NULL};
    graph->values[value("a")].has_shape = graph->values[value("x")].has_shape = true;
    graph->values[value("x")].dim_names[0] = "batch";
}

START_TEST(a_graph_survives_cloning_writing_and_parsing)
{
    build_example();
    bf_graph *clone;
    ASSERT_OK(bf_graph_clone(graph, &clone, ERR));
    bf_graph_free(graph);
    bf_buffer file = {0}, again = {0};
    ASSERT_OK(bf_onnx_write(clone, true, &file, ERR));
    bf_graph_free(clone);
    ck_assert(holds(&file, "\x03\x78\x2f\x03", 4)); /* a length, and the first code lowest */
    ck_assert(!holds(&file, "unused", 6));

    ASSERT_OK(bf_onnx_parse(bf_buffer_span(&file), &graph, ERR));
    assert_order("bay");
    ck_assert_int_eq(graph->nodes[1].inputs[0], BF_NONE);
    ck_assert_int_eq(bf_node_attr(&graph->nodes[0], "pads", BF_ATTR_INTS)->ints[1], -2);
    ASSERT_SAME_BYTES(bf_graph_constant(graph, value("codes"))->data, ((int8_t[]){-8, 7, -1, 2, 3}),
                      5);
    ck_assert(bf_shape_equal(&graph->values[value("a")].tensor.shape, &(bf_shape){2, {0, 5}}));
    ck_assert_str_eq(graph->values[value("x")].dim_names[0], "batch");
    ASSERT_OK(bf_onnx_write(graph, true, &again, ERR));
    ck_assert(again.size == file.size && holds(&again, file.data, file.size));
    bf_buffer_clear(&file);
    bf_buffer_clear(&again);
}
END_TEST

START_TEST(every_truncation_is_refused)
{
    build_example();
    bf_buffer file = {0};
    ASSERT_OK(bf_onnx_write(graph, true, &file, ERR));
    for (size_t size = 0; size < file.size; size++) {
        bf_graph *parsed;
        ck_assert_int_eq(bf_onnx_parse((bf_span){file.data, size}, &parsed, ERR), BF_BAD_INPUT);
        ck_assert_ptr_nonnull(strstr(ERR->message, size ? "truncated" : "empty"));
    }
    bf_buffer_clear(&file);
}
END_TEST

BF_SUITE(graph)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_taken_name_gets_a_suffix_that_is_free);
    tcase_add_test(tests, tidy_drops_dead_nodes_and_moves_only_late_ones);
    tcase_add_test(tests, tidy_refuses_cycles_and_missing_values);
    tcase_add_test(tests, a_captured_value_counts_as_read);
    tcase_add_test(tests, nodes_are_found_after_a_pass_reorders_them);
    tcase_add_test(tests, a_graph_survives_cloning_writing_and_parsing);
    tcase_add_test(tests, every_truncation_is_refused);
}
