"""Drawing with matplotlib. Text from the user's data is drawn with `parse_math=False`, since it may contain `$`."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO, TypeAlias

from ._errors import UsageError
from ._forks import no_fork

Nodes: TypeAlias = Sequence[tuple[str, Sequence[int] | None]]
"""Each node's text and, unless it is a leaf, its children for yes, for no and for a missing value."""


def _axes(given: Any, size: tuple[float, float]) -> Any:
    """The caller's axes, or else those of a new figure of this size in inches."""
    if given is not None:
        return given
    try:
        with no_fork:
            from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("plots need matplotlib; run `pip install matplotlib`") from error
    return pyplot.subplots(figsize=size, layout="constrained")[1]


def importance(values: Mapping[str, float], measure: str, top: int, given: Any, **style: Any) -> Any:
    """Draw a bar for each of the `top` features, with the most important at the top."""
    used = [name for name in values if values[name] > 0]
    names = sorted(used, key=lambda name: -values[name])[:top]
    names.reverse()
    axes = _axes(given, (7, 1.2 + 0.28 * len(names)))
    axes.barh(range(len(names)), [values[name] for name in names], **style)
    axes.set_yticks(range(len(names)), names, parse_math=False)
    axes.set_xlabel(measure.replace("_", " "))
    return axes


def curves(sets: Mapping[str, Mapping[str, Sequence[float]]], metric: str | None, best: int | None, given: Any) -> Any:
    """Draw one metric against the round, with a line for each set of rows."""
    known = list(sets.get("train", ()))
    metric = metric or next(reversed(known), None)
    if metric is None or metric not in known:
        raise UsageError(f"the model has no curve {metric!r}; it has {known or 'none'}")
    axes = _axes(given, (7, 4))
    for set_name, metrics in sets.items():
        axes.plot(range(1, len(metrics[metric]) + 1), metrics[metric], label=set_name)
    if best is not None:
        axes.axvline(best, color="grey", linestyle=":", label=f"best round, {best}")
    axes.set_xlabel("round")
    axes.xaxis.get_major_locator().set_params(integer=True)
    axes.set_ylabel(metric, parse_math=False)
    axes.legend()
    return axes


def tree(title: str, nodes: Nodes, depth: int, given: Any) -> Any:
    """Draw a tree down to `depth`, with the root on the left."""
    positions, ends = _place_nodes(nodes, depth)
    levels = 1 + max(level for level, _ in positions.values())
    axes = _axes(given, (2.6 * levels, 1 + 0.55 * len(ends)))
    for node, (x, y) in positions.items():
        text, children = nodes[node]
        is_cut = children is not None and node in ends
        box = {
            "boxstyle": "round",
            "facecolor": "#dde9f5" if children else "#e6f2de",
            "linestyle": ":" if is_cut else "-",
        }
        text = textwrap.fill(text, 26, max_lines=3, placeholder=" …")
        axes.text(x, y, text, ha="center", va="center", size=8, bbox=box, parse_math=False, zorder=3)
        if children is None or is_cut:
            continue
        yes, no, if_missing = children
        for child, answer in [(yes, "yes"), (no, "no")]:
            to_x, to_y = positions[child]
            axes.plot([x, x, to_x], [y, to_y, to_y], color="grey", linewidth=0.8)
            words = f"{answer}, missing" if child == if_missing else answer
            axes.text(x + 0.58, to_y, words, ha="right", va="bottom", size=7, color="dimgrey")
    axes.set(xlim=(-0.5, levels - 0.5), ylim=(len(ends) - 0.3, -0.7))
    if any(nodes[node][1] is not None for node in ends):
        title += f"\na dotted box has more below it; raise depth={depth} to see it"
    axes.set_title(title, parse_math=False)
    axes.set_axis_off()
    return axes


def picture(png: BinaryIO, given: Any) -> Any:
    """Show an image that another program has drawn."""
    axes = _axes(given, (7, 5))
    from matplotlib.image import imread

    axes.imshow(imread(png))
    axes.set_axis_off()
    return axes


def _place_nodes(nodes: Nodes, depth: int) -> tuple[dict[int, tuple[int, float]], list[int]]:
    """Return the level and the line of each node that is drawn, and the nodes that are drawn without children.

    Each of those ends has a line to itself, and a parent lies halfway between its children.
    """
    positions: dict[int, tuple[int, float]] = {}
    ends: list[int] = []

    def place(node: int, level: int) -> float:
        children = nodes[node][1] if level < depth else None
        if children is None:
            line = float(len(ends))
            ends.append(node)
        else:
            line = sum(place(child, level + 1) for child in children[:2]) / 2
        positions[node] = (level, line)
        return line

    place(0, 0)
    return positions, ends
