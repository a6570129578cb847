"""The kit of `tests/gpu`, rehearsed on the stand-in for the driver."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from conftest import BINARY, ROOT
from kit import pack
from kit.steps import STEPS

# These take the real tools' arguments, run the job, and print the lines that the kit reads.
SANITIZER = """#!/bin/sh
mode=$2
shift 8
"$@" || exit
trap 'exit ${CRASH:-0}' EXIT
if [ "$mode" = racecheck ]; then
    echo "========= RACECHECK SUMMARY: ${HAZARDS:-0} hazards displayed (0 errors, 0 warnings)"
else
    echo "========= ERROR SUMMARY: 0 errors"
fi
"""
PROFILER = """#!/bin/sh
while [ "$1" != --log-file ]; do shift; done
cat >"$2" <<TABLE
==PROF== Connected to process 1
"ID","Kernel Name","Metric Name","Metric Unit","Metric Value"
"0","accumulate","gpu__time_duration.sum","ns","1,500,000"
"1","accumulate","gpu__time_duration.sum","ns","500,000"
TABLE
shift 2
"$@" && exit ${CRASH:-0}
"""


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    """A kit of the programs that `tests/run` has built. Only its small entries are compressed, to save time."""
    folder = tmp_path_factory.mktemp("kit")
    programs = pack.build_programs(str(ROOT / "tests/release")) | {"arrowwood": BINARY}
    for name, program in programs.items():
        (folder / name).symlink_to(program)
    pack.add_the_rest(folder, 90)
    pack.compress(folder / "generate.py", folder)
    (folder / "generate.py").unlink()
    return folder


def write_tools(folder, scripts):
    folder.mkdir()
    for name, script in scripts.items():
        (folder / name).write_text(script)
        (folder / name).chmod(0o755)
    return folder


def run(kit, out, *words, **variables):
    """The exit code, and each step's status and lines in the summary. Only the system's programs are on PATH."""
    environment = os.environ | {"OUT": str(out), "PATH": "/usr/bin:/bin", "PYTHON": sys.executable} | variables
    command = [ROOT / "tests/gpu", "run", "--kit", kit, *words]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600, check=False)
    summary = (out / "summary.txt").read_text()
    assert done.stdout.endswith(summary), done.stderr
    statuses = {line[:12].strip(): line[13:23].strip() for line in summary.splitlines() if line[:12].strip() in STEPS}
    return done.returncode, statuses, summary


def test_the_kit_keeps_to_its_time_and_claims_only_what_ran(kit, tmp_path):
    """The parts are one test, so that the kit is made once however the tests are shared among processes."""
    tools = write_tools(tmp_path / "tools", {"compute-sanitizer": SANITIZER, "ncu": PROFILER})
    rehearse_every_step(kit, tmp_path / "all", tools)

    code, statuses, summary = run(kit, tmp_path / "no tools", "--rehearse", "sanitizer", "profile")
    assert (code, set(statuses.values())) == (0, {"not run"}), summary
    assert "8 of its 8 jobs ran without it" in summary

    code, statuses, summary = run(kit, tmp_path / "race", "--rehearse", "--tools", tools, "sanitizer", HAZARDS="3")
    assert (code, statuses["sanitizer"]) == (1, "failed")
    assert "16 of 24 runs are clean" in summary

    words = ["--rehearse", "--tools", tools, "sanitizer", "profile"]
    code, statuses, summary = run(kit, tmp_path / "crash", *words, CRASH="11")
    assert (code, statuses["sanitizer"], statuses["profile"]) == (1, "failed", "failed")

    hanging, started = write_tools(tmp_path / "hanging", {"compute-sanitizer": "#!/bin/sh\nsleep 600"}), time.time()
    words = ["--rehearse", "--tools", hanging, "--seconds", "6", "sanitizer", "profile"]
    code, statuses, summary = run(kit, tmp_path / "hang", *words)
    assert (code, statuses["sanitizer"]) == (1, "timed out")
    assert "ncu" in summary or "profile      timed out" in summary
    assert time.time() - started < 300


def rehearse_every_step(kit, out, tools):
    # `cargo test` has run the other cases on the stand-in.
    code, statuses, summary = run(kit, out, "--rehearse", "--tools", tools, "--tests", "sparse_pages")
    assert (code, statuses) == (0, dict.fromkeys(STEPS, "rehearsed")), summary
    assert "passed" not in summary
    assert "24 of 24 runs are clean" in summary
    assert "accumulate: 2.00 ms in 2 launches" in summary
    records = [json.loads(line) for line in (out / "results.jsonl").read_text().splitlines()]
    assert {record["step"] for record in records} == set(STEPS)
    assert {record["step"] for record in records if record.get("by_tree", 0) > 0} == {"in-memory", "out-of-core"}
    assert sorted(file.name for file in out.iterdir()) == ["launches.csv", "log.txt", "results.jsonl", "summary.txt"]


@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="this machine has a card")
def test_without_a_card_no_step_of_the_card_runs(tmp_path):
    (tmp_path / "kit").mkdir()
    code, statuses, summary = run(tmp_path / "kit", tmp_path / "out")
    assert (code, statuses) == (77, dict.fromkeys(STEPS, "not run")), summary
