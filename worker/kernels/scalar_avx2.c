/* The scalar source again, for x86 processors on which fmaf and rintf are instructions. The
 * baseline build calls the C library for each, which is too slow for whole searches. */
#include "worker/kernels/portable/reference.h"

const bf_kernels bf_kernels_scalar_fma = {KERNEL_TABLE("scalar")};
