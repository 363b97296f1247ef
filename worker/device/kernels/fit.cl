/* The serial parts of factoring and of sweeps (worker/fit/objective.h). Products do the rest. */

/* Makes BF_FACTOR_ROWS rows of the factor from those of `rest`, which all earlier rows have been
 * taken off. Every group factors the diagonal block for itself, so none waits for another:
 *
 *     lanes   | 0 .. 31        | 32 .. 127                |
 *     columns | diagonal block | this group's, further on |
 *
 * `weighted` gets the rows times their negated pivots, for the product that updates `rest`. */
KERNEL(BF_LANES)
void factor_rows(bf_factor_args p, global const float *rest, global float *factor,
                 global float *pivots, global float *weighted)
{
    local float tile[BF_FACTOR_ROWS][BF_LANES], finished[BF_LANES];
    const int lane = get_local_id(0), rows = min((int)BF_FACTOR_ROWS, p.depth - p.first);
    const int shift = lane < BF_FACTOR_ROWS ? 0 : get_group_id(0) * (BF_LANES - BF_FACTOR_ROWS);
    const int column = p.first + lane + shift;
    const bool writes = column < p.depth && (lane >= BF_FACTOR_ROWS || get_group_id(0) == 0);
    FOR_ALL (i, BF_FACTOR_ROWS)
        tile[i][lane] = column < p.depth && i < rows ? rest[(p.first + i) * p.pitch + column] : 0;
    for (int k = 0; k < rows; k++) {
        barrier(CLK_LOCAL_MEM_FENCE);
        const float pivot = tile[k][k], own = tile[k][lane] / pivot;
        finished[lane] = own;
        if (writes && lane >= k) {
            factor[(p.first + k) * p.pitch + column] = own;
            weighted[k * p.pitch + column] = -pivot * own;
        }
        if (writes && lane == k)
            pivots[column] = pivot;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int i = k + 1; i < rows && i <= lane; i++)
            tile[i][lane] = fma(own, -pivot * finished[i], tile[i][lane]);
    }
}

typedef struct {
    float scale, low, high;
    float sums[2]; /* the loss, or the two projections */
} column_state;

/* Returns the row's new value. `scalar` is its pivot, or for a projection its diagonal element.
 * `given` is its weight, or for a projection its error. */
INLINE float visit_row(int visit, float value, float carry, float scalar, float given,
                       global float *code_out, column_state *own)
{
    if (visit == BF_VISIT_PROJECT) {
        float product = scalar * (value + carry);
        own->sums[0] += product * value;
        own->sums[1] += product * given;
        return value;
    }
    if (visit != BF_VISIT_ROUND)
        return (visit == BF_VISIT_SUBTRACT ? value : value / scalar) - carry;
    float wanted = given + carry, shift = fabs(own->low - rint(own->low));
    float code = clamped(rint(wanted / own->scale - shift) + shift, own->low, own->high);
    float real = code * own->scale, d = wanted - real;
    *code_out = code;
    own->sums[0] += scalar * (d * d);
    return given - real;
}

enum { SMALL = BF_SWEEP_SMALL_BLOCK, STRIP_SHARE = BF_SWEEP_BLOCK * SMALL / BF_SWEEP_LANES };

/* strip[k][r] is what row k of the block counts for in the carry of row first + r. */
INLINE void stage_strip(bf_sweep_args p, global const float *matrix, int first,
                        local float strip[][SMALL])
{
    FOR_ALL (share, STRIP_SHARE) {
        const int n = share * BF_SWEEP_LANES + get_local_id(0);
        const int r = p.after ? n / BF_SWEEP_BLOCK : n % SMALL;
        const int k = p.after ? n % BF_SWEEP_BLOCK : n / SMALL;
        const int i = min(p.first + first + r, p.end - 1), from = min(p.first + k, p.end - 1);
        strip[k][r] = matrix[p.after ? i * p.matrix_pitch + from : from * p.matrix_pitch + i];
    }
}

/* One block of a sweep, a work-item for each column. `carries` has what the rows outside the block
 * give. Rounding sweeps the errors, and `other` is the codes; a projection has them the other way
 * round. `grids` is scales, lows and highs, and `sums` two more rows.
 *
 * Each row waits for the one before, so all that a small block reads is fetched first. */
KERNEL(BF_SWEEP_LANES)
void sweep_block(bf_sweep_args p, global const float *matrix, global const float *scalars,
                 global const float *carries, global float *values, global float *other,
                 global const float *weights, global const float *grids, global float *sums)
{
    local float strip[BF_SWEEP_BLOCK][SMALL] __attribute__((aligned(16)));
    local float block[BF_SWEEP_BLOCK][BF_SWEEP_LANES], row_scalars[BF_SWEEP_BLOCK];
    local float outer[SMALL][BF_SWEEP_LANES], given[SMALL][BF_SWEEP_LANES];
    const int lane = get_local_id(0), j = min((int)get_global_id(0), p.columns - 1);
    const int size = p.end - p.first, smalls = (size + SMALL - 1) / SMALL;
    const bool active = get_global_id(0) < p.columns, rounds = p.visit == BF_VISIT_ROUND;
    const int given_column = rounds ? j % p.channels : j,
              given_pitch = rounds ? p.weight_pitch : p.pitch;
    global const float *givens = rounds ? weights : other;
    column_state own = {0};
    if (grids)
        own = (column_state){grids[j],
                             grids[p.grid_pitch + j],
                             grids[2 * p.grid_pitch + j],
                             {sums[j], sums[p.grid_pitch + j]}};
    FOR_ALL (k, BF_SWEEP_BLOCK)
        block[k][lane] = values[min(p.first + k, p.end - 1) * p.pitch + j];
    for (int k = lane; k < size; k += BF_SWEEP_LANES)
        row_scalars[k] = scalars[p.first + k];

    for (int b = 0; b < smalls; b++) {
        const int first = (p.after ? smalls - 1 - b : b) * SMALL, end = min(first + SMALL, size);
        float carry[SMALL];
        barrier(CLK_LOCAL_MEM_FENCE);
        FOR_ALL (r, SMALL) {
            const int i = min(first + r, end - 1);
            carry[r] = carries[i * p.pitch + j];
            given[r][lane] = givens ? givens[(p.first + i) * given_pitch + given_column] : 0;
        }
        stage_strip(p, matrix, first, strip);
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; p.before && k < first; k++)
            FOR_ALL (r, SMALL)
                carry[r] = fma(strip[k][r], block[k][lane], carry[r]);
        for (int k = end; p.after && k < size; k++)
            FOR_ALL (r, SMALL)
                carry[r] = fma(strip[k][r], block[k][lane], carry[r]);
        FOR_ALL (r, SMALL)
            outer[r][lane] = carry[r];
        for (int n = 0; active && n < end - first; n++) {
            const int i = p.after ? end - 1 - n : first + n, at = (p.first + i) * p.pitch + j;
            float sum = outer[i - first][lane];
            FOR_ALL (r, SMALL) {
                const int k = first + r;
                const float more = fma(strip[k][i - first], block[k][lane], sum);
                sum = (k < i ? p.before : k > i && k < end && p.after) ? more : sum;
            }
            values[at] = block[i][lane] = visit_row(p.visit, block[i][lane], sum, row_scalars[i],
                                                    given[i - first][lane], other + at, &own);
        }
    }
    if (active && grids) {
        sums[j] = own.sums[0];
        sums[p.grid_pitch + j] = own.sums[1];
    }
}

/* After the scales have changed. */
KERNEL(BF_LANES)
void restate_errors(bf_sweep_args p, global const float *weights, global const float *codes,
                    global const float *scales, global float *errors)
{
    const int i = get_group_id(1), j = get_global_id(0), at = i * p.pitch + j;
    if (j < p.columns)
        errors[at] = weights[i * p.weight_pitch + j] - codes[at] * scales[j];
}
