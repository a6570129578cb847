"""Writes a folder of Parquet files: normal features `f0`, `f1` and so on, and a label `y` of 0 or 1.

Usage: generate.py FOLDER ROWS COLUMNS SEED GROUP_ROWS. The same arguments give the same rows on any machine.
Unless GROUP_ROWS is 0, a column `query` puts that many consecutive rows in each group.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

# A file has about this many values. XGBoost takes one file at a time out of core, so this sets the size of its batches.
FILE_VALUES = 1 << 24
# The label depends on this many columns, as on those of Higgs.
SIGNAL_COLUMNS = 28


def write(path: Path, start: int, rows: int, columns: int, seed: int, group_rows: int) -> None:
    rng = np.random.default_rng([seed, start])
    x = rng.standard_normal((columns, rows), np.float32)
    used = min(columns, SIGNAL_COLUMNS)
    signal = sum(x[at] * (0.5 + x[(5 * at + 3) % used]) / (2 + at // 2) for at in range(used))
    label = (signal > rng.logistic(size=rows)).astype(np.float32)
    table = pa.table({f"f{at}": values for at, values in enumerate(x)} | {"y": label})
    if group_rows:
        table = table.append_column("query", [np.arange(start, start + rows) // group_rows])
    pq.write_table(table, path, compression="none", use_dictionary=False, write_statistics=False)


def main() -> None:
    folder, (rows, columns, seed, group_rows) = Path(sys.argv[1]), map(int, sys.argv[2:])
    folder.mkdir()
    starts = range(0, rows, FILE_VALUES // columns)

    def write_from(start: int) -> None:
        write(folder / f"{start:012}.parquet", start, min(starts.step, rows - start), columns, seed, group_rows)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(write_from, starts))


if __name__ == "__main__":
    main()
