#include "common/quant/metric.h"

const char *const bf_metric_names[BF_METRIC_COUNT] = {"nmse", "kl", "cosine", "top1"};
