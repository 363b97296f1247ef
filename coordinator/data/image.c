#include "coordinator/data/image.h"

#include <string.h>

#include "common/base/util.h"
#include "coordinator/data/decoders.h"

static size_t pixel_bytes(const bf_image *image)
{
    return (size_t)image->channels * (image->deep ? sizeof(uint16_t) : 1);
}

size_t bf_image_bytes(const bf_image *image)
{
    return (size_t)image->height * (size_t)image->width * pixel_bytes(image);
}

/* The weights of ITU-R BT.601, in 16 fractional bits. */
static uint32_t grey(uint32_t red, uint32_t green, uint32_t blue)
{
    return (19595 * red + 38470 * green + 7471 * blue + 32768) >> 16;
}

/* In place. */
static void keep_channels(bf_image *image, int channels)
{
    size_t count = (size_t)image->height * (size_t)image->width;
    uint8_t *bytes = image->pixels;
    uint16_t *words = (void *)image->pixels;
    bool deep = image->deep;
    for (size_t i = 0, from = 0, to = 0; i < count; i++, from += BF_RGBA) {
        if (channels == 3 && !deep) /* the usual case; the next pixel writes over the alpha */
            memmove(bytes + 3 * i, bytes + from, BF_RGBA);
        else if (channels == 1 && deep)
            words[to++] = (uint16_t)grey(words[from], words[from + 1], words[from + 2]);
        else if (channels == 1)
            bytes[to++] = (uint8_t)grey(bytes[from], bytes[from + 1], bytes[from + 2]);
        else if (deep)
            for (int c = 0; c < channels; c++)
                words[to++] = words[from + c];
        else
            for (int c = 0; c < channels; c++)
                bytes[to++] = bytes[from + c];
    }
    image->channels = channels;
}

static bf_status turn_upright(bf_image *image, int orientation, bf_arena *arena, bf_error *err)
{
    /* Whether the upright picture runs through the stored rows, or columns, backwards. */
    bool rows_reversed =
        orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
    bool columns_reversed = orientation == 2 || orientation == 3 || orientation >= 7;
    bool sideways = orientation >= 5;
    bf_image turned = {sideways ? image->width : image->height,
                       sideways ? image->height : image->width, image->channels, image->deep, NULL};
    size_t size = pixel_bytes(image);
    BF_ALLOC(arena, turned.pixels, bf_image_bytes(image), err);
    uint8_t *to = turned.pixels;
    for (int y = 0; y < turned.height; y++) {
        for (int x = 0; x < turned.width; x++, to += size) {
            int64_t row = sideways ? x : y, column = sideways ? y : x;
            row = rows_reversed ? image->height - 1 - row : row;
            column = columns_reversed ? image->width - 1 - column : column;
            memcpy(to, image->pixels + (size_t)(row * image->width + column) * size, size);
        }
    }
    *image = turned;
    return BF_OK;
}

/* By content, since scraped files often have the wrong extension. */
static const struct {
    size_t offset;
    const char *signature;
    bf_status (*decode)(bf_span file, bf_decoded *out, bf_error *err);
} formats[] = {
    {0, "\xff\xd8", bf_decode_jpeg},
    {0, "\x89PNG", bf_decode_png},
    {8, "WEBP", bf_decode_webp},
    {0, "BM", bf_decode_bmp},
};

static bf_status decode_any(bf_span file, bf_decoded *out, bf_error *err)
{
    for (size_t i = 0; i < BF_COUNT(formats); i++) {
        size_t offset = formats[i].offset, length = strlen(formats[i].signature);
        if (file.size >= offset + length &&
            memcmp(file.data + offset, formats[i].signature, length) == 0)
            return formats[i].decode(file, out, err);
    }
    return BF_FAIL(err, BF_BAD_INPUT, "%s; replace or remove it",
                   file.size ? "not a JPEG, PNG, WebP or BMP image" : "the file is empty");
}

bf_status bf_image_decode(bf_span file, int channels, bf_arena *arena, bf_image *out,
                          const char **doubt, bf_error *err)
{
    bf_decoded decoded = {.arena = arena, .orientation = 1};
    BF_TRY(decode_any(file, &decoded, err));
    keep_channels(&decoded.image, channels);
    if (decoded.orientation != 1)
        BF_TRY(turn_upright(&decoded.image, decoded.orientation, arena, err));
    *out = decoded.image;
    *doubt = decoded.doubt;
    return BF_OK;
}
