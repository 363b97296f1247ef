/* What the kinds of job share. */
#ifndef BF_WORK_H
#define BF_WORK_H

#include "worker/engine/engine.h"
#include "worker/jobs/job.h"
#include "worker/jobs/references.h"
#include "worker/jobs/specs.h"

typedef enum {
    BF_JOB_PROBE,
    BF_JOB_CALIBRATE,
    BF_JOB_ROUND,
    BF_JOB_MEASURE,
    BF_JOB_REFIT,
    BF_JOB_TRACE,
    BF_JOB_SURVEY,
    BF_JOB_PEAKS,
    BF_JOB_KIND_COUNT
} bf_job_kind;

/* A job in progress. A probe has no subject, net or engine. */
typedef struct {
    const bf_job_env *env;
    bf_reader spec; /* what follows the subject */
    bf_subject subject;
    const bf_net *net;
    bf_engine *engine;
    bf_references *references; /* of that net */
    bf_device_queue *device;   /* NULL if this job runs on the CPU */
    bf_arena arena;            /* cleared when the job ends */
    bf_buffer *result;
    bf_error *err;
} bf_work;

/* In a spec, this is added to the subject's `float_weights`. */
enum { BF_MEASURE_ON_DEVICE = 8 };

/* Starts a spec. `subject` is NULL for a probe. */
void bf_work_spec(bf_job_kind kind, const bf_subject *subject, bf_buffer *spec);

/* Says how much of the job is done. */
void bf_work_report(const bf_work *work, double fraction);

/* BF_STOPPED once the job is cancelled, and BF_FAILED once its device has failed. */
bf_status bf_work_poll(const bf_work *work);

/* Makes a weight site's floats readable, or those of all for BF_NONE. */
bf_status bf_work_fetch(const bf_work *work, int site);

/* The float model as calibration sees it: with float16 weights if the net's resources say so. */
bf_status bf_work_bind_calibration(bf_work *work, bf_binding *out);

bf_status bf_probe_run(bf_work *work);
bf_status bf_peaks_run(bf_work *work);
bf_status bf_calibrate_run(bf_work *work);
bf_status bf_trace_run(bf_work *work);
bf_status bf_survey_run(bf_work *work);
bf_status bf_round_run(bf_work *work);
bf_status bf_measure_run(bf_work *work);
bf_status bf_refit_run(bf_work *work);

#endif
