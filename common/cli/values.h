/* Parsers for the values of options. Each comment gives the type of the field. */
#ifndef BF_VALUES_H
#define BF_VALUES_H

#include "common/cli/options.h"

bf_option_parser bf_parse_text;     /* const char * */
bf_option_parser bf_parse_word;     /* const char *: one of the option's "a|b|c" */
bf_option_parser bf_parse_choice;   /* int: the same, as its position from 0 */
bf_option_parser bf_parse_int;      /* int, from the option's `low` to its `high` */
bf_option_parser bf_parse_uint64;   /* uint64_t */
bf_option_parser bf_parse_real;     /* double: finite; may be a fraction, as in 1/255 */
bf_option_parser bf_parse_duration; /* double: seconds above 0, from 90, 90s, 10m or 1h30m */
bf_option_parser bf_parse_size;     /* int64_t: bytes, from 4096, 500MB or 2GiB */
bf_option_parser bf_parse_widths;   /* bf_widths, from 2,4,8 */

/* Up to `limit` reals with commas between them. */
bf_status bf_parse_reals(const char *text, int limit, double *values, int *count, bf_error *err);

typedef enum {
    BF_AMOUNT_NONE,
    BF_AMOUNT_ABSOLUTE, /* bits of memory, or a count */
    BF_AMOUNT_SHARE,    /* of a reference figure */
    BF_AMOUNT_WIDTH,    /* bits an element */
} bf_amount_kind;

/* A budget as typed. It stays a decimal, so that 29% of 100 is 29 rather than 28. */
typedef struct {
    bf_amount_kind kind;
    int64_t digits, unit; /* the value is digits * unit * 10^exponent */
    int exponent;
} bf_amount;

bf_option_parser bf_parse_memory;         /* bf_amount: a size or a percentage */
bf_option_parser bf_parse_weights_memory; /* bf_amount: those, or a mean width such as 2.5bit */
bf_option_parser bf_parse_operations;     /* bf_amount: a count with K, M, G, T, or a percentage */

/* The amount times `factor`, rounded down, and below INT64_MAX. */
int64_t bf_amount_times(const bf_amount *amount, int64_t factor);

#endif
