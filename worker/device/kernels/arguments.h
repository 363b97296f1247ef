/* What the host tells each kernel. This file is compiled as C, and as OpenCL C ahead of the
 * kernels. Offsets and strides count elements. */
#ifndef BF_DEVICE_ARGUMENTS_H
#define BF_DEVICE_ARGUMENTS_H

enum {
    BF_LANES = 128,      /* work-items in a group */
    BF_SWEEP_LANES = 32, /* the same for sweeps, whose columns fill local memory */
    /* A product's work-items stand in a grid, and each makes a square of 2, 4 or 8 sums a side. */
    BF_LANE_ROWS = 16,
    BF_LANE_COLUMNS = 8,
    BF_PRODUCT_LANES = BF_LANE_ROWS * BF_LANE_COLUMNS,
    BF_GROUPS_OWN = 4,
    BF_FACTOR_ROWS = 32, /* of a Cholesky factor, made at a time */
    /* A sweep goes in blocks, and within them in small ones, which fixes the order of its sums. */
    BF_SWEEP_BLOCK = 96,
    BF_SWEEP_SMALL_BLOCK = 12,
};

enum { BF_ALL_TILES, BF_LOWER_TILES, BF_UPPER_TILES };

/* What a sum starts from, and what becomes of it: bf_float_output and bf_int_output say how. */
typedef struct {
    int accumulate; /* it is added to the output, which for codes holds int32 sums */
    int codes;      /* the output is requantized */
    int zero;
    float low, high;
} bf_ending_args;

/* C = A x B, for each of a batch. A is floats or bytes, and B floats, halves or quads of int8:
 *
 *     A[i][s] = a[a_start + (rows ? rows[i] : i * a_row) + (steps ? steps[s] : s * a_step)]
 *     B[s][j] = b[b_start + j / 16 * b_panel + s * b_step + j % 16]
 *
 * With `segments`, product z of the batch goes through several ranges of steps. Entries z and z + 1
 * give the start and the end of its triples in the same table:
 *
 *     | starts | ... | added to a_start | added to b_start | steps | ... */
typedef struct {
    int row_count, column_count, step_count;
    int a_start, a_row, a_step, a_batch;
    int b_start, b_panel, b_step, b_batch;
    int c_start, c_row, c_batch;
    int tiles, half_weights;
    bf_ending_args ending;
} bf_product_args;

/* An integer product whose steps fall into groups, as bf_groups describes it. */
typedef struct {
    bf_product_args product;
    int steps, pitch, row_step, group_step, zero;
} bf_groups_args;

/* A depthwise convolution, or without weights a MaxPool. */
typedef struct {
    int row_count, channels, taps;
    int coded, half_weights;
    bf_ending_args ending;
} bf_window_args;

enum {
    BF_MAP_QUANTIZE,
    BF_MAP_DEQUANTIZE,
    BF_MAP_SNAP,
    BF_MAP_ADD_CODES,
    BF_MAP_ADD_REALS,
    BF_MAP_SHUFFLE_CODES, /* y is the source of each output of a run, negative for padding */
    BF_MAP_SHUFFLE_REALS,
};

typedef struct {
    int operation, count;
    int in_count, out_count; /* of a shuffle's run */
    int zero;
    float scale, y_scale, offset; /* a shuffle pads with `offset` */
    float low, high;
} bf_map_args;

typedef struct {
    int first, depth, pitch;
} bf_factor_args;

/* What a sweep does with each row and its carry. */
enum { BF_VISIT_SUBTRACT, BF_VISIT_DIVIDE_AND_SUBTRACT, BF_VISIT_ROUND, BF_VISIT_PROJECT };

typedef struct {
    int first, end; /* rows */
    int matrix_pitch, columns, pitch, grid_pitch;
    int channels, weight_pitch; /* column j has the weights of channel j % channels */
    int before, after;          /* the rows that a carry sums over */
    int visit;
} bf_sweep_args;

#endif
