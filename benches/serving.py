"""Serving beside XGBoost, from Python: one row, small batches, and loading a model.

Usage: serving.py. Each figure is the best of several turns, which the two programs take alternately.
"""

from __future__ import annotations

import tempfile
import time
import timeit
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xgboost

import arrowwood

FLIGHTS = Path(__file__).parents[1] / "examples/flights.parquet"
TURNS, TURN_SECONDS = 5, 0.02
SIZES = (1, 10, 100, 10_000)


def race(name: str, ours: Callable[[], object], *theirs: Callable[[], object]) -> None:
    """Print the microseconds of a call. XGBoost counts with the fastest of its ways."""
    timers = [timeit.Timer(work) for work in (ours, *theirs)]
    counts = [max(1, int(TURN_SECONDS / min(timer.repeat(2, 1)))) for timer in timers]

    def turn(timer: timeit.Timer, count: int) -> float:
        # XGBoost's idle threads spin for a while, and would take a core from the next turn.
        time.sleep(TURN_SECONDS)
        return timer.timeit(count) / count

    turns = [list(map(turn, timers, counts)) for _ in range(TURNS)]
    mine, *others = 1e6 * np.min(turns, 0)
    print(f"| {name} | {mine:,.1f} | {min(others):,.1f} | {min(others) / mine:.1f} |", flush=True)


def race_rows(name: str, model: arrowwood.Model, ours: Any, theirs: Any) -> None:
    boosters = [model.to_xgboost(), model.to_xgboost()]
    boosters[0].set_param("nthread", 1)
    np.testing.assert_allclose(model.predict(ours), boosters[0].inplace_predict(theirs), atol=1e-5)
    one, all_cores = boosters
    race(
        name,
        lambda: model.predict(ours),
        lambda: one.inplace_predict(theirs),
        lambda: all_cores.inplace_predict(theirs),
    )


def race_loading(path: Path, model: arrowwood.Model) -> None:
    model.save(path)
    race(f"Loading {path.suffix}", lambda: arrowwood.load(path), lambda: xgboost.Booster(model_file=path))


def serve(title: str, params: dict[str, Any], rows: pd.DataFrame, label: Any, rounds: int) -> None:
    model = arrowwood.train(params, rows, label=label, rounds=rounds)
    print(f"\n| {title} | arrowwood, µs | XGBoost, µs | Ratio |\n|---|---|---|---|")
    # Text is given to XGBoost as the codes of its categories, which is its fastest way.
    frame = rows.astype({name: pd.CategoricalDtype(texts) for name, texts in model.categories.items()})
    codes = frame.assign(**{name: frame[name].cat.codes for name in model.categories})
    matrix = np.ascontiguousarray(codes.to_numpy(np.float32))
    race_rows("A dict", model, rows[:1].to_dict("records")[0], matrix[:1])
    for size in () if model.categories else SIZES:
        race_rows(f"An array of {size:,}", model, matrix[:size], matrix[:size])
    for size in SIZES:
        race_rows(f"A frame of {size:,}", model, frame[:size], frame[:size])
    with tempfile.TemporaryDirectory() as folder:
        for name in ("model.ubj", "model.json"):
            race_loading(Path(folder, name), model)


def main() -> None:
    warnings.simplefilter("ignore")
    flights = pd.read_parquet(FLIGHTS)
    late = flights.pop("late")
    serve("Flights, 100 trees of depth 6", {}, flights, late, 100)
    serve("Flights' numbers, 100 trees of depth 6", {}, flights.select_dtypes("number"), late, 100)
    serve("Flights' numbers, 500 trees of depth 8", {"max_depth": 8}, flights.select_dtypes("number"), late, 500)
    values = np.random.default_rng(0).normal(size=(20_000, 200)).astype(np.float32)
    classes = values[:, :50].reshape(-1, 5, 10).sum(2).argmax(1)
    wide = pd.DataFrame(values).add_prefix("x")
    serve("200 columns, 5 classes, 250 trees", {"objective": "multi:softprob"}, wide, classes, 50)


if __name__ == "__main__":
    main()
