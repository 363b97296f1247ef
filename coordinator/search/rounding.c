/* Has every weight rounded at every width, and rules out the widths that overflow an accumulator.
 */
#include "common/base/util.h"
#include "coordinator/search/state.h"
#include "worker/fit/moments.h"

/* A job holds the covariances of all its layers at once. */
static const double most_covariance_elements = 32e6;

/* Requests [first, end), and what they cost in multiplications. */
typedef struct {
    int first, end;
    double forward, own, covariance;
} group;

typedef struct {
    bf_searching *s;
    int request_count, group_count;
    bf_round_request *requests;
    group *groups;
} rounding;

static float least_input_scale(const bf_searching *s, int site)
{
    float least = 0;
    for (int i = 0; i < s->net->layer_count; i++) {
        const bf_layer *layer = &s->net->layers[i];
        int input =
            layer->linear && layer->weight == site ? s->net->grid_of[layer->input] : BF_NONE;
        for (int bits = 2; input != BF_NONE && bits <= 16; bits++) {
            float scale = s->sites[input].at[bits].grid.scale;
            if (scale > 0 && (least == 0 || scale < least))
                least = scale;
        }
    }
    return least;
}

static void add_cost(const bf_searching *s, const bf_round_request *request, group *g)
{
    /* Sweeps over a covariance for each width, each of half its elements. */
    const double sweeps = 25;
    bf_qweight outline = bf_qweight_outline(s->net, request->site);
    double samples = (double)bf_samples_count(&s->fitting), forward = 0;
    double depth = (double)outline.length, weights = (double)outline.channels * depth;
    double pairs = depth <= BF_DEEPEST_COVARIANCE ? depth * depth : 0;
    for (int i = 0; i < s->net->layer_count; i++) {
        const bf_layer *layer = &s->net->layers[i];
        double macs = (double)s->space.products[i].macs * samples;
        if (layer->weight == request->site && layer->linear) {
            size_t rows = bf_moments_rows((size_t)depth, 1, (size_t)(macs / weights));
            g->forward = BF_MAX(g->forward, forward);
            g->own += (double)rows * pairs / 2;
            g->covariance += pairs;
        }
        forward += macs;
    }
    g->own += __builtin_popcountll(request->widths) * sweeps * (double)outline.channels * pairs / 2;
}

/* Each job runs the float model up to its layers, so it takes on layers until their own work
 * outweighs that. */
static bf_status plan_jobs(rounding *r)
{
    bf_searching *s = r->s;
    BF_ALLOC(s->arena, r->requests, s->space.weight_count, s->err);
    BF_ALLOC(s->arena, r->groups, s->space.weight_count, s->err);
    for (int site = s->space.weight_count - 1; site >= 0; site--) {
        bf_round_request request = {site, s->space.widths[site] & ~BF_WIDTH(BF_FLOAT_BITS),
                                    least_input_scale(s, site)};
        if (!request.widths)
            continue;
        group *g = r->group_count ? &r->groups[r->group_count - 1] : NULL;
        if (!g || g->own >= g->forward || g->covariance >= most_covariance_elements) {
            g = &r->groups[r->group_count++];
            g->first = r->request_count;
        }
        r->requests[r->request_count++] = request;
        g->end = r->request_count;
        add_cost(s, &request, g);
    }
    return BF_OK;
}

static bf_status collect(void *user, size_t job, bf_span result, bf_error *err)
{
    const rounding *r = user;
    bf_reader in = {.rest = result};
    for (int i = r->groups[job].first; i < r->groups[job].end; i++)
        for (int bits = 0; (bits = bf_widths_next(r->requests[i].widths, bits));)
            r->s->sites[r->requests[i].site].at[bits].rounded = bf_rounded_unpack(&in);
    return bf_unpack_end(&in, "a rounding result", err);
}

/* `sites[0]` is the weight if the layer has one. A float operand has no integer accumulator. */
static int accumulator_bits(const bf_searching *s, const bf_layer *layer, const int *sites,
                            const uint8_t *bits)
{
    if (bits[0] == BF_FLOAT_BITS || bits[1] == BF_FLOAT_BITS)
        return 0;
    if (sites[0] < s->space.weight_count && layer->linear)
        return bf_reach_bits(s->sites[sites[0]].at[bits[0]].rounded.reach, bits[1]);
    int64_t most = layer->depth * (((int64_t)1 << bits[0]) - 1);
    return bf_reach_bits((bf_reach){most, most}, bits[1]);
}

static bf_status limit_accumulator(bf_searching *s, int index)
{
    const bf_layer *layer = &s->net->layers[index];
    const int *operands = s->space.products[index].sites;
    if (!layer->accumulator_bits || layer->depth == 0 || operands[0] < 0 || operands[1] < 0)
        return BF_OK;
    bf_link link = {.site_count = 2,
                    .sites = {BF_MIN(operands[0], operands[1]), BF_MAX(operands[0], operands[1])}};
    BF_ALLOC(s->arena, link.tuples, BF_WIDTH_SLOTS * BF_WIDTH_SLOTS, s->err);
    int least = INT32_MAX;
    for (int a = 0; (a = bf_widths_next(s->space.widths[link.sites[0]], a));) {
        for (int b = 0; (b = bf_widths_next(s->space.widths[link.sites[1]], b));) {
            uint8_t *tuple = link.tuples[link.tuple_count];
            tuple[0] = (uint8_t)a;
            tuple[1] = (uint8_t)b;
            int needed = accumulator_bits(s, layer, link.sites, tuple);
            least = BF_MIN(least, needed);
            link.tuple_count += needed <= layer->accumulator_bits;
        }
    }
    if (link.tuple_count == 0)
        return BF_FAIL(s->err, BF_INFEASIBLE,
                       "%s needs an accumulator of %d bits even at its narrowest widths, and the "
                       "limit is %d; raise the limit or offer narrower widths",
                       s->net->graph->nodes[layer->node].name, least, layer->accumulator_bits);
    s->space.links[s->space.link_count++] = link;
    return BF_OK;
}

bf_status bf_search_round(bf_searching *s)
{
    rounding r = {.s = s};
    bf_jobs jobs = {0};
    bf_subject subject = bf_samples_subject(s, &s->fitting);
    BF_TRY(plan_jobs(&r));
    for (const group *g = r.groups; g < r.groups + r.group_count; g++) {
        bf_buffer spec = {0};
        bf_round_spec(&subject, r.requests + g->first, g->end - g->first, &spec);
        BF_TRY(bf_jobs_add(s, &jobs, &spec, "rounding up to %s",
                           s->net->sites[r.requests[g->first].site].name));
    }
    BF_TRY(bf_jobs_run(s, "rounding weights", &jobs, 0, collect, &r));
    for (int i = 0; i < s->net->layer_count; i++)
        BF_TRY(limit_accumulator(s, i));
    return BF_OK;
}
