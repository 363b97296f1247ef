#include "coordinator/data/csv.h"

#include <string.h>

static const char NO_BREAK_SPACE[] = "\xc2\xa0";

static bool ends_line(char c)
{
    return c == '\n' || c == '\r' || c == 0;
}

/* Returns the bytes of the space at `text`; 0 for anything else. */
static size_t space_size(const bf_csv *csv, const char *text)
{
    if (*text == ' ' || (*text == '\t' && csv->separator != '\t'))
        return 1;
    return strncmp(text, NO_BREAK_SPACE, 2) == 0 ? 2 : 0;
}

static bf_status read_quoted(bf_csv *csv, bf_error *err)
{
    const char *text = csv->rest + 1;
    for (; *text != '"' || *++text == '"'; text++) {
        if (*text == 0)
            return BF_FAIL(err, BF_BAD_INPUT, "line %zu: a quotation mark is never closed",
                           csv->line);
        csv->lines_read += *text == '\n';
        bf_buffer_append(&csv->storage, text, 1);
    }
    csv->rest = text;
    return BF_OK;
}

/* Appends the field and a zero byte to the storage. */
static bf_status read_field(bf_csv *csv, bf_error *err)
{
    while (space_size(csv, csv->rest) > 0)
        csv->rest += space_size(csv, csv->rest);
    if (*csv->rest == '"')
        BF_TRY(read_quoted(csv, err));
    const char *start = csv->rest, *end = start;
    while (!ends_line(*csv->rest) && *csv->rest != csv->separator) {
        size_t space = space_size(csv, csv->rest);
        csv->rest += space ? space : 1;
        end = space ? end : csv->rest;
    }
    bf_buffer_append(&csv->storage, start, (size_t)(end - start));
    bf_buffer_append(&csv->storage, "", 1);
    return bf_buffer_check(&csv->storage, err);
}

static bf_status read_row(bf_csv *csv, bf_error *err)
{
    csv->storage.size = 0;
    csv->line = ++csv->lines_read;
    int count = 0;
    do {
        if (count++ == BF_CSV_MAX_FIELDS)
            return BF_FAIL(err, BF_BAD_INPUT, "line %zu: more columns than the limit of %d",
                           csv->line, BF_CSV_MAX_FIELDS);
        BF_TRY(read_field(csv, err));
    } while (*csv->rest == csv->separator && *++csv->rest);
    csv->rest += *csv->rest == '\r';
    csv->rest += *csv->rest == '\n';

    const char *field = bf_buffer_text(&csv->storage);
    for (int i = 0; i < count; i++, field += strlen(field) + 1) {
        csv->fields[i] = field;
        csv->count = *field ? i + 1 : csv->count;
    }
    return BF_OK;
}

bf_status bf_csv_next(bf_csv *csv, bf_error *err)
{
    csv->count = 0;
    while (csv->count == 0 && *csv->rest)
        BF_TRY(read_row(csv, err));
    return BF_OK;
}

const char *bf_csv_field(const bf_csv *csv, int column)
{
    return column >= 0 && column < csv->count ? csv->fields[column] : "";
}

void bf_csv_clear(bf_csv *csv)
{
    bf_buffer_clear(&csv->storage);
}
