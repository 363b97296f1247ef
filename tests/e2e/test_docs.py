"""The commands that the README and the walkthrough show work, and the manual names real things."""

import os
import re
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from support import BUILD, OUTSIDE_MAKE, ROOT

PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/*.md"))]
TORCH_PYTHON = Path(os.environ.get("MODELS_PYTHON", BUILD / "models-venv/bin/python"))

# What the walkthrough expects its reader to have.
TRAINED_MODEL = """
import numpy as np, torch
from torch import nn
torch.manual_seed(0)
torch.set_num_threads(1)
x = torch.from_numpy(np.load("examples/images.npy"))[:, None] / 255
y = torch.from_numpy(np.load("examples/labels.npy")).long()
train_loader, test_loader = (
    torch.utils.data.DataLoader(list(zip(x[part], y[part])), 25)
    for part in (slice(250), slice(250, None))
)
model = nn.Sequential(
    nn.Conv2d(1, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 16, 3, 2), nn.ReLU(),
    nn.Flatten(), nn.Linear(576, 10),
)
optimiser = torch.optim.Adam(model.parameters(), 0.005)
for batch, classes in 10 * list(train_loader):
    optimiser.zero_grad()
    nn.functional.cross_entropy(model(batch), classes).backward()
    optimiser.step()
"""


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def run(folder, *command):
    env = OUTSIDE_MAKE | {"PATH": f"{BUILD}:{os.environ['PATH']}"}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
    return done.stdout


@pytest.fixture
def checkout(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    return tmp_path


def test_the_readme(checkout):
    (_, first_screen), *others = blocks("README.md")
    assert re.findall(r"^make (\S+)", first_screen, re.M) == ["demo", "test"]
    quickly = "DEMO_OPTIONS=--samples 20 --points 1 --weight-bits 4"
    build = os.path.relpath(BUILD, ROOT)
    run(ROOT, "make", "demo", f"BUILD={build}", f"DEMO={checkout / 'demo'}", quickly)
    for _, script in others:
        run(checkout, "sh", "-ec", script)
    for folder in (checkout / "demo", checkout):
        onnx.checker.check_model(folder / "fashion-4bit.onnx", full_check=True)
        assert (folder / "run/report.html").exists()


@pytest.mark.parametrize("start", ["examples", "pytorch"])
def test_the_walkthrough(checkout, start):
    (_, with_torch), (_, without), *steps = blocks("docs/walkthrough.md")
    if start == "examples":
        run(checkout, sys.executable, "-c", without)
    elif TORCH_PYTHON.exists():
        run(checkout, TORCH_PYTHON, "-c", TRAINED_MODEL + with_torch)
    else:
        pytest.skip("needs PyTorch: run `make models`, or set MODELS_PYTHON")
    interpreters = {"sh": ("sh", "-ec"), "python": (sys.executable, "-c")}
    printed = "".join(run(checkout, *interpreters[kind], script) for kind, script in steps)

    as_float, as_told, deployed = map(float, re.findall(r"^top-1: ([\d.]+)%", printed, re.M))
    assert as_float > 60 and as_told > as_float - 3
    assert abs(deployed - as_told) <= 100 * 3 / 250
    onnx.checker.check_model(checkout / "imx500.onnx", full_check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_sources_and_make_targets_that_a_page_names_exist(page):
    text = page.read_text()
    paths = re.findall(r"`((?:common|worker|coordinator|scripts|tests)/[\w./-]*)`", text)
    assert [path for path in paths if not (ROOT / path).exists()] == []
    rules = "".join(file.read_text() for file in [ROOT / "Makefile", *ROOT.glob("scripts/make/*")])
    targets = re.findall(r"\bmake ([a-z][\w-]*)", " ".join(re.findall(r"`[^`\n]+`", text)))
    assert [name for name in targets if not re.search(rf"^{name}:", rules, re.M)] == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (name, anchor)
