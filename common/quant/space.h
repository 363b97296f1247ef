/* The space of plans, and what each costs. It knows nothing of graphs.
 *
 * A site is a tensor with a format to choose. A plan is an array of formats' ids, one for each
 * site. */
#ifndef BF_SPACE_H
#define BF_SPACE_H

#include "common/quant/format.h"

enum { BF_MAX_LINKED = 3 };

/* `macs` multiplications of two operands. An operand that is no site (negative) is float. */
typedef struct {
    int sites[2];
    int64_t macs;
} bf_product;

typedef struct {
    int site;
    int64_t elements;
} bf_term;

/* The activations that are alive while one fused operator runs. */
typedef struct {
    int term_count;
    bf_term *terms;     /* a site at most once */
    int64_t fixed_bits; /* of the tensors that have no site */
} bf_cut;

/* The widths that two or three sites may take together. */
typedef struct {
    int site_count, tuple_count;
    int sites[BF_MAX_LINKED];
    uint8_t (*tuples)[BF_MAX_LINKED];
} bf_link;

/* How a target holds a model's constants. Stored nets have these values. */
typedef enum {
    BF_PACKED, /* each code at its width */
    BF_LITERT_FILE,
    BF_ETHOS_U55,
    BF_ETHOS_U85,
    BF_ONNXRUNTIME_FILE,
    BF_STORAGE_COUNT
} bf_storage;

/* Whether the size follows the codes' entropy. */
static inline bool bf_storage_compresses(bf_storage storage)
{
    return storage == BF_ETHOS_U55 || storage == BF_ETHOS_U85;
}

/* What one site adds to the stored size in each format, in bits. It need not rise with width. */
typedef struct {
    int64_t at[BF_FORMAT_SLOTS];
} bf_stored;

/* Sites [0, weight_count) are weights, and the rest activations in the order they are made. */
typedef struct {
    int site_count, weight_count, product_count, cut_count, link_count;
    bf_widths *widths;   /* offered, for each site */
    bf_formats *formats; /* for each site, those it may take at such widths; NULL for the plain */
    int64_t *elements;   /* for each site */
    bf_stored *stored;   /* for each site; NULL where the stored size is of no concern */
    int64_t fixed_weight_bits, fixed_stored_bits; /* of the constants that have no site */
    bf_storage storage;
    bf_product *products;
    bf_cut *cuts;
    bf_link *links;
} bf_space;

typedef enum {
    BF_WEIGHTS_MEMORY,
    BF_ACTIVATION_MEMORY,
    BF_TOTAL_MEMORY,
    BF_BOPS,
    BF_STORED_SIZE,
    BF_FIGURE_COUNT
} bf_figure;

/* The figures for one sample, or budgets on them. Memory is in bits, which keeps it exact. */
typedef struct {
    int64_t of[BF_FIGURE_COUNT];
} bf_usage;

#define BF_UNLIMITED INT64_MAX
#define BF_NO_BUDGETS                                                                              \
    ((bf_usage){{BF_UNLIMITED, BF_UNLIMITED, BF_UNLIMITED, BF_UNLIMITED, BF_UNLIMITED}})

/* The key in JSON, such as "weights_memory". */
const char *bf_figure_name(bf_figure figure);

/* An amount as users see it: bytes for memory. */
double bf_figure_value(bf_figure figure, int64_t amount);

/* The formats that a site is offered. */
bf_formats bf_space_formats(const bf_space *space, int site);

static inline int64_t bf_space_stored(const bf_space *space, int site, int format)
{
    return space->stored ? space->stored[site].at[format] : 0;
}

int64_t bf_cut_bits(const bf_cut *cut, const uint8_t *plan);
bf_usage bf_space_usage(const bf_space *space, const uint8_t *plan);

/* The first of the largest cuts; -1 when there are none. */
int bf_space_peak(const bf_space *space, const uint8_t *plan);

/* Gives every weight and every activation one plain format, offered or not. */
void bf_space_uniform(const bf_space *space, int weight_bits, int activation_bits, uint8_t *plan);

/* Every format is offered and every link holds. */
bool bf_space_allows(const bf_space *space, const uint8_t *plan);
bool bf_link_holds(const bf_link *link, const uint8_t *plan);
bool bf_usage_within(const bf_usage *usage, const bf_usage *budgets);

/* The order in which points are listed, as for qsort: by each figure in turn, up to the BOPs. */
int bf_usage_compare(const bf_usage *a, const bf_usage *b);

#endif
