#include "worker/engine/ops/family.h"

const bf_op bf_ops_reduce[] = {{0}};
