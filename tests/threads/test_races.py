"""Searches of a build with ThreadSanitizer, which makes a program exit with 66 after a race."""

import json
from pathlib import Path

import pytest
from small_runs import heavy_search
from support import bitfront

pytest_plugins = ["clusters"]


@pytest.fixture(scope="session", autouse=True)
def sanitizer_options():
    suppressions = Path(__file__).with_name("suppressions.txt")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TSAN_OPTIONS", f"suppressions={suppressions}")
        yield


def test_local_threads_and_a_remote_workers(cluster):
    """The fixture has already searched on two threads, with the default weightMemory."""
    config = cluster.folder / "config.json"
    config.write_text(json.dumps({"resourceManagement": {"weightMemory": {"method": 0}}}))
    few, local = ["--samples", 40, "--points", 2], cluster.folder / "local"
    bitfront(*cluster.problem.words, *few, "--config", config, "--threads", 4, "-o", local)
    search = cluster.search(*few)
    # Each reads ahead the parts of the trace that the other made.
    workers = [cluster.worker("--threads", threads, "--once") for threads in (4, 1)]
    search.await_exit()
    for worker in workers:
        worker.await_exit()
    assert (cluster.run / "frontier.json").read_bytes() == (local / "frontier.json").read_bytes()


def test_nested_loops_and_shared_points(tmp_path):
    bitfront(*heavy_search(tmp_path), "--threads", 6, "-o", tmp_path / "run")


def test_scouts_and_their_guesses(cluster):
    bitfront(*cluster.problem.words, "--samples", 40, "--threads", 16, "-o", cluster.run)
