"""Model files as people bring them: what they compute, what is folded, and what is refused."""

import os
import resource

import numpy as np
import onnx
import pytest
from model_cases import CASES, DENSE, TAILS, Case, ints, samples
from onnx import TensorProto, helper
from support import bitfront, bitfront_json, nmse, session

FLOAT = ["--weight-bits", "32", "--activation-bits", "32"]
EIGHT_BITS = ["--weight-bits", "8", "--activation-bits", "8"]


def save(folder, model, count=40):
    onnx.save(model, folder / "model.onnx")
    feed = samples(model, count)
    np.savez(folder / "data.npz", **feed)
    return feed


def evaluate(folder, *options):
    arguments = ["--data", folder / "data.npz", "--outputs", folder / "out.npz", *options]
    done = bitfront("eval", folder / "model.onnx", *arguments)
    return dict(np.load(folder / "out.npz")), done.stderr


def export(folder, widths):
    run, path = folder / f"run{widths[1]}", folder / f"export{widths[1]}.onnx"
    # With nothing held out, no sample lies beyond the calibrated ranges.
    data = ["--data", folder / "data.npz", "--validate", folder / "data.npz"]
    options = [*data, "-o", run, "--no-refit", "--threads", 1]
    bitfront("search", folder / "model.onnx", *options, *widths)
    bitfront("export", run, "-o", path)
    onnx.checker.check_model(path, full_check=True)
    return onnx.load(path)


def run(model, feed, optimised=False):
    names = [output.name for output in model.graph.output]
    return dict(zip(names, session(model, optimised).run(None, feed), strict=True))


def assert_close(actual, expected, tolerance=1e-5):
    for name, truth in expected.items():
        margin = tolerance * float(np.abs(truth).max())
        np.testing.assert_allclose(actual[name], truth, rtol=0, atol=margin, err_msg=name)


def assert_same_boundary(exported, model):
    assert exported.graph.input == model.graph.input
    assert exported.graph.output == model.graph.output


@pytest.mark.parametrize("name", CASES)
def test_meaning_is_kept(name, tmp_path):
    case = CASES[name]
    model = case.model()
    feed = save(tmp_path, model)
    expected = run(model, feed)
    assert_close(evaluate(tmp_path)[0], expected, case.tolerance)

    plain = export(tmp_path, FLOAT)
    assert_same_boundary(plain, model)
    assert plain.opset_import[0].version == max(case.opset, 21)
    if case.operators:
        assert " ".join(node.op_type for node in plain.graph.node) == case.operators
    other_sizes = samples(model, 3, length=1)
    assert_close(run(plain, other_sizes), run(model, other_sizes), case.tolerance)

    quantized = export(tmp_path, EIGHT_BITS)
    assert_same_boundary(quantized, model)
    (point,) = bitfront_json("show", tmp_path / "run8")["points"]
    said, _ = evaluate(tmp_path, "--run", tmp_path / "run8", "--point", point["id"])
    for output, actual in run(quantized, feed).items():
        assert nmse(said[output], actual) < 0.05 * nmse(expected[output], actual)
    for output, actual in run(quantized, feed, optimised=True).items():
        assert nmse(expected[output], actual) < 0.01


@pytest.mark.parametrize("name", ["shared_weight_with_alpha", "weight_transposed_twice"])
def test_a_shared_weight_counts_once(name, tmp_path):
    save(tmp_path, CASES[name].model())
    assert bitfront_json("inspect", tmp_path / "model.onnx")["weights_memory"] == 20


def test_equal_weights_stay_separate(tmp_path):
    same = np.eye(5, dtype=np.float32)
    case = Case(17, DENSE, "h = MatMul(x, w) y = MatMul(h, v)", {"w": same, "v": same})
    save(tmp_path, case.model())
    assert bitfront_json("inspect", tmp_path / "model.onnx")["weights_memory"] == 50


@pytest.mark.parametrize("name", TAILS)
def test_a_tail_is_cut_for_the_search_and_kept_in_the_export(name, tmp_path):
    case, measured = TAILS[name]
    model = case.model()
    feed = {key: rows[:1] for key, rows in save(tmp_path, model).items()}
    outputs, messages = evaluate(tmp_path)
    assert list(outputs) == measured
    assert "tail" in messages and all(f"'{value}'" in messages for value in measured)

    assert_close(run(export(tmp_path, FLOAT), feed), run(model, feed))
    quantized = export(tmp_path, EIGHT_BITS)
    assert_same_boundary(quantized, model)
    assert_close(run(quantized, feed, optimised=True), run(model, feed), 0.05)


def dense_model():
    return Case(17, DENSE, "y = Gemm(x, w, b)", {"w": [5, 4], "b": [4]}).model()


def test_quirks_of_older_exporters(tmp_path):
    model = Case(17, DENSE, "h = Gemm(x, w) y = Relu(h)", {"w": [5, 4]}).model()
    feed = save(tmp_path, model)
    expected = run(model, feed)
    graph = model.graph
    graph.input[0].type.tensor_type.shape.dim[0].dim_value = -1
    graph.input.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, [5, 4]))
    graph.value_info.append(helper.make_tensor_value_info("h", TensorProto.FLOAT, [1, 4]))
    graph.node.reverse()
    graph.node[0].name = graph.node[1].name = "same"
    graph.node[0].domain = "ai.onnx"
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 2))
    helper.set_model_props(model, {"names": "{0: 'cat'}"})
    onnx.save(model, tmp_path / "model.onnx")

    assert_close(evaluate(tmp_path)[0], expected)
    plain = export(tmp_path, FLOAT)
    assert_close(run(plain, feed), expected)
    assert model.metadata_props[0] in plain.metadata_props
    assert [given.name for given in plain.graph.input] == ["x"]


def limit_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))


def refusal(folder, model):
    path = folder / "model.onnx"
    if model is not None:
        path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    done = bitfront("inspect", path, status=2, preexec_fn=limit_memory)
    assert str(path) in done.stderr and len(done.stderr.splitlines()) == 1
    return done.stderr


def with_external_weight(folder, **entries):
    """Writes the weight to data/w.bin, and lets `entries` change what the model says of it."""
    model = dense_model()
    weight = model.graph.initializer[0]
    (folder / "data").mkdir(parents=True)
    (folder / "data" / "w.bin").write_bytes(bytes(16) + weight.raw_data)
    weight.ClearField("raw_data")
    weight.data_location = TensorProto.EXTERNAL
    for key, value in ({"location": "data/w.bin", "offset": "16"} | entries).items():
        weight.external_data.add(key=key, value=value)
    return model


def test_external_data_is_read_and_embedded(tmp_path):
    feed = save(tmp_path, dense_model())
    (tmp_path / "model.onnx").write_bytes(with_external_weight(tmp_path).SerializeToString())
    plain = export(tmp_path, FLOAT)
    assert not any(tensor.external_data for tensor in plain.graph.initializer)
    assert_close(run(plain, feed), run(dense_model(), feed))


def test_external_data_in_a_cache_of_links(tmp_path):
    model = with_external_weight(tmp_path, location="model.data")
    (tmp_path / "data" / "graph").write_bytes(model.SerializeToString())
    folder = tmp_path / "snapshot"
    folder.mkdir()
    (folder / "model.onnx").symlink_to("../data/graph")
    (folder / "model.data").symlink_to("../data/w.bin")
    assert bitfront_json("inspect", folder / "model.onnx")["weights_memory"] == 20


@pytest.mark.parametrize("location", ["../inner.bin", "data/../../inner.bin", "link", "absolute"])
def test_external_data_stays_inside_the_folder(location, tmp_path):
    outside, folder = tmp_path / "inner.bin", tmp_path / "inner"
    outside.write_bytes(bytes(1000))
    model = with_external_weight(
        folder, location=str(outside) if location == "absolute" else location
    )
    (folder / "link").symlink_to(outside)
    assert "inside the model's folder" in refusal(folder, model)


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"location": "gone.bin"}, "'gone.bin': No such file"),
        ({"location": "pipe"}, "not a regular file"),
        ({"offset": "17"}, "truncated"),
        ({"offset": "-1"}, "offset '-1'"),
        ({"length": "79"}, "needs 80"),
    ],
)
def test_damaged_external_data(entries, cause, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    message = refusal(tmp_path, with_external_weight(tmp_path, **entries))
    assert cause in message and "'w'" in message


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (dense_model().SerializeToString()[:100], "truncated"),
        (b"<!DOCTYPE html><html></html>", "not an ONNX model"),
        (b"PK\3\4" + bytes(100), "checkpoint"),
        (b"version 1\noid sha256:00\nsize 12\n", "git lfs pull"),
    ],
    ids=["missing", "empty", "truncated", "page", "checkpoint", "pointer"],
)
def test_files_that_are_no_model(content, cause, tmp_path):
    assert cause in refusal(tmp_path, content)


REFUSED = {
    "unsupported": (
        "h = MatMul(x, w) a = Det(h) b = Det(a) c = acme.Magic(b) y = Relu(c)",
        ["Det (nodes 'Det_a', 'Det_b')", "acme.Magic (node 'Magic_c')"],
    ),
    "selection_between_layers": (
        "h = MatMul(x, w) a = NonZero(h) c = Cast <to = 1> (a) y = MatMul(c, w)",
        ["NonZero"],
    ),
    "selection_before_any_layer": ("y = NonZero(x)", ["NonZero"]),
    "quantized": (
        "q = QuantizeLinear(x, s) d = DequantizeLinear(q, s) y = MatMul(d, w)",
        ["already quantized", "QuantizeLinear"],
    ),
    "quantized_dynamically": ("q, k, z = DynamicQuantizeLinear(x) y = Relu(k)", ["already"]),
    "shapes_disagree": ("h = MatMul(x, w) y = MatMul(h, w)", ["MatMul_y"]),
    "cycle": ("h = Add(x, y) y = Relu(h)", ["cycle"]),
    "undefined_value": ("y = Add(x, ghost)", ["'ghost'"]),
    "defined_twice": ("y = Relu(x) y = Tanh(x)", ["'y' is defined twice"]),
    "huge_value": ("f = ConstantOfShape(huge) y = Add(x, f)", ["ConstantOfShape_f"]),
}


@pytest.mark.parametrize("name", REFUSED)
def test_graphs_that_are_refused(name, tmp_path):
    body, causes = REFUSED[name]
    weights = {"w": [5, 4], "s": np.float32(1), "huge": ints(1 << 20, 1 << 20, 1)}
    message = refusal(tmp_path, Case(17, DENSE, body, weights).model())
    assert all(cause in message for cause in causes), message


@pytest.mark.parametrize("opset", [6, 99])
def test_opsets_out_of_range(opset, tmp_path):
    assert f"opset {opset}" in refusal(tmp_path, Case(opset, DENSE, "y = Relu(x)").model())


def field(number, payload):
    """A length-delimited field of a protocol buffer."""
    header, length = bytearray([number << 3 | 2]), len(payload)
    while length > 127:
        header.append(length & 127 | 128)
        length >>= 7
    return bytes(header) + bytes([length]) + payload


def with_graph(graph):
    return field(7, graph) + field(8, helper.make_opsetid("", 17).SerializeToString())


@pytest.mark.parametrize("depth", [40, 5000])
def test_limit_on_nesting(depth, tmp_path):
    graph = b""
    for _ in range(depth):
        graph = field(1, field(4, b"If") + field(5, field(6, graph)))
    assert "limit of 32" in refusal(tmp_path, with_graph(graph))


@pytest.mark.parametrize("count", [250_001, 5_000_000])
def test_limit_on_nodes(count, tmp_path):
    assert "250000" in refusal(tmp_path, with_graph(field(1, field(4, b"N")) * count))


def test_limit_on_nodes_counts_function_calls(tmp_path):
    header = '<domain: "local", opset_import: ["": 17, "local": 1]>'
    functions = f"{header} F0 (a) => (c) {{ c = Relu(a) }}" + "".join(
        f"{header} F{i + 1} (a) => (c) {{ b = local.F{i}(a) c = local.F{i}(b) }}" for i in range(30)
    )
    model = Case(17, DENSE, "y = local.F30(x)", functions=functions).model()
    assert "250000" in refusal(tmp_path, model)


@pytest.mark.parametrize(
    ("dims", "cause"),
    [([1 << 20, 1 << 20], "limit"), ([1] * 9, "limit of 8"), ([1 << 28], "does not match")],
)
def test_limits_on_tensors(dims, cause, tmp_path):
    model = dense_model()
    model.graph.initializer[0].dims[:] = dims
    assert cause in refusal(tmp_path, model)


def test_limit_on_file_size(tmp_path):
    with open(tmp_path / "model.onnx", "wb") as file:
        file.truncate(1 << 31)
    assert "limit" in refusal(tmp_path, None)
