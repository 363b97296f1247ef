"""Idle cores helping with a job's loops, and the replay that projects a run onto more cores."""

import numpy as np
import pytest
from bench.replay import Batch, Foreseen, Job, Sequel, recorded_batches, walls
from clusters import query
from onnx.helper import make_node
from PIL import Image
from small_runs import heavy_search
from support import bitfront, save_model


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """One search on 1 and on 5 threads, of layers wide enough for their loops to be shared."""
    folder = tmp_path_factory.mktemp("wide")
    random = np.random.default_rng(0)
    shapes = {"w1": (144, 72, 3, 3), "w2": (1, 144, 1, 1), "w3": (400, 784)}
    weights = {name: np.float32(random.normal(0, 0.05, shape)) for name, shape in shapes.items()}
    nodes = [
        make_node("Conv", ["x", "w1"], ["c"], "wide", pads=[1] * 4),
        make_node("Relu", ["c"], ["r"]),
        make_node("Conv", ["r", "w2"], ["n"], "narrow"),
        make_node("Flatten", ["n"], ["f"]),
        make_node("Gemm", ["f", "w3"], ["y"], "dense", transB=1),
    ]
    inputs, outputs = {"x": ["N", 72, 28, 28]}, {"y": ["N", 400]}
    model = save_model(folder / "m.onnx", nodes, inputs, outputs, weights)
    np.save(folder / "x.npy", np.float32(random.normal(size=(40, 72, 28, 28))))
    words = ["search", model, "--data", folder / "x.npy", "--points", "1"]
    words += ["--weight-bits", "3,8", "--activation-bits", "8"]
    for threads in "15":
        bitfront(*words, "--threads", threads, "-o", folder / threads)
    return folder / "1", folder / "5"


def test_helpers_change_no_bit_of_any_result(runs):
    alone, helped = (dict(query(run, "SELECT job, result FROM results")) for run in runs)
    assert alone == helped
    assert len({(run / "frontier.json").read_bytes() for run in runs}) == 1


def test_threads_that_share_a_heavy_models_points_change_no_bit(tmp_path):
    words = heavy_search(tmp_path)
    for threads in "16":
        bitfront(*words, "--threads", threads, "-o", tmp_path / threads)
    alone, helped = (query(tmp_path / n, "SELECT job, result FROM results") for n in "16")
    assert dict(alone) == dict(helped)


def test_a_run_records_how_much_of_each_job_was_shared(runs):
    batches = recorded_batches(runs[1])
    jobs = [job for batch in batches for job in batch.jobs]
    assert len(jobs) == len(query(runs[1], "SELECT job FROM results"))
    assert all(0 <= job.span <= job.shared <= job.work for job in jobs)
    shared = {batch.stage for batch in batches if any(job.span < job.shared for job in batch.jobs)}
    assert shared >= {"calibrating", "rounding weights", "refitting"}
    own = batches[0].own_work()[0]
    assert 0 < own.span < own.shared < own.work


@pytest.fixture
def photo_search(tmp_path):
    """Enough photos for several rounds of decoding ahead."""
    random = np.random.default_rng(0)
    (tmp_path / "photos").mkdir()
    for i in range(70):
        pixels = random.integers(0, 256, (40 + i, 64, 3), np.uint8)
        Image.fromarray(pixels).save(tmp_path / f"photos/{i:02}.png")
    weights = {"w": np.float32(random.normal(size=(4, 3, 3, 3)))}
    nodes = [make_node("Conv", ["x", "w"], ["y"], "conv")]
    inputs, outputs = {"x": ["N", 3, 8, 8]}, {"y": ["N", 4, 6, 6]}
    model = save_model(tmp_path / "m.onnx", nodes, inputs, outputs, weights)
    return ["search", model, "--data", tmp_path / "photos", "--scale", "1/255", "--points", "1"]


def test_photos_decoded_side_by_side_give_the_same_frontier(photo_search, tmp_path):
    for threads in "14":
        done = bitfront(*photo_search, "--threads", threads, "-o", tmp_path / threads)
        assert done.stderr.count("scaling images") == 1
    assert len({(tmp_path / run / "frontier.json").read_bytes() for run in "14"}) == 1


def test_the_first_bad_photo_is_the_one_named(photo_search, tmp_path):
    for name in ("20.png", "21.png"):
        photo = tmp_path / "photos" / name
        photo.write_bytes(photo.read_bytes()[:200])
    done = bitfront(*photo_search, "--threads", "4", "-o", tmp_path / "run", status=2)
    assert "20.png" in done.stderr
    assert "21.png" not in done.stderr


@pytest.mark.parametrize(
    ("jobs", "cores", "worker_cores", "seconds"),
    [
        ([Job(3), Job(2), Job(2)], 1, 1, 7),
        ([Job(3), Job(2), Job(2)], 2, 2, 4),
        # Another worker's cores are no help.
        ([Job(9, shared=8)], 4, 1, 9),
        ([Job(9, shared=8)], 8, 4, 3),
        # One piece is as long as the whole loop.
        ([Job(9, shared=8, span=8)], 4, 4, 9),
        # Help comes only when the other job has ended.
        ([Job(6, shared=6), Job(2)], 2, 2, 4),
    ],
)
def test_the_replay_gives_schedules_that_can_be_worked_out(jobs, cores, worker_cores, seconds):
    batches = [Batch("stage", [Job(0.5)], jobs)]
    assert walls(batches, cores, worker_cores) == pytest.approx([0.5 + seconds])


@pytest.mark.parametrize(
    ("cores", "seconds"),
    [
        # It never goes ahead of the batch, but it does run while the coordinator works.
        (1, [2, 3]),
        (2, [2, 1]),
    ],
)
def test_the_replay_runs_a_foreseen_job_once_on_a_core_that_is_idle(cores, seconds):
    early = Job(3)
    batches = [Batch("first", [Foreseen([early])], [Job(2)]), Batch("second", [Job(0.5)], [early])]
    assert walls(batches, cores, 1) == pytest.approx(seconds)


@pytest.mark.parametrize(("cores", "seconds"), [(9, [2, 3]), (10, [2, 1])])
def test_the_replay_runs_a_guess_only_where_cores_abound(cores, seconds):
    guess = Job(3)
    batches = [Batch("first", [Foreseen([guess], True)], [Job(2)]), Batch("second", [], [guess])]
    assert walls(batches, cores, 1) == pytest.approx(seconds)


def test_the_replay_keeps_foreseen_jobs_from_a_worker_that_has_a_straggler():
    straggler, early = Job(8, shared=8), [Job(9), Job(9), Job(9)]
    batches = [Batch("first", [Foreseen(early)], [straggler])]
    assert walls(batches, 4, 2) == pytest.approx([4])


def test_the_replay_spreads_long_jobs_whatever_short_ones_were_foreseen():
    """When the batch comes, only the second worker still has one of those."""
    steps = [Foreseen([Job(0.25), Job(2)]), Job(1)]
    batches = [Batch("first", steps, [Job(30, shared=30), Job(29, shared=29)])]
    assert walls(batches, 6, 3) == pytest.approx([11])


def test_the_replay_spreads_long_foreseen_jobs_whatever_short_ones_the_batch_has():
    early = [Job(40, shared=40), Job(40, shared=40)]
    batches = [Batch("first", [Foreseen(early)], [Job(1)]), Batch("second", [], early)]
    assert sum(walls(batches, 8, 4)) == pytest.approx(10.25)


def test_the_replay_charges_a_sequel_its_time_but_counts_no_work():
    short, long, next_job = Job(1), Job(4), Job(3)
    sequel = Sequel([short], [Job(0.5), Foreseen([next_job])])
    batches = [Batch("first", [sequel], [short, long]), Batch("second", [], [next_job])]
    assert walls(batches, 2, 1) == pytest.approx([4, 0.5])
    assert sum(batch.work() for batch in batches) == 8


def foreseen(steps):
    """Also by sequels."""
    for step in steps:
        if isinstance(step, Foreseen):
            yield from step.jobs
        elif isinstance(step, Sequel):
            yield from foreseen(step.steps)


def test_a_run_records_which_jobs_were_foreseen(runs):
    batches = {batch.stage: batch for batch in recorded_batches(runs[1])}
    early = list(foreseen(batches["calibrating"].steps))
    assert early == batches["tracing the layers' outputs"].jobs != []


def uneven_search(folder, spread):
    """The words of a search of two layers, whose channels in between differ by that factor."""
    random = np.random.default_rng(0)
    sizes = np.ones(32)
    sizes[0] = spread
    first, second = random.normal(0, 0.2, (24, 32)), random.normal(0, 0.2, (32, 10))
    weights = {"w1": np.float32(first * sizes), "w2": np.float32(second / sizes[:, None])}
    nodes = [
        make_node("MatMul", ["x", "w1"], ["h"], "first"),
        make_node("Relu", ["h"], ["r"]),
        make_node("MatMul", ["r", "w2"], ["y"], "second"),
    ]
    model = save_model(folder / "m.onnx", nodes, {"x": ["N", 24]}, {"y": ["N", 10]}, weights)
    np.save(folder / "x.npy", np.float32(random.normal(size=(700, 24))))
    return ["search", model, "--data", folder / "x.npy", "--points", "3"]


@pytest.mark.parametrize("threads", ["2", "24"])
@pytest.mark.parametrize("spread", [1, 100])
def test_scouts_change_neither_the_frontier_nor_what_is_said(tmp_path, spread, threads):
    words = uneven_search(tmp_path, spread)
    said = [bitfront(*words, "--threads", n, "-o", tmp_path / n).stderr for n in ("1", threads)]
    notes = [[line for line in text.splitlines() if "note:" in line] for text in said]
    assert notes[0] == notes[1]
    assert ("equalised" in said[1]) == (spread > 1)
    assert query(tmp_path / threads, "SELECT DISTINCT reused FROM batches") == [(0,)]
    assert len({(tmp_path / n / "frontier.json").read_bytes() for n in ("1", threads)}) == 1


def test_a_few_threads_run_two_trials_at_once_to_the_same_verdict(tmp_path):
    words = uneven_search(tmp_path, 100)
    early, asked, verdicts = {}, {}, {}
    for n in "12":
        bitfront(*words, "--weights-memory", "3bit", "--threads", n, "-o", tmp_path / n)
        trials = [b for b in recorded_batches(tmp_path / n) if b.stage == "equalising channels"]
        early[n] = {job for batch in trials for job in foreseen(batch.steps)}
        asked[n] = [job for batch in trials for job in batch.jobs]
        verdicts[n] = query(tmp_path / n, "SELECT * FROM records WHERE section = 'equalisation'")
    assert early["1"] == set() != early["2"] < set(asked["2"])
    assert len(asked["1"]) == len(asked["2"])
    assert verdicts["1"] == verdicts["2"] != []


def test_a_run_that_many_workers_began_knows_its_model_and_data(tmp_path):
    def search(spread, *options, status):
        words = [*uneven_search(tmp_path, spread), *options, "-o", tmp_path / "run"]
        return bitfront(*words, status=status).stderr

    search(1, "--threads", "24", status=0)
    for threads in ("1", "24"):
        assert "another model" in search(2, "--threads", threads, status=2)
        assert "other data" in search(1, "--threads", threads, "--scale", "2", status=2)
        search(1, "--threads", threads, status=0)


def test_many_workers_are_told_of_jobs_before_the_stages_that_ask_for_them(tmp_path):
    bitfront(*uneven_search(tmp_path, 1), "--threads", "24", "-o", tmp_path / "run")
    batches = {batch.stage: batch for batch in reversed(recorded_batches(tmp_path / "run"))}
    for stage, teller in [
        ("calibrating", "equalising channels"),
        ("rounding weights", "equalising channels"),
        ("checking refits", "refitting"),
    ]:
        assert set(foreseen(batches[teller].steps)) >= set(batches[stage].jobs) != set()


@pytest.mark.parametrize("options", [[], ["--activation-bits", "4,8"]])
def test_only_plans_that_will_be_validated_are_foreseen_with_the_refits(tmp_path, options):
    words = [*uneven_search(tmp_path, 1), "--points", "1", "--weights-memory", "5bit", *options]
    bitfront(*words, "--threads", "2", "-o", tmp_path / "run")
    batches = {batch.stage: batch for batch in recorded_batches(tmp_path / "run")}
    told = batches["tracing the layers' outputs"].steps + batches["refitting"].steps
    assert set(batches["validating"].jobs) > set(foreseen(told)) != set()
    asked = sum(len(batch.jobs) for batch in recorded_batches(tmp_path / "run"))
    assert asked == len(query(tmp_path / "run", "SELECT job FROM results"))


def test_the_replay_gives_the_coordinator_a_workers_cores():
    batch = Batch("stage", [Job(9, shared=8)], [Job(1)])
    figures = (*walls([batch], 16, 4), *walls([batch], 16, 1), batch.work())
    assert figures == pytest.approx((4, 10, 10))
