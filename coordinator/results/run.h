/* A RUN folder as the commands see it: what it is of, its latest frontier, and every point that it
 * has ever listed. */
#ifndef BF_RUN_H
#define BF_RUN_H

#include "coordinator/results/records.h"
#include "coordinator/search/search.h"

#define BF_FRONTIER_FILE "frontier.json"
#define BF_REPORT_FILE "report.html"

/* Starts as {0}. It owns all that the functions below give out. */
typedef struct {
    bf_store *store;
    bf_run_identity subject;
    bool newly_claimed;
    bf_frontier frontier; /* of the latest finished search */
    bf_net *net;          /* the frontier's; its weights are fetched by bf_run_find */
    int earlier_count;
    struct bf_earlier_net *earlier; /* those of other searches, as far as they were needed */
    bf_graph *portable;
    bf_arena arena;
} bf_run;

/* A listed point, ready to run or export. */
typedef struct {
    bf_listed listed;
    bf_net *net;
    bf_point point;
} bf_run_point;

/* Opens a run for reading. One without a finished search is bad input. */
bf_status bf_run_open(const char *folder, bf_run *run, bf_error *err);

/* Opens a run for a search, creating it if need be. One of another model or other data is bad
 * input, and stays as it was. */
bf_status bf_run_claim(const char *folder, const bf_run_identity *subject, const bf_log *log,
                       bf_run *run, bf_error *err);

/* The same in two steps, for a folder that is not there yet, so that work can start before its
 * subject is known. The first leaves run->store NULL unless it made the folder. */
bf_status bf_run_create(const char *folder, bf_run *run, bf_error *err);
bf_status bf_run_set_subject(bf_run *run, const bf_run_identity *subject, bf_error *err);

/* Undoes a claim that created the run, so that a corrected model or data may have the folder. */
void bf_run_release(bf_run *run);

/* Needed after opening or claiming, even if that failed. */
void bf_run_close(bf_run *run);

/* The path of a file in the run's folder, or NULL when memory runs out. */
const char *bf_run_path(bf_run *run, const char *name);

typedef struct {
    const char *model_name;
    bf_hash portable; /* by bf_graph_save */
    const bf_net *net;
    bf_place_options space;
    const bf_search_options *options;
    int64_t label_count; /* for each validation sample */
    const bf_search_result *result;
} bf_finished_search;

/* Makes this search the run's latest, as bf_run_open would find it, and writes frontier.json. Then
 * frees the blobs that neither a listed point nor a later search's rounding needs. */
bf_status bf_run_record(bf_run *run, const bf_finished_search *search, bf_error *err);

/* The latest frontier without its budgets, and with the points of every search that had the same
 * metric, validation samples and compared outputs. Some may be dominated. */
bf_status bf_run_gather(bf_run *run, bf_frontier *out, bf_error *err);

/* `id` is any id that the run has listed, or the start of just one. The point is valid until the
 * next call. */
bf_status bf_run_find(bf_run *run, const char *id, bf_run_point *out, bf_error *err);

/* The graph that exports of this point decorate; valid until the next call. */
bf_status bf_run_portable(bf_run *run, const bf_listed *point, const bf_graph **out, bf_error *err);

#endif
