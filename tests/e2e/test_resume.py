"""However a search ends, the same command continues it, and loses only the jobs in flight."""

import os
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing

import numpy as np
import pytest
from clusters import Relay, batches, free_address, query
from onnx import helper
from support import BITFRONT, bitfront, save_model

pytest_plugins = ["clusters"]


def finished_jobs(run):
    """A job that ran again would show another time."""
    return set(query(run, "SELECT job, seconds FROM results"))


def resume(cluster):
    before = finished_jobs(cluster.run)
    # The verdict of equalisation's trials is recorded, so their jobs are not even asked for.
    trials = sum(jobs for stage, jobs, _ in batches(cluster.run) if stage == "equalising channels")
    bitfront(*cluster.problem.words, "-o", cluster.run)
    assert (cluster.run / "frontier.json").read_bytes() == cluster.problem.frontier
    assert before and before <= finished_jobs(cluster.run)
    assert sum(reused for _, _, reused in batches(cluster.run)) >= len(before) - trials


@pytest.mark.parametrize("options", [[], ["--no-refit"]])
def test_jobs_that_run_ahead_are_all_asked_for_and_count_as_new(cluster, options):
    bitfront(*cluster.problem.words, *options, "--threads", "4", "-o", cluster.run)
    asked = b"".join(jobs for (jobs,) in query(cluster.run, "SELECT jobs FROM batches") if jobs)
    assert all(job in asked for job, _ in finished_jobs(cluster.run))
    ahead = ("tracing the layers' outputs", "validating")
    assert {reused for stage, _, reused in batches(cluster.run) if stage in ahead} == {0}


@pytest.mark.parametrize("stage", [1, 3, -1])
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_search_continues_after_a_signal(cluster, ending, stage):
    search = cluster.search()
    relay = Relay(cluster)
    relay.run_until(search, cluster.problem.stages[stage])
    search.send_signal(ending)
    search.await_exit(1 if ending == signal.SIGINT else -ending)
    assert ending == signal.SIGKILL or "same command" in search.log
    cluster.run = cluster.run.rename(cluster.folder / "moved")
    resume(cluster)


@pytest.mark.parametrize("damaged", [False, True])
def test_a_trace_outlives_a_crash_and_is_made_again_if_damaged(cluster, damaged):
    search = cluster.search()
    Relay(cluster).run_until(search, "refitting")
    search.kill()
    search.wait()
    interim = cluster.run / "store.interim"
    blobs = list(interim.iterdir())
    assert blobs
    if damaged:
        blobs[0].write_bytes(bytes(blobs[0].stat().st_size))
    bitfront(*cluster.problem.words, "-o", cluster.run)
    assert (cluster.run / "frontier.json").read_bytes() == cluster.problem.frontier
    again = [
        jobs - reused for stage, jobs, reused in batches(cluster.run) if stage.startswith("tracing")
    ]
    assert sum(again) == damaged and not interim.exists()


def test_a_dear_layer_is_rounded_a_width_a_job_from_a_covariance_made_when_needed(tmp_path):
    rng = np.random.default_rng(0)
    weights = {"w": rng.normal(0, 0.1, (2304, 168)).astype(np.float32)}
    node = helper.make_node("MatMul", ["x", "w"], ["y"], "dense")
    model = save_model(tmp_path / "m.onnx", [node], {"x": ["n", 2304]}, {"y": ["n", 168]}, weights)
    np.save(tmp_path / "data.npy", rng.normal(size=(60, 2304)).astype(np.float32))
    run = tmp_path / "run"
    bitfront("keygen", "-o", tmp_path / "key")
    listening = ["--listen", free_address(), "--secret-file", tmp_path / "key"]

    def search(options=listening, run=run):
        words = ["--data", tmp_path / "data.npy", "--no-refit", "--threads", 12, *options]
        bitfront("search", model, *words, "-o", run)
        ran = {stage: jobs - reused for stage, jobs, reused in batches(run)}
        counts = ran.get("gathering covariances"), ran["rounding weights"]
        return counts, (run / "frontier.json").read_bytes()

    counts, frontier = search()
    assert counts == (1, 6)
    assert search() == ((0, 0), frontier)
    with closing(sqlite3.connect(run / "store.sqlite")) as store, store:
        first = "SELECT substr(jobs, 1, 32) FROM batches WHERE stage = 'rounding weights'"
        store.execute(f"DELETE FROM results WHERE job = ({first})")
    assert search() == ((1, 1), frontier)
    # Local threads share one job's loops instead, and either kind of search reuses the other's.
    assert search([]) == ((None, 0), frontier)
    assert search([], tmp_path / "alone") == ((None, 1), frontier)
    assert search(["--threads", 2], tmp_path / "few") == ((None, 1), frontier)
    assert search(listening, tmp_path / "alone")[0][1] == 0


ON_A_SMALL_DISK = """
mount -t tmpfs -o size=$ROOM disk disk && mv run disk/ || exit 99
"$@" -o disk/run --threads 2
code=$?
mv disk/run . && exit $code
"""


def test_a_search_continues_each_time_the_disk_is_full(cluster):
    (cluster.folder / "disk").mkdir()
    cluster.run.mkdir()
    private = ["unshare", "--map-root-user", "--mount"]
    trial = subprocess.run([*private, "mount", "-t", "tmpfs", "disk", cluster.folder / "disk"])
    if trial.returncode != 0:
        pytest.skip("a small disk needs a mount namespace")
    kept = set()
    for step in range(40):
        done = subprocess.run(
            [*private, "sh", "-c", ON_A_SMALL_DISK, "sh", BITFRONT, *cluster.problem.words],
            cwd=cluster.folder,
            env={**os.environ, "ROOM": str(int(500_000 * 1.25**step))},
            capture_output=True,
            text=True,
        )
        assert kept <= finished_jobs(cluster.run)
        if done.returncode == 0:
            break
        assert done.returncode == 1 and "No space left" in done.stderr, done.stderr
        kept = finished_jobs(cluster.run)
    assert kept and (cluster.run / "frontier.json").read_bytes() == cluster.problem.frontier


def test_a_finished_search_runs_no_job_again(cluster):
    shutil.copytree(cluster.problem.run, cluster.run)
    resume(cluster)
    assert all(jobs == reused for _, jobs, reused in batches(cluster.run))


def test_a_changed_budget_reuses_calibration_rounding_and_sensitivities(cluster):
    shutil.copytree(cluster.problem.run, cluster.run)
    budget = ["--weights-memory", "5bit"]
    bitfront(*cluster.problem.words, "-o", cluster.run, *budget)
    early = {"calibrating", "rounding weights", "sensitivities"}
    assert early <= {stage for stage, jobs, reused in batches(cluster.run) if jobs == reused}
    fresh = cluster.folder / "fresh"
    bitfront(*cluster.problem.words, "-o", fresh, *budget)
    assert (cluster.run / "frontier.json").read_bytes() == (fresh / "frontier.json").read_bytes()


def test_a_second_search_on_one_run_is_refused(cluster):
    search = cluster.search()
    search.await_log("listening")
    assert "another search" in bitfront(*cluster.problem.words, "-o", cluster.run, status=2).stderr
    cluster.worker()
    cluster.finish(search)
