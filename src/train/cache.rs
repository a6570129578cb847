//! The files in which a dataset keeps binned pages. A file's name is a hash of everything that its pages depend on.
//!
//! These files only save time. Whatever goes wrong with one, the rows are binned again.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use arrowwood_spill::Tier;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use super::Settings;
use crate::base::MIB;
use crate::base::atomic::AtomicFile;
use crate::base::feature::Feature;
use crate::base::targets::TargetLayout;
use crate::ingest::archive::{RecordFile, RecordWriter, Snapshot, file_names_in};
use crate::ingest::{ColumnSpec, Encoder, Input};
use crate::runtime::Context;
use crate::runtime::pipeline::{Footprint, Pipeline};
use crate::stages::pages::{Layout, Page, PageSet, Repager};
use crate::stages::sketch::{BinKind, Binning, FeatureCuts, describe_feature};
use crate::{Error, Result};

/// Raise this with any change to the form of a page or to the choice of cuts. Older files are then ignored.
const FORMAT_VERSION: u32 = 3;
/// A dataset keeps this many files of pages, the most recently used.
const MAX_FILES: usize = 4;
/// A page is loaded one block at a time. The loader reserves a whole page up to this size, and else an average block.
const MAX_LOADED_PAGE_BYTES: usize = 4 * MIB;

/// The place of one job's pages in a dataset. The file may not exist yet.
pub(super) struct PageCache {
    path: PathBuf,
    /// Keeps the dataset's files in place while the pages are read or written.
    _snapshot: Arc<Snapshot>,
}

/// The table of contents of a file.
#[derive(Serialize, Deserialize)]
struct Index {
    /// The offset of each feature's record, which is a [`StoredFeature`] in JSON.
    features: Vec<u64>,
    classes: Vec<String>,
    /// The training set, and then the held-out set if there is one.
    sets: Vec<StoredSet>,
}

#[derive(Serialize, Deserialize)]
struct StoredSet {
    /// The set's digest, and its ordered digest.
    digests: [u64; 2],
    /// Each page's number of rows and the offset of its first record. It has a record for each block, and then one
    /// for its targets.
    pages: Vec<(usize, u64)>,
    /// The size of the largest page.
    largest: usize,
}

#[derive(Serialize, Deserialize)]
struct StoredFeature {
    #[serde(rename = "names")]
    categories: Vec<String>,
    /// The bits of each cut, or `None` for a categorical feature.
    cuts: Option<Vec<u32>>,
    count: usize,
    density: f64,
    pooled_share: f64,
    is_nearly_unique: bool,
}

/// An open file of pages.
pub(super) struct CachedPages {
    file: RecordFile,
    index: Index,
}

impl PageCache {
    /// Returns `None` unless the rows are those of one dataset. A job that continues a model keeps no pages either,
    /// because it needs the raw values to score that model. Nor does one under `auto`, or one that reads columns to divide its rows.
    pub fn new(
        input: &Input,
        settings: &Settings,
        encoder: &Encoder,
        binning: Binning,
        directions: &[i8],
    ) -> Option<Self> {
        let Settings { roles, params, holdout, init, is_auto, .. } = settings;
        let snapshot = input
            .snapshot()
            .filter(|_| init.is_none() && !is_auto && roles.dividing_columns().next().is_none())?;
        let build = (FORMAT_VERSION, env!("CARGO_PKG_VERSION"), cfg!(target_endian = "little"));
        let columns: Vec<_> =
            encoder.specs.iter().map(|spec| (&spec.name, spec.dictionary.is_some(), spec.id_part)).collect();
        let holdout = holdout.map(|share| (share, params.seed, &roles.split));
        let rows = (
            roles.target_layout(),
            roles.labels_are_bounds,
            &roles.positive,
            holdout,
            roles.is_exposure,
            &roles.ordered,
        );
        let is_monotone: Vec<bool> = directions.iter().map(|&direction| direction != 0).collect();
        let key =
            XxHash3_128::oneshot(format!("{:?}", (build, columns, rows, binning, is_monotone)).as_bytes());
        let path = snapshot
            .archive
            .pages_folder()
            .join(format!("{}-{key:032x}.pages", snapshot.manifest.fingerprint()));
        Some(Self { path, _snapshot: snapshot })
    }

    /// Opens the file, or returns `None` if there is none.
    pub fn open(&self) -> Result<Option<CachedPages>> {
        if !self.path.exists() {
            return Ok(None);
        }
        let file = RecordFile::open(&self.path)?;
        // The modification time marks the file as recently used. A read-only dataset does without that.
        let _ = File::open(&self.path).and_then(|file| file.set_modified(SystemTime::now()));
        Ok(Some(CachedPages { index: file.index()?, file }))
    }

    /// Writes the file, and removes the least recently used ones to make room for it.
    pub fn save(
        &self,
        context: &Context,
        features: &[Feature],
        cuts: &[FeatureCuts],
        classes: &[String],
        sets: &[&PageSet],
    ) -> Result<()> {
        let failed = |cause| self.write_error(cause);
        let folder = self.path.parent().unwrap_or(&self.path);
        fs::create_dir_all(folder).map_err(failed)?;
        remove_all_but_newest(folder, MAX_FILES - 1);

        let mut file = AtomicFile::create(&self.path)?;
        let mut records = RecordWriter::new(&mut file);
        let mut index = Index { features: Vec::new(), classes: classes.into(), sets: Vec::new() };
        for (feature, cuts) in features.iter().zip(cuts) {
            let json = serde_json::to_vec(&StoredFeature::new(feature, cuts))
                .map_err(|cause| failed(cause.into()))?;
            index.features.push(records.push(&json).map_err(failed)?);
        }
        for set in sets {
            index.sets.push(self.write_set(context, set, &mut records)?);
        }
        records.finish(&index).map_err(failed)?;
        // The file is not synced. If a crash damages it, its checksums show that.
        file.commit_without_sync()
    }

    fn write_set(
        &self,
        context: &Context,
        set: &PageSet,
        records: &mut RecordWriter<impl Write>,
    ) -> Result<StoredSet> {
        let largest =
            set.pages.iter().map(|page| page.bin_index_bytes() + page.targets.size()).fold(0, usize::max);
        let _memory = context.store.reserve("keeping the pages", largest)?;
        let mut pages = Vec::new();
        for page in &set.pages {
            context.check_cancelled()?;
            let mut offsets = Vec::new();
            for blob in page.blocks.iter().chain([&page.targets]) {
                offsets.push(records.push(&blob.read()?).map_err(|cause| self.write_error(cause))?);
            }
            pages.push((page.rows, offsets[0]));
        }
        Ok(StoredSet { digests: [set.digest, set.ordered_digest], pages, largest })
    }

    fn write_error(&self, cause: io::Error) -> Error {
        Error::io("write", &self.path, cause)
    }
}

/// Removes the files of pages in `folder`, except the `kept` most recently used. A file that cannot be removed stays.
fn remove_all_but_newest(folder: &Path, kept: usize) {
    let names = file_names_in(folder);
    let mut paths: Vec<PathBuf> =
        names.iter().filter(|name| name.ends_with(".pages")).map(|name| folder.join(name)).collect();
    paths.sort_by_cached_key(|path| path.metadata().and_then(|metadata| metadata.modified()).ok());
    for path in paths.iter().rev().skip(kept) {
        let _ = fs::remove_file(path);
    }
}

impl StoredFeature {
    fn new(feature: &Feature, FeatureCuts { kind, count, density }: &FeatureCuts) -> Self {
        let (cuts, pooled_share, is_nearly_unique) = match kind {
            BinKind::Numeric { cuts } => (Some(bytemuck::cast_slice(cuts).into()), 0.0, false),
            BinKind::Categorical { pooled_share, is_nearly_unique, .. } => {
                (None, *pooled_share, *is_nearly_unique)
            }
        };
        Self {
            categories: feature.categories().into(),
            cuts,
            count: *count,
            density: *density,
            pooled_share,
            is_nearly_unique,
        }
    }
}

impl CachedPages {
    pub fn classes(&self) -> &[String] {
        &self.index.classes
    }

    /// The number of rows in all the sets.
    pub fn rows(&self) -> u64 {
        self.index.sets.iter().flat_map(|set| &set.pages).map(|&(rows, _)| rows as u64).sum()
    }

    /// Reads the features and their cuts, and fills the encoder's dictionaries with their categories.
    pub fn read_features(&self, encoder: &Encoder) -> Result<(Vec<Feature>, Vec<FeatureCuts>)> {
        self.index
            .features
            .iter()
            .zip(&encoder.specs)
            .map(|(&offset, spec)| self.read_feature(offset, spec))
            .collect()
    }

    fn read_feature(&self, offset: u64, spec: &ColumnSpec) -> Result<(Feature, FeatureCuts)> {
        let StoredFeature { categories, cuts, count, density, pooled_share, is_nearly_unique } =
            serde_json::from_slice(&self.file.record(offset)?).map_err(|cause| self.file.damaged(cause))?;
        if let Some(dictionary) = &spec.dictionary {
            dictionary.seed(&spec.name, &categories)?;
        }
        let kind = match cuts {
            Some(cuts) => BinKind::Numeric { cuts: bytemuck::cast_vec(cuts) },
            // The dictionary was seeded in sorted order, so each category's id is its rank.
            None => BinKind::Categorical {
                ranks: (0..count as u32).map(Some).collect(),
                pooled_share,
                is_nearly_unique,
            },
        };
        Ok((describe_feature(spec, categories, density), FeatureCuts { kind, count, density }))
    }

    /// Loads the set with this `number` into pages of at most `page_rows`, or returns `None` if there is no such set.
    pub fn read_set(
        &self,
        context: &Context,
        number: usize,
        layout: Layout,
        target_layout: TargetLayout,
        page_rows: usize,
    ) -> Result<Option<PageSet>> {
        let Some(stored) = self.index.sets.get(number) else { return Ok(None) };
        let read_page = |&(rows, mut offset): &(usize, u64)| {
            context.trim_if_near_budget();
            let mut next_blob = || {
                let bytes = self.file.record(offset)?;
                offset = RecordFile::next_offset(offset, &bytes);
                Ok(context.store.put(Tier::Page, &bytes, 1)?)
            };
            let blocks = layout.blocks.iter().map(|_| next_blob()).collect::<Result<_>>()?;
            Ok(Page { rows, first_row: 0, blocks, targets: next_blob()?, target_layout })
        };
        let mut repager = Repager::new(context, &layout, page_rows);
        let per_item = stored.largest.min(MAX_LOADED_PAGE_BYTES).max(stored.largest / layout.blocks.len());
        let pipeline = Pipeline::new(context, "loading", Footprint { fixed: 0, per_item })?;
        pipeline.run(stored.pages.iter().map(Ok), read_page, |page| repager.push_page(page))?;
        let [digest, ordered_digest] = stored.digests;
        Ok(Some(PageSet { pages: repager.finish()?, layout, digest, ordered_digest }))
    }
}
