//! Iceberg's columns, partition values and predicates, in our terms and from them.

use std::cmp::Ordering;

use arrow_schema::{DataType, Field, Fields, Schema as ArrowSchema, TimeUnit};
use iceberg::expr::{Predicate, Reference};
use iceberg::scan::FileScanTask;
use iceberg::spec::{
    Datum, Literal, MappedField, NestedFieldRef, PrimitiveType, Schema, StructType, TableMetadata, Transform,
    Type,
};
use serde_json::Value;

use crate::ingest::files::tables::TableField;
use crate::ingest::files::tables::files::Constants;
use crate::ingest::filter::pushdown::{PredicateBuilder, Scalar};

pub(super) fn arrow_schema(schema: &Schema) -> ArrowSchema {
    ArrowSchema::new(arrow_fields(schema.as_struct().fields()))
}

fn arrow_fields(fields: &[NestedFieldRef]) -> Fields {
    fields.iter().map(|field| Field::new(&field.name, arrow_type(&field.field_type), true)).collect()
}

fn arrow_type(iceberg: &Type) -> DataType {
    let timestamp = |unit, is_utc: bool| DataType::Timestamp(unit, is_utc.then(|| "+00:00".into()));
    match iceberg {
        Type::Struct(inner) => DataType::Struct(arrow_fields(inner.fields())),
        Type::List(list) => DataType::new_list(arrow_type(&list.element_field.field_type), true),
        Type::Map(map) => {
            let entries = arrow_fields(&[map.key_field.clone(), map.value_field.clone()]);
            DataType::Map(Field::new_struct("key_value", entries, false).into(), false)
        }
        Type::Primitive(PrimitiveType::Boolean) => DataType::Boolean,
        Type::Primitive(PrimitiveType::Int) => DataType::Int32,
        Type::Primitive(PrimitiveType::Long) => DataType::Int64,
        Type::Primitive(PrimitiveType::Float) => DataType::Float32,
        Type::Primitive(PrimitiveType::Double) => DataType::Float64,
        &Type::Primitive(PrimitiveType::Decimal { precision, scale }) => {
            DataType::Decimal128(precision as u8, scale as i8)
        }
        Type::Primitive(PrimitiveType::Date) => DataType::Date32,
        Type::Primitive(PrimitiveType::Time) => DataType::Time64(TimeUnit::Microsecond),
        Type::Primitive(PrimitiveType::Timestamp) => timestamp(TimeUnit::Microsecond, false),
        Type::Primitive(PrimitiveType::Timestamptz) => timestamp(TimeUnit::Microsecond, true),
        Type::Primitive(PrimitiveType::TimestampNs) => timestamp(TimeUnit::Nanosecond, false),
        Type::Primitive(PrimitiveType::TimestamptzNs) => timestamp(TimeUnit::Nanosecond, true),
        Type::Primitive(PrimitiveType::String) => DataType::Utf8,
        _ => DataType::Binary,
    }
}

/// `mapping` has the names by which to match the columns of files that lack field ids.
pub(super) fn fields_of(fields: &StructType, mapping: &[&MappedField]) -> Vec<TableField> {
    let field_of = |field: &NestedFieldRef| {
        let mapped = mapping.iter().find(|mapped| mapped.field_id() == Some(field.id));
        let (mut inner_type, mut inner_mapping) =
            (&*field.field_type, mapped.map_or(&[][..], |it| it.fields()));
        while let Type::List(list) = inner_type {
            inner_type = &list.element_field.field_type;
            inner_mapping = inner_mapping.first().map_or(&[], |element| element.fields());
        }
        let inner_mapping = Vec::from_iter(inner_mapping.iter().map(|it| &**it));
        TableField {
            name: field.name.clone(),
            id: Some(field.id),
            stored_names: mapped.map_or(Vec::new(), |mapped| mapped.names().to_vec()),
            inner: if let Type::Struct(inner) = inner_type {
                fields_of(inner, &inner_mapping)
            } else {
                Vec::new()
            },
        }
    };
    fields.fields().iter().map(field_of).collect()
}

/// The columns by whose plain values some of the table's files are partitioned. One with a default is left out, because a
/// default holds only for a file that lacks the column.
pub(super) fn partition_columns(metadata: &TableMetadata, schema: &Schema) -> Vec<String> {
    let keys = metadata
        .partition_specs_iter()
        .flat_map(|spec| spec.fields())
        .filter(|key| key.transform == Transform::Identity);
    let columns = keys.filter_map(|key| schema.as_struct().field_by_id(key.source_id));
    columns.filter(|column| column.initial_default.is_none()).map(|column| column.name.clone()).collect()
}

/// The values that a file has in the columns that it does not store: its partition's, or else the columns' defaults.
pub(super) fn constants(schema: &Schema, task: &FileScanTask) -> Constants {
    let keys = task.partition_spec().into_iter().flat_map(|spec| spec.fields());
    let values = task.partition().into_iter().flat_map(|values| values.iter());
    let plain = Vec::from_iter(keys.zip(values).filter(|(key, _)| key.transform == Transform::Identity));
    let constant = |column: &NestedFieldRef| {
        let of_partition = plain.iter().find(|(key, _)| key.source_id == column.id).map(|(_, value)| *value);
        let value = of_partition.or(column.initial_default.as_ref().map(Some))?;
        let text = if let Some(value) = value { Some(text_of(value, &column.field_type)?) } else { None };
        Some((column.name.clone(), text))
    };
    schema.as_struct().fields().iter().filter_map(constant).collect()
}

fn text_of(value: &Literal, data_type: &Type) -> Option<String> {
    Some(match value.clone().try_into_json(data_type).ok().filter(|_| data_type.is_primitive())? {
        Value::String(text) => text,
        other => other.to_string(),
    })
}

/// Builds predicates for the crate, which binds them to the schema of the snapshot.
pub(super) struct Predicates<'a> {
    pub columns: &'a Schema,
    pub of_snapshot: &'a Schema,
}

impl PredicateBuilder for Predicates<'_> {
    type Predicate = Predicate;

    fn compare(
        &self,
        column: &str,
        order: Ordering,
        is_negated: bool,
        value: Scalar<'_>,
    ) -> Option<Predicate> {
        let column = self.columns.field_by_name(column)?;
        let then =
            self.of_snapshot.field_by_id(column.id).filter(|then| then.field_type == column.field_type)?;
        let value = match (column.field_type.as_primitive_type()?, value) {
            (PrimitiveType::Int, Scalar::Integer(value)) => Datum::int(i32::try_from(value).ok()?),
            (PrimitiveType::Long, Scalar::Integer(value)) => Datum::long(value),
            (PrimitiveType::Date, Scalar::Integer(days)) => Datum::date(days.try_into().ok()?),
            (PrimitiveType::Timestamp, Scalar::Integer(time)) => Datum::timestamp_micros(time),
            (PrimitiveType::Timestamptz, Scalar::Integer(time)) => Datum::timestamptz_micros(time),
            (PrimitiveType::Float, Scalar::Float(value)) => Datum::float(value as f32),
            (PrimitiveType::Double, Scalar::Float(value)) => Datum::double(value),
            (PrimitiveType::String, Scalar::Text(text)) => Datum::string(text),
            _ => return None,
        };
        // The crate takes an absent column for null, whatever its default.
        let column = Reference::new(&then.initial_default.is_none().then_some(then)?.name);
        let predicate = match order {
            Ordering::Less => column.less_than(value),
            Ordering::Equal => column.equal_to(value),
            Ordering::Greater => column.greater_than(value),
        };
        Some(if is_negated { predicate.negate() } else { predicate })
    }

    fn join(left: Predicate, right: Predicate, needs_both: bool) -> Predicate {
        if needs_both { left.and(right) } else { left.or(right) }
    }
}
