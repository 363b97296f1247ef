"""Whatever runs on an OpenCL device, and however that fails, the results are the CPU's."""

import json
import os
import re
import signal
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from export_models import normal, write_model
from onnx.helper import make_node as node
from small_runs import frontier, search
from support import ROOT, WORKER, bitfront, bitfront_json, run_program, save_model

pytest_plugins = ["clusters"]

DEVICE = os.environ.get("BITFRONT_TEST_DEVICE", "opencl:0")
QUICK = ["--samples", "24", "--points", "1", "--weight-bits", "3,8", "--no-enumeration"]
# Columns come in sixteens, so packing adds nothing to these weights.
SHAPES = {
    "stem": (16, 3, 3, 3),
    "plain": (16, 16, 3, 3),
    "depthwise": (16, 1, 3, 3),
    "grouped": (32, 8, 3, 3),
    "dense": (288, 80),
}


def config(folder, **resources):
    path = folder / "config.json"
    path.write_text(json.dumps({"resourceManagement": resources}))
    return ["--config", path]


def usage(done, handed_back=False):
    """What the device says that it did: kernels, and bytes."""
    assert ("with the same results" in done.stderr) == handed_back
    line = re.search(rf"{DEVICE} (ran \d.*)", done.stderr)[1]
    kernels, *sizes = map(float, re.findall(r"[\d.]+", line))
    peak, floats, kept = (1e6 * size for size in sizes)
    return SimpleNamespace(kernels=kernels, peak=peak, floats=floats, kept=kept)


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    """A model with each step that has a device form, and its search on the CPU."""
    folder = tmp_path_factory.mktemp("device")
    rng = np.random.default_rng(0)
    same = {"pads": [1] * 4}
    nodes = [
        node("Conv", ["x", "stem", "bias"], ["a"], "stem", **same),
        node("Relu", ["a"], ["b"]),
        node("MaxPool", ["b"], ["c"], kernel_shape=[3, 3], strides=[2, 2], **same),
        node("Conv", ["c", "plain"], ["d"], "plain", **same),
        node("Add", ["d", "c"], ["e"]),
        node("Relu", ["e"], ["f"]),
        node("Conv", ["f", "depthwise", "bias"], ["g"], "depthwise", group=16, **same),
        node("Tanh", ["g"], ["h"]),
        node("Conv", ["h", "grouped"], ["i"], "grouped", group=2, strides=[2, 2], **same),
        node("Flatten", ["i"], ["j"]),
        node("MatMul", ["j", "dense"], ["y"], "dense"),
    ]
    constants = {name: normal(rng, *shape) for name, shape in (SHAPES | {"bias": [16]}).items()}
    shapes = {"x": ["n", 3, 12, 12]}, {"y": ["n", 80]}
    model = save_model(folder / "model.onnx", nodes, *shapes, constants)
    np.save(folder / "data.npy", normal(rng, 24, 3, 12, 12, scale=1))
    found = SimpleNamespace(model=model, data=folder / "data.npy", run=folder / "cpu")
    search(found, found.run, *QUICK)
    return found


def same_frontier(a, b):
    return (a / "frontier.json").read_bytes() == (b / "frontier.json").read_bytes()


def on_device(case, folder, *options, **keywords):
    done = search(case, folder / "run", *QUICK, "--device", DEVICE, *options, **keywords)
    assert same_frontier(case.run, folder / "run")
    return done


def outputs(case, folder, *options, **keywords):
    path = folder / "outputs.npz"
    words = [case.model, "--data", case.data, "--samples", "24", "--outputs", path]
    done = bitfront("eval", *words, *options, **keywords)
    return (np.load(path)["y"].tobytes(), done.stdout), done


def test_devices_are_listed():
    listed = {device["id"]: device for device in bitfront_json("devices")["devices"]}
    assert listed[DEVICE]["name"] and listed[DEVICE]["platform"]
    assert listed[DEVICE]["name"] in bitfront("devices").stdout
    assert "OpenCL" not in run_program("ldd", WORKER)


def test_without_a_driver(case, tmp_path):
    bare = {"env": os.environ | {"OCL_ICD_VENDORS": str(tmp_path)}}
    assert json.loads(bitfront("devices", "--json", **bare).stdout) == {"devices": []}
    assert bitfront("devices", **bare).stdout == ""
    refused = search(case, tmp_path / "run", "--device", "opencl:0", status=2, **bare)
    assert "install" in refused.stderr and not (tmp_path / "run").exists()
    assert "found no GPU" in outputs(case, tmp_path, "--device", "auto", **bare)[1].stderr


@pytest.mark.parametrize(
    "name", ["gpu", "opencl", "opencl:", "opencl:-1", "opencl:0x", "opencl:99"]
)
def test_a_wrong_name_is_refused(case, name):
    words = [case.model, "--data", case.data, "--device", name]
    assert "'bitfront devices'" in bitfront("eval", *words, status=2).stderr


def test_auto_takes_only_a_gpu(case, tmp_path):
    kinds = {device["type"] for device in bitfront_json("devices")["devices"]}
    said = outputs(case, tmp_path, "--device", "auto")[1].stderr
    assert ("using opencl" in said) == ("gpu" in kinds)


def test_searches_and_what_their_settings_do(case, tmp_path_factory):
    def used(*options, **resources):
        folder = tmp_path_factory.mktemp("settings")
        done = on_device(case, folder, *config(folder, **resources), *options)
        assert "CPU" not in done.stderr and "KeepFloat" not in done.stderr
        return usage(done)

    moved = used(weightMemory={"method": "MoveFloat"}, useGPUOnlyForCalibration=True)
    kept = used("--threads", "2", weightMemory={"method": 3}, useGPUOnlyForCalibration=False)
    weights = sum(4 * np.prod(shape) for shape in SHAPES.values())
    assert moved.floats == kept.floats == kept.kept == pytest.approx(weights, abs=1000)
    assert moved.kept == 0
    assert kept.kernels > moved.kernels > 100


@pytest.mark.parametrize("units", ["1", "64"])
def test_each_size_of_tile(case, tmp_path, units):
    """The more units a device has, the smaller the tiles of its products."""
    options = config(tmp_path, useGPUOnlyForCalibration=False)
    env = os.environ | {"POCL_MAX_PTHREAD_COUNT": units}
    assert usage(on_device(case, tmp_path, *options, env=env)).kernels > 100


def test_float16_halves_the_weights_there(case, tmp_path):
    options = [*QUICK, *config(tmp_path, weightDtype="float16", weightMemory={"method": 3})]
    search(case, tmp_path / "cpu", *options)
    used = usage(search(case, tmp_path / "run", *options, "--device", DEVICE))
    assert same_frontier(tmp_path / "cpu", tmp_path / "run")
    weights = sum(2 * np.prod(shape) for shape in SHAPES.values())
    assert used.floats == used.kept == pytest.approx(weights, abs=1000)


@pytest.mark.parametrize("bits", ["8", "16", "32"])
def test_each_kind_of_activation(case, tmp_path, bits):
    run = ["--run", tmp_path / "run"]
    widths = ["--weight-bits", "4", "--activation-bits", bits, "--no-refit"]
    search(case, tmp_path / "run", *QUICK, *widths)
    got, done = outputs(case, tmp_path, *run, "--device", DEVICE, "--threads", "2")
    assert got == outputs(case, tmp_path, *run)[0]
    assert usage(done).kernels > 0


@pytest.mark.parametrize("inputs", [["--activation-bits", "8"], ["--dynamic"]])
def test_groups_with_scales_of_their_own(tmp_path, inputs):
    """Groups of 16 end within a staged tile and those of 256 span two; the last is short."""
    rng = np.random.default_rng(0)
    nodes = [node("MatMul", ["x", "a"], ["h"], "a"), node("MatMul", ["h", "b"], ["y"], "b")]
    constants = {"a": normal(rng, 328, 70), "b": normal(rng, 70, 9)}
    model = save_model(
        tmp_path / "m.onnx", nodes, {"x": ["n", 5, 328]}, {"y": ["n", 5, 9]}, constants
    )
    np.save(tmp_path / "x.npy", normal(rng, 24, 5, 328))
    dense = SimpleNamespace(model=model, data=tmp_path / "x.npy", run=tmp_path / "cpu")
    options = [*config(tmp_path, useGPUOnlyForCalibration=False), *inputs, "--no-refit"]
    options += ["--group-sizes", "16,256", "--stored-size", "100%", "--weight-bits", "4"]
    words = ["search", model, "--data", dense.data, *options, "--threads", "1"]
    bitfront(*words, "-o", dense.run)
    assert usage(bitfront(*words, "-o", tmp_path / "run", "--device", DEVICE)).kernels > 0
    assert same_frontier(dense.run, tmp_path / "run")
    sizes = re.findall(r'"group_size": (\d+)', json.dumps(frontier(dense.run)))
    assert set(sizes) == {"16", "256"}


@pytest.mark.parametrize("name", ["transposed", "attention"])
def test_other_layers(tmp_path, name):
    model, data = write_model(name, tmp_path)
    other = SimpleNamespace(model=model, data=data, run=tmp_path / "cpu")
    options = config(tmp_path, useGPUOnlyForCalibration=False)
    search(other, other.run, *QUICK, *options)
    assert usage(on_device(other, tmp_path, *options)).kernels > 0


def test_what_does_not_fit_runs_on_the_cpu(case, tmp_path):
    done = on_device(case, tmp_path, "--device-memory", "900KB")
    assert done.stderr.count("ran out of memory") == 1
    used = usage(done, handed_back=True)
    assert used.kernels > 100 and used.peak <= 900_000
    run = ["--run", case.run]
    got, done = outputs(case, tmp_path, *run, "--device", DEVICE, "--device-memory", "100KB")
    assert "ran out of memory" in done.stderr and got == outputs(case, tmp_path, *run)[0]


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    """An environment in which OpenCL passes through faulty_opencl.c."""
    folder = tmp_path_factory.mktemp("faulty")
    real = re.search(r"libOpenCL\.so\.1 .*=> (.*)", run_program("/sbin/ldconfig", "-p"))[1]
    source = ROOT / "tests/e2e/faulty_opencl.c"
    # A copy of the real one, under a name of its own, supplies the calls that are left alone.
    copy = folder / "libOpenCX.so.1"
    copy.write_bytes(Path(real).read_bytes().replace(b"libOpenCL.so.1\0", b"libOpenCX.so.1\0"))
    library = folder / "libOpenCL.so.1"
    run_program("cc", "-shared", "-fPIC", "-o", library, source, "-Wl,--no-as-needed", copy)
    return os.environ | {"LD_LIBRARY_PATH": str(folder), "REAL_OPENCL": str(copy)}


def test_the_cpu_takes_over_from_a_device_that_fails(case, tmp_path, faulty):
    done = on_device(case, tmp_path, env=faulty | {"FAILING_LAUNCH": "150"})
    assert done.stderr.count("failed with OpenCL error -5") == 1


def test_a_device_with_other_bits_is_refused(case, faulty):
    words = [case.model, "--data", case.data, "--device", DEVICE]
    done = bitfront("eval", *words, status=2, env=faulty | {"WRONG_BITS": "1"})
    assert "differ in the probe" in done.stderr


def test_workers_with_and_without_a_device_mix(cluster):
    words = ["status", "--connect", cluster.address, "--secret-file", cluster.secret]
    workers = [cluster.worker("--once", "--device", DEVICE)]
    workers[0].await_log(f"using {DEVICE}")
    running = cluster.search()
    running.await_log("joined")
    workers[0].send_signal(signal.SIGSTOP)
    (listed,) = bitfront_json(*words)["workers"]
    workers[0].send_signal(signal.SIGCONT)
    assert listed["device"] == DEVICE and listed["device_name"]
    cluster.worker("--once")
    cluster.finish(running)
    workers[0].await_exit()
    assert usage(SimpleNamespace(stderr=workers[0].log)).kernels > 0
