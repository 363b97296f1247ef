/* Weights memory, bit operations and stored size get prices (prices.c), under which the cheapest
 * plan follows from tables (tables.c) that then guide a branch and bound (branch.c). A
 * total budget is met by searching over how much of it the largest cut takes. */
#include "coordinator/solver/solver.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/util.h"
#include "coordinator/solver/problem.h"

enum {
    BRANCH_EFFORT = 8192, /* partial plans kept, summed over the sites */
    LEAST_WIDTH = 48,
    RESCUE_WIDTH = 2048, /* tried before saying that there is no plan */
    RANGE_EFFORT = 4096, /* ranges of the peak tried, times the sites */
    LEAST_RANGES = 16,
    MOST_RANGES = 512,
    HUGE_PART = 10, /* a weight is huge if one more bit for it takes this part of the limit */
};

struct bf_solver {
    bf_arena arena;
    const bf_space *space;
    const bf_costs *costs;
    bool links_hold;
    bf_formats *supported; /* for each site, the formats that its links can go with */
    bf_choices *choices;
    bool *linked, *multiplied, *in_cut;
    bf_usage least, most; /* each figure by itself, over those formats */
    bf_tables tables[2];  /* without cuts and with, each built when first needed */
    bf_formats *formats;  /* for each site, those in play */
    uint8_t *narrowest, *trial;
    double *prices, *bit_prices;
    const bf_tables *priced; /* what `prices` are for, within one solve */
    double deadline;
    double bound;
};

typedef struct {
    uint8_t *plan;
    bool found;
    double cost, bound; /* as in bf_problem */
} outcome;

static bool narrow_to_link(const bf_link *link, bf_formats *formats)
{
    bf_widths widths[BF_MAX_LINKED], supported[BF_MAX_LINKED] = {0};
    for (int i = 0; i < link->site_count; i++)
        widths[i] = bf_formats_widths(formats[link->sites[i]]);
    for (int t = 0; t < link->tuple_count; t++) {
        bool possible = true;
        for (int i = 0; i < link->site_count; i++)
            possible = possible && (widths[i] & BF_WIDTH(link->tuples[t][i]));
        for (int i = 0; i < link->site_count && possible; i++)
            supported[i] |= BF_WIDTH(link->tuples[t][i]);
    }
    bool changed = false;
    for (int i = 0; i < link->site_count; i++) {
        changed |= widths[i] != supported[i];
        formats[link->sites[i]] = bf_formats_within(formats[link->sites[i]], supported[i]);
    }
    return changed;
}

/* Removes the formats whose width no tuple supports. False if a site is left with none. */
static bool narrow_to_links(const bf_space *space, bf_formats *formats)
{
    for (bool changed = true; changed;) {
        changed = false;
        for (int i = 0; i < space->link_count; i++)
            changed |= narrow_to_link(&space->links[i], formats);
    }
    for (int i = 0; i < space->site_count; i++)
        if (!formats[i])
            return false;
    return true;
}

static void mark_roles(bf_solver *solver)
{
    const bf_space *space = solver->space;
    for (int i = 0; i < space->link_count; i++)
        for (int j = 0; j < space->links[i].site_count; j++)
            solver->linked[space->links[i].sites[j]] = true;
    for (int i = 0; i < space->product_count; i++)
        for (int j = 0; j < 2; j++)
            if (space->products[i].sites[j] >= 0)
                solver->multiplied[space->products[i].sites[j]] = true;
    for (int i = 0; i < space->cut_count; i++)
        for (int j = 0; j < space->cuts[i].term_count; j++)
            solver->in_cut[space->cuts[i].terms[j].site] = true;
}

static bool comes_before(const bf_space *space, int site, int a, int b)
{
    return bf_format_bits(a) != bf_format_bits(b)
               ? bf_format_bits(a) < bf_format_bits(b)
               : bf_space_stored(space, site, a) < bf_space_stored(space, site, b);
}

static void order_choices(const bf_solver *solver, int site, bf_choices *choices)
{
    for (int id = 0; (id = bf_formats_next(solver->supported[site], id));) {
        int at = choices->count++;
        for (; at > 0 && comes_before(solver->space, site, id, choices->formats[at - 1]); at--)
            choices->formats[at] = choices->formats[at - 1];
        choices->formats[at] = (uint8_t)id;
    }
    for (int c = 0; c < choices->count; c++)
        choices->index_of[choices->formats[c]] = (uint8_t)c;
}

/* Of some of a site's formats, the one of least stored size. */
static uint8_t smallest(const bf_solver *solver, int site, bf_formats formats)
{
    int best = 0;
    for (int id = 0; (id = bf_formats_next(formats, id));)
        if (!best ||
            bf_space_stored(solver->space, site, id) < bf_space_stored(solver->space, site, best))
            best = id;
    return (uint8_t)best;
}

static void find_narrowest(bf_solver *solver)
{
    for (int i = 0; i < solver->space->site_count; i++) {
        const uint8_t *format = solver->choices[i].formats;
        while (!(solver->formats[i] & BF_FORMAT(*format)))
            format++;
        solver->narrowest[i] = *format;
    }
}

/* The least of each figure. All but the stored size are those of the narrowest plan. */
static bf_usage least_in_play(const bf_solver *solver)
{
    const bf_space *space = solver->space;
    bf_usage least = bf_space_usage(space, solver->narrowest);
    least.of[BF_STORED_SIZE] = space->fixed_stored_bits;
    for (int i = 0; i < space->site_count; i++)
        least.of[BF_STORED_SIZE] +=
            bf_space_stored(space, i, smallest(solver, i, solver->formats[i]));
    return least;
}

static void list_choices(bf_solver *solver)
{
    const bf_space *space = solver->space;
    int64_t most_stored = space->fixed_stored_bits;
    for (int i = 0; i < space->site_count; i++) {
        bf_choices *choices = &solver->choices[i];
        order_choices(solver, i, choices);
        solver->formats[i] = solver->supported[i];
        solver->trial[i] = choices->formats[choices->count - 1];
        int64_t largest = 0;
        for (int c = 0; c < choices->count; c++)
            largest = BF_MAX(largest, bf_space_stored(space, i, choices->formats[c]));
        most_stored += largest;
    }
    find_narrowest(solver);
    solver->least = least_in_play(solver);
    solver->most = bf_space_usage(space, solver->trial);
    solver->most.of[BF_STORED_SIZE] = most_stored;
}

static bf_status prepare(bf_solver *solver, bf_error *err)
{
    const bf_space *space = solver->space;
    bf_arena *arena = &solver->arena;
    BF_ALLOC(arena, solver->supported, space->site_count, err);
    BF_ALLOC(arena, solver->choices, space->site_count, err);
    BF_ALLOC(arena, solver->linked, space->site_count, err);
    BF_ALLOC(arena, solver->multiplied, space->site_count, err);
    BF_ALLOC(arena, solver->in_cut, space->site_count, err);
    BF_ALLOC(arena, solver->formats, space->site_count, err);
    BF_ALLOC(arena, solver->narrowest, space->site_count, err);
    BF_ALLOC(arena, solver->trial, space->site_count, err);
    BF_ALLOC(arena, solver->bit_prices, space->site_count, err);
    BF_ALLOC(arena, solver->prices, BF_PRICE_CUTS + space->cut_count, err);
    mark_roles(solver);
    for (int i = 0; i < space->site_count; i++)
        solver->supported[i] = bf_space_formats(space, i);
    solver->links_hold = narrow_to_links(space, solver->supported);
    if (solver->links_hold)
        list_choices(solver);
    return BF_OK;
}

bf_status bf_solver_create(const bf_space *space, const bf_costs *costs, bf_solver **out,
                           bf_error *err)
{
    bf_solver *solver = calloc(1, sizeof *solver);
    if (!solver)
        return BF_NO_MEMORY(err);
    solver->space = space;
    solver->costs = costs;
    bf_status status = prepare(solver, err);
    if (status == BF_OK)
        *out = solver;
    else
        bf_solver_free(solver);
    return status;
}

void bf_solver_set_deadline(bf_solver *solver, double deadline)
{
    solver->deadline = deadline;
}

void bf_solver_free(bf_solver *solver)
{
    if (solver)
        bf_arena_clear(&solver->arena);
    free(solver);
}

/* Whether `a` can stand in for `b` in any plan: it costs no more, and takes no more of anything
 * that a limit feels. Links may need any width. */
static bool replaces(const bf_solver *solver, int site, const bf_usage *limits, int a, int b)
{
    const bf_space *space = solver->space;
    bool width_felt =
        (site < space->weight_count && limits->of[BF_WEIGHTS_MEMORY] != BF_UNLIMITED) ||
        (solver->multiplied[site] && limits->of[BF_BOPS] != BF_UNLIMITED) ||
        (solver->in_cut[site] && limits->of[BF_ACTIVATION_MEMORY] != BF_UNLIMITED);
    int wider = bf_format_bits(a) - bf_format_bits(b);
    return solver->costs[site].at[a] <= solver->costs[site].at[b] &&
           (solver->linked[site] ? wider == 0 : !width_felt || wider <= 0) &&
           (limits->of[BF_STORED_SIZE] == BF_UNLIMITED ||
            bf_space_stored(space, site, a) <= bf_space_stored(space, site, b));
}

/* Those that no other replaces. Of two that replace each other, the first stays. */
static bf_formats useful_formats(const bf_solver *solver, int site, const bf_usage *limits)
{
    const bf_choices *choices = &solver->choices[site];
    bf_formats useful = 0;
    for (int c = 0; c < choices->count; c++) {
        int format = choices->formats[c], kept = 0;
        while ((kept = bf_formats_next(useful, kept)) &&
               !replaces(solver, site, limits, kept, format))
            if (replaces(solver, site, limits, format, kept))
                useful &= ~BF_FORMAT(kept);
        if (!kept)
            useful |= BF_FORMAT(format);
    }
    return useful;
}

/* Removes the formats that overflow the cut even with its other sites at their narrowest. */
static void narrow_to_cut(bf_solver *solver, const bf_cut *cut, int64_t limit)
{
    int64_t room = limit - bf_cut_bits(cut, solver->narrowest);
    for (const bf_term *term = cut->terms; term < cut->terms + cut->term_count; term++)
        if (term->elements > 0 && room / term->elements < BF_FLOAT_BITS) {
            int64_t widest =
                bf_format_bits(solver->narrowest[term->site]) + BF_MAX(room / term->elements, 0);
            bf_widths fitting = BF_WIDTH(BF_MIN(widest, BF_FLOAT_BITS) + 1) - 1;
            solver->formats[term->site] = bf_formats_within(solver->formats[term->site], fitting);
        }
}

/* Sets solver->formats and solver->narrowest. False if that shows the limits to be out of reach. */
static bool narrow_to_limits(bf_solver *solver, const bf_usage *limits)
{
    const bf_space *space = solver->space;
    for (int i = 0; i < space->site_count; i++)
        solver->formats[i] = useful_formats(solver, i, limits);
    find_narrowest(solver);
    for (int i = 0; i < space->cut_count; i++)
        narrow_to_cut(solver, &space->cuts[i], limits->of[BF_ACTIVATION_MEMORY]);
    if (!narrow_to_links(space, solver->formats))
        return false;
    find_narrowest(solver);
    bf_usage least = least_in_play(solver);
    return bf_usage_within(&least, limits);
}

static bool is_open(const bf_problem *problem)
{
    return problem->bound < bf_problem_cutoff(problem);
}

static bf_status price_and_branch(bf_problem *problem, int width, bf_error *err)
{
    bf_problem_offer(problem, problem->narrowest);
    BF_TRY(bf_problem_find_prices(problem, err));
    return is_open(problem) ? bf_problem_branch(problem, width, err) : BF_OK;
}

/* The format in play that costs the most of those that cost less than `format`, or 0. */
static int next_better(const bf_solver *solver, int site, int format)
{
    const double *costs = solver->costs[site].at;
    int next = 0;
    for (int id = 0; (id = bf_formats_next(solver->formats[site], id));)
        if (costs[id] < costs[format] && (!next || costs[id] > costs[next]))
            next = id;
    return next;
}

/* A huge weight, such as an embedding table, sets the price of memory at a width that it cannot
 * quite afford. At that price the others leave the room unspent. So they are solved for again with
 * it fixed, in its format and in the next. This changes solver->formats, and proves no bound. */
static bf_status solve_around_huge(bf_solver *solver, bf_problem *problem, int width, bf_error *err)
{
    const bf_space *space = solver->space;
    int64_t limit =
        BF_MIN(problem->limits.of[BF_WEIGHTS_MEMORY], problem->limits.of[BF_STORED_SIZE]);
    for (int site = 0; site < space->weight_count && !bf_clock_is_past(solver->deadline); site++) {
        if (solver->linked[site] || space->elements[site] < limit / HUGE_PART)
            continue;
        int own = problem->plan[site], trials[] = {own, next_better(solver, site, own)};
        for (size_t i = 0; i < BF_COUNT(trials) && trials[i]; i++) {
            solver->formats[site] = BF_FORMAT(trials[i]);
            find_narrowest(solver);
            bf_usage least = least_in_play(solver);
            bf_problem fixed = *problem;
            fixed.bound = 0;
            fixed.warm = true;
            if (bf_usage_within(&least, &problem->limits))
                BF_TRY(price_and_branch(&fixed, width, err));
            problem->cost = fixed.cost;
        }
        solver->formats[site] = BF_FORMAT(problem->plan[site]);
    }
    return BF_OK;
}

/* Looks for a plan that beats result->cost under all the limits but the total. */
static bf_status solve_without_total(bf_solver *solver, bf_usage limits, int width, outcome *result,
                                     bf_error *err)
{
    for (int i = 0; i < BF_FIGURE_COUNT; i++)
        if (i == BF_TOTAL_MEMORY || limits.of[i] >= solver->most.of[i])
            limits.of[i] = BF_UNLIMITED;
    result->bound = INFINITY;
    if (!narrow_to_limits(solver, &limits))
        return BF_OK;
    bool with_cuts = limits.of[BF_ACTIVATION_MEMORY] != BF_UNLIMITED;
    bf_tables *tables = &solver->tables[with_cuts];
    if (!tables->space) {
        bf_tables built;
        BF_TRY(bf_tables_build(solver->space, solver->choices, with_cuts, &solver->arena, &built,
                               err));
        *tables = built;
    }
    bf_problem problem = {.tables = tables,
                          .costs = solver->costs,
                          .formats = solver->formats,
                          .narrowest = solver->narrowest,
                          .limits = limits,
                          .prices = solver->prices,
                          .warm = solver->priced == tables,
                          .bit_prices = solver->bit_prices,
                          .cost = result->cost,
                          .plan = result->plan};
    solver->priced = tables;
    BF_TRY(price_and_branch(&problem, width, err));
    if (is_open(&problem) && problem.cost == INFINITY)
        BF_TRY(bf_problem_branch(&problem, RESCUE_WIDTH, err));
    if (is_open(&problem) && problem.found)
        BF_TRY(solve_around_huge(solver, &problem, width, err));
    result->found |= problem.found;
    result->cost = problem.cost;
    result->bound = is_open(&problem) ? problem.bound : INFINITY;
    return BF_OK;
}

/* The plans whose largest cut lies in [low, high]. */
typedef struct {
    int64_t low, high;
    double promise; /* the least cost expected there */
    double bound;
} peak_range;

typedef struct {
    bf_solver *solver;
    const bf_usage *budgets;
    int width;
    outcome *best;
    int range_count;
    peak_range ranges[2 * MOST_RANGES + 3];
} total_search;

static void add_range(total_search *search, peak_range range)
{
    if (range.low <= range.high)
        search->ranges[search->range_count++] = range;
}

static peak_range take_range(total_search *search)
{
    int best = 0;
    for (int i = 1; i < search->range_count; i++)
        if (search->ranges[i].promise <= search->ranges[best].promise)
            best = i;
    peak_range range = search->ranges[best];
    search->ranges[best] = search->ranges[--search->range_count];
    return range;
}

static bf_usage range_limits(const bf_usage *budgets, int64_t low, int64_t high)
{
    bf_usage limits = *budgets;
    limits.of[BF_ACTIVATION_MEMORY] = high;
    limits.of[BF_WEIGHTS_MEMORY] =
        BF_MIN(budgets->of[BF_WEIGHTS_MEMORY], budgets->of[BF_TOTAL_MEMORY] - low);
    return limits;
}

/* Lets cuts reach the top of the range and weights take what its bottom leaves. A plan that then
 * exceeds the total shows where to split the range; the part from its own peak up goes next, since
 * that is the likeliest to hold a plan within the total. */
static bf_status search_range(total_search *search, peak_range range, bf_error *err)
{
    bf_solver *solver = search->solver;
    outcome *best = search->best;
    outcome relaxed = {.plan = solver->trial, .cost = best->cost};
    BF_TRY(solve_without_total(solver, range_limits(search->budgets, range.low, range.high),
                               search->width, &relaxed, err));
    double bound = BF_MAX(range.bound, relaxed.bound);
    if (relaxed.found) {
        bf_usage usage = bf_space_usage(solver->space, relaxed.plan);
        if (!bf_usage_within(&usage, search->budgets)) {
            int64_t peak = usage.of[BF_ACTIVATION_MEMORY];
            int64_t middle = range.low + (peak - 1 - range.low) / 2;
            bound = BF_MIN(bound, relaxed.cost);
            add_range(search, (peak_range){range.low, middle, relaxed.cost, bound});
            add_range(search, (peak_range){middle + 1, peak - 1, relaxed.cost, bound});
            add_range(search, (peak_range){peak, range.high, -1, bound});
            return BF_OK;
        }
        memcpy(best->plan, relaxed.plan, (size_t)solver->space->site_count);
        best->cost = relaxed.cost;
        best->found = true;
    }
    best->bound = BF_MIN(best->bound, bound);
    return BF_OK;
}

static bf_status solve_with_total(bf_solver *solver, const bf_usage *budgets, int width,
                                  outcome *best, bf_error *err)
{
    int effort =
        BF_CLAMP(RANGE_EFFORT / (solver->space->site_count + 1), LEAST_RANGES, MOST_RANGES);
    total_search search = {.solver = solver,
                           .budgets = budgets,
                           .width = effort < MOST_RANGES / 4 ? width / 4 : width,
                           .best = best};
    int64_t low = solver->least.of[BF_ACTIVATION_MEMORY];
    int64_t high =
        BF_MIN(budgets->of[BF_TOTAL_MEMORY] - solver->least.of[BF_WEIGHTS_MEMORY],
               BF_MIN(budgets->of[BF_ACTIVATION_MEMORY], solver->most.of[BF_ACTIVATION_MEMORY]));
    /* The lowest peak goes first: it leaves the most for weights, so it has a plan if any has. */
    add_range(&search, (peak_range){low + 1, high, 0, 0});
    add_range(&search, (peak_range){low, low, -1, 0});
    best->bound = INFINITY;
    while (search.range_count > 0) {
        peak_range range = take_range(&search);
        if (range.promise >= best->cost || effort-- <= 0 ||
            (best->found && bf_clock_is_past(solver->deadline)))
            best->bound = BF_MIN(best->bound, range.bound);
        else
            BF_TRY(search_range(&search, range, err));
    }
    if (!best->found || best->bound >= best->cost)
        return BF_OK;
    double bound = best->bound;
    int64_t peak = bf_space_usage(solver->space, best->plan).of[BF_ACTIVATION_MEMORY];
    BF_TRY(solve_without_total(solver, range_limits(budgets, peak, peak), width, best, err));
    best->bound = bound;
    return BF_OK;
}

bf_status bf_solver_solve(bf_solver *solver, const bf_usage *budgets, uint8_t *plan, bool *exact,
                          bf_error *err)
{
    outcome best = {.plan = plan, .cost = INFINITY};
    if (!solver->links_hold)
        return BF_FAIL(err, BF_INFEASIBLE, "no choice of widths meets all the rules");
    if (bf_usage_within(&solver->least, budgets)) {
        int width = BF_MAX(BRANCH_EFFORT / (solver->space->site_count + 1), LEAST_WIDTH);
        solver->priced = NULL;
        if (budgets->of[BF_TOTAL_MEMORY] < solver->most.of[BF_TOTAL_MEMORY])
            BF_TRY(solve_with_total(solver, budgets, width, &best, err));
        else
            BF_TRY(solve_without_total(solver, *budgets, width, &best, err));
    }
    if (!best.found)
        return BF_FAIL(err, BF_INFEASIBLE, "no choice of widths meets all the rules and budgets");
    solver->bound = BF_MIN(best.bound, best.cost);
    if (exact)
        *exact = best.bound >= best.cost;
    return BF_OK;
}

double bf_solver_bound(const bf_solver *solver)
{
    return solver->bound;
}

/* For links under which the narrowest widths do not go together. */
static bf_status bisect_least(bf_solver *solver, bf_figure figure, uint8_t *plan, bf_error *err)
{
    bf_usage budgets = BF_NO_BUDGETS;
    BF_TRY(bf_solver_solve(solver, &budgets, plan, NULL, err));
    int64_t low = solver->least.of[figure];
    for (int64_t high; low < (high = bf_space_usage(solver->space, plan).of[figure]);) {
        budgets.of[figure] = low + (high - low) / 2;
        bf_status status = bf_solver_solve(solver, &budgets, plan, NULL, err);
        if (status == BF_INFEASIBLE)
            low = budgets.of[figure] + 1;
        else
            BF_TRY(status);
    }
    return BF_OK;
}

bf_status bf_solver_least(const bf_space *space, bf_figure figure, uint8_t *plan, bf_error *err)
{
    bf_costs *costs = calloc((size_t)space->site_count + 1, sizeof *costs);
    if (!costs)
        return BF_NO_MEMORY(err);
    bf_solver *solver = NULL;
    bf_status status = bf_solver_create(space, costs, &solver, err);
    bool hold = status == BF_OK && solver->links_hold;
    for (int i = 0; hold && i < space->site_count; i++)
        plan[i] = figure == BF_STORED_SIZE ? smallest(solver, i, solver->supported[i])
                                           : solver->narrowest[i];
    if (status == BF_OK && !(hold && bf_space_allows(space, plan)))
        status = bisect_least(solver, figure, plan, err);
    bf_solver_free(solver);
    free(costs);
    return status;
}
