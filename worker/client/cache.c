#include "worker/client/cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/arena.h"
#include "common/base/file.h"
#include "common/base/util.h"
#include "worker/client/checksums.h"

#define SUFFIX ".blob"

enum {
    BLOCK_BYTES = 4096, /* what the smallest file really takes */
    HASH_DIGITS = 64,
    NAME_BYTES = 96,
    HEADROOM = 8, /* a sweep leaves one part in so many free */
};

struct bf_cache {
    char folder[PATH_MAX - NAME_BYTES];
    int64_t limit;
    const bf_log *log;
    bf_checksums *checksums;
    atomic_bool warned;
    pthread_mutex_t mutex;
    int64_t room; /* that may be filled before the next sweep */
};

typedef struct {
    char name[NAME_BYTES];
    int64_t size;
    struct timespec used;
} entry;

typedef struct {
    char text[PATH_MAX];
} blob_path;

static blob_path path_of(const bf_cache *cache, const bf_hash *hash)
{
    blob_path path;
    snprintf(path.text, sizeof path.text, "%s/%s" SUFFIX, cache->folder, bf_hash_format(hash).text);
    return path;
}

static int64_t footprint(int64_t size)
{
    return BF_ROUND_UP(BF_MAX(size, 1), BLOCK_BYTES);
}

/* A blob, or the unfinished one of a worker that was killed. */
static bool is_ours(const char *name)
{
    return strspn(name, "0123456789abcdef") == HASH_DIGITS && strlen(name) < NAME_BYTES &&
           strncmp(name + HASH_DIGITS, SUFFIX, strlen(SUFFIX)) == 0;
}

static bf_status list_entries(DIR *folder, bf_arena *arena, entry **entries, size_t *count)
{
    for (struct dirent *file; (file = readdir(folder));) {
        struct stat info;
        if (!is_ours(file->d_name) || fstatat(dirfd(folder), file->d_name, &info, 0) != 0)
            continue;
        entry found = {.size = footprint(info.st_size), .used = info.st_mtim};
        memcpy(found.name, file->d_name, strlen(file->d_name));
        BF_APPEND(arena, *entries, *count, found, NULL);
    }
    return BF_OK;
}

static int latest_first(const void *left, const void *right)
{
    const struct timespec *a = &((const entry *)left)->used, *b = &((const entry *)right)->used;
    return a->tv_sec != b->tv_sec ? BF_COMPARE(b->tv_sec, a->tv_sec)
                                  : BF_COMPARE(b->tv_nsec, a->tv_nsec);
}

/* Looks at the folder itself, since other workers may be filling it too. */
static void sweep(bf_cache *cache, int64_t keep)
{
    DIR *folder = opendir(cache->folder);
    if (!folder)
        return;
    bf_arena arena = {0};
    entry *entries = NULL;
    size_t count = 0;
    if (list_entries(folder, &arena, &entries, &count) == BF_OK && entries) {
        qsort(entries, count, sizeof *entries, latest_first);
        for (size_t i = 0; i < count; i++)
            if ((keep -= entries[i].size) < 0)
                unlinkat(dirfd(folder), entries[i].name, 0);
    }
    bf_arena_clear(&arena);
    closedir(folder);
}

static void make_room(bf_cache *cache, int64_t size)
{
    pthread_mutex_lock(&cache->mutex);
    if (size > cache->room) {
        cache->room = BF_MAX(size, cache->limit / HEADROOM);
        sweep(cache, cache->limit - cache->room);
    }
    cache->room -= size;
    pthread_mutex_unlock(&cache->mutex);
}

bf_status bf_cache_open(const char *folder, int64_t limit, const bf_log *log, bf_cache **out,
                        bf_error *err)
{
    if (strlen(folder) >= sizeof(*out)->folder)
        return BF_FAIL(err, BF_BAD_INPUT, "the path of the cache is too long");
    int cause = bf_file_make_folders(folder, 0700);
    if (cause == 0 && access(folder, R_OK | W_OK | X_OK) != 0)
        cause = errno;
    if (cause)
        return BF_FAIL(err, BF_BAD_INPUT,
                       "cannot keep a cache in %s: %s; name another folder with --cache", folder,
                       strerror(cause));
    bf_checksums *checksums;
    BF_TRY(bf_checksums_create(&checksums, err));
    bf_cache *cache = malloc(sizeof *cache);
    if (!cache) {
        bf_checksums_free(checksums);
        return BF_NO_MEMORY(err);
    }
    *cache = (bf_cache){
        .limit = limit, .log = log, .checksums = checksums, .mutex = PTHREAD_MUTEX_INITIALIZER};
    memcpy(cache->folder, folder, strlen(folder) + 1);
    sweep(cache, limit);
    *out = cache;
    return BF_OK;
}

void bf_cache_close(bf_cache *cache)
{
    if (cache)
        bf_checksums_free(cache->checksums);
    free(cache);
}

static bool accept_or_remove(bf_cache *cache, const bf_hash *hash, bf_span bytes)
{
    blob_path path = path_of(cache, hash);
    if (bf_checksums_verify(cache->checksums, hash, bytes)) {
        utimensat(AT_FDCWD, path.text, NULL, 0);
        return true;
    }
    bf_log_say(cache->log, BF_LOG_WARNING, "%s is damaged; fetching it again", path.text);
    unlink(path.text);
    return false;
}

bool bf_cache_has(const bf_cache *cache, const bf_hash *hash)
{
    return access(path_of(cache, hash).text, F_OK) == 0;
}

bool bf_cache_get(bf_cache *cache, const bf_hash *hash, bf_buffer *out)
{
    size_t before = out->size;
    if (bf_file_read(path_of(cache, hash).text, (size_t)cache->limit, out, NULL) == BF_OK &&
        accept_or_remove(cache, hash, (bf_span){out->data + before, out->size - before}))
        return true;
    bf_buffer_truncate(out, before);
    return false;
}

bool bf_cache_map(bf_cache *cache, const bf_hash *hash, bf_mapping *into)
{
    int fd = open(path_of(cache, hash).text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    bf_span bytes = bf_mapping_bytes(into);
    bf_mapping *file = NULL;
    /* A copy, since others may write to the cache, and a mapped file would change under a job. */
    bool copied = lseek(fd, 0, SEEK_END) == (off_t)bytes.size &&
                  bf_mapping_open(fd, 0, bytes.size, &file, NULL) == BF_OK &&
                  bf_mapping_fill(into, bf_mapping_bytes(file).data, BF_IN_A_FILE, cache->folder,
                                  NULL) == BF_OK;
    bf_mapping_free(file);
    close(fd);
    bool sound = copied && accept_or_remove(cache, hash, bytes);
    bf_mapping_page_out(into);
    return sound;
}

void bf_cache_put(bf_cache *cache, const bf_hash *hash, bf_span bytes)
{
    int64_t size = footprint((int64_t)bytes.size);
    if (size > cache->limit)
        return;
    bf_checksums_add(cache->checksums, hash, bytes);
    make_room(cache, size);
    int cause = bf_file_put(path_of(cache, hash).text, bytes, 0600);
    bool swept_away = cause == ENOENT && access(cache->folder, F_OK) == 0;
    if (cause && !swept_away && !atomic_exchange(&cache->warned, true))
        bf_log_say(cache->log, BF_LOG_WARNING,
                   "cannot write to the cache %s: %s; jobs will fetch their data again",
                   cache->folder, strerror(cause));
}
