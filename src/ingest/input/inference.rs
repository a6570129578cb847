//! Scanning text once before the job reads it, so that a column's kind and a cell's meaning follow from all the rows.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use super::memory::Reserver;
use super::parts::{PartList, items_or_error};
use super::remarks::SkippedLines;
use super::schema::MergedSchema;
use super::{Column, Kind};
use crate::Result;
use crate::base::error::quoted;
use crate::base::option_names::SKIP_FOOTER;
use crate::ingest::files::data_file::{DataFile, Format};
use crate::ingest::text::chunks::TextChunks;
use crate::ingest::text::inference::{CellCounts, ChunkCounts, Totals, TotalsRow};
use crate::ingest::text::text_file::TextFile;
use crate::runtime::Context;
use crate::runtime::pipeline::{Footprint, Pipeline};

/// Each chunk in flight has memory for counting this many columns. The counter reserves for further JSON keys itself.
const PRERESERVED_COLUMNS: usize = 512;
/// The number of copies of a JSON key that exist while a file is scanned.
const KEY_COPIES: usize = 3;

/// What has been learnt about the text files of an input, apart from the counts that each column keeps.
#[derive(Default)]
pub(super) struct TextInference {
    /// Whether the delimited files have been scanned, and the columns given their kinds.
    has_scanned: bool,
    /// The delimiters of the delimited files that have rows.
    pub delimiters: BTreeSet<u8>,
    pub skipped: SkippedLines,
}

/// The result of scanning a JSON Lines file.
#[derive(Default)]
pub(super) struct JsonKeys {
    /// The keys, in the order in which they first appear.
    pub names: Vec<String>,
    /// The counts of each key's values.
    pub cell_counts: Vec<CellCounts>,
    pub rows: u64,
}

impl TextInference {
    pub fn has_scanned(&self) -> bool {
        self.has_scanned
    }

    /// Records the delimiter of a file that has rows. JSON Lines has none.
    pub fn note_delimiter(&mut self, text: &TextFile) {
        self.delimiters.extend(text.dialect.map(|dialect| dialect.delimiter));
    }

    /// Scans a JSON Lines file for its keys.
    pub fn scan_json_keys(
        &mut self,
        reserver: &Reserver<'_>,
        footprint: Footprint,
        file: &Arc<DataFile>,
    ) -> Result<JsonKeys> {
        let mut keys = JsonKeys::default();
        let mut positions = HashMap::default();
        let mut memory = reserver.context.store.budget().empty_reservation();
        let rows = self.scan(reserver.context, footprint, vec![file.clone()], |chunk| {
            for (name, mut counts) in chunk.columns {
                // JSON always has a decimal point, which is no evidence about the other files.
                counts.evidence.marks = Default::default();
                counts.evidence.has_ambiguous_point = false;
                // It has null for a missing value, so its words are names.
                counts.missing_spellings = Default::default();
                let position = *positions.entry(name.clone()).or_insert(keys.names.len());
                if position == keys.names.len() {
                    let more = reserver
                        .temporary("the list of keys", ChunkCounts::COLUMN_BYTES + KEY_COPIES * name.len())
                        .map_err(|error| {
                            error.at(format_args!("{}, key {}", file.path.display(), quoted(&name)))
                        })?;
                    memory.absorb(more);
                    keys.names.push(name);
                    keys.cell_counts.push(CellCounts::default());
                }
                keys.cell_counts[position].merge(counts);
            }
            Ok(())
        })?;
        Ok(JsonKeys { rows, ..keys })
    }

    /// Scans the delimited files, and gives a kind to every column that has cells of text. Returns the number of rows
    /// scanned. A second call does nothing.
    pub fn infer_kinds(
        &mut self,
        context: &Context,
        footprint: Footprint,
        parts: &PartList,
        schema: &mut MergedSchema,
    ) -> Result<u64> {
        if self.has_scanned {
            return Ok(0);
        }
        self.has_scanned = true;
        // JSON Lines was scanned when it was opened, and streamed text cannot be read twice.
        let files: Vec<_> = parts
            .files()
            .filter(|file| file.format == Format::Delimited && !file.is_streaming())
            .cloned()
            .collect();
        let mut rows = 0;
        if !files.is_empty() {
            rows = self.scan(context, footprint, files, |chunk| {
                let place = chunk.text.file.path.display().to_string().into();
                for (name, counts) in chunk.columns {
                    if let Some(column) = schema.get_mut(&name) {
                        column.merge_cell_counts(counts, &place);
                    }
                }
                Ok(())
            })?;
        }
        // Some programs write every value of JSON as a string. Their quotes then say nothing about whole numbers either.
        let counts = || schema.columns().iter().filter_map(Column::cell_counts);
        let quotes_every_number = counts().all(CellCounts::has_only_quoted_numbers)
            && counts().any(|counts| counts.kind() == Kind::Number);
        for column in schema.columns_mut() {
            if let Some(text) = &mut column.text {
                if quotes_every_number {
                    text.counts.ignore_quotes();
                }
                let (kind, place) = (text.counts.kind(), text.place.clone());
                column.merge_kind(kind, &place);
                column.keep_folders_apart();
            }
        }
        Ok(rows)
    }

    /// Counts the cells of each chunk of `files` in parallel, and gives `each` the counts in order. Returns the number
    /// of rows. `footprint` is the memory for reading text.
    fn scan(
        &mut self,
        context: &Context,
        mut footprint: Footprint,
        files: Vec<Arc<DataFile>>,
        mut each: impl FnMut(ChunkCounts) -> Result<()>,
    ) -> Result<u64> {
        let store = &context.store;
        footprint.per_item += PRERESERVED_COLUMNS * ChunkCounts::COLUMN_BYTES;
        let chunks = files.into_iter().flat_map(|file| items_or_error(TextChunks::open(file, store)));
        let mut rows = 0;
        // The file that is being scanned, and what its rows so far show about totals.
        let mut current: Option<(Arc<TextFile>, Totals)> = None;
        let collect = |mut counts: ChunkCounts| {
            rows += counts.rows;
            self.skipped.note_chunk(&mut counts);
            current.take_if(|(text, _)| !Arc::ptr_eq(text, &counts.text)).map_or(Ok(()), refuse_totals)?;
            let (_, totals) = current.get_or_insert_with(|| (counts.text.clone(), Totals::default()));
            totals.merge(std::mem::take(&mut counts.totals));
            each(counts)
        };
        Pipeline::new(context, "scanning", footprint)?.run(
            chunks,
            |chunk| ChunkCounts::of(&chunk, store),
            collect,
        )?;
        current.map_or(Ok(()), refuse_totals)?;
        Ok(rows)
    }
}

/// Refuses a delimited file that has a row of totals. Prediction scores such a row like any other, which harms no other.
fn refuse_totals((text, totals): (Arc<TextFile>, Totals)) -> Result<()> {
    let options = &text.file.options;
    let is_checked = text.dialect.is_some() && !options.is_for_prediction && options.skip_footer != Some(0)
        // The filter may leave out the row of totals.
        && options.row_filter().is_none_or(|filter| filter.cells().is_some());
    let Some(TotalsRow { line, is_last, column }) = totals.find().filter(|_| is_checked) else {
        return Ok(());
    };
    let sign = column.map_or("is marked as totals".into(), |column| {
        format!("has the sum of the others in column {}", quoted(&text.column_names[column]))
    });
    let (row, remedy) = if is_last {
        (
            "last row",
            format!("leave it out with `{}`", SKIP_FOOTER.with(options.skip_footer.unwrap_or(0) + 1)),
        )
    } else {
        ("row", "delete it".into())
    };
    let place = text.describe_line(line);
    bail!(
        Data,
        "{place}: the {row} {sign}; {remedy}, or if it is data confirm it with `{}`",
        SKIP_FOOTER.with(0)
    )
}
