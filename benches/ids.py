"""Trains in 256 MiB on a column of 50 million different strings, from a file and through pipes.

Usage: ids.py BINARY
"""

from __future__ import annotations

import hashlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

BATCHES, BATCH_ROWS = 60, 1_000_000
# One row in six is of one of this many frequent users. Each of the others has a user of its own.
FREQUENT_USERS = 1000
SCHEMA = pa.schema({"user": pa.string(), "x": pa.float32(), "y": pa.float32()})


def batches() -> Iterator[pa.RecordBatch]:
    rng = np.random.default_rng(0)
    for start in range(0, BATCHES * BATCH_ROWS, BATCH_ROWS):
        number = np.arange(start, start + BATCH_ROWS)
        user = np.where(number % 6 == 0, rng.integers(0, FREQUENT_USERS, BATCH_ROWS), FREQUENT_USERS + number)
        x = rng.integers(0, 100, BATCH_ROWS)
        y = x // 10 + (user < FREQUENT_USERS) * (user % 7) + rng.integers(0, 4, BATCH_ROWS)
        names = pc.binary_join_element_wise("user", pa.array(user).cast(pa.string()), "-")
        yield pa.record_batch([names, x.astype(np.float32), y.astype(np.float32)], SCHEMA)


def main() -> None:
    writers = {"parquet": pq.ParquetWriter, "csv": pyarrow.csv.CSVWriter, "arrows": pa.ipc.new_stream}
    print("| Source | Seconds | Peak MiB | Spilled MiB | Model's bytes | Model's hash |\n|---|---|---|---|---|---|")
    for form, open_writer in writers.items():
        with tempfile.TemporaryDirectory() as name:
            rows, model, stats = (Path(name) / file for file in (f"rows.{form}", "model.ubj", "stats.json"))
            with open_writer(rows, SCHEMA) as writer:
                for batch in batches():
                    writer.write_batch(batch)
            flags = ["--label", "y", "--rounds", "3", "--memory", "256MiB", "--quiet", "--stats", str(stats)]
            train = [sys.argv[1], "train", *flags, "--model", str(model)]
            if form == "parquet":
                subprocess.run([*train, rows], check=True)
            else:
                with subprocess.Popen(["cat", rows], stdout=subprocess.PIPE) as cat:
                    subprocess.run([*train, "-"], stdin=cat.stdout, check=True)
            run, saved = json.loads(stats.read_text()), model.read_bytes()
            cells = [form, f"{run['seconds']['total']:.0f}", run["peak_memory_bytes"] >> 20, run["spilled_bytes"] >> 20]
            print(f"| {' | '.join(map(str, cells))} | {len(saved):,} | {hashlib.sha256(saved).hexdigest()[:8]} |")


if __name__ == "__main__":
    main()
