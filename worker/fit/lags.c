#include "worker/fit/lags.h"

#include <string.h>

#include "common/base/util.h"
#include "worker/fit/products.h"

enum { MOST_TAPS = 64, MOST_HELD = 64, HELD_BYTES = 8 << 20, PADDING = -1 };

/* Pixels [later, later + count), each with the one as far on from `earlier`. */
typedef struct {
    int32_t later, earlier, count;
} stretch;

typedef struct {
    int32_t distance; /* on the canvas */
    uint64_t taps;    /* that see the later pixel, while another sees the earlier one */
    size_t stretch_count, pairs;
    stretch *stretches;
    void *sums;              /* [later channel][earlier channel] */
    double *later, *earlier; /* for codes, the sums of each side */
} lag;

struct bf_lags {
    bf_arena *arena;
    bf_products products;
    size_t channels, taps, canvas, pixels, sums_pitch;
    int32_t offsets[MOST_TAPS]; /* of the taps on the canvas */
    int32_t *places;            /* for each place on the canvas, its pixel or PADDING */
    size_t lag_count;
    lag *lags;
    size_t capacity, held, runs;
    uint8_t *rows; /* [pixel][run held][pitch] */
    int32_t zero;
    uint8_t *left, *right; /* the same rows interleaved, for codes */
    float *reals, *totals; /* for codes: a pixel's, and [pixel][channel] over all runs */
    float *sums;           /* of all the lags */
    bf_mirrors mirrors;
    int32_t *segments; /* the lags' stretches, as a device reads them */
};

static bf_status find_pixels(bf_lags *l, const bf_im2col *p, bf_arena *scratch, bf_error *err)
{
    uint8_t *ones, *canvas;
    BF_ALLOC(scratch, ones, p->padding.in_count, err);
    BF_ALLOC(scratch, canvas, p->padding.out_count, err);
    BF_ALLOC(l->arena, l->places, l->canvas, err);
    memset(ones, 1, p->padding.in_count);
    bf_shuffle_codes(&p->padding, 1, ones, 0, canvas);
    for (size_t i = 0; i < l->canvas; i++)
        l->places[i] = canvas[i * l->channels] ? (int32_t)l->pixels++ : PADDING;
    return BF_OK;
}

static bf_status add_pair(bf_lags *l, lag wanted, stretch pair, bf_error *err)
{
    size_t i = l->lag_count;
    while (i > 0 &&
           (l->lags[i - 1].distance != wanted.distance || l->lags[i - 1].taps != wanted.taps))
        i--;
    if (i == 0) {
        BF_APPEND(l->arena, l->lags, l->lag_count, wanted, err);
        i = l->lag_count;
    }
    lag *own = &l->lags[i - 1];
    stretch *last = own->pairs++ ? &own->stretches[own->stretch_count - 1] : NULL;
    if (last && last->later + last->count == pair.later &&
        last->earlier + last->count == pair.earlier)
        last->count++;
    else
        BF_APPEND(l->arena, own->stretches, own->stretch_count, pair, err);
    return BF_OK;
}

/* The taps that have another `distance` before them. */
static uint64_t taps_at(const bf_lags *l, int32_t distance)
{
    uint64_t taps = 0;
    for (size_t t = 0; t < l->taps; t++)
        for (size_t u = 0; u <= t; u++)
            taps |= (uint64_t)(l->offsets[t] - l->offsets[u] == distance) << t;
    return taps;
}

static bf_status add_distance(bf_lags *l, const bool *starts, int32_t distance, uint64_t taps,
                              bf_error *err)
{
    for (int32_t at = distance; at < (int32_t)l->canvas; at++) {
        stretch pair = {l->places[at], l->places[at - distance], 1};
        lag wanted = {.distance = distance};
        for (size_t t = 0; t < l->taps; t++)
            if (taps >> t & 1 && at >= l->offsets[t] && starts[at - l->offsets[t]])
                wanted.taps |= (uint64_t)1 << t;
        if (wanted.taps && pair.later != PADDING && pair.earlier != PADDING)
            BF_TRY(add_pair(l, wanted, pair, err));
    }
    return BF_OK;
}

static bf_status find_lags(bf_lags *l, const bf_im2col *p, bf_arena *scratch, bf_error *err)
{
    bool *starts; /* of patches */
    BF_TRY(find_pixels(l, p, scratch, err));
    BF_ALLOC(scratch, starts, l->canvas, err);
    for (size_t row = 0; row < p->rows; row++)
        starts[(size_t)p->row_offsets[row] / l->channels] = true;
    for (size_t t = 0; t < l->taps; t++)
        l->offsets[t] = p->real_steps[t * l->channels] / (int32_t)l->channels;
    for (size_t t = 0; t < l->taps; t++) {
        for (size_t u = 0; u <= t; u++) {
            int32_t distance = l->offsets[t] - l->offsets[u];
            uint64_t taps = taps_at(l, distance);
            if ((size_t)__builtin_ctzll(taps) == t) /* the first time at this distance */
                BF_TRY(add_distance(l, starts, distance, taps, err));
        }
    }
    return BF_OK;
}

/* A run's work, in half products of two pixels. */
static size_t halves_of(const bf_lags *l)
{
    size_t halves = 0;
    for (size_t i = 0; i < l->lag_count; i++)
        halves += l->lags[i].pairs * (l->lags[i].distance ? 2 : 1);
    return halves;
}

/* Without padding, floats could have a mean so far above their spread that raw products cancel. */
static bool pays(const bf_lags *l, size_t rows)
{
    return l->pixels > 0 && l->pixels < l->canvas && l->lag_count <= l->taps * l->taps &&
           2 * halves_of(l) <= rows * l->taps * l->taps;
}

static size_t row_bytes(const bf_lags *l)
{
    return l->products.pitch * (l->products.coded ? 1 : sizeof(float));
}

static bf_status allocate(bf_lags *l, size_t runs, bf_error *err)
{
    size_t most = BF_CLAMP(HELD_BYTES / (l->pixels * row_bytes(l)), 1, MOST_HELD);
    l->capacity = BF_CEIL_DIV(runs, BF_CEIL_DIV(runs, most));
    l->capacity = BF_ROUND_UP(l->capacity, l->products.coded ? BF_QUAD : 1);
    size_t bytes = l->pixels * l->capacity * row_bytes(l);
    BF_ALLOC(l->arena, l->rows, bytes, err);
    BF_ALLOC_SUMS(l->arena, l->sums, l->lag_count * l->channels * l->sums_pitch, err);
    for (lag *own = l->lags; own < l->lags + l->lag_count; own++) {
        own->sums = l->sums + (size_t)(own - l->lags) * l->channels * l->sums_pitch;
        BF_ALLOC(l->arena, own->later, 2 * l->channels, err);
        own->earlier = own->later + l->channels;
    }
    if (!l->products.coded)
        return BF_OK;
    BF_ALLOC(l->arena, l->left, bytes, err);
    BF_ALLOC(l->arena, l->right, bytes, err);
    BF_ALLOC(l->arena, l->reals, l->channels, err);
    BF_ALLOC_SUMS(l->arena, l->totals, l->pixels * l->channels, err);
    return BF_OK;
}

bf_status bf_lags_create(const bf_im2col *im2col, size_t runs, const bf_rounding *codes,
                         const bf_kernels *kernels, bf_arena *arena, bf_lags **out, bf_error *err)
{
    size_t channels = im2col->group_stride;
    *out = NULL;
    if (im2col->groups > 1 || channels < BF_PANEL || im2col->depth <= channels ||
        im2col->depth > MOST_TAPS * channels || runs == 0)
        return BF_OK;
    bf_lags *l;
    BF_ALLOC(arena, l, 1, err);
    *l = (bf_lags){.arena = arena,
                   .channels = channels,
                   .taps = im2col->depth / channels,
                   .canvas = im2col->padding.out_count / channels,
                   .sums_pitch = bf_products_pitch(channels),
                   .zero = codes ? codes->zero : 0};
    bf_arena scratch = {0};
    bf_status status = find_lags(l, im2col, &scratch, err);
    bf_arena_clear(&scratch);
    if (status != BF_OK || !pays(l, im2col->rows))
        return status;
    *out = l;
    BF_TRY(bf_products_prepare(kernels, codes, channels, arena, &l->products, err));
    return allocate(l, runs, err);
}

static uint8_t *side(const bf_lags *l, bool left)
{
    return !l->products.coded ? l->rows : left ? l->left : l->right;
}

bf_status bf_lags_use(bf_lags *l, bf_device_queue *device, bf_error *err)
{
    const size_t pixel = l->capacity * row_bytes(l);
    const int32_t words = (int32_t)(pixel / 4), together = l->products.coded ? BF_QUAD : 1;
    size_t size = l->lag_count + 1, at = size;
    for (size_t i = 0; i < l->lag_count; i++)
        size += 3 * l->lags[i].stretch_count;
    BF_ALLOC(l->arena, l->segments, size, err);
    for (size_t i = 0; i < l->lag_count; i++) {
        const lag *own = &l->lags[i];
        l->segments[i] = (int32_t)at;
        for (const stretch *s = own->stretches; s < own->stretches + own->stretch_count; s++) {
            l->segments[at++] = s->later * words * together;
            l->segments[at++] = s->earlier * words;
            l->segments[at++] = s->count * (int32_t)l->capacity / together;
        }
    }
    l->segments[l->lag_count] = (int32_t)at;
    l->mirrors.queue = device;
    bf_mirrors_add(&l->mirrors, l->segments, size * sizeof *l->segments);
    bf_mirrors_add(&l->mirrors, side(l, true), l->pixels * pixel);
    bf_mirrors_add(&l->mirrors, l->right, l->pixels * pixel);
    bf_mirrors_add(&l->mirrors, l->sums,
                   l->lag_count * l->channels * l->sums_pitch * sizeof(float));
    bf_mirrors_send(&l->mirrors, l->segments);
    return BF_OK;
}

void bf_lags_release(bf_lags *lags)
{
    if (lags)
        bf_mirrors_clear(&lags->mirrors);
}

/* Blanks the runs that are missing from each pixel, and interleaves the codes. */
static void prepare_pixels(const bf_lags *l)
{
    const size_t size = row_bytes(l), pixel = l->capacity * size;
    for (size_t i = 0; i < l->pixels; i++)
        memset(l->rows + i * pixel + l->held * size, 0, (l->capacity - l->held) * size);
    for (size_t at = 0; l->products.coded && at < l->pixels * pixel; at += BF_QUAD * size) {
        const uint8_t *top = l->rows + at;
        const uint8_t *const rows[] = {top, top + size, top + 2 * size, top + 3 * size};
        l->products.kernels->interleave(l->channels, rows, l->left + at, (int8_t *)l->right + at,
                                        NULL);
    }
}

typedef struct {
    const bf_lags *lags;
    bf_parallel *parallel;
} multiplying;

/* A few lags have most of the pairs, so their products are shared too. */
static void multiply_lags(void *user, size_t first, size_t end)
{
    const multiplying *m = user;
    const bf_lags *l = m->lags;
    const size_t pixel = l->capacity * row_bytes(l);
    const uint8_t *left = side(l, true), *right = side(l, false);
    for (const lag *own = l->lags + first; own < l->lags + end; own++) {
        for (const stretch *s = own->stretches; s < own->stretches + own->stretch_count; s++) {
            bf_operands product = {.left = left + (size_t)s->later * pixel,
                                   .right = right + (size_t)s->earlier * pixel,
                                   .left_columns = l->channels,
                                   .right_columns = l->channels,
                                   .right_pitch = l->products.pitch,
                                   .rows = (size_t)s->count * l->capacity,
                                   .lower = own->distance == 0,
                                   .sums = own->sums,
                                   .sums_pitch = l->sums_pitch};
            bf_products_add(&l->products, &product, m->parallel);
        }
    }
}

/* One launch does every stretch of every lag. */
static void multiply_on_device(const bf_lags *l)
{
    bf_operands product = {.left = side(l, true),
                           .right = side(l, false),
                           .left_columns = l->channels,
                           .right_columns = l->channels,
                           .right_pitch = l->products.pitch,
                           .sums = l->sums,
                           .sums_pitch = l->sums_pitch};
    bf_mirrors_send(&l->mirrors, product.left);
    bf_mirrors_send(&l->mirrors, l->right);
    bf_products_add_mirrored(&l->products, &product, &l->mirrors, l->segments, l->lag_count);
}

static void flush(bf_lags *l, bf_parallel *parallel)
{
    double products = (double)halves_of(l) / 2 * (double)(l->capacity * l->channels * l->channels);
    double cost = bf_products_cost(&l->products, products);
    prepare_pixels(l);
    if (l->mirrors.queue)
        multiply_on_device(l);
    else
        bf_parallel_for(parallel, &(bf_loop){l->lag_count, 1, cost, multiply_lags,
                                             &(multiplying){l, parallel}});
    l->held = 0;
}

void bf_lags_add(bf_lags *l, const void *padded, bf_parallel *parallel)
{
    const bf_kernels *kernels = l->products.kernels;
    const size_t size = l->channels * (l->products.coded ? 1 : sizeof(float));
    for (size_t at = 0; at < l->canvas; at++) {
        if (l->places[at] == PADDING)
            continue;
        const uint8_t *from = (const uint8_t *)padded + at * size;
        size_t pixel = (size_t)l->places[at];
        memcpy(l->rows + (pixel * l->capacity + l->held) * row_bytes(l), from, size);
        if (!l->products.coded)
            continue;
        /* Exact, since 255 * 65,536 < 2^24. */
        kernels->dequantize(l->channels, from, 1, l->zero, l->reals);
        kernels->add_scaled(l->channels, l->reals, 1, l->totals + pixel * l->channels);
    }
    l->runs++;
    if (++l->held == l->capacity)
        flush(l, parallel);
}

static void add_totals(const bf_lags *l, int32_t first, int32_t count, double *sums)
{
    for (size_t pixel = (size_t)first; pixel < (size_t)first + (size_t)count; pixel++)
        for (size_t c = 0; c < l->channels; c++)
            sums[c] += l->totals[pixel * l->channels + c];
}

void bf_lags_close(bf_lags *l, bf_parallel *parallel)
{
    if (l->held)
        flush(l, parallel);
    bf_mirrors_fetch(&l->mirrors, l->sums);
}

void bf_lags_merge(bf_lags *l, const bf_lags *from)
{
    int32_t *restrict sums = (void *)l->sums;
    const int32_t *more = (const void *)from->sums;
    for (size_t i = 0, count = l->lag_count * l->channels * l->sums_pitch; i < count; i++)
        sums[i] += more[i];
    l->products.kernels->add_scaled(l->pixels * l->channels, from->totals, 1, l->totals);
    l->runs += from->runs;
}

void bf_lags_finish(bf_lags *l)
{
    for (lag *own = l->lags; l->products.coded && own < l->lags + l->lag_count; own++) {
        for (const stretch *s = own->stretches; s < own->stretches + own->stretch_count; s++) {
            add_totals(l, s->later, s->count, own->later);
            add_totals(l, s->earlier, s->count, own->earlier);
        }
    }
}

void bf_lags_row(const bf_lags *l, size_t i, double *out)
{
    const size_t tap = i / l->channels, channel = i % l->channels;
    memset(out, 0, (i + 1) * sizeof *out);
    for (const lag *own = l->lags; own < l->lags + l->lag_count; own++) {
        if (!(own->taps >> tap & 1))
            continue;
        size_t other = tap, count = own->distance ? l->channels : channel + 1;
        while (l->offsets[tap] - l->offsets[other] != own->distance)
            other--;
        double *to = out + other * l->channels, pairs = (double)(own->pairs * l->runs);
        const int32_t *whole = (const int32_t *)own->sums + channel * l->sums_pitch;
        const float *real = (const float *)own->sums + channel * l->sums_pitch;
        for (size_t j = 0; l->products.coded && j < count; j++)
            to[j] +=
                bf_products_centre(whole[j], l->zero, pairs, own->later[channel], own->earlier[j]);
        for (size_t j = 0; !l->products.coded && j < count; j++)
            to[j] += real[j];
    }
}
