//! Decides the learning task from the labels: the objective if none was given, the number of outputs, and the classes.

pub(super) mod doubts;
mod range;
mod summary;

pub(super) use self::range::LabelRange;
pub(super) use self::summary::LabelSummary;
use super::Settings;
use super::binner::Schema;
use crate::base::MAX_CLASSES;
use crate::base::error::{quoted, quoted_list, suggestion};
use crate::base::named::Named;
use crate::base::option_names::{CATEGORICAL, LABEL, POSITIVE};
use crate::ingest::{ColumnSpec, Dictionary};
use crate::loss::objective::{LearningTask, Objective, ObjectiveOptions};
use crate::runtime::Context;
use crate::{Params, Result};

/// The learning task, and the classes of a text label.
#[derive(Clone, Debug)]
pub(super) struct Labels {
    pub task: LearningTask,
    /// The name of each class, by class number. Empty for a numeric label.
    pub classes: Vec<String>,
    /// The class number of each id in the label's dictionary. It is NaN for a value that only rows of zero weight have.
    pub class_of_id: Option<Vec<f32>>,
}

/// One class of a text label.
struct Class {
    name: String,
    /// The id of the name in the label's dictionary.
    id: usize,
}

impl Labels {
    /// The first of `summaries` describes the training rows, and any others describe held-out rows. A class that occurs
    /// only in held-out rows still gets a number.
    pub fn new(
        context: &Context,
        labels: &[ColumnSpec],
        schema: &Schema,
        settings: &Settings,
        summaries: &[&LabelSummary],
    ) -> Result<Self> {
        let objective = schema.objective;
        let params = &settings.params;
        let Some(dictionary) = &labels[0].dictionary else {
            let task = numeric_task(labels, objective.unwrap_or(Objective::SquaredError), params, summaries)?;
            return Ok(Self { task, classes: Vec::new(), class_of_id: None });
        };
        let label = TextLabel { name: quoted(&labels[0].name), dictionary };
        let positive = settings.roles.positive.as_deref();

        let all_values = dictionary.sorted(|_| true);
        if all_values.len() > MAX_CLASSES {
            bail!(Data, "the label {} has over {MAX_CLASSES} different values; check `{LABEL}`", label.name);
        }
        let mut class_of_id = vec![f32::NAN; all_values.len()];
        let mut classes: Vec<Class> =
            all_values.into_iter().map(|(name, id)| Class { name, id: id as usize }).collect();
        // The dictionary is seeded with the classes of any model that is continued, and those always stay.
        classes.retain(|class| {
            class.id < dictionary.seeded() || summaries.iter().any(|summary| summary.has_class(class.id))
        });
        if settings.init.is_some() {
            label.follow_continued_model(&mut classes, positive)?;
        }
        let names = Vec::from_iter(classes.iter().map(|class| &*class.name));
        let roles = &settings.roles;
        if settings.init.is_none() && !roles.categorical.contains(&labels[0].name) {
            doubts::check_spellings(&labels[0].name, &names)?;
            if objective.is_none() && !roles.is_categorical(&labels[0].name) {
                doubts::check_not_numbers(&labels[0].name, &names, schema.has_declared_classes)?;
            }
        }
        let objective = label.choose_objective(&classes, objective, params)?;
        if let Some(positive) = positive {
            label.put_positive_second(&mut classes, positive, objective)?;
        }
        context.note(&if objective.is_multiclass() {
            format!("the label {} has {} classes: {}", label.name, classes.len(), list(&classes))
        } else {
            format!(
                "the positive class is {}, against {}",
                quoted(&classes[1].name),
                quoted(&classes[0].name)
            )
        });

        for (number, class) in classes.iter().enumerate() {
            class_of_id[class.id] = number as f32;
        }
        let outputs = if objective.is_multiclass() { classes.len() } else { 1 };
        Ok(Self {
            task: LearningTask { objective, outputs, options: ObjectiveOptions::new(objective, params)? },
            classes: classes.into_iter().map(|class| class.name).collect(),
            class_of_id: Some(class_of_id),
        })
    }
}

/// `num_class`, unless it is left to be counted.
fn given_class_count(params: &Params) -> Option<usize> {
    params.num_class.filter(|&classes| classes > 0)
}

/// The task for labels that are numbers, which may be the numbers of classes.
fn numeric_task(
    labels: &[ColumnSpec],
    objective: Objective,
    params: &Params,
    summaries: &[&LabelSummary],
) -> Result<LearningTask> {
    let options = ObjectiveOptions::new(objective, params)?;
    let given_classes = given_class_count(params);
    let class_limit = summaries.iter().map(|summary| summary.class_limit()).max().unwrap_or(0);
    let present = (0..class_limit).filter(|&class| summaries[0].has_class(class)).count();
    // Numbers with such large gaps are probably ids, such as 200 and 404. Each unused number would cost a tree a round.
    if given_classes.is_none() && class_limit > 2 * present.max(8) {
        bail!(
            Data,
            "the label {} has {present} values, but numbers classes up to {}; name it in `{CATEGORICAL}`, or set `num_class`",
            quoted(&labels[0].name),
            class_limit - 1
        );
    }
    let outputs = if objective.is_multiclass() {
        given_classes.unwrap_or(class_limit.max(2))
    } else if objective.has_interval_labels() {
        1
    } else {
        labels.len().max(options.levels.len())
    };
    Ok(LearningTask { objective, outputs, options })
}

/// A label column whose values are the names of classes.
struct TextLabel<'a> {
    /// The column's name, quoted for messages.
    name: String,
    dictionary: &'a Dictionary,
}

impl TextLabel<'_> {
    /// Puts the classes in the order of the model that is continued, and refuses those that contradict it.
    fn follow_continued_model(&self, classes: &mut [Class], positive: Option<&str>) -> Result<()> {
        let name = &self.name;
        let model_classes = self.dictionary.seeded();
        if model_classes == 0 {
            if positive.is_none() {
                bail!(
                    Data,
                    "the model to continue has numbered classes, and the label {name} holds names; give their numbers, or for two classes name the second in `{POSITIVE}`"
                );
            }
            return Ok(());
        }
        // The model's classes were seeded in its own order, so they have the first ids.
        classes.sort_by_key(|class| class.id);
        if let Some(new) = classes.get(model_classes) {
            bail!(
                Data,
                "the label {name} has the class {}, and the model to continue does not; train afresh",
                quoted(&new.name)
            );
        }
        if positive.is_some_and(|positive| {
            self.dictionary.canonical_spelling(positive).as_deref() != Some(&classes[1].name)
                && positive != classes[1].name
        }) {
            bail!(
                Usage,
                "the model to continue has {} as its positive class; leave out `{POSITIVE}`",
                quoted(&classes[1].name)
            );
        }
        Ok(())
    }

    /// Returns the given objective or the default for this many classes, and refuses one that does not suit them.
    fn choose_objective(
        &self,
        classes: &[Class],
        given: Option<Objective>,
        params: &Params,
    ) -> Result<Objective> {
        let name = &self.name;
        let count = classes.len();
        let shown = list(classes);
        let objective =
            given.unwrap_or(if count > 2 { Objective::Softprob } else { Objective::BinaryLogistic });
        if count < 2 {
            bail!(Data, "the label {name} has only the class {shown}; training needs rows of at least two");
        }
        if count > 2 && !objective.is_multiclass() {
            bail!(
                Data,
                "the label {name} has {count} classes ({shown}), but `{}` takes two; use `multi:softprob`",
                objective.name()
            );
        }
        if objective.is_multiclass()
            && let Some(given_count) = given_class_count(params)
            && given_count != count
        {
            bail!(
                Data,
                "the label {name} has {count} classes ({shown}), but `num_class` is {given_count}; leave it out"
            );
        }
        Ok(objective)
    }

    /// Makes the class that the user named the positive one, which is number 1.
    fn put_positive_second(&self, classes: &mut [Class], positive: &str, objective: Objective) -> Result<()> {
        let name = &self.name;
        if objective.is_multiclass() {
            bail!(
                Usage,
                "`{POSITIVE}` needs two classes and a binary objective, but {name} has {} under `{}`; leave it out",
                list(classes),
                objective.name()
            );
        }
        let positive = &*self.dictionary.canonical_spelling(positive).unwrap_or(positive.into());
        let Some(position) = classes.iter().position(|class| class.name == positive) else {
            let advice = suggestion(positive, classes.iter().map(|class| class.name.as_str()));
            bail!(Data, "the label {name} has no class {}; {advice}", quoted(positive));
        };
        classes.swap(position, 1);
        Ok(())
    }
}

fn list(classes: &[Class]) -> String {
    quoted_list(classes.iter().map(|class| class.name.as_str()))
}
