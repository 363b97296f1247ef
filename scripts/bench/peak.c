#include "scripts/bench/peak.h"

#include <math.h>
#include <string.h>
#include <time.h>

#include "common/base/util.h"

static double cpu_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

double bf_best_time(void (*work)(void *context), void *context, double budget)
{
    /* Long against reading the clock, and short against the scheduler's slices. */
    const double shortest_batch = 2e-4;
    double best = INFINITY, end = cpu_seconds() + budget;
    for (size_t calls = 1, batches = 0; batches < 3 || cpu_seconds() < end;) {
        double start = cpu_seconds();
        for (size_t i = 0; i < calls; i++)
            work(context);
        double taken = cpu_seconds() - start;
        if (taken < shortest_batch) {
            calls *= 2;
            continue;
        }
        best = fmin(best, taken / (double)calls);
        batches++;
    }
    return best;
}

enum { TURNS = 20000, CHAINS = 12 };

/* A loop of CHAINS independent sums in registers \i, whose operands are registers 12 to 14. It is
 * assembly so that no compiler can add to it or take from it. */
#define PEAK_LOOP(name, body)                                                                      \
    static void name(void *unused)                                                                 \
    {                                                                                              \
        (void)unused;                                                                              \
        size_t turns = TURNS;                                                                      \
        __asm__ volatile(".irp i,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14\n" CLEAR "\n.endr\n"           \
                         "1:\n.irp i,0,1,2,3,4,5,6,7,8,9,10,11\n" body "\n.endr\n" REPEAT          \
                         : "+r"(turns)                                                             \
                         :                                                                         \
                         : "cc", V(0), V(1), V(2), V(3), V(4), V(5), V(6), V(7), V(8), V(9),       \
                           V(10), V(11), V(12), V(13), V(14), V(15));                              \
    }

#if defined(__x86_64__)
#define V(n) "xmm" #n
#define CLEAR "vpxor %%xmm\\i, %%xmm\\i, %%xmm\\i"
#define REPEAT "dec %0\njnz 1b\nvzeroupper"
PEAK_LOOP(avx512_int8, "vpdpbusd %%zmm12, %%zmm13, %%zmm\\i")
PEAK_LOOP(avx512_real, "vfmadd231ps %%zmm12, %%zmm13, %%zmm\\i")
PEAK_LOOP(avx2_int8, "vpmaddubsw %%ymm12, %%ymm13, %%ymm15\nvpmaddwd %%ymm14, %%ymm15, %%ymm15\n"
                     "vpaddd %%ymm15, %%ymm\\i, %%ymm\\i")
PEAK_LOOP(avx2_real, "vfmadd231ps %%ymm12, %%ymm13, %%ymm\\i")
#elif defined(__aarch64__)
#define V(n) "v" #n
#define CLEAR "movi v\\i\\().4s, 0"
#define REPEAT "subs %0, %0, 1\nb.ne 1b"
/* sdot vi.4s, v12.16b, v13.16b, which the assembler of a baseline build refuses by name */
PEAK_LOOP(neon_int8, ".inst 0x4e8d9580 + \\i")
PEAK_LOOP(neon_real, "fmla v\\i\\().4s, v12.4s, v13.4s")
#endif

static const struct {
    const char *name;
    double lanes;
    void (*int8)(void *), (*real)(void *);
} loops[] = {
#if defined(__x86_64__)
    {"avx512", 16, avx512_int8, avx512_real},
    {"avx2", 8, avx2_int8, avx2_real},
#elif defined(__aarch64__)
    {"neon", 4, neon_int8, neon_real},
#endif
    {"scalar", 0, NULL, NULL},
};

bf_peak bf_peak_measure(const bf_kernels *kernels)
{
    for (size_t i = 0; i < BF_COUNT(loops); i++) {
        double sums = loops[i].lanes * TURNS * CHAINS;
        if (loops[i].int8 && strcmp(loops[i].name, kernels->name) == 0)
            return (bf_peak){.int8 = BF_QUAD * sums / bf_best_time(loops[i].int8, NULL, 0.05),
                             .real = sums / bf_best_time(loops[i].real, NULL, 0.05)};
    }
    return (bf_peak){0};
}
