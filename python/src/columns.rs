//! Building Arrow arrays from the columns that `arrowwood/_columns.py` prepares, so that pyarrow is not needed.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::types::*;
use arrow_array::{
    Array, ArrayRef, ArrowPrimitiveType, BooleanArray, Decimal128Array, DictionaryArray, LargeStringArray,
    PrimitiveArray, StructArray, new_empty_array,
};
use arrow_buffer::NullBuffer;
use arrow_schema::Field;
use numpy::Element;
use numpy::{PyArray2, PyArrayMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;

use crate::errors::{exception, unreadable};
use crate::ffi::{Imported, borrowed};

/// The named tuple `Column` of `arrowwood/_columns.py`: the name, the type, the values, a byte for each row that is
/// nonzero where the value is missing, and the field's metadata.
pub type ColumnTuple<'py> =
    (String, String, Bound<'py, PyAny>, Option<Bound<'py, PyAny>>, Option<HashMap<String, String>>);

/// Converts one column. NumPy's buffers of numbers are borrowed, not copied.
fn import_column((name, dtype, values, missing, metadata): ColumnTuple<'_>) -> PyResult<(Field, ArrayRef)> {
    let missing = missing.as_ref().map(borrowed::<u8>).transpose()?;
    let nulls: Option<NullBuffer> = missing.map(|flags| flags.iter().map(|&flag| flag == 0).collect());
    let mut metadata = metadata.unwrap_or_default();
    let mut is_ordered = false;
    let array: ArrayRef = match &*dtype {
        "arrow" => return import_arrow(name, &values),
        "float32" => Arc::new(primitive::<Float32Type>(&values, nulls)?),
        "float64" => Arc::new(primitive::<Float64Type>(&values, nulls)?),
        "int64" => Arc::new(primitive::<Int64Type>(&values, nulls)?),
        "uint64" => Arc::new(primitive::<UInt64Type>(&values, nulls)?),
        "datetime64[us]" => Arc::new(primitive::<TimestampMicrosecondType>(&values, nulls)?),
        "datetime64[ns]" => Arc::new(primitive::<TimestampNanosecondType>(&values, nulls)?),
        "timedelta64[us]" => Arc::new(primitive::<DurationMicrosecondType>(&values, nulls)?),
        "timedelta64[ns]" => Arc::new(primitive::<DurationNanosecondType>(&values, nulls)?),
        "bool" => Arc::new(BooleanArray::new(
            borrowed::<u8>(&values)?.iter().map(|&flag| flag != 0).collect(),
            nulls,
        )),
        "str" => Arc::new(LargeStringArray::from(values.extract::<Vec<Option<String>>>()?)),
        "decimal" => {
            let (digits, scale): (Vec<String>, i8) = values.extract()?;
            let unscaled = digits.iter().map(|digits| digits.parse()).collect::<Result<Vec<i128>, _>>()?;
            let decimals = Decimal128Array::new(unscaled.into(), nulls);
            Arc::new(
                decimals
                    .with_precision_and_scale(Decimal128Type::MAX_PRECISION, scale)
                    .map_err(unreadable)?,
            )
        }
        "dictionary" => {
            let (codes, categories): (Bound<'_, PyAny>, ColumnTuple<'_>);
            (codes, categories, is_ordered) = values.extract()?;
            let (field, categories) = import_column(categories)?;
            // Arrow's files keep the extension type of a dictionary's values on the dictionary's field.
            metadata.extend(field.metadata().iter().map(|(key, value)| (key.clone(), value.clone())));
            Arc::new(
                DictionaryArray::try_new(primitive::<Int32Type>(&codes, nulls)?, categories)
                    .map_err(unreadable)?,
            )
        }
        "struct" => {
            let (fields, parts) = import_columns(values.extract()?)?;
            Arc::new(StructArray::try_new(fields.into(), parts, nulls).map_err(unreadable)?)
        }
        _ => {
            return Err(exception(
                "InternalError",
                format!("a column has the type {dtype}; please report it"),
            ));
        }
    };
    let field = Field::new(name, array.data_type().clone(), true);
    Ok((field.with_metadata(metadata).with_dict_is_ordered(is_ordered), array))
}

pub fn import_columns(columns: Vec<ColumnTuple<'_>>) -> PyResult<(Vec<Field>, Vec<ArrayRef>)> {
    columns.into_iter().map(import_column).collect()
}

fn primitive<T: ArrowPrimitiveType<Native: Element>>(
    values: &Bound<'_, PyAny>,
    nulls: Option<NullBuffer>,
) -> PyResult<PrimitiveArray<T>> {
    PrimitiveArray::try_new(borrowed(values)?, nulls).map_err(unreadable)
}

/// Imports a column from another Arrow library, and concatenates its chunks.
fn import_arrow(name: String, values: &Bound<'_, PyAny>) -> PyResult<(Field, ArrayRef)> {
    let Imported { field, arrays } = Imported::new(values)?;
    let chunks = arrays.collect::<Result<Vec<_>, _>>().map_err(unreadable)?;
    let array = if chunks.is_empty() {
        new_empty_array(field.data_type())
    } else {
        let chunks: Vec<&dyn Array> = chunks.iter().map(|chunk| &**chunk).collect();
        arrow_select::concat::concat(&chunks).map_err(unreadable)?
    };
    Ok((field.with_name(name).with_nullable(true), array))
}

/// Copies the columns of a plain matrix of `T` that is stored row after row, or returns `None` for any other array.
pub fn transposed<T: ArrowPrimitiveType<Native: Element>>(
    matrix: &Bound<'_, PyAny>,
) -> Option<Vec<ArrayRef>> {
    /// So many rows are read together, so that each line of the cache is fetched only once.
    const TILE_ROWS: usize = 32;
    let matrix =
        matrix.cast_exact::<PyUntypedArray>().ok().filter(|it| it.is_c_contiguous() && !it.is_empty())?;
    let matrix = matrix.cast::<PyArray2<T::Native>>().ok()?.try_readonly().ok()?;
    let (values, &[rows, width]) = (matrix.as_slice().ok()?, matrix.shape()) else { return None };
    let mut columns = Vec::from_iter((0..width).map(|_| Vec::with_capacity(rows)));
    for tile in values.chunks(TILE_ROWS * width) {
        for (at, column) in columns.iter_mut().enumerate() {
            column.extend(tile.chunks_exact(width).map(|row| row[at]));
        }
    }
    Some(
        columns
            .into_iter()
            .map(|column| Arc::new(PrimitiveArray::<T>::new(column.into(), None)) as ArrayRef)
            .collect(),
    )
}
