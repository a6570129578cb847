"""Programs that run under both `import xgboost` and `import arrowwood.xgboost`, and must give the same results.

The features have few values, so that both libraries find the same cuts. No value is missing, and the two then send
missing values different ways on purpose, so the programs leave that direction out.
"""

import copy
import json
import pickle
import re
import warnings

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xgboost
from matplotlib import pyplot
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics import mean_absolute_error, ndcg_score
from sklearn.model_selection import GridSearchCV, KFold

import arrowwood.xgboost

RANDOM = np.random.default_rng(5)
X = RANDOM.integers(1, 12, (1200, 4)).astype(np.float32)
Y = X[:, 0] * X[:, 1] / 20 + np.sin(X[:, 2]) + RANDOM.normal(size=1200)
W = RANDOM.uniform(0.5, 2, 1200)
CLASSES = np.digitize(Y, [1, 3])
NAMES = ["a", "b", "c", "d"]
FRAME = pd.DataFrame(X, columns=NAMES).astype({"b": int}).assign(town=pd.Categorical(RANDOM.choice(list("pqr"), 1200)))
SHALLOW = {"max_depth": 2}
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


def halves(xgb, label=Y, **roles):
    def half(rows):
        return xgb.DMatrix(X[rows], label[rows], **{role: values[rows] for role, values in roles.items()})

    return half(slice(800)), half(slice(800, None))


def failure(call):
    """The standard kind of the exception that `call` raises."""
    with pytest.raises((ValueError, TypeError, IndexError, AttributeError, NotImplementedError)) as caught:
        call()
    return next(kind.__name__ for kind in caught.type.__mro__ if kind.__module__ == "builtins")


@program
def matrices(xgb, folder):
    holes = np.where(X == 3, -9, X)
    matrix = xgb.DMatrix(holes, Y, weight=W, missing=-9, feature_names=NAMES, feature_types=["q"] * 4)
    holes[:] = 0
    matrix.set_info(base_margin=-Y, label_lower_bound=W, feature_weights=[1, 2, 3, 4])
    matrix.save_binary(folder / "rows.bin")
    for each in (matrix, matrix.slice([7, 2, 900]), xgb.DMatrix(folder / "rows.bin")):
        yield each.num_row(), each.num_col(), each.num_nonmissing(), each.feature_names, each.feature_types
        yield each.get_label(), each.get_weight(), each.get_base_margin(), each.get_float_info("label_lower_bound")
        yield each.get_data().toarray()
    for data in (
        FRAME,
        pl.from_pandas(FRAME[NAMES]),
        pa.table(FRAME[NAMES]),
        sparse.csc_matrix(X - 1),
        X.tolist(),
        FRAME.a,
    ):
        matrix = xgb.DMatrix(data)
        yield matrix.feature_names, matrix.get_data().toarray(), matrix.get_label(), matrix.get_weight()
    yield xgb.DMatrix(FRAME).feature_types
    yield [(name, it and it.to_pylist()) for name, it in xgb.DMatrix(FRAME).get_categories(True).to_arrow()]
    grouped = xgb.DMatrix(X, qid=np.arange(1200) // 500)
    yield grouped.get_group(), grouped.get_uint_info("group_ptr"), failure(lambda: grouped.slice([1]))
    yield xgb.QuantileDMatrix(X, Y).get_quantile_cut()
    dump_svmlight_file(X - 1, Y, str(folder / "rows.svm"))
    np.savetxt(folder / "rows.csv", np.column_stack([Y, X]), delimiter=",")
    for uri in ("rows.svm?format=libsvm", "rows.csv?format=csv&label_column=0"):
        matrix = xgb.DMatrix(f"{folder}/{uri}")
        yield matrix.get_label(), matrix.num_nonmissing()
    yield failure(lambda: xgb.DMatrix(FRAME.astype({"town": str}))), failure(lambda: xgb.DMatrix(X, Y * np.nan))
    yield failure(lambda: xgb.DMatrix(FRAME, enable_categorical=False)), failure(lambda: xgb.DMatrix(folder / "none"))


@program
def iterators(xgb, folder):
    class Batches(xgb.DataIter):
        def __init__(self, convert, **options):
            self.convert, self.buffer = convert, np.empty((300, 4), np.float32)
            super().__init__(**options)
            self.reset()

        def reset(self):
            self.start = 0

        def next(self, input_data):
            rows = slice(self.start, self.start + 300)
            if self.start < len(X):
                self.buffer[:] = X[rows]
                input_data(data=self.convert(self.buffer), label=Y[rows], weight=W[rows])
            self.start += 300
            return self.start <= len(X)

    for convert in (np.asarray, sparse.csr_matrix, lambda rows: pd.DataFrame(rows, columns=NAMES)):
        external = xgb.ExtMemQuantileDMatrix(Batches(convert, cache_prefix=str(folder / "cache")), max_bin=64)
        watched = xgb.QuantileDMatrix(Batches(convert), ref=external, max_bin=64)
        history = {}
        booster = xgb.train(SHALLOW | {"max_bin": 64}, external, 3, evals=[(watched, "w")], evals_result=history)
        yield history, booster.predict(watched), external.num_row(), external.get_label(), external.feature_names


@program
def early_stopping_and_continuing(xgb, folder):
    dtrain, dvalid = halves(xgb, weight=W)
    dvalid.set_weight([])
    history, params = {}, [("max_depth", 3), ("eta", 0.8), ("eval_metric", "mae"), ("eval_metric", "rmse")]
    watched = [(dtrain, "train"), (dvalid, "valid")]
    booster = xgb.train(params, dtrain, 40, watched, evals_result=history, early_stopping_rounds=2, verbose_eval=3)
    yield history, booster.best_iteration, booster.best_score, booster.num_boosted_rounds(), booster.predict(dvalid)
    booster.save_model(folder / "model.json")
    for start in (booster, folder / "model.json", booster.save_raw()):
        more = xgb.train(params, dtrain, 2, xgb_model=start)
        yield more.num_boosted_rounds(), more.predict(dvalid), booster.num_boosted_rounds()
    refreshing = {"process_type": "update", "updater": "refresh", "eta": 0.8}
    yield xgb.train(refreshing, dvalid, 2, xgb_model=booster, evals=[(dvalid, "valid")]).predict(dvalid)


@program
def custom_objectives_and_metrics(xgb, folder):
    def centred(margins, matrix):
        residuals = (margins - matrix.get_label()) * matrix.get_weight()
        return residuals - residuals.mean() / 2, matrix.get_weight()

    def figures(scores, matrix):
        return [("median", np.median(abs(scores - matrix.get_label()))), ("first", scores[0])]

    def softmax(margins, matrix):
        shares = np.exp(margins) / np.exp(margins).sum(1, keepdims=True)
        return shares - np.eye(3)[matrix.get_label().astype(int)], 2 * shares * (1 - shares)

    dtrain, dvalid = halves(xgb, weight=W)
    history, params = {}, SHALLOW | {"disable_default_eval_metric": 1}
    booster = xgb.train(
        params, dtrain, 4, evals=[(dvalid, "v")], obj=centred, custom_metric=figures, evals_result=history
    )
    yield history, booster.predict(dvalid)
    dtrain, dvalid = halves(xgb, CLASSES)
    yield xgb.train(SHALLOW | {"num_class": 3}, dtrain, 3, obj=softmax).predict(dvalid, output_margin=True)
    for objective in ("multi:softmax", "multi:softprob"):
        params = SHALLOW | {"num_class": 3, "objective": objective, "base_score": 0.5}

        def mean(scores, _matrix):
            return "mean", scores[:5].mean() + scores.ndim

        xgb.train(params, dtrain, 2, evals=[(dvalid, "v")], custom_metric=mean, evals_result=history)
        yield copy.deepcopy(history)


@program
def a_loop_of_ones_own(xgb, folder):
    dtrain, dvalid = halves(xgb, weight=np.where(X[:, 3] == 1, 0, W))
    booster = xgb.Booster(SHALLOW, [dtrain, dvalid])
    for number in range(2):
        residuals = booster.predict(dtrain, output_margin=True, training=True) - dtrain.get_label()
        yield residuals
        booster.boost(dtrain, number, grad=residuals * dtrain.get_weight(), hess=dtrain.get_weight())
    booster.set_param({"max_depth": 3, "lambda": 30})
    booster.update(dtrain, 2)
    booster.set_param("eval_metric", "mae")
    for line in (booster.eval(dvalid), booster.eval_set([(xgb.DMatrix(X, Y), "all")], 7)):
        name, value = line.rsplit(":", 1)
        yield name.split("\t")[0], name.split("\t")[-1], float(value)
    dtrain.set_label(-dtrain.get_label())
    booster.update(xgb.DMatrix(X, -Y), 3)
    yield booster.predict(dvalid), booster.num_boosted_rounds(), booster.num_features()


@program
def predictions(xgb, folder):
    for params, label in [({}, Y), ({"num_class": 3, "objective": "multi:softprob", "num_parallel_tree": 2}, CLASSES)]:
        dtrain, dvalid = halves(xgb, label)
        booster = xgb.train(SHALLOW | params | {"base_score": 0.5}, dtrain, 4)
        for strict in (False, True):
            for kind in ("validate_features", "output_margin", "pred_leaf", "pred_contribs", "pred_interactions"):
                yield booster.predict(dvalid, **{kind: True}, strict_shape=strict, iteration_range=(0, 3))
            yield booster.inplace_predict(X, iteration_range=(1, 3), predict_type="margin", strict_shape=strict)
        margins = booster.inplace_predict(X, predict_type="margin")
        yield booster.inplace_predict(sparse.csr_matrix(X), base_margin=margins)
        started = xgb.train(SHALLOW | params | {"base_score": 0.5}, xgb.DMatrix(X, label, base_margin=margins), 2)
        yield started.predict(dvalid), started.predict(xgb.DMatrix(X, base_margin=margins))
        yield [part.predict(dvalid) for part in (booster[1], booster[1:], booster[::2], *booster)]
        yield [failure(lambda key=key, booster=booster: booster[key]) for key in (9, slice(2, 1), "a", slice(-1, 2))]
    named = xgb.train(SHALLOW, xgb.DMatrix(FRAME, Y + (FRAME.town == "q") * 4), 4)
    yield named.inplace_predict(FRAME.assign(town=FRAME.town.cat.reorder_categories(list("rqp"))))
    yield failure(lambda: named.predict(xgb.DMatrix(FRAME[FRAME.columns[::-1]])))
    yield failure(lambda: named.inplace_predict(X[:, :2]))


@program
def categories_by_code(xgb, folder):
    codes = np.arange(600) % 3
    for categories in (["a", "b", "c"], ["low", "mid", "high", "unused"], [10, 20, 30]):
        frame = pd.DataFrame({"c": pd.Categorical.from_codes(codes, categories)})
        from_frame = xgb.train({}, xgb.DMatrix(frame, codes * 10), 9)
        from_frame.save_model(folder / "model.ubj")
        matrix = xgb.DMatrix(codes[:, None], codes * 10, feature_names=["c"], feature_types=["c"])
        more = xgb.train({}, xgb.DMatrix(frame, codes * 10), 2, xgb_model=from_frame)
        for booster in (from_frame, xgb.Booster(model_file=folder / "model.ubj"), more, xgb.train({}, matrix, 9)):
            yield booster.inplace_predict(codes[:3, None]), booster.inplace_predict(frame[:3]), booster.attributes()


@program
def loose_parameters(xgb, folder):
    def spread(margins, _matrix):
        return margins - np.column_stack([Y, W]), np.ones_like(margins)

    class Thresholded(xgb.XGBClassifier):
        def predict_proba(self, X):
            return super().predict_proba(X) > 0.9

    yield xgb.train(SHALLOW | {"learning_rate": 0.5, "eta": 0.1}, xgb.DMatrix(X, Y), 2).inplace_predict(X)
    yield (
        Thresholded(**SHALLOW, use_label_encoder=False, eval_metric="mlogloss", n_estimators=3).fit(X, Y > 2).predict(X)
    )
    for params, label in [({"num_target": 2}, Y), ({"num_target": 2}, None), ({"num_class": 2}, Y)]:
        booster = xgb.train(SHALLOW | params, xgb.DMatrix(X, label), 2, obj=spread)
        yield xgb.train({}, xgb.DMatrix(X, label), 1, obj=spread, xgb_model=booster).inplace_predict(
            X, predict_type="margin"
        )
    history, params = {}, {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]}
    xgb.train(params, xgb.DMatrix(sparse.csr_matrix(X), Y), 2, evals=[(xgb.DMatrix(X, Y), "v")], evals_result=history)
    yield list(history["v"])


@program
def saving_and_inspecting(xgb, folder):
    matrix = xgb.DMatrix(FRAME[NAMES], Y)
    booster = xgb.train(SHALLOW | {"eta": 0.5, "monotone_constraints": {"a": 1}}, matrix, 3)
    booster.set_attr(owner="me", gone=1)
    booster.set_attr(gone=None)
    booster.save_model(folder / "model.ubj")
    joblib.dump(booster, folder / "model.joblib")
    copies = [booster.copy(), copy.deepcopy(booster), pickle.loads(pickle.dumps(booster))]
    copies += [joblib.load(folder / "model.joblib"), xgb.Booster(model_file=folder / "model.ubj")]
    copies += [xgb.Booster(model_file=booster.save_raw("json"))]
    for each in copies:
        yield each.attributes(), each.attr("owner"), each.feature_names, each.feature_types, each.predict(matrix)
    learner = json.loads(booster.save_config())["learner"]
    trees = learner["gradient_booster"]["tree_train_param"]
    yield float(trees["eta"]), trees["max_depth"], learner["objective"]["name"], learner["learner_train_param"]
    yield json.loads(learner["learner_model_param"]["base_score"])
    copies[-1].load_config(booster.save_config())
    for each in (copies[0], copies[2], copies[-1]):
        each.update(matrix, 3)
        yield each.predict(matrix), booster.num_boosted_rounds()

    yield [booster.get_score(importance_type=kind) for kind in ("weight", "gain", "cover", "total_gain")]
    (folder / "map").write_text("0 w q\n1 x int\n2 y q\n3 z q\n")
    yield booster.get_fscore(folder / "map"), booster.get_split_value_histogram("a", as_pandas=False)
    booster.dump_model(folder / "dump.json", folder / "map", with_stats=True, dump_format="json")
    yield json.loads((folder / "dump.json").read_text(), object_hook=lambda node: node | {"missing": None})
    for tree in booster.get_dump(with_stats=True):
        known = re.sub(r"missing=\d+", "missing", tree)
        yield [float(part) if part[-1:].isdigit() else part for part in re.split(r"(-?\d[\d.e-]*)", known)]
    frame = booster.trees_to_dataframe().drop(columns="Missing")
    yield frame.dtypes.astype(str).to_dict(), frame.astype(object).where(frame.notna(), None).to_dict("list")


@program
def callbacks(xgb, folder):
    class Watcher(xgb.callback.TrainingCallback):
        def __init__(self):
            self.seen = []

        def before_iteration(self, model, epoch, evals_log):
            return epoch == 7

        def after_iteration(self, model, epoch, evals_log):
            self.seen.append((epoch, model.num_boosted_rounds(), evals_log["v"]["rmse"][-1], model.inplace_predict(X)))
            return False

    dtrain, dvalid = halves(xgb)
    watcher, lines = Watcher(), []
    all_of_them = [watcher, xgb.callback.LearningRateScheduler(lambda epoch: 0.9**epoch)]
    all_of_them += [xgb.callback.TrainingCheckPoint(folder, "m", interval=3)]
    all_of_them += [xgb.callback.EvaluationMonitor(period=4, logger=lines.append)]
    xgb.train(SHALLOW, dtrain, 20, evals=[(dvalid, "v")], callbacks=all_of_them, verbose_eval=False)
    yield watcher.seen, [line[:14] for line in lines]
    yield {path.name: xgb.Booster(model_file=path).predict(dvalid) for path in sorted(folder.glob("m_*"))}
    stopping = xgb.callback.EarlyStopping(rounds=2, data_name="v", min_delta=0.02, save_best=True)
    best = xgb.train(SHALLOW, dtrain, 50, evals=[(dvalid, "v"), (dtrain, "t")], callbacks=[stopping])
    yield best.num_boosted_rounds(), best.best_iteration, best.best_score, stopping.stopping_history


@program
def cross_validation(xgb, folder):
    def halved(dtrain, dtest, params):
        return dtrain, dtest, params | {"eta": 0.15}

    matrix = xgb.DMatrix(X, Y > 2, weight=W)
    params = SHALLOW | {"objective": "binary:logistic"}
    for options in [
        {"seed": 4, "metrics": ["error", "logloss"], "fpreproc": halved},
        {"stratified": True, "nfold": 2, "custom_metric": lambda scores, _: ("top", scores.max())},
        {"folds": KFold(2), "callbacks": [xgb.callback.EarlyStopping(rounds=1, min_delta=0.04)]},
        {"folds": [(range(600), range(700, 900))], "early_stopping_rounds": 1, "maximize": True},
    ]:
        yield xgb.cv(params, matrix, 5, **options).to_dict("list")
    ranked = xgb.DMatrix(X, CLASSES, group=[20] * 60)
    yield xgb.cv(SHALLOW | {"eval_metric": "rmse"}, ranked, 2, shuffle=False, as_pandas=False)


@program
def estimators(xgb, folder):
    def squared(labels, margins):
        return margins - labels, np.ones_like(margins)

    options = {"max_depth": 2, "n_estimators": 6}
    watched = {"eval_set": [(FRAME[800:], Y[800:])], "sample_weight_eval_set": [W[800:]], "verbose": False}
    stopped = options | {"eta": 1.9, "early_stopping_rounds": 1, "eval_metric": mean_absolute_error}
    regressor = xgb.XGBRegressor(**stopped).fit(FRAME[:800], Y[:800], sample_weight=W[:800], **watched)
    yield regressor.evals_result(), regressor.best_iteration, regressor.predict(FRAME), regressor.apply(FRAME)
    yield regressor.feature_importances_, regressor.intercept_, regressor.feature_names_in_, regressor.n_features_in_
    yield sorted(clone(regressor).get_params()), failure(lambda: xgb.XGBRegressor().predict(X))
    yield xgb.XGBRegressor(**options, objective=squared).fit(X, np.column_stack([Y, W])).predict(X)
    for labels in (Y > 2, CLASSES, np.column_stack([Y > 1, Y > 3])):
        classifier = xgb.XGBClassifier(**options, base_score=0.5).fit(X, labels)
        classifier.save_model(folder / "classifier.json")
        loaded = xgb.XGBClassifier()
        loaded.load_model(folder / "classifier.json")
        more = xgb.XGBClassifier(**options).fit(X, labels, xgb_model=classifier.get_booster())
        for each in (classifier, loaded, more, pickle.loads(pickle.dumps(classifier))):
            yield each.predict(X), each.predict_proba(X), each.predict(X, output_margin=True)
    yield failure(lambda: xgb.XGBRegressor().load_model(folder / "classifier.json"))
    yield failure(lambda: xgb.XGBClassifier().fit(X, CLASSES + 1))
    search = GridSearchCV(xgb.XGBRegressor(**options), {"eta": [0.1, 0.5], "max_depth": [1, 2]}, cv=2).fit(X, Y)
    yield search.best_params_, search.cv_results_["mean_test_score"]

    # Each library draws its own samples, so forests are compared without sampling, and rankers by their quality.
    whole = {"n_estimators": 3, "max_depth": 2, "subsample": 1, "colsample_bynode": 1}
    forest = xgb.XGBRFRegressor(**whole).fit(X, Y)
    yield forest.predict(X), len(forest.get_booster().get_dump()), xgb.XGBRFClassifier().get_params()["subsample"]
    yield xgb.XGBRFClassifier(**whole).fit(X, Y > 2).predict_proba(X)
    ranker = xgb.XGBRanker(**options).fit(X, CLASSES, qid=np.arange(1200) // 20, sample_weight=np.ones(60))
    yield ndcg_score(CLASSES.reshape(60, 20), ranker.predict(X).reshape(60, 20)) > 0.9


@program
def plots_and_settings(xgb, folder):
    pyplot.switch_backend("agg")
    booster = xgb.train(SHALLOW, xgb.DMatrix(X, Y, feature_names=NAMES), 3)
    axes = xgb.plot_importance(booster, importance_type="gain", max_num_features=2, title="T", values_format="{v:.0f}")
    yield axes.get_title(), axes.get_xlabel(), [label.get_text() for label in (*axes.get_yticklabels(), *axes.texts)]
    yield [bar.get_width() for bar in axes.patches]
    graph = xgb.to_graphviz(booster, tree_idx=1, rankdir="LR", leaf_node_params={"shape": "box"}).source
    yield sorted(re.findall(r'\d+ -> \d+ \[label="\w*', graph)), graph.count('shape="box"'), "LR" in graph
    pyplot.close("all")
    with xgb.config_context(verbosity=0):
        yield xgb.get_config()["verbosity"]
    yield xgb.get_config()["verbosity"], failure(lambda: xgb.set_config(colour=1))
    with pytest.raises(xgb.core.XGBoostError):
        xgb.train({"max_depth": -1}, xgb.DMatrix(X, Y))


def assert_same(ours, theirs, place):
    if isinstance(theirs, dict):
        assert sorted(ours) == sorted(theirs), place
        for key in theirs:
            assert_same(ours[key], theirs[key], f"{place}[{key!r}]")
    elif isinstance(theirs, list | tuple):
        assert len(ours) == len(theirs), place
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_same(*pair, f"{place}[{index}]")
    elif isinstance(theirs, np.ndarray):
        assert (ours.shape, ours.dtype.kind) == (theirs.shape, theirs.dtype.kind), place
        if theirs.dtype.kind == "f":
            assert ours.dtype == theirs.dtype, place
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4, err_msg=place)
        else:
            assert ours.tolist() == theirs.tolist(), place
    else:
        assert ours == (pytest.approx(theirs, rel=1e-4, abs=1e-4) if isinstance(theirs, float) else theirs), place


@pytest.mark.parametrize("run", PROGRAMS, ids=lambda run: run.__name__)
def test_a_program_gives_the_same_under_both_imports(run, tmp_path, capsys):
    results = []
    for module in (arrowwood.xgboost, xgboost):
        (tmp_path / module.__name__).mkdir()
        with warnings.catch_warnings(action="ignore"):
            values = list(run(module, tmp_path / module.__name__))
        printed = re.findall(r"^\[\d+\]\t.*", capsys.readouterr().out, re.MULTILINE)
        results.append({"values": values, "printed": [re.sub(r":[-\d.+]+", "", line) for line in printed]})
    assert_same(*results, "")
