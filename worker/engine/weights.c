#include "worker/engine/weights.h"

#include <stdlib.h>

#include "worker/engine/packing.h"

typedef struct held {
    struct held *next;
    bf_cached_weight *weight;
} held;

typedef struct {
    bf_weight_key key;
    bf_packing_task task;
    held *holding;
} foreseen;

struct bf_weights {
    const bf_program *program;
    const bf_kernels *kernels;
    bf_weight_cache *cache, *own_cache;
    held **sites; /* a list for each */
    size_t foreseen_count;
    foreseen *foreseen;
    bf_arena holdings;
    bool halve;
    bf_mapping_home float_home, quantized_home;
    const char *folder;
    bf_parallel *parallel;
};

bf_status bf_weights_create(const bf_program *program, const bf_kernels *kernels, bf_weights **out,
                            bf_error *err)
{
    int site_count = program->net->space.weight_count;
    bf_weights *weights = malloc(sizeof *weights);
    held **sites = calloc((size_t)site_count + 1, sizeof(held *));
    bf_weight_cache *cache;
    if (!weights || !sites || bf_weight_cache_create(site_count, &cache, err) != BF_OK) {
        free(weights);
        free(sites);
        return BF_NO_MEMORY(err);
    }
    *weights = (bf_weights){.program = program,
                            .kernels = kernels,
                            .cache = cache,
                            .own_cache = cache,
                            .sites = sites,
                            .float_home = BF_IN_EITHER,
                            .quantized_home = BF_IN_EITHER};
    *out = weights;
    return BF_OK;
}

void bf_weights_release(bf_weights *weights)
{
    for (int i = 0; i < weights->program->net->space.weight_count; i++)
        for (; weights->sites[i]; weights->sites[i] = weights->sites[i]->next)
            bf_weight_cache_release(weights->cache, weights->sites[i]->weight);
    bf_arena_clear(&weights->holdings);
    weights->foreseen = NULL;
    weights->foreseen_count = 0;
}

void bf_weights_free(bf_weights *weights)
{
    if (!weights)
        return;
    bf_weights_release(weights);
    bf_weight_cache_free(weights->own_cache);
    free(weights->sites);
    free(weights);
}

void bf_weights_halve(bf_weights *weights, bool on)
{
    weights->halve = on;
}

void bf_weights_share(bf_weights *weights, bf_weight_cache *cache, bf_parallel *parallel)
{
    weights->cache = cache;
    weights->parallel = parallel;
}

void bf_weights_keep_as(bf_weights *weights, bf_float_weights policy, const char *folder)
{
    weights->quantized_home = policy > BF_SAVE_FLOAT ? BF_IN_MEMORY : BF_IN_EITHER;
    weights->float_home = policy == BF_SAVE_FLOAT ? BF_IN_A_FILE : weights->quantized_home;
    weights->folder = folder;
}

static const bf_cached_weight *find_held(const bf_weights *weights, const bf_weight_key *key)
{
    const held *own = weights->sites[key->site];
    while (own && !bf_weight_key_equal(&own->weight->key, key))
        own = own->next;
    return own ? own->weight : NULL;
}

static void note_held(bf_weights *weights, held *own)
{
    held **list = &weights->sites[own->weight->key.site];
    own->next = *list;
    *list = own;
}

static bf_packing_task task_for(const bf_weights *weights, const bf_im2col *p,
                                const bf_blobs *blobs)
{
    return (bf_packing_task){weights->program->net,
                             weights->kernels,
                             weights->float_home,
                             weights->quantized_home,
                             weights->folder,
                             weights->parallel,
                             p,
                             blobs};
}

static bf_status find(bf_weights *weights, bf_weight_key wanted, const bf_im2col *p,
                      const bf_blobs *blobs, const bf_packed **out, bf_error *err)
{
    const bf_cached_weight *weight = find_held(weights, &wanted);
    if (!weight) {
        held *own;
        bf_packing_task task = task_for(weights, p, blobs);
        BF_ALLOC(&weights->holdings, own, 1, err);
        BF_TRY(bf_weight_cache_hold(weights->cache, &wanted, bf_packing_run, &task, &own->weight,
                                    err));
        note_held(weights, own);
        weight = own->weight;
    }
    *out = weight->packed;
    return BF_OK;
}

static bf_weight_key key_for(const bf_weights *weights, const bf_step *step, const bf_hash *hash,
                             bf_packing how)
{
    bf_weight_key key = {.site = weights->program->net->layers[step->index].weight,
                         .layer = step->index};
    key.form = how == BF_AS_NEAREST ? BF_FORM_NEAREST
               : weights->halve     ? BF_FORM_HALF
                                    : BF_FORM_FLOAT;
    if (hash) {
        key.form = how == BF_AS_REALS   ? BF_FORM_REALS
                   : how == BF_AS_CODES ? BF_FORM_CODES
                                        : BF_FORM_BLOCKS;
        key.hash = *hash;
    }
    return key;
}

bf_status bf_weights_packed(bf_weights *weights, const bf_step *step, const bf_blobs *blobs,
                            const bf_hash *hash, bf_packing how, const bf_packed **out,
                            bf_error *err)
{
    return find(weights, key_for(weights, step, hash, how), &step->im2col, blobs, out, err);
}

bf_status bf_weights_foresee(bf_weights *weights, const bf_step *step, const bf_blobs *blobs,
                             const bf_hash *hash, bf_packing how, bf_error *err)
{
    foreseen own = {key_for(weights, step, hash, how), task_for(weights, &step->im2col, blobs),
                    NULL};
    if (find_held(weights, &own.key) || bf_weight_cache_has(weights->cache, &own.key))
        return BF_OK;
    BF_ALLOC(&weights->holdings, own.holding, 1, err);
    BF_APPEND(&weights->holdings, weights->foreseen, weights->foreseen_count, own, err);
    return BF_OK;
}

static bf_status pack_foreseen(void *user, size_t index, bf_error *err)
{
    const bf_weights *weights = user;
    /* From the last, which tend to be the largest. */
    foreseen *own = &weights->foreseen[weights->foreseen_count - 1 - index];
    return bf_weight_cache_hold_now(weights->cache, &own->key, bf_packing_run, &own->task,
                                    &own->holding->weight, err);
}

bf_status bf_weights_pack_foreseen(bf_weights *weights, const bf_blobs *blobs, bf_error *err)
{
    bf_parallel *parallel = blobs ? blobs->parallel : weights->parallel;
    double cost = 0;
    for (size_t i = 0; i < weights->foreseen_count; i++)
        cost += BF_ELEMENT_COST *
                (double)weights->program->net->space.elements[weights->foreseen[i].key.site];
    bf_status status =
        bf_parallel_try(parallel, weights->foreseen_count, cost, pack_foreseen, weights, err);
    for (size_t i = 0; i < weights->foreseen_count; i++)
        if (weights->foreseen[i].holding->weight)
            note_held(weights, weights->foreseen[i].holding);
    weights->foreseen = NULL;
    weights->foreseen_count = 0;
    return status;
}

bf_status bf_weights_tensor(bf_weights *weights, int site, const bf_blobs *blobs,
                            const bf_hash *hash, const float **out, bf_error *err)
{
    const bf_packed *packed;
    BF_TRY(find(weights, (bf_weight_key){site, BF_NONE, BF_FORM_TENSOR, *hash}, NULL, blobs,
                &packed, err));
    *out = packed->data;
    return BF_OK;
}
