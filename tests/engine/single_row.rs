//! One row at a time.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{Array, RecordBatch};
use arrow_schema::DataType;
use arrowwood::{Model, PredictionKind, Predictor, Trainer, Value};

use crate::fixtures::{fixtures, flat};
use crate::support::*;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

/// The system's allocator, with a count for each thread.
struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call is passed on unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: as above.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(address, layout) }
    }
}

fn cells(rows: &RecordBatch, row: usize) -> Vec<Value<'_>> {
    let cells = rows.columns().iter().map(|column| match column.data_type() {
        _ if column.is_null(row) => Value::Missing,
        DataType::Utf8 => column.as_string::<i32>().value(row).into(),
        DataType::Boolean => column.as_boolean().value(row).into(),
        _ => arrow_cast::cast(column, &DataType::Float64)
            .unwrap()
            .as_primitive::<Float64Type>()
            .value(row)
            .into(),
    });
    cells.collect()
}

/// Three threads share each scorer.
fn assert_rows_match_the_batch(model: &Model, batch: &RecordBatch) {
    use PredictionKind::*;
    let rows: Vec<_> = (0..batch.num_rows()).map(|row| cells(batch, row)).collect();
    for kind in [Value, Margin, Leaf, Class] {
        let predictor = Predictor::new(model).kind(kind).rounds(usize::from(kind == Margin)..model.rounds());
        let Ok(expected) = predictor.predict(batch) else {
            assert_eq!(kind, Class);
            continue;
        };
        let number = |name: Option<&str>| {
            model.classes().iter().position(|class| Some(&**class) == name).unwrap() as f32
        };
        let expected = expected
            .column(0)
            .as_string_opt::<i32>()
            .map_or_else(|| flat(&expected), |names| names.iter().map(number).collect());
        let scorer =
            predictor.row_scorer(batch.schema_ref().fields().iter().map(|field| field.name())).unwrap();
        let check = || {
            let (mut scores, before) = (vec![0.0; expected.len()], ALLOCATIONS.get());
            rows.iter()
                .zip(scores.chunks_mut(scorer.outputs()))
                .for_each(|(row, out)| scorer.predict(row, out).unwrap());
            assert!(before > 0 && ALLOCATIONS.get() == before && scores == expected, "{kind:?} of {model}");
        };
        std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(check)));
    }
}

#[test]
fn a_row_gets_the_bits_of_a_batch_and_allocates_nothing() {
    // Some of these rows have towns that training does not.
    for job in crate::same_bytes::jobs() {
        assert_rows_match_the_batch(&job.train(table(400)).unwrap(), &table(600).slice(350, 250));
    }
    fixtures().iter().for_each(|fixture| assert_rows_match_the_batch(&fixture.model("ubj"), &fixture.rows()));
}

#[test]
fn so_does_a_row_of_more_features_and_classes_than_the_stack_holds() {
    let column = |at: u64| (format!("x{at}"), numbers((0..900).map(|row| noise(row, at))));
    let label = ("y".into(), numbers((0..900).map(|row| (row % 300) as f64)));
    let rows = RecordBatch::try_from_iter((0..400).map(column).chain([label])).unwrap();
    let job =
        Trainer::new(params("objective=multi:softmax max_depth=2 max_bin=8 min_child_weight=0")).label("y");
    let model = job.rounds(2).train(rows.clone()).unwrap();
    assert!(model.importance().iter().filter(|feature| feature.weight > 0).count() > 256);
    assert_rows_match_the_batch(&model, &rows.slice(240, 40));
}

#[test]
fn a_bad_row_is_an_error() {
    let model = trainer("y", "").train(table(500)).unwrap();
    let refusal = |kind, names: &[&str]| Predictor::new(&model).kind(kind).row_scorer(names).err().unwrap();
    assert_mentions(refusal(PredictionKind::Value, &FEATURES[1..]), &["no column `real`"]);
    assert_mentions(refusal(PredictionKind::Value, &["real", "real"]), &["two columns"]);
    assert_mentions(refusal(PredictionKind::Contribs, &FEATURES), &["SHAP"]);
    let scorer = Predictor::new(&model).row_scorer(FEATURES).unwrap();
    assert_mentions(scorer.predict(&[Value::Missing; 5], &mut [0.0]).unwrap_err(), &["5 values"]);
    assert_mentions(scorer.predict(&["oops".into(); 6], &mut [0.0]).unwrap_err(), &["`real`", "oops"]);
}

#[test]
fn a_category_of_32_bit_floats_is_found() {
    let levels = arrow_array::Float32Array::from(vec![0.1, 0.2]);
    let rows = batch([("level", std::sync::Arc::new(levels)), ("y", numbers([0.0, 8.0]))]);
    let job = Trainer::new(params("eta=1 lambda=0")).label("y").categorical(["level"]).rounds(1);
    let scorer = Predictor::new(&job.train(rows).unwrap()).row_scorer(["level"]).unwrap();
    for (level, expected) in [(0.1f32, 0.0), (0.2, 8.0)] {
        let mut out = [f32::NAN];
        scorer.predict(&[level.into()], &mut out).unwrap();
        assert_eq!(out, [expected]);
    }
}

#[test]
fn a_row_gets_the_reasons_that_it_gets_in_a_batch() {
    let rows = table(200).project(&[0, 1, 2, 3, 4, 5]).unwrap();
    for job in [
        trainer("late", ""),
        trainer("grade", ""),
        trainer("y", "").label("w").ordered("size", ["S", "M", "L"]),
    ] {
        let model = job.train(table(900)).unwrap();
        let predictor = Predictor::new(&model).kind(PredictionKind::Reasons).top(2);
        let (batch, scorer) = (predictor.predict(&rows).unwrap(), predictor.row_scorer(FEATURES).unwrap());
        let first =
            batch.schema_ref().fields().iter().position(|field| field.name().starts_with("reason")).unwrap();
        for row in 0..rows.num_rows() {
            let cells = cells(&rows, row);
            let reasons = scorer.reasons(&cells).unwrap();
            assert_eq!(3 * reasons.len(), batch.num_columns() - first);
            for (reason, at) in reasons.iter().zip((first..).step_by(3)) {
                assert_eq!(reason.feature, batch.column(at).as_string::<i32>().value(row));
                assert_eq!(
                    reason.value,
                    cells[FEATURES.iter().position(|&name| name == reason.feature).unwrap()]
                );
                assert_eq!(reason.contribution, column(&batch, at + 2)[row]);
            }
        }
    }
}

#[test]
fn a_row_takes_every_integer_type_and_a_long_id_keeps_its_digits() {
    let ids = [7, -7, i64::MAX - 1, i64::MAX];
    let column = std::sync::Arc::new(arrow_array::Int64Array::from(ids.to_vec()));
    let rows = batch([("id", column), ("y", numbers([1.0, 2.0, 3.0, 4.0]))]);
    let job = Trainer::new(params("eta=1 lambda=0")).label("y").categorical(["id"]).rounds(1);
    let scorer = Predictor::owning(job.train(rows).unwrap()).row_scorer(["id"]).unwrap();
    let score = |value: Value<'_>| {
        let mut out = [f32::NAN];
        scorer.predict(&[value], &mut out).unwrap();
        out[0]
    };
    assert_eq!(
        [7u8.into(), 7u16.into(), 7u32.into(), 7u64.into(), 7u128.into(), 7usize.into()].map(score),
        [1.0; 6]
    );
    let negative =
        [(-7i8).into(), (-7i16).into(), (-7).into(), (-7i64).into(), (-7i128).into(), (-7isize).into()];
    assert_eq!(negative.map(score), [2.0; 6]);
    assert_eq!([ids[2].into(), (ids[3] as u64).into()].map(score), [3.0, 4.0]);
    assert_eq!(scorer.unseen_categories(), [("id", 0)]);
    assert_eq!([u128::MAX.into(), i128::MIN.into()].map(score), [score(Value::Missing); 2]);
    assert_eq!(scorer.unseen_categories(), [("id", 2)]);
}

#[test]
fn threads_share_a_predictor_that_owns_its_model_and_its_errors_have_a_place() {
    let rows = |towns: [&str; 3], sizes| batch([("town", strings(towns)), ("size", strings::<&str>(sizes))]);
    let training = batch([
        ("town", strings(["a", "b", "b"])),
        ("size", numbers([1.0, 1.0, 2.0])),
        ("y", numbers([0.0, 5.0, 9.0])),
    ]);
    let model = Trainer::new(params("lambda=0")).label("y").train(training).unwrap();
    let predictor = std::sync::Arc::new(Predictor::owning(model));
    let threads = [(); 4].map(|()| {
        let predictor = predictor.clone();
        std::thread::spawn(move || predictor.predict(&rows(["a", "z", "z"], ["1", "2", "3"])).unwrap())
    });
    let scores = threads.map(|thread| thread.join().unwrap());
    assert!(scores.iter().all(|batch| *batch == scores[0]));
    assert_eq!(predictor.model().unseen_categories(), [("town", 8)]);

    let bad = rows(["a"; 3], ["1", "2", "large"]);
    let place = |error: arrowwood::Error| (error.column().unwrap().to_owned(), error.row());
    assert_eq!(place(predictor.predict(&bad).unwrap_err()), ("size".into(), Some(2)));
    assert_eq!(place(predictor.predict(&bad.project(&[1]).unwrap()).unwrap_err()), ("town".into(), None));
    let scorer = predictor.row_scorer(["town", "size"]).unwrap();
    assert_eq!(
        place(scorer.predict(&["a".into(), "large".into()], &mut [0.0]).unwrap_err()),
        ("size".into(), None)
    );
}
