//! Making sure that a checkpoint belongs to this job.

use std::collections::BTreeMap;
use std::hash::Hasher;

use twox_hash::XxHash3_64;

use super::{BoostRequest, Job, PageSets};
use crate::Result;
use crate::stages::sketch::BinKind;
use crate::train::checkpoint::Identity;
use crate::train::prepare::Prepared;
use crate::train::settings::OrderDependence;
use crate::train::state::BoostingState;
use crate::train::{Settings, Stats};

impl Job<'_> {
    /// Refuses resumed rounds that this job would not have made. A checkpoint cannot store the caller's functions or the
    /// margins of another model, so if the job has any of those, its first and its last round are run again.
    pub fn check_resumed(
        &self,
        rows: &PageSets,
        base_score: &[f32],
        state: &mut BoostingState,
    ) -> Result<()> {
        let Settings { init, custom, .. } = self.settings;
        let unstored = [
            (init.is_some(), "models to continue"),
            (custom.objective.is_some(), "custom objectives"),
            (!custom.metrics.is_empty(), "custom metrics"),
        ];
        let unstored: Vec<_> =
            unstored.into_iter().filter_map(|(applies, what)| applies.then_some(what)).collect();
        if state.rounds() == 0 || unstored.is_empty() {
            return Ok(());
        }
        // Today's trees may differ from those of format 1, so there only the first gradients can be compared.
        let is_exact = !self.settings.resumes_format_1;
        if !is_exact && custom.objective.is_none() && self.labels.task.has_new_gradients() {
            return Ok(());
        }
        let last = state.rounds() - 1;
        let rounds = if is_exact && last > 0 { vec![0, last] } else { vec![0] };
        for round in rounds {
            let add_round = |again: &mut BoostingState| {
                let request =
                    BoostRequest { rows: rows.share(), rounds: round + 1, checkpoint: None, on_round: None };
                self.boost(request, base_score, again, &mut Stats::default())
            };
            if !state.is_reproduced(self.context, round, is_exact, add_round)? {
                bail!(Checkpoint, "was made by another job (the {} differ)", unstored.join(" or the "));
            }
        }
        Ok(())
    }
}

/// What a checkpoint of this job must have been made from.
pub(in crate::train) fn identity(prepared: &Prepared<'_>) -> Identity {
    Identity { settings: prepared.job.settings.checkpoint_settings(), data: fingerprints(prepared) }
}

/// Hashes of all that the data contributes to the model. The files and the budget play no part, and the order of the rows
/// does only if rows are sampled. The keys are part of the checkpoint's format.
fn fingerprints(Prepared { job, rows, set_names, .. }: &Prepared<'_>) -> BTreeMap<String, String> {
    let training = &rows.sets[0];
    let mut columns = XxHash3_64::new();
    let mut add = |bytes: &[u8]| {
        columns.write(&(bytes.len() as u64).to_le_bytes());
        columns.write(bytes);
    };
    for (feature, cuts) in job.columns.features.iter().zip(&job.columns.cuts) {
        add(feature.name.as_bytes());
        for category in feature.categories() {
            add(category.as_bytes());
        }
        add(if let BinKind::Numeric { cuts } = &cuts.kind { bytemuck::cast_slice(cuts) } else { &[] });
    }
    for class in &job.labels.classes {
        add(class.as_bytes());
    }
    // The features that `auto` leaves out have no cuts, which tells them apart already.
    for name in job.left_out.iter().filter(|_| !job.settings.is_auto) {
        add(name.as_bytes());
    }

    let mut hashes = vec![("columns, their roles or their values".to_owned(), columns.finish())];
    hashes.push(match job.settings.order_dependence() {
        Some(OrderDependence::RowSampling | OrderDependence::SampledBoosting) => {
            ("training rows or their order".into(), training.ordered_digest)
        }
        _ => ("training rows".into(), training.digest),
    });
    hashes.extend(
        set_names.iter().zip(&rows.sets).skip(1).map(|(name, set)| (format!("{name} rows"), set.digest)),
    );
    hashes.into_iter().map(|(name, hash)| (name, format!("{hash:016x}"))).collect()
}
