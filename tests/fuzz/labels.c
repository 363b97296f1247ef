/* Any bytes as a table of labels. */
#include "coordinator/data/label_table.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    enum { FILES = 3 };
    const char *files[FILES] = {"d/1.png", "d/a/x.jpg", "d/b/x.jpg"};
    bf_listing listing = {.path = "d", .count = FILES, .files = files, .prefix = 2};
    bf_buffer text = {0};
    bf_buffer_append(&text, data, size);
    int64_t labels[FILES];
    bool by_name;
    bf_error err;
    bf_label_table_parse(&text, &listing, FILES, labels, &by_name, &err);
    bf_buffer_clear(&text);
    return 0;
}
