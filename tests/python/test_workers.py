"""Training on several workers: by a collective in Python, on Dask's processes and under mpiexec."""

import asyncio
import concurrent.futures
import itertools
import os
import pickle
import queue
import signal
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, Worker, wait

import arrowwood
from arrowwood.dask._heap import _first_trim_threshold
from arrowwood.dask._pairwise import Pairwise
from arrowwood.dask._watch import ask
from conftest import PACKAGE_ENV, coarse

SAMPLED = {"max_depth": 4, "subsample": 0.7, "colsample_bytree": 0.8}
JOBS = [
    (SAMPLED, {"label": "y", "weight": "w", "holdout": 0.2, "early_stopping": 2, "rounds": 30}),
    ({"tree_method": "approx", "max_bin": 16, "eval_metric": "auc"}, {"label": "kind", "rounds": 2}),
    ({"multi_strategy": "multi_output_tree"}, {"label": ["y", "noise"], "rounds": 2}),
    ({"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]}, {"label": "y", "rounds": 2}),
    ({"tree_method": "sampled", "sample_rows": 500, "max_depth": 3}, {"label": "kind", "weight": "w", "rounds": 12}),
]


def table(rows=4000):
    """The last rows alone have one class and one town."""
    frame, number = coarse(rows).astype({"town": "str"}), np.arange(rows)
    frame.loc[rows - 40 :, "town"] = "last"
    kind = np.where(number >= rows - 50, "rare", np.where(frame.y > 1, "high", "low"))
    return frame.assign(noise=np.random.default_rng(1).normal(size=rows), w=number % 4 / 3, kind=kind)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")
    for number, (start, end) in enumerate(itertools.pairwise([0, 100, 2900, 4000])):
        table()[start:end].to_parquet(folder / f"{number}.parquet", index=False, row_group_size=500)
    return str(folder / "*.parquet")


def alone(params, data, **options):
    return arrowwood.train(params, data, **options).to_bytes()


class Threads(Pairwise):
    def __init__(self, rank, count, lines):
        super().__init__(rank, count)
        self.lines, self.received = lines, 0

    def send(self, peer, payload):
        self.lines[self.rank, peer].put(bytes(payload))

    def receive(self, peer):
        payload = self.lines[peer, self.rank].get(timeout=60)
        self.received += len(payload)
        return payload


def on_threads(count, work):
    lines = {pair: queue.SimpleQueue() for pair in itertools.product(range(count), repeat=2)}
    with concurrent.futures.ThreadPoolExecutor(count) as pool:
        return [pool.submit(work, Threads(rank, count, lines)) for rank in range(count)]


@pytest.mark.parametrize("count", [1, 2, 3, 7, 8, 13])
def test_pairs_of_workers_make_a_collective_in_which_none_receives_all(count):
    parts = np.random.default_rng(count).integers(-(2**63), 2**63, (count, 50_001))

    def work(collective):
        assert np.array_equal(collective.allreduce(parts[collective.rank].copy()), parts.sum(0))
        assert collective.received < 3 * parts[0].nbytes
        assert np.array_equal(collective.allreduce(parts[collective.rank, :5].copy()), parts[:, :5].sum(0))
        assert collective.allgather(b"x" * collective.rank) == [b"x" * rank for rank in range(count)]
        return collective.broadcast(bytes([collective.rank]), count // 2)

    assert [done.result() for done in on_threads(count, work)] == [bytes([count // 2])] * count


def test_a_collective_in_python_takes_any_rows_or_none():
    rows, (params, options) = table(), JOBS[0]
    parts = [rows[:1500], None, (rows[start : start + 500] for start in range(1500, 4000, 500))]
    done = on_threads(3, lambda collective: alone(params, parts[collective.rank], collective=collective, **options))
    assert {future.result() for future in done} == {alone(params, rows, **options)}


@pytest.mark.parametrize(
    ("odd", "at_fault", "others"),
    [
        ({"params": {"eta": 0.5}}, "`learning_rate` is 0.3 on worker 0, but 0.5 on worker 1", None),
        ({"data": table().drop(columns="shop")}, "worker 0 has the column `shop`, and worker 1 does not", None),
        ({"roudns": 1}, "did you mean `rounds`", "worker 1 failed: there is no argument"),
        ({"data": "absent.parquet"}, "absent.parquet", "worker 1 failed: .*absent.parquet"),
        ({"callbacks": [lambda done: 1 / 0]}, "division by zero", "worker 1 failed: ZeroDivisionError: division by"),
        ({"callbacks": [lambda done: done.number == 10 and {}["last"]]}, "last", "worker 1 failed: KeyError: 'last'"),
        (
            {"data": (1 / 0 if late else table() for late in (False, True))},
            "division by zero",
            "worker 1 failed: ZeroDivisionError",
        ),
    ],
)
def test_one_workers_fault_fails_them_all(odd, at_fault, others):
    def work(collective):
        arguments = {"params": {}, "data": table(), "label": "y", "rounds": 10} | (odd if collective.rank == 1 else {})
        return arrowwood.train(**arguments, collective=collective)

    for rank, done in enumerate(on_threads(3, work)):
        with pytest.raises(Exception, match=at_fault if rank == 1 else others or at_fault):
            done.result()


def cluster(workers):
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    limits = {"threads_per_worker": 1, "memory_limit": "2GiB", "scheduler_kwargs": {"dashboard": False}}
    return Client(n_workers=workers, env={"PYTHONPATH": PACKAGE_ENV["PYTHONPATH"]}, **options, **limits)


FAULTS = """
import os, resource, sys
from arrowwood.dask._heap import reusing_memory

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(100):
        bytearray(6 << 20)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)

if "TITLE" in os.environ:
    __import__("setproctitle").setproctitle(os.environ["TITLE"])
os.environ["MALLOC_TRIM_THRESHOLD_"] = "65536"
with reusing_memory(int(sys.argv[1]) << 20, 1):
    with reusing_memory(4 << 30, 1):
        pass
    faults()
faults()
"""
NANNY = {"MALLOC_TRIM_THRESHOLD_": "65536"}


@pytest.mark.parametrize(
    ("env", "mib", "reused"),
    [
        (NANNY, 4096, [True, False]),
        (NANNY | {"TITLE": "dask worker"}, 4096, [True, False]),
        (NANNY, 256, [False, False]),
        (NANNY | {"MALLOC_MMAP_THRESHOLD_": "131072"}, 4096, [False, False]),
        ({}, 4096, [True, True]),
    ],
)
def test_a_dask_worker_reuses_its_buffers_during_a_job_that_can_spare_them(env, mib, reused):
    env = {name: value for name, value in PACKAGE_ENV.items() if not name.startswith("MALLOC_")} | env
    faults = subprocess.check_output([sys.executable, "-c", FAULTS, str(mib)], env=env).split()
    for count, is_reused in zip(map(int, faults), reused, strict=True):
        assert count < 5000 if is_reused else count > 50_000


def test_dask_gives_one_machines_model_and_scores(files, tmp_path, monkeypatch):
    rows = pd.read_parquet(Path(files).parent)
    with cluster(8) as client:
        addresses, frame = sorted(client.nthreads()), dd.from_pandas(rows, npartitions=11).persist()
        assert set(client.run(_first_trim_threshold).values()) == {65536}
        for count, (params, options) in [*zip([1, 2, 3, 3], JOBS[1:], strict=True), (3, JOBS[0]), (8, JOBS[0])]:
            model = arrowwood.dask.train(client, params, files, workers=addresses[:count], **options)
            assert model.to_bytes() == alone(params, files, **options)
            assert len(model.stats["workers"]) == count

        options = {"label": "kind", "auto": True, "rounds": 5}
        model = arrowwood.dask.train(client, {}, files, workers=addresses[:2], **options)
        assert model.to_bytes() == alone({}, files, holdout=0.2, stratify=True, **options)

        def places():
            return {key: set(holders) for key, holders in client.who_has(client.futures_of(frame)).items()}

        before = places()
        options = {"label": "y", "weight": "w", "rounds": 3}
        model = arrowwood.dask.train(client, SAMPLED, frame, evals=[files, frame[frame.w > 0.5]], **options)
        assert model.to_bytes() == alone(SAMPLED, rows, evals=[files, rows[rows.w > 0.5]], **options)
        assert (len(before), places()) == (11, before)

        model = arrowwood.train({}, rows, label="kind", rounds=2)
        for data, more in [(files, {"partitions": 5}), (frame, {})]:
            scores = arrowwood.dask.predict(client, model, data, keep="count", **more).compute()
            assert np.array_equal(scores, np.column_stack([rows["count"], model.predict(rows)]))
        classes = arrowwood.dask.predict(client, model, frame[frame["count"] == 7].repartition(npartitions=99), "class")
        expected = pd.Series(model.predict(rows, "class"))[rows["count"] == 7]
        assert classes.compute().squeeze().to_dict() == expected.to_dict()

        late = rows.assign(c=pd.Series([None] * 3000 + [str(n % 3) for n in range(1000)], dtype=object))
        with dask.config.set({"dataframe.convert-string": False}):
            model = arrowwood.dask.train(
                client, {}, dd.from_pandas(late, 30), label="y", rounds=2, workers=addresses[:2]
            )
        assert model.to_bytes() == alone({}, late, label="y", rounds=2)

        monkeypatch.chdir(tmp_path)
        ids = pd.array([None, *range(2**60, 2**60 + 3999)], "Int64")
        for query, part in rows.assign(id=ids, c="0").groupby(rows["count"] % 5):
            part.assign(query=query).to_parquet(f"{query}.parquet", index=False)
        options = {"label": "flag", "group": "query", "drop": "id", "rounds": 2}
        assert arrowwood.dask.train(client, {}, "*.parquet", **options).to_bytes() == alone({}, "*.parquet", **options)
        kept = arrowwood.dask.predict(client, model, "*.parquet", keep="id").id.compute()
        assert set(kept.dropna()) == set(ids.dropna())

        for options, error, words in [
            ({"memory": "1MiB"}, arrowwood.BudgetError, "budget"),
            (
                {"data": dd.from_pandas(rows.assign(y=rows.y.mask(rows.index == 3009)), 40)},
                ValueError,
                "partition 30, row 10",
            ),
            ({"label": "z"}, arrowwood.DataError, "`z` is not there"),
            ({"label": frame.y}, arrowwood.UsageError, "`label` must be a column's name"),
            ({"params": {"objective": "survival:cox"}}, arrowwood.UsageError, "`survival:cox` cannot be distributed"),
            ({"label": "flag", "group": "count"}, arrowwood.DataError, "group"),
            ({"callbacks": [lambda done: 1 / 0]}, ZeroDivisionError, "division"),
        ]:
            with pytest.raises(error, match=words):
                arrowwood.dask.train(client, **{"params": {}, "data": frame, "label": "y"} | options)
        assert not any(client.run(lambda dask_worker: list(dask_worker.extensions["arrowwood"])).values())


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
def test_a_dead_dask_worker_fails_the_job_which_resumes_on_fewer(files, tmp_path, blow):
    with cluster(3) as client:
        processes = sorted(client.run(os.getpid).items())
        victim, pages = processes[2][1], []

        def strike(margins, rows):
            pages.append(None)
            if os.getpid() == victim and len(pages) == 4:
                os.kill(victim, blow)
            return margins - rows.labels, rows.weights

        options, started = {"label": "y", "rounds": 8, "objective": strike}, time.monotonic()
        try:
            with pytest.raises(arrowwood.WorkerError, match=f"worker 2 at {processes[2][0]}"):
                arrowwood.dask.train(client, SAMPLED, files, checkpoint=tmp_path, timeout=4, **options)
        finally:
            if blow == signal.SIGSTOP:
                os.kill(victim, signal.SIGKILL)
        assert time.monotonic() - started < 90

        def count(done):
            (tmp_path.parent / f"{tmp_path.name}-round-{done.number}").touch()

        living = [address for address, _ in processes[:2]]
        model = arrowwood.dask.train(
            client, SAMPLED, files, checkpoint=tmp_path, workers=living, callbacks=[count], **options
        )
    assert model.to_bytes() == alone(SAMPLED, files, **options)
    assert 0 < len(list(tmp_path.parent.glob(f"{tmp_path.name}-round-*"))) < 8


def in_process_cluster():
    return Client(
        n_workers=2, threads_per_worker=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
    )


def test_a_dask_worker_that_is_paused_for_memory_never_hangs_the_job(files):
    def set_pause_threshold(fraction, dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = fraction
        dask_worker.memory_manager._maybe_pause_or_unpause(dask_worker, dask_worker.monitor.get_process_memory())

    options = {"label": "y", "rounds": 2}
    expected, rows = alone({}, files, **options), pd.read_parquet(Path(files).parent)
    with in_process_cluster() as client:
        addresses, frame = sorted(client.nthreads()), dd.from_pandas(rows, npartitions=4).persist()
        wait(frame)
        client.run(set_pause_threshold, 0, workers=addresses[1:])
        model = arrowwood.dask.train(client, {}, files, **options)
        assert (model.to_bytes(), len(model.stats["workers"])) == (expected, 1)
        for data, workers in [(files, addresses), (frame.assign(z=1), addresses[1:])]:
            with pytest.raises(arrowwood.WorkerError, match=f"{addresses[1]} is paused"):
                arrowwood.dask.train(client, {}, data, workers=workers, timeout=1, **options)
        resume = threading.Timer(0.7, client.run, [set_pause_threshold, 9])
        resume.start()
        assert arrowwood.dask.train(client, {}, files, workers=addresses, **options).to_bytes() == expected
        resume.join()

        def pause_midway(_round):
            for worker in Worker._instances:
                worker.memory_manager.memory_pause_fraction = 0
            time.sleep(0.2)

        assert arrowwood.dask.train(client, {}, files, callbacks=[pause_midway], **options).to_bytes() == expected


def test_a_dask_call_that_times_out_is_a_worker_error():
    async def stall():
        await asyncio.sleep(1)

    with in_process_cluster() as client, pytest.raises(arrowwood.WorkerError, match="does not answer"):
        ask(client, list(client.nthreads()), 0.05, stall)


def mpiexec(count, folder, body, *arguments):
    """Its processes talk through shared memory, and reach the launcher on 127.0.0.1."""
    head = "import os, pickle, signal, sys, arrowwood\nfrom mpi4py import MPI\nrank = MPI.COMM_WORLD.rank\n"
    (folder / "job.py").write_text(head + textwrap.dedent(body))
    launcher = [Path(sys.executable).with_name("mpiexec"), "-launcher", "fork", "-hosts", "127.0.0.1"]
    words = [*launcher, "-localhost", "127.0.0.1", "-n", count, sys.executable, "job.py", *arguments]
    env = PACKAGE_ENV | {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo", "UCX_NET_DEVICES": "lo"}
    return subprocess.run(list(map(str, words)), cwd=folder, env=env, capture_output=True, text=True, timeout=200)


@pytest.mark.parametrize("count", [1, 2, 3, 8])
def test_mpi_gives_one_machines_model(files, tmp_path, count):
    (tmp_path / "jobs").write_bytes(pickle.dumps(JOBS))
    body = """
        import glob
        jobs, paths = pickle.load(open("jobs", "rb")), sorted(glob.glob(sys.argv[1]))
        models = [arrowwood.mpi.train(params, sys.argv[1], **options) for params, options in jobs]
        paths = paths[rank:] if rank == MPI.COMM_WORLD.size - 1 else paths[rank : rank + 1]
        models.append(arrowwood.mpi.train(jobs[0][0], paths or None, same_files=False, **jobs[0][1]))
        pickle.dump([model.to_bytes() for model in models], open(f"models{rank}", "wb"))
    """
    done = mpiexec(count, tmp_path, body, files)
    assert done.returncode == 0, done.stderr
    expected = [alone(params, files, **options) for params, options in [*JOBS, JOBS[0]]]
    assert all(pickle.loads((tmp_path / f"models{rank}").read_bytes()) == expected for rank in range(count))


@pytest.mark.parametrize(("blow", "words"), [("SIGKILL", "Killed"), ("SIGSTOP", "has waited 8 s for the others")])
def test_a_dead_mpi_worker_fails_the_job_which_resumes_on_fewer(files, tmp_path, blow, words):
    body = f"""
        pages = []
        def strike(margins, rows):
            pages.append(None)
            if rank == 2 and len(pages) == 4:
                os.kill(os.getpid(), signal.{blow})
            return margins - rows.labels, rows.weights
        MPI.COMM_WORLD.Barrier()
        options = dict(label="y", rounds=8, objective=strike, checkpoint="saved", timeout=8)
        tell = [lambda done: print(done.number, end="")] * (rank == 0)
        arrowwood.mpi.train({SAMPLED}, sys.argv[1], callbacks=tell, **options).save(f"{{rank}}.ubj")
    """
    done = mpiexec(3, tmp_path, body, files)
    assert (done.returncode != 0, words in done.stdout + done.stderr) == (True, True), done.stderr
    done = mpiexec(2, tmp_path, body, files)
    assert (done.returncode, done.stdout[-4:], done.stdout[0] != "1") == (0, "5678", True), done.stderr
    expected = alone(
        SAMPLED, files, label="y", rounds=8, objective=lambda margins, rows: (margins - rows.labels, rows.weights)
    )
    assert (tmp_path / "1.ubj").read_bytes() == expected
