"""Delta and Iceberg tables, against the rows that the deltalake and pyiceberg packages read back."""

import datetime
import io
import json
import shutil
import struct
import subprocess
import threading
import uuid
import zlib

import deltalake
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestContent, ManifestWriterV2
from pyiceberg.transforms import BucketTransform, DayTransform
from pyiceberg.typedef import Record
from pyiceberg.types import DoubleType, LongType

import arrowwood
from conftest import ALL_FEATURES_BINARY, coarse
from test_filters import ANY_MODEL, assert_duckdb_agrees, chosen_ids, mixed_rows


def rows_of(seed, count=600):
    frame = coarse(count, seed).astype({"count": "int32", "colour": object, "town": object, "shop": object})
    frame["code"] = [[None, "01", "1", "a b/c%=é"][row % 4] for row in range(count)]
    frame["date"] = [datetime.date(2024, 1, 1 + (row + seed) % 3) for row in range(count)]
    frame["geo"] = [{"lat": row % 7, "lon": row % 5} for row in range(count)]
    return pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()


def model_of(aw, data, *flags):
    """Only the build with all features reads Iceberg."""
    words = ["train", data, "--label", "y", "--rounds", 3, "--model", "m.ubj", "--stats", "stats.json", *flags]
    done = subprocess.run([ALL_FEATURES_BINARY, *map(str, words)], cwd=aw.folder, capture_output=True, text=True)
    return (aw.folder / "m.ubj").read_bytes() if done.returncode == 0 else done.stderr


def assert_gives_model_of(aw, table, rows, *flags):
    pq.write_table(rows, aw.folder / "plain.parquet")
    expected = model_of(aw, "plain.parquet")
    assert isinstance(expected, bytes)
    assert model_of(aw, table, *flags) == expected
    assert aw.stats()["rows"] == rows.num_rows


def delta_rows(path, version=None):
    query = deltalake.QueryBuilder().register("t", deltalake.DeltaTable(path, version=version))
    rows = pa.table(query.execute("SELECT * FROM t").read_all())
    names = [field.name for field in deltalake.DeltaTable(path, version=version).schema().fields]
    return rows.select(names)


@pytest.mark.parametrize("partitions", [None, ["code", "date"], ["flag", "count"]])
def test_each_version_of_a_delta_table_gives_the_model_of_its_rows(aw, partitions):
    path = aw.folder / "a table #1%"
    deltalake.write_deltalake(path, rows_of(0), partition_by=partitions)
    deltalake.write_deltalake(path, rows_of(1), mode="append")
    deltalake.DeltaTable(path).delete("level > 2 OR shop = 'Z3'")
    deltalake.write_deltalake(path, rows_of(2), mode="overwrite")
    deltalake.DeltaTable(path).create_checkpoint()
    wider = rows_of(3).append_column("new", pa.array(range(600)))
    deltalake.write_deltalake(path, wider, mode="append", schema_mode="merge")
    deltalake.DeltaTable(path).update({"y": "y + 1"}, predicate="town = 'é2'")
    deltalake.DeltaTable(path).optimize.compact()
    latest = deltalake.DeltaTable(path).version()
    for version in range(latest + 1):
        assert_gives_model_of(aw, path, delta_rows(path, version), "--table-version", version)
    for commit in sorted(path.glob("_delta_log/*.json"))[:3]:
        commit.unlink()
    assert_gives_model_of(aw, path, delta_rows(path))
    assert aw.stats()["table_versions"] == {str(path): latest}
    assert "cannot read version 99" in model_of(aw, path, "--table-version", 99)
    assert "exactly one Delta or Iceberg" in model_of(aw, "plain.parquet", "--table-version", 0)

    dataset = arrowwood.Dataset(aw.folder / "d")
    assert [dataset.append(path)["rows"] for _ in range(2)] == [1200, 0]
    assert_gives_model_of(aw, "d", delta_rows(path))


def deletion_vector(folder, positions):
    """Write a vector of positions below 65,536, and return its descriptor."""
    bitmap = struct.pack(
        f"<IQIIIHHI{len(positions)}H", 1681511377, 1, 0, 12346, 1, 0, len(positions) - 1, 16, *positions
    )
    path = folder / f"{uuid.uuid4()}.bin"
    path.write_bytes(b"\1" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap)))
    place = {"storageType": "p", "pathOrInlineDv": path.as_uri(), "offset": 1}
    return place | {"sizeInBytes": len(bitmap), "cardinality": len(positions)}


def commit(folder, version, *actions):
    (folder / "_delta_log").mkdir(parents=True, exist_ok=True)
    (folder / f"_delta_log/{version:020}.json").write_text("".join(json.dumps(action) + "\n" for action in actions))


def protocol(*features):
    versions = {"minReaderVersion": 3, "minWriterVersion": 7}
    return {"protocol": versions | {"readerFeatures": features, "writerFeatures": features}}


def metadata(fields, partitions=(), **configuration):
    schema = json.dumps({"type": "struct", "fields": fields})
    settings = {f"delta.{name.replace('_', '.')}": value for name, value in configuration.items()}
    table = {"id": "t", "format": {"provider": "parquet", "options": {}}, "schemaString": schema}
    return {"metaData": table | {"partitionColumns": partitions, "configuration": settings}}


def field(name, data_type, number=None):
    mapping = {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": f"col-{number}"}
    return {"name": name, "type": data_type, "nullable": True, "metadata": mapping if number else {}}


def added(folder, name, values=None, **more):
    file = {"path": name, "size": (folder / name).stat().st_size, "modificationTime": 0, "dataChange": True}
    return {"add": file | {"partitionValues": values or {}} | more}


@pytest.mark.parametrize("mode", ["name", "id"])
def test_deletion_vectors_and_renamed_columns_are_honoured(aw, mode):
    path, rows = aw.folder / "t", rows_of(0, 20_000)

    def stored(number, data_type):
        return pa.field(
            f"col-{number}" if mode == "name" else f"c{9 - number}",
            data_type,
            metadata={"PARQUET:field_id": str(number)},
        )

    path.mkdir()
    geo = pa.struct([stored(5, pa.int64()), stored(6, pa.int64())])
    schema = pa.schema([stored(1, pa.float64()), stored(2, pa.int32()), stored(3, pa.string()), stored(4, geo)])
    inner = pa.StructArray.from_arrays(rows["geo"].combine_chunks().flatten(), fields=geo)
    pq.write_table(
        pa.table([rows["y"], rows["count"], rows["shop"], inner], schema), path / "a.parquet", row_group_size=3000
    )
    # The column `shop` has been dropped and added again, and the two fields of `geo` have swapped their names.
    geo = {"type": "struct", "fields": [field("lon", "long", 5), field("lat", "long", 6)]}
    fields = [
        field("y", "double", 1),
        field("n", "long", 2),
        field("shop", "string", 8),
        field("geo", geo, 4),
        field("k", "integer", 7),
    ]
    settings = {"columnMapping_mode": mode, "columnMapping_maxColumnId": "8", "enableDeletionVectors": "true"}
    deleted = [*range(0, 9000, 3), 19_999]
    file = added(
        path, "a.parquet", {"col-7": "4"}, deletionVector=deletion_vector(path, deleted), stats='{"numRecords": 20000}'
    )
    commit(path, 0, protocol("deletionVectors", "columnMapping"), metadata(fields, ["k"], **settings), file)

    geo = pa.StructArray.from_arrays(rows["geo"].combine_chunks().flatten(), ["lon", "lat"])
    columns = {"y": rows["y"], "n": rows["count"], "shop": pa.nulls(20_000, pa.string()), "geo": geo, "k": [4] * 20_000}
    expected = pa.table(columns).take(sorted(set(range(20_000)) - set(deleted)))
    assert_gives_model_of(aw, path, expected)
    assert_gives_model_of(aw, path, expected.filter(pc.field("n") > 9), "--where", "n > 9 AND k = 4")
    assert arrowwood.train({}, path, label="y", features=["n"], rounds=1).training_rows == expected.num_rows


def test_a_feature_that_cannot_be_honoured_is_refused_by_name(aw):
    commit(aw.folder / "t", 0, protocol("timeMachine"), metadata([field("y", "double")]))
    assert "timeMachine" in model_of(aw, "t")
    commit(aw.folder / "t", 0, protocol(), metadata([field("x", "double"), field("y", "double")]))
    assert "no rows" in model_of(aw, "t")


def test_a_job_sees_one_snapshot_while_the_table_is_written_to(aw):
    path, is_done = aw.folder / "t", threading.Event()
    deltalake.write_deltalake(path, rows_of(0))

    def overwrite():
        for seed in range(1, 1000):
            if not is_done.is_set():
                deltalake.write_deltalake(path, rows_of(seed), mode="overwrite")

    writer = threading.Thread(target=overwrite)
    writer.start()
    options = {"label": "y", "rounds": 2, "eval_where": "count > 30"}
    models = [arrowwood.train({}, path, **options) for _ in range(12)]
    is_done.set()
    writer.join()
    versions = [model.stats["table_versions"][str(path)] for model in models]
    assert len(set(versions)) > 1
    for model, version in zip(models, versions, strict=True):
        assert model.to_bytes() == arrowwood.train({}, rows_of(version), **options).to_bytes()


def test_a_delta_log_prunes_files_without_losing_a_row(tmp_path):
    rows = mixed_rows()
    for start in range(0, 2000, 125):
        deltalake.write_deltalake(tmp_path, rows[start : start + 125], mode="append", partition_by=["late"])
    assert_duckdb_agrees(rows, 200, lambda condition: chosen_ids(tmp_path, condition))
    for path in tmp_path.glob("*/*.parquet"):
        if pc.min(pq.read_table(path, columns=["id"])["id"]).as_py() >= 125 or path.parent.name != "late=true":
            path.unlink()
    assert len(chosen_ids(tmp_path, "late AND id < 100")) == pc.sum(rows["late"][:100]).as_py()
    with pytest.raises(arrowwood.FileError):
        chosen_ids(tmp_path, "late")


@pytest.fixture
def catalog(tmp_path):
    with SqlCatalog("c", uri=f"sqlite:///{tmp_path}/catalog.db", warehouse=f"file://{tmp_path}") as catalog:
        catalog.create_namespace("lake")
        yield catalog


@pytest.mark.filterwarnings("ignore:Delete operation did not match")
def test_each_snapshot_of_an_iceberg_table_gives_the_model_of_its_rows(aw, catalog):
    table, path = catalog.create_table("lake.t", rows_of(0).schema), aw.folder / "lake/t"
    table.append(rows_of(0))
    table.update_spec().add_identity("code").add_field("date", DayTransform()).commit()
    table.append(rows_of(1))
    table.delete("level > 2")
    assert_gives_model_of(aw, path, table.scan().to_arrow())
    with table.update_schema() as change:
        change.rename_column("shop", "store").delete_column("colour").rename_column("geo.lat", "north")
        change.update_column("count", LongType()).move_first("rare")
    table.update_schema().add_column("colour", DoubleType()).commit()
    assert_gives_model_of(aw, path, table.scan().to_arrow())
    newer = table.scan().to_arrow()[:300]
    table.overwrite(newer.set_column(newer.num_columns - 1, "colour", newer["y"]), overwrite_filter="flag = true")
    for snapshot in table.snapshots():
        rows = table.scan(snapshot_id=snapshot.snapshot_id).to_arrow()
        assert_gives_model_of(aw, path, rows, "--table-version", snapshot.snapshot_id)
    assert_gives_model_of(aw, path, rows_of(0), "--table-version", 1)
    assert_gives_model_of(aw, table.metadata_location.removeprefix("file://"), table.scan().to_arrow())
    assert list(aw.stats()["table_versions"].values()) == [table.current_snapshot().snapshot_id]

    rows = table.scan().to_arrow()
    path.rename(aw.folder / "moved")
    assert_gives_model_of(aw, "moved", rows)
    latest = max(aw.folder.glob("moved/metadata/*.metadata.json"))
    shutil.copy(latest, latest.with_name(latest.name[:6] + "other.metadata.json"))
    assert "name the file that its catalog has" in model_of(aw, "moved")
    assert "cargo feature `iceberg`" in aw.run("describe", "moved", check=False).stderr


class DeletesWriter(ManifestWriterV2):
    """pyiceberg reads files of deletes, and does not write them."""

    def content(self):
        return ManifestContent.DELETES

    @property
    def _meta(self):
        return super()._meta | {"content": "deletes"}


def add_deletes(table, path, rows, numbers, content):
    fields = [
        it.with_metadata({"PARQUET:field_id": str(number)}) for it, number in zip(rows.schema, numbers, strict=True)
    ]
    pq.write_table(rows.cast(pa.schema(fields)), path)
    file = DataFile.from_args(
        content=content,
        file_path=f"file://{path}",
        file_format=FileFormat.PARQUET,
        partition=Record(),
        record_count=rows.num_rows,
        file_size_in_bytes=path.stat().st_size,
        equality_ids=numbers if content == DataFileContent.EQUALITY_DELETES else None,
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pyiceberg.manifest.ManifestWriterV2", DeletesWriter)
        with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
            append.append_data_file(file)


def test_iceberg_deletes_by_position_and_by_equality_are_honoured(aw, catalog):
    table, path = catalog.create_table("lake.t", rows_of(0).schema), aw.folder / "lake/t"
    table.append(rows_of(0))
    first = next(iter(table.scan().plan_files())).file.file_path
    table.append(rows_of(1))
    positions = pa.table({"file_path": [first] * 200, "pos": range(0, 600, 3)})
    add_deletes(
        table, path / "positions.parquet", positions, [2147483546, 2147483545], DataFileContent.POSITION_DELETES
    )
    rows = table.scan().to_arrow()
    assert rows.num_rows == 1000
    assert_gives_model_of(aw, path, rows)
    shop = [table.schema().find_field("shop").field_id]
    add_deletes(table, path / "shops.parquet", pa.table({"shop": ["Z1", "Z2"]}), shop, DataFileContent.EQUALITY_DELETES)
    rows = rows.filter(~pc.field("shop").isin(["Z1", "Z2"]))
    assert_gives_model_of(aw, path, rows)
    assert_gives_model_of(aw, path, rows.filter(pc.field("count") > 9), "--where", "count > 9")


def test_iceberg_files_without_field_ids_are_matched_by_name(aw, catalog):
    table = catalog.create_table("lake.t", rows_of(0).schema)
    pq.write_table(rows_of(0), aw.folder / "added.parquet")
    table.add_files([f"file://{aw.folder}/added.parquet"])
    table.update_schema().rename_column("shop", "store").rename_column("geo.lat", "north").commit()
    assert_gives_model_of(aw, "lake/t", table.scan().to_arrow())


def test_iceberg_manifests_prune_files_without_losing_a_row(aw, catalog):
    rows = mixed_rows()
    table = catalog.create_table("lake.t", rows.schema)
    table.update_spec().add_field("seen", DayTransform()).add_field("n", BucketTransform(2)).commit()
    table.append(rows)
    ANY_MODEL.save(aw.folder / "m.ubj")

    def ids_of(condition):
        words = ["predict", "lake/t", "--model", "m.ubj", "--keep", "id", "--format", "arrows", "--where", condition]
        scores = subprocess.check_output([ALL_FEATURES_BINARY, *words], cwd=aw.folder, stderr=subprocess.DEVNULL)
        return sorted(pa.ipc.open_stream(io.BytesIO(scores)).read_all()["id"].to_pylist())

    assert_duckdb_agrees(rows, 60, ids_of)
    for folder in aw.folder.glob("lake/t/data/*"):
        if not folder.name.endswith("2024-01-01"):
            shutil.rmtree(folder)
    assert ids_of("seen < '2024-01-02'") == list(range(24 * 9))
