//! An input's rows with one Arrow type for each column, whatever its files store. Text gets the type of its cells.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Float32Type;
use arrow_array::{Array, ArrayRef, Float64Array, Int64Array, RecordBatch, RecordBatchOptions};
use arrow_schema::{DataType, Field, Schema, SchemaRef, TimeUnit};

use super::{Column, Input, Kind};
use crate::Result;
use crate::clock::Clock;
use crate::context::{Context, MIB};
use crate::error::{internal, quoted};
use crate::ingest::census::Census;
use crate::ingest::{Loaded, Notation, Piece, Quantity, values};
use crate::pipeline::{Footprint, Pipeline};

impl Column {
    fn typed(&self) -> DataType {
        match (self.field.data_type(), self.kind(false), self.clock()) {
            (DataType::Utf8, Ok(Kind::Boolean), _) => DataType::Boolean,
            (DataType::Utf8, Ok(Kind::Number), _) => match self.census().map(Census::type_of_numbers) {
                Some(own) if own == DataType::Utf8 || !self.has_fractions => own,
                _ => DataType::Float64,
            },
            (DataType::Utf8, Ok(_), Some(Clock::Instant)) => DataType::Timestamp(TimeUnit::Microsecond, None),
            (DataType::Utf8, Ok(_), Some(Clock::Span)) => DataType::Duration(TimeUnit::Microsecond),
            (DataType::RunEndEncoded(_, values), ..) => values.data_type().clone(),
            // The files' dictionaries together may not fit one type of key.
            (DataType::Dictionary(_, values), ..) if Kind::of(values) != Kind::Unsupported => DataType::Utf8,
            (own, ..) => own.clone(),
        }
    }
}

impl Input {
    /// Structs and lists are flattened, as they are for training.
    pub fn typed_schema(mut self, context: &Context) -> Result<SchemaRef> {
        self.find_features(context)?;
        self.take_census(context)?;
        let readable = self.leaves().filter(|column| column.twice_in.is_none() && column.containers() == 0);
        Ok(Schema::new(Vec::from_iter(
            readable.map(|column| Field::new(column.name(), column.typed(), true)),
        ))
        .into())
    }

    /// Gives `sink` the rows in order, with the columns of `schema`.
    pub fn typed_batches(
        mut self,
        context: &Context,
        schema: &SchemaRef,
        sink: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let owned: Vec<String> = schema.fields().iter().map(|field| field.name().clone()).collect();
        let names: Vec<&str> = owned.iter().map(String::as_str).collect();
        self.admit(context, names.iter().copied())?;
        self.settle(context, &[])?;
        let (cost, row_bytes) = (self.cost(&names), 3 * self.raw_row_bytes(&owned).max(16));
        let rows = ((context.allowance.room / 8).min(16 * MIB) / row_bytes).clamp(64, 1 << 16);
        let reading = cost.sequential.unwrap_or_default();
        let footprint = Footprint {
            fixed: reading.fixed,
            per_item: reading.per_item.max(cost.parquet) + rows * row_bytes,
        };
        context.require("reading these rows", |allowance| footprint.least() + self.held(allowance))?;
        let is_sparse = self.is_sparse();
        let (pieces, _memory) = self.pieces(&context.store, &names, rows, rows);
        let convert = |piece: Piece| {
            let loaded = piece.load(&names)?;
            let one = |field: &Arc<Field>| {
                column(&loaded, field, piece.1).map(|all| if is_sparse { absent_as_null(all) } else { all })
            };
            let columns = schema.fields().iter().map(one).collect::<Result<_>>()?;
            let options = RecordBatchOptions::new().with_row_count(Some(loaded.rows()));
            RecordBatch::try_new_with_options(schema.clone(), columns, &options)
                .map_err(|cause| internal(&cause.to_string()))
        };
        Pipeline::new(context, "reading", footprint)?.run(pieces, convert, sink)
    }
}

fn absent_as_null(array: ArrayRef) -> ArrayRef {
    let values = array.as_primitive_opt::<Float32Type>();
    values.map_or(array.clone(), |values| {
        Arc::new(values.unary_opt::<_, Float32Type>(|value| Some(value).filter(|value| !value.is_nan())))
    })
}

fn column(piece: &Loaded<'_>, field: &Field, notation: Notation) -> Result<ArrayRef> {
    let failed = |cause: &dyn std::fmt::Display| {
        let (name, wanted) = (quoted(field.name()), field.data_type());
        error!(
            Data,
            "{}: column {name} cannot be read as {wanted}: {cause}; if the dataset has changed, open it again",
            piece.origin()
        )
    };
    let parts = piece.raw(field.name(), |_| Ok(()))?;
    let parts =
        parts.iter().map(|part| converted(part, field.data_type(), notation).map_err(|cause| failed(&cause)));
    match &parts.collect::<Result<Vec<_>>>()?[..] {
        [] => Ok(arrow_array::new_empty_array(field.data_type())),
        parts => arrow_select::concat::concat(&Vec::from_iter(parts.iter().map(|part| &**part)))
            .map_err(|cause| failed(&cause)),
    }
}

fn converted(
    array: &ArrayRef,
    wanted: &DataType,
    notation: Notation,
) -> Result<ArrayRef, Box<dyn std::error::Error>> {
    let strict = arrow_cast::CastOptions { safe: false, ..Default::default() };
    let cast = |array: &dyn Array, wanted| arrow_cast::cast_with_options(array, wanted, &strict);
    let numbers = match (Kind::of(array.data_type()), Kind::of(wanted)) {
        _ if array.data_type() == wanted && !notation.has_missing_names => return Ok(array.clone()),
        (Kind::Text, _) if *wanted == DataType::Int64 => {
            let whole = |cell: Option<&str>| {
                let cell = cell.filter(|cell| !notation.value(cell, Quantity::Number).is_ok_and(f64::is_nan));
                cell.map(str::parse::<i64>).transpose()
            };
            return Ok(Arc::new(
                cast(array, &DataType::Utf8)?
                    .as_string::<i32>()
                    .iter()
                    .map(whole)
                    .collect::<Result<Int64Array, _>>()?,
            ));
        }
        (Kind::Number, _) if wanted.is_integer() && !array.data_type().is_integer() => {
            return Err("it may have fractions".into());
        }
        (Kind::Text, Kind::Text) if notation.has_missing_names => {
            let text = cast(array, &DataType::Utf8)?;
            let names =
                text.as_string::<i32>().iter().map(|cell| cell.filter(|cell| !notation.is_missing(cell)));
            return Ok(cast(&names.collect::<arrow_array::StringArray>(), wanted)?);
        }
        (Kind::Text, kind @ (Kind::Boolean | Kind::Number | Kind::Time)) => {
            let value = |cell: Option<&str>| {
                cell.map_or(Ok(f64::NAN), |cell| notation.value(cell, Quantity::of(kind)))
            };
            cast(array, &DataType::Utf8)?.as_string::<i32>().iter().map(value).collect::<Result<_, _>>()?
        }
        (Kind::Time, _) if matches!(wanted, DataType::Duration(TimeUnit::Microsecond)) => {
            values::widen(array)?
        }
        (Kind::Number | Kind::Time, Kind::Text) => {
            return Ok(cast(&values::as_text(array, (Kind::Text, notation))?, wanted)?);
        }
        _ => return Ok(cast(array, wanted)?),
    };
    let present = numbers.into_iter().map(|number| Some(number).filter(|number| !number.is_nan()));
    let plain: ArrayRef = match Kind::of(wanted) {
        Kind::Time => {
            let micros = Int64Array::from_iter(present.map(|seconds| Some((seconds? * 1e6).round() as i64)));
            match Clock::of(wanted) {
                Clock::Instant => cast(&micros, &DataType::Timestamp(TimeUnit::Microsecond, None))?,
                Clock::Span => cast(&micros, &DataType::Duration(TimeUnit::Microsecond))?,
            }
        }
        _ => Arc::new(Float64Array::from_iter(present)),
    };
    Ok(cast(&plain, wanted)?)
}
