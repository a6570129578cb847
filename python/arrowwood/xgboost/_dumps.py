"""A model's trees in the forms that XGBoost dumps them in. They are read from the model's JSON."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .._model import Model
from ._calls import XGBoostError
from ._scoring import header_of


class Node(NamedTuple):
    """A split, or a leaf if `feature` is None."""

    number: int
    depth: int
    cover: float
    leaf: Any = None
    """A leaf's value, or for a vector leaf a list of them."""
    feature: str | None = None
    gain: float = 0
    threshold: float = 0
    categories: list[int] | None = None
    is_indicator: bool = False
    yes: int = 0
    no: int = 0
    missing: int = 0


class Tree(NamedTuple):
    output: int
    nodes: list[Node]
    """Each node comes before its left child's subtree, and that before its right child's."""


def names_and_types(model: Model, fmap: str | os.PathLike[str]) -> tuple[list[str], list[str]]:
    """The features' names and types: the model's, or those in a file with a number, a name and a type on each line."""
    count = len(model.feature_names)
    if not fmap:
        return model.feature_names, header_of(model)["feature_types"] or ["q"] * count
    try:
        with open(os.path.expanduser(fmap), encoding="utf-8-sig") as file:
            lines = [line.split() for line in file if line.strip()]
        entries = {int(number): (" ".join(name), kind) for number, *name, kind in lines}
    except (OSError, ValueError) as error:
        raise XGBoostError(f"cannot read the feature map {fmap}: {error}; correct it, or leave it out") from error
    # A map may end before features that LibSVM's numbering adds.
    found = [entries.get(index, (f"f{index}", "q")) for index in range(count)]
    return [name for name, _ in found], [kind for _, kind in found]


def trees_of(model: Model, fmap: str | os.PathLike[str]) -> list[Tree]:
    names, types = names_and_types(model, fmap)
    booster = json.loads(model.to_bytes("json"))["learner"]["gradient_booster"]
    stored = booster.get("gbtree", booster)["model"]
    trees = zip(stored["tree_info"], stored["trees"], strict=True)
    return [Tree(output, list(_nodes(tree, names, types))) for output, tree in trees]


def _nodes(tree: Mapping[str, Any], names: Sequence[str], types: Sequence[str]) -> Iterator[Node]:
    width = int(tree["tree_param"]["size_leaf_vector"])
    spans = zip(tree["categories_nodes"], tree["categories_segments"], tree["categories_sizes"], strict=True)
    sets = {number: tree["categories"][start : start + size] for number, start, size in spans}
    waiting = [(0, 0)]
    while waiting:
        number, depth = waiting.pop()
        left, right = tree["left_children"][number], tree["right_children"][number]
        value, cover = tree["split_conditions"][number], tree["sum_hessian"][number]
        if left < 0:
            # A vector leaf has its place among the leaves where its right child would be.
            yield Node(number, depth, cover, tree["leaf_weights"][right * width :][:width] if width > 1 else value)
            continue
        feature, categories = tree["split_indices"][number], sets.get(number)
        missing = left if tree["default_left"][number] else right
        # An indicator asks whether the feature is there or true, and a set of categories whether it is among them.
        is_indicator = types[feature] == "i"
        yes, no = (right, left) if categories is not None else (left, right)
        if is_indicator:
            yes, no = (right, left) if 0 < value <= 1 else (left, right)
        threshold = math.ceil(value) if types[feature] == "int" and categories is None else value
        gain = tree["loss_changes"][number]
        yield Node(
            number, depth, cover, None, names[feature], gain, threshold, categories, is_indicator, yes, no, missing
        )
        waiting += [(right, depth + 1), (left, depth + 1)]


def _number(value: Any) -> str:
    return f"[{', '.join(map(_number, value))}]" if isinstance(value, list) else f"{value:.9g}"


def _escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _label(node: Node) -> str:
    """What a node asks, or a leaf's value."""
    if node.feature is None:
        return f"leaf={_number(node.leaf)}"
    name = _escaped(node.feature)
    if node.categories is not None:
        return f"{name}:{{{','.join(map(str, node.categories))}}}"
    return name if node.is_indicator else f"{name}<{_number(node.threshold)}"


def _stats(node: Node, with_stats: bool) -> dict[str, float]:
    if not with_stats:
        return {}
    return {"cover": node.cover} if node.feature is None else {"gain": node.gain, "cover": node.cover}


def as_text(tree: Tree, with_stats: bool) -> str:
    lines = []
    for node in tree.nodes:
        text = _label(node)
        if node.feature is not None:
            text = f"[{text}] yes={node.yes},no={node.no},missing={node.missing}"
        stats = "".join(f",{name}={_number(value)}" for name, value in _stats(node, with_stats).items())
        lines.append("\t" * node.depth + f"{node.number}:{text}{stats}\n")
    return "".join(lines)


def as_json(tree: Tree, with_stats: bool) -> str:
    # The path from the root to the last node, after a stand-in for the root's parent.
    path: list[dict[str, Any]] = [{}]
    for node in tree.nodes:
        entry: dict[str, Any] = {"nodeid": node.number}
        if node.feature is None:
            entry["leaf"] = node.leaf
        else:
            condition = node.threshold if node.categories is None else node.categories
            entry |= {"depth": node.depth, "split": node.feature}
            entry |= {} if node.is_indicator else {"split_condition": condition}
            entry |= {"yes": node.yes, "no": node.no, "missing": node.missing}
        entry |= _stats(node, with_stats)
        path[node.depth + 1 :] = [entry]
        path[node.depth].setdefault("children", []).append(entry)
    return json.dumps(path[1], ensure_ascii=False)


def as_dot(tree: Tree, with_stats: bool, styles: Mapping[str, Mapping[str, Any]] | None = None) -> str:
    """Write a tree for Graphviz. `styles` may have attributes for the `graph`, a `split`, a `leaf`, `yes` and `no`."""
    defaults = {"graph": {"rankdir": "TB"}, "yes": {"color": "#FF0000"}, "no": {"color": "#0000FF"}}

    def attributes(part: str) -> str:
        given = defaults.get(part, {}) | {
            name: it for name, it in (styles or {}).get(part, {}).items() if it is not None
        }
        return "".join(f' {name}="{_escaped(str(value))}"' for name, value in given.items())

    lines = [f"graph [{attributes('graph')} ]"]
    for node in tree.nodes:
        stats = "".join(f"\\n{name}={_number(value)}" for name, value in _stats(node, with_stats).items())
        kind = "leaf" if node.feature is None else "split"
        lines.append(f'{node.number} [ label="{_label(node)}{stats}"{attributes(kind)} ]')
        for answer, child in [("yes", node.yes), ("no", node.no)] if kind == "split" else ():
            label = f"{answer}, missing" if child == node.missing else answer
            lines.append(f'{node.number} -> {child} [label="{label}"{attributes(answer)}]')
    return "digraph {\n" + "".join(f"    {line}\n" for line in lines) + "}"


def as_frame(trees: Sequence[Tree]) -> Any:
    import pandas as pd

    rows: list[tuple[Any, ...]] = []
    for number, tree in enumerate(trees):
        for node in sorted(tree.nodes):
            place = (node.number, f"{number}-{node.number}")
            if node.feature is None:
                values = node.leaf if isinstance(node.leaf, list) else [node.leaf]
                leaf = ("Leaf", None, None, None, None)
                rows += [
                    (number, output, *place, *leaf, it, node.cover, None)
                    for output, it in enumerate(values, tree.output)
                ]
                continue
            threshold = None if node.is_indicator or node.categories is not None else node.threshold
            children = [f"{number}-{child}" for child in (node.yes, node.no, node.missing)]
            rows.append(
                (
                    number,
                    tree.output,
                    *place,
                    node.feature,
                    threshold,
                    *children,
                    node.gain,
                    node.cover,
                    node.categories,
                )
            )
    types = dict.fromkeys(["Tree", "Target", "Node"], "Int64") | dict.fromkeys(["ID", "Feature"], "string")
    types |= {"Split": "Float64"} | dict.fromkeys(["Yes", "No", "Missing"], "string")
    types |= {"Gain": "Float64", "Cover": "Float64", "Category": "object"}
    return pd.DataFrame(rows, columns=list(types)).astype(types)
