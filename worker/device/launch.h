/* Launches of the kernels that several modules use. kernels/arguments.h explains their arguments.
 */
#ifndef BF_DEVICE_LAUNCH_H
#define BF_DEVICE_LAUNCH_H

#include "worker/device/kernels/arguments.h"
#include "worker/device/queue.h"

/* What a product or a window reads and writes. The tables, the bias and the scales may be NULL. */
typedef struct {
    bool coded;
    const bf_device_buffer *a, *rows, *steps, *segments, *b, *bias, *scales;
    bf_device_buffer *c;
} bf_device_operands;

/* Sums that are added to the output as they are. */
extern const bf_ending_args bf_device_accumulate;

void bf_device_multiply(bf_device_queue *queue, const bf_product_args *args, size_t batch,
                        const bf_device_operands *operands);

/* That chooses among sizes of tile, from 0 for the smallest, which all give the same sums. */
void bf_device_multiply_tiled(bf_device_queue *queue, const bf_product_args *args, size_t batch,
                              const bf_device_operands *operands, int tile_size);

/* `operands->scales` and `code_sums` are those of the weights' groups. */
void bf_device_multiply_groups(bf_device_queue *queue, const bf_groups_args *args,
                               const bf_device_operands *operands,
                               const bf_device_buffer *code_sums,
                               const bf_device_buffer *input_scales);
void bf_device_slide(bf_device_queue *queue, const bf_window_args *args,
                     const bf_device_operands *operands);

/* The caller releases the result. */
bf_device_buffer *bf_device_map(bf_device_queue *queue, const bf_map_args *args,
                                const bf_device_buffer *x, const bf_device_buffer *y);

#endif
