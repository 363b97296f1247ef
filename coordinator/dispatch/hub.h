/* Inside dispatch: the thread that owns the sockets, and the workers that it knows. It runs from
 * the first batch to the last, so leases and `status` live on while the caller computes. */
#ifndef BF_HUB_H
#define BF_HUB_H

#include <pthread.h>

#include "common/wire/keys.h"
#include "common/wire/lease.h"
#include "common/wire/socket.h"
#include "coordinator/dispatch/queue.h"
#include "coordinator/dispatch/status.h"

#define BF_LOCAL_ADDRESS "inproc://workers"

/* A blob of several chunks on its way in, kept on disk until it is whole. The file serves all of a
 * job's blobs, since writing over its pages is cheaper than making new ones. */
typedef struct {
    bool open;
    int fd;
    bf_hash hash;
    int64_t size, received;
} bf_upload;

/* One thread of a worker. It is busy until the worker answers, even if the job is cancelled. */
typedef struct {
    int64_t ticket; /* 0 while free */
    bf_task *task;  /* NULL once cancelled */
    double started_at;
    bf_upload upload;
} bf_assignment;

enum { BF_FAILURES_IN_A_ROW = 3 }; /* set a worker aside */

typedef struct bf_peer {
    struct bf_peer *next;
    int64_t id;
    bf_route route;
    char host[BF_HOST_BYTES], isa[BF_ISA_BYTES];
    bf_device_label device;
    bool local;
    bool admitted; /* it has reproduced the probe's result */
    bool reserved; /* for a job that must run alone */
    bool shielded; /* from the foreseen jobs that are being dealt */
    double joined_at, heard_at;
    int64_t finished, failed;
    int failures_in_a_row;
    double failed_at;
    bf_hash failed_jobs[BF_FAILURES_IN_A_ROW]; /* the latest, in a ring */
    bf_outbox outbox;
    int threads, busy;
    bf_assignment assignments[];
} bf_peer;

/* The results of one turn of the hub's thread. One commit for all is much cheaper than one each. */
typedef struct {
    bf_arena arena;
    bf_job_result *results;
    size_t count;
} bf_held_results;

typedef struct {
    /* Fixed once the thread runs. */
    bf_dispatch_options options;
    void *context, *router, *authenticator;
    bf_keys keys;
    char endpoint[128]; /* the address that is bound */
    bf_buffer probe_spec, probe_result;
    int wake_fd;
    pthread_t thread;
    bool running;

    pthread_mutex_t mutex;   /* guards the rest */
    pthread_cond_t progress; /* of any queue */
    bf_queue *queue;         /* NULL between batches */
    bf_queue *foreseen;      /* a list, for threads that `queue` leaves idle */
    char stage[BF_STAGE_BYTES];
    size_t done, total; /* of the latest batch, once it has ended */
    bf_held_results held;
    size_t results; /* that it has stored */
    bf_peer *peers;
    int peer_count, admitted_count;
    int64_t last_peer_id, last_ticket;
    bf_lease_clock clock;
    double stalled_at; /* when the last worker that had not been set aside was */
    bool ending, said_waiting, said_mismatch;
} bf_hub;

/* hub.c. `options` has its defaults filled in. Stop the hub even if starting it failed, and end
 * its context after that. */
bf_status bf_hub_start(bf_hub *hub, const bf_dispatch_options *options, bf_error *err);
void bf_hub_stop(bf_hub *hub);
void bf_hub_wake(bf_hub *hub);

/* listen.c: opens the TCP port, and decides who may pass its handshake. */
bf_status bf_hub_listen(bf_hub *hub, bf_error *err);
void bf_hub_authenticate(bf_hub *hub);

/* All that follows needs the mutex held. */

/* peers.c */
void bf_hub_handle(bf_hub *hub, const bf_route *route, bool local, bf_span frame);
bf_assignment *bf_peer_find_assignment(bf_peer *peer, int64_t ticket);

/* Frees the peer and requeues its jobs, which are to blame if it `vanished`. */
void bf_hub_remove(bf_hub *hub, bf_peer *peer, bool vanished, const char *why);

/* assignments.c */
void bf_hub_assign(bf_hub *hub);
void bf_hub_find_stragglers(bf_hub *hub);
void bf_hub_vacate(bf_hub *hub, bf_peer *peer, bool vanished);

/* False if the result comes ahead of its blobs. Its task counts as done at once, so call
 * bf_hub_store_results before letting go of the mutex. */
bool bf_hub_take_result(bf_hub *hub, bf_peer *peer, const bf_message *done);
void bf_hub_store_results(bf_hub *hub);

/* These cancel all that runs of a queue, and of one task. */
void bf_hub_cancel(bf_hub *hub, const bf_queue *queue);
void bf_hub_cancel_task(bf_hub *hub, const bf_task *task);

/* Each job that a new queue has in common with another goes, as far as it has come, to the one that
 * needs it more. */
void bf_hub_share_out(bf_hub *hub, bf_queue *queue);

/* Ends the current batch, if there is one, and the running of foreseen jobs. */
void bf_hub_fail(bf_hub *hub, bf_status status, const bf_error *error);

/* chunks.c. Both return false if the peer broke the protocol. */
bool bf_hub_serve_chunk(bf_hub *hub, bf_peer *peer, const bf_message *fetch);
bool bf_hub_take_chunk(bf_hub *hub, bf_peer *peer, const bf_message *put);
void bf_upload_close(bf_upload *upload);

#endif
