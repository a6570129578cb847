"""Every file operation of a run that spills goes wrong in turn, and the process is killed at each."""

import itertools
import re
import resource
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from conftest import Arrowwood, coarse

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs LD_PRELOAD and /proc")


class Job:
    """Many classes make the row state outgrow the least budget with few rows, and so few operations."""

    def __init__(self, folder, with_faults):
        self.folder, self.with_faults = folder, with_faults
        rng = np.random.default_rng(0)
        rows = pd.DataFrame({"a": rng.integers(0, 200, 21_000), "b": rng.choice(list("pqrst"), 21_000)})
        rows["y"] = (rows.a + rng.integers(0, 9, len(rows))) % 64
        (folder / "data").mkdir()
        rows[:20_000].to_parquet(folder / "data/1.parquet")
        rows[20_000:20_500].to_feather(folder / "data/2.arrow")
        rows[20_500:].to_csv(folder / "data/3.csv", index=False)
        self.expected = self.run("whole", "--memory", "1GiB")[1].read_bytes()
        self.memory = re.search(r"--memory (\w+)", self.run("none", "--memory", "1")[0].stderr)[1]

    def run(self, name, *flags, fault=None, **options):
        """Train in a folder of this name, over an old model."""
        home = self.folder / name
        (home / "spill").mkdir(parents=True, exist_ok=True)
        (home / "model.ubj").write_text("old")
        kind, at = fault or ("none", None)
        environment = self.with_faults(kind, self.folder, at) | {"TMPDIR": str(home)}
        words = ["train", self.folder / "data", "--label", "y", "--model", home / "model.ubj", "--rounds", 2]
        words += ["-p", "objective=multi:softprob", "-p", "max_depth=2", "--threads", 2, "--quiet"]
        words += ["--spill-dir", home / "spill", "--checkpoint", home / "kept", *(flags or ["--memory", self.memory])]
        done = Arrowwood(home).run(*words, check=False, env=environment, **options)
        assert not any((home / "spill").iterdir())
        return done, home / "model.ubj"

    def at_every_operation(self, kind, check):
        """Return the errors seen, from the first operation until a run has no such operation."""

        def attempt(at):
            done, model = self.run(f"{kind}{at}", fault=(kind, at))
            check(done, model, f"{kind}{at}")
            shutil.rmtree(model.parent)
            return done.stderr

        with ThreadPoolExecutor(2) as pool:
            batches = (list(pool.map(attempt, range(first, first + 16))) for first in itertools.count(1, 16))
            reached = itertools.takewhile(lambda batch: any("[fault]" in text for text in batch), batches)
            return [text for batch in reached for text in batch if "[fault]" in text]

    def check_error_or_right_model(self, done, model, _name):
        if done.returncode == 0:
            assert model.read_bytes() == self.expected
            return
        assert done.returncode == 75, done.stderr
        assert str(self.folder) in done.stderr
        assert "internal" not in done.stderr
        assert model.read_text() == "old"
        assert not list(model.parent.glob(".arrowwood-*"))


@pytest.fixture(scope="module")
def job(tmp_path_factory, with_faults):
    return Job(tmp_path_factory.mktemp("faults"), with_faults)


def test_a_failure_at_any_operation_is_an_error_that_names_the_file(job):
    errors = "".join(job.at_every_operation("fail", job.check_error_or_right_model))
    for place in ["1.parquet", "2.arrow", "3.csv", "rounds.log", "model.ubj", "write the spill", "read the spill"]:
        assert place in errors
    assert "No space left" in errors
    assert "the model was saved as" in errors


@pytest.mark.parametrize(("kind", "cause"), [("flip", "checksum is wrong"), ("cut", "cut short")])
def test_a_damaged_spill_page_never_reaches_the_model(job, kind, cause):
    errors = job.at_every_operation(kind, job.check_error_or_right_model)
    assert sum(cause in error for error in errors) > 5


def snapshot(folder):
    """The name, mode and contents of everything under a folder."""
    return frozenset(
        (path.relative_to(folder), path.stat().st_mode, path.read_bytes() if path.is_file() else None)
        for path in folder.rglob("*")
    )


def test_a_kill_at_any_operation_resumes_to_the_same_bytes(job):
    resumed_states = set()

    def resume(done, model, name):
        assert done.returncode in (0, -signal.SIGKILL)
        assert model.read_bytes() in (b"old", job.expected)
        # A resumed run sees only the files that the kill left, and most kills leave the same ones.
        state = snapshot(model.parent)
        if state not in resumed_states:
            resumed_states.add(state)
            again, model = job.run(name, "--memory", "1GiB")
            assert model.read_bytes() == job.expected, again.stderr

    assert len(job.at_every_operation("kill", resume)) > 100


def test_a_limit_on_file_size_is_an_error_and_not_a_signal(job):
    done, model = job.run("limited", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 18,) * 2))
    assert done.returncode == 75
    assert "cannot write the spill file in" in done.stderr
    assert model.read_text() == "old"


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_keeps_the_rounds_and_says_how_to_go_on(aw, stop):
    train = ["train", aw.write(coarse(20_000)), "--label", "y"]
    command = aw.command(*train, "--model", "m.ubj", "--rounds", 20_000)
    with subprocess.Popen(command, cwd=aw.folder, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("round 1/"))
        process.send_signal(stop)
        message = process.stderr.read()
    assert process.returncode == 130
    assert not (aw.folder / "m.ubj").exists()
    rounds = int(re.search(r"interrupted; (\d+) finished rounds? \w+ kept in m.ubj.checkpoint", message)[1]) + 3
    resumed = aw.run(*train, "--model", "m.ubj", "--rounds", rounds, "--checkpoint", "m.ubj.checkpoint")
    aw.run(*train, "--model", "whole.ubj", "--rounds", rounds)
    assert f"resuming after round {rounds - 3}" in resumed.stderr
    assert (aw.folder / "m.ubj").read_bytes() == (aw.folder / "whole.ubj").read_bytes()


def test_a_spill_folder_in_memory_draws_a_warning(job):
    if " /dev/shm tmpfs " not in Path("/proc/mounts").read_text() or shutil.disk_usage("/dev/shm").free < 1 << 25:
        pytest.skip("there is no tmpfs to use")
    done, _ = job.run("shm", "--memory", job.memory, "--spill-dir", "/dev/shm")
    assert done.returncode == 0
    assert done.stderr.count("/dev/shm is in memory") == 1
