"""Addresses, against servers of the test's own on loopback. The endpoint and the credentials are always set."""

import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit
from xml.sax.saxutils import escape

import boto3
import deltalake
import numpy as np
import pandas as pd
import pytest
from moto.server import ThreadedMotoServer
from pyiceberg.catalog.sql import SqlCatalog

import arrowwood
from conftest import PACKAGE_ENV, coarse
from test_memory import within
from test_sql import sql
from test_tables import assert_gives_model_of, rows_of

TRAIN = ["--label", "y", "--rounds", 10, "--model", "remote.json"]


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("AWS_", "GOOGLE_", "AZURE_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    settings = {
        "ENDPOINT_URL": "http://127.0.0.1:9",
        "ACCESS_KEY_ID": "key",
        "SECRET_ACCESS_KEY": "secret",
        "REGION": "us-east-1",
        "ALLOW_HTTP": "true",
        "EC2_METADATA_DISABLED": "true",
        "METADATA_ENDPOINT": "http://127.0.0.1:9",
        "CONFIG_FILE": os.devnull,
        "SHARED_CREDENTIALS_FILE": os.devnull,
    }
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)


@pytest.fixture
def bucket(monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
    yield boto3.resource("s3", region_name="us-east-1", endpoint_url=os.environ["AWS_ENDPOINT_URL"]).create_bucket(
        Bucket="rows"
    )
    server.stop()


class Ranges(BaseHTTPRequestHandler):
    """Serves ranges of the folder's files. The server's `mood` says how to answer each request."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        server, path = self.server, self.server.folder / self.path.split("?")[0][1:]
        server.requests += 1
        mood = server.mood(server.requests)
        if mood == "echo":
            body = f"<Code>ExpiredToken</Code> {self.path} {self.headers}".encode()
            self.send_response(400)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return self.wfile.write(body)
        if mood == "busy" or not path.exists():
            return self.send_error(503 if path.exists() else 404)
        data = (path.with_suffix(".new") if mood == "rewritten" else path).read_bytes()
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        body = data if mood == "whole" else data[first : last + 1]
        self.send_response(200 if mood == "whole" else 206)
        self.send_header("Content-Range", f"bytes {first}-{first + len(body) - 1}/{len(data)}")
        self.send_header("Content-Length", str(len(body)))
        if server.tag:
            self.send_header("ETag", server.tag.format("new" if mood == "changed" else "old"))
        self.end_headers()
        self.close_connection = mood == "cut"
        server.sent += self.wfile.write(body[: len(body) // 2] if mood == "cut" else body)

    def do_HEAD(self):
        self.send_error(404)

    def log_message(self, *_):
        pass


@pytest.fixture
def web(aw):
    with ThreadingHTTPServer(("127.0.0.1", 0), Ranges) as server:
        server.folder, server.requests, server.sent, server.mood = aw.folder, 0, 0, lambda _: "fine"
        server.tag = '"{}"'
        server.address = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_objects_prefixes_and_patterns_in_s3_give_the_local_model(aw, bucket):
    frame = coarse(3000)
    expected = aw.train(frame, {}).read_bytes()
    frame.to_parquet(aw.folder / "t", partition_cols=["shop"])
    frame.to_csv(aw.folder / "all rows.csv.gz", index=False)
    for path in [*aw.folder.glob("t/*/*"), aw.folder / "all rows.csv.gz"]:
        bucket.put_object(Key=str(path.relative_to(aw.folder)), Body=path.read_bytes())
    for key in ("t/_SUCCESS", "t/_temporary/0.parquet", "t2/other.parquet"):
        bucket.put_object(Key=key, Body=b"junk")
    bucket.put_object(Key="t/", Body=b"")
    for address in ("t", "t/", "t/*/*.parquet", "all rows.csv.gz"):
        aw.run("train", f"s3://rows/{address}", *TRAIN)
        assert (aw.folder / "remote.json").read_bytes() == expected, address
    assert "no data files were found at s3://rows/u" in aw.run("describe", "s3://rows/u", check=False).stderr


def test_failed_requests_are_tried_again(aw, web):
    expected = aw.train(coarse(20_000), {}).read_bytes()
    web.mood = lambda number: {1: "busy", 4: "cut"}.get(number % 7, "fine")
    aw.run("train", f"{web.address}/train.parquet?signature=secret", *TRAIN)
    assert (aw.folder / "remote.json").read_bytes() == expected
    assert web.requests > 7


def test_only_the_wanted_columns_are_fetched_and_the_budget_is_kept(aw, web):
    frame = coarse(200_000).join(
        coarse(200_000)[[]].assign(**{f"noise{n}": np.random.default_rng(n).random(200_000) for n in range(10)})
    )
    size = aw.write(frame).stat().st_size
    within(aw, 1, "train", f"{web.address}/train.parquet", *TRAIN, "--features", "count,town")
    assert web.sent < size / 2
    frame.to_csv(aw.folder / "rows.csv", index=False)
    within(aw, 1, "predict", f"{web.address}/rows.csv", "--model", "remote.json", "--output", "out.csv")


@pytest.mark.parametrize(
    ("name", "mood", "words"),
    [
        ("absent.parquet", "fine", "does not exist"),
        ("train.parquet", "changed", "changed while"),
        ("train.parquet", "whole", "ranges"),
        ("train.parquet", "echo", "status 400"),
    ],
)
def test_a_failure_names_the_address_without_its_secrets(aw, web, name, mood, words):
    aw.write(coarse(20_000))
    web.mood = lambda number: mood if number > 3 or mood == "whole" else "fine"
    done = aw.run("train", f"{web.address}/{name}?signature=secret", *TRAIN, check=False)
    assert done.returncode == 1
    assert f"{web.address}/{name}" in done.stderr
    assert words in done.stderr
    assert "secret" not in done.stderr


def test_a_session_token_that_the_server_echoes_is_not_shown(aw, web, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", web.address)
    monkeypatch.setenv("AWS_SESSION_TOKEN", "secret-token")
    web.mood = lambda _: "echo"
    done = aw.run("describe", "s3://rows/t", check=False)
    assert "status 400 (ExpiredToken)" in done.stderr
    assert "secret" not in done.stderr


@pytest.mark.parametrize(
    ("tag", "mood"), [('W/"{}"', "changed"), ('W/"{}"', "rewritten"), ('"{}"', "rewritten"), (None, "rewritten")]
)
def test_a_change_between_passes_is_found_whatever_the_etag(aw, web, tag, mood):
    for name, shift in [("train.parquet", 0.0), ("train.new", 1.0)]:
        frame = pd.DataFrame({"x": np.arange(20_000.0) + shift, "y": np.arange(20_000.0)})
        frame.to_parquet(aw.folder / name, compression=None, use_dictionary=False, write_statistics=False)
    web.tag, command = tag, ["train", f"{web.address}/train.parquet", *TRAIN, "--threads", 1]
    aw.run(*command)
    # The second pass over the two columns takes the last requests.
    total, web.requests = web.requests, 0
    web.mood = lambda number: mood if number > total - 4 else "fine"
    assert "changed while" in aw.run(*command, check=False).stderr


def test_addresses_that_differ_in_their_query_are_different_files(aw, web):
    aw.write(coarse(100))
    one, other = (f"{web.address}/train.parquet?part={part}" for part in (1, 2))
    aw.run("train", one, other, *TRAIN, "--stats", "stats.json")
    assert aw.stats()["rows"] == 200
    assert "given twice" in aw.run("train", one, one, *TRAIN, check=False).stderr


def test_the_files_of_a_table_in_s3_are_not_read_without_its_log(aw, bucket):
    rows = aw.write(coarse(100)).read_bytes()
    for key in ("lake/t/k=1/a.parquet", "lake/t/_delta_log/0.json", "plain/a.parquet", "plain/b.parquet._COPYING_"):
        bucket.put_object(Key=key, Body=rows)
    for address in ("lake", "lake/t", "lake/t/k=1", "lake/*/*/*.parquet"):
        assert "s3://rows/lake/t is a Delta" in aw.run("describe", f"s3://rows/{address}", check=False).stderr
    for address in ("plain", "lake/t/k=1/a.parquet"):
        assert json.loads(aw.run("describe", f"s3://rows/{address}", "--json").stdout)["rows"] == 100


def test_a_forked_child_downloads_after_its_parent_has(aw, web):
    aw.write(coarse(50))
    code = """
import arrowwood, os, signal, sys
arrowwood.describe(sys.argv[1])
if os.fork() == 0:
    signal.alarm(60)
    print(arrowwood.describe(sys.argv[1])["rows"], flush=True)
    os._exit(0)
os.wait()
"""
    env = os.environ | {"PYTHONPATH": PACKAGE_ENV["PYTHONPATH"]}
    assert subprocess.check_output([sys.executable, "-c", code, f"{web.address}/train.parquet"], env=env) == b"50\n"


class Blobs(BaseHTTPRequestHandler):
    """A bucket `rows` in the protocols of Azure, of Google's XML API and of S3, which differ in their listings."""

    protocol_version = "HTTP/1.1"
    TIME = "Mon, 01 Jan 2024 00:00:00 GMT"

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in ({"Content_Length": len(body), "ETag": '"1"', "Last_Modified": self.TIME} | headers).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def listing(self, query):
        prefix, after = query.get("prefix", [""])[0], query.get("start-after", [""])[0]
        found = [
            (escape(key), len(data))
            for key, data in sorted(self.server.blobs.items())
            if key.startswith(prefix) and key > after
        ]
        if "list-type" in query:
            form = "<Contents><Key>{}</Key><Size>{}</Size><LastModified>2024-01-01T00:00:00Z</LastModified></Contents>"
            return f"<ListBucketResult>{''.join(form.format(*blob) for blob in found)}</ListBucketResult>"
        form = f"<Blob><Name>{{}}</Name><Properties><Last-Modified>{self.TIME}</Last-Modified>"
        form += "<Content-Length>{}</Content-Length><Content-Type>x</Content-Type></Properties></Blob>"
        return (
            f"<EnumerationResults><Blobs>{''.join(form.format(*blob) for blob in found)}</Blobs></EnumerationResults>"
        )

    def key(self):
        self.server.logins.append(self.headers.get("Authorization"))
        return unquote(urlsplit(self.path).path).removeprefix("/rows").removeprefix("/")

    def do_GET(self):
        key, query = self.key(), parse_qs(urlsplit(self.path).query)
        if not key:
            return self.answer(200, self.listing(query).encode(), x_amz_bucket_region="eu-north-1")
        if (data := self.server.blobs.get(key)) is None:
            return self.answer(404)
        if "Range" not in self.headers:
            return self.answer(200, data)
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        body = data[first : last + 1]
        return self.answer(206, body, Content_Range=f"bytes {first}-{first + len(body) - 1}/{len(data)}")

    do_HEAD = do_GET

    def do_PUT(self):
        self.server.blobs[self.key()] = self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(201)

    def log_message(self, *_):
        pass


@pytest.fixture
def blobs(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Blobs) as server:
        server.blobs, server.logins, address = {}, [], f"http://127.0.0.1:{server.server_port}"
        settings = {
            "AWS_ENDPOINT_URL": address,
            "GOOGLE_BASE_URL": address,
            "GOOGLE_BEARER_TOKEN": "token",
            "GOOGLE_ALLOW_HTTP": "true",
            "AZURE_STORAGE_ENDPOINT": address,
            "AZURE_STORAGE_ACCOUNT_NAME": "account",
            "AZURE_STORAGE_ACCOUNT_KEY": "c2VjcmV0",
            "AZURE_ALLOW_HTTP": "true",
        }
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def files_under(folder):
    return {str(path.relative_to(folder.parent)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("root", ["s3://rows", "gs://rows", "az://rows", "abfss://rows@account.dfs.core.windows.net"])
def test_each_cloud_gives_rows_and_takes_models_and_predictions(aw, blobs, root):
    expected = aw.train(coarse(500), {}).read_bytes()
    keys = ["100%/a%20b.parquet", "#1/a#b.parquet", "[x]/a[1].parquet", "é ?/+&.parquet"]
    blobs.blobs |= dict.fromkeys(keys, (aw.folder / "train.parquet").read_bytes())
    for key in [*keys, *(key.split("/")[0] for key in keys), "100%/*.parquet"]:
        aw.run("train", f"{root}/{key}", *TRAIN[:-1], f"{root}/out/m #1%[.json")
        assert blobs.blobs.pop("out/m #1%[.json") == expected, key

    arrowwood.load(aw.folder / "model.json").save(f"{root}/m.ubj")
    aw.run("predict", f"{root}/{keys[0]}", "--model", f"{root}/m.ubj", "--output", f"{root}/scores.csv")
    assert blobs.blobs["scores.csv"].decode() == aw.run("predict", "train.parquet", "--model", "model.json").stdout
    assert arrowwood.load(f"{root}/m.ubj").to_bytes("json") == expected
    overwriting = ["predict", f"{root}/#1", "--model", "model.json", "--output", f"{root}/{keys[1]}"]
    assert "would be overwritten" in aw.run(*overwriting, check=False).stderr
    assert (
        "on this machine" in aw.run("train", "train.parquet", *TRAIN, "--checkpoint", f"{root}/c", check=False).stderr
    )

    deltalake.write_deltalake(aw.folder / "t #1", rows_of(0), partition_by=["code"])
    blobs.blobs |= files_under(aw.folder / "t #1")
    assert_gives_model_of(aw, f"{root}/t #1", rows_of(0))


def test_an_iceberg_table_in_s3_and_an_upload_in_parts(aw, bucket):
    with SqlCatalog("c", uri=f"sqlite:///{aw.folder}/catalog.db", warehouse=f"file://{aw.folder}") as catalog:
        catalog.create_namespace("lake")
        table = catalog.create_table("lake.ice", rows_of(0).schema)
        table.update_spec().add_identity("code").commit()
        table.append(rows_of(0))
    for key, data in files_under(aw.folder / "lake").items():
        bucket.put_object(Key=key, Body=data)
    assert_gives_model_of(aw, "s3://rows/lake/ice", rows_of(0))

    rows = pd.DataFrame({"x": np.random.default_rng(0).random(1_000_000)})
    model = arrowwood.train({}, rows[:100], label=rows.x[:100].to_numpy(), rounds=1)
    for place in ("s3://rows", aw.folder):
        model.predict_to(f"{place}/scores.arrow", rows, keep=["x"], threads=1)
    uploaded = bucket.Object("scores.arrow").get()
    assert uploaded["ETag"].endswith('-3"')
    assert uploaded["Body"].read() == (aw.folder / "scores.arrow").read_bytes()


def test_s3_follows_a_profile_and_signs_for_the_region_of_the_bucket(aw, blobs, monkeypatch):
    blobs.blobs["a.csv"] = b"x\n1\n"
    config = f"[profile work]\nregion = us-west-2\nendpoint_url = {os.environ['AWS_ENDPOINT_URL']}\n"
    (aw.folder / "config").write_text(config + "s3 =\n  max_queue_size = 9\n[profile sso]\nsso_session = a\n")
    keys = "[{0}]\naws_access_key_id = {0}-key\naws_secret_access_key = se/cr+et\n"
    (aw.folder / "credentials").write_text(keys.format("default") + keys.format("work"))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(aw.folder / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(aw.folder / "credentials"))

    def login():
        aw.run("describe", "s3://rows/a.csv")
        return re.search(r"Credential=([^/]+)/\d+/([^/]+)/", blobs.logins[-1]).groups()

    assert login() == ("key", "eu-north-1")
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "REGION"):
        monkeypatch.delenv(f"AWS_{name}")
    assert login() == ("default-key", "eu-north-1")
    for profile, words in [("wrok", "no AWS profile `wrok`"), ("sso", "has `sso_session`")]:
        monkeypatch.setenv("AWS_PROFILE", profile)
        assert words in aw.run("describe", "s3://rows/a.csv", check=False).stderr
    monkeypatch.setenv("AWS_PROFILE", "work")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    assert login() == ("work-key", "eu-north-1")


def test_no_output_replaces_an_input_in_a_bucket(aw, bucket):
    bucket.put_object(Key="in/a.csv", Body=b"x,y\n1,2\n3,4\n")
    aw.run("train", "s3://rows/in", *TRAIN)
    refused = aw.run(
        "predict", "s3a://rows/in", "--model", "remote.json", "--output", "s3://rows/in/a.csv", check=False
    )
    assert "one of the inputs" in refused.stderr
    for table in ["s3://rows/in/a.csv", "s3a://rows/in/", "s3://rows/i*/*.csv"]:
        assert "one of the inputs" in sql(aw, f"SELECT x FROM '{table}'", "--output", "s3://rows/in/a.csv")
    assert sql(aw, "SELECT x FROM 's3://rows/in/a.csv'", "--output", "s3://rows/in/b.csv") is None
    assert "arrowwood sql" in sql(aw, "COPY (SELECT 1) TO 's3://rows/c.csv'")
    assert bucket.Object("in/a.csv").get()["Body"].read() == b"x,y\n1,2\n3,4\n"
