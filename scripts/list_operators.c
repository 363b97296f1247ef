/* Prints the operator table for scripts/operator_table.py: a line for each operator, with tabs
 * between its name, its note and its inputs. An input is its element types, after "constant" if it
 * must be. */
#include <stdio.h>
#include <string.h>

#include "worker/engine/ops/ops.h"

static void print_input(const bf_op *op, int input)
{
    printf("\t%s", bf_op_needs_constant(op, input) ? "constant" : "");
    for (int dtype = BF_FLOAT; dtype <= BF_INT4; dtype++)
        if (bf_op_accepts(op, input, (bf_dtype)dtype))
            printf(" %d", dtype);
}

int main(void)
{
    const bf_op *op;
    for (size_t i = 0; (op = bf_op_at(i)); i++) {
        printf("%s\t%s", op->name, op->note ? op->note : "");
        for (int input = 0; input < (int)strcspn(op->inputs, "+"); input++)
            print_input(op, input);
        putchar('\n');
    }
    return fflush(stdout) != 0;
}
