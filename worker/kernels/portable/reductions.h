/* Kernels that sum up an array. Element i goes to partial result i % PARTS, and the partial results
 * are folded in halves. That order suits every vector width, and so is the same for all. */
#ifndef BF_REDUCTIONS_H
#define BF_REDUCTIONS_H

#include "worker/kernels/portable/elementwise.h"

enum { PARTS = 32 };

typedef enum { FOLD_SUM, FOLD_DOT, FOLD_DISTANCE, FOLD_LARGEST } fold_kind;

BF_INLINE float fold_one(fold_kind kind, float part, float x, float y)
{
    switch (kind) {
    case FOLD_SUM:
        return part + x;
    case FOLD_DOT:
        return fmaf(x, y, part);
    case FOLD_DISTANCE:
        return fmaf(x - y, x - y, part);
    default:
        return at_least(part, x);
    }
}

BF_INLINE void fold_into(fold_kind kind, size_t n, const float *x, const float *y, float *parts)
{
    for (size_t i = 0; i < n; i++)
        parts[i] = fold_one(kind, parts[i], x[i], y[i]);
}

BF_INLINE float fold(fold_kind kind, size_t n, const float *x, const float *y)
{
    float parts[PARTS];
    for (size_t i = 0; i < PARTS; i++)
        parts[i] = kind == FOLD_LARGEST ? -INFINITY : 0;
    for (; n >= PARTS; n -= PARTS, x += PARTS, y += PARTS)
        fold_into(kind, PARTS, x, y, parts);
    fold_into(kind, n, x, y, parts);
#pragma GCC unroll 5
    for (size_t half = PARTS / 2; half > 0; half /= 2)
        fold_into(kind == FOLD_LARGEST ? kind : FOLD_SUM, half, parts + half, parts + half, parts);
    return parts[0];
}

static float sum(size_t n, const float *x)
{
    return fold(FOLD_SUM, n, x, x);
}

static float dot(size_t n, const float *x, const float *y)
{
    return fold(FOLD_DOT, n, x, y);
}

static float squared_distance(size_t n, const float *x, const float *y)
{
    return fold(FOLD_DISTANCE, n, x, y);
}

static float largest(size_t n, const float *x)
{
    return fold(FOLD_LARGEST, n, x, x);
}

/* Numbers a float so that integers, whose least and greatest do not depend on the order of
 * comparing, sort as the floats do. It is its own inverse. */
BF_INLINE int32_t ordinal_of(uint32_t bits)
{
    return (int32_t)(bits ^ (uint32_t)((int32_t)bits >> 31) >> 1);
}

static void extent_of_block(size_t n, const float *x, bf_extent *extent)
{
    const uint32_t infinity = bits_of(INFINITY);
    int32_t low = ordinal_of(bits_of(extent->low)), high = ordinal_of(bits_of(extent->high));
    int32_t nans = 0, infinities = 0;
    for (size_t i = 0; i < n; i++) {
        uint32_t size = bits_of(x[i]) & INT32_MAX;
        int32_t ordinal = ordinal_of(bits_of(x[i])), finite = -(int32_t)(size < infinity);
        int32_t as_low = (ordinal & finite) | (INT32_MAX & ~finite);
        int32_t as_high = (ordinal & finite) | (INT32_MIN & ~finite);
        low = BF_MIN(low, as_low);
        high = BF_MAX(high, as_high);
        nans += size > infinity;
        infinities += size == infinity;
    }
    extent->low = float_of((uint32_t)ordinal_of((uint32_t)low));
    extent->high = float_of((uint32_t)ordinal_of((uint32_t)high));
    extent->nans += nans;
    extent->infinities += infinities;
}

static void extent(size_t n, const float *x, bf_extent *extent)
{
    const size_t block = INT32_MAX;
    for (size_t i = 0; i < n; i += block)
        extent_of_block(BF_MIN(n - i, block), x + i, extent);
}

static void histogram(size_t n, const float *x, float low, float per_unit, size_t bins,
                      uint32_t *counts)
{
    enum { BLOCK = 256 };
    const int32_t last = (int32_t)bins - 1;
    for (size_t start = 0; start < n; start += BLOCK) {
        size_t count = BF_MIN(n - start, BLOCK);
        int32_t bin[BLOCK];
        uint32_t counted[BLOCK];
        EACH (i, count) {
            float value = x[start + i];
            int32_t found = (int32_t)confined((value - low) * per_unit, 0, 0x1p30F);
            counted[i] = (value != 0) & (fabsf(value) < INFINITY);
            /* Half of a ReLU's outputs are 0. They add nothing, each to a bin of its own, since a
             * branch would be mispredicted and additions to one bin wait for each other. */
            found = counted[i] ? found : (int32_t)i;
            bin[i] = BF_MIN(found, last);
        }
        for (size_t i = 0; i < count; i++)
            counts[bin[i]] += counted[i];
    }
}

#endif
