"""Holding back a worse model, the history of models, and rolling back."""

import itertools
import json
import random
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest
import xxhash

import arrowwood
from conftest import ROOT, coarse, run_guide, until

WATCH = ["dataset", "watch", "d", "in", "--settle", 0, "--model", "m.ubj", "--label", "y", "--rounds", 5]


class Loop:
    """A watched folder, its dataset and its model."""

    def __init__(self, aw):
        self.aw, self.path, self.dataset = aw, aw.folder / "m.ubj", arrowwood.Dataset(aw.folder / "d")
        (aw.folder / "in").mkdir()
        aw.write(coarse(2000, 99), "valid.parquet")

    def night(self, seed, *flags, spoil=lambda rows: rows):
        """Deliver a file unless `seed` is None, and watch once. Return the exit code."""
        if seed is not None:
            self.aw.write(spoil(coarse(1000, seed)), f"in/{seed}.parquet")
        self.last = self.aw.run(*WATCH, "--once", *flags, check=False)
        return self.last.returncode

    def statuses(self):
        return {model["number"]: model["status"] for model in self.dataset.models(self.path)}


@pytest.fixture
def loop(aw):
    return Loop(aw)


def negated(rows):
    return rows.assign(y=-3 * rows.y)


def test_a_worse_model_is_held_back_with_its_reason_until_the_day_is_corrected(loop, aw):
    judged = ["--eval", "valid.parquet"]
    assert [loop.night(seed, *judged) for seed in (1, 2)] == [0, 0]
    good = loop.path.read_bytes()
    assert loop.night(3, *judged, "--log", "json", spoil=negated) == 3
    assert loop.path.read_bytes() == good
    events = {event["event"]: event for event in map(json.loads, loop.last.stderr.splitlines())}
    *_, live, held = loop.dataset.models(loop.path)
    assert (held["status"], held["rows"], held["segments"]) == ("held_back", 3000, [[1, 3]])
    assert events["held_back"].items() >= {"model": 3, "reason": held["reason"], "metrics": held["metrics"]}.items()
    assert events["appended"]["rows"] == 1000
    for model in (live, held):
        rmse = arrowwood.load(model["file"]).evaluate(aw.folder / "valid.parquet")["rmse"]
        assert model["metrics"]["eval-rmse"] == pytest.approx(rmse)
        assert f"{rmse:.6f}" in held["reason"]

    assert loop.night(None, *judged) == 3
    aw.run("dataset", "replace", "d", 3, aw.write(coarse(1000, 3)))
    assert loop.night(None, *judged) == 0
    assert loop.night(4, *judged, "--tolerance", "500%", spoil=negated) == 0
    assert loop.statuses() == {1: "replaced", 2: "replaced", 3: "held_back", 4: "replaced", 5: "live"}
    assert "which is over 1% worse" in aw.run("dataset", "models", "d", "--model", "m.ubj").stdout


def test_a_metric_that_should_be_high_is_judged_so(loop, aw):
    aw.write(coarse(2000, 99).assign(y=lambda rows: rows.y > 1), "valid.parquet")
    flags = ["--eval", "valid.parquet", "-p", "eval_metric=auc", "--tolerance", "0", "--keep-last", 1000]
    nights = [(1, lambda y: y < 1), (2, lambda y: y > 1), (3, lambda y: y < 1)]
    assert [loop.night(n, *flags, spoil=lambda rows: rows.assign(y=f(rows.y))) for n, f in nights] == [0, 0, 3]  # noqa: B023


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda rows: rows.assign(y=rows.y + 3), "the label `y` has drifted"),
        (lambda rows: rows.assign(level=rows.level.where(rows.flag)), "the feature `level` has drifted"),
        (lambda rows: rows.drop(columns="shop"), "the feature `shop` is gone"),
    ],
)
def test_drift_holds_back_a_model_until_someone_accepts_it(loop, spoil, words):
    def dated(seed):
        return lambda rows: rows.assign(
            day=np.datetime64("2024-01-01") + np.timedelta64(seed, "D"), **({"unused": 1} if seed > 1 else {})
        )

    assert [loop.night(seed, "--max-drift", 0.2, spoil=dated(seed)) for seed in (1, 2)] == [0, 0]
    assert loop.night(3, "--max-drift", 0.2, spoil=lambda rows: spoil(dated(3)(rows))) == 3
    assert words in loop.last.stderr
    assert loop.dataset.rollback(loop.path, 3) == 3
    assert loop.statuses() == {1: "replaced", 2: "replaced", 3: "live"}


@pytest.mark.parametrize("how", ["command", "copy", "stranger"])
def test_a_rollback_stays_until_new_rows_arrive(loop, aw, how):
    loop.night(1)
    wanted = (
        loop.path.read_bytes() if how != "stranger" else arrowwood.train({}, coarse(99), label="y", rounds=1).to_bytes()
    )
    loop.night(2)
    if how == "command":
        aw.run("dataset", "rollback", "d", "--model", "m.ubj")
    else:
        loop.path.write_bytes(wanted)
    assert (loop.night(None), loop.path.read_bytes()) == (0, wanted)
    loop.night(3)
    assert arrowwood.load(loop.path).training_rows == 3000
    if how != "copy":
        loop.dataset.rollback(loop.path)
        assert loop.path.read_bytes() == wanted


def test_a_rollback_during_training_is_not_overwritten(loop, aw):
    loop.night(1)
    loop.night(2)
    aw.write(coarse(50_000, 3), "in/3.parquet")
    command = aw.command(*WATCH[:-1], 300, "--once", "--log", "json")
    with subprocess.Popen(command, cwd=aw.folder, stderr=subprocess.PIPE) as watcher:
        next(line for line in watcher.stderr if json.loads(line)["event"] == "round")
        watcher.send_signal(signal.SIGSTOP)
        loop.dataset.rollback(loop.path)
        watcher.send_signal(signal.SIGCONT)
        watcher.communicate()
    assert (watcher.returncode, loop.statuses()) == (3, {1: "live", 2: "held_back", 3: "held_back"})


def test_only_the_last_models_are_kept(loop, aw):
    for seed in range(1, 6):
        loop.night(seed, "--keep-models", 2)
    loop.dataset.remove(2)
    loop.night(None, "--keep-models", 2)
    assert [(it["number"], it["segments"]) for it in loop.dataset.models(loop.path)] == [
        (5, [[1, 5]]),
        (6, [[1, 1], [3, 5]]),
    ]
    assert len(list((aw.folder / "d/models").iterdir())) == 2
    with pytest.raises(arrowwood.UsageError, match=r"choose one of \[5, 6\]"):
        loop.dataset.rollback(loop.path, 1)
    (aw.folder / "d/models/000000000005.ubj").write_bytes(b"{}")
    with pytest.raises(arrowwood.ModelError, match="damaged"):
        loop.dataset.rollback(loop.path)
    assert loop.statuses()[6] == "live"


@pytest.mark.parametrize("kind", ["fail", "kill"])
@pytest.mark.parametrize("change", ["publish", "rollback"])
def test_a_fault_at_each_operation_leaves_a_whole_model_and_updates_it_once(aw, with_faults, kind, change):
    work, start = aw.folder / "work", aw.folder / "start"
    work.mkdir()
    path, dataset = work / "m.ubj", arrowwood.Dataset(work / "d")
    watch = ["dataset", "watch", dataset._folder, "--once", "--model", path, "--label", "y", "--rounds", 1]
    watch += ["--update", "continue", "--threads", 1]
    for seed in range(3):
        dataset.append(coarse(50, seed)[["count", "y"]])
        if seed < 2 or change == "rollback":
            aw.run(*watch)
    shutil.copytree(work, start)
    words = watch if change == "publish" else ["dataset", "rollback", dataset._folder, "--model", path]
    before, after = (2, 3) if change == "publish" else (3, 2)
    for at in itertools.count(1):
        shutil.rmtree(work)
        shutil.copytree(start, work)
        done = aw.run(*words, check=False, env=with_faults(kind, aw.folder, at))
        rounds = arrowwood.load(path).rounds
        assert rounds in ([after] if done.returncode == 0 else [before, after])
        if "[fault]" not in done.stderr:
            break
        assert done.returncode in (0, 75, -signal.SIGKILL), done.stderr
        if rounds == before:
            aw.run(*words, env=with_faults("none", aw.folder))
        aw.run(*watch, env=with_faults("none", aw.folder))
        assert arrowwood.load(path).rounds == after
        assert [model["status"] for model in dataset.models(path)].count("live") == 1
    assert at > 20


def test_a_watcher_that_is_killed_at_random_moments_takes_and_learns_each_file_once(loop, aw):
    dice = random.Random(0)
    for seed in range(1, 26):
        aw.write(coarse(100, seed), f"in/{seed}.parquet")
        while True:
            command = aw.command(*WATCH[:-1], 1, "--once", "--update", "continue", "-q")
            with subprocess.Popen(command, cwd=aw.folder, stderr=subprocess.DEVNULL) as process:
                time.sleep(dice.expovariate(1 / 0.05))
                process.kill()
            assert (seed == 1 and not loop.path.exists()) or arrowwood.load(loop.path).rounds in (seed - 1, seed)
            if process.returncode == 0:
                break
        model = arrowwood.load(loop.path)
        assert (model.rounds, model.training_rows) == (seed, 100 * seed)


def test_a_watcher_follows_a_pipe_and_a_backfill_does_not_push_out_the_newest_weeks(loop, aw):
    def week(number):
        return lambda rows: rows.assign(day=np.datetime64("2024-01-01") + np.timedelta64(number, "W"), y=float(number))

    for number in (20, 21, 1, 2):
        assert loop.night(number, "--time", "day", "--keep-last", "10d", spoil=week(number)) == 0
    model = arrowwood.load(loop.path)
    assert (model.predict(coarse(1000)).mean(), "day" in model.feature_names) == (pytest.approx(20.5, abs=0.1), False)
    with subprocess.Popen(
        aw.command("dataset", "watch", "d", "--model", "m.ubj", "--settle", 0), cwd=aw.folder
    ) as watcher:
        loop.dataset.append(iter([week(22)(coarse(500))]), commit_every=100)
        until(lambda: arrowwood.load(loop.path).training_rows == 2500)
        watcher.terminate()
    assert watcher.returncode == 130


def test_a_watched_dataset_of_format_1_goes_on_where_it_was(aw):
    shutil.copytree(ROOT / "tests/fixtures/dataset-1-watched", aw.folder, dirs_exist_ok=True)
    manifest = aw.folder / "d/arrowwood.manifest"
    body = manifest.read_text().partition("\n")[2].replace("/tmp/watched", str(aw.folder.resolve()))
    manifest.write_text(f"arrowwood-dataset 1 {xxhash.xxh3_64_hexdigest(body.encode())}\n{body}")
    old, loop = (aw.folder / "m.ubj").read_bytes(), [*WATCH[:-2], "--once"]
    (aw.folder / "in").mkdir()
    assert "is up to date" in aw.run(*loop).stderr
    (aw.folder / "in/3.csv").write_text("x,y\n5,1\n")
    aw.run(*loop)
    assert arrowwood.load(aw.folder / "m.ubj").training_rows == 5
    aw.run("dataset", "remove", "d", 1)
    aw.run("dataset", "rollback", "d", "--model", "m.ubj")
    assert (aw.folder / "m.ubj").read_bytes() == old


def test_the_guide_runs(tmp_path):
    run_guide("streaming.md", tmp_path)
    statuses = [model["status"] for model in arrowwood.Dataset(tmp_path / "flights").models(tmp_path / "delay.ubj")]
    assert statuses[:3] == ["live", "held_back", "held_back"]
    assert len((tmp_path / "scores.jsonl").read_text().splitlines()) == 4
    assert len((tmp_path / "rejects.jsonl").read_text().splitlines()) == 1


def arrive(aw, number, shift=0):
    (aw.folder / "in").mkdir(exist_ok=True)
    rows = "".join(f"{n % 50 + shift},{n * number % 7}\n" for n in range(500))
    (aw.folder / f"in/{number}.csv").write_text("x,y\n" + rows)
    return aw.folder / f"in/{number}.csv"


def test_a_rollback_outlasts_a_removal_and_a_move(aw):
    for number in (1, 2, 3):
        arrive(aw, number)
        aw.run(*WATCH, "--once")
    aw.run("dataset", "rollback", "d", "--model", "m.ubj")
    chosen = (aw.folder / "m.ubj").read_bytes()
    aw.run("dataset", "remove", "d", 1)
    aw.run(*WATCH, "--once")
    (aw.folder / "moved").mkdir()
    for name in ("d", "m.ubj"):
        (aw.folder / name).rename(aw.folder / "moved" / name)
    moved = ["dataset", "watch", "moved/d", "--model", "moved/m.ubj", "--once"]
    aw.run(*moved)
    assert (aw.folder / "moved/m.ubj").read_bytes() == chosen
    aw.run("dataset", "append", "moved/d", arrive(aw, 4))
    aw.run(*moved)
    assert len(arrowwood.Dataset(aw.folder / "moved/d").models(aw.folder / "moved/m.ubj")) == 4


def test_the_drift_of_a_replaced_segment_holds_back_a_model_on_every_run(aw):
    for number in (1, 2, 3):
        arrive(aw, number)
    loop = [*WATCH, "--once", "--max-drift", 0.3]
    aw.run(*loop)
    aw.run("dataset", "replace", "d", 2, arrive(aw, 4, shift=100).rename(aw.folder / "new.csv"))
    for _ in range(2):
        done = aw.run(*loop, check=False)
        assert done.returncode == 3
        assert "`x` has drifted" in done.stderr
