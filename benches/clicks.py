"""`auto` in 256 MiB on the workload `clicks`, with its ids left in, beside LightGBM without the users.

Usage: clicks.py BINARY TRAINING_FILE
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import lightgbm
import pandas as pd

from accuracy import loss_of


def arrowwood(binary: str, training: str, test: str) -> tuple[float, float, int]:
    """Returns the seconds, the loss and the model's bytes."""
    with tempfile.TemporaryDirectory() as folder:
        model, stats = Path(folder) / "model.ubj", Path(folder) / "stats.json"
        flags = ["--model", str(model), "--memory", "256MiB", "--quiet"]
        subprocess.run([binary, "train", training, "--label", "y", "--auto", "--stats", stats, *flags], check=True)
        run = json.loads(stats.read_text())
        print(f"arrowwood's peak is {run['peak_memory_bytes'] >> 20} MiB")
        measured = subprocess.run([binary, "eval", test, *flags], check=True, capture_output=True, text=True)
        return run["seconds"]["total"], float(measured.stdout.split()[1]), model.stat().st_size


def peer(training: str, test: str) -> tuple[float, float, int]:
    """Does the same for LightGBM's defaults, which stop early on the first tenth of the rows."""
    started = time.perf_counter()
    x = pd.read_parquet(training).drop(columns="user").astype({"site": "category", "ad": "category"})
    y, held_out = x.pop("y"), len(x) // 10
    watched = lightgbm.Dataset(x[:held_out], y[:held_out])
    model = lightgbm.train(
        {"objective": "binary", "verbose": -1, "early_stopping_round": 20},
        lightgbm.Dataset(x[held_out:], y[held_out:]),
        1000,
        valid_sets=[watched],
    )
    seconds = time.perf_counter() - started
    rows = pd.read_parquet(test)
    predictions = model.predict(rows[x.columns].astype({"site": "category", "ad": "category"}))
    return seconds, loss_of(predictions, rows.y.to_numpy(), 2), len(model.model_to_string())


def main() -> None:
    binary, training = sys.argv[1:]
    test = training.replace(".train.", ".test.")
    results = {"arrowwood": arrowwood(binary, training, test), "LightGBM": peer(training, test)}
    print("| Trainer | Seconds | Log loss | Model, MB |\n|---|---|---|---|")
    for name, (seconds, loss, size) in results.items():
        print(f"| {name} | {seconds:.1f} | {loss:.5f} | {size / 1e6:.1f} |")


if __name__ == "__main__":
    main()
