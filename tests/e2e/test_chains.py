"""Operators that go through a large tensor together, a slab at a time, against ONNX Runtime."""

import numpy as np
import pytest
from exported import export_checked, mean_nmse, points_of, run
from onnx.helper import make_node
from support import bitfront, nmse, save_model, session

SHAPES = [(900, 50), (3, 333, 70), (2, 3, 170, 110), (2, 20000), (40, 30, 31)]


def chained(folder, shape):
    """Each operand lacks other axes. A middle value is an output, and another is read twice."""
    random = np.random.default_rng(0)

    def lacking(*axes):
        dims = [1 if axis in axes else size for axis, size in enumerate(shape)]
        return np.float32(random.uniform(0.5, 2, dims))

    last = len(shape) - 1
    constants = {"a": lacking(0), "b": lacking(last), "c": lacking(last - 1), "low": np.float32(-1)}
    constants["scale"] = lacking(*range(last)).ravel()
    constants["w"] = np.float32(random.normal(size=(shape[-1], 8)))
    nodes = [
        make_node("Greater", ["x", "low"], ["mask"]),
        make_node("ReduceMax", ["x"], ["most"], axes=[last]),
        make_node("Mul", ["x", "a"], ["scaled"]),
        make_node("Sub", ["scaled", "most"], ["shifted"]),
        make_node("Erf", ["shifted"], ["middle"]),
        make_node("Div", ["middle", "b"], ["divided"]),
        make_node("Where", ["mask", "divided", "c"], ["chosen"]),
        make_node("Max", ["chosen", "scaled"], ["larger"]),
        make_node("Clip", ["larger", "low"], ["clipped"]),
        make_node("Softmax", ["clipped"], ["soft"]),
        make_node("LayerNormalization", ["soft", "scale"], ["normal"]),
        make_node("Softmax", ["normal"], ["across"], axis=last),
        make_node("MatMul", ["across", "w"], ["y"]),
    ]
    outputs = {"y": ["N", *shape[:-1], 8], "middle": ["N", *shape]}
    np.save(folder / "x.npy", samples := np.float32(random.normal(size=(5, *shape))))
    return save_model(folder / "m.onnx", nodes, {"x": ["N", *shape]}, outputs, constants), samples


@pytest.mark.parametrize("shape", SHAPES)
def test_float_outputs(tmp_path, shape):
    model, samples = chained(tmp_path, shape)
    bitfront("eval", model, "--data=x.npy", "--outputs=out.npz", cwd=tmp_path)
    got = np.load(tmp_path / "out.npz")
    for name, wanted in zip(("y", "middle"), session(model).run(None, {"x": samples}), strict=True):
        assert nmse(wanted, got[name]) < 1e-9


@pytest.mark.parametrize("bits", [6, 16])
@pytest.mark.parametrize("shape", SHAPES[:3])
def test_quantized_outputs(tmp_path, shape, bits):
    model, samples = chained(tmp_path, shape)
    widths = ("--weight-bits=8", f"--activation-bits={bits}", "--no-refit")
    bitfront("search", model, "--data=x.npy", *widths, cwd=tmp_path)
    (point,) = points_of(tmp_path / "run")
    bitfront("eval", model, "--data=x.npy", "--run=run", "--outputs=out.npz", cwd=tmp_path)
    got = np.load(tmp_path / "out.npz")
    wanted = run(export_checked(tmp_path / "run", point), samples, optimised=False)
    assert mean_nmse(wanted, [got["y"], got["middle"]]) < 0.01 * point["error"]
