//! Checks that the workers of a distributed job were all given the same job.

use std::collections::BTreeMap;

use super::Settings;
use super::checkpoint::first_difference;
use crate::base::option_names::{CV, EVAL, FOLD_COLUMN, HOLDOUT, HOLDOUT_COLUMN, INIT, OptionName};
use crate::loss::objective::Objective;
use crate::params::options::Agreement;
use crate::runtime::Context;
use crate::{ModelFormat, Params, Result};

/// Fails on every worker, before any data is read, unless all have the same job and that job can be distributed.
pub(super) fn check_agreement(context: &Context, settings: &Settings, eval_sets: usize) -> Result<()> {
    let communicator = context.communicator();
    if communicator.is_alone() {
        return Ok(());
    }
    if settings.params.objective == Some(Objective::Cox) {
        bail!(
            Usage,
            "`survival:cox` cannot be distributed, since it puts all rows in order of time; train on one machine, or use `survival:aft`"
        );
    }
    if settings.folds.is_some() {
        bail!(Usage, "`{CV}` cannot be distributed; use `{HOLDOUT}`, or train on one machine");
    }
    if settings.has_folds() {
        bail!(
            Usage,
            "`{FOLD_COLUMN}` cannot be distributed; use `{HOLDOUT_COLUMN}`, or train on one machine"
        );
    }
    // The workers' descriptions arrive in order of rank, and each is compared with that of worker 0.
    let mut first: Option<BTreeMap<String, String>> = None;
    communicator.allgather_json(&describe_job(context, settings, eval_sets)?, |rank, other| {
        let first = first.get_or_insert_with(|| other.clone());
        let Some(name) = first_difference(first, &other) else { return Ok(()) };
        let [first_value, other_value] = [&*first, &other].map(|job| match job.get(name) {
            Some(value) if !value.is_empty() => value.as_str(),
            _ => Params::default_of(name).unwrap_or("not given"),
        });
        bail!(
            Usage,
            "`{name}` is {first_value} on worker 0, but {other_value} on worker {rank}; give every worker the same"
        )
    })
}

/// Lists everything that the workers must agree on, by the name that a refusal uses. An option's key is its
/// [`OptionName`] placeholder, which each worker's front end spells in its own way.
fn describe_job(
    context: &Context,
    settings: &Settings,
    eval_sets: usize,
) -> Result<BTreeMap<String, String>> {
    let mut job = settings.params_and_custom_code();
    for (option, items) in settings.options_with(Agreement::WorkersAndCheckpoint) {
        job.insert(OptionName(option.name).to_string(), items.join(","));
    }
    for (option, items) in settings.options_with(Agreement::Workers) {
        let value = if option.kind.is_list() { format!("{items:?}") } else { items.concat() };
        job.insert(OptionName(option.name).to_string(), value);
    }
    // Each worker has its own rows to measure on, and its own copy of the model to continue.
    job.insert(EVAL.to_string(), format!("{eval_sets} set(s)"));
    if let Some(model) = &settings.init {
        let hash = model.checksum(ModelFormat::Ubjson) as u64;
        job.insert(INIT.to_string(), format!("a model with the hash {hash:016x}"));
    }
    // These do not change the model, but they decide the steps that the workers take together.
    let device = if context.resources.cuda_ordinal()?.is_some() { "cuda" } else { "cpu" };
    job.insert("the device".into(), device.into());
    job.insert("the release".into(), env!("CARGO_PKG_VERSION").into());
    job.insert("sparse_threshold".into(), settings.params.sparse_threshold.to_string());
    Ok(job)
}
