"""Projects a finished search onto more cores, from the job times in its store."""

import sqlite3
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import msgpack

HASH_BYTES = 32
CORES = [8, 64, 256]
WORKER_CORES = 8
SPARE_CORES = 8  # that guesses leave idle
MUCH_SHORTER = 4  # than the jobs that are being dealt, for another that is not in their way
RECORD_VERSION = 2
SURE, GUESSED = -1, -2
STEP_FIELDS = 5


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
class Foreseen:
    jobs: list[Job]
    guessed: bool = False


@dataclass(eq=False)
class Sequel:
    """What the coordinator does, while it waits for some batch, once those jobs are done."""

    awaited: list[Job]
    steps: list["Step"]


Step = Job | Foreseen | Sequel  # of the coordinator: work of its own, or a plan that it makes


@dataclass
class Batch:
    stage: str
    steps: list[Step]  # before the batch
    jobs: list[Job]

    def own_work(self) -> list[Job]:
        return [step for step in self.steps if isinstance(step, Job)]

    def work(self) -> float:
        """Sequels and wrong guesses take time, but are no work that the search needs."""
        return sum(job.work for job in self.own_work() + self.jobs)


class Queue:
    def __init__(self, jobs: list[Job], spare: int = 0) -> None:
        self.jobs, self.waiting = set(jobs), deque(jobs)
        self.spare = spare  # the cores that it leaves idle
        self.brief = sum(job.work for job in jobs) / max(len(jobs), 1) / MUCH_SHORTER

    def in_its_way(self, running: list[Running]) -> list[Job]:
        return [r.job for r in running if r.job in self.jobs or r.job.work >= self.brief]


class Cluster:
    """Deals jobs out as the coordinator does: in order, each to the least busy worker."""

    def __init__(self, cores: int, worker_cores: int) -> None:
        self.cores = worker_cores
        self.workers: list[list[Running]] = [[] for _ in range(cores // worker_cores)]
        self.now = 0.0
        self.batch = Queue([])
        self.foreseen: list[Queue] = []
        self.sequels: list[Sequel] = []
        self.started: set[Job] = set()
        self.finished: set[Job] = set()

    def deal_to(self, workers: list[list[Running]], queue: Queue) -> None:
        idle = sum(self.cores - len(running) for running in self.workers)
        while (
            queue.waiting
            and idle > queue.spare
            and (free := [w for w in workers if len(w) < self.cores])
        ):
            if (job := queue.waiting.popleft()).work > 0 and job not in self.started:
                self.started.add(job)
                min(free, key=lambda w: len(queue.in_its_way(w))).append(Running(job))
                idle -= 1

    def deal(self) -> None:
        self.deal_to(self.workers, self.batch)
        self.foreseen = [queue for queue in self.foreseen if queue.waiting]
        for queue in reversed(self.foreseen):
            clear = [w for w in self.workers if self.batch.jobs.isdisjoint(queue.in_its_way(w))]
            self.deal_to(clear or self.workers, queue)

    def advance(self, most: float) -> float:
        """Until a job ends, or by so many seconds. Returns how many have passed."""
        self.deal()
        paces = [p for w in self.workers for p in zip(w, durations(w, self.cores), strict=True)]
        step = min([most, *(r.left * seconds for r, seconds in paces)])
        for r, seconds in paces:
            r.left -= step / seconds
        self.finished.update(r.job for r, _ in paces if r.left <= 1e-9)
        self.workers = [[r for r in running if r.left > 1e-9] for running in self.workers]
        self.now += step
        return step

    def coordinate(self, steps: list[Step]) -> None:
        for step in steps:
            if isinstance(step, Sequel):
                self.sequels.append(step)
            elif isinstance(step, Foreseen):
                self.foreseen.append(Queue(step.jobs, SPARE_CORES * step.guessed))
            else:
                left = step.seconds(self.cores)
                while left > 0:
                    left -= self.advance(left)

    def has_done(self, jobs: list[Job]) -> bool:
        return all(job.work == 0 or job in self.finished for job in reversed(jobs))

    def run(self, batch: Batch) -> float:
        start = self.now
        self.coordinate(batch.steps)
        self.batch = Queue(batch.jobs)
        while True:
            if due := next((s for s in self.sequels if self.has_done(s.awaited)), None):
                self.sequels.remove(due)
                self.coordinate(due.steps)
            elif self.has_done(batch.jobs):
                return self.now - start
            else:
                self.advance(float("inf"))


def walls(batches: list[Batch], cores: int, worker_cores: int) -> list[float]:
    """The seconds from the end of one batch to the end of the next."""
    cluster = Cluster(cores, worker_cores)
    return [cluster.run(batch) for batch in batches]


def hashes(joined: bytes) -> list[bytes]:
    return [joined[i : i + HASH_BYTES] for i in range(0, len(joined), HASH_BYTES)]


class Recording:
    def __init__(self, store: sqlite3.Connection) -> None:
        query = "SELECT key, value FROM records WHERE section = 'sharing'"
        self.records = dict(store.execute(query))
        results = store.execute("SELECT job, seconds FROM results")
        self.jobs = {key: Job(work, *self.fields(key.hex())[1:]) for key, work in results}

    def fields(self, name: str) -> list[Any]:
        return list(msgpack.Unpacker(BytesIO(self.records.get(name, b""))))

    def steps(self, name: str) -> Iterator[Step]:
        if (record := self.fields(name))[:1] != [RECORD_VERSION]:
            raise SystemExit("another version of bitfront made this run; repeat its search")
        for at in range(1, len(record), STEP_FIELDS):
            *effort, kind, joined = record[at : at + STEP_FIELDS]
            yield Job(*effort)
            jobs = [self.jobs[key] for key in hashes(joined) if key in self.jobs]
            if kind in (SURE, GUESSED):
                yield Foreseen(jobs, kind == GUESSED)
            elif len(jobs) == len(hashes(joined)) and self.fields(f"sequel {kind}"):
                yield Sequel(jobs, list(self.steps(f"sequel {kind}")))


def recorded_batches(run: Path) -> list[Batch]:
    """The latest search as if from nothing: each job counts once, where it was first asked for."""
    address = (run / "store.sqlite").resolve().as_uri() + "?mode=ro"
    with closing(sqlite3.connect(address, uri=True)) as store:
        recording = Recording(store)
        unasked = dict(recording.jobs)
        batches = []
        query = "SELECT number, stage, jobs FROM batches ORDER BY number"
        for number, stage, joined in store.execute(query):
            asked = [unasked.pop(key) for key in hashes(joined) if key in unasked]
            batches.append(Batch(stage, list(recording.steps(f"batch {number}")), asked))
    return batches


def project(run: Path) -> None:
    batches = recorded_batches(run)
    times = {cores: walls(batches, cores, WORKER_CORES) for cores in CORES}
    stages = defaultdict(list)
    for index, batch in enumerate(batches):
        stages[batch.stage].append(index)
    print("\nProjection, not a measurement: recorded job times replayed batch after batch,")
    print(f"on workers of {WORKER_CORES} cores, whose idle cores run foreseen and guessed jobs and")
    print("help with the others' loops. The coordinator has as many cores as a worker.")
    print("It leaves out the network, and what a worker does once, such as loading the model.")
    heading = ["jobs", "work s", "serial s", "longest s", *(f"{n} cores s" for n in CORES)]
    print(f"{'stage':30}" + "".join(f"{title:>13}" for title in heading))
    for stage, members in [*stages.items(), ("all", list(range(len(batches))))]:
        jobs = [job.work for i in members for job in batches[i].jobs]
        serial = sum(own.seconds(WORKER_CORES) for i in members for own in batches[i].own_work())
        figures = [sum(jobs), serial, max(jobs, default=0)]
        figures += [sum(times[cores][i] for i in members) for cores in CORES]
        print(f"{stage:30}{len(jobs):13}" + "".join(f"{figure:13.2f}" for figure in figures))
    work = sum(batch.work() for batch in batches)
    for cores in CORES:
        helped, alone = work / sum(times[cores]), work / sum(walls(batches, cores, 1))
        print(f"projected efficiency at {cores} cores: {helped / cores:.1%}", end=" ")
        print(f"({helped:.1f} times); on workers of one core {alone / cores:.1%}")
