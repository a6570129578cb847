"""`Stepper`, `Model.slice` and `Model.explain`."""

import numpy as np
import pandas as pd
import pytest
import shap
from matplotlib import pyplot

import arrowwood
from conftest import ROOT

FLIGHTS = pd.read_parquet(ROOT / "examples/flights.parquet").head(4000)


def test_steps_with_rates_give_the_model_of_a_list_of_rates_in_python_and_the_command(aw):
    stepper = arrowwood.Stepper({"max_depth": 3}, arrowwood.BinnedTable({}, FLIGHTS, label="late", holdout=0.2))
    rounds = [stepper.step(learning_rate=rate) for rate in (0.9, 0.5, 0.1)]
    params = {"max_depth": 3, "learning_rates": [0.9, 0.5], "eta": 0.1}
    model = arrowwood.train(params, FLIGHTS, label="late", holdout=0.2, rounds=3)
    assert stepper.model().to_bytes() == model.to_bytes()
    assert [finished.metrics["holdout"]["logloss"] for finished in rounds] == model.metrics["holdout"]["logloss"]
    saved = aw.train(FLIGHTS, params, "--holdout", 0.2, rounds=3, model="m.ubj", label=("--label", "late"))
    assert saved.read_bytes() == model.to_bytes()


def test_an_objective_and_a_metric_see_whole_sets_in_row_order():
    rows = FLIGHTS.assign(query=np.arange(4000) // 10 * 7919 % 401, w=np.arange(4000) // 10 % 3)
    table = arrowwood.BinnedTable({}, rows, label="distance", group="query", weight="w", evals=[rows.tail(500)])
    stepper, kept = arrowwood.Stepper({}, table), rows[rows.w > 0]

    def objective(margins, whole):
        assert whole.labels.tolist() == kept.distance.tolist()
        assert whole.weights.tolist() == kept.w.tolist()
        assert whole.groups.tolist() == [10] * (len(kept) // 10)
        return margins - whole.labels, np.ones_like(margins)

    for _ in range(12):
        stepper.step(objective)
    margins, whole = stepper.rows("eval")
    assert margins.tolist() == stepper.model().predict(rows.tail(500).query("w > 0"), "margin").tolist()
    assert np.corrcoef(margins, whole.labels)[0, 1] > 0.99

    scattered = arrowwood.BinnedTable({}, FLIGHTS, label="distance", group="origin")
    with pytest.raises(arrowwood.DataError, match="sort by group"):
        arrowwood.Stepper({}, scattered).rows()


def test_a_slice_has_the_rounds_that_it_names():
    model = arrowwood.train({}, FLIGHTS, label="late", rounds=5)
    assert model.slice(range(2, 4)).predict(FLIGHTS).tolist() == model.predict(FLIGHTS, rounds=(2, 4)).tolist()
    with pytest.raises(arrowwood.UsageError, match="no round -1"):
        model.slice([-1])


@pytest.mark.parametrize("form", ["frame", "csv"])
def test_an_explanation_adds_up_and_shap_plots_its_categories_by_name(form, tmp_path):
    rows = FLIGHTS.head(300).assign(when=pd.date_range("2020", periods=300), e=[[n % 3, 1.5] for n in range(300)])
    if form == "csv":
        rows.drop(columns="e").to_csv(tmp_path / "rows.csv", index=False)
    data = rows if form == "frame" else tmp_path / "rows.csv"
    model = arrowwood.train({}, data, label="late", rounds=5)
    explanation = model.explain(data)
    assert explanation.values.sum(1) + explanation.base_values == pytest.approx(model.predict(data, "margin"), abs=1e-5)
    assert explanation[:, "distance"].data.tolist() == rows.distance.tolist()

    pyplot.switch_backend("agg")
    shap.plots.waterfall(explanation[0], max_display=50, show=False)
    shown = " ".join(label.get_text() for label in pyplot.gcf().axes[0].get_yticklabels())
    assert f"{rows.carrier[0]} = carrier" in shown
    shap.plots.scatter(explanation[:, "origin"], show=False)
    assert {label.get_text() for label in pyplot.gcf().axes[0].get_xticklabels()} == set(rows.origin)
    shap.plots.beeswarm(explanation, show=False)
    pyplot.close("all")


def test_an_explanation_of_a_matrix_has_an_axis_for_the_classes():
    X = np.random.default_rng(0).random((90, 4))
    model = arrowwood.train({}, X, label=np.array(["a", "b", "c"])[(X[:, 0] * 3).astype(int)], rounds=2)
    explanation = model.explain(X)
    assert explanation.shape == (90, 4, 3)
    assert explanation[:, :, "b"].values.tolist() == model.predict(X, "contribs")[:, 1, :-1].tolist()
