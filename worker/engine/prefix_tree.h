/* Runs many points on one block as a tree, so that the steps they share run once. */
#ifndef BF_PREFIX_TREE_H
#define BF_PREFIX_TREE_H

#include "worker/engine/engine.h"

typedef struct {
    bf_engine *engine;
    int count;
    const bf_binding *bindings; /* neighbours should share long prefixes */
    const int *divergences;     /* [i] is bf_binding_divergence of i and i + 1 */
    /* Called once for each point, in no set order, with its finished frame and the lane of that. */
    bf_status (*visit)(void *user, int index, bf_engine *lane, const bf_frame *frame,
                       bf_error *err);
    void *user;
} bf_prefix_tree;

/* Uses up the frame, which stays the caller's to free. */
bf_status bf_prefix_tree_run(const bf_prefix_tree *tree, bf_frame *frame, bf_error *err);

/* The same with the help of idle cores, so that several points may be visited at once. The caller
 * has claimed the engine, and no other thread wants a lane of it. */
bf_status bf_prefix_tree_share(const bf_prefix_tree *tree, const bf_frame *frame, bf_error *err);

#endif
