/*  start          data                data + size     start + length
 *  | part of a page | the bytes ...... | rest of a page | a page of zeros |
 */
#include "common/base/mapping.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/base/util.h"

static const size_t MEMORY_BUDGET = (size_t)256 << 20;

/* By the mappings that could have been files. Memory is the process's, so this is too. */
static atomic_size_t memory_spent;

struct bf_mapping {
    atomic_int owners;
    uint8_t *start, *data;
    size_t length, size;
    size_t spent;
    bool in_file, named;
    bf_hash hash;
};

static size_t page_size(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

static bf_status refuse(int cause, bf_error *err)
{
    return cause == ENOMEM ? BF_NO_MEMORY(err)
                           : BF_FAIL(err, BF_FAILED, "cannot map a file: %s", strerror(cause));
}

static void destroy(bf_mapping *mapping)
{
    memory_spent -= mapping->spent;
    munmap(mapping->start, mapping->length);
    free(mapping);
}

static bf_status reserve(size_t lead, size_t size, bf_mapping **out, bf_error *err)
{
    size_t page = page_size(), length = BF_ROUND_UP(lead + size, page) + page;
    bf_mapping *mapping = malloc(sizeof *mapping);
    uint8_t *start =
        mapping ? mmap(NULL, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) : MAP_FAILED;
    if (start == MAP_FAILED) {
        free(mapping);
        return BF_NO_MEMORY(err);
    }
    *mapping = (bf_mapping){1, start, start + lead, length, .size = size};
    if (mprotect(start + length - page, page, PROT_READ) != 0) {
        destroy(mapping);
        return BF_NO_MEMORY(err);
    }
    *out = mapping;
    return BF_OK;
}

bf_status bf_mapping_reserve(size_t size, bf_mapping **out, bf_error *err)
{
    return reserve(0, size, out, err);
}

static bf_status map_file(bf_mapping *mapping, int fd, int64_t offset, bool writable, bf_error *err)
{
    if (mmap(mapping->start, mapping->length - page_size(), PROT_READ | (writable ? PROT_WRITE : 0),
             MAP_FIXED | (writable ? MAP_SHARED : MAP_PRIVATE), fd, offset) == MAP_FAILED)
        return refuse(errno, err);
    mapping->in_file = true;
    return BF_OK;
}

bf_status bf_mapping_attach(bf_mapping *mapping, int fd, bf_error *err)
{
    return map_file(mapping, fd, 0, false, err);
}

static bf_status hand_over(bf_mapping *mapping, bf_status status, bf_mapping **out)
{
    if (status == BF_OK)
        *out = mapping;
    else
        destroy(mapping);
    return status;
}

bf_status bf_mapping_open(int fd, int64_t offset, size_t size, bf_mapping **out, bf_error *err)
{
    size_t lead = (size_t)offset % page_size();
    bf_mapping *mapping;
    BF_TRY(reserve(lead, size, &mapping, err));
    return hand_over(mapping, map_file(mapping, fd, offset - (int64_t)lead, false, err), out);
}

/* The bytes are written first, so that a full disk is an error here and no signal later. */
static bf_status fill_file(bf_mapping *mapping, const void *data, const char *folder, bf_error *err)
{
    FILE *file;
    BF_TRY(bf_file_temporary(folder, &file, err));
    int cause = bf_file_write_at(fileno(file), (bf_span){data, mapping->size}, 0);
    bf_status status = cause ? BF_FAIL(err, BF_FAILED, "cannot keep weights on disk in %s: %s",
                                       folder ? folder : "the temporary folder", strerror(cause))
                             : map_file(mapping, fileno(file), 0, true, err);
    fclose(file);
    return status;
}

static bf_status map_memory(bf_mapping *mapping, int flags, bf_error *err)
{
    if (mmap(mapping->start, mapping->length - page_size(), PROT_READ | PROT_WRITE,
             MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0) == MAP_FAILED)
        return BF_NO_MEMORY(err);
    mapping->in_file = false;
    return BF_OK;
}

bf_status bf_mapping_fill(bf_mapping *mapping, const void *data, bf_mapping_home home,
                          const char *folder, bf_error *err)
{
    if (home == BF_IN_A_FILE)
        return fill_file(mapping, data, folder, err);
    if (home == BF_IN_EITHER && memory_spent + mapping->size > MEMORY_BUDGET &&
        fill_file(mapping, data, folder, NULL) == BF_OK)
        return BF_OK;
    if (data != mapping->data) {
        BF_TRY(map_memory(mapping, MAP_POPULATE, err));
        memcpy(mapping->data, data, mapping->size);
    }
    mapping->spent = home == BF_IN_EITHER ? mapping->size : 0;
    memory_spent += mapping->spent;
    return BF_OK;
}

bf_status bf_mapping_create(size_t size, bf_mapping **out, bf_error *err)
{
    bf_mapping *mapping;
    BF_TRY(bf_mapping_reserve(size, &mapping, err));
    return hand_over(mapping, map_memory(mapping, 0, err), out);
}

bf_status bf_mapping_settle(bf_mapping *mapping, bf_mapping_home home, const char *folder,
                            bf_error *err)
{
    return bf_mapping_fill(mapping, mapping->data, home, folder, err);
}

bf_status bf_mapping_copy(bf_span bytes, bf_mapping_home home, const char *folder, bf_mapping **out,
                          bf_error *err)
{
    bf_mapping *mapping;
    BF_TRY(bf_mapping_reserve(bytes.size, &mapping, err));
    return hand_over(mapping, bf_mapping_fill(mapping, bytes.data, home, folder, err), out);
}

bf_mapping *bf_mapping_share(bf_mapping *mapping)
{
    mapping->owners++;
    return mapping;
}

void bf_mapping_free(bf_mapping *mapping)
{
    if (mapping && --mapping->owners == 0)
        destroy(mapping);
}

bf_span bf_mapping_bytes(const bf_mapping *mapping)
{
    return (bf_span){mapping->data, mapping->size};
}

void bf_mapping_name(bf_mapping *mapping, const bf_hash *hash)
{
    mapping->hash = *hash;
    mapping->named = true;
}

const bf_hash *bf_mapping_hash(const bf_mapping *mapping)
{
    return mapping->named ? &mapping->hash : NULL;
}

void bf_mapping_page_out(const bf_mapping *mapping)
{
    if (mapping->in_file)
        madvise(mapping->start, mapping->length - page_size(), MADV_DONTNEED);
}
