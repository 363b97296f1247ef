#include "coordinator/dispatch/hub.h"

#include <errno.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum { MESSAGES_A_TURN = 256, FULL_MILLISECONDS = 2 };

static const double FAREWELL_SECONDS = 1; /* for the workers to hear that the run has ended */

static void receive(bf_hub *hub)
{
    zmq_msg_t frame;
    zmq_msg_init(&frame);
    for (int i = 0; i < MESSAGES_A_TURN && bf_socket_receive(hub->router, &frame); i++) {
        bf_route route = {.size = (uint8_t)BF_MIN(zmq_msg_size(&frame), sizeof route.bytes)};
        memcpy(route.bytes, zmq_msg_data(&frame), route.size);
        if (!zmq_msg_more(&frame) || !bf_socket_receive(hub->router, &frame))
            continue;
        /* ZeroMQ attaches this to whatever came over TCP, so a peer cannot pose as local. */
        bool local = zmq_msg_gets(&frame, "Peer-Address") == NULL;
        bool multipart = bf_socket_skip_rest(hub->router, &frame);
        bf_hub_handle(hub, &route, local, multipart ? (bf_span){0} : bf_socket_frame_bytes(&frame));
    }
    zmq_msg_close(&frame);
    bf_hub_store_results(hub);
}

/* A ping also finds out at once when a worker's connection has closed. */
static void tend_leases(bf_hub *hub)
{
    for (bf_peer *peer = hub->peers, *next; peer; peer = next) {
        next = peer->next;
        if (peer->local)
            continue;
        if (hub->clock.now - peer->heard_at > hub->options.lease_seconds)
            bf_hub_remove(hub, peer, true, "was silent until its lease ran out");
        else if (!peer->outbox.first)
            bf_outbox_add(&peer->outbox, &(bf_message){.type = BF_MESSAGE_PING});
    }
}

static void mention_waiting(bf_hub *hub)
{
    bool waiting = hub->queue && hub->options.threads == 0 && hub->admitted_count == 0;
    if (waiting && !hub->said_waiting)
        bf_log_say(hub->options.log, BF_LOG_WARNING,
                   "no workers: waiting for bitfront-worker to connect to %s", hub->endpoint);
    hub->said_waiting = waiting;
}

/* Returns whether something is left to send or to give out. */
static bool flush(bf_hub *hub)
{
    bool again = false;
    for (bf_peer *peer = hub->peers, *next; peer; peer = next) {
        next = peer->next;
        bf_sending outcome = bf_outbox_flush(&peer->outbox, hub->router, &peer->route);
        if (outcome == BF_PEER_GONE)
            bf_hub_remove(hub, peer, true, "lost its connection");
        again |= outcome != BF_SENT;
    }
    return again;
}

static void await_work(bf_hub *hub, long milliseconds)
{
    zmq_pollitem_t items[] = {
        {.socket = hub->router, .events = ZMQ_POLLIN},
        {.fd = hub->wake_fd, .events = ZMQ_POLLIN},
        {.socket = hub->authenticator, .events = ZMQ_POLLIN},
    };
    pthread_mutex_unlock(&hub->mutex);
    zmq_poll(items, hub->authenticator ? 3 : 2, milliseconds);
    eventfd_t ignored;
    if (items[1].revents)
        eventfd_read(hub->wake_fd, &ignored);
    if (items[2].revents)
        bf_hub_authenticate(hub);
    pthread_mutex_lock(&hub->mutex);
    bf_lease_clock_advance(&hub->clock, hub->options.lease_seconds);
}

/* Waits for each BYE, since closing a connection with unread data may discard the END. */
static void say_farewell(bf_hub *hub)
{
    for (bf_peer *peer = hub->peers; peer; peer = peer->next)
        bf_outbox_add(&peer->outbox, &(bf_message){.type = BF_MESSAGE_END});
    for (double end = bf_clock_now() + FAREWELL_SECONDS; hub->peers && bf_clock_now() < end;) {
        flush(hub);
        await_work(hub, FULL_MILLISECONDS);
        receive(hub);
    }
    while (hub->peers)
        bf_hub_remove(hub, hub->peers, false, "left");
}

static void *serve(void *argument)
{
    bf_hub *hub = argument;
    double interval = bf_lease_ping_interval(hub->options.lease_seconds);
    pthread_mutex_lock(&hub->mutex);
    for (double tended_at = 0; !hub->ending;) {
        receive(hub);
        if (hub->clock.now - tended_at >= interval) {
            tended_at = hub->clock.now;
            tend_leases(hub);
            bf_hub_find_stragglers(hub);
            mention_waiting(hub);
        }
        bf_hub_assign(hub);
        await_work(hub, FULL_MILLISECONDS + (flush(hub) ? 0 : (long)(1000 * interval / 2)));
    }
    say_farewell(hub);
    pthread_mutex_unlock(&hub->mutex);
    return NULL;
}

static bf_status open_sockets(bf_hub *hub, bf_error *err)
{
    hub->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    hub->context = hub->wake_fd < 0 ? NULL : zmq_ctx_new();
    if (!hub->context)
        return BF_FAIL(err, BF_FAILED, "cannot start ZeroMQ: %s", zmq_strerror(errno));
    BF_TRY(bf_socket_open(hub->context, ZMQ_ROUTER, hub->options.listen, &hub->router, err));
    /* Without this, a ROUTER silently drops what it cannot deliver. */
    if (!bf_socket_set(hub->router, ZMQ_ROUTER_MANDATORY, 1) ||
        zmq_bind(hub->router, BF_LOCAL_ADDRESS) != 0)
        return BF_FAIL(err, BF_FAILED, "cannot set up a socket: %s", zmq_strerror(errno));
    return hub->options.listen ? bf_hub_listen(hub, err) : BF_OK;
}

bf_status bf_hub_start(bf_hub *hub, const bf_dispatch_options *options, bf_error *err)
{
    *hub = (bf_hub){
        .options = *options,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .progress = PTHREAD_COND_INITIALIZER,
        .stage = "starting",
        .clock.read_at = bf_clock_now(),
    };
    BF_TRY(open_sockets(hub, err));
    int cause = pthread_create(&hub->thread, NULL, serve, hub);
    hub->running = cause == 0;
    return cause ? BF_FAIL(err, BF_FAILED, "cannot start a thread: %s", strerror(cause)) : BF_OK;
}

void bf_hub_wake(bf_hub *hub)
{
    eventfd_write(hub->wake_fd, 1);
}

void bf_hub_stop(bf_hub *hub)
{
    if (hub->running) {
        pthread_mutex_lock(&hub->mutex);
        hub->ending = true;
        pthread_mutex_unlock(&hub->mutex);
        bf_hub_wake(hub);
        pthread_join(hub->thread, NULL);
    }
    if (hub->router)
        zmq_close(hub->router);
    if (hub->authenticator)
        zmq_close(hub->authenticator);
    if (hub->wake_fd >= 0)
        close(hub->wake_fd);
    bf_buffer_clear(&hub->probe_spec);
    bf_buffer_clear(&hub->probe_result);
}
