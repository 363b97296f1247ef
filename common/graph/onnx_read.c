/* ONNX files to graphs: all that surrounds the nodes. */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/base/util.h"
#include "common/graph/extras.h"
#include "common/graph/onnx.h"
#include "common/graph/outline.h"
#include "common/graph/reader.h"

enum { MAX_IMPORTS = 256 };

/* What people hand over by mistake. */
static bf_status refuse_other_formats(bf_span bytes, bf_error *err)
{
    static const struct {
        size_t offset;
        const char *magic, *message;
    } formats[] = {
        {0, "version ", "a Git LFS pointer, not an ONNX model; run `git lfs pull`"},
        {0, "PK\3\4", "a zip archive, perhaps a checkpoint, not an ONNX model; export it to ONNX"},
        {4, "TFL3", "a TensorFlow Lite model, not an ONNX model; convert it to ONNX"},
    };
    if (bytes.size == 0)
        return BF_FAIL(err, BF_BAD_INPUT, "the file is empty; export or copy the model again");
    for (size_t i = 0; i < BF_COUNT(formats); i++) {
        size_t length = strlen(formats[i].magic);
        if (bytes.size >= formats[i].offset + length &&
            memcmp(bytes.data + formats[i].offset, formats[i].magic, length) == 0)
            return BF_FAIL(err, BF_BAD_INPUT, "%s", formats[i].message);
    }
    return BF_OK;
}

static bf_status unpack_model(bf_onnx_reader *r, bf_span bytes, Onnx__ModelProto **out,
                              bf_error *err)
{
    if (bytes.size > BF_MAX_MODEL_BYTES)
        return BF_FAIL(err, BF_BAD_INPUT, "the model is over the limit of 2 GiB");
    void *message;
    BF_TRY(bf_proto_unpack(&onnx__model_proto__descriptor, bytes, &r->scratch, &message, err));
    *out = message;
    if (!(*out)->graph || (*out)->n_opset_import == 0)
        return BF_FAIL(
            err, BF_BAD_INPUT,
            "not an ONNX model, or a truncated one: it has no %s; export or copy it again",
            (*out)->graph ? "operator set" : "graph");
    return BF_OK;
}

/* The first import of a domain counts. */
static bf_status read_imports(bf_graph *graph, size_t count, Onnx__OperatorSetIdProto **imports,
                              bf_error *err)
{
    for (size_t i = 0; i < count; i++) {
        const char *domain = bf_onnx_reader_domain(imports[i]->domain);
        int version = (int)BF_CLAMP(imports[i]->version, 0, INT32_MAX);
        if (graph->extras->import_count == MAX_IMPORTS)
            return BF_FAIL(err, BF_BAD_INPUT, "the model is over the limit of %d operator domains",
                           MAX_IMPORTS);
        if (domain[0])
            BF_TRY(bf_graph_import(graph, domain, version, err));
        else if (graph->opset == 0)
            graph->opset = version;
    }
    return BF_OK;
}

static bf_status read_functions(bf_onnx_reader *r, const Onnx__ModelProto *model, bf_error *err)
{
    BF_ALLOC(&r->scratch, r->functions, model->n_functions, err);
    for (size_t i = 0; i < model->n_functions; i++) {
        const Onnx__FunctionProto *proto = model->functions[i];
        const char *key = bf_arena_printf(
            &r->scratch, "%s:%s", bf_onnx_reader_domain(proto->domain), bf_proto_text(proto->name));
        if (!key)
            return BF_NO_MEMORY(err);
        if (bf_names_find(&r->function_names, key) >= 0)
            return BF_FAIL(
                err, BF_BAD_INPUT,
                "the function %s is overloaded; inline the model's functions first, with "
                "onnx.inliner",
                key);
        BF_TRY(bf_names_set(&r->function_names, &r->scratch, key, (int)i, err));
        bf_function *function = &r->functions[i];
        function->proto = proto;
        function->size = protobuf_c_message_get_packed_size(&proto->base);
        BF_TRY(bf_proto_defaults(proto, &r->scratch, &function->default_count, &function->defaults,
                                 err));
        BF_TRY(read_imports(r->graph, proto->n_opset_import, proto->opset_import, err));
    }
    return BF_OK;
}

static bf_status keep_header(bf_graph *graph, const Onnx__ModelProto *model, bf_error *err)
{
    Onnx__GraphProto title = ONNX__GRAPH_PROTO__INIT;
    title.name = model->graph->name;
    title.doc_string = model->graph->doc_string;
    Onnx__ModelProto header = ONNX__MODEL_PROTO__INIT;
    header.graph = &title;
    header.domain = model->domain;
    header.doc_string = model->doc_string;
    header.has_model_version = model->has_model_version;
    header.model_version = model->model_version;
    header.n_metadata_props = model->n_metadata_props;
    header.metadata_props = model->metadata_props;
    return bf_proto_pack(&header.base, &graph->arena, &graph->extras->header, err);
}

static bf_status read_model(bf_onnx_reader *r, const Onnx__ModelProto *model, bf_error *err)
{
    BF_TRY(bf_graph_create(0, &r->graph, err));
    r->source.graph = r->graph;
    BF_TRY(bf_proto_check_total(model->graph, err));
    BF_TRY(keep_header(r->graph, model, err));
    BF_TRY(read_imports(r->graph, model->n_opset_import, model->opset_import, err));
    BF_TRY(read_functions(r, model, err));
    BF_TRY(bf_onnx_reader_read(r, model->graph, err));
    r->graph->extras->file_bytes = (int64_t)r->source.bytes;
    return bf_graph_tidy(r->graph, err);
}

static bf_status finish(bf_onnx_reader *r, bf_status status, bf_graph **out)
{
    bf_arena_clear(&r->scratch);
    if (status == BF_OK)
        *out = r->graph;
    else
        bf_graph_free(r->graph);
    return status;
}

/* Large raw data stays in the source's file, if that is mapped. */
static bf_status read_bytes(bf_onnx_reader *r, bf_span bytes, bf_error *err)
{
    bf_outline outline = {.model = bytes};
    Onnx__ModelProto *model;
    BF_TRY(refuse_other_formats(bytes, err));
    if (r->source.file.data)
        BF_TRY(bf_outline_make(bytes, BF_MAPPED_BYTES, &r->scratch, &outline, err));
    BF_TRY(unpack_model(r, outline.model, &model, err));
    for (size_t i = 0; i < BF_MIN(outline.count, model->graph->n_initializer); i++) {
        Onnx__TensorProto *tensor = model->graph->initializer[i];
        if (!outline.raw[i].data)
            continue;
        tensor->has_raw_data = true;
        tensor->raw_data = (ProtobufCBinaryData){outline.raw[i].size, (void *)outline.raw[i].data};
    }
    return read_model(r, model, err);
}

bf_status bf_proto_read_model(bf_span bytes, const bf_tensor_source *source, bf_graph **out,
                              bf_error *err)
{
    bf_onnx_reader r = {.source = *source};
    return finish(&r, read_bytes(&r, bytes, err), out);
}

bf_status bf_onnx_parse(bf_span bytes, bf_graph **out, bf_error *err)
{
    return bf_proto_read_model(bytes, &(bf_tensor_source){0}, out, err);
}

/* Maps a large file. Any other goes into `copy`, or is refused on the way. */
static bf_status open_file(bf_tensor_source *source, bf_mapping **mapping, bf_buffer *copy,
                           bf_error *err)
{
    struct stat info;
    bool large = stat(source->path, &info) == 0 && S_ISREG(info.st_mode) &&
                 info.st_size >= BF_MAPPED_BYTES && (size_t)info.st_size <= BF_MAX_MODEL_BYTES;
    if (!large || (source->fd = open(source->path, O_RDONLY | O_CLOEXEC)) < 0)
        return bf_file_read(source->path, BF_MAX_MODEL_BYTES, copy, err);
    BF_TRY(bf_mapping_open(source->fd, 0, (size_t)info.st_size, mapping, err));
    source->file = bf_mapping_bytes(*mapping);
    return BF_OK;
}

bf_status bf_onnx_load(const char *path, bf_graph **out, bf_mapping **file, bf_error *err)
{
    bf_tensor_source source = {.path = path, .fd = -1};
    bf_mapping *mapping = NULL;
    bf_buffer copy = {0};
    bf_status status = open_file(&source, &mapping, &copy, err);
    bf_span bytes = mapping ? source.file : bf_buffer_span(&copy);
    if (status == BF_OK && (status = bf_proto_read_model(bytes, &source, out, err)) != BF_OK)
        bf_error_prefix(err, "%s", path);
    if (status == BF_OK && file && !mapping &&
        (status = bf_mapping_copy(bytes, BF_IN_MEMORY, NULL, &mapping, err)) != BF_OK)
        bf_graph_free(*out);
    if (status == BF_OK && file)
        *file = bf_mapping_share(mapping);
    bf_buffer_clear(&copy);
    bf_mapping_free(mapping);
    if (source.fd >= 0)
        close(source.fd);
    return status;
}

int64_t bf_onnx_tensor_bytes(const bf_graph *graph)
{
    return graph->extras->file_bytes;
}
