#include "worker/engine/ops/family.h"

const bf_op bf_ops_resize[] = {{0}};
