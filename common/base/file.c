#include "common/base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bf_status read_open(FILE *file, size_t limit, bf_buffer *out, bf_error *err)
{
    struct stat info;
    if (fstat(fileno(file), &info) != 0 || !S_ISREG(info.st_mode))
        return BF_FAIL(err, BF_BAD_INPUT, "not a regular file");
    size_t size = (size_t)info.st_size;
    if (size > limit)
        return BF_FAIL(err, BF_BAD_INPUT, "%zu bytes is over the limit of %zu", size, limit);
    void *data = bf_buffer_extend(out, size);
    if (!data)
        return BF_NO_MEMORY(err);
    if (fread(data, 1, size, file) != size)
        return BF_FAIL(err, BF_FAILED, "could not be read to its end");
    return BF_OK;
}

bf_status bf_file_read(const char *path, size_t limit, bf_buffer *out, bf_error *err)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return BF_FAIL(err, BF_BAD_INPUT, "cannot open %s: %s; check the path", path,
                       strerror(errno));
    bf_status status = read_open(file, limit, out, err);
    fclose(file);
    if (status != BF_OK)
        bf_error_prefix(err, "%s", path);
    return status;
}

/* Returns 0 or an errno value. */
static int write_and_close(FILE *file, bf_span bytes)
{
    bool written = (bytes.size == 0 || fwrite(bytes.data, bytes.size, 1, file) == 1) &&
                   fflush(file) == 0 && (fsync(fileno(file)) == 0 || errno == EINVAL);
    int cause = written ? 0 : errno;
    return fclose(file) != 0 && written ? errno : cause;
}

bf_status bf_file_write(const char *path, bf_span bytes, bf_error *err)
{
    /* Renaming over a device or a pipe, such as /dev/null, would destroy it. */
    struct stat info;
    bool direct = stat(path, &info) == 0 && !S_ISREG(info.st_mode);
    bf_buffer name = {0};
    if (direct)
        bf_buffer_printf(&name, "%s", path);
    else
        bf_buffer_printf(&name, "%s.%d.partial", path, (int)gettid());
    BF_TRY(bf_buffer_check(&name, err));

    const char *first = bf_buffer_text(&name);
    FILE *file = fopen(first, "wbe");
    bf_status status = file || errno == ENOSPC ? BF_FAILED : BF_BAD_INPUT;
    int cause = file ? write_and_close(file, bytes) : errno;
    if (!direct && cause == 0 && rename(first, path) != 0)
        cause = errno;
    if (!direct && cause != 0)
        unlink(first);
    bf_buffer_clear(&name);
    return cause ? BF_FAIL(err, status, "cannot write %s: %s", path, strerror(cause)) : BF_OK;
}

bf_status bf_file_open_unnamed(const char *folder, int *fd, bf_error *err)
{
    /* Network file systems lack O_TMPFILE. */
    bf_buffer name = {0};
    bf_buffer_printf(&name, "%s/.scratch-XXXXXX", folder);
    BF_TRY(bf_buffer_check(&name, err));
    *fd = mkostemp((char *)name.data, O_CLOEXEC);
    int cause = *fd < 0 ? errno : 0;
    if (*fd >= 0)
        unlink(bf_buffer_text(&name));
    bf_buffer_clear(&name);
    if (*fd < 0)
        return BF_FAIL(err, BF_FAILED, "cannot write in %s: %s", folder, strerror(cause));
    return BF_OK;
}

bf_status bf_file_temporary(const char *folder, FILE **out, bf_error *err)
{
    const char *chosen = folder ? folder : getenv("TMPDIR");
    int fd;
    BF_TRY(bf_file_open_unnamed(chosen && *chosen ? chosen : "/tmp", &fd, err));
    if ((*out = fdopen(fd, "w+b")))
        return BF_OK;
    close(fd);
    return BF_NO_MEMORY(err);
}

int bf_file_write_at(int fd, bf_span bytes, int64_t offset)
{
    for (size_t done = 0; done < bytes.size;) {
        ssize_t written = pwrite(fd, bytes.data + done, bytes.size - done, offset + (off_t)done);
        if (written < 0 && errno != EINTR)
            return errno;
        done += written < 0 ? 0 : (size_t)written;
    }
    return 0;
}

int bf_file_make_folders(const char *path, unsigned mode)
{
    char *copy = strdup(path);
    if (!copy)
        return ENOMEM;
    int cause = 0;
    for (char *end = copy; *end && cause == 0;) {
        end = strchrnul(end + 1, '/');
        char kept = *end;
        *end = 0;
        if (access(copy, F_OK) != 0 && mkdir(copy, mode) != 0 && errno != EEXIST)
            cause = errno;
        *end = kept;
    }
    free(copy);
    struct stat info;
    if (cause == 0 && stat(path, &info) != 0)
        return errno;
    return cause == 0 && !S_ISDIR(info.st_mode) ? ENOTDIR : cause;
}
