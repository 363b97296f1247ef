/* Times stored points in the engine, and prints JSON for speed.py. */
#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/json_writer.h"
#include "common/base/util.h"
#include "coordinator/data/data.h"
#include "coordinator/export/export.h"
#include "coordinator/results/run.h"
#include "scripts/bench/peak.h"
#include "worker/engine/prefix_tree.h"

enum { LAYER_PASSES = 5 };

static const char usage[] =
    "Usage: bench-engine RUN POINT DATA [OPTIONS], where DATA is preprocessed already\n"
    "  --isa NAME       the kernels\n"
    "  --seconds X      the least CPU time to measure\n"
    "  --layers         also time each layer\n"
    "  --sweep ID,ID    time the variants of POINT that take one site from one of these\n"
    "  --export FOLDER  export the variants instead of timing them\n"
    "  --every N        export only every Nth\n";

typedef struct {
    const char *run, *point, *data, *isa, *donors, *exports;
    long export_every;
    double seconds;
    bool layers;
} bench_args;

typedef struct {
    bf_point point;
    int first_step; /* at which it leaves the base */
    int order;
} variant;

typedef struct {
    const bench_args *args;
    bf_error *err;
    bf_arena arena;
    bf_log log;
    bf_buffer out;
    bf_data *data;
    const bf_graph *portable;
    const bf_kernels *kernels;
    bf_run run;
    bf_run_point base;
    bf_blobs blobs;
    bf_shard shard;
    bf_engine *engine;
    int count;
    variant *variants;
    bf_prefix_tree tree;
} bench;

static double cpu_seconds(void)
{
    return (double)clock() / CLOCKS_PER_SEC;
}

static bf_status copy_point(bench *b, const bf_point *from, bf_point *to)
{
    size_t sites = (size_t)b->run.net->space.site_count;
    BF_TRY(bf_point_create(b->run.net, &b->arena, to, b->err));
    memcpy(to->formats, from->formats, sites * sizeof *to->formats);
    memcpy(to->bits, from->bits, sites * sizeof *to->bits);
    memcpy(to->grids, from->grids, sites * sizeof *to->grids);
    memcpy(to->weights, from->weights, sites * sizeof *to->weights);
    return BF_OK;
}

static bf_status open_base(bench *b)
{
    BF_TRY(bf_kernels_select(b->args->isa, &b->kernels, b->err));
    BF_TRY(bf_run_open(b->args->run, &b->run, b->err));
    BF_TRY(bf_run_find(&b->run, b->args->point, &b->base, b->err));
    if (b->base.net != b->run.net)
        return BF_FAIL(b->err, BF_BAD_INPUT, "the point must be of the run's latest search");
    bf_point stored = b->base.point;
    BF_TRY(copy_point(b, &stored, &b->base.point));
    b->blobs = bf_store_blobs(b->run.store);

    BF_TRY(bf_run_portable(&b->run, &b->base.listed, &b->portable, b->err));
    BF_TRY(bf_data_open(b->args->data, NULL, &(bf_preprocessing){0}, b->portable, &b->log, &b->data,
                        b->err));
    size_t *indices, count = bf_data_count(b->data);
    BF_ALLOC(&b->arena, indices, count, b->err);
    for (size_t i = 0; i < count; i++)
        indices[i] = i;
    BF_TRY(bf_data_read(b->data, b->run.net, indices, (int)count, &b->arena, &b->shard, b->err));
    return bf_engine_create(b->run.net, b->kernels, &b->engine, b->err);
}

/* Adds the base with one site as the donor has it, for each site and width not `taken` yet. */
static bf_status borrow_sites(bench *b, const bf_point *donor, bf_widths *taken)
{
    for (int site = 0; site < b->run.net->space.site_count; site++) {
        int bits = donor->bits[site];
        if (bits == b->base.point.bits[site] || taken[site] & BF_WIDTH(bits))
            continue;
        taken[site] |= BF_WIDTH(bits);
        variant v = {.first_step = b->engine->program->first_steps[site], .order = b->count};
        BF_TRY(copy_point(b, &b->base.point, &v.point));
        bf_point_set(&v.point, site, donor->formats[site]);
        v.point.grids[site] = donor->grids[site];
        v.point.weights[site] = donor->weights[site];
        BF_APPEND(&b->arena, b->variants, b->count, v, b->err);
    }
    return BF_OK;
}

static int by_first_step(const void *left, const void *right)
{
    const variant *a = left, *b = right;
    return a->first_step != b->first_step ? BF_COMPARE(a->first_step, b->first_step)
                                          : BF_COMPARE(a->order, b->order);
}

static bf_status list_variants(bench *b)
{
    if (!b->args->donors) {
        BF_APPEND(&b->arena, b->variants, b->count, (variant){.point = b->base.point}, b->err);
        return BF_OK;
    }
    bf_widths *taken;
    BF_ALLOC(&b->arena, taken, b->run.net->space.site_count, b->err);
    char *rest = bf_arena_printf(&b->arena, "%s", b->args->donors);
    if (!rest)
        return BF_NO_MEMORY(b->err);
    while (rest) {
        bf_run_point donor;
        BF_TRY(bf_run_find(&b->run, strsep(&rest, ","), &donor, b->err));
        if (donor.net->space.site_count != b->run.net->space.site_count)
            return BF_FAIL(b->err, BF_BAD_INPUT, "point %s has other sites", donor.listed.id);
        BF_TRY(borrow_sites(b, &donor.point, taken));
    }
    if (b->count == 0)
        return BF_FAIL(b->err, BF_BAD_INPUT, "--sweep names no point with other widths");
    qsort(b->variants, (size_t)b->count, sizeof *b->variants, by_first_step);
    return BF_OK;
}

static bf_status export_variants(bench *b)
{
    bf_export_source source = {
        .portable = b->portable, .net = b->run.net, .blobs = &b->blobs, .log = &b->log};
    for (long i = 0; i < b->count; i += b->args->export_every) {
        const char *path = bf_arena_printf(&b->arena, "%s/%03ld.onnx", b->args->exports, i);
        if (!path)
            return BF_NO_MEMORY(b->err);
        bf_export_sizes sizes = {0};
        source.point = &b->variants[i].point;
        BF_TRY(bf_export_format_at(0)->write(&source, path, &sizes, b->err));
    }
    return BF_OK;
}

/* ONNX Runtime's side ends with real outputs too. */
static bf_status read_outputs(void *user, int index, bf_engine *lane, const bf_frame *frame,
                              bf_error *err)
{
    const bench *b = user;
    const bf_graph *graph = b->run.net->graph;
    for (int i = 0; i < graph->output_count; i++) {
        bf_block *block;
        BF_TRY(bf_engine_read(lane, &b->tree.bindings[index], frame,
                              lane->program->plain[graph->outputs[i]], &block, err));
        bf_pool_release(&lane->pool, block);
    }
    return BF_OK;
}

static bf_status bind_variants(bench *b)
{
    bf_binding *bindings;
    int *divergences;
    BF_ALLOC(&b->arena, bindings, b->count, b->err);
    BF_ALLOC(&b->arena, divergences, b->count, b->err);
    for (int i = 0; i < b->count; i++) {
        BF_TRY(bf_engine_bind(b->engine, &b->variants[i].point, &b->blobs, &b->arena, &bindings[i],
                              b->err));
        if (i > 0)
            divergences[i - 1] = bf_binding_divergence(&bindings[i - 1], &bindings[i]);
    }
    b->tree = (bf_prefix_tree){b->engine, b->count, bindings, divergences, read_outputs, b};
    return BF_OK;
}

static bf_status walk_samples(bench *b)
{
    for (int run = 0; run < b->shard.runs; run += b->engine->program->most_runs) {
        bf_frame *frame;
        BF_TRY(bf_engine_start(b->engine, &b->shard, run, &frame, b->err));
        bf_status status = bf_prefix_tree_run(&b->tree, frame, b->err);
        bf_frame_free(frame);
        BF_TRY(status);
    }
    return BF_OK;
}

/* The mean for one candidate and sample, after a pass that warms the caches. */
static bf_status time_walk(bench *b, double *seconds)
{
    BF_TRY(walk_samples(b));
    double start = cpu_seconds(), passes = 0;
    do {
        BF_TRY(walk_samples(b));
        passes++;
    } while (cpu_seconds() - start < b->args->seconds);
    *seconds = (cpu_seconds() - start) / (passes * b->count * b->shard.samples);
    return BF_OK;
}

/* A layer is timed together with a sum that it feeds, since the engine may run them as one. */
static bf_status time_steps(bench *b, bf_frame *frame, double *least)
{
    const bf_program *program = b->engine->program;
    while (frame->step < program->step_count) {
        int step = frame->step, end = step + 1 + program->steps[step].feeds_sum;
        double start = bf_clock_now();
        BF_TRY(bf_engine_run(b->engine, b->tree.bindings, frame, end, b->err));
        double taken = (bf_clock_now() - start) / (frame->runs * b->run.net->batch);
        least[step] = least[step] > 0 ? fmin(least[step], taken) : taken;
    }
    return BF_OK;
}

static bf_status write_layers(bench *b, bf_json *json)
{
    const bf_program *program = b->engine->program;
    const bf_net *net = b->run.net;
    double *least, others = 0;
    BF_ALLOC(&b->arena, least, program->step_count, b->err);
    for (int pass = 0; pass < LAYER_PASSES; pass++) {
        bf_frame *frame;
        BF_TRY(bf_engine_start(b->engine, &b->shard, 0, &frame, b->err));
        bf_status status = time_steps(b, frame, least);
        bf_frame_free(frame);
        BF_TRY(status);
    }
    bf_json_open(json, "layers", '[');
    for (int i = 0; i < program->step_count; i++) {
        if (program->steps[i].kind != BF_STEP_LINEAR) {
            others += least[i];
            continue;
        }
        int layer = program->steps[i].index;
        bf_json_open(json, NULL, '{');
        bf_json_text(json, "name", net->graph->nodes[net->layers[layer].node].name);
        bf_json_number(json, "macs", (double)net->space.products[layer].macs);
        bf_json_number(json, "seconds", least[i]);
        bf_json_close(json, '}');
    }
    bf_json_close(json, ']');
    bf_json_number(json, "other_seconds", others);
    return BF_OK;
}

static bf_status measure(bench *b)
{
    BF_TRY(open_base(b));
    BF_TRY(list_variants(b));
    if (b->args->exports)
        return export_variants(b);
    BF_TRY(bind_variants(b));
    double seconds, macs = 0;
    BF_TRY(time_walk(b, &seconds));
    for (int i = 0; i < b->run.net->space.product_count; i++)
        macs += (double)b->run.net->space.products[i].macs;

    bf_json json = {.out = &b->out};
    bf_json_open(&json, NULL, '{');
    bf_json_text(&json, "isa", b->kernels->name);
    bf_json_number(&json, "candidates", b->count);
    bf_json_number(&json, "seconds", seconds);
    bf_json_number(&json, "macs", macs);
    bf_json_number(&json, "peak", bf_peak_measure(b->kernels).int8);
    if (b->args->layers)
        BF_TRY(write_layers(b, &json));
    bf_json_close(&json, '}');
    return BF_OK;
}

static bool parse_args(int argc, char **argv, bench_args *args)
{
    static const struct option options[] = {{"isa", required_argument, NULL, 'i'},
                                            {"seconds", required_argument, NULL, 't'},
                                            {"layers", no_argument, NULL, 'l'},
                                            {"sweep", required_argument, NULL, 's'},
                                            {"export", required_argument, NULL, 'x'},
                                            {"every", required_argument, NULL, 'n'},
                                            {0}};
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        switch (option) {
        case 'i':
            args->isa = optarg;
            break;
        case 't':
            args->seconds = strtod(optarg, NULL);
            break;
        case 'l':
            args->layers = true;
            break;
        case 's':
            args->donors = optarg;
            break;
        case 'x':
            args->exports = optarg;
            break;
        case 'n':
            args->export_every = strtol(optarg, NULL, 10);
            break;
        default:
            return false;
        }
    }
    if (argc - optind != 3)
        return false;
    args->run = argv[optind];
    args->point = argv[optind + 1];
    args->data = argv[optind + 2];
    return args->seconds > 0 && args->export_every > 0;
}

int main(int argc, char **argv)
{
    bench_args args = {.export_every = 1, .seconds = 0.5};
    if (!parse_args(argc, argv, &args)) {
        fputs(usage, stderr);
        return BF_BAD_INPUT;
    }
    bf_error err;
    bench b = {.args = &args, .err = &err};
    bf_status status = measure(&b);
    if (status != BF_OK)
        fprintf(stderr, "bench-engine: %s\n", err.message);
    else if (b.out.size)
        fwrite(b.out.data, 1, b.out.size, stdout);
    bf_engine_free(b.engine);
    bf_data_close(b.data);
    bf_run_close(&b.run);
    bf_buffer_clear(&b.out);
    bf_arena_clear(&b.arena);
    return (int)status;
}
