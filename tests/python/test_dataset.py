"""Appending under kills and failures, and watching a folder."""

import itertools
import json
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb

from conftest import assert_close, coarse, until


def part(aw, number, rows=500, folder="."):
    """A file of rows whose `id` is its number, in one of three formats."""
    frame = coarse(rows, number).assign(id=number)
    path = aw.folder / folder / f"{number:03}.{['csv', 'parquet', 'feather'][number % 3]}"
    getattr(frame, f"to_{path.suffix[1:]}")(path, **({"index": False} if number % 3 == 0 else {}))
    return path


def counts(aw, dataset="d"):
    """The rows of each id, by reading them all."""
    if not (aw.folder / "any.ubj").exists():
        aw.train(coarse(50)[["count", "y"]], {}, rounds=0, model="any.ubj")
    done = aw.run("predict", dataset, "--model", "any.ubj", "--keep", "id", check=False)
    assert (
        done.returncode == 0 or "no rows" in done.stderr or not Path(aw.folder, dataset, "arrowwood.manifest").exists()
    ), done.stderr
    return (
        pd.Series([int(line.split(",")[0]) for line in done.stdout.splitlines()[1:]], dtype=int)
        .value_counts()
        .to_dict()
    )


def test_kills_at_200_random_moments_lose_and_repeat_nothing(aw):
    dice, kills, pause = random.Random(0), 0, 0.02
    for first in itertools.count(0, 2):
        dataset, pair = f"d{first // 20}", [part(aw, first), part(aw, first + 1)]
        before = {number: 500 for number in range(first // 20 * 20, first)}
        after = before | {first: 500, first + 1: 500}
        while True:
            with subprocess.Popen(
                aw.command("dataset", "append", dataset, *pair, "-q"), cwd=aw.folder, stderr=subprocess.DEVNULL
            ) as process:
                time.sleep(dice.uniform(0, pause))
                process.kill()
            # The pause follows the machine's speed, so that the kills fall all over an append.
            pause *= 0.8 if process.returncode == 0 else 1.04
            assert process.returncode in (0, -signal.SIGKILL)
            assert counts(aw, dataset) in ([after] if process.returncode == 0 else [before, after])
            if process.returncode == 0:
                break
            kills += 1
        assert len(list((aw.folder / dataset / "segments").iterdir())) == 2 * len(after)
        if kills >= 200:
            break


@pytest.mark.parametrize("kind", ["fail", "kill"])
def test_a_fault_at_each_operation_loses_and_repeats_nothing(aw, with_faults, kind):
    aw.run("dataset", "append", "start", part(aw, 0), part(aw, 1))
    append = [
        "dataset",
        "append",
        aw.folder / "d",
        *(part(aw, n) for n in (2, 3, 4)),
        "--keep-last",
        2000,
        "--threads",
        1,
    ]
    before, after = {0: 500, 1: 500}, dict.fromkeys([1, 2, 3, 4], 500)
    for at in itertools.count(1):
        shutil.rmtree(aw.folder / "d", ignore_errors=True)
        shutil.copytree(aw.folder / "start", aw.folder / "d")
        done = aw.run(*append, check=False, env=with_faults(kind, aw.folder, at))
        assert counts(aw) in ([after] if done.returncode == 0 else [before, after])
        if "[fault]" not in done.stderr:
            break
        assert done.returncode in (0, 75, -signal.SIGKILL), done.stderr
        assert done.returncode != 75 or (
            str(aw.folder) in done.stderr.splitlines()[-1] and "internal" not in done.stderr
        ), done.stderr
        aw.run(*append, env=with_faults("none", aw.folder))
        assert counts(aw) == after
    assert at > 60


WATCH = ["dataset", "watch", "d", "in", "--settle", 0.05]
TRAIN = ["--label", "y", "--drop", "id", "--rounds", 3]


def test_a_watcher_takes_each_finished_file_once_and_sets_bad_ones_aside(aw):
    (aw.folder / "in").mkdir()
    (aw.folder / "in/broken.parquet").write_text("not this")
    (aw.folder / "in/later.csv.part").write_text("x\n1\n")
    coarse(9).assign(id=9, y=np.nan).to_parquet(aw.folder / "in/unlabelled.parquet")
    text = part(aw, 3).read_text()
    part(aw, 1, folder="in")
    with subprocess.Popen(
        aw.command(*WATCH, "--model", "m.ubj", *TRAIN), cwd=aw.folder, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            with (aw.folder / "in/slow.csv").open("w") as slow:
                print(text[: text.index("\n", 999)], file=slow, flush=True)
                until((aw.folder / "m.ubj").exists)
                time.sleep(0.5)
                assert counts(aw) == {1: 500}
                slow.write(text[text.index("\n", 999) + 1 :])
            until(lambda: counts(aw) == {1: 500, 3: 500})
        finally:
            process.kill()
        assert "set aside as" in process.stderr.read()
    part(aw, 2, folder="in")
    with (aw.folder / "in/slow.csv").open("a") as slow:
        slow.write(text.splitlines(keepends=True)[1])
    (aw.folder / "in/slow.csv").rename(aw.folder / "in/rotated.csv")
    assert "grew after" in aw.run(*WATCH, "--once", "--model", "m.ubj", *TRAIN).stderr
    assert counts(aw) == {1: 500, 2: 500, 3: 500}
    assert {path.stem for path in (aw.folder / "in/_rejected").glob("*.error")} == {
        "broken.parquet",
        "unlabelled.parquet",
        "rotated.csv",
    }
    aw.run("train", "d", *TRAIN, "--model", "whole.ubj")
    assert (aw.folder / "m.ubj").read_bytes() == (aw.folder / "whole.ubj").read_bytes()
    assert aw.run(*WATCH, "--label", "y", check=False).returncode == 2


@pytest.mark.parametrize(
    ("flags", "again"),
    [(["--update", "continue"], TRAIN), (["-p", "process_type=update"], [*TRAIN[:4], "-p", "process_type=update"])],
)
def test_each_batch_of_arrivals_updates_the_model_once(aw, flags, again):
    (aw.folder / "in").mkdir()
    watch = [*WATCH, "--once", "--keep-last", 1000, "--model", "m.ubj", *TRAIN, *flags]
    part(aw, 1, folder="in")
    aw.run(*watch)
    first = shutil.copy(aw.folder / "m.ubj", aw.folder / "first.ubj")
    part(aw, 2, folder="in")
    part(aw, 3, folder="in")
    aw.run(*watch)
    aw.run("train", "d", "--init", first, "--model", "expected.ubj", *again)
    assert json.loads(aw.run("dataset", "info", "d", "--json").stdout)["rows"] == 1000
    assert "published" not in aw.run(*watch).stderr
    assert (aw.folder / "m.ubj").read_bytes() == (aw.folder / "expected.ubj").read_bytes()


@pytest.mark.parametrize(
    ("classes", "params"),
    [(0, {"min_child_weight": 9}), (3, {"objective": "multi:softprob", "num_class": 3, "alpha": 1})],
)
def test_a_refresh_gives_the_leaves_that_xgboosts_does(aw, classes, params):
    old, new = (coarse(2000, seed, classes).select_dtypes("number") for seed in (1, 2))
    matrices = [xgb.DMatrix(frame.drop(columns="y"), frame.y) for frame in (old, new)]
    xgb.train(params, matrices[0], 5).save_model(aw.folder / "old.json")
    params = params | {"process_type": "update", "updater": "refresh", "refresh_leaf": 1}
    theirs = xgb.train(params, matrices[1], 5, xgb_model=str(aw.folder / "old.json"))
    ours = xgb.Booster(model_file=aw.train(new, params, "--init", "old.json", rounds=5))
    assert_close(*(model.predict(matrices[1], output_margin=True) for model in (ours, theirs)), 1e-4)


def test_a_mistyped_flag_moves_no_file_and_a_new_class_does_not_stop_a_continued_model(aw):
    (aw.folder / "in").mkdir()
    (aw.folder / "in/1.csv").write_text("x,y\n1,a\n2,b\n")
    watch = [*WATCH, "--once", "--model", "m.ubj", "--update", "continue", "--label"]
    assert aw.run(*watch, "yy", check=False).returncode == 1
    assert "published" in aw.run(*watch, "y").stderr
    (aw.folder / "in/2.csv").write_text("x,y\n1,c\n")
    (aw.folder / "in/3.csv").write_text("x,y\n3,a\n")
    assert "published" in aw.run(*watch, "y").stderr
    assert "no such class" in (aw.folder / "in/_rejected/2.csv.error").read_text()
