"""Training and cross-validation, on data or on a table that is binned once."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._collective import Collective, joined
from ._custom import native_metric, native_objective
from ._data import Data, Path, Role, names_of, open_data, own_names
from ._errors import UsageError
from ._keywords import MULTI_COLUMN_ROLES, ROLES
from ._layout import Layout
from ._model import Model, load
from ._observer import Observer, verbosity
from ._options import Training, as_pairs, as_text, checked, take_missing_number
from ._splitter import fold_columns, is_splitter

if TYPE_CHECKING:
    from typing_extensions import Unpack

TRAINING_KEYWORDS = (*Training.__annotations__, "label", "rounds")
"""Every keyword of training, including the two that the functions name in their signatures."""


class BinnedTable:
    """Rows that are read and binned once. `train`, `cv` and `tune` take the table in place of data.

    The arguments are those of `train`, and become the defaults of each job. A job may then give other parameters,
    `rounds`, `early_stopping`, `features` or `drop`. The pages stay within `memory` until the table is deleted.

    >>> table = BinnedTable({}, "examples/flights.parquet", label="late", holdout=0.2)
    >>> [train({"max_depth": depth}, table, rounds=3, drop="day").parameters["max_depth"] for depth in (2, 4)]
    [2, 4]
    """

    def __init__(
        self,
        params: Mapping[str, Any] | None,
        data: Data,
        *,
        label: Role = None,
        rounds: int | None = None,
        **options: Unpack[Training],
    ) -> None:
        if functions := [name for name in ("objective", "metrics", "callbacks") if options.get(name)]:
            raise UsageError(f"binning trains no model, so it takes no `{functions[0]}`; give that to each job")
        source, prepared = prepare(params, data, {**options, "label": label, "rounds": rounds})
        if isinstance(source, _native.BinnedTable):
            raise UsageError("these rows are binned already; give the data that they came from")
        with observer_of(prepared) as observer:
            self._native = _native.BinnedTable(source, prepared | {"observer": observer})

    @property
    def rows(self) -> int:
        """The number of training rows, which leaves out a holdout and the rows of weight zero."""
        return self._native.rows()

    @property
    def feature_names(self) -> list[str]:
        """The features' names."""
        return self._native.feature_names()

    def __repr__(self) -> str:
        return f"<arrowwood.BinnedTable: {self.rows} training rows, {len(self.feature_names)} features>"

    def __reduce__(self) -> NoReturn:
        raise UsageError("a binned table stays in the process that made it; use threads, or bin in each process")


def train(
    params: Mapping[str, Any] | None,
    data: Data,
    *,
    label: Role = None,
    rounds: int | None = None,
    collective: Collective | None = None,
    **options: Unpack[Training],
) -> Model:
    """Train a model, by default for 100 rounds. `params` are XGBoost's, and docs/options.md lists the `options`.

    A role such as `label` or `weight` is a column's name, or an array with a value for each row. Each of `evals` is
    more data, a pair of data and labels, or a dict with `data` and any roles that are arrays. With a `collective`,
    `data` is this worker's rows, or None. With `init`, whatever is not given is inherited from that model.

    >>> model = train({"eta": 0.1}, "examples/flights.parquet", label="late", rounds=5, holdout=0.2, memory="1GiB")
    >>> len(model.metrics["holdout"]["logloss"])
    5
    """
    return fit(params, data, {**options, "label": label, "rounds": rounds}, collective)


def fit(
    params: Mapping[str, Any] | None,
    data: Data,
    arguments: Mapping[str, Any],
    collective: Collective | None,
    observer: Observer | None = None,
) -> Model:
    """Train as `train` does, with all the keywords in `arguments`. A Dask worker passes an `observer` of its own."""
    with joined(collective) as transport:
        source, options = prepare(params, data, arguments, transport)
        with observer or observer_of(options) as active:
            model, stats = _native.train(source, options | {"observer": active})
    return Model(model, json.loads(stats))


def cv(
    params: Mapping[str, Any] | None,
    data: Data,
    *,
    label: Role = None,
    rounds: int | None = None,
    **options: Unpack[Training],
) -> dict[str, NDArray[np.float64]]:
    """Cross-validate in `folds` folds, by default 5, and return the mean and deviation of each metric by round.

    `folds` may also be a scikit-learn splitter, whose groups are those of `split_by`. With `early_stopping`, the arrays
    end at the best round.

    >>> sorted(cv({}, "examples/flights.parquet", label="late", rounds=2, folds=3))
    ['test-logloss-mean', 'test-logloss-std', 'train-logloss-mean', 'train-logloss-std']
    """
    if options.get("callbacks"):
        raise UsageError("`cv` trains no model of its own, and so takes no `callbacks`; use `train` with `folds`")
    source, prepared = prepare(params, data, {**options, "label": label, "rounds": rounds})
    with observer_of(prepared) as observer:
        curves = json.loads(_native.cross_validate(source, prepared | {"observer": observer}))
    # The keys are those of XGBoost's `cv`, which calls the held-out rows `test`.
    return {
        f"{curve['set'].replace('holdout', 'test')}-{curve['metric']}-{name}": np.array(curve[key], float)
        for curve in curves
        for name, key in [("mean", "mean"), ("std", "deviation")]
    }


def prepare(
    params: Mapping[str, Any] | None,
    data: Data,
    arguments: Mapping[str, Any],
    transport: object = None,
    keywords: Sequence[str] = TRAINING_KEYWORDS,
) -> tuple[_native.Source | _native.BinnedTable, dict[str, Any]]:
    """Open the data, and convert the keywords to the dictionary that the engine reads."""
    options = checked(arguments, keywords)
    options["params"] = as_pairs(params)
    options["collective"] = transport
    options["metrics"] = [native_metric(metric) for metric in options.get("metrics", ())]
    if "objective" in options:
        options["objective"] = native_objective(options["objective"])
    if "positive" in options:
        options["positive"] = as_text(options["positive"])
    init = None
    if "init" in options:
        init = as_model(options["init"])
        options["init"] = init._native

    roles = {role: options.pop(role, None) for role in ROLES}
    if isinstance(data, BinnedTable):
        return data._native, options | _roles_on_binned_table(options, roles)
    if is_splitter(options.get("folds")):
        if roles["fold_column"] is not None:
            raise UsageError("the splitter in `folds` and `fold_column` each give the folds; keep one")
        roles["fold_column"] = fold_columns(options.pop("folds"), data, roles["label"], roles["split_by"])
        # The splitter has used the groups, so their column only remains to be kept from the features.
        options["drop"] = [*options.get("drop", ()), *(names_of(roles["split_by"]) or ())]
        roles["split_by"] = None
    layout = _layout(options, roles, init)
    source, role_columns, data_columns = open_data(data, roles, layout.testing(options))
    features = [name for name in data_columns or () if not layout.is_unused(name)]
    _check_label_is_no_feature(roles["label"], features)

    evals = options.get("evals", [])
    evals = evals if type(evals) is list else [evals]
    options["missing_number"] = take_missing_number(options, [data, *evals])
    # The arrays of `evals` take the names of training's columns, which may be those of the model to continue.
    eval_columns = _inherited_columns(init) | role_columns
    eval_layout = replace(layout, known=data_columns or layout.known)
    options["evals"] = [_evaluation_set(given, eval_columns, roles, eval_layout) for given in evals]

    options |= _role_options(role_columns)
    if init is not None and "weight" not in role_columns and init._had_weight_array(roles["label"], data_columns):
        # The model's weights were an array, so there is no column to inherit.
        options["weight"] = ""
    return source, options


def _roles_on_binned_table(options: Mapping[str, Any], roles: Mapping[str, Role]) -> dict[str, str | list[str]]:
    """Refuse any rows that are given beside a binned table. The engine compares the other keywords with the table's."""
    named = {role: names_of(given) for role, given in roles.items() if given is not None}
    has_rows = [role for role, names in named.items() if names is None]
    has_rows += [name for name in ("evals", "missing") if options.get(name)]
    has_rows += ["folds"] if is_splitter(options.get("folds")) else []
    if has_rows:
        raise UsageError(
            f"`{has_rows[0]}` was fixed when the table was binned; leave it out, or bin the rows again with it"
        )
    return _role_options({role: names for role, names in named.items() if names})


def as_model(init: Model | Path) -> Model:
    """Return the keyword `init` as a model, and load it if it is a path."""
    return init if isinstance(init, Model) else load(init)


def checked_callbacks(options: Mapping[str, Any]) -> Sequence[Any]:
    """Return the keyword `callbacks`, or refuse it unless it is a list of functions."""
    callbacks = options.get("callbacks", ())
    if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
        raise UsageError("`callbacks` must be a list of functions that take an `arrowwood.Round`, not of XGBoost's")
    return callbacks


def observer_of(options: Mapping[str, Any]) -> Observer:
    return Observer(verbosity(options.get("verbose"), options["params"]), checked_callbacks(options))


def _layout(options: Mapping[str, Any], roles: Mapping[str, Role], init: Model | None) -> Layout:
    """Collect what the keywords and the model to continue say about the columns, before any are read."""
    layout = Layout(dropped=frozenset(options.get("drop", ())), may_be_none=options["collective"] is not None)
    if init is not None:
        layout = replace(layout, names=init.feature_names if init.has_feature_names else None, known=init.feature_names)
    if "features" in options:
        named_roles = [name for role in roles.values() for name in names_of(role) or ()]
        layout = layout.using([*options["features"], *named_roles])
    return layout


def _inherited_columns(init: Model | None) -> dict[str, list[str]]:
    """Return the columns of the labels and the margins that the model to continue records, by role."""
    if init is None:
        return {}
    recorded = {"label": init._facts["labels"], init._margin_role: init._facts["base_margin"]}
    return {role: columns for role, columns in recorded.items() if columns}


def _check_label_is_no_feature(label: Role, features: Sequence[str]) -> None:
    """Refuse `train(params, frame, label=frame.y)`, which would learn `y` from itself."""
    if names_of(label) is not None:
        return
    for name in own_names(label):
        if isinstance(name, str) and name in features:
            raise UsageError(
                f"the label is called {name!r}, and the data has a column {name!r} too, which would be a feature; "
                f"give `label={name!r}` or `drop={name!r}`, or if they are different things, rename the label"
            )


def _role_options(role_columns: Mapping[str, list[str]]) -> dict[str, str | list[str]]:
    """Give each role as the engine reads it: a list if it may have several columns, and otherwise one name."""
    options: dict[str, str | list[str]] = {}
    for role, columns in role_columns.items():
        if role in MULTI_COLUMN_ROLES:
            options[role] = columns
        elif len(columns) == 1:
            options[role] = columns[0]
        else:
            raise UsageError(f"`{role}` has {len(columns)} columns; give one name, or one NumPy array")
    return options


def _evaluation_set(
    given: Any, role_columns: Mapping[str, list[str]], training_roles: Mapping[str, Role], layout: Layout
) -> _native.Source:
    """Open one of `evals`, which is data, a pair of data and labels, or a dict of data and roles.

    Its arrays are named as `role_columns` says, so that the engine finds training's columns in it.
    """
    if isinstance(given, tuple) and len(given) == 2:
        if isinstance(given[1], str):
            raise UsageError(f"one of `evals` is paired with the name {given[1]!r}; give the data alone, in a list")
        given = {"data": given[0], "label": given[1]}
    # Any other dict is data, with a column under each key.
    has_roles = isinstance(given, dict) and "data" in given and given.keys() <= {"data", *ROLES}
    roles = dict(given) if has_roles else {}
    data = roles.pop("data", given)
    trains_with_weight_array = "weight" in role_columns and names_of(training_roles["weight"]) is None
    if trains_with_weight_array and roles.get("weight") is None:
        # The engine expects training's weight column in every set, so a set without weights gets weights of 1.
        arrays = [values for values in roles.values() if values is not None and names_of(values) is None]
        if arrays:
            roles["weight"] = np.ones(len(arrays[0]))
    opened = open_data(data, roles, layout, called=role_columns)
    for role, columns in opened.roles.items():
        if columns != role_columns.get(role):
            raise UsageError(f"one of `evals` has the `{role}` {columns}, and training does not; make them agree")
    return opened.source
