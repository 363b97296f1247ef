/* A folder of a test's own. Add it with tcase_add_checked_fixture(tests, enter_folder,
 * leave_folder), and the test runs inside it. */
#ifndef BF_UNIT_FOLDER_H
#define BF_UNIT_FOLDER_H

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/unit/unit.h"

static char test_folder[64];
static char *first_folder;

static inline void enter_folder(void)
{
    snprintf(test_folder, sizeof test_folder, "/tmp/bitfront-test-XXXXXX");
    first_folder = getcwd(NULL, 0);
    ck_assert(first_folder && mkdtemp(test_folder) && chdir(test_folder) == 0);
}

static inline int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *at)
{
    (void)info, (void)kind, (void)at;
    return remove(path);
}

static inline void leave_folder(void)
{
    ck_assert_int_eq(chdir(first_folder), 0);
    free(first_folder);
    ck_assert_int_eq(nftw(test_folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}

#define ASSERT_FAILS(call, status, words)                                                          \
    do {                                                                                           \
        ck_assert_int_eq(call, status);                                                            \
        ck_assert_msg(strstr(ERR->message, words), "no \"%s\" in: %.1000s", words, ERR->message);  \
    } while (0)

#endif
