"""Rounding and refit for each kind of layer, scored by ONNX Runtime on unseen samples."""

import json

import numpy as np
import onnx
import pytest
from export_models import normal
from exported import export_checked, mean_nmse, points_of, run, write_json
from onnx.helper import make_node
from support import bitfront, save_model

CHANNELS = 12
IMAGE, SAME = (CHANNELS, 6, 6), {"pads": [1, 1, 1, 1]}
# The operator, its weight's shape, its attributes, and a sample's shape.
LAYERS = {
    "conv": ("Conv", (CHANNELS, CHANNELS, 3, 3), SAME, IMAGE),
    "grouped": ("Conv", (CHANNELS, 4, 3, 3), {"group": 3, "strides": [2, 1], **SAME}, IMAGE),
    "depthwise": ("Conv", (CHANNELS, 1, 3, 3), {"group": CHANNELS, **SAME}, IMAGE),
    "transposed": ("ConvTranspose", (CHANNELS, CHANNELS, 3, 2), {"strides": [2, 1]}, IMAGE),
    "gemm": ("Gemm", (CHANNELS, CHANNELS), {"transB": 1}, (CHANNELS,)),
    "matmul": ("MatMul", (CHANNELS, CHANNELS), {}, (5, CHANNELS)),
}


def correlated(random, count, shape, axis, noise=0.2):
    """Three factors that are the same at every position, and some noise."""
    factors = random.normal(size=(count, 3)) @ random.normal(size=(3, CHANNELS))
    spread = [CHANNELS if at == axis % (len(shape) + 1) else 1 for at in range(1, len(shape) + 1)]
    return factors.reshape(count, *spread) + random.normal(0, noise, (count, *shape))


def dead_channels(*arguments):
    samples = correlated(*arguments)
    channels = np.moveaxis(samples, arguments[-1], 0)
    channels[:4], channels[7] = 0, 3
    return samples


def singular(*arguments):
    return correlated(*arguments, noise=0)


def constant(*arguments):
    samples = correlated(*arguments)
    return np.broadcast_to(samples[0], samples.shape)


class Stack:
    """Three layers of one kind, with a Relu after the first."""

    def __init__(self, folder, layer, draw, count):
        operator, weight, attributes, shape = layer
        random = np.random.default_rng(0)
        weights = {f"w{n}": normal(random, *weight) for n in (1, 2, 3)}
        if draw is dead_channels:
            weights["w1"][..., 0] = weights["w1"][-1] = 0
        nodes = [
            make_node(operator, ["x", "w1"], ["h"], "first", **attributes),
            make_node("Relu", ["h"], ["r"]),
            make_node(operator, ["r", "w2"], ["g"], "second", **attributes),
            make_node(operator, ["g", "w3"], ["y"], "third", **attributes),
        ]
        outputs = {"y": ["N"] + [None] * len(shape)}
        self.model = save_model(folder / "m.onnx", nodes, {"x": ["N", *shape]}, outputs, weights)
        samples = np.float32(draw(random, count + 100, shape, -1 if operator == "MatMul" else 1))
        self.folder, self.unseen = folder, samples[count:]
        self.references = run(onnx.load(self.model), self.unseen)
        np.save(folder / "x.npy", samples[:count])
        np.save(folder / "unseen.npy", self.unseen)

    def error(self, method, *options):
        """Of the export at W2A6, once it has agreed with what the search said."""
        rules = {"rules": [{"weights": {"quantizer": method}}]}
        (self.folder / "config.json").write_text(json.dumps(rules))
        options += ("--weight-bits=2", "--activation-bits=6", "--config=config.json", "--threads=1")
        data = ("--data=x.npy", "--validate=unseen.npy")
        bitfront("search", self.model, *data, *options, cwd=self.folder)
        (self.point,) = points_of(self.folder / "run")
        exported = export_checked(self.folder / "run", self.point)
        for optimised in (False, True):
            error = mean_nmse(self.references, run(exported, self.unseen, optimised))
            assert error == pytest.approx(self.point["error"], rel=0.05, abs=1e-9)
        return error

    def errors(self):
        plain = [self.error(method, "--no-refit") for method in ("nearest", "compensated")]
        return *plain, self.error("compensated")


@pytest.mark.parametrize("draw", [dead_channels, singular])
@pytest.mark.parametrize("kind", LAYERS)
def test_compensation_beats_nearest_and_refit_beats_both(tmp_path, kind, draw):
    stack = Stack(tmp_path, LAYERS[kind], draw, 200)
    nearest, compensated, refitted = stack.errors()
    assert compensated < 0.5 * nearest
    assert stack.point["refit"] and refitted < compensated


@pytest.mark.parametrize("kind", LAYERS)
def test_fewer_samples_than_inputs_do_little_harm(tmp_path, kind):
    nearest, compensated, refitted = Stack(tmp_path, LAYERS[kind], correlated, 4).errors()
    assert refitted <= compensated < 1.1 * nearest


@pytest.mark.parametrize("kind", ["depthwise", "gemm"])
def test_samples_that_never_vary_are_fitted(tmp_path, kind):
    nearest, compensated, refitted = Stack(tmp_path, LAYERS[kind], constant, 20).errors()
    assert refitted <= compensated <= nearest * 1.01 and refitted < 0.1


def test_refit_spends_nothing_on_what_a_relu_cuts_off(tmp_path):
    """A few rows lie far below the Relu, and the input's range clips them. That costs nothing, but
    a fit of the values before the Relu would give up the other rows to make up for it."""
    random = np.random.default_rng(0)
    weights = {"w1": np.abs(normal(random, CHANNELS, 8)), "w2": normal(random, 8, 4)}
    nodes = [
        make_node("MatMul", ["x", "w1"], ["h"], "first"),
        make_node("Relu", ["h"], ["r"]),
        make_node("MatMul", ["r", "w2"], ["y"], "second"),
    ]
    model = save_model(tmp_path / "m.onnx", nodes, {"x": ["N", 50, CHANNELS]}, {"y": None}, weights)
    samples = random.uniform(-1, 3, (200, 50, CHANNELS))
    samples[:, 0] = -40
    np.save(tmp_path / "x.npy", np.float32(samples))
    clipped = {"name": "x", "activations": {"observer": {"name": "percentile", "percentile": 97}}}
    config = write_json(tmp_path / "config.json", {"rules": [clipped]})
    widths = ("--weight-bits=8", "--activation-bits=8")
    errors = []
    for options in (["--no-refit"], []):
        bitfront(
            "search", model, "--data=x.npy", "--config", config, *widths, *options, cwd=tmp_path
        )
        errors += [point["error"] for point in points_of(tmp_path / "run")]
    assert errors[1] < 0.9 * errors[0], errors


def test_a_grouped_transposed_convolution_exports_as_measured(tmp_path):
    """Its groups share their scales in ONNX, so it is rounded to nearest whatever the method."""
    layer = ("ConvTranspose", (CHANNELS, 6, 2, 2), {"group": 2, "strides": [2, 1]}, IMAGE)
    assert Stack(tmp_path, layer, correlated, 20).error("compensated") < 1
