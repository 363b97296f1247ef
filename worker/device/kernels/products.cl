/* Matrix products. A group makes one tile of C, and each work-item keeps `own` x `own` of its sums
 * in registers. A few steps of A and B at a time, a *stage*, go through local memory; the next is
 * read while the last is multiplied. Both kinds of step are 32 bits wide. */
enum { PANEL = 16, MOST_OWN = 8, A_PADDING = 4 };

#define STAGE_STEPS(own) ((own) == 8 ? 16 : (own) == 4 ? 32 : 64)
#define A_PITCH(own) (BF_LANE_ROWS * (own) + A_PADDING)
#define B_PITCH(own) (BF_LANE_COLUMNS * (own))
#define STAGE_WORDS(own) (STAGE_STEPS(own) * (A_PITCH(own) + B_PITCH(own)))

/* What one work-item carries from global to local memory. */
#define A_SHARE(own) (STAGE_STEPS(own) * (own) / BF_LANE_COLUMNS)
#define B_SHARE(own) (STAGE_STEPS(own) * (own) / BF_LANE_ROWS)

INLINE uint add_quad(uint a, uint b, uint sum)
{
#if defined BF_TRY_PTX && defined __NV_CL_C_VERSION
    __asm__("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
#elif defined __opencl_c_integer_dot_product_input_4x8bit_packed
    return sum + dot_4x8packed_us_int(a, b);
#else
#define BYTE(k) (int)(a >> 8 * k & 255) * (as_int(b << (24 - 8 * k)) >> 24)
    return sum + BYTE(0) + BYTE(1) + BYTE(2) + BYTE(3);
#endif
}

/* A work-item's rows come in runs of up to four, which it reads from local memory at once. */
INLINE int run_of(int own)
{
    return own < 4 ? own : 4;
}

INLINE int row_of(int own, int r)
{
    const int run = run_of(own), lane = get_local_id(0) / BF_LANE_COLUMNS;
    return (get_group_id(1) * own + r / run * run) * BF_LANE_ROWS + lane * run + r % run;
}

/* Its columns take turns with its neighbours', so that they write neighbouring addresses. */
INLINE int column_of(int own, int j)
{
    return (get_group_id(0) * own + j) * BF_LANE_COLUMNS + get_local_id(0) % BF_LANE_COLUMNS;
}

/* In local memory they lie in runs too. */
INLINE int place_of_column(int own, int column)
{
    const int run = run_of(own), j = column / BF_LANE_COLUMNS;
    return (j / run * BF_LANE_COLUMNS + column % BF_LANE_COLUMNS) * run + j % run;
}

typedef struct {
    int a_step, a_step_gap; /* of its first element, and from one to the next */
    int a_place, a_place_gap;
    int a_offsets[A_SHARE(MOST_OWN)], a_bits; /* the latter has every bit that an offset has */
    int b_step, b_place, b_offset;
    uint a[A_SHARE(MOST_OWN)], b[B_SHARE(MOST_OWN)];
} share;

/* Neighbouring work-items read neighbouring addresses, whichever way A lies. Past the last row or
 * column they read that one again. */
INLINE void plan_share(const int own, bf_product_args p, global const int *rows, bool step_table,
                       share *s)
{
    const int lane = get_local_id(0), steps = STAGE_STEPS(own), height = BF_LANE_ROWS * own;
    const bool along_rows = !rows && !step_table && p.a_row < p.a_step;
    const int row = along_rows ? lane % height : lane / steps;
    const int row_gap = along_rows ? 0 : BF_PRODUCT_LANES / steps;
    s->a_step = along_rows ? lane / height : lane % steps;
    s->a_step_gap = along_rows ? BF_PRODUCT_LANES / height : 0;
    s->a_place = s->a_step * A_PITCH(own) + row;
    s->a_place_gap = s->a_step_gap * A_PITCH(own) + row_gap;
    s->a_bits = 0;
    FOR_SOME (k, A_SHARE(own), A_SHARE(MOST_OWN)) {
        const int i = min((int)get_group_id(1) * height + row + k * row_gap, p.row_count - 1);
        s->a_offsets[k] = (rows ? rows[i] : i * p.a_row) + k * s->a_step_gap * p.a_step;
        s->a_bits |= s->a_offsets[k];
    }
    const int column = lane % B_PITCH(own);
    const int j = min((int)get_group_id(0) * B_PITCH(own) + column, p.column_count - 1);
    s->b_step = lane / B_PITCH(own);
    s->b_place = steps * A_PITCH(own) + s->b_step * B_PITCH(own) + place_of_column(own, column);
    s->b_offset = j / PANEL * p.b_panel + j % PANEL;
}

/* Past `left` steps A is minus zero and B is zero, whose product changes no sum. */
INLINE void read_share(const bool coded, const int own, bf_product_args p, global const uchar *a,
                       global const int *steps, global const uint *b, int a_start, int b_start,
                       int step, int left, share *s)
{
    const int a_left = left - s->a_step, b_left = left - s->b_step;
    const int b_gap = BF_PRODUCT_LANES / B_PITCH(own);
    a_start += !steps ? (step + s->a_step) * p.a_step : a_left > 0 ? steps[step + s->a_step] : 0;
    b_start += s->b_offset + (step + s->b_step) * p.b_step;
    if (coded && (a_start | s->a_bits) & 3) {
        FOR_SOME (k, A_SHARE(own), A_SHARE(MOST_OWN))
            s->a[k] = k * s->a_step_gap < a_left
                          ? as_uint(vload4(0, a + (a_start + s->a_offsets[k])))
                          : 0;
    } else {
        FOR_SOME (k, A_SHARE(own), A_SHARE(MOST_OWN)) {
            const int at = a_start + s->a_offsets[k];
            s->a[k] = k * s->a_step_gap >= a_left ? as_uint(-0.0f)
                      : coded                     ? *(global const uint *)(a + at)
                                                  : ((global const uint *)a)[at];
        }
    }
    if (!coded && p.half_weights) {
        FOR_SOME (k, B_SHARE(own), B_SHARE(MOST_OWN))
            s->b[k] =
                k * b_gap < b_left
                    ? as_uint(vload_half(b_start + k * b_gap * p.b_step, (global const half *)b))
                    : 0;
    } else {
        FOR_SOME (k, B_SHARE(own), B_SHARE(MOST_OWN))
            s->b[k] = k * b_gap < b_left ? b[b_start + k * b_gap * p.b_step] : 0;
    }
}

INLINE void stage_share(const int own, const share *s, local uint *stage)
{
    FOR_SOME (k, A_SHARE(own), A_SHARE(MOST_OWN))
        stage[s->a_place + k * s->a_place_gap] = s->a[k];
    FOR_SOME (k, B_SHARE(own), B_SHARE(MOST_OWN))
        stage[s->b_place + k * BF_PRODUCT_LANES] = s->b[k];
}

INLINE void read_runs(const int own, local const uint *line, int lane, int lanes, uint *to)
{
    if (own == 2) {
        const uint2 run = ((local const uint2 *)line)[lane];
        to[0] = run.x, to[1] = run.y;
    }
    FOR_SOME (i, own / 4, MOST_OWN / 4) {
        const uint4 run = ((local const uint4 *)line)[i * lanes + lane];
        to[4 * i] = run.x, to[4 * i + 1] = run.y, to[4 * i + 2] = run.z, to[4 * i + 3] = run.w;
    }
}

INLINE void add_step(const bool coded, const int own, local const uint *stage, int step,
                     uint sums[MOST_OWN][MOST_OWN])
{
    const int lane = get_local_id(0);
    uint a[MOST_OWN], b[MOST_OWN];
    read_runs(own, stage + step * A_PITCH(own), lane / BF_LANE_COLUMNS, BF_LANE_ROWS, a);
    read_runs(own, stage + STAGE_STEPS(own) * A_PITCH(own) + step * B_PITCH(own),
              lane % BF_LANE_COLUMNS, BF_LANE_COLUMNS, b);
    FOR_SOME (r, own, MOST_OWN)
        FOR_SOME (j, own, MOST_OWN)
            sums[r][j] = coded ? add_quad(a[r], b[j], sums[r][j])
                               : as_uint(fma(as_float(a[r]), as_float(b[j]), as_float(sums[r][j])));
}

INLINE int output_at(const int own, bf_product_args p, int r, int j)
{
    return p.c_start + get_group_id(2) * p.c_batch + row_of(own, r) * p.c_row + column_of(own, j);
}

INLINE bool is_output(const int own, bf_product_args p, int r, int j)
{
    return row_of(own, r) < p.row_count && column_of(own, j) < p.column_count;
}

INLINE void start_sums(const bool coded, const int own, bf_product_args p, global const uint *bias,
                       global const uchar *c, uint sums[MOST_OWN][MOST_OWN])
{
    FOR_SOME (j, own, MOST_OWN) {
        const int column = min(column_of(own, j), p.column_count - 1);
        const uint first = bias ? bias[get_group_id(2) * p.column_count + column] : 0;
        FOR_SOME (r, own, MOST_OWN)
            sums[r][j] = p.ending.accumulate && is_output(own, p, r, j)
                             ? ((global const uint *)c)[output_at(own, p, r, j)]
                             : first;
    }
}

INLINE void finish_sums(const bool coded, const int own, bf_product_args p,
                        global const float *scales, uint sums[MOST_OWN][MOST_OWN], global uchar *c)
{
    FOR_SOME (j, own, MOST_OWN) {
        const int column = min(column_of(own, j), p.column_count - 1);
        const float scale = coded && scales ? scales[get_group_id(2) * p.column_count + column] : 0;
        FOR_SOME (r, own, MOST_OWN) {
            const int at = output_at(own, p, r, j);
            if (!is_output(own, p, r, j))
                continue;
            if (coded)
                finish_integer(p.ending, sums[r][j], scale, c, at);
            else
                ((global float *)c)[at] =
                    clamped(as_float(sums[r][j]), p.ending.low, p.ending.high);
        }
    }
}

INLINE bool is_wanted(const int own, bf_product_args p)
{
    const int top = get_group_id(1) * BF_LANE_ROWS * own, left = get_group_id(0) * B_PITCH(own);
    return p.tiles == BF_LOWER_TILES   ? left < top + BF_LANE_ROWS * own
           : p.tiles == BF_UPPER_TILES ? top < left + B_PITCH(own)
                                       : true;
}

/* `stages` has room for two, which take turns, so that one barrier a stage is enough. */
INLINE void multiply(const bool coded, const int own, bf_product_args p, global const uchar *a,
                     global const int *rows, global const int *steps, global const int *segments,
                     global const uint *b, global const uint *bias, global const float *scales,
                     global uchar *c, local uint *stages)
{
    const int z = get_group_id(2), last = segments ? segments[z + 1] : 3;
    if (!is_wanted(own, p))
        return;
    uint sums[MOST_OWN][MOST_OWN];
    share s;
    plan_share(own, p, rows, steps != 0, &s);
    start_sums(coded, own, p, bias, c, sums);
    int segment = segments ? segments[z] : 0, step = 0;
    for (int turn = 0; segment < last + 3; turn++) {
        const bool more = segment < last;
        int left = 0;
        if (more) {
            left = (segments ? segments[segment + 2] : p.step_count) - step;
            read_share(coded, own, p, a, steps, b,
                       p.a_start + z * p.a_batch + (segments ? segments[segment] : 0),
                       p.b_start + z * p.b_batch + (segments ? segments[segment + 1] : 0), step,
                       left, &s);
        }
        if (turn > 0) {
            local const uint *stage = stages + (turn - 1) % 2 * STAGE_WORDS(own);
            for (int i = 0; i < STAGE_STEPS(own); i += STAGE_STEPS(MOST_OWN))
                FOR_ALL (k, STAGE_STEPS(MOST_OWN))
                    add_step(coded, own, stage, i + k, sums);
        }
        if (more)
            stage_share(own, &s, stages + turn % 2 * STAGE_WORDS(own));
        barrier(CLK_LOCAL_MEM_FENCE);
        segment += left > STAGE_STEPS(own) ? 0 : 3;
        step = left > STAGE_STEPS(own) ? step + STAGE_STEPS(own) : 0;
    }
    finish_sums(coded, own, p, scales, sums, c);
}

#define STAGES(own) local uint stages[2 * STAGE_WORDS(own)] __attribute__((aligned(16)))

#define PRODUCT(name, coded, own)                                                                  \
    KERNEL(BF_PRODUCT_LANES)                                                                       \
    void name##_##own(bf_product_args p, global const uchar *a, global const int *rows,            \
                      global const int *steps, global const int *segments, global const uint *b,   \
                      global const uint *bias, global const float *scales, global uchar *c)        \
    {                                                                                              \
        STAGES(own);                                                                               \
        multiply(coded, own, p, a, rows, steps, segments, b, bias, scales, c, stages);             \
    }

PRODUCT(multiply_reals, false, 2)
PRODUCT(multiply_reals, false, 4)
PRODUCT(multiply_reals, false, 8)
PRODUCT(multiply_codes, true, 2)
PRODUCT(multiply_codes, true, 4)
PRODUCT(multiply_codes, true, 8)

/* Each group's exact sums are scaled into float totals. */
KERNEL(BF_PRODUCT_LANES)
void multiply_groups(bf_groups_args q, global const uchar *a, global const int *rows,
                     global const int *steps, global const uint *b, global const uint *bias,
                     global const float *scales, global const uint *code_sums,
                     global const float *input_scales, global uchar *c)
{
    enum { OWN = BF_GROUPS_OWN, STEPS = STAGE_STEPS(OWN) };
    STAGES(OWN);
    const bf_product_args p = q.product;
    uint sums[MOST_OWN][MOST_OWN] = {0}, totals[MOST_OWN][MOST_OWN];
    share s;
    plan_share(OWN, p, rows, steps != 0, &s);
    start_sums(false, OWN, p, bias, c, totals);
    read_share(true, OWN, p, a, steps, b, 0, 0, 0, p.step_count, &s);
    for (int step = 0; step < p.step_count; step += STEPS) {
        local uint *stage = stages + step / STEPS % 2 * STAGE_WORDS(OWN);
        const int count = min(p.step_count - step, (int)STEPS);
        stage_share(OWN, &s, stage);
        barrier(CLK_LOCAL_MEM_FENCE);
        read_share(true, OWN, p, a, steps, b, 0, 0, step + STEPS, p.step_count - step - STEPS, &s);
        for (int i = 0; i < count;) {
            const int g = (step + i) / q.steps, end = min((g + 1) * q.steps, p.step_count) - step;
            for (; i < min(end, count); i++)
                add_step(true, OWN, stage, i, sums);
            if (i < end)
                break;
            FOR_ALL (j, OWN) {
                const int at = g * q.pitch + min(column_of(OWN, j), p.column_count - 1);
                const uint of_zero = (uint)q.zero * code_sums[at];
                FOR_ALL (r, OWN) {
                    const int row = min(row_of(OWN, r), p.row_count - 1);
                    const float scale =
                        scales[at] * input_scales[row * q.row_step + g * q.group_step];
                    totals[r][j] = as_uint(fma(convert_float_rte(as_int(sums[r][j] - of_zero)),
                                               scale, as_float(totals[r][j])));
                    sums[r][j] = 0;
                }
            }
        }
    }
    finish_sums(false, OWN, p, scales, totals, c);
}
