/* One connection to a coordinator. Its messages arrive in order and none is lost; after any
 * trouble but BF_LINK_UNREACHABLE that no longer holds, so close it and open another. */
#ifndef BF_LINK_H
#define BF_LINK_H

#include "common/wire/keys.h"
#include "common/wire/socket.h"

typedef struct bf_link bf_link;

typedef enum {
    BF_LINK_QUIET,
    BF_LINK_MESSAGE,
    BF_LINK_UNREACHABLE, /* it keeps trying */
    BF_LINK_BROKEN,
    BF_LINK_INCOMPATIBLE, /* trying again will not help */
} bf_link_event;

/* `keys` is NULL for inproc://. `address` must outlive *out, which the caller owns. */
bf_status bf_link_open(void *context, const char *address, const bf_keys *keys, bf_link **out,
                       bf_error *err);

/* With `linger`, what was sent gets a moment to leave. */
void bf_link_close(bf_link *link, bool linger);

/* Returns when something has happened, the time is over, or the eventfd `wake_fd` (unless -1) is
 * set, which it clears. Only this notices trouble with the connection. */
void bf_link_wait(bf_link *link, int wake_fd, double seconds);

/* A message is valid until the next call. Trouble is explained in `why`. */
bf_link_event bf_link_next(bf_link *link, bf_message *message, bf_error *why);

bf_sending bf_link_flush(bf_link *link, bf_outbox *outbox);

/* Sends one message if there is room. */
void bf_link_send(bf_link *link, const bf_message *message);

#endif
