"""What the command assumes of the operating system: limits, caches, locks, owners and links."""

import fcntl
import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from conftest import PACKAGE_ENV, ROOT, coarse

TRAIN = ["train", "train.parquet", "--label", "y", "--rounds", 2, "--model"]


def under_ulimit(aw, limit, *words):
    command = ["bash", "-c", f'ulimit {limit}; exec "$@"', "bash", *aw.command(*words)]
    return subprocess.run(command, cwd=aw.folder, capture_output=True, text=True, timeout=300, check=False)


def mapped_at_start_mib(aw):
    """The binary's own address space, which the refusal of a huge budget reveals."""
    refusal = under_ulimit(aw, f"-v {1 << 20}", *TRAIN, "m.ubj", "--memory", "64GiB").stderr
    return 1024 - int(float(re.search(r"leaves ([\d.]+)MiB", refusal)[1]))


def test_a_job_fits_a_limit_on_the_address_space_or_says_what_would(aw):
    rows = np.random.default_rng(0).integers(0, 99, (300_000, 16), np.int8)
    aw.write(pd.DataFrame(rows).add_prefix("x").assign(y=rows[:, 0] / 2))
    aw.run(*TRAIN, "free.ubj")
    for limit in (f"-v {mapped_at_start_mib(aw) + 120 << 10}", f"-d {130 << 10}"):
        job = [*TRAIN, "m.ubj", "--threads", 64]
        done = under_ulimit(aw, limit, *job)
        assert done.returncode == 0, done.stderr
        assert (aw.folder / "m.ubj").read_bytes() == (aw.folder / "free.ubj").read_bytes()
        refused = under_ulimit(aw, limit, *job, "--memory", "1GiB")
        assert (refused.returncode, f"`ulimit {limit}`" in refused.stderr) == (1, True), refused.stderr
        memory, raised = re.search(
            r"give `--memory (\w+)`, or raise the limit to `ulimit (.*)`", refused.stderr
        ).groups()
        assert under_ulimit(aw, limit, *job, "--memory", memory).returncode == 0
    assert under_ulimit(aw, raised, *job, "--memory", "1GiB").returncode == 0


def test_the_package_fits_a_limit_on_the_address_space():
    code = """
import arrowwood, numpy as np, resource
X = np.random.default_rng(0).random((200_000, 8), np.float32)
train = arrowwood.train
mapped = int(open('/proc/self/statm').read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + (140 << 20), resource.RLIM_INFINITY))
print(len(train({}, X, label='f0', rounds=2, threads=16).predict(X, threads=16)))
try:
    train({}, X, label='f0', memory='1GiB')
except arrowwood.BudgetError as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-c", code], env=PACKAGE_ENV, capture_output=True, text=True, check=False)
    assert re.match(r'200000\n.*`ulimit -v \d+`.*give `memory="', done.stdout), done.stderr


@pytest.mark.parametrize(("kind", "is_direct"), [("dropped", True), ("overlay", False)])
def test_spilled_pages_are_read_past_the_cache_only_if_the_system_can_tell_that_they_left_it(
    aw, with_faults, kind, is_direct
):
    rows = np.random.default_rng(0).integers(0, 99, (3_000_000, 4), np.int8)
    aw.write(pd.DataFrame(rows).add_prefix("x").assign(y=rows[:, 0] / 2))
    flags = [
        "--memory",
        "80MiB",
        "--threads",
        1,
        "--spill-dir",
        ".",
        "-p",
        "prefetch_batches=1",
        "--stats",
        "stats.json",
    ]
    done = aw.run(*TRAIN, "m.ubj", "-p", "max_depth=2", *flags, env=with_faults(kind, aw.folder))
    assert aw.stats()["spilled_bytes"] > 0
    assert ("[direct]" in done.stderr) == is_direct


def rows_in(aw, dataset, **options):
    return json.loads(aw.run("describe", dataset, "--json", **options).stdout)["rows"]


def test_a_dataset_on_nfs_takes_appends_at_once_and_drops_old_segments(aw, with_faults):
    nfs = with_faults("nfs", aw.folder)
    files = [aw.write(coarse(50, seed), f"{seed}.parquet") for seed in range(6)]
    appends = [
        subprocess.Popen(aw.command("dataset", "append", aw.folder / "d", file, "-q"), env=nfs) for file in files[:4]
    ]
    assert [append.wait() for append in appends] == [0] * 4
    assert rows_in(aw, "d", env=nfs) == 200
    # A reader on another machine holds only the lock on the file.
    with (aw.folder / "d/segments-lock").open() as reader:
        fcntl.flock(reader, fcntl.LOCK_SH)
        aw.run("dataset", "append", "d", files[4], "--keep-last", 50, "--force", env=nfs)
        assert len(list((aw.folder / "d/segments").iterdir())) == 10
    aw.run("dataset", "append", "d", files[5], "--keep-last", 50, "--force", env=nfs)
    assert len(list((aw.folder / "d/segments").iterdir())) == 2


def test_a_dataset_without_lock_files_is_read_where_nothing_can_be_written(aw, with_faults):
    dataset = shutil.copytree(ROOT / "tests/fixtures/dataset-1/dataset", aw.folder / "d")
    segments = set((dataset / "segments").iterdir())
    rows = rows_in(aw, dataset, env=with_faults("readonly", dataset))
    assert rows == rows_in(aw, ROOT / "tests/fixtures/dataset-1/rows")
    # Such a reader holds only the lock on the folder.
    reader = os.open(dataset / "segments", os.O_RDONLY)
    fcntl.flock(reader, fcntl.LOCK_SH)
    aw.run("dataset", "append", "d", aw.write(pd.DataFrame({"new": [1.0]})), "--keep-last", 1, "--force")
    os.close(reader)
    assert segments < set((dataset / "segments").iterdir())


def test_a_folder_of_other_files_gets_no_lock_files(aw):
    path = aw.write(coarse(9))
    assert "has other files" in aw.run("dataset", "append", ".", path, check=False).stderr
    assert list(aw.folder.iterdir()) == [path]


def test_a_replaced_file_keeps_its_owner_group_and_mode(aw):
    """Only root may give a file away, and anyone may choose among their own groups."""
    owner, group = (12345, 23456) if os.geteuid() == 0 else (os.geteuid(), max([os.getegid(), *os.getgroups()]))
    aw.write(coarse(50))
    for name, words in [("m.ubj", TRAIN), ("p.csv", ["predict", "train.parquet", "--model", "m.ubj", "--output"])]:
        path = aw.folder / name
        path.touch()
        os.chown(path, owner, group)
        path.chmod(0o660)
        aw.run(*words, name)
        facts = path.stat()
        assert (facts.st_uid, facts.st_gid, facts.st_mode & 0o777, facts.st_size > 0) == (owner, group, 0o660, True)


def test_a_symbolic_link_is_written_through_and_never_replaced(aw):
    aw.write(coarse(50))
    (aw.folder / "store/v1").mkdir(parents=True)
    links = {"m.ubj": "store/latest.ubj", "store/latest.ubj": "v1/real.ubj", "loop.ubj": "loop.ubj"}
    links["lost.ubj"] = "absent/m.ubj"
    for link, target in links.items():
        (aw.folder / link).symlink_to(target)
    for _ in ("dangling", "with a model at its end"):
        aw.run(*TRAIN, "m.ubj")
        assert [path.name for path in (aw.folder / "store/v1").iterdir()] == ["real.ubj"]
    for broken in ("loop.ubj", "lost.ubj"):
        assert f"cannot write {broken}" in aw.run(*TRAIN, broken, check=False).stderr
    assert {link: os.readlink(aw.folder / link) for link in links} == links


def test_text_output_escapes_formulas_in_cells_and_headers(aw):
    name = "\n=1+1"
    model = aw.train(pd.DataFrame({name: ["\u00a0@a", "b\n+c"], "y": [0.0, 9.0]}), {}, rounds=1)
    for output, separator in [("p.csv", ","), ("p.tsv", "\t")]:
        aw.run("predict", "train.parquet", "--model", model, "--keep", f'"{name}"', "--output", output)
        assert pd.read_csv(aw.folder / output, sep=separator)[f"'{name}"].tolist() == ["'\u00a0@a", "b\n'+c"]
    assert f'"\'{name}"' in aw.run("inspect", model, "--importance", "gain").stdout
