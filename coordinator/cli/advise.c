/* The advisor's collectors: the profile, the model, and a search where one is called for. */
#include "coordinator/advise/advise.h"

#include <errno.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "coordinator/cli/arguments.h"
#include "coordinator/cli/commands.h"
#include "coordinator/results/shell.h"
#include "coordinator/run/searching.h"

enum { MAX_THREADS = 4096, OPEN_FOLDERS = 8 };

typedef struct {
    bool categories[BF_CATEGORY_COUNT];
    bf_place_options space;
    bf_shape_args shapes;
    bf_data_args data;
    const char *folder;
    int threads;
    bool json;
} advise_args;

typedef struct {
    const advise_args *args;
    const bf_call *call;
    bool wanted[BF_CATEGORY_COUNT];
    bf_workload workload;
    bf_run run;
    char *temporary; /* the run's folder, where the user named none */
    bf_evidence evidence;
} advisor;

static bf_status choose_categories(advisor *a, bf_error *err)
{
    const advise_args *args = a->args;
    memcpy(a->wanted, args->categories, sizeof a->wanted);
    if (!memchr(a->wanted, true, sizeof a->wanted)) {
        a->wanted[BF_COMPATIBILITY] = a->wanted[BF_PERFORMANCE] = true;
        a->wanted[BF_OPTIMIZATION] = args->data.path != NULL;
    }
    if (a->wanted[BF_OPTIMIZATION] && !args->data.path)
        return BF_FAIL(err, BF_BAD_INPUT, "advice on optimization comes from a search; add --data");
    if (args->folder && !a->wanted[BF_OPTIMIZATION])
        return BF_FAIL(err, BF_BAD_INPUT,
                       "-o keeps the search behind advice on optimization, "
                       "which needs --data and that category");
    if (args->data.path && args->shapes.count)
        return BF_FAIL(err, BF_BAD_INPUT, "--data gives the shapes, so leave out --shape");
    return BF_OK;
}

/* A model that the engine cannot run still gets a verdict on each of its operators. */
static bf_status collect_model(advisor *a, bf_error *err)
{
    const advise_args *args = a->args;
    bf_workload *workload = &a->workload;
    bf_place_options space = args->space;
    space.any_operator = true;
    /* A search needs the model's identity. */
    BF_TRY((a->wanted[BF_OPTIMIZATION] ? bf_workload_load : bf_workload_skim)(
        workload, a->call->operand, a->call->isa, a->call->log, err));
    if (args->data.path)
        BF_TRY(bf_workload_open_data(workload, &args->data, err));
    bf_status status = args->data.path ? bf_workload_place(workload, &space, err)
                                       : bf_workload_place_shapes(workload, args->shapes.texts,
                                                                  args->shapes.count, &space, err);
    a->evidence.portable = workload->portable;
    a->evidence.net = workload->net;
    if (status != BF_BAD_INPUT || !workload->unrunnable ||
        !bf_support_engine_lacks_operator(workload->portable))
        return status;
    a->evidence.obstacle = bf_arena_printf(a->call->arena, "bitfront cannot run %s", err->message);
    return a->evidence.obstacle ? BF_OK : BF_NO_MEMORY(err);
}

static void add_path_option(bf_buffer *out, const char *option, const char *path)
{
    if (path) {
        bf_buffer_printf(out, " %s ", option);
        bf_shell_add_path(out, path);
    }
}

static bf_status describe_search(advisor *a, bf_error *err)
{
    const advise_args *args = a->args;
    const bf_place_options *space = &args->space;
    const char *preprocessing = bf_preprocessing_words(&args->data.preprocessing, a->call->arena);
    if (!preprocessing)
        return BF_NO_MEMORY(err);
    bf_buffer text = {0};
    bf_buffer_printf(&text, "bitfront search ");
    bf_shell_add_path(&text, a->call->operand);
    add_path_option(&text, "--data", args->data.path);
    add_path_option(&text, "--labels", args->data.labels);
    if (args->data.samples)
        bf_buffer_printf(&text, " --samples %d", args->data.samples);
    if (*preprocessing)
        bf_buffer_printf(&text, " %s", preprocessing);
    if (args->data.preprocessing.layout != BF_LAYOUT_AUTO)
        bf_buffer_printf(&text, " --layout %s",
                         args->data.preprocessing.layout == BF_LAYOUT_NCHW ? "nchw" : "nhwc");
    add_path_option(&text, "--target", space->target);
    add_path_option(&text, "--config", space->config);
    if (space->weight_bits)
        bf_buffer_printf(&text, " --weight-bits %s", bf_widths_format(space->weight_bits).text);
    if (space->activation_bits)
        bf_buffer_printf(&text, " --activation-bits %s",
                         bf_widths_format(space->activation_bits).text);
    if (space->weight_grid)
        bf_buffer_printf(&text, " --weight-grid %s", bf_grid_names[space->weight_grid]);
    if (space->max_accumulator_bits)
        bf_buffer_printf(&text, " --max-accumulator-bits %d", space->max_accumulator_bits);
    add_path_option(&text, "-o", args->folder ? args->folder : "run");
    a->evidence.search_command =
        text.failed ? NULL : bf_arena_printf(a->call->arena, "%s", bf_buffer_text(&text));
    bf_buffer_clear(&text);
    return a->evidence.search_command ? BF_OK : BF_NO_MEMORY(err);
}

static bf_status make_temporary_folder(advisor *a, bf_error *err)
{
    const char *parent = getenv("TMPDIR");
    char *path =
        bf_arena_printf(a->call->arena, "%s/bitfront-XXXXXX", parent && *parent ? parent : "/tmp");
    if (!path)
        return BF_NO_MEMORY(err);
    if (!mkdtemp(path))
        return BF_FAIL(err, BF_FAILED, "cannot make %s: %s; name a folder with -o", path,
                       strerror(errno));
    a->temporary = path;
    return BF_OK;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    (void)info, (void)kind, (void)place;
    return remove(path);
}

static bf_status collect_search(advisor *a, bf_error *err)
{
    if (!a->args->folder)
        BF_TRY(make_temporary_folder(a, err));
    bf_search_request request = {
        .folder = a->args->folder ? a->args->folder : a->temporary,
        .options = {.budgets = BF_NO_BUDGETS, .points = BF_DEFAULT_POINTS, .no_refit = true},
        .threads = a->args->threads};
    BF_TRY(bf_workload_search(&a->workload, &request, &a->run, err));
    a->evidence.run = &a->run;
    a->evidence.run_is_kept = !a->temporary;
    return describe_search(a, err);
}

/* A tail is no part of a search, so only the net's own operators can stand in the way. */
static bool can_search(const advisor *a, const bf_compatibility_facts *facts)
{
    for (int i = 0; i < facts->operator_count && !a->evidence.profile->host_fallback; i++)
        if (facts->operators[i].node != BF_NONE && !facts->operators[i].verdict.compatible &&
            !facts->operators[i].verdict.needs_floats)
            return false;
    return a->evidence.net != NULL;
}

static bf_status advise(advisor *a, bf_error *err)
{
    const bf_call *call = a->call;
    bf_findings findings = {.arena = call->arena};
    BF_TRY(choose_categories(a, err));
    BF_TRY(bf_profile_load(a->args->space.target, call->arena, &a->evidence.profile, err));
    BF_TRY(collect_model(a, err));
    BF_TRY(bf_compatibility_analyze(&a->evidence, &findings, err));
    if (a->wanted[BF_OPTIMIZATION] && can_search(a, &findings.compatibility))
        BF_TRY(collect_search(a, err));
    for (bf_category category = 0; category < BF_CATEGORY_COUNT; category++)
        if (a->wanted[category])
            BF_TRY(bf_advise(&a->evidence, category, &findings, err));
    if (a->args->json)
        bf_findings_write_json(&a->evidence, &findings, call->out);
    else
        bf_findings_write_text(&a->evidence, &findings, a->wanted, call->colour, call->out);
    return BF_OK;
}

static bf_status run_advise(const void *args, const bf_call *call, bf_error *err)
{
    advisor a = {.args = args, .call = call};
    bf_status status = advise(&a, err);
    bf_run_close(&a.run);
    bf_workload_close(&a.workload);
    if (a.temporary)
        nftw(a.temporary, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
    return status;
}

static bf_status parse_categories(const bf_option *option, const char *text, void *field,
                                  bf_error *err)
{
    (void)option;
    bool *categories = field;
    do {
        size_t length = strcspn(text, ",");
        bf_category found = 0;
        while (found < BF_CATEGORY_COUNT && (strlen(bf_category_names[found]) != length ||
                                             strncmp(bf_category_names[found], text, length) != 0))
            found++;
        if (found == BF_CATEGORY_COUNT)
            return BF_FAIL(err, BF_BAD_INPUT,
                           "expected any of compatibility, performance and optimization, with "
                           "commas between them");
        categories[found] = true;
        text += length;
    } while (*text++);
    return BF_OK;
}

#define ARG(field) offsetof(advise_args, field)

static const bf_option own_options[] = {
    {"category", "LIST", parse_categories, ARG(categories), .repeats = true,
     .help = "any of compatibility,performance,optimization (default: the first two, and with "
             "--data all three)"},
    {"json", NULL, NULL, ARG(json), .help = "print JSON"},
    {0},
};

static const bf_option search_options[] = {
    {"data", "PATH", bf_parse_text, ARG(data.path), .help = BF_DATA_HELP},
    {"output", "RUN", bf_parse_text, ARG(folder), .letter = 'o',
     .help = "keep the search in this folder, for export and for later searches"},
    {"threads", "N", bf_parse_int, ARG(threads), .low = 1, .high = MAX_THREADS,
     .help = "local workers (default: the CPUs that this process may use)"},
    {0},
};

static const bf_option_group groups[] = {
    {NULL, own_options, 0},
    {NULL, bf_shape_options, ARG(shapes)},
    {"Space", bf_space_options, ARG(space)},
    {"Optimization", search_options, 0},
    {NULL, bf_data_options, ARG(data)},
    {0},
};

const bf_command bf_advise_command = {
    .name = "advise",
    .operand = "MODEL",
    .summary = "check a model against a target, and say what to change",
    .description = "Says which operators a target can run and why not the others, where the work "
                   "and the memory go, and, from a search on --data, what each step down in size "
                   "costs.",
    .example =
        "bitfront advise model.onnx --target ethos-u55\n"
        "bitfront advise model.onnx --target tosa --data samples.npy --category optimization",
    .groups = groups,
    .size = sizeof(advise_args),
    .defaults = &(advise_args){.threads = -1},
    .run = run_advise,
};
