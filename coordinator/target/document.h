/* JSON that users write. Each value remembers where it stood, so that any error can give a line. */
#ifndef BF_DOCUMENT_H
#define BF_DOCUMENT_H

#include "common/base/arena.h"
#include "common/base/buffer.h"
#include "common/base/nearest.h"

/* Bits, so that a key can accept several. */
typedef enum {
    BF_DOC_NULL = 1,
    BF_DOC_FLAG = 2,
    BF_DOC_NUMBER = 4,
    BF_DOC_TEXT = 8,
    BF_DOC_LIST = 16,
    BF_DOC_OBJECT = 32,
} bf_doc_type;

typedef struct bf_doc {
    bf_doc_type type;
    const char *file;
    int line;
    const char *key; /* a list's items have their list's; "" at the top */
    bool flag;
    double number;
    const char *text;
    int count; /* of a list's items or an object's members, which are in the file's order */
    struct bf_doc *items;
} bf_doc;

/* The document is allocated in `arena`. `file` is what errors call it. */
bf_status bf_doc_parse(const char *file, bf_span bytes, bf_arena *arena, const bf_doc **out,
                       bf_error *err);
bf_status bf_doc_load(const char *path, bf_arena *arena, const bf_doc **out, bf_error *err);

/* Puts the value's file and line before the message. */
void bf_doc_locate(const bf_doc *json, bf_error *err);
#define BF_DOC_FAIL(json, err, ...)                                                                \
    (bf_error_format(err, __VA_ARGS__), bf_doc_locate(json, err), BF_BAD_INPUT)

typedef struct {
    const char *key; /* NULL ends a table */
    int types;
    const bf_doc **out; /* left alone when the key is absent */
} bf_doc_key;

/* Hands out an object's members. Any other key is an error, except for "comment". */
bf_status bf_doc_members(const bf_doc *object, const bf_doc_key *keys, bf_error *err);

/* NULL unless `json` is an object that has the key. Accepts NULL. */
const bf_doc *bf_doc_find(const bf_doc *json, const char *key);

bf_status bf_doc_expect(const bf_doc *json, int types, bf_error *err);
bf_status bf_doc_int(const bf_doc *json, int64_t low, int64_t high, int64_t *out, bf_error *err);

/* The position of the text among `words`, which NULL ends. */
bf_status bf_doc_word(const bf_doc *json, const char *const *words, int *out, bf_error *err);

/* Where one value may stand for a list of one. Both accept NULL, as an empty list. */
int bf_doc_count(const bf_doc *json);
const bf_doc *bf_doc_item(const bf_doc *json, int index);

/* Requires a text, or a list of texts that is not empty. Accepts NULL. */
bf_status bf_doc_expect_texts(const bf_doc *json, bf_error *err);
bool bf_doc_has_text(const bf_doc *texts, const char *text);

/* Fails with "unknown <what> '<word>'", the nearest name, and `choices` unless it is NULL. */
bf_status bf_doc_unknown(const bf_doc *json, const char *what, const bf_nearest *nearest,
                         const char *choices, bf_error *err);

#endif
