#include "worker/jobs/targets.h"

#include <math.h>
#include <string.h>

#include "worker/engine/hiding.h"

static const bf_step *step_of(const bf_targets *t)
{
    return &t->engine->program->steps[t->step];
}

static size_t channels_of(const bf_targets *t)
{
    return step_of(t)->im2col.groups * step_of(t)->im2col.columns;
}

size_t bf_targets_count(const bf_targets *targets)
{
    return targets->picker->count * channels_of(targets);
}

static void add_rows(const bf_targets *t, const bf_block *tensor)
{
    const size_t channels = channels_of(t);
    for (size_t i = 0; i < t->picker->count; i++) {
        float *row = t->values + i * channels;
        const float *from = (const float *)tensor->data + t->picker->rows[i] * channels;
        t->engine->kernels->binary[BF_ADD](channels, row, 1, from, 1, row);
    }
}

static bool is_clamped(const bf_step *step)
{
    return isfinite(step->low) || isfinite(step->high);
}

static bool only_reshapes(const bf_step *step)
{
    if (step->kind == BF_STEP_MOVE)
        return bf_shuffle_is_identity(&step->shuffle);
    return step->kind == BF_STEP_OPERATOR && bf_node_is(&step->node, "Reshape");
}

/* Exporters often fold a sequence into the rows of a Gemm, and unfold it again before the sum. */
int bf_targets_branch(const bf_program *program, int index)
{
    const bf_step *step = &program->steps[index];
    if (is_clamped(step))
        return BF_NONE;
    if (step->feeds_sum)
        return step[1].inputs[1];
    int slot = step->outputs[0];
    for (int next = index + 1; next < program->step_count; next++) {
        const bf_step *reader = &program->steps[next];
        if (program->slots[slot].last_reader != next || program->slots[slot].channels_last)
            break;
        if (reader->kind == BF_STEP_SUM && next > index + 1 &&
            reader->inputs[0] != reader->inputs[1])
            return reader->inputs[reader->inputs[0] == slot];
        if (!only_reshapes(reader))
            break;
        slot = reader->outputs[0];
    }
    return BF_NONE;
}

bf_status bf_targets_run(const bf_targets *t, const bf_binding *floats, bf_frame *frame,
                         bf_error *err)
{
    BF_TRY(bf_engine_run(t->engine, floats, frame, t->step, err));
    return bf_engine_run_unclamped(t->engine, floats, frame, err);
}

bf_status bf_targets_set(const bf_targets *t, bf_frame *frame, bf_error *err)
{
    const bf_step *step = step_of(t);
    bf_block *output = frame->slots[step->outputs[0]];
    memset(t->values, 0, bf_targets_count(t) * sizeof *t->values);
    bf_block *shown = output;
    shown->holders++;
    bf_status status = bf_hiding_exchange(t->engine, frame, step->outputs[0], &shown, err);
    add_rows(t, shown);
    bf_pool_release(&t->engine->pool, shown);
    BF_TRY(status);
    const int branch = bf_targets_branch(t->engine->program, t->step);
    if (branch != BF_NONE)
        add_rows(t, frame->slots[branch]);
    if (is_clamped(step))
        t->engine->kernels->clamp(output->bytes / sizeof(float), (float *)output->data, step->low,
                                  step->high, (float *)output->data);
    return BF_OK;
}
