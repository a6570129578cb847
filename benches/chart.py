"""Draws docs/race.png and docs/loss.png from the race tables in docs/benchmarks.md. It needs matplotlib."""

from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
OUR_COLOUR = "#1b7f5c"
# Each library has a colour, and each of its modes a style of line.
COLOURS = {"arrowwood": OUR_COLOUR, "XGBoost": "#c2571a", "LightGBM": "#3b6fb6", "hessboost": "#8a5fa8"}
OTHER_COLOUR = "#7c8288"
LINE_STYLES = {"": "solid", "sampled": "dashed", "quantized": "dotted"}


class Run(NamedTuple):
    workload: str
    trainer: str
    seconds: float
    ratio: float
    loss: float


def runs(heading: str) -> list[Run]:
    """The rows of the race tables under a heading."""
    section = (DOCS / "benchmarks.md").read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    found = []
    for table in section.split("\n\n"):
        if table.startswith("| Workload | Trainer |"):
            for line in table.splitlines()[2:]:
                job, trainer, seconds, ratio, _, loss = (cell.strip() for cell in line.split("|")[1:-1])
                found.append(Run(job.split("`")[1], trainer, float(seconds), float(ratio), float(loss)))
    return found


def draw_times() -> None:
    workloads: dict[str, dict[str, float]] = {}
    for run in runs("Real tables") + runs("In memory"):
        workloads.setdefault(run.workload, {})[run.trainer] = run.ratio
    figure = Figure(figsize=(7, 0.22 * sum(map(len, workloads.values())) + 1.2), layout="constrained")
    heights = [len(ratios) for ratios in workloads.values()]
    panels = figure.subplots(len(workloads), height_ratios=heights)
    for axes, (workload, ratios) in zip(panels, workloads.items(), strict=True):
        names = sorted(ratios, key=ratios.__getitem__, reverse=True)
        colours = [OUR_COLOUR if name.startswith("arrowwood") else "#b4b9bf" for name in names]
        axes.bar_label(axes.barh(names, [ratios[name] for name in names], color=colours), fmt="%.1f", padding=3)
        axes.set_ylabel(workload, weight="bold")
        axes.margins(x=0.1)
        axes.spines[["top", "right"]].set_visible(False)
    panels[-1].set_xlabel("Time from file to model, as a multiple of arrowwood's")
    figure.align_ylabels()
    figure.savefig(DOCS / "race.png", dpi=100)


def draw_losses() -> None:
    curves: dict[str, list[tuple[float, float]]] = {}
    for run in runs("Sampled boosting"):
        if run.workload == "tall":
            curves.setdefault(run.trainer, []).append((run.seconds, run.loss))
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    for trainer, points in curves.items():
        library, _, mode = trainer.partition(", ")
        seconds, losses = zip(*sorted(points), strict=True)
        colour = COLOURS.get(library, OTHER_COLOUR)
        axes.plot(seconds, losses, marker="o", markersize=4, color=colour, linestyle=LINE_STYLES[mode], label=trainer)
    axes.set_xscale("log")
    ticks = [1, 2, 5, 10, 20, 50, 100]
    axes.set_xticks(ticks, map(str, ticks))
    axes.set(xlabel="Seconds from file to model", ylabel="Held-out log loss on tall")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(DOCS / "loss.png", dpi=100)


if __name__ == "__main__":
    draw_times()
    draw_losses()
