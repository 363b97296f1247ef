/* Floats that were made from bytes, as preprocessed pictures are, take at most 256 values in each
 * channel. They are packed as those bytes and a table, in a quarter of the room and exactly. */
#ifndef BF_PALETTE_H
#define BF_PALETTE_H

#include "common/graph/tensor.h"
#include "common/wire/pack.h"

/* `values` is some tensors of that shape, or of slices along its first axis, one after another.
 * Values that no palette fits are packed as they are. */
void bf_palette_pack(const bf_tensor *like, bf_span values, bf_buffer *out);

/* Fails `in` unless it holds `size` bytes of values. With a NULL `values` it only checks that. */
void bf_palette_unpack(bf_reader *in, size_t size, void *values);

#endif
