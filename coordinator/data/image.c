#include "coordinator/data/image.h"

#include <inttypes.h>
#include <spng.h>
#include <string.h>
#include <turbojpeg.h>

#include "coordinator/data/exif.h"

enum { RGBA = 4, MAX_PNG_METADATA = 64 << 20 };

static bf_status allocate(int64_t height, int64_t width, bf_arena *arena, bf_image *image,
                          bf_error *err)
{
    if (height > BF_MAX_IMAGE_SIDE || width > BF_MAX_IMAGE_SIDE ||
        height * width > BF_MAX_IMAGE_PIXELS)
        return BF_FAIL(err, BF_BAD_INPUT,
                       "%" PRId64 "x%" PRId64 " pixels is over the limit of %d in all or %d a "
                       "side; scale the image down or remove it",
                       width, height, BF_MAX_IMAGE_PIXELS, BF_MAX_IMAGE_SIDE);
    *image = (bf_image){(int)height, (int)width, RGBA, NULL};
    BF_ALLOC(arena, image->pixels, height * width * RGBA, err);
    return BF_OK;
}

static bf_status damaged(const char *format, const char *cause, bf_error *err)
{
    return BF_FAIL(err, BF_BAD_INPUT, "cannot be decoded as %s (%s); replace or remove it", format,
                   cause);
}

/* Such files store each ink inverted, as Photoshop began to. */
static void cmyk_to_rgba(const bf_image *image)
{
    uint8_t *pixel = image->pixels;
    for (int64_t left = (int64_t)image->height * image->width; left > 0; left--, pixel += RGBA) {
        for (int c = 0; c < 3; c++)
            pixel[c] = (uint8_t)((pixel[c] * pixel[3] + UINT8_MAX / 2) / UINT8_MAX);
        pixel[3] = UINT8_MAX;
    }
}

/* Scraped data sets are full of harmless oddities that only warn, but missing pixels matter. */
static bool is_harmless(tjhandle decoder)
{
    return tjGetErrorCode(decoder) == TJERR_WARNING &&
           !strcasestr(tjGetErrorStr2(decoder), "premature end");
}

static bf_status read_jpeg(tjhandle decoder, bf_span file, bf_arena *arena, bf_image *image,
                           bf_error *err)
{
    int width = 0, height = 0, subsampling, colours = TJCS_RGB;
    /* This also fails on an unusual subsampling, which decodes well enough. */
    tjDecompressHeader3(decoder, file.data, file.size, &width, &height, &subsampling, &colours);
    if (width < 1 || height < 1)
        return damaged("JPEG", tjGetErrorStr2(decoder), err);
    BF_TRY(allocate(height, width, arena, image, err));
    bool inks = colours == TJCS_CMYK || colours == TJCS_YCCK;
    /* The accurate transform gives the same pixels on every instruction set. */
    if (tjDecompress2(decoder, file.data, file.size, image->pixels, width, 0, height,
                      inks ? TJPF_CMYK : TJPF_RGBA, TJFLAG_ACCURATEDCT | TJFLAG_LIMITSCANS) != 0 &&
        !is_harmless(decoder))
        return damaged("JPEG", tjGetErrorStr2(decoder), err);
    if (inks)
        cmyk_to_rgba(image);
    return BF_OK;
}

static bf_status decode_jpeg(bf_span file, bf_arena *arena, bf_image *image, int *orientation,
                             bf_error *err)
{
    tjhandle decoder = tjInitDecompress();
    if (!decoder)
        return BF_NO_MEMORY(err);
    bf_status status = read_jpeg(decoder, file, arena, image, err);
    tjDestroy(decoder);
    *orientation = bf_exif_jpeg_orientation(file);
    return status;
}

static bf_status read_png(spng_ctx *decoder, bf_span file, bf_arena *arena, bf_image *image,
                          bf_error *err)
{
    struct spng_ihdr header;
    int failure;
    if ((failure = spng_set_chunk_limits(decoder, MAX_PNG_METADATA, MAX_PNG_METADATA)) ||
        (failure = spng_set_png_buffer(decoder, file.data, file.size)) ||
        (failure = spng_get_ihdr(decoder, &header)))
        return damaged("PNG", spng_strerror(failure), err);
    BF_TRY(allocate(header.height, header.width, arena, image, err));
    failure = spng_decode_image(decoder, image->pixels, (size_t)header.height * header.width * RGBA,
                                SPNG_FMT_RGBA8, SPNG_DECODE_TRNS);
    return failure ? damaged("PNG", spng_strerror(failure), err) : BF_OK;
}

static bf_status decode_png(bf_span file, bf_arena *arena, bf_image *image, int *orientation,
                            bf_error *err)
{
    spng_ctx *decoder = spng_ctx_new(0);
    if (!decoder)
        return BF_NO_MEMORY(err);
    bf_status status = read_png(decoder, file, arena, image, err);
    struct spng_exif exif;
    if (status == BF_OK && spng_get_exif(decoder, &exif) == 0)
        *orientation = bf_exif_orientation((bf_span){(const uint8_t *)exif.data, exif.length});
    spng_ctx_free(decoder);
    return status;
}

/* In place. Grey has the weights of ITU-R BT.601, in 16 fractional bits. */
static void keep_channels(bf_image *image, int channels)
{
    const uint8_t *from = image->pixels;
    uint8_t *to = image->pixels;
    for (int64_t left = (int64_t)image->height * image->width; left > 0; left--, from += RGBA) {
        if (channels == 1)
            *to++ = (uint8_t)((19595 * from[0] + 38470 * from[1] + 7471 * from[2] + 32768) >> 16);
        else
            for (int c = 0; c < channels; c++)
                *to++ = from[c];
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
                       sideways ? image->height : image->width, image->channels, NULL};
    size_t channels = (size_t)image->channels;
    BF_ALLOC(arena, turned.pixels, (size_t)turned.height * (size_t)turned.width * channels, err);
    uint8_t *to = turned.pixels;
    for (int y = 0; y < turned.height; y++) {
        for (int x = 0; x < turned.width; x++, to += channels) {
            int64_t row = sideways ? x : y, column = sideways ? y : x;
            row = rows_reversed ? image->height - 1 - row : row;
            column = columns_reversed ? image->width - 1 - column : column;
            memcpy(to, image->pixels + (size_t)(row * image->width + column) * channels, channels);
        }
    }
    *image = turned;
    return BF_OK;
}

static bool starts_with(bf_span file, const char *signature)
{
    return file.size >= strlen(signature) && memcmp(file.data, signature, strlen(signature)) == 0;
}

bf_status bf_image_decode(bf_span file, int channels, bf_arena *arena, bf_image *out, bf_error *err)
{
    bf_image image;
    int orientation = 1;
    if (starts_with(file, "\xff\xd8"))
        BF_TRY(decode_jpeg(file, arena, &image, &orientation, err));
    else if (starts_with(file, "\x89PNG"))
        BF_TRY(decode_png(file, arena, &image, &orientation, err));
    else
        return BF_FAIL(err, BF_BAD_INPUT, "%s; replace or remove it",
                       file.size ? "not a JPEG or PNG image" : "the file is empty");
    keep_channels(&image, channels);
    if (orientation != 1)
        BF_TRY(turn_upright(&image, orientation, arena, err));
    *out = image;
    return BF_OK;
}
