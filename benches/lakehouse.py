"""A filter that keeps one partition in twenty, and a Delta table of 100,000 files within a budget.

Usage: lakehouse.py BINARY FOLDER
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import deltalake
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

FLIGHTS = Path(__file__).parents[1] / "examples/flights.parquet"
ROWS, PARTITIONS = 20_000_000, 20
FILES, FILE_ROWS, FILES_PER_COMMIT = 100_000, 100, 1000


def flights(rows: int) -> pa.Table:
    table = pq.read_table(FLIGHTS).replace_schema_metadata()
    return table.take(np.random.default_rng(0).integers(0, table.num_rows, rows))


def measure(binary: str, title: str, data: Path, *flags: str) -> None:
    """Print the seconds and the peak memory of a training job."""
    words = ["train", str(data), "--label", "late", "--rounds", "20", "--model", str(data.parent / "m.ubj"), "-q"]
    start = time.perf_counter()
    # A child inherits its parent's peak, so a bare interpreter stands between the two.
    code = "import os, sys; _, s, u = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)"
    command = [sys.executable, "-S", "-c", f"{code}; print(u.ru_maxrss >> 10); sys.exit(s > 0)", binary]
    peak = subprocess.check_output([*command, *words, *flags], text=True).split()[-1]
    print(f"| {title} | {time.perf_counter() - start:.2f} | {peak} |", flush=True)


def write_partitioned(folder: Path) -> None:
    rows = flights(ROWS)
    rows = rows.append_column("part", pa.array(np.arange(ROWS) * PARTITIONS // ROWS))
    deltalake.write_deltalake(folder / "delta", rows, partition_by=["part"])
    pq.write_to_dataset(rows, folder / "hive", partition_cols=["part"])
    pq.write_table(rows, folder / "sorted.parquet", row_group_size=250_000)
    pq.write_table(rows[: ROWS // PARTITIONS], folder / "one.parquet", row_group_size=250_000)


def write_many_files(path: Path) -> None:
    """The deltalake package writes one file. The log then gets copies of it, which is far quicker."""
    deltalake.write_deltalake(path, flights(FILE_ROWS).append_column("part", [[0] * FILE_ROWS]), partition_by=["part"])
    actions = map(json.loads, next(path.glob("_delta_log/*.json")).read_text().splitlines())
    first = next(action["add"] for action in actions if "add" in action)
    for version, numbers in enumerate(np.array_split(np.arange(1, FILES), FILES // FILES_PER_COMMIT), 1):
        with (path / f"_delta_log/{version:020}.json").open("w") as log:
            for number in numbers:
                part = number * PARTITIONS // FILES
                name = f"part={part}/{number:05}-{Path(first['path']).name}"
                (path / name).parent.mkdir(exist_ok=True)
                shutil.copy(path / first["path"], path / name)
                print(json.dumps({"add": first | {"path": name, "partitionValues": {"part": str(part)}}}), file=log)
    deltalake.DeltaTable(path).create_checkpoint()


def main(binary: str, place: str) -> None:
    binary, folder = os.path.realpath(binary), Path(place)
    if not folder.exists():
        folder.mkdir()
        write_partitioned(folder)
        write_many_files(folder / "many")
    print("| Source | Seconds | Peak MiB |\n|---|---|---|")
    for name in ("delta", "hive", "sorted.parquet"):
        measure(binary, name, folder / name)
        measure(binary, f"{name}, one partition", folder / name, "--where", "part = 0")
    measure(binary, "a file of that partition", folder / "one.parquet")
    measure(binary, "100,000 files in 256 MiB", folder / "many", "--memory", "256MiB")
    measure(binary, "a twentieth of them", folder / "many", "--memory", "256MiB", "--where", "part = 0")


if __name__ == "__main__":
    main(*sys.argv[1:])
