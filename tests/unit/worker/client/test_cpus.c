#include <limits.h>

#include "common/base/file.h"
#include "tests/unit/folder.h"
#include "worker/client/cpus.h"

static void write_text(const char *path, const char *text)
{
    ASSERT_OK(bf_file_write(path, (bf_span){(const uint8_t *)text, strlen(text)}, ERR));
}

START_TEST(the_tightest_cgroup_counts)
{
    ck_assert_int_eq(bf_file_make_folders("root/pod/box", 0777), 0);
    write_text("member", "0::/pod/box\n");
    write_text("root/pod/box/cpu.max", "max 100000\n");
    ck_assert_int_eq(bf_cpus_cgroup_quota("member", "root"), INT_MAX);
    write_text("root/pod/cpu.max", "250000 100000\n");
    write_text("root/cpu.max", "800000 100000\n");
    ck_assert_int_eq(bf_cpus_cgroup_quota("member", "root"), 3);
}
END_TEST

/* Inside a container, version 1 names a group that is mounted as the root. */
START_TEST(version_one_is_read_too)
{
    ck_assert_int_eq(bf_file_make_folders("root/cpu", 0777), 0);
    write_text("member", "5:cpuset:/\n3:cpuacct,cpu:/docker/abc\n");
    write_text("root/cpu/cpu.cfs_period_us", "100000\n");
    write_text("root/cpu/cpu.cfs_quota_us", "-1\n");
    ck_assert_int_eq(bf_cpus_cgroup_quota("member", "root"), INT_MAX);
    write_text("root/cpu/cpu.cfs_quota_us", "200000\n");
    ck_assert_int_eq(bf_cpus_cgroup_quota("member", "root"), 2);
}
END_TEST

START_TEST(slurm_lowers_the_count_and_never_raises_it)
{
    unsetenv("SLURM_CPUS_ON_NODE");
    unsetenv("SLURM_CPUS_PER_TASK");
    int usual = bf_cpus_available();
    setenv("SLURM_CPUS_ON_NODE", "100000", 1);
    ck_assert_int_eq(bf_cpus_available(), usual);
    setenv("SLURM_CPUS_PER_TASK", "1", 1);
    ck_assert_int_eq(bf_cpus_available(), 1);
}
END_TEST

BF_SUITE(cpus)
{
    tcase_add_checked_fixture(tests, enter_folder, leave_folder);
    tcase_add_test(tests, the_tightest_cgroup_counts);
    tcase_add_test(tests, version_one_is_read_too);
    tcase_add_test(tests, slurm_lowers_the_count_and_never_raises_it);
}
