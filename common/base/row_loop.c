#include "common/base/row_loop.h"

#include "common/base/util.h"

enum { PIECE_ELEMENTS = 1 << 16 };

typedef struct {
    size_t count, step;
    bf_status (*piece)(void *user, bf_row_piece *rows);
    void *user;
} looping;

static bf_status run_piece(void *user, size_t index, bf_error *err)
{
    const looping *l = user;
    bf_row_piece rows = {index * l->step, BF_MIN((index + 1) * l->step, l->count), .err = err};
    const bf_status status = l->piece(l->user, &rows);
    bf_arena_clear(&rows.scratch);
    return status;
}

bf_status bf_row_loop_run(bf_parallel *parallel, size_t count, size_t length,
                          bf_status (*piece)(void *user, bf_row_piece *rows), void *user,
                          bf_error *err)
{
    looping l = {count, BF_ROUND_UP(1 + PIECE_ELEMENTS / (1 + length), BF_ROW_UNIT), piece, user};
    return bf_parallel_try(parallel, BF_CEIL_DIV(count, l.step),
                           BF_ELEMENT_COST * (double)(count * length), run_piece, &l, err);
}
