"""Accumulator widths and clamps, against the brevitas package."""

import itertools

import brevitas.nn as qnn
import numpy as np
import pytest
import torch
from brevitas.core.bit_width import MsbClampBitWidth
from exported import Search
from onnx.helper import make_node
from support import bitfront_json, save_model

# The ONNX operator with its attributes, the input's shape, and the layer with its arguments.
LAYERS = {
    "conv": ("Conv", {}, (1, 512, 3, 3), qnn.QuantConv2d, (512, 4, 3)),
    "pointwise": ("Conv", {}, (1, 5, 3, 3), qnn.QuantConv2d, (5, 4, 1)),
    "grouped": ("Conv", {"group": 3}, (1, 12, 5, 5), qnn.QuantConv2d, (12, 6, (3, 2), 1, 0, 1, 3)),
    "depthwise": ("Conv", {"group": 8}, (1, 8, 5, 5), qnn.QuantConv2d, (8, 8, 3, 1, 0, 1, 8)),
    "conv1d": ("Conv", {}, (1, 7, 9), qnn.QuantConv1d, (7, 4, 5)),
    "linear": ("Gemm", {"transB": 1}, (1, 100), qnn.QuantLinear, (100, 4)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_the_worst_case_is_the_width_of_brevitas_outputs(tmp_path, name):
    op, attributes, shape, kind, arguments = LAYERS[name]
    for weight_bits, input_bits in itertools.product((2, 3, 4, 5, 8), (2, 3, 6, 8, 16)):
        layer = kind(*arguments, bias=False, weight_bit_width=weight_bits, return_quant_tensor=True)
        quantize = qnn.QuantIdentity(bit_width=input_bits, return_quant_tensor=True)
        output = layer(quantize(torch.randn(shape)))
        nodes = [make_node(op, ["x", "w"], ["y"], **attributes)]
        values = {"x": list(shape)}, {"y": list(output.shape)}, {"w": layer.weight.detach().numpy()}
        model = save_model(tmp_path / "m.onnx", nodes, *values)
        (row,) = bitfront_json("inspect", model, "--bits", f"W{weight_bits}A{input_bits}")["layers"]
        assert row["worst_accumulator_bits"] == output.bit_width, (weight_bits, input_bits)


@pytest.mark.parametrize("removed", [4, 12, 20])
def test_a_clamp_is_brevitas_msb_clamp(tmp_path, removed):
    clamp = {"clamp": {"removed": removed, "min": 3, "max": 8}}
    rules = [{"name": "dense1", "activations": {"bits": clamp}}]
    search = Search(tmp_path, "dense", "--no-refit", "--samples", 50, rules=rules)
    reference = MsbClampBitWidth(lambda: torch.tensor(float(removed)), 3, 8)
    for point in search.points:
        first = bitfront_json("show", search.folder, "--point", point["id"])["layers"][0]
        expected = reference(torch.tensor(np.float32(first["worst_accumulator_bits"])))
        assert point["activations"]["r1"] == expected
