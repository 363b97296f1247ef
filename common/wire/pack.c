#include "common/wire/pack.h"

#include <assert.h>
#include <limits.h>
#include <msgpack.h>
#include <string.h>

#include "common/base/util.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "arrays are copied as they are");

static int append(void *out, const char *data, size_t size)
{
    bf_buffer_append(out, data, size);
    return 0;
}

#define PACKER(out) (&(msgpack_packer){.data = (out), .callback = append})

void bf_pack_int(bf_buffer *out, int64_t value)
{
    msgpack_pack_int64(PACKER(out), value);
}

void bf_pack_real(bf_buffer *out, double value)
{
    msgpack_pack_double(PACKER(out), value);
}

void bf_pack_text(bf_buffer *out, const char *text)
{
    msgpack_pack_str_with_body(PACKER(out), text, strlen(text));
}

void bf_pack_bytes(bf_buffer *out, const void *data, size_t size)
{
    void *room = bf_pack_room(out, size);
    if (room && size)
        memcpy(room, data, size);
}

void *bf_pack_room(bf_buffer *out, size_t size)
{
    if (size > UINT32_MAX)
        out->failed = true;
    msgpack_pack_bin(PACKER(out), size);
    return bf_buffer_extend(out, size);
}

void bf_pack_hash(bf_buffer *out, const bf_hash *hash)
{
    bf_pack_bytes(out, hash->bytes, sizeof hash->bytes);
}

static bool opens_container(uint8_t tag)
{
    return (tag >= 0x80 && tag <= 0x9f) || (tag >= 0xdc && tag <= 0xdf);
}

/* Histograms are full of these, and the library takes ten times as long over each. */
static inline bool take_small_integer(bf_span *rest, uint64_t *out)
{
    const uint8_t *at = rest->data;
    const size_t size = *at < 0x80 ? 1 : *at == 0xcc ? 2 : *at == 0xcd ? 3 : SIZE_MAX;
    if (size > rest->size)
        return false;
    *out = size == 3 ? (uint64_t)at[1] << 8 | at[2] : at[size - 1];
    *rest = (bf_span){at + size, rest->size - size};
    return true;
}

/* Nil after a failure. Strings and bytes point into the input, so they outlive the zone. */
static msgpack_object next(bf_reader *in)
{
    msgpack_object object = {.type = MSGPACK_OBJECT_NIL};
    if (in->failed || in->rest.size == 0 || opens_container(in->rest.data[0]))
        return object;
    msgpack_unpacked unpacked;
    msgpack_unpacked_init(&unpacked);
    size_t used = 0;
    if (msgpack_unpack_next(&unpacked, (const char *)in->rest.data, in->rest.size, &used) ==
        MSGPACK_UNPACK_SUCCESS) {
        object = unpacked.data;
        in->rest = (bf_span){in->rest.data + used, in->rest.size - used};
    }
    msgpack_unpacked_destroy(&unpacked);
    return object;
}

static bool expect(bf_reader *in, bool holds)
{
    in->failed |= !holds;
    return holds;
}

int64_t bf_unpack_int(bf_reader *in, int64_t low, int64_t high)
{
    uint64_t small;
    if (!in->failed && in->rest.size > 0 && take_small_integer(&in->rest, &small))
        return expect(in, (int64_t)small >= low && (int64_t)small <= high) ? (int64_t)small : low;
    msgpack_object object = next(in);
    bool integer = object.type == MSGPACK_OBJECT_NEGATIVE_INTEGER ||
                   (object.type == MSGPACK_OBJECT_POSITIVE_INTEGER && object.via.u64 <= INT64_MAX);
    return expect(in, integer && object.via.i64 >= low && object.via.i64 <= high) ? object.via.i64
                                                                                  : low;
}

int bf_unpack_count(bf_reader *in)
{
    return (int)bf_unpack_int(in, 0, (int64_t)BF_MIN(in->rest.size, (size_t)INT_MAX));
}

double bf_unpack_real(bf_reader *in)
{
    msgpack_object object = next(in);
    bool real = object.type == MSGPACK_OBJECT_FLOAT64 || object.type == MSGPACK_OBJECT_FLOAT32;
    return expect(in, real) ? object.via.f64 : 0;
}

bf_span bf_unpack_bytes(bf_reader *in)
{
    msgpack_object object = next(in);
    if (!expect(in, object.type == MSGPACK_OBJECT_BIN))
        return (bf_span){0};
    return (bf_span){(const uint8_t *)object.via.bin.ptr, object.via.bin.size};
}

bf_hash bf_unpack_hash(bf_reader *in)
{
    bf_hash hash = {0};
    bf_span bytes = bf_unpack_bytes(in);
    if (expect(in, bytes.size == sizeof hash.bytes))
        memcpy(hash.bytes, bytes.data, bytes.size);
    return hash;
}

bool bf_unpack_seek_hash(bf_reader *in, bf_hash *out)
{
    for (msgpack_object object; (object = next(in)).type != MSGPACK_OBJECT_NIL;) {
        if (object.type == MSGPACK_OBJECT_BIN && object.via.bin.size == sizeof *out) {
            memcpy(out->bytes, object.via.bin.ptr, sizeof *out);
            return true;
        }
    }
    return false;
}

const char *bf_unpack_text(bf_reader *in, bf_arena *arena)
{
    msgpack_object object = next(in);
    if (!expect(in, object.type == MSGPACK_OBJECT_STR))
        return "";
    char *text = bf_arena_alloc(arena, (size_t)object.via.str.size + 1, 1);
    if (!expect(in, text != NULL))
        return "";
    return object.via.str.size ? memcpy(text, object.via.str.ptr, object.via.str.size) : text;
}

void *bf_unpack_array(bf_reader *in, bf_arena *arena, size_t count, size_t size)
{
    bf_span bytes = bf_unpack_bytes(in);
    if (!expect(in, !in->failed && bytes.size % size == 0 && bytes.size / size == count))
        return NULL;
    void *copy = bf_arena_copy(arena, bytes.data, bytes.size);
    expect(in, copy != NULL);
    return copy;
}

bf_status bf_unpack_check(const bf_reader *in, const char *what, bf_error *err)
{
    return in->failed ? BF_FAIL(err, BF_FAILED, "%s is malformed", what) : BF_OK;
}

bf_status bf_unpack_end(bf_reader *in, const char *what, bf_error *err)
{
    expect(in, in->rest.size == 0);
    return bf_unpack_check(in, what, err);
}
