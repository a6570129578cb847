//! Following a model's file: noticing that it has changed, and deciding whether the new model can take over a running job.

use std::path::Path;

use foldhash::HashSet;
use serde_json::json;

use super::Predictor;
use super::columns::OutputColumns;
use super::predictor::ModelRef;
use crate::base::error::{quoted, quoted_list};
use crate::base::option_names::{FOLLOW, MEMORY};
use crate::ingest::files::output::check_is_local;
use crate::ingest::{FileVersion, Input};
use crate::model::LoadLimit;
use crate::runtime::Context;
use crate::runtime::pipeline::Footprint;
use crate::{Error, Model, ModelFormat, Result};

/// Watches the file of a job's model.
pub(super) struct Follower<'a> {
    context: &'a Context,
    path: &'a Path,
    /// The predictor that the job began with. Its model stays in memory, since the caller owns it.
    first: &'a Predictor<'a>,
    /// The version of the file that was last loaded, or tried.
    version: Option<FileVersion>,
    /// The checksum of the model in use.
    checksum: u128,
    /// The columns that the rows have, if those are fixed.
    columns: Option<HashSet<String>>,
    has_given_notation: bool,
}

impl<'a> Follower<'a> {
    pub fn new(
        context: &'a Context,
        path: &'a Path,
        first: &'a Predictor<'a>,
        input: &Input,
    ) -> Result<Self> {
        if !input.is_live() {
            bail!(
                Usage,
                "`{FOLLOW}` is for rows that are scored as they arrive; send CSV, JSON Lines or an Arrow stream through a pipe"
            );
        }
        check_is_local("a model that is followed", path)?;
        path.metadata().map_err(|cause| Error::io("follow", path, cause))?;
        Ok(Self {
            context,
            path,
            first,
            // The file may have changed since the caller read it, so the first batch loads it again.
            version: None,
            checksum: first.model.checksum(ModelFormat::Ubjson),
            columns: input.live_columns(),
            has_given_notation: input.has_given_notation(),
        })
    }

    fn current_version(&self) -> Option<FileVersion> {
        self.path.metadata().ok().as_ref().map(FileVersion::of)
    }

    /// Whether there is a file, and it has not been tried as it is now.
    pub fn has_changed(&self) -> bool {
        self.current_version().is_some_and(|version| Some(version) != self.version)
    }

    /// Loads the file, and returns a predictor if that has a new model which can take over. `held_bytes` is the memory of
    /// the models that are loaded. `footprint` gives the pipeline that some columns need.
    pub fn reload(
        &mut self,
        held_bytes: usize,
        footprint: impl Fn(&OutputColumns<'_>) -> Footprint,
    ) -> Option<Predictor<'static>> {
        self.version = self.current_version();
        let resources = &self.context.resources;
        let path = self.path.display();
        match self.load(held_bytes, footprint) {
            Ok(None) => None,
            Ok(Some(predictor)) => {
                let facts = json!({"event": "model_changed", "rounds": predictor.model.rounds()});
                resources.note_facts(&format!("scoring with the new model in {path}"), &facts);
                Some(predictor)
            }
            Err(error) => {
                let message =
                    format!("the model in use stays, since {path} cannot replace it: {}", error.message());
                resources.warn_facts(&message, &json!({"event": "model_refused"}));
                None
            }
        }
    }

    fn load(
        &mut self,
        held_bytes: usize,
        footprint: impl Fn(&OutputColumns<'_>) -> Footprint,
    ) -> Result<Option<Predictor<'static>>> {
        let store = &self.context.store;
        let too_large = |_| error!(Memory, "the budget does not hold both; restart with a larger `{MEMORY}`");
        let limit = LoadLimit { bytes: store.reservable().saturating_sub(held_bytes), refusal: &too_large };
        let mut model = Model::load_within(self.path, limit)?;
        if self.first.model.has_listed_features {
            model = model.with_feature_names(self.first.model.feature_names())?;
        }
        let checksum = model.checksum(ModelFormat::Ubjson);
        if checksum == self.checksum {
            return Ok(None);
        }
        self.check_reading(&model)?;
        let predictor = self.first.with_model(ModelRef::Shared(model.into()));
        let columns = predictor.output_columns()?;
        if columns.fields() != self.first.output_columns()?.fields() {
            bail!(Model, "it would change the columns of the output; restart the job to use it");
        }
        if footprint(&columns).min_bytes() > store.reservable() {
            return Err(too_large(0));
        }
        self.checksum = checksum;
        let known = HashSet::from_iter(self.first.model.feature_names());
        let added = Vec::from_iter(predictor.model.feature_names().filter(|name| !known.contains(name)));
        if self.columns.is_none() && !added.is_empty() {
            let keys = quoted_list(added);
            self.context
                .warn(&format!("the new model also needs {keys}; a line without such a key has it missing"));
        }
        Ok(Some(predictor))
    }

    /// Refuses a model for which the rows would have to be read in a way that the job has already ruled out.
    fn check_reading(&self, model: &Model) -> Result<()> {
        let first = &self.first.model;
        let mut needed = model.feature_names().chain(model.base_margin_columns().iter().map(String::as_str));
        if let Some(name) =
            needed.find(|&name| self.columns.as_ref().is_some_and(|columns| !columns.contains(name)))
        {
            bail!(Model, "it needs the column {}, which the rows lack", quoted(name));
        }
        let labels = [first.label_columns(), model.label_columns()];
        if labels[0] != labels[1] && !labels.contains(&&[][..]) {
            bail!(Model, "it predicts another label; restart the job to use it");
        }
        let (old, new) = (first.text_record(), model.text_record());
        let has_same_markers = old.missing == new.missing && first.missing() == model.missing();
        if !has_same_markers || (self.has_given_notation && old != new) {
            bail!(Model, "it reads missing values or text in another way; restart the job to use it");
        }
        Ok(())
    }
}
