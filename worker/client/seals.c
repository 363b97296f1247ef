/* A seal is a Poly1305 tag. One random key can serve all blobs, since neither it nor a tag ever
 * leaves the process. */
#include "worker/client/seals.h"

#include <openssl/evp.h>
#include <openssl/rand.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { KEY_BYTES = 32, TAG_BYTES = 16, PLACES = 1 << 16 };

typedef struct {
    bf_hash hash;
    uint8_t tag[TAG_BYTES];
} seal;

struct bf_seals {
    uint8_t key[KEY_BYTES];
    pthread_mutex_t mutex;
    seal places[PLACES]; /* by a hash's first two bytes */
};

bf_status bf_seals_create(bf_seals **out, bf_error *err)
{
    bf_seals *seals = calloc(1, sizeof *seals);
    if (!seals)
        return BF_NO_MEMORY(err);
    if (RAND_priv_bytes(seals->key, KEY_BYTES) != 1) {
        free(seals);
        return BF_FAIL(err, BF_FAILED, "the system gives no random numbers");
    }
    pthread_mutex_init(&seals->mutex, NULL);
    *out = seals;
    return BF_OK;
}

void bf_seals_free(bf_seals *seals)
{
    free(seals);
}

static bool make_seal(const bf_seals *seals, const bf_hash *hash, bf_span bytes, seal *out)
{
    out->hash = *hash;
    return EVP_Q_mac(NULL, "POLY1305", NULL, NULL, NULL, seals->key, KEY_BYTES, bytes.data,
                     bytes.size, out->tag, TAG_BYTES, NULL) != NULL;
}

static seal *place_of(bf_seals *seals, const bf_hash *hash)
{
    return &seals->places[hash->bytes[0] << 8 | hash->bytes[1]];
}

void bf_seals_add(bf_seals *seals, const bf_hash *hash, bf_span bytes)
{
    seal made;
    if (!make_seal(seals, hash, bytes, &made))
        return;
    pthread_mutex_lock(&seals->mutex);
    *place_of(seals, hash) = made;
    pthread_mutex_unlock(&seals->mutex);
}

bool bf_seals_verify(bf_seals *seals, const bf_hash *hash, bf_span bytes)
{
    pthread_mutex_lock(&seals->mutex);
    seal known = *place_of(seals, hash), found;
    pthread_mutex_unlock(&seals->mutex);
    if (bf_hash_equal(&known.hash, hash) && make_seal(seals, hash, bytes, &found))
        return memcmp(known.tag, found.tag, TAG_BYTES) == 0;
    bf_hash actual = bf_hash_of(bytes);
    if (!bf_hash_equal(&actual, hash))
        return false;
    bf_seals_add(seals, hash, bytes);
    return true;
}
