/* Measures the search's points on the validation samples, and keeps those that none beats there. */
#include <stdlib.h>

#include "common/base/util.h"
#include "coordinator/search/state.h"
#include "worker/jobs/tally.h"

/* Whatever the refits achieve, they cannot beat a CHEAPER plan. */
enum { CHOSEN, CHEAPER, OTHERS, UNIFORM, LIST_COUNT };

/* A refit changes no figure but the stored size. */
static bool is_cheaper(const bf_candidate *candidate, const bf_candidates *chosen)
{
    bf_usage limits = candidate->usage;
    limits.of[BF_STORED_SIZE] = BF_UNLIMITED;
    for (int i = 0; i < chosen->count; i++)
        if (bf_usage_within(&chosen->items[i]->usage, &limits))
            return false;
    return true;
}

/* Deals the rest of the field to its two lists, except those beaten on the checking samples. */
static bf_status list_unchosen(bf_searching *s, const bf_candidates *chosen,
                               const bf_candidates *field, bf_candidates *lists)
{
    bf_candidates all = {0};
    for (int i = 0; i < chosen->count; i++)
        BF_TRY(bf_candidates_add(s, &all, chosen->items[i]));
    for (int i = 0; i < field->count; i++)
        if (!field->items[i]->chosen)
            BF_TRY(bf_candidates_add(s, &all, field->items[i]));
    bf_candidates_prune(s, &all, 1, true);
    for (int i = chosen->count; i < all.count; i++) {
        const bool early = !s->options->no_refit && is_cheaper(all.items[i], chosen);
        BF_TRY(bf_candidates_add(s, &lists[early ? CHEAPER : OTHERS], all.items[i]));
    }
    return BF_OK;
}

bf_status bf_search_foresee_cheaper(bf_searching *s, const bf_candidates *chosen,
                                    const bf_candidates *field)
{
    bf_candidates lists[LIST_COUNT] = {0};
    BF_TRY(list_unchosen(s, chosen, field, lists));
    return bf_candidates_foresee(s, BF_VALIDATING_STAGE, &lists[CHEAPER], &s->validation,
                                 s->options->metric, BF_SURE);
}

/* Replaces each list by copies measured on the validation samples, or by none if time runs out. */
static bf_status validate(bf_searching *s, bf_candidates *lists, int count, double share)
{
    for (bf_candidates *list = lists; list < lists + count; list++) {
        bf_candidates copies = {0};
        for (int i = 0; i < list->count; i++) {
            bf_candidate *copy;
            BF_ALLOC(s->arena, copy, 1, s->err);
            *copy = *list->items[i];
            BF_TRY(bf_candidate_size(s, copy));
            BF_ALLOC(s->arena, copy->tally, bf_tally_size(s->net), s->err);
            BF_TRY(bf_candidates_add(s, &copies, copy));
        }
        *list = copies;
    }
    bool done[LIST_COUNT];
    BF_TRY(bf_candidates_measure_lists(s, BF_VALIDATING_STAGE, lists, count, &s->validation,
                                       s->options->metric, share, done));
    for (int i = 0; i < count; i++)
        if (!done[i])
            lists[i] = (bf_candidates){0};
    return BF_OK;
}

static int by_size(const void *left, const void *right)
{
    const bf_found *a = left, *b = right;
    const int order = bf_usage_compare(&a->usage, &b->usage);
    if (order != 0)
        return order;
    return BF_COMPARE(a->score.error, b->score.error);
}

static bf_status list_found(bf_searching *s, const bf_candidates *list, bf_found **out, int *count)
{
    BF_ALLOC(s->arena, *out, list->count, s->err);
    for (int i = 0; i < list->count; i++) {
        const bf_candidate *c = list->items[i];
        (*out)[i] = (bf_found){c->point, c->usage, c->score, c->refit};
    }
    *count = list->count;
    qsort(*out, (size_t)*count, sizeof **out, by_size);
    return BF_OK;
}

/* The chosen points come first, and the best within the budgets whatever the time limit. */
bf_status bf_search_conclude(bf_searching *s, const bf_candidates *chosen,
                             const bf_candidates *field, bf_search_result *out)
{
    bf_candidates lists[LIST_COUNT] = {[CHOSEN] = *chosen};
    BF_TRY(list_unchosen(s, chosen, field, lists));
    BF_TRY(bf_search_baselines(s, &lists[UNIFORM]));
    BF_TRY(validate(s, lists, LIST_COUNT, 0.9));

    bf_candidates *frontier = &lists[CHOSEN], *baselines = &lists[UNIFORM];
    if (frontier->count == 0) {
        *frontier = (bf_candidates){BF_MIN(chosen->count, 1), chosen->items};
        BF_TRY(validate(s, frontier, 1, 0));
    }
    for (int list = CHEAPER; list <= OTHERS; list++)
        for (int i = 0; i < lists[list].count; i++)
            BF_TRY(bf_candidates_add(s, frontier, lists[list].items[i]));
    for (int i = 0; i < baselines->count; i++)
        if (bf_usage_within(&baselines->items[i]->usage, &s->options->budgets))
            BF_TRY(bf_candidates_add(s, frontier, baselines->items[i]));
    if (frontier->count > 0 && frontier->items[0]->chosen) {
        bf_search_drop_lucky(s, frontier->items[0], frontier);
        bf_search_spare_widest(s, frontier->items[0], frontier);
    }
    bf_candidates_prune(s, frontier, 1, false);
    BF_TRY(list_found(s, frontier, &out->points, &out->point_count));
    return list_found(s, baselines, &out->baselines, &out->baseline_count);
}
