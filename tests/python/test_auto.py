"""`auto`, ids and splitters, through the Python package."""

import re

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, StratifiedKFold, TimeSeriesSplit

import arrowwood
from conftest import assert_close, coarse


def log(rows=20_000):
    rng = np.random.default_rng(0)
    user = (30_000 ** rng.random(rows)).astype(int)
    x = rng.random(rows)
    return pd.DataFrame({"user": np.char.add("u", user.astype(str)), "x": x, "y": np.sin(user) + x + rng.random(rows)})


def test_the_choice_in_the_stats_gives_the_same_model():
    rows = coarse(800, classes=2).assign(id=[f"row {n}" for n in range(800)])
    options = {"label": "y", "drop": "shop"}
    model = arrowwood.train({}, rows, auto=True, **options)
    choice = dict(model.stats["auto"])
    assert (choice["params"]["objective"], choice["drop"]) == ("binary:logistic", ["shop", "id"])
    assert arrowwood.train(choice.pop("params"), rows, **options | choice).to_bytes() == model.to_bytes()
    assert np.array_equal(model.predict(rows), model.predict(rows.drop(columns="id")))


@pytest.mark.parametrize(("flags", "most"), [([], 8), (["-p", "eta=0.05"], 4)])
def test_trials_go_no_further_than_the_given_rounds_could(aw, flags, most):
    done = aw.run("train", aw.write(coarse(5000)), "--label", "y", "--auto", "--rounds", 4, "--model", "m.ubj", *flags)
    assert max(map(int, re.findall(r"tried .* after (\d+) rounds", done.stderr))) == most


def test_the_choice_has_folds_for_a_rule_that_needs_them():
    rows, options = coarse(600), {"label": "y", "split_by": np.arange(600) // 10}
    model = arrowwood.train({}, rows, auto=True, **options)
    choice = dict(model.stats["auto"])
    assert arrowwood.train(choice.pop("params"), rows, **options, **choice).to_bytes() == model.to_bytes()


@pytest.mark.parametrize(("estimator", "classes"), [(arrowwood.Regressor, 0), (arrowwood.Classifier, 3)])
def test_an_estimator_chooses_what_it_is_not_given(estimator, classes):
    rows = coarse(4000, classes=classes).assign(id=[f"row {n}" for n in range(4000)])
    X, y = rows.drop(columns="y"), rows.y
    auto, plain = (estimator(auto=auto).fit(X[:1000], y[:1000]) for auto in (True, False))
    assert auto.score(X[1000:], y[1000:]) > plain.score(X[1000:], y[1000:]) + 0.02
    assert len(auto.feature_importances_) == auto.n_features_in_ == X.shape[1]
    assert auto.feature_importances_[-1] == 0
    given = estimator(auto=True, max_depth=2, n_estimators=9).fit(X[:300], y[:300]).model_
    assert (given.rounds, given.parameters["max_depth"]) == (9, 2)


def test_a_regressor_stays_one_on_labels_of_0_and_1():
    rows = coarse(200, classes=2)
    assert arrowwood.Regressor(auto=True).fit(rows.drop(columns="y"), rows.y).model_.objective == "reg:squarederror"


@pytest.mark.parametrize("ids", ["text", "integers", "floats"])
@pytest.mark.parametrize("params", [{}, {"min_cat_rows": 4}, {"max_categories": 300}])
def test_xgboost_gives_our_scores_once_unlisted_categories_are_missing(params, ids, tmp_path):
    rows = log()
    if ids != "text":
        rows["user"] = rows.user.str[1:].astype(int).mask(rows.x < (0.1 if ids == "floats" else 0))
    model = arrowwood.train(params, rows, label="y", categorical="user", rounds=5)
    model.save(tmp_path / "model.json")
    listed = pd.Index(model.categories["user"])
    assert len(listed) < rows.user.nunique()
    codes = listed.get_indexer(rows.user.convert_dtypes().astype(str))
    known = rows[["user", "x"]].assign(user=pd.Categorical.from_codes(codes, listed))
    assert_close(model.predict(rows), xgb.Booster(model_file=tmp_path / "model.json").inplace_predict(known), 1e-5)


@pytest.mark.parametrize(
    "splitter",
    [
        KFold(3),
        StratifiedKFold(3, shuffle=True, random_state=0),
        GroupKFold(3),
        TimeSeriesSplit(3, gap=20),
        ShuffleSplit(1, test_size=0.3, random_state=0),
        ShuffleSplit(3, test_size=0.5, random_state=0),
    ],
)
def test_a_splitter_gives_the_losses_of_its_own_splits(splitter):
    rows = coarse(900, classes=2).drop(columns=["colour", "town", "shop"])
    groups = np.arange(900) % 17 if isinstance(splitter, GroupKFold) else None
    splits = list(splitter.split(rows, rows.y, groups))
    options = {"label": "y", "rounds": 3}
    params = {"objective": "binary:logistic", "max_depth": 2}
    models = [arrowwood.train(params, rows.iloc[train], evals=[rows.iloc[test]], **options) for train, test in splits]
    expected = np.mean([model.metrics["eval"]["logloss"] for model in models], axis=0)
    by_splitter = arrowwood.cv(params, rows, folds=splitter, split_by=groups, **options)
    assert by_splitter["test-logloss-mean"] == pytest.approx(expected, abs=1e-6)
    assert arrowwood.cv(params, rows, folds=splits, **options)["test-logloss-mean"] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("folds", "words"),
    [([([0, 1], [1, 2])], "trains on rows that it tests on"), ([([0], [99])], "into the 50 rows"), ([], "no splits")],
)
def test_bad_splits_are_refused(folds, words):
    with pytest.raises(arrowwood.UsageError, match=words):
        arrowwood.cv({}, coarse(50), label="y", folds=folds)
