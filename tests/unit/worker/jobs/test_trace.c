/* Traces and surveys only move work between jobs: results stay the same to the bit. */
#include "common/base/util.h"
#include "common/quant/shard.h"
#include "coordinator/store/store.h"
#include "tests/unit/folder.h"
#include "tests/unit/worker/jobs/nets.h"
#include "worker/fit/weight.h"
#include "worker/jobs/job.h"
#include "worker/jobs/specs.h"

/* Together they have more rows than a layer samples. */
enum { SHARDS = 3, SAMPLES = 9, LAYERS = 2, WIDTH = 40 };
enum { MANY_SHARDS = 28 };                    /* for several waves of a refit's pass */
enum { THREE_LEVELS = 9, GROUPS_OF_16 = 31 }; /* formats */

static bf_arena arena;
static bf_store *store;
static bf_net *net;
static bf_runner *runner;
static bf_hash shards[MANY_SHARDS];
static bf_subject subject;

/* These three take over `bytes` and `spec`. */
static bf_hash put(bf_buffer *bytes)
{
    bf_hash hash;
    ASSERT_OK(bf_store_put_scratch(store, bf_buffer_span(bytes), &hash, ERR));
    bf_buffer_clear(bytes);
    return hash;
}

static bf_span run(bf_buffer *spec)
{
    bf_buffer result = {0};
    ASSERT_OK(bf_runner_run(runner, bf_buffer_span(spec), &result, ERR));
    bf_span copy = {bf_arena_copy(&arena, result.data, result.size), result.size};
    bf_buffer_clear(&result);
    bf_buffer_clear(spec);
    return copy;
}

static void expect(bf_buffer *spec, bf_span expected)
{
    bf_span result = run(spec);
    ck_assert(result.size > 0 && result.size == expected.size);
    ASSERT_SAME_BYTES(result.data, expected.data, result.size);
}

static void draw_shards(int count)
{
    bf_buffer bytes = {0};
    bf_random random = {2};
    for (int i = 0; i < count; i++) {
        bf_shard shard;
        ASSERT_OK(bf_shard_create(net, SAMPLES, 0, &arena, &shard, ERR));
        draw_reals(&random, (size_t)SAMPLES * NET_ROWS * WIDTH, shard.inputs[0]);
        bf_shard_pack(net, &shard, &bytes);
        shards[i] = put(&bytes);
    }
    subject.shard_count = count;
    subject.runs = count * SAMPLES;
}

static void set_up(void)
{
    enter_folder();
    ASSERT_OK(bf_store_open(test_folder, BF_STORE_SEARCH, &store, ERR));
    bf_job_env env = {.kernels = bf_kernels_at(0), .blobs = bf_store_blobs(store)};
    ASSERT_OK(bf_runner_create(&env, &runner, ERR));
    net = dense_net_of_width(env.kernels, WIDTH);
    bf_blobs blobs = bf_store_blobs(store);
    bf_net_hashes saved;
    ASSERT_OK(bf_net_save(net, &blobs, &saved, ERR));
    subject = (bf_subject){saved.for_jobs, 0, shards, 0, BF_SAVE_FLOAT, false};
    draw_shards(SHARDS);
}

static void tear_down(void)
{
    bf_runner_free(runner);
    bf_net_free(net);
    bf_store_close(store);
    bf_arena_clear(&arena);
    leave_folder();
}

static bf_hash trace(bf_trace_kind kind)
{
    const int count = subject.shard_count;
    bf_hash parts[LAYERS * MANY_SHARDS];
    bf_buffer bytes = {0};
    for (int i = 0; i < count; i++) {
        bf_trace_request request = {kind, LAYERS, (bool[]){true, true}, i * SAMPLES, subject.runs};
        bf_trace_spec(&(bf_subject){subject.net, 1, shards + i, SAMPLES, BF_SAVE_FLOAT, false},
                      &request, &bytes);
        bf_reader in = {.rest = run(&bytes)};
        for (int layer = 0; layer < LAYERS; layer++)
            parts[layer * count + i] = bf_unpack_hash(&in);
    }
    bf_buffer_append(&bytes, parts, LAYERS * (size_t)count * sizeof *parts);
    return put(&bytes);
}

static const struct {
    bf_formats formats;
    bf_survey_contents contents;
} surveys[] = {
    {BF_FORMAT(2) | BF_FORMAT(5), {.factor = true}},
    {BF_FORMAT(2) | BF_FORMAT(GROUPS_OF_16), {.covariance = true}},
    {BF_FORMAT(2) | BF_FORMAT(5) | BF_FORMAT(GROUPS_OF_16), {true, true}},
    {BF_FORMAT(2) | BF_FORMAT(THREE_LEVELS), {true, true}},
};

START_TEST(rounding_is_the_same_from_a_trace_and_from_a_survey)
{
    bf_round_request request = {.site = 1, .formats = surveys[_i / 2].formats};
    const bf_survey_contents contents = bf_fit_surveyed(net, request.site, request.formats, 2);
    ASSERT_SAME_BYTES(&contents, &surveys[_i / 2].contents, sizeof contents);
    bf_hash inputs = trace(BF_TRACE_INPUTS);
    bf_buffer spec = {0};
    bf_round_spec(&subject, NULL, &request, 1, &spec);
    bf_span expected = run(&spec);
    bf_round_spec(&subject, &inputs, &request, 1, &spec);
    expect(&spec, expected);

    bf_survey_spec(&subject, _i % 2 ? &inputs : NULL, request.site, contents, &spec);
    request.survey = bf_unpack_hash(&(bf_reader){.rest = run(&spec)});
    request.surveyed = true;
    bf_round_spec(&subject, NULL, &request, 1, &spec);
    expect(&spec, expected);

    ck_assert(bf_store_has(store, &request.survey));
    bf_store_drop_interim(store);
    bf_store_close(store);
    ASSERT_OK(bf_store_open(test_folder, BF_STORE_SEARCH, &store, ERR));
    ck_assert(!bf_store_has(store, &request.survey));
}
END_TEST

START_TEST(a_factor_alone_is_refused_for_groups)
{
    bf_buffer spec = {0}, result = {0};
    bf_survey_spec(&subject, NULL, 1, (bf_survey_contents){.factor = true}, &spec);
    bf_round_request request = {.site = 1, .formats = BF_FORMAT(GROUPS_OF_16), .surveyed = true};
    request.survey = bf_unpack_hash(&(bf_reader){.rest = run(&spec)});
    bf_round_spec(&subject, NULL, &request, 1, &spec);
    ck_assert_int_eq(bf_runner_run(runner, bf_buffer_span(&spec), &result, NULL), BF_BAD_INPUT);
    bf_buffer_clear(&spec);
    bf_buffer_clear(&result);
}
END_TEST

/* Float inputs go into a single part, which is then filled one wave behind. */
START_TEST(a_refit_is_the_same_from_a_trace)
{
    const bool in_waves = _i;
    bf_point point;
    bf_buffer spec = {0};
    ASSERT_OK(bf_point_create(net, &arena, &point, ERR));
    for (int site = 0; site < net->space.site_count; site++) {
        bf_point_set(&point, site, 4);
        point.grids[site] = (bf_grid){0.25F, 8};
        if (site >= net->space.weight_count && in_waves)
            bf_point_set(&point, site, BF_FLOAT_BITS);
        if (site >= net->space.weight_count)
            continue;
        bf_round_spec(&subject, NULL, &(bf_round_request){.site = site, .formats = BF_FORMAT(4)}, 1,
                      &spec);
        point.weights[site] = bf_rounded_unpack(&(bf_reader){.rest = run(&spec)}).weight;
    }
    if (in_waves)
        draw_shards(MANY_SHARDS);
    bf_hash targets = trace(BF_TRACE_TARGETS);
    bf_refit_spec(&subject, NULL, net, &point, 0.8, (bf_size_limit){0}, &spec);
    bf_span expected = run(&spec);
    bf_refit_spec(&subject, &targets, net, &point, 0.8, (bf_size_limit){0}, &spec);
    expect(&spec, expected);
}
END_TEST

BF_SUITE(trace)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, rounding_is_the_same_from_a_trace_and_from_a_survey, 0,
                        2 * BF_COUNT(surveys));
    tcase_add_test(tests, a_factor_alone_is_refused_for_groups);
    tcase_add_loop_test(tests, a_refit_is_the_same_from_a_trace, 0, 2);
}
