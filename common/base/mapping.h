/* Large blocks of bytes with several owners. Most lie in files, and so take memory only while the
 * system has it to spare. Any thread may share, free or page out a mapping. */
#ifndef BF_MAPPING_H
#define BF_MAPPING_H

#include "common/base/buffer.h"
#include "common/base/hash.h"

/* A smaller block is not worth a mapping, of which a process may have only some 65,000. */
enum { BF_MAPPED_BYTES = 256 << 10 };

typedef struct bf_mapping bf_mapping;

/* Part of a file, read-only. `fd` may be closed afterwards. The caller owns *out. */
bf_status bf_mapping_open(int fd, int64_t offset, size_t size, bf_mapping **out, bf_error *err);

/* Addresses alone, which must not be read until one of the next two has succeeded. */
bf_status bf_mapping_reserve(size_t size, bf_mapping **out, bf_error *err);

/* Shows a file there, read-only. It must have the reserved size. */
bf_status bf_mapping_attach(bf_mapping *mapping, int fd, bf_error *err);

typedef enum {
    BF_IN_MEMORY,
    BF_IN_A_FILE,
    BF_IN_EITHER, /* a file once the process holds 256 MiB of these, if one can be written */
} bf_mapping_home;

/* Puts a writable copy of `data` there. A file has no name, and is in `folder`, which is as for
 * bf_file_temporary. */
bf_status bf_mapping_fill(bf_mapping *mapping, const void *data, bf_mapping_home home,
                          const char *folder, bf_error *err);

/* Reserves and fills. The caller owns *out. */
bf_status bf_mapping_copy(bf_span bytes, bf_mapping_home home, const char *folder, bf_mapping **out,
                          bf_error *err);

/* The same in two steps, without a copy in memory: the first gives zeros to write over, and the
 * second moves those to their home. The caller owns *out. */
bf_status bf_mapping_create(size_t size, bf_mapping **out, bf_error *err);
bf_status bf_mapping_settle(bf_mapping *mapping, bf_mapping_home home, const char *folder,
                            bf_error *err);

/* Adds an owner. Each owner frees it once. */
bf_mapping *bf_mapping_share(bf_mapping *mapping);
void bf_mapping_free(bf_mapping *mapping);

/* A page past their end may be read too, as kernels do. */
bf_span bf_mapping_bytes(const bf_mapping *mapping);

/* Remembers, for all its owners, the hash of bytes that change no more. The second gives NULL until
 * then. Not for several threads at once. */
void bf_mapping_name(bf_mapping *mapping, const bf_hash *hash);
const bf_hash *bf_mapping_hash(const bf_mapping *mapping);

/* Stops a file's pages from counting as this process's memory, until they are read again. */
void bf_mapping_page_out(const bf_mapping *mapping);

#endif
