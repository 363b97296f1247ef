#include "common/cli/table.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/base/text.h"
#include "common/base/util.h"

/* A longer cell pushes its own row out, rather than every row. */
enum { MAX_COLUMNS = 16, MAX_PADDED = 64 };

void bf_table_add(bf_table *table, const char *format, ...)
{
    char text[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    bf_text_printable(&table->cells, text);
    bf_buffer_append(&table->cells, "", 1);
}

void bf_table_add_all(bf_table *table, const char *cells)
{
    for (int length;; cells += length + 1) {
        length = (int)strcspn(cells, "|");
        bf_table_add(table, "%.*s", length, cells);
        if (!cells[length])
            return;
    }
}

/* A width of 0 hides its column. */
static void measure_columns(const bf_table *table, size_t columns, int *widths)
{
    bool used[MAX_COLUMNS] = {0};
    const char *cell = bf_buffer_text(&table->cells), *end = cell + table->cells.size;
    for (size_t i = 0; cell < end; i++, cell += strlen(cell) + 1) {
        int length = (int)bf_text_length(cell);
        widths[i % columns] = BF_CLAMP(length, widths[i % columns], MAX_PADDED);
        used[i % columns] |= i >= columns && length > 0;
    }
    for (size_t i = 0; i < columns; i++)
        widths[i] *= used[i];
}

void bf_table_finish(bf_table *table, bool colour, bf_buffer *out)
{
    size_t columns = strlen(table->align);
    assert(columns > 0 && columns <= MAX_COLUMNS);
    int widths[MAX_COLUMNS] = {0}, owed = 0; /* spaces wait, so that no line ends in them */
    measure_columns(table, columns, widths);
    const char *cell = bf_buffer_text(&table->cells), *end = cell + table->cells.size;
    for (size_t i = 0; cell < end; i++, cell += strlen(cell) + 1) {
        size_t column = i % columns;
        if (widths[column] > 0) {
            int padding = BF_MAX(0, widths[column] - (int)bf_text_length(cell));
            int before = table->align[column] == 'r' ? padding : 0;
            owed += before;
            if (*cell) {
                bf_buffer_printf(out, colour && i < columns ? "%*s\033[1m%s\033[0m" : "%*s%s", owed,
                                 "", cell);
                owed = 0;
            }
            owed += padding - before + 2;
        }
        if (column == columns - 1) {
            bf_buffer_printf(out, "\n");
            owed = 0;
        }
    }
    out->failed |= table->cells.failed;
    bf_buffer_clear(&table->cells);
}

static bf_short_text format_scaled(double value, const char *unit)
{
    static const char *const prefixes[] = {"", "K", "M", "G", "T", "P", "E"};
    size_t step = 0;
    for (; value >= 999.5 && step + 1 < BF_COUNT(prefixes); step++)
        value /= 1000;
    int decimals = step == 0 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
    bf_short_text out;
    snprintf(out.text, sizeof out.text, "%.*f%s%s%s", decimals, value, step || *unit ? " " : "",
             prefixes[step], unit);
    return out;
}

bf_short_text bf_format_bytes(double bytes)
{
    return format_scaled(bytes, "B");
}

bf_short_text bf_format_count(double count)
{
    return format_scaled(count, "");
}

bf_short_text bf_format_exact(double value)
{
    bf_number_text plain = bf_text_number(value);
    size_t whole = strspn(plain.text, "0123456789"), length = 0;
    bf_short_text out = {{0}};
    for (size_t i = 0; plain.text[i]; i++) {
        if (i > 0 && i < whole && (whole - i) % 3 == 0)
            out.text[length++] = ',';
        out.text[length++] = plain.text[i];
    }
    return out;
}
