"""What `arrowwood.xgboost` promises beyond agreeing with XGBoost: the same bytes, the budget, and clear refusals."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xgboost
from matplotlib import pyplot
from sklearn.utils.estimator_checks import check_estimator

import arrowwood
import arrowwood.xgboost as xgb
from conftest import PACKAGE_ENV, ROOT, run_guide

X = np.random.default_rng(0).normal(size=(3000, 5))
Y = X[:, 0] * X[:, 1] + X[:, 2]


def output_of(code):
    done = subprocess.run([sys.executable, "-c", code], env=PACKAGE_ENV, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "params", [{"subsample": 0.7}, {"rate_drop": 0.3}, {"tree_method": "sampled", "sample_rows": 500}]
)
def test_the_trees_are_those_of_arrowwood_train_in_any_budget(params):
    expected = arrowwood.train(params, X, label=Y, rounds=5, evals=[(X[:99], Y[:99])])
    for resources in ({}, {"nthread": 1, "memory": "40MiB"}):
        history = {}
        watched = [(xgb.DMatrix(X[:99], Y[:99]), "v")]
        booster = xgb.train(params | resources, xgb.DMatrix(X, Y), 5, evals=watched, evals_result=history)
        assert bytes(booster.save_raw()) == expected.to_bytes()
        assert history["v"] == expected.metrics["eval"]


def test_pages_are_kept_until_the_rows_or_the_bins_change(monkeypatch):
    binned = []
    monkeypatch.setattr(xgb._job, "BinnedTable", lambda *a, **k: binned.append(1) or arrowwood.BinnedTable(*a, **k))
    matrix = xgb.DMatrix(X, Y)
    assert not binned
    for params in ({"max_depth": 2, "lambda": 9}, {"eta": 0.1, "subsample": 0.5}):
        assert xgb.train(params, matrix, 2).model.to_bytes() == arrowwood.train(params, X, label=Y, rounds=2).to_bytes()
    assert len(binned) == 1
    xgb.train({"max_bin": 9}, matrix, 1)
    matrix.set_label(-Y)
    assert np.corrcoef(xgb.train({"max_bin": 9}, matrix, 9).predict(matrix), Y)[0, 1] < -0.8
    assert len(binned) == 3


def test_an_iterator_is_read_once_and_trained_on_within_the_budget():
    code = """
import numpy as np, arrowwood.xgboost as xgb
def peak():
    return int(next(line for line in open('/proc/self/status') if 'VmHWM' in line).split()[1]) >> 10
class Batches(xgb.DataIter):
    read = 0
    def reset(self):
        pass
    def next(self, input_data):
        if self.read < self.count:
            X = np.random.default_rng(self.read).random((10_000, 100), np.float32)
            input_data(data=X, label=X[:, 0])
        self.read += 1
        return self.read <= self.count
for count in (1, 60):
    before, batches = peak(), Batches()
    batches.count = count
    with xgb.config_context(memory='64MiB'):
        xgb.train({'max_depth': 3}, xgb.ExtMemQuantileDMatrix(batches), 2)
print(batches.read, peak() - before)
"""
    read, added = map(int, output_of(code).split())
    assert read == 61
    assert added <= 64


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda rows: xgb.train({"booster": "gblinear"}, rows), "gblinear"),
        (lambda rows: xgb.XGBRegressor(tree_method="exact").fit(X, Y), "exact"),
        (lambda rows: xgb.Booster({"tree_method": "sampled"}, [rows]).update(rows, 0), "sampled"),
        (lambda rows: xgb.Booster({"process_type": "update"}).update(rows, 0), "process_type=update"),
        (lambda rows: xgb.train({"tree_method": "sampled"}, rows, obj=print), "`obj`"),
        (lambda rows: xgb.train({"tree_method": "sampled"}, rows, evals=[(rows, "t")], custom_metric=print), "sampled"),
        (
            lambda rows: xgb.train(
                {"tree_method": "sampled"}, rows, callbacks=[xgb.callback.LearningRateScheduler(abs)]
            ),
            "change parameters",
        ),
        (lambda rows: xgb.DMatrix(X, data_split_mode=1), "data_split_mode"),
        (lambda rows: xgb.train({}, rows, 1).save_raw("deprecated"), "deprecated"),
        (lambda rows: xgb.set_config(use_rmm=True), "use_rmm"),
        (lambda rows: xgb.train({}, xgb.DMatrix(X)), "no labels"),
        (lambda rows: xgb.train({"max_bin": 9}, xgb.QuantileDMatrix(X, Y, max_bin=8)), "max_bin"),
    ],
)
def test_a_refusal_names_its_cause(call, named):
    with pytest.raises(xgb.XGBoostError, match=named):
        call(xgb.DMatrix(X, Y))


def test_what_is_not_used_is_warned_of():
    rows = xgb.DMatrix(X, Y)
    with pytest.warns(arrowwood.ArrowwoodWarning, match="`huber_slope`, `silent`, `skip_drop`") as caught:
        booster = xgb.train({"silent": 1, "skip_drop": 0.5, "huber_slope": 2}, rows, 3)
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.warns(arrowwood.ArrowwoodWarning, match="approx_contribs"):
        booster.predict(rows, pred_contribs=True, approx_contribs=True)
    with pytest.warns(arrowwood.ArrowwoodWarning, match="negative"):
        xgb.train({}, rows, 1, obj=lambda margins, _: (margins - Y, X[:, 0] + 2))
    with pytest.warns(arrowwood.ArrowwoodWarning, match="CPU is used in place of `cuda:99`"):
        assert xgb.train({"device": "cuda:99"}, rows, 3).save_raw() == booster.save_raw()


def test_files_pass_between_the_two_libraries_and_the_command(aw):
    frame = pd.DataFrame({"x": X[:, 0], "town": pd.Categorical(np.array(list("pqrstu"))[np.arange(3000) % 6])})
    label = Y + frame.town.isin(["p", "t"]) * 3
    for writer, reader in [(xgb, xgboost), (xgboost, xgb)]:
        booster = writer.train({}, writer.DMatrix(frame, label), 3)
        booster.save_model(aw.folder / "m.ubj")
        loaded = reader.Booster(model_file=aw.folder / "m.ubj")
        assert loaded.inplace_predict(frame) == pytest.approx(booster.inplace_predict(frame), abs=1e-5)
        assert aw.predict("m.ubj", frame) == pytest.approx(booster.inplace_predict(frame), abs=1e-5)
        more = reader.train({}, reader.DMatrix(frame, label), 2, xgb_model=loaded)
        assert abs(more.inplace_predict(frame) - label).mean() < abs(booster.inplace_predict(frame) - label).mean()


def test_names_stay_text_in_dumps_and_plots():
    name = 'a"] $x^$ \\'
    booster = xgb.train({"max_depth": 1}, xgb.DMatrix(X[:, 2:3], Y, feature_names=[name]), 1)
    assert r'label="a\"] $x^$ \\<' in xgb.to_graphviz(booster).source
    pyplot.switch_backend("agg")
    for axes in (xgb.plot_importance(booster), xgb.plot_tree(booster)):
        axes.figure.canvas.draw()
    pyplot.close("all")


def test_the_regressor_passes_the_checks_of_scikit_learn():
    results = check_estimator(xgb.XGBRegressor(n_estimators=20), on_fail=None, on_skip=None)
    # XGBoost's predictions have 32 bits, and its labels are refused in other words.
    expected = {"check_regressor_multioutput", "check_supervised_y_no_nan"}
    assert {result["check_name"] for result in results if result["status"] == "failed"} <= expected


def test_optuna_and_shap_take_the_module_once_it_is_installed():
    code = """
import arrowwood.xgboost as xgb
xgb.install()
import numpy as np, optuna, shap, sys
from optuna_integration import XGBoostPruningCallback
X = np.random.default_rng(0).normal(size=(500, 4))
y = X[:, 0] + X[:, 1] > 0
rows = xgb.DMatrix(X, y)
def objective(trial):
    params = {'eta': [0.5, 0.001][trial.number % 2], 'objective': 'binary:logistic'}
    pruning = [XGBoostPruningCallback(trial, 'test-logloss')]
    if trial.number > 1:
        return xgb.cv(params, rows, 5, callbacks=pruning).iloc[-1, 2]
    xgb.train(params, rows, 5, evals=[(rows, 'test')], callbacks=pruning, verbose_eval=False)
    return 0
study = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(upper=0.6))
study.optimize(objective, n_trials=4)
print(*(trial.state.name for trial in study.trials))
classifier = xgb.XGBClassifier(n_estimators=5).fit(X, y)
for model in (classifier, classifier.get_booster()):
    for background in (None, X[:50]):
        explanation = shap.TreeExplainer(model, background)(X)
        margins = explanation.values.sum(1) + explanation.base_values
        assert np.allclose(margins, classifier.predict(X, output_margin=True), atol=1e-4)
assert not any('libxgboost' in line for line in open('/proc/self/maps'))
"""
    assert output_of(code).split() == ["COMPLETE", "PRUNED", "COMPLETE", "PRUNED"]


def test_the_page_runs(tmp_path):
    run_guide("drop-in.md", tmp_path)


def test_a_forked_child_has_the_trees_of_an_open_job_and_a_matrix_keeps_no_threads():
    code = """
import os, time, numpy as np, arrowwood.xgboost as xgb
X = np.random.default_rng(0).normal(size=(500, 4))
matrices = [xgb.DMatrix(X, X[:, 0]) for _ in range(20)]
for rows in matrices:
    xgb.train({'nthread': 4}, rows, 1)
time.sleep(1)
assert len(os.listdir('/proc/self/task')) < 20
booster = xgb.Booster({}, [rows])
booster.update(rows, 0)
if os.fork() == 0:
    booster.update(rows, 1)
    print(booster.num_boosted_rounds(), booster.inplace_predict(X).sum(), flush=True)
    os._exit(0)
os.wait()
booster.update(rows, 1)
print(booster.num_boosted_rounds(), booster.inplace_predict(X).sum())
"""
    child, parent = output_of(code).splitlines()
    assert child == parent


def test_a_matrix_and_a_models_codes_of_format_1_open():
    folder = ROOT / "tests/fixtures/drop-in-1"
    matrix = xgb.DMatrix(folder / "rows.bin")
    assert (matrix.feature_names, matrix.feature_types) == (["size", "x"], ["c", "float"])
    assert matrix.get_label().tolist() == [0, 10, 20]
    booster = xgb.Booster(model_file=folder / "model.json")
    assert booster.predict(matrix).tolist() == [0, 10, 20]
    assert booster.inplace_predict(matrix.get_data().toarray()).tolist() == [0, 10, 20]
