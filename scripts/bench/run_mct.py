"""Quantizes ResNet-20 once with Sony's Model Compression Toolkit, on one thread.

Needs scripts/requirements-mct.txt. Prints what the run reached and what it cost, as JSON.
"""

import argparse
import contextlib
import functools
import json
import resource
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import model_compression_toolkit as mct
import numpy as np
import onnx
import torch
from mct_quantizers import QuantizationMethod
from model_compression_toolkit.target_platform_capabilities.schema import v2 as schema
from onnx import numpy_helper
from torch.nn import functional

Names = schema.OperatorSetNames

WEIGHT_BITS = (8, 6, 5, 4, 3, 2)
BATCH = 32
EPOCHS = 20


class ResNet20(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """The ONNX file's network, whose batch normalisation is folded already."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        graph = onnx.load(path).graph
        constants = {t.name: torch.tensor(numpy_helper.to_array(t)) for t in graph.initializer}
        self.layers = torch.nn.ModuleList()
        for node in graph.node:
            if node.op_type not in ("Conv", "Gemm"):
                continue
            weight, bias = (constants[name] for name in node.input[1:])
            outputs, inputs = weight.shape[:2]
            if node.op_type == "Conv":
                stride = next(a.ints[0] for a in node.attribute if a.name == "strides")
                layer = torch.nn.Conv2d(inputs, outputs, 3, stride, padding=1)
            else:
                layer = torch.nn.Linear(inputs, outputs)
            layer.load_state_dict({"weight": weight, "bias": bias})
            self.layers.append(layer)

    def forward(self, x: Any) -> Any:
        stem, *body, classifier = self.layers
        x = functional.relu(stem(x))
        for first, second in zip(body[::2], body[1::2], strict=True):
            y = second(functional.relu(first(x)))
            if added := (first.out_channels - first.in_channels) // 2:
                x = functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, added, added))
            x = functional.relu(y + x)
        return classifier(torch.flatten(functional.avg_pool2d(x, 8), 1))


def attribute(bits: int | None) -> Any:
    return schema.AttributeQuantizationConfig(
        weights_quantization_method=QuantizationMethod.SYMMETRIC,
        weights_n_bits=bits or 32,
        weights_per_channel_threshold=bits is not None,
        enable_weights_quantization=bits is not None,
    )


def operator(activation_bits: int, weight_bits: int | None = None) -> Any:
    weights = {"kernel_attr": attribute(weight_bits), "bias_attr": attribute(None)}
    return schema.OpQuantizationConfig(
        default_weight_attr_config=attribute(None),
        attr_weights_configs_mapping=weights if weight_bits else {},
        activation_quantization_method=QuantizationMethod.UNIFORM,
        activation_n_bits=activation_bits,
        supported_input_activation_n_bits=8,
        enable_activation_quantization=True,
        quantization_preserving=False,
        fixed_scale=None,
        fixed_zero_point=None,
        simd_size=32,
        signedness=schema.Signedness.AUTO,
    )


def capabilities(activation_bits: tuple[int, ...]) -> Any:
    """bitfront's own freedom, as far as MCT can state it. The first choice is the base."""

    def options(*choices: Any) -> Any:
        return schema.QuantizationConfigOptions(
            quantization_configurations=choices, base_config=choices[0]
        )

    default = options(operator(8))
    plain = options(*map(operator, activation_bits))
    weighted = options(*(operator(a, w) for w in WEIGHT_BITS for a in activation_bits))
    unquantized = default.clone_and_edit(enable_activation_quantization=False)
    preserving = unquantized.clone_and_edit(quantization_preserving=True)
    sets = {
        name: schema.OperatorsSet(name=name, qc_options=choices)
        for choices, names in (
            (weighted, (Names.CONV, Names.FULLY_CONNECTED)),
            (plain, (Names.ADD, Names.RELU)),
            (preserving, (Names.FLATTEN, Names.RESHAPE, Names.PAD, Names.GET_ITEM)),
            (unquantized, (Names.SIZE,)),
        )
        for name in names
    }
    return schema.TargetPlatformCapabilities(
        default_qco=default,
        operator_set=tuple(sets.values()),
        fusing_patterns=tuple(
            schema.Fusing(operator_groups=(sets[name], sets[Names.RELU]))
            for name in (Names.CONV, Names.FULLY_CONNECTED, Names.ADD)
        ),
        tpc_minor_version=1,
        tpc_patch_version=0,
        tpc_platform_type="generic",
        add_metadata=False,
    )


def quantize(
    model: ResNet20, batches: Callable[[], Iterator[Any]], args: argparse.Namespace
) -> Any:
    if args.bops:
        budget = mct.core.ResourceUtilization(bops=args.bops)
    else:
        weights = sum(layer.weight.numel() for layer in model.layers)
        budget = mct.core.ResourceUtilization(weights_memory=weights * args.bits / 8)
    search = mct.core.MixedPrecisionQuantizationConfig(num_of_images=args.images)
    common = {
        "target_resource_utilization": budget,
        "core_config": mct.core.CoreConfig(mixed_precision_config=search),
        "target_platform_capabilities": capabilities((8, 6, 4) if args.bops else (8,)),
    }
    if not args.gradient:
        return mct.ptq.pytorch_post_training_quantization(model, batches, **common)
    training = mct.gptq.get_pytorch_gptq_config(EPOCHS, use_hessian_sample_attention=False)
    return mct.gptq.pytorch_gradient_post_training_quantization(
        model, batches, gptq_config=training, **common
    )


def spell_quantizer(g: Any, x: Any, scale: Any, zero: Any, low: Any, high: Any) -> Any:
    """PyTorch's own translation of a fake quantizer refuses widths below 7 bits."""
    scale, zero, low, high = (
        g.op("Cast", value, to_i=onnx.TensorProto.FLOAT) for value in (scale, zero, low, high)
    )
    codes = g.op("Clip", g.op("Add", g.op("Round", g.op("Div", x, scale)), zero), low, high)
    return g.op("Mul", g.op("Sub", codes, zero), scale)


def export(model: Any, batches: Callable[[], Iterator[Any]], path: Path) -> None:
    opset = 17
    torch.onnx.register_custom_op_symbolic(
        "aten::fake_quantize_per_tensor_affine", spell_quantizer, opset
    )
    # MCT is written for the exporter that was PyTorch's default before 2.9.
    with mock.patch("torch.onnx.export", functools.partial(torch.onnx.export, dynamo=False)):
        mct.exporter.pytorch_export_model(
            model,
            str(path),
            batches,
            quantization_format=mct.exporter.QuantizationFormat.FAKELY_QUANT,
            onnx_opset_version=opset,
        )


def cpu_seconds() -> float:
    """With the children's, since the ILP solver is one."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("samples", type=Path, help="an .npy of preprocessed images")
    budget = parser.add_mutually_exclusive_group(required=True)
    budget.add_argument("--bits", type=float, help="the budget as a mean width of the weights")
    budget.add_argument("--bops", type=int)
    parser.add_argument("--images", type=int, default=256, help="for the sensitivities")
    parser.add_argument("--gradient", action="store_true")
    parser.add_argument("--export", type=Path)
    args = parser.parse_args()

    torch.set_num_threads(1)
    torch.manual_seed(0)
    np.random.seed(0)
    samples = np.load(args.samples)

    def batches() -> Iterator[Any]:
        return ([samples[i : i + BATCH]] for i in range(0, len(samples), BATCH))

    model = ResNet20(args.model).eval()
    with contextlib.redirect_stdout(sys.stderr):
        start = cpu_seconds()
        quantized, details = quantize(model, batches, args)
        reached = details.final_resource_utilization
        result = {
            "version": mct.__version__,
            "cpu": cpu_seconds() - start,
            "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6,
            "reached": float(reached.bops if args.bops else reached.weights_memory),
        }
        if args.export:
            with torch.no_grad():
                result["logits"] = quantized.eval()(torch.tensor(samples[:BATCH])).tolist()
            export(quantized, batches, args.export)
    print(json.dumps(result))


if __name__ == "__main__":
    main()
