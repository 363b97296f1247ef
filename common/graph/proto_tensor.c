/* Tensors in ONNX files: raw bytes, typed lists or external data. */
#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "common/graph/onnx.h"
#include "common/graph/proto.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "raw data is copied as it is");

static bool is_packed(bf_dtype dtype)
{
    return dtype == BF_INT4 || dtype == BF_UINT4;
}

static size_t stored_bytes(const bf_tensor *tensor)
{
    size_t bytes = bf_tensor_bytes(tensor);
    return is_packed(tensor->dtype) ? (bytes + 1) / 2 : bytes;
}

/* From the bytes as stored to a byte an element, in place. */
static void expand(const bf_tensor *tensor)
{
    uint8_t *bytes = tensor->data;
    if (tensor->dtype == BF_BOOL) {
        for (size_t i = bf_tensor_bytes(tensor); i-- > 0;)
            bytes[i] = bytes[i] != 0;
    } else if (is_packed(tensor->dtype)) {
        for (size_t i = bf_tensor_bytes(tensor); i-- > 0;) {
            int code = bytes[i / 2] >> (i % 2 * 4) & 15;
            bytes[i] = (uint8_t)(tensor->dtype == BF_INT4 ? (code ^ 8) - 8 : code);
        }
    }
}

/* The items of a typed list, each holding one stored element in its low bytes. */
typedef struct {
    const void *items;
    size_t count, size;
} list;

static list list_of(const Onnx__TensorProto *proto, bf_dtype dtype)
{
    if (proto->has_raw_data) {
        size_t size = bf_dtype_size(dtype);
        size_t count = proto->raw_data.len % size ? SIZE_MAX : proto->raw_data.len / size;
        return (list){proto->raw_data.data, count, size};
    }
    switch (dtype) {
    case BF_FLOAT:
        return (list){proto->float_data, proto->n_float_data, 4};
    case BF_DOUBLE:
        return (list){proto->double_data, proto->n_double_data, 8};
    case BF_INT64:
        return (list){proto->int64_data, proto->n_int64_data, 8};
    case BF_UINT32:
    case BF_UINT64:
        return (list){proto->uint64_data, proto->n_uint64_data, 8};
    default:
        return (list){proto->int32_data, proto->n_int32_data, 4};
    }
}

static bf_status allocate(bf_tensor *tensor, bf_arena *arena, bf_error *err)
{
    tensor->data = bf_arena_alloc(arena, bf_tensor_bytes(tensor), 1);
    return tensor->data ? BF_OK : BF_NO_MEMORY(err);
}

static bf_status read_embedded(const Onnx__TensorProto *proto, bf_arena *arena, bf_tensor *tensor,
                               bf_error *err)
{
    list from = list_of(proto, tensor->dtype);
    size_t size = bf_dtype_size(tensor->dtype);
    if (from.count != stored_bytes(tensor) / size)
        return BF_FAIL(err, BF_BAD_INPUT,
                       "its data does not match its shape %s; the file is damaged",
                       bf_shape_format(&tensor->shape).text);
    BF_TRY(allocate(tensor, arena, err));
    if (from.size == size && from.count > 0) {
        memcpy(tensor->data, from.items, from.count * size);
        return BF_OK;
    }
    for (size_t i = 0; i < from.count; i++)
        memcpy((char *)tensor->data + i * size, (const char *)from.items + i * from.size, size);
    return BF_OK;
}

static const char *external_entry(const Onnx__TensorProto *proto, const char *key)
{
    for (size_t i = 0; i < proto->n_external_data; i++) {
        if (strcmp(bf_proto_text(proto->external_data[i]->key), key) == 0)
            return bf_proto_text(proto->external_data[i]->value);
    }
    return "";
}

/* Leaves *out alone when the entry is absent. */
static bf_status external_number(const Onnx__TensorProto *proto, const char *key, int64_t *out,
                                 bf_error *err)
{
    const char *text = external_entry(proto, key);
    if (!text[0])
        return BF_OK;
    char *end;
    *out = strtoll(text, &end, 10);
    if (*end || *out < 0)
        return BF_FAIL(err, BF_BAD_INPUT, "its external data has the %s '%s'", key, text);
    return BF_OK;
}

static bool is_inside(const char *path, const char *folder)
{
    size_t length = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
    return strncmp(path, folder, length) == 0 && path[length] == '/';
}

/* A model that is a link has two folders: download caches link the model and its data into one
 * store of files. */
static bf_status locate(const char *model, const char *location, char *found, bf_error *err)
{
    char copy[PATH_MAX], folder[PATH_MAX], real_model[PATH_MAX], joined[2 * PATH_MAX];
    snprintf(copy, sizeof copy, "%s", model);
    if (!realpath(dirname(copy), folder) || !realpath(model, real_model))
        return BF_FAIL(err, BF_BAD_INPUT, "cannot find the model's folder: %s", strerror(errno));
    snprintf(joined, sizeof joined, "%s/%.*s", folder, PATH_MAX - 1, location);
    bool relative = location[0] != '/' && !strstr(joined, "/../");
    if (relative && !realpath(joined, found))
        return BF_FAIL(err, BF_BAD_INPUT,
                       "cannot open its external data '%s': %s; put that file beside the model",
                       location, strerror(errno));
    if (!relative || !(is_inside(found, folder) || is_inside(found, dirname(real_model))))
        return BF_FAIL(err, BF_BAD_INPUT,
                       "its external data '%s' must be a relative path inside the model's folder; "
                       "save the model again with its data beside it",
                       location);
    return BF_OK;
}

static bf_status read_part(const char *path, int64_t offset, size_t size, void *out, bf_error *err)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return BF_FAIL(err, BF_BAD_INPUT, "cannot open %s: %s", path, strerror(errno));
    bool done = fseeko(file, offset, SEEK_SET) == 0 && fread(out, 1, size, file) == size;
    fclose(file);
    return done ? BF_OK : BF_FAIL(err, BF_FAILED, "cannot read %s", path);
}

static bf_status read_external(const Onnx__TensorProto *proto, const char *model, bf_arena *arena,
                               bf_tensor *tensor, bf_error *err)
{
    if (!model)
        return BF_FAIL(err, BF_BAD_INPUT, "external data is not allowed here");
    const char *location = external_entry(proto, "location");
    int64_t size = (int64_t)stored_bytes(tensor), offset = 0, length = size;
    BF_TRY(external_number(proto, "offset", &offset, err));
    BF_TRY(external_number(proto, "length", &length, err));
    if (length != size && length != 0)
        return BF_FAIL(err, BF_BAD_INPUT,
                       "its external data has %" PRId64 " bytes, but its shape needs %" PRId64,
                       length, size);
    char path[PATH_MAX];
    BF_TRY(locate(model, location, path, err));
    struct stat info;
    if (stat(path, &info) != 0 || !S_ISREG(info.st_mode))
        return BF_FAIL(err, BF_BAD_INPUT, "its external data '%s' is not a regular file", location);
    if (offset > info.st_size - size)
        return BF_FAIL(err, BF_BAD_INPUT, "its external data '%s' is truncated; copy it again",
                       location);
    BF_TRY(allocate(tensor, arena, err));
    return read_part(path, offset, (size_t)size, tensor->data, err);
}

bf_status bf_proto_read_tensor(const Onnx__TensorProto *proto, bf_tensor_source *source,
                               bf_arena *arena, bf_tensor *out, bf_error *err)
{
    bf_tensor tensor = {.dtype = (bf_dtype)proto->data_type};
    if (!bf_dtype_size(tensor.dtype))
        return BF_FAIL(err, BF_BAD_INPUT, "the type %s is not supported",
                       bf_dtype_name(tensor.dtype));
    if (proto->n_dims > BF_MAX_RANK)
        return BF_FAIL(err, BF_BAD_INPUT, "%zu axes is over the limit of %d", proto->n_dims,
                       BF_MAX_RANK);
    for (size_t i = 0; i < proto->n_dims; i++)
        tensor.shape.dims[tensor.shape.rank++] = proto->dims[i];
    if (!bf_shape_valid(&tensor.shape))
        return BF_FAIL(err, BF_BAD_INPUT,
                       "the shape %s is negative or over the limit of %" PRId64 " elements",
                       bf_shape_format(&tensor.shape).text, BF_MAX_ELEMENTS);
    source->bytes += stored_bytes(&tensor);
    if (source->bytes > BF_MAX_MODEL_BYTES)
        return BF_FAIL(err, BF_BAD_INPUT, "the model's tensors are over the limit of 2 GiB");
    if (proto->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL)
        BF_TRY(read_external(proto, source->path, arena, &tensor, err));
    else
        BF_TRY(read_embedded(proto, arena, &tensor, err));
    expand(&tensor);
    *out = tensor;
    return BF_OK;
}

bf_status bf_proto_write_tensor(const bf_tensor *tensor, const char *name, bf_arena *arena,
                                Onnx__TensorProto **out, bf_error *err)
{
    Onnx__TensorProto *proto;
    BF_ALLOC(arena, proto, 1, err);
    onnx__tensor_proto__init(proto);
    proto->name = (char *)name;
    proto->has_data_type = proto->has_raw_data = true;
    proto->data_type = (int32_t)tensor->dtype;
    proto->n_dims = (size_t)tensor->shape.rank;
    proto->dims = (int64_t *)tensor->shape.dims;
    proto->raw_data = (ProtobufCBinaryData){stored_bytes(tensor), tensor->data};
    if (is_packed(tensor->dtype)) {
        const uint8_t *codes = tensor->data;
        BF_ALLOC(arena, proto->raw_data.data, proto->raw_data.len, err);
        for (size_t i = bf_tensor_bytes(tensor); i-- > 0;)
            proto->raw_data.data[i / 2] |= (uint8_t)((codes[i] & 15) << (i % 2 * 4));
    }
    *out = proto;
    return BF_OK;
}
