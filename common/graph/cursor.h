/* Goes through a tensor's elements in order, and follows along in a smaller one that is broadcast
 * over it. */
#ifndef BF_CURSOR_H
#define BF_CURSOR_H

#include "common/graph/tensor.h"

typedef struct {
    int64_t offset; /* in the smaller tensor */
    int rank;
    int64_t dims[BF_MAX_RANK], strides[BF_MAX_RANK], index[BF_MAX_RANK];
} bf_cursor;

/* The length of an axis counted from the end, where 1 is the last; 1 beyond the rank. */
static inline int64_t bf_shape_from_end(const bf_shape *shape, int place)
{
    return place <= shape->rank ? shape->dims[shape->rank - place] : 1;
}

/* Shortens to 1 the last axes of `whole`, over which both smaller tensors are broadcast. Returns
 * how many elements each step of a cursor then stands for. */
static inline int64_t bf_cursor_take_runs(bf_shape *whole, const bf_shape *a, const bf_shape *b)
{
    int64_t run = 1;
    for (int place = 1; place <= whole->rank; place++) {
        if (bf_shape_from_end(a, place) != 1 || bf_shape_from_end(b, place) != 1)
            break;
        run *= whole->dims[whole->rank - place];
        whole->dims[whole->rank - place] = 1;
    }
    return run;
}

static inline bf_cursor bf_cursor_start(const bf_shape *whole, const bf_shape *smaller)
{
    bf_cursor cursor = {0};
    int64_t stride = 1;
    for (int place = 1; place <= whole->rank; place++) {
        int64_t length = bf_shape_from_end(whole, place), own = bf_shape_from_end(smaller, place);
        if (length == 1)
            continue;
        cursor.dims[cursor.rank] = length;
        cursor.strides[cursor.rank++] = own == 1 ? 0 : stride;
        stride *= own;
    }
    return cursor;
}

/* Moves a cursor that has just been started to that element. */
static inline void bf_cursor_seek(bf_cursor *cursor, int64_t element)
{
    for (int i = 0; i < cursor->rank; element /= cursor->dims[i++]) {
        cursor->index[i] = element % cursor->dims[i];
        cursor->offset += cursor->index[i] * cursor->strides[i];
    }
}

/* Returns the offset that goes with the current element, and moves to the next. */
static inline int64_t bf_cursor_next(bf_cursor *cursor)
{
    int64_t offset = cursor->offset;
    for (int i = 0; i < cursor->rank; i++) {
        cursor->offset += cursor->strides[i];
        if (++cursor->index[i] < cursor->dims[i])
            break;
        cursor->offset -= cursor->strides[i] * cursor->dims[i];
        cursor->index[i] = 0;
    }
    return offset;
}

#endif
