/* AIMET: a float model whose weights lie on their grids, and its encodings in format 1.0.0, the one
 * that allows any width. There, real = scale * (code + offset), with codes from 0. */
#include <string.h>

#include "common/base/file.h"
#include "common/base/json_writer.h"
#include "common/base/util.h"
#include "coordinator/export/decorate.h"
#include "coordinator/export/formats.h"

static void open_entry(bf_json *json, const char *name, const char *type, int bits, bool symmetric)
{
    bf_json_open(json, NULL, '{');
    bf_json_text(json, "name", name);
    bf_json_text(json, "enc_type", type);
    bf_json_text(json, "dtype", "INT");
    bf_json_number(json, "bw", bits);
    bf_json_bool(json, "is_sym", symmetric);
}

static void write_weight_entry(bf_json *json, const char *name, const bf_style *style,
                               const bf_qweight *weight)
{
    int64_t groups = bf_qweight_groups(weight);
    int64_t count = style->per_tensor ? 1 : weight->channels * groups;
    const char *type = groups > 1 ? "PER_BLOCK" : style->per_tensor ? "PER_TENSOR" : "PER_CHANNEL";
    open_entry(json, name, type, weight->bits, style->symmetric);
    if (groups > 1)
        bf_json_number(json, "block_size", (double)weight->group);
    bf_json_open(json, "scale", '[');
    for (int64_t i = 0; i < count; i++)
        bf_json_number(json, NULL, weight->scales[i]);
    bf_json_close(json, ']');
    bf_json_open(json, "offset", '[');
    for (int64_t i = 0; i < count; i++)
        bf_json_number(json, NULL, -(1 << (weight->bits - 1)) - weight->zeros[i]);
    bf_json_close(json, ']');
    bf_json_close(json, '}');
}

static int spell_weight(bf_decoration *d, int site, const bf_qweight *weight)
{
    bf_tensor real = bf_decorate_real_weight(d, site, weight);
    int value = bf_decorate_constant(d, bf_decorate_site_name(d, site), "rounded", &real);
    if (d->status == BF_OK)
        write_weight_entry(d->user, d->graph->values[value].name,
                           &d->source->net->sites[site].style, weight);
    return value;
}

static int spell_bias(bf_decoration *d, const char *name, const bf_tensor *codes,
                      const bf_tensor *scales)
{
    bf_tensor real = bf_decorate_real_bias(d, codes, scales);
    return bf_decorate_constant(d, name, "rounded", &real);
}

static int spell_activation(bf_decoration *d, int site, int value)
{
    (void)d;
    (void)site;
    return value;
}

static void write_activation_entry(bf_decoration *d, int site)
{
    bf_json *json = d->user;
    int bits = d->source->point->bits[site];
    bf_grid grid = d->source->point->grids[site];
    bool symmetric = d->source->net->sites[site].style.symmetric && grid.zero == 1 << (bits - 1);
    open_entry(json, bf_decorate_site_name(d, site), "PER_TENSOR", bits, symmetric);
    bf_json_open(json, "scale", '[');
    bf_json_number(json, NULL, grid.scale);
    bf_json_close(json, ']');
    bf_json_open(json, "offset", '[');
    bf_json_number(json, NULL, -grid.zero);
    bf_json_close(json, ']');
    bf_json_close(json, '}');
}

/* These are the defaults that a simulation starts from; each entry overrides them. */
static void write_defaults(const bf_export_source *source, bf_json *json)
{
    const bf_net *net = source->net;
    int widest[2] = {8, 8};
    bool symmetric = true, per_channel = false;
    for (int site = 0; site < net->space.site_count; site++) {
        bool is_weight = site < net->space.weight_count;
        if (source->point->bits[site] == BF_FLOAT_BITS)
            continue;
        widest[is_weight] = BF_MAX(widest[is_weight], source->point->bits[site]);
        symmetric &= !is_weight || net->sites[site].style.symmetric;
        per_channel |= is_weight && !net->sites[site].style.per_tensor;
    }
    bf_json_open(json, "quantizer_args", '{');
    bf_json_number(json, "activation_bitwidth", widest[0]);
    bf_json_number(json, "param_bitwidth", widest[1]);
    bf_json_text(json, "dtype", "int");
    bf_json_bool(json, "is_symmetric", symmetric);
    bf_json_bool(json, "per_channel_quantization", per_channel);
    bf_json_text(json, "quant_scheme", "post_training_tf");
    bf_json_close(json, '}');
}

/* The weights' entries have been written by now. */
static void finish(bf_decoration *d)
{
    const bf_space *space = &d->source->net->space;
    bf_json *json = d->user;
    bf_json_close(json, ']');
    bf_json_open(json, "activation_encodings", '[');
    for (int site = space->weight_count; site < space->site_count; site++)
        if (d->source->point->bits[site] != BF_FLOAT_BITS)
            write_activation_entry(d, site);
    bf_json_close(json, ']');
    write_defaults(d->source, json);
    bf_json_open(json, "excluded_layers", '[');
    bf_json_close(json, ']');
    bf_json_close(json, '}');
    bf_buffer_printf(json->out, "\n");
    d->status = bf_buffer_check(json->out, d->err);
}

/* `path` names the model if it ends in .onnx, and else the encodings. The model's name then keeps
 * that ending, or net.encodings would overwrite the user's net.onnx. */
static bf_status write_both(const bf_export_source *source, const char *path, bf_arena *arena,
                            bf_buffer *encodings, bf_export_sizes *sizes, bf_error *err)
{
    static const bf_spelling spelling = {spell_weight, spell_bias, spell_activation, finish, false};
    const char *ending = strrchr(path, '.');
    bool names_model = ending && strcmp(ending, ".onnx") == 0;
    const char *other = names_model
                            ? bf_arena_printf(arena, "%.*s.encodings", (int)(ending - path), path)
                            : bf_arena_printf(arena, "%s.onnx", path);
    if (!other)
        return BF_NO_MEMORY(err);
    bf_json json = {.out = encodings};
    bf_json_open(&json, NULL, '{');
    bf_json_text(&json, "version", "1.0.0");
    bf_json_open(&json, "param_encodings", '[');
    BF_TRY(bf_decorate(source, &spelling, &json, names_model ? path : other, sizes, err));
    BF_TRY(bf_file_write(names_model ? other : path, bf_buffer_span(encodings), err));
    if (!names_model)
        sizes->file_bytes = (int64_t)encodings->size;
    bf_log_say(source->log, BF_LOG_NOTE, "%s in %s",
               names_model ? "its encodings are" : "the model that they describe is", other);
    return BF_OK;
}

bf_status bf_export_aimet(const bf_export_source *source, const char *path, bf_export_sizes *sizes,
                          bf_error *err)
{
    bf_arena arena = {0};
    bf_buffer encodings = {0};
    bf_status status = write_both(source, path, &arena, &encodings, sizes, err);
    bf_buffer_clear(&encodings);
    bf_arena_clear(&arena);
    return status;
}
