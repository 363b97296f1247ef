/* Spreads goals over the frontier, and proposes the plans to measure. */
#include <math.h>

#include "common/base/clock.h"
#include "common/base/util.h"
#include "coordinator/search/state.h"

enum { MOST_ENUMERATED = 4096, PROPOSALS_A_POINT = 4, MOST_CHEAP_PROPOSALS = 400 };

/* Each goal that is being solved takes a solver, whose tables have about 12 KB for each site. */
enum { WAVE_GOALS = 256, MOST_SOLVERS = 32, SOLVED_SITES = 3000 };

/* Multiplications a sample, over all plans, that are too few to be worth saving. */
static const double cheap_macs = 4e8, enumeration_macs = 2e10;

/* The figures that goals limit, between the least reachable and those of the best plan. */
typedef struct {
    bf_usage budgets, least, most;
    int64_t weights;
} span;

/* Item n of van der Corput's sequence, which fills [0, 1) evenly at any length. */
static double spread(int n, int base)
{
    double fraction = 0, unit = 1;
    for (; n > 0; n /= base)
        fraction += n % base * (unit /= base);
    return fraction;
}

/* Geometric, by halving, since pow differs between machines. */
static double between(const span *range, bf_figure figure, double fraction)
{
    double low = (double)range->least.of[figure], high = (double)range->most.of[figure];
    if (fraction >= 1 || low <= 0)
        return high;
    for (int i = 0; i < 12; i++) {
        fraction *= 2;
        *(fraction >= 1 ? &low : &high) = sqrt(low * high);
        fraction -= floor(fraction);
    }
    return low;
}

static void limit(bf_usage *goal, const span *range, bf_figure figure, double amount)
{
    goal->of[figure] = BF_MIN(goal->of[figure], BF_MAX((int64_t)amount, range->least.of[figure]));
}

/* At a round mean width, since those are the sizes that people ask for. */
static double round_weights(const span *range, int n)
{
    double weights = (double)range->weights,
           amount = between(range, BF_WEIGHTS_MEMORY, spread(n, 2));
    double gap = (double)(range->most.of[BF_WEIGHTS_MEMORY] - range->least.of[BF_WEIGHTS_MEMORY]);
    if (n == 0 || gap <= 0)
        return amount;
    double step = weights;
    while (step * 2 * (n + 1) > gap * amount / between(range, BF_WEIGHTS_MEMORY, 0.33))
        step /= 2;
    return rint(amount / step) * step;
}

/* The first `on_paths` follow three paths down from the best plan: weights memory alone, bit
 * operations alone, and all figures together. Later ones fill the space between those. A stored
 * size with a budget takes the place of weights memory. */
static bf_usage goal_at(const span *range, int n, int on_paths)
{
    bool stored = range->budgets.of[BF_STORED_SIZE] != BF_UNLIMITED;
    const bf_figure figures[] = {stored ? BF_STORED_SIZE : BF_WEIGHTS_MEMORY, BF_BOPS,
                                 BF_ACTIVATION_MEMORY};
    static const int bases[] = {2, 3, 5};
    bf_usage goal = range->budgets;
    if (n < on_paths && n % 2 == 0 && stored) {
        limit(&goal, range, BF_STORED_SIZE, between(range, BF_STORED_SIZE, spread(n / 2 + 1, 2)));
    } else if (n < on_paths && n % 2 == 0) {
        limit(&goal, range, BF_WEIGHTS_MEMORY, round_weights(range, n / 2));
    } else if (n < on_paths && n % 4 == 1) {
        limit(&goal, range, BF_BOPS, between(range, BF_BOPS, spread(n / 4 + 1, 2)));
    } else {
        for (size_t i = 0; i < BF_COUNT(figures); i++) {
            double fraction =
                n < on_paths ? spread(n / 4 + 1, 2) : 1.2 * spread(n - on_paths, bases[i]);
            limit(&goal, range, figures[i], between(range, figures[i], fraction));
        }
    }
    return goal;
}

static bf_status find_span(bf_searching *s, const uint8_t *best, uint8_t *plan, span *out)
{
    *out = (span){s->options->budgets, .most = bf_space_usage(&s->space, best), s->weights};
    for (bf_figure figure = 0; figure < BF_FIGURE_COUNT; figure++) {
        BF_TRY(bf_solver_least(&s->space, figure, plan, s->err));
        out->least.of[figure] = bf_space_usage(&s->space, plan).of[figure];
    }
    return BF_OK;
}

/* Goals that are solved side by side. A solve's result does not depend on those before it. */
typedef struct {
    bf_searching *s;
    double deadline;
    bf_solver *solvers[MOST_SOLVERS]; /* each made when first wanted */
    atomic_bool claimed[MOST_SOLVERS];
    bf_usage goals[WAVE_GOALS];
    uint8_t *plans; /* one for each goal */
    bool found[WAVE_GOALS];
} wave;

static uint8_t *plan_at(const wave *w, size_t goal)
{
    return w->plans + goal * (size_t)w->s->space.site_count;
}

static bf_status solve(wave *w, size_t goal, bf_error *err)
{
    int own = 0;
    while (atomic_exchange(&w->claimed[own], true))
        own++;
    bf_solver **solver = &w->solvers[own];
    bf_status status = *solver ? BF_OK : bf_solver_create(&w->s->space, w->s->costs, solver, err);
    if (status == BF_OK) {
        bf_solver_set_deadline(*solver, w->deadline);
        status = bf_solver_solve(*solver, &w->goals[goal], plan_at(w, goal), NULL, err);
    }
    w->claimed[own] = false;
    return status;
}

static bf_status try_goal(void *user, size_t goal, bf_error *err)
{
    wave *w = user;
    w->found[goal] = false;
    BF_TRY(bf_dispatch_poll(w->s->in->dispatch, err));
    if (bf_clock_is_past(w->deadline))
        return BF_OK;
    const bf_status status = solve(w, goal, err);
    w->found[goal] = status == BF_OK;
    return status == BF_INFEASIBLE ? BF_OK : status;
}

static bf_status keep_plan(const wave *w, size_t goal, bf_candidates *out)
{
    bf_searching *s = w->s;
    BF_APPEND(s->arena, s->goals, s->goal_count, w->goals[goal], s->err);
    return bf_candidates_add_plan(s, out, plan_at(w, goal));
}

/* How many goals would give so many more plans, at the rate so far. */
static int likely_needed(int plans, int tried, int found)
{
    return (int)BF_MAX(plans, (int64_t)plans * tried / found);
}

static bf_status solve_goals(wave *w, bf_candidates *out)
{
    bf_searching *s = w->s;
    int points = s->options->points, on_paths = 3 * points;
    int wanted = BF_MAX(PROPOSALS_A_POINT * points,
                        (int)BF_MIN(cheap_macs / (double)s->macs, MOST_CHEAP_PROPOSALS));
    span range;
    w->goals[0] = s->options->budgets;
    BF_TRY(solve(w, 0, s->err));
    BF_TRY(keep_plan(w, 0, out));
    BF_TRY(find_span(s, out->items[0]->point.formats, w->plans, &range));
    /* Small spaces give the same plan for many goals, but are quick to solve. */
    int attempts = BF_MAX(wanted * 3 / 2, BF_MIN(8 * wanted, 20000 / (s->space.site_count + 1)));
    const int solvers = BF_CLAMP(SOLVED_SITES / (s->space.site_count + 1), 1, MOST_SOLVERS);
    const int most = bf_parallel_cores(s->in->cores) <= solvers ? WAVE_GOALS : solvers;
    for (int n = 0; n < attempts && out->count < wanted;) {
        bf_log_progress(s->in->log, "solving for plans", (size_t)out->count, (size_t)wanted);
        const size_t count = (size_t)BF_MIN(
            BF_MIN(attempts - n, likely_needed(wanted - out->count, n, out->count)), most);
        for (size_t i = 0; i < count; i++)
            w->goals[i] = goal_at(&range, n++, on_paths);
        BF_TRY(bf_parallel_try(s->in->cores, count, INFINITY, try_goal, w, s->err));
        for (size_t i = 0; i < count && out->count < wanted; i++)
            if (w->found[i])
                BF_TRY(keep_plan(w, i, out));
        if (bf_search_is_late(s, w->deadline))
            break;
    }
    return BF_OK;
}

static bf_status offer(bf_searching *s, const uint8_t *plan, bf_candidates *out)
{
    bf_usage usage = bf_space_usage(&s->space, plan);
    if (!bf_space_allows(&s->space, plan) || !bf_usage_within(&usage, &s->options->budgets))
        return BF_OK;
    return bf_candidates_add_plan(s, out, plan);
}

static bf_status enumerate(bf_searching *s, uint8_t *plan, bf_candidates *out)
{
    double plans = 1;
    for (int i = 0; i < s->space.site_count; i++) {
        plans *= bf_formats_count(bf_space_formats(&s->space, i));
        plan[i] = (uint8_t)bf_formats_next(bf_space_formats(&s->space, i), 0);
    }
    bool few = plans <= MOST_ENUMERATED && plans * (double)s->macs <= enumeration_macs;
    if (!few && s->options->no_enumeration)
        bf_log_say(s->in->log, BF_LOG_NOTE,
                   "--no-enumeration has no effect: there are too many plans to measure them all");
    if (!few || s->options->no_enumeration)
        return BF_OK;
    for (int n = 0; n < (int)plans; n++) {
        BF_TRY(offer(s, plan, out));
        for (int i = 0; i < s->space.site_count; i++) {
            bf_formats formats = bf_space_formats(&s->space, i);
            if ((plan[i] = (uint8_t)bf_formats_next(formats, plan[i])))
                break;
            plan[i] = (uint8_t)bf_formats_next(formats, 0);
        }
    }
    return BF_OK;
}

bf_status bf_search_propose(bf_searching *s, bf_candidates *out)
{
    wave w = {s, .deadline = bf_search_deadline(s, 0.2)};
    BF_ALLOC(s->arena, w.plans, (size_t)WAVE_GOALS * (size_t)s->space.site_count, s->err);
    bf_status status = solve_goals(&w, out);
    for (int i = 0; i < MOST_SOLVERS; i++)
        bf_solver_free(w.solvers[i]);
    BF_TRY(status);
    return enumerate(s, w.plans, out);
}

/* A site that is not offered the width takes the next wider, or else its widest. */
static bf_status add_uniform(bf_searching *s, int weight_bits, int activation_bits, uint8_t *plan,
                             bf_candidates *out)
{
    bf_space_uniform(&s->space, weight_bits, activation_bits, plan);
    for (int i = 0; i < s->space.site_count; i++) {
        int bits = bf_widths_next(s->space.widths[i], plan[i] - 1);
        plan[i] = (uint8_t)bf_formats_at_width(bf_space_formats(&s->space, i),
                                               bits ? bits : bf_widths_widest(s->space.widths[i]));
    }
    return bf_space_allows(&s->space, plan) ? bf_candidates_add_plan(s, out, plan) : BF_OK;
}

bf_status bf_search_baselines(bf_searching *s, bf_candidates *out)
{
    uint8_t *plan;
    BF_ALLOC(s->arena, plan, s->space.site_count, s->err);
    for (int bits = 2; bits <= 8; bits++) {
        BF_TRY(add_uniform(s, bits, 8, plan, out));
        if (bits % 2 == 0 && bits > 2)
            BF_TRY(add_uniform(s, bits, bits, plan, out));
    }
    return BF_OK;
}

bf_status bf_search_foresee_baselines(bf_searching *s)
{
    bf_candidates list = {0};
    BF_TRY(bf_search_baselines(s, &list));
    return bf_candidates_foresee(s, BF_VALIDATING_STAGE, &list, &s->validation, s->options->metric,
                                 BF_SURE);
}
