/* Checks the set named by the argument against the scalar one, and prints a digest of each kernel's
 * outputs. `make test-neon` runs it for Arm and for the host, and the two must print the same. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/unit/worker/kernels/trials.h"
#include "worker/kernels/sets.h"

enum { SEEDS = 500 };

int main(int argc, char **argv)
{
    const bf_kernels *set;
    bf_error err;
    if (bf_kernels_select(argc > 1 ? argv[1] : NULL, &set, &err) != BF_OK) {
        fprintf(stderr, "%s\n", err.message);
        return EXIT_FAILURE;
    }
    for (size_t i = 0; i < BF_TRIAL_KINDS; i++) {
        const bf_trial_kind *kind = &bf_trial_kinds[i];
        uint64_t total = 0;
        for (uint64_t seed = 0; seed < SEEDS; seed++) {
            uint64_t digest = bf_trial_run(kind, set, seed);
            if (digest != bf_trial_run(kind, &bf_kernels_scalar, seed)) {
                fprintf(stderr, "%s: %s differs from scalar at seed %" PRIu64 "\n", set->name,
                        kind->name, seed);
                return EXIT_FAILURE;
            }
            total = total * 31 + digest;
        }
        printf("%016" PRIx64 " %s\n", total, kind->name);
    }
    return EXIT_SUCCESS;
}
