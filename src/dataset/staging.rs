//! Staging a segment: writing an appended file's rows, reading them back, and sketching them.
//!
//! Staging is the slow part of an append, and runs without the manifest lock.

use std::fs::File;
use std::io;

use arrowwood_spill::Tier;
use tempfile::TempPath;

use super::writer;
use crate::base::atomic::rename;
use crate::base::clock::Clock;
use crate::base::error::{as_shell_argument, quoted};
use crate::base::option_names::CATEGORICAL;
use crate::ingest::archive::{Archive, Manifest, SUMMARY, Segment, Snapshot, checksum_of};
use crate::ingest::{
    ColumnSpec, Encoder, Input, Kind, PendingAppend, Quantity, RawTable, ReadOrder, ScanDepth, TextRecord,
};
use crate::runtime::Context;
use crate::stages::sketch;
use crate::{Error, Result};

/// The manifest's kind for a column that the user has exempted from checks.
const ANYTHING: &str = "anything";
const TEXT: &str = "text";

/// A segment whose files are durable but still have temporary names. Dropping it deletes the files.
pub(super) struct StagedFiles {
    /// The manifest's entry.
    pub segment: Segment,
    /// The files, in the order of [`Archive::files_of`].
    pub files: Vec<TempPath>,
}

impl StagedFiles {
    /// Gives the files the names that the entry now says, and returns the entry.
    pub fn rename(self, archive: &Archive) -> Result<Segment> {
        self.files
            .into_iter()
            .zip(archive.files_of(&self.segment))
            .try_for_each(|(file, path)| rename(file, &path))?;
        Ok(self.segment)
    }
}

/// An appended file or stream that has been staged. Its entry is still without its number and its time.
pub(super) struct StagedSegment {
    pub stored: StagedFiles,
    columns: Vec<StagedColumn>,
    /// How its text was read.
    text: TextRecord,
}

struct StagedColumn {
    name: String,
    /// The column's entry in [`Manifest::kinds`].
    kind: &'static str,
    /// Whether the kind was inferred from cells of text, as opposed to declared by a schema.
    is_inferred: bool,
}

impl StagedSegment {
    /// Stages one file or stream for a dataset that will be as `manifest` says. Returns `None` if it has no rows.
    pub fn write(
        stager: Stager<'_>,
        manifest: &Manifest,
        arrival: PendingAppend,
        unchecked: &[String],
    ) -> Result<Option<Self>> {
        let context = stager.context;
        let mut input = Input::open(context, arrival.source, ReadOrder::Given)?;
        input.follow(&manifest.text, manifest.kinds.keys().map(String::as_str));
        input.infer_schema(context)?;
        let columns = classify_columns(context, &input, manifest, unchecked)?;
        let unchecked: Vec<String> = columns
            .iter()
            .filter(|column| column.kind == ANYTHING)
            .map(|column| column.name.clone())
            .collect();

        let source = input.name.to_string();
        let (format, folders) = input.segment_format();
        let options = input.segment_options();
        // The categories in one small file may all happen to look like numbers, and must keep their spelling.
        let categorical = manifest.kinds.iter().filter(|(_, kind)| *kind == TEXT).map(|(name, _)| name);
        let spelt = Vec::from_iter(unchecked.iter().chain(categorical).cloned());
        let (data_file, text) = stager
            .write(format, |out| input.write_segment(context, &spelt, out, &|cause| stager.failed(cause)))?;
        let text = manifest.text.clone().updated_by(text);

        let open =
            || Input::open_staged_segment(context, &data_file, &source, folders.clone(), options.clone());
        let (summary_file, (rows, layout)) = stager.summarize(open()?, &unchecked)?;
        if rows == 0 {
            return Ok(None);
        }
        let times =
            manifest.time_column.as_ref().map(|name| open()?.time_range(context, name)).transpose()?;
        let segment = Segment {
            format: format.into(),
            rows,
            checksum: checksum_of(context, &data_file)?,
            source: arrival.range.map_or_else(|| source.clone(), |range| format!("{source}, {range}")),
            content: arrival.content_hash,
            folders,
            layout,
            times,
            ..Segment::default()
        };
        Ok(Some(Self {
            stored: StagedFiles { segment, files: vec![data_file, summary_file] },
            columns,
            text,
        }))
    }

    /// Records the segment's columns and how its text was read. If they contradict the manifest, that stays as it was.
    pub fn add_columns_to(&self, manifest: &mut Manifest) -> Result<()> {
        let Self { stored: StagedFiles { segment, .. }, columns, text } = self;
        let is_libsvm = |segment: &Segment| segment.format.starts_with("svm");
        if manifest.segments.last().is_some_and(|last| is_libsvm(last) != is_libsvm(segment)) {
            bail!(Data, "only one of {} and the dataset is LibSVM; append files of one kind", segment.source);
        }
        let mut new_kinds = Vec::new();
        for &StagedColumn { ref name, kind, is_inferred } in columns {
            // Another process may have appended this column since the segment was staged.
            if manifest.kinds.get(name).is_some_and(|old| old == kind) {
                manifest
                    .text
                    .check_unit(name, text.notation(name))
                    .map_err(|error| error.at(&segment.source))?;
            }
            match manifest.kinds.get(name).map(String::as_str) {
                // The categories in one small text file may all happen to look like numbers.
                Some(TEXT) if is_inferred && kind != ANYTHING => {}
                Some(ANYTHING) => {}
                Some(old) if old != kind && kind != ANYTHING => bail!(
                    Data,
                    "{}: column {} holds {kind}, but in the dataset {old}; correct the file, or if training will read it as names give `{}`",
                    segment.source,
                    quoted(name),
                    CATEGORICAL.with(as_shell_argument([name.as_str()].into_iter()))
                ),
                _ => new_kinds.push((name.clone(), kind.into())),
            }
        }
        manifest.kinds.extend(new_kinds);
        manifest.text = std::mem::take(&mut manifest.text).updated_by(text.clone());
        Ok(())
    }
}

/// Writes temporary files in a dataset's folder.
#[derive(Clone, Copy)]
pub(super) struct Stager<'a> {
    pub context: &'a Context,
    pub snapshot: &'a Snapshot,
}

impl Stager<'_> {
    pub fn failed(self, cause: io::Error) -> Error {
        Error::io("write in", &self.snapshot.archive.folder, cause).and("nothing has been added")
    }

    /// Makes a durable file with this `extension`, and also returns what `write` does.
    pub fn write<T>(
        self,
        extension: &str,
        write: impl FnOnce(&mut File) -> Result<T>,
    ) -> Result<(TempPath, T)> {
        let mut file = writer::temporary_file(self.snapshot, extension)?;
        let result = write(file.as_file_mut())?;
        file.as_file().sync_all().map_err(|cause| self.failed(cause))?;
        Ok((file.into_temp_path(), result))
    }

    /// Makes the summary of a `stored` segment, and also returns its number of rows and its layout.
    pub fn summarize(self, stored: Input, unchecked: &[String]) -> Result<(TempPath, (u64, Option<String>))> {
        let layout = stored.segment_layout()?;
        self.write(SUMMARY, |out| {
            Ok((write_summary(self.context, stored, unchecked, out, |cause| self.failed(cause))?, layout))
        })
    }
}

/// The columns that may hold anything.
pub(super) fn unchecked_columns(manifest: &Manifest) -> Vec<String> {
    manifest.kinds.iter().filter(|(_, kind)| *kind == ANYTHING).map(|(name, _)| name.clone()).collect()
}

/// Decides what each readable column holds. Refuses a stray word among numbers, unless the column is exempt from checks,
/// either because `unchecked` names it or because an earlier append did.
fn classify_columns(
    context: &Context,
    input: &Input,
    manifest: &Manifest,
    unchecked: &[String],
) -> Result<Vec<StagedColumn>> {
    let unchecked: Vec<String> = unchecked.iter().flat_map(|name| input.schema.expand(name)).collect();
    let mut columns = Vec::new();
    for column in input.schema.leaves().filter(|column| column.unsupported_reason().is_none()) {
        let name = column.name();
        let is_unchecked = unchecked.iter().any(|other| other == name)
            || manifest.kinds.get(name).is_some_and(|kind| kind == ANYTHING);
        let kind = column.kind(is_unchecked)?;
        if !is_unchecked && let Some(remark) = column.remark(kind == Kind::Text) {
            context.note(&remark);
        }
        if let Some(kind) = manifest_kind(kind, column.clock()) {
            columns.push(StagedColumn {
                name: name.to_owned(),
                kind: if is_unchecked { ANYTHING } else { kind },
                is_inferred: column.is_from_text(),
            });
        }
    }
    Ok(columns)
}

/// The manifest's word for a kind of column. A column without values has no kind yet.
fn manifest_kind(kind: Kind, clock: Option<Clock>) -> Option<&'static str> {
    match kind {
        Kind::Boolean => Some("booleans"),
        Kind::Number => Some("numbers"),
        Kind::Time if clock == Some(Clock::Span) => Some("durations"),
        Kind::Time => Some("times"),
        Kind::Text => Some(TEXT),
        Kind::Null | Kind::Unsupported => None,
    }
}

/// Sketches a stored segment's columns into `out`, and returns the number of rows.
///
/// Every value that training could use is read, so a damaged file is refused here and never enters the dataset.
fn write_summary(
    context: &Context,
    mut input: Input,
    unchecked: &[String],
    out: impl io::Write,
    write_error: impl Fn(io::Error) -> Error,
) -> Result<u64> {
    input.measure_lists(context, ScanDepth::All)?;
    input.count_sparse_values(context)?;
    input.infer_schema(context)?;
    let mut specs = Vec::new();
    let mut unreadable = Vec::new();
    for column in input.schema.leaves() {
        let name = column.name();
        let spec = ColumnSpec::new(name);
        match input.usable_column("feature", name).and_then(|column| column.kind(false)) {
            // Categories are sketched by their hashes, which mean the same in every segment.
            Ok(kind) if kind == Kind::Text || unchecked.iter().any(|other| other == name) => {
                specs.push(ColumnSpec { id_part: Some(0), ..spec })
            }
            Ok(_) => specs.push(ColumnSpec { quantity: Quantity::Any, ..spec }),
            Err(_) => unreadable.push(name.to_owned()),
        }
    }
    let rows = input.rows;
    let table = if specs.is_empty() || rows == 0 {
        None
    } else {
        Some(RawTable::read(context, input, Encoder::new(specs), None)?)
    };
    sketch::stored::write(
        context,
        table.as_ref().map(|table| table.view(None)),
        unreadable,
        out,
        write_error,
    )?;
    // Space in a slab is never used twice, so many small commits would fill one with rows that are long gone.
    context.store.release_unused(Tier::Raw);
    Ok(rows)
}
