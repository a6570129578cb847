//! The models that a watcher has trained: keeping copies of them, and replacing the live one.
//!
//! A replacement takes three steps under the manifest lock. The manifest records it as pending, the file is replaced, and the
//! manifest records that it is done. So after a crash it can be finished, and at any other time a file that differs from what
//! was published is someone's own choice, which stays.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;

use super::Dataset;
use super::writer::{self, Transaction};
use crate::base::atomic::{AtomicFile, resolved_path};
use crate::ingest::archive::{Archive, ModelSeries, Replacement, Snapshot, StoredModel, checksum_of};
use crate::runtime::Context;
use crate::{Error, Result};

/// A model that `arrowwood dataset watch` has kept.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct KeptModel {
    /// The number by which [`Dataset::rollback`] knows it.
    pub number: u64,
    /// Whether it is in use.
    pub status: ModelStatus,
    /// Why it is held back.
    pub reason: Option<String>,
    /// When it was stored, in seconds since 1970.
    pub time: u64,
    /// The number of rows that it was trained on, if it records that.
    pub rows: Option<u64>,
    /// The first and the last number of each run of segments that it was trained on. A model from elsewhere has none.
    pub segments: Vec<[u64; 2]>,
    /// Its metrics, by names such as `eval-logloss`.
    pub metrics: BTreeMap<String, f64>,
    /// The path of the dataset's copy.
    pub file: String,
}

/// Whether a kept model is in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum ModelStatus {
    /// The model's file now holds it.
    Live,
    /// It was live, and another has replaced it.
    Replaced,
    /// It was never published, or it was rolled back.
    HeldBack,
}

impl Dataset {
    /// Lists the models that have been kept for the file at `path`, oldest first.
    pub fn models(&self, path: impl AsRef<Path>) -> Result<Vec<KeptModel>> {
        let context = &Context::new(self.resources.clone())?;
        let snapshot = Archive::open(&self.folder)?.snapshot(context)?;
        let file = LiveFile { context, snapshot: &snapshot, path: path.as_ref() };
        let series = file.series_in(&snapshot.manifest.models)?;
        let live = series.holding(&file.checksum()?).map(|model| model.number);
        let describe = |model: &StoredModel| {
            let status = match &model.held_back {
                _ if Some(model.number) == live => ModelStatus::Live,
                Some(_) => ModelStatus::HeldBack,
                None => ModelStatus::Replaced,
            };
            let file = snapshot.archive.model_file(model).display().to_string();
            let StoredModel { number, time, segments, rows, metrics, held_back: reason, .. } = model.clone();
            KeptModel { number, status, reason, time, rows, segments, metrics, file }
        };
        Ok(series.kept.iter().map(describe).collect())
    }

    /// Puts the kept model with this `number` in the file at `path`, or else the one that was live before the present one.
    /// It stays there until new rows arrive. Returns its number.
    pub fn rollback(&self, path: impl AsRef<Path>, number: Option<u64>) -> Result<u64> {
        let context = &Context::new(self.resources.clone())?;
        writer::with_snapshot(context, &Archive::open(&self.folder)?, |snapshot| {
            let file = LiveFile { context, snapshot, path: path.as_ref() };
            let mut transaction = Transaction::begin(context, snapshot)?;
            let mut series = file.series_in(&transaction.manifest.models)?.clone();
            let live = file.checksum()?;
            let number = series.choose(number, &live)?;
            let present = series.holding(&live).map(|model| model.number);
            for model in &mut series.kept {
                if model.number == number {
                    model.held_back = None;
                } else if Some(model.number) == present && model.number > number {
                    model.held_back = Some(format!("it was rolled back to model {number}"));
                }
            }
            series.through = transaction.manifest.version();
            series.is_holding_back = false;
            series.pending = Some(Replacement { number, replaces: live });
            file.commit_and_replace(&mut transaction, series).map(|()| number)
        })
    }
}

impl ModelSeries {
    /// The latest model that a file with this `checksum` holds. One that was held back counts only if there is no other.
    pub(super) fn holding(&self, checksum: &Option<String>) -> Option<&StoredModel> {
        let same = self.kept.iter().filter(|model| Some(&model.checksum) == checksum.as_ref());
        same.max_by_key(|model| model.held_back.is_none())
    }

    /// The number of the model to roll back to, from the file with the checksum `live`.
    fn choose(&self, wanted: Option<u64>, live: &Option<String>) -> Result<u64> {
        let present = self.holding(live).map_or(u64::MAX, |model| model.number);
        let is_earlier = |model: &&StoredModel| {
            model.number < present && model.held_back.is_none() && Some(&model.checksum) != live.as_ref()
        };
        // Running a failed rollback again finishes it, and does not go further back.
        let unfinished = self.pending.as_ref().map(|pending| pending.number).filter(|&number| {
            self.kept.iter().any(|model| model.number > number && model.held_back.is_some())
        });
        let numbers = Vec::from_iter(self.kept.iter().map(|model| model.number));
        match wanted.or(unfinished).or(self.kept.iter().rfind(is_earlier).map(|model| model.number)) {
            Some(number) if numbers.contains(&number) => Ok(number),
            Some(number) => bail!(Usage, "model {number} is not kept; choose one of {numbers:?}"),
            None => bail!(Usage, "no model that was live before this one is kept; name one of {numbers:?}"),
        }
    }
}

/// The file at which a series of models is published.
#[derive(Clone, Copy)]
pub(super) struct LiveFile<'a> {
    pub context: &'a Context,
    pub snapshot: &'a Snapshot,
    pub path: &'a Path,
}

impl LiveFile<'_> {
    /// The key under which the manifest has the series, which is the path that the file had when the series began.
    pub fn key(self) -> String {
        let path: String = resolved_path(self.path).to_string_lossy().into();
        let all = &self.snapshot.manifest.models;
        let has_moved_here = |(key, series): &(&String, &ModelSeries)| {
            series.dataset.as_ref().is_some_and(|folder| *folder != self.dataset_folder())
                && Path::new(key).file_name() == self.path.file_name()
                && self.checksum().is_ok_and(|live| series.holding(&live).is_some())
        };
        let moved = (!all.contains_key(&path)).then(|| all.iter().find(has_moved_here)).flatten();
        moved.map_or(path, |(key, _)| key.clone())
    }

    pub fn dataset_folder(self) -> String {
        resolved_path(&self.snapshot.archive.folder).to_string_lossy().into()
    }

    fn series_in(self, all: &BTreeMap<String, ModelSeries>) -> Result<&ModelSeries> {
        all.get(&self.key()).ok_or_else(|| {
            let paths = Vec::from_iter(all.keys().map(String::as_str)).join(", ");
            let advice = if all.is_empty() {
                "watch the dataset with a model first".into()
            } else {
                format!("name one of {paths}")
            };
            error!(Usage, "the dataset has published no model at {}; {advice}", self.path.display())
        })
    }

    /// The checksum of the file, or `None` if there is none.
    pub fn checksum(self) -> Result<Option<String>> {
        let exists = self.path.try_exists().map_err(|cause| Error::io("read", self.path, cause))?;
        exists.then(|| checksum_of(self.context, self.path)).transpose()
    }

    /// Records `series`, and then makes any replacement that is pending in it.
    pub fn commit_and_replace(self, transaction: &mut Transaction<'_>, series: ModelSeries) -> Result<()> {
        // A damaged copy must be noticed before the manifest promises to publish it.
        if let Some(model) = series.pending_model() {
            let copy = self.snapshot.archive.model_file(model);
            if checksum_of(self.context, &copy)? != model.checksum {
                bail!(Model, "{} is damaged; choose another model", copy.display());
            }
        }
        transaction.manifest.models.insert(self.key(), series);
        transaction.commit()?;
        self.finish_replacing(transaction)
    }

    /// Makes any pending replacement, unless someone has changed the file since it was decided on.
    pub fn finish_replacing(self, transaction: &mut Transaction<'_>) -> Result<()> {
        let Some(series) = transaction.manifest.models.get_mut(&self.key()) else { return Ok(()) };
        let Some((model, pending)) = series.pending_model().zip(series.pending.as_ref()) else {
            return Ok(());
        };
        if self.checksum()? == pending.replaces {
            let copy = self.snapshot.archive.model_file(model);
            let mut source = std::fs::File::open(&copy).map_err(|cause| Error::io("read", &copy, cause))?;
            let mut file = AtomicFile::create(self.path)?;
            std::io::copy(&mut source, &mut file).map_err(|cause| Error::io("write", self.path, cause))?;
            file.commit()?;
        }
        series.pending = None;
        transaction.commit()
    }
}

impl ModelSeries {
    fn pending_model(&self) -> Option<&StoredModel> {
        self.kept
            .iter()
            .find(|model| self.pending.as_ref().is_some_and(|pending| pending.number == model.number))
    }
}
