#include "worker/device/launch.h"

#include <math.h>

#include "common/base/util.h"

const bf_ending_args bf_device_accumulate = {
    .accumulate = true, .low = -INFINITY, .high = INFINITY};

static size_t tiles_across(const bf_product_args *args, size_t own)
{
    return BF_CEIL_DIV((size_t)args->column_count, BF_LANE_COLUMNS * own);
}

static size_t tiles_down(const bf_product_args *args, size_t own)
{
    return BF_CEIL_DIV((size_t)args->row_count, BF_LANE_ROWS * own);
}

void bf_device_multiply_tiled(bf_device_queue *queue, const bf_product_args *args, size_t batch,
                              const bf_device_operands *of, int tile_size)
{
    const size_t own = (size_t)2 << tile_size;
    bf_device_launch launch = {
        (of->coded ? BF_KERNEL_MULTIPLY_CODES : BF_KERNEL_MULTIPLY_REALS) + tile_size,
        {tiles_across(args, own), tiles_down(args, own), batch},
        args,
        {of->a, of->rows, of->steps, of->segments, of->b, of->bias, of->scales, of->c}};
    bf_device_run(queue, &launch);
}

/* A sum's order is fixed, so only smaller tiles can spread a small product over more units. */
void bf_device_multiply(bf_device_queue *queue, const bf_product_args *args, size_t batch,
                        const bf_device_operands *of)
{
    static const size_t tile_times[BF_TILE_SIZES] = {12, 24, 64};
    size_t least = SIZE_MAX;
    int best = 0;
    for (int size = 0; size < BF_TILE_SIZES; size++) {
        const size_t own = (size_t)2 << size;
        const size_t tiles = tiles_across(args, own) * tiles_down(args, own) * batch;
        const size_t time = BF_CEIL_DIV(tiles, (size_t)bf_device_units(queue)) * tile_times[size];
        best = time < least ? size : best;
        least = BF_MIN(least, time);
    }
    bf_device_multiply_tiled(queue, args, batch, of, best);
}

void bf_device_multiply_groups(bf_device_queue *queue, const bf_groups_args *args,
                               const bf_device_operands *of, const bf_device_buffer *code_sums,
                               const bf_device_buffer *input_scales)
{
    bf_device_launch launch = {
        BF_KERNEL_MULTIPLY_GROUPS,
        {tiles_across(&args->product, BF_GROUPS_OWN), tiles_down(&args->product, BF_GROUPS_OWN)},
        args,
        {of->a, of->rows, of->steps, of->b, of->bias, of->scales, code_sums, input_scales, of->c}};
    bf_device_run(queue, &launch);
}

void bf_device_slide(bf_device_queue *queue, const bf_window_args *args,
                     const bf_device_operands *of)
{
    size_t count = (size_t)args->row_count * (size_t)args->channels;
    bf_device_launch launch = {BF_KERNEL_SLIDE_WINDOW,
                               {BF_CEIL_DIV(count, BF_LANES)},
                               args,
                               {of->a, of->rows, of->steps, of->b, of->bias, of->scales, of->c}};
    bf_device_run(queue, &launch);
}

bf_device_buffer *bf_device_map(bf_device_queue *queue, const bf_map_args *args,
                                const bf_device_buffer *x, const bf_device_buffer *y)
{
    const size_t count = (size_t)args->count;
    bool codes = args->operation == BF_MAP_QUANTIZE || args->operation == BF_MAP_ADD_CODES ||
                 args->operation == BF_MAP_SHUFFLE_CODES;
    bf_device_buffer *out = bf_device_take(queue, count * (codes ? 1 : sizeof(float)));
    bf_device_run(queue,
                  &(bf_device_launch){
                      BF_KERNEL_MAP_ELEMENTS, {BF_CEIL_DIV(count, BF_LANES)}, args, {x, y, out}});
    return out;
}
