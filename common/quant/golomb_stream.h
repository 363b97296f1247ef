/* The length of a stream of weights as Vela writes it, in slices with a parameter each. */
#ifndef BF_GOLOMB_STREAM_H
#define BF_GOLOMB_STREAM_H

#include "common/quant/golomb.h"

enum { BF_GOLOMB_SECTION = 1 << 17 }; /* codes that share a palette */

/* Starts as {0}. */
typedef struct {
    int64_t bits; /* of the sections before */
    int count;
    int8_t section[BF_GOLOMB_SECTION];
} bf_golomb_stream;

void bf_golomb_stream_add(bf_golomb_stream *stream, int8_t code);

/* The bits of all that was added, with headers and padding. The stream is then empty again. */
int64_t bf_golomb_stream_end(bf_golomb_stream *stream);

#endif
