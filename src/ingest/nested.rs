//! Structs and fixed-length lists as plain columns: `geo.lat`, `emb_0`.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, DictionaryArray, RecordBatch, UInt64Array, downcast_run_array};
use arrow_schema::{ArrowError, DataType, Field, Schema};
use foldhash::HashSet;

/// Past these, a column is not flattened, and so cannot be read.
pub(super) const DEEPEST: usize = 32;
const MOST_PARTS: usize = 1 << 16;

/// The names and types of the parts directly inside.
fn children<'a>(
    name: &'a str,
    data_type: &'a DataType,
) -> Option<Box<dyn Iterator<Item = (String, &'a DataType)> + 'a>> {
    match data_type {
        DataType::Struct(fields) => Some(Box::new(
            fields.iter().map(move |field| (format!("{name}.{}", field.name()), field.data_type())),
        )),
        DataType::FixedSizeList(item, len) => {
            Some(Box::new((0..*len).map(move |at| (format!("{name}_{at}"), item.data_type()))))
        }
        _ => None,
    }
}

fn count(data_type: &DataType, depth: usize) -> usize {
    match data_type {
        _ if depth > DEEPEST => usize::MAX,
        DataType::Struct(fields) => {
            fields.iter().fold(1, |sum: usize, field| sum.saturating_add(count(field.data_type(), depth + 1)))
        }
        DataType::FixedSizeList(item, len) => {
            count(item.data_type(), depth + 1).saturating_mul((*len).max(1) as usize)
        }
        _ => 1,
    }
}

/// Whether a column of this type stands for the columns inside it.
pub(super) fn has_parts(data_type: &DataType) -> bool {
    children("", data_type).is_some() && count(data_type, 0) <= MOST_PARTS + 1
}

/// The names of the structs and lists that a column of this name could lie inside.
pub(super) fn outer_names(name: &str) -> impl Iterator<Item = &str> {
    let starts_part = |&at: &usize| matches!(name.as_bytes()[at..], [b'.', ..] | [b'_', b'0'..=b'9', ..]);
    (0..name.len()).filter(starts_part).map(|at| &name[..at])
}

/// The names of some columns, and of whatever they could lie inside.
pub(super) struct Wanted {
    names: HashSet<String>,
    outer: HashSet<String>,
}

impl Wanted {
    pub fn new(names: &[&str]) -> Self {
        let outer = names.iter().flat_map(|name| outer_names(name)).map(str::to_owned).collect();
        Self { names: names.iter().map(|&name| name.to_owned()).collect(), outer }
    }

    fn looks_inside(&self, name: &str, data_type: &DataType) -> bool {
        self.outer.contains(name) && has_parts(data_type)
    }

    pub fn needs(&self, field: &Field) -> bool {
        self.names.contains(field.name()) || self.looks_inside(field.name(), field.data_type())
    }

    /// The positions of the fields that must be read.
    pub fn roots(&self, schema: &Schema) -> Vec<usize> {
        (0..schema.fields().len()).filter(|&at| self.needs(schema.field(at))).collect()
    }
}

/// `field`, and then every column inside it.
pub(crate) fn fields(field: &Field) -> Vec<Field> {
    let inside = children(field.name(), field.data_type())
        .filter(|_| has_parts(field.data_type()))
        .into_iter()
        .flatten();
    let inside = inside.flat_map(|(name, data_type)| fields(&Field::new(name, data_type.clone(), true)));
    [field.clone()].into_iter().chain(inside).collect()
}

/// `batch`, with those of the columns inside its own that are `wanted`.
pub(crate) fn flatten<'n>(
    batch: &RecordBatch,
    wanted: impl Iterator<Item = &'n str>,
) -> crate::Result<RecordBatch> {
    let own = batch.schema_ref().fields().iter().zip(batch.columns());
    let mut nested = own.clone().filter(|(field, _)| has_parts(field.data_type())).peekable();
    if nested.peek().is_none() {
        return Ok(batch.clone());
    }
    let (wanted, mut all) = (Wanted::new(&wanted.collect::<Vec<_>>()), Vec::new());
    let failed =
        |cause| error!(Data, "a struct or list cannot be flattened: {cause}; cast it to plain columns");
    nested
        .try_for_each(|(field, array)| add_parts(field.name(), array, &wanted, &mut all))
        .map_err(failed)?;
    let (fields, arrays): (Vec<_>, _) =
        own.map(|(field, array)| (field.clone(), array.clone())).chain(all).unzip();
    RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays).map_err(failed)
}

fn add_parts(
    name: &str,
    array: &ArrayRef,
    wanted: &Wanted,
    all: &mut Vec<(Arc<Field>, ArrayRef)>,
) -> Result<(), ArrowError> {
    for (at, (name, data_type)) in children(name, array.data_type()).into_iter().flatten().enumerate() {
        let goes_on = wanted.looks_inside(&name, data_type);
        if !goes_on && !wanted.names.contains(&name) {
            continue;
        }
        let (values, first, step) = match array.as_fixed_size_list_opt() {
            Some(list) => (list.values(), at, list.value_length() as usize),
            None => (array.as_struct().column(at), 0, 1),
        };
        // Where the whole is null, so is each part.
        let rows = UInt64Array::new(
            (0..array.len()).map(|row| (first + row * step) as u64).collect(),
            array.nulls().cloned(),
        );
        let part = arrow_select::take::take(&plain(values)?, &rows, None)?;
        if goes_on {
            add_parts(&name, &part, wanted, all)?;
        }
        all.push((Field::new(name, part.data_type().clone(), true).into(), part));
    }
    Ok(())
}

/// An array with its runs as a dictionary, so that a long value is not copied for each row.
pub(super) fn plain(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let runs = &**array;
    downcast_run_array! {
        runs => {
            let rows = runs.get_physical_indices(&Vec::from_iter(0..runs.len() as u64))?;
            let (first, end) = rows.first().zip(rows.last()).map_or((0, 0), |(&first, &last)| (first, last + 1));
            let keys = UInt64Array::from_iter_values(rows.iter().map(|&run| (run - first) as u64));
            Ok(Arc::new(DictionaryArray::try_new(keys, runs.values().slice(first, end - first))?))
        },
        _ => Ok(array.clone()),
    }
}

/// The names of the parts of a schema's lists.
pub(crate) fn list_parts(schema: &Schema) -> impl Iterator<Item = String> {
    let nested = schema.fields().iter().filter(|field| has_parts(field.data_type()));
    nested.flat_map(|field| fields(field).into_iter().skip(1)).map(|part| part.name().clone())
}

/// A warning if `features` are the first of a list's `parts`, and not all: an embedding of another size, perhaps.
pub(crate) fn outgrown<'n>(
    parts: impl Iterator<Item = String>,
    features: impl Iterator<Item = &'n str>,
) -> Option<String> {
    let mut parts = parts.peekable();
    parts.peek()?;
    let features: HashSet<&str> = features.collect();
    parts.filter(|part| !features.contains(&**part)).find_map(|part| {
        let (list, length) = part.rsplit_once('_')?;
        let has = |at: usize| features.contains(&*format!("{list}_{at}"));
        let length = length.parse().ok().filter(|&length| length > 0 && (0..length).rev().all(has))?;
        (!has(length + 1)).then(|| {
            format!(
                "the list {} is longer than the {length} values that the model has of it; check that it is the list that training saw",
                crate::error::quoted(list)
            )
        })
    })
}
