/* What every unit test includes. A file ends with BF_SUITE(name) { tcase_add_test(tests, ...); },
 * and CK_RUN_SUITE=name runs that suite alone. */
#ifndef BF_UNIT_H
#define BF_UNIT_H

#include <check.h>
#include <stdbool.h>
#include <string.h>

#include "common/base/error.h"

void bf_unit_register(const char *name, void (*add)(TCase *tests));

#define BF_SUITE(name)                                                                             \
    static void add_##name(TCase *tests);                                                          \
    __attribute__((constructor)) static void register_##name(void)                                 \
    {                                                                                              \
        bf_unit_register(#name, add_##name);                                                       \
    }                                                                                              \
    static void add_##name(TCase *tests)

/* For the call under test to explain itself in. */
extern bf_error bf_unit_error;
#define ERR (&bf_unit_error)

static inline bool bf_unit_same_bytes(const void *a, const void *b, size_t size)
{
    return memcmp(a, b, size) == 0;
}

#define ASSERT_SAME_BYTES(a, b, size) ck_assert(bf_unit_same_bytes(a, b, size))

#define ASSERT_OK(call)                                                                            \
    do {                                                                                           \
        bf_status asserted_ = (call);                                                              \
        ck_assert_msg(asserted_ == BF_OK, "%s: %.1000s", #call, ERR->message);                     \
    } while (0)

#endif
