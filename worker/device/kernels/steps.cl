/* The steps between products, which memory bounds. A work-item makes one output, and channels lie
 * last, so a group's reads are neighbours. */

KERNEL(BF_LANES)
void slide_window(bf_window_args p, global const uchar *a, global const int *rows,
                  global const int *steps, global const char *weights, global const uint *bias,
                  global const float *scales, global uchar *c)
{
    const int at = get_global_id(0), channel = at % p.channels;
    if (at >= p.row_count * p.channels)
        return;
    const int start = rows[at / p.channels] + channel;
    if (p.coded) {
        uint sum = 0;
        for (int s = 0; s < p.taps; s++) {
            uint x = a[start + steps[s]];
            sum = weights ? sum + x * (uint)weights[s * p.channels + channel] : max(sum, x);
        }
        if (weights)
            finish_integer(p.ending, sum + bias[channel], scales[channel], c, at);
        else
            c[at] = (uchar)sum;
        return;
    }
    float sum = weights ? as_float(bias[channel]) : -INFINITY;
    for (int s = 0; s < p.taps; s++) {
        float x = ((global const float *)a)[start + steps[s]];
        int tap = s * p.channels + channel;
        if (weights)
            sum = fma(x, read_weight((global const float *)weights, tap, p.half_weights), sum);
        else if (isnan(x) || sum < x)
            sum = x;
    }
    ((global float *)c)[at] = weights ? clamped(sum, p.ending.low, p.ending.high) : sum;
}

INLINE int source_of(bf_map_args p, global const int *sources, int at)
{
    int source = sources[at % p.out_count];
    return source < 0 ? source : at / p.out_count * p.in_count + source;
}

KERNEL(BF_LANES)
void map_elements(bf_map_args p, global const uchar *x, global const uchar *y, global uchar *out)
{
    const int i = get_global_id(0);
    global const float *reals = (global const float *)x;
    global float *real_out = (global float *)out;
    if (i >= p.count)
        return;
    int from;
    switch (p.operation) {
    case BF_MAP_QUANTIZE:
        out[i] = code_of(reals[i] / p.scale, p.zero, p.low, p.high);
        break;
    case BF_MAP_DEQUANTIZE:
        real_out[i] = (float)(x[i] - p.zero) * p.scale;
        break;
    case BF_MAP_SNAP:
        real_out[i] = (level_of(reals[i] / p.scale, p.zero, p.low, p.high) + 0.0f) * p.scale;
        break;
    case BF_MAP_ADD_CODES:
        out[i] = code_of(fma((float)x[i], p.scale, fma((float)y[i], p.y_scale, p.offset)), 0, p.low,
                         p.high);
        break;
    case BF_MAP_ADD_REALS:
        real_out[i] = clamped(reals[i] + ((global const float *)y)[i], p.low, p.high);
        break;
    case BF_MAP_SHUFFLE_CODES:
        from = source_of(p, (global const int *)y, i);
        out[i] = from < 0 ? (uchar)p.offset : x[from];
        break;
    case BF_MAP_SHUFFLE_REALS:
        from = source_of(p, (global const int *)y, i);
        real_out[i] = from < 0 ? p.offset : reals[from];
        break;
    }
}
