"""Small generated models, with samples and labels, for the tests of the commands and the report."""

import json
from types import SimpleNamespace

import numpy as np
from onnx import helper
from support import bitfront, save_model, session

HOSTILE_NAMES = [
    '</script><img src=x onerror="window.hacked=1"><!--',
    "=cmd|' /C calc'!A0,\"x\"",
    "\x1b[2J\x1b]0;title\x07\nwarning: $(touch hacked) 卷积",
]


def heavy_search(folder):
    """The words of a search whose model has over 200 million MACs, so that threads share points."""
    random = np.random.default_rng(0)
    weights = {f"w{i}": np.float32(random.normal(0, 0.05, (64, 64, 3, 3))) for i in range(3)}
    nodes = [
        helper.make_node("Conv", [f"x{i}", f"w{i}"], [f"x{i + 1}"], f"conv{i}", pads=[1] * 4)
        for i in range(3)
    ]
    shape = ["N", 64, 44, 44]
    model = save_model(folder / "heavy.onnx", nodes, {"x0": shape}, {"x3": shape}, weights)
    np.save(folder / "heavy.npy", np.float32(random.normal(size=(5, *shape[1:]))))
    words = ["search", model, "--data", folder / "heavy.npy", "--points", "2"]
    return [*words, "--weight-bits", "3,8", "--activation-bits", "8"]


def classifier(path, seed=0, names=("conv1", "conv2", "fc"), size=8):
    """Two convolutions and a Gemm: 216 + 576 + 80 weights, on [N,3,size,size]."""
    random = np.random.default_rng(seed)
    shapes = {"w1": (8, 3, 3, 3), "w2": (8, 8, 3, 3), "w3": (10, 8), "b1": (8,), "b3": (10,)}
    constants = {k: random.normal(0, 0.3, s).astype(np.float32) for k, s in shapes.items()}
    constants["w3"] -= constants["w3"].mean(1, keepdims=True)
    nodes = [
        helper.make_node("Conv", ["input", "w1", "b1"], ["c1"], names[0], pads=[1] * 4),
        helper.make_node("Relu", ["c1"], ["r1"]),
        helper.make_node("Conv", ["r1", "w2"], ["c2"], names[1], pads=[1] * 4, strides=[2, 2]),
        helper.make_node("Relu", ["c2"], ["r2"]),
        helper.make_node("GlobalAveragePool", ["r2"], ["pooled"]),
        helper.make_node("Flatten", ["pooled"], ["flat"]),
        helper.make_node("Gemm", ["flat", "w3", "b3"], ["logits"], names[2], transB=1),
    ]
    return save_model(
        path, nodes, {"input": ["N", 3, size, size]}, {"logits": ["N", 10]}, constants
    )


def images(count, seed=0, size=8):
    random = np.random.default_rng(seed)
    tint = random.normal(0, 1, (count, 3, 1, 1))
    return (tint + random.normal(0, 0.5, (count, 3, size, size))).astype(np.float32)


def problem(folder, name="tiny.onnx", count=120, **options):
    """A classifier, its samples, and the float model's own answers as labels."""
    model = classifier(folder / name, **options)
    samples = images(count)
    np.save(folder / "data.npy", samples)
    np.save(folder / "labels.npy", session(model).run(None, {"input": samples})[0].argmax(1))
    return SimpleNamespace(
        model=model, data=folder / "data.npy", labels=folder / "labels.npy", samples=samples
    )


def search(case, run, *options, **keywords):
    """A quick search. A later option replaces the same one here."""
    quick = [
        "--weight-bits",
        "2,4,8",
        "--activation-bits",
        "4,8",
        "--points",
        "2",
        "--threads",
        "1",
    ]
    return bitfront(
        "search", case.model, "--data", case.data, "-o", run, *quick, *options, **keywords
    )


def frontier(run):
    return json.loads((run / "frontier.json").read_text())
