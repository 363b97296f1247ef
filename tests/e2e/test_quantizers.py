"""Observers and weight quantizers, against NumPy on the raw values."""

import functools
import itertools

import numpy as np
import pytest
from exported import (
    activation_grids,
    assert_behaves_as_eval,
    constants_of,
    export_checked,
    integer_weight,
    points_of,
    uniform,
    write_json,
)
from onnx import numpy_helper
from onnx.helper import make_node
from support import bitfront, save_model

OBSERVERS = {name: name for name in ("absmax", "minmax", "avg", "percentile", "kl", "mse", "emd")}
OBSERVERS["percentile_99"] = {"name": "percentile", "percentile": 99}
SAMPLES, LENGTH = 6, 5000


def span(low, high, bits):
    """The scale and zero point of the grid from `low` to `high`, with 0 on it."""
    low, high = min(float(low), 0), max(float(high), 0)
    return (high - low) / (2**bits - 1), round(low / (low - high) * (2**bits - 1))


def clipped(values, threshold, bits):
    return span(max(values.min(), -threshold), min(values.max(), threshold), bits)


def errors(values, grid, bits):
    scale, zero = grid
    return (np.clip(np.rint(values / scale) + zero, 0, 2**bits - 1) - zero) * scale - values


def bin_width(values):
    return 2.0 ** np.frexp(np.abs(values).max())[1] / 4096


def mean_peak(samples, bits):
    return clipped(samples, np.abs(samples).max(axis=1).mean(), bits)


def entropy_threshold(values, bits):
    width, levels = bin_width(values), 2 ** (bits - (values.min() < 0))
    counts = np.bincount((np.abs(values[values != 0]) / width).astype(int)).astype(float)

    def divergence(cut):
        p = np.append(counts[: cut - 1], counts[cut - 1 :].sum())
        starts = np.arange(levels) * cut // levels
        mass, filled = np.add.reduceat(counts[:cut], starts), np.add.reduceat(p > 0, starts)
        q = np.repeat(mass / np.maximum(filled, 1), np.diff([*starts, cut]))[p > 0]
        p = p[p > 0] / p.sum()
        return np.sum(p * np.log(p * q.sum() / q)) if q.all() else np.inf

    cuts = [len(counts) * step // 128 for step in range(128, 15, -1)]
    return min((cut for cut in cuts if cut >= levels), key=divergence) * width


@pytest.fixture(scope="module", params=[("signed", 4), ("signed", 8), ("rectified", 5)], ids=str)
def observed(request, tmp_path_factory):
    """Gives the same samples to an input for each observer. Returns the values that were used in
    calibration, the width and the grids."""
    (kind, bits), folder = request.param, tmp_path_factory.mktemp("observers")
    samples = np.random.default_rng(1).laplace(0, 1, (SAMPLES, LENGTH)).astype(np.float32)
    samples = np.maximum(samples, 0) if kind == "rectified" else np.maximum(samples, samples / 2)
    np.savez(folder / "x.npz", **dict.fromkeys(OBSERVERS, samples))
    nodes = [make_node("Sum", OBSERVERS, ["y"])]
    inputs = {name: ["N", LENGTH] for name in OBSERVERS}
    model = save_model(folder / "m.onnx", nodes, inputs, {"y": ["N", LENGTH]})
    rules = [{"name": name, "activations": {"observer": how}} for name, how in OBSERVERS.items()]
    options = ("--config", write_json(folder / "c.json", {"rules": rules}), "--threads", 1)
    options += ("--data", folder / "x.npz", "--activation-bits", bits)
    bitfront("search", model, *options, "-o", folder / "run")
    grids = activation_grids(export_checked(folder / "run", points_of(folder / "run")[0]))
    # The search keeps some samples back; the mean of their peaks shows which were not.
    subsets = (s for n in range(2, SAMPLES) for s in itertools.combinations(range(SAMPLES), n))
    (used,) = (
        samples[list(subset)]
        for subset in subsets
        if mean_peak(samples[list(subset)], bits) == pytest.approx(grids["avg"], rel=1e-6)
    )
    return used.ravel(), bits, grids


def test_the_extremes(observed):
    values, bits, grids = observed
    assert grids["minmax"] == pytest.approx(span(values.min(), values.max(), bits), rel=1e-6)
    peak = np.abs(values).max()
    assert grids["absmax"] == pytest.approx(span(-peak * (values.min() < 0), peak, bits), rel=1e-6)
    assert grids["avg"][0] < grids["minmax"][0]


@pytest.mark.parametrize(("name", "share"), [("percentile", 99.99), ("percentile_99", 99)])
def test_percentile(observed, name, share):
    values, bits, grids = observed
    low = -np.percentile(-values, share, method="inverted_cdf")
    scale, zero = span(low, np.percentile(values, share, method="inverted_cdf"), bits)
    assert grids[name][0] == pytest.approx(scale, abs=2 * bin_width(values) / (2**bits - 1))
    assert grids[name][1] == zero


def test_kl(observed):
    values, bits, grids = observed
    expected = clipped(values, entropy_threshold(values, bits), bits)
    assert grids["kl"] == pytest.approx(expected, rel=1e-6)


def test_mse_finds_the_least_squared_error(observed):
    values, bits, grids = observed

    @functools.cache
    def loss(grid):
        return np.mean(errors(values, grid, bits) ** 2)

    shares = np.linspace(0.2, 1, 25)
    ends = itertools.product(shares * values.min(), shares * values.max())
    assert loss(grids["mse"]) == pytest.approx(min(loss(span(*e, bits)) for e in ends), rel=0.02)


def test_emd_finds_the_least_earth_movers_distance(observed):
    values, bits, grids = observed
    ordered = np.sort(values)

    def distance(grid):
        return np.abs(np.sort(values + errors(values, grid, bits)) - ordered).mean()

    thresholds = np.linspace(0.02, 1, 99) * np.abs(values).max()
    least = min(distance(clipped(values, threshold, bits)) for threshold in thresholds)
    assert distance(grids["emd"]) == pytest.approx(least, rel=0.02)


GRANULARITIES = {
    "tensor": ({"granularity": "tensor"}, ()),
    "channel": ({}, (48,)),
    "group": ({"group_size": 24}, (3, 48)),
}


@pytest.mark.parametrize("granularity", GRANULARITIES)
@pytest.mark.parametrize("symmetric", [True, False])
def test_weight_quantizers(tmp_path, symmetric, granularity):
    setting, shape = GRANULARITIES[granularity]
    error = {}
    for quantizer in ("nearest", "compensated"):
        (folder := tmp_path / quantizer).mkdir()
        rule = {"weights": {"quantizer": quantizer, "symmetric": symmetric, **setting}}
        search = uniform(folder, "dense", 3, 8, rules=[rule])
        weight = integer_weight(assert_behaves_as_eval(search, search.points[0]), "dense1")
        assert weight.scales.shape == shape
        assert not (symmetric and weight.zeros.any())
        scales, zeros = weight.scales, weight.zeros
        if granularity == "group":
            scales, zeros = (np.repeat(array, 24, axis=0)[:64] for array in (scales, zeros))
        original = numpy_helper.to_array(constants_of(search.original)["w1"])
        rounded = np.clip(np.rint(original / scales) + zeros, -4, 3)
        assert np.array_equal(weight.codes, rounded) == (quantizer == "nearest")
        samples = np.load(search.data)
        difference = (weight.codes - zeros) * scales - original
        error[quantizer] = np.var(samples @ difference, axis=0).sum()
    assert error["compensated"] < error["nearest"]


@pytest.mark.parametrize("setting", ["narrow", "power_of_two"])
@pytest.mark.parametrize("on", [True, False])
def test_switches_of_weights(tmp_path, setting, on):
    search = uniform(tmp_path, "dense", 3, 8, rules=[{"weights": {setting: on}}])
    weight = integer_weight(assert_behaves_as_eval(search, search.points[0]), "dense2")
    found = {
        "narrow": weight.codes.min() == -3,
        "power_of_two": np.all(np.frexp(weight.scales)[0] == 0.5),
    }
    assert found[setting] == on


def test_power_of_two_activations_round_alike_in_fused_kernels(tmp_path):
    rule = {"activations": {"power_of_two": True, "observer": "kl"}}
    search = uniform(tmp_path, "one_dimensional", 8, 8, rules=[rule])
    grids = activation_grids(assert_behaves_as_eval(search, search.points[0]))
    scales, zeros = map(np.array, zip(*grids.values(), strict=True))
    assert np.all(np.frexp(scales)[0] == 0.5)
    assert not (zeros % 2).any() and set(zeros) - {0, 128}
