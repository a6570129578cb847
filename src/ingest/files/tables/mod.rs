//! Delta Lake and Iceberg tables.
//!
//! A table's own library reads its log. That gives the files of one snapshot, their partition values and their deleted rows.
//! The files are then read like any other Parquet, within the budget.

#[cfg(feature = "delta")]
mod delta;
#[cfg(any(feature = "delta", feature = "iceberg"))]
mod files;
#[cfg(feature = "iceberg")]
mod iceberg;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use arrow_schema::SchemaRef;
use arrowwood_spill::Blob;
use roaring::RoaringTreemap;

use super::listing::Listing;
use super::table_formats::{DELTA, ICEBERG, TableFormat};
use crate::base::error::internal;
use crate::runtime::Context;
use crate::{Result, TextOptions};

/// One snapshot of a table.
#[cfg_attr(not(any(feature = "delta", feature = "iceberg")), allow(dead_code))]
pub(in crate::ingest) struct Table {
    /// The path or the address that the user gave.
    pub name: Arc<str>,
    /// The table's own id, which stays the same wherever it is moved.
    pub id: String,
    /// The version, or the id of the snapshot.
    pub version: u64,
    pub schema: SchemaRef,
    pub fields: Vec<TableField>,
    /// The columns whose constants are a file's values even if it stores them too.
    partition_columns: Vec<String>,
}

/// A column, or a field inside one, and how to recognise it in a file.
pub(in crate::ingest) struct TableField {
    pub name: String,
    /// The field id that files give it, if the table matches by those.
    pub id: Option<i32>,
    pub stored_names: Vec<String>,
    /// The fields of its struct, or of the struct in its list.
    pub inner: Vec<Self>,
}

impl TableField {
    /// The field that a file stores with this `name` and `id`. Spark ignores the case of names.
    pub fn find<'a>(fields: &'a [Self], name: &str, id: Option<i32>) -> Option<&'a Self> {
        if id.is_some() && fields.iter().any(|field| field.id.is_some()) {
            return fields.iter().find(|field| field.id == id);
        }
        let having = |is_same: fn(&str, &str) -> bool| {
            fields.iter().find(|field| field.stored_names.iter().any(|stored| is_same(stored, name)))
        };
        having(str::eq).or_else(|| having(str::eq_ignore_ascii_case))
    }
}

/// What a table's log says about one of its files.
#[derive(Clone)]
pub(in crate::ingest) struct TableFile {
    pub table: Arc<Table>,
    /// One row with the values of the columns that the file need not store. The files of a partition share it.
    pub constants: Arc<RecordBatch>,
    /// The positions of the deleted rows, as a serialised roaring bitmap.
    deleted: Option<Arc<Blob>>,
    /// A number that rises with the time of the file's commit.
    #[cfg(any(feature = "delta", feature = "iceberg"))]
    arrival: i64,
}

impl TableFile {
    /// The value that every row has in a column, if that is known without opening the file.
    pub fn partition_value(&self, name: &str) -> Option<&ArrayRef> {
        self.constants
            .column_by_name(name)
            .filter(|_| self.table.partition_columns.iter().any(|column| column == name))
    }

    /// Which of some `rows` have not been deleted, or `None` if the file has no deletes.
    pub fn live_rows(&self, rows: Range<u64>) -> Result<Option<BooleanBuffer>> {
        let Some(blob) = &self.deleted else { return Ok(None) };
        let deleted = RoaringTreemap::deserialize_unchecked_from(&blob.read()?[..])
            .map_err(|cause| internal(&cause.to_string()))?;
        let mut live = BooleanBufferBuilder::new((rows.end - rows.start) as usize);
        live.append_n((rows.end - rows.start) as usize, true);
        let mut positions = deleted.iter();
        positions.advance_to(rows.start);
        positions
            .take_while(|&row| row < rows.end)
            .for_each(|row| live.set_bit((row - rows.start) as usize, false));
        Ok(Some(live.finish()))
    }
}

/// If `path` is a table, adds the files of the snapshot that `options` ask for to `listing`. Returns whether it is one.
#[cfg_attr(not(any(feature = "delta", feature = "iceberg")), allow(unused_variables))]
pub(super) fn list(
    context: &Context,
    path: &Path,
    options: &TextOptions,
    listing: &mut Listing,
) -> Result<bool> {
    let (format, feature) = match format_at(context, path)? {
        None => return Ok(false),
        #[cfg(feature = "delta")]
        Some(Format::Delta) => return delta::list(context, path, options, listing).map(|()| true),
        #[cfg(feature = "iceberg")]
        Some(Format::Iceberg) => return iceberg::list(context, path, options, listing).map(|()| true),
        #[allow(unreachable_patterns)]
        Some(format) => {
            if format == Format::Delta {
                (DELTA, "delta")
            } else {
                (ICEBERG, "iceberg")
            }
        }
    };
    bail!(
        Usage,
        "{} is {}, which this build cannot read; build it with the cargo feature `{feature}`",
        path.display(),
        format.description
    )
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Delta,
    Iceberg,
}

/// Whether `path` is one of Iceberg's files of metadata, whose names a catalog chooses.
fn is_iceberg_metadata(path: &Path) -> bool {
    path.to_string_lossy().trim_end_matches(".gz").ends_with(".metadata.json")
}

#[cfg_attr(not(feature = "remote"), allow(unused_variables))]
fn format_at(context: &Context, path: &Path) -> Result<Option<Format>> {
    if is_iceberg_metadata(path) && (path.is_file() || super::address::is_in_bucket(path)) {
        return Ok(Some(Format::Iceberg));
    }
    let first_of = |is_there: &dyn Fn(TableFormat) -> Result<bool>| {
        Ok(if is_there(DELTA)? { Some(Format::Delta) } else { is_there(ICEBERG)?.then_some(Format::Iceberg) })
    };
    #[cfg(feature = "remote")]
    if super::address::is_in_bucket(path) {
        let cancel = &context.resources.cancel;
        let (bucket, folder) = super::remote::Bucket::open(cancel, &path.to_string_lossy())?;
        return first_of(&|format| bucket.has_table(cancel, &folder, format));
    }
    first_of(&|format| Ok(format.is_at(path)))
}
