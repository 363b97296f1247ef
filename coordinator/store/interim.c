#include "coordinator/store/interim.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "common/base/file.h"

#define INTERIM_FOLDER "store.interim"

typedef struct {
    char text[PATH_MAX + 100];
} path;

static path path_of(const bf_database *database, const char *name)
{
    path out;
    snprintf(out.text, sizeof out.text, "%s/" INTERIM_FOLDER "/%s", database->folder, name);
    return out;
}

/* Never synced: a later search checks the hash before it relies on the file. */
static int write_file(const char *name, bf_span bytes)
{
    int fd = open(name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (fd < 0)
        return errno;
    int cause = bf_file_write_at(fd, bytes, 0);
    return close(fd) != 0 && !cause ? errno : cause;
}

bf_status bf_interim_put(const bf_database *database, bf_span bytes, const bf_hash *hash,
                         bf_error *err)
{
    char name[32];
    snprintf(name, sizeof name, "%d.partial", (int)gettid());
    const path partial = path_of(database, name);
    int cause = bf_file_make_folders(path_of(database, "").text, 0777);
    if (!cause)
        cause = write_file(partial.text, bytes);
    if (!cause && rename(partial.text, path_of(database, bf_hash_format(hash).text).text) != 0)
        cause = errno;
    if (!cause)
        return BF_OK;
    unlink(partial.text);
    return bf_database_fail_write(database, cause, err);
}

int bf_interim_open(const bf_database *database, const bf_hash *hash, int64_t *size)
{
    int fd = open(path_of(database, bf_hash_format(hash).text).text, O_RDONLY | O_CLOEXEC);
    if (fd >= 0)
        *size = lseek(fd, 0, SEEK_END);
    return fd;
}

/* So that nothing else that someone has put in the folder is lost. */
static bool is_ours(const char *name)
{
    size_t digits = strspn(name, "0123456789abcdef");
    return name[digits] ? strcmp(name + digits, ".partial") == 0 : digits == 2 * sizeof(bf_hash);
}

void bf_interim_clear(const bf_database *database)
{
    const path folder = path_of(database, "");
    DIR *listing = opendir(folder.text);
    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (is_ours(entry->d_name))
            unlinkat(dirfd(listing), entry->d_name, 0);
    closedir(listing);
    rmdir(folder.text);
}
