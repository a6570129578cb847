//! Ingest stage: files or a stream in, record batches of `f32` out.
//!
//! ```text
//!  Source ─► Input ─► morsels ═► decode, Encoder ═► record batches ─► spool ─► RawTable
//!            └ source thread ┘   └─ worker pool ─┘  └──────── calling thread ────────┘
//! ```
//!
//! A [`Source`] is opened as an [`Input`], which knows its columns and cuts its rows into [`Morsel`]s. An [`Encoder`]
//! turns each morsel into a record batch with one `Float32` column for each [`ColumnSpec`]. A missing value is NaN, and
//! a category is its id in a [`Dictionary`]. Prediction scores those batches as they come. Training makes several
//! passes, so it spools them into a [`RawTable`].
//!
//! Each double arrow is a bounded crossbeam channel of a [`Pipeline`](crate::runtime::pipeline::Pipeline), so a slow
//! consumer holds back the source. [`RawTable::read`] sets it up. Two formats take a shorter way through the same
//! channels. A morsel of Parquet passes as a range of rows, and each later pass decodes the columns that it needs.
//! Sparse rows pass as a list of their entries, since a batch would need an array for each of perhaps millions of
//! features.
//!
//! # Ordering
//!
//! Morsels are decoded in parallel, but reach the consumer in the order of the source. Where the rows are cut depends
//! on the budget and the threads, and the encoded values do not. The one exception is the id of a category, which
//! depends on the thread that meets it first. Ids are replaced by ranks before they reach a page.
//!
//! # Failure and cancellation
//!
//! A value that cannot be read is an error that names its file, its row or line, and its column. An error, a panic or a
//! cancellation stops every thread, and the call returns the first error in row order once they all have stopped.
//! Cancellation is checked between files, between morsels, and while a channel or a pipe is awaited. Dropping an input
//! or a table returns its memory and deletes its spill files.
//!
//! # Memory
//!
//! | What is reserved | For how long | Its size is stated by |
//! |---|---|---|
//! | The lists of files and columns, and parsed Parquet footers | Until the rows are no longer read | [`InputFootprint`] |
//! | The reader's buffers, and each morsel in flight | One pass | [`ReadCost`] |
//! | The spool's buffer, and the buffers of each scan | One pass | [`TableSizes`] |
//! | Categories, as they are met | As long as the dictionary lives | [`Dictionary::size`] |
//!
//! Spooled rows take 4 bytes for each value, or 12 for each entry of sparse rows. They live in the page store, which
//! spills them to disk when the budget is full.

pub(crate) mod archive;
mod channel;
pub(crate) mod columns;
mod dictionary;
mod divide;
mod encode;
pub(crate) mod files;
mod filter;
pub(crate) mod formats;
#[cfg(feature = "datafusion")]
mod groups;
mod input;
mod matrix;
pub(crate) mod memory;
mod morsel;
mod partitions;
mod precision;
mod source;
mod table;
mod text;

pub use channel::BatchWriter;
pub(crate) use dictionary::{CategoryLookup, Dictionary, DictionaryLimit, FrozenDictionary, number_in_mark};
pub(crate) use encode::{
    ColumnSpec, Encoder, ID_PARTS, PresentEncoder, Quantity, Transform, ValueObserver, float_column,
    unseen_warning,
};
pub(crate) use files::identity::FileVersion;
pub use filter::Filter;
pub(crate) use input::{
    Column, ColumnStatus, Input, InputFootprint, InputSampler, Kind, LiveRows, PendingAppend, Piece,
    ReadCost, ReadOrder, ScanDepth, SegmentRun,
};
pub use matrix::SparseMatrix;
pub(crate) use morsel::{BadRecord, Conversions, LoadedMorsel, Morsel, RejectLog};
pub(crate) use precision::PrecisionCheck;
pub use source::Source;
pub(crate) use table::{
    ColumnSlice, Holdout, HoldoutKey, MAX_BALANCED_GROUPS, RawTable, TableSizes, TableView, TimeCut,
    group_id, time_key,
};
pub(crate) use text::notation::{
    Notation, could_be_value, first_time, is_number, parse_float, without_zero_fraction,
};
pub use text::options::{DateOrder, DecimalMark, TextOptions};
pub(crate) use text::record::TextRecord;
pub(crate) use text::rows::other_forms;
pub(crate) use text::streamed_keys::{ExpectedKeys, StreamedKeys};
#[cfg(feature = "datafusion")]
pub(crate) use {
    columns::lists::ListLengths,
    files::identity::{FileId, check_replaceable},
    groups::{GroupKey, rows_by_key},
    input::{ColumnHint, FileFilter, Nesting, TypedSchema},
    source::{NextBatch, Repeatable},
};
