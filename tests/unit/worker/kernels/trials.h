/* Seeded calls of every kernel, shared by the unit tests and the check of the Arm build. A trial
 * draws shapes and values from its seed, and digests all that the kernel could have written. Each
 * array ends at an unmapped page, so reading or writing past it crashes. */
#ifndef BF_TRIALS_H
#define BF_TRIALS_H

#include "common/base/random.h"
#include "worker/kernels/kernels.h"

typedef struct {
    const bf_kernels *kernels;
    bf_random random;
    uint64_t seed, digest;
    size_t arrays;
} bf_trial;

typedef struct {
    const char *name;
    void (*run)(bf_trial *trial);
    bool approximate; /* its formula does not fix every bit */
} bf_trial_kind;

#if defined(__SANITIZE_ADDRESS__)
enum { BF_TRIAL_SEEDS = 200 };
#else
enum { BF_TRIAL_SEEDS = 1500 };
#endif

enum { BF_TRIAL_KINDS = 18 };
extern const bf_trial_kind bf_trial_kinds[BF_TRIAL_KINDS];

/* product_trials.c */
void bf_try_gemm_f32(bf_trial *t);
void bf_try_gemm_u8(bf_trial *t);
void bf_try_gemm_groups(bf_trial *t);
void bf_try_convolve_3x3(bf_trial *t);
void bf_try_sparse_f32(bf_trial *t);
void bf_try_sparse_u8(bf_trial *t);

/* All NaNs digest alike. */
uint64_t bf_trial_run(const bf_trial_kind *kind, const bf_kernels *kernels, uint64_t seed);

#endif
