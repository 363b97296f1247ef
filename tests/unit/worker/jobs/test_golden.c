/* Digests of what a seeded job of each kind gives. They cover what a result means and not how it is
 * packed. Every instruction set must agree here; tests/e2e/golden.py holds them to their pins. */
#include <stdio.h>
#include <stdlib.h>

#include "common/quant/shard.h"
#include "coordinator/store/store.h"
#include "tests/unit/folder.h"
#include "tests/unit/worker/jobs/nets.h"
#include "worker/jobs/job.h"
#include "worker/jobs/specs.h"
#include "worker/jobs/tally.h"

enum { SAMPLES = 3, LAYERS = 2 };

static bf_arena arena;
static bf_store *store;
static bf_net *net;
static bf_runner *runner;
static bf_hash shard_hash;
static bf_subject subject;
static bf_buffer numbers; /* of the digest being made */

static void note(double number)
{
    bf_buffer_append(&numbers, &number, sizeof number);
}

/* These two take over `bytes` and `spec`. */
static bf_hash put(bf_buffer *bytes)
{
    bf_hash hash;
    ASSERT_OK(bf_store_put_scratch(store, bf_buffer_span(bytes), &hash, ERR));
    bf_buffer_clear(bytes);
    return hash;
}

static bf_reader run(bf_buffer *spec)
{
    bf_buffer result = {0};
    ASSERT_OK(bf_runner_run(runner, bf_buffer_span(spec), &result, ERR));
    bf_span copy = {bf_arena_copy(&arena, result.data, result.size), result.size};
    bf_buffer_clear(&result);
    bf_buffer_clear(spec);
    return (bf_reader){.rest = copy};
}

static void note_weight(int site, const bf_hash *hash)
{
    bf_blobs blobs = bf_store_blobs(store);
    bf_qweight weight;
    ASSERT_OK(bf_qweight_load(net, site, &blobs, hash, &arena, &weight, ERR));
    for (int64_t i = 0; i < weight.channels * weight.length; i++)
        note(weight.codes[i]);
    for (int64_t i = 0; i < weight.channels * bf_qweight_groups(&weight); i++) {
        note(weight.scales[i]);
        note(weight.zeros[i]);
    }
    for (int i = 0; i < weight.bias_count; i++)
        for (int64_t j = 0; j < weight.channels; j++)
            note(weight.biases[i].values[j]);
}

static bf_rounded round_site(const bf_hash *trace, bf_round_request request, int bits)
{
    bf_buffer spec = {0};
    request.formats = BF_FORMAT(bits);
    bf_round_spec(&subject, trace, &request, 1, &spec);
    bf_reader in = run(&spec);
    return bf_rounded_unpack(&in);
}

static void note_rounding(const bf_hash *trace, bf_round_request request, int bits)
{
    bf_rounded rounded = round_site(trace, request, bits);
    note_weight(request.site, &rounded.weight);
    note(rounded.loss);
    note((double)rounded.reach.above);
    note((double)rounded.reach.below);
}

static bf_point uniform_point(int bits)
{
    bf_point point;
    ASSERT_OK(bf_point_create(net, &arena, &point, ERR));
    for (int site = 0; site < net->space.site_count; site++) {
        bf_point_set(&point, site, bits);
        if (site < net->space.weight_count)
            point.weights[site] = round_site(NULL, (bf_round_request){.site = site}, bits).weight;
        else
            point.grids[site] = (bf_grid){4.0F / (float)(1 << bits), 1 << (bits - 1)};
    }
    return point;
}

static bf_hash trace_layers(bf_trace_kind kind)
{
    bf_buffer bytes = {0};
    bf_trace_request request = {kind, LAYERS, (bool[]){true, true}, 0, SAMPLES};
    bf_trace_spec(&subject, &request, &bytes);
    bf_reader in = run(&bytes);
    for (int layer = 0; layer < LAYERS; layer++) {
        bf_hash part = bf_unpack_hash(&in);
        bf_buffer_append(&bytes, &part, sizeof part);
    }
    return put(&bytes);
}

static void note_refit(const bf_hash *trace, int bits)
{
    bf_buffer spec = {0};
    bf_point point = uniform_point(bits);
    bf_refit_spec(&subject, trace, net, &point, 0.8, (bf_size_limit){0}, &spec);
    ASSERT_OK(bf_point_unpack(net, run(&spec).rest, &arena, &point, ERR));
    for (int site = 0; site < net->space.weight_count; site++)
        note_weight(site, &point.weights[site]);
}

static void probe(void)
{
    bf_buffer spec = {0};
    bf_probe_spec(7, &spec);
    bf_span result = run(&spec).rest;
    bf_buffer_append(&numbers, result.data, result.size);
}

static void calibrate(void)
{
    static bf_histogram histogram;
    bf_buffer spec = {0};
    bf_calibrate_spec(&subject, &spec);
    bf_reader in = run(&spec);
    for (int site = net->space.weight_count; site < net->space.site_count; site++) {
        bf_histogram_unpack(&in, &histogram);
        note(histogram.low);
        note(histogram.high);
        note(histogram.exponent);
        note((double)histogram.values);
        note(histogram.peaks);
        for (int i = 0; i < BF_BINS; i++)
            note((double)histogram.counts[i]);
    }
    ck_assert(!in.failed);
}

static void round_weights(void)
{
    for (int site = 0; site < LAYERS; site++)
        for (int bits = 2; bits <= 8; bits += 3)
            note_rounding(NULL, (bf_round_request){.site = site}, bits);
}

/* Traces and surveys are interim blobs, so they count by what is made of them. */
static void trace(void)
{
    bf_hash inputs = trace_layers(BF_TRACE_INPUTS), targets = trace_layers(BF_TRACE_TARGETS);
    note_rounding(&inputs, (bf_round_request){.site = 1}, 4);
    note_refit(&targets, 4);
}

static void survey(void)
{
    bf_buffer spec = {0};
    bf_survey_spec(&subject, NULL, 1, (bf_survey_contents){.factor = true}, &spec);
    bf_reader in = run(&spec);
    bf_round_request request = {.site = 1, .surveyed = true, .survey = bf_unpack_hash(&in)};
    note_rounding(NULL, request, 3);
}

static void measure(void)
{
    bf_point narrow = uniform_point(3), wide = uniform_point(8);
    bf_buffer bytes = {0};
    bf_measure_points(net, (const bf_point *[]){&narrow, &wide}, 2, &bytes);
    bf_hash points = put(&bytes);
    size_t size = bf_tally_size(net);
    for (bf_metric metric = 0; metric <= BF_TOP1; metric++) {
        bf_measure_spec(&subject, metric, &points, &bytes);
        bf_reader in = run(&bytes);
        const double *tallies = bf_unpack_array(&in, &arena, 2 * size, sizeof *tallies);
        ck_assert(!in.failed);
        for (size_t i = 0; i < 2; i++)
            note(bf_tally_score(net, metric, tallies + i * size).error);
    }
}

static void refit(void)
{
    note_refit(NULL, 3);
    note_refit(NULL, 8);
}

static const struct {
    const char *name;
    void (*run)(void);
} kinds[] = {{"probe", probe}, {"calibrate", calibrate}, {"round", round_weights},
             {"trace", trace}, {"survey", survey},       {"measure", measure},
             {"refit", refit}};

static void set_up(void)
{
    enter_folder();
    ASSERT_OK(bf_store_open(test_folder, BF_STORE_SEARCH, &store, ERR));
    net = dense_net(bf_kernels_at(0));
    bf_buffer bytes = {0};
    bf_shard shard;
    ASSERT_OK(bf_shard_create(net, SAMPLES, 0, &arena, &shard, ERR));
    draw_reals(&(bf_random){3}, (size_t)SAMPLES * NET_ROWS * NET_WIDTH, shard.inputs[0]);
    bf_shard_pack(net, &shard, &bytes);
    shard_hash = put(&bytes);
    bf_blobs blobs = bf_store_blobs(store);
    bf_net_hashes saved;
    ASSERT_OK(bf_net_save(net, &blobs, &saved, ERR));
    subject = (bf_subject){saved.for_jobs, 1, &shard_hash, SAMPLES, BF_SAVE_FLOAT, false};
}

static void tear_down(void)
{
    bf_net_free(net);
    bf_store_close(store);
    bf_arena_clear(&arena);
    leave_folder();
}

static bf_hash digest(int kind, const bf_kernels *kernels)
{
    bf_job_env env = {.kernels = kernels, .blobs = bf_store_blobs(store)};
    ASSERT_OK(bf_runner_create(&env, &runner, ERR));
    kinds[kind].run();
    bf_runner_free(runner);
    ck_assert(numbers.size > 0);
    bf_hash hash = bf_hash_of(bf_buffer_span(&numbers));
    bf_buffer_clear(&numbers);
    return hash;
}

START_TEST(every_instruction_set_gives_one_digest)
{
    bf_hash first = digest(_i, bf_kernels_at(0));
    for (size_t i = 1; bf_kernels_at(i); i++) {
        bf_hash other = digest(_i, bf_kernels_at(i));
        ck_assert_msg(bf_hash_equal(&first, &other), "%s jobs differ", kinds[_i].name);
    }
    if (getenv("BITFRONT_PRINT_DIGESTS")) {
        printf("digest %s %s\n", kinds[_i].name, bf_hash_format(&first).text);
        fflush(stdout);
    }
}
END_TEST

BF_SUITE(golden)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, every_instruction_set_gives_one_digest, 0,
                        sizeof kinds / sizeof *kinds);
}
