"""The QONNX and AIMET exports, run by the packages that they are for. See `make test-exports`."""

import numpy as np
import onnx
import pytest
from aimet_onnx.quantsim import QuantizationSimModel, load_encodings_to_sim
from export_models import MODELS
from exported import Search, before_softmax, mean_nmse, points_of, run, spread, uniform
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
