#include "common/base/nearest.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "common/base/util.h"

enum { MAX_COMPARED = 255, MIN_ABBREVIATION = 3 };

static bool same(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* Insertions, deletions, replacements and swaps of neighbours, ignoring case. */
static size_t edit_distance(const char *a, const char *b)
{
    size_t rows[3][MAX_COMPARED + 1];
    size_t a_length = strnlen(a, MAX_COMPARED), b_length = strnlen(b, MAX_COMPARED);
    for (size_t j = 0; j <= b_length; j++)
        rows[0][j] = j;
    for (size_t i = 1; i <= a_length; i++) {
        size_t *row = rows[i % 3];
        const size_t *above = rows[(i + 2) % 3], *two_above = rows[(i + 1) % 3];
        row[0] = i;
        for (size_t j = 1; j <= b_length; j++) {
            size_t replaced = above[j - 1] + !same(a[i - 1], b[j - 1]);
            size_t skipped = BF_MIN(above[j], row[j - 1]) + 1;
            row[j] = BF_MIN(replaced, skipped);
            if (i > 1 && j > 1 && same(a[i - 1], b[j - 2]) && same(a[i - 2], b[j - 1]))
                row[j] = BF_MIN(row[j], two_above[j - 2] + 1);
        }
    }
    return rows[a_length % 3][b_length];
}

void bf_nearest_offer(bf_nearest *nearest, const char *name)
{
    size_t distance = edit_distance(nearest->word, name), length = strlen(nearest->word);
    if (length >= MIN_ABBREVIATION && strncasecmp(nearest->word, name, length) == 0)
        distance = BF_MIN(distance, 2);
    if (!nearest->name || distance < nearest->distance) {
        nearest->name = name;
        nearest->distance = distance;
    }
}

bool bf_nearest_is_close(const bf_nearest *nearest)
{
    return nearest->name && nearest->distance <= 1 + strlen(nearest->word) / 3;
}
