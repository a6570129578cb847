//! Tells the user what is about to be learnt, and what looks like a mistake.

use std::time::Instant;

use super::Prepared;
use crate::Result;
use crate::base::error::{quoted, quoted_list};
use crate::base::feature::Feature;
use crate::base::named::Named;
use crate::base::option_names::DROP;
use crate::runtime::Context;
use crate::stages::sketch::{BinKind, FeatureCuts};
use crate::train::Stats;
use crate::train::absent::AbsentFeatures;
use crate::train::job::PageSets;

/// Logs the size of the job, records it in `stats`, and warns about suspicious features.
///
/// The time since `started` counts as time spent on pages.
pub(super) fn summarize(prepared: &Prepared<'_>, started: Instant, stats: &mut Stats) -> Result<()> {
    let Prepared { job, rows: PageSets { sets, groups }, folds, .. } = prepared;
    let context = job.context;
    if job.settings.roles.group.is_some() {
        context.note(&format!("{} groups, the largest of {} rows", groups.count, groups.max_rows));
        stats.largest_group = Some(groups.max_rows);
    }
    let rows = context.communicator().allreduce_count(sets[0].rows())?;
    stats.rows = rows;
    stats.features =
        job.columns.absent.as_ref().map_or(job.columns.features.len(), AbsentFeatures::model_feature_count)
            - job.left_out.len();
    *stats.seconds.entry("pages").or_default() += started.elapsed().as_secs_f64();

    let objective = job.labels.task.objective.name();
    context.note(&format!("training `{objective}` on {rows} rows and {} features", stats.features));
    if let [period] = &stats.periods[..] {
        context.note(&format!("the job {period}"));
    } else if let Some(folds) = folds.as_ref().filter(|_| job.settings.has_folds()) {
        stats.periods = folds.periods();
    }
    let features = job.columns.features.iter().zip(&job.columns.cuts);
    let categorical: Vec<(&Feature, &FeatureCuts)> = features
        .filter(|(feature, _)| !feature.categories().is_empty() && !job.left_out.contains(&feature.name))
        .collect();
    if !categorical.is_empty() {
        context.note(&format!(
            "categorical: {}",
            quoted_list(categorical.iter().map(|(feature, _)| &*feature.name))
        ));
    }
    for &(feature, cuts) in &categorical {
        // `auto` makes good use of ids that repeat at all.
        if !job.settings.is_auto || matches!(cuts.kind, BinKind::Categorical { is_nearly_unique: true, .. }) {
            warn_if_nearly_unique(context, feature, rows);
        }
        note_pooling(context, feature, cuts);
    }
    for (feature, _) in &categorical {
        warn_if_spaces_differ(context, feature);
    }
    if job.columns.cuts.iter().all(|cuts| cuts.total_bins() < 2) {
        context.warn("no feature has two different values, so the model is a constant");
    }
    Ok(())
}

/// Warns about a feature with so many categories that it is probably an id, or numbers that were read as text.
fn warn_if_nearly_unique(context: &Context, feature: &Feature, rows: u64) {
    // The limit is half the rows. In a small table it rises towards nine tenths, and 20 categories are always fine.
    let limit = (rows / 2).max(100).min(rows - rows / 10).max(20);
    let count = feature.categories().len();
    if count as u64 > limit {
        let name = quoted(&feature.name);
        context.warn(&format!(
            "column {name} is read as {count} different names in {rows} rows; if it is an id, a date or a formatted number, convert it or use `{DROP}`"
        ));
    }
}

/// Says how much of a feature is pooled, if that is enough to matter.
fn note_pooling(context: &Context, feature: &Feature, cuts: &FeatureCuts) {
    const MIN_NOTED_SHARE: f64 = 0.01;
    let BinKind::Categorical { pooled_share: share @ MIN_NOTED_SHARE.., .. } = cuts.kind else { return };
    let name = quoted(&feature.name);
    if cuts.density == 0.0 {
        return context.warn(&format!(
            "every category of column {name} is too rare to keep, so no tree can use it; if it is an id, use `{DROP}`"
        ));
    }
    context.note(&format!(
        "column {name} keeps {} categories, and pools the rarer ones, which are {:.0}% of its values",
        cuts.count,
        100.0 * share
    ));
}

/// Warns about the first two categories of a feature that differ only in their spaces.
fn warn_if_spaces_differ(context: &Context, feature: &Feature) {
    let categories = feature.categories();
    for category in categories {
        let tidy = Vec::from_iter(category.split_whitespace()).join(" ");
        if tidy != *category && categories.binary_search(&tidy).is_ok() {
            context.warn(&format!(
                "column {} has both {} and {}, which differ only in spaces and are two categories; if they are one, tidy them",
                quoted(&feature.name),
                quoted(category),
                quoted(&tidy)
            ));
            return;
        }
    }
}
