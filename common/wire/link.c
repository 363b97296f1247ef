#include "common/wire/link.h"

#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include "common/base/util.h"

enum {
    HANDSHAKE_EVENTS = ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL | ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL |
                       ZMQ_EVENT_HANDSHAKE_FAILED_AUTH,
    WATCHED_EVENTS = HANDSHAKE_EVENTS | ZMQ_EVENT_CONNECT_RETRIED | ZMQ_EVENT_DISCONNECTED,
    LINGER_MILLISECONDS = 300,
    FIRST_RETRY_MILLISECONDS = 10, /* doubled each time */
    LONGEST_RETRY_MILLISECONDS = 1000,
};

struct bf_link {
    const char *address;
    void *socket;
    void *monitor; /* sends succeed whatever becomes of the connection; only this tells */
    int events;    /* seen, and not yet reported */
    zmq_msg_t frame;
};

static bool set_keys(void *socket, const bf_keys *keys)
{
    return zmq_setsockopt(socket, ZMQ_CURVE_SERVERKEY, keys->server.public_key, BF_KEY_BYTES) ==
               0 &&
           zmq_setsockopt(socket, ZMQ_CURVE_PUBLICKEY, keys->client.public_key, BF_KEY_BYTES) ==
               0 &&
           zmq_setsockopt(socket, ZMQ_CURVE_SECRETKEY, keys->client.secret_key, BF_KEY_BYTES) == 0;
}

static void gather_events(bf_link *link)
{
    while (bf_socket_receive(link->monitor, &link->frame)) {
        uint16_t event;
        memcpy(&event, zmq_msg_data(&link->frame), sizeof event);
        link->events |= event;
        bf_socket_skip_rest(link->monitor, &link->frame);
    }
}

static bf_status connect_link(bf_link *link, void *context, const bf_keys *keys, bf_error *err)
{
    static atomic_uint monitors;
    char name[40];
    snprintf(name, sizeof name, "inproc://monitor-%u", atomic_fetch_add(&monitors, 1));
    BF_TRY(bf_socket_open(context, ZMQ_DEALER, link->address, &link->socket, err));
    BF_TRY(bf_socket_open(context, ZMQ_PAIR, NULL, &link->monitor, err));
    if (zmq_socket_monitor(link->socket, name, WATCHED_EVENTS) != 0 ||
        zmq_connect(link->monitor, name) != 0 ||
        !bf_socket_set(link->socket, ZMQ_RECONNECT_IVL, FIRST_RETRY_MILLISECONDS) ||
        !bf_socket_set(link->socket, ZMQ_RECONNECT_IVL_MAX, LONGEST_RETRY_MILLISECONDS) ||
        (keys && !set_keys(link->socket, keys)))
        return BF_FAIL(err, BF_FAILED, "cannot set up a socket: %s", zmq_strerror(errno));
    if (zmq_connect(link->socket, link->address) != 0)
        return BF_FAIL(err, BF_BAD_INPUT, "cannot connect to %s: %s; check the address",
                       link->address, zmq_strerror(errno));
    gather_events(link);
    return BF_OK;
}

bf_status bf_link_open(void *context, const char *address, const bf_keys *keys, bf_link **out,
                       bf_error *err)
{
    bf_link *link = calloc(1, sizeof *link);
    if (!link)
        return BF_NO_MEMORY(err);
    link->address = address;
    zmq_msg_init(&link->frame);
    bf_status status = connect_link(link, context, keys, err);
    if (status == BF_OK)
        *out = link;
    else
        bf_link_close(link, false);
    return status;
}

void bf_link_close(bf_link *link, bool linger)
{
    if (!link)
        return;
    if (link->socket) {
        /* An event for a monitor that is closed would block ZeroMQ's thread for ever. */
        zmq_socket_monitor(link->socket, NULL, 0);
        bf_socket_set(link->socket, ZMQ_LINGER, linger ? LINGER_MILLISECONDS : 0);
        zmq_close(link->socket);
    }
    if (link->monitor)
        zmq_close(link->monitor);
    zmq_msg_close(&link->frame);
    free(link);
}

static int option_of(void *socket, int option)
{
    int value = 0;
    zmq_getsockopt(socket, option, &value, &(size_t){sizeof value});
    return value;
}

/* zmq_poll would take three times the system calls. A socket's descriptor only tells of what
 * happened since the socket was last found empty. */
void bf_link_wait(bf_link *link, int wake_fd, double seconds)
{
    struct pollfd items[] = {
        {.fd = option_of(link->socket, ZMQ_FD), .events = POLLIN},
        {.fd = option_of(link->monitor, ZMQ_FD), .events = POLLIN},
        {.fd = wake_fd, .events = POLLIN},
    };
    bool ready = link->events || (option_of(link->socket, ZMQ_EVENTS) & ZMQ_POLLIN);
    poll(items, BF_COUNT(items), ready ? 0 : (int)(1000 * seconds));
    eventfd_t ignored;
    if (items[1].revents)
        gather_events(link);
    if (items[2].revents)
        eventfd_read(wake_fd, &ignored);
}

static bf_link_event decode(bf_link *link, bf_message *message, bf_error *why)
{
    int version = 0;
    bf_decoding decoding =
        bf_socket_skip_rest(link->socket, &link->frame)
            ? BF_MALFORMED
            : bf_message_decode(bf_socket_frame_bytes(&link->frame), message, &version);
    if (decoding == BF_OTHER_VERSION)
        return BF_FAIL(why, BF_LINK_INCOMPATIBLE,
                       "protocol mismatch: the coordinator at %s speaks version %d and this "
                       "program version %d; install the same bitfront on both machines",
                       link->address, version, BF_PROTOCOL_VERSION);
    if (decoding == BF_MALFORMED)
        return BF_FAIL(why, BF_LINK_BROKEN, "%s sent a malformed message", link->address);
    return BF_LINK_MESSAGE;
}

bf_link_event bf_link_next(bf_link *link, bf_message *message, bf_error *why)
{
    /* Whatever arrived before the connection broke is delivered first. */
    if (bf_socket_receive(link->socket, &link->frame))
        return decode(link, message, why);
    int events = link->events;
    link->events = 0;
    if (events & HANDSHAKE_EVENTS)
        return BF_FAIL(why, BF_LINK_BROKEN,
                       "the handshake with %s failed: the secret is wrong, or that port is not a "
                       "coordinator's; check --secret-file and --connect",
                       link->address);
    if (events & ZMQ_EVENT_DISCONNECTED)
        return BF_FAIL(why, BF_LINK_BROKEN, "lost the connection to %s", link->address);
    if (events)
        return BF_FAIL(why, BF_LINK_UNREACHABLE,
                       "cannot reach a coordinator at %s; check the address, the firewall, and "
                       "that a search is running with --listen",
                       link->address);
    return BF_LINK_QUIET;
}

bf_sending bf_link_flush(bf_link *link, bf_outbox *outbox)
{
    return bf_outbox_flush(outbox, link->socket, NULL);
}

void bf_link_send(bf_link *link, const bf_message *message)
{
    bf_socket_send(link->socket, NULL, message);
}
