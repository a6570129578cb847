"""The files that a `DMatrix` can be made from: LibSVM and CSV by a URI, and what `save_binary` writes."""

from __future__ import annotations

import json
import os
import tempfile
import zipfile
from collections.abc import Callable, Mapping
from typing import IO, Any
from urllib.parse import parse_qsl

import numpy as np

from ._calls import XGBoostError, lacks
from ._features import Dense, Features, Sparse, is_sparse
from ._inputs import Input, convert

_FORMAT = 1
_OPTIONS = {"libsvm": {"indexing_mode"}, "csv": {"label_column", "weight_column", "delimiter"}}
"""What a URI may say besides each format."""


def read(uri: str, missing: float | None) -> tuple[Input, dict[str, Any]]:
    """Return the features in a file, and the keywords of `set_info` for whatever else it has."""
    path, _, query = (uri, "", "") if os.path.exists(uri) else uri.partition("?")
    options = dict(parse_qsl(query))
    file_format = options.pop("format", None)
    if "#" in query:
        lacks("external memory by a `#` in a URI", "give the file to `arrowwood.train`, which keeps a budget")
    if unknown := options.keys() - _OPTIONS.get(file_format or "", set()):
        lacks(f"`{min(unknown)}` in this URI", "leave it out")
    try:
        if file_format == "libsvm":
            return _read_libsvm(path, int(options.get("indexing_mode", 0)), missing)
        if file_format == "csv":
            return _read_csv(path, options, missing)
        # Opening the file first tells one that is absent from one of another kind.
        with open(path, "rb") as file:
            if file_format is None and zipfile.is_zipfile(file):
                return _read_saved(path)
    except (OSError, ValueError, IndexError, KeyError, zipfile.BadZipFile) as error:
        raise XGBoostError(f"cannot read {path}: {error}; correct the path, the format or the file") from error
    raise XGBoostError(
        f"{path} was not written by this module's `save_binary`, and XGBoost's own buffers cannot be read; "
        "for text add `?format=libsvm` or `?format=csv`, and give any other file to `arrowwood.train`"
    )


def _read_libsvm(path: str, indexing_mode: int, missing: float | None) -> tuple[Input, dict[str, Any]]:
    from sklearn.datasets import load_svmlight_file

    zero_based = "auto" if indexing_mode < 0 else indexing_mode == 0
    matrix, label, qid = load_svmlight_file(path, dtype=np.float32, zero_based=zero_based, query_id=True)
    return convert(matrix, missing, False), {"label": label, "qid": qid if len(qid) else None}


def _read_csv(path: str, options: Mapping[str, str], missing: float | None) -> tuple[Input, dict[str, Any]]:
    def number(cell: str) -> float:
        return float(cell.strip() or "nan")

    delimiter = options.get("delimiter", ",")
    cells = np.loadtxt(path, np.float32, None, delimiter, number, ndmin=2, encoding="utf-8-sig")
    roles = {role: int(options[f"{role}_column"]) for role in ("label", "weight") if f"{role}_column" in options}
    features = np.delete(cells, list(roles.values()), axis=1)
    return convert(features, missing, False), {role: cells[:, column] for role, column in roles.items()}


def _read_saved(path: str) -> tuple[Input, dict[str, Any]]:
    with np.load(path) as file:
        arrays = dict(file)
    header = json.loads(arrays.pop("header").item())
    if header["format"] > _FORMAT:
        raise ValueError("a later release wrote it")
    features: Dense | Sparse
    if "values" in arrays:
        categories = {int(index): values for index, values in header["categories"].items()}
        features = Dense(arrays.pop("values"), categories)
    else:
        from scipy.sparse import csr_matrix

        matrix = csr_matrix(tuple(arrays.pop(part) for part in ("data", "indices", "indptr")), tuple(header["shape"]))
        matrix.check_format()
        features = Sparse(matrix)
    return Input(features, header["names"], header["types"]), arrays


def save(path: str, features: Features, names: Any, types: Any, info: Mapping[str, Any]) -> None:
    """Write NumPy's archive of arrays, which holds no code."""
    if isinstance(features, Dense):
        arrays = {"values": features.values}
    elif is_sparse(features):
        matrix = features.to_csr()
        arrays = {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr}
    else:
        lacks("`save_binary` for dense rows that came from an iterator", "append them to an `arrowwood.Dataset`")
    categories = {index: np.asarray(values, object).tolist() for index, values in features.categories.items()}
    header = {"format": _FORMAT, "shape": features.shape, "names": names, "types": types, "categories": categories}
    try:
        text = json.dumps(header)
    except TypeError:
        lacks("`save_binary` for categories that are neither text nor numbers", "convert them to text")
    replace_file(path, lambda file: np.savez(file, header=text, **arrays, **info))  # type: ignore[arg-type]


def replace_file(path: str | os.PathLike[str], write: Callable[[IO[bytes]], object]) -> None:
    """Write a file, and replace any earlier one only once it is complete."""
    path = os.path.realpath(os.path.expanduser(path))
    try:
        with tempfile.TemporaryDirectory(dir=os.path.dirname(path), prefix=".") as folder:
            partial = os.path.join(folder, "partial")
            with open(partial, "wb") as file:
                write(file)
            os.replace(partial, path)
    except OSError as error:
        raise XGBoostError(f"cannot write {path}: {error.strerror}; choose another path") from error
