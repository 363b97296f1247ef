"""The stored size on Ethos-U against Vela's own count, and the rounding that is made for it."""

from types import SimpleNamespace

import numpy as np
import pytest
from integer_cases import Builder
from integer_runtimes import NPUS, Tflite, vela
from small_runs import frontier
from support import bitfront, bitfront_json


def mobile_network(folder):
    """Plain, depthwise, grouped and dense layers, with operators that bring constants."""
    b = Builder((3, 12, 12))
    x = b("HardSwish", b.conv("x", 24, (3, 3), pads=[1] * 4, gain=2))
    x = b("Relu", b.conv(x, 24, (3, 3), pads=[1] * 4, group=24))
    x = b("Mul", x, b("Sigmoid", b.conv(b("GlobalAveragePool", x), 24)))
    x = b("Pad", x, [0, 4, 0, 0, 0, 4, 0, 0])
    x = b("Relu", b.conv(x, 48, (3, 3), channels=32, strides=[2, 2], gain=2))
    x = b("Relu", b.conv(x, 32, (3, 3), group=2, gain=2))
    model = b.save(folder / "model.onnx", b("Softmax", b.dense(b("Flatten", x), 32 * 9, 20)))
    np.save(folder / "data.npy", b.normal(120, 3, 12, 12).astype(np.float32))
    return SimpleNamespace(model=model, data=folder / "data.npy", run=folder / "run")


def search(case, target, *options, status=0):
    quick = ["--target", target, "--activation-bits", 8, "--points", 1, "--threads", 1]
    words = ["search", case.model, "--data", case.data, "-o", case.run, *quick, *options]
    return bitfront(*words, status=status)


def compiled(case, point, target):
    path = case.run.parent / f"{point['id']}.tflite"
    bitfront("export", case.run, "--point", point["id"], "--format", "tflite", "-o", path)
    left, row = vela(path, target)
    assert not left
    return path, 1024 * (float(row["off_chip_flash_memory_used"]) + float(row["dram_memory_used"]))


def best(case):
    return min(frontier(case.run)["points"], key=lambda point: point["error"])


@pytest.mark.parametrize("target", NPUS)
def test_it_is_velas_count(tmp_path, target):
    case = mobile_network(tmp_path)
    search(case, target, "--stored-size", "110%", "--no-refit")
    points = sorted(frontier(case.run)["points"], key=lambda point: point["stored_size"])
    assert points[0]["stored_size"] < points[-1]["stored_size"] / 2
    for point in (points[0], points[len(points) // 2], points[-1]):
        assert point["stored_size"] == pytest.approx(compiled(case, point, target)[1], rel=0.03)
    estimate = bitfront_json("inspect", case.model, "--target", target)["stored_size"]
    assert frontier(case.run)["budgets"]["stored_size"] == pytest.approx(1.1 * estimate, abs=1)

    search(case, target, "--weight-bits", 8, "--activation-bits", 16, "--no-refit")
    flash = compiled(case, best(case), target)[1]
    assert best(case)["stored_size"] == pytest.approx(flash, rel=0.03)
    search(case, target, "--weight-bits", 8, "--no-refit")
    assert best(case)["stored_size"] == pytest.approx(estimate, rel=0.03)


def test_it_follows_velas_choice_of_parameters_in_a_small_head(tmp_path):
    """Ten outputs leave long rows of zeros between heavy-tailed codes, and Vela often switches."""
    b = Builder((256,))
    weight = b.random.laplace(0, 0.05, (10, 256))
    model = b.save(tmp_path / "model.onnx", b("Gemm", "x", weight, b.normal(10), transB=1))
    np.save(tmp_path / "data.npy", b.normal(120, 256).astype(np.float32))
    case = SimpleNamespace(model=model, data=tmp_path / "data.npy", run=tmp_path / "run")
    search(case, "ethos-u55", "--stored-size", "110%", "--no-refit")
    points = frontier(case.run)["points"]
    assert len(points) > 8
    for point in points:
        flash = compiled(case, point, "ethos-u55")[1]
        assert point["stored_size"] == pytest.approx(flash, abs=32)


def test_odd_levels_beat_plain_widths_and_refit_fills_the_budget(tmp_path):
    case = mobile_network(tmp_path)
    search(case, "ethos-u55", "--weight-bits", 3)
    plain = best(case)
    assert not plain["formats"]["weights"]
    search(case, "ethos-u55", "--stored-size", plain["stored_size"])
    point = best(case)
    assert point["refit"] and point["error"] < 0.8 * plain["error"]
    assert 0.98 * plain["stored_size"] < point["stored_size"] <= plain["stored_size"]
    path, flash = compiled(case, point, "ethos-u55")
    assert flash <= 1.02 * plain["stored_size"]

    layers = [op for op in Tflite(path).operators if "CONV" in op.type or "FULLY" in op.type]
    formats = [point["formats"]["weights"].get(name) for name in point["weights"]]
    assert any(formats)
    for layer, chosen in zip(layers, formats, strict=True):
        assert not chosen or abs(layer.inputs[1].data.view(np.int8)).max() <= chosen["levels"] // 2


def test_the_least_that_a_refusal_names_can_be_met(tmp_path):
    case = mobile_network(tmp_path)
    message = search(case, "ethos-u55", "--stored-size", 100, status=3).stderr
    least = int(message.split("least reachable is ")[1].split()[0])
    search(case, "ethos-u55", "--stored-size", least)
    assert all(point["stored_size"] <= least for point in frontier(case.run)["points"])
