#include "coordinator/data/label_table.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"
#include "coordinator/data/csv.h"

/* Titles and notes may fill so many rows before the labels begin. */
enum { MAX_PREAMBLE = 64, NO_COLUMN = -1 };
static const int64_t UNSET = INT64_MIN;

/* Without case, spaces or punctuation; the likeliest first. */
static const char *const LABEL_HEADINGS[] = {
    "label",      "labels", "labelid", "labelindex", "classid", "classindex", "classidx",
    "categoryid", "class",  "target",  "category",   "y",       "groundtruth"};

typedef struct {
    const char *path; /* within the data's folder */
    const char *name; /* its last part */
    size_t sample;
} file_entry;

typedef struct {
    bf_csv csv;
    size_t file_count;
    file_entry *files; /* by name; none unless each file is a sample */
    int file_column, label_column;
    int64_t *labels;
} table;

bool bf_label_parse(const char *text, int64_t *label)
{
    char *end;
    double value = strtod(text, &end);
    bool decimal = text[strspn(text, "0123456789+-.eE")] == 0;
    if (!decimal || end == text || *end || !(value >= INT32_MIN && value <= INT32_MAX))
        return false;
    *label = (int64_t)value;
    /* "1.000" may be a thousand with its digits grouped. */
    const char *point = strchr(text, '.');
    return (double)*label == value && !(point && strlen(point) == 4 && value != 0);
}

static const char *last_part(const char *path)
{
    const char *name = path + strlen(path);
    while (name > path && name[-1] != '/' && name[-1] != '\\')
        name--;
    return name;
}

static int compare_names(const void *a, const void *b)
{
    const file_entry *left = a, *right = b;
    int order = strcmp(left->name, right->name);
    return order ? order : BF_COMPARE(left->sample, right->sample);
}

static bf_status index_files(table *t, const bf_listing *listing, bf_arena *arena, bf_error *err)
{
    t->file_count = listing->count;
    BF_ALLOC(arena, t->files, t->file_count, err);
    for (size_t i = 0; i < t->file_count; i++) {
        const char *path = listing->files[i] + listing->prefix;
        t->files[i] = (file_entry){path, last_part(path), i};
    }
    qsort(t->files, t->file_count, sizeof *t->files, compare_names);
    return BF_OK;
}

static bool is_slash(char c)
{
    return c == '/' || c == '\\';
}

/* How well the folders in `written` match the file's, compared backwards from the name: 0 where
 * they contradict, 1 where `written` has fewer, and otherwise more the more the file has. */
static size_t match_folders(const file_entry *file, const char *written)
{
    const char *a = file->name, *b = last_part(written);
    while (a > file->path && b > written &&
           (a[-1] == b[-1] || (is_slash(a[-1]) && is_slash(b[-1]))))
        a--, b--;
    if (a == file->path && (b == written || is_slash(b[-1])))
        return 2 + (size_t)(file->name - a);
    return b == written && is_slash(a[-1]);
}

/* The first file whose name is not before `name`, followed by a dot if `dotted`. */
static size_t lower_bound(const table *t, const char *name, bool dotted)
{
    size_t low = 0, high = t->file_count, length = strlen(name);
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        const char *other = t->files[middle].name;
        int order = strncmp(other, name, length);
        if (order < 0 || (order == 0 && dotted && (uint8_t)other[length] < '.'))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Returns how many files `written` could equally well mean, and sets *sample to one of them. */
static int find_named(const table *t, const char *written, bool lacks_extension, size_t *sample)
{
    const char *name = last_part(written);
    size_t length = strlen(name), best = 1;
    int matches = 0;
    for (size_t i = lower_bound(t, name, lacks_extension); i < t->file_count; i++) {
        const file_entry *file = &t->files[i];
        if (strncmp(file->name, name, length) != 0 ||
            file->name[length] != (lacks_extension ? '.' : 0))
            break;
        size_t score = match_folders(file, written);
        if (score < best || (lacks_extension && strchr(file->name + length + 1, '.')))
            continue;
        matches = score > best ? 1 : matches + 1;
        best = score;
        *sample = file->sample;
    }
    return matches;
}

static int find_file(const table *t, const char *written, size_t *sample)
{
    int matches = find_named(t, written, false, sample);
    return matches ? matches : find_named(t, written, true, sample);
}

static bool is_heading(const char *text, const char *heading)
{
    for (; *text; text++) {
        if (!strchr(" _-.#", *text) && (!*heading || strncasecmp(text, heading++, 1) != 0))
            return false;
    }
    return !*heading;
}

static int find_label_heading(const bf_csv *row)
{
    for (size_t i = 0; i < BF_COUNT(LABEL_HEADINGS); i++) {
        for (int column = 0; column < row->count; column++) {
            if (is_heading(row->fields[column], LABEL_HEADINGS[i]))
                return column;
        }
    }
    return NO_COLUMN;
}

/* Whole names come first, since a number can equal the name of a file without its extension. */
static int find_file_column(const table *t, int except)
{
    for (int lacks_extension = 0; lacks_extension <= 1; lacks_extension++) {
        for (int column = 0; column < t->csv.count; column++) {
            size_t sample;
            if (column != except && find_named(t, t->csv.fields[column], lacks_extension, &sample))
                return column;
        }
    }
    return NO_COLUMN;
}

/* Returns how many columns other than the files' hold a whole number, and sets *column to one. */
static int find_numbers(const table *t, int *column)
{
    int numbers = 0;
    for (int i = 0; i < t->csv.count; i++) {
        int64_t label;
        if (i != t->file_column && bf_label_parse(t->csv.fields[i], &label)) {
            *column = i;
            numbers++;
        }
    }
    return numbers;
}

static void rewind_table(table *t, const char *text, char separator)
{
    t->csv = (bf_csv){.rest = text, .separator = separator, .storage = t->csv.storage};
    t->file_column = t->label_column = NO_COLUMN;
}

/* Moves to the first row that names one of the files beside something else. */
static bf_status seek_named_rows(table *t, bool *found, bf_error *err)
{
    for (int row = 0; !*found && *t->csv.rest; row++) {
        BF_TRY(bf_csv_next(&t->csv, err));
        if (t->csv.count < 2 && t->label_column == NO_COLUMN)
            continue;
        t->file_column = find_file_column(t, t->label_column);
        *found = t->file_column != NO_COLUMN;
        if (!*found && row < MAX_PREAMBLE && find_label_heading(&t->csv) != NO_COLUMN)
            t->label_column = find_label_heading(&t->csv);
    }
    return BF_OK;
}

/* Moves to the row after the labels' heading, or to the first that is a number alone. */
static bf_status seek_ordered_rows(table *t, bool *found, bf_error *err)
{
    for (int row = 0; !*found && *t->csv.rest && row < MAX_PREAMBLE; row++) {
        BF_TRY(bf_csv_next(&t->csv, err));
        int column, heading = find_label_heading(&t->csv);
        if (heading != NO_COLUMN && (t->label_column == NO_COLUMN || t->csv.count > 1))
            t->label_column = heading;
        else
            *found = t->label_column != NO_COLUMN ||
                     (t->csv.count == 1 && find_numbers(t, &column) == 1);
    }
    return BF_OK;
}

/* The separator is the first with which the labels can be found. */
static bf_status seek_labels(table *t, const char *text, bf_error *err)
{
    bool found = false;
    bf_status first_failure = BF_OK;
    for (int named = t->file_count > 0; named >= 0; named--) {
        for (const char *separator = ",;\t| "; *separator; separator++) {
            rewind_table(t, text, *separator);
            bf_error *cause = first_failure == BF_OK ? err : NULL;
            bf_status status =
                named ? seek_named_rows(t, &found, cause) : seek_ordered_rows(t, &found, cause);
            if (found)
                return BF_OK;
            if (*separator == ',' && first_failure == BF_OK)
                first_failure = status;
        }
    }
    BF_TRY(first_failure);
    if (t->file_count > 0)
        return BF_FAIL(err, BF_BAD_INPUT,
                       "no row names one of the data's files; write rows such as \"%s,3\" under "
                       "the heading \"file,label\"",
                       t->files->path);
    return BF_FAIL(err, BF_BAD_INPUT,
                   "found no class indices; write a whole number for each sample, in a column "
                   "headed \"label\", or give an .npy");
}

static bf_status settle_label_column(table *t, bf_error *err)
{
    if (t->label_column != NO_COLUMN)
        return BF_OK;
    int numbers = find_numbers(t, &t->label_column);
    if (numbers > 1)
        return BF_FAIL(err, BF_BAD_INPUT,
                       "line %zu has %d numbers; head the column of class indices \"label\"",
                       t->csv.line, numbers);
    if (numbers == 0)
        t->label_column = t->file_column == 0;
    return BF_OK;
}

static bf_status read_label(const table *t, int64_t *label, bf_error *err)
{
    const char *text = bf_csv_field(&t->csv, t->label_column);
    if (!bf_label_parse(text, label))
        return BF_FAIL(err, BF_BAD_INPUT,
                       "line %zu: the label \"%.100s\" is not a class index; write the class's "
                       "position in the model's output as a plain whole number, or -1 for no label",
                       t->csv.line, text);
    return BF_OK;
}

static bf_status read_named_row(table *t, bf_error *err)
{
    const char *written = bf_csv_field(&t->csv, t->file_column);
    size_t sample;
    int matches = find_file(t, written, &sample);
    if (matches == 0)
        return BF_OK; /* the folder may be a part of what the table covers */
    if (matches > 1)
        return BF_FAIL(err, BF_BAD_INPUT,
                       "line %zu: \"%s\" could be any of %d files; write its path within the "
                       "data's folder",
                       t->csv.line, written, matches);
    int64_t label;
    BF_TRY(read_label(t, &label, err));
    if (t->labels[sample] != UNSET && t->labels[sample] != label)
        return BF_FAIL(err, BF_BAD_INPUT,
                       "line %zu: \"%s\" has another label in an earlier row; keep one",
                       t->csv.line, written);
    t->labels[sample] = label;
    return BF_OK;
}

/* Names are compared as bytes, and an accented letter has two encodings that look alike. */
static const char *accent_hint(const char *name)
{
    while (*name && (uint8_t)*name < 0x80)
        name++;
    return *name ? ". Accents must be encoded as in the file's name: macOS often writes them "
                   "decomposed (NFD), and other systems composed (NFC)"
                 : "";
}

static bf_status read_named_rows(table *t, const bf_listing *listing, bf_error *err)
{
    for (size_t i = 0; i < t->file_count; i++)
        t->labels[i] = UNSET;
    while (t->csv.count > 0) {
        BF_TRY(read_named_row(t, err));
        BF_TRY(bf_csv_next(&t->csv, err));
    }
    size_t missing = 0, example = 0;
    for (size_t i = t->file_count; i-- > 0;) {
        missing += t->labels[i] == UNSET;
        example = t->labels[i] == UNSET ? i : example;
    }
    if (missing == 0)
        return BF_OK;
    const char *name = listing->files[example] + listing->prefix;
    return BF_FAIL(err, BF_BAD_INPUT,
                   "no row for %zu of the %zu files, such as \"%s\"; check its spelling and that "
                   "the table is saved as UTF-8, or add it, with -1 for no label%s",
                   missing, t->file_count, name, accent_hint(name));
}

/* Rows that name other files must not be taken for these, one after another. */
static bf_status refuse_foreign_names(const table *t, bf_error *err)
{
    for (int column = 0; t->file_count > 0 && column < t->csv.count; column++) {
        if (column != t->label_column && bf_listing_is_sample(t->csv.fields[column]))
            return BF_FAIL(err, BF_BAD_INPUT,
                           "line %zu names \"%.200s\", and no row names one of the data's files, "
                           "such as \"%s\"; give the table of that folder",
                           t->csv.line, t->csv.fields[column], t->files->path);
    }
    return BF_OK;
}

static bf_status read_ordered_rows(table *t, const bf_listing *listing, size_t samples,
                                   bf_error *err)
{
    BF_TRY(refuse_foreign_names(t, err));
    size_t rows = 0;
    for (; t->csv.count > 0; rows++) {
        int64_t label;
        BF_TRY(read_label(t, &label, err));
        if (rows < samples)
            t->labels[rows] = label;
        BF_TRY(bf_csv_next(&t->csv, err));
    }
    if (rows != samples)
        return BF_FAIL(err, BF_BAD_INPUT,
                       "has labels for %zu samples, but %s holds %zu; give the labels of that "
                       "data, in its order, under the heading \"label\"",
                       rows, listing->path, samples);
    return BF_OK;
}

static bf_status read_table(table *t, const char *text, const bf_listing *listing, size_t samples,
                            bf_arena *arena, bf_error *err)
{
    if (listing->count == samples)
        BF_TRY(index_files(t, listing, arena, err));
    BF_TRY(seek_labels(t, text, err));
    BF_TRY(settle_label_column(t, err));
    return t->file_column != NO_COLUMN ? read_named_rows(t, listing, err)
                                       : read_ordered_rows(t, listing, samples, err);
}

bf_status bf_label_table_parse(const bf_buffer *text, const bf_listing *listing, size_t samples,
                               int64_t *labels, bool *by_name, bf_error *err)
{
    static const char BYTE_ORDER_MARK[] = "\xef\xbb\xbf";
    const char *start = bf_buffer_text(text);
    if (strlen(start) != text->size)
        return BF_FAIL(
            err, BF_BAD_INPUT,
            "not UTF-8 text, but perhaps UTF-16 or a workbook; save it as \"CSV UTF-8\"");
    if (strncmp(start, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
        start += strlen(BYTE_ORDER_MARK);
    table t = {.labels = labels};
    bf_arena arena = {0};
    bf_status status = read_table(&t, start, listing, samples, &arena, err);
    *by_name = t.file_column != NO_COLUMN;
    bf_csv_clear(&t.csv);
    bf_arena_clear(&arena);
    return status;
}
