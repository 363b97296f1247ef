#include "worker/fit/weight.h"

#include <math.h>

#include "common/base/row_loop.h"
#include "common/base/util.h"
#include "common/graph/attributes.h"
#include "common/quant/methods.h"
#include "common/quant/pairs.h"
#include "worker/fit/rounding.h"
#include "worker/fit/sweep.h"

/* Biases stay within this many codes, which leaves the other half of an int32 to the products. */
static const double largest_bias_code = 0x1p30;
static const float least_scale = 1e-18F;

/* Float pairs stay this far within their limit, since rounding moves each code a little. */
static const float pair_margin = 2;

/* What a Gather reads of a table errs by the plain squared error. Where the table is a layer's
 * weight too, that is added to the covariance at this share of its mean variance. */
static const double lookup_damping = 0.3;

/* Over a weight, at the least. */
static const double rounding_passes = 4;

/* A convolution's patches overlap, and so say less than as many separate rows. With fewer than this
 * for each input, a deep one's regression fits more noise than error, and is the dearest of all. */
enum { DEEP_CONVOLUTION = 2048, ROWS_AN_INPUT = 16 };

typedef struct {
    const bf_fit *fit;
    bf_qweight outline;
    size_t groups, channels, depth, span;
    float *rows, *least_scales;
    bool *aimless;      /* for each use: it came without targets */
    bf_pairing pairing; /* that 8-bit codes must respect, with `least_pair_scales` */
    float *least_pair_scales;
    const float *covariance;
    double damping, energy;
    int count;
    bf_fitted *out;
    bf_grid shared[BF_WIDTH_SLOTS];
    bf_device_factor factor; /* of the group being fitted */
} fitting;

static bool is_looked_up(const bf_net *net, int site)
{
    for (const bf_layer *layer = net->layers; layer < net->layers + net->layer_count; layer++)
        if (layer->weight == site && layer->depth == 0)
            return true;
    return false;
}

bool bf_fit_compensates(const bf_net *net, int site)
{
    const bf_method *method = bf_method_find(net->sites[site].style.method);
    bool linear = false;
    for (const bf_layer *layer = net->layers; layer < net->layers + net->layer_count; layer++) {
        if (layer->weight == site && !layer->linear && layer->depth > 0)
            return false;
        linear |= layer->weight == site && layer->linear;
    }
    return linear && method && method->compensates;
}

bool bf_fit_regresses(const bf_net *net, int layer, const bf_im2col *im2col, size_t runs)
{
    /* Other readers of a shared weight were fitted to it as it is. */
    const int site = net->layers[layer].weight;
    int readers = 0;
    for (int i = 0; i < net->layer_count; i++)
        readers += net->layers[i].weight == site;
    const bool overlapping = im2col->depth > im2col->group_stride;
    const bool starved = overlapping && im2col->depth > DEEP_CONVOLUTION &&
                         im2col->rows * runs < ROWS_AN_INPUT * im2col->depth;
    return readers == 1 && bf_fit_compensates(net, site) && !starved &&
           im2col->depth <= BF_DEEPEST_COVARIANCE;
}

int bf_fit_recurrent_layer(const bf_net *net, int site)
{
    const bf_method *method = bf_method_find(net->sites[site].style.method);
    int found = BF_NONE, weight = net->sites[site].value;
    for (int i = 0; i < net->layer_count; i++) {
        const bf_node *node = &net->graph->nodes[net->layers[i].node];
        if (net->layers[i].weight != site)
            continue;
        if (found != BF_NONE || !bf_node_is_recurrent(node) ||
            (node->inputs[1] != weight && node->inputs[2] != weight))
            return BF_NONE;
        found = i;
    }
    bool fits = bf_qweight_outline(net, site).length <= BF_DEEPEST_COVARIANCE;
    return fits && method && method->compensates ? found : BF_NONE;
}

bf_survey_contents bf_fit_surveyed(const bf_net *net, int site, bf_formats formats, int sharers)
{
    bf_survey_contents out = {0};
    for (int id = 0; (id = bf_formats_next(formats, id));) {
        const bf_qweight outline = bf_qweight_outline_as(net, site, id);
        out.covariance |= outline.group < outline.length || bf_format_of(id).levels;
        out.factor |= outline.group == outline.length && --sharers == 0;
    }
    return out;
}

bool bf_fit_reads_tokens(const bf_net *net, int layer, const bf_im2col *im2col)
{
    const bf_node *node = &net->graph->nodes[net->layers[layer].node];
    return (bf_node_is(node, "MatMul") || bf_node_is(node, "Gemm") ||
            net->padding.sequence_count > 0) &&
           im2col->rows > (size_t)net->batch;
}

static double dot(size_t count, const float *row, const double *mean)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += row[i] * mean[i];
    return sum;
}

static const double *mean_for(const bf_statistics *use, size_t channel)
{
    return use->mean + channel / use->columns * use->depth;
}

typedef struct {
    const bf_statistics *use;
    const bf_qweight *weight;
    float *bias;
} correcting;

static bf_status correct_biases(void *user, bf_row_piece *rows)
{
    const correcting *own = user;
    const bf_statistics *use = own->use;
    float *row;
    BF_ALLOC(&rows->scratch, row, use->depth, rows->err);
    for (size_t c = rows->first; c < rows->end; c++) {
        bf_qweight_row(own->weight, (int64_t)c, row);
        own->bias[c] = (float)(use->target[c] - dot(use->depth, row, mean_for(use, c)));
    }
    return BF_OK;
}

bf_status bf_fit_bias(const bf_statistics *use, const bf_qweight *weight, bf_parallel *parallel,
                      bf_error *err)
{
    correcting own = {use, weight, (float *)bf_qweight_bias(weight, use->layer)};
    return bf_row_loop_run(parallel, (size_t)weight->channels, use->depth, correct_biases, &own,
                           err);
}

static bf_status each_piece(fitting *f, bf_status (*piece)(void *user, bf_row_piece *rows),
                            bf_error *err)
{
    return bf_row_loop_run(f->fit->parallel, f->channels, f->depth, piece, f, err);
}

/* The bias that channel c needs with its float weights. Without targets, a layer should keep the
 * mean output that those give. */
static double aim_bias(const fitting *f, int use_index, size_t c)
{
    const bf_net *net = f->fit->net;
    const bf_statistics *use = &f->fit->uses[use_index];
    const bf_tensor *bias = bf_graph_constant(net->graph, net->layers[use->layer].bias);
    const double product = dot(f->depth, f->rows + c * f->depth, mean_for(use, c));
    if (f->aimless[use_index])
        use->target[c] = (bias ? bf_tensor_real(bias, (int64_t)c) : 0) + product;
    return use->target[c] - product;
}

static bf_status read_rows(void *user, bf_row_piece *rows)
{
    const fitting *f = user;
    const bf_fit *fit = f->fit;
    float *own = f->rows + rows->first * f->depth;
    bf_extent extent = {0};
    bf_site_rows(fit->net, fit->site, rows->first, rows->end, own);
    fit->kernels->extent((rows->end - rows->first) * f->depth, own, &extent);
    if (extent.nans || extent.infinities)
        return BF_FAIL(rows->err, BF_BAD_INPUT,
                       "the weights of %s hold NaN or infinity; check how the model was trained "
                       "and exported",
                       fit->net->sites[fit->site].name);
    for (size_t c = rows->first; c < rows->end; c++) {
        double bias = 0;
        for (int u = 0; u < fit->use_count; u++)
            bias = BF_MAX(bias, fabs(aim_bias(f, u, c)));
        bias = fit->least_input_scale > 0 ? bias / fit->least_input_scale : 0;
        f->least_scales[c] = BF_MAX((float)(bias / largest_bias_code), least_scale);
    }
    return BF_OK;
}

/* Sets the rows, their least scales, and any targets that are missing. */
static bf_status read_weights(fitting *f, bf_arena *arena, bf_error *err)
{
    const bf_fit *fit = f->fit;
    BF_ALLOC(arena, f->rows, f->channels * f->depth, err);
    BF_ALLOC(arena, f->least_scales, f->channels, err);
    BF_ALLOC(arena, f->least_pair_scales, f->channels, err);
    BF_ALLOC(arena, f->aimless, fit->use_count, err);
    for (int u = 0; u < fit->use_count; u++)
        if ((f->aimless[u] = !fit->uses[u].target))
            BF_ALLOC(arena, fit->uses[u].target, f->channels, err);
    BF_TRY(each_piece(f, read_rows, err));
    bf_site_page_out(fit->net, fit->site);
    return BF_OK;
}

static bool keeps_small_pairs(const bf_qweight *weight)
{
    return weight->bits == 8 && bf_qweight_groups(weight) == 1;
}

typedef struct {
    const fitting *f;
    size_t first, count; /* channels */
    const bf_objective *objective;
    const bf_fitted *leader;
} channel_group;

static void bound_pairs(void *user, size_t from, size_t end)
{
    const channel_group *g = user;
    const fitting *f = g->f;
    for (size_t c = g->first + from; c < g->first + end; c++) {
        float pair = bf_pairs_largest(f->pairing, f->rows + c * f->depth);
        f->least_pair_scales[c] = BF_MAX(f->least_scales[c], pair / (BF_PAIR_LIMIT - pair_margin));
    }
}

/* Brings the least scales of a format up to date for those channels. */
static void update_least_scales(channel_group *g, const bf_qweight *weight)
{
    const bf_pairing pairing = g->f->pairing;
    const double cost = BF_ELEMENT_COST * (double)(g->count * pairing.inputs * pairing.taps);
    if (keeps_small_pairs(weight))
        bf_parallel_for(g->f->fit->parallel,
                        &(bf_loop){g->count, BF_ROW_UNIT, cost, bound_pairs, g});
}

static const float *least_scales_of(const fitting *f, const bf_qweight *weight)
{
    return keeps_small_pairs(weight) ? f->least_pair_scales : f->least_scales;
}

static double trace(const bf_statistics *use)
{
    const size_t span = bf_covariance_span(use->depth);
    double sum = 0;
    for (size_t i = 0; i < use->groups * use->depth; i++)
        sum += use->covariance[i * span + i % use->depth % span];
    return sum;
}

/* Layers that share a weight count alike, however large their inputs are. */
static void pool_covariances(fitting *f)
{
    const bf_statistics *first = f->fit->recurrent ? f->fit->recurrent : f->fit->uses;
    size_t rows = f->fit->recurrent ? first->rows : 0;
    f->groups = 1;
    for (int u = 0; u < f->fit->use_count; u++) {
        if (!first[u].covariance || first[u].groups != first->groups)
            return;
        rows += first[u].rows;
    }
    if (rows == 0)
        return;
    double own = trace(first);
    for (int u = 1; u < f->fit->use_count; u++) {
        double other = trace(&first[u]);
        if (other > 0)
            f->fit->kernels->add_scaled(first->groups * f->depth * f->span, first[u].covariance,
                                        own > 0 ? (float)(own / other) : 1, first->covariance);
    }
    f->groups = first->groups;
    f->covariance = first->covariance;
    /* With few rows for its size, a covariance has directions that only seem not to matter. */
    f->damping = 0.01 + 0.5 * (double)f->span / (double)rows;
    if (is_looked_up(f->fit->net, f->fit->site))
        f->damping += lookup_damping;
}

static bf_status regress(fitting *f, const bf_objective *objective, size_t first, size_t count,
                         bf_arena *scratch, bf_error *err)
{
    const bf_fit *fit = f->fit;
    size_t at = first * f->depth, size = count * f->depth;
    float *rows = f->rows + at, *solved = bf_arena_copy(scratch, rows, size * sizeof *rows);
    if (!solved)
        return BF_NO_MEMORY(err);
    BF_TRY(bf_objective_regress(objective, fit->uses->cross + at, count, solved, err));
    fit->kernels->binary[BF_SUB](size, solved, 1, rows, 1, solved);
    fit->kernels->add_scaled(size, solved, fit->pull, rows);
    return BF_OK;
}

static bf_status round_format(void *user, size_t index, bf_error *err)
{
    const channel_group *g = user;
    const fitting *f = g->f;
    const bf_style *style = &f->fit->net->sites[f->fit->site].style;
    bf_fitted *out = &f->out[index];
    if (out->weight.group != g->leader->weight.group)
        return BF_OK;
    if (bf_format_of(out->format).levels && f->groups == 1) {
        bf_entropy_task priced = {g->objective, f->covariance,   bf_format_of(out->format),
                                  f->rows,      f->least_scales, f->fit->allowance};
        return bf_entropy_round(&priced, &out->weight, &out->loss, err);
    }
    int bits = out->weight.bits;
    bf_rounding_task task = {g->objective,
                             bf_codes_for(style, bits),
                             f->rows,
                             least_scales_of(f, &out->weight),
                             style->per_tensor ? &f->shared[bits] : NULL,
                             g->first,
                             g->count};
    task.codes.half_scales = bf_format_of(out->format).group != 0;
    return bf_rounding_run(&task, &out->weight, &out->loss, err);
}

/* Rounds one group of channels in the formats whose scales span as many inputs as `leader`'s. Those
 * share a Cholesky factor. */
static bf_status fit_group(fitting *f, size_t group, bf_fitted *leader, bf_arena *scratch,
                           bf_error *err)
{
    const bf_fit *fit = f->fit;
    size_t count = f->channels / f->groups, first = group * count;
    bf_objective objective;
    const bool known =
        fit->use_count == 1 && fit->uses->factor.matrix && (size_t)leader->weight.group == f->depth;
    BF_TRY(bf_objective_create_on(fit->device, known ? &fit->uses->factor : NULL,
                                  f->covariance ? f->covariance + group * f->depth * f->span : NULL,
                                  f->depth, (size_t)leader->weight.group, f->damping, fit->kernels,
                                  fit->parallel, scratch, &objective, err));
    f->factor = objective.device;
    if (leader == f->out && fit->use_count == 1 && fit->uses->cross)
        BF_TRY(regress(f, &objective, first, count, scratch, err));
    for (size_t c = first; leader == f->out && c < first + count; c++) {
        const float *row = f->rows + c * f->depth;
        f->energy += objective.unit * fit->kernels->dot(f->depth, row, row);
    }
    channel_group g = {f, first, count, &objective, leader};
    for (const bf_fitted *out = leader; out < f->out + f->count; out++)
        if (out->weight.group == leader->weight.group)
            update_least_scales(&g, &out->weight);
    const double cost = BF_ELEMENT_COST * (double)f->count * (double)(count * f->depth);
    return bf_parallel_try(fit->device ? NULL : fit->parallel, (size_t)f->count,
                           rounding_passes * cost, round_format, &g, err);
}

static bool leads(const fitting *f, const bf_fitted *leader)
{
    for (const bf_fitted *out = f->out; out < leader; out++)
        if (out->weight.group == leader->weight.group)
            return false;
    return true;
}

static bf_status add_format(fitting *f, int format, bf_arena *arena, bf_error *err)
{
    const bf_style *style = &f->fit->net->sites[f->fit->site].style;
    f->out[f->count] =
        (bf_fitted){bf_qweight_outline_as(f->fit->net, f->fit->site, format), 0, format};
    bf_qweight *weight = &f->out[f->count++].weight;
    int bits = weight->bits;
    weight->bias_count = f->fit->use_count;
    BF_ALLOC(arena, weight->codes, f->channels * f->depth, err);
    BF_ALLOC(arena, weight->scales, weight->channels * bf_qweight_groups(weight), err);
    BF_ALLOC(arena, weight->zeros, weight->channels * bf_qweight_groups(weight), err);
    BF_ALLOC(arena, weight->biases, weight->bias_count, err);
    for (int u = 0; u < weight->bias_count; u++) {
        weight->biases[u].layer = f->fit->uses[u].layer;
        BF_ALLOC(arena, weight->biases[u].values, f->channels, err);
    }
    if (style->per_tensor) {
        bf_codes codes = bf_codes_for(style, bits);
        const float *least = least_scales_of(f, weight);
        update_least_scales(&(channel_group){f, .count = f->channels}, weight);
        f->shared[bits] =
            bf_codes_shared_grid(&codes, f->fit->kernels, f->channels * f->depth, f->rows,
                                 f->fit->kernels->largest(f->channels, least));
    }
    return BF_OK;
}

static bf_status clip_pairs(void *user, bf_row_piece *rows)
{
    const fitting *f = user;
    for (const bf_fitted *out = f->out; out < f->out + f->count; out++) {
        bf_qweight own = bf_qweight_slice(&out->weight, rows->first, rows->end);
        if (keeps_small_pairs(&own))
            bf_pairs_clip(f->pairing, &own);
    }
    return BF_OK;
}

bf_status bf_fit_factor(const bf_fit *fit, bf_arena *arena, bf_error *err)
{
    fitting f = {.fit = fit, .depth = fit->uses->depth};
    f.span = bf_covariance_span(f.depth);
    pool_covariances(&f);
    if (!f.covariance || f.groups > 1 || f.span < f.depth)
        return BF_OK;
    return bf_objective_factor(fit->device, f.covariance, f.depth, f.damping, fit->kernels,
                               fit->parallel, arena, &fit->uses->factor, err);
}

bf_status bf_fit_weight(const bf_fit *fit, bf_formats formats, bf_arena *arena, bf_fitted *out,
                        bf_error *err)
{
    fitting f = {.fit = fit, .outline = bf_qweight_outline(fit->net, fit->site), .out = out};
    f.channels = (size_t)f.outline.channels;
    f.depth = (size_t)f.outline.length;
    f.span = bf_covariance_span(f.depth);
    const bf_style *style = &fit->net->sites[fit->site].style;
    if (style->small_pairs && style->symmetric)
        f.pairing = bf_pairing_of(fit->net, fit->site);
    BF_TRY(read_weights(&f, arena, err));
    pool_covariances(&f);
    for (int id = 0; (id = bf_formats_next(formats, id));)
        BF_TRY(add_format(&f, id, arena, err));

    for (bf_fitted *leader = out; leader < out + f.count; leader++) {
        for (size_t group = 0; group < f.groups && leads(&f, leader); group++) {
            bf_arena scratch = {0};
            bf_status status = fit_group(&f, group, leader, &scratch, err);
            bf_device_factor_clear(&f.factor);
            bf_arena_clear(&scratch);
            BF_TRY(status);
        }
    }
    BF_TRY(each_piece(&f, clip_pairs, err));
    for (int i = 0; i < f.count; i++) {
        out[i].loss = f.energy > 0 && isfinite(out[i].loss) ? out[i].loss / f.energy : 0;
        for (int u = 0; u < fit->use_count; u++)
            BF_TRY(bf_fit_bias(&fit->uses[u], &out[i].weight, fit->parallel, err));
    }
    return BF_OK;
}
