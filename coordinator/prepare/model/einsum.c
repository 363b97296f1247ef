/* An Einsum of two operands, as a MatMul between Transposes and Reshapes. */
#include <ctype.h>
#include <string.h>

#include "common/base/util.h"
#include "coordinator/prepare/model/passes.h"

/* A letter for each axis. Those of an ellipsis are digits, counted so that the last is '7'. */
typedef struct {
    char text[4 * BF_MAX_RANK + 1];
} axes;

static int count(const axes *a)
{
    return (int)strlen(a->text);
}

static axes join(axes first, axes second)
{
    memcpy(first.text + count(&first), second.text, (size_t)count(&second) + 1);
    return first;
}

/* Those of `from` that `other` has, or has not. */
static axes pick(axes from, axes other, bool shared)
{
    axes out = {""};
    int n = 0;
    for (const char *c = from.text; *c; c++) {
        if ((strchr(other.text, *c) != NULL) == shared)
            out.text[n++] = *c;
    }
    return out;
}

static axes ellipsis(int length)
{
    axes out = {""};
    for (int i = 0; i < length; i++)
        out.text[i] = (char)('0' + BF_MAX_RANK - length + i);
    return out;
}

/* Reads up to the next ',' or '-'. An ellipsis stands for `*hidden` axes, or for as many as `rank`
 * leaves when `*hidden` is negative. */
static bool parse_term(const char **text, int rank, int *hidden, axes *out)
{
    axes parts[2] = {{""}, {""}};
    int part = 0, letters = 0;
    for (const char *c = *text; *c && *c != ',' && *c != '-'; *text = ++c) {
        if (part == 0 && strncmp(c, "...", 3) == 0) {
            part = 1;
            c += 2;
        } else if (isalpha((unsigned char)*c) && letters++ < BF_MAX_RANK) {
            if (strchr(parts[0].text, *c) || strchr(parts[1].text, *c))
                return false;
            parts[part].text[count(&parts[part])] = *c;
        } else if (*c != ' ') {
            return false;
        }
    }
    if (*hidden < 0)
        *hidden = part ? rank - letters : 0;
    if (*hidden < 0 || (part && letters + *hidden > BF_MAX_RANK))
        return false;
    *out = join(join(parts[0], ellipsis(part ? *hidden : 0)), parts[1]);
    return true;
}

/* The letters that occur once, in order. */
static axes implied_output(axes a, axes b, int hidden)
{
    axes out = ellipsis(hidden);
    for (int c = 'A'; c <= 'z'; c++) {
        if (!strchr(a.text, c) != !strchr(b.text, c))
            out.text[count(&out)] = (char)c;
    }
    return out;
}

static bool parse(const bf_graph *graph, const bf_node *node, axes terms[3])
{
    const char *text = bf_node_text(node, "equation", "");
    int hidden[2] = {-1, -1};
    if (!parse_term(&text, bf_value_rank(graph, node->inputs[0]), &hidden[0], &terms[0]) ||
        *text++ != ',' ||
        !parse_term(&text, bf_value_rank(graph, node->inputs[1]), &hidden[1], &terms[1]))
        return false;
    int most = BF_MAX(hidden[0], hidden[1]);
    if (!*text) {
        terms[2] = implied_output(terms[0], terms[1], most);
        return count(&terms[2]) <= BF_MAX_RANK;
    }
    if (strncmp(text, "->", 2) != 0)
        return false;
    text += 2;
    return parse_term(&text, -1, &most, &terms[2]) && !*text;
}

static int arrange(bf_builder *b, int value, axes from, axes to)
{
    int64_t order[sizeof to.text];
    for (int i = 0; i < count(&to); i++)
        order[i] = strchr(from.text, to.text[i]) - from.text;
    return bf_build_transpose(b, value, count(&to), order);
}

/* Makes one axis of the `merged` that follow the first `kept`; of none, an axis of size 1. */
static int merge(bf_builder *b, int value, int kept, int merged)
{
    if (merged == 1)
        return value;
    int64_t shape[2 * BF_MAX_RANK + 1] = {0};
    shape[kept] = -1;
    return bf_build_binary(b, "Reshape", value, bf_build_ints(b, "shape", kept + 1, shape));
}

static int on_axes(bf_builder *b, const char *op, int value, int first, int number)
{
    int64_t list[BF_MAX_RANK];
    for (int i = 0; i < number; i++)
        list[i] = first + i;
    return bf_build_binary(b, op, value, bf_build_ints(b, "axes", number, list));
}

/* [batch, rows, summed] x [batch, summed, columns] */
typedef struct {
    axes batch, rows, summed, columns;
} roles;

/* To [batch, one summed axis, columns]. */
static int arrange_right(bf_builder *b, int value, axes from, const roles *r)
{
    if (count(&r->summed) == 1)
        return arrange(b, value, from, join(join(r->batch, r->summed), r->columns));
    axes kept = join(r->batch, r->columns), one = {"*"};
    value = arrange(b, value, from, join(kept, r->summed));
    value = merge(b, value, count(&kept), count(&r->summed));
    return arrange(b, value, join(kept, one), join(join(r->batch, one), r->columns));
}

/* Returns [batch, rows, columns]. */
static int multiply(bf_builder *b, int left, int right, const roles *r)
{
    int batch = count(&r->batch), rows = count(&r->rows), columns = count(&r->columns);
    left = merge(b, left, batch + rows, count(&r->summed));
    int matrix = merge(b, right, batch + 1, columns);
    if (batch > 0 && rows == 0)
        left = on_axes(b, "Unsqueeze", left, batch, 1);
    if (batch > 0 && rows > 1)
        matrix = on_axes(b, "Unsqueeze", matrix, batch, rows - 1);
    int product = bf_build_binary(b, "MatMul", left, matrix);
    bf_build_take_name(b);
    if (batch > 0 && rows == 0)
        product = on_axes(b, "Squeeze", product, batch, 1);
    if (columns == 0)
        return on_axes(b, "Squeeze", product, batch + rows, 1);
    if (columns == 1)
        return product;
    int leading = bf_build_ints(b, "shape", batch + rows, (int64_t[BF_MAX_RANK]){0});
    int trailing = bf_build_dims(b, right, batch + 1, batch + 1 + columns);
    return bf_build_binary(b, "Reshape", product, bf_build_concat(b, leading, trailing));
}

void bf_pass_einsum(bf_builder *b)
{
    bf_node node = *bf_build_subject(b);
    axes terms[3];
    if (node.input_count != 2 || !parse(b->graph, &node, terms))
        return;
    int swap = bf_graph_constant(b->graph, node.inputs[0]) != NULL; /* a weight goes on the right */
    axes left = terms[swap], right = terms[!swap], out = terms[2];
    axes shared = pick(left, right, true);
    roles r = {pick(out, shared, true), pick(left, right, false), pick(shared, out, false),
               pick(right, left, false)};
    axes result = join(join(r.batch, r.rows), r.columns), lost = pick(result, out, false);
    if (count(&lost) > 0 || count(&result) != count(&out))
        return;
    int first = arrange(b, node.inputs[swap], left, join(join(r.batch, r.rows), r.summed));
    int second = arrange_right(b, node.inputs[!swap], right, &r);
    arrange(b, multiply(b, first, second, &r), result, out);
    bf_build_replace(b);
}
