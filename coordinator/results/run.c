#include "coordinator/results/run.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "common/base/file.h"
#include "common/base/util.h"
#include "common/graph/packed.h"
#include "common/wire/pack.h"
#include "coordinator/results/frontier.h"
#include "coordinator/target/profile.h"
#include "coordinator/target/storage.h"

#define RUN_SECTION "run"
#define SUBJECT_KEY "subject"
#define FRONTIER_KEY "frontier"
#define POINTS_SECTION "points"

enum { ID_LENGTH = 8, SHORTEST_PREFIX = 4 };

struct bf_earlier_net {
    bf_hash hash;
    bf_net *net;
};

/* Moves a buffer's bytes into the run's arena. */
static bf_status keep(bf_run *run, bf_buffer *buffer, bf_span *out, bf_error *err)
{
    *out =
        (bf_span){bf_arena_copy(&run->arena, bf_buffer_text(buffer), buffer->size), buffer->size};
    bool failed = buffer->failed || !out->data;
    bf_buffer_clear(buffer);
    return failed ? BF_NO_MEMORY(err) : BF_OK;
}

/* An absent record has no bytes. */
static bf_status get_record(bf_run *run, const char *section, const char *key, bf_span *out,
                            bf_error *err)
{
    bf_buffer bytes = {0};
    bool found;
    bf_status status = bf_store_get(run->store, section, key, &bytes, &found, err);
    if (status == BF_OK)
        status = keep(run, &bytes, out, err);
    bf_buffer_clear(&bytes);
    return status;
}

/* Frees `bytes`. */
static bf_status set_record(bf_run *run, const char *section, const char *key, bf_buffer *bytes,
                            bf_error *err)
{
    bf_status status = bf_buffer_check(bytes, err);
    if (status == BF_OK)
        status = bf_store_set(run->store, section, key, bf_buffer_span(bytes), err);
    bf_buffer_clear(bytes);
    return status;
}

static bf_status name_folder(const bf_run *run, bf_status status, bf_error *err)
{
    if (status != BF_OK)
        bf_error_prefix(err, "%s", bf_store_folder(run->store));
    return status;
}

/* A net of version 1 has no stored sizes. Only a built-in target can still say how it counts. */
static bf_status weigh_old_net(bf_run *run, const char *target, bf_net *net, bf_error *err)
{
    for (size_t i = 0; target && bf_profile_builtin_name(i); i++) {
        const bf_profile *profile;
        if (strcmp(target, bf_profile_builtin_name(i)) != 0)
            continue;
        BF_TRY(bf_profile_load(target, &run->arena, &profile, err));
        net->space.storage = profile->storage;
    }
    return bf_storage_weigh(net, net->graph, err);
}

static bf_status load_net(bf_run *run, const bf_setting *setting, size_t site_count, bf_net **net,
                          bf_error *err)
{
    bf_net_free(*net);
    *net = NULL;
    bf_blobs blobs = bf_store_blobs(run->store);
    bf_status status = bf_net_load(&blobs, &setting->net, net, err);
    if (status == BF_OK && (size_t)(*net)->space.site_count != site_count)
        status = BF_FAIL(err, BF_BAD_INPUT, "its points do not fit its model");
    if (status == BF_OK && !(*net)->space.stored)
        status = weigh_old_net(run, setting->space.target, *net, err);
    return name_folder(run, status, err);
}

/* Records of version 1 hold no stored size. */
static void complete_usage(const bf_net *net, bf_span plan, bf_usage *usage)
{
    if (usage->of[BF_STORED_SIZE] == BF_UNLIMITED)
        usage->of[BF_STORED_SIZE] = bf_space_usage(&net->space, plan.data).of[BF_STORED_SIZE];
}

static bf_status load_frontier(bf_run *run, bf_error *err)
{
    bf_span subject, frontier;
    BF_TRY(get_record(run, RUN_SECTION, SUBJECT_KEY, &subject, err));
    BF_TRY(get_record(run, RUN_SECTION, FRONTIER_KEY, &frontier, err));
    if (frontier.size == 0)
        return BF_FAIL(err, BF_BAD_INPUT,
                       "%s has no finished search yet; wait for it, or repeat its search command "
                       "to resume",
                       bf_store_folder(run->store));
    BF_TRY(name_folder(run, bf_run_identity_unpack(subject, &run->arena, &run->subject, err), err));
    BF_TRY(name_folder(run, bf_frontier_unpack(frontier, &run->arena, &run->frontier, err), err));
    bf_frontier *own = &run->frontier;
    BF_TRY(load_net(run, &own->setting, (size_t)own->site_count, &run->net, err));
    for (int i = 0; i < own->point_count; i++) {
        own->points[i].net = run->net;
        complete_usage(run->net, own->points[i].plan, &own->points[i].usage);
    }
    for (int i = 0; i < own->baseline_count; i++)
        complete_usage(run->net, own->baselines[i].plan, &own->baselines[i].usage);
    return BF_OK;
}

bf_status bf_run_open(const char *folder, bf_run *run, bf_error *err)
{
    BF_TRY(bf_store_open(folder, BF_STORE_READ, &run->store, err));
    return load_frontier(run, err);
}

static bf_status check_subject(const char *folder, const bf_run_identity *held,
                               const bf_run_identity *asked, bf_error *err)
{
    static const char remedy[] = "choose another folder with -o, or delete this one";
    if (!bf_model_identity_equal(&held->model, &asked->model))
        return BF_FAIL(err, BF_BAD_INPUT, "%s is a run of another model (%s, SHA-256 %.12s); %s",
                       folder, held->model_name, bf_hash_format(&held->model.file).text, remedy);
    if (bf_data_identity_equal(&held->data, &asked->data))
        return BF_OK;
    if (strcmp(held->preprocessing, asked->preprocessing) != 0)
        return BF_FAIL(err, BF_BAD_INPUT, "%s is a run of other data: it was searched with %s; %s",
                       folder, *held->preprocessing ? held->preprocessing : "no preprocessing",
                       remedy);
    return BF_FAIL(err, BF_BAD_INPUT, "%s is a run of other data; %s", folder, remedy);
}

bf_status bf_run_claim(const char *folder, const bf_run_identity *subject, const bf_log *log,
                       bf_run *run, bf_error *err)
{
    BF_TRY(bf_store_open(folder, BF_STORE_SEARCH, &run->store, err));
    /* Asked before mending, which changes the run, and after, which may bring the record back. */
    for (int mended = 0; mended < 2; mended++) {
        bf_span held;
        bf_status status = get_record(run, RUN_SECTION, SUBJECT_KEY, &held, err);
        if (status == BF_OK && held.size > 0) {
            BF_TRY(name_folder(run, bf_run_identity_unpack(held, &run->arena, &run->subject, err),
                               err));
            BF_TRY(check_subject(folder, &run->subject, subject, err));
            return mended ? BF_OK : bf_store_mend(run->store, log, err);
        }
        BF_TRY(mended ? status : bf_store_mend(run->store, log, err));
    }
    return bf_run_set_subject(run, subject, err);
}

bf_status bf_run_create(const char *folder, bf_run *run, bf_error *err)
{
    return mkdir(folder, 0777) == 0 ? bf_store_open(folder, BF_STORE_SEARCH, &run->store, err)
                                    : BF_OK;
}

bf_status bf_run_set_subject(bf_run *run, const bf_run_identity *subject, bf_error *err)
{
    bf_buffer bytes = {0};
    bf_run_identity_pack(subject, &bytes);
    run->newly_claimed = true;
    return set_record(run, RUN_SECTION, SUBJECT_KEY, &bytes, err);
}

void bf_run_release(bf_run *run)
{
    if (run->newly_claimed)
        set_record(run, RUN_SECTION, SUBJECT_KEY, &(bf_buffer){0}, NULL);
}

void bf_run_close(bf_run *run)
{
    bf_graph_free(run->portable);
    for (int i = 0; i < run->earlier_count; i++)
        bf_net_free(run->earlier[i].net);
    bf_net_free(run->net);
    bf_store_close(run->store);
    bf_arena_clear(&run->arena);
    *run = (bf_run){0};
}

const char *bf_run_path(bf_run *run, const char *name)
{
    const char *folder = bf_store_folder(run->store);
    bool has_slash = *folder && folder[strlen(folder) - 1] == '/';
    return bf_arena_printf(&run->arena, "%s%s%s", folder, has_slash ? "" : "/", name);
}

/* Leaves out the offered widths, so that one quantized model has one id in any search. */
static bf_status hash_content(const bf_net *net, const bf_point *point, bf_hash *out, bf_error *err)
{
    bf_buffer bytes = {0};
    for (int i = 0; i < net->space.site_count; i++) {
        bf_pack_text(&bytes, net->sites[i].name);
        bf_pack_int(&bytes, point->formats[i]);
        bf_pack_real(&bytes, point->grids[i].scale);
        bf_pack_int(&bytes, point->grids[i].zero);
        bf_pack_hash(&bytes, &point->weights[i]);
    }
    *out = bf_hash_of(bf_buffer_span(&bytes));
    bf_status status = bf_buffer_check(&bytes, err);
    bf_buffer_clear(&bytes);
    return status;
}

/* An id grows only in the rare case that another point already has it. */
static bf_status choose_id(bf_run *run, bf_listed *point, bf_error *err)
{
    for (int length = ID_LENGTH;; length += 2) {
        point->id =
            bf_arena_printf(&run->arena, "%.*s", length, bf_hash_format(&point->content).text);
        if (!point->id)
            return BF_NO_MEMORY(err);
        bf_span bytes;
        bf_listed holder;
        BF_TRY(get_record(run, POINTS_SECTION, point->id, &bytes, err));
        if (bytes.size == 0 || length >= 2 * (int)sizeof(bf_hash))
            return BF_OK;
        BF_TRY(name_folder(run, bf_listed_unpack(bytes, &run->arena, &holder, err), err));
        if (bf_hash_equal(&holder.content, &point->content))
            return BF_OK;
    }
}

static bf_span plan_of(const bf_net *net, const bf_found *found)
{
    return (bf_span){found->point.formats, (size_t)net->space.site_count};
}

static bf_status list_point(bf_run *run, const bf_net *net, const bf_setting *setting,
                            const bf_found *found, bf_listed *out, bf_error *err)
{
    *out = (bf_listed){.setting = *setting,
                       .plan = plan_of(net, found),
                       .usage = found->usage,
                       .score = found->score,
                       .refit = found->refit};
    bf_buffer bytes = {0};
    bf_point_pack(net, &found->point, &bytes);
    BF_TRY(keep(run, &bytes, &out->packed, err));
    BF_TRY(hash_content(net, &found->point, &out->content, err));
    BF_TRY(choose_id(run, out, err));
    bf_listed_pack(out, &bytes);
    return set_record(run, POINTS_SECTION, out->id, &bytes, err);
}

static bf_status write_frontier_file(bf_run *run, bf_error *err)
{
    const char *path = bf_run_path(run, BF_FRONTIER_FILE);
    bf_buffer text = {0};
    bf_frontier_write(run, &text);
    bf_status status =
        path && !text.failed ? bf_file_write(path, bf_buffer_span(&text), err) : BF_NO_MEMORY(err);
    bf_buffer_clear(&text);
    return status == BF_OK ? BF_OK : BF_FAILED;
}

static bf_frontier describe_search(const bf_finished_search *search)
{
    const bf_search_result *result = search->result;
    return (bf_frontier){
        .model_name = search->model_name,
        .setting = {.portable = search->portable,
                    .net = result->net,
                    .space = search->space,
                    .metric = search->options->metric,
                    .cost_metric = search->result->cost_metric,
                    .search_samples = (int64_t)result->search_samples,
                    .validation_samples = (int64_t)result->validation_samples,
                    .label_count = search->label_count,
                    .yardstick = result->yardstick,
                    .float_top1 = result->float_top1},
        .budgets = search->options->budgets,
        .site_count = search->net->space.site_count,
        .point_count = result->point_count,
        .baseline_count = result->baseline_count,
        .formats = result->formats,
        .costs = result->costs,
    };
}

static bf_status add_once(bf_run *run, const bf_hash *hash, bf_hash **list, size_t *count,
                          bf_error *err)
{
    for (size_t i = 0; i < *count; i++)
        if (bf_hash_equal(&(*list)[i], hash))
            return BF_OK;
    BF_APPEND(&run->arena, *list, *count, *hash, err);
    return BF_OK;
}

/* Records name the blobs that are still needed, but the models among those name their tensors. */
static bf_status sweep(bf_run *run, bf_error *err)
{
    const char **ids;
    int id_count;
    bf_hash *models = NULL;
    size_t count = 0;
    BF_TRY(bf_store_keys(run->store, POINTS_SECTION, &run->arena, &ids, &id_count, err));
    for (int i = 0; i < id_count; i++) {
        bf_span bytes;
        bf_listed point;
        BF_TRY(get_record(run, POINTS_SECTION, ids[i], &bytes, err));
        BF_TRY(name_folder(run, bf_listed_unpack(bytes, &run->arena, &point, err), err));
        BF_TRY(add_once(run, &point.setting.net, &models, &count, err));
        BF_TRY(add_once(run, &point.setting.portable, &models, &count, err));
    }
    return bf_store_sweep(run->store, models, count, err);
}

bf_status bf_run_record(bf_run *run, const bf_finished_search *search, bf_error *err)
{
    const bf_search_result *result = search->result;
    if (result->point_count == 0)
        return BF_FAIL(err, BF_FAILED, "the search found no point, so there is nothing to record");
    bf_frontier frontier = describe_search(search);
    BF_ALLOC(&run->arena, frontier.points, result->point_count, err);
    BF_ALLOC(&run->arena, frontier.baselines, result->baseline_count, err);
    for (int i = 0; i < result->point_count; i++)
        BF_TRY(list_point(run, search->net, &frontier.setting, &result->points[i],
                          &frontier.points[i], err));
    for (int i = 0; i < result->baseline_count; i++) {
        const bf_found *found = &result->baselines[i];
        frontier.baselines[i] =
            (bf_baseline){plan_of(search->net, found), found->usage, found->score};
    }
    /* This one record switches the run to the new search, so a crash leaves the old or the new. */
    bf_buffer bytes = {0};
    bf_frontier_pack(&frontier, &bytes);
    BF_TRY(set_record(run, RUN_SECTION, FRONTIER_KEY, &bytes, err));
    BF_TRY(load_frontier(run, err));
    BF_TRY(write_frontier_file(run, err));
    return sweep(run, err);
}

static bf_status complete_id(bf_run *run, const char *start, const char **out, bf_error *err)
{
    const char **ids, *folder = bf_store_folder(run->store);
    int count, matches = 0;
    size_t length = strlen(start);
    BF_TRY(bf_store_keys(run->store, POINTS_SECTION, &run->arena, &ids, &count, err));
    for (int i = 0; i < count && length >= SHORTEST_PREFIX; i++) {
        if (strncasecmp(ids[i], start, length) != 0)
            continue;
        *out = ids[i];
        if (!ids[i][length])
            return BF_OK;
        matches++;
    }
    if (matches == 0)
        return BF_FAIL(err, BF_BAD_INPUT, "%s has no point '%s'; 'bitfront show' lists their ids",
                       folder, start);
    if (matches > 1)
        return BF_FAIL(err, BF_BAD_INPUT, "%d points of %s start with '%s'; give the whole id",
                       matches, folder, start);
    return BF_OK;
}

static bf_status load_earlier_net(bf_run *run, const bf_listed *point, bf_error *err)
{
    struct bf_earlier_net earlier = {point->setting.net, NULL};
    bf_status status = load_net(run, &point->setting, point->plan.size, &earlier.net, err);
    void *grown =
        bf_arena_grow(&run->arena, run->earlier, (size_t)run->earlier_count, sizeof earlier);
    if (status != BF_OK || !grown) {
        bf_net_free(earlier.net);
        return status != BF_OK ? status : BF_NO_MEMORY(err);
    }
    run->earlier = grown;
    run->earlier[run->earlier_count++] = earlier;
    return BF_OK;
}

/* For a point that was read from its own record. */
static bf_status attach_net(bf_run *run, bf_listed *point, bf_error *err)
{
    const bf_hash *hash = &point->setting.net;
    point->net = bf_hash_equal(hash, &run->frontier.setting.net) ? run->net : NULL;
    for (int i = 0; i < run->earlier_count; i++)
        if (bf_hash_equal(hash, &run->earlier[i].hash))
            point->net = run->earlier[i].net;
    if (!point->net || point->plan.size != (size_t)point->net->space.site_count) {
        BF_TRY(load_earlier_net(run, point, err));
        point->net = run->earlier[run->earlier_count - 1].net;
    }
    complete_usage(point->net, point->plan, &point->usage);
    return BF_OK;
}

/* Version 1 did not record which samples it validated on, so there their counts must do. */
static bool are_comparable(const bf_setting *a, const bf_setting *b)
{
    if (a->metric != b->metric || a->validation_samples != b->validation_samples)
        return false;
    if (a->version == 1 || b->version == 1)
        return a->search_samples == b->search_samples;
    return bf_hash_equal(&a->yardstick, &b->yardstick);
}

static bool compares(const bf_net *net, const char *output)
{
    for (int i = 0; i < net->target_count; i++)
        if (!net->targets[i].ignored && strcmp(bf_net_target_name(net, i), output) == 0)
            return true;
    return false;
}

/* Version 1 compared caches too, and cut some tails earlier. */
static bool compare_same_outputs(const bf_net *a, const bf_net *b)
{
    for (int side = 0; side < 2; side++) {
        const bf_net *net = side ? b : a;
        for (int i = 0; i < net->target_count; i++) {
            const char *output = bf_net_target_name(net, i);
            if (compares(a, output) != compares(b, output))
                return false;
        }
    }
    return true;
}

static bool lists(const bf_frontier *frontier, const char *id)
{
    for (int i = 0; i < frontier->point_count; i++)
        if (strcmp(frontier->points[i].id, id) == 0)
            return true;
    return false;
}

static int by_size(const void *left, const void *right)
{
    const bf_listed *a = left, *b = right;
    const int order = bf_usage_compare(&a->usage, &b->usage);
    if (order != 0)
        return order;
    return a->score.error != b->score.error ? BF_COMPARE(a->score.error, b->score.error)
                                            : strcmp(a->id, b->id);
}

bf_status bf_run_gather(bf_run *run, bf_frontier *out, bf_error *err)
{
    const char **ids;
    int count;
    bf_frontier all = run->frontier;
    BF_TRY(bf_store_keys(run->store, POINTS_SECTION, &run->arena, &ids, &count, err));
    BF_ALLOC(&run->arena, all.points, all.point_count + count, err);
    memcpy(all.points, run->frontier.points, (size_t)all.point_count * sizeof *all.points);
    for (int i = 0; i < count; i++) {
        if (lists(&run->frontier, ids[i]))
            continue;
        bf_span bytes;
        bf_listed point;
        BF_TRY(get_record(run, POINTS_SECTION, ids[i], &bytes, err));
        BF_TRY(name_folder(run, bf_listed_unpack(bytes, &run->arena, &point, err), err));
        if (!are_comparable(&point.setting, &all.setting))
            continue;
        BF_TRY(attach_net(run, &point, err));
        if (compare_same_outputs(point.net, run->net))
            all.points[all.point_count++] = point;
    }
    qsort(all.points, (size_t)all.point_count, sizeof *all.points, by_size);
    all.budgets = BF_NO_BUDGETS;
    *out = all;
    return BF_OK;
}

bf_status bf_run_find(bf_run *run, const char *id, bf_run_point *out, bf_error *err)
{
    bf_span bytes;
    bf_listed *listed = &out->listed;
    BF_TRY(complete_id(run, id, &id, err));
    BF_TRY(get_record(run, POINTS_SECTION, id, &bytes, err));
    BF_TRY(name_folder(run, bf_listed_unpack(bytes, &run->arena, listed, err), err));
    BF_TRY(attach_net(run, listed, err));
    out->net = listed->net;
    bf_blobs blobs = bf_store_blobs(run->store);
    BF_TRY(bf_net_fetch(out->net, BF_NONE, &blobs, err));
    return name_folder(
        run, bf_point_unpack(out->net, listed->packed, &run->arena, &out->point, err), err);
}

bf_status bf_run_portable(bf_run *run, const bf_listed *point, const bf_graph **out, bf_error *err)
{
    bf_graph_free(run->portable);
    run->portable = NULL;
    bf_blobs blobs = bf_store_blobs(run->store);
    bf_status status = bf_graph_load(&blobs, &point->setting.portable, &run->portable, err);
    *out = run->portable;
    return name_folder(run, status, err);
}
