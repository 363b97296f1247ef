"""Run by `make test-cluster`, as root in a network namespace that has no way out."""

import os
import random
import socket
import subprocess

import pytest
from clusters import PATIENCE, Relay, suffer_faults, wait_until
from support import BUILD, ROOT

pytest_plugins = ["clusters"]

NEAR, FAR = "10.77.0.1", "10.77.0.2"

SLURM_CONF = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=ALL Default=YES State=UP
"""


def run(command, prefix=()):
    return subprocess.run([*prefix, *command.split()], check=True, capture_output=True, text=True)


@pytest.fixture(scope="module", autouse=True)
def far_host():
    """A second namespace, at the end of a cable. Yields the words that run a command there."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run `make test-cluster`"
    with subprocess.Popen(
        ["unshare", "--net", "sh", "-c", "echo; exec cat"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as holder:
        holder.stdout.readline()
        there = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
        run("ip link set lo up")
        run(f"ip link add near type veth peer name far netns {holder.pid}")
        for name, address, prefix in [("near", NEAR, ()), ("far", FAR, there)]:
            run(f"ip address add {address}/30 dev {name}", prefix)
            run(f"ip link set {name} up", prefix)
        yield there


def test_the_slurm_script(cluster, monkeypatch):
    folder = cluster.folder
    (folder / "munge.key").write_bytes(os.urandom(64))
    (folder / "munge.key").chmod(0o600)
    host = socket.gethostname().split(".")[0]
    (folder / "slurm.conf").write_text(SLURM_CONF.format(host=host, folder=folder))
    monkeypatch.chdir(folder)
    monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
    monkeypatch.setenv("PATH", f"{BUILD}:{os.environ['PATH']}")
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setenv("BITFRONT_BIND", "127.0.0.1")
    monkeypatch.setenv("BITFRONT_HOST", "127.0.0.1")

    files = [f"--{name}-file={folder}/munge.{name}" for name in ["key", "pid", "seed"]]
    cluster.start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
    wait_until((folder / "munge.socket").exists)
    daemons = [cluster.start("slurmctld", "-D"), cluster.start("slurmd", "-D")]
    wait_until(lambda: b"idle" in subprocess.run(["sinfo"], capture_output=True).stdout)

    script = ROOT / "scripts/deploy/slurm/search.sh"
    words = [*cluster.problem.words[1:], "-o", cluster.run]
    sbatch = ["sbatch", "--wait", "--ntasks-per-node=2", "--cpus-per-task=1", "--output=job.log"]
    cluster.finish(cluster.start(*sbatch, script, *words))
    assert "joined with 1 thread" in (folder / "job.log").read_text()
    assert not list(folder.glob("bitfront-*.key"))
    for daemon in daemons:
        daemon.terminate()
        daemon.wait(PATIENCE)


def test_a_partition_that_heals(cluster, far_host):
    cluster.address = cluster.address.replace("127.0.0.1", NEAR)
    search = cluster.search("--lease", "3s")
    relay = Relay(cluster)
    for stage in relay.stages(search):
        if stage == cluster.problem.stages[0]:
            worker = cluster.worker(prefix=far_host)
            search.await_log("joined", 2)
        if cluster.problem.has_reached(cluster.problem.stages[2], stage):
            break
    run("nft add table inet cut", far_host)
    for hook in ["input", "output"]:
        chain = f"{{ type filter hook {hook} priority 0 ; policy drop ; }}"
        run(f"nft add chain inet cut {hook} {chain}", far_host)
    relay.worker.kill()
    search.await_log("lease ran out", 2)
    worker.await_log("silent")
    worker.await_log("nothing answers")
    run("nft delete table inet cut", far_host)
    cluster.finish(search)
    assert worker.log.count("joined") == 2


@pytest.mark.parametrize("seed", range(1, 1 + int(os.environ.get("CLUSTER_ROUNDS", "50"))))
def test_seeded_faults(cluster, seed):
    """Faults in every stage; then, in a second run, the loss of the coordinator or of every worker,
    with the caches damaged meanwhile."""
    assert suffer_faults(cluster, seed) == sorted(cluster.problem.stages)
    for process in cluster.processes:
        process.kill()

    rng = random.Random(seed)
    cluster.run = cluster.folder / "second"
    cache = cluster.folder / "shared-cache"
    search = cluster.search("--lease", "4s")
    relay = Relay(cluster, "--cache", cache)
    moment = rng.choice(cluster.problem.stages[1:])
    for stage in relay.stages(search):
        if stage == cluster.problem.stages[0]:
            workers = [cluster.worker("--cache", cache) for _ in range(2)]
        if cluster.problem.has_reached(moment, stage):
            break
    lose_coordinator = rng.random() < 0.5
    for victim in [search] if lose_coordinator else workers:
        victim.kill()
        victim.wait()
    relay.kill(relay.worker)
    for blob in cache.glob("*.blob"):
        blob.write_bytes(rng.randbytes(100))
    if lose_coordinator:
        search = cluster.search()
    else:
        cluster.worker("--cache", cache)
    cluster.finish(search)
