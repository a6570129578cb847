//! Converting an Arrow array of any supported type to floats, or to the text of its categories.

use std::borrow::Cow;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type, Int32Type, Int64Type};
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, Float64Array, StringArray};
use arrow_cast::display::array_value_to_string;
use arrow_cast::{CastOptions, cast, cast_with_options};
use arrow_schema::{ArrowError, DataType, TimeUnit};

use super::time;
use crate::ingest::text::notation::without_zero_fraction;
use crate::ingest::{Kind, Notation, Quantity};

/// A fast path that writes the commonest numeric types to `out`, with NaN for null. Returns `false`, and writes nothing,
/// for any other type.
pub(in crate::ingest) fn try_to_f32(array: &dyn Array, out: &mut [f32]) -> bool {
    match array.data_type() {
        DataType::Float32 => convert_into::<Float32Type, _>(array, out, |value| value),
        DataType::Float64 => convert_into::<Float64Type, _>(array, out, |value| value as f32),
        DataType::Int32 => convert_into::<Int32Type, _>(array, out, |value| value as f32),
        // Text is parsed to `f64` first, so an integer is rounded twice too. Then every format gives the same float.
        DataType::Int64 => convert_into::<Int64Type, _>(array, out, |value| value as f64 as f32),
        _ => return false,
    }
    true
}

/// Converts numbers, booleans or times to `f64`, with NaN for null. A time becomes its seconds.
pub(in crate::ingest) fn to_f64(array: &dyn Array) -> Result<Vec<f64>, ArrowError> {
    let mut out = vec![0.0; array.len()];
    match *array.data_type() {
        DataType::Date32 => convert_times_into(array, &mut out, time::days_to_seconds)?,
        DataType::Date64 => {
            convert_times_into(array, &mut out, |count| time::to_seconds(count, TimeUnit::Millisecond))?
        }
        DataType::Timestamp(unit, _)
        | DataType::Time32(unit)
        | DataType::Time64(unit)
        | DataType::Duration(unit) => {
            convert_times_into(array, &mut out, |count| time::to_seconds(count, unit))?
        }
        _ => convert_into::<Float64Type, _>(&cast(array, &DataType::Float64)?, &mut out, |value| value),
    }
    Ok(out)
}

/// Converts a temporal array by way of the integers that it stores.
fn convert_times_into(
    array: &dyn Array,
    out: &mut [f64],
    to_seconds: impl Fn(i64) -> f64,
) -> Result<(), ArrowError> {
    if array.data_type().primitive_width() == Some(size_of::<i32>()) {
        convert_into::<Int32Type, _>(&cast(array, &DataType::Int32)?, out, |count| to_seconds(count.into()));
    } else {
        convert_into::<Int64Type, _>(&cast(array, &DataType::Int64)?, out, to_seconds);
    }
    Ok(())
}

/// Converts every slot of a primitive array, so that the loop vectorises, and then overwrites the null ones with NaN.
fn convert_into<T: ArrowPrimitiveType, F: From<f32>>(
    array: &dyn Array,
    out: &mut [F],
    convert: impl Fn(T::Native) -> F,
) {
    for (out, &value) in out.iter_mut().zip(array.as_primitive::<T>().values().iter()) {
        *out = convert(value);
    }
    if let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) {
        for row in (!nulls.inner()).set_indices() {
            out[row] = f32::NAN.into();
        }
    }
}

/// Returns a function from a row to its string, for an array of either `Utf8` or `Utf8View`.
pub(in crate::ingest) fn string_accessor<'a>(text: &'a dyn Array) -> impl Fn(usize) -> Option<&'a str> {
    let views = text.as_string_view_opt();
    let contiguous = text.as_string_opt::<i32>();
    let nulls = text.nulls();
    move |row| {
        if nulls.is_some_and(|nulls| nulls.is_null(row)) {
            None
        } else if let Some(views) = views {
            Some(views.value(row))
        } else {
            contiguous.map(|strings| strings.value(row))
        }
    }
}

/// The canonical spelling of a category that is written as a number.
///
/// Only a number with a comma or a negative exponent is respelt. Others, such as `1.10` and `1E5`, could be codes.
pub(in crate::ingest) fn canonical_number<'a>(category: &'a str, notation: &Notation) -> Cow<'a, str> {
    if (category.contains(',') || category.contains("e-"))
        && let Ok(number) = notation.resolve(category, Quantity::Number)
        && let Some(text) = float_text(number)
    {
        return Cow::Owned(text);
    }
    Cow::Borrowed(category)
}

/// Formats a float as Arrow's cast to a string does.
pub(in crate::ingest) fn float_text(number: f64) -> Option<String> {
    array_value_to_string(&Float64Array::from(vec![number]), 0).ok()
}

/// Converts an array to categories, so that a value has one spelling in every format. An integer has no fraction, and
/// a time is in UTC. Read the result with [`string_accessor`].
///
/// Strings are respelt too if `kind` says that the categories are numbers or times. `notation` says how they are
/// written.
pub(in crate::ingest) fn to_categories(
    array: &dyn Array,
    kind: Kind,
    notation: &Notation,
) -> Result<ArrayRef, ArrowError> {
    if Kind::of(array.data_type()) == Kind::Time {
        return Ok(Arc::new(to_f64(array)?.into_iter().map(spell_time).collect::<StringArray>()));
    }
    let strict = CastOptions { safe: false, ..Default::default() };
    let text = match array.as_string_view_opt() {
        Some(views) => Arc::new(views.clone()),
        None => cast_with_options(array, &DataType::Utf8, &strict)?,
    };
    let cells = (0..text.len()).map(string_accessor(&text));
    let categories: StringArray = if array.data_type().is_floating() {
        cells.map(|cell| cell.filter(|&cell| cell != "NaN").map(without_zero_fraction)).collect()
    } else if matches!(kind, Kind::Number | Kind::Time) {
        cells.map(|cell| respelt(cell?, kind, notation)).collect()
    } else {
        return Ok(text.clone());
    };
    Ok(Arc::new(categories))
}

fn spell_time(seconds: f64) -> Option<String> {
    (!seconds.is_nan()).then(|| time::canonical_text(seconds))
}

/// The spelling of a string among categories that are values of `kind`, or `None` if it is a missing time.
pub(in crate::ingest) fn respelt<'a>(cell: &'a str, kind: Kind, notation: &Notation) -> Option<Cow<'a, str>> {
    match kind {
        Kind::Number => Some(canonical_number(cell, notation)),
        Kind::Time if let Ok(seconds) = notation.resolve(cell, Quantity::Time) => {
            spell_time(seconds).map(Cow::Owned)
        }
        _ => Some(cell.into()),
    }
}
