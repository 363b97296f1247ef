#include "worker/client/cpus.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/util.h"
#include "common/wire/message.h"

/* Reads a file's first two numbers. What is missing, or a word such as "max", gives 0. */
static void read_numbers(const char *root, const char *group, const char *name, long numbers[2])
{
    char path[2 * PATH_MAX], line[64] = "", *rest;
    snprintf(path, sizeof path, "%s%s/%s", root, group, name);
    FILE *file = fopen(path, "re");
    if (file && !fgets(line, sizeof line, file))
        line[0] = 0;
    if (file)
        fclose(file);
    numbers[0] = strtol(line, &rest, 10);
    numbers[1] = strtol(rest, NULL, 10);
}

static int whole_cpus(long quota, long period)
{
    return quota > 0 && period > 0 ? (int)BF_MIN((quota - 1) / period + 1, INT_MAX) : INT_MAX;
}

static int quota_of(const char *root, const char *group, bool unified)
{
    long quota[2], period[2];
    if (unified) {
        read_numbers(root, group, "cpu.max", quota);
        return whole_cpus(quota[0], quota[1]);
    }
    char controller[PATH_MAX];
    snprintf(controller, sizeof controller, "%s/cpu", root);
    read_numbers(controller, group, "cpu.cfs_quota_us", quota);
    read_numbers(controller, group, "cpu.cfs_period_us", period);
    return whole_cpus(quota[0], period[0]);
}

static bool lists_cpu(char *controllers)
{
    for (const char *name; (name = strsep(&controllers, ","));)
        if (strcmp(name, "cpu") == 0)
            return true;
    return false;
}

/* A line is "ID:CONTROLLERS:/GROUP", without controllers in version 2. */
static int quota_of_line(char *line, const char *root)
{
    strsep(&line, ":");
    char *controllers = strsep(&line, ":");
    char *group = strsep(&line, "\n");
    bool unified = group && !*controllers;
    if (!group || (!unified && !lists_cpu(controllers)))
        return INT_MAX;
    for (int least = INT_MAX;;) {
        int quota = quota_of(root, group, unified);
        least = BF_MIN(least, quota);
        char *slash = strrchr(group, '/');
        if (!slash)
            return least;
        *slash = 0;
    }
}

int bf_cpus_cgroup_quota(const char *membership, const char *root)
{
    int least = INT_MAX;
    FILE *file = fopen(membership, "re");
    if (!file)
        return least;
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);) {
        int quota = quota_of_line(line, root);
        least = BF_MIN(least, quota);
    }
    fclose(file);
    return least;
}

/* Slurm confines a task only where its administrator has set that up. */
static long slurm_allocation(void)
{
    const char *text = getenv("SLURM_CPUS_PER_TASK");
    if (!text)
        text = getenv("SLURM_CPUS_ON_NODE");
    long count = text ? strtol(text, NULL, 10) : 0;
    return count > 0 ? count : INT_MAX;
}

int bf_cpus_available(void)
{
    cpu_set_t mask;
    long allowed = sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask)
                                                                 : sysconf(_SC_NPROCESSORS_ONLN);
    long quota = bf_cpus_cgroup_quota("/proc/self/cgroup", "/sys/fs/cgroup");
    long allocation = slurm_allocation();
    long least = BF_MIN(allowed, BF_MIN(quota, allocation));
    return (int)BF_CLAMP(least, 1, BF_THREAD_LIMIT);
}
