//! Giving the columns of a table's file the names that they now have in the table.
//!
//! A table can rename and drop columns without rewriting its files. Changing the names in the parsed footer lets all
//! later code match columns by name, as it does for any other file.

use std::sync::Arc;

use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::{ConvertedType, Repetition};
use parquet::errors::ParquetError;
use parquet::file::metadata::{FileMetaData, ParquetMetaData};
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use crate::Result;
use crate::ingest::files::data_file::DataFile;
use crate::ingest::files::tables::{Table, TableField};

pub(super) fn with_names_of(
    table: &Table,
    file: &DataFile,
    stored: ArrowReaderMetadata,
    options: &ArrowReaderOptions,
) -> Result<ArrowReaderMetadata> {
    let root = stored.parquet_schema().root_schema_ptr();
    let has_ids = root.get_fields().iter().any(|field| field.get_basic_info().has_id());
    if !has_ids && table.fields.iter().all(|field| field.stored_names.is_empty()) {
        bail!(
            Data,
            "{} has no field ids, and its table has no name mapping; rewrite the file through the table's own library",
            file.path.display()
        );
    }
    file.decode(|| {
        let renamed = rename(&root, root.name(), &table.fields)?;
        if renamed == root {
            return Ok(stored);
        }
        let old = stored.metadata().file_metadata();
        let new = FileMetaData::new(
            old.version(),
            old.num_rows(),
            old.created_by().map(String::from),
            None,
            SchemaDescriptor::new(renamed).into(),
            old.column_orders().cloned(),
        );
        let metadata = ParquetMetaData::new(new, stored.metadata().row_groups().to_vec());
        ArrowReaderMetadata::try_new(metadata.into(), options.clone())
    })
}

/// Gives a stored field a `name`, and the fields inside it those of `inner`.
fn rename(stored: &TypePtr, name: &str, inner: &[TableField]) -> Result<TypePtr, ParquetError> {
    let info = stored.get_basic_info();
    let id = info.has_id().then(|| info.id());
    let repetition = info.has_repetition().then(|| info.repetition());
    let logical_type = info.logical_type_ref().cloned();
    if let Type::PrimitiveType { physical_type, type_length, scale, precision, .. } = **stored {
        if name == stored.name() {
            return Ok(stored.clone());
        }
        let builder = Type::primitive_type_builder(name, physical_type)
            .with_repetition(info.repetition())
            .with_converted_type(info.converted_type())
            .with_logical_type(logical_type);
        return builder
            .with_length(type_length)
            .with_precision(precision)
            .with_scale(scale)
            .with_id(id)
            .build()
            .map(Arc::new);
    }
    // The groups that make up a list or a map are not fields of the table.
    let is_wrapper = matches!(info.converted_type(), ConvertedType::LIST | ConvertedType::MAP)
        || (repetition == Some(Repetition::REPEATED) && !stored.is_schema());
    let rename_child = |child: &TypePtr| {
        let child_id = child.get_basic_info().has_id().then(|| child.get_basic_info().id());
        match TableField::find(inner, child.name(), child_id) {
            _ if is_wrapper => rename(child, child.name(), inner),
            Some(field) => rename(child, &field.name, &field.inner),
            // A later column may have taken the name of one that was dropped.
            None => rename(child, &format!("\0{}", child.name()), &[]),
        }
    };
    let children = stored.get_fields().iter().map(rename_child).collect::<Result<_, _>>()?;
    let builder = Type::group_type_builder(name)
        .with_converted_type(info.converted_type())
        .with_logical_type(logical_type);
    let builder =
        repetition.into_iter().fold(builder, |builder, repetition| builder.with_repetition(repetition));
    builder.with_fields(children).with_id(id).build().map(Arc::new)
}
