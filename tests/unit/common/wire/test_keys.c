#include "common/base/file.h"
#include "common/base/util.h"
#include "common/wire/keys.h"
#include "tests/unit/folder.h"

#define DIGITS "00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff"

static const char *const SAME[] = {DIGITS "\n", DIGITS "\r\n", ("\xef\xbb\xbf" DIGITS),
                                   "\n " DIGITS " \n\n"};
static const char *const REFUSED[] = {"", "password", (DIGITS "0"), (DIGITS "\n" DIGITS),
                                      ("x" DIGITS)};

static bf_status load(const char *text, bf_keys *keys)
{
    ASSERT_OK(bf_file_write("key", (bf_span){(const uint8_t *)text, strlen(text)}, ERR));
    return bf_keys_load("key", keys, ERR);
}

START_TEST(an_editor_does_not_change_the_keys)
{
    bf_keys plain, saved;
    ASSERT_OK(load(DIGITS, &plain));
    ASSERT_OK(load(SAME[_i], &saved));
    ASSERT_SAME_BYTES(&plain, &saved, sizeof plain);
    ck_assert_mem_ne(&plain.server, &plain.client, sizeof plain.server);
}
END_TEST

START_TEST(other_text_is_no_secret)
{
    bf_keys keys;
    ASSERT_FAILS(load(REFUSED[_i], &keys), BF_BAD_INPUT, "keygen");
}
END_TEST

BF_SUITE(keys)
{
    tcase_add_checked_fixture(tests, enter_folder, leave_folder);
    tcase_add_loop_test(tests, an_editor_does_not_change_the_keys, 0, BF_COUNT(SAME));
    tcase_add_loop_test(tests, other_text_is_no_secret, 0, BF_COUNT(REFUSED));
}
