/* Writes JSON for users: any bytes may be a name, whole numbers are integers, and reals are as
 * short as they can be. jansson does none of the three. */
#ifndef BF_JSON_WRITER_H
#define BF_JSON_WRITER_H

#include "common/base/buffer.h"

/* Starts as {.out = buffer}. Below, `key` is NULL for the outermost value and inside arrays. */
typedef struct {
    bf_buffer *out;
    bool compact; /* no spaces or line breaks */
    int depth;
    bool has_items;
} bf_json;

/* `bracket` is '{' or '[', and then '}' or ']'. */
void bf_json_open(bf_json *json, const char *key, char bracket);
void bf_json_close(bf_json *json, char bracket);

/* A NULL text, and a number that is not finite, are written as null. */
void bf_json_text(bf_json *json, const char *key, const char *text);
void bf_json_number(bf_json *json, const char *key, double value);
void bf_json_bool(bf_json *json, const char *key, bool value);

#endif
