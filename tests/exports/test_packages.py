"""The QONNX and AIMET exports, run by the packages that they are for. See `make test-exports`."""

import itertools

import numpy as np
import onnx
import pytest
from aimet_onnx.quantsim import QuantizationSimModel, load_encodings_to_sim
from export_models import MODELS
from exported import (
    Search,
    activation_grids,
    before_softmax,
    export_checked,
    mean_nmse,
    points_of,
    run,
    spread,
    uniform,
)
from onnx.helper import make_graph, make_model, make_node
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.core.onnx_exec import execute_onnx
from qonnx.util.cleanup import cleanup_model
from support import CORPUS, bitfront, bitfront_json
from test_corpus import MODELS as TRAINED


def run_qonnx(path, samples):
    model = ModelWrapper(before_softmax(onnx.load(path)))
    model = cleanup_model(model)
    given, made = model.graph.input[0].name, model.graph.output[0].name
    samples = samples.astype(np.float32) if samples.dtype == np.float16 else samples
    return np.concatenate([execute_onnx(model, {given: one[None]})[made] for one in samples])


def run_aimet(path, samples):
    model = before_softmax(onnx.load(path))
    given = model.graph.input[0].name
    simulation = QuantizationSimModel(model, dummy_input={given: samples[:1]})
    load_encodings_to_sim(simulation, str(path.with_suffix(".encodings")), strict=False)
    return np.concatenate([simulation.session.run(None, {given: one[None]})[0] for one in samples])


RUNNERS = {"qonnx": run_qonnx, "aimet": run_aimet}
every_format = pytest.mark.parametrize("kind", RUNNERS)


def assert_reproduces(kind, model, folder, point, samples):
    data, path = folder.parent / "few.npy", folder.parent / "export.onnx"
    np.save(data, samples)
    expected = bitfront_json("eval", model, "--data", data, "--run", folder, "--point", point["id"])
    bitfront("export", folder, "--point", point["id"], "--format", kind, "-o", path)
    references = run(before_softmax(onnx.load(model)), samples)
    error = mean_nmse(references, [RUNNERS[kind](path, samples)])
    print(f"{kind}: error {error:.6g}, against {expected['error']:.6g} from eval")
    assert error == pytest.approx(expected["error"], rel=0.05), point


def assert_all_reproduce(kind, search, count=1):
    for point in spread(search.points, count):
        assert_reproduces(kind, search.model, search.folder, point, np.load(search.data)[:40])


@every_format
@pytest.mark.parametrize("name", MODELS)
def test_generated_models(tmp_path, kind, name):
    widths = ("--weight-bits", "2,3,5,32", "--activation-bits", "3,6,16,32")
    assert_all_reproduce(kind, uniform(tmp_path, name, 5, 6))
    search = Search(tmp_path, name, *widths, "--points", 2)
    search.points = [point for point in search.points if point["error"] > 1e-4]
    assert_all_reproduce(kind, search, 3)


@every_format
@pytest.mark.parametrize(
    "rule",
    [
        {"weights": {"symmetric": False}},
        {"weights": {"narrow": True}},
        {"weights": {"granularity": "tensor"}, "activations": {"symmetric": True}},
        {"weights": {"group_size": 16}},
    ],
    ids=["asymmetric", "narrow", "per_tensor", "groups"],
)
def test_styles(tmp_path, kind, rule):
    assert_all_reproduce(kind, uniform(tmp_path, "dense", 3, 5, rules=[rule]))


@pytest.mark.parametrize(
    ("kind", "target"), [*itertools.product(RUNNERS, ["tosa", "ethos-u55"]), ("qonnx", "imx500")]
)
def test_targets(tmp_path, kind, target):
    assert_all_reproduce(kind, Search(tmp_path, "residual", "--target", target, "--points", 1), 2)


def with_ties_rounded_up(model):
    """A QDQ model in which each activation gains a sliver of a step before it is rounded."""
    nodes, grids = [], activation_grids(model)
    for node in model.graph.node:
        if node.op_type == "QuantizeLinear":
            sliver, nudged = f"{node.name}:sliver", f"{node.name}:nudged"
            nodes.append(
                make_node("Constant", [], [sliver], value_float=grids[node.input[0]][0] / 2**14)
            )
            nodes.append(make_node("Add", [node.input[0], sliver], [nudged]))
            node.input[0] = nudged
        nodes.append(node)
    graph = make_graph(nodes, "g", model.graph.input, model.graph.output, model.graph.initializer)
    return make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)


def test_on_power_of_two_scales_aimet_differs_only_in_ties(tmp_path):
    search = Search(tmp_path, "residual", "--target", "imx500", "--points", 1)
    samples, path = np.load(search.data)[:40], tmp_path / "export.onnx"
    references = run(before_softmax(search.original), samples)
    for point in spread(search.points, 2):
        chosen = ("--point", point["id"], "--format", "aimet", "-o", path)
        assert "ties" in bitfront("export", search.folder, *chosen).stderr
        nudged = with_ties_rounded_up(before_softmax(export_checked(search.folder, point)))
        expected = mean_nmse(references, run(nudged, samples, optimised=False))
        assert mean_nmse(references, [run_aimet(path, samples)]) == pytest.approx(
            expected, rel=0.01
        )


@pytest.fixture(scope="session", params=["resnet20", "toycar_autoencoder", "mnist"])
def trained(request, tmp_path_factory):
    if not CORPUS.is_dir():
        pytest.skip("../shared/corpus is not here")
    model = TRAINED[request.param]
    folder = tmp_path_factory.mktemp(model.name) / "run"
    return model, model.search(folder, "--samples", 100, "--points", 2)


@every_format
def test_trained_models(trained, kind):
    model, folder = trained
    samples = np.ascontiguousarray(model.preprocess(np.load(CORPUS / model.test)[:100]))
    for point in spread(points_of(folder), 3):
        assert_reproduces(kind, model.path, folder, point, samples)
