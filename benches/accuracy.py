"""The held-out loss of `auto` on real tables, beside the defaults of arrowwood and of three other libraries.

Usage: accuracy.py [--results FILE] [--only LIBRARY]... [TABLE]...
It needs the package, built in release. With `--results`, what the file already has is not measured again.
"""

from __future__ import annotations

import argparse
import json
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np
import pandas as pd

from tables import TUNING, UNSEEN, Table

TEST_SHARE = 0.25
# Trains on features and labels, which are class numbers if there are any classes. Returns a function that predicts.
Library = Callable[[pd.DataFrame, Any, int], Callable[[pd.DataFrame], Any]]


def text_columns(x: pd.DataFrame) -> list[str]:
    return [name for name in x if not pd.api.types.is_numeric_dtype(x[name])]


def arrowwood(x: pd.DataFrame, y: Any, classes: int, **options: Any) -> Callable[[pd.DataFrame], Any]:
    import arrowwood

    label = np.char.mod("class %03d", y) if classes else y
    return arrowwood.train({}, x, label=label, verbose=False, **options).predict


def catboost(x: pd.DataFrame, y: Any, classes: int) -> Callable[[pd.DataFrame], Any]:
    import catboost

    text = text_columns(x)

    def prepare(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.fillna(dict.fromkeys(text, "missing")).astype(dict.fromkeys(text, object))

    kind = catboost.CatBoostClassifier if classes else catboost.CatBoostRegressor
    model = kind(cat_features=text, verbose=False, allow_writing_files=False).fit(prepare(x), y)
    return lambda rows: (model.predict_proba if classes else model.predict)(prepare(rows))


def estimator(model: Any, x: pd.DataFrame, y: Any, classes: int) -> Callable[[pd.DataFrame], Any]:
    """Fits an estimator that takes pandas' categories. One that training never saw is missing."""
    categories = {name: pd.Index(x[name].dropna().unique()).sort_values() for name in text_columns(x)}

    def prepare(rows: pd.DataFrame) -> pd.DataFrame:
        codes = {name: known.get_indexer(rows[name]) for name, known in categories.items()}
        return rows.assign(**{name: pd.Categorical.from_codes(codes[name], categories[name]) for name in codes})

    model.fit(prepare(x), y)
    return lambda rows: (model.predict_proba if classes else model.predict)(prepare(rows))


def lightgbm(x: pd.DataFrame, y: Any, classes: int) -> Callable[[pd.DataFrame], Any]:
    import lightgbm

    return estimator((lightgbm.LGBMClassifier if classes else lightgbm.LGBMRegressor)(verbose=-1), x, y, classes)


def xgboost(x: pd.DataFrame, y: Any, classes: int) -> Callable[[pd.DataFrame], Any]:
    import xgboost

    kind = xgboost.XGBClassifier if classes else xgboost.XGBRegressor
    return estimator(kind(enable_categorical=True), x, y, classes)


LIBRARIES: dict[str, Library] = {
    "auto": partial(arrowwood, auto=True),
    "CatBoost": catboost,
    "LightGBM": lightgbm,
    "XGBoost": xgboost,
    "defaults": arrowwood,
}


def loss_of(predictions: Any, y: Any, classes: int) -> float:
    """The log loss if there are classes, and otherwise the root of the mean squared error."""
    predictions = np.asarray(predictions, float)
    if not classes:
        return float(np.sqrt(np.mean((predictions - y) ** 2)))
    if predictions.ndim == 1:
        predictions = np.column_stack([1 - predictions, predictions])
    return float(-np.mean(np.log(predictions[np.arange(len(y)), y].clip(1e-15))))


def measure(table: Table, library: Library) -> dict[str, float]:
    x, label = table.load()
    y, classes = label.to_numpy(), 0
    if not pd.api.types.is_numeric_dtype(label):
        y, names = pd.factorize(label, sort=True)
        classes = len(names)
    tested = int(TEST_SHARE * len(x))
    # A library's first use also loads it.
    library(pd.DataFrame({"x": range(20)}), np.arange(20.0), 0)
    started = time.process_time()
    predict = library(x[tested:], y[tested:], classes)
    seconds = time.process_time() - started
    return {"rows": len(x) - tested, "loss": loss_of(predict(x[:tested]), y[:tested], classes), "seconds": seconds}


def report(results: dict[str, Any], libraries: list[str], tables: list[Table]) -> None:
    """Prints each loss as a share above CatBoost's, and then the processor seconds of `auto` and of CatBoost."""
    others = [name for name in libraries if name != "CatBoost"]
    timed = [name for name in ("auto", "CatBoost") if name in libraries]
    header = ["Table", "Rows", "CatBoost's loss", *others, *(f"{name}, s" for name in timed)]
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    rows = [results[table.table] for table in tables]
    ratios = {name: [row[name]["loss"] / row["CatBoost"]["loss"] for row in rows] for name in others}
    for at, (table, row) in enumerate(zip(tables, rows, strict=True)):
        cells = [f"{table.package} `{table.table}`", f"{row['CatBoost']['rows']:,}", f"{row['CatBoost']['loss']:.5g}"]
        cells += [f"{ratios[name][at] - 1:+.1%}" for name in others] + [f"{row[name]['seconds']:.1f}" for name in timed]
        print(f"| {' | '.join(cells)} |")
    means = [f"{geometric_mean(ratios[name]) - 1:+.1%}" for name in others]
    sums = [f"{sum(row[name]['seconds'] for row in rows):.0f}" for name in timed]
    print(f"| Geometric mean, and total time | | | {' | '.join(means + sums)} |")
    medians = [f"{median(ratios[name]) - 1:+.1%}" for name in others]
    print(f"| Median | | | {' | '.join(medians)} |{' |' * len(timed)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE")
    parser.add_argument("--results", type=Path)
    parser.add_argument("--only", action="append", choices=LIBRARIES, help="measure this library beside CatBoost")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    libraries = [name for name in LIBRARIES if not args.only or name in [*args.only, "CatBoost"]]
    results = json.loads(args.results.read_text()) if args.results and args.results.exists() else {}
    for group in (TUNING, UNSEEN):
        tables = [table for table in group if not args.tables or table.table in args.tables]
        for table in tables:
            measured = results.setdefault(table.table, {})
            for name in libraries:
                if name not in measured:
                    measured[name] = measure(table, LIBRARIES[name])
                if args.results:
                    args.results.write_text(json.dumps(results))
        if tables:
            report(results, libraries, tables)


if __name__ == "__main__":
    main()
