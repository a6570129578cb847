//! Numbers the segments as they are met, and puts them in order at the end.

use std::sync::Mutex;

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{ArrayRef, BooleanArray, Float64Array, UInt32Array};
use arrow_row::{RowConverter, SortField};
use arrow_schema::{ArrowError, DataType, Field, SortOptions};
use arrowwood_spill::Reservation;
use foldhash::HashMap;

use super::order::ValueOrder;
use crate::base::locks::{into_inner, lock};
use crate::base::option_names::BY;
use crate::runtime::Context;
use crate::{Error, Result};

/// The memory for a segment, besides its values: its entry in a table that may have just doubled, and its place in the order.
const SEGMENT_BYTES: usize = 160;
/// A segment's values are held in the table, as an array before and after sorting, and as the key that they are sorted by.
const KEY_COPIES: usize = 4;

/// The segments so far.
pub(super) struct SegmentKeys<'a> {
    context: &'a Context,
    converter: RowConverter,
    orders: Vec<ValueOrder>,
    state: Mutex<State>,
}

struct State {
    /// The id of each segment, by its values in Arrow's row format. Ids depend on the order in which the threads ran.
    ids: HashMap<Box<[u8]>, u32>,
    /// The number of rows, by id.
    rows: Vec<u64>,
    memory: Reservation,
}

/// All the segments. A segment's *rank* is its place in the order of their values.
pub(super) struct Segments {
    /// The values of each column, by rank.
    pub columns: Vec<ArrayRef>,
    /// The number of rows, by rank.
    pub rows: Vec<u64>,
    /// The rank of each id.
    pub ranks: Vec<u32>,
    _memory: Reservation,
}

/// The field of a column of segments, given that of the column in the source.
pub(super) fn plain_field(stored: &Field) -> Field {
    let data_type = match stored.data_type() {
        DataType::Dictionary(_, values) => values,
        DataType::RunEndEncoded(_, values) => values.data_type(),
        other => other,
    };
    Field::new(stored.name(), data_type.clone(), true)
}

fn converter<'a>(types: impl Iterator<Item = &'a DataType>) -> Result<RowConverter, ArrowError> {
    let options = SortOptions::default().nulls_last();
    RowConverter::new(
        types.map(|data_type| SortField::new_with_options(data_type.clone(), options)).collect(),
    )
}

/// Gives equal values equal bits. NaN and the empty string are missing, as they are in a feature, and -0 is 0.
fn canonical(column: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let data_type = column.data_type();
    if data_type.is_floating() {
        let wide = arrow_cast::cast(column, &DataType::Float64)?;
        let values: Float64Array =
            wide.as_primitive::<Float64Type>().unary_opt(|x| (!x.is_nan()).then_some(x + 0.0));
        return arrow_cast::cast(&values, data_type);
    }
    if data_type.is_string() {
        let views = arrow_cast::cast(column, &DataType::Utf8View)?;
        return arrow_select::nullif::nullif(
            column,
            &BooleanArray::from_unary(views.as_string_view(), str::is_empty),
        );
    }
    Ok(column.clone())
}

fn unusable(cause: ArrowError) -> Error {
    error!(Data, "the columns of `{BY}` cannot be compared: {cause}; name columns of text, numbers or times")
}

impl<'a> SegmentKeys<'a> {
    pub fn new(context: &'a Context, fields: &[Field], orders: Vec<ValueOrder>) -> Result<Self> {
        let memory = context.store.budget().empty_reservation();
        Ok(Self {
            context,
            converter: converter(fields.iter().map(Field::data_type)).map_err(unusable)?,
            orders,
            state: Mutex::new(State { ids: HashMap::default(), rows: Vec::new(), memory }),
        })
    }

    /// Counts some `rows` of `columns`, and returns the id of each one's segment.
    pub fn add(&self, columns: &[ArrayRef], rows: &[usize]) -> Result<Vec<u32>> {
        let columns = columns.iter().map(canonical).collect::<Result<Vec<_>, _>>().map_err(unusable)?;
        let keys = self.converter.convert_columns(&columns).map_err(unusable)?;
        let state = &mut *lock(&self.state);
        let mut ids = Vec::with_capacity(rows.len());
        for &row in rows {
            let key = keys.row(row).data();
            let id = match state.ids.get(key) {
                Some(&id) => id,
                None => {
                    let bytes = SEGMENT_BYTES + KEY_COPIES * key.len();
                    let memory = self.context.store.reserve("the segments", bytes).map_err(|cause| {
                        let count = state.rows.len();
                        Error::from(cause).and(format_args!("there are over {count} segments, so you may want to give `{BY}` columns with fewer values"))
                    })?;
                    state.memory.absorb(memory);
                    let Ok(id) = u32::try_from(state.rows.len()) else {
                        bail!(Data, "`{BY}` gives over {} segments; name fewer columns", u32::MAX);
                    };
                    state.ids.insert(key.into(), id);
                    state.rows.push(0);
                    id
                }
            };
            state.rows[id as usize] += 1;
            ids.push(id);
        }
        Ok(ids)
    }

    pub fn into_sorted(self) -> Result<Segments> {
        let State { ids, rows, memory } = into_inner(self.state);
        let mut keys = Vec::from_iter(ids);
        keys.sort_unstable_by_key(|&(_, id)| id);
        let parser = self.converter.parser();
        let by_id =
            self.converter.convert_rows(keys.iter().map(|(key, _)| parser.parse(key))).map_err(unusable)?;
        drop(keys);

        let tidied = by_id.into_iter().zip(&self.orders).map(|(column, order)| order.tidied(column));
        let by_id = Vec::from_iter(tidied);
        let sort_columns = Vec::from_iter(
            by_id.iter().zip(&self.orders).flat_map(|(column, order)| order.sort_columns(column)),
        );
        let sort_keys = converter(sort_columns.iter().map(|column| column.data_type()))
            .and_then(|converter| converter.convert_columns(&sort_columns))
            .map_err(unusable)?;
        let mut order = Vec::from_iter(0..rows.len() as u32);
        order.sort_unstable_by_key(|&id| sort_keys.row(id as usize));

        // Tidying may have made the values of several ids equal.
        let mut ranks = vec![0; rows.len()];
        let (mut first_ids, mut rows_by_rank) = (Vec::new(), Vec::new());
        for (rank, ids) in
            (0..).zip(order.chunk_by(|&a, &b| sort_keys.row(a as usize) == sort_keys.row(b as usize)))
        {
            ids.iter().for_each(|&id| ranks[id as usize] = rank);
            first_ids.push(ids[0]);
            rows_by_rank.push(ids.iter().map(|&id| rows[id as usize]).sum());
        }
        let columns =
            arrow_select::take::take_arrays(&by_id, &UInt32Array::from(first_ids), None).map_err(unusable)?;
        Ok(Segments { columns, rows: rows_by_rank, ranks, _memory: memory })
    }
}
