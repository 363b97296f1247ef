#include "coordinator/data/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

static const char *folder(void)
{
    const char *chosen = getenv("TMPDIR");
    return chosen && *chosen ? chosen : "/tmp";
}

static bf_status fail(int cause, bf_error *err)
{
    return BF_FAIL(err, BF_FAILED,
                   "cannot keep a temporary file in %s: %s; set TMPDIR to another folder", folder(),
                   strerror(cause));
}

static bf_status create(bf_spool *spool, bf_error *err)
{
    char name[PATH_MAX];
    snprintf(name, sizeof name, "%s/bitfront-XXXXXX", folder());
    int descriptor = mkostemp(name, O_CLOEXEC);
    if (descriptor < 0)
        return fail(errno, err);
    unlink(name);
    if (!(spool->file = fdopen(descriptor, "w+b"))) {
        close(descriptor);
        return BF_NO_MEMORY(err);
    }
    setvbuf(spool->file, NULL, _IONBF, 0);
    return BF_OK;
}

bf_status bf_spool_reserve(bf_spool *spool, uint64_t size, uint64_t *offset, bf_error *err)
{
    if (!spool->file)
        BF_TRY(create(spool, err));
    struct statvfs disk;
    if (fstatvfs(fileno(spool->file), &disk) == 0 && disk.f_blocks > 0 &&
        size / disk.f_frsize > disk.f_bavail)
        return fail(ENOSPC, err);
    *offset = spool->size;
    spool->size += size;
    return BF_OK;
}

bf_status bf_spool_write(bf_spool *spool, uint64_t offset, const void *data, size_t size,
                         bf_error *err)
{
    if (fseeko(spool->file, (off_t)offset, SEEK_SET) != 0 ||
        fwrite(data, 1, size, spool->file) != size)
        return fail(errno, err);
    return BF_OK;
}

bf_status bf_spool_read(bf_spool *spool, uint64_t offset, void *data, size_t size, bf_error *err)
{
    if (fseeko(spool->file, (off_t)offset, SEEK_SET) != 0 ||
        fread(data, 1, size, spool->file) != size)
        return fail(EIO, err);
    return BF_OK;
}

void bf_spool_clear(bf_spool *spool)
{
    if (spool->file)
        fclose(spool->file);
    *spool = (bf_spool){0};
}
