"""Holdouts and backtests by time, and weights that decay with age."""

import datetime

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import TimeSeriesSplit

import arrowwood
from conftest import coarse

START = pd.Timestamp("2024-01-01")


def daily(days=100, per_day=30):
    """Rows in no order. Every value of every feature occurs early, so that any part of them has the same cuts."""
    rows = coarse(days * per_day)[["flag", "colour", "shop", "y"]]
    return rows.assign(day=START + pd.to_timedelta(np.random.default_rng(1).permutation(len(rows)) % days, "D"))


def train(rows, **options):
    return arrowwood.train({"max_depth": 3}, rows, label="y", rounds=4, **options)


@pytest.mark.parametrize("gap", ["7d", datetime.timedelta(7), pd.Timedelta(168, "h"), np.timedelta64(1, "W")])
def test_a_holdout_is_the_latest_rows_and_the_gap_is_left_out(gap):
    rows = daily()
    age = (rows.day - START).dt.days
    model = train(rows, time="day", holdout=0.2, gap=gap)
    expected = train(rows[age < 73], drop="day", evals=[rows[age >= 80]])
    assert model.feature_names == ["flag", "colour", "shop"]
    assert np.array_equal(model.predict(rows), expected.predict(rows))
    assert model.metrics["holdout"] == expected.metrics["eval"]
    assert model.stats["periods"] == [{"trained_before": "2024-03-14", "start": "2024-03-21", "end": None}]


def test_rows_of_one_time_are_never_on_both_sides():
    rows = daily(days=3)
    assert train(rows, time="day", holdout=0.4).stats["rows"] in (30, 60)
    with pytest.warns(arrowwood.ArrowwoodWarning, match="30 rows are held out against 60"):
        assert "the latest 0.1 of the rows by `day`" in repr(train(rows, time="day", holdout=0.1))


def test_times_that_differ_by_less_than_a_float_can_tell_are_kept_apart():
    rows = daily().assign(day=START + pd.to_timedelta(np.arange(3000)[::-1], "ms"))
    assert np.array_equal(
        train(rows, time="day", holdout=0.1).predict(rows), train(rows[300:], drop="day").predict(rows)
    )


def test_backtests_are_those_of_scikit_learn():
    rows = daily().assign(day=np.arange(3000))
    shuffled = rows.sample(frac=1, random_state=0)
    ours = arrowwood.cv({}, shuffled, label="y", rounds=3, time="day", folds=4, gap=50)
    theirs = arrowwood.cv({}, rows, label="y", rounds=3, drop="day", folds=TimeSeriesSplit(4, gap=50))
    assert {name: curve.tolist() for name, curve in ours.items()} == {
        name: curve.tolist() for name, curve in theirs.items()
    }


def test_a_backtest_does_not_see_the_labels_of_the_future():
    rows = daily()
    changed = rows.assign(y=rows.y.where(rows.day < START + pd.Timedelta(75, "D"), 1000))
    ours, other = (train(frame, time="day", folds=3).stats["cv"][-1]["folds"] for frame in (rows, changed))
    assert ours[:2] == other[:2]
    assert ours[2] != other[2]


def test_a_half_life_is_a_weight_that_the_model_passes_on():
    rows = daily().assign(w=lambda rows: 1.0 + rows.flag)
    decayed = rows.assign(w=rows.w * 0.5 ** ((rows.day.max() - rows.day).dt.days / 30))
    model, expected = train(rows, weight="w", time="day", half_life="30d"), train(decayed, weight="w", drop="day")
    assert model.predict(rows) == pytest.approx(expected.predict(rows), abs=1e-5)
    assert train(rows, init=model).predict(rows) == pytest.approx(train(decayed, init=expected).predict(rows), abs=1e-5)
    X = rows.drop(columns="day")
    assert np.array_equal(train(X, weight="w", time=rows.day, half_life="30d").predict(X), model.predict(X))


def test_dates_in_text_give_the_backtests_of_parquet(aw):
    rows = daily()
    aw.write(rows)
    rows.to_csv(aw.folder / "train.csv", index=False, date_format="%d/%m/%Y")
    flags = ["--label", "y", "--time", "day", "--cv", 3, "--gap", "1w", "--rounds", 2, "--model", "m.ubj"]
    ours, expected = (aw.run("train", name, *flags) for name in ("train.csv", "train.parquet"))
    assert ours.stdout == expected.stdout
    assert "backtest-3-rmse" in ours.stdout


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"time": "day"}, "nothing to decide"),
        ({"holdout": 0.2, "gap": "1d"}, "name that column"),
        ({"time": "day", "holdout": 0.2, "gap": 7}, "give it a unit"),
        ({"time": "day", "holdout": 0.2, "gap": "200d"}, "gap"),
        ({"time": "day", "folds": 2, "split_by": "shop"}, "keep one"),
        ({"time": "shop", "holdout": 0.2}, "give dates"),
        ({"time": "day", "half_life": "0d"}, "counts half"),
        ({"time": np.where(np.arange(3000) == 7, np.nan, 1.0), "holdout": 0.2}, "missing"),
    ],
)
def test_times_that_cannot_divide_the_rows_are_refused(options, words):
    with pytest.raises(arrowwood.Error, match=words):
        train(daily(), **options)
