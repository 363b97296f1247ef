/* Every set gives its functions the same names, so one initialiser serves them all. */
#ifndef BF_TABLE_H
#define BF_TABLE_H

#include "worker/kernels/portable/reductions.h"

#define KERNEL_TABLE(isa)                                                                          \
    .gemm_f32 = gemm_f32, .gemm_u8 = gemm_u8, .gemm_groups = gemm_groups,                          \
    .depthwise_f32 = depthwise_f32, .pack_depthwise = pack_depthwise,                              \
    .depthwise_u8 = depthwise_u8, .max_pool_f32 = max_pool_f32, .max_pool_u8 = max_pool_u8,        \
    .quantize = quantize, .dequantize = dequantize, .snap = snap, .add_codes = add_codes,          \
    .unary = {[BF_EXP] = unary_exp,   [BF_LOG] = unary_log,         [BF_SQRT] = unary_sqrt,        \
              [BF_TANH] = unary_tanh, [BF_SIGMOID] = unary_sigmoid, [BF_ERF] = unary_erf,          \
              [BF_SIN] = unary_sin,   [BF_COS] = unary_cos},                                       \
    .binary = {[BF_ADD] = binary_add, [BF_SUB] = binary_sub,     [BF_MUL] = binary_mul,            \
               [BF_DIV] = binary_div, [BF_LEAST] = binary_least, [BF_GREATEST] = binary_greatest}, \
    .clamp = clamp, .add_scaled = add_scaled, .sum = sum, .dot = dot,                              \
    .squared_distance = squared_distance, .largest = largest, .extent = extent,                    \
    .histogram = histogram, .round_row = round_row, .relax = relax, .transpose = transpose,        \
    .interleave = interleave, .name = (isa)

#endif
