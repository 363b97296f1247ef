#include <float.h>
#include <math.h>
#include <string.h>

#include "common/base/util.h"
#include "tests/unit/unit.h"
#include "worker/kernels/kernels.h"

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

static const struct {
    const char *name;
    double (*exact)(double);
    double most_ulps;
} functions[BF_UNARY_COUNT] = {
    [BF_EXP] = {"exp", exp, 1.5},
    [BF_LOG] = {"log", log, 1.5},
    [BF_SQRT] = {"sqrt", sqrt, 0.5},
    [BF_TANH] = {"tanh", tanh, 3},
    [BF_SIGMOID] = {"sigmoid", sigmoid, 3},
    [BF_ERF] = {"erf", erf, 1.5},
    [BF_SIN] = {"sin", sin, 2},
    [BF_COS] = {"cos", cos, 2},
};

static double ulps_off(float got, double exact)
{
    float rounded = (float)exact;
    if (isnan(exact) || isnan(got))
        return isnan(exact) && isnan(got) ? 0 : INFINITY;
    if (!signbit(got) != !signbit(rounded))
        return INFINITY;
    if (isinf(rounded) || exact == 0)
        return got == rounded ? 0 : INFINITY;
    return fabs(got - exact) / ldexp(1, BF_MAX(ilogb(exact), FLT_MIN_EXP - 1) - (FLT_MANT_DIG - 1));
}

enum { BATCH = 4096 };

static void check_batch(int function, size_t n, const float *x)
{
    float y[BATCH];
    bf_kernels_at(0)->unary[function](n, x, y);
    for (size_t i = 0; i < n; i++) {
        double off = ulps_off(y[i], functions[function].exact(x[i]));
        if (off > functions[function].most_ulps)
            ck_abort_msg("%s(%a) = %a is %g units off", functions[function].name, x[i], y[i], off);
    }
}

START_TEST(near_libm_over_all_floats)
{
    const uint32_t stride = 2039;
    for (uint64_t next = 0; next <= UINT32_MAX;) {
        float x[BATCH];
        for (size_t i = 0; i < BATCH; i++, next += stride)
            memcpy(&x[i], &(uint32_t){(uint32_t)next}, sizeof *x);
        check_batch(_i, BATCH, x);
    }
}
END_TEST

/* Where a method changes or a result overflows, and floats very near multiples of pi / 2. */
START_TEST(near_libm_around_the_edges)
{
    const float edges[] = {0,
                           FLT_TRUE_MIN,
                           FLT_MIN,
                           (float)M_SQRT1_2,
                           1,
                           4,
                           10,
                           87.33655F,
                           88.72284F,
                           89,
                           103.97208F,
                           104,
                           (float)M_PI_4,
                           (float)M_PI_2,
                           (float)M_PI,
                           0x1.f37c8ap+95F,
                           0x1.47d0fep+34F,
                           FLT_MAX,
                           INFINITY,
                           NAN};
    for (size_t i = 0; i < BF_COUNT(edges); i++) {
        float below = nextafterf(edges[i], 0), above = nextafterf(edges[i], INFINITY);
        const float x[] = {below, edges[i], above, -below, -edges[i], -above};
        check_batch(_i, BF_COUNT(x), x);
    }
}
END_TEST

BF_SUITE(transcendental)
{
    tcase_add_loop_test(tests, near_libm_over_all_floats, 0, BF_UNARY_COUNT);
    tcase_add_loop_test(tests, near_libm_around_the_edges, 0, BF_UNARY_COUNT);
}
