"""Seeded random models in other runtimes: our ONNX files in onnxruntime, and our model files in Treelite."""

import unicodedata

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import treelite
import xgboost

import arrowwood
from conftest import assert_close, coarse

pytestmark = pytest.mark.filterwarnings("ignore::arrowwood.ArrowwoodWarning")

# Each objective's parameters, and the kind of label that `coarse` makes for it. Between them they have every link.
OBJECTIVES = [
    ({"objective": "reg:squarederror"}, 0),
    ({"objective": "reg:absoluteerror"}, 0),
    ({"objective": "reg:pseudohubererror"}, 0),
    ({"objective": "reg:squaredlogerror"}, "positive"),
    ({"objective": "reg:logistic"}, "small"),
    ({"objective": "binary:logistic"}, 2),
    ({"objective": "binary:logitraw"}, 2),
    ({"objective": "binary:hinge"}, 2),
    ({"objective": "count:poisson"}, "positive"),
    ({"objective": "reg:gamma"}, "positive"),
    ({"objective": "reg:tweedie"}, "positive"),
    ({"objective": "survival:cox"}, "positive"),
    ({"objective": "survival:aft"}, "positive"),
    ({"objective": "rank:ndcg"}, 4),
    ({"objective": "multi:softprob"}, 4),
    ({"objective": "multi:softmax"}, 3),
    ({"objective": "multi:softprob", "multi_strategy": "multi_output_tree"}, 3),
    ({"objective": "reg:quantileerror", "quantile_alpha": 0.3}, 0),
    ({"objective": "reg:quantileerror", "quantile_alpha": [0.48, 0.5, 0.52]}, 0),
    ({"objective": "reg:expectileerror", "expectile_alpha": [0.2, 0.5, 0.9]}, 0),
    ({"objective": "reg:squarederror", "labels": 2}, 0),
]


def random_model(number, seed, has_text):
    """A model with random options, and rows that it has not seen."""
    params, label = OBJECTIVES[number]
    dice = np.random.default_rng([number, seed])

    def table(rows, seed):
        frame = coarse(rows, seed, label).astype(dict.fromkeys(["colour", "town", "shop"], "str"))
        frame["code"] = dice.integers(0, 300, rows)
        frame["real"] = dice.normal(size=rows).astype(np.float32)
        # Sorting part of the labels by a column gives that column some splits.
        for column, part in [(frame.code * 7919 % 300, slice(0, None, 2)), (frame.real, slice(1, None, 4))]:
            frame.loc[column[part].sort_values().index, "y"] = np.sort(frame.y[part])
        return frame if has_text else frame.drop(columns=["colour", "town", "shop"])

    rows, params = table(2000, seed), dict(params)
    options = {"label": "y", "categorical": ["code"] * has_text, "rounds": int(dice.integers(1, 9))}
    if params.pop("labels", None):
        rows, options["label"] = rows.assign(z=rows.y**2 + 50), ["y", "z"]
    if params["objective"] == "rank:ndcg":
        rows, options["group"] = rows.assign(query=np.arange(2000) // 20), "query"
    if params["objective"] == "survival:aft":
        rows, options = rows.assign(z=2 * rows.y), options | {"label": None, "label_lower": "y", "label_upper": "z"}
    params |= {"max_depth": dice.integers(1, 9), "max_cat_to_onehot": dice.choice([1, 4, 20])}
    params |= {"max_cat_threshold": dice.choice([4, 64, 300])}
    params |= [{}, {"rate_drop": 0.3}, {"grow_policy": "lossguide", "max_leaves": 20}][dice.integers(3)]
    model = arrowwood.train(params, rows, **options)
    new = table(500, seed + 100)[model.feature_names]
    new = new.assign(real=new.real.mask(dice.random(500) < 0.1, dice.choice([np.nan, np.inf, -np.inf], 500)))
    if has_text:
        new = new.assign(code=new.code + dice.choice([0, 0, 250], 500), town=new.town.replace("é1", "unseen"))
    return model, new


def in_onnxruntime(contents, rows):
    onnx.checker.check_model(onnx.load_from_string(contents), full_check=True)
    session = onnxruntime.InferenceSession(contents)
    assert [(it.name, it.shape) for it in session.get_inputs()] == [(name, ["n", 1]) for name in rows]

    def tensor(column, element):
        if element == "tensor(string)":
            return column.astype(object).fillna("").map(str).to_numpy(object)
        return column.to_numpy(np.float32)

    inputs = {it.name: tensor(rows[it.name], it.type)[:, None] for it in session.get_inputs()}
    (scores,) = session.run(["prediction"], inputs)
    assert [it.shape for it in session.get_outputs()] == [["n", scores.shape[1]]]
    return scores[:, 0] if scores.shape[1] == 1 else scores


@pytest.mark.parametrize("number", range(len(OBJECTIVES)))
def test_a_random_model_agrees_with_onnxruntime(number):
    for seed in range(3):
        model, rows = random_model(number, seed, has_text=True)
        assert_close(in_onnxruntime(model.to_onnx(), rows), model.predict(rows), 1e-5)


@pytest.mark.parametrize("number", range(len(OBJECTIVES)))
def test_a_random_model_agrees_with_treelite_or_is_refused(tmp_path, number):
    params = OBJECTIVES[number][0]
    for seed, name in enumerate(["m.json", "m.ubj"]):
        model, rows = random_model(number, seed, has_text=False)
        model.save(tmp_path / name)
        # Treelite would not sort the quantiles, and does not know expectiles.
        if any(isinstance(value, list) for value in params.values()):
            with pytest.raises(treelite.TreeliteError):
                treelite.frontend.load_xgboost_model(tmp_path / name)
            continue
        loaded = treelite.frontend.load_xgboost_model(tmp_path / name)
        theirs = treelite.gtil.predict(loaded, rows.to_numpy(np.float32)).squeeze()
        assert_close(theirs.argmax(1) if "softmax" in model.objective else theirs, model.predict(rows), 1e-5)


def test_treelite_refuses_categories_that_are_matched_by_name(tmp_path):
    random_model(0, 0, has_text=True)[0].save(tmp_path / "m.ubj")
    with pytest.raises(treelite.TreeliteError, match="categorical encoder"):
        treelite.frontend.load_xgboost_model(tmp_path / "m.ubj")


ROWS = coarse(1500, classes="positive").assign(years=lambda rows: 1 + rows["count"] / 9, start=lambda rows: rows.y / 9)


@pytest.mark.parametrize(
    ("params", "options"),
    [
        ({}, {"rounds": 0}),
        ({"gamma": 1e9}, {"features": ["town"]}),
        ({}, {"missing": 3}),
        ({}, {"categorical": ["flag", "level", "count"], "missing": 3}),
        ({}, {"ordered": {"colour": ["c2", "c0", "c1"]}}),
        ({"max_categories": 5}, {}),
        ({"objective": "count:poisson"}, {"exposure": "years"}),
        ({"objective": "count:poisson"}, {"base_margin": "start"}),
        ({"objective": "multi:softprob"}, {"label": "flag", "base_margin": ["years", "start"]}),
        ({"eta": 1}, {"holdout": 0.5, "early_stopping": 3, "rounds": 50}),
    ],
)
def test_each_option_reaches_the_graph(params, options):
    model = arrowwood.train(params, ROWS, **{"label": "y", "rounds": 6} | options)
    rows = ROWS[[*model.feature_names, *model._facts["base_margin"]]]
    assert_close(in_onnxruntime(model.to_onnx(), rows), model.predict(rows), 1e-5)


def test_times_markers_and_spellings_are_read_as_in_scoring(aw):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(ROWS["count"], "D")
    rows = ROWS[["level", "town", "y"]].assign(day=days, level=ROWS.level.fillna(-999), y=ROWS.y + ROWS["count"])
    rows.to_csv(aw.folder / "rows.csv", index=False)
    aw.run("train", "rows.csv", "--label", "y", "--missing", "-999,é2", "--model", "m.ubj")
    aw.run("export", "m.ubj", "--to", "onnx", "--output", "m.onnx")
    model = arrowwood.load(aw.folder / "m.ubj")
    model.export(aw.folder / "python.onnx")
    assert (aw.folder / "m.onnx").read_bytes() == (aw.folder / "python.onnx").read_bytes() == model.to_onnx()

    decomposed = rows.town.map(lambda town: unicodedata.normalize("NFD", town), na_action="ignore")
    inputs = rows.assign(day=(days - pd.Timestamp(0)).dt.total_seconds(), town=decomposed)[model.feature_names]
    assert_close(in_onnxruntime(model.to_onnx(), inputs), model.predict(aw.folder / "rows.csv"), 1e-5)


def test_a_model_of_xgboost_with_codes_and_pruned_nodes_is_exported():
    rows = ROWS[["count", "level", "rare"]].astype(float)
    matrix = xgboost.DMatrix(rows.to_numpy(), ROWS.y, feature_types=["c", "q", "c"], enable_categorical=True)
    pruned = xgboost.train({"tree_method": "exact", "gamma": 5}, xgboost.DMatrix(rows.to_numpy(), ROWS.y), 5)
    for booster in (xgboost.train({}, matrix, 5), pruned):
        model = arrowwood.from_xgboost(booster).with_feature_names(["_t0", "__c0", "a b"])
        scores = in_onnxruntime(model.to_onnx(), rows.set_axis(model.feature_names, axis=1))
        assert_close(scores, booster.inplace_predict(rows.to_numpy()), 1e-5)


def test_a_tiny_probability_keeps_its_digits():
    model = arrowwood.train({"objective": "binary:logistic"}, ROWS, label="flag", features=["y"], base_margin="start")
    rows = ROWS[["y"]].assign(start=-40.0)
    assert in_onnxruntime(model.to_onnx(), rows) == pytest.approx(model.predict(rows), rel=1e-4, abs=0)


def test_what_cannot_be_exported_is_refused(aw):
    arrowwood.train({}, ROWS.rename(columns={"count": "prediction"}), label="y").save(aw.folder / "m.ubj")
    before = (aw.folder / "m.ubj").read_bytes()
    for flags, cause in [
        ("--output m.onnx", "`prediction` cannot be exported"),
        ("--output m.onnx --to pmml", "choose from `onnx`"),
        ("--output m.ubj", "named twice"),
        ("--output other.ubj", "must end in .onnx"),
    ]:
        assert cause in aw.run("export", "m.ubj", *flags.split(), check=False).stderr
    assert [file.read_bytes() for file in aw.folder.iterdir()] == [before]
