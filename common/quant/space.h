/* The space of plans, and what each costs. It knows nothing of graphs.
 *
 * A site is a tensor with a width to choose. A plan is an array of widths, one for each site. */
#ifndef BF_SPACE_H
#define BF_SPACE_H

#include <stdbool.h>
#include <stdint.h>

/* Widths are 2 to 8, 16, and BF_FLOAT_BITS for a tensor that is not quantized. */
enum { BF_FLOAT_BITS = 32, BF_WIDTH_SLOTS = 33, BF_MAX_LINKED = 3 };

static inline bool bf_width_is_known(int64_t bits)
{
    return (bits >= 2 && bits <= 8) || bits == 16 || bits == BF_FLOAT_BITS;
}

/* A set of widths. */
typedef uint64_t bf_widths;
#define BF_WIDTH(bits) ((bf_widths)1 << (bits))

/* Both require a set that is not empty. */
int bf_widths_narrowest(bf_widths widths);
int bf_widths_widest(bf_widths widths);

/* The narrowest width above `bits`, or 0: for (b = 0; (b = bf_widths_next(set, b));) */
int bf_widths_next(bf_widths widths, int bits);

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

/* Sites [0, weight_count) are weights, and the rest activations in the order they are made. */
typedef struct {
    int site_count, weight_count, product_count, cut_count, link_count;
    bf_widths *widths; /* offered, for each site */
    int64_t *elements; /* for each site */
    bf_product *products;
    bf_cut *cuts;
    bf_link *links;
} bf_space;

typedef enum {
    BF_WEIGHTS_MEMORY,
    BF_ACTIVATION_MEMORY,
    BF_TOTAL_MEMORY,
    BF_BOPS,
    BF_FIGURE_COUNT
} bf_figure;

/* The four figures for one sample, or budgets on them. Memory is in bits, which keeps it exact. */
typedef struct {
    int64_t of[BF_FIGURE_COUNT];
} bf_usage;

#define BF_UNLIMITED INT64_MAX
#define BF_NO_BUDGETS ((bf_usage){{BF_UNLIMITED, BF_UNLIMITED, BF_UNLIMITED, BF_UNLIMITED}})

/* The key in JSON, such as "weights_memory". */
const char *bf_figure_name(bf_figure figure);

/* An amount as users see it: bytes for memory. */
double bf_figure_value(bf_figure figure, int64_t amount);

int64_t bf_cut_bits(const bf_cut *cut, const uint8_t *plan);
bf_usage bf_space_usage(const bf_space *space, const uint8_t *plan);

/* The first of the largest cuts; -1 when there are none. */
int bf_space_peak(const bf_space *space, const uint8_t *plan);

/* Gives every weight and every activation one width, offered or not. */
void bf_space_uniform(const bf_space *space, int weight_bits, int activation_bits, uint8_t *plan);

/* Every width is offered and every link holds. */
bool bf_space_allows(const bf_space *space, const uint8_t *plan);
bool bf_link_holds(const bf_link *link, const uint8_t *plan);
bool bf_usage_within(const bf_usage *usage, const bf_usage *budgets);

#endif
