#include <assert.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/cli/cli.h"
#include "common/wire/message.h"
#include "coordinator/cli/arguments.h"
#include "coordinator/cli/commands.h"
#include "coordinator/cli/selection.h"
#include "coordinator/cli/summary.h"
#include "coordinator/report/report.h"
#include "coordinator/run/searching.h"
#include "worker/device/options.h"

enum { SUMMARY_ROWS = 12, MAX_POINTS = 10000 };

typedef struct {
    bf_data_args data;
    bf_budget_args budgets;
    bf_place_options space;
    bf_search_request request;
    int metric;
    double time_limit;
} search_args;

static bf_status check_cluster(const bf_search_request *request, bf_error *err)
{
    bf_dispatch_options cluster = {.threads = request->threads,
                                   .listen = request->listen,
                                   .secret_file = request->secret_file,
                                   .lease_seconds = request->lease_seconds};
    return bf_dispatch_check(&cluster, err);
}

static void mention_folder(const char *folder, const bf_log *log)
{
    const char *extension = strrchr(folder, '.');
    if (extension && strcmp(extension, ".onnx") == 0)
        bf_log_say(log, BF_LOG_NOTE,
                   "%s will be a folder, not a model; 'bitfront export' writes models from it",
                   folder);
}

static bf_status search(const search_args *args, const bf_call *call, bf_workload *workload,
                        bf_run *run, bf_error *err)
{
    bf_search_request request = args->request;
    request.options.metric = (bf_metric)args->metric;
    if (args->time_limit > 0)
        request.options.deadline = bf_clock_now() + args->time_limit;
    BF_TRY(check_cluster(&request, err));
    bf_error stopped;
    bf_error_format(&stopped,
                    "interrupted; finished work is kept in %s, and the same command resumes it",
                    request.folder);
    bf_cli_hasten_signals(stopped.message);
    BF_TRY(bf_workload_load(workload, call->operand, call->isa, call->log, err));
    BF_TRY(bf_workload_open_device(workload, &request, err));
    BF_TRY(bf_workload_open_data(workload, &args->data, err));
    bf_place_options space = args->space;
    space.by_stored_size = args->budgets.of[BF_STORED_SIZE].kind != BF_AMOUNT_NONE;
    space.may_have_device = workload->device || request.listen;
    workload->measures = true;
    BF_TRY(bf_workload_place(workload, &space, err));
    BF_TRY(
        bf_budgets_resolve(&args->budgets, &workload->net->space, &request.options.budgets, err));
    mention_folder(request.folder, call->log);
    bf_status status = bf_workload_search(workload, &request, run, err);
    if (status == BF_STOPPED)
        *err = stopped;
    BF_TRY(status);
    const char *report = bf_run_path(run, BF_REPORT_FILE);
    if (!report)
        return BF_NO_MEMORY(err);
    BF_TRY(bf_report_write(run, report, err));
    bf_selection_review(run, call->log);
    BF_TRY(bf_summary_write(run, SUMMARY_ROWS, call, err));
    bf_buffer_printf(call->out, "or compare the points in a browser: ");
    bf_text_printable(call->out, report);
    bf_buffer_printf(call->out, "\n");
    return BF_OK;
}

static bf_status run_search(const void *args, const bf_call *call, bf_error *err)
{
    bf_workload workload = {0};
    bf_run run = {0};
    bf_status status = search(args, call, &workload, &run, err);
    bf_run_close(&run);
    bf_workload_close(&workload);
    return status;
}

#define ARG(field) offsetof(search_args, field)

static const bf_option own_options[] = {
    {"data", "PATH", bf_parse_text, ARG(data.path), .required = true, .help = BF_DATA_HELP},
    {"output", "RUN", bf_parse_text, ARG(request.folder), .letter = 'o',
     .help = "the run's folder (default: run); finished work in it is reused"},
    {0},
};

static_assert(BF_NMSE == 0 && BF_KL == 1 && BF_COSINE == 2 && BF_TOP1 == 3,
              "as --metric lists them");

static const bf_option effort_options[] = {
    {"points", "N", bf_parse_int, ARG(request.options.points), .low = 1, .high = MAX_POINTS,
     .help = "how many points to refit (default: 16)"},
    {"no-refit", NULL, NULL, ARG(request.options.no_refit),
     .help = "skip refitting: faster, and less accurate at narrow widths"},
    {"no-enumeration", NULL, NULL, ARG(request.options.no_enumeration),
     .help = "use the solver even where there are few enough plans to measure them all"},
    {"metric", "nmse|kl|cosine|top1", bf_parse_choice, ARG(metric),
     .help = "how outputs are compared with the float model's (default: nmse)"},
    {"compare", "NAME,...", bf_parse_text, ARG(data.compare), .help = BF_COMPARE_HELP},
    {"seed", "N", bf_parse_uint64, ARG(request.options.seed),
     .help = "chooses the samples that are used and held out (default: 0)"},
    {"time-limit", "TIME", bf_parse_duration, ARG(time_limit),
     .help = "end with the best validated frontier so far, as in 90s, 10m or 2h"},
    {0},
};

static const bf_option cluster_options[] = {
    {"threads", "N", bf_parse_int, ARG(request.threads), .low = 0, .high = BF_THREAD_LIMIT,
     .help = "local workers (default: the CPUs that this process may use; 0 with --listen: none)"},
    {"listen", "tcp://ADDRESS:PORT", bf_parse_text, ARG(request.listen),
     .help = "also give work to each bitfront-worker that connects here"},
    {"secret-file", "FILE", bf_parse_text, ARG(request.secret_file),
     .help = "the secret that those workers share, from 'bitfront keygen'"},
    {"lease", "TIME", bf_parse_duration, ARG(request.lease_seconds),
     .help = "how long such a worker may be silent before it counts as lost (default: 30s)"},
    {0},
};

static const bf_option_group groups[] = {
    {NULL, own_options, 0},
    {"Budgets", bf_budget_options, ARG(budgets)},
    {"Space", bf_space_options, ARG(space)},
    {"Effort", effort_options, 0},
    {"Data", bf_data_options, ARG(data)},
    {NULL, bf_validation_options, ARG(data)},
    {"Device", bf_device_options, ARG(request.device)},
    {"Cluster", cluster_options, 0},
    {0},
};

static const search_args defaults = {
    .request = {.folder = "run", .threads = -1, .options.points = BF_DEFAULT_POINTS},
};

const bf_command bf_search_command = {
    .name = "search",
    .operand = "MODEL",
    .summary = "measure a model's frontier of error against memory and bit operations",
    .description =
        "Chooses a width for every weight tensor and activation of a float ONNX model, and "
        "measures the best plans on samples that the search never saw. Budgets are hard limits: "
        "every point meets all of them. The same command resumes an interrupted search.",
    .example = "bitfront search model.onnx --data samples.npy -o run\n"
               "bitfront search model.onnx --data photos --scale 1/255 --weights-memory 3bit",
    .groups = groups,
    .size = sizeof(search_args),
    .defaults = &defaults,
    .run = run_search,
};
