#include "common/base/hash.h"

#include <openssl/sha.h>
#include <stdio.h>
#include <string.h>

bf_hash bf_hash_of(bf_span bytes)
{
    bf_hash hash;
    SHA256(bytes.data, bytes.size, hash.bytes);
    return hash;
}

bf_hash bf_hash_chain(bf_hash first, bf_hash second)
{
    const bf_hash pair[2] = {first, second};
    return bf_hash_of((bf_span){(const uint8_t *)pair, sizeof pair});
}

bool bf_hash_equal(const bf_hash *a, const bf_hash *b)
{
    return memcmp(a->bytes, b->bytes, sizeof a->bytes) == 0;
}

bf_hash_text bf_hash_format(const bf_hash *hash)
{
    bf_hash_text hex;
    for (size_t i = 0; i < sizeof hash->bytes; i++)
        snprintf(hex.text + 2 * i, 3, "%02x", hash->bytes[i]);
    return hex;
}
