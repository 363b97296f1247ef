#include <stdlib.h>

#include "tests/unit/unit.h"

enum { SECONDS_A_TEST = 120 }; /* only catches hangs, even under sanitizers on a busy machine */

bf_error bf_unit_error;
static SRunner *runner;

void bf_unit_register(const char *name, void (*add)(TCase *tests))
{
    if (!runner)
        runner = srunner_create(NULL);
    Suite *suite = suite_create(name);
    TCase *tests = tcase_create(name);
    tcase_set_timeout(tests, SECONDS_A_TEST);
    add(tests);
    suite_add_tcase(suite, tests);
    srunner_add_suite(runner, suite);
}

int main(void)
{
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
