/* The nodes and values of an ONNX graph, with its scopes flattened.
 *
 * A function's nodes are read in place of its call. A subgraph's nodes are read into the graph as
 * well, which resolves their names, and then written back into their attribute. */
#include "common/graph/reader.h"

#include <string.h>

#include "common/graph/onnx.h"

enum { MAX_INLINED_BYTES = 256 << 20, MAX_ATTRIBUTES = 256, MAX_PREFIX = 200 };

/* The attributes that a function's nodes may refer to. */
typedef struct {
    size_t count;
    const Onnx__AttributeProto **attrs; /* the call's, then the defaults */
} arguments;

typedef struct scope {
    const struct scope *outer;
    bf_names names; /* value + 1, since an absent argument of a function is BF_NONE */
    const char *prefix;
    arguments arguments;
} scope;

static bf_status read_nodes(bf_reader *r, const scope *s, size_t count, Onnx__NodeProto **nodes,
                            bf_error *err);

const char *bf_reader_domain(const char *domain)
{
    return !domain || strcmp(domain, "ai.onnx") == 0 ? "" : domain;
}

static bf_status bind(bf_reader *r, scope *s, const char *name, int value, bf_error *err)
{
    if (bf_names_find(&s->names, name) >= 0)
        return BF_FAIL(err, BF_BAD_INPUT, "'%s' is defined twice; export the model again", name);
    return bf_names_set(&s->names, &r->scratch, name, value + 1, err);
}

static bf_status define(bf_reader *r, scope *s, const char *name, int *value, bf_error *err)
{
    if (!name || !name[0])
        return BF_FAIL(err, BF_BAD_INPUT, "an input or initializer has no name");
    *value = r->reopening ? bf_graph_find_value(r->graph, name) : BF_NONE;
    if (*value == BF_NONE) {
        const char *full = bf_arena_printf(&r->scratch, "%s%s", s->prefix, name);
        if (!full)
            return BF_NO_MEMORY(err);
        BF_TRY(bf_graph_add_value(r->graph, full, NULL, value, err));
    }
    return bind(r, s, name, *value, err);
}

/* Before any node is read, so that nodes may come in any order and outer names keep their
 * spelling. `results` are the names that a function's call has bound already. */
static bf_status define_outputs(bf_reader *r, scope *s, size_t count, Onnx__NodeProto **nodes,
                                const bf_names *results, bf_error *err)
{
    for (size_t n = 0; n < count; n++) {
        for (size_t i = 0; i < nodes[n]->n_output; i++) {
            const char *name = nodes[n]->output[i];
            int value = results ? bf_names_find(results, name) : BF_NONE;
            if (value != BF_NONE)
                BF_TRY(bind(r, s, name, value, err));
            else if (name[0])
                BF_TRY(define(r, s, name, &value, err));
        }
    }
    return BF_OK;
}

static bf_status resolve(const bf_reader *r, const scope *s, const char *name, int *value,
                         bf_error *err)
{
    *value = BF_NONE;
    if (!name[0])
        return BF_OK;
    for (; s; s = s->outer) {
        int found = bf_names_find(&s->names, name);
        if (found >= 0) {
            *value = found - 1;
            return BF_OK;
        }
    }
    if (r->reopening && (*value = bf_graph_find_value(r->graph, name)) != BF_NONE)
        return BF_OK;
    return BF_FAIL(err, BF_BAD_INPUT,
                   "'%s' is used, but nothing provides it; export the model again", name);
}

static bf_status resolve_all(bf_reader *r, const scope *s, size_t count, char **names, int **out,
                             bf_error *err)
{
    BF_ALLOC(&r->scratch, *out, count, err);
    for (size_t i = 0; i < count; i++)
        BF_TRY(resolve(r, s, names[i], &(*out)[i], err));
    return BF_OK;
}

static bf_status resolve_output(const bf_reader *r, const scope *s,
                                const Onnx__ValueInfoProto *info, int *value, bf_error *err)
{
    BF_TRY(resolve(r, s, bf_proto_text(info->name), value, err));
    return *value == BF_NONE ? BF_FAIL(err, BF_BAD_INPUT, "an output has no name") : BF_OK;
}

static Onnx__TypeProto__Tensor *tensor_type(const Onnx__ValueInfoProto *info)
{
    bool is_tensor = info->type && info->type->value_case == ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
    return is_tensor ? info->type->tensor_type : NULL;
}

/* Takes what the file declares of a value, as far as a bf_value can hold it. */
static bf_status describe(bf_reader *r, int index, const Onnx__ValueInfoProto *info, bool boundary,
                          bf_error *err)
{
    bf_value *value = &r->graph->values[index];
    const Onnx__TypeProto__Tensor *type = tensor_type(info);
    if (!type || value->tensor.data || value->has_shape)
        return BF_OK;
    value->tensor.dtype = (bf_dtype)type->elem_type;
    if (!type->shape || type->shape->n_dim > BF_MAX_RANK)
        return BF_OK;
    value->has_shape = true;
    value->tensor.shape.rank = (int)type->shape->n_dim;
    for (size_t i = 0; i < type->shape->n_dim; i++) {
        const Onnx__TensorShapeProto__Dimension *dim = type->shape->dim[i];
        bool known = dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
        bool named = dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM;
        value->tensor.shape.dims[i] = known && dim->dim_value >= 0 ? dim->dim_value : -1;
        if (boundary && named && dim->dim_param[0] &&
            !(value->dim_names[i] = bf_arena_printf(&r->graph->arena, "%s", dim->dim_param)))
            return BF_NO_MEMORY(err);
    }
    return BF_OK;
}

static bf_status read_initializers(bf_reader *r, scope *s, const Onnx__GraphProto *proto,
                                   bf_error *err)
{
    if (proto->n_sparse_initializer > 0)
        return BF_FAIL(err, BF_BAD_INPUT,
                       "sparse initializers are not supported; save the weights as dense tensors");
    for (size_t i = 0; i < proto->n_initializer; i++) {
        int index;
        BF_TRY(define(r, s, proto->initializer[i]->name, &index, err));
        bf_value *value = &r->graph->values[index];
        value->has_shape = true;
        bf_status status = bf_proto_read_tensor(proto->initializer[i], &r->source, &r->graph->arena,
                                                &value->tensor, err);
        if (status != BF_OK) {
            bf_error_prefix(err, "tensor '%s'", value->name);
            return status;
        }
    }
    return BF_OK;
}

/* Old files list their initializers among their inputs. */
static bool is_initializer(const bf_reader *r, const scope *s, const Onnx__ValueInfoProto *input)
{
    int found = bf_names_find(&s->names, bf_proto_text(input->name));
    return found > 0 && bf_graph_constant(r->graph, found - 1);
}

static bf_status enter(bf_reader *r, bf_error *err)
{
    if (++r->depth > BF_MAX_NESTING)
        return BF_FAIL(err, BF_BAD_INPUT, "the model nests deeper than the limit of %d",
                       BF_MAX_NESTING);
    return BF_OK;
}

static bf_status add_identity(bf_graph *graph, int from, int to, bf_error *err)
{
    bf_node node = {.op = "Identity", .input_count = 1, .output_count = 1};
    node.inputs = &from;
    node.outputs = &to;
    return bf_graph_add_node(graph, &node, err);
}

/* A subgraph whose nodes are the last of the graph. */
typedef struct {
    Onnx__AttributeProto attr; /* shallow copies, since a function's nodes are read many times */
    Onnx__GraphProto proto;
    int first_node;
    int *inputs, *outputs;
} subgraph;

static bf_status open_subgraph(bf_reader *r, const scope *outer, const Onnx__AttributeProto *attr,
                               subgraph *sub, bf_error *err)
{
    const Onnx__GraphProto *proto = attr->g;
    scope s = {.outer = outer, .prefix = outer->prefix, .arguments = outer->arguments};
    *sub = (subgraph){.attr = *attr, .proto = *proto, .first_node = r->graph->node_count};
    BF_TRY(enter(r, err));
    BF_ALLOC(&r->scratch, sub->inputs, proto->n_input, err);
    BF_ALLOC(&r->scratch, sub->outputs, proto->n_output, err);
    if (!(sub->proto.input = bf_arena_alloc(&r->scratch, proto->n_input, sizeof(void *))))
        return BF_NO_MEMORY(err);
    BF_TRY(read_initializers(r, &s, proto, err));
    sub->proto.n_input = 0;
    for (size_t i = 0; i < proto->n_input; i++) {
        if (is_initializer(r, &s, proto->input[i]))
            continue;
        BF_TRY(define(r, &s, proto->input[i]->name, &sub->inputs[sub->proto.n_input], err));
        sub->proto.input[sub->proto.n_input++] = proto->input[i];
    }
    BF_TRY(define_outputs(r, &s, proto->n_node, proto->node, NULL, err));
    BF_TRY(read_nodes(r, &s, proto->n_node, proto->node, err));
    for (size_t i = 0; i < proto->n_output; i++)
        BF_TRY(resolve_output(r, &s, proto->output[i], &sub->outputs[i], err));
    r->depth--;
    return BF_OK;
}

/* Replaces a list of declarations with copies under the values' names and types. */
static bf_status redeclare(bf_reader *r, size_t count, const int *values,
                           Onnx__ValueInfoProto ***list, bf_error *err)
{
    if (!(*list = bf_arena_copy(&r->scratch, *list, count * sizeof(void *))))
        return BF_NO_MEMORY(err);
    for (size_t i = 0; i < count; i++) {
        Onnx__ValueInfoProto *info = bf_arena_copy(&r->scratch, (*list)[i], sizeof *info);
        if (!info)
            return BF_NO_MEMORY(err);
        bf_value *value = &r->graph->values[values[i]];
        Onnx__TypeProto__Tensor *type = tensor_type(info);
        if (type && r->reopening && value->tensor.dtype)
            type->elem_type = (int32_t)value->tensor.dtype;
        else if (type && !value->tensor.dtype)
            value->tensor.dtype = (bf_dtype)type->elem_type;
        info->name = (char *)value->name;
        (*list)[i] = info;
    }
    return BF_OK;
}

static bf_status list_own_values(bf_reader *r, const subgraph *sub, bf_names *own, bf_error *err)
{
    const bf_graph *graph = r->graph;
    for (size_t i = 0; i < sub->proto.n_input; i++)
        BF_TRY(bf_names_set(own, &r->scratch, graph->values[sub->inputs[i]].name, 0, err));
    for (int n = sub->first_node; n < graph->node_count; n++) {
        const bf_node *node = &graph->nodes[n];
        for (int i = 0; i < node->output_count; i++) {
            if (node->outputs[i] != BF_NONE)
                BF_TRY(
                    bf_names_set(own, &r->scratch, graph->values[node->outputs[i]].name, 0, err));
        }
    }
    return BF_OK;
}

/* A subgraph cannot hand back an outer value directly. */
static bf_status make_outputs_own(bf_reader *r, subgraph *sub, const bf_names *own, bf_error *err)
{
    for (size_t i = 0; i < sub->proto.n_output; i++) {
        int value = sub->outputs[i];
        const char *name = r->graph->values[value].name;
        if (bf_names_find(own, name) >= 0)
            continue;
        BF_TRY(bf_graph_add_value(r->graph, name, NULL, &sub->outputs[i], err));
        r->graph->values[sub->outputs[i]].tensor.dtype = r->graph->values[value].tensor.dtype;
        BF_TRY(add_identity(r->graph, value, sub->outputs[i], err));
    }
    return BF_OK;
}

/* Adds to `owner` what the subgraph reads, besides the values already `seen`. */
static bf_status add_captures(bf_reader *r, const subgraph *sub, bf_names seen, bf_node *owner,
                              bf_error *err)
{
    const bf_graph *graph = r->graph;
    for (int n = sub->first_node; n < graph->node_count; n++) {
        for (int i = 0; i < bf_node_read_count(&graph->nodes[n]); i++) {
            int value = bf_node_read(&graph->nodes[n], i);
            if (value == BF_NONE || bf_names_find(&seen, graph->values[value].name) >= 0)
                continue;
            BF_TRY(bf_names_set(&seen, &r->scratch, graph->values[value].name, 0, err));
            BF_APPEND(&r->scratch, owner->captures, owner->capture_count, value, err);
        }
    }
    return BF_OK;
}

static bf_status close_subgraph(bf_reader *r, subgraph *sub, bf_node *owner, bf_span *out,
                                bf_error *err)
{
    Onnx__GraphProto *proto = &sub->proto;
    bf_names own = {0};
    BF_TRY(list_own_values(r, sub, &own, err));
    BF_TRY(make_outputs_own(r, sub, &own, err));
    proto->n_initializer = proto->n_value_info = proto->n_quantization_annotation = 0;
    BF_TRY(redeclare(r, proto->n_input, sub->inputs, &proto->input, err));
    BF_TRY(redeclare(r, proto->n_output, sub->outputs, &proto->output, err));
    BF_TRY(bf_proto_write_nodes(r->graph, sub->first_node, &r->scratch, proto, err));
    BF_TRY(add_captures(r, sub, own, owner, err));
    r->graph->node_count = sub->first_node;
    sub->attr.g = proto;
    return bf_proto_pack(&sub->attr.base, &r->scratch, out, err);
}

/* Leaves the attribute's type opaque where bf_attr has no form for it. */
static bf_status read_plain_attr(bf_reader *r, const Onnx__AttributeProto *proto, bf_attr *attr,
                                 bf_error *err)
{
    if (proto->type == BF_PROTO_ATTR(INT)) {
        attr->type = BF_ATTR_INT;
        attr->i = proto->i;
    } else if (proto->type == BF_PROTO_ATTR(FLOAT)) {
        attr->type = BF_ATTR_FLOAT;
        attr->f = proto->f;
    } else if (proto->type == BF_PROTO_ATTR(INTS)) {
        attr->type = BF_ATTR_INTS;
        attr->count = (int)proto->n_ints;
        attr->ints = proto->ints;
    } else if (proto->type == BF_PROTO_ATTR(FLOATS)) {
        attr->type = BF_ATTR_FLOATS;
        attr->count = (int)proto->n_floats;
        attr->floats = proto->floats;
    } else if (proto->type == BF_PROTO_ATTR(STRING)) {
        const char *bytes = proto->s.len ? (const char *)proto->s.data : "";
        if (!(attr->text = bf_arena_printf(&r->scratch, "%.*s", (int)proto->s.len, bytes)))
            return BF_NO_MEMORY(err);
        if (strlen(attr->text) == proto->s.len)
            attr->type = BF_ATTR_TEXT;
    } else if (proto->type == BF_PROTO_ATTR(TENSOR) && proto->t &&
               bf_dtype_size((bf_dtype)proto->t->data_type)) {
        attr->type = BF_ATTR_TENSOR;
        return bf_proto_read_tensor(proto->t, &r->source, &r->scratch, &attr->tensor, err);
    }
    return BF_OK;
}

static bf_status read_attr(bf_reader *r, const scope *s, const Onnx__AttributeProto *proto,
                           bf_node *node, bf_error *err)
{
    bf_attr attr = {.name = bf_proto_text(proto->name), .type = BF_ATTR_OPAQUE};
    bf_status status = read_plain_attr(r, proto, &attr, err);
    if (status != BF_OK) {
        bf_error_prefix(err, "node '%s'", node->name);
        return status;
    }
    if (proto->n_graphs > 0)
        return BF_FAIL(err, BF_BAD_INPUT,
                       "node '%s' holds a list of graphs, which is not supported", node->name);
    if (attr.type == BF_ATTR_OPAQUE && proto->g) {
        subgraph sub;
        BF_TRY(open_subgraph(r, s, proto, &sub, err));
        BF_TRY(close_subgraph(r, &sub, node, &attr.opaque, err));
        attr.is_subgraph = true;
    } else if (attr.type == BF_ATTR_OPAQUE) {
        BF_TRY(bf_proto_pack(&proto->base, &r->scratch, &attr.opaque, err));
    }
    node->attrs[node->attr_count++] = attr;
    return BF_OK;
}

static const Onnx__AttributeProto *find_argument(const arguments *args, const char *name)
{
    for (size_t i = 0; i < args->count; i++) {
        if (strcmp(bf_proto_text(args->attrs[i]->name), name) == 0)
            return args->attrs[i];
    }
    return NULL;
}

/* The node's attributes with references resolved, and then the defaults of a function it calls. */
static bf_status gather_attrs(bf_reader *r, const scope *s, const Onnx__NodeProto *proto,
                              const bf_function *callee, arguments *out, bf_error *err)
{
    size_t default_count = callee ? callee->default_count : 0;
    if (proto->n_attribute + default_count > MAX_ATTRIBUTES)
        return BF_FAIL(err, BF_BAD_INPUT, "a node has more attributes than the limit of %d",
                       MAX_ATTRIBUTES);
    *out = (arguments){
        0, bf_arena_alloc(&r->scratch, proto->n_attribute + default_count, sizeof(void *))};
    if (!out->attrs)
        return BF_NO_MEMORY(err);
    for (size_t i = 0; i < proto->n_attribute; i++) {
        const Onnx__AttributeProto *attr = proto->attribute[i];
        if (attr->ref_attr_name && attr->ref_attr_name[0]) {
            const Onnx__AttributeProto *given = find_argument(&s->arguments, attr->ref_attr_name);
            if (!given)
                continue;
            Onnx__AttributeProto *renamed = bf_arena_copy(&r->scratch, given, sizeof *given);
            if (!renamed)
                return BF_NO_MEMORY(err);
            renamed->name = attr->name;
            attr = renamed;
            r->inlined_bytes += protobuf_c_message_get_packed_size(&attr->base);
        }
        out->attrs[out->count++] = attr;
    }
    for (size_t i = 0; i < default_count; i++)
        out->attrs[out->count++] = callee->defaults[i];
    return BF_OK;
}

static bf_status inline_call(bf_reader *r, const bf_node *call, const bf_function *function,
                             arguments args, bf_error *err)
{
    const Onnx__FunctionProto *proto = function->proto;
    r->inlined_bytes += function->size;
    scope s = {.prefix = bf_arena_printf(&r->scratch, "%.*s/", MAX_PREFIX, call->name)};
    if (!s.prefix)
        return BF_NO_MEMORY(err);
    s.arguments = args;
    BF_TRY(enter(r, err));
    for (size_t i = 0; i < proto->n_input; i++)
        BF_TRY(bind(r, &s, proto->input[i], bf_node_input(call, (int)i), err));
    bf_names results = {0};
    for (size_t i = 0; i < proto->n_output && i < (size_t)call->output_count; i++)
        BF_TRY(bf_names_set(&results, &r->scratch, proto->output[i], call->outputs[i], err));
    BF_TRY(define_outputs(r, &s, proto->n_node, proto->node, &results, err));
    BF_TRY(read_nodes(r, &s, proto->n_node, proto->node, err));
    r->depth--;
    return BF_OK;
}

static bf_status check_size(bf_reader *r, const Onnx__NodeProto *proto, bf_error *err)
{
    if (++r->node_count > BF_MAX_NODES)
        return BF_FAIL(err, BF_BAD_INPUT, "the model has more nodes than the limit of %d",
                       BF_MAX_NODES);
    if (r->inlined_bytes > MAX_INLINED_BYTES || r->graph->value_count > 4 * BF_MAX_NODES)
        return BF_FAIL(err, BF_BAD_INPUT,
                       "the model is over the limit of %d values or %d MiB of function calls",
                       4 * BF_MAX_NODES, MAX_INLINED_BYTES >> 20);
    if (!proto->op_type || !proto->op_type[0])
        return BF_FAIL(err, BF_BAD_INPUT, "a node has no operator; the file is damaged");
    return BF_OK;
}

/* A node without a name is called after its first output, which edits elsewhere do not change. */
static const char *node_name(bf_reader *r, const scope *s, const Onnx__NodeProto *proto)
{
    if (proto->name && proto->name[0])
        return bf_arena_printf(&r->scratch, "%s%s", s->prefix, proto->name);
    return bf_arena_printf(&r->scratch, "%s%s_%s", s->prefix, proto->op_type,
                           proto->n_output ? proto->output[0] : "");
}

static bf_status read_node(bf_reader *r, const scope *s, const Onnx__NodeProto *proto,
                           bf_error *err)
{
    BF_TRY(check_size(r, proto, err));
    bf_node node = {
        .name = node_name(r, s, proto),
        .op = proto->op_type,
        .domain = bf_reader_domain(proto->domain),
        .input_count = (int)proto->n_input,
        .output_count = (int)proto->n_output,
    };
    const char *key = bf_arena_printf(&r->scratch, "%s:%s", node.domain, node.op);
    if (!node.name || !key)
        return BF_NO_MEMORY(err);
    BF_TRY(resolve_all(r, s, proto->n_input, proto->input, &node.inputs, err));
    BF_TRY(resolve_all(r, s, proto->n_output, proto->output, &node.outputs, err));

    int found = bf_names_find(&r->function_names, key);
    const bf_function *callee = found >= 0 ? &r->functions[found] : NULL;
    arguments args;
    BF_TRY(gather_attrs(r, s, proto, callee, &args, err));
    if (callee)
        return inline_call(r, &node, callee, args, err);
    BF_ALLOC(&r->scratch, node.attrs, args.count, err);
    for (size_t i = 0; i < args.count; i++)
        BF_TRY(read_attr(r, s, args.attrs[i], &node, err));
    return bf_graph_add_node(r->graph, &node, err);
}

static bf_status read_nodes(bf_reader *r, const scope *s, size_t count, Onnx__NodeProto **nodes,
                            bf_error *err)
{
    for (size_t n = 0; n < count; n++)
        BF_TRY(read_node(r, s, nodes[n], err));
    return BF_OK;
}

static bf_status read_boundary(bf_reader *r, int value, const Onnx__ValueInfoProto *info,
                               bf_error *err)
{
    const Onnx__TypeProto__Tensor *type = tensor_type(info);
    if (!type && info->type && info->type->value_case)
        return BF_FAIL(err, BF_BAD_INPUT,
                       "'%s' is a sequence, map or optional; a model's inputs and outputs must be "
                       "tensors",
                       info->name);
    if (type && type->shape && type->shape->n_dim > BF_MAX_RANK)
        return BF_FAIL(err, BF_BAD_INPUT, "'%s' has %zu axes, over the limit of %d", info->name,
                       type->shape->n_dim, BF_MAX_RANK);
    return describe(r, value, info, true, err);
}

bf_status bf_reader_read(bf_reader *r, const Onnx__GraphProto *proto, bf_error *err)
{
    bf_graph *graph = r->graph;
    scope s = {.prefix = ""};
    int value;
    BF_TRY(read_initializers(r, &s, proto, err));
    for (size_t i = 0; i < proto->n_input; i++) {
        if (is_initializer(r, &s, proto->input[i]))
            continue;
        BF_TRY(define(r, &s, proto->input[i]->name, &value, err));
        BF_TRY(read_boundary(r, value, proto->input[i], err));
        BF_APPEND(&graph->arena, graph->inputs, graph->input_count, value, err);
    }
    BF_TRY(define_outputs(r, &s, proto->n_node, proto->node, NULL, err));
    for (size_t i = 0; i < proto->n_output; i++) {
        BF_TRY(resolve_output(r, &s, proto->output[i], &value, err));
        BF_TRY(read_boundary(r, value, proto->output[i], err));
        BF_APPEND(&graph->arena, graph->outputs, graph->output_count, value, err);
    }
    for (size_t i = 0; i < proto->n_value_info; i++) {
        value = bf_graph_find_value(graph, bf_proto_text(proto->value_info[i]->name));
        if (value != BF_NONE)
            BF_TRY(describe(r, value, proto->value_info[i], false, err));
    }
    return read_nodes(r, &s, proto->n_node, proto->node, err);
}

static bf_status reopen(bf_reader *r, const bf_attr *attr, subgraph *sub, bf_error *err)
{
    void *proto;
    BF_TRY(bf_proto_unpack(&onnx__attribute_proto__descriptor, attr->opaque, &r->scratch, &proto,
                           err));
    return open_subgraph(r, &(scope){.prefix = ""}, proto, sub, err);
}

/* Lets the nodes from `first` on make `to` in place of `from`, if they make it and no subgraph of
 * theirs reads it. */
static bool redirect(bf_graph *graph, int first, int from, int to)
{
    bool made = false;
    for (int n = first; n < graph->node_count; n++) {
        const bf_node *node = &graph->nodes[n];
        for (int i = 0; i < node->output_count; i++)
            made |= node->outputs[i] == from;
        for (int i = 0; i < node->capture_count; i++) {
            if (node->captures[i] == from)
                return false;
        }
    }
    for (int n = first; made && n < graph->node_count; n++)
        bf_node_rewire(&graph->nodes[n], from, to);
    return made;
}

static bf_status inline_subgraph(bf_reader *r, int index, const char *attribute, bf_error *err)
{
    bf_graph *graph = r->graph;
    bf_node node = graph->nodes[index];
    const bf_attr *attr = bf_node_attr(&node, attribute, BF_ATTR_OPAQUE);
    if (!attr || !attr->is_subgraph)
        return BF_FAIL(err, BF_BAD_INPUT, "node '%s' has no %s", node.name, attribute);
    subgraph sub;
    BF_TRY(reopen(r, attr, &sub, err));
    if (sub.proto.n_input > 0 || sub.proto.n_output != (size_t)node.output_count)
        return BF_FAIL(err, BF_BAD_INPUT, "node '%s' and its %s differ in their inputs or outputs",
                       node.name, attribute);
    graph->nodes[index].output_count = 0;
    for (int i = 0; i < node.output_count; i++) {
        int from = sub.outputs[i], to = node.outputs[i];
        if (to == BF_NONE)
            continue;
        if (!redirect(graph, sub.first_node, from, to)) {
            BF_TRY(add_identity(graph, from, to, err));
            continue;
        }
        for (int later = i + 1; later < node.output_count; later++) {
            if (sub.outputs[later] == from)
                sub.outputs[later] = to;
        }
    }
    return BF_OK;
}

bf_status bf_onnx_inline(bf_graph *graph, int node, const char *attribute, bf_error *err)
{
    bf_reader r = {.graph = graph, .reopening = true};
    bf_status status = inline_subgraph(&r, node, attribute, err);
    bf_arena_clear(&r.scratch);
    return status;
}

static bf_status edit_subgraphs(bf_reader *r, int index, bf_onnx_editor *edit, bf_error *err)
{
    bf_graph *graph = r->graph;
    bf_node owner = {0};
    for (int i = 0; i < graph->nodes[index].attr_count; i++) {
        bf_attr attr = graph->nodes[index].attrs[i];
        if (!attr.is_subgraph)
            continue;
        subgraph sub;
        BF_TRY(reopen(r, &attr, &sub, err));
        BF_TRY(edit(graph, sub.first_node, err));
        BF_TRY(close_subgraph(r, &sub, &owner, &attr.opaque, err));
        BF_TRY(bf_graph_set_attr(graph, index, &attr, err));
    }
    if (owner.capture_count > 0 &&
        !(owner.captures = bf_arena_copy(&graph->arena, owner.captures,
                                         (size_t)owner.capture_count * sizeof(int))))
        return BF_NO_MEMORY(err);
    graph->nodes[index].captures = owner.captures;
    graph->nodes[index].capture_count = owner.capture_count;
    return BF_OK;
}

bf_status bf_onnx_edit_subgraphs(bf_graph *graph, int node, bf_onnx_editor *edit, bf_error *err)
{
    bf_reader r = {.graph = graph, .reopening = true};
    bf_status status = edit_subgraphs(&r, node, edit, err);
    bf_arena_clear(&r.scratch);
    return status;
}
