//! Sources, which say where a job's rows come from. Nothing is read until a job opens its source.

use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow_schema::{ArrowError, SchemaRef};

use super::archive::Snapshot;
use super::files::data_file::DataFile;
use super::files::identity::FileId;
use super::files::listing::Listing;
use super::files::pipe::{ByteStream, PipeOpener};
use super::partitions::Partitions;
use super::{SparseMatrix, TextOptions, TextRecord};
use crate::Filter;
use crate::base::option_names::WHERE;
use crate::params::options::JobOptions;
use crate::runtime::StopSignal;
use crate::{Error, Result};

/// What messages call a stream of record batches.
pub(super) const BATCHES: &str = "the record batches";

/// Explains an error that a caller's stream has returned.
pub(super) fn stream_failed(cause: ArrowError) -> Error {
    error!(Data, "the stream of record batches failed: {cause}")
}

/// Rows to train on or to score: files, or a stream of record batches.
///
/// Files may be read several times, and it is an error if they change meanwhile. A stream is read once. Paths and
/// record batches implement `Into<Source>`, so a job accepts them directly.
///
/// ```
/// use arrowwood::{Describer, Source};
/// use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
///
/// let rows = |source| Describer::new().run(source).map(|found| found.rows);
/// let reader = ParquetRecordBatchReaderBuilder::try_new(std::fs::File::open("examples/weather.parquet")?)?.build()?;
/// assert_eq!(rows(Source::stream(reader))?, rows(Source::files(["examples/weath*.parquet"]))?);
/// assert_eq!(rows(Source::pipe("x,y\n1,2\n".as_bytes()))?, 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Source {
    pub(super) origin: Origin,
    pub(super) options: TextOptions,
}

/// Returns a stream's next batch, or `None` at its end. While it waits, it must watch the signal that stops the job.
pub(crate) type NextBatch = Box<dyn FnMut(&StopSignal) -> Result<Option<RecordBatch>> + Send>;

/// How much of a query's result must be the same on each run.
#[cfg(feature = "datafusion")]
#[derive(Clone, Copy)]
pub(crate) enum Repeatable {
    /// The query runs as it is written.
    Nothing,
    /// The query must give the same rows, in any order.
    Rows,
    /// The query must give the same rows in the same order. The string names the setting that makes the order matter.
    RowsInOrder(&'static str),
}

/// Plans and starts a query, once its job is known.
#[cfg(feature = "datafusion")]
type StartQuery = Box<dyn FnOnce(&crate::runtime::Context, Repeatable) -> Result<NextBatch> + Send>;

/// The sorts of source. A new sort needs a variant here, and an arm in `InputBuilder::add_origin` that turns it into
/// parts.
pub(super) enum Origin {
    /// Files, folders, patterns and addresses that have not been listed yet.
    Paths {
        paths: Vec<PathBuf>,
        /// The number of leading components of each path that the user spelt out, or `None` for all of them. A
        /// `key=value` folder among those is not a feature by default if all the files share it.
        given_components: Option<usize>,
    },
    /// Files that have been listed.
    Listed(Listing),
    /// Some of the segments in a snapshot of a dataset, by their indices. There is at least one.
    Segments(Arc<Snapshot>, Range<usize>),
    /// One file whose format is already known.
    File(Arc<DataFile>),
    /// Bytes that can be read only once.
    Pipe {
        name: String,
        opener: PipeOpener,
        /// The file that standard input is redirected from, which the job must not overwrite.
        redirected_from: Option<FileId>,
    },
    Stream {
        name: &'static str,
        schema: SchemaRef,
        next_batch: NextBatch,
        partitions: Partitions,
    },
    #[cfg(feature = "datafusion")]
    Query {
        schema: SchemaRef,
        start: StartQuery,
        repeatable: Repeatable,
    },
    Matrix(Arc<SparseMatrix>),
}

impl Source {
    pub(super) fn new(origin: Origin) -> Self {
        Self { origin, options: TextOptions::new() }
    }

    /// Reads files, folders and glob patterns, in Parquet, Arrow IPC, CSV, TSV, JSON or LibSVM. A path
    /// may also be an address in a bucket or on the web. The folder of a dataset or of a table stands for its rows, and `-` by
    /// itself stands for standard input.
    pub fn files(paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self::new(Origin::Paths {
            paths: paths.into_iter().map(Into::into).collect(),
            given_components: None,
        })
    }

    /// Reads a stream once. Its batches may be of any size.
    pub fn stream(mut reader: impl RecordBatchReader + Send + 'static) -> Self {
        Self::from_fn(BATCHES, reader.schema(), move |_| reader.next().transpose().map_err(stream_failed))
    }

    /// A stream whose batches come from `next_batch`, which behaves as a [`NextBatch`]. Messages call it `name`.
    pub(crate) fn from_fn(
        name: &'static str,
        schema: SchemaRef,
        next_batch: impl FnMut(&StopSignal) -> Result<Option<RecordBatch>> + Send + 'static,
    ) -> Self {
        Self::new(Origin::Stream {
            name,
            schema,
            next_batch: Box::new(next_batch),
            partitions: Partitions::default(),
        })
    }

    /// The result of a query, which is not planned until the job opens it.
    #[cfg(feature = "datafusion")]
    pub(crate) fn query(schema: SchemaRef, start: StartQuery) -> Self {
        Self::new(Origin::Query { schema, start, repeatable: Repeatable::Nothing })
    }

    /// Makes a query give the same rows on each run. If `needs_order` names a setting, they must also be in the same
    /// order.
    #[cfg(feature = "datafusion")]
    pub(crate) fn repeatable(mut self, needs_order: Option<&'static str>) -> Self {
        if let Origin::Query { repeatable, .. } = &mut self.origin {
            *repeatable = needs_order.map_or(Repeatable::Rows, Repeatable::RowsInOrder);
        }
        self
    }

    /// Reads bytes once, on a thread of their own, in any of the formats of [`Self::files`]. Prediction scores an Arrow
    /// stream, CSV or JSON Lines as it arrives.
    pub fn pipe(bytes: impl Read + Send + 'static) -> Self {
        let opener: PipeOpener = Box::new(|| Ok(Box::new(bytes)));
        Self::new(Origin::Pipe { name: "the pipe".into(), opener, redirected_from: None })
    }

    /// A file that was found in `folder`, so that the `key=value` folders between the two are features.
    #[cfg(feature = "cli")]
    pub(crate) fn within(folder: &Path, file: &Path) -> Self {
        Self::new(Origin::Paths { paths: vec![file.into()], given_components: Some(folder.iter().count()) })
    }

    /// The segments with these `indices` in a snapshot of a dataset.
    pub(crate) fn segments(snapshot: &Arc<Snapshot>, indices: Range<usize>) -> Self {
        Self::new(Origin::Segments(snapshot.clone(), indices))
    }

    /// Whether `path` stands for standard input or is a named pipe.
    pub(crate) fn is_pipe(path: &Path) -> bool {
        is_stdin(path) || path.metadata().is_ok_and(|metadata| metadata.file_type().is_fifo())
    }

    /// Turns a source whose path is a pipe into an [`Origin::Pipe`]. Any other source is returned as it is.
    pub(super) fn resolve_pipes(self) -> Result<Self> {
        let Origin::Paths { paths, .. } = &self.origin else { return Ok(self) };
        let Some(path) = paths.iter().find(|path| Self::is_pipe(path)).cloned() else { return Ok(self) };
        if paths.len() > 1 {
            bail!(
                Usage,
                "the pipe {} must be the only data; send all the rows through it, or save it to a file",
                path.display()
            );
        }
        let origin = if is_stdin(&path) {
            let opener: PipeOpener = Box::new(|| Ok(Box::new(std::io::stdin())));
            Origin::Pipe { name: "standard input".into(), opener, redirected_from: FileId::of_stdin() }
        } else {
            let name = path.display().to_string();
            let opener: PipeOpener = Box::new(|| Ok(Box::new(std::fs::File::open(path)?) as ByteStream));
            Origin::Pipe { name, opener, redirected_from: None }
        };
        Ok(Self { origin, ..self })
    }

    /// Names the weight column. In a row of text whose weight is zero, the other cells are not read.
    pub(crate) fn weighted_by(mut self, weight: Option<String>) -> Self {
        self.options.weight_column = weight;
        self
    }

    /// Says that the job will set bad records aside, so that one is no reason to refuse the source.
    pub(crate) fn rejecting_records(mut self, rejects_records: bool) -> Self {
        self.options.rejects_records = rejects_records;
        self
    }

    /// Makes the record of a model or a dataset stand in for the options that have not been given.
    pub(crate) fn following(mut self, record: &TextRecord) -> Self {
        self.options.follow(record);
        self
    }

    /// Says how the source's text is written.
    pub fn text_options(mut self, options: TextOptions) -> Self {
        let TextOptions { share, filter, table_version, is_version_pinned, .. } = self.options;
        self.options = TextOptions { share, filter, table_version, is_version_pinned, ..options };
        self
    }

    /// Reads only the rows that `filter` chooses, and that any earlier one does. Partitions, files and row groups that have
    /// none are not read, where their values or statistics show that.
    pub fn filter(mut self, filter: Filter) -> Self {
        self.options.filter =
            Some(self.options.filter.map_or_else(|| filter.clone(), |earlier| earlier.and(&filter)));
        self
    }

    pub(crate) fn is_filtered(&self) -> bool {
        self.options.row_filter().is_some()
    }

    /// Leaves unread the Parquet that has no row that `filter` chooses. Of the rest, every row is read.
    #[cfg(feature = "datafusion")]
    pub(crate) fn pruned_by(self, filter: Filter) -> Self {
        let mut source = self.filter(filter);
        source.options.filter.iter_mut().for_each(|filter| filter.only_prunes = true);
        source
    }

    /// Reads this version of a Delta table. Of an Iceberg table, reads the snapshot with this id or sequence number.
    pub fn table_version(mut self, version: u64) -> Self {
        self.options.table_version = Some(version);
        self
    }

    /// Goes on reading the version of a table that was the latest when the caller first opened it.
    #[cfg(feature = "datafusion")]
    pub(crate) fn pinned_at(mut self, version: u64) -> Self {
        self.options.is_version_pinned = true;
        self.table_version(version)
    }

    /// Says that no rows will be read, so that a table's log need not be replayed.
    #[cfg(feature = "datafusion")]
    pub(crate) fn for_schema(mut self) -> Self {
        self.options.skips_table_files =
            matches!(&self.origin, Origin::Paths { paths, .. } if paths.len() == 1);
        self
    }

    /// The paths on disk of the files that the source now stands for, and then any addresses.
    #[cfg(feature = "datafusion")]
    pub(crate) fn input_paths(&self, context: &crate::runtime::Context) -> Result<Vec<PathBuf>> {
        let Origin::Paths { paths, .. } = &self.origin else { return Ok(Vec::new()) };
        super::files::listing::input_paths(context, paths, &self.options)
    }

    /// Applies the options that choose rows, from those that a front end has read.
    #[doc(hidden)]
    pub fn chosen_by(mut self, options: &JobOptions) -> Result<Self> {
        self.options.table_version = options.table_version;
        let filter = options.filter.as_deref().map(str::parse).transpose();
        Ok(filter
            .map_err(|error: Error| error.at(format!("`{WHERE}`")))?
            .into_iter()
            .fold(self, Self::filter))
    }
}

fn is_stdin(path: &Path) -> bool {
    path == Path::new("-") || path == Path::new("/dev/stdin")
}

impl From<RecordBatch> for Source {
    fn from(batch: RecordBatch) -> Self {
        let schema = batch.schema();
        Self::stream(RecordBatchIterator::new([Ok(batch)], schema))
    }
}

macro_rules! from_path {
    ($($type:ty),*) => {$(
        impl From<$type> for Source {
            fn from(path: $type) -> Self {
                Self::files([path])
            }
        }
    )*};
}
from_path!(&str, String, &Path, PathBuf, &PathBuf);

impl std::fmt::Debug for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.origin {
            Origin::Paths { paths, .. } => {
                let shown =
                    paths.iter().map(|path| super::files::secrets::public_address(&path.to_string_lossy()));
                f.debug_tuple("Source").field(&shown.collect::<Vec<_>>()).finish()
            }
            _ => f.write_str("Source(stream)"),
        }
    }
}
