"""Commits of a pipe, merged segments, correcting a dataset, and retention."""

import contextlib
import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import threading
import time

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrowwood
from conftest import coarse, until

ANY_MODEL = arrowwood.train({}, {"id": [0, 1], "y": [0, 1]}, label="y", rounds=0)


def ids(folder):
    """The `id` of each row of a dataset, in order."""
    if not (folder / "arrowwood.manifest").exists() or not arrowwood.Dataset(folder).segments():
        return []
    batches = ANY_MODEL.predict_batches(folder, keep=["id"])
    return [int(cell) for batch in batches for cell in pa.record_batch(batch)["id"].to_pylist()]


def files(folder):
    return len(list((folder / "segments").glob("*.summary")))


def lines(numbers):
    return "id,y\n" + "".join(f"{number},{number % 2}\n" for number in numbers)


def append_piped(aw, text, *flags, dataset="d", **options):
    return aw.run("dataset", "append", dataset, "-", *flags, input=text, **options)


def train(data):
    return arrowwood.train({"subsample": 0.7}, data, label="y", rounds=3).to_bytes()


@pytest.mark.parametrize("form", ["csv", "jsonl", "frames", "parquet"])
def test_many_commits_leave_few_files_and_the_model_of_one_file(aw, form):
    rows = coarse(3000).assign(id=range(3000), day=pd.Timestamp("2024-01-01") + pd.to_timedelta(range(3000), "h"))
    whole, dataset = rows, arrowwood.Dataset(aw.folder / "d")
    if form == "frames":
        dataset.append((rows[start : start + 7] for start in range(0, 3000, 7)), commit_every=10)
    elif form == "parquet":
        dataset.append([aw.write(rows[start : start + 10], f"{start:04}.parquet") for start in range(0, 3000, 10)])
    else:
        # Each line of the JSON has only the keys that have values.
        records = (row.dropna().to_json(date_format="iso") + "\n" for _, row in rows.iterrows())
        whole = aw.folder / f"whole.{form}"
        whole.write_text(rows.to_csv(index=False) if form == "csv" else "".join(records))
        append_piped(aw, whole.read_text(), "--commit-every", 10)
    assert [(it["number"], it["rows"]) for it in dataset.segments()] == [(number, 10) for number in range(1, 301)]
    assert files(aw.folder / "d") <= 64
    assert train(dataset) == train(whole)
    if form == "parquet":
        assert dataset.append(aw.folder / "0000.parquet")["repeated"] == 1


def test_a_quiet_pipe_commits_on_time_and_a_signal_commits_the_rest(aw):
    command = aw.command("dataset", "append", "d", "-", "--log", "json", "--commit-every")
    for every, numbers in [("0.2s", range(3)), ("1h,2", range(3, 6))]:
        with subprocess.Popen(
            [*command, every], cwd=aw.folder, text=True, stdin=subprocess.PIPE, stderr=subprocess.PIPE
        ) as process:
            print(lines(numbers) + "99,", end="", file=process.stdin, flush=True)
            until(lambda: len(ids(aw.folder / "d")) >= numbers[1] + 1)  # noqa: B023
            process.send_signal(signal.SIGTERM)
            assert process.wait(60) == 130
            events = list(map(json.loads, process.stderr))
        assert ids(aw.folder / "d") == list(range(numbers.stop))
        assert sum(event["rows"] for event in events if event["event"] == "appended") == 3
        assert "up to line 4 are committed" in events[-1]["message"]


def test_a_quiet_generator_commits_on_time(tmp_path):
    def frames():
        yield from ({"id": [number], "y": [0]} for number in range(2))
        until(lambda: ids(tmp_path) == [0, 1])
        yield {"id": [2], "y": [0]}

    assert arrowwood.Dataset(tmp_path).append(frames(), commit_every="0.1s", verbose=True)["total_rows"] == 3


@pytest.mark.parametrize("bad", ["oops,1", "7", '"7,1'])
def test_a_bad_record_in_a_pipe_loses_no_row_before_it(aw, bad):
    text = lines(range(250)) + bad + "\n" + lines(range(250, 400)).partition("\n")[2]
    done = append_piped(aw, text, "--commit-every", 100, check=False)
    assert (done.returncode, ids(aw.folder / "d")) == (1, list(range(250)))
    assert "up to line 251 are committed" in done.stderr
    append_piped(aw, text, "--commit-every", 100, "--rejects", "bad.jsonl", dataset="e")
    assert ids(aw.folder / "e") == list(range(400))
    assert json.loads((aw.folder / "bad.jsonl").read_text()).items() >= {"line": 252, "record": bad}.items()


def test_what_cannot_be_committed_as_it_arrives_is_refused(aw):
    (aw.folder / "a.csv").write_text(lines([1]))
    for source, flags, text in [
        ("a.csv", "--commit-every 9", ""),
        ("-", "--commit-every 9", "1 0:1\n"),
        ("-", "--commit-every 5m", ""),
        ("a.csv", "--rejects r", ""),
    ]:
        assert aw.run("dataset", "append", "d", source, *flags.split(), input=text, check=False).returncode == 2
    assert not (aw.folder / "d").exists()


def test_kills_at_random_moments_keep_the_committed_rows_once(aw):
    dice, stored = random.Random(0), []
    command = aw.command("dataset", "append", "d", "-", "--commit-every", 5, "--log", "json")
    for _ in range(40):
        (aw.folder / "rest.csv").write_text(lines(range(len(stored), len(stored) + 5000)))
        with (
            (aw.folder / "rest.csv").open() as rest,
            subprocess.Popen(command, cwd=aw.folder, stdin=rest, stderr=subprocess.PIPE) as process,
        ):
            log = [process.stderr.readline() for _ in range(dice.randint(1, 12))]
            time.sleep(dice.uniform(0, 0.02))
            process.kill()
            promised = max(json.loads(line).get("total_rows", 0) for line in [*log, *process.stderr])
        stored = ids(aw.folder / "d")
        assert stored == list(range(len(stored)))
        assert len(stored) >= promised
    assert len(stored) > 5 * 64 > 5 * (files(aw.folder / "d") - 8)


@pytest.mark.parametrize("kind", ["fail", "kill"])
@pytest.mark.parametrize("change", ["merge", "remove", "replace"])
def test_a_fault_at_each_operation_of_a_change_makes_all_of_it_or_none(aw, with_faults, kind, change):
    count = 64 if change == "merge" else 65
    append_piped(aw, lines(range(count)), "--commit-every", 1, dataset="start")
    (aw.folder / "new.csv").write_text(lines([100]))
    folder, before = aw.folder / "d", list(range(count))
    words, after = {
        "merge": (["append", folder, aw.folder / "new.csv"], [*before, 100]),
        "remove": (["remove", folder, "2-8"], [0, *before[8:]]),
        "replace": (["replace", folder, 1, aw.folder / "new.csv"], [100, *before[1:]]),
    }[change]
    for at in itertools.count(1):
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(aw.folder / "start", folder, copy_function=lambda old, new: type(folder)(new).hardlink_to(old))
        done = aw.run("dataset", *words, "--threads", 1, check=False, env=with_faults(kind, aw.folder, at))
        found = ids(folder)
        assert found in ([after] if done.returncode == 0 else [before, after])
        if "[fault]" not in done.stderr:
            break
        assert done.returncode in (0, 75, -signal.SIGKILL), done.stderr
        if found == before:
            aw.run("dataset", *words, env=with_faults("none", aw.folder))
            assert ids(folder) == after
    assert at > 60
    assert files(folder) < 64


def test_appenders_that_merge_and_a_remover_may_race(tmp_path):
    dataset = arrowwood.Dataset(tmp_path)

    def append(first):
        dataset.append(({"id": [number], "y": [0]} for number in range(first, first + 150)), commit_every=1, threads=1)

    append(0)
    threads = [threading.Thread(target=append, args=[first]) for first in (1000, 2000)]
    for thread in threads:
        thread.start()
    for number in range(1, 100, 10):
        while number - 1 in ids(tmp_path):
            with contextlib.suppress(arrowwood.FileError):
                dataset.remove(number)
    for thread in threads:
        thread.join()
    assert sorted(ids(tmp_path)) == [n for n in range(150) if n % 10 or n >= 100] + [
        *range(1000, 1150),
        *range(2000, 2150),
    ]


def day(aw, number, rows=20, **columns):
    frame = pd.DataFrame({"id": [number] * rows, "y": 0, "day": pd.Timestamp("2024-01-01") + pd.Timedelta(number, "D")})
    frame.assign(**columns).to_csv(aw.folder / f"{number:03}.csv", index=False)
    return aw.folder / f"{number:03}.csv"


def days(aw):
    return list(dict.fromkeys(ids(aw.folder / "d")))


def test_one_day_of_many_can_be_removed_replaced_and_added_again(aw):
    dataset = arrowwood.Dataset(aw.folder / "d")
    paths = [day(aw, number, **({"new": "a"} if number == 4 else {})) for number in range(1, 101)]
    dataset.append(paths)
    assert (dataset.remove(4), dataset.replace(12, day(aw, 200, rows=3, new=1.5))) == (20, 3)
    expected = [1, 2, 3, *range(5, 12), 200, *range(13, 101)]
    assert days(aw) == expected
    assert train(dataset) == train(
        pd.concat(pd.read_csv(aw.folder / f"{n:03}.csv", parse_dates=["day"]) for n in expected)
    )
    listing = aw.run("dataset", "segments", "d").stdout.splitlines()
    assert [line.split()[0] for line in listing[3:5]] == ["3", "5"]
    assert listing[11].endswith("200.csv")
    assert "`--again` adds those back" in aw.run("dataset", "append", "d", *paths[10:13]).stderr
    for _ in range(2):
        dataset.append(paths[10:13], again=True)
        assert ids(aw.folder / "d").count(12) == ids(aw.folder / "d").count(11) == 20
    with pytest.raises(arrowwood.UsageError, match="no segment 4"):
        dataset.remove(4)
    for wrong, words in [
        (paths[0], "already has"),
        (day(aw, 201, y="a"), "holds text"),
        (day(aw, 202, rows=0), "one file"),
    ]:
        with pytest.raises(arrowwood.DataError, match=words):
            dataset.replace(2, wrong)
    assert days(aw) == [*expected, 12]


@pytest.mark.parametrize(
    ("slip", "words"), [("30", "`--keep-last 30d`"), ("3d", "would drop 4800 of"), ("1000", "would drop")]
)
def test_a_retention_that_looks_like_a_slip_changes_nothing_until_it_is_confirmed(aw, slip, words):
    append = ["dataset", "append", "d", "--time", "day", "--keep-last"]
    aw.run(*append, "30d", *(day(aw, number, 200) for number in range(1, 28)))
    done = aw.run(*append, slip, day(aw, 28, 200), check=False)
    assert (done.returncode, len(days(aw))) == (2, 27)
    assert words in done.stderr
    aw.run(*append, slip, "028.csv", "--force")
    aw.run(*append, slip, day(aw, 29, 200))
    assert days(aw) == {"30": [29], "3d": [26, 27, 28, 29], "1000": [25, 26, 27, 28, 29]}[slip]


@pytest.mark.parametrize("keep", ["6d", 140])
def test_retention_follows_the_rows_own_time(aw, keep):
    arrowwood.Dataset(aw.folder / "d").append([day(aw, number) for number in range(50, 56)])
    arrowwood.Dataset(aw.folder / "d", keep_last=keep, time="day").append(day(aw, 56))
    dataset = arrowwood.Dataset(aw.folder / "d", keep_last=keep)
    with pytest.warns(arrowwood.ArrowwoodWarning, match="200 of the new rows are older"):
        dataset.append([day(aw, number) for number in range(10)])
    dataset.append(day(aw, 57))
    assert days(aw) == list(range(51, 58))
    assert dataset.segments()[0]["latest"].startswith("2024-02-21")
    with pytest.raises(arrowwood.DataError, match="time `day` is missing"):
        dataset.append(day(aw, 58, day=[None] + ["2024-03-01"] * 19))
    if keep == "6d":
        with pytest.raises(arrowwood.UsageError, match="so much later in `day`"):
            dataset.append(day(aw, 58, day="2024-08-28"))


def test_a_later_retention_cuts_into_merged_segments(aw):
    arrowwood.Dataset(aw.folder / "d").append([day(aw, number, 2) for number in range(600)])
    arrowwood.Dataset(aw.folder / "d", keep_last="150d", time="day").append(day(aw, 600, 2), force=True)
    kept = days(aw)
    assert kept == list(range(kept[0], 601))
    assert 151 <= len(kept) <= 1.25 * 151


def test_drift_covers_missing_values_columns_and_the_label(aw):
    dataset, rng = arrowwood.Dataset(aw.folder / "d"), np.random.default_rng(0)

    def rows(rate):
        user = rng.integers(0, 10**9, 2000).astype(str)
        return pd.DataFrame(
            {"same": rng.random(2000), "user": user, "holes": rng.random(2000), "y": rng.random(2000) < rate}
        )

    before, now = rows(0.2).assign(old=1.0), rows(0.5).assign(new=1.0)
    now.loc[:799, "holes"] = np.nan
    dataset.append(before)
    dataset.append(now)
    drift = pd.DataFrame(dataset.info(label="y")["drift"]).set_index("name")
    assert drift.index[:4].tolist() == ["y", "new", "old", "holes"]
    assert drift.change.dropna().to_dict() == {"new": "appeared", "old": "gone"}
    assert drift.loc["y", ["mean_before", "mean"]].tolist() == pytest.approx([before.y.mean(), now.y.mean()])
    assert drift.score[["holes", "y"]].tolist() == pytest.approx([0.4, 0.3], abs=0.05)
    # Ids are all new, but so they would be in any two samples.
    assert drift.distance["user"] > 0.7
    assert drift.score[["same", "user"]].max() < 0.25
    table = aw.run("dataset", "info", "d", "--label", "y").stdout
    assert all(word in table for word in ["appeared", "gone", "the label, with a mean of"])


def test_a_count_meant_as_days_is_refused_even_if_the_commits_are_smaller(aw):
    aw.run("dataset", "append", "d", day(aw, 1, rows=500), day(aw, 2, rows=500))
    text = day(aw, 3, rows=100).read_text()
    done = append_piped(aw, text, "--commit-every", 10, "--keep-last", 30, check=False)
    assert "for days write `--keep-last 30d`" in done.stderr
    assert days(aw) == [1, 2]


@pytest.mark.parametrize("keep_last", ["30d", 1000])
@pytest.mark.parametrize("year", [2025, 2142])
def test_a_mistyped_year_drops_nothing(aw, keep_last, year):
    dataset = arrowwood.Dataset(aw.folder / "d", time="day", keep_last=keep_last)
    dataset.append([day(aw, 1, rows=500), day(aw, 2, rows=500)])
    wrong = day(aw, 3, rows=1000, day=["2024-01-04"] * 999 + [f"{year}-01-04"])
    for change in (lambda: dataset.append(wrong), lambda: dataset.replace(2, wrong)):
        with pytest.raises(arrowwood.DataError, match=f"has the time {year}-01-04"):
            change()
    assert days(aw) == [1, 2]
    assert dataset.replace(2, wrong, force=True) == 1000


def test_a_gap_stops_a_pipe_and_rejects_no_record(aw):
    aw.run("dataset", "append", "d", day(aw, 1, rows=500), "--time", "day", "--keep-last", "3d")
    flags = ["--commit-every", 10, "--keep-last", "3d", "--rejects", "bad.jsonl"]
    done = append_piped(aw, day(aw, 9).read_text(), *flags, check=False)
    assert (done.returncode, (aw.folder / "bad.jsonl").read_text(), days(aw)) == (2, "", [1])


def test_a_signal_commits_every_line_that_was_taken_from_the_pipe(aw):
    reader, writer = os.pipe()
    os.write(writer, lines(range(5000)).encode())
    command = aw.command("dataset", "append", aw.folder / "d", "-", "--commit-every", 5, "--log", "json")
    with subprocess.Popen(command, stdin=reader, stderr=subprocess.PIPE) as appender:
        assert b"appended" in appender.stderr.readline()
        appender.terminate()
        appender.stderr.read()
    os.close(reader)
    os.close(writer)
    assert ids(aw.folder / "d") == list(range(5000))


def test_the_memory_of_an_appender_does_not_grow_with_its_commits(aw, with_faults):
    flags = ["--commit-every", 2000, "--memory", "4GiB", "--threads", 1, "--log", "json"]
    done = append_piped(aw, lines(range(2000 * 400)), *flags, "--keep-last", 40_000, env=with_faults("none", aw.folder))
    sizes = [event["memory_bytes"] for event in map(json.loads, done.stderr.splitlines())]
    assert min(sizes[-100:]) < max(sizes[100:150]) + (1 << 20)
