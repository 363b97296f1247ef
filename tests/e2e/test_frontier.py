"""Frontiers keep their budgets, hold no dominated point, and miss little that enumeration finds.

BITFRONT_FULL=1 tries many more random graphs.
"""

import re

import numpy as np
import pytest
from clusters import batches
from exported import OBJECTIVES, dominated, points_of
from onnx.helper import make_node
from support import FULL, bitfront, save_model

FIGURES = ["weights_memory", "activation_memory", "total_memory", "bops"]
LENGTH = 5
GRAPHS = 30 if FULL else 3


class RandomGraph:
    """1-D convolutions and sums with forks and shared weights, and its own count of their costs."""

    def __init__(self, folder, seed):
        self.random = np.random.default_rng(seed)
        while not self.draw():
            pass
        shapes = {name: ["N", channels, LENGTH] for name, channels in self.channels.items()}
        outputs = {name: shapes[name] for name in self.outputs}
        self.model = save_model(
            folder / "graph.onnx", self.nodes, {"x": shapes["x"]}, outputs, self.weights
        )
        self.data, self.run = folder / "x.npy", folder / "run"
        np.save(self.data, self.random.normal(size=(30, 4, LENGTH)).astype(np.float32))

    def draw(self):
        """Returns whether the graph has a fork, a sum and a shared weight."""
        self.channels, self.weights, self.nodes = {"x": 4}, {}, []
        self.reads, self.weight_of = {}, {}
        for name in "abcdefg":
            source = self.pick(list(self.channels)[-3:])
            alike = [t for t, c in self.channels.items() if c == self.channels[source]]
            alike.remove(source)
            relu = self.random.random() < 0.5
            output = f"{name}_before" if relu else name
            if alike and self.random.random() < 0.3:
                self.reads[name] = [source, self.pick(alike)]
                self.channels[name] = self.channels[source]
                self.nodes.append(make_node("Add", self.reads[name], [output], name))
            else:
                self.reads[name] = [source]
                weight = self.weight_of[name] = self.pick_weight(self.channels[source])
                self.channels[name] = len(self.weights[weight])
                self.nodes.append(make_node("Conv", [source, weight], [output], name, pads=[1, 1]))
            if relu:
                self.nodes.append(make_node("Relu", [output], [name]))
        read = [tensor for tensors in self.reads.values() for tensor in tensors]
        self.outputs = [name for name in self.reads if name not in read]
        return len(set(read)) < len(read) and len(self.weights) < len(self.weight_of) < 7

    def pick(self, items):
        return items[self.random.integers(len(items))]

    def pick_weight(self, inputs):
        fitting = [name for name, weight in self.weights.items() if weight.shape[1] == inputs]
        if fitting and self.random.random() < 0.3:
            return self.pick(fitting)
        name, shape = f"w{len(self.weights)}", (self.pick([4, 4, 7, 12]), inputs, 3)
        self.weights[name] = self.random.normal(0, 0.3, shape).astype(np.float32)
        return name

    def schedules(self, done=()):
        if len(done) == len(self.reads):
            yield done
        for name, reads in self.reads.items():
            if name not in done and set(reads) <= {"x", *done}:
                yield from self.schedules((*done, name))

    def figures(self, point, schedule):
        def bits(tensor):
            return 32 if tensor in self.outputs else point["activations"][tensor]

        def cut(step):
            awaited = {t for name in schedule[step:] for t in self.reads[name]} | {*self.outputs}
            alive = awaited & {"x", *schedule[: step + 1]}
            return sum(self.channels[tensor] * LENGTH * bits(tensor) for tensor in alive) / 8

        widths = {self.weight_of[layer]: width for layer, width in point["weights"].items()}
        assert len(widths) == len(point["weights"]) == len(self.weights)
        weights = sum(self.weights[name].size * width for name, width in widths.items()) / 8
        activations = max(map(cut, range(len(schedule))))
        bops = sum(
            self.weights[weight].size * LENGTH * widths[weight] * bits(self.reads[layer][0])
            for layer, weight in self.weight_of.items()
        )
        return [weights, activations, weights + activations, bops]

    def explains(self, points):
        """Whether one order of the operators gives every point the figures that it lists."""
        return any(
            all(self.figures(point, order) == [point[key] for key in FIGURES] for point in points)
            for order in self.schedules()
        )

    def search(self, budgets, status=0):
        limits = [f"--{key.replace('_', '-')}={value}" for key, value in budgets.items()]
        effort = ["--weight-bits=2,4,8", "--activation-bits=3,5,8", "--points=2", "--threads=1"]
        arguments = [self.model, "--data", self.data, "-o", self.run, *effort, *limits]
        return bitfront("search", *arguments, status=status)


@pytest.mark.parametrize("seed", range(GRAPHS))
def test_points_keep_any_set_of_budgets_and_none_is_dominated(tmp_path, seed):
    graph = RandomGraph(tmp_path, seed)
    graph.search({})
    free = points_of(graph.run)
    assert len(free) > 5 and graph.explains(free) and dominated(free) == []
    # A point's own figures make budgets that are feasible, and tight to the bit.
    for keys in (FIGURES, [FIGURES[seed % 4]], graph.random.choice(FIGURES, 2, replace=False)):
        witness = graph.pick(free)
        budgets = {key: witness[key] for key in keys}
        graph.search(budgets)
        points = points_of(graph.run)
        assert points and graph.explains(free + points) and dominated(points) == []
        assert all(point[key] <= limit for point in points for key, limit in budgets.items())


@pytest.mark.parametrize("seed", range(GRAPHS // 3))
@pytest.mark.parametrize("key", FIGURES)
def test_an_impossible_budget_exits_3_with_the_least_that_is_possible(tmp_path, key, seed):
    graph = RandomGraph(tmp_path, seed)
    message = graph.search({key: 1}, status=3).stderr
    assert f"--{key.replace('_', '-')} 1:" in message and not graph.run.exists()
    least = float(re.search(r"least reachable is ([\d.]+)", message)[1])
    graph.search({key: least - (1 if key == "bops" else 1 / 8)}, status=3)

    graph.search({key: least})
    points = points_of(graph.run)
    narrowest = {
        "weights": dict.fromkeys(points[0]["weights"], 2),
        "activations": dict.fromkeys(points[0]["activations"], 3),
    }
    assert {point[key] for point in points} == {least} and graph.explains(points)
    assert least in {graph.figures(narrowest, s)[FIGURES.index(key)] for s in graph.schedules()}


def hypervolume(corners):
    """The volume of the union of the boxes from each corner to (1, 1, ...), by slicing."""
    if corners.shape[1] == 1:
        return 1 - corners.min()
    levels = np.unique(corners[:, -1])
    heights = np.diff(levels, append=1)
    slices = [hypervolume(corners[corners[:, -1] <= level, :-1]) for level in levels]
    return float(np.dot(heights, slices))


def test_hypervolume_counts_an_overlap_once():
    corners = np.array([[0, 0.5, 0.5], [0.5, 0, 0], [0.6, 0.6, 0.6]])
    assert hypervolume(corners) == pytest.approx(0.25 + 0.5 - 0.125)


def test_the_solver_finds_the_hypervolume_that_enumeration_does(tmp_path, corpus):
    """On 4^3 x 4^3 plans, the most that are enumerated. `pytest -s` prints the shares."""
    data = ["--data", corpus / "mnist/calib.npy", "--scale=1/255", "--samples=300"]
    space = ["--weight-bits=2,3,4,8", "--activation-bits=3,4,6,8", "--no-refit", "--threads=1"]
    figures, jobs = [], []
    for options in (["--no-enumeration"], []):
        bitfront("search", corpus / "models/mnist.onnx", *data, *space, *options, "-o", tmp_path)
        figures.append(np.array([[p[key] for key in OBJECTIVES] for p in points_of(tmp_path)]))
        jobs.append(sum(count for _, count, _ in batches(tmp_path)))
    assert jobs[0] < jobs[1]

    # On a linear scale nearly all errors are close to 0, which hides what is lost among them.
    shares = {}
    for scale, error in (("linear", lambda e: e), ("logarithmic", np.log)):
        scaled = [np.column_stack([error(rows[:, 0]), rows[:, 1:]]) for rows in figures]
        low, high = np.vstack(scaled).min(0), np.vstack(scaled).max(0)
        solved, enumerated = (hypervolume((rows - low) / (1.1 * (high - low))) for rows in scaled)
        shares[scale] = solved / enumerated
    print(f"{len(figures[0])} points against {len(figures[1])}; hypervolume: {shares}")
    assert min(shares.values()) >= 0.99
