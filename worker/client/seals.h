/* Recognises a blob that has matched its SHA-256 before, several times faster than hashing it
 * again. Any thread may call these. */
#ifndef BF_SEALS_H
#define BF_SEALS_H

#include "common/base/hash.h"

typedef struct bf_seals bf_seals;

/* The caller owns *out. */
bf_status bf_seals_create(bf_seals **out, bf_error *err);
void bf_seals_free(bf_seals *seals);

/* For bytes that are known to have that hash. A later blob may displace them. */
void bf_seals_add(bf_seals *seals, const bf_hash *hash, bf_span bytes);

/* Whether the bytes have that hash. */
bool bf_seals_verify(bf_seals *seals, const bf_hash *hash, bf_span bytes);

#endif
