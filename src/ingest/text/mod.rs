//! What the text formats (CSV, JSON Lines and LibSVM) share.
//!
//! One thread cuts a file into [`chunks`] of whole records, and any thread then parses a chunk. CSV and JSON Lines
//! are read twice, and in each pass their parsers send the cells to a [`rows::RowSink`]:
//!
//! 1. [`inference`] counts the cells of each column, to find the column's type and notation.
//! 2. [`batch`] collects the cells as Arrow strings, which the encoder turns into numbers with a
//!    [`notation::Notation`].
//!
//! [`text_file`] holds what is known about one file, [`options`] what the user said about all of them, and
//! [`record`] what a model or a dataset remembers of them. [`zero_weight`] hides the cells of rows that have no influence.

pub(super) mod batch;
mod chosen;
pub(super) mod chunks;
mod footer;
mod from_options;
mod halves;
pub(super) mod inference;
pub(super) mod lines;
pub(super) mod notation;
pub(super) mod options;
pub(super) mod record;
pub(super) mod rows;
pub(super) mod streamed_keys;
pub(super) mod text_file;
mod zero_weight;
