"""Real processes over TCP. Whatever happens to them, the frontier is the local search's."""

import hashlib
import json
import os
import random
import signal
import socket
import stat
import subprocess
import time

import pytest
import zmq
from clusters import (
    BYE,
    CANCEL,
    CHUNK,
    CHUNK_BYTES,
    DONE,
    FETCH,
    HELLO,
    JOB,
    PATIENCE,
    PING,
    PUT,
    REFIT_JOB,
    REFUSE,
    REJOIN,
    STATUS,
    TAKEN,
    WELCOME,
    Relay,
    expect,
    pack,
    scalars,
    suffer_faults,
    unpack,
    wait_until,
)
from exported import instruction_sets
from support import BITFRONT, BUILD, ROOT, WORKER, bitfront

pytest_plugins = ["clusters"]

NO_HASH = bytes(32)
MEGABYTES = 150  # far less than the hostile peers below ask for


def run_worker(*words):
    return subprocess.run([WORKER, *map(str, words)], capture_output=True, text=True, timeout=60)


def status(cluster, *options, **checks):
    words = ["--connect", cluster.address, "--secret-file", cluster.secret]
    return bitfront("status", *words, *options, **checks)


class Impostor:
    """Joins as a worker, with a real one's answer to the probe."""

    def __init__(self, cluster):
        self.cluster = cluster
        front, address = cluster.server()
        worker = cluster.worker("--connect", address)
        route, self.hello = front.recv_multipart()
        with cluster.client() as peer:
            peer.send(self.hello)
            front.send_multipart([route, pack(WELCOME, 0.0)])
            job = expect(peer, JOB)
        self.probe = job[-1]
        front.send_multipart([route, pack(JOB, *job)])
        self.answer = unpack(front.recv_multipart()[1])[2:]
        worker.kill()

    def enter(self, threads=1):
        peer = self.cluster.client()
        _, job_version, _, *rest = unpack(self.hello)
        peer.send(pack(HELLO, job_version, threads, *rest))
        peer.send(pack(DONE, expect(peer, JOB)[0], *self.answer))
        return peer

    def join(self):
        """Returns the socket, and the ticket of its first real job."""
        peer = self.enter()
        return peer, expect(peer, JOB)[0]


@pytest.mark.parametrize("count", [1, 2, 8])
def test_any_number_of_workers_with_mixed_instruction_sets(cluster, count):
    isas = instruction_sets()
    search = cluster.search()
    relay = Relay(cluster, "--isa", isas[-1], "--once")
    stages, waiting = cluster.problem.stages, list(range(count - 1))
    for stage in relay.stages(search):
        latecomers = 0 if cluster.problem.has_reached(stages[2], stage) else 1
        while len(waiting) > latecomers:
            cluster.worker("--isa", isas[waiting.pop() % len(isas)]).await_log("joined")
    cluster.finish(search)
    assert search.log.count("joined") == count


def test_workers_start_first_and_serve_one_run_after_another(cluster):
    lasting, single = cluster.worker(), cluster.worker("--once")
    lasting.await_log("cannot reach")
    single.send_signal(signal.SIGSTOP)
    cluster.finish(cluster.search())
    lasting.send_signal(signal.SIGSTOP)
    single.send_signal(signal.SIGCONT)
    cluster.run = cluster.folder / "second"
    cluster.finish(cluster.search())
    single.await_exit()
    lasting.send_signal(signal.SIGCONT)
    cluster.run = cluster.folder / "third"
    cluster.finish(cluster.search())
    lasting.terminate()
    lasting.await_exit()


def test_local_threads_work_beside_remote_ones(cluster):
    cluster.worker()
    cluster.finish(cluster.search(threads=1))


def test_status_shows_the_stage_and_the_workers(cluster):
    search = cluster.search()
    search.await_log("no workers")
    assert "no workers" in status(cluster).stdout
    Relay(cluster, "--isa", "scalar").run_until(search, cluster.problem.stages[1])
    report = json.loads(status(cluster, "--json").stdout)
    assert report["stage"] == cluster.problem.stages[1] and report["done"] < report["total"]
    [worker] = report["workers"]
    assert (worker["host"], worker["isa"]) == (os.uname()[1], "scalar")
    assert worker["threads"] == Relay.THREADS
    assert worker["jobs"] > 0 and worker["rate"] > 0 and worker["running"] > 0
    assert "scalar" in status(cluster).stdout


def test_a_worker_is_killed_or_frozen_in_every_stage(cluster):
    assert suffer_faults(cluster, seed=0) == sorted(cluster.problem.stages)


def test_a_frozen_worker_loses_its_lease_and_joins_again(cluster):
    search = cluster.search("--lease", "2s")
    relay = Relay(cluster)
    relay.run_until(search, cluster.problem.stages[1])
    search.await_log("lease ran out")
    search.await_log("no workers")
    list(relay.stages(search))
    cluster.finish(search)
    assert relay.worker.log.count("joined") >= 2


def test_all_workers_are_killed_and_replaced(cluster):
    search = cluster.search()
    relay = Relay(cluster)
    relay.run_until(search, cluster.problem.stages[2])
    relay.kill(relay.worker)
    search.await_log("lost its connection")
    cluster.worker()
    cluster.worker()
    cluster.finish(search)


def test_the_coordinator_is_killed_and_restarted(cluster):
    search = cluster.search()
    relay = Relay(cluster)
    for stage in relay.stages(search):
        if stage == cluster.problem.stages[2]:
            workers = [cluster.worker("--once") for _ in range(2)]
            search.await_log("joined", 3)
            search.kill()
            search.wait()
    relay.worker.kill()
    cluster.finish(cluster.search())
    assert any(worker.log.count("joined") == 2 for worker in workers)


def test_a_straggler_is_run_again_and_stale_results_are_ignored(cluster):
    search = cluster.search()
    held = None
    for message, forward in Relay(cluster).messages(search):
        if message[0] == JOB and held is None and cluster.stage()[1] > 1:
            held = (message[1], forward)
            cluster.worker()
            continue
        if message[0] == CANCEL and message[1] == held[0]:
            held[1]()
            held = (None, None)
        forward()
        if message[0] == DONE:
            forward()
    cluster.finish(search)
    assert held == (None, None)


def test_a_result_may_travel_as_a_blob(cluster):
    search = cluster.search()
    relay = Relay(cluster)
    jobs, own_puts = set(), 0
    for message, forward in relay.messages(search):
        if message[0] == JOB:
            jobs.add(message[1])
        if message[0] == DONE and message[1] in jobs:
            _, ticket, code, seconds, _, size, result = message
            name = hashlib.sha256(result).digest()
            back = list(relay.backs.values())[-1]
            back.send(pack(PUT, ticket, name, size, 0, result))
            back.send(pack(DONE, ticket, code, seconds, name, size, b""))
            own_puts += 1
        elif message[0] == TAKEN and own_puts:
            own_puts -= 1
        else:
            forward()
    cluster.finish(search)


def test_a_refit_fetches_its_trace_ahead_and_once(cluster):
    """A new worker's first shard is held back until it has asked for the trace."""
    search = cluster.search()
    relay = Relay(cluster, "--threads", 1)
    shards, trace, fetched, held = b"", set(), [], []
    for message, forward in relay.messages(search):
        if message[0] == PUT and message[-1].startswith(b"\xc1interim"):
            trace.add(message[2])
        if not shards and message[0] == JOB and (spec := scalars(message[-1]))[1] == REFIT_JOB:
            shards = spec[6]
            relay.kill(relay.worker)
            relay.add()
            continue
        if shards and message[0] == FETCH and message[2] in trace:
            fetched.append(tuple(message[2:]))
            while held:
                held.pop()()
        if not fetched and message[0] == FETCH and message[2] in shards:
            held.append(forward)
        else:
            forward()
    cluster.finish(search)
    assert fetched and len(fetched) == len(set(fetched))


def test_a_spec_may_travel_as_a_blob(cluster):
    cluster.search()
    impostor = Impostor(cluster)
    name, size = hashlib.sha256(impostor.probe).digest(), len(impostor.probe)
    front, address = cluster.server()
    cluster.worker("--connect", address)
    route, _ = front.recv_multipart()
    front.send_multipart([route, pack(WELCOME, 0.0)])
    front.send_multipart([route, pack(JOB, 7, name, size, b"")])
    assert unpack(front.recv_multipart()[1]) == [FETCH, 7, name, 0]
    front.send_multipart([route, pack(CHUNK, 7, name, size, 0, impostor.probe)])
    assert unpack(front.recv_multipart()[1])[-1] == impostor.answer[-1]


def test_jobs_go_to_the_least_busy_worker(cluster):
    search = cluster.search()
    impostor = Impostor(cluster)

    def running():
        return sorted(w["running"] for w in json.loads(status(cluster, "--json").stdout)["workers"])

    wait_until(lambda: cluster.stage()[1] > 0)  # or the first worker would take foreseen jobs
    peers = []
    for threads in (2, 64, 64):
        peers.append(impostor.enter(threads))
        search.await_log("joined", len(peers))
    idle, leaving, busy = running()
    assert (idle, leaving) == (0, 2)
    peers[0].send(pack(BYE))
    wait_until(lambda: len(running()) == 2)
    assert running() == [2, busy]


def test_a_job_that_keeps_killing_workers_ends_the_run(cluster):
    search = cluster.search("--lease", "2s")
    impostor = Impostor(cluster)
    for death in range(5):
        impostor.join()[0].close()
        search.await_log("warning: worker", death + 1)
    search.await_exit(1)
    assert "5 workers died" in search.log and "from shard" in search.log.splitlines()[-1]


def test_a_failure_on_one_machine_is_tried_on_another(cluster):
    search = cluster.search()
    peer, ticket = Impostor(cluster).join()
    peer.send(pack(DONE, ticket, 1, 0.0, NO_HASH, 13, b"out of memory"))
    search.await_log("out of memory")
    peer.close()
    cluster.worker()
    cluster.finish(search)


def test_damaged_blobs_in_a_cache_are_fetched_again(cluster):
    cache = cluster.folder / "cache"
    worker = cluster.worker("--cache", cache)
    cluster.finish(cluster.search())
    assert max(blob.stat().st_size for blob in cache.iterdir()) > CHUNK_BYTES
    for blob in cache.iterdir():
        data = bytearray(blob.read_bytes())
        data[len(data) // 2] ^= 1
        blob.write_bytes(data)
    cluster.run = cluster.folder / "second"
    cluster.finish(cluster.search())
    assert "damaged" in worker.log


def test_strangers_get_no_job_and_no_blob(cluster):
    search = cluster.search()
    search.await_log("listening")
    plain = cluster.context.socket(zmq.DEALER)
    plain.connect(cluster.address)
    strangers = [plain, cluster.client(keys=zmq.curve_keypair())]
    for stranger in strangers:
        for frame in [pack(HELLO, 1, 1, b"h", b"i"), pack(FETCH, 1, NO_HASH, 0), pack(STATUS)]:
            if stranger.poll(0, zmq.POLLOUT):
                stranger.send(frame)
    other = cluster.folder / "other.key"
    bitfront("keygen", "-o", other)
    worker = cluster.worker("--secret-file", other, "--cache", cluster.folder / "empty")
    worker.await_log("the secret is wrong")
    assert "secret is wrong" in status(cluster, "--secret-file", other, status=1).stderr

    cluster.worker()
    cluster.finish(search)
    assert not any(stranger.poll(0) for stranger in strangers)
    assert search.log.count("joined") == 1 and not list((cluster.folder / "empty").iterdir())


def test_other_versions_and_wrong_arithmetic_are_refused(cluster):
    search = cluster.search()
    impostor = Impostor(cluster)
    _, job_version, *identity = unpack(impostor.hello)
    peer = cluster.client()
    peer.send(pack(HELLO, version=2))
    assert b"protocol" in expect(peer, REFUSE)[0]
    peer.send(pack(HELLO, job_version + 1, *identity))
    assert b"version mismatch" in expect(peer, REFUSE)[0]
    peer.send(impostor.hello)
    peer.send(pack(DONE, expect(peer, JOB)[0], *impostor.answer[:-1], impostor.answer[-1][::-1]))
    assert b"does not reproduce" in expect(peer, REFUSE)[0]
    assert "joined" not in search.log

    for reply, cause in [(pack(REFUSE, version=2), "protocol"), (pack(REFUSE, b"why"), ": why")]:
        front, address = cluster.server()
        worker = cluster.worker("--connect", address)
        front.send_multipart([front.recv_multipart()[0], reply])
        worker.await_exit(1)
        assert cause in worker.log


def garbage():
    rng = random.Random(0)
    yield from [b"", b"\xdd\xff\xff\xff\xff", b"\x01\x00\x01\x01\xc6\xff\xff\xff\xff", pack(99)]
    yield from [pack(PING, 1), pack(HELLO, 1, 1 << 40, b"h", b"i"), pack(WELCOME, float("nan"))]
    for _ in range(50):
        yield pack(rng.randrange(16)) + rng.randbytes(rng.randrange(1, 60))


def test_the_coordinator_outlasts_a_hostile_peer(cluster):
    search = cluster.search()
    impostor = Impostor(cluster)
    with cluster.client() as peer:
        for frame in garbage():
            peer.send(frame)
        peer.send_multipart([pack(STATUS), b"more"])
        peer.send(pack(FETCH, 1, NO_HASH, 0))
        expect(peer, REJOIN)
        peer.send(impostor.hello)
        peer.send(pack(FETCH, expect(peer, JOB)[0], NO_HASH, 0))  # before passing the probe
        expect(peer, REJOIN)
        peer.send(bytes(200_000_000), copy=False)
        peer.poll(200)

    huge = 1 << 33
    for offence in [
        lambda _: [impostor.hello],
        lambda _: [b"\xc1"],
        lambda ticket: [pack(JOB, ticket, NO_HASH, 0, b"")],
        lambda ticket: [pack(DONE, ticket, 0, 0.0, NO_HASH, huge, b"")],
        lambda ticket: [pack(FETCH, ticket + 1000, NO_HASH, 0)],
        lambda ticket: [pack(PUT, ticket, NO_HASH, 4, 0, b"fake")],
        lambda ticket: [pack(PUT, ticket, NO_HASH, huge, CHUNK_BYTES, bytes(CHUNK_BYTES))],
        lambda ticket: [pack(PUT, ticket, NO_HASH, huge, 0, bytes(CHUNK_BYTES))] * 2,
    ]:
        peer, ticket = impostor.join()
        for frame in offence(ticket):
            peer.send(frame)
        expect(peer, REJOIN)
        peer.close()
    assert search.peak_megabytes() < MEGABYTES
    cluster.worker()
    cluster.finish(search)


def test_a_peer_that_fetches_without_reading_is_dropped(cluster):
    search = cluster.search()
    impostor = Impostor(cluster)
    cache = cluster.folder / "cache"
    relay = Relay(cluster, "--cache", cache)
    relay.run_until(search, cluster.problem.stages[1])
    for back in relay.backs.values():
        back.close()
    largest = max(cache.glob("*.blob"), key=lambda blob: blob.stat().st_size)
    cluster.context.rcvhwm = 1
    peer, ticket = impostor.join()
    for _ in range(3000):
        peer.send(pack(FETCH, ticket, bytes.fromhex(largest.stem), 0))
    search.await_log("broke the protocol")
    assert search.peak_megabytes() < MEGABYTES
    cluster.worker()
    cluster.finish(search)


def test_a_worker_outlasts_a_hostile_coordinator(cluster):
    front, address = cluster.server()
    worker = cluster.worker("--connect", address)
    welcome = pack(WELCOME, 0.0)
    endless = pack(JOB, 1, NO_HASH, 1 << 33, b"")
    for frames in [
        [b"\xdd\xff\xff\xff\xff"],
        [endless],
        [welcome, welcome],
        [welcome, pack(TAKEN)],
        [welcome, pack(JOB, 1, NO_HASH, 3, b"bad"), pack(CANCEL, 5), pack(HELLO)],
        [welcome, endless, endless],
        [welcome, endless, pack(CHUNK, 1, NO_HASH, 1 << 33, 1 << 32, b"x")],
        [welcome, bytes(200_000_000)],
        [],
    ]:
        while unpack((hello := front.recv_multipart())[1])[0] != HELLO:
            pass
        for frame in frames:
            front.send_multipart([hello[0], frame], copy=False)
    assert worker.peak_megabytes() < MEGABYTES

    front.close()
    cluster.address = address
    wait_until(lambda: "cannot reach" in worker.log)
    cluster.finish(cluster.search())


def test_keygen_makes_a_private_secret_and_never_replaces_one(cluster):
    secret = cluster.secret.read_bytes()
    assert stat.S_IMODE(cluster.secret.stat().st_mode) == 0o600
    assert "exists" in bitfront("keygen", "-o", cluster.secret, status=2).stderr
    assert cluster.secret.read_bytes() == secret


def test_mistakes_are_named_before_a_run_is_made(cluster):
    password = cluster.folder / "password"
    password.write_text("hunter2\n")
    for options, cause in [
        (["--listen", cluster.address], "--secret-file"),
        (["--listen", cluster.address, "--secret-file", password], "not a secret"),
        (["--listen", "127.0.0.1:1", "--secret-file", cluster.secret], "tcp://"),
        (["--lease", "5s"], "--listen"),
    ]:
        done = bitfront(*cluster.problem.words, "-o", cluster.run, *options, status=2)
        assert cause in done.stderr and not cluster.run.exists()
    assert "cannot reach" in status(cluster, status=1).stderr
    worker = cluster.worker("--idle-timeout", "0.3s")
    worker.await_exit(1)
    assert "gave up" in worker.log


def fail_jobs(peers, until):
    """Answers every job as a worker with a full disk would."""
    deadline = time.monotonic() + PATIENCE
    while not until():
        assert time.monotonic() < deadline
        for peer in zmq.select(peers, [], [], 0.05)[0]:
            kind, *fields = unpack(peer.recv())
            if kind in (JOB, PING):
                failure = (DONE, *fields[:1], 1, 0.0, NO_HASH, 9, b"disk full")
                peer.send(pack(*failure) if kind == JOB else pack(PING))


def failing_worker(impostor):
    peer, ticket = impostor.join()
    peer.send(pack(DONE, ticket, 1, 0.0, NO_HASH, 9, b"disk full"))
    return peer


def test_workers_that_keep_failing_are_set_aside(cluster):
    search = cluster.search()
    impostor = Impostor(cluster)
    peers = [failing_worker(impostor), failing_worker(impostor)]
    cluster.worker()
    fail_jobs(peers, lambda: search.poll() is not None)
    cluster.finish(search)
    assert search.log.count("is set aside") == 2


def test_a_search_whose_workers_all_fail_ends_with_their_error(cluster):
    search = cluster.search("--lease", "1s")
    fail_jobs([failing_worker(Impostor(cluster))], lambda: search.poll() is not None)
    search.await_exit(1)
    assert "disk full" in search.log.splitlines()[-1]


@pytest.mark.parametrize("host", ["[::1]", "::1"])
def test_ipv6(cluster, host):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    cluster.address = cluster.address.replace("127.0.0.1", host)
    search = cluster.search()
    search.await_log("no workers")
    status(cluster)
    cluster.worker()
    cluster.finish(search)


def test_a_secret_may_come_through_a_pipe(cluster):
    words = [BITFRONT, *cluster.problem.words, "-o", cluster.run, "--listen", cluster.address]
    script = 'exec "$@" --threads 0 --secret-file <(cat "$0")'
    search = cluster.start("bash", "-c", script, cluster.secret, *words)
    cluster.worker()
    cluster.finish(search)


@pytest.mark.parametrize("works", [False, True])
def test_the_slurm_script_follows_srun(cluster, monkeypatch, works):
    srun = cluster.folder / "srun"
    # One that works still fails in the end, as it does when any task has died.
    body = 'while [[ $1 = --* ]]; do shift; done; "$@" --threads 1' if works else "echo no nodes"
    srun.write_text(f"#!/bin/bash\n{body}\nexit 7\n")
    srun.chmod(0o755)
    monkeypatch.chdir(cluster.folder)
    settings = {"SLURM_JOB_ID": "1", "TMPDIR": str(cluster.folder)}
    settings |= {"BITFRONT_BIND": "127.0.0.1", "BITFRONT_HOST": "127.0.0.1"}
    settings |= {"BITFRONT_PORT": cluster.address.split(":")[-1]}
    settings |= {"PATH": f"{cluster.folder}:{BUILD}:{os.environ['PATH']}"}
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    words = [*cluster.problem.words[1:], "-o", cluster.run]
    job = cluster.start("bash", ROOT / "scripts/deploy/slurm/search.sh", *words)
    if works:
        cluster.finish(job)
    else:
        job.await_exit(1)
        assert "srun ended with status 7" in job.log
