/* A job is a pure function from its spec, and the blobs that the spec names, to a result and new
 * blobs. Only this directory and the search know what is inside specs and results. */
#ifndef BF_JOB_H
#define BF_JOB_H

#include "common/base/thread_pool.h"
#include "common/wire/blobs.h"
#include "worker/device/device.h"
#include "worker/kernels/kernels.h"

/* Raise this whenever a job's result changes for the same spec. Every spec starts with it, so
 * stored results of another version are not reused, and peers compare it. golden.json pins this
 * version's results; `make pin-golden` rewrites it. */
enum { BF_JOB_VERSION = 13 };

typedef struct {
    const bf_kernels *kernels;
    bf_blobs blobs;
    struct bf_net_cache *nets; /* shared with other runners, which it must outlast; may be NULL */
    bool (*cancelled)(void *user);               /* polled often; may be NULL */
    void (*report)(void *user, double fraction); /* of a long job that is done; may be NULL */
    void *user;
    bf_parallel *parallel;      /* of the thread that runs the jobs; may be NULL */
    const char *scratch_folder; /* for unnamed temporary files; NULL for the system's */
    bf_device *device;          /* NULL for the CPU alone; it must outlast `nets` */
} bf_job_env;

/* Runs jobs on one thread, and keeps what the next job is likely to need. */
typedef struct bf_runner bf_runner;

/* Copies `env`. The caller owns *out. */
bf_status bf_runner_create(const bf_job_env *env, bf_runner **out, bf_error *err);
void bf_runner_free(bf_runner *runner);

/* Appends the result. BF_STOPPED when cancelled. */
bf_status bf_runner_run(bf_runner *runner, bf_span spec, bf_buffer *result, bf_error *err);

/* What a job's result is stored under: a hash of all in its spec that can change the result. */
bf_hash bf_job_key(bf_span spec);

/* Writes the spec of a job that needs no blobs, takes microseconds, and hashes what each family of
 * kernels makes of seeded inputs. A worker that gets another result cannot be trusted. */
void bf_probe_spec(uint64_t seed, bf_buffer *spec);

#endif
