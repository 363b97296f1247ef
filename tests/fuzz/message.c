/* Whatever decodes must come back the same after encoding. */
#include <stdlib.h>
#include <string.h>

#include "coordinator/dispatch/status.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int version;
    bf_message message, again;
    if (bf_message_decode((bf_span){data, size}, &message, &version) != BF_DECODED)
        return 0;

    bf_buffer first = {0}, second = {0};
    bf_message_encode(&message, &first);
    if (bf_message_decode(bf_buffer_span(&first), &again, &version) != BF_DECODED)
        abort();
    bf_message_encode(&again, &second);
    if (first.size != second.size || memcmp(first.data, second.data, first.size) != 0)
        abort();
    bf_buffer_clear(&first);
    bf_buffer_clear(&second);

    bf_arena arena = {0};
    bf_cluster_status status;
    if (message.type == BF_MESSAGE_REPORT)
        bf_cluster_status_unpack(message.bytes, &arena, &status, NULL);
    bf_arena_clear(&arena);
    return 0;
}
