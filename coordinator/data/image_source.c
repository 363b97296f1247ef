/* Samples from image files, brought to one size. */
#include <inttypes.h>
#include <math.h>
#include <semaphore.h>
#include <stdatomic.h>

#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/util.h"
#include "coordinator/data/image.h"
#include "coordinator/data/source.h"

enum { REMEMBERED_BYTES = 128 << 20 };
enum { MOST_DECODERS = 8 }; /* each holds an image at its full size */
/* Images are decoded ahead in windows, which double while they are too brief to delay an interrupt.
 */
enum { FIRST_WINDOW = 32 };
static const double brief_seconds = 0.25;

enum { DEEP_STEP = UINT16_MAX / UINT8_MAX };

typedef struct {
    bf_source base;
    bf_source_request request;
    bf_image sample;
    bool size_from_first; /* the model leaves its size open, and no --resize was given */
    atomic_bool told_of_scaling;
    bool *doubted;     /* for each sample: a warning has named its file */
    double *fractions; /* the latest 16-bit sample, on the scale of the others */
    bf_arena memory;
    size_t room;         /* the samples before this one are remembered once read */
    uint8_t *remembered; /* their pixels */
    bool *known;
    bf_parallel *cores;
    size_t window;
} image_source;

static bf_status load(image_source *source, size_t sample, int channels, bf_arena *arena,
                      bf_image *out, bf_error *err)
{
    const char *path = source->request.listing->files[sample], *doubt = NULL;
    bf_buffer file = {0};
    bf_status status = bf_file_read(path, BF_MAX_IMAGE_FILE, &file, err);
    if (status == BF_OK) {
        status = bf_image_decode(bf_buffer_span(&file), channels, arena, out, &doubt, err);
        if (status != BF_OK)
            bf_error_prefix(err, "%s", path);
    }
    bf_buffer_clear(&file);
    if (doubt && !source->doubted[sample])
        bf_log_say(source->request.log, BF_LOG_WARNING,
                   "%s may be damaged: %s; look at the picture, and replace or remove it if so",
                   path, doubt);
    source->doubted[sample] |= doubt != NULL;
    return status;
}

/* The size that an image is given before its centre is cut out. */
static bf_status choose_size(image_source *source, const char *path, const bf_image *image,
                             int64_t *height, int64_t *width, bf_error *err)
{
    const bf_image *sample = &source->sample;
    int64_t h = image->height, w = image->width, resize = source->request.preprocessing->resize;
    /* Without --resize, the least scale at which the image covers the sample. */
    bool by_height = resize ? h <= w : sample->height * w >= sample->width * h;
    int64_t side = resize ? resize : by_height ? sample->height : sample->width;
    *height = by_height ? side : side * h / w;
    *width = by_height ? side * w / h : side;
    if (*height < sample->height || *width < sample->width)
        return BF_FAIL(err, BF_BAD_INPUT,
                       "%s: --resize %" PRId64 " makes it %" PRId64 "x%" PRId64
                       ", too small to crop the model's %dx%d from; raise --resize or leave it out",
                       path, resize, *width, *height, sample->width, sample->height);
    if (resize || (h == sample->height && w == sample->width))
        return BF_OK;
    if (source->size_from_first)
        return BF_FAIL(err, BF_BAD_INPUT,
                       "%s is %dx%d but %s is %dx%d, and the model leaves the size open; choose "
                       "one with --resize",
                       path, image->width, image->height, source->request.listing->files[0],
                       sample->width, sample->height);
    if (!atomic_exchange(&source->told_of_scaling, true))
        bf_log_say(source->request.log, BF_LOG_NOTE,
                   "scaling images to cover the model's %dx%d and cropping their centre; if it "
                   "was trained with another short side, give --resize",
                   sample->width, sample->height);
    return BF_OK;
}

static bf_shape shape_of(const bf_image *image)
{
    return (bf_shape){3, {image->height, image->width, image->channels}};
}

static uint8_t *pixels_of(const image_source *source, size_t sample)
{
    const bf_shape shape = shape_of(&source->sample);
    return sample < source->room ? source->remembered + sample * (size_t)bf_shape_elements(&shape)
                                 : source->sample.pixels;
}

/* A 16-bit picture for a float input is left in `arena`, as *deep, and is never remembered. */
static bf_status decode(image_source *source, size_t sample, bf_arena *arena, const uint16_t **deep,
                        bf_error *err)
{
    *deep = NULL;
    if (sample < source->room && source->known[sample])
        return BF_OK;
    bf_image image, crop = source->sample;
    int64_t height, width;
    BF_TRY(load(source, sample, crop.channels, arena, &image, err));
    BF_TRY(
        choose_size(source, source->request.listing->files[sample], &image, &height, &width, err));
    uint8_t *bytes = crop.pixels = pixels_of(source, sample);
    crop.deep = image.deep;
    if (crop.deep)
        BF_ALLOC(arena, crop.pixels, bf_image_bytes(&crop), err);
    BF_TRY(bf_image_resize_crop(&image, height, width, arena, &crop, err));
    const uint16_t *words = (const void *)crop.pixels;
    if (crop.deep && source->request.feeds->is_float) {
        *deep = words;
        return BF_OK;
    }
    for (size_t i = 0; crop.deep && i < bf_image_bytes(&source->sample); i++)
        bytes[i] = words[i] >> 8;
    if (sample < source->room)
        source->known[sample] = true;
    return BF_OK;
}

typedef struct {
    image_source *source;
    size_t start;
    sem_t decoders;
} window;

/* A bad file stays unknown, and is reported when its turn comes. */
static void decode_ahead(void *user, size_t index, size_t end)
{
    (void)end;
    window *w = user;
    bf_arena arena = {0};
    const uint16_t *deep;
    if (sem_wait(&w->decoders) != 0)
        return;
    decode(w->source, w->start + index, &arena, &deep, NULL);
    bf_arena_clear(&arena);
    sem_post(&w->decoders);
}

/* Only for a reader that goes through the samples in order. */
static void read_ahead(image_source *source, size_t sample)
{
    if (sample == 0 || sample >= source->room || source->known[sample] ||
        !source->known[sample - 1])
        return;
    const size_t count = BF_MIN(source->room - sample, source->window);
    const double start = bf_clock_now();
    window w = {source, .start = sample};
    sem_init(&w.decoders, 0, MOST_DECODERS);
    bf_parallel_for(source->cores, &(bf_loop){count, 1, INFINITY, decode_ahead, &w});
    sem_destroy(&w.decoders);
    if (count == source->window && bf_clock_now() - start < brief_seconds)
        source->window *= 2;
}

static bf_status make_fractions(image_source *source, const uint16_t *deep, bf_tensor *out,
                                bf_error *err)
{
    int64_t count = bf_shape_elements(&out->shape);
    if (!source->fractions)
        BF_ALLOC(source->request.arena, source->fractions, count, err);
    for (int64_t i = 0; i < count; i++)
        source->fractions[i] = (double)deep[i] / DEEP_STEP;
    out->dtype = BF_DOUBLE;
    out->data = source->fractions;
    return BF_OK;
}

static bf_status read_sample(bf_source *base, size_t sample, int input, bf_tensor *out,
                             const char **file, bf_error *err)
{
    (void)input;
    image_source *source = (image_source *)base;
    *file = source->request.listing->files[sample];
    *out = (bf_tensor){BF_UINT8, shape_of(&source->sample), pixels_of(source, sample)};
    read_ahead(source, sample);
    bf_arena arena = {0};
    const uint16_t *deep;
    bf_status status = decode(source, sample, &arena, &deep, err);
    if (status == BF_OK && deep)
        status = make_fractions(source, deep, out, err);
    bf_arena_clear(&arena);
    return status;
}

static void forget(bf_source *base)
{
    image_source *source = (image_source *)base;
    source->room = 0;
    bf_arena_clear(&source->memory);
}

static bf_status remember(bf_source *base, bf_parallel *cores, bf_error *err)
{
    image_source *source = (image_source *)base;
    forget(base);
    const bf_shape shape = shape_of(&source->sample);
    size_t size = (size_t)bf_shape_elements(&shape);
    size_t room = BF_MIN(base->count, REMEMBERED_BYTES / size);
    BF_ALLOC(&source->memory, source->remembered, room * size, err);
    BF_ALLOC(&source->memory, source->known, room, err);
    source->room = room;
    source->cores = cores;
    source->window = FIRST_WINDOW;
    return BF_OK;
}

/* The input's height, width and channels; negative where it leaves them open. */
static bf_shape declared_picture(const bf_feed *feed)
{
    if (!feed->has_shape || feed->declared.rank < 3)
        return (bf_shape){3, {-1, -1, -1}};
    const int64_t *dims = feed->declared.dims + feed->declared.rank - 3;
    if (feed->channels_last)
        return (bf_shape){3, {dims[0], dims[1], dims[2]}};
    /* [batch, height, width] is a grey picture. */
    bool grey = feed->declared.rank == 3 && dims[0] < 0;
    return (bf_shape){3, {dims[1], dims[2], grey ? 1 : dims[0]}};
}

static bf_status refuse_input(const bf_source_request *request, bf_error *err)
{
    return BF_FAIL(err, BF_BAD_INPUT,
                   "%s holds images, but the model's input \"%s\" of shape %s is not a grey, RGB "
                   "or RGBA picture; save samples of its shape as an .npy",
                   request->listing->path, request->feeds->name,
                   bf_shape_format(&request->feeds->declared).text);
}

static bf_status settle_size(image_source *source, bf_error *err)
{
    const bf_source_request *request = &source->request;
    bf_shape picture = declared_picture(request->feeds);
    int64_t channels = picture.dims[2] = picture.dims[2] < 0 ? 3 : picture.dims[2];
    int rank = request->feeds->has_shape ? request->feeds->declared.rank : 4;
    if ((rank != 3 && rank != 4) || (channels != 1 && channels != 3 && channels != 4))
        return refuse_input(request, err);

    int resize = request->preprocessing->resize;
    bf_image first = {.height = resize, .width = resize};
    source->size_from_first = !resize && (picture.dims[0] < 0 || picture.dims[1] < 0);
    if (source->size_from_first) {
        bf_arena arena = {0};
        bf_status status = load(source, 0, 1, &arena, &first, err);
        bf_arena_clear(&arena);
        BF_TRY(status);
    }
    picture.dims[0] = picture.dims[0] < 0 ? first.height : picture.dims[0];
    picture.dims[1] = picture.dims[1] < 0 ? first.width : picture.dims[1];
    if (!bf_shape_valid(&picture))
        return BF_FAIL(err, BF_BAD_INPUT,
                       "a sample of shape %s is over the limit of %" PRId64
                       " elements; give a smaller --resize",
                       bf_shape_format(&picture).text, BF_MAX_ELEMENTS);
    if (bf_shape_elements(&picture) == 0 || !bf_feed_fit(request->feeds, &picture, BF_LAYOUT_NHWC))
        return refuse_input(request, err);
    source->sample =
        (bf_image){(int)picture.dims[0], (int)picture.dims[1], (int)channels, false, NULL};
    BF_ALLOC(request->arena, source->sample.pixels, bf_shape_elements(&picture), err);
    return BF_OK;
}

bf_status bf_source_open_images(const bf_source_request *request, bf_source **out, bf_error *err)
{
    const char *path = request->listing->path;
    if (request->feed_count != 1)
        return BF_FAIL(err, BF_BAD_INPUT,
                       "%s holds images, but the model has %d inputs; save an .npz with an array "
                       "under the name of each",
                       path, request->feed_count);
    if (request->preprocessing->layout == BF_LAYOUT_NCHW)
        return BF_FAIL(err, BF_BAD_INPUT,
                       "--layout describes arrays, and %s holds images, whose channels go where "
                       "the model wants them; leave it out",
                       path);
    image_source *source;
    BF_ALLOC(request->arena, source, 1, err);
    source->base = (bf_source){.count = request->listing->count,
                               .read = read_sample,
                               .remember = remember,
                               .forget = forget,
                               .close = forget};
    source->request = *request;
    *out = &source->base;
    BF_ALLOC(request->arena, source->doubted, request->listing->count, err);
    return settle_size(source, err);
}
