"""Training through `arrowwood.xgboost` beside `arrowwood.train` and XGBoost: `drop_in.py [WORKLOAD ...]`.

Each clock covers making the matrices and training, with an evaluation set. The rows are in memory before it
starts. The package must be importable, and built in release.
"""

from __future__ import annotations

import functools
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import pandas as pd
import xgboost

import arrowwood
import arrowwood.xgboost
from peers import read
from workloads import DATA_FOLDER, WORKLOADS

REPEATS = 5
PAUSE_SECONDS = 4
"""A virtual machine gives free memory back to its host after a few seconds, and is then slow to touch it again. Without
a pause, a large run would gain from whatever the one before it has just freed."""


def through_train(params: dict[str, Any], rounds: int, sets: list[tuple[Any, Any]]) -> None:
    (x, y), watched = sets
    arrowwood.train(params, x, label=y, rounds=rounds, evals=[watched], verbose=False)


def through_matrices(xgb: Any, params: dict[str, Any], rounds: int, sets: list[tuple[Any, Any]]) -> None:
    dtrain, dvalid = (xgb.DMatrix(x, y) for x, y in sets)
    xgb.train(params, dtrain, rounds, evals=[(dvalid, "valid")], verbose_eval=False)


def seconds(run: Callable[[], None], rows: int) -> float:
    time.sleep(PAUSE_SECONDS if rows > 100_000 else 0)
    started = time.perf_counter()
    run()
    return time.perf_counter() - started


def compare(name: str, x: Any, y: Any, params: dict[str, Any], rounds: int) -> None:
    cut = len(y) * 9 // 10
    job = (params, rounds, [(x[:cut], y[:cut]), (x[cut:], y[cut:])])
    ways = [functools.partial(through_train, *job), functools.partial(through_matrices, arrowwood.xgboost, *job)]
    times = [[seconds(way, len(y)) for way in ways] for _ in range(REPEATS)]
    own, layer = map(statistics.median, zip(*times, strict=True))
    theirs = seconds(functools.partial(through_matrices, xgboost, *job), len(y))
    print(f"| `{name}` | {len(y):,} | {own:.3f} | {layer:.3f} | {layer / own:.2f} | {theirs:.3f} |", flush=True)


def main(names: list[str]) -> None:
    warnings.simplefilter("ignore")
    print("| Table | Rows | `arrowwood.train`, s | `arrowwood.xgboost`, s | Ratio | XGBoost, s |")
    flights = pd.read_parquet("examples/flights.parquet")
    x = flights.drop(columns="late").astype(dict.fromkeys(["carrier", "origin", "dest"], "category"))
    for rows in (1000, len(x)):
        compare(
            "examples/flights", x[:rows], flights.late.to_numpy(float)[:rows], {"objective": "binary:logistic"}, 100
        )
    for name in names:
        workload = WORKLOADS[name]
        compare(name, *read(workload.files(DATA_FOLDER)[0]), {"objective": workload.objective}, workload.rounds)


if __name__ == "__main__":
    main(sys.argv[1:])
