/* A search in progress, and its stages in the order they run. */
#ifndef BF_SEARCH_STATE_H
#define BF_SEARCH_STATE_H

#include "coordinator/search/outlook.h"
#include "coordinator/search/search.h"
#include "worker/jobs/specs.h"

/* Shards in the store. */
typedef struct {
    int shard_count;
    bf_hash *shards;
    int *sizes; /* samples in each */
} bf_samples;

/* One site in one format. */
typedef struct {
    bf_grid grid;       /* activations */
    bf_rounded rounded; /* weights; `loss` is set for activations too */
} bf_choice;

typedef struct {
    bf_choice at[BF_FORMAT_SLOTS];
} bf_site_choices;

typedef struct bf_candidate {
    bf_point point;
    bf_usage usage;
    double *tally; /* of what it has been measured on */
    bf_score score;
    bool refit;
    bool chosen; /* as the best within some goal */
} bf_candidate;

typedef struct {
    int count;
    bf_candidate **items;
} bf_candidates;

/* The model with its channels evened out. It owns both, or they are NULL. */
typedef struct {
    bf_graph *portable;
    bf_net *net;
} bf_equalised;

typedef struct bf_scout bf_scout;

typedef struct {
    const bf_search_inputs *in;
    const bf_search_options *options;
    const bf_net *net; /* the inputs', until it is equalised */
    bf_equalised equalised;
    bool on_trial;      /* it only measures a strength of equalisation, and nothing of it is kept */
    double trial_error; /* what it measures then */
    bf_scout *scouts;   /* a list of those that it has sent */
    bf_scout *as_scout; /* NULL unless it is one */
    bool guesses;       /* it is a scout whose jobs may be wasted */
    bf_arena *arena;
    bf_error *err;
    bf_net_hashes net_hashes;
    int64_t weights;
    int64_t macs;    /* for one sample */
    double elements; /* that one sample's operators put out */
    bf_outlook outlook;
    bf_metric guide; /* steers the search */
    bf_space space;  /* the net's, with what calibration and rounding add */
    /* Rounding and refit are fitted to the first, every choice is made on the second, and only the
     * third is reported. */
    bf_samples fitting, checking, validation;
    bf_hash validation_sum; /* of those samples' hashes, so that their order does not matter */
    bf_site_choices *sites;
    bf_costs *costs;
    int goal_count;
    bf_usage *goals; /* budgets spread over the frontier, the most wanted first */
    bool cut_short;  /* by the time limit */
} bf_searching;

typedef bf_status bf_search_stage(bf_searching *s);

static inline const bf_graph *bf_search_portable(const bf_searching *s)
{
    return s->equalised.portable ? s->equalised.portable : s->in->portable;
}

static inline bool bf_search_limits_stored_size(const bf_searching *s)
{
    return s->options->budgets.of[BF_STORED_SIZE] != BF_UNLIMITED;
}

/* search.c: the first forgets all that was known of the sites. */
bf_status bf_search_take_net(bf_searching *s, const bf_net *net);
bf_status bf_search_store_net(bf_searching *s);

/* samples.c: calls `with_fitting` once those samples are stored, and before it reads the others. */
bf_status bf_samples_split(bf_searching *s, bf_search_stage *with_fitting);
bf_hash bf_samples_yardstick(const bf_searching *s);
size_t bf_samples_count(const bf_samples *samples);
bf_samples bf_samples_slice(const bf_samples *samples, int first_shard, int end_shard);
bf_subject bf_samples_subject(const bf_searching *s, const bf_samples *samples);

/* The fewest first shards that hold at least so many samples. */
bf_samples bf_samples_head(const bf_samples *samples, size_t count);

/* asking.c: jobs are gathered in a list that starts as {0}. */
typedef struct {
    size_t count;
    bf_job *jobs;
    struct bf_supply *supply; /* whose blobs they read, and its supply's; may be NULL */
} bf_jobs;

/* Jobs whose results are the hashes of interim blobs. */
typedef struct bf_supply {
    const char *stage;
    bf_jobs jobs;
    bool at_hand; /* the blobs are known to be in the store */
} bf_supply;

/* When `share` of the time that is left will have passed; 0 without a time limit or a share. */
double bf_search_deadline(const bf_searching *s, double share);

/* Whether that has come, in which case the search counts as cut short. */
bool bf_search_is_late(bf_searching *s, double deadline);

/* Takes over the contents of `spec`. */
bf_status bf_jobs_add(bf_searching *s, bf_jobs *jobs, bf_buffer *spec, const char *format, ...)
    BF_PRINTF(4, 5);

/* Sets the work of the job that was added last. */
void bf_jobs_weigh(bf_jobs *jobs, double work);

typedef bf_status bf_collector(void *user, size_t job, bf_span result, bf_error *err);
bf_collector bf_jobs_ignore;

/* The jobs may use `share` of the time that is left; with a share of 0 they are waited for. If any
 * has yet to run, blobs of their supply that an earlier search dropped are first made again. */
bf_status bf_jobs_run(bf_searching *s, const char *stage, const bf_jobs *jobs, double share,
                      bf_collector *collect, void *user);

/* For jobs that are done. BF_STOPPED if the store lacks a result. */
bf_status bf_jobs_collect(const bf_searching *s, const bf_jobs *jobs, bf_collector *collect,
                          void *user);

/* Has each job collected as soon as it is done, in any order, while later batches are waited for.
 * That serves to foresee more, so a failure is left for the search itself to meet. */
bf_status bf_jobs_follow(bf_searching *s, const bf_jobs *jobs, bf_collector *collect, void *user);

/* Whether the store has all the blobs that a supply's result names. */
bool bf_supply_is_whole(const bf_searching *s, bf_span result);

/* False under a time limit, since each stage has its own share of the time. */
bool bf_search_looks_ahead(const bf_searching *s);

/* Whether it also spends memory and idle threads on guesses, to keep many cores busy. */
bool bf_search_hurries(const bf_searching *s);

/* Whether the model's jobs are so short and light that running them early can do little harm. */
bool bf_search_is_small(const bf_searching *s);

/* Has jobs that a later stage is sure to ask for, or that a scout guesses, run whenever threads are
 * idle. */
bf_status bf_jobs_foresee(bf_searching *s, const bf_jobs *jobs);

/* Runs a supply's jobs. */
bf_status bf_supply_run(bf_searching *s, bf_supply *supply, double share, bf_collector *collect,
                        void *user);

/* scouts.c: a scout is a silent copy of the search, with an arena of its own. It first takes the
 * net, so as to share nothing that it changes: as it is, or through `set_up` unless that is NULL.
 * Its stages end with NULL, and each must bear being started again. */
typedef bf_status bf_scout_set_up(const void *user, const bf_net *net, bf_searching *scout);
bf_status bf_scout_send(bf_searching *s, bf_need need, bf_scout_set_up *set_up, const void *user,
                        bf_search_stage *const *stages);

/* Waits for the scout that was sent last. *out is its copy of the search, which lasts until
 * bf_search_forget_foreseen; or NULL if one of its stages failed. */
bf_status bf_scout_join(bf_searching *s, const char *stage, const bf_searching **out);

/* What bf_jobs_run does in a scout. */
bf_status bf_scout_ask(bf_searching *own, const bf_jobs *jobs, bf_collector *collect, void *user);

/* Ends the scouts, and what was foreseen with at most that need. */
void bf_search_forget_foreseen(bf_searching *s, bf_need most);

/* effort.c: the work of running on so many samples, and of one point's refit. The forecast comes
 * first. */
void bf_effort_forecast(bf_searching *s);
double bf_effort_float(const bf_searching *s, size_t samples);
double bf_effort_calibration(const bf_searching *s, size_t samples);
double bf_effort_measuring(const bf_searching *s, double points, size_t samples);
double bf_effort_refit(const bf_searching *s);

/* rounding.c: the work of rounding in every format, and of fitting every layer in one. */
double bf_search_rounding_work(const bf_searching *s);
double bf_search_fitting_work(const bf_searching *s);

/* evidence.c: how many of the checking samples the sensitivities are measured on. */
size_t bf_search_weighing_samples(const bf_searching *s);

/* By what factor two errors on the checking samples may differ by chance, where those hold only a
 * few hundred output values; else 1. */
double bf_search_doubt(const bf_searching *s);

/* The metric to steer by, once the samples are split. */
bf_metric bf_search_guide(const bf_searching *s);

/* Where kl rests on a few samples, removes the points that beat `best` there although their summed
 * sensitivities are clearly greater. */
void bf_search_drop_lucky(const bf_searching *s, const bf_candidate *best, bf_candidates *frontier);

/* tracing.c */
typedef struct {
    bf_supply supply;
    bf_hash index; /* what a spec takes as its trace */
    bool complete; /* unless time ran out */
} bf_trace;

/* `layers` says which of the net's are wanted. */
bf_status bf_search_trace(bf_searching *s, bf_trace_kind kind, const bool *layers, double share,
                          bf_trace *out);
bf_status bf_search_foresee_trace(bf_searching *s, bf_trace_kind kind, const bool *layers);

/* candidates.c */
bf_status bf_candidate_create(bf_searching *s, const uint8_t *plan, bf_candidate **out);

/* One that is only measured, and so can leave its grids and weights in the search's `sites`. There
 * are as many of these as sites, or more, so whole ones would grow with the square of the model. */
bf_status bf_candidate_create_trial(bf_searching *s, const uint8_t *plan, bf_candidate **out);

/* Gives `point` the search's grids and weights for a plan. */
void bf_search_fill_point(const bf_searching *s, const uint8_t *plan, bf_point *point);

bf_status bf_candidates_add(bf_searching *s, bf_candidates *list, bf_candidate *candidate);

/* Does nothing if the list has the plan. */
bf_status bf_candidates_add_plan(bf_searching *s, bf_candidates *list, const uint8_t *plan);

/* Whether `a` costs no more than `b` in any figure, and has `margin` times less error. */
bool bf_candidate_covers(const bf_searching *s, const bf_candidate *a, const bf_candidate *b,
                         double margin);

/* Removes those that another matches in every figure and beats in error by `margin` times, except
 * the chosen if `spare_chosen`. Of equals the first stays. The stored size counts only where it has
 * a budget. */
void bf_candidates_prune(const bf_searching *s, bf_candidates *list, double margin,
                         bool spare_chosen);

/* measuring.c: adds the samples to each candidate's tally and updates its score. If time runs out
 * (`share` as in bf_jobs_run) none is changed and *done is false; `done` may be NULL. */
bf_status bf_candidates_measure(bf_searching *s, const char *stage, const bf_candidates *list,
                                const bf_samples *samples, bf_metric metric, double share,
                                bool *done);
/* The same for several lists in one batch, so that no core waits between them. Their jobs start in
 * order, and each list is done or not by itself. */
bf_status bf_candidates_measure_lists(bf_searching *s, const char *stage,
                                      const bf_candidates *lists, int count,
                                      const bf_samples *samples, bf_metric metric, double share,
                                      bool *done);
/* As bf_dispatch_foresee, for one of those lists. */
bf_status bf_candidates_foresee(bf_searching *s, const char *stage, const bf_candidates *list,
                                const bf_samples *samples, bf_metric metric, bf_need need);

/* Whether a refitted candidate's jobs are the same in any list. */
bool bf_search_measures_refits_apart(const bf_searching *s);

/* reuse.c */
typedef struct {
    const bf_subject *subject;
    const bf_round_request *requests;
    int count;
    bf_span spec;
} bf_rounding_job;

/* Stores the job's result if other jobs have rounded all its weights in all its formats. */
bf_status bf_rounding_recall(const bf_searching *s, const bf_rounding_job *job);
bf_status bf_rounding_remember(const bf_searching *s, const bf_rounding_job *job, bf_span result);

#define BF_EQUALISING_STAGE "equalising channels"
#define BF_VALIDATING_STAGE "validating"

/* May replace the net. */
bf_status bf_search_equalise(bf_searching *s);
void bf_equalised_clear(bf_equalised *model);

bf_status bf_search_calibrate(bf_searching *s);
bf_status bf_search_round(bf_searching *s);

/* As bf_jobs_foresee, for what that needs of the float model. */
bf_status bf_search_foresee_rounding(bf_searching *s);

/* For a scout: the same, and then the covariances. Neither needs calibration. */
bf_status bf_search_survey(bf_searching *s);

/* Says which layers are rounded or refitted in a weaker way than their method promises. */
void bf_search_name_weaker_methods(const bf_searching *s);

/* sizes.c: where the stored size depends on the codes or the exporter, these replace its estimates.
 */
bf_status bf_search_size_formats(bf_searching *s);
bf_status bf_candidate_size(bf_searching *s, bf_candidate *candidate);

/* Drops the candidates that then exceed the budget, but leaves at least one. */
bf_status bf_candidates_size(bf_searching *s, bf_candidates *list);

/* What keeps a refit of the candidate within the budget. */
bf_size_limit bf_candidate_size_limit(const bf_searching *s, const bf_candidate *candidate);

/* Rules out the widths that overflow an accumulator. */
bf_status bf_search_limit_accumulators(bf_searching *s);
bf_status bf_search_weigh_sites(bf_searching *s);

/* Plans of uniform widths, whatever the budgets. */
bf_status bf_search_baselines(bf_searching *s, bf_candidates *out);

/* As bf_jobs_foresee, for their validation. */
bf_status bf_search_foresee_baselines(bf_searching *s);

/* Sets the goals, and lists plans within the budgets with their predicted errors. */
bf_status bf_search_propose(bf_searching *s, bf_candidates *out);

/* widest.c: replaces *best by its plan with all that has no budget at its widest, which joins
 * `field`. If the field was `raced`, it too is measured on the checking samples. */
bf_status bf_search_widen(bf_searching *s, bf_candidates *field, bool raced, bf_candidate **best);

/* Removes the points that would drop that plan, unless one of them beats it by more than noise. */
void bf_search_spare_widest(const bf_searching *s, const bf_candidate *widest,
                            bf_candidates *frontier);

/* Replaces chosen candidates by their refitted versions where those are better. */
bf_status bf_search_refit(bf_searching *s, bf_candidates *chosen);

/* As bf_jobs_foresee, for what that needs of the float model. */
bf_status bf_search_foresee_refit(bf_searching *s);

/* validating.c: sets the result's points and baselines. */
bf_status bf_search_conclude(bf_searching *s, const bf_candidates *chosen,
                             const bf_candidates *field, bf_search_result *out);

/* As bf_jobs_foresee, for the plans that it will validate however the chosen are refitted. */
bf_status bf_search_foresee_cheaper(bf_searching *s, const bf_candidates *chosen,
                                    const bf_candidates *field);

/* budgets.c: bf_search_check_budgets for a space that the search has changed. */
bf_status bf_search_check_space(const bf_net *net, const bf_space *space, const bf_usage *budgets,
                                bf_error *err);

#endif
