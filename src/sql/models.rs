//! The models of a session by name, and the folder in which they may outlive it.
//!
//! The models of `CREATE MODEL m PARTITION BY a, b` have names such as `m/a=1/b=x`. In the folder, each slash of a name
//! starts a subfolder.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode_byte};

use super::inputs::Inputs;
use crate::base::error::{quoted, suggestion};
use crate::base::locks::lock;
use crate::ingest::FileVersion;
use crate::ingest::files::listing::HIVE_NULL;
use crate::ingest::files::output::OutputFile;
use crate::ingest::files::output::check_is_local;
use crate::runtime::Resources;
use crate::{Error, Model, Result};

const EXTENSION: &str = "ubj";
/// A statement partitions by no more columns than this.
pub(super) const MAX_KEYS: usize = 8;

/// The models that a context's SQL can refer to by name. Clones share the same models.
///
/// ```
/// # use arrowwood::{Params, Trainer};
/// let models = arrowwood::sql::register(&datafusion::prelude::SessionContext::new());
/// models.insert("delay", Trainer::new(Params::new()).label("late").rounds(1).train("examples/flights.parquet")?);
/// assert_eq!(models.names(), ["delay"]);
/// # Ok::<(), arrowwood::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Models {
    shelf: Arc<Mutex<Shelf>>,
    /// The resources of the jobs that statements start.
    pub(super) resources: Resources,
    /// The resources for reading a path as a table, or `None` if the session does not treat paths as tables.
    pub(super) path_resources: Option<Resources>,
    /// The files that the session has read, which no output may overwrite.
    pub(crate) inputs: Inputs,
}

#[derive(Default)]
struct Shelf {
    /// Each model in memory, with the version of its file if it has one.
    loaded: BTreeMap<String, (Arc<Model>, Option<FileVersion>)>,
    folder: Option<PathBuf>,
}

/// The values that a partition has in the columns by which the rows were partitioned.
pub(super) type PartitionKey = Vec<(String, Option<String>)>;

impl std::fmt::Debug for Models {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.names()).finish()
    }
}

impl Models {
    pub(super) fn new(resources: Resources, path_resources: Option<Resources>) -> Self {
        Self { resources, path_resources, ..Self::default() }
    }

    /// Makes the `.ubj` files in `folder` models of the session. `CREATE MODEL` then saves each model there, and `DROP MODEL`
    /// deletes it. The folder is made if it does not exist.
    pub fn keep_in(&self, folder: impl Into<PathBuf>) -> Result<()> {
        let folder = folder.into();
        check_is_local("the folder of models", &folder)?;
        std::fs::create_dir_all(&folder).map_err(|cause| Error::io("make the folder", &folder, cause))?;
        lock(&self.shelf).folder = Some(folder);
        Ok(())
    }

    /// Registers `model` under `name` for this session alone, and returns the model that it had in memory under that name.
    pub fn insert(&self, name: impl Into<String>, model: impl Into<Arc<Model>>) -> Option<Arc<Model>> {
        lock(&self.shelf).loaded.insert(name.into(), (model.into(), None)).map(|(model, _)| model)
    }

    /// Returns the model that has this name.
    pub fn get(&self, name: &str) -> Result<Arc<Model>> {
        if let Some(model) = lock(&self.shelf).find(name)? {
            return Ok(model);
        }
        let names = self.names();
        match names.iter().find(|other| key_in(name, other).is_some()) {
            Some(member) => bail!(
                Usage,
                "{} has a model for each partition; name one, such as {}",
                quoted(name),
                quoted(member)
            ),
            None if names.is_empty() => {
                bail!(Usage, "there is no model {}; make one with `CREATE MODEL`", quoted(name))
            }
            None => bail!(
                Usage,
                "there is no model {}; {}",
                quoted(name),
                suggestion(name, names.iter().map(String::as_str))
            ),
        }
    }

    /// Removes a model from memory, and returns it. Queries that are already planned keep using it.
    pub fn remove(&self, name: &str) -> Option<Arc<Model>> {
        lock(&self.shelf).loaded.remove(name).map(|(model, _)| model)
    }

    /// The models' names, sorted.
    pub fn names(&self) -> Vec<String> {
        lock(&self.shelf).names().into_iter().collect()
    }

    /// The model of each partition, if `name` has those and no model of its own.
    pub(super) fn partitions(&self, name: &str) -> Result<Vec<(PartitionKey, Arc<Model>)>> {
        let names = self.names();
        let members = names.iter().filter(|_| names.binary_search(&name.into()).is_err());
        members
            .filter_map(|member| Some((key_in(name, member)?, member)))
            .map(|(key, member)| Ok((key, self.get(member)?)))
            .collect()
    }

    /// Whether there is a model of this name, or of one of its partitions.
    pub(super) fn has(&self, name: &str) -> bool {
        !lock(&self.shelf).family(name).is_empty()
    }

    /// Puts `models` in the place of all that `name` has, and keeps them in any folder. Unless `may_replace`, this does nothing
    /// and returns false if the name has any.
    pub(super) fn store(
        &self,
        name: &str,
        models: Vec<(PartitionKey, Model)>,
        may_replace: bool,
    ) -> Result<bool> {
        let mut shelf = lock(&self.shelf);
        let mut stale = shelf.family(name);
        if !stale.is_empty() && !may_replace {
            return Ok(false);
        }
        // A name that cannot be written is found before any model is replaced.
        for path in models.iter().filter_map(|(key, _)| shelf.path_of(&name_of(name, key))) {
            let folder = path.parent().unwrap_or(&path);
            std::fs::create_dir_all(folder).map_err(|cause| Error::io("make the folder", folder, cause))?;
            path.try_exists().map_err(|cause| Error::io("write", &path, cause))?;
            OutputFile::create(&path)?;
        }
        for (key, model) in models {
            let member = name_of(name, &key);
            let path = shelf.path_of(&member);
            if let Some(path) = &path {
                model.save(path)?;
            }
            stale.remove(&member);
            shelf.loaded.insert(member, (model.into(), path.as_deref().and_then(version_of)));
        }
        stale.iter().try_for_each(|member| shelf.delete(member)).map(|()| true)
    }
}

impl Shelf {
    /// Another session may have replaced or deleted a model's file, so that is looked at each time.
    fn find(&mut self, name: &str) -> Result<Option<Arc<Model>>> {
        let path = self.path_of(name);
        let version = path.as_deref().and_then(version_of);
        match (self.loaded.get(name), path.filter(|_| version.is_some())) {
            (Some((model, loaded)), _) if loaded.is_none() || *loaded == version => Ok(Some(model.clone())),
            (_, Some(path)) => {
                let model = Arc::new(Model::load(path)?);
                self.loaded.insert(name.into(), (model.clone(), version));
                Ok(Some(model))
            }
            (_, None) => Ok(None),
        }
    }

    fn names(&self) -> BTreeSet<String> {
        let unsaved = self.loaded.iter().filter(|(_, (_, version))| version.is_none());
        let mut names = BTreeSet::from_iter(unsaved.map(|(name, _)| name.clone()));
        self.folder.iter().for_each(|folder| add_names_in(folder, "", MAX_KEYS, &mut names));
        names
    }

    /// `name` if it has a model, and the names of its partitions' models.
    fn family(&self, name: &str) -> BTreeSet<String> {
        self.names().into_iter().filter(|other| other == name || key_in(name, other).is_some()).collect()
    }

    /// No name can lead out of the folder, or to a hidden file.
    fn path_of(&self, name: &str) -> Option<PathBuf> {
        let file_name = |part: &str| match part.strip_prefix('.') {
            Some(rest) => format!("{}{}", percent_encode_byte(b'.'), escaped(rest)),
            None if part.is_empty() => "%".into(),
            None => escaped(part),
        };
        let path = name.split('/').fold(self.folder.clone()?, |path, part| path.join(file_name(part)));
        Some(path.with_added_extension(EXTENSION))
    }

    fn delete(&mut self, name: &str) -> Result<()> {
        self.loaded.remove(name);
        let Some(path) = self.path_of(name).filter(|path| path.exists()) else { return Ok(()) };
        std::fs::remove_file(&path).map_err(|cause| Error::io("delete", &path, cause))?;
        // A folder that still has files stays.
        path.ancestors()
            .skip(1)
            .take(name.matches('/').count())
            .for_each(|folder| _ = std::fs::remove_dir(folder));
        Ok(())
    }
}

fn version_of(path: &Path) -> Option<FileVersion> {
    path.metadata().ok().filter(|metadata| metadata.is_file()).as_ref().map(FileVersion::of)
}

fn add_names_in(folder: &Path, prefix: &str, depth: usize, names: &mut BTreeSet<String>) {
    for path in folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
        let Some(part) =
            path.file_name().and_then(|name| name.to_str()).filter(|name| !name.starts_with('.'))
        else {
            continue;
        };
        let name =
            |part: &str| format!("{prefix}{}", if part == "%" { String::new() } else { unescaped(part) });
        match part.strip_suffix(EXTENSION).and_then(|stem| stem.strip_suffix('.')) {
            _ if path.is_dir() && depth > 0 => add_names_in(&path, &(name(part) + "/"), depth - 1, names),
            Some(stem) => _ = names.insert(name(stem)),
            None => {}
        }
    }
}

/// Escapes what a part of a name cannot hold. Letters of any script stay as they are.
fn escaped(text: &str) -> String {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b'/');
    let piece = |piece: &str| {
        if piece.is_ascii() {
            percent_encoding::utf8_percent_encode(piece, ESCAPED).to_string()
        } else {
            piece.into()
        }
    };
    text.split_inclusive(|_| true).map(piece).collect()
}

fn unescaped(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}

/// The name of the model that `family` has for a partition.
pub(super) fn name_of(family: &str, key: &PartitionKey) -> String {
    let part = |(column, value): &(String, Option<String>)| {
        format!(
            "/{}={}",
            escaped(column).replace('=', "%3D"),
            value.as_deref().map_or(HIVE_NULL.into(), escaped)
        )
    };
    family.to_owned() + &String::from_iter(key.iter().map(part))
}

/// The partition of which `name` is the model, if it belongs to `family`.
fn key_in(family: &str, name: &str) -> Option<PartitionKey> {
    let parts = name.strip_prefix(family)?.strip_prefix('/')?.split('/').map(|part| part.split_once('='));
    parts
        .map(|part| {
            part.map(|(column, value)| (unescaped(column), (value != HIVE_NULL).then(|| unescaped(value))))
        })
        .collect()
}
