"""Projects a finished search onto more cores, from the job times in its store."""

import sqlite3
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import Any

import msgpack

HASH_BYTES = 32
CORES = [8, 64, 256]
WORKER_CORES = 8


@dataclass(eq=False)
class Job:
    work: float
    shared: float = 0  # the part of it that lay in shared loops
    span: float = 0  # what those would take on unlimited cores

    def seconds(self, cores: float) -> float:
        """Graham's bound: no loop takes longer, in whatever order its pieces start."""
        return self.work - (self.shared - self.span) * (1 - 1 / cores)


@dataclass
class Running:
    job: Job
    left: float = 1  # a share of it


def durations(running: list[Running], cores: int) -> list[float]:
    """What each whole job would take, with the worker's idle cores dealt evenly to those that
    share loops. A job keeps its helpers between loops, where real ones would help another."""
    sharing = sum(r.job.shared > 0 for r in running)
    return [r.job.seconds(1 + (cores - len(running)) / max(sharing, 1)) for r in running]


@dataclass
class Batch:
    stage: str
    coordinator: Job  # its own work before the batch
    jobs: list[Job]
    foreseen: list[Job] = field(default_factory=list)  # of later batches, free to start from now

    def work(self) -> float:
        return self.coordinator.work + sum(job.work for job in self.jobs)


class Cluster:
    """Deals jobs out as the coordinator does: in order, each to the least busy worker."""

    def __init__(self, cores: int, worker_cores: int) -> None:
        self.cores = worker_cores
        self.workers: list[list[Running]] = [[] for _ in range(cores // worker_cores)]
        self.foreseen: list[Job] = []  # the next one last
        self.started: set[Job] = set()
        self.finished: set[Job] = set()

    def deal(self, waiting: list[Job]) -> None:
        while waiting and len(running := min(self.workers, key=len)) < self.cores:
            if (job := waiting.pop()) not in self.started:
                self.started.add(job)
                running.append(Running(job))

    def advance(self, most: float) -> float:
        """Until a job ends, or by so many seconds. Returns how many have passed."""
        self.deal(self.foreseen)
        paces = [p for w in self.workers for p in zip(w, durations(w, self.cores), strict=True)]
        step = min([most, *(r.left * seconds for r, seconds in paces)])
        for r, seconds in paces:
            r.left -= step / seconds
        self.finished.update(r.job for r, _ in paces if r.left <= 1e-9)
        self.workers = [[r for r in running if r.left > 1e-9] for running in self.workers]
        return step

    def run(self, batch: Batch) -> float:
        now = left = batch.coordinator.seconds(self.cores)
        while left > 0:
            left -= self.advance(left)
        self.foreseen += [job for job in reversed(batch.foreseen) if job.work > 0]
        waiting = [job for job in reversed(batch.jobs) if job.work > 0]
        wanted = set(waiting)
        while not wanted <= self.finished:
            self.deal(waiting)
            now += self.advance(float("inf"))
        return now


def walls(batches: list[Batch], cores: int, worker_cores: int) -> list[float]:
    """The seconds from the end of one batch to the end of the next."""
    cluster = Cluster(cores, worker_cores)
    return [cluster.run(batch) for batch in batches]


def hashes(joined: bytes) -> list[bytes]:
    return [joined[i : i + HASH_BYTES] for i in range(0, len(joined), HASH_BYTES)]


def recorded_batches(run: Path) -> list[Batch]:
    """The latest search as if from nothing: each job counts once, where it was first asked for."""
    address = (run / "store.sqlite").resolve().as_uri() + "?mode=ro"
    with closing(sqlite3.connect(address, uri=True)) as store:
        sharing = dict(store.execute("SELECT key, value FROM records WHERE section = 'sharing'"))

        def fields(name: str) -> list[Any]:
            """After the version: shared seconds, their span, and any lists of foreseen jobs."""
            return list(msgpack.Unpacker(BytesIO(sharing.get(name, b""))))[1:]

        results = store.execute("SELECT job, seconds FROM results")
        jobs = {key: Job(work, *fields(key.hex())) for key, work in results}
        query = "SELECT number, stage, serial_seconds, jobs FROM batches ORDER BY number"
        batches = []
        for number, stage, seconds, joined in store.execute(query):
            record = fields(f"batch {number}")
            asked = [jobs.pop(key) for key in hashes(joined) if key in jobs]
            foreseen = [jobs[key] for key in hashes(b"".join(record[2:])) if key in jobs]
            batches.append(Batch(stage, Job(seconds, *record[:2]), asked, foreseen))
    return batches


def project(run: Path) -> None:
    batches = recorded_batches(run)
    times = {cores: walls(batches, cores, WORKER_CORES) for cores in CORES}
    stages = defaultdict(list)
    for index, batch in enumerate(batches):
        stages[batch.stage].append(index)
    print("\nProjection, not a measurement: recorded job times replayed with each batch a barrier,")
    print(f"on workers of {WORKER_CORES} cores, whose idle cores run foreseen jobs and help with")
    print("the others' loops. The coordinator has as many cores as a worker.")
    print("It leaves out the network, and what a worker does once, such as loading the model.")
    heading = ["jobs", "work s", "serial s", "longest s", *(f"{n} cores s" for n in CORES)]
    print(f"{'stage':30}" + "".join(f"{title:>13}" for title in heading))
    for stage, members in [*stages.items(), ("all", list(range(len(batches))))]:
        jobs = [job.work for i in members for job in batches[i].jobs]
        serial = sum(batches[i].coordinator.seconds(WORKER_CORES) for i in members)
        figures = [sum(jobs), serial, max(jobs, default=0)]
        figures += [sum(times[cores][i] for i in members) for cores in CORES]
        print(f"{stage:30}{len(jobs):13}" + "".join(f"{figure:13.2f}" for figure in figures))
    work = sum(batch.work() for batch in batches)
    for cores in CORES:
        helped, alone = work / sum(times[cores]), work / sum(walls(batches, cores, 1))
        print(f"projected efficiency at {cores} cores: {helped / cores:.1%}", end=" ")
        print(f"({helped:.1f} times); on workers of one core {alone / cores:.1%}")
