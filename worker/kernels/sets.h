/* The sets of kernels, one for each source file here.
 *
 * portable/ holds plain C that every set includes and compiles for its own instructions, so all
 * give the same bits by construction. vector/ holds the products and window kernels, written once
 * over the few operations that each vector set defines before including them. */
#ifndef BF_SETS_H
#define BF_SETS_H

#include "worker/kernels/kernels.h"

/* Runs on any processor. */
extern const bf_kernels bf_kernels_scalar;

#if defined(__x86_64__)
extern const bf_kernels bf_kernels_avx512, bf_kernels_avx2, bf_kernels_scalar_fma;
#elif defined(__aarch64__)
extern const bf_kernels bf_kernels_neon;
#endif

/* For code that is only fast once its constant arguments are known. */
#define BF_INLINE static inline __attribute__((always_inline))

#endif
