"""Searches and binned tables in Python, and the guide that shows them."""

import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import arrowwood
from conftest import coarse, run_guide

ROWS = coarse(3000)


def test_a_search_finds_what_the_command_finds(aw):
    flags = [f"--space={it}" for it in ("max_depth=2:6", "eta=0.1:0.5:log", "lambda=0,10", "drop=rare,shop")]
    aw.run("tune", aw.write(ROWS), "--label", "y", "--trials", 9, *flags, "--model", "m.ubj", "--output", "t.parquet")
    space = {"max_depth": (2, 6), "eta": (0.1, 0.5, "log"), "lambda": [0, 10], "drop": ("rare", "shop")}
    table = arrowwood.BinnedTable({}, ROWS, label="y", holdout=0.2)
    for tuning in (
        arrowwood.tune({}, ROWS, label="y", trials=9, space=space),
        arrowwood.tune({}, table, trials=9, space=space),
    ):
        assert tuning.model.to_bytes() == (aw.folder / "m.ubj").read_bytes()
        trials = tuning.trials.to_pandas().drop(columns="seconds")
        pd.testing.assert_frame_equal(trials, pd.read_parquet(aw.folder / "t.parquet").drop(columns="seconds"))
        (best,) = trials[trials.status == "best"].to_dict("records")
        assert {tuning.metric: tuning.score, **tuning.params}.items() <= best.items()


def test_a_search_may_be_judged_by_custom_code():
    def squared(margins, rows):
        return margins - rows.labels, rows.weights

    closeness = arrowwood.Metric("closeness", lambda margins, rows: -abs(margins - rows.labels), higher_is_better=True)
    tuning = arrowwood.tune({}, ROWS, label="y", rounds=9, trials=4, objective=squared, metrics=[closeness])
    assert (tuning.metric, tuning.score) == ("closeness", tuning.trials.to_pandas().closeness.max())


def test_a_table_serves_threads_and_outlives_exceptions():
    X, y = ROWS.drop(columns="y"), ROWS.y.to_numpy()
    options = {"label": y, "evals": [(X[:500], y[:500])], "rounds": 4}
    table = arrowwood.BinnedTable({"eta": 0.5}, (X[start : start + 1000] for start in range(0, 3000, 1000)), **options)
    assert (table.rows, table.feature_names) == (3000, list(X))

    def give_up(_round):
        raise KeyError

    with pytest.raises(KeyError):
        arrowwood.train({}, table, callbacks=[give_up])
    with ThreadPoolExecutor(3) as pool:
        models = list(pool.map(lambda depth: arrowwood.train({"max_depth": depth}, table, drop="town"), range(1, 7)))
    for depth, model in enumerate(models, 1):
        assert (
            model.to_bytes() == arrowwood.train({"eta": 0.5, "max_depth": depth}, X, drop="town", **options).to_bytes()
        )

    def squared(margins, rows):
        return margins - rows.labels, rows.weights

    expected = arrowwood.train({"eta": 0.5}, X, objective=squared, **options)
    assert arrowwood.train({}, table, objective=squared).to_bytes() == expected.to_bytes()


def test_a_table_with_folds_cross_validates():
    ours = arrowwood.cv({"max_depth": 2}, arrowwood.BinnedTable({}, ROWS, label="y", folds=3), rounds=3)
    expected = arrowwood.cv({"max_depth": 2}, ROWS, label="y", folds=3, rounds=3)
    assert np.array_equal(ours["test-rmse-mean"], expected["test-rmse-mean"])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_table_takes_no_other_rows_and_stays_in_its_process():
    table = arrowwood.BinnedTable({}, ROWS, label="y", rounds=1)
    for options in ({"label": ROWS.y}, {"weight": "count"}, {"evals": [ROWS]}, {"missing": -1}, {"folds": 3}):
        with pytest.raises(arrowwood.UsageError, match=f"`{next(iter(options))}` was fixed"):
            arrowwood.train({}, table, **options)
    with pytest.raises(arrowwood.UsageError, match="no rows to judge"):
        arrowwood.tune({}, table)
    with pytest.raises(arrowwood.UsageError, match="stays in the process"):
        pickle.dumps(table)
    if (child := os.fork()) == 0:
        try:
            arrowwood.train({}, table)
        except arrowwood.UsageError:
            del table
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert arrowwood.train({}, table).rounds == 1


def test_the_guide_runs_and_its_tuned_model_is_the_better_one(tmp_path):
    run_guide("guide.md", tmp_path)
    first, tuned = (
        arrowwood.load(tmp_path / name).evaluate(tmp_path / "latest.parquet") for name in ("first.ubj", "tuned.ubj")
    )
    assert tuned["logloss"] < first["logloss"]
    assert "Permutation importance" in (tmp_path / "report.html").read_text()
