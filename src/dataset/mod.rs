//! Datasets: folders of rows that grow by appends, while other processes train on them.
//!
//! An [`append`] first writes each file as a staged segment ([`staging`]), which no reader can see. One commit then adds all
//! the staged segments to the manifest and drops the expired ones ([`writer`], [`retention`]). Afterwards it [merges](merge)
//! small segments. Training reads a dataset through `ingest::archive`, like any other source.
//!
//! | Module | Job |
//! |---|---|
//! | [`commits`] | Appending a pipe as it arrives |
//! | [`segments`] | Listing, removing and replacing segments |
//! | [`info`], [`drift`] | The dataset's size, and how its rows change |
//! | `watch` | Appending files as they arrive in a folder, and judging each new model |
//! | [`models`] | The models that have been published, and rolling back |
//! | [`describe`] | Reporting on any source's columns |

mod append;
mod commits;
pub(crate) mod describe;
mod drift;
mod info;
mod merge;
mod models;
mod retention;
mod segments;
mod staging;
#[cfg(feature = "cli")]
mod watch;
mod writer;

use std::path::PathBuf;

use self::append::Append;
pub use self::commits::CommitEvery;
pub use self::drift::{ColumnChange, Drift};
pub use self::info::DatasetInfo;
pub use self::models::{KeptModel, ModelStatus};
pub use self::retention::Retention;
pub use self::segments::SegmentInfo;
#[cfg(feature = "cli")]
pub(crate) use self::watch::{FolderWatcher, Gate, ModelPublisher};
use crate::base::option_names::{COMMIT_EVERY, REJECTS};
use crate::ingest::archive::Archive;
use crate::ingest::{PendingAppend, TextRecord};
use crate::params::options::JobOptions;
use crate::runtime::{Context, Resources};
use crate::{ErrorKind, Result, Source};

/// A dataset's folder, which any number of processes may append to and train on at once. To train on it,
/// give its path as the source.
///
/// ```
/// use arrowwood::{Dataset, Params, Retention, Trainer};
///
/// let folder = tempfile::tempdir().unwrap();
/// let dataset = Dataset::new(folder.path()).keep_last(Retention::Rows(1_000_000));
/// assert_eq!(dataset.append("examples/flights.parquet")?.segments, 1);
/// assert_eq!(dataset.append("examples/flights.parquet")?.repeated, 1);
/// let model = Trainer::new(Params::new()).label("late").rounds(2).train(folder.path())?;
/// # Ok::<(), arrowwood::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Dataset {
    folder: PathBuf,
    retention: Option<Retention>,
    time_column: Option<String>,
    is_forced: bool,
    takes_dropped_files: bool,
    unchecked: Vec<String>,
    labels: Vec<String>,
    resources: Resources,
}

/// What an append did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Appended {
    /// The number of rows added.
    pub rows: u64,
    /// The number of segments added, which is one for each file or stream that had rows.
    pub segments: usize,
    /// The number of files that were left out because their contents had been added before.
    pub repeated: usize,
    /// The number of those files whose rows have since been dropped. [`Dataset::again`] would add them.
    pub dropped_before: usize,
    /// The number of rows in the old segments that were dropped.
    pub dropped_rows: u64,
    /// The number of rows that the dataset now has.
    pub total_rows: u64,
}

impl Appended {
    /// What this append and a `later` one did together.
    fn followed_by(self, later: Self) -> Self {
        Self {
            rows: self.rows + later.rows,
            segments: self.segments + later.segments,
            repeated: self.repeated + later.repeated,
            dropped_before: self.dropped_before + later.dropped_before,
            dropped_rows: self.dropped_rows + later.dropped_rows,
            total_rows: later.total_rows,
        }
    }
}

impl Dataset {
    /// Refers to the dataset in `folder`. The first append creates it.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self {
            folder: folder.into(),
            retention: None,
            time_column: None,
            is_forced: false,
            takes_dropped_files: false,
            unchecked: Vec::new(),
            labels: Vec::new(),
            resources: Resources::default(),
        }
    }

    /// Makes each append drop the old segments that `retention` does not keep.
    pub fn keep_last(mut self, retention: Retention) -> Self {
        self.retention = Some(retention);
        self
    }

    /// Names the column of the rows' times, which retention then follows in place of their arrival. The dataset remembers
    /// it, until the empty name is given.
    pub fn time(mut self, column: impl Into<String>) -> Self {
        self.time_column = Some(column.into());
        self
    }

    /// Applies the retention even if it looks like a slip, because it would drop most of the rows.
    pub fn force(mut self) -> Self {
        self.is_forced = true;
        self
    }

    /// Appends a file even if its rows were once in the dataset, and have been dropped or removed.
    pub fn again(mut self) -> Self {
        self.takes_dropped_files = true;
        self
    }

    /// Marks a column as a label in the [drift](Self::info).
    pub fn label(mut self, column: impl Into<String>) -> Self {
        self.labels.push(column.into());
        self
    }

    /// Applies the options that a front end has read.
    #[doc(hidden)]
    pub fn options(mut self, options: &JobOptions) -> Result<Self> {
        self.retention = options.keep_last.as_deref().map(str::parse).transpose()?;
        self.time_column = options.dataset_time.clone();
        self.is_forced = options.force == Some(true);
        self.takes_dropped_files = options.again == Some(true);
        self.labels = options.drift_label.clone();
        Ok(self.unchecked(
            [&options.unchecked, &options.unchecked_categorical, &options.unchecked_dropped]
                .into_iter()
                .flatten(),
        ))
    }

    /// Accepts any values in these columns, because training will read them as categories or drop them. An append
    /// otherwise refuses a stray word among numbers, and a column whose kind has changed.
    pub fn unchecked(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.unchecked.extend(columns.into_iter().map(Into::into));
        self
    }

    resource_setters!(spill);
    resource_setters!(host);

    /// Adds all the rows or none, and returns once they would survive a loss of power. A file whose
    /// contents have been added before is left out. A stream is always added.
    pub fn append(&self, source: impl Into<Source>) -> Result<Appended> {
        let context = &Context::new(self.resources.clone())?;
        // The files are listed first, so that a mistaken path creates no dataset.
        let arrivals = source.into().pending_appends(context)?;
        let archive = writer::open_or_create(context, &self.folder)?;
        self.append_arrivals(context, &archive, |text| arrivals.following(context, text))
    }

    /// Appends `source` at once or as it arrives, as the `options` that a front end has read say.
    #[doc(hidden)]
    pub fn append_as(&self, source: Source, options: &JobOptions) -> Result<Appended> {
        let Some(every) = &options.commit_every else {
            if options.rejects.is_some() {
                bail!(
                    Usage,
                    "an append adds all its rows or none, so `{REJECTS}` needs `{COMMIT_EVERY}`; leave it out"
                );
            }
            return self.append(source);
        };
        let every = every
            .parse()
            .map_err(|error: crate::Error| error.at(format_args!("`{}`", COMMIT_EVERY.with(every))))?;
        self.append_live(source, every, options.rejects.clone())
    }

    /// Appends, in one commit, what `arrivals` gives for the dataset's record of how text is read.
    fn append_arrivals<I: IntoIterator<Item = Result<PendingAppend>>>(
        &self,
        context: &Context,
        archive: &Archive,
        arrivals: impl FnOnce(&TextRecord) -> I,
    ) -> Result<Appended> {
        let appended = writer::with_snapshot(context, archive, |snapshot| {
            let mut append = Append::new(self, context, snapshot);
            for arrival in arrivals(&snapshot.manifest.text) {
                append.stage(arrival?)?;
            }
            append.commit(|_| ())
        })?;
        Ok(self.tidy(context, archive, appended))
    }

    /// Merges and splits segments after a commit. Splitting may let retention drop more, which is added to `appended`.
    /// The rows are safe by now, so a failure is only a warning.
    fn tidy(&self, context: &Context, archive: &Archive, mut appended: Appended) -> Appended {
        let mut tidy = || {
            while self.retention.is_some()
                && merge::split_large_segments(context, archive, &archive.read_manifest()?)?
            {
                let retain = |snapshot: &_| Append::new(self, context, snapshot).commit(|_| ());
                appended = appended.followed_by(writer::with_snapshot(context, archive, retain)?);
            }
            merge::merge_small_segments(context, archive)
        };
        if let Err(error) = tidy()
            && error.kind() != ErrorKind::Cancelled
        {
            context.warn(&format!(
                "the rows are added, but the segments could not be tidied: {}",
                error.message()
            ));
        }
        appended
    }
}

/// The current time in seconds since 1970.
fn unix_time() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs())
}

/// The width of the column of names in a printed table. Longer names overflow it.
fn name_column_width(names: &[String]) -> usize {
    const MAX_WIDTH: usize = 40;
    let longest = names.iter().map(|name| name.chars().count()).max().unwrap_or(0);
    longest.clamp("column".len(), MAX_WIDTH)
}
