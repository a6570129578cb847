//! Starts a job from an earlier model, to continue or to refresh it.
//!
//! Before the rows are read, the model's classes and categories go into the encoder's dictionaries. After the sketch,
//! its trees are [translated](EarlierModel::new) to the job's features. When the rows are binned, its margins become
//! their [base margins](EarlierModel::build_pages).

mod margins;
mod translate;

use foldhash::HashMap;

pub(super) use self::translate::{EarlierModel, check_monotone};
use super::absent::AbsentFeatures;
use crate::base::clock::Clock;
use crate::base::error::quoted;
use crate::base::feature::{Feature, FeatureKind};
use crate::base::option_names::{CATEGORICAL, INIT};
use crate::ingest::{ColumnSpec, Kind, Quantity};
use crate::model::{Tree, class_count};
use crate::{Model, Result};

/// The features that the model's trees test, and those whose categories it knows. A name may occur several times.
pub(super) fn needed_features(model: &Model) -> impl Iterator<Item = &str> {
    let splits = model.trees.iter().flat_map(Tree::splits);
    let tested = splits.map(|(_, split)| &model.features[split.feature as usize]);
    let categorical = model.features.iter().filter(|feature| feature.is_categorical());
    tested.chain(categorical).map(|feature| &*feature.name)
}

/// Starts the dictionary of a categorical `label` with the model's classes, so that they keep their numbers.
pub(super) fn seed_classes(model: &Model, label: &ColumnSpec, label_kind: Kind) -> Result<()> {
    match &label.dictionary {
        Some(dictionary) => dictionary.seed(&label.name, &class_names(model, label_kind)),
        None if model.classes().is_empty() => Ok(()),
        None => bail!(
            Data,
            "the model to continue has class names, and {} holds numbers; name it in `{CATEGORICAL}`",
            quoted(&label.name)
        ),
    }
}

/// The names of the model's classes. If it has only numbers for them, they are spelt as a label of this kind spells
/// them.
fn class_names(model: &Model, label_kind: Kind) -> Vec<String> {
    match label_kind {
        _ if !model.classes().is_empty() => model.classes().into(),
        Kind::Number => (0..class_count(&model.task)).map(|class| class.to_string()).collect(),
        Kind::Boolean => ["false", "true"].map(String::from).into(),
        _ => Vec::new(),
    }
}

/// Checks that the job's `features` include each of the model's, of the same kind.
///
/// Each dictionary starts with the model's categories, so that they are kept even if no new row has them.
pub(super) fn seed_categories(
    model: &Model,
    features: &[ColumnSpec],
    absent: Option<&AbsentFeatures>,
) -> Result<()> {
    let specs: HashMap<&String, &ColumnSpec> = features.iter().map(|spec| (&spec.name, spec)).collect();
    for Feature { name, kind } in &model.features {
        match (kind, specs.get(name)) {
            (FeatureKind::Numeric | FeatureKind::Temporal(_), Some(spec)) if spec.dictionary.is_none() => {
                if spec.quantity != Quantity::Any && spec.clock != kind.clock() {
                    bail!(
                        Data,
                        "{} holds {} in the model to continue, but not in the data; cast it",
                        quoted(name),
                        kind.clock().map_or("numbers", Clock::in_words)
                    );
                }
            }
            (FeatureKind::Numeric, None) if absent.is_some_and(|absent| absent.is_model_feature(name)) => {}
            (FeatureKind::Categorical(_), Some(ColumnSpec { is_ordered: true, .. })) => {}
            (FeatureKind::Categorical(categories), Some(ColumnSpec { dictionary: Some(dictionary), .. })) => {
                dictionary.seed(name, categories)?
            }
            (FeatureKind::CategoryCodes, _) => {
                bail!(
                    Model,
                    "the model to continue has no names for the categories of {}; leave out `{INIT}`",
                    quoted(name)
                )
            }
            (_, None) => bail!(
                Data,
                "the model to continue has the feature {}, and this job does not; make them agree, or leave out `{INIT}`",
                quoted(name)
            ),
            (_, Some(_)) => bail!(
                Data,
                "{} is a number in only one of the data and the model to continue; see `{CATEGORICAL}`",
                quoted(name)
            ),
        }
    }
    Ok(())
}
