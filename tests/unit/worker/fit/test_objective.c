/* The blocked single-precision factor and what uses it, against plain loops in double precision. */
#include <math.h>
#include <string.h>

#include "common/base/random.h"
#include "common/base/util.h"
#include "tests/unit/unit.h"
#include "worker/fit/sweep.h"

/* ROWS is more than one sweep takes. */
enum { DEEPEST = 131, ROWS = BF_MOST_COLUMNS + 3 };
static const double damping = 0.01;

/* Depths lie around the sizes of the blocks. Fewer samples than that make a singular covariance. */
static const struct {
    size_t depth, samples, dead;
    double magnitude;
} cases[] = {{1, 9, 0, 1},   {2, 1, 0, 1},       {23, 99, 0, 1e-8}, {25, 99, 24, 1},
             {48, 99, 5, 1}, {49, 200, 0, 1e+8}, {97, 3, 0, 1},     {DEEPEST, 40, 30, 1}};

typedef struct {
    size_t depth;
    bf_random random;
    bf_arena arena;
    float covariance[DEEPEST * DEEPEST];
    double unit, h[DEEPEST][DEEPEST]; /* the damped covariance over `unit` */
    bf_objective objective;
} problem;

static problem p;

static double draw(void)
{
    return 2 * bf_random_unit(&p.random) - 1;
}

static void set_up(int index)
{
    size_t depth = cases[index].depth;
    memset(&p, 0, sizeof p);
    p.depth = depth;
    p.random.state = (uint64_t)index;
    for (size_t sample = 0; sample < cases[index].samples; sample++) {
        double x[DEEPEST], common = draw();
        for (size_t i = 0; i < depth; i++)
            x[i] = i < cases[index].dead ? 0 : (common + draw()) * (double)(1 + i % 7);
        for (size_t i = 0; i < depth * depth; i++)
            p.h[i / depth][i % depth] += x[i / depth] * x[i % depth] * cases[index].magnitude;
    }
    for (size_t i = 0; i < depth; i++)
        p.unit += p.h[i][i] / (double)depth;
    for (size_t i = 0; i < depth; i++) {
        for (size_t j = 0; j < depth; j++) {
            p.covariance[i * depth + j] = (float)p.h[i][j];
            p.h[i][j] = p.h[i][j] / p.unit + (i == j ? damping : 0);
        }
    }
    ASSERT_OK(bf_objective_create(p.covariance, depth, depth, damping, bf_kernels_at(0), NULL,
                                  &p.arena, &p.objective, ERR));
    ck_assert_ptr_nonnull(p.objective.feedback);
}

static void tear_down(void)
{
    bf_arena_clear(&p.arena);
}

/* In the objective's order. */
static double h_at(size_t i, size_t j)
{
    return p.h[p.objective.order[i]][p.objective.order[j]];
}

static double f_at(size_t i, size_t j)
{
    return j > i ? p.objective.feedback[i * p.objective.pitch + j] : i == j;
}

START_TEST(the_factors_multiply_back_to_the_damped_covariance)
{
    set_up(_i);
    double worst = 0;
    for (size_t i = 0; i < p.depth; i++) {
        ck_assert(i == 0 || h_at(i - 1, i - 1) <= h_at(i, i) * (1 + 1e-6));
        for (size_t j = 0; j < p.depth; j++) {
            double product = 0;
            for (size_t k = 0; k < p.depth; k++)
                product += f_at(k, i) * p.objective.pivots[k] * f_at(k, j);
            ck_assert(isfinite(product));
            worst = fmax(worst, fabs(product - h_at(i, j)) / sqrt(h_at(i, i) * h_at(j, j)));
        }
    }
    ck_assert_double_lt(worst, 1e-5);
    tear_down();
}
END_TEST

/* Gauss and Jordan's elimination, which needs no pivoting on a positive definite matrix. */
static void solve(double x[][ROWS])
{
    for (size_t k = 0; k < p.depth; k++) {
        for (size_t i = 0; i < p.depth; i++) {
            double factor = i == k ? 1 - 1 / p.h[k][k] : p.h[i][k] / p.h[k][k];
            for (size_t j = 0; j < p.depth; j++)
                p.h[i][j] -= factor * p.h[k][j];
            for (size_t row = 0; row < ROWS; row++)
                x[i][row] -= factor * x[k][row];
        }
    }
}

START_TEST(regression_solves_the_ridge_equations)
{
    static float rows[ROWS * DEEPEST], cross[ROWS * DEEPEST];
    static double expected[DEEPEST][ROWS];
    set_up(_i);
    for (size_t row = 0; row < ROWS; row++) {
        double wanted[DEEPEST];
        for (size_t i = 0; i < p.depth; i++)
            wanted[i] = draw();
        for (size_t i = 0; i < p.depth; i++) {
            double sum = 0;
            for (size_t j = 0; j < p.depth; j++)
                sum += p.covariance[i * p.depth + j] * wanted[j];
            cross[row * p.depth + i] = (float)sum;
            rows[row * p.depth + i] = (float)draw();
            expected[i][row] = sum / p.unit + damping * rows[row * p.depth + i];
        }
    }
    solve(expected);
    ASSERT_OK(bf_objective_regress(&p.objective, cross, ROWS, rows, ERR));
    size_t wrong = 0;
    for (size_t i = 0; i < ROWS * p.depth; i++)
        wrong += !(fabs(rows[i] - expected[i % p.depth][i / p.depth]) < 2e-3);
    ck_assert_uint_eq(wrong, 0);
    tear_down();
}
END_TEST

typedef struct {
    bf_sweep sweep;
    float values[DEEPEST][BF_PANEL];
    size_t visits;
} sweeping;

static void check_carry_and_change_row(void *user, size_t i, const float *carry)
{
    sweeping *s = user;
    ck_assert_uint_eq(i, s->sweep == BF_SWEEP_FORWARD ? s->visits : p.depth - 1 - s->visits);
    s->visits++;
    for (size_t column = 0; column < 3; column++) {
        double expected = 0, size = 1;
        for (size_t j = 0; j < p.depth; j++) {
            double weight = s->sweep == BF_SWEEP_FEEDBACK  ? f_at(i, j)
                            : s->sweep == BF_SWEEP_FORWARD ? f_at(j, i)
                                                           : h_at(i, j) / h_at(i, i);
            expected += j == i ? 0 : weight * s->values[j][column];
            size += fabs(weight);
        }
        ck_assert_double_eq_tol(carry[column], expected, 1e-5 * size);
        s->values[i][column] = (float)draw();
    }
}

START_TEST(sweeps_carry_the_rows_as_changed_so_far)
{
    static sweeping s;
    set_up(_i);
    for (s.sweep = BF_SWEEP_FEEDBACK; s.sweep <= BF_SWEEP_DESCENT; s.sweep++) {
        for (size_t i = 0; i < p.depth * BF_PANEL; i++)
            s.values[i / BF_PANEL][i % BF_PANEL] = (float)draw();
        s.visits = 0;
        bf_objective_sweep(&p.objective, s.sweep, s.values[0], 3, BF_PANEL,
                           check_carry_and_change_row, &s);
        ck_assert_uint_eq(s.visits, p.depth);
    }
    tear_down();
}
END_TEST

START_TEST(an_indefinite_covariance_is_damped_until_it_factors)
{
    const float covariance[] = {1, 1.1F, 1.1F, 1};
    bf_objective *o = &p.objective;
    ASSERT_OK(
        bf_objective_create(covariance, 2, 2, damping, bf_kernels_at(0), NULL, &p.arena, o, ERR));
    double diagonal = 1 + o->damping;
    ck_assert(o->feedback && o->damping > 0.1 && o->damping < 1);
    ck_assert_double_eq_tol(o->pivots[1], diagonal - 1.1 * 1.1 / diagonal, 1e-6);
    tear_down();
}
END_TEST

START_TEST(a_useless_covariance_leaves_plain_squared_error_and_the_weights)
{
    const float covariances[][4] = {{0}, {1, 0, 0, INFINITY}, {NAN, 0, 0, 1}, {1, NAN, NAN, 1}};
    float rows[] = {3, -4};
    bf_objective *o = &p.objective;
    ASSERT_OK(bf_objective_create(covariances[_i], 2, 2, damping, bf_kernels_at(0), NULL, &p.arena,
                                  o, ERR));
    ck_assert(!o->feedback && o->pivots[0] == 1 && o->pivots[1] == 1);
    ASSERT_OK(bf_objective_regress(o, (const float[]){1, 1}, 1, rows, ERR));
    ck_assert(rows[0] == 3 && rows[1] == -4);
    tear_down();
}
END_TEST

static void keep_carry(void *user, size_t i, const float *carry)
{
    ((float *)user)[i] = carry[0];
}

/* Neighbours alone are correlated, so H times a vector takes no long loop. */
START_TEST(a_deep_covariance_counts_in_blocks_with_groups_kept_together)
{
    enum { DEEP = 40000 };
    const size_t span = bf_covariance_span(DEEP), group = _i ? 48 : 32;
    float *covariance = bf_arena_alloc(&p.arena, DEEP * span, sizeof(float));
    static float x[DEEP], values[DEEP][BF_PANEL], carries[DEEP];
    for (size_t i = 0; i < DEEP; i++) {
        x[i] = (float)draw();
        covariance[i * span + i % span] = (float)(2 + draw());
        if (i % span)
            covariance[i * span + i % span - 1] = covariance[(i - 1) * span + i % span] = 0.4F;
    }
    bf_objective *o = &p.objective;
    ASSERT_OK(bf_objective_create(covariance, DEEP, group, damping, bf_kernels_at(0), NULL,
                                  &p.arena, o, ERR));
    size_t changes = 0;
    double expected = 0, found = 0;
    for (size_t i = 0; i < DEEP; i++) {
        changes += i && (size_t)o->order[i] / group != (size_t)o->order[i - 1] / group;
        values[i][0] = x[o->order[i]];
        expected += (covariance[i * span + i % span] / o->unit + damping) * x[i] * x[i];
        expected += i % span ? 0.8 / o->unit * x[i] * x[i - 1] : 0;
    }
    ck_assert_uint_eq(changes + 1, BF_CEIL_DIV(DEEP, group));
    bf_objective_sweep(o, BF_SWEEP_FEEDBACK, values[0], 1, BF_PANEL, keep_carry, carries);
    for (size_t i = 0; i < DEEP; i++)
        found += o->pivots[i] * pow(values[i][0] + carries[i], 2);
    ck_assert_double_eq_tol(found, expected, 1e-5 * expected);
    tear_down();
}
END_TEST

BF_SUITE(objective)
{
    int count = (int)BF_COUNT(cases);
    tcase_add_loop_test(tests, the_factors_multiply_back_to_the_damped_covariance, 0, count);
    tcase_add_loop_test(tests, regression_solves_the_ridge_equations, 0, count);
    tcase_add_loop_test(tests, sweeps_carry_the_rows_as_changed_so_far, 0, count);
    tcase_add_loop_test(tests, a_deep_covariance_counts_in_blocks_with_groups_kept_together, 0, 2);
    tcase_add_test(tests, an_indefinite_covariance_is_damped_until_it_factors);
    tcase_add_loop_test(tests, a_useless_covariance_leaves_plain_squared_error_and_the_weights, 0,
                        4);
}
