//! Writing the one file or stream of an input as a segment.

use std::borrow::Cow;
use std::io::{self, Read, Write};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, StringArray};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{ArrowError, DataType, Field, Schema, SchemaRef};
use arrow_select::filter::filter_record_batch;

use super::stream::CoalescingWriter;
use super::{BUFFER_BYTES, CELL_COUNTS_KEY, is_copied_whole, stays_json};
use crate::base::MIB;
use crate::base::clock::Clock;
use crate::base::error::{internal, quoted};
use crate::base::option_names::{FIRST_INDEX, LABELS, SKIP_FOOTER, SKIP_LINES};
use crate::ingest::columns::{nested, time};
use crate::ingest::files::data_file::{DataFile, Format};
use crate::ingest::input::parts::Part;
use crate::ingest::input::schema::MergedSchema;
use crate::ingest::input::{Column, ColumnStatus, Input, Kind};
use crate::ingest::morsel::{Morsel, MorselData, record_batch};
use crate::ingest::{ColumnSpec, LoadedMorsel, Notation, Quantity, TextOptions, TextRecord};
use crate::runtime::Context;
use crate::runtime::pipeline::{Footprint, Pipeline};
use crate::{Error, Result};

/// The memory for copying a file, which includes zstd's compressor.
const COPYING_BYTES: usize = 4 * MIB;
const ZSTD_LEVEL: i32 = 1;
/// The memory for batches that wait to be joined, and for compressing them.
pub(in crate::ingest) const STREAM_WRITER_BYTES: usize = 8 * MIB;
/// The memory for one morsel once it has been rewritten.
const REWRITTEN_MORSEL_BYTES: usize = 2 * MIB;
/// Morsels are given about this size, within the bounds on their rows.
const MORSEL_BYTES: usize = MIB;
const MIN_MORSEL_ROWS: usize = 16;
const MAX_MORSEL_ROWS: usize = 65_536;

/// Writes an input as a segment, in the form that suits its format.
pub(in crate::ingest::input) struct SegmentWriter<'a> {
    pub context: &'a Context,
    /// Explains a failure to write the segment's file.
    pub write_error: &'a (dyn Fn(io::Error) -> Error + Sync),
}

impl SegmentWriter<'_> {
    /// Writes `input` to `out`. Cells of the columns in `categorical` are stored as they are spelt.
    pub fn write(
        &self,
        input: Input,
        categorical: &[String],
        mut out: impl Write + Send,
    ) -> Result<TextRecord> {
        match input.parts.first() {
            Part::Parquet(parquet) if is_copied_whole(&input) => {
                self.copy(&parquet.file, &mut parquet.file.buffered()?, &mut out)?
            }
            Part::Matrix(_) => {
                bail!(Usage, "a sparse matrix cannot be appended; write it as LibSVM, and append that")
            }
            Part::LibSvm(file, _) => {
                check_can_copy(&file.options)?;
                if input.is_filtered() {
                    self.compress_chosen_lines(input, out)?
                } else {
                    self.compress(file, out)?
                }
            }
            Part::Text(file) if stays_json(&input) => self.compress(file, out)?,
            _ if input.parts.first().is_text() => return self.write_arrow_stream(input, categorical, out),
            _ => drop(self.write_arrow_stream(input, categorical, out)?),
        }
        Ok(TextRecord::default())
    }

    fn compress(&self, file: &Arc<DataFile>, out: impl Write) -> Result<()> {
        let mut compressor = zstd::Encoder::new(out, ZSTD_LEVEL).map_err(self.write_error)?;
        self.copy(file, &mut file.text()?, &mut compressor)?;
        compressor.finish().map(drop).map_err(self.write_error)
    }

    /// Compresses the lines of LibSVM that a filter chooses.
    fn compress_chosen_lines(&self, input: Input, out: impl Write) -> Result<()> {
        let reading = input.costs().text_footprint();
        let footprint = Footprint { fixed: reading.fixed + COPYING_BYTES, ..reading };
        let mut compressor = zstd::Encoder::new(out, ZSTD_LEVEL).map_err(self.write_error)?;
        let chosen_text = |morsel: Morsel| {
            let MorselData::LibSvm { chunk, .. } = &morsel.data else {
                return Err(internal("a matrix was appended"));
            };
            let chosen = morsel.sparse_rows()?.lines;
            let lines = chunk.lines().filter(|(number, _)| chosen.binary_search(number).is_ok());
            Ok(Vec::from_iter(lines.flat_map(|(_, line)| [line, b"\n"])).concat())
        };
        let (morsels, _memory) =
            input.into_morsels(&self.context.store, &[], MAX_MORSEL_ROWS, MAX_MORSEL_ROWS);
        Pipeline::new(self.context, "storing", footprint)?
            .run(morsels, chosen_text, |text| compressor.write_all(&text).map_err(self.write_error))?;
        compressor.finish().map(drop).map_err(self.write_error)
    }

    /// Copies `bytes`, which come from `file`. Unlike `io::copy`, this can be cancelled and says which side failed.
    fn copy(&self, file: &DataFile, bytes: &mut dyn Read, out: &mut dyn Write) -> Result<()> {
        let _memory = self.context.store.reserve("copying", COPYING_BYTES + file.reader_bytes())?;
        let mut buffer = vec![0; BUFFER_BYTES];
        loop {
            self.context.check_cancelled()?;
            match bytes.read(&mut buffer).map_err(|cause| file.read_error(cause))? {
                0 => return file.check_unchanged(),
                count => out.write_all(&buffer[..count]).map_err(self.write_error)?,
            }
        }
    }

    fn write_arrow_stream(
        &self,
        mut input: Input,
        categorical: &[String],
        out: impl Write,
    ) -> Result<TextRecord> {
        let context = self.context;
        input.infer_schema(context)?;
        let layout = SegmentLayout::new(&input, categorical)?;
        let record = input.choose_notations(&layout.numeric_specs())?;
        input.prepare_to_read(context, &layout.numeric_specs())?;

        let names: Vec<&str> = layout.schema.fields().iter().map(|field| field.name().as_str()).collect();
        let cost = input.costs().read_cost(&names);
        let reading = cost.sequential.unwrap_or_default();
        let footprint = Footprint {
            fixed: reading.fixed + STREAM_WRITER_BYTES,
            per_item: reading.per_item.max(cost.parquet) + REWRITTEN_MORSEL_BYTES,
        };
        let max_rows =
            (MORSEL_BYTES / row_bytes(&input.schema, &names)).clamp(MIN_MORSEL_ROWS, MAX_MORSEL_ROWS);
        let (morsels, _memory) = input.into_morsels(&context.store, &names, max_rows, max_rows);

        let mut writer = CoalescingWriter::new(out, layout.schema.clone())
            .map_err(|cause| (self.write_error)(io::Error::other(cause)))?;
        let explain = |cause| match cause {
            ArrowError::IoError(_, cause) => (self.write_error)(cause),
            other => error!(Data, "the rows cannot be stored: {other}; give every batch one schema"),
        };
        Pipeline::new(context, "storing", footprint)?.run(
            morsels,
            |morsel| layout.rewrite(&morsel, &names),
            |batch| writer.push(batch).map_err(explain),
        )?;
        writer.finish().map_err(explain)?;
        Ok(record)
    }
}

/// Estimates the size of a row as its longest value, and 8 bytes for each column.
fn row_bytes(schema: &MergedSchema, names: &[&str]) -> usize {
    let longest_value = schema.select(names).map(|column| column.cost.row).max().unwrap_or(0);
    longest_value + 8 * schema.columns().len().max(1)
}

/// The columns of a segment that is an Arrow stream.
struct SegmentLayout {
    schema: SchemaRef,
    /// For each field, whether it holds numbers or times. Other fields have `None`, and keep their spelling.
    quantities: Vec<Option<Quantity>>,
}

impl SegmentLayout {
    /// A segment made from text or from a table stores flattened leaves. Any other keeps its structs and lists whole.
    fn new(input: &Input, categorical: &[String]) -> Result<Self> {
        let is_text = input.parts.first().is_text();
        // The files of a table may have different fields in one struct.
        let is_flattened = !input.tables.is_empty();
        let is_stored = |column: &&Column| match column.status {
            ColumnStatus::Hidden => false,
            ColumnStatus::Container if is_flattened => false,
            _ => is_text || is_flattened || !column.is_nested,
        };
        let mut fields = Vec::new();
        let mut quantities = Vec::new();
        for column in input.schema.first_file_columns().iter().filter(is_stored) {
            column.check_usable("appended", column.name())?;
            let is_categorical = categorical.iter().any(|name| name == column.name());
            let quantity = match column.kind(false) {
                Ok(kind @ (Kind::Number | Kind::Time)) if !is_categorical => Some(Quantity::of(kind)),
                _ => None,
            };
            quantities.push(quantity);
            let mut field = column.field.clone().with_nullable(true);
            field.metadata_mut().remove(CELL_COUNTS_KEY);
            if is_text {
                let counts = stored_counts(column, quantity.is_some(), &input.options)?;
                field.metadata_mut().insert(CELL_COUNTS_KEY, counts);
            }
            fields.push(field);
        }
        Ok(Self {
            schema: Arc::new(Schema::new_with_metadata(fields, input.schema.first_file_metadata())),
            quantities,
        })
    }

    /// The columns of numbers and times, from whose cells the input's notation is chosen.
    fn numeric_specs(&self) -> Vec<ColumnSpec> {
        let columns = self.schema.fields().iter().zip(&self.quantities);
        columns
            .filter_map(|(field, &quantity)| {
                Some(ColumnSpec { quantity: quantity?, ..ColumnSpec::new(field.name()) })
            })
            .collect()
    }

    /// Turns a morsel into the batch that is stored. Typed rows stay as they are, and text is put in plain notation.
    fn rewrite(&self, morsel: &Morsel, names: &[&str]) -> Result<RecordBatch> {
        if let MorselData::Batch { batch, file, .. } = &morsel.data
            && file.as_ref().is_none_or(|file| file.table.is_none() && file.format != Format::Parquet)
        {
            let flat = nested::flatten(batch, names.iter().copied())?;
            let Some(chosen) = morsel.chosen_rows()? else { return Ok(flat) };
            return filter_record_batch(&flat, &chosen.into()).map_err(|cause| internal(&cause.to_string()));
        }
        let loaded = morsel.load(names)?;
        if !matches!(morsel.data, MorselData::Text(_)) {
            let columns = self.schema.fields().iter().map(|field| typed_column(&loaded, field));
            return record_batch(self.schema.clone(), columns.collect::<Result<_>>()?, loaded.rows());
        }
        let columns = names.iter().zip(&self.quantities);
        let columns = columns.map(|(name, &quantity)| plain_column(&loaded, name, quantity));
        record_batch(self.schema.clone(), columns.collect::<Result<_>>()?, loaded.rows())
    }
}

/// LibSVM is stored as it is written, so an option that changes how it is read would be lost.
fn check_can_copy(options: &TextOptions) -> Result<()> {
    let changes = [
        (SKIP_LINES, options.skip_lines.is_some()),
        (SKIP_FOOTER, options.skip_footer.is_some()),
        (LABELS, options.has_labels == Some(false)),
        (FIRST_INDEX, options.index_shift() != 0),
    ];
    match changes.into_iter().find(|&(_, is_given)| is_given) {
        Some((option, _)) => {
            bail!(Usage, "`{option}` cannot be used to append LibSVM; change the file itself")
        }
        None => Ok(()),
    }
}

/// The JSON of the counts that a segment stores for a column of text.
fn stored_counts(column: &Column, is_rewritten: bool, options: &TextOptions) -> Result<String> {
    let mut counts = column.cell_counts().map(|counts| counts.as_stored(is_rewritten)).unwrap_or_default();
    // The user's markers replace words such as `NA`, so those must stay categories in any later job.
    if options.missing.is_some() {
        counts.missing_spellings.add_other();
    }
    serde_json::to_string(&counts).map_err(|cause| internal(&cause.to_string()))
}

/// A column of Parquet as one array of `field`'s type, which may be wider than the one in which it was decoded.
fn typed_column(morsel: &LoadedMorsel<'_>, field: &Field) -> Result<ArrayRef> {
    let failed = |cause| {
        error!(Data, "{}: column {} cannot be stored: {cause}", morsel.origin(), quoted(field.name()))
    };
    let options = CastOptions { safe: false, ..CastOptions::default() };
    let arrays = morsel.raw_column(field.name(), |_| Ok(()))?;
    let arrays = arrays.iter().map(|array| cast_with_options(array, field.data_type(), &options));
    let arrays = arrays.collect::<Result<Vec<_>, _>>().map_err(failed)?;
    arrow_select::concat::concat(&Vec::from_iter(arrays.iter().map(|array| &**array))).map_err(failed)
}

/// Rewrites a column of text, so that its cells mean in plain notation what they meant in their own.
fn plain_column(morsel: &LoadedMorsel<'_>, name: &str, quantity: Option<Quantity>) -> Result<ArrayRef> {
    let arrays = morsel.raw_column(name, |_| Ok(()))?;
    let Some(cells) = arrays.first().and_then(|cells| cells.as_string_opt::<i32>()) else {
        return Ok(arrow_array::new_null_array(&DataType::Utf8, morsel.rows()));
    };
    let Some(quantity) = quantity else { return Ok(arrays[0].clone()) };
    let (notation, stored) = (morsel.notation_of(name)?, Notation::of_segments());
    let rewrite = |row: usize| {
        if cells.is_null(row) {
            return Ok(None);
        }
        match plain_cell(cells.value(row), [&notation, &stored], quantity) {
            Ok(plain) => Ok(Some(plain)),
            Err(cause) => Err(morsel.bad_value(row, name, format!("column {} {cause}", quoted(name)))),
        }
    };
    Ok(Arc::new((0..morsel.rows()).map(rewrite).collect::<Result<StringArray>>()?))
}

/// Respells a number or time, unless it already has the same value in plain notation. An error is the rest of a
/// sentence that starts with the column's name.
fn plain_cell<'a>(
    cell: &'a str,
    [notation, stored]: [&Notation; 2],
    quantity: Quantity,
) -> Result<Cow<'a, str>, String> {
    let value = notation.value(cell, quantity)?;
    Ok(if value.is_nan() || stored.resolve(cell, quantity).is_ok_and(|same| same == value) {
        cell.into()
    } else if quantity == Quantity::Time {
        time::format_time(value, if notation.is_span(cell) { Clock::Span } else { Clock::Instant }).into()
    } else {
        value.to_string().into()
    })
}
