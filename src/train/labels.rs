//! The pass over labels and weights, and the task that follows from it.

use arrowwood_kernels::sum::ExactSum;

use crate::context::Context;
use crate::error::{listed, quoted, suggestion};
use crate::ingest::{ColumnSpec, View};
use crate::objective::{LabelSums, MOST_CLASSES, Objective, Task};
use crate::params::Named;
use crate::pipeline::{Footprint, Pipeline};
use crate::{Params, Result};

/// What a view's labels and weights come to.
#[derive(Debug, Default)]
pub(super) struct Survey {
    /// For each segment.
    pub rows: Vec<usize>,
    pub max_weight: f32,
    /// Of the weights, the weighted labels, and their sizes.
    sums: [ExactSum; 3],
    /// By class number or id, up to the largest that occurs.
    class_weights: Vec<Option<Box<ExactSum>>>,
}

impl Survey {
    /// `targets` are the label's column and perhaps the weight's. Labels below `classes` are counted by value.
    pub fn take(context: &Context, view: View<'_>, targets: &[usize], classes: usize) -> Result<Self> {
        let survey = |segment| {
            let mut found = Self { rows: vec![0], ..Self::default() };
            view.scan(context, segment, &targets[..1], |run| {
                found.add(context, run.values, run.weights, classes);
                Ok(())
            })?;
            Ok(found)
        };
        let mut total = Self::default();
        let footprint = Footprint { fixed: 0, per_item: view.table.sizes.scan_bytes };
        Pipeline::new(context, "checking", footprint)?.run(
            (0..view.segments()).map(Ok),
            survey,
            |found| {
                total.merge(found);
                Ok(())
            },
        )?;
        Ok(total)
    }

    fn add(&mut self, context: &Context, labels: &[f32], weights: Option<&[f32]>, classes: usize) {
        let weight = |row: usize| weights.map_or(1.0, |weights| weights[row]);
        self.rows[0] += labels.len();
        self.max_weight = (0..labels.len()).map(weight).fold(self.max_weight, f32::max);
        for (sum, factor) in self.sums.iter_mut().zip([|_| 1.0, |label| label, f32::abs]) {
            sum.add_chunks(context.simd, labels.len(), |start, out| {
                (start..)
                    .zip(out)
                    .for_each(|(row, out)| *out = f64::from(weight(row)) * f64::from(factor(labels[row])));
            });
        }
        let mut counts = Vec::new();
        for (row, &label) in labels.iter().enumerate() {
            let class = label as usize;
            if class < classes && class as f32 == label {
                if class >= counts.len() {
                    counts.resize(class + 1, 0u64);
                }
                match weights {
                    Some(weights) => self.class(class).add(weights[row].into()),
                    None => counts[class] += 1,
                }
            }
        }
        counts
            .into_iter()
            .enumerate()
            .filter(|(_, count)| *count > 0)
            .for_each(|(class, count)| self.class(class).add(count as f64));
    }

    fn class(&mut self, class: usize) -> &mut ExactSum {
        if class >= self.class_weights.len() {
            self.class_weights.resize(class + 1, None);
        }
        self.class_weights[class].get_or_insert_default()
    }

    fn merge(&mut self, later: Self) {
        self.rows.extend(&later.rows);
        self.max_weight = self.max_weight.max(later.max_weight);
        self.sums.iter_mut().zip(&later.sums).for_each(|(sum, later)| sum.merge(later));
        for (class, weight) in later.class_weights.iter().enumerate() {
            weight.iter().for_each(|weight| self.class(class).merge(weight));
        }
    }

    pub fn total_rows(&self) -> u64 {
        self.rows.iter().map(|&rows| rows as u64).sum()
    }

    pub fn has_class(&self, class: usize) -> bool {
        self.class_weights.get(class).is_some_and(Option::is_some)
    }

    fn class_weight(&self, class: usize) -> f64 {
        self.class_weights.get(class).and_then(Option::as_ref).map_or(0.0, |sum| sum.value())
    }
}

/// The task, with what the labels say about it.
#[derive(Debug)]
pub(super) struct Labels {
    pub task: Task,
    pub sums: LabelSums,
    /// By class number; empty for a numeric label.
    pub classes: Vec<String>,
    /// The class of each id in the label's dictionary; NaN for a name that only weightless rows have.
    pub class_of_id: Option<Vec<f32>>,
}

impl Labels {
    /// How many whole-number labels a [`Survey`] should count by value.
    pub fn counted(label: &ColumnSpec, params: &Params) -> usize {
        if label.dictionary.is_some() || params.objective.is_some_and(Objective::is_multiclass) {
            MOST_CLASSES
        } else {
            2
        }
    }

    /// `training` is the first of `surveys`; a class may also occur only in the held-out rows.
    pub fn new(
        context: &Context,
        label: &ColumnSpec,
        positive: Option<&str>,
        params: &Params,
        surveys: &[&Survey],
    ) -> Result<Self> {
        let training = surveys[0];
        let [weight, weighted_labels, weighted_sizes] = training.sums.each_ref().map(ExactSum::value);
        let highest = surveys.iter().map(|survey| survey.class_weights.len()).max().unwrap_or(0);
        let asked = params.num_class.filter(|&classes| classes > 0);
        let Some(dictionary) = &label.dictionary else {
            let objective = params.objective.unwrap_or(Objective::SquaredError);
            let outputs = if objective.is_multiclass() { asked.unwrap_or(highest.max(2)) } else { 1 };
            let present = (0..highest).filter(|&class| training.has_class(class)).count();
            if asked.is_none() && outputs > 2 * present.max(8) {
                let (name, last) = (quoted(&label.name), outputs - 1);
                bail!(
                    Data,
                    "the label {name} has {present} values, but numbers classes up to {last}; name it in `--categorical`, or set `num_class`"
                );
            }
            let class_weights = (0..outputs.max(2)).map(|class| training.class_weight(class)).collect();
            let sums = LabelSums { weight, weighted_labels, weighted_sizes, class_weights };
            return Ok(Self {
                task: task(objective, outputs, params)?,
                sums,
                classes: Vec::new(),
                class_of_id: None,
            });
        };

        let (name, mut found) = (quoted(&label.name), dictionary.sorted());
        if found.len() > MOST_CLASSES {
            bail!(Data, "the label {name} has over {MOST_CLASSES} different values; check `--label`");
        }
        let mut class_of_id = vec![f32::NAN; found.len()];
        found.retain(|(_, id)| surveys.iter().any(|survey| survey.has_class(*id as usize)));
        let (count, shown) = (found.len(), listed(found.iter().map(|(name, _)| name.as_str())));
        let objective = params.objective.unwrap_or(if count > 2 {
            Objective::Softprob
        } else {
            Objective::BinaryLogistic
        });
        if count < 2 {
            bail!(Data, "the label {name} has only the class {shown}; training needs rows of at least two");
        } else if count > 2 && !objective.is_multiclass() {
            bail!(
                Data,
                "the label {name} has {count} classes ({shown}), but `{}` takes two; use `multi:softprob`",
                objective.name()
            );
        } else if let Some(asked) = asked.filter(|&asked| asked != count && objective.is_multiclass()) {
            bail!(
                Data,
                "the label {name} has {count} classes ({shown}), but `num_class` is {asked}; leave it out"
            );
        }
        if let Some(positive) = positive.map(|name| dictionary.spelling(name).unwrap_or(name)) {
            if objective.is_multiclass() {
                bail!(
                    Usage,
                    "`--positive` needs two classes and a binary objective, but {name} has {shown} under `{}`; leave it out",
                    objective.name()
                );
            }
            match found.iter().position(|(name, _)| name == positive) {
                Some(position) => found.swap(position, 1),
                None => bail!(
                    Data,
                    "the label {name} has no class {}; {}",
                    quoted(positive),
                    suggestion(positive, found.iter().map(|class| class.0.as_str()))
                ),
            }
        }
        context.note(&match objective.is_multiclass() {
            true => format!("the label {name} has {count} classes: {shown}"),
            false => {
                format!("the positive class is {}, against {}", quoted(&found[1].0), quoted(&found[0].0))
            }
        });
        found.iter().enumerate().for_each(|(class, (_, id))| class_of_id[*id as usize] = class as f32);
        let class_weights: Vec<f64> =
            found.iter().map(|(_, id)| training.class_weight(*id as usize)).collect();
        Ok(Self {
            task: task(objective, if objective.is_multiclass() { count } else { 1 }, params)?,
            sums: LabelSums {
                weight,
                weighted_labels: class_weights[1],
                weighted_sizes: class_weights[1],
                class_weights,
            },
            classes: found.into_iter().map(|(name, _)| name).collect(),
            class_of_id: Some(class_of_id),
        })
    }

    /// The prediction before any tree: as given, or else estimated.
    pub fn base_score(&self, params: &Params) -> Result<Vec<f32>> {
        let (given, task) = (&params.base_score, &self.task);
        if let Some(score) = given
            .iter()
            .find(|&&score| task.objective.predicts_probability() && (score <= 0.0 || score >= 1.0))
        {
            bail!(
                Usage,
                "`base_score` is {score}, but `{}` needs a probability between 0 and 1",
                task.objective.name()
            );
        }
        match given.len() {
            0 => Ok(task.intercept(&self.sums)),
            1 => Ok(vec![given[0]; task.outputs]),
            count if count == task.outputs => Ok(given.clone()),
            count => bail!(
                Usage,
                "`base_score` has {count} numbers; give one, or one for each of the {} outputs",
                task.outputs
            ),
        }
    }
}

/// Refuses the parameters that `objective` would ignore.
pub(super) fn task(objective: Objective, outputs: usize, params: &Params) -> Result<Task> {
    let name = objective.name();
    match (objective.is_multiclass(), params.num_class) {
        (true, Some(1)) => {
            bail!(Usage, "`{name}` needs `num_class` of 2 or more; leave it out to have it counted")
        }
        (true, _) if params.scale_pos_weight != 1.0 => {
            bail!(Usage, "`scale_pos_weight` does not apply to `{name}`; use `--weight`")
        }
        (false, Some(2..)) => {
            bail!(Usage, "`num_class` does not apply to `{name}`; leave it out, or use `multi:softprob`")
        }
        _ => Ok(Task { objective, outputs, scale_pos_weight: params.scale_pos_weight }),
    }
}
