//! Deciding once for each change of the rows, even across crashes, whether a new model replaces the live one.

use std::path::Path;
use std::sync::Arc;

use serde_json::json;
use tempfile::TempPath;

use super::Gate;
use crate::base::atomic::{rename, sync_folder_of};
use crate::dataset::models::LiveFile;
use crate::dataset::writer::{self, Transaction};
use crate::dataset::{Dataset, unix_time};
use crate::ingest::archive::{
    Archive, Manifest, ModelSeries, Replacement, Snapshot, StoredModel, checksum_of,
};
use crate::ingest::files::output::check_is_local;
use crate::runtime::{Context, Resources};
use crate::{Error, Model, ModelFormat, Result, Source};

/// Keeps the file at one path up to date with a dataset.
pub(crate) struct ModelPublisher<'a> {
    /// This has one thread and stores nothing, so it can stay alive while training runs in a context of its own.
    idle_context: Context,
    archive: Archive,
    path: &'a Path,
    /// The number of published models that are kept. As many of those that were held back are kept too.
    kept_count: usize,
}

impl<'a> ModelPublisher<'a> {
    /// Creates the dataset if it does not exist.
    pub fn new(dataset: &Dataset, path: &'a Path, kept_count: usize) -> Result<Self> {
        check_is_local("the model of a watch", path)?;
        let idle_context = Context::new(Resources { threads: Some(1), ..dataset.resources.clone() })?;
        let archive = writer::open_or_create(&idle_context, &dataset.folder)?;
        Ok(Self { idle_context, archive, path, kept_count })
    }

    fn live_file<'s>(&'s self, snapshot: &'s Snapshot) -> LiveFile<'s> {
        LiveFile { context: &self.idle_context, snapshot, path: self.path }
    }

    /// The version of the dataset's rows, if it needs a new model. This first finishes what a crash has left undone.
    pub fn stale_version(&self) -> Result<Option<u64>> {
        let snapshot = self.archive.snapshot(&self.idle_context)?;
        let file = self.live_file(&snapshot);
        let series = snapshot.manifest.models.get(&file.key());
        if series.is_some_and(|series| series.pending.is_some()) {
            file.finish_replacing(&mut Transaction::begin(&self.idle_context, &snapshot)?)?;
        }
        let version = snapshot.manifest.version();
        let is_decided = match series.filter(|_| self.path.exists()) {
            Some(series) if series.through >= version => true,
            // A rollback outlasts a removal of rows.
            Some(series)
                if series.through >= snapshot.manifest.last_arrival && series.published.is_some() =>
            {
                series.published != file.checksum()?
            }
            _ => false,
        };
        Ok((!is_decided && !snapshot.manifest.segments.is_empty()).then_some(version))
    }

    /// The number of the newest model and the reason, if it is held back and nobody has rolled to another since.
    pub fn held_back(&self) -> Result<Option<(u64, String)>> {
        let snapshot = self.archive.snapshot(&self.idle_context)?;
        let series = snapshot.manifest.models.get(&self.live_file(&snapshot).key());
        let newest = series.filter(|series| series.is_holding_back).and_then(|series| series.kept.last());
        Ok(newest.and_then(|model| Some((model.number, model.held_back.clone()?))))
    }

    /// Has `train` make a model of the dataset as it is now, keeps that, and publishes it if `gate` allows.
    pub fn update(&self, gate: &Gate<'_>, train: impl FnOnce(Source) -> Result<Model>) -> Result<()> {
        writer::with_snapshot(&self.idle_context, &self.archive, |snapshot| {
            let manifest = &snapshot.manifest;
            if manifest.segments.is_empty() {
                bail!(Data, "the dataset has no rows; append some");
            }
            let file = self.live_file(snapshot);
            let live = file.checksum()?;
            let model = train(Source::segments(snapshot, 0..manifest.segments.len()))?;
            let series = manifest.models.get(&file.key()).cloned().unwrap_or_default();
            let held_back = match live {
                Some(_) => gate.objection(snapshot, &model, self.path, series.holding(&live))?,
                None => None,
            };
            let metrics = model.final_metrics().filter(|metric| metric.value.is_finite());
            let record = StoredModel {
                segments: self.segment_runs(manifest)?,
                version: manifest.version(),
                rows: model.training_rows(),
                metrics: metrics
                    .map(|metric| (format!("{}-{}", metric.set, metric.metric), metric.value))
                    .collect(),
                held_back,
                ..StoredModel::default()
            };
            let copy = self.stage(snapshot, |path| model.save(path))?;
            drop(model);
            let record = self.decide(snapshot, (copy, record), live)?;
            self.report(manifest, &record);
            Ok(())
        })
    }

    /// Stores a `new` model, and makes it live unless it is held back. `live` is the checksum of the model that it was judged against.
    fn decide(
        &self,
        snapshot: &Arc<Snapshot>,
        new: (TempPath, StoredModel),
        live: Option<String>,
    ) -> Result<StoredModel> {
        let file = self.live_file(snapshot);
        let (copy, mut record) = new;
        let mut transaction = Transaction::begin(&self.idle_context, snapshot)?;
        let manifest = &mut transaction.manifest;
        let mut series = manifest.models.remove(&file.key()).unwrap_or_default();
        if file.checksum()? != live {
            record.held_back = Some("the live model was changed while this one was being trained".into());
        }
        if record.held_back.is_none() && live.is_some() && series.holding(&live).is_none() {
            // A model from elsewhere is kept too, so that replacing it can be undone.
            let copy_live = |path: &Path| {
                let copied =
                    std::fs::copy(self.path, path).and_then(|_| std::fs::File::open(path)?.sync_all());
                copied.map_err(|cause| Error::io("copy", self.path, cause))
            };
            series.kept.push(self.store(
                manifest,
                self.stage(snapshot, copy_live)?,
                StoredModel::default(),
            )?);
        }
        let record = self.store(manifest, copy, record)?;
        series.pending =
            record.held_back.is_none().then(|| Replacement { number: record.number, replaces: live.clone() });
        series.is_holding_back = record.held_back.is_some();
        if !series.is_holding_back {
            series.published = Some(record.checksum.clone());
        }
        series.dataset.get_or_insert_with(|| file.dataset_folder());
        series.kept.push(record.clone());
        series.through = series.through.max(snapshot.manifest.version());
        self.forget_old_models(&mut series, live.filter(|_| record.held_back.is_some()));
        file.commit_and_replace(&mut transaction, series).map(|()| record)
    }

    fn is_json(&self) -> Result<bool> {
        Ok(ModelFormat::of(self.path)? == ModelFormat::Json)
    }

    /// Makes a temporary file in the dataset, which `write` fills durably.
    fn stage(&self, snapshot: &Snapshot, write: impl FnOnce(&Path) -> Result<()>) -> Result<TempPath> {
        let path =
            writer::temporary_file(snapshot, if self.is_json()? { "json" } else { "ubj" })?.into_temp_path();
        write(&path).map(|()| path)
    }

    /// Gives a staged `copy` the next number, and completes its `record`.
    fn store(&self, manifest: &mut Manifest, copy: TempPath, record: StoredModel) -> Result<StoredModel> {
        manifest.model_count += 1;
        let checksum = checksum_of(&self.idle_context, &copy)?;
        let record = StoredModel {
            number: manifest.model_count,
            is_json: self.is_json()?,
            checksum,
            time: unix_time(),
            ..record
        };
        let (folder, path) = (self.archive.models_folder(), self.archive.model_file(&record));
        let failed = |cause| Error::io("write in", &folder, cause);
        std::fs::create_dir_all(&folder).and_then(|()| sync_folder_of(&folder)).map_err(failed)?;
        rename(copy, &path)?;
        sync_folder_of(&path).map_err(failed)?;
        Ok(record)
    }

    /// Keeps the latest models of each sort, and the one in the file with the checksum `staying`.
    fn forget_old_models(&self, series: &mut ModelSeries, staying: Option<String>) {
        let staying = series.holding(&staying).map(|model| model.number);
        let mut counts = [0; 2];
        series.kept.reverse();
        series.kept.retain(|model| {
            let count = &mut counts[usize::from(model.held_back.is_some())];
            *count += 1;
            *count <= self.kept_count || Some(model.number) == staying
        });
        series.kept.reverse();
    }

    /// The first and the last number of each run of the live segments' numbers.
    fn segment_runs(&self, manifest: &Manifest) -> Result<Vec<[u64; 2]>> {
        let mut runs: Vec<[u64; 2]> = Vec::new();
        for segment in &manifest.segments {
            let has_gaps = segment
                .merged
                .as_ref()
                .is_some_and(|merged| merged.count != segment.number - merged.first_number + 1);
            let spans = match has_gaps {
                true => self.archive.parts_of(segment)?.iter().map(|part| [part.number; 2]).collect(),
                false => vec![[segment.first_number(), segment.number]],
            };
            for [first, last] in spans {
                match runs.last_mut() {
                    Some([_, end]) if *end + 1 == first => *end = last,
                    _ => runs.push([first, last]),
                }
            }
        }
        Ok(runs)
    }

    fn report(
        &self,
        manifest: &Manifest,
        StoredModel { number, rows, metrics, held_back, .. }: &StoredModel,
    ) {
        let lag = manifest.segments.last().map(|newest| unix_time().saturating_sub(newest.added));
        let event = if held_back.is_some() { "held_back" } else { "published" };
        let facts = json!({"event": event, "model": number, "rows": rows, "metrics": metrics, "reason": held_back, "lag_seconds": lag});
        let (resources, path) = (&self.idle_context.resources, self.path.display());
        match held_back {
            Some(reason) => resources.warn_facts(
                &format!("model {number} is held back, and {path} stays as it was: {reason}"),
                &facts,
            ),
            None => resources.note_facts(&format!("published model {number} as {path}"), &facts),
        }
    }
}
