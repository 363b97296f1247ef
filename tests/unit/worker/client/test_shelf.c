#include <string.h>

#include "tests/unit/unit.h"
#include "worker/client/shelf.h"

enum { BLOB_BYTES = 4096, ROOM = 600, BLOBS = 1000 };

typedef struct {
    int number;
    uint8_t rest[BLOB_BYTES - sizeof(int)];
} blob;

static bool put(bf_shelf *shelf, int number)
{
    bf_span bytes = {(const uint8_t *)&(blob){.number = number}, sizeof(blob)};
    bf_hash hash = bf_hash_of(bytes);
    return bf_shelf_put(shelf, &hash, bytes);
}

static bool holds(bf_shelf *shelf, int number)
{
    blob wanted = {.number = number};
    bf_hash hash = bf_hash_of((bf_span){(const uint8_t *)&wanted, sizeof wanted});
    bf_buffer out = {0};
    bool found = bf_shelf_get(shelf, &hash, &out);
    ck_assert_uint_eq(out.size, found ? sizeof wanted : 0);
    ck_assert(!found || memcmp(out.data, &wanted, sizeof wanted) == 0);
    bf_buffer_clear(&out);
    return found;
}

START_TEST(the_first_blobs_stay_until_it_is_cleared)
{
    bf_shelf *shelf;
    int kept = 0;
    ASSERT_OK(bf_shelf_create((size_t)ROOM * BLOB_BYTES, &shelf, ERR));
    for (int i = 0; i < BLOBS; i++) {
        kept += put(shelf, i);
        ck_assert(put(shelf, 0)); /* and takes no more room */
    }
    ck_assert(kept <= ROOM && kept > ROOM * 95 / 100);
    for (int i = 0; i < BLOBS; i++)
        ck_assert_int_eq(holds(shelf, i), i < kept);

    bf_shelf_clear(shelf);
    ck_assert(!holds(shelf, 0));
    ck_assert(put(shelf, BLOBS) && holds(shelf, BLOBS));
    bf_shelf_free(shelf);
}
END_TEST

BF_SUITE(shelf)
{
    tcase_add_test(tests, the_first_blobs_stay_until_it_is_cleared);
}
