//! Uses the pages that a dataset has kept in place of ingest, sketch and binning, and keeps new ones.

use std::time::Instant;

use arrowwood_spill::{Reservation, Tier};

use super::{Binned, Binner};
use crate::base::feature::Feature;
use crate::ingest::Input;
use crate::stages::pages::{Layout, PageSet, Repager, SetKind};
use crate::stages::sketch::FeatureCuts;
use crate::train::cache::{CachedPages, PageCache};
use crate::train::labels::LabelSummary;
use crate::{ErrorKind, Result};

/// The contents of a file of cached pages.
struct Loaded {
    file: CachedPages,
    features: Vec<Feature>,
    cuts: Vec<FeatureCuts>,
    cuts_memory: Reservation,
    /// The training set, and then the held-out set if there is one.
    sets: Vec<PageSet>,
}

impl Binner<'_, '_> {
    /// Loads the pages that the dataset has kept for this job, or returns `None` if the rows must be binned.
    pub fn load_cached_pages(&mut self, training: &Input) -> Result<Option<Binned>> {
        let context = self.context;
        let started = Instant::now();
        let Some(opened) = self.cache.as_ref().map(PageCache::open) else { return Ok(None) };
        let loaded = match opened.and_then(|file| file.map(|file| self.load(file)).transpose()) {
            Ok(loaded) => loaded,
            Err(error) if error.kind() == ErrorKind::Cancelled => return Err(error),
            Err(error) => {
                context.warn(&format!("{}; the rows are binned again", error.message()));
                None
            }
        };
        let Some(Loaded { file, features, cuts, cuts_memory, mut sets }) = loaded else {
            context.store.release_unused(Tier::Page);
            return Ok(None);
        };

        let mut summaries = Vec::new();
        for set in &sets {
            // If this objective refuses a label, the rows are read again, so that the error can name the row.
            let Some(summary) = LabelSummary::of_pages(set, self.label_specs(), self.counts_classes())?
            else {
                return Ok(None);
            };
            summaries.push(summary);
        }
        let label = &self.label_specs()[0];
        if let Some(dictionary) = &label.dictionary {
            dictionary.seed(&label.name, file.classes())?;
        }
        self.close_dictionaries(&cuts)?;
        let labels = self.decide_task(&Vec::from_iter(&summaries))?;
        // The number of outputs is known only now, and may call for smaller pages.
        for set in &mut sets {
            let mut repager = Repager::new(context, &set.layout, self.page_rows());
            for page in std::mem::take(&mut set.pages) {
                repager.push_page(page)?;
            }
            set.pages = repager.finish()?;
        }

        context.note("using the dataset's binned pages");
        self.stats.seconds.extend([
            ("ingest", 0.0),
            ("sketch", 0.0),
            ("pages", started.elapsed().as_secs_f64()),
        ]);
        self.stats.reused_pages = true;
        // The warnings that reading the rows would have given still apply.
        training.emit_remarks(context, &self.schema.encoder.specs);
        self.cache = None;
        let training = sets.remove(0);
        Ok(Some(Binned {
            labels,
            features,
            cuts,
            cuts_memory,
            earlier: None,
            training,
            held_out: sets.pop(),
            split_keys: Vec::new(),
            times: None,
            left_out: Vec::new(),
        }))
    }

    fn load(&mut self, file: CachedPages) -> Result<Loaded> {
        let (features, cuts) = file.read_features(&self.schema.encoder)?;
        self.schema.estimate.set_training_rows(file.rows());
        let cuts_memory = self.plan_layout(&features, &cuts)?;
        let target_layout = self.settings.roles.target_layout();
        let mut sets = Vec::new();
        for (number, kind) in [SetKind::Training, SetKind::Evaluation].into_iter().enumerate() {
            let layout = Layout::new(&cuts, kind, self.schema.estimate.binning.sparse_threshold);
            sets.extend(file.read_set(self.context, number, layout, target_layout, self.page_rows())?);
        }
        Ok(Loaded { file, features, cuts, cuts_memory, sets })
    }

    /// Keeps new pages in the dataset, if the rows come from one. A failure costs only time, so it gets a warning.
    pub(super) fn save_to_cache(&mut self, binned: &Binned) -> Result<()> {
        let Some(cache) = self.cache.take() else { return Ok(()) };
        let Binned { labels, features, cuts, training, held_out, .. } = binned;
        let sets: Vec<&PageSet> = [training].into_iter().chain(held_out).collect();
        if let Err(error) = cache.save(self.context, features, cuts, &labels.classes, &sets) {
            self.context.check_cancelled()?;
            self.context
                .warn(&format!("{}; the binned pages are not kept for the next run", error.message()));
        }
        Ok(())
    }
}
