/* Rows of comma-separated text, with RFC 4180's quoting and any line ends. */
#ifndef BF_CSV_H
#define BF_CSV_H

#include "common/base/buffer.h"

enum { BF_CSV_MAX_FIELDS = 256 };

/* Starts as {.rest = text, .separator = ...}. A space as the separator stands for any run of them.
 */
typedef struct {
    const char *rest;
    char separator;
    size_t lines_read;
    /* The latest row, without the spaces around its fields or the empty fields at its end. */
    size_t line;
    int count;
    const char *fields[BF_CSV_MAX_FIELDS];
    bf_buffer storage;
} bf_csv;

/* Moves to the next row that is not blank. At the end of the text, `count` is 0. */
bf_status bf_csv_next(bf_csv *csv, bf_error *err);

/* "" where the row has no such field. */
const char *bf_csv_field(const bf_csv *csv, int column);
void bf_csv_clear(bf_csv *csv);

#endif
