"""Small generated models that between them hold every kind of layer that an export treats."""

import numpy as np
from onnx import TensorProto
from onnx.helper import make_node as node
from support import save_model

SAMPLES = 200


def normal(rng, *shape, scale=0.3):
    return (scale * rng.standard_normal(shape)).astype(np.float32)


def residual(rng):
    nodes = [
        node("Conv", ["x", "w1", "b1"], ["c1"], "conv1", pads=[1] * 4),
        node("Relu", ["c1"], ["r1"]),
        node("MaxPool", ["r1"], ["p1"], kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", ["p1", "w2"], ["c2"], "conv2", pads=[1] * 4, group=2),
        node("Clip", ["c2", "zero", "six"], ["r2"]),
        node("Conv", ["r2", "w3", "b3"], ["c3"], "conv3", pads=[1] * 4, group=8),
        node("Add", ["c3", "p1"], ["sum"]),
        node("Relu", ["sum"], ["r3"]),
        node("AveragePool", ["r3"], ["p2"], kernel_shape=[2, 2], strides=[2, 2]),
        node("Flatten", ["p2"], ["flat"]),
        node("Gemm", ["flat", "w4", "b4"], ["logits"], "dense", transB=1),
        node("Softmax", ["logits"], ["y"]),
    ]
    shapes = {"w1": (8, 3, 3, 3), "w2": (8, 4, 3, 3), "w3": (8, 1, 3, 3), "w4": (10, 32)}
    shapes |= {"b1": (8,), "b3": (8,), "b4": (10,)}
    constants = {name: normal(rng, *shape) for name, shape in shapes.items()}
    constants |= {"zero": np.float32(0), "six": np.float32(6)}
    return nodes, constants, normal(rng, SAMPLES, 3, 8, 8, scale=1), [10]


def transposed(rng):
    nodes = [
        node("ConvTranspose", ["x", "w1", "b1"], ["c1"], "up1", strides=[2, 2]),
        node("LeakyRelu", ["c1"], ["r1"]),
        node("ConvTranspose", ["r1", "w2", "b2"], ["c2"], "up2", group=2),
        node("Relu", ["c2"], ["r2"]),
        node("ConvTranspose", ["r2", "w3"], ["y"], "up3"),
    ]
    shapes = {"w1": (4, 6, 2, 2), "b1": (6,), "w2": (6, 3, 2, 2), "b2": (6,), "w3": (6, 3, 1, 1)}
    constants = {name: normal(rng, *shape) for name, shape in shapes.items()}
    return nodes, constants, normal(rng, SAMPLES, 4, 3, 3, scale=1), [3, 7, 7]


def one_dimensional(rng):
    nodes = [
        node("Conv", ["x", "w1", "b1"], ["c1"], "conv1", dilations=[2]),
        node("MaxPool", ["c1"], ["p1"], kernel_shape=[2], strides=[2]),
        node("Relu", ["p1"], ["r1"]),
        node("Conv", ["r1", "w2"], ["c2"], "conv2"),
        node("Sigmoid", ["r1"], ["gate"]),
        node("Mul", ["c2", "gate"], ["gated"]),
        node("Relu", ["r1"], ["again"]),
        node("Concat", ["gated", "again"], ["joined"], axis=1),
        node("Conv", ["joined", "w3"], ["y"], "conv3"),
    ]
    shapes = {"w1": (6, 4, 3), "b1": (6,), "w2": (6, 6, 1), "w3": (5, 12, 3)}
    constants = {name: normal(rng, *shape) for name, shape in shapes.items()}
    return nodes, constants, normal(rng, SAMPLES, 4, 20, scale=1), [5, 6]


def attention(rng):
    nodes = [node("MatMul", ["x", f"w{name}"], [name], f"project_{name}") for name in "qkv"]
    nodes += [
        node("Transpose", ["k"], ["keys"], perm=[0, 2, 1]),
        node("MatMul", ["q", "keys"], ["scores"], "scores"),
        node("Softmax", ["scores"], ["attention"]),
        node("MatMul", ["attention", "v"], ["mixed"], "mix"),
        node("MatMul", ["mixed", "wo"], ["projected"], "project_o"),
        node("Add", ["bo", "projected"], ["y"]),
    ]
    constants = {f"w{name}": normal(rng, 32, 32, scale=0.1) for name in "qkvo"}
    constants["bo"] = normal(rng, 32, scale=0.05)
    return nodes, constants, normal(rng, SAMPLES, 6, 32, scale=1), [6, 32]


def dense(rng):
    nodes = [
        node("MatMul", ["x", "w1"], ["m1"], "dense1"),
        node("Add", ["m1", "b1"], ["a1"]),
        node("Relu", ["a1"], ["r1"]),
        node("Gemm", ["r1", "w2", "b2"], ["g2"], "dense2"),
        node("Relu", ["g2"], ["r2"]),
        node("Gemm", ["r2", "w3"], ["y"], "dense3", transB=1),
    ]
    shapes = {"w1": (64, 48), "b1": (48,), "w2": (48, 32), "b2": (1, 32), "w3": (9, 32)}
    constants = {name: normal(rng, *shape) for name, shape in shapes.items()}
    return nodes, constants, normal(rng, SAMPLES, 64, scale=1), [9]


def tied(rng):
    """One table is read by index, transposed, along its other axis, and as a left operand."""
    nodes = [
        node("Gather", ["table", "x"], ["rows"], "embed"),
        node("Transpose", ["table"], ["columns"]),
        node("MatMul", ["rows", "columns"], ["scores"], "unembed"),
        node("MatMul", ["scores", "table"], ["back"], "reembed"),
        node("Transpose", ["back"], ["turned"], perm=[0, 2, 1]),
        node("MatMul", ["table", "turned"], ["left"], "left"),
        node("MatMul", ["left", "w"], ["y"], "last"),
    ]
    constants = {"table": normal(rng, 40, 16), "w": normal(rng, 5, 4)}
    return nodes, constants, rng.integers(0, 40, (SAMPLES, 5)), [40, 4]


def half_precision(rng):
    nodes, constants, samples, shape = dense(rng)
    halves = {name: value.astype(np.float16) for name, value in constants.items()}
    return nodes, halves, samples.astype(np.float16), shape


MODELS = {
    make.__name__: make
    for make in (residual, transposed, one_dimensional, attention, dense, tied, half_precision)
}


def write_model(name, folder):
    """Returns the paths of the model and of its samples."""
    nodes, constants, samples, shape = MODELS[name](np.random.default_rng(0))
    types = {"f4": TensorProto.FLOAT, "f2": TensorProto.FLOAT16, "i8": TensorProto.INT64}
    given = types[samples.dtype.str[1:]]
    made = TensorProto.FLOAT16 if given == TensorProto.FLOAT16 else TensorProto.FLOAT
    inputs = {"x": (given, ["batch", *samples.shape[1:]])}
    model = save_model(
        folder / "m.onnx", nodes, inputs, {"y": (made, ["batch", *shape])}, constants
    )
    np.save(folder / "x.npy", samples)
    return model, folder / "x.npy"
