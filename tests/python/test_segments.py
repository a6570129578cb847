"""`eval --by`, against pandas and scikit-learn."""

import io
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pytest
from sklearn import metrics

import arrowwood
from conftest import ROOT, coarse
from losses import OBJECTIVES

FLIGHTS = pd.read_parquet(ROOT / "examples/flights.parquet").assign(w=lambda rows: np.arange(len(rows)) % 4)


@pytest.fixture(scope="module")
def model():
    return arrowwood.train({}, FLIGHTS, label="late", weight="w", rounds=5)


def test_each_segment_has_the_figures_of_its_rows(model):
    def figures(rows):
        y, p, w = rows.late, rows.p, rows.w
        means = {"rows": len(rows), "actual": np.average(y, weights=w), "predicted": np.average(p, weights=w)}
        losses = {"logloss": metrics.log_loss, "auc": metrics.roc_auc_score, "brier": metrics.brier_score_loss}
        return pd.Series(means | {name: loss(y, p, sample_weight=w) for name, loss in losses.items()})

    flights = FLIGHTS.assign(far=FLIGHTS.distance > 1000)
    scored = flights.assign(p=model.predict(flights).astype(float))[flights.w > 0]
    expected = scored.groupby(["origin", "far"], observed=True).apply(figures).reset_index()
    found = model.evaluate_by(flights, ["origin", "far"], ["logloss", "auc", "brier"])
    pd.testing.assert_frame_equal(found.to_pandas(), expected, check_dtype=False, check_categorical=False, rtol=1e-6)
    assert pl.DataFrame(found).columns == found.names == list(expected)


@pytest.mark.parametrize("name", ["softprob", "quantiles", "aft, normal", "cox", "ranking"])
def test_a_segment_has_the_metrics_that_its_rows_have_alone(name):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 12, 900)
    if name == "ranking":
        rows = pd.DataFrame({"x": x, "y": (x + rng.integers(0, 9, 900)) // 5, "query": np.arange(900) % 60})
        model = arrowwood.train({"objective": "rank:ndcg"}, rows, label="y", group="query", rounds=3)
    else:
        rows = OBJECTIVES[name].frame({"x": x}, x / 4, 1).assign(w=rng.integers(1, 5, 900))
        model = OBJECTIVES[name].train(rows, rounds=3)
    rows["part"] = pd.Series(np.arange(900) % 3).mask(lambda part: part == 1)
    found = model.evaluate_by(rows, "part").to_pandas()
    assert found.part.fillna(-1).tolist() == [0, 2, -1]
    for at, part in enumerate([0, 2, -1]):
        alone = rows[rows.part.fillna(-1) == part]
        expected = model.evaluate(alone)
        assert found.loc[at, list(expected)].to_dict() == expected
        means = np.average(model.predict(alone), axis=0, weights=alone.get("w"))
        assert found.filter(regex="^predicted").loc[at].to_numpy() == pytest.approx(means, rel=1e-5)
    if name == "softprob":
        assert found.filter(regex="^actual").sum(axis=1).to_numpy() == pytest.approx(1)


def test_large_and_small_segments_do_not_depend_on_the_budget_or_the_order():
    rows = coarse(400_000).drop(columns=["town", "shop", "colour"])
    model = arrowwood.train({}, rows[:1000], label="y", rounds=2)
    rows["part"] = np.where(np.arange(len(rows)) % 3 == 0, np.arange(len(rows)) % 2000, 1000)
    found = model.evaluate_by(rows, "part", "mae", threads=3).to_pandas()
    assert found.equals(model.evaluate_by(rows[::-1], "part", "mae", memory="16MiB", threads=1).to_pandas())
    errors = (rows.y - model.predict(rows)).abs().groupby(rows.part)
    assert found.rows.tolist() == errors.size().tolist()
    assert found.mae.to_numpy() == pytest.approx(errors.mean().to_numpy(), rel=1e-5)


def test_equal_values_are_one_segment_and_keys_keep_their_digits(aw):
    long = [Decimal("12345678901234567890.10"), Decimal("12345678901234567890.11")]
    columns = {"x": range(6), "y": range(6), "f": [0.0, -0.0, np.nan, -np.nan, None, np.inf], "d": long * 3}
    names = pa.array(["a", "", None] * 2)
    lists = pa.ListArray.from_arrays(range(7), names.dictionary_encode())
    pyarrow.feather.write_feather(pa.table(columns | {"s": names, "l": lists}), aw.folder / "rows.arrow")
    aw.run("train", "rows.arrow", "--label", "y", "--features", "x", "--rounds", 1, "--model", "m.ubj")

    def segments(by):
        text = aw.run("eval", "rows.arrow", "--model", "m.ubj", "--by", by, "--format", "json").stdout
        return [(segment[by], segment["rows"]) for segment in json.loads(text, parse_float=Decimal)]

    assert segments("f") == [(0, 2), ("inf", 1), (None, 3)]
    assert segments("d") == [(long[0], 3), (long[1], 3)]
    assert segments("s") == [("a", 2), (None, 4)]
    assert [rows for _, rows in segments("l")] == [2, 2, 2]


def test_the_command_prints_a_table_csv_or_json(aw):
    rows = pd.DataFrame({"x": range(6), "y": [0, 1, 1, 1, 0, 1], "shop": ["10", "10", "=1+1", "=1+1", "9", "9"]})
    model = aw.train(rows, {"objective": "binary:logistic", "gamma": 99}, "--drop", "shop", rounds=1)
    rows.to_csv(aw.folder / "rows.csv", index=False)

    def run(*flags, **options):
        return aw.run("eval", "rows.csv", "--model", model, "--metric", "auc", *flags, **options)

    table = run("--by", "shop")
    assert table.stdout.splitlines() == [
        "shop  rows  actual  predicted  auc",
        "9        2     0.5   0.666667  0.5",
        "10       2     0.5   0.666667  0.5",
        "=1+1     2       1   0.666667  NaN",
    ]
    assert "in 1 of 3 segments, `auc` is NaN" in table.stderr
    assert pd.read_csv(io.StringIO(run("--by", "shop", "--format", "csv").stdout)).shop.tolist() == ["9", "10", "'=1+1"]
    last = json.loads(run("--by", "shop", "--format", "json").stdout)[-1]
    assert last == {"shop": "=1+1", "rows": 2, "actual": 1, "predicted": pytest.approx(2 / 3), "auc": None}

    for flags, words in [("--by shp", "`shop`"), ("--by shop,shop", "two columns"), ("--format csv", "add `--by`")]:
        assert words in run(*flags.split(), check=False).stderr
