"""What searches of large and deep models cost in memory and disk, and what a second one reuses."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from harness import Bench, Cost, argument_parser, measure, print_table, say, session, verdict
from onnx import helper

Rows = list[list[str]]
GIB = 1 << 30


def write_chain(folder: Path, layers: int, width: int, samples: int) -> list[object]:
    """MatMuls with external data, written a layer at a time. Gives the words that search it."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    random = np.random.default_rng(0)
    base = np.linalg.qr(random.standard_normal((width, width), np.float32))[0]
    nodes, weights = [], []
    with open(folder / "weights.bin", "wb") as file:
        for i in range(layers):
            weight = onnx.TensorProto(
                name=f"w{i}",
                data_type=onnx.TensorProto.FLOAT,
                dims=base.shape,
                data_location=onnx.TensorProto.EXTERNAL,
            )
            place = {"location": "weights.bin", "offset": file.tell(), "length": base.nbytes}
            for key, value in place.items():
                weight.external_data.add(key=key, value=str(value))
            file.write(base[random.permutation(width)].tobytes())
            weights.append(weight)
            nodes.append(helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"x{i + 1}"], f"layer{i}"))
    first, last = (
        [helper.make_tensor_value_info(f"x{i}", onnx.TensorProto.FLOAT, ["n", width])]
        for i in (0, layers)
    )
    graph = helper.make_graph(nodes, "chain", first, last, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    np.save(folder / "data.npy", random.standard_normal((samples, width), np.float32))
    return ["search", folder / "model.onnx", "--data", folder / "data.npy", "-o", folder / "run"]


def limited(gibibytes: int, *words: object) -> Cost:
    """Under `ulimit -d`, which counts the heap and the stacks but no mapped file."""
    return measure("prlimit", f"--data={gibibytes * GIB}", *words)[0]


def describe(cost: Cost) -> str:
    return f"{cost.cpu:.0f} CPU s, {cost.megabytes:.0f} MB resident"


def megabytes_in(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def large(bench: Bench, size: int, limit: int) -> Rows:
    folder = bench.folder / "large"
    words = [*write_chain(folder, 64 * size, 2048, 16), "--validate", folder / "data.npy"]
    searching = limited(limit, bench.bitfront, *words, *bench.uniform(4), "--threads", 2)
    exported = folder / "quantized.onnx"
    exporting = limited(limit, bench.bitfront, "export", folder / "run", "-o", exported)
    feed = {"x0": np.load(folder / "data.npy")}
    want, got = (session(path).run(None, feed)[0] for path in (folder / "model.onnx", exported))
    error = float(((want - got) ** 2).sum() / (want**2).sum())
    claimed = json.loads((folder / "run/frontier.json").read_text())["points"][0]["error"]
    shutil.rmtree(folder)
    return [
        [
            f"Search of {size} GiB on 2 threads",
            describe(searching),
            f"ulimit -d {limit} GiB",
            "met",
        ],
        ["  its export", describe(exporting), f"ulimit -d {limit} GiB", "met"],
        [
            "  its error in ONNX Runtime",
            f"{error:.3f}",
            f"the run's {claimed:.3f}",
            verdict(abs(error / claimed - 1) < 0.1),
        ],
    ]


def deep(bench: Bench) -> Rows:
    words = write_chain(bench.folder / "deep", 1000, 16, 64)
    cost, _ = measure(bench.bitfront, *words, "--threads", 2)
    met = verdict(cost.megabytes < 150)
    return [["Search of 1,000 layers of 1 KB on 2 threads", describe(cost), "150 MB", met]]


def threads(bench: Bench) -> Rows:
    words = [*bench.resnet18.arguments(), "--threads", 32, "-o", bench.empty_run("threads")]
    cost, _ = measure(bench.bitfront, "search", *words)
    met = verdict(cost.megabytes < 4000)
    return [["Search of resnet18 on 32 threads", describe(cost), "4 GB", met]]


def inspect(bench: Bench) -> Rows:
    model = bench.minilm.path.with_name("distilbert.onnx")
    shapes = ["--shape", "input_ids=1x32", "--shape", "attention_mask=1x32"]
    cost, _ = measure(bench.bitfront, "inspect", model, *shapes)
    size = model.stat().st_size / 1e6
    met = verdict(cost.megabytes < size / 4)
    return [
        [f"inspect of DistilBERT, {size:.0f} MB", describe(cost), "a quarter of the model", met]
    ]


def reuse(bench: Bench) -> Rows:
    def search(folder: Path, weight_bits: str) -> Cost:
        widths = ["--weight-bits", weight_bits, "--activation-bits", 8, "--no-refit"]
        words = [*bench.resnet20.arguments(), *widths, "--threads", 1, "-o", folder]
        return measure(bench.bitfront, "search", *words)[0]

    fresh = search(bench.empty_run("fresh"), "4")
    search(bench.empty_run("narrowed"), "4,8")
    share = search(bench.folder / "narrowed", "4").cpu / fresh.cpu
    found = f"{share:.2f} of a fresh search's {fresh.cpu:.1f} CPU s"
    return [["resnet20 at 4 bits after 4,8", found, "0.35", verdict(share < 0.35)]]


def disk(bench: Bench) -> Rows:
    model, folder = bench.minilm.path.with_name("distilbert.onnx"), bench.empty_run("disk")
    data = ["--data", model.with_name("distilbert_calib.npz"), "--samples", 8]
    quick = ["--weight-bits", "4,8", *bench.uniform(8)[2:], "--threads", 2]
    measure(bench.bitfront, "search", model, *data, *quick, "-o", folder)
    size, found = model.stat().st_size / 1e6, megabytes_in(folder)
    shutil.rmtree(folder)
    met = verdict(found < 1.55 * size)
    return [["DistilBERT's run at 4,8 bits", f"{found:.0f} MB", "1.55 of the model", met]]


ROWS: dict[str, Callable[[Bench], Rows]] = {
    "inspect": inspect,
    "reuse": reuse,
    "deep": deep,
    "threads": threads,
    "disk": disk,
    "1gib": lambda bench: large(bench, 1, 1),
    "3gib": lambda bench: large(bench, 3, 2),
}


def main() -> None:
    args = argument_parser(__doc__, ROWS).parse_args()
    bench, rows = Bench(args), []
    for name in args.rows:
        say(f"Measuring {name}")
        rows += ROWS[name](bench)
    print_table("Memory, disk and reuse", ["Case", "Measured", "Limit", ""], rows)


if __name__ == "__main__":
    main()
