/* Inside the client: the jobs that are running, and what they share with the connection's thread.
 */
#ifndef BF_SLOTS_H
#define BF_SLOTS_H

#include <pthread.h>
#include <stdatomic.h>

#include "common/wire/socket.h"
#include "worker/client/client.h"
#include "worker/client/memory_cache.h"
#include "worker/jobs/job.h"
#include "worker/jobs/net_cache.h"

/* A blob on its way in. */
typedef struct {
    bf_buffer *into; /* NULL when there is none */
    bf_hash hash;
    bool answered;
    int64_t size, received;
} bf_download;

/* The blobs that a job has foreseen, and the thread that downloads them. */
typedef struct {
    bf_buffer hashes;
    size_t taken; /* bytes of those */
    pthread_t thread;
    bool running, joinable;
    bf_download download;
} bf_readahead;

/* Room for one job. Its runner lasts from job to job, since it keeps what the next is likely to
 * need. */
typedef struct {
    bf_client *client;
    bf_pool_job job;
    bf_runner *runner;
    bf_parallel parallel;
    int64_t ticket; /* 0 while idle */
    atomic_bool cancelled;
    double reported_at;
    bf_buffer spec;
    bf_hash spec_hash;
    bool spec_is_blob;
    pthread_mutex_t transferring;
    bf_download download;
    bf_readahead ahead;
} bf_job_slot;

struct bf_client {
    bf_client_options options;
    atomic_bool stopped;
    int wake_fd; /* tells the connection's thread to look at the outbox */
    int slot_count;
    bf_job_slot *slots;
    bf_thread_pool *pool;
    bf_memory_cache *memory;
    bf_net_cache nets;

    pthread_mutex_t mutex; /* guards the rest, and each slot's ticket, download and readahead */
    pthread_cond_t
        transferred; /* a chunk or credit came, a download ended, or a job is cancelled */
    bf_outbox outbox;
    int credit; /* how many more FETCH and PUT messages may be sent */
    int busy;
};

/* These two take the mutex themselves. Call bf_slots_stop even if starting failed. */
bf_status bf_slots_start(bf_client *client, bf_error *err);
void bf_slots_stop(bf_client *client);

/* The blobs of the slot's job. */
bf_blobs bf_transfer_blobs(bf_job_slot *slot);
bool bf_transfer_is_cached(const bf_client *client, const bf_hash *hash);

/* For the readahead's thread. False if the download fails, or no cache can hold the blob. */
bool bf_transfer_into_cache(bf_job_slot *slot, const bf_hash *hash);

/* The `foresee` of a slot's blobs. End it before the job's DONE, which ends its right to fetch. */
void bf_readahead_add(void *slot, const bf_hash *hash);
void bf_readahead_end(bf_job_slot *slot);

/* The rest need the mutex held. */

/* The slot with that ticket, an idle one for 0, or NULL. */
bf_job_slot *bf_slots_find(bf_client *client, int64_t ticket);

/* False if no slot is idle or the ticket is in use. */
bool bf_slots_assign(bf_client *client, const bf_message *job);
void bf_slots_cancel(bf_job_slot *slot);
void bf_slots_cancel_all(bf_client *client);
void bf_slots_post(bf_client *client, const bf_message *message);

/* Takes a CHUNK or a TAKEN. False if it answers nothing that was asked. */
bool bf_transfer_answer(bf_client *client, const bf_message *answer);

#endif
