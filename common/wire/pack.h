/* Messages, jobs and blobs are flat sequences of MessagePack scalars, read in the order written.
 * Arrays and maps are refused, since the library would allocate whatever length they declare.
 * Arrays of numbers travel as little-endian bytes. */
#ifndef BF_PACK_H
#define BF_PACK_H

#include "common/base/arena.h"
#include "common/base/buffer.h"
#include "common/base/hash.h"

void bf_pack_int(bf_buffer *out, int64_t value);
void bf_pack_real(bf_buffer *out, double value);
void bf_pack_text(bf_buffer *out, const char *text);
void bf_pack_bytes(bf_buffer *out, const void *data, size_t size);
/* Packs bytes that the caller then writes there. NULL after a failure. */
void *bf_pack_room(bf_buffer *out, size_t size);
void bf_pack_hash(bf_buffer *out, const bf_hash *hash);

/* Starts as {.rest = bytes}. The first failure is remembered and later reads give harmless values
 * (`low`, 0, "", no bytes), so a reader checks at its end, and before it relies on a value. */
typedef struct {
    bf_span rest;
    bool failed;
} bf_reader;

int64_t bf_unpack_int(bf_reader *in, int64_t low, int64_t high);
double bf_unpack_real(bf_reader *in);
bf_hash bf_unpack_hash(bf_reader *in);
const char *bf_unpack_text(bf_reader *in, bf_arena *arena);

/* Skips to the next item that has the form of a hash; false if there is none. */
bool bf_unpack_seek_hash(bf_reader *in, bf_hash *out);

/* The number of items that follow, which cannot exceed the bytes left. */
int bf_unpack_count(bf_reader *in);

/* Points into the input, unaligned. */
bf_span bf_unpack_bytes(bf_reader *in);

/* An aligned copy of exactly `count` items, or NULL with the reader failed. */
void *bf_unpack_array(bf_reader *in, bf_arena *arena, size_t count, size_t size);

/* Fails with "<what> is malformed" after a bad read. bf_unpack_end also fails on unread bytes. */
bf_status bf_unpack_check(const bf_reader *in, const char *what, bf_error *err);
bf_status bf_unpack_end(bf_reader *in, const char *what, bf_error *err);

#endif
