"""Searches and workers as real processes, and the protocol as docs/protocol.md has it.

Tests import this before pytest loads it for its fixtures, hence PYTEST_DONT_REWRITE.
"""

import hashlib
import hmac
import random
import signal
import socket
import sqlite3
import subprocess
import threading
import time
from contextlib import closing

import msgpack
import numpy as np
import pytest
import zmq
from onnx import helper
from support import BITFRONT, WORKER, bitfront, save_model
from zmq.utils import z85

PATIENCE = 120  # seconds; only a hang takes this long
VERSION = 1
CHUNK_BYTES = 1 << 18
HELLO, DONE, FETCH, PUT, BYE, WELCOME, REFUSE, JOB = range(8)
CANCEL, CHUNK, TAKEN, REJOIN, END, PING, STATUS, REPORT = range(8, 16)
CALIBRATE_JOB, ROUND_JOB, REFIT_JOB, TRACE_JOB, PEAKS_JOB = 1, 2, 4, 5, 7
TRACE_STAGE = "tracing the layers' outputs"
GUESSED_STAGES = {CALIBRATE_JOB: "calibrating", ROUND_JOB: "rounding weights"}


class Problem:
    """A small model, with blobs of more than one chunk, and the frontier of its local search."""

    def __init__(self, folder):
        rng = np.random.default_rng(0)
        shapes = {"w1": (8, 3, 3, 3), "w2": (16, 8, 3, 3), "w3": (256, 320), "w4": (320, 10)}
        constants = {name: rng.normal(0, 0.2, s).astype(np.float32) for name, s in shapes.items()}
        halving = {"strides": [2, 2], "pads": [1, 1, 1, 1]}
        nodes = [
            helper.make_node("Conv", ["x", "w1"], ["a"], "conv1", **halving),
            helper.make_node("Relu", ["a"], ["b"]),
            helper.make_node("Conv", ["b", "w2"], ["c"], "conv2", **halving),
            helper.make_node("Relu", ["c"], ["d"]),
            helper.make_node("Flatten", ["d"], ["e"]),
            helper.make_node("MatMul", ["e", "w3"], ["f"], "dense1"),
            helper.make_node("Relu", ["f"], ["g"]),
            helper.make_node("MatMul", ["g", "w4"], ["y"], "dense2"),
        ]
        model = save_model(
            folder / "model.onnx", nodes, {"x": ["n", 3, 16, 16]}, {"y": ["n", 10]}, constants
        )
        np.save(folder / "data.npy", rng.normal(size=(240, 3, 16, 16)).astype(np.float32))
        self.words = ["search", model, "--data", folder / "data.npy", "--points", "3"]
        self.words += ["--weight-bits", "2,4,8", "--activation-bits", "4,6,8"]
        self.run = folder / "local"
        bitfront(*self.words, "-o", self.run, "--threads", "2")
        self.frontier = (self.run / "frontier.json").read_bytes()
        self.stages = list(dict.fromkeys(b[0] for b in batches(self.run) if b[1] > b[2]))

    def has_reached(self, goal, stage):
        """For a relay that has rivals, and so may get no job of a stage. The trace runs ahead."""
        later = self.stages[self.stages.index(goal) :]
        return stage == goal or (stage in later and stage != TRACE_STAGE)


def query(run, sql):
    with closing(sqlite3.connect(f"file:{run}/store.sqlite?mode=ro", uri=True)) as store:
        return store.execute(sql).fetchall()


def batches(run):
    """The stage, the jobs and the reused jobs of each batch of the latest search."""
    return query(run, "SELECT stage, length(jobs) / 32, reused FROM batches ORDER BY number")


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return result


class Process(subprocess.Popen):
    def __init__(self, words, log_path):
        self.log_path = log_path
        with open(log_path, "w") as log:
            super().__init__([str(word) for word in words], stdout=log, stderr=log)

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def await_log(self, text, times=1):
        wait_until(lambda: self.log.count(text) >= times or self.poll() is not None)
        assert self.log.count(text) >= times, self.log

    def await_exit(self, status=0):
        assert self.wait(PATIENCE) == status, self.log

    def peak_megabytes(self):
        with open(f"/proc/{self.pid}/status") as status:
            return next(int(line.split()[1]) for line in status if "VmHWM" in line) / 1000


def free_address():
    """Below the ports that outgoing connections take, so it stays free across a restart."""
    for port in random.SystemRandom().sample(range(20000, 30000), 100):
        with socket.socket() as trial:
            try:
                trial.bind(("127.0.0.1", port))
            except OSError:
                continue
        return f"tcp://127.0.0.1:{port}"
    raise AssertionError("no free port")


def key_pair(secret_file, label):
    seed = hmac.digest(bytes(32), bytes.fromhex(secret_file.read_text()), hashlib.sha256)
    secret = z85.encode(hmac.digest(seed, f"bitfront {label}\x01".encode(), hashlib.sha256))
    return zmq.curve_public(secret), secret


def pack(kind, *fields, version=VERSION):
    return b"".join(msgpack.packb(value) for value in (version, kind, *fields))


def scalars(frame):
    unpacker = msgpack.Unpacker()
    unpacker.feed(frame)
    return list(unpacker)


def unpack(frame):
    version, *message = scalars(frame)
    assert version == VERSION
    return message


def expect(peer, kind):
    """The fields of the next message of that kind."""
    while (message := unpack(peer.recv()))[0] != kind:
        assert message[0] in (PING, WELCOME, CHUNK, TAKEN), message
    return message[1:]


class Cluster:
    """Whatever it starts ends with it."""

    def __init__(self, problem, folder):
        self.problem = problem
        self.folder = folder
        self.run = folder / "run"
        self.address = free_address()
        self.secret = folder / "cluster.key"
        bitfront("keygen", "-o", self.secret)
        self.processes = []
        self.context = zmq.Context()
        self.context.linger = 0
        self.context.rcvtimeo = self.context.sndtimeo = 1000 * PATIENCE

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()
        self.context.destroy()

    def start(self, *words):
        self.processes.append(Process(words, self.folder / f"{len(self.processes)}.log"))
        return self.processes[-1]

    def search(self, *options, threads=0):
        words = [*self.problem.words, "-o", self.run, "--threads", threads, *options]
        return self.start(BITFRONT, *words, "--listen", self.address, "--secret-file", self.secret)

    def worker(self, *options, prefix=()):
        """Later options replace earlier ones."""
        words = ["--connect", self.address, "--secret-file", self.secret, "--threads", "1"]
        cache = self.folder / f"cache{len(self.processes)}"
        return self.start(*prefix, WORKER, *words, "--cache", cache, *options)

    def finish(self, search):
        search.await_exit()
        assert (self.run / "frontier.json").read_bytes() == self.problem.frontier

    def client(self, keys=None):
        peer = self.context.socket(zmq.DEALER)
        peer.curve_serverkey = key_pair(self.secret, "server")[0]
        peer.curve_publickey, peer.curve_secretkey = keys or key_pair(self.secret, "client")
        peer.connect(self.address)
        return peer

    def server(self):
        """A socket that workers take for a coordinator, and its address."""
        peer = self.context.socket(zmq.ROUTER)
        peer.curve_secretkey = key_pair(self.secret, "server")[1]
        peer.curve_server = True
        peer.bind("tcp://127.0.0.1:*")
        return peer, peer.last_endpoint.decode()

    def stage(self):
        """The name and the number of jobs."""
        with self.client() as peer:
            peer.send(pack(STATUS))
            name, _, total, *_ = scalars(expect(peer, REPORT)[0])
        return name.decode(), total


@pytest.fixture(scope="session")
def cluster_problem(tmp_path_factory):
    return Problem(tmp_path_factory.mktemp("cluster"))


@pytest.fixture
def cluster(cluster_problem, tmp_path):
    started = Cluster(cluster_problem, tmp_path)
    yield started
    started.close()


class Relay:
    """Real workers whose messages pass through the test. If there are no others, it sees every job,
    so the test can act inside each stage, however short."""

    THREADS = 5  # so that some are free, even if it has all the jobs that run ahead of their batch

    def __init__(self, cluster, *options):
        self.cluster = cluster
        self.fronts = {}  # the socket that each worker takes for the coordinator
        self.backs = {}  # to the coordinator, for each of those and each of its connections
        self.probes = set()
        self.net = None  # the search's own, as opposed to those of equalisation's trials
        self.worker = self.add("--threads", self.THREADS, *options)

    def add(self, *options):
        front, address = self.cluster.server()
        worker = self.cluster.worker("--connect", address, *options)
        self.fronts[worker] = front
        return worker

    def kill(self, worker):
        """The coordinator loses its connection, as it would without a relay."""
        worker.kill()
        worker.wait()
        front = self.fronts.pop(worker)
        for line in [line for line in self.backs if line[0] is front]:
            self.backs.pop(line).close()

    def from_worker(self, front):
        route, frame = front.recv_multipart()
        if (front, route) not in self.backs:
            self.backs[front, route] = self.cluster.client()
        yield unpack(frame), lambda: self.backs[front, route].send(frame)

    def from_coordinator(self, back):
        front, route = next(line for line in self.backs if self.backs[line] is back)
        frames = [route, back.recv()]
        message = unpack(frames[1])
        if message[0] == JOB and back not in self.probes:
            self.probes.add(back)
            front.send_multipart(frames)
        else:
            yield message, lambda: front.send_multipart(frames)

    def messages(self, search):
        """Yields each message but those of joining, with a function that passes it on."""
        deadline = time.monotonic() + PATIENCE
        while search.poll() is None:
            assert time.monotonic() < deadline, search.log
            for ready in zmq.select([*self.fronts.values(), *self.backs.values()], [], [], 0.05)[0]:
                if ready in self.fronts.values() and ready.poll(0):
                    yield from self.from_worker(ready)
                elif ready in self.backs.values() and ready.poll(0):
                    yield from self.from_coordinator(ready)

    def stage_of(self, spec):
        """On over 8 threads, all of a stage's jobs may run as guesses before it begins."""
        _, kind, _, net, *_ = scalars(spec)
        if kind == PEAKS_JOB:
            self.net = net
        if kind in GUESSED_STAGES and net == self.net:
            return GUESSED_STAGES[kind]
        return TRACE_STAGE if kind == TRACE_JOB else self.cluster.stage()[0]

    def stages(self, search):
        """Yields each stage's name while it cannot end, even if its jobs run ahead."""
        seen = set()
        for message, forward in self.messages(search):
            if message[0] == JOB and (stage := self.stage_of(message[-1])) not in seen:
                seen.add(stage)
                yield stage
            forward()

    def run_until(self, search, stage):
        assert stage in self.stages(search), search.log


def suffer_faults(cluster, seed):
    """A search in which a worker is killed or frozen in every stage. Returns the stages, sorted."""
    rng = random.Random(seed)
    search = cluster.search("--lease", "4s")
    relay = Relay(cluster)
    workers, stages = [], []
    for stage in relay.stages(search):
        if not workers:
            workers = [relay.add() for _ in range(3)]
            for _, forward in relay.messages(search):
                forward()
                if search.log.count("joined") >= 2:
                    break
        stages.append(stage)
        time.sleep(rng.uniform(0, 0.01))
        index = rng.randrange(len(workers))
        fault = rng.choice(["kill", "kill", "pause", "freeze"])
        victim = workers[index]
        if fault == "kill":
            relay.kill(victim)
        else:
            victim.send_signal(signal.SIGSTOP)
        if fault == "pause":
            threading.Timer(rng.uniform(0, 0.2), victim.send_signal, [signal.SIGCONT]).start()
        else:
            workers[index] = relay.add()
    cluster.finish(search)
    return sorted(stages)
