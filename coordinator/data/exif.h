/* The EXIF orientation: 1 to 8, as TIFF defines them. Missing or damaged data gives 1, upright. */
#ifndef BF_EXIF_H
#define BF_EXIF_H

#include "common/base/buffer.h"

/* `tiff` starts at the byte order mark, as in a PNG's eXIf chunk. */
int bf_exif_orientation(bf_span tiff);
int bf_exif_jpeg_orientation(bf_span jpeg);

#endif
