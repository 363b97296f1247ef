/* Workers joining and leaving, and what each of their messages leads to. */
#include <stdlib.h>
#include <string.h>

#include "coordinator/dispatch/hub.h"
#include "worker/jobs/job.h"

static bf_peer *find_peer(const bf_hub *hub, const bf_route *route)
{
    bf_peer *peer = hub->peers;
    while (peer && (peer->route.size != route->size ||
                    memcmp(peer->route.bytes, route->bytes, route->size) != 0))
        peer = peer->next;
    return peer;
}

bf_assignment *bf_peer_find_assignment(bf_peer *peer, int64_t ticket)
{
    for (int i = 0; i < peer->threads; i++)
        if (peer->assignments[i].ticket == ticket)
            return &peer->assignments[i];
    return NULL;
}

void bf_hub_remove(bf_hub *hub, bf_peer *peer, bool vanished, const char *why)
{
    if (!hub->ending && peer->admitted && !peer->local)
        bf_log_say(hub->options.log, vanished ? BF_LOG_WARNING : BF_LOG_NOTE,
                   "worker %lld on %s %s", (long long)peer->id, peer->host, why);
    bf_hub_vacate(hub, peer, vanished);
    bf_peer **link = &hub->peers;
    while (*link != peer)
        link = &(*link)->next;
    *link = peer->next;
    hub->peer_count--;
    hub->admitted_count -= peer->admitted;
    bf_outbox_clear(&peer->outbox);
    free(peer);
}

static void reply(bf_hub *hub, const bf_route *route, bf_message_type type, const char *text)
{
    bf_message message = {.type = type, .bytes = {(const uint8_t *)text, strlen(text)}};
    bf_socket_send(hub->router, route, &message);
}

static void refuse(bf_hub *hub, const bf_route *route, const char *host, const char *why)
{
    bf_log_say(hub->options.log, BF_LOG_WARNING, "refused a worker on %s: %s", host, why);
    reply(hub, route, BF_MESSAGE_REFUSE, why);
}

static void admit(bf_hub *hub, bf_peer *peer)
{
    peer->admitted = true;
    hub->admitted_count++;
    if (!peer->local)
        bf_log_say(hub->options.log, BF_LOG_NOTE, "worker %lld on %s joined with %d thread%s (%s)",
                   (long long)peer->id, peer->host, peer->threads, peer->threads == 1 ? "" : "s",
                   peer->isa);
}

static void send_probe(bf_hub *hub, bf_peer *peer)
{
    bf_message job = {
        .type = BF_MESSAGE_JOB,
        .ticket = ++hub->last_ticket,
        .size = (int64_t)hub->probe_spec.size,
        .bytes = bf_buffer_span(&hub->probe_spec),
    };
    bf_outbox_add(&peer->outbox, &job);
}

static void check_probe(bf_hub *hub, bf_peer *peer, const bf_message *done)
{
    if (done->status == BF_OK && done->bytes.size == hub->probe_result.size &&
        memcmp(done->bytes.data, hub->probe_result.data, done->bytes.size) == 0) {
        admit(hub, peer);
        return;
    }
    refuse(hub, &peer->route, peer->host,
           "it does not reproduce the coordinator's result for a test job; install the same "
           "bitfront on both machines, or try another --isa");
    bf_hub_remove(hub, peer, false, "was refused");
}

static void join(bf_hub *hub, const bf_route *route, bool local, const bf_message *hello)
{
    if (hello->job_version != BF_JOB_VERSION) {
        bf_error why;
        bf_error_format(&why,
                        "version mismatch: its jobs have version %d and the coordinator's version "
                        "%d; install the same bitfront on both machines",
                        hello->job_version, BF_JOB_VERSION);
        refuse(hub, route, hello->host, why.message);
        return;
    }
    bf_peer *peer = hub->peer_count < BF_WORKER_LIMIT
                        ? calloc(1, sizeof *peer + (size_t)hello->threads * sizeof(bf_assignment))
                        : NULL;
    if (!peer) {
        refuse(hub, route, hello->host, "there are too many workers; start fewer and larger ones");
        return;
    }
    peer->id = ++hub->last_peer_id;
    peer->route = *route;
    peer->local = local;
    peer->threads = hello->threads;
    peer->device = hello->device;
    peer->joined_at = peer->heard_at = hub->clock.now;
    memcpy(peer->host, hello->host, sizeof peer->host);
    memcpy(peer->isa, hello->isa, sizeof peer->isa);
    bf_peer **link = &hub->peers;
    while (*link)
        link = &(*link)->next;
    *link = peer;
    hub->peer_count++;

    bf_outbox_add(&peer->outbox, &(bf_message){.type = BF_MESSAGE_WELCOME,
                                               .seconds = local ? 0 : hub->options.lease_seconds});
    if (local)
        admit(hub, peer);
    else
        send_probe(hub, peer);
}

static bf_worker_status describe(const bf_hub *hub, const bf_peer *peer)
{
    double seconds = hub->clock.now - peer->joined_at;
    bf_worker_status worker = {
        .id = peer->id,
        .device = peer->device,
        .threads = peer->threads,
        .running = peer->busy,
        .finished = peer->finished,
        .rate = seconds > 0 ? (double)peer->finished / seconds : 0,
    };
    memcpy(worker.host, peer->host, sizeof worker.host);
    memcpy(worker.isa, peer->isa, sizeof worker.isa);
    return worker;
}

static void send_report(bf_hub *hub, const bf_route *route)
{
    bf_cluster_status status = {
        .done = (int64_t)(hub->queue ? hub->queue->done : hub->done),
        .total = (int64_t)(hub->queue ? hub->queue->count : hub->total),
        .workers = calloc((size_t)hub->peer_count + 1, sizeof *status.workers),
    };
    if (!status.workers)
        return;
    memcpy(status.stage, hub->stage, sizeof status.stage);
    for (const bf_peer *peer = hub->peers; peer; peer = peer->next)
        if (peer->admitted)
            status.workers[status.worker_count++] = describe(hub, peer);
    bf_buffer body = {0};
    bf_cluster_status_pack(&status, &body);
    bf_socket_send(hub->router, route,
                   &(bf_message){.type = BF_MESSAGE_REPORT, .bytes = bf_buffer_span(&body)});
    bf_buffer_clear(&body);
    free(status.workers);
}

static void handle_stranger(bf_hub *hub, const bf_route *route, bool local,
                            const bf_message *message)
{
    if (hub->ending || message->type == BF_MESSAGE_BYE)
        return;
    if (message->type == BF_MESSAGE_HELLO)
        join(hub, route, local, message);
    else if (message->type == BF_MESSAGE_STATUS)
        send_report(hub, route);
    else /* a worker that was given up for lost, or one of the coordinator before this */
        reply(hub, route, BF_MESSAGE_REJOIN, "");
}

static void note_progress(bf_peer *peer, const bf_message *progress)
{
    const bf_assignment *assignment = bf_peer_find_assignment(peer, progress->ticket);
    if (assignment && assignment->task)
        bf_queue_advance(assignment->task, progress->fraction);
}

/* False if the message is out of order. Otherwise the peer may be gone afterwards. */
static bool handle_peer(bf_hub *hub, bf_peer *peer, const bf_message *message)
{
    peer->heard_at = hub->clock.now;
    switch (message->type) {
    case BF_MESSAGE_DONE:
        if (peer->admitted)
            return bf_hub_take_result(hub, peer, message);
        check_probe(hub, peer, message);
        return true;
    case BF_MESSAGE_FETCH:
        return peer->admitted && bf_hub_serve_chunk(hub, peer, message);
    case BF_MESSAGE_PUT:
        return peer->admitted && bf_hub_take_chunk(hub, peer, message);
    case BF_MESSAGE_PROGRESS:
        note_progress(peer, message);
        return true;
    case BF_MESSAGE_BYE:
        bf_hub_remove(hub, peer, false, "left");
        return true;
    default:
        return message->type == BF_MESSAGE_PING;
    }
}

void bf_hub_handle(bf_hub *hub, const bf_route *route, bool local, bf_span frame)
{
    int version;
    bf_message message;
    bf_decoding decoding = bf_message_decode(frame, &message, &version);
    bf_peer *peer = find_peer(hub, route);
    if (peer) {
        if (decoding == BF_DECODED && handle_peer(hub, peer, &message))
            return;
        bf_hub_remove(hub, peer, false, "broke the protocol and was dropped");
        reply(hub, route, BF_MESSAGE_REJOIN, "");
    } else if (decoding == BF_DECODED) {
        handle_stranger(hub, route, local, &message);
    } else if (decoding == BF_OTHER_VERSION) {
        if (!hub->said_mismatch)
            bf_log_say(hub->options.log, BF_LOG_WARNING,
                       "refused a peer that speaks protocol version %d rather than %d", version,
                       BF_PROTOCOL_VERSION);
        hub->said_mismatch = true;
        reply(hub, route, BF_MESSAGE_REFUSE, "protocol mismatch");
    }
}
