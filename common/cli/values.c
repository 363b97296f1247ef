#include "common/cli/values.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/base/util.h"
#include "common/quant/space.h"

bf_status bf_parse_text(const bf_option *option, const char *text, void *field, bf_error *err)
{
    (void)option, (void)err;
    *(const char **)field = text;
    return BF_OK;
}

bf_status bf_parse_choice(const bf_option *option, const char *text, void *field, bf_error *err)
{
    const char *choice = option->value;
    for (int index = 0; *choice; index++) {
        size_t length = strcspn(choice, "|");
        if (strlen(text) == length && strncmp(choice, text, length) == 0) {
            *(int *)field = index;
            return BF_OK;
        }
        choice += length + (choice[length] == '|');
    }
    return BF_FAIL(err, BF_BAD_INPUT, "expected one of %s", option->value);
}

bf_status bf_parse_word(const bf_option *option, const char *text, void *field, bf_error *err)
{
    int index;
    BF_TRY(bf_parse_choice(option, text, &index, err));
    return bf_parse_text(option, text, field, err);
}

bf_status bf_parse_int(const bf_option *option, const char *text, void *field, bf_error *err)
{
    char *end;
    long long value = strtoll(text, &end, 10);
    if (end == text || *end || value < option->low || value > option->high)
        return BF_FAIL(err, BF_BAD_INPUT, "expected a whole number from %" PRId64 " to %" PRId64,
                       option->low, option->high);
    *(int *)field = (int)value;
    return BF_OK;
}

bf_status bf_parse_uint64(const bf_option *option, const char *text, void *field, bf_error *err)
{
    (void)option;
    char *end;
    errno = 0;
    uint64_t value = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || errno)
        return BF_FAIL(err, BF_BAD_INPUT, "expected a whole number from 0 to %" PRIu64, UINT64_MAX);
    *(uint64_t *)field = value;
    return BF_OK;
}

/* Reads a number or a fraction and the spaces after it. Returns where it ends, or NULL. */
static const char *scan_real(const char *text, double *value)
{
    char *end;
    *value = strtod(text, &end);
    if (end != text && *end == '/') {
        text = end + 1;
        *value /= strtod(text, &end);
    }
    return end != text && isfinite(*value) ? end + strspn(end, " ") : NULL;
}

bf_status bf_parse_real(const bf_option *option, const char *text, void *field, bf_error *err)
{
    (void)option;
    const char *end = scan_real(text, field);
    if (!end || *end)
        return BF_FAIL(err, BF_BAD_INPUT, "expected a number such as 0.01, 1e-3 or 1/255");
    return BF_OK;
}

bf_status bf_parse_reals(const char *text, int limit, double *values, int *count, bf_error *err)
{
    for (*count = 0; *count < limit; text++) {
        text = scan_real(text, &values[(*count)++]);
        if (!text || (*text && *text != ','))
            return BF_FAIL(err, BF_BAD_INPUT, "expected numbers such as 0.485,0.456,0.406");
        if (!*text)
            return BF_OK;
    }
    return BF_FAIL(err, BF_BAD_INPUT, "expected at most %d numbers", limit);
}

bf_status bf_parse_duration(const bf_option *option, const char *text, void *field, bf_error *err)
{
    (void)option;
    static const struct {
        const char *suffix;
        double seconds;
    } units[] = {{"ms", 1e-3}, {"min", 60}, {"s", 1}, {"m", 60}, {"h", 3600}, {"d", 86400}};
    double total = 0, value;
    const char *rest = scan_real(text, &value);
    if (rest && !*rest)
        total = value;
    while (rest && *rest) {
        size_t i = 0;
        while (i < BF_COUNT(units) && strncmp(rest, units[i].suffix, strlen(units[i].suffix)) != 0)
            i++;
        if (i == BF_COUNT(units) || value < 0)
            break;
        total += value * units[i].seconds;
        rest += strlen(units[i].suffix);
        if (*rest && (rest = scan_real(rest, &value)) && !*rest)
            rest = NULL; /* the 30 of "1h30" has no unit */
    }
    if (!rest || *rest || !(total > 0) || !isfinite(total))
        return BF_FAIL(err, BF_BAD_INPUT, "expected a time above zero such as 90s, 10m or 1h30m");
    *(double *)field = total;
    return BF_OK;
}

bf_status bf_parse_widths(const bf_option *option, const char *text, void *field, bf_error *err)
{
    (void)option;
    bf_widths widths = 0;
    for (char *end;; text = end + 1) {
        long bits = strtol(text, &end, 10);
        if (!bf_width_is_known(bits) || (*end && *end != ','))
            return BF_FAIL(err, BF_BAD_INPUT,
                           "expected widths such as 2,4,8: any of 2 to 8, 16, and 32 for float");
        widths |= BF_WIDTH(bits);
        if (!*end)
            break;
    }
    *(bf_widths *)field = widths;
    return BF_OK;
}

typedef struct {
    const char *suffix; /* NULL ends a table */
    bf_amount_kind kind;
    int exponent;
    int64_t unit;
} amount_unit;

/* The other kinds of memory take a tail of this table. */
static const amount_unit memory_units[] = {
    {"bit", BF_AMOUNT_WIDTH, 0, 1},
    {"bits", BF_AMOUNT_WIDTH, 0, 1},
    {"%", BF_AMOUNT_SHARE, -2, 1},
    {"", BF_AMOUNT_ABSOLUTE, 0, 8},
    {"B", BF_AMOUNT_ABSOLUTE, 0, 8},
    {"KB", BF_AMOUNT_ABSOLUTE, 3, 8},
    {"MB", BF_AMOUNT_ABSOLUTE, 6, 8},
    {"GB", BF_AMOUNT_ABSOLUTE, 9, 8},
    {"KiB", BF_AMOUNT_ABSOLUTE, 0, 8LL << 10},
    {"MiB", BF_AMOUNT_ABSOLUTE, 0, 8LL << 20},
    {"GiB", BF_AMOUNT_ABSOLUTE, 0, 8LL << 30},
    {0},
};
enum { FROM_PERCENT = 2, FROM_BYTES = 3 };

static const amount_unit count_units[] = {
    {"%", BF_AMOUNT_SHARE, -2, 1},
    {"", BF_AMOUNT_ABSOLUTE, 0, 1},
    {"K", BF_AMOUNT_ABSOLUTE, 3, 1},
    {"M", BF_AMOUNT_ABSOLUTE, 6, 1},
    {"G", BF_AMOUNT_ABSOLUTE, 9, 1},
    {"T", BF_AMOUNT_ABSOLUTE, 12, 1},
    {0},
};

/* Reads digits with a point and an exponent. Returns where they end, or NULL. */
static const char *scan_decimal(const char *text, bf_amount *out)
{
    bool any = false, fraction = false;
    for (; isdigit((unsigned char)*text) || (*text == '.' && !fraction); text++) {
        if (*text == '.') {
            fraction = true;
            continue;
        }
        any = true;
        bool fits = out->digits < INT64_MAX / 10 - 1;
        if (fits)
            out->digits = out->digits * 10 + (*text - '0');
        out->exponent += !fits - fraction;
    }
    if (*text == 'e' || *text == 'E') {
        char *end;
        long power = strtol(text + 1, &end, 10);
        out->exponent += (int)BF_CLAMP(power, -99, 99);
        text = end == text + 1 ? text : end;
    }
    return any ? text + strspn(text, " ") : NULL;
}

static bf_status parse_amount(const char *text, const amount_unit *units, const char *expected,
                              bf_amount *out, bf_error *err)
{
    bf_amount amount = {0};
    const char *suffix = scan_decimal(text, &amount);
    for (; suffix && units->suffix; units++) {
        if (strcasecmp(suffix, units->suffix) == 0) {
            *out = (bf_amount){units->kind, amount.digits, units->unit,
                               amount.exponent + units->exponent};
            return BF_OK;
        }
    }
    return BF_FAIL(err, BF_BAD_INPUT, "expected %s", expected);
}

bf_status bf_parse_weights_memory(const bf_option *option, const char *text, void *field,
                                  bf_error *err)
{
    (void)option;
    return parse_amount(text, memory_units,
                        "bytes (80000, 80KB, 1.5MiB), a percentage of W8A8 (40%) or a mean width "
                        "(2.5bit)",
                        field, err);
}

bf_status bf_parse_memory(const bf_option *option, const char *text, void *field, bf_error *err)
{
    (void)option;
    return parse_amount(text, memory_units + FROM_PERCENT,
                        "bytes (80000, 80KB, 1.5MiB) or a percentage of W8A8 (40%)", field, err);
}

bf_status bf_parse_operations(const bf_option *option, const char *text, void *field, bf_error *err)
{
    (void)option;
    return parse_amount(text, count_units,
                        "a count (650000, 650M, 1.2G) or a percentage of W8A8 (40%)", field, err);
}

bf_status bf_parse_size(const bf_option *option, const char *text, void *field, bf_error *err)
{
    (void)option;
    bf_amount bits;
    BF_TRY(
        parse_amount(text, memory_units + FROM_BYTES, "a size such as 500MB or 2GiB", &bits, err));
    *(int64_t *)field = bf_amount_times(&bits, 1) / 8;
    return BF_OK;
}

int64_t bf_amount_times(const bf_amount *amount, int64_t factor)
{
    const int64_t most = INT64_MAX - 1;
    __uint128_t value = (__uint128_t)amount->digits * (__uint128_t)amount->unit;
    if (__builtin_mul_overflow(value, (__uint128_t)factor, &value))
        return most;
    for (int i = 0; i > amount->exponent && value; i--)
        value /= 10;
    for (int i = 0; i < amount->exponent && value < (__uint128_t)most; i++)
        value *= 10;
    return value < (__uint128_t)most ? (int64_t)value : most;
}
