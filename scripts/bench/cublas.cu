/* Times cuBLAS's plain float32 product, without tensor cores, as device.c times bitfront's. The
 * arguments are rows, columns and depth, for any number of shapes. Prints GFLOP/s for each. */
#include <cublas_v2.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_ELEMENTS = 4608 * 4608 };
static const float least_milliseconds = 300, one = 1;

static void check(int status)
{
    if (status == 0)
        return;
    fprintf(stderr, "CUDA or cuBLAS failed with status %d\n", status);
    exit(EXIT_FAILURE);
}

static double rate(cublasHandle_t cublas, int rows, int columns, int depth, float *in, float *out)
{
    cudaEvent_t start, end;
    check(cudaEventCreate(&start));
    check(cudaEventCreate(&end));
    for (int launches = 1;; launches *= 2) {
        float milliseconds;
        check(cudaEventRecord(start));
        for (int i = 0; i < launches; i++)
            check(cublasSgemm(cublas, CUBLAS_OP_N, CUBLAS_OP_N, columns, rows, depth, &one, in,
                              columns, in, depth, &one, out, columns));
        check(cudaEventRecord(end));
        check(cudaEventSynchronize(end));
        check(cudaEventElapsedTime(&milliseconds, start, end));
        if (launches > 1 && milliseconds >= least_milliseconds)
            return 2e-6 * launches * rows * columns * depth / milliseconds;
    }
}

int main(int argc, char **argv)
{
    static float values[MOST_ELEMENTS];
    for (int i = 0; i < MOST_ELEMENTS; i++)
        values[i] = (float)drand48() - 0.5F;
    cublasHandle_t cublas;
    float *in, *out;
    check(cublasCreate(&cublas));
    check(cudaMalloc(&in, sizeof values));
    check(cudaMalloc(&out, sizeof values));
    check(cudaMemcpy(in, values, sizeof values, cudaMemcpyHostToDevice));
    for (int i = 1; i + 2 < argc; i += 3) {
        check(cudaMemset(out, 0, sizeof values));
        printf("%.1f\n",
               rate(cublas, atoi(argv[i]), atoi(argv[i + 1]), atoi(argv[i + 2]), in, out));
    }
    return EXIT_SUCCESS;
}
