"""Projects a finished search onto more cores, from the job times in its store."""

import sqlite3
import struct
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

HASH_BYTES = 32
CORES = [8, 64, 256]
WORKER_CORES = 8
# MessagePack: the version, then two doubles, each after a byte for its type.
SHARING = struct.Struct(">xxdxd")


@dataclass
class Job:
    work: float
    shared: float = 0  # the part of it that lay in shared loops
    span: float = 0  # the longest piece of each such loop, summed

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

    def work(self) -> float:
        return self.coordinator.work + sum(job.work for job in self.jobs)

    def wall(self, cores: int, worker_cores: int) -> float:
        """Jobs start in order, one a worker in each pass, as the coordinator gives them out."""
        workers: list[list[Running]] = [[] for _ in range(cores // worker_cores)]
        waiting = [job for job in reversed(self.jobs) if job.work > 0]
        now = self.coordinator.seconds(worker_cores)
        while waiting or any(workers):
            for running in workers * worker_cores:
                if waiting and len(running) < worker_cores:
                    running.append(Running(waiting.pop()))
            paces = [p for w in workers for p in zip(w, durations(w, worker_cores), strict=True)]
            step = min(r.left * seconds for r, seconds in paces)
            now += step
            for r, seconds in paces:
                r.left -= step / seconds
            workers = [[r for r in running if r.left > 1e-9] for running in workers]
        return now


def recorded_batches(run: Path) -> list[Batch]:
    """The latest search as if from nothing: each job counts once, where it was first asked for."""
    address = (run / "store.sqlite").resolve().as_uri() + "?mode=ro"
    with closing(sqlite3.connect(address, uri=True)) as store:
        sharing = dict(store.execute("SELECT key, value FROM records WHERE section = 'sharing'"))

        def job(name: str, work: float) -> Job:
            return Job(work, *SHARING.unpack(sharing.get(name, bytes(SHARING.size))))

        results = store.execute("SELECT job, seconds FROM results")
        jobs = {key: job(key.hex(), work) for key, work in results}
        query = "SELECT number, stage, serial_seconds, jobs FROM batches ORDER BY number"
        batches = []
        for number, stage, seconds, joined in store.execute(query):
            own = job(f"batch {number}", seconds)
            keys = [joined[i : i + HASH_BYTES] for i in range(0, len(joined), HASH_BYTES)]
            batches.append(Batch(stage, own, [jobs.pop(key) for key in keys if key in jobs]))
    return batches


def project(run: Path) -> None:
    batches = recorded_batches(run)
    stages = defaultdict(list)
    for batch in batches:
        stages[batch.stage].append(batch)
    print("\nProjection, not a measurement: recorded job times replayed with each batch a barrier,")
    print(f"on workers of {WORKER_CORES} cores, whose idle cores help with the others' loops.")
    print("The coordinator has as many cores as a worker.")
    print("It leaves out the network, and what a worker does once, such as loading the model.")
    heading = ["jobs", "work s", "serial s", "longest s", *(f"{n} cores s" for n in CORES)]
    print(f"{'stage':30}" + "".join(f"{title:>13}" for title in heading))
    for stage, members in [*stages.items(), ("all", batches)]:
        jobs = [job.work for batch in members for job in batch.jobs]
        serial = sum(batch.coordinator.seconds(WORKER_CORES) for batch in members)
        figures = [sum(jobs), serial, max(jobs, default=0)]
        figures += [sum(batch.wall(cores, WORKER_CORES) for batch in members) for cores in CORES]
        print(f"{stage:30}{len(jobs):13}" + "".join(f"{figure:13.2f}" for figure in figures))
    work = sum(batch.work() for batch in batches)
    for cores in CORES:
        helped, alone = (work / sum(b.wall(cores, n) for b in batches) for n in (WORKER_CORES, 1))
        print(f"projected efficiency at {cores} cores: {helped / cores:.1%}", end=" ")
        print(f"({helped:.1f} times); on workers of one core {alone / cores:.1%}")
