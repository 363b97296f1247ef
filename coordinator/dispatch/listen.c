/* The TCP port. CURVE alone admits any client that knows the server's public key, so a ZAP handler
 * (ZeroMQ's RFC 27) checks the client's key too. */
#include <errno.h>
#include <openssl/crypto.h>
#include <string.h>
#include <sys/resource.h>

#include "coordinator/dispatch/hub.h"
#include "worker/jobs/job.h"

enum { ZAP_REQUEST_ID = 1, ZAP_CLIENT_KEY = 6, ZAP_FRAMES = 7, PROBE_SEED = 1, BACKLOG = 1024 };

static void send_text(void *socket, bf_span text, int flags)
{
    while (zmq_send(socket, text.data, text.size, flags) < 0 && errno == EINTR)
        continue;
}

static void answer(void *socket, bf_span request_id, bool known)
{
    const uint8_t *empty = (const uint8_t *)"";
    send_text(socket, (bf_span){(const uint8_t *)"1.0", 3}, ZMQ_SNDMORE);
    send_text(socket, request_id, ZMQ_SNDMORE);
    send_text(socket, (bf_span){(const uint8_t *)(known ? "200" : "400"), 3}, ZMQ_SNDMORE);
    send_text(socket, (bf_span){empty, 0}, ZMQ_SNDMORE); /* the status as text */
    send_text(socket, (bf_span){empty, 0}, ZMQ_SNDMORE); /* the user */
    send_text(socket, (bf_span){empty, 0}, 0);           /* metadata */
}

void bf_hub_authenticate(bf_hub *hub)
{
    zmq_msg_t frames[ZAP_FRAMES];
    for (int i = 0; i < ZAP_FRAMES; i++)
        zmq_msg_init(&frames[i]);
    int count = 0;
    while (count < ZAP_FRAMES && (count == 0 || zmq_msg_more(&frames[count - 1])) &&
           bf_socket_receive(hub->authenticator, &frames[count]))
        count++;
    if (count > 0) {
        bool longer = bf_socket_skip_rest(hub->authenticator, &frames[count - 1]);
        bf_span key = bf_socket_frame_bytes(&frames[ZAP_CLIENT_KEY]);
        answer(hub->authenticator, bf_socket_frame_bytes(&frames[ZAP_REQUEST_ID]),
               !longer && key.size == BF_KEY_BYTES &&
                   CRYPTO_memcmp(key.data, hub->keys.client.public_key, BF_KEY_BYTES) == 0);
    }
    for (int i = 0; i < ZAP_FRAMES; i++)
        zmq_msg_close(&frames[i]);
}

/* The result that a joining worker must match. */
static bf_status run_probe(bf_hub *hub, bf_error *err)
{
    bf_job_env env = {.kernels = hub->options.kernels, .blobs = bf_store_blobs(hub->options.store)};
    bf_runner *runner;
    bf_probe_spec(PROBE_SEED, &hub->probe_spec);
    BF_TRY(bf_buffer_check(&hub->probe_spec, err));
    BF_TRY(bf_runner_create(&env, &runner, err));
    bf_status status =
        bf_runner_run(runner, bf_buffer_span(&hub->probe_spec), &hub->probe_result, err);
    bf_runner_free(runner);
    return status;
}

/* Each worker takes a descriptor, and the usual soft limit is 1,024. */
static void allow_many_connections(void)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

bf_status bf_hub_listen(bf_hub *hub, bf_error *err)
{
    BF_TRY(bf_keys_load(hub->options.secret_file, &hub->keys, err));
    BF_TRY(run_probe(hub, err));
    BF_TRY(bf_socket_open(hub->context, ZMQ_REP, NULL, &hub->authenticator, err));
    allow_many_connections();
    if (zmq_bind(hub->authenticator, "inproc://zeromq.zap.01") != 0 ||
        !bf_socket_set(hub->router, ZMQ_BACKLOG, BACKLOG) ||
        !bf_socket_set(hub->router, ZMQ_CURVE_SERVER, 1) ||
        zmq_setsockopt(hub->router, ZMQ_CURVE_SECRETKEY, hub->keys.server.secret_key, BF_KEY_BYTES))
        return BF_FAIL(err, BF_FAILED, "cannot set up encryption: %s", zmq_strerror(errno));

    if (zmq_bind(hub->router, hub->options.listen) != 0)
        return BF_FAIL(err, BF_BAD_INPUT, "cannot listen on %s: %s; %s", hub->options.listen,
                       zmq_strerror(errno),
                       errno == EADDRINUSE || errno == EACCES
                           ? "choose another port"
                           : "give an IP address or an interface of this machine, or 0.0.0.0");
    size_t size = sizeof hub->endpoint;
    zmq_getsockopt(hub->router, ZMQ_LAST_ENDPOINT, hub->endpoint, &size);
    bf_log_say(hub->options.log, BF_LOG_NOTE, "listening on %s", hub->endpoint);
    return BF_OK;
}
