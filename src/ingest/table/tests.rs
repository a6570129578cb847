use std::sync::Arc;

use arrow_array::{ArrayRef, Float32Array, RecordBatch};

use super::view::RowStatus;
use super::*;
use crate::Source;
use crate::base::check::ValueCheck;
use crate::base::random::{Purpose, RandomStream};
use crate::ingest::{ColumnSpec, ReadOrder};
use crate::runtime::Resources;

/// This is more than the largest segment has, so the table has several.
const ROWS: u64 = 300_000;

fn has_zero_weight(row: u64) -> bool {
    row % 7 == 3
}

/// A table whose first column holds each row's source number, and whose second holds its weight.
fn numbered_table(context: &Context) -> RawTable {
    let column =
        |value: fn(u64) -> f32| Arc::new(Float32Array::from_iter_values((0..ROWS).map(value))) as ArrayRef;
    let numbers = column(|row| row as f32);
    let weights = column(|row| if has_zero_weight(row) { 0.0 } else { 2.0 });
    let batch = RecordBatch::try_from_iter([("number", numbers), ("weight", weights)]).unwrap();
    let input = Input::open(context, Source::from(batch), ReadOrder::Sorted).unwrap();
    let encoder =
        Encoder::new(vec![ColumnSpec::new("number"), ColumnSpec::checked("weight", ValueCheck::weight())]);
    let mut table = RawTable::read(context, input, encoder, Some(1)).unwrap();
    table.divide(context, side(false).unwrap()).unwrap();
    table
}

fn context() -> Context {
    Context::new(Resources { threads: Some(2), memory: Some(256 << 20), ..Resources::default() }).unwrap()
}

fn side(held_out: bool) -> Option<Holdout> {
    Some(Holdout {
        key: HoldoutKey::Row,
        draws: RandomStream::new(1, Purpose::Holdout),
        fraction: 0.25,
        held_out,
    })
}

#[test]
fn every_scanned_row_can_be_traced_to_its_source_number() {
    let context = context();
    let table = numbered_table(&context);
    for view in [None, side(false), side(true)].map(|holdout| table.view(holdout)) {
        assert!(view.segment_count() > 1);
        for segment in 0..view.segment_count() {
            let mut scanned = Vec::new();
            let collect = |slice: ColumnSlice<'_>| {
                scanned.extend(slice.values.iter().map(|&number| number as u64));
                Ok(())
            };
            view.scan(&context, segment, &[0], collect).unwrap();
            assert!(!scanned.is_empty());
            assert_eq!(view.source_row_numbers(segment).unwrap(), scanned);
        }
    }
}

#[test]
fn each_row_has_zero_weight_or_is_on_exactly_one_side_of_a_holdout() {
    let context = context();
    let table = numbered_table(&context);
    let training = table.view(side(false));
    let held_out = table.view(side(true));
    let mut next_row = 0;
    for segment in 0..training.segment_count() {
        assert_eq!(table.source_rows(segment).start, next_row);
        let statuses =
            training.row_statuses(segment).unwrap().into_iter().zip(held_out.row_statuses(segment).unwrap());
        for pair in statuses {
            match pair {
                (RowStatus::ZeroWeight, RowStatus::ZeroWeight) => assert!(has_zero_weight(next_row)),
                (RowStatus::InView, RowStatus::OtherSide) | (RowStatus::OtherSide, RowStatus::InView) => {
                    assert!(!has_zero_weight(next_row))
                }
                _ => panic!("row {next_row} has the statuses {pair:?}"),
            }
            next_row += 1;
        }
    }
    assert_eq!(next_row, ROWS);
}
