/* Transcendental functions from exactly rounded operations alone, so that no C library has a say
 * in the result. They have selections in place of branches, which lets loops over them vectorise.
 */
#ifndef BF_TRANSCENDENTAL_H
#define BF_TRANSCENDENTAL_H

#include <math.h>
#include <string.h>

#include "common/base/util.h"
#include "worker/kernels/sets.h"

/* ln 2 as a sum; multiples of the first part are exact. */
#define LN2_HIGH 0x1.62e4p-1F
#define LN2_LOW 0x1.7f7d1cp-20F

BF_INLINE uint32_t bits_of(float x)
{
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

BF_INLINE float float_of(uint32_t bits)
{
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* Both leave a NaN as it is. */
BF_INLINE float at_least(float x, float low)
{
    return low > x ? low : x;
}

BF_INLINE float at_most(float x, float high)
{
    return high < x ? high : x;
}

/* terms[0] + terms[1] x + ... */
BF_INLINE float polynomial(float x, const float *terms, size_t count)
{
    float y = terms[count - 1];
    for (size_t i = count - 1; i > 0; i--)
        y = fmaf(y, x, terms[i - 1]);
    return y;
}

/* For -126 <= n <= 127. */
BF_INLINE float power_of_two(int32_t n)
{
    return float_of(((uint32_t)n + 127) << 23);
}

/* Returns q such that e^x = 2^n (1 + q). */
BF_INLINE float split_exp(float x, int32_t *n)
{
    /* Minimax for (e^r - 1 - r) / r^2 on |r| <= ln 2 / 2. */
    static const float terms[] = {0.5F, 0.166665435F, 0.0416662805F, 0.00836660154F,
                                  0.00139464787F};
    /* Adding this leaves the nearest integer in the low bits. */
    const float shift = 0x1.8p23F;
    float shifted = fmaf(x, (float)M_LOG2E, shift), whole = shifted - shift;
    float r = fmaf(whole, -LN2_LOW, fmaf(whole, -LN2_HIGH, x));
    *n = (int32_t)(bits_of(shifted) - bits_of(shift));
    return fmaf(r * r, polynomial(r, terms, BF_COUNT(terms)), r);
}

BF_INLINE float exp_of(float x)
{
    /* Masked attention scores vanish. Computing that by underflow is slow on Intel. */
    bool vanishes = x < -104;
    int32_t n;
    float q = split_exp(vanishes ? 0 : at_most(x, 89), &n);
    /* Two factors reach the denormals and infinity with one rounding. */
    float y = (1 + q) * power_of_two(n >> 1) * power_of_two(n - (n >> 1));
    return vanishes ? 0 : y;
}

BF_INLINE float log_of(float x)
{
    /* log(1 + f) = 2 atanh(s) = f - s (f - 2 s^2 / 3 - 2 s^4 / 5 ...), with s = f / (2 + f). */
    static const float terms[] = {2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9};
    bool denormal = x < 0x1p-126F;
    uint32_t bits = bits_of(denormal ? x * 0x1p24F : x);
    int32_t exponent = (int32_t)(bits - bits_of((float)M_SQRT1_2)) >> 23;
    float f = float_of(bits - ((uint32_t)exponent << 23)) - 1;
    float s = f / (2 + f), z = s * s;
    float rest = fmaf(-z, polynomial(z, terms, BF_COUNT(terms)), f);
    float n = (float)exponent - (denormal ? 24.0F : 0.0F);
    float y = fmaf(n, LN2_HIGH, f + fmaf(-s, rest, n * LN2_LOW));
    y = x < INFINITY ? y : x;
    y = x == 0 ? -INFINITY : y;
    return x < 0 ? NAN : y;
}

BF_INLINE float tanh_of(float x)
{
    int32_t n;
    float q = split_exp(2 * at_most(fabsf(x), 10), &n), scale = power_of_two(n);
    float grown = fmaf(q, scale, scale - 1); /* e^2|x| - 1, without cancellation */
    return copysignf(grown / (grown + 2), x);
}

BF_INLINE float sigmoid_of(float x)
{
    float small = exp_of(-fabsf(x));
    return (x < 0 ? small : 1) / (1 + small);
}

BF_INLINE float erf_of(float x)
{
    /* Minimax for erf(x) / x - 1 in x^2 up to 1, and for log erfc(1 + t) up to t = 3. */
    static const float inner[] = {0.128379166F,   -0.37612626F,     0.112836003F,  -0.0268544443F,
                                  0.00518953521F, -0.000802084105F, 7.8891193e-05F};
    static const float outer[] = {-1.84960556F,   -2.6389668F,     -0.84311831F, -0.0415006913F,
                                  0.00989089627F, -0.00182616641F, 0.0001855749F};
    float size = at_most(fabsf(x), 4);
    float near = fmaf(size, polynomial(size * size, inner, BF_COUNT(inner)), size);
    int32_t n;
    float q = split_exp(polynomial(size - 1, outer, BF_COUNT(outer)), &n);
    float far = fmaf(-1 - q, power_of_two(n), 1);
    return copysignf(size < 1 ? near : far, x);
}

/* sin(x + quarters * pi / 2), for x >= 0 */
BF_INLINE float turned_sine(float x, double quarters)
{
    /* 2 / pi in pieces so short that their products with a float are exact. Whole turns drop out
     * of each product exactly too, so the angle is right however large x is. */
    static const double pieces[] = {0xa2f9836p-28,  0xe4e4415p-56,  0x29fc275p-84, 0x7d1f534p-112,
                                    0xddc0db6p-140, 0x295993cp-168, 0x439041fp-196};
    static const float sine[] = {-1.0F / 6, 1.0F / 120, -1.0F / 5040, 1.0F / 362880};
    static const float cosine[] = {1,           -1.0F / 2,    1.0F / 24,
                                   -1.0F / 720, 1.0F / 40320, -1.0F / 3628800};
    double fraction = 0;
    for (size_t i = 0; i < BF_COUNT(pieces); i++) {
        double part = x * pieces[i];
        part -= 4 * rint(part / 4);
        double whole = rint(fraction + part);
        fraction = (fraction - whole) + part;
        quarters += whole;
    }
    float r = (float)(fraction * M_PI_2), z = r * r;
    float odd = fmaf(r * z, polynomial(z, sine, BF_COUNT(sine)), r);
    float even = polynomial(z, cosine, BF_COUNT(cosine));
    uint32_t quadrant = bits_of((float)quarters + 0x1.8p23F);
    return float_of(bits_of(quadrant & 1 ? even : odd) ^ (quadrant & 2) << 30);
}

BF_INLINE float sin_of(float x)
{
    return float_of(bits_of(turned_sine(fabsf(x), 0)) ^ (bits_of(x) & 0x80000000U));
}

BF_INLINE float cos_of(float x)
{
    return turned_sine(fabsf(x), 1);
}

#endif
