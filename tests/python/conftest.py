"""Running the binary that `tests/run` built, on tables made in the test."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).parents[2]
BINARY = Path(os.environ.get("ARROWWOOD_BIN", ROOT / "target/release/arrowwood"))
# `cargo test --all-features` builds this one.
ALL_FEATURES_BINARY = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve() / "debug/arrowwood"

PACKAGE_ENV = os.environ | {"PYTHONPATH": str(ROOT / "python")}
# The files that have tests of a minute or so. Every other test is short, and fills the gaps that these leave.
SLOW_FILES = [
    f"test_{name}.py"
    for name in ("faults", "kit", "dataset", "commits", "publishing", "memory", "workers", "interpreter")
]


def pytest_collection_modifyitems(items):
    """Starts the slow files first. The sort is stable, so a file's tests stay together and share its fixtures."""
    rank = {name: at for at, name in enumerate(SLOW_FILES)}
    items.sort(key=lambda item: rank.get(item.path.name, len(rank)))


class Arrowwood:
    """The command, working in a folder of its own."""

    def __init__(self, folder):
        self.folder = folder

    def command(self, *words):
        return [str(BINARY), *map(str, words)]

    def run(self, *words, check=True, **options):
        done = subprocess.run(
            self.command(*words), cwd=self.folder, capture_output=True, text=True, timeout=300, check=False, **options
        )
        assert not check or done.returncode == 0, done.stderr
        return done

    def write(self, frame, name="train.parquet"):
        frame.to_parquet(self.folder / name, index=False)
        return self.folder / name

    def train(self, frame, params, *flags, rounds=10, model="model.json", label=("--label", "y")):
        (self.folder / "params.json").write_text(json.dumps(params))
        flags = ["--params", "params.json", "--rounds", rounds, "--stats", "stats.json", *flags]
        self.run("train", self.write(frame), *label, "--model", model, *flags)
        return self.folder / model

    def predict(self, model, frame, *flags):
        self.run("predict", self.write(frame, "rows.parquet"), "--model", model, "--output", "out.parquet", *flags)
        return pd.read_parquet(self.folder / "out.parquet").to_numpy().squeeze()

    def stats(self):
        return json.loads((self.folder / "stats.json").read_text())


@pytest.fixture
def aw(tmp_path):
    return Arrowwood(tmp_path)


@pytest.fixture(scope="session")
def with_faults(tmp_path_factory):
    """A function that gives the environment in which faults.c acts on the files under a folder."""
    shim = tmp_path_factory.mktemp("shim") / "faults.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", shim, Path(__file__).with_name("faults.c")], check=True)

    def environment(kind, folder, at=None):
        variables = os.environ | {"LD_PRELOAD": str(shim), "FAULT_KIND": kind, "FAULT_FOLDER": str(folder)}
        return variables if at is None else variables | {"FAULT_AT": str(at)}

    return environment


def coarse(rows, seed=0, classes=0):
    """Columns with so few values that any sketch finds the same cuts, and a noisy label.

    The label is real, or "positive", or "small" and positive, or one of so many `classes`.
    """
    rng = np.random.default_rng(seed)

    def holes(values, share):
        return pd.Series(values).mask(rng.random(rows) < share)

    def names(prefix, count):
        return pd.Categorical.from_codes(rng.integers(0, count, rows), sorted(f"{prefix}{n}" for n in range(count)))

    frame = pd.DataFrame(
        {
            "count": rng.integers(0, 40, rows),
            "level": holes(rng.integers(-20, 20, rows) / 4, 0.15),
            "flag": rng.random(rows) < 0.3,
            "rare": holes(rng.integers(0, 6, rows), 0.8),
            "colour": holes(names("c", 3), 0.1),
            "town": holes(names("é", 12), 0.05),
            "shop": names("Z", 9),
        }
    )
    signal = (
        np.sin(frame["count"] / 5)
        + frame.level.fillna(3) * frame.flag / 3
        + frame.rare.isna() * 0.7
        + np.cos(frame.town.cat.codes.to_numpy(float) * 2)
        + (frame.colour.cat.codes == 1) * (frame.shop.cat.codes % 3)
        + rng.normal(size=rows)
    )
    if classes == "small":
        return frame.assign(y=0.3 + 0.2 * np.tanh(signal / 3))
    if classes == "positive":
        return frame.assign(y=np.exp(signal / 2))
    return frame.assign(y=pd.qcut(signal, classes, labels=False) if classes else signal)


def assert_close(ours, theirs, tolerance):
    """The tolerance is relative to max(1, |margin|)."""
    assert ours.shape == theirs.shape
    assert np.max(np.abs(ours - theirs) / np.maximum(1, np.abs(theirs))) <= tolerance


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def run_guide(page, folder):
    """Runs each block of shell and Python in a page of the docs, in order."""
    (folder / "examples").symlink_to(ROOT / "examples")
    env = PACKAGE_ENV | {"PATH": f"{BINARY.parent}:{os.environ['PATH']}"}
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL):
        command = [sys.executable, "-c", code] if language == "python" else ["bash", "-euo", "pipefail", "-c", code]
        subprocess.run(command, cwd=folder, env=env, check=True, timeout=300)
