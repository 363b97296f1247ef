/* Small arithmetic helpers. The macros evaluate their arguments more than once. */
#ifndef BF_UTIL_H
#define BF_UTIL_H

#define BF_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define BF_MIN(a, b) ((a) < (b) ? (a) : (b))
#define BF_MAX(a, b) ((a) > (b) ? (a) : (b))
#define BF_CLAMP(x, low, high) BF_MIN(BF_MAX(x, low), high)
#define BF_CEIL_DIV(a, b) (((a) + (b)-1) / (b))
#define BF_ROUND_UP(a, b) (BF_CEIL_DIV(a, b) * (b))

/* For qsort callbacks: -1, 0 or 1. */
#define BF_COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

#endif
