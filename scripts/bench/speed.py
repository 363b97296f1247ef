"""Times bitfront beside ONNX Runtime and MCT. docs/benchmarks.md has the method."""

import json
import os
import re
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np
import onnxruntime as ort
from harness import (
    NEAREST,
    Bench,
    Cost,
    Feed,
    Model,
    argument_parser,
    batches,
    measure,
    print_table,
    run,
    sample_count,
    say,
    session,
    verdict,
)

PLANS = {  # samples, floor, goal
    "resnet20": (64, 1.2, 1.6),
    "resnet18": (16, 1.4, 1.8),
    "mobilenet": (64, 1.5, 2.5),
    "minilm": (16, 1.2, 1.5),
}
SEARCH_ROWS = ("one-point", "default", "threads", "depth", "samples", "resnet18-search", "memory")
METHODS = ("DeleteFloat", "SaveFloat", "MoveFloat", "KeepFloat", "KeepAll")
BATCH_SIZES = (1, 4, 16, 64)
CALIBRATION_SAMPLES = 16  # for models that are only timed
SWEEP_SAMPLES = 64
EVAL_COPIES = 16  # of the photos
ONE_POINT: list[object] = ["--weights-memory", "3bit", "--points", 1]
SWEEP_STRIDE = 16  # ONNX Runtime runs one candidate in so many
TRIAL_SECONDS, TIMING_SECONDS = 0.1, 0.5


@contextmanager
def pinned(count: int) -> Iterator[None]:
    """This process, and those that it starts, keep to the last so many CPUs."""
    allowed = os.sched_getaffinity(0)
    if len(allowed) < count:
        raise SystemExit(f"This row needs {count} CPUs.")
    os.sched_setaffinity(0, sorted(allowed)[-count:])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


@dataclass
class Rival:
    """One model in ONNX Runtime at one batch size."""

    name: str
    session: Any
    batches: list[Feed]

    def seconds(self, least: float) -> float:
        """CPU time for one sample."""
        self.session.run(None, self.batches[0])
        start, calls = time.process_time(), 0
        while (taken := time.process_time() - start) < least:
            self.session.run(None, self.batches[calls % len(self.batches)])
            calls += 1
        return taken / (calls * sample_count(self.batches[0]))


def fastest(models: dict[str, Path], feed: Feed) -> Rival:
    rivals = [
        Rival(f"{name}, batch {size}", loaded, batches(feed, size))
        for name, loaded in zip(models, map(session, models.values()), strict=True)
        for size in BATCH_SIZES
        if size <= sample_count(feed)
    ]
    finalists = sorted(rivals, key=lambda rival: rival.seconds(TRIAL_SECONDS))[:2]
    return min(finalists, key=lambda rival: rival.seconds(TRIAL_SECONDS))


@dataclass
class Search:
    model: Model
    options: list[object] = field(default_factory=list)
    threads: int = 1
    copies: int = 1  # that run at the same time
    once: bool = False
    program: Path | None = None  # another build than this one
    costs: list[Cost] = field(default_factory=list)
    frontier: bytes = b""

    @property
    def cost(self) -> Cost:
        return Cost(
            median(cost.cpu for cost in self.costs),
            median(cost.wall for cost in self.costs),
            max(cost.megabytes for cost in self.costs),
        )


class Speed:
    def __init__(self, bench: Bench, repeats: int, baseline: Path | None) -> None:
        self.bench, self.repeats, self.baseline = bench, repeats, baseline
        self.ratios: list[list[str]] = []
        self.engine_rows: list[list[str]] = []

    def compare(
        self, work: str, ours: str, theirs: str, ratio: float, floor: float, goal: float
    ) -> None:
        row = [work, ours, theirs, f"{ratio:.2f}x", f"{floor:g}x {verdict(ratio >= floor)}"]
        self.ratios.append([*row, f"{goal:g}x"])
        say(" | ".join(row))

    def uniform_point(self, model: Model, folder: Path, weights: int, activations: int) -> str:
        options = [*self.bench.uniform(weights, activations), "--samples", CALIBRATION_SAMPLES]
        (point,) = self.bench.search(model, folder, *options)
        return str(point["id"])

    def engine(self, folder: Path, point: str, data: Path, *options: object) -> Any:
        words = [folder, point, data, "--seconds", TIMING_SECONDS, *options]
        return json.loads(run(self.bench.build / "bench-engine", *words) or "null")

    def save(self, feed: Feed) -> Path:
        path = self.bench.folder / "timed.npz"
        np.savez(path, allow_pickle=False, **feed)
        return path

    def rivals_of(self, model: Model) -> dict[str, Path]:
        return {"float": model.path} | {
            form: self.bench.ort_int8(model, form, CALIBRATION_SAMPLES)
            for form in ("QDQ", "QOperator")
        }

    def plan(self, name: str) -> None:
        model: Model = getattr(self.bench, name)
        samples, floor, goal = PLANS[name]
        folder = self.bench.folder / f"w8a8-{name}"
        point = self.uniform_point(model, folder, 8, 8)
        models = self.rivals_of(model)
        ours, theirs, narrower = [], [], []
        feed = model.feed(samples)
        timed = (folder, point, self.save(feed))
        with pinned(1):
            rival = fastest(models, feed)
            for _ in range(self.repeats):
                ours.append(self.engine(*timed, "--layers"))
                theirs.append(rival.seconds(TIMING_SECONDS))
                if ours[0]["isa"] == "avx512":
                    narrower.append(self.engine(*timed, "--isa", "avx2")["seconds"])
        seconds, peak = median(r["seconds"] for r in ours), max(r["peak"] for r in ours)
        self.compare(
            f"One W8A8 plan: {name}",
            f"{seconds * 1e3:.3f} ms",
            f"{median(theirs) * 1e3:.3f} ms (ONNX Runtime {rival.name})",
            median(theirs) / seconds,
            floor,
            goal,
        )
        avx2 = f"{median(narrower) / seconds:.2f}x" if narrower else ""
        share = share_of(ours[0]["macs"] / seconds, peak)
        self.engine_rows.append([name, ours[0]["isa"], f"{peak / 1e9:.0f}", share, avx2])
        print_layers(name, ours, peak)

    def whole_eval(self) -> None:
        """Ours is a whole process. ONNX Runtime starts from floats in memory, as for one plan."""
        model, folder = self.bench.mobilenet, self.bench.folder / "w8a8-mobilenet"
        point, models = self.uniform_point(model, folder, 8, 8), self.rivals_of(model)
        images = np.concatenate([model.raw()] * EVAL_COPIES)
        words = model.on(self.bench.save_array("images", images)).arguments()
        words += ["--run", folder, "--point", point, "--no-compare"]
        ours, theirs = [], []
        with pinned(1):
            rival = fastest(models, model.feed(PLANS["mobilenet"][0]))
            for _ in range(self.repeats):
                ours.append(measure(self.bench.bitfront, "eval", *words)[0].cpu / len(images))
                theirs.append(rival.seconds(TIMING_SECONDS))
        self.compare(
            f"A whole eval of mobilenet on {len(images):,} uint8 images",
            f"{median(ours) * 1e3:.3f} ms",
            f"{median(theirs) * 1e3:.3f} ms (ONNX Runtime {rival.name})",
            median(theirs) / median(ours),
            1.6,
            2.5,
        )

    def sweep(self) -> None:
        model, folder = self.bench.resnet20, self.bench.folder / "sweep"
        donors = [self.uniform_point(model, folder, bits, max(bits, 3)) for bits in range(2, 7)]
        base = self.uniform_point(model, folder, 8, 8)
        feed = model.feed(SWEEP_SAMPLES)
        timed = (folder, base, self.save(feed), "--sweep", ",".join(donors))
        ours, theirs = [], []
        with tempfile.TemporaryDirectory() as exports, pinned(1):
            self.engine(*timed, "--export", exports, "--every", SWEEP_STRIDE)
            rivals = [fastest({"QDQ": path}, feed) for path in sorted(Path(exports).iterdir())]
            for _ in range(self.repeats):
                ours.append(self.engine(*timed))
                theirs.append(fmean(rival.seconds(TRIAL_SECONDS) for rival in rivals))
        seconds = median(r["seconds"] for r in ours)
        self.compare(
            f"The sweep of resnet20, {ours[0]['candidates']} candidates",
            f"{1 / seconds:,.0f} a second",
            f"{1 / median(theirs):,.0f} a second (ONNX Runtime, {len(rivals)} of them)",
            median(theirs) / seconds,
            2,
            3.5,
        )

    def searches_for(self, rows: list[str]) -> dict[str, Search]:
        bench, searches = self.bench, {}
        if {"one-point", "threads"} & set(rows):
            searches["one-point"] = Search(bench.resnet20, ONE_POINT)
        if "threads" in rows:
            searches["one-point on 2"] = Search(bench.resnet20, ONE_POINT, threads=2)
            searches["one-point twice"] = Search(bench.resnet20, ONE_POINT, copies=2)
        if {"default", "threads", "depth", "samples"} & set(rows):
            searches["default"] = Search(bench.resnet20)
        if "threads" in rows:
            searches["default on 2"] = Search(bench.resnet20, threads=2)
        if "depth" in rows:
            searches["depth"] = Search(bench.resnet56)
        if "samples" in rows:
            first = bench.resnet20.raw()
            more = bench.resnet20.on(bench.corpus / "cifar10/test.npy").raw(9 * len(first))
            data = bench.save_array("ten-times", np.concatenate([first, more]))
            searches["samples"] = Search(bench.resnet20.on(data), once=True)
        if "resnet18-search" in rows:
            searches["resnet18-search"] = Search(bench.resnet18, once=True)
        if "resnet18-search" in rows and self.baseline:
            searches["baseline"] = Search(bench.resnet18, once=True, program=self.baseline)
        for method in METHODS if "memory" in rows else ():
            resources = {"resourceManagement": {"weightMemory": {"method": method}}}
            options = ["--weight-bits", "4,8", "--activation-bits", 8, "--no-refit"]
            options += ["--samples", CALIBRATION_SAMPLES]
            config = bench.config(method, NEAREST | resources)
            searches[method] = Search(bench.resnet18, options + config, once=True)
        return searches

    def time_search(self, name: str, search: Search) -> None:
        folders = [self.bench.empty_run(f"timed-{i}") for i in range(search.copies)]
        words = [*search.model.arguments(), *search.options, "--threads", search.threads]
        program = search.program or self.bench.bitfront
        with pinned(search.threads * search.copies), ThreadPoolExecutor() as pool:
            costs = list(
                pool.map(lambda f: measure(program, "search", *words, "-o", f)[0], folders)
            )
        search.costs += costs
        search.frontier = (folders[0] / "frontier.json").read_bytes()
        cost = costs[0]
        say(f"{name}: {cost.cpu:.1f} CPU s, {cost.wall:.1f} s, {cost.megabytes:.0f} MB")

    def searches(self, rows: list[str]) -> None:
        searches, mct = self.searches_for(rows), None
        for repeat in range(self.repeats):
            for name, search in searches.items():
                if repeat == 0 or not search.once:
                    self.time_search(name, search)
            if repeat == 0 and {"one-point", "default"} & set(rows):
                with pinned(1):
                    mct = self.bench.mct("--bits", 3, "--images", 32)
        if mct:
            self.against_mct(rows, searches, mct)
        for name, floor in (("one-point", 1.85), ("default", 1.8)) if "threads" in rows else ():
            one, two = searches[name].cost.wall, searches[f"{name} on 2"].cost.wall
            work = f"The {name} search on 2 threads, wall time"
            self.compare(work, f"{two:.1f} s", f"{one:.1f} s (1 thread)", one / two, floor, 1.95)
        if "threads" in rows:
            one, two = (searches[name].cost.wall for name in ("one-point", "one-point twice"))
            work = "The machine's own limit: two one-point searches at once, on a thread each"
            times = [f"{two:.1f} s", f"{one:.1f} s (alone)"]
            self.ratios.append([work, *times, f"{2 * one / two:.2f}x", "", ""])
        if "baseline" in searches:
            new, old = searches["resnet18-search"].cost.cpu, searches["baseline"].cost.cpu
            work = "The default search of resnet18"
            self.compare(work, f"{new:.0f} s", f"{old:.0f} s (baseline)", old / new, 1.5, 3)
        self.print_growth(searches)
        print_limits(searches)
        print_methods(searches)

    def against_mct(self, rows: list[str], searches: dict[str, Search], mct: Any) -> None:
        theirs = f"{mct['cpu']:.1f} s, {mct['megabytes']:,.0f} MB (MCT {mct['version']})"
        for name, work, floor, goal in (
            ("one-point", "resnet20 at 3 bits a weight, one point", 5, 15),
            ("default", "The default search of resnet20", 3, 6),
        ):
            if name in rows:
                cost = searches[name].cost
                ours = f"{cost.cpu:.1f} s, {cost.megabytes:.0f} MB"
                self.compare(work, ours, theirs, mct["cpu"] / cost.cpu, floor, goal)

    def print_growth(self, searches: dict[str, Search]) -> None:
        def bops(model: Model) -> float:
            return float(
                json.loads(run(self.bench.bitfront, "inspect", model.path, "--json"))["bops"]
            )

        def row(name: str, label: str, work: float) -> list[str]:
            cost, base = searches[name].cost, searches["default"].cost
            cpu = f"{cost.cpu:.1f} ({cost.cpu / base.cpu:.2f}x)"
            memory = f"{cost.megabytes:.0f} ({cost.megabytes / base.megabytes:.2f}x)"
            return [label, f"{work:.2f}x", cpu, memory]

        rows = []
        if "depth" in searches:
            deeper = bops(self.bench.resnet56) / bops(self.bench.resnet20)
            rows.append(row("depth", "resnet56", deeper))
        if "samples" in searches:
            rows.append(row("samples", "resnet20, ten times the samples", 10))
        if rows:
            header = ["Default search", "MACs of one pass over the data", "CPU s", "Peak MB"]
            print_table("Growth", header, [row("default", "resnet20", 1), *rows])


def share_of(rate: float, peak: float) -> str:
    return f"{rate / peak:.0%}" if peak else ""


def print_layers(name: str, results: list[Any], peak: float) -> None:
    rows = []
    for same in zip(*(result["layers"] for result in results), strict=True):
        seconds, macs = median(layer["seconds"] for layer in same), same[0]["macs"]
        label = same[0]["name"][-48:]
        rows.append([label, f"{macs:,}", f"{seconds * 1e6:.1f}", share_of(macs / seconds, peak)])
    others = median(result["other_seconds"] for result in results)
    rows.append(["All other steps", "", f"{others * 1e6:.1f}", ""])
    print_table(f"The layers of {name}", ["Layer", "MACs", "µs a sample", "Of int8 peak"], rows)


def print_limits(searches: dict[str, Search]) -> None:
    rows = []
    if search := searches.get("one-point"):
        size = search.cost.megabytes
        rows.append(["resnet20, one point: peak MB", f"{size:.0f}", f"300 {verdict(size < 300)}"])
    if search := searches.get("resnet18-search"):
        minutes, size = search.cost.cpu / 60, search.cost.megabytes
        rows.append(["resnet18: CPU minutes", f"{minutes:.1f}", f"20 {verdict(minutes <= 20)}"])
        rows.append(["resnet18: peak MB", f"{size:.0f}", f"4000 {verdict(size <= 4000)}"])
    print_table("Limits", ["Search", "Measured", "Limit"], rows)


def print_methods(searches: dict[str, Search]) -> None:
    rows = [
        [
            method,
            f"{search.cost.cpu:.1f}",
            f"{search.cost.megabytes:.0f}",
            "same" if search.frontier == searches[METHODS[0]].frontier else "DIFFERENT",
        ]
        for method, search in searches.items()
        if method in METHODS
    ]
    print_table("weightMemory on resnet18", ["Method", "CPU s", "Peak MB", "Frontier"], rows)


def main() -> None:
    parser = argument_parser(__doc__, [*PLANS, "eval", "sweep", *SEARCH_ROWS])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--baseline", type=Path, help="an earlier bitfront, for resnet18-search")
    args = parser.parse_args()
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")
    if args.baseline and "resnet18-search" not in args.rows:
        parser.error("--baseline is for the row resnet18-search; add that row, or leave it out")
    speed = Speed(Bench(args), args.repeats, args.baseline)
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"{processor[1] if processor else os.uname().machine}; ONNX Runtime {ort.__version__}")
    for name in args.rows:
        if name in PLANS:
            speed.plan(name)
    if "eval" in args.rows:
        speed.whole_eval()
    if "sweep" in args.rows:
        speed.sweep()
    speed.searches(args.rows)
    header = ["Model", "Kernels", "Peak, G MACs a second", "Of peak", "AVX2's time"]
    print_table("The engine at W8A8 (goal for the ResNets: 70% of peak)", header, speed.engine_rows)
    header = ["Work", "bitfront", "Against", "Ratio", "Floor", "Goal"]
    print_table(f"Speed, medians of {args.repeats}", header, speed.ratios)


if __name__ == "__main__":
    main()
