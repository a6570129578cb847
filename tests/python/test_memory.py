"""The real peak memory of each command, at the smallest budget that it accepts and at a larger one."""

import json
import os
import re
import subprocess
import sys

import deltalake
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss is in KiB only on Linux")

# A child inherits its parent's peak, so a bare interpreter stands between us.
PEAK = """import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(os.waitstatus_to_exitcode(status), usage.ru_maxrss)"""


def measure(aw, mib, *words, piped=os.devnull):
    """Run in `mib`, and check the peak. Return None, or the budget that a refusal advises."""
    command = [sys.executable, "-S", "-c", PEAK, *aw.command(*words, "--memory", f"{mib}MiB", "--quiet")]
    with (aw.folder / piped).open() as stdin:
        done = subprocess.run(
            command, stdin=stdin, cwd=aw.folder, capture_output=True, text=True, check=True, timeout=600
        )
    code, peak_kib = map(int, done.stdout.split()[-2:])
    print(f"{words[0]}: peak {peak_kib / 1024:.1f} of {mib} MiB", done.stderr)
    assert (code != 0 and mib < 16) or peak_kib <= mib * 1024
    if code == 0:
        return None
    advice = re.search(r"`--memory ([\d.]+)([MG])iB`", done.stderr)
    assert advice, done.stderr
    return round(float(advice[1]) * (1024 if advice[2] == "G" else 1))


def within(aw, mib, *words, refusals=1, **options):
    """Run in `mib`, or in the larger budget that a refusal names. Return the budget used."""
    for _ in range(refusals + 1):
        advised = measure(aw, mib, *words, **options)
        if advised is None:
            return mib
        mib = advised
    raise AssertionError("the advised budget was refused")


def table(rows, columns, classes=2):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((columns, rows), np.float32)
    y = np.clip((x[0] * x[1] + x[2] + rng.standard_normal(rows)) * classes / 8 + classes / 2, 0, classes - 1)
    return pa.table({f"f{j}": x[j] for j in range(columns)} | {"y": y.astype(np.int32)})


def parquet(rows, columns, classes=2, **options):
    return lambda folder: pq.write_table(table(rows, columns, classes), folder / "rows.parquet", **options)


def many_files(folder):
    rows = table(300_000, 30)
    for start in range(0, len(rows), 200):
        pq.write_table(rows.slice(start, 200), folder / f"{start}.parquet")


def long_names(folder):
    rows = table(600_000, 3)
    names = pa.array([f"{n:0200}" for n in range(20_000)]).take(np.arange(len(rows)) * 7 % 20_000)
    pq.write_table(rows.append_column("name", names), folder / "rows.parquet")


def ids(rows):
    """A column of all different ids, and one with a long tail."""
    visit, user = np.arange(rows), (1e7 ** np.random.default_rng(1).random(rows)).astype(int)
    text = {"visit": np.char.add("v", visit.astype(str)), "user": np.char.add("u", user.astype(str))}
    return pa.table(table(rows, 3).to_pandas().assign(**text))


def queries(folder):
    rows = table(1_500_000, 12, 4)
    pq.write_table(
        rows.append_column("query", [np.maximum(np.arange(len(rows)) % 30_000, 500)]), folder / "rows.parquet"
    )


def policies(folder):
    rows = table(2_000_000, 6)
    bands = pa.array(["low", "mid", "high"]).take(np.arange(len(rows)) % 3)
    rows = rows.append_column("band", bands).append_column("years", [1 + np.arange(len(rows)) % 5])
    pq.write_table(rows, folder / "rows.parquet")


def libsvm(folder):
    rng = np.random.default_rng(0)
    pairs = np.array([f"{n // 50}:{n % 50}" for n in range(3000 * 50)])
    drawn = (np.arange(30) * 100 + (100 * rng.random((20_000, 30)) ** 3).astype(int)) * 50 + rng.integers(
        0, 50, (20_000, 30)
    )
    lines = "".join(f"{row[0] % 7} {' '.join(pairs[row])}\n" for row in drawn)
    (folder / "rows.svm").write_text(lines * 12)


def embeddings(folder):
    rows = table(100_000, 3)
    values = np.random.default_rng(0).standard_normal(len(rows) * 200, np.float32)
    pq.write_table(rows.append_column("emb", pa.FixedSizeListArray.from_arrays(values, 200)), folder / "rows.parquet")


def json_lines(folder):
    lines = table(50_000, 12).to_pandas().to_json(orient="records", lines=True).encode()
    with pa.CompressedOutputStream(folder / "rows.jsonl.zst", "zstd") as out:
        out.write(lines * 12)


ONE_PAGE = {"data_page_size": 1 << 30, "max_rows_per_page": 1 << 30, "use_dictionary": False}
SHAPES = {
    "slim rows": (parquet(6_000_000, 3), ""),
    "one huge row group": (parquet(3_000_000, 6, row_group_size=1 << 30), ""),
    "one page a column": (parquet(2_500_000, 3, row_group_size=1 << 30, **ONE_PAGE), ""),
    "thousands of columns": (parquet(6000, 3000), ""),
    "deep trees": (parquet(300_000, 20), "-p max_depth=0 -p min_child_weight=0.5"),
    "many classes": (parquet(30_000, 4, 300), "-p objective=multi:softprob -p eval_metric=auc"),
    "vector leaves": (parquet(200_000, 30, 20), "-p objective=multi:softprob -p multi_strategy=multi_output_tree"),
    "dart": (parquet(2_000_000, 6), "-p rate_drop=0.9 --base-margin f5"),
    "ranking": (queries, "-p objective=rank:ndcg --group query"),
    "cox": (parquet(2_000_000, 12), "-p objective=survival:cox"),
    "large evaluation sets": (parquet(1_200_000, 12), "--eval data --eval data --holdout 0.5 -p eval_metric=aucpr"),
    "many threads": (parquet(2_000_000, 12), "-p eval_metric=auc"),
    "sampled": (parquet(2_000_000, 12), "-p subsample=0.05 -p sampling_method=gradient_based -p num_parallel_tree=2"),
    "sampled boosting": (parquet(4_000_000, 6), "-p tree_method=sampled -p sample_rows=500000 --holdout 0.1"),
    "sampled boosting of classes": (
        parquet(1_000_000, 6, 12),
        "-p tree_method=sampled -p objective=multi:softprob -p eta=0.1",
    ),
    "backtests": (parquet(2_000_000, 6), "--time f5 --cv 2 --gap 0.1 --half-life 1"),
    "exposures": (policies, "--exposure years --ordered band=low,mid,high"),
    "sampled columns": (parquet(1_500_000, 20), "-p colsample_bytree=0.3"),
    "approx": (parquet(1_500_000, 12), "-p objective=binary:logistic -p tree_method=approx"),
    "continued": (parquet(2_000_000, 6), "--init first.ubj"),
    "libsvm": (libsvm, ""),
    "many files": (many_files, ""),
    "many long names": (long_names, ""),
    "millions of ids": (
        lambda folder: pyarrow.csv.write_csv(ids(2_500_000), folder / "rows.csv"),
        "-p max_categories=50000 --holdout 0.1 --split-by f2",
    ),
    "auto": (lambda folder: pq.write_table(ids(2_400_000), folder / "rows.parquet"), "--auto -p max_bin=64"),
    "csv": (lambda folder: pyarrow.csv.write_csv(table(1_000_000, 12), folder / "rows.csv"), ""),
    "embeddings": (embeddings, ""),
    "packed json lines": (json_lines, ""),
    "arrow": (lambda folder: pyarrow.feather.write_feather(table(1_500_000, 20), folder / "rows.arrow"), ""),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_peak_memory_stays_within_the_budget(aw, shape):
    write, flags = SHAPES[shape]
    (aw.folder / "data").mkdir()
    write(aw.folder / "data")
    (aw.folder / "params.json").write_text('{"max_depth": 4}')
    threads = ["--threads", 64 if shape == "many threads" else 2]
    label = "label" if shape == "libsvm" else "y"
    train = ["train", "data", "--label", label, "--rounds", 2, "--params", "params.json", *threads]
    if shape == "continued":
        aw.run(*train, "--model", "first.ubj")
    train += flags.split()
    tight = [*train, "--model", "least.ubj", "--stats", "stats.json"]
    least = within(aw, 1, *tight)
    if shape in ("deep trees", "many classes", "libsvm"):
        # The advice allows for larger trees and more features than these jobs turn out to have.
        least = within(aw, 72 if shape == "libsvm" else 128, *tight, refusals=0)
    within(aw, 2 * least, *train, "--model", "ample.ubj")
    assert least <= 128
    assert (aw.folder / "least.ubj").read_bytes() == (aw.folder / "ample.ubj").read_bytes()
    assert aw.stats()["spilled_bytes"] > 0 or aw.stats()["sweeps"] > 9 or shape == "many long names"

    scored = ["data", "--model", "least.ubj", *threads]
    kept = ["--keep", "name,y" if shape == "many long names" else label]
    for mib in (1, least):
        within(aw, mib, "predict", *scored, *kept, "--output", "out.parquet" if mib == 1 else "out.csv")
        within(aw, mib, "eval", *scored)
    if not flags:
        within(aw, 1, "describe", "data", *threads)


@pytest.mark.parametrize(
    ("kind", "rows"), [("leaf", 150_000), ("contribs", 200_000), ("reasons", 200_000), ("interactions", 10_000)]
)
def test_explanations_stay_within_the_budget(aw, kind, rows):
    # This test is about the output. In the smallest budget, every small batch would decode the input's dictionaries
    # again, which takes over ten times as long. The shapes above cover dictionaries.
    pq.write_table(table(rows, 30), aw.folder / "rows.parquet", use_dictionary=False)
    aw.run("train", "rows.parquet", "--label", "y", "--model", "m.ubj", "--rounds", 60, "-p", "max_depth=3")
    for output in ("out.csv", "out.parquet"):
        within(aw, 1, "predict", "rows.parquet", "--model", "m.ubj", "--kind", kind, "--output", output)


def test_many_segments_are_measured_within_the_budget(aw):
    rows = table(3_000_000, 3)
    shops = np.maximum(np.arange(len(rows)) % 150_000, 50_000)
    pq.write_table(rows.append_column("shop", [shops]), aw.folder / "rows.parquet")
    aw.run(
        "train", "rows.parquet", "--label", "y", "--model", "m.ubj", "--rounds", 1, "-p", "objective=binary:logistic"
    )
    flags = ["--model", "m.ubj", "--by", "shop", "--metric", "auc", "--format", "csv", "--threads", 2]
    assert measure(aw, 72, "eval", "rows.parquet", *flags) is None


def test_a_search_and_its_report_stay_within_the_budget(aw):
    rows = table(2_000_000, 12)
    pq.write_table(rows.append_column("shop", [np.arange(len(rows)) % 5000]), aw.folder / "rows.parquet")
    tune = ["tune", "rows.parquet", "--label", "y", "-p", "objective=binary:logistic", "--rounds", 2, "--trials", 8]
    least = within(aw, 1, *tune, "--threads", 2, "--model", "least.ubj")
    aw.run(*tune, "--model", "ample.ubj")
    assert least <= 128
    assert (aw.folder / "least.ubj").read_bytes() == (aw.folder / "ample.ubj").read_bytes()
    report = ["report", "rows.parquet", "--model", "least.ubj", "--by", "shop"]
    assert within(aw, 1, *report, "--threads", 2, "--output", "least.json") <= 128
    aw.run(*report, "--output", "ample.json")
    assert (aw.folder / "least.json").read_bytes() == (aw.folder / "ample.json").read_bytes()


def test_commits_merges_and_bad_records_stay_within_the_budget(aw):
    rows = table(1_200_000, 12)
    pyarrow.csv.write_csv(rows, aw.folder / "rows.csv")
    for every in (10_000, "1h"):
        append = ["dataset", "append", f"d{every}", "-", "--commit-every", every, "--threads", 2]
        assert measure(aw, 64, *append, piped="rows.csv") is None
    assert len(list((aw.folder / "d10000/segments").glob("*.parts"))) > 4
    aw.run("train", "d10000", "--label", "y", "--rounds", 2, "--model", "m.ubj")
    (aw.folder / "bad.csv").write_text((aw.folder / "rows.csv").read_text()[:30_000_000].replace("1.23", "x"))
    predict = ["predict", "-", "--model", "m.ubj", "--follow", "--rejects", "bad.jsonl", "--output", "out.jsonl"]
    assert within(aw, 1, *predict, "--threads", 2, piped="bad.csv") <= 48


def test_the_footer_of_a_wide_parquet_file_stays_within_the_budget(aw):
    pq.write_table(table(60_000, 30), aw.folder / "rows.parquet")
    pyarrow.csv.write_csv(table(60_000, 30), aw.folder / "rows.csv")
    aw.run("train", "rows.parquet", "--label", "y", "--model", "m.ubj", "--rounds", 2, "-p", "max_depth=2")
    flags = ["--model", "m.ubj", "--kind", "interactions", "--output", "out.parquet"]
    within(aw, 1, "predict", "rows.parquet", *flags)
    # The rows of a pipe cannot be counted beforehand.
    within(aw, 1, "predict", "-", *flags, piped="rows.csv", refusals=3)
    assert pq.read_metadata(aw.folder / "out.parquet").num_rows == 60_000


def test_short_lines_of_many_classes_are_scored_within_the_budget(aw):
    pyarrow.csv.write_csv(table(20_000, 3, 600), aw.folder / "rows.csv")
    flags = ["-p", "objective=multi:softprob", "-p", "num_class=600", "-p", "max_depth=1", "--rounds", 1]
    aw.run("train", "rows.csv", "--label", "y", "--model", "m.ubj", *flags)
    within(aw, 1, "predict", "rows.csv", "--model", "m.ubj", "--output", "out.csv")


def test_values_of_uneven_size_stay_within_the_budget(aw):
    rows = table(40_000, 3)
    late = np.arange(len(rows)) >= 38_000
    rows = rows.append_column("text", pa.array([f"{n:020000}" if long else "" for n, long in enumerate(late)]))
    rows = rows.append_column("list", pa.array([[0.5] * 1000 * long for long in late.tolist()]))
    pq.write_table(rows, aw.folder / "rows.parquet")
    few = pa.DictionaryArray.from_arrays(np.arange(len(rows), dtype=np.int32) % 5, [str(n) * 2000 for n in range(5)])
    pyarrow.feather.write_feather(rows.select(range(3)).append_column("text", few), aw.folder / "rows.arrow")
    aw.run("train", "rows.parquet", "--label", "y", "--drop", "text,list", "--model", "m.ubj", "--rounds", 2)
    for name, column in [("rows.parquet", "text"), ("rows.parquet", "list"), ("rows.arrow", "text")]:
        within(aw, 1, "predict", name, "--model", "m.ubj", "--keep", column, "--output", "out.parquet")


def test_a_large_model_resumes_within_the_budget(aw):
    pq.write_table(table(60_000, 8), aw.folder / "rows.parquet")
    train = ["train", "rows.parquet", "--label", "f0", "-p", "max_depth=13", "-p", "eta=0.01", "-p", "lambda=0"]
    train += ["-p", "max_bin=16", "--model", "m.ubj", "--checkpoint", "kept", "--threads", 2]
    aw.run(*train, "--rounds", 40)
    within(aw, 1, *train, "--rounds", 41)


def test_long_runs_of_long_names_stay_within_the_budget(aw):
    runs = pa.RunEndEncodedArray.from_arrays(pa.array([30_000, 60_000], pa.int32()), ["a" * 5000, "b" * 5000])
    pyarrow.feather.write_feather(table(60_000, 3).append_column("x", runs), aw.folder / "rows.arrow")
    assert within(aw, 40, "train", "rows.arrow", "--label", "y", "--model", "m.ubj", "--rounds", 1) == 40
    within(aw, 40, "predict", "rows.arrow", "--model", "m.ubj", "--keep", "x", "--output", "out.parquet")


@pytest.mark.parametrize("name", ["rows.arrows", "rows.csv"])
def test_pipes_datasets_and_folds_stay_within_the_budget(aw, name):
    rows = table(1_200_000, 12)
    with (pa.ipc.new_stream if name == "rows.arrows" else pyarrow.csv.CSVWriter)(aw.folder / name, rows.schema) as out:
        out.write_table(rows, 20_000)
    train = ["--label", "y", "--rounds", 2, "-p", "max_depth=3", "--threads", 2]
    within(aw, 1, "train", "-", *train, "--model", "piped.ubj", piped=name)
    within(aw, 1, "predict", "-", "--model", "piped.ubj", "--output", "out.csv", piped=name)
    within(aw, 1, "dataset", "append", "d", "-", "--threads", 2, piped=name)
    # Pages that were cut for an ample budget serve a tight one.
    aw.run("train", "d", *train, "--model", "ample.ubj")
    assert within(aw, 1, "train", "d", *train, "--cv", 3, "--model", "reused.ubj", "--stats", "stats.json") <= 64
    assert aw.stats()["reused_pages"]
    assert (aw.folder / "reused.ubj").read_bytes() == (aw.folder / "piped.ubj").read_bytes()


def many_categories(rows=100_000):
    rng = np.random.default_rng(0)
    ids = {name: np.char.add(name, rng.integers(0, 10**6, rows).astype(str)) for name in ("site", "user")}
    return pa.table(ids | {"y": rng.standard_normal(rows)})


def named_classes():
    rows = table(20_000, 3, 200)
    return rows.set_column(3, "y", pa.array(np.char.add("class", rows["y"].to_numpy().astype(str))))


# What these need shows only in the rows, or only once the trees have grown.
SURPRISES = {
    "categories.csv": (many_categories, "--rounds 3 -p max_depth=8"),
    "classes.csv": (named_classes, "--rounds 2"),
    "rounds.parquet": (lambda: table(5000, 4), "--rounds 1500 -p eta=0.01"),
    "columns.parquet": (lambda: table(100, 12_000), "--rounds 1"),
    "folds.parquet": (lambda: table(5000, 3), "--rounds 2 --cv 300"),
}


@pytest.mark.parametrize("name", SURPRISES)
def test_the_first_advice_is_enough_to_train_and_to_score(aw, name):
    make, flags = SURPRISES[name]
    (pyarrow.csv.write_csv if name.endswith("csv") else pq.write_table)(make(), aw.folder / name)
    budget = within(aw, 24, "train", name, "--label", "y", *flags.split(), "--threads", 2, "--model", "m.json")
    predict = ["predict", name, "--model", "m.json", "--threads", 2, "--output", "out.parquet"]
    assert measure(aw, budget, *predict) is None
    within(aw, 24, *predict)


def test_a_finished_fold_frees_its_rows_in_an_ample_budget(aw):
    pq.write_table(table(20_000, 3), aw.folder / "rows.parquet")

    def peak(folds):
        train = ["train", "rows.parquet", "--label", "y", "--rounds", 1, "--cv", folds, "--model", "m.ubj"]
        assert measure(aw, 2048, *train, "--stats", "stats.json") is None
        return json.loads((aw.folder / "stats.json").read_text())["peak_memory_bytes"]

    assert peak(100) < 2 * peak(4)


def test_the_largest_model_that_a_budget_trains_scores_in_it(aw):
    pq.write_table(table(3000, 4), aw.folder / "rows.parquet")
    train = ["train", "rows.parquet", "--label", "f0", "-p", "eta=0.001", "--threads", 2, "--checkpoint", "kept"]
    train += ["--early-stopping", 1, "--eval", "rows.parquet"]
    refusal = aw.run(*train, "--model", "m.ubj", "--rounds", 9999, "--memory", "36MiB", check=False).stderr
    rounds = int(re.search(r"(\d+) finished rounds", refusal)[1])
    assert rounds > 400
    for model in ("m.ubj", "m.json"):
        assert measure(aw, 36, *train, "--model", model, "--rounds", rounds) is None
        assert measure(aw, 36, "predict", "rows.parquet", "--model", model, "--output", "out.parquet") is None


def test_interactions_of_many_features_are_written_in_little_memory(aw):
    rows = table(300, 600)
    pq.write_table(rows, aw.folder / "rows.parquet")
    pq.write_table(rows.slice(0, 10), aw.folder / "ten.parquet")
    aw.run("train", "rows.parquet", "--label", "y", "--model", "m.ubj", "--rounds", 20)
    predict = ["predict", "ten.parquet", "--model", "m.ubj", "--kind"]
    assert measure(aw, 128, *predict, "interactions", "--keep", "y", "--output", "out.csv") is None
    header, *lines = (aw.folder / "out.csv").read_text().splitlines()
    assert header.startswith("y,interaction[f0][f0],interaction[f0][f1],")
    squares = np.array([line.split(",")[1:] for line in lines], float).reshape(10, 601, 601)
    contributions = np.loadtxt(aw.run(*predict, "contribs").stdout.splitlines()[1:], delimiter=",")
    assert squares.sum(2) == pytest.approx(contributions, abs=1e-5)


def test_the_advice_allows_for_columns_that_turn_out_to_be_sparse(aw):
    rows = table(150_000, 29).to_pandas()
    rare = rows.columns[5:-1]
    rows[rare] = rows[rare].mask(np.random.default_rng(0).random((len(rows), len(rare))) < 0.85)
    flags = ["--label", "y", "--rounds", 2, "-p", "max_depth=4", "--threads", 2, "--model", "m.ubj"]
    assert within(aw, 1, "train", aw.write(rows), *flags) <= 64


def test_filters_and_a_table_of_many_files_keep_the_budget(aw):
    rows = table(1_500_000, 20)
    pq.write_table(rows, aw.folder / "rows.parquet")
    pa.csv.write_csv(rows[:400_000], aw.folder / "rows.csv")
    with pa.ipc.new_stream(aw.folder / "rows.arrows", rows.schema) as stream:
        stream.write_table(rows, 20_000)
    parts = rows[:200_000].append_column("part", pa.array(np.arange(200_000) % 2000))
    deltalake.write_deltalake(aw.folder / "lake", parts, partition_by=["part"])
    flags = ["--label", "y", "--rounds", 2, "--model", "m.ubj", "--where", "f3 + f4 < 2", "--eval-where", "f5 > 2"]
    for data in ("rows.parquet", "rows.csv", "lake"):
        assert within(aw, 48, "train", data, *flags) <= 96
    assert within(aw, 48, "train", "-", *flags, piped="rows.arrows") <= 96
    scoring = ["--model", "m.ubj", "--where", "f3 > 0", "--output", "out.parquet"]
    assert within(aw, 48, "predict", "rows.parquet", *scoring) <= 96
