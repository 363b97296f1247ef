/* Borrowed bytes, and owned bytes that grow. */
#ifndef BF_BUFFER_H
#define BF_BUFFER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/error.h"

typedef struct {
    const uint8_t *data;
    size_t size;
} bf_span;

/* Starts as {0}. Running out of memory is remembered, so a writer checks once, at its end. A zero
 * byte always follows the contents, so they can be read as text. */
typedef struct {
    uint8_t *data;
    size_t size, capacity;
    bool failed;
} bf_buffer;

/* Adds `size` unset bytes and returns them, or NULL. */
void *bf_buffer_extend(bf_buffer *buffer, size_t size);
void bf_buffer_append(bf_buffer *buffer, const void *data, size_t size);
void bf_buffer_printf(bf_buffer *buffer, const char *format, ...) BF_PRINTF(2, 3);
bf_status bf_buffer_check(const bf_buffer *buffer, bf_error *err);
bf_span bf_buffer_span(const bf_buffer *buffer);
const char *bf_buffer_text(const bf_buffer *buffer);

/* Keeps only the first `size` bytes. */
void bf_buffer_truncate(bf_buffer *buffer, size_t size);

/* Frees the bytes; the buffer can be used again. */
void bf_buffer_clear(bf_buffer *buffer);

#endif
