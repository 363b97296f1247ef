#include <stdio.h>
#include <string.h>

#include "worker/kernels/sets.h"

#if defined(__aarch64__)
#include <sys/auxv.h>
#endif

enum { MOST_SETS = 3 };

static size_t list_sets(const bf_kernels *sets[MOST_SETS])
{
    size_t count = 0;
    const bf_kernels *scalar = &bf_kernels_scalar;
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
            __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
            __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("bmi"))
            sets[count++] = &bf_kernels_avx512;
        sets[count++] = &bf_kernels_avx2;
        scalar = &bf_kernels_scalar_fma;
    }
#elif defined(__aarch64__)
    if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP)
        sets[count++] = &bf_kernels_neon;
#endif
    sets[count++] = scalar;
    return count;
}

const bf_kernels *bf_kernels_at(size_t index)
{
    const bf_kernels *sets[MOST_SETS];
    return index < list_sets(sets) ? sets[index] : NULL;
}

bf_status bf_kernels_select(const char *isa, const bf_kernels **out, bf_error *err)
{
    const bf_kernels *sets[MOST_SETS];
    size_t count = list_sets(sets), length = 0;
    char names[64];
    for (size_t i = 0; i < count; i++) {
        if (!isa || strcmp(isa, sets[i]->name) == 0) {
            *out = sets[i];
            return BF_OK;
        }
        length += (size_t)snprintf(names + length, sizeof names - length, "%s%s", i ? ", " : "",
                                   sets[i]->name);
    }
    return BF_FAIL(err, BF_BAD_INPUT,
                   "--isa %s is not an instruction set of this processor; choose from: %s", isa,
                   names);
}
