"""SHAP values in the form that the shap package plots."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ._batch import Batch
from ._forks import no_fork

if TYPE_CHECKING:
    from ._model import Model


def explanation(model: Model, batches: Iterable[Batch]) -> Any:
    """Make a `shap.Explanation` from batches of contributions that also have the model's features as kept columns."""
    try:
        with no_fork:
            import pyarrow as pa
            import shap
    except ImportError as error:
        raise ImportError("an explanation needs shap and pyarrow; run `pip install shap pyarrow`") from error

    names, categories = model.feature_names, model.categories
    parts = [(batch.to_numpy(), pa.record_batch(batch).select(range(len(names)))) for batch in batches]
    terms = np.concatenate([terms for terms, _ in parts])
    # shap has the features before the outputs.
    terms = terms.transpose(0, 2, 1) if terms.ndim == 3 else terms
    columns = [column.to_pandas() for column in pa.Table.from_batches([kept for _, kept in parts]).columns]
    numbers = [_numbers(column, name in categories) for name, column in zip(names, columns, strict=True)]
    # A number is shown as shap would show it, and anything else as the source has it.
    shown = [
        values.astype(object) if name not in categories and _is_like(column, values) else column.to_numpy(object)
        for name, column, values in zip(names, columns, numbers, strict=True)
    ]
    return shap.Explanation(
        terms[:, :-1],
        base_values=terms[:, -1],
        data=np.column_stack(numbers),
        display_data=np.column_stack(shown),
        feature_names=names,
        output_names=model.classes if terms.ndim == 3 and model.classes else None,
    )


def _numbers(column: Any, is_categorical: bool) -> NDArray[np.float64]:
    """The numbers that shap colours and places a feature's values by. A category has its rank among those present."""
    import pandas as pd

    if is_categorical:
        codes = pd.Categorical(column).codes
        return np.where(codes < 0, np.nan, codes)
    numbers = np.asarray(pd.to_numeric(column, errors="coerce"), float)
    return np.where(column.isna(), np.nan, numbers)


def _is_like(column: Any, numbers: NDArray[np.float64]) -> bool:
    """Whether `numbers` say all that `column` does, which they do not for a time, or for text such as `1,5`."""
    return column.dtype.kind not in "Mm" and bool((np.isnan(numbers) == column.isna()).all())
