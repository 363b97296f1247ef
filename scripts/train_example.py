"""Trains the demo's small CNN on Fashion-MNIST and writes it, with sample images, to examples/.

Fashion-MNIST is by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando Research (MIT licence).
The files are those of Debian's dataset-fashion-mnist.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]

SIDE, CLASSES = 28, 10
BATCH, PEAK_RATE = 64, 4e-3
EXAMPLE_IMAGES = 500


class Dense:
    """x @ weight + bias, with Adam's state."""

    def __init__(self, inputs: int, outputs: int, rng: np.random.Generator) -> None:
        weight = rng.normal(0, np.sqrt(1 / inputs), (inputs, outputs))
        self.parameters = [weight.astype(np.float32), np.zeros(outputs, np.float32)]
        self.moments = [(np.zeros_like(p), np.zeros_like(p)) for p in self.parameters]

    def forward(self, x: Floats) -> Floats:
        self.input = x
        y: Floats = x @ self.parameters[0] + self.parameters[1]
        return y

    def backward(self, gradient: Floats, rate: float) -> Floats:
        """Takes one step, and returns the gradient of the input."""
        onward: Floats = gradient @ self.parameters[0].T
        slopes = [self.input.T @ gradient, gradient.sum(axis=0)]
        for value, slope, (mean, square) in zip(self.parameters, slopes, self.moments, strict=True):
            mean += 0.1 * (slope - mean)
            square += 0.01 * (slope * slope - square)
            value -= rate * mean / (np.sqrt(square) + 1e-8)
        return onward


class Conv:
    """A padded 3x3 convolution and a ReLU on NHWC data, with an optional shortcut between them."""

    def __init__(self, inputs: int, outputs: int, stride: int, rng: np.random.Generator) -> None:
        self.dense = Dense(9 * inputs, outputs, rng)
        self.stride = stride

    def forward(self, x: Floats, shortcut: Floats | float = 0.0) -> Floats:
        padded = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
        self.padded_shape = padded.shape
        windows = sliding_window_view(padded, (3, 3), (1, 2))[:, :: self.stride, :: self.stride]
        patches = windows.transpose(0, 1, 2, 4, 5, 3).reshape(-1, 9 * x.shape[3])
        y = self.dense.forward(patches).reshape(*windows.shape[:3], -1) + shortcut
        self.active = y > 0
        activated: Floats = y * self.active
        return activated

    def backward(self, gradient: Floats, rate: float) -> Floats:
        count, height, width, channels = gradient.shape
        patches = self.dense.backward((gradient * self.active).reshape(-1, channels), rate)
        windows = patches.reshape(count, height, width, 3, 3, -1)
        padded = np.zeros(self.padded_shape, np.float32)
        for row, column in np.ndindex(3, 3):
            reached = padded[:, row :: self.stride, column :: self.stride][:, :height, :width]
            reached += windows[:, :, :, row, column]
        return padded[:, 1:-1, 1:-1]


class Network:
    def __init__(self, rng: np.random.Generator) -> None:
        self.stem = Conv(1, 16, 2, rng)
        self.down1 = Conv(16, 32, 2, rng)
        self.block1 = Conv(32, 32, 1, rng)
        self.block2 = Conv(32, 32, 1, rng)
        self.down2 = Conv(32, 64, 2, rng)
        self.classifier = Dense(4 * 4 * 64, CLASSES, rng)

    def forward(self, images: Bytes) -> Floats:
        x = self.down1.forward(self.stem.forward((images[..., None] / 255).astype(np.float32)))
        x = self.down2.forward(self.block2.forward(self.block1.forward(x), shortcut=x))
        return self.classifier.forward(x.reshape(len(x), -1))

    def backward(self, gradient: Floats, rate: float) -> None:
        gradient = self.classifier.backward(gradient, rate).reshape(self.down2.active.shape)
        gradient = self.down2.backward(gradient, rate)
        through_block = self.block1.backward(self.block2.backward(gradient, rate), rate)
        gradient = self.down1.backward(through_block + gradient * self.block2.active, rate)
        self.stem.backward(gradient, rate)


def train(images: Bytes, labels: Bytes, epochs: int, rng: np.random.Generator) -> Network:
    network = Network(rng)
    order = np.concatenate([rng.permutation(len(images)) for _ in range(epochs)])
    for start in range(0, len(order), BATCH):
        chosen = order[start : start + BATCH]
        logits = network.forward(images[chosen])
        gradient = np.exp(logits - logits.max(axis=1, keepdims=True))
        gradient /= gradient.sum(axis=1, keepdims=True)
        gradient[np.arange(len(chosen)), labels[chosen]] -= 1
        rate = float(np.interp(start / len(order), [0, 0.1, 1], [0, PEAK_RATE, 0]))
        network.backward(gradient / len(chosen), rate)
    return network


def to_onnx(network: Network) -> onnx.ModelProto:
    nodes: list[onnx.NodeProto] = []
    constants: list[onnx.TensorProto] = []

    def store(name: str, weight: Floats, bias: Floats) -> list[str]:
        constants.append(numpy_helper.from_array(weight, f"{name}.weight"))
        constants.append(numpy_helper.from_array(bias, f"{name}.bias"))
        return [constant.name for constant in constants[-2:]]

    def conv(name: str, x: str, shortcut: str | None = None) -> str:
        layer: Conv = getattr(network, name)
        weight, bias = layer.dense.parameters
        kernel = weight.reshape(3, 3, -1, len(bias)).transpose(3, 2, 0, 1)
        inputs, y = [x, *store(name, kernel, bias)], f"{name}.conv"
        strides = [layer.stride] * 2
        nodes.append(helper.make_node("Conv", inputs, [y], name, pads=[1] * 4, strides=strides))
        if shortcut:
            nodes.append(helper.make_node("Add", [y, shortcut], [f"{name}.sum"], f"{name}.add"))
            y = f"{name}.sum"
        nodes.append(helper.make_node("Relu", [y], [f"{name}.out"], f"{name}.relu"))
        return f"{name}.out"

    x = conv("down1", conv("stem", "image"))
    x = conv("down2", conv("block2", conv("block1", x), shortcut=x))
    weight, bias = network.classifier.parameters
    weight = weight.reshape(4, 4, -1, CLASSES).transpose(3, 2, 0, 1).reshape(CLASSES, -1)
    nodes.append(helper.make_node("Flatten", [x], ["features"], "flatten"))
    inputs = ["features", *store("classifier", weight, bias)]
    nodes.append(helper.make_node("Gemm", inputs, ["logits"], "classifier", transB=1))

    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", 1, SIDE, SIDE])
    logits = helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["batch", CLASSES])
    graph = helper.make_graph(nodes, "fashion", [image], [logits], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.checker.check_model(model, full_check=True)
    return model


def load(folder: Path, split: str) -> tuple[Bytes, Bytes]:
    def read(name: str, header: int) -> Bytes:
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header)

    images = read(f"{split}-images-idx3-ubyte.gz", 16).reshape(-1, SIDE, SIDE)
    return images, read(f"{split}-labels-idx1-ubyte.gz", 8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--output", type=Path, default="examples")
    parser.add_argument("--epochs", type=int, default=5)
    arguments = parser.parse_args()

    network = train(*load(arguments.dataset, "train"), arguments.epochs, np.random.default_rng(0))
    images, labels = load(arguments.dataset, "t10k")
    logits = np.concatenate([network.forward(part) for part in np.array_split(images, 100)])
    print(f"top-1 on the {len(labels)} test images: {np.mean(logits.argmax(axis=1) == labels):.2%}")
    onnx.save(to_onnx(network), arguments.output / "fashion.onnx")
    np.save(arguments.output / "images.npy", images[:EXAMPLE_IMAGES])
    np.save(arguments.output / "labels.npy", labels[:EXAMPLE_IMAGES].astype(np.int64))


if __name__ == "__main__":
    main()
