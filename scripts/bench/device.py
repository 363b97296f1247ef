"""Searches on an OpenCL device against the CPU: the same frontier, the time and the memory."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from harness import NEAREST, Bench, Cost, Model, argument_parser, measure, print_table, run, say

MODELS = ("resnet20", "mobilenet", "resnet18")
METHODS = ("DeleteFloat", "SaveFloat", "MoveFloat", "KeepFloat", "KeepAll")
# Messages go to standard error, which this brings into the output.
WITH_MESSAGES = ("sh", "-c", '"$@" 2>&1', "sh")


@dataclass(frozen=True)
class Outcome:
    cost: Cost
    frontier: bytes
    said: str

    def device_megabytes(self) -> list[str]:
        """At the peak, of float weights, and of those between jobs."""
        line = self.said[self.said.index(" kernels in at most ") :].splitlines()[0]
        return [f"{float(size):.1f}" for size in re.findall(r"([\d.]+) MB", line)]


def search(bench: Bench, model: Model, config: Mapping[str, object], *options: object) -> Outcome:
    folder = bench.empty_run("device")
    words = [*model.arguments(), *bench.config("device", config), *options]
    say(f"Searching {model.name} with {' '.join(map(str, options))}")
    cost, said = measure(*WITH_MESSAGES, bench.bitfront, "search", *words, "-o", folder)
    if "with the same results" in said:
        raise SystemExit(f"The device handed jobs to the CPU:\n{said}")
    return Outcome(cost, (folder / "frontier.json").read_bytes(), said)


def sameness(a: Outcome, b: Outcome) -> str:
    return "identical" if a.frontier == b.frontier else "DIFFERENT"


def speed(bench: Bench, name: str, device: str, options: list[str]) -> list[list[str]]:
    model, rows = getattr(bench, name), []
    cpu = search(bench, model, {}, *options)
    for only in (True, False):
        config = {"resourceManagement": {"useGPUOnlyForCalibration": only}}
        got = search(bench, model, config, *options, "--device", device)
        times = [f"{cpu.cost.wall:.1f}", f"{got.cost.wall:.1f}"]
        ratio = f"{cpu.cost.wall / got.cost.wall:.2f}x"
        rows.append([name, str(only).lower(), *times, ratio, sameness(cpu, got)])
    return rows


def memory(bench: Bench, device: str) -> list[list[str]]:
    options = ["--weight-bits", 8, "--activation-bits", 8, "--no-refit", "--samples", 5]
    options += ["--threads", 1]
    rows = []
    for dtype, methods in (("float32", METHODS), ("float16", ("KeepFloat",))):
        config: dict[str, object] = {**NEAREST, "resourceManagement": {"weightDtype": dtype}}
        cpu = search(bench, bench.resnet18, config, *options)
        for method in methods:
            resources = {
                "weightDtype": dtype,
                "weightMemory": {"method": method},
                "useGPUOnlyForCalibration": False,
            }
            config = {**NEAREST, "resourceManagement": resources}
            got = search(bench, bench.resnet18, config, *options, "--device", device)
            sizes = [f"{got.cost.megabytes:.0f}", *got.device_megabytes()]
            rows.append([method, dtype, *sizes, sameness(cpu, got)])
    return rows


def print_products(bench: Bench, device: str) -> None:
    table = run(bench.build / "bench-device", device)
    print(table, end="")
    cublas = bench.build / "bench-cublas"
    if not table.startswith("NVIDIA") or not cublas.exists():
        return
    products = re.findall(r"\| ([^|]+) \| (\d+) x (\d+) x (\d+) \| ([\d.]+)", table)
    rates = run(cublas, *(size for product in products for size in product[1:4])).split()
    rows = [
        [name, theirs, f"{float(ours) / float(theirs):.0%}"]
        for (name, *_, ours), theirs in zip(products, rates, strict=True)
    ]
    print_table("float32 against cuBLAS", ["Product", "cuBLAS, GFLOP/s", "bitfront's share"], rows)


def main() -> None:
    parser = argument_parser(__doc__, ["products", *MODELS, "memory"])
    parser.add_argument("--device", required=True)
    parser.add_argument("--search", default="", help="more options for the timed searches")
    args = parser.parse_args()
    bench = Bench(args)
    if "products" in args.rows:
        print_products(bench, args.device)
    # Fails early without a GPU, and leaves the driver's compiler out of the times.
    warm = ["--samples", 5, "--points", 1, "--weight-bits", 4, "--activation-bits", 8]
    if "using opencl" not in search(bench, bench.resnet8, {}, *warm, "--device", args.device).said:
        raise SystemExit("There is no GPU; name a device, as in DEVICE=opencl:0.")
    names = [name for name in MODELS if name in args.rows]
    times = [row for name in names for row in speed(bench, name, args.device, args.search.split())]
    header = ["Model", "useGPUOnlyForCalibration", "CPU s", "Device s", "Speed", "Frontier"]
    print_table("Searches, in wall time", header, times)
    sizes = memory(bench, args.device) if "memory" in args.rows else []
    header = ["Method", "Weights", "Host", "Device", "Float weights", "Between jobs", "Frontier"]
    print_table("resnet18's peak memory, in MB", header, sizes)
    if any(row[-1] != "identical" for row in times + sizes):
        raise SystemExit("The device's results differ from the CPU's.")


if __name__ == "__main__":
    main()
