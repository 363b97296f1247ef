"""What TCP workers cost, how fast jobs are dispatched, and how a recorded search would scale."""

import argparse
import json
import shlex
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from replay import project


class Bench:
    def __init__(self, build: Path, folder: Path) -> None:
        self.build = build
        self.folder = folder
        self.secret = str(folder / "cluster.key")
        with socket.socket() as trial:
            trial.bind(("127.0.0.1", 0))
            self.address = f"tcp://127.0.0.1:{trial.getsockname()[1]}"
        self.bitfront("keygen", "-o", self.secret)

    def bitfront(self, *words: str) -> bytes:
        return subprocess.check_output([self.build / "bitfront", *words, "--quiet"])

    def listening(self) -> list[str]:
        return ["--listen", self.address, "--secret-file", self.secret]

    def connected(self) -> int:
        words = ["status", "--connect", self.address, "--secret-file", self.secret, "--json"]
        done = subprocess.run([self.build / "bitfront", *words], capture_output=True)
        return len(json.loads(done.stdout)["workers"]) if done.returncode == 0 else 0

    @contextmanager
    def workers(self, count: int) -> Iterator[None]:
        """Each has one thread and an empty cache."""
        words = [str(self.build / "bitfront-worker"), "--connect", self.address, "--quiet"]
        words += ["--secret-file", self.secret, "--threads", "1", "--idle-timeout", "10m"]
        started = []
        try:
            for _ in range(count):
                cache = ["--cache", tempfile.mkdtemp(dir=self.folder)]
                started.append(subprocess.Popen([*words, *cache], stderr=subprocess.DEVNULL))
            yield
        finally:
            for worker in started:
                worker.kill()
                worker.wait()

    def time_search(self, *words: str) -> tuple[float, bytes]:
        run = tempfile.mkdtemp(dir=self.folder)
        start = time.perf_counter()
        self.bitfront("search", *words, "-o", run)
        return time.perf_counter() - start, Path(run, "frontier.json").read_bytes()

    def compare(self, search: list[str], repeats: int) -> None:
        listen = ["--threads", "0", *self.listening()]
        local, remote = [], []
        for _ in range(repeats):
            local.append(self.time_search(*search, "--threads", "2"))
            with self.workers(2):
                remote.append(self.time_search(*search, *listen))
        if len({frontier for _, frontier in local + remote}) != 1:
            raise SystemExit("the frontiers differ")
        threads, tcp = (statistics.median(s for s, _ in runs) for runs in (local, remote))
        print(f"2 local threads {threads:.2f} s, 2 TCP workers {tcp:.2f} s", end=" ")
        print(f"({tcp / threads - 1:+.1%}; median of {repeats});")
        pairs = sorted(b / a - 1 for (a, _), (b, _) in zip(local, remote, strict=True))
        print("  pair by pair", *(f"{extra:+.1%}" for extra in pairs))

    def dispatch(self, workers: int, jobs: int) -> None:
        words = [self.build / "bench-dispatch", self.folder / "dispatch", self.address, self.secret]
        pipe = subprocess.PIPE
        with (
            subprocess.Popen([str(w) for w in words], stdin=pipe, stdout=pipe, text=True) as hub,
            self.workers(workers),
        ):
            deadline = time.monotonic() + 120
            while self.connected() < workers:
                if time.monotonic() > deadline:
                    raise SystemExit("not all the workers joined")
                time.sleep(0.2)
            wall, cpu = map(float, hub.communicate(f"{jobs}\n")[0].split())
        print(f"{jobs / wall:,.0f} jobs a second to {workers} worker processes on this machine;")
        print(f"  the coordinator took {1e6 * cpu / jobs:.0f} microseconds of CPU a job")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--compare", help="a search's arguments, to time locally and over TCP")
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--workers", type=int, help="measure the dispatch rate to so many")
    parser.add_argument("--jobs", type=int, default=50_000)
    parser.add_argument("--project", help="a search's arguments, to record and then replay")
    parser.add_argument("--replay", type=Path, help="a finished run's folder, to replay")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(args.build, Path(folder))
        if args.compare:
            bench.compare(shlex.split(args.compare), args.repeats)
        if args.workers:
            bench.dispatch(args.workers, args.jobs)
        if args.project:
            # Listening, it divides the work as it would for a cluster.
            words = [*shlex.split(args.project), *bench.listening()]
            bench.bitfront("search", *words, "-o", f"{folder}/recorded")
            project(Path(folder, "recorded"))
        if args.replay:
            project(args.replay)


if __name__ == "__main__":
    main()
