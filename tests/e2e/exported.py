"""Running exports in ONNX Runtime, and measuring their error without bitfront's help."""

import json

import numpy as np
import onnx
import onnxruntime as ort
from export_models import write_model
from support import SATURATES, bitfront, nmse


def stock_session(model, optimised=True, saved=None):
    """A session with no option that changes results, except the one old processors need."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    if SATURATES:
        options.add_session_config_entry("session.x64quantprecision", "1")
    if not optimised:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    if saved:
        options.optimized_model_filepath = str(saved)
    return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def before_softmax(model):
    """A copy whose outputs are what nmse compares: a final Softmax's input, else themselves."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    producers = {name: node for node in copy.graph.node for name in node.output}
    for output in copy.graph.output:
        node = producers[output.name]
        if node.op_type == "Softmax":
            output.name = node.input[0]
            for described in [v for v in copy.graph.value_info if v.name == output.name]:
                copy.graph.value_info.remove(described)
    return copy


def run(model, samples, optimised=True):
    """Every output for an array of samples, in batches that the model's one input allows."""
    session = stock_session(model, optimised)
    (declared,) = session.get_inputs()
    batch = declared.shape[0] if isinstance(declared.shape[0], int) else 25
    parts = [
        session.run(None, {declared.name: samples[first : first + batch]})
        for first in range(0, len(samples), batch)
    ]
    return [np.concatenate(pieces) for pieces in zip(*parts, strict=True)]


def mean_nmse(references, outputs):
    return float(np.mean([nmse(*pair) for pair in zip(references, outputs, strict=True)]))


def points_of(folder):
    return json.loads((folder / "frontier.json").read_text())["points"]


def spread(items, count):
    """At most `count` of the items, evenly spaced, with both ends."""
    chosen = np.unique(np.linspace(0, len(items) - 1, count).round().astype(int))
    return [items[index] for index in chosen]


def export_checked(folder, point):
    """Exports a point as QDQ, and returns the model once it has passed the full check."""
    path = folder.parent / f"{folder.name}-{point['id']}.onnx"
    bitfront("export", folder, "--point", point["id"], "-o", path)
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    return model


class Search:
    """A finished search of one of the generated models."""

    def __init__(self, folder, name, *options, rules=None):
        self.model, self.data = write_model(name, folder)
        self.folder = folder / "run"
        if rules:
            (folder / "config.json").write_text(json.dumps({"rules": rules}))
            options += ("--config", folder / "config.json")
        bitfront(
            "search", self.model, "--data", self.data, "-o", self.folder, "--threads", 1, *options
        )
        self.points = points_of(self.folder)
        self.original = onnx.load(self.model)


def uniform(folder, name, weight_bits, activation_bits, rules=None):
    widths = ("--weight-bits", weight_bits, "--activation-bits", activation_bits)
    search = Search(folder, name, *widths, "--no-refit", rules=rules)
    assert len(search.points) == 1
    return search
