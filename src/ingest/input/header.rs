//! What one file or stream says about its own columns.

use std::sync::Arc;

use arrow_schema::{DataType, Field, Schema, SchemaRef};
use foldhash::HashSet;
use serde::Deserialize;

use super::Kind;
use crate::ingest::formats::parquet::ColumnCost;
use crate::ingest::text::inference::CellCounts;

/// The columns of one file or stream.
pub(super) struct Header {
    /// What messages call the file or stream.
    pub place: Arc<str>,
    pub schema: SchemaRef,
    /// False if the fields are strings only because the file is text, so that their kinds must be inferred.
    pub is_typed: bool,
    /// Whether to follow the [`ColumnHint`](super::hint::ColumnHint)s in the fields' metadata.
    pub has_hints: bool,
    /// The memory for reading each field. The list is empty if that is not known.
    pub costs: Vec<ColumnCost>,
    /// The counts of each field's cells of text. The list is empty if they have not been counted.
    pub cell_counts: Vec<CellCounts>,
}

impl Header {
    /// The header of a file or stream whose columns have Arrow types.
    pub fn typed(place: Arc<str>, schema: SchemaRef) -> Self {
        Self { place, schema, is_typed: true, has_hints: false, costs: Vec::new(), cell_counts: Vec::new() }
    }

    /// The header of this file as a part of a table, whose `schema` it then has whatever it stores.
    pub fn of_table(self, schema: &SchemaRef) -> Self {
        let stored = self.schema.fields().iter().map(|field| field.name()).zip(&self.costs);
        let stored = foldhash::HashMap::from_iter(stored);
        let costs = schema
            .fields()
            .iter()
            .map(|field| stored.get(field.name()).map(|&&cost| cost).unwrap_or_default());
        Self { costs: costs.collect(), ..Self::typed(self.place.clone(), schema.clone()) }
    }

    /// The header of a text file with these column names.
    pub fn of_text(place: Arc<str>, names: &[String]) -> Self {
        let fields: Vec<_> = names.iter().map(|name| Field::new(name, DataType::Utf8, true)).collect();
        Self { is_typed: false, ..Self::typed(place, Schema::new(fields).into()) }
    }
}

/// What pandas records in a schema's metadata about the columns that it writes.
pub(super) struct PandasColumns {
    index: Vec<String>,
    categorical: HashSet<String>,
}

impl PandasColumns {
    /// Reads the metadata. If that is absent or damaged, no column is an index or categorical.
    pub fn of(schema: &Schema) -> Self {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct ColumnMetadata {
            field_name: Option<String>,
            pandas_type: Option<String>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Metadata {
            /// A stored index is listed by its name. A range index is an object, and has no column.
            index_columns: Vec<serde_json::Value>,
            columns: Vec<ColumnMetadata>,
        }
        let text = schema.metadata().get("pandas");
        let metadata: Metadata = text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        let categorical = metadata
            .columns
            .into_iter()
            .filter(|column| column.pandas_type.as_deref() == Some("categorical"));
        Self {
            index: metadata.index_columns.iter().filter_map(|name| Some(name.as_str()?.into())).collect(),
            categorical: categorical.filter_map(|column| column.field_name).collect(),
        }
    }

    /// The kind of a field. A dictionary of floats or times holds categories only if pandas says so.
    pub fn kind_of(&self, field: &Field) -> Kind {
        let is_categorical =
            matches!(field.data_type(), DataType::Dictionary(..)) && self.categorical.contains(field.name());
        match Kind::of(field.data_type()) {
            Kind::Number | Kind::Time if is_categorical => Kind::Text,
            kind => kind,
        }
    }

    /// Whether a column is a data frame's row index. Without metadata, an unnamed index is recognised by the
    /// placeholder that pandas or Dask gives it when it is saved or read back.
    pub fn is_row_index(&self, name: &str) -> bool {
        matches!(name, "" | "Unnamed: 0" | "__null_dask_index__")
            || name.starts_with("__index_level_")
            || self.index.iter().any(|index| index == name)
    }
}
