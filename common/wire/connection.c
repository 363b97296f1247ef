#include "common/wire/connection.h"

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
    LONGEST_RETRY_MILLISECONDS = 200,
};

struct bf_connection {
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

static void gather_events(bf_connection *connection)
{
    while (bf_socket_receive(connection->monitor, &connection->frame)) {
        uint16_t event;
        memcpy(&event, zmq_msg_data(&connection->frame), sizeof event);
        connection->events |= event;
        bf_socket_skip_rest(connection->monitor, &connection->frame);
    }
}

static bf_status connect_link(bf_connection *connection, void *context, const bf_keys *keys,
                              bf_error *err)
{
    static atomic_uint monitors;
    char name[40];
    snprintf(name, sizeof name, "inproc://monitor-%u", atomic_fetch_add(&monitors, 1));
    BF_TRY(bf_socket_open(context, ZMQ_DEALER, connection->address, &connection->socket, err));
    BF_TRY(bf_socket_open(context, ZMQ_PAIR, NULL, &connection->monitor, err));
    if (zmq_socket_monitor(connection->socket, name, WATCHED_EVENTS) != 0 ||
        zmq_connect(connection->monitor, name) != 0 ||
        !bf_socket_set(connection->socket, ZMQ_RECONNECT_IVL, FIRST_RETRY_MILLISECONDS) ||
        !bf_socket_set(connection->socket, ZMQ_RECONNECT_IVL_MAX, LONGEST_RETRY_MILLISECONDS) ||
        (keys && !set_keys(connection->socket, keys)))
        return BF_FAIL(err, BF_FAILED, "cannot set up a socket: %s", zmq_strerror(errno));
    if (zmq_connect(connection->socket, connection->address) != 0)
        return BF_FAIL(err, BF_BAD_INPUT, "cannot connect to %s: %s; check the address",
                       connection->address, zmq_strerror(errno));
    gather_events(connection);
    return BF_OK;
}

bf_status bf_connection_open(void *context, const char *address, const bf_keys *keys,
                             bf_connection **out, bf_error *err)
{
    bf_connection *connection = calloc(1, sizeof *connection);
    if (!connection)
        return BF_NO_MEMORY(err);
    connection->address = address;
    zmq_msg_init(&connection->frame);
    bf_status status = connect_link(connection, context, keys, err);
    if (status == BF_OK)
        *out = connection;
    else
        bf_connection_close(connection, false);
    return status;
}

void bf_connection_close(bf_connection *connection, bool linger)
{
    if (!connection)
        return;
    if (connection->socket) {
        /* An event for a monitor that is closed would block ZeroMQ's thread for ever. */
        zmq_socket_monitor(connection->socket, NULL, 0);
        bf_socket_set(connection->socket, ZMQ_LINGER, linger ? LINGER_MILLISECONDS : 0);
        zmq_close(connection->socket);
    }
    if (connection->monitor)
        zmq_close(connection->monitor);
    zmq_msg_close(&connection->frame);
    free(connection);
}

static int option_of(void *socket, int option)
{
    int value = 0;
    zmq_getsockopt(socket, option, &value, &(size_t){sizeof value});
    return value;
}

/* zmq_poll would take three times the system calls. A socket's descriptor only tells of what
 * happened since the socket was last found empty. */
void bf_connection_wait(bf_connection *connection, int wake_fd, double seconds)
{
    struct pollfd items[] = {
        {.fd = option_of(connection->socket, ZMQ_FD), .events = POLLIN},
        {.fd = option_of(connection->monitor, ZMQ_FD), .events = POLLIN},
        {.fd = wake_fd, .events = POLLIN},
    };
    bool ready = connection->events || (option_of(connection->socket, ZMQ_EVENTS) & ZMQ_POLLIN);
    poll(items, BF_COUNT(items), ready ? 0 : (int)(1000 * seconds));
    eventfd_t ignored;
    if (items[1].revents)
        gather_events(connection);
    if (items[2].revents)
        eventfd_read(wake_fd, &ignored);
}

static bf_connection_event decode(bf_connection *connection, bf_message *message, bf_error *why)
{
    int version = 0;
    bf_decoding decoding =
        bf_socket_skip_rest(connection->socket, &connection->frame)
            ? BF_MALFORMED
            : bf_message_decode(bf_socket_frame_bytes(&connection->frame), message, &version);
    if (decoding == BF_OTHER_VERSION)
        return BF_FAIL(why, BF_CONNECTION_INCOMPATIBLE,
                       "protocol mismatch: the coordinator at %s speaks version %d and this "
                       "program version %d; install the same bitfront on both machines",
                       connection->address, version, BF_PROTOCOL_VERSION);
    if (decoding == BF_MALFORMED)
        return BF_FAIL(why, BF_CONNECTION_BROKEN, "%s sent a malformed message",
                       connection->address);
    return BF_CONNECTION_MESSAGE;
}

bf_connection_event bf_connection_next(bf_connection *connection, bf_message *message,
                                       bf_error *why)
{
    /* Whatever arrived before the connection broke is delivered first. */
    if (bf_socket_receive(connection->socket, &connection->frame))
        return decode(connection, message, why);
    int events = connection->events;
    connection->events = 0;
    if (events & HANDSHAKE_EVENTS)
        return BF_FAIL(why, BF_CONNECTION_BROKEN,
                       "the handshake with %s failed: the secret is wrong, or that port is not a "
                       "coordinator's; check --secret-file and --connect",
                       connection->address);
    if (events & ZMQ_EVENT_DISCONNECTED)
        return BF_FAIL(why, BF_CONNECTION_BROKEN, "lost the connection to %s", connection->address);
    if (events)
        return BF_FAIL(why, BF_CONNECTION_UNREACHABLE,
                       "cannot reach a coordinator at %s; check the address, the firewall, and "
                       "that a search is running with --listen",
                       connection->address);
    return BF_CONNECTION_QUIET;
}

bf_sending bf_connection_flush(bf_connection *connection, bf_outbox *outbox)
{
    return bf_outbox_flush(outbox, connection->socket, NULL);
}

void bf_connection_send(bf_connection *connection, const bf_message *message)
{
    bf_socket_send(connection->socket, NULL, message);
}
