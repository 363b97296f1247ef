#include "common/base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"

void *bf_buffer_extend(bf_buffer *buffer, size_t size)
{
    if (size > PTRDIFF_MAX / 2 - buffer->size)
        buffer->failed = true;
    if (buffer->failed)
        return NULL;
    if (!buffer->data || buffer->size + size >= buffer->capacity) {
        size_t capacity = BF_MAX(2 * buffer->capacity, buffer->size + size + 64);
        uint8_t *data = realloc(buffer->data, capacity);
        if (!data) {
            buffer->failed = true;
            return NULL;
        }
        buffer->data = data;
        buffer->capacity = capacity;
    }
    buffer->size += size;
    buffer->data[buffer->size] = 0;
    return buffer->data + buffer->size - size;
}

void bf_buffer_append(bf_buffer *buffer, const void *data, size_t size)
{
    void *end = bf_buffer_extend(buffer, size);
    if (end && size)
        memcpy(end, data, size);
}

void bf_buffer_printf(bf_buffer *buffer, const char *format, ...)
{
    char *text;
    va_list args;
    va_start(args, format);
    int length = vasprintf(&text, format, args);
    va_end(args);
    if (length < 0) {
        buffer->failed = true;
        return;
    }
    bf_buffer_append(buffer, text, (size_t)length);
    free(text);
}

bf_status bf_buffer_check(const bf_buffer *buffer, bf_error *err)
{
    return buffer->failed ? BF_NO_MEMORY(err) : BF_OK;
}

bf_span bf_buffer_span(const bf_buffer *buffer)
{
    return (bf_span){buffer->data, buffer->size};
}

const char *bf_buffer_text(const bf_buffer *buffer)
{
    return buffer->data ? (const char *)buffer->data : "";
}

void bf_buffer_truncate(bf_buffer *buffer, size_t size)
{
    if (size < buffer->size) {
        buffer->size = size;
        buffer->data[size] = 0;
    }
}

void bf_buffer_clear(bf_buffer *buffer)
{
    free(buffer->data);
    *buffer = (bf_buffer){0};
}
