#include "coordinator/equalise/balance.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"
#include "common/graph/cursor.h"

enum { MOST_CHANNELS = 1 << 17, SWEEPS = 64, MANY_VALUES = 10000 };

/* A tensor is uneven where the square of its widest channel's range is this many times the mean.
 * That is the most by which equalising could divide its rounding error. */
static const double uneven = 2, worth_a_multiply = 4;

/* A channel this far below its tensor's widest is as good as dead, and says nothing. */
static const double negligible = 0x1p-16;
static const double as_good_as_infinite = 1e30;

/* Samples can mislead about a channel that they hardly excite, so no scale goes far. */
static const double widest_scale = 256, widest_correction = 16;

/* A sparse matrix of magnitudes: a row for each tensor, and a column for each class. */
typedef struct {
    int row, id;
    double value;
} entry;

typedef struct {
    const bf_classes *classes;
    bf_arena *arena;
    int row_count;
    size_t count;
    entry *entries;
} magnitudes;

double bf_strength_value(int strength)
{
    return 0.5 + 0.25 * strength;
}

unsigned bf_balance_axes(const bf_channels *channels, int site)
{
    bf_class_map labels = channels->sites[site];
    unsigned axes = 0;
    for (int i = 0; i < labels.shape.rank; i++)
        axes |= (unsigned)(labels.shape.dims[i] > 1) << i;
    bool needed = bf_shape_elements(&labels.shape) <= MOST_CHANNELS &&
                  !bf_class_map_all_pinned(&channels->classes, labels);
    return needed ? axes : 0;
}

static bf_status add_row(magnitudes *m, bf_class_map labels, const double *values, bf_error *err)
{
    int64_t count = bf_shape_elements(&labels.shape);
    double largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = BF_MAX(largest, values[i]);
    for (int64_t i = 0; largest < as_good_as_infinite && i < count; i++) {
        entry item = {m->row_count, bf_classes_find(m->classes, labels.ids[i]), values[i]};
        if (values[i] > largest * negligible)
            BF_APPEND(m->arena, m->entries, m->count, item, err);
    }
    m->row_count++;
    return BF_OK;
}

/* Sinkhorn's iteration: finds a level for each row and a size for each class, whose products are
 * close to the entries. In the end no entry is above its product, which matters more for a range.
 */
static bf_status factorise(const magnitudes *m, bool bound, double **out, bf_error *err)
{
    int ids = m->classes->count, most = BF_MAX(ids, m->row_count);
    double *sizes, *levels, *sums, *counts;
    BF_ALLOC(m->arena, sizes, ids, err);
    BF_ALLOC(m->arena, levels, m->row_count, err);
    BF_ALLOC(m->arena, sums, most, err);
    BF_ALLOC(m->arena, counts, most, err);
    for (int i = 0; i < ids; i++)
        sizes[i] = 1;
    for (int step = 0; step < 2 * SWEEPS; step++) {
        bool of_classes = step % 2, last = bound && step == 2 * SWEEPS - 1;
        memset(sums, 0, (size_t)most * sizeof *sums);
        memset(counts, 0, (size_t)most * sizeof *counts);
        for (const entry *e = m->entries; e < m->entries + m->count; e++) {
            int at = of_classes ? e->id : e->row;
            double ratio = e->value / (of_classes ? levels[e->row] : sizes[e->id]);
            sums[at] = last ? BF_MAX(sums[at], ratio * ratio) : sums[at] + ratio * ratio;
            counts[at] = last ? 1 : counts[at] + 1;
        }
        for (int i = of_classes ? BF_PINNED + 1 : 0; i < (of_classes ? ids : m->row_count); i++)
            if (counts[i] > 0)
                (of_classes ? sizes : levels)[i] = sqrt(sums[i] / counts[i]);
    }
    *out = sizes;
    return BF_OK;
}

/* How many values of each channel the peaks were taken from. */
static int64_t values_seen(const bf_net *net, int site, const bf_peaks *peaks)
{
    int64_t elements = bf_shape_elements(&net->graph->values[net->sites[site].value].tensor.shape);
    return elements / peaks->count * peaks->runs;
}

static double unevenness(const bf_net *net, int site, const bf_peaks *peaks)
{
    double largest = 0, sum = 0;
    for (int64_t i = 0; i < peaks->count; i++) {
        largest = BF_MAX(largest, peaks->channels[i].squares);
        sum += peaks->channels[i].squares;
    }
    if (!(sum > 0 && isfinite(sum)))
        return 1;
    /* On few values, the widest of many equal channels stands out by chance: the far tail of a
     * chi-squared mean. That is not worth a trial. */
    double ratio = largest * (double)peaks->count / sum,
           seen = (double)values_seen(net, site, peaks);
    return ratio > 1 + 5 * sqrt(2 / seen) + 17 / seen ? ratio : 1;
}

/* Unites the labels' free classes in `groups`, and returns their group. */
static int join(const bf_classes *classes, bf_classes *groups, bf_class_map labels)
{
    int group = BF_PINNED;
    for (int64_t i = 0, count = bf_shape_elements(&labels.shape); i < count; i++) {
        int id = bf_classes_find(classes, labels.ids[i]);
        group = group == BF_PINNED ? id : group;
        if (id != BF_PINNED)
            bf_classes_unite(groups, group, id);
    }
    return bf_classes_find(groups, group);
}

/* Tensors that share channels form a group, which is left alone unless one of them is uneven. */
static bf_status pin_even_groups(bf_channels *channels, const bf_peaks *peaks, bf_arena *arena,
                                 bf_error *err)
{
    bf_classes *classes = &channels->classes, groups = *classes;
    int sites = channels->net->space.site_count;
    double *worst;
    bool *multiplied;
    BF_ALLOC(arena, worst, classes->count, err);
    BF_ALLOC(arena, multiplied, classes->count, err);
    BF_ALLOC(arena, groups.parents, classes->count, err);
    memcpy(groups.parents, classes->parents, (size_t)classes->count * sizeof *groups.parents);
    for (int site = 0; site < sites; site++)
        join(classes, &groups, channels->sites[site]);
    for (int i = 0; i < channels->multiply_count; i++)
        multiplied[join(classes, &groups, channels->multiplies[i].labels)] = true;
    for (int site = 0; site < sites; site++) {
        int group = join(classes, &groups, channels->sites[site]);
        worst[group] = BF_MAX(worst[group], unevenness(channels->net, site, &peaks[site]));
    }
    for (int id = BF_PINNED + 1; id < classes->count; id++) {
        int group = bf_classes_find(&groups, id);
        if (worst[group] < (multiplied[group] ? worth_a_multiply : uneven))
            bf_classes_unite(classes, id, BF_PINNED);
    }
    return BF_OK;
}

/* A channel that filled its grid would be clipped by any sample beyond those seen. So it keeps
 * headroom, the more so the more its peaks vary, though never more than its tensor gave it. */
static bf_status add_ranges(magnitudes *m, const bf_channels *channels, int site,
                            const bf_peaks *peaks, bf_error *err)
{
    bool well_known = values_seen(channels->net, site, peaks) >= MANY_VALUES;
    double *ranges, widest = 0;
    BF_ALLOC(m->arena, ranges, peaks->count, err);
    for (int64_t i = 0; i < peaks->count; i++)
        widest = BF_MAX(widest, peaks->channels[i].largest);
    for (int64_t i = 0; i < peaks->count; i++) {
        bf_peak peak = peaks->channels[i];
        double usual = sqrt(peak.squares / (double)peaks->runs);
        double spread = usual > 0 ? peak.largest / usual : 1;
        ranges[i] = BF_MIN(peak.largest * (well_known ? sqrt(spread) : spread), widest);
    }
    return add_row(m, channels->sites[site], ranges, err);
}

typedef struct {
    const bf_channels *channels;
    const double *even;
    double **columns; /* for each weight; NULL unless it reads channels that may be scaled */
} weighing;

/* The floats may be at an odd address. */
static inline double add_squares(double sum, const char *floats, int64_t count, double scale,
                                 double unit)
{
    for (int64_t i = 0; i < count; i++) {
        float element;
        memcpy(&element, floats + (size_t)i * sizeof element, sizeof element);
        const double value = element * scale;
        sum += value * value / unit;
    }
    return sum;
}

/* How large the weights that read each channel would be if activations were even. They count
 * against the others that share their quantizer's scale. */
static bf_status weigh_columns(void *user, size_t site, bf_error *err)
{
    const weighing *w = user;
    const bf_channels *channels = w->channels;
    const double *even = w->even;
    double *columns = w->columns[site];
    const bf_site *own = &channels->net->sites[site];
    const bf_scaled_constant *constant = &channels->constants[own->value];
    const bf_tensor *weight = &channels->net->graph->values[own->value].tensor;
    bf_class_map reads = constant->reads;
    if (!columns)
        return BF_OK;
    bf_shape rows = bf_class_map_line(weight->shape.rank, own->axis, weight->shape.dims[own->axis]);
    int64_t row_count = bf_shape_elements(&rows), column_count = bf_shape_elements(&reads.shape);
    double *energies = calloc((size_t)row_count + 1, sizeof *energies);
    if (!energies)
        return BF_NO_MEMORY(err);
    bf_class_map writes = constant->writes;
    bool shared = own->style.per_tensor && bf_shape_equal(&writes.shape, &rows);
    for (int64_t i = 0; shared && i < row_count; i++)
        energies[i] = even[writes.ids[i]] * even[writes.ids[i]];
    bf_shape runs = weight->shape;
    const int64_t run = bf_cursor_take_runs(&runs, &rows, &reads.shape);
    for (int pass = shared; pass < 2; pass++) {
        bf_cursor in_rows = bf_cursor_start(&runs, &rows);
        bf_cursor in_columns = bf_cursor_start(&runs, &reads.shape);
        for (int64_t i = 0, count = bf_shape_elements(&weight->shape); i < count; i += run) {
            const int64_t row = bf_cursor_next(&in_rows), column = bf_cursor_next(&in_columns);
            const char *elements = (const char *)weight->data + (size_t)i * sizeof(float);
            const double scale = even[reads.ids[column]];
            if (pass == 0)
                energies[row] = add_squares(energies[row], elements, run, scale, 1);
            else if (energies[row] > 0)
                columns[column] = add_squares(columns[column], elements, run, scale, energies[row]);
        }
    }
    bf_graph_page_out(channels->net->graph, weight);
    for (int64_t i = 0; i < column_count; i++)
        columns[i] = sqrt(columns[i]);
    free(energies);
    return BF_OK;
}

static bf_class_map reads_of(const bf_channels *channels, size_t site)
{
    return channels->constants[channels->net->sites[site].value].reads;
}

static bf_status add_weights(magnitudes *m, const bf_channels *channels, const double *even,
                             bf_parallel *cores, bf_error *err)
{
    const size_t count = (size_t)channels->net->space.weight_count;
    weighing w = {channels, even, (double **)bf_arena_alloc(m->arena, count, sizeof(double *))};
    if (!w.columns)
        return BF_NO_MEMORY(err);
    for (size_t site = 0; site < count; site++) {
        const bf_class_map reads = reads_of(channels, site);
        if (reads.ids && !bf_class_map_all_pinned(m->classes, reads))
            BF_ALLOC(m->arena, w.columns[site], bf_shape_elements(&reads.shape), err);
    }
    BF_TRY(bf_parallel_try(cores, count, INFINITY, weigh_columns, &w, err));
    for (size_t site = 0; site < count; site++)
        if (w.columns[site])
            BF_TRY(add_row(m, reads_of(channels, site), w.columns[site], err));
    return BF_OK;
}

/* The channel that sets a tensor's range has no headroom. That stays the lot of the one that was
 * widest before, so no other may be stretched further for its weights' sake. */
static void protect_headroom(const bf_classes *classes, bf_class_map labels, const bf_peaks *peaks,
                             double *sizes)
{
    int64_t widest = 0;
    for (int64_t i = 1; i < peaks->count; i++)
        if (peaks->channels[i].largest > peaks->channels[widest].largest)
            widest = i;
    double limit = sizes[bf_classes_find(classes, labels.ids[widest])];
    for (int64_t i = 0; i < peaks->count; i++) {
        double *size = &sizes[bf_classes_find(classes, labels.ids[i])];
        *size = BF_MIN(*size, limit);
    }
}

/* Gives every id its class's size, within a factor of `widest` of 1. */
static void spread_sizes(const bf_classes *classes, double widest, double *sizes)
{
    for (int id = 0; id < classes->count; id++)
        sizes[id] = BF_CLAMP(sizes[bf_classes_find(classes, id)], 1 / widest, widest);
}

bf_status bf_balance_find(bf_channels *channels, const bf_peaks *peaks, bf_parallel *cores,
                          bf_arena *arena, bf_balance *out, bf_error *err)
{
    const bf_space *space = &channels->net->space;
    const bf_classes *classes = &channels->classes;
    magnitudes ranges = {.classes = classes, .arena = arena}, weights = ranges;
    BF_TRY(pin_even_groups(channels, peaks, arena, err));
    for (int site = space->weight_count; site < space->site_count; site++)
        if (bf_balance_axes(channels, site))
            BF_TRY(add_ranges(&ranges, channels, site, &peaks[site], err));
    *out = (bf_balance){.site_count = ranges.row_count};
    if (out->site_count == 0)
        return BF_OK;
    BF_TRY(factorise(&ranges, true, &out->for_activations, err));
    spread_sizes(classes, widest_scale, out->for_activations);
    BF_TRY(add_weights(&weights, channels, out->for_activations, cores, err));
    BF_TRY(factorise(&weights, false, &out->for_weights, err));
    for (int site = space->weight_count; site < space->site_count; site++)
        if (bf_balance_axes(channels, site))
            protect_headroom(classes, channels->sites[site], &peaks[site], out->for_weights);
    spread_sizes(classes, widest_correction, out->for_weights);
    return BF_OK;
}

void bf_balance_scales(const bf_channels *channels, const bf_balance *balance, int strength,
                       float *scales)
{
    for (int id = 0; id < channels->classes.count; id++) {
        /* To the power of 1 - strength, by square roots, since pow differs between machines. */
        double half = sqrt(balance->for_weights[id]);
        const double powers[BF_STRENGTH_COUNT] = {half, sqrt(half), 1};
        scales[id] = (float)(balance->for_activations[id] / powers[strength]);
    }
}
