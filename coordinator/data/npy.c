#include "coordinator/data/npy.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"

static const char MAGIC[] = "\x93NUMPY";
enum { MAGIC_SIZE = 6, VERSION_1_PREFIX = 10, VERSION_2_PREFIX = 12, DATA_ALIGNMENT = 64 };

static const struct {
    char code[3];
    bf_dtype dtype;
} TYPES[] = {
    {"f4", BF_FLOAT},  {"f8", BF_DOUBLE}, {"f2", BF_FLOAT16}, {"u1", BF_UINT8},
    {"u2", BF_UINT16}, {"u4", BF_UINT32}, {"u8", BF_UINT64},  {"i1", BF_INT8},
    {"i2", BF_INT16},  {"i4", BF_INT32},  {"i8", BF_INT64},   {"b1", BF_BOOL},
};

static bf_status damaged(bf_error *err)
{
    return BF_FAIL(err, BF_BAD_INPUT,
                   "the array's header is damaged or cut short; save it again with numpy.save");
}

static const char *skip_spaces(const char *text)
{
    return text + strspn(text, " \t");
}

/* The header is a Python dictionary. Returns where the value of `key` starts, or "". */
static const char *find_value(const char *header, const char *key)
{
    const char *found = strstr(header, key);
    const char *colon = found ? strchr(found, ':') : NULL;
    return colon ? skip_spaces(colon + 1) : "";
}

static bf_status refuse_type(const char *contents, const char *remedy, bf_error *err)
{
    return BF_FAIL(err, BF_BAD_INPUT, "the array holds %s; %s", contents, remedy);
}

static bf_status parse_type(const char *text, bf_npy *npy, bf_error *err)
{
    if (*text == '[')
        return refuse_type("records", "save each field as an array of its own", err);
    if (strnlen(text, 4) < 4 || !strchr("'\"", text[0]) || !strchr("<>|=", text[1]))
        return damaged(err);
    npy->big_endian = text[1] == '>';
    const char *code = text + 2;
    for (size_t i = 0; i < BF_COUNT(TYPES); i++) {
        if (strncmp(code, TYPES[i].code, 2) == 0 && code[2] == text[0]) {
            npy->dtype = TYPES[i].dtype;
            return BF_OK;
        }
    }
    if (*code == 'O')
        return refuse_type("Python objects",
                           "stack samples of one shape with numpy.stack, and save several inputs "
                           "with numpy.savez",
                           err);
    if (*code == 'U' || *code == 'S')
        return refuse_type("text", "save numbers, such as token or class indices", err);
    return refuse_type("a type that is not read (complex, a date or extended precision)",
                       "convert it with astype(numpy.float32)", err);
}

static bf_status parse_shape(const char *text, bf_shape *shape, bf_error *err)
{
    if (*text != '(')
        return damaged(err);
    for (text = skip_spaces(text + 1); *text != ')'; text += strspn(text, "L, ")) {
        if (*text < '0' || *text > '9')
            return damaged(err);
        if (shape->rank == BF_MAX_RANK)
            return BF_FAIL(err, BF_BAD_INPUT, "the array has more axes than the limit of %d",
                           BF_MAX_RANK);
        char *end;
        shape->dims[shape->rank++] = strtoll(text, &end, 10);
        text = end;
    }
    return BF_OK;
}

static bf_status measure(bf_npy *npy, bf_error *err)
{
    int64_t size = (int64_t)bf_dtype_size(npy->dtype);
    bool empty = false;
    for (int i = 0; i < npy->shape.rank; i++) {
        empty |= npy->shape.dims[i] == 0;
        if (__builtin_mul_overflow(size, BF_MAX(npy->shape.dims[i], 1), &size))
            return BF_FAIL(err, BF_BAD_INPUT, "the array's shape %s is impossibly large",
                           bf_shape_format(&npy->shape).text);
    }
    npy->data_size = empty ? 0 : (uint64_t)size;
    return BF_OK;
}

bf_status bf_npy_parse(bf_span start, bf_npy *out, bf_error *err)
{
    const uint8_t *bytes = start.data;
    if (start.size < MAGIC_SIZE || memcmp(bytes, MAGIC, MAGIC_SIZE) != 0)
        return BF_FAIL(err, BF_BAD_INPUT,
                       "not a NumPy array; save it with numpy.save or numpy.savez");
    if (start.size < VERSION_2_PREFIX || bytes[MAGIC_SIZE] < 1 || bytes[MAGIC_SIZE] > 3)
        return damaged(err);
    size_t prefix = bytes[MAGIC_SIZE] == 1 ? VERSION_1_PREFIX : VERSION_2_PREFIX;
    uint32_t length = 0;
    memcpy(&length, bytes + 8, prefix - 8);
    if (length > BF_MIN(start.size, (size_t)BF_NPY_MAX_HEADER) - prefix)
        return damaged(err);
    char header[BF_NPY_MAX_HEADER];
    memcpy(header, bytes + prefix, length);
    header[length] = 0;

    bf_npy npy = {.header_size = (uint32_t)prefix + length};
    BF_TRY(parse_type(find_value(header, "descr"), &npy, err));
    BF_TRY(parse_shape(find_value(header, "shape"), &npy.shape, err));
    const char *order = find_value(header, "fortran_order");
    npy.fortran_order = strncmp(order, "True", 4) == 0;
    if (!npy.fortran_order && strncmp(order, "False", 5) != 0)
        return damaged(err);
    BF_TRY(measure(&npy, err));
    *out = npy;
    return BF_OK;
}

bf_status bf_npy_format(bf_dtype dtype, const bf_shape *shape, bf_buffer *out, bf_error *err)
{
    const char *code = NULL;
    for (size_t i = 0; i < BF_COUNT(TYPES); i++)
        code = TYPES[i].dtype == dtype ? TYPES[i].code : code;
    if (!code)
        return BF_FAIL(err, BF_BAD_INPUT, "NumPy has no type %s", bf_dtype_name(dtype));

    size_t start = out->size;
    bf_buffer_append(out, MAGIC, MAGIC_SIZE);
    bf_buffer_append(out, (uint8_t[]){1, 0, 0, 0}, 4);
    bf_buffer_printf(out, "{'descr': '<%s', 'fortran_order': False, 'shape': (", code);
    for (int i = 0; i < shape->rank; i++)
        bf_buffer_printf(out, "%" PRId64 ", ", shape->dims[i]);
    size_t size = out->size - start + strlen(")}\n");
    bf_buffer_printf(out, ")}%*s\n", (int)(BF_ROUND_UP(size, DATA_ALIGNMENT) - size), "");
    BF_TRY(bf_buffer_check(out, err));
    uint16_t length = (uint16_t)(out->size - start - VERSION_1_PREFIX);
    memcpy(out->data + start + 8, &length, sizeof length);
    return BF_OK;
}
