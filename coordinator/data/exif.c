#include "coordinator/data/exif.h"

#include <string.h>

enum { UPRIGHT = 1, LAST_ORIENTATION = 8 };

/* 0 past the end. */
static size_t read_number(bf_span bytes, size_t offset, size_t size, bool big_endian)
{
    size_t value = 0;
    for (size_t i = 0; i < size && offset + size <= bytes.size; i++)
        value = value << 8 | bytes.data[offset + (big_endian ? i : size - 1 - i)];
    return value;
}

int bf_exif_orientation(bf_span tiff)
{
    enum { ORIENTATION_TAG = 0x0112, ENTRY_SIZE = 12, VALUE_OFFSET = 8 };
    bool big_endian = read_number(tiff, 0, 1, true) == 'M';
    size_t directory = read_number(tiff, 4, 4, big_endian);
    size_t entries = read_number(tiff, directory, 2, big_endian);
    for (size_t i = 0; i < entries; i++) {
        size_t entry = directory + 2 + i * ENTRY_SIZE;
        size_t value = read_number(tiff, entry + VALUE_OFFSET, 2, big_endian);
        if (read_number(tiff, entry, 2, big_endian) == ORIENTATION_TAG)
            return value >= UPRIGHT && value <= LAST_ORIENTATION ? (int)value : UPRIGHT;
    }
    return UPRIGHT;
}

int bf_exif_jpeg_orientation(bf_span jpeg)
{
    enum { APP1 = 0xffe1, START_OF_SCAN = 0xffda, SEGMENT_HEADER = 4, SIGNATURE_SIZE = 6 };
    for (size_t at = 2;;) {
        size_t marker = read_number(jpeg, at, 2, true);
        size_t end = at + 2 + read_number(jpeg, at + 2, 2, true);
        if (marker >> 8 != 0xff || marker == START_OF_SCAN || end > jpeg.size)
            return UPRIGHT;
        size_t tiff = at + SEGMENT_HEADER + SIGNATURE_SIZE;
        if (marker == APP1 && tiff <= end &&
            memcmp(jpeg.data + at + SEGMENT_HEADER, "Exif\0\0", SIGNATURE_SIZE) == 0)
            return bf_exif_orientation((bf_span){jpeg.data + tiff, end - tiff});
        at = end;
    }
}
