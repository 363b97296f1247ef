/* The groups of options that several commands share. */
#ifndef BF_ARGUMENTS_H
#define BF_ARGUMENTS_H

#include "common/cli/values.h"
#include "coordinator/data/data.h"
#include "coordinator/prepare/place.h"

#define BF_DATA_HELP                                                                               \
    "the samples: an .npy, an .npz keyed by input name, or a folder of those or of images"

typedef struct {
    const char *path; /* each command has its own row for --data */
    const char *labels;
    const char *validate, *validate_labels;
    int samples; /* 0 for all */
    bf_preprocessing preprocessing;
} bf_data_args;

typedef struct {
    bf_amount of[BF_FIGURE_COUNT];
} bf_budget_args;

extern const bf_option bf_data_options[];       /* bf_data_args: labels, count and preprocessing */
extern const bf_option bf_validation_options[]; /* bf_data_args */
extern const bf_option bf_budget_options[];     /* bf_budget_args, in the order of bf_figure */
extern const bf_option bf_space_options[];      /* bf_place_options */

/* The options that give this preprocessing, such as "--scale 1/255 --bgr"; "" for none. NULL when
 * memory runs out. */
const char *bf_preprocessing_words(const bf_preprocessing *preprocessing, bf_arena *arena);

bool bf_budgets_given(const bf_budget_args *args);

/* Percentages are of uniform W8A8, and everything is rounded down. */
bf_status bf_budgets_resolve(const bf_budget_args *args, const bf_space *space, bf_usage *out,
                             bf_error *err);

#endif
