"""The Python names and arguments that the user docs show. More may be added, but none of these may change.

The docs promise XGBoost's arguments and methods for the estimators, so those count as shown. An argument that the docs
give only by position is pinned only by position, and is listed before a `/`.
"""

import importlib
import inspect
import subprocess
import sys
import typing
from inspect import Parameter

import pytest

import arrowwood
from arrowwood import _keywords
from conftest import PACKAGE_ENV

EXPORTS = {
    "arrowwood": """ArrowwoodWarning Batch BudgetError CallbackError CheckpointError Collective DataError Dataset
        DeviceError Error FileError InternalError Metric Model ModelError Round Rows UsageError WorkerError cv describe
        from_xgboost load train BinnedTable Report ResultTable Stepper Tuning tune BatchStream register""",
    "arrowwood.dask": "predict train",
    "arrowwood.mpi": "train",
    "arrowwood.sklearn": "Classifier Ranker Regressor",
    "arrowwood.xgboost": """Booster DMatrix DataIter ExtMemQuantileDMatrix QuantileDMatrix XGBClassifier XGBModel
        XGBRFClassifier XGBRFRegressor XGBRanker XGBRegressor XGBoostError config_context cv get_config plot_importance
        plot_tree set_config to_graphviz train""",
    "arrowwood.xgboost.callback": """EarlyStopping EvaluationMonitor LearningRateScheduler TrainingCallback
        TrainingCheckPoint""",
}


def nones(names):
    return ", ".join(f"{name}=None" for name in names.split())


LIMITS = nones("memory threads verbose")
READING = f"{LIMITS}, {nones('delimiter decimal dates encoding skip_lines missing where table_version')}"
SCORING = f"{READING}, {nones('device device_memory')}"
PREDICTING = f"{SCORING}, {nones('rounds base_margin exposure top rejects follow unescaped')}"
TRAINING = f"{SCORING}, " + nones("""label rounds features drop categorical weight group base_margin label_lower
    label_upper positive evals holdout folds early_stopping init checkpoint spill_dir objective metrics callbacks
    exposure ordered time gap half_life eval_where""")
FITTING = nones("base_margin eval_set verbose xgb_model sample_weight_eval_set base_margin_eval_set feature_weights")
ARGUMENTS = nones("""n_estimators objective eval_metric early_stopping_rounds callbacks importance_type feature_types
    random_state n_jobs memory spill_dir enable_categorical validate_parameters max_depth max_leaves
    max_bin grow_policy learning_rate verbosity booster tree_method gamma min_child_weight max_delta_step subsample
    sampling_method colsample_bytree colsample_bylevel colsample_bynode reg_alpha reg_lambda scale_pos_weight
    base_score num_parallel_tree monotone_constraints interaction_constraints feature_weights max_cat_to_onehot
    max_cat_threshold multi_strategy device eta alpha min_split_loss seed nthread num_class
    disable_default_eval_metric huber_slope tweedie_variance_power quantile_alpha expectile_alpha
    lambdarank_pair_method lambdarank_num_pair_per_sample lambdarank_normalization lambdarank_score_normalization
    lambdarank_unbiased lambdarank_bias_norm ndcg_exp_gain rate_drop skip_drop one_drop sample_type normalize_type
    process_type updater sparse_threshold device_memory""")
ESTIMATING = "validate_features=True, base_margin=None, iteration_range=None"

SIGNATURES = {
    "train": f"params, data, *, collective=None, {TRAINING}",
    "cv": f"params, data, *, {TRAINING}",
    "tune": f"params, data, *, {nones('trials time_limit space')}, {TRAINING.replace(', callbacks=None', '')}",
    "BinnedTable": f"params, data, *, {TRAINING}",
    "Model.report": f"self, data, metrics=(), *, by=(), {nones('label weight sample repeats')}, {SCORING}",
    "Stepper": "params, table, *, rounds=None, features=None, drop=None",
    "Stepper.step": "self, objective=None, *, learning_rate=None",
    "Stepper.set_params": "self, params",
    "Stepper.rows": "self, name='train'",
    "Stepper.model": "self",
    "Model.slice": "self, rounds",
    "Model.explain": f"self, data, *, {PREDICTING}",
    "xgboost.install": "",
    "Report.save": "self, path, /",
    "Report.to_dict": "self",
    "ResultTable.to_pandas": "self",
    "describe": f"data, *, {READING}",
    "load": "path, /",
    "from_xgboost": "model, /",
    "Model.to_bytes": "self",
    "Model.save": "self, path, /",
    "Model.to_xgboost": "self",
    "Model.with_feature_names": "self, names",
    "Model.importance": "self, measure='total_gain'",
    "Model.tree": "self, number, /",
    "Model.to_html": "self",
    "Model.export": "self, path, to='onnx'",
    "Model.to_onnx": "self",
    "Model.predict_expr": "self, kind='value'",
    "register": "connection, name, model, kind='value'",
    "BatchStream.close": "self",
    "BatchStream.__arrow_c_stream__": "self, requested_schema=None",
    "Model.plot_importance": "self",
    "Model.plot_metrics": "self",
    "Model.plot_tree": "self, number, /",
    "Model.predict": f"self, data, kind='value', *, {PREDICTING}",
    "Model.predict_batches": f"self, data, kind='value', *, keep=(), {PREDICTING}",
    "Model.predict_to": f"self, path, data, kind='value', *, keep=(), {PREDICTING}",
    "Model.evaluate": f"self, data, metrics=(), *, {nones('label weight group base_margin spill_dir')}, {SCORING}",
    "Batch.to_numpy": "self",
    "Batch.__arrow_c_array__": "self, requested_schema=None",
    "Dataset": "folder, *, keep_last=None, time=None",
    "Dataset.append": f"self, data, *, again=False, force=False, commit_every=None, rejects=None, {READING}",
    "Dataset.info": "self, *, label=()",
    "Dataset.segments": "self",
    "Dataset.remove": "self, first, last=None",
    "Dataset.replace": "self, number, data",
    "Dataset.models": "self, path",
    "Dataset.rollback": "self, path, to=None",
    "Metric": "name, values, /",
    "Collective.allreduce": "self, values, /",
    "Collective.allgather": "self, contents, /",
    "Collective.broadcast": "self, contents, root, /",
    "dask.train": f"client, params, data, *, workers=None, timeout=60, {TRAINING}",
    "dask.predict": f"client, model, data, kind='value', *, keep=(), partitions=None, {PREDICTING}",
    "mpi.train": f"params, data, *, comm=None, same_files=True, timeout=1800, {TRAINING}",
    "Regressor.fit": f"self, X, y, sample_weight=None, *, {FITTING}",
    "Classifier.fit": f"self, X, y, sample_weight=None, *, {FITTING}",
    "Classifier.predict_proba": f"self, X, *, {ESTIMATING}",
    "Ranker.fit": f"self, X, y, *, {nones('group qid sample_weight eval_group eval_qid')}, {FITTING}",
    "Ranker.score": "self, X, y, *, group=None, qid=None",
}
PROPERTIES = {
    "Model": "stats metrics missing parameters training_rows unseen_categories",
    "Collective": "rank world_size",
}
for estimator in ["Regressor", "Classifier", "Ranker"]:
    SIGNATURES |= {
        estimator: f"*, missing=float('nan'), {ARGUMENTS}",
        f"{estimator}.predict": f"self, X, *, output_margin=False, {ESTIMATING}",
        f"{estimator}.apply": "self, X, iteration_range=None",
        f"{estimator}.save_model": "self, fname",
        f"{estimator}.load_model": "self, fname",
    }
    for method in ["get_xgb_params", "get_booster", "get_num_boosting_rounds", "evals_result"]:
        SIGNATURES[f"{estimator}.{method}"] = "self"
    PROPERTIES[estimator] = "evals_result_ feature_importances_ intercept_ best_iteration best_score"
PROPERTIES["Classifier"] += " n_classes_"


@pytest.fixture(autouse=True, scope="module")
def _without_starting_mpi():
    import mpi4py

    mpi4py.rc.initialize = False


def find(path):
    found = arrowwood
    for name in path.split("."):
        found = getattr(found, name)
    return found


def parameters(function):
    """The parameters of `function`, with one for each key that its `**options` takes."""
    found = dict(inspect.signature(function).parameters)
    if options := found.pop("options", None):
        [table] = typing.get_args(eval(options.annotation, {"Unpack": typing.Unpack, **vars(_keywords)}))
        found |= {name: Parameter(name, Parameter.KEYWORD_ONLY, default=None) for name in table.__annotations__}
    return found


@pytest.mark.parametrize("module", EXPORTS)
def test_a_module_exports_its_names(module):
    found, names = importlib.import_module(module), set(EXPORTS[module].split())
    assert names <= set(found.__all__)
    assert all(hasattr(found, name) for name in names)


@pytest.mark.parametrize("path", SIGNATURES)
def test_every_call_that_was_right_still_is(path):
    promised = parameters(eval(f"lambda {SIGNATURES[path]}: None"))
    actual = parameters(find(path))
    matched = set()
    for at, (name, old) in enumerate(promised.items()):
        if old.kind is Parameter.POSITIONAL_ONLY:
            name = list(actual)[at]
        matched.add(name)
        assert old.default is Parameter.empty or repr(actual[name].default) == repr(old.default), name
        assert actual[name].kind in (old.kind, Parameter.POSITIONAL_OR_KEYWORD), name
        assert old.kind is Parameter.KEYWORD_ONLY or list(actual)[at] == name
    assert all(new.default is not Parameter.empty for name, new in actual.items() if name not in matched)


@pytest.mark.parametrize("owner", PROPERTIES)
def test_a_class_has_its_properties(owner):
    for name in PROPERTIES[owner].split():
        assert isinstance(getattr(find(owner), name), property), name


def test_errors_are_caught_by_their_standard_kinds():
    kinds = {
        ValueError: "UsageError DataError ModelError CheckpointError CallbackError",
        OSError: "FileError",
        MemoryError: "BudgetError",
        arrowwood.Error: "DeviceError WorkerError InternalError",
    }
    for kind, names in kinds.items():
        assert all({kind, arrowwood.Error} <= set(find(name).__mro__) for name in names.split())
    assert issubclass(arrowwood.ArrowwoodWarning, Warning)


def test_reports_keep_their_keys():
    rows = {"x": [1.0, 2.0], "y": [0, 1]}
    description = arrowwood.describe(rows)
    stats = arrowwood.train({}, rows, label="y", rounds=1).stats
    for report, keys in [
        (description, "rows columns"),
        (description["columns"][0], "name kind missing min max"),
        (stats, "rows features sweeps spilled_bytes resumed_rounds seconds metrics reused_pages"),
    ]:
        assert set(keys.split()) <= report.keys()


def test_the_estimators_are_found_from_the_package_alone():
    script = "import arrowwood as a; assert 'Ranker' in dir(a) and a.sklearn.Ranker is a.Ranker"
    subprocess.run([sys.executable, "-c", script], env=PACKAGE_ENV, check=True)
