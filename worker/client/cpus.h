/* How many threads are worth starting. */
#ifndef BF_CPUS_H
#define BF_CPUS_H

/* The least that the affinity mask, cgroup quotas and Slurm's allocation allow; at least 1. */
int bf_cpus_available(void);

/* The tightest quota, rounded up to whole CPUs, on the cgroups that the file `membership` lists
 * and on their parents, with the hierarchy mounted at `root`. INT_MAX for none. */
int bf_cpus_cgroup_quota(const char *membership, const char *root);

#endif
