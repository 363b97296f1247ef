/* Any bytes unpack within their room or fail, and as values they survive packing. */
#include <stdlib.h>
#include <string.h>

#include "common/quant/palette.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* The input gives each byte of so many floats, which is enough for a palette. */
    enum { COUNT = 2400, BYTES = COUNT * sizeof(float) };
    static uint8_t values[BYTES], again[BYTES];
    if (size == 0)
        return 0;
    void *room = malloc(data[0] * sizeof(float));
    bf_palette_unpack(&(bf_reader){.rest = {data + 1, size - 1}}, data[0] * sizeof(float), room);
    free(room);

    for (size_t i = 0; i < BYTES; i++)
        values[i] = data[i % size];
    bf_buffer packed = {0};
    bf_palette_pack(&(bf_tensor){BF_FLOAT, {3, {2, COUNT / 6, 3}}, NULL}, (bf_span){values, BYTES},
                    &packed);
    bf_reader in = {.rest = bf_buffer_span(&packed)};
    bf_palette_unpack(&in, BYTES, again);
    if (in.failed || memcmp(values, again, BYTES) != 0)
        abort();
    bf_buffer_clear(&packed);
    return 0;
}
