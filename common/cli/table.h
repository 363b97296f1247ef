/* Aligned columns for a terminal, and figures written to be read. */
#ifndef BF_TABLE_H
#define BF_TABLE_H

#include "common/base/buffer.h"

/* Starts as {.align = "lrr"}: a letter for each column, left or right. The first row is the
 * heading. */
typedef struct {
    const char *align;
    bf_buffer cells;
} bf_table;

/* Adds the next cell, made printable. */
void bf_table_add(bf_table *table, const char *format, ...) BF_PRINTF(2, 3);

/* Adds a cell for each of the parts of "a|b|c". */
void bf_table_add_all(bf_table *table, const char *cells);

/* Appends the rows, without the columns that are empty under the heading, and frees them. */
void bf_table_finish(bf_table *table, bool colour, bf_buffer *out);

typedef struct {
    char text[40];
} bf_short_text;

bf_short_text bf_format_bytes(double bytes); /* "83.9 KB" */
bf_short_text bf_format_count(double count); /* "2.60 G" */
bf_short_text bf_format_exact(double value); /* "83,855" or "1,200.375": a multiple of 1/8 */

#endif
