/* The plan that is widest in all that has no budget. More bits cost the user nothing there, and
 * hardly ever do harm, but a few samples often say otherwise. So it is chosen first, and kept. */
#include <string.h>

#include "common/base/util.h"
#include "coordinator/search/state.h"

/* However wide its interval, it gives way to a cheaper point with so much less error, unless it
 * alone was refitted: the checking samples then speak for it too. */
static const double beyond_doubt = 1.5;

static bool has_no_budget(const bf_searching *s, int site)
{
    const int64_t *of = s->options->budgets.of;
    if (of[BF_TOTAL_MEMORY] != BF_UNLIMITED || of[BF_BOPS] != BF_UNLIMITED)
        return false;
    if (site >= s->space.weight_count)
        return of[BF_ACTIVATION_MEMORY] == BF_UNLIMITED;
    return of[BF_WEIGHTS_MEMORY] == BF_UNLIMITED && of[BF_STORED_SIZE] == BF_UNLIMITED;
}

/* Widens the sites [first, end) together, if the target allows that. */
static void try_widening(const bf_searching *s, int first, int end, uint8_t *plan, uint8_t *spare)
{
    bool changed = false;
    memcpy(spare, plan, (size_t)s->space.site_count);
    for (int site = first; site < end; site++) {
        int widest = bf_widths_widest(s->space.widths[site]);
        if (!has_no_budget(s, site) || bf_format_bits(plan[site]) == widest)
            continue;
        spare[site] = (uint8_t)bf_formats_at_width(bf_space_formats(&s->space, site), widest);
        changed = true;
    }
    if (changed && bf_space_allows(&s->space, spare))
        memcpy(plan, spare, (size_t)s->space.site_count);
}

bf_status bf_search_widen(bf_searching *s, bf_candidates *field, bool raced, bf_candidate **best)
{
    int sites = s->space.site_count;
    uint8_t *plan, *spare;
    BF_ALLOC(s->arena, plan, sites, s->err);
    BF_ALLOC(s->arena, spare, sites, s->err);
    memcpy(plan, (*best)->point.formats, (size_t)sites);
    try_widening(s, 0, sites, plan, spare);
    for (int site = 0; site < sites; site++)
        try_widening(s, site, site + 1, plan, spare);
    for (int i = 0; i < field->count; i++) {
        if (memcmp(field->items[i]->point.formats, plan, (size_t)sites) == 0) {
            if (bf_usage_within(&field->items[i]->usage, &s->options->budgets))
                *best = field->items[i];
            return BF_OK;
        }
    }
    bf_candidates added = {0};
    BF_TRY(bf_candidates_add_plan(s, &added, plan));
    BF_TRY(bf_candidate_size(s, added.items[0]));
    if (!bf_usage_within(&added.items[0]->usage, &s->options->budgets))
        return BF_OK;
    if (raced)
        BF_TRY(bf_candidates_measure(s, "measuring the widest plan", &added, &s->checking, s->guide,
                                     0, NULL));
    *best = added.items[0];
    return bf_candidates_add(s, field, *best);
}

static bool beats(const bf_searching *s, const bf_candidate *other, const bf_candidate *widest)
{
    return bf_candidate_covers(s, other, widest, 1) && !bf_candidate_covers(s, widest, other, 1);
}

/* It is the plan that must stay, and not a refit of it that proves to do harm. */
static const bf_candidate *best_of_plan(const bf_searching *s, const bf_candidate *best,
                                        const bf_candidates *frontier)
{
    for (int i = 0; i < frontier->count; i++) {
        const bf_candidate *other = frontier->items[i];
        if (memcmp(other->point.formats, best->point.formats, (size_t)s->space.site_count) == 0 &&
            other->score.error * bf_search_doubt(s) < best->score.error)
            best = other;
    }
    return best;
}

void bf_search_spare_widest(const bf_searching *s, const bf_candidate *widest,
                            bf_candidates *frontier)
{
    /* A count of changed classes ties too often, and a total budget leaves nothing free. */
    if (s->options->metric == BF_TOP1 || s->space.site_count == 0 ||
        (!has_no_budget(s, 0) && !has_no_budget(s, s->space.site_count - 1)))
        return;
    widest = best_of_plan(s, widest, frontier);
    const double error = widest->score.error, low = widest->score.low;
    for (int i = 0; i < frontier->count; i++) {
        const bf_candidate *other = frontier->items[i];
        double noise = widest->refit && !other->refit ? low : BF_MAX(low, error / beyond_doubt);
        /* With the very same error, the bits that it saves change nothing. */
        if (beats(s, other, widest) && (other->score.error < noise || other->score.error == error))
            return;
    }
    int kept = 0;
    for (int i = 0; i < frontier->count; i++)
        if (!beats(s, frontier->items[i], widest))
            frontier->items[kept++] = frontier->items[i];
    frontier->count = kept;
}
