/* Every kernel gives the bits that worker/kernels/kernels.h lays down. A work-item sums each of its
 * outputs in the CPU's order, and fuses only where fma is written out. */
#pragma OPENCL FP_CONTRACT OFF

#define INLINE static inline __attribute__((always_inline))

/* A private array stays in registers only if its loops are unrolled, and compilers do that reliably
 * only to a constant bound. On a CPU it just slows the build. */
#ifdef BF_ON_CPU
#define FOR_SOME(i, count, most) for (int i = 0; i < (count); i++)
#else
#define FOR_SOME(i, count, most) _Pragma("unroll") for (int i = 0; i < (most); i++) if (i < (count))
#endif
#define FOR_ALL(i, count) FOR_SOME (i, count, count)

#define KERNEL(lanes) kernel __attribute__((reqd_work_group_size(lanes, 1, 1)))

/* Unlike the built-in clamp, this keeps a NaN and the sign of a zero. */
INLINE float clamped(float x, float low, float high)
{
    x = x < low ? low : x;
    return x > high ? high : x;
}

/* The code less its zero point. A NaN gives `low`. */
INLINE float level_of(float scaled, int zero, float low, float high)
{
    low -= zero;
    high -= zero;
    scaled = scaled > low ? scaled : low;
    return rint(scaled < high ? scaled : high);
}

INLINE uchar code_of(float scaled, int zero, float low, float high)
{
    return (uchar)((int)level_of(scaled, zero, low, high) + zero);
}

INLINE float read_weight(global const float *weights, int at, int half_weights)
{
    return half_weights ? vload_half(at, (global const half *)weights) : weights[at];
}

/* `sum` has its bias, or what the output held. */
INLINE void finish_integer(bf_ending_args e, uint sum, float scale, global uchar *c, int at)
{
    const float real = convert_float_rte(as_int(sum)) * scale;
    if (e.codes)
        c[at] = code_of(real, e.zero, e.low, e.high);
    else
        ((global uint *)c)[at] = e.accumulate ? sum : as_uint(clamped(real, e.low, e.high));
}
