#include "worker/engine/prefix_tree.h"

#include <math.h>

#include "common/base/util.h"

/* Points [first, end). */
typedef struct {
    int first, end;
} range;

/* The step at which the points part, or the count of steps. */
static int find_fork(const bf_prefix_tree *tree, range r)
{
    int fork = tree->engine->program->step_count;
    for (int i = r.first; i + 1 < r.end; i++)
        fork = BF_MIN(fork, tree->divergences[i]);
    return fork;
}

/* The branch that `r` starts with, where its points part at step `fork`. */
static range first_branch(const bf_prefix_tree *tree, range r, int fork)
{
    int last = r.first;
    while (last + 1 < r.end && tree->divergences[last] > fork)
        last++;
    return (range){r.first, last + 1};
}

static range largest_branch(const bf_prefix_tree *tree, range r, int fork)
{
    range largest = {0};
    for (range own; r.first < r.end; r.first = own.end) {
        own = first_branch(tree, r, fork);
        largest = own.end - own.first > largest.end - largest.first ? own : largest;
    }
    return largest;
}

static bool is_finished(const bf_prefix_tree *tree, const bf_frame *frame)
{
    return frame->step == tree->engine->program->step_count;
}

/* Runs what the points have in common, and visits them if that is all. */
static bf_status run_stem(const bf_prefix_tree *tree, bf_engine *lane, bf_frame *frame, range r,
                          bf_error *err)
{
    BF_TRY(bf_engine_run(lane, &tree->bindings[r.first], frame, find_fork(tree, r), err));
    for (int i = r.first; is_finished(tree, frame) && i < r.end; i++)
        BF_TRY(tree->visit(tree->user, i, lane, frame, err));
    return BF_OK;
}

/* The largest branch goes last and takes over the frame, so that few checkpoints are alive and the
 * recursion is no deeper than the logarithm of the count. */
static bf_status walk_range(const bf_prefix_tree *tree, bf_frame *frame, range r, bf_error *err)
{
    for (;;) {
        BF_TRY(run_stem(tree, tree->engine, frame, r, err));
        if (is_finished(tree, frame))
            return BF_OK;
        const range largest = largest_branch(tree, r, frame->step);
        for (range own; r.first < r.end; r.first = own.end) {
            own = first_branch(tree, r, frame->step);
            if (own.first == largest.first)
                continue;
            bf_frame *copy;
            BF_TRY(bf_frame_copy(frame, &copy, err));
            bf_status status = walk_range(tree, copy, own, err);
            bf_frame_free(copy);
            BF_TRY(status);
        }
        r = largest;
    }
}

bf_status bf_prefix_tree_run(const bf_prefix_tree *tree, bf_frame *frame, bf_error *err)
{
    return tree->count ? walk_range(tree, frame, (range){0, tree->count}, err) : BF_OK;
}

typedef struct {
    range points;
    bf_frame *frame; /* its own, until it has run */
} branch;

typedef struct {
    const bf_prefix_tree *tree;
    bf_arena arena;
    size_t count;
    branch *branches;
} forking;

static bf_status add_branch(forking *f, range points, const bf_frame *frame, bf_error *err)
{
    BF_APPEND(&f->arena, f->branches, f->count, (branch){.points = points}, err);
    return bf_frame_copy(frame, &f->branches[f->count - 1].frame, err);
}

/* Here too the largest goes last. */
static bf_status add_branches(forking *f, range r, const bf_frame *frame, bf_error *err)
{
    const range largest = largest_branch(f->tree, r, frame->step);
    for (range own; r.first < r.end; r.first = own.end) {
        own = first_branch(f->tree, r, frame->step);
        if (own.first != largest.first)
            BF_TRY(add_branch(f, own, frame, err));
    }
    return add_branch(f, largest, frame, err);
}

static bf_status run_branch(void *user, size_t index, bf_error *err);

/* Unless `status` is a failure. Either way it clears the fork. */
static bf_status run_fork(forking *f, bf_status status, bf_error *err)
{
    if (status == BF_OK)
        status = bf_parallel_try(f->tree->engine->parallel, f->count, INFINITY, run_branch, f, err);
    bf_pool unused = {0};
    for (branch *own = f->branches; own < f->branches + f->count; own++) {
        if (own->frame)
            own->frame->pool = &unused;
        bf_frame_free(own->frame);
    }
    bf_pool_clear(&unused);
    bf_arena_clear(&f->arena);
    return status;
}

/* It gives its lane back before it forks, so that there are no more lanes than threads. */
static bf_status run_branch(void *user, size_t index, bf_error *err)
{
    const forking *from = user;
    branch *own = &from->branches[index];
    forking next = {.tree = from->tree};
    bf_engine *lane;
    BF_TRY(bf_engine_claim_lane(next.tree->engine, &lane, err));
    own->frame->pool = &lane->pool;
    bf_status status = run_stem(next.tree, lane, own->frame, own->points, err);
    if (status == BF_OK && !is_finished(next.tree, own->frame))
        status = add_branches(&next, own->points, own->frame, err);
    bf_frame_free(own->frame);
    own->frame = NULL;
    bf_engine_release_lane(lane);
    return run_fork(&next, status, err);
}

bf_status bf_prefix_tree_share(const bf_prefix_tree *tree, const bf_frame *frame, bf_error *err)
{
    forking root = {.tree = tree};
    bf_status status = tree->count ? add_branch(&root, (range){0, tree->count}, frame, err) : BF_OK;
    bf_engine_release_lane(tree->engine);
    status = run_fork(&root, status, err);
    tree->engine->claimed = true;
    return status;
}
