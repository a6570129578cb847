//! The summary of a model, as lines of a heading and a text.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use super::format_significant;
use crate::base::error::{printable, quoted, quoted_list};
use crate::model::{Model, Tree};

/// The summary shows the intercepts of this many outputs.
const MAX_SHOWN_INTERCEPTS: usize = 12;
/// Headings are padded to the longest one, but not beyond this width.
const MAX_HEADING_WIDTH: usize = 60;

impl Model {
    /// The number of trees, over all rounds and outputs.
    pub fn tree_count(&self) -> usize {
        self.trees.len()
    }

    /// The heading and the text of each line of the summary. A line that would have no text is left out.
    pub(crate) fn summary_lines(&self) -> Vec<(String, String)> {
        let list = |names: &[String]| quoted_list(names.iter().map(String::as_str));
        let is_custom = self.recipe().is_some_and(|recipe| recipe.custom_objective);
        let order = |(index, name)| Some(format!("{}: {}", quoted(name), list(self.order_of(index)?)));
        let orders = Vec::from_iter(self.feature_names().enumerate().filter_map(order));
        let holdout = self.recipe().and_then(|recipe| recipe.latest_holdout.as_ref()).map(|holdout| {
            let gap = holdout.gap.as_ref().map(|gap| format!(", after a gap of {}", printable(gap)));
            format!(
                "the latest {} of the rows by {}{}",
                holdout.share,
                quoted(&holdout.time),
                gap.unwrap_or_default()
            )
        });
        let decay = self.recipe().and_then(|recipe| recipe.decay.as_ref());
        let lines = [
            ("Objective", self.objective().to_owned() + if is_custom { ", with a custom loss" } else { "" }),
            ("Parameters", self.describe_parameters()),
            ("Rows", self.training_rows().map_or(String::new(), |rows| rows.to_string())),
            ("Label", list(self.label_columns())),
            ("Weight", quoted_list(self.weight_column())),
            ("Group", quoted_list(self.group_column())),
            ("Missing", self.missing().map_or(String::new(), |number| number.to_string())),
            ("Missing cells", list(self.text_record().missing.as_deref().unwrap_or_default())),
            ("Notation", self.describe_notations()),
            ("Classes", list(self.classes())),
            ("Outputs", if self.task.outputs > 1 { self.task.outputs.to_string() } else { String::new() }),
            ("Features", self.describe_features()),
            ("Rounds", self.describe_rounds()),
            ("Trees", self.describe_trees()),
            ("Base score", self.describe_intercepts()),
            (
                if self.exposure_column().is_some() { "Exposure" } else { "Base margin" },
                list(self.base_margin_columns()),
            ),
            ("Ordered", orders.join("; ")),
            ("Holdout", holdout.unwrap_or_default()),
            (
                "Half-life",
                decay.map_or(String::new(), |it| {
                    format!("{}, by {}", printable(&it.half_life), quoted(&it.time))
                }),
            ),
        ];
        let lines = lines.into_iter().filter(|(_, text)| !text.is_empty());
        let metrics = self.final_metrics().map(|metric| {
            let mark = if metric.is_estimate { " (estimated)" } else { "" };
            (printable(&format!("{} {}", metric.set, metric.metric)), format_significant(metric.value) + mark)
        });
        lines.map(|(heading, text)| (heading.to_owned(), text)).chain(metrics).collect()
    }

    fn describe_parameters(&self) -> String {
        let parameters = self.parameters().into_iter().filter(|(name, _)| name != "objective");
        Vec::from_iter(parameters.map(|(name, text)| printable(&format!("{name}={text}")))).join(" ")
    }

    /// Each notation that is not plain, with the columns that have it.
    fn describe_notations(&self) -> String {
        let mut columns_by_notation = BTreeMap::<String, Vec<&str>>::new();
        for (name, notation) in &self.text_record().columns {
            columns_by_notation.entry(notation.to_string()).or_default().push(name);
        }
        let describe = |(notation, columns)| format!("{}: {notation}", quoted_list(columns));
        Vec::from_iter(columns_by_notation.into_iter().map(describe)).join("; ")
    }

    fn describe_features(&self) -> String {
        let categorical = self.features.iter().filter(|feature| feature.is_categorical()).count();
        let used = self.importance().iter().filter(|feature| feature.weight > 0).count();
        let unnamed = if self.has_names { "" } else { ", without names" };
        format!("{} ({categorical} categorical, {used} used){unnamed}", self.features.len())
    }

    fn describe_rounds(&self) -> String {
        let rounds = self.rounds();
        match self.best_rounds() {
            Some(best) if best < rounds => format!("{rounds}, of which prediction uses the best {best}"),
            Some(_) => format!("{rounds}, chosen by early stopping"),
            None => rounds.to_string(),
        }
    }

    fn describe_trees(&self) -> String {
        let trees = &self.trees;
        let leaves: usize = trees.iter().map(|tree| tree.splits().count() + 1).sum();
        let depth = trees.iter().map(Tree::depth).max().unwrap_or(0);
        let mut text = format!("{} ({leaves} leaves, depth up to {depth})", trees.len());
        if trees.iter().any(|tree| tree.width > 1) {
            text += ", vector leaves";
        }
        if trees.iter().any(|tree| tree.nodes.len() > 1 && tree.nodes[0].cover == 0.0) {
            text += ", saved without gains or covers";
        }
        if self.shape.parallel_trees > 1 {
            text += ", in forests";
        }
        text
    }

    fn describe_intercepts(&self) -> String {
        let shown =
            self.base_score.iter().take(MAX_SHOWN_INTERCEPTS).map(|&score| format_significant(score.into()));
        let more = if self.base_score.len() > MAX_SHOWN_INTERCEPTS { ", …" } else { "" };
        Vec::from_iter(shown).join(", ") + more
    }
}

/// A summary of a few lines: the objective, the sizes, and the metrics at the last or best round.
impl Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = self.summary_lines();
        let longest = lines.iter().map(|(heading, _)| heading.chars().count()).max().unwrap_or(0);
        let width = longest.min(MAX_HEADING_WIDTH);
        for (heading, text) in lines {
            writeln!(f, "{heading:width$}  {text}")?;
        }
        Ok(())
    }
}
