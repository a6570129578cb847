//! Finding the row groups that may have rows that a filter chooses.

use arrow_buffer::BooleanBuffer;
use arrow_schema::Schema;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::{SortOrder, Type as PhysicalType};
use parquet::file::metadata::{ParquetMetaData, ParquetStatisticsPolicy};
use parquet::file::statistics::Statistics;

use super::footer;
use crate::Result;
use crate::ingest::columns::extension;
use crate::ingest::files::data_file::DataFile;
use crate::ingest::files::handle::FileHandle;
use crate::ingest::filter::{Bounds, Knowledge, Values};

/// Returns `None` if the file, whose columns are in `schema`, has no statistics that the job's filter could use.
pub(super) fn wanted_groups(
    file: &DataFile,
    handle: &FileHandle,
    (schema, metadata): (&Schema, &ParquetMetaData),
) -> Result<Option<BooleanBuffer>> {
    let Some(filter) = &file.options.filter else { return Ok(None) };
    let parquet_schema = metadata.file_metadata().schema_descr();
    let leaf_of = |name| Some(parquet::arrow::parquet_column(parquet_schema, schema, name)?.0);
    let leaves = Vec::from_iter(filter.columns().filter_map(leaf_of));
    if leaves.is_empty() {
        return Ok(None);
    }
    // Only the first parsing showed where the columns are, and so whose statistics are worth their memory.
    let footer = footer::load_with(file, handle, ParquetStatisticsPolicy::skip_except(&leaves))?;
    let metadata = footer.reader_metadata.metadata();
    let known = |name: &str| {
        Ok(bounds(file, schema, metadata, name)
            .map_or(Knowledge::Nothing, |it| Knowledge::Bounded(it.into())))
    };
    Ok(Some(filter.may_choose(metadata.num_row_groups(), known)))
}

fn bounds(file: &DataFile, schema: &Schema, metadata: &ParquetMetaData, name: &str) -> Option<Bounds> {
    let parquet_schema = metadata.file_metadata().schema_descr();
    let converter = StatisticsConverter::try_new(name, schema, parquet_schema).ok()?;
    let (leaf, field) = (converter.parquet_column_index()?, converter.arrow_field());
    let groups = metadata.row_groups();
    let statistics = |group: usize| groups[group].column(leaf).statistics();
    // Old writers compared all values as signed numbers, even strings and decimals.
    let column = parquet_schema.column(leaf);
    let is_number =
        !matches!(column.physical_type(), PhysicalType::BYTE_ARRAY | PhysicalType::FIXED_LEN_BYTE_ARRAY);
    let is_old = (0..groups.len()).filter_map(statistics).any(Statistics::is_min_max_deprecated);
    let is_misordered = is_old && !(is_number && column.sort_order() == SortOrder::SIGNED);
    if is_misordered || column.physical_type() == PhysicalType::INT96 || extension::needs_conversion(field) {
        return None;
    }
    let values =
        |array: arrow_array::ArrayRef| Some(Values::typed(&array).ok()?.widened_to(file.table_type(name)));
    // NaN and the user's markers are null to a filter, and are not counted as that.
    let is_float = matches!(column.physical_type(), PhysicalType::FLOAT | PhysicalType::DOUBLE)
        || field.data_type().is_floating();
    let counts_all_nulls = file.options.missing.is_none() && !is_float;
    let nulls = |group| statistics(group)?.null_count_opt();
    Some(Bounds {
        min: values(converter.row_group_mins(groups).ok()?)?,
        max: values(converter.row_group_maxes(groups).ok()?)?,
        may_have_null: BooleanBuffer::collect_bool(groups.len(), |group| {
            !counts_all_nulls || nulls(group) != Some(0)
        }),
        may_have_value: BooleanBuffer::collect_bool(groups.len(), |group| {
            nulls(group) != Some(groups[group].num_rows() as u64)
        }),
    })
}
