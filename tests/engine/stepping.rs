//! Training a round at a time, a learning rate for each round, and slices of a model.

use std::sync::Arc;

use arrowwood::{
    BinnedTable, CallbackError, CustomObjective, ErrorKind, Model, PredictionKind, Predictor, Rows, Stepper,
    Trainer,
};

use crate::same_bytes::{jobs, repeated_table};
use crate::support::*;

fn stepper(text: &str, table: &Arc<BinnedTable>) -> Stepper {
    Trainer::new(params(text)).stepper(table.clone()).unwrap()
}

fn margins(model: &Model, rows: &arrow_array::RecordBatch) -> Vec<f32> {
    column(&Predictor::new(model).kind(PredictionKind::Margin).predict(rows).unwrap(), 0)
}

#[test]
fn steps_give_the_bytes_of_plain_training_whatever_comes_between_them() {
    let rows = table(2000);
    for (number, (plain, binning)) in jobs().into_iter().zip(jobs()).enumerate() {
        let Ok(binned) = binning.bin(rows.clone()).map(Arc::new) else { continue };
        let expected = bytes(&plain.train(rows.clone()).unwrap());
        let [mut alone, mut first, mut second] = [(); 3].map(|()| stepper("", &binned));
        (0..3).for_each(|_| alone.step().unwrap());
        // These two take the table's one session from each other at every step.
        for _ in 0..3 {
            first.step().unwrap();
            first.rows("train").unwrap();
            second.step().unwrap();
        }
        for stepper in [alone, first, second] {
            assert!(bytes(&stepper.model().unwrap()) == expected, "job {number}");
        }
    }
}

#[test]
fn a_rate_for_each_round_is_the_same_by_list_by_step_and_by_continuing() {
    let rows = table(2000);
    for objective in ["objective=reg:absoluteerror", "rate_drop=0.5 one_drop=1", "max_depth=3"] {
        let job = |rates: &str| trainer("y", &format!("{objective} {rates}"));
        let listed = job("learning_rates=0.9,0.5,0.5 eta=0.1").rounds(5).train(rows.clone()).unwrap();
        let mut stepper = stepper("", &job("").bin(rows.clone()).unwrap().into());
        for rate in [0.9, 0.5, 0.5, 0.1, 0.1] {
            stepper.set_learning_rate(rate).unwrap();
            stepper.step().unwrap();
        }
        assert!(bytes(&stepper.model().unwrap()) == bytes(&listed), "{objective}");

        let folder = Folder::new();
        let resumed = || job("learning_rates=0.9,0.5,0.5 eta=0.1").checkpoint(folder.path("kept"));
        resumed().rounds(2).train(rows.clone()).unwrap();
        assert!(bytes(&resumed().rounds(5).train(rows.clone()).unwrap()) == bytes(&listed), "{objective}");

        if !objective.contains("drop") {
            let start = job("eta=0.9").rounds(1).train(rows.clone()).unwrap();
            let continued = job("learning_rates=0.5,0.5 eta=0.1").init(start).rounds(4).train(rows.clone());
            assert_eq!(margins(&continued.unwrap(), &rows), margins(&listed, &rows), "{objective}");
        }
    }
    assert_mentions(trainer("y", "learning_rates=1").auto().train(rows).unwrap_err(), &["learning_rates"]);
}

struct SquaredError;

impl CustomObjective for SquaredError {
    fn gradients(&self, rows: Rows<'_>, output: usize, out: &mut [[f32; 2]]) -> Result<(), CallbackError> {
        for (row, out) in out.iter_mut().enumerate() {
            *out =
                [(rows.margins(output)[row] - rows.labels(output)[row]) * rows.weight(row), rows.weight(row)];
        }
        Ok(())
    }
}

pub fn step_on_squared_error(stepper: &mut Stepper) {
    let rows = stepper.rows_to_differentiate().unwrap();
    let outputs = rows.margins.len() / rows.weights.len();
    let hessians = Vec::from_iter((0..rows.margins.len()).map(|index| rows.weights[index / outputs]));
    let residuals = rows.margins.iter().zip(&rows.labels).map(|(margin, label)| margin - label);
    let gradients = Vec::from_iter(residuals.zip(&hessians).map(|(residual, weight)| residual * weight));
    stepper.step_with(&gradients, &hessians).unwrap();
}

#[test]
fn gradients_of_the_whole_set_give_the_model_of_the_same_loss_by_page() {
    let rows = table(3000);
    let jobs: [fn() -> Trainer<'static>; 4] = [
        || trainer("y", "max_depth=3").label("w"),
        || trainer("y", "max_depth=3 subsample=0.6").weight("w").holdout(0.2),
        || trainer("y", "max_depth=3 rate_drop=0.5 one_drop=1"),
        || trainer("y", "max_depth=3").group("stars"),
    ];
    for (number, job) in jobs.into_iter().enumerate() {
        let mut stepper = stepper("", &job().bin(rows.clone()).unwrap().into());
        (0..3).for_each(|_| step_on_squared_error(&mut stepper));
        let expected = job().objective(SquaredError).train(rows.clone()).unwrap();
        assert!(bytes(&stepper.model().unwrap()) == bytes(&expected), "job {number}");
    }
}

#[test]
fn sorted_and_spilled_rows_come_back_in_the_order_of_their_source() {
    let (folder, rows) = (Folder::new(), repeated_table(150_000));
    let path = folder.write("rows.parquet", &rows, 50_000);
    let labels = arrow_cast::cast(&rows["y"], &arrow_schema::DataType::Float32).unwrap();
    let labels = arrow_array::cast::as_primitive_array::<arrow_array::types::Float32Type>(&labels);
    let job = || trainer("y", "objective=survival:cox max_depth=2").threads(2);
    let least = enough(job().memory(1).train(&path).unwrap_err());
    let mut stepper = stepper("", &job().memory(least).bin(&path).unwrap().into());
    (0..2).for_each(|_| stepper.step().unwrap());
    let whole = stepper.rows("train").unwrap();
    assert!(whole.labels == **labels.values());
    assert!(whole.margins == margins(&stepper.model().unwrap(), &rows));
}

#[test]
fn parameters_change_between_steps_and_a_refused_step_changes_nothing() {
    let rows = table(2000);
    let binned = Arc::new(trainer("y", "").bin(rows.clone()).unwrap());
    let mut stepper = stepper("max_depth=1", &binned);
    stepper.step().unwrap();
    stepper.set_params(&params("max_depth=4 eval_metric=mae")).unwrap();
    assert_mentions(stepper.set_params(&params("max_bin=9")).unwrap_err(), &["max_bin", "fixed"]);
    assert_eq!(stepper.step_with(&[1.0; 7], &[1.0; 7]).unwrap_err().kind(), ErrorKind::Callback);
    assert_mentions(stepper.step_with(&[f32::NAN; 2000], &[1.0; 2000]).unwrap_err(), &["finite"]);
    assert_mentions(stepper.rows("eval").unwrap_err(), &["`eval`", "train"]);
    stepper.step().unwrap();

    let start = trainer("y", "max_depth=1").rounds(1).train(rows.clone()).unwrap();
    let continued = trainer("y", "max_depth=4").init(start).rounds(1).train(rows.clone()).unwrap();
    assert_eq!(margins(&stepper.model().unwrap(), &rows), margins(&continued, &rows));
    let [curve] = stepper.metrics() else { panic!("there is one metric") };
    assert!(curve.metric == "mae" && curve.values[0].is_nan() && curve.values[1] > 0.0);

    // A penalty needs no new session.
    let before = stepper.model().unwrap();
    let penalties = "lambda=90 alpha=9 gamma=3 min_child_weight=70";
    stepper.set_params(&params(penalties)).unwrap();
    stepper.step().unwrap();
    let continued = trainer("y", penalties).init(before).rounds(1).train(rows.clone()).unwrap();
    assert_eq!(margins(&stepper.model().unwrap(), &rows), margins(&continued, &rows));

    let refusal = |job: Trainer<'_>| job.stepper(binned.clone()).unwrap_err();
    assert_mentions(refusal(Trainer::new(params("tree_method=sampled"))), &["sampled"]);
    assert_mentions(refusal(Trainer::new(params("")).early_stopping(2)), &["early"]);
}

#[test]
fn a_slice_predicts_as_its_rounds_do() {
    let rows = table(1000);
    let model = trainer("grade", "max_depth=3 num_parallel_tree=2").rounds(5).train(rows.clone()).unwrap();
    let part = Model::from_bytes(&bytes(&model.slice(1..4).unwrap())).unwrap();
    assert_eq!(part.predict(&rows).unwrap(), Predictor::new(&model).rounds(1..4).predict(&rows).unwrap());
    assert_mentions(model.slice([5]).unwrap_err(), &["round 5"]);
}
