//! The manifest, which lists a dataset's segments.
//!
//! The file is one header line, `arrowwood-dataset VERSION CHECKSUM`, followed by the JSON of [`Manifest`]. The field
//! names of the types in this module are therefore part of the stored format.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use crate::Result;
use crate::base::clock::Clock;
use crate::ingest::TextRecord;

const MAGIC: &str = "arrowwood-dataset";
/// Version 1 lacks the fields that have defaults, and its segments have null for words such as `NA`.
const VERSION: u32 = 2;

/// The state of a dataset. A segment belongs to the dataset once the manifest lists it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// The number of segments ever appended, which is also the number of the newest one.
    pub count: u64,
    /// The number of commits that have removed or replaced rows.
    #[serde(default)]
    pub edits: u64,
    /// The highest [`Segment::generation`] so far.
    #[serde(default)]
    pub generations: u64,
    /// The live segments, in the order of their numbers.
    pub segments: Vec<Segment>,
    /// The [`Segment::content`] of each dropped segment, kept so that its file is not appended again.
    pub dropped: BTreeSet<String>,
    /// The latest [version](Self::version) at which rows arrived and were kept.
    #[serde(default)]
    pub last_arrival: u64,
    /// The retention that was last applied.
    #[serde(default)]
    pub retention: Option<String>,
    /// The retention that last dropped rows or was forced. Any other is new, and may be a slip.
    #[serde(default)]
    pub proven_retention: Option<String>,
    /// The column of the rows' times, which retention follows.
    #[serde(default)]
    pub time_column: Option<String>,
    /// What each column holds: `booleans`, `numbers`, `times`, `durations` or `text`. A column that the user has
    /// exempted from checks holds `anything`.
    pub kinds: BTreeMap<String, String>,
    /// How the appended text was read. Later appends follow it, and a model that is trained on the dataset records it.
    #[serde(default)]
    pub text: TextRecord,
    /// The most recent files that a watcher appended and that have since been removed or changed.
    pub gone: Vec<WatchedFile>,
    /// The files that a watcher has appended and that are still in its folder, by path.
    pub watched: BTreeMap<String, WatchedFile>,
    /// The models that have been trained for each path.
    #[serde(default)]
    pub models: BTreeMap<String, ModelSeries>,
    /// The highest [`StoredModel::number`] so far.
    #[serde(default)]
    pub model_count: u64,
    /// What version 1 has in place of `models`. [`Self::parse`] moves it there.
    #[serde(default, skip_serializing)]
    published: BTreeMap<String, Vec<ModelSeries>>,
}

/// The rows of one appended file or stream, or of several that have been merged. Its files never change.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Segment {
    /// The segment's position among all appends, counted from 1. A merged segment has that of its last part.
    pub number: u64,
    /// Tells the files of a segment that has been merged, split or replaced from the earlier ones of its number.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub generation: u64,
    /// The [version](Manifest::version) at which other rows last took the place of the segment's, or of a part's.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub replaced: u64,
    /// The extension of the data file: `parquet`, `svm.zst` or `arrows`.
    pub format: String,
    pub rows: u64,
    /// The [`Checksum`](super::Checksum) of the data file.
    pub checksum: String,
    /// The time of the append, in seconds since 1970.
    pub added: u64,
    /// The name of the appended source, for messages.
    pub source: String,
    /// A hash of the source file's bytes and partition values, which detects a repeated append. A stream has none.
    pub content: Option<String>,
    /// The `key=value` folders that the source file was in.
    pub folders: Vec<Partition>,
    /// A hash that is equal for the segments that can be merged. A segment without one is never merged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layout: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub times: Option<TimeRange>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub merged: Option<Merged>,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

impl Segment {
    /// The number of segments that were appended and that this one holds.
    pub fn part_count(&self) -> u64 {
        self.merged.as_ref().map_or(1, |merged| merged.count)
    }

    /// The number of the segment's first part.
    pub fn first_number(&self) -> u64 {
        self.merged.as_ref().map_or(self.number, |merged| merged.first_number)
    }

    /// The [`Self::content`] of the segment, or of each of its parts.
    pub fn contents(&self) -> impl Iterator<Item = &String> {
        self.content.iter().chain(self.merged.iter().flat_map(|merged| &merged.contents))
    }
}

/// What the manifest keeps of the *parts* of a merged segment, which are the segments that were appended. Their own
/// entries are in a file beside the segment, so that the manifest stays small.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Merged {
    pub first_number: u64,
    pub count: u64,
    pub contents: Vec<String>,
}

/// The earliest and the latest of some rows' times.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TimeRange {
    pub column: String,
    /// `None` if the times are plain numbers. Otherwise they are in seconds.
    pub clock: Option<Clock>,
    pub earliest: f64,
    pub latest: f64,
}

impl TimeRange {
    /// The range that covers both, unless they are of different columns.
    pub fn union(self, other: &Self) -> Option<Self> {
        let (earliest, latest) = (self.earliest.min(other.earliest), self.latest.max(other.latest));
        (self.column == other.column).then_some(Self { earliest, latest, ..self })
    }
}

/// A Hive partition: a `key=value` folder above a file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Partition {
    pub key: String,
    pub value: Option<String>,
    /// Whether the folder is part of the path that the user gave. Such a folder may only look like a partition.
    pub is_given: bool,
}

/// A file as it was when a watcher appended it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct WatchedFile {
    pub bytes: u64,
    /// The modification time, as seconds since 1970 and nanoseconds.
    pub modified: (i64, i64),
    /// The checksum of the file's bytes, or the empty string if the file had no rows.
    pub checksum: String,
}

/// The models that a watcher has trained for one path. The file at that path is the *live* model.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ModelSeries {
    /// The latest [version](Manifest::version) of the rows for which it has been decided which model is live.
    pub through: u64,
    /// The checksum of the model that a watcher last published. A live file with any other has been rolled back.
    #[serde(default)]
    pub published: Option<String>,
    /// Whether the decision at `through` was to hold a new model back.
    #[serde(default)]
    pub is_holding_back: bool,
    /// Where the dataset was when the series began, by which a move of both is recognised.
    #[serde(default)]
    pub dataset: Option<String>,
    /// The models that are kept, oldest first.
    #[serde(default)]
    pub kept: Vec<StoredModel>,
    /// A replacement of the live model that was decided on, and may not have been made.
    #[serde(default)]
    pub pending: Option<Replacement>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Replacement {
    /// The number of the model to make live.
    pub number: u64,
    /// The checksum of the file that it replaces, if there was one.
    pub replaces: Option<String>,
}

/// A model of which the dataset keeps a copy.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct StoredModel {
    pub number: u64,
    /// Whether the file is JSON, and not UBJSON.
    pub is_json: bool,
    /// The checksum of the file.
    pub checksum: String,
    /// When it was stored, in seconds since 1970.
    pub time: u64,
    /// The first and the last number of each run of segments that it was trained on. A model from elsewhere has none.
    pub segments: Vec<[u64; 2]>,
    /// The [version](Manifest::version) of those segments.
    #[serde(default)]
    pub version: u64,
    pub rows: Option<u64>,
    /// Its finite metrics, by names such as `eval-logloss`.
    pub metrics: BTreeMap<String, f64>,
    /// Why it was not published, or was withdrawn.
    pub held_back: Option<String>,
}

impl Manifest {
    /// Reads a manifest file. Refuses a damaged one, and one in a later format.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let damaged = |cause: &dyn std::fmt::Display| {
            error!(
                Data,
                "the manifest is damaged: {cause}; restore it from a copy, or append the rows to a new dataset"
            )
        };
        let (head, body) =
            str::from_utf8(bytes).ok().and_then(|text| text.split_once('\n')).unwrap_or_default();
        let [MAGIC, version, checksum] = head.split(' ').collect::<Vec<_>>()[..] else {
            return Err(damaged(&"it does not start as one does"));
        };
        if version.parse().is_ok_and(|version: u32| version > VERSION) {
            bail!(
                Data,
                "the dataset has format {version}, and this release reads up to {VERSION}; upgrade arrowwood"
            );
        } else if !matches!(version.parse(), Ok(1..=VERSION)) || checksum != short_hash(body.as_bytes()) {
            return Err(damaged(&"its checksum is wrong"));
        }
        let mut manifest: Self = serde_json::from_str(body).map_err(|cause| damaged(&cause))?;
        for (path, mut records) in std::mem::take(&mut manifest.published) {
            manifest.models.extend(records.pop().map(|latest| (path, latest)));
        }
        // The extension becomes part of a path, so a slash in it could lead out of the dataset.
        match manifest.segments.iter().find(|segment| segment.format.contains('/')) {
            Some(segment) => Err(damaged(&format_args!("segment {} lies outside it", segment.number))),
            None => Ok(manifest),
        }
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let body = serde_json::to_string(self)? + "\n";
        out.write_all(format!("{MAGIC} {VERSION} {}\n{body}", short_hash(body.as_bytes())).as_bytes())
    }

    /// The total rows of the live segments.
    pub fn rows(&self) -> u64 {
        self.segments.iter().map(|segment| segment.rows).sum()
    }

    /// A number that rises whenever the rows change.
    pub fn version(&self) -> u64 {
        self.count + self.edits
    }

    /// Whether a live segment has the rows of the file with this [`Segment::content`].
    pub fn has_content(&self, content: &str) -> bool {
        self.segments.iter().flat_map(Segment::contents).any(|other| other == content)
    }

    /// Takes the next [`Segment::generation`].
    pub fn next_generation(&mut self) -> u64 {
        self.generations += 1;
        self.generations
    }

    /// A hash of the live segments, which changes whenever the rows do. The names of cached page files start with it.
    pub fn fingerprint(&self) -> String {
        let all: Vec<_> = self.segments.iter().map(|segment| (segment.number, &segment.checksum)).collect();
        short_hash(format!("{all:?}").as_bytes())
    }
}

fn short_hash(bytes: &[u8]) -> String {
    format!("{:016x}", XxHash3_64::oneshot(bytes))
}
