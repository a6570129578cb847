"""XGBoost's plots of a booster or an estimator."""

from __future__ import annotations

import io
import shutil
from collections.abc import Mapping
from typing import Any

from .. import _plots
from . import _dumps
from ._booster import Booster, FeatureMap
from ._calls import XGBoostError, engine_errors, takes_keywords_by_position

__all__ = ["plot_importance", "plot_tree", "to_graphviz"]


def _booster_of(model: Any) -> Booster:
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    if not isinstance(booster, Booster):
        raise XGBoostError(f"cannot plot a {type(model).__name__}; give a Booster or an estimator")
    return booster


@takes_keywords_by_position
def plot_importance(
    booster: Any,
    *,
    ax: Any = None,
    height: float = 0.2,
    xlim: tuple[float, float] | None = None,
    ylim: tuple[float, float] | None = None,
    title: str | None = "Feature importance",
    xlabel: str | None = "Importance score",
    ylabel: str | None = "Features",
    fmap: FeatureMap = "",
    importance_type: str = "weight",
    max_num_features: int | None = None,
    grid: bool = True,
    show_values: bool = True,
    values_format: str = "{v}",
    **kwargs: Any,
) -> Any:
    """Draw a bar for each feature of a model or of a dict of scores, and return the axes. `kwargs` go to `barh`."""
    scores = booster if isinstance(booster, Mapping) else _booster_of(booster).get_score(fmap, importance_type)
    if not scores:
        raise XGBoostError("the model has no splits, so no feature is important; train it further")
    top = len(scores) if max_num_features is None else max_num_features
    axes = _plots.importance(scores, importance_type, top, ax, height=height, **kwargs)
    if show_values:
        bars = axes.containers[-1]
        axes.bar_label(bars, [values_format.format(v=value) for value in bars.datavalues.tolist()], padding=3)
    axes.margins(x=0.1)
    axes.set(title=title, xlabel=xlabel, ylabel=ylabel)
    axes.set(**{name: limits for name, limits in [("xlim", xlim), ("ylim", ylim)] if limits is not None})
    axes.grid(grid)
    return axes


def _tree_number(booster: Booster, num_trees: int | None, tree_idx: int) -> int:
    """The tree to draw. `num_trees` is the older name of `tree_idx`."""
    if num_trees is not None and tree_idx not in (0, num_trees):
        raise XGBoostError("`num_trees` and `tree_idx` both choose the tree; keep `tree_idx`")
    number, count = int(tree_idx if num_trees is None else num_trees), int(booster.model._facts["trees"])
    if not -count <= number < count:
        raise IndexError(f"there is no tree {number}; the model has {count}, counted from 0")
    return number % count


@takes_keywords_by_position
def to_graphviz(
    booster: Any,
    *,
    fmap: FeatureMap = "",
    num_trees: int | None = None,
    rankdir: str | None = None,
    yes_color: str | None = None,
    no_color: str | None = None,
    condition_node_params: Mapping[str, Any] | None = None,
    leaf_node_params: Mapping[str, Any] | None = None,
    with_stats: bool = False,
    tree_idx: int = 0,
    **kwargs: Any,
) -> Any:
    """Return one tree as a `graphviz.Source`. `kwargs` are attributes of the graph."""
    try:
        from graphviz import Source
    except ImportError as error:
        raise ImportError("a graph needs the package graphviz; run `pip install graphviz`") from error
    booster = _booster_of(booster)
    tree = _dumps.trees_of(booster.model, fmap)[_tree_number(booster, num_trees, tree_idx)]
    styles: dict[str, Mapping[str, Any]] = {"graph": {"rankdir": rankdir, **kwargs}}
    styles |= {"yes": {"color": yes_color}, "no": {"color": no_color}}
    styles |= {"split": condition_node_params or {}, "leaf": leaf_node_params or {}}
    return Source(_dumps.as_dot(tree, with_stats, styles))


@takes_keywords_by_position
@engine_errors()
def plot_tree(
    booster: Any,
    *,
    fmap: FeatureMap = "",
    num_trees: int | None = None,
    rankdir: str | None = None,
    ax: Any = None,
    with_stats: bool = False,
    tree_idx: int = 0,
    **kwargs: Any,
) -> Any:
    """Draw one tree, and return the axes. Without Graphviz and its options, matplotlib draws it alone."""
    booster = _booster_of(booster)
    number = _tree_number(booster, num_trees, tree_idx)
    if not (shutil.which("dot") or fmap or rankdir or with_stats or kwargs):
        return booster.model.plot_tree(number, ax=ax)
    graph = to_graphviz(booster, fmap=fmap, rankdir=rankdir, with_stats=with_stats, tree_idx=number, **kwargs)
    return _plots.picture(io.BytesIO(graph.pipe(format="png")), ax)
