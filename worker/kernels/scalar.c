#include "worker/kernels/portable/reference.h"

const bf_kernels bf_kernels_scalar = {KERNEL_TABLE("scalar")};
