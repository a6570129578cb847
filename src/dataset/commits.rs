//! Appending a pipe or a stream that may never end, in one commit after another.
//!
//! A thread reads the pieces, so that a commit can be made on time while the pipe is silent.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use arrowwood_spill::{Reservation, system};
use crossbeam_channel::{Receiver, RecvTimeoutError};
use serde_json::json;

use super::{Appended, Dataset, writer};
use crate::base::MIB;
use crate::base::error::{catch_panic, internal};
use crate::base::locks::lock;
use crate::base::span::Span;
use crate::ingest::archive::Archive;
use crate::ingest::{LiveRows, Piece, RejectLog};
use crate::runtime::{Context, Resources};
use crate::{Cancel, Error, ErrorKind, Event, Result, Source};

/// The most bytes that wait for a commit, however large the budget.
const MAX_PENDING_BYTES: usize = 64 * MIB;
/// Waiting bytes are held as they arrived, and once more when they are joined.
const PENDING_COPIES: usize = 2;

/// The memory for a piece, apart from its rows.
const PIECE_BYTES: usize = 1024;
/// The longest time between two checks for cancellation.
const MAX_WAIT: Duration = Duration::from_millis(100);
/// After a cancellation, a source that has been silent this long has nothing more on its way.
const MAX_DRAIN_WAIT: Duration = Duration::from_millis(500);
const COMMITS_PER_TRIM: usize = 64;

/// When the rows of a pipe are committed: at whichever limit comes first.
///
/// It parses from a number of rows such as `50000`, a time such as `10s` or `5min`, or both with a comma between them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CommitEvery {
    rows: Option<u64>,
    interval: Option<Duration>,
}

impl CommitEvery {
    /// Commits whenever this many rows, or lines of text, are waiting.
    pub fn rows(count: u64) -> Self {
        Self { rows: Some(count.max(1)), interval: None }
    }

    /// Commits once a row has waited this long.
    pub fn interval(interval: Duration) -> Self {
        Self { rows: None, interval: Some(interval) }
    }
}

impl FromStr for CommitEvery {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut every = Self::default();
        for part in text.split(',') {
            let interval = part.parse::<Span>().ok().filter(|span| span.has_unit);
            let interval = interval.and_then(|span| Duration::try_from_secs_f64(span.length).ok());
            match (part.trim().replace('_', "").parse(), interval) {
                (Ok(rows @ 1..), _) if every.rows.is_none() => every.rows = Some(rows),
                (_, Some(_)) if every.interval.is_none() => every.interval = interval,
                _ => bail!(
                    Usage,
                    "give rows such as 50000, a time such as 10s or 5min, or both as in 10s,50000"
                ),
            }
        }
        Ok(every)
    }
}

impl Dataset {
    /// Appends a pipe or a stream as it arrives, with a segment for each commit, and returns when it ends.
    ///
    /// A bad record ends the job once the rows before it are committed, unless it can be set aside in the file `rejects`.
    /// A cancelled job commits the rows that it has read.
    pub fn append_live(
        &self,
        source: impl Into<Source>,
        every: CommitEvery,
        rejects: Option<PathBuf>,
    ) -> Result<Appended> {
        if self.resources.whole_process.is_some() {
            system::keep_one_arena();
        }
        let whole = &Context::new(self.resources.clone())?;
        let earlier_text = if Archive::is_at(&self.folder) {
            Archive::open(&self.folder)?.read_manifest()?.text
        } else {
            Default::default()
        };
        let stop_reading = self.resources.cancel.child();
        let reading =
            whole.for_next_job(&Resources { cancel: stop_reading.clone(), ..self.resources.clone() })?;
        let source = source.into().following(&earlier_text).rejecting_records(rejects.is_some());
        let rows = LiveRows::open(&reading, source, rejects.as_deref())?;

        // A host's observer may be unable to answer while its stream is silent, so a commit's own events wait for its end.
        let remarks = Arc::new(Mutex::new(Vec::new()));
        let collected = remarks.clone();
        let observer = Arc::new(move |event: Event<'_>| match event {
            Event::Note { message, .. } => lock(&collected).push((false, message.to_owned())),
            Event::Warning { message, .. } => lock(&collected).push((true, message.to_owned())),
            _ => {}
        });
        let context = &whole.for_next_job(&Resources {
            cancel: Cancel::new(),
            observer: Some(observer),
            ..self.resources.clone()
        })?;
        let archive = writer::open_or_create(whole, &self.folder)?;
        let mut committer = Committer {
            dataset: self,
            context,

            rejects: rejects.as_deref().map(RejectLog::open).transpose()?,
            remarks,
            total: Appended { total_rows: archive.read_manifest()?.rows(), ..Appended::default() },
            archive,
            committed_through: None,
        };
        let (sender, pieces) = crossbeam_channel::bounded(0);
        // The thread is not waited for, since a caller's stream may never return.
        let read = move || {
            let mut rows = rows;
            while let Some(piece) = catch_panic(|| rows.next().transpose(), internal).transpose() {
                let has_failed = piece.is_err();
                // A pipe ends by itself after a cancellation, once the bytes that were taken from it have been passed on.
                let is_stopped = !rows.is_pipe && reading.check_cancelled().is_err();
                if sender.send(piece).is_err() || has_failed || is_stopped {
                    break;
                }
            }
            drop(reading);
        };
        std::thread::Builder::new()
            .name("arrowwood-pieces".into())
            .spawn(read)
            .map_err(|cause| internal(&cause.to_string()))?;
        let outcome = committer.run(&pieces, every);
        stop_reading.cancel();
        if let Some(rejects) = committer.rejects {
            rejects.finish(&self.resources);
        }
        outcome.map(|()| committer.total).map_err(|error| match committer.committed_through {
            // A failed commit may have taken effect, if only its last sync failed.
            Some(end) if error.kind() == ErrorKind::Io => error.and(format_args!(
                "the rows up to {end} are committed, and the list of segments shows whether any more are"
            )),
            Some(end) => error.and(format_args!("the rows up to {end} are committed")),
            None => error,
        })
    }
}

/// The pieces that wait for the next commit.
struct Pending {
    pieces: Vec<Piece>,
    rows: u64,
    /// When the first of them was read.
    since: Instant,
    memory: Reservation,
}

struct Committer<'a> {
    dataset: &'a Dataset,
    /// The context of the commits, which a cancellation does not stop.
    context: &'a Context,
    archive: Archive,
    rejects: Option<RejectLog>,
    /// The events of the current commit, each with whether it is a warning.
    remarks: Arc<Mutex<Vec<(bool, String)>>>,
    total: Appended,
    /// Where the last committed piece ends.
    committed_through: Option<String>,
}

impl Committer<'_> {
    fn run(&mut self, arriving: &Receiver<Result<Piece>>, every: CommitEvery) -> Result<()> {
        let store = &self.context.store;
        let cancel = &self.dataset.resources.cancel;
        let max_bytes = (self.context.allowance.available / 8).min(PENDING_COPIES * MAX_PENDING_BYTES);
        let mut pending: Option<Pending> = None;
        // The rest of a piece that was cut at a commit's last row.
        let mut queue: VecDeque<Piece> = VecDeque::new();
        let mut last_piece_time = Instant::now();
        let ending = loop {
            // A job that is stopping commits all that it has at once.
            let max_rows = every.rows.filter(|_| !cancel.is_cancelled()).unwrap_or(u64::MAX);
            let is_due = |pending: &mut Pending| {
                let is_late = every.interval.is_some_and(|interval| pending.since.elapsed() >= interval);
                // Rows that are already here join a late commit, or a slow disk would make every commit small.
                pending.rows >= max_rows
                    || pending.memory.bytes() >= max_bytes
                    || (is_late && queue.is_empty())
            };
            if let Some(due) = pending.take_if(is_due) {
                self.commit(&due.pieces, due.since)?;
                last_piece_time = Instant::now();
            }
            let wait = pending
                .as_ref()
                .zip(every.interval)
                .map(|(pending, interval)| interval.saturating_sub(pending.since.elapsed()));
            let next = queue.pop_front().map_or_else(
                || arriving.recv_timeout(wait.unwrap_or(MAX_WAIT).min(MAX_WAIT)),
                |piece| Ok(Ok(piece)),
            );
            let piece = match next {
                Ok(Ok(piece)) => piece,
                Ok(Err(error)) => break cancel.check().and(Err(error)),
                Err(RecvTimeoutError::Disconnected) => break cancel.check(),
                Err(RecvTimeoutError::Timeout)
                    if cancel.is_cancelled() && last_piece_time.elapsed() > MAX_DRAIN_WAIT =>
                {
                    break Err(Error::interrupted());
                }
                Err(RecvTimeoutError::Timeout) => continue,
            };
            last_piece_time = Instant::now();
            let room = max_rows - pending.as_ref().map_or(0, |pending| pending.rows);
            if piece.rows > room
                && let Some([first, second]) = piece.halves()?
            {
                queue.push_front(second);
                queue.push_front(first);
                continue;
            }
            let memory = store
                .reserve("the rows that wait for a commit", PENDING_COPIES * piece.bytes + PIECE_BYTES)?;
            let pending = pending.get_or_insert_with(|| Pending {
                pieces: Vec::new(),
                rows: 0,
                since: Instant::now(),
                memory: store.budget().empty_reservation(),
            });
            pending.rows += piece.rows;
            pending.memory.absorb(memory);
            pending.pieces.push(piece);
        };
        pending.map_or(Ok(()), |last| self.commit(&last.pieces, last.since))?;
        ending
    }

    /// Commits some pieces, of which the first has waited `since` then. If their rows are refused, each half is tried in turn.
    fn commit(&mut self, pieces: &[Piece], since: Instant) -> Result<()> {
        let resources = &self.dataset.resources;
        let outcome =
            self.dataset.append_arrivals(self.context, &self.archive, |_| vec![Piece::join(pieces)]);
        let remarks = std::mem::take(&mut *lock(&self.remarks));
        let appended = match (outcome, pieces) {
            (Ok(appended), _) => appended,
            (Err(error), _) if error.kind() != ErrorKind::Data || self.archive.read_manifest().is_err() => {
                return Err(error);
            }
            (Err(error), [piece]) => return self.commit_halves(piece, since, error),
            (Err(_), _) => {
                return pieces.chunks(pieces.len().div_ceil(2)).try_for_each(|half| self.commit(half, since));
            }
        };
        let lag = since.elapsed();
        for (is_warning, message) in remarks {
            match is_warning {
                true => resources.warn(&message),
                // Each commit would repeat the notes of the first.
                false if self.total.segments == 0 => resources.note(&message),
                false => {}
            }
        }
        self.total = self.total.followed_by(appended);
        // Commits scatter small blocks over the heap, which would keep growing until it neared the budget.
        if self.total.segments.is_multiple_of(COMMITS_PER_TRIM) {
            system::trim_allocator();
        }
        self.committed_through = pieces.last().map(Piece::end);
        let Appended { rows, dropped_rows, total_rows, .. } = appended;
        let facts = json!({"event": "appended", "rows": rows, "dropped_rows": dropped_rows, "total_rows": total_rows, "lag_seconds": lag.as_secs_f64()});
        resources.note_facts(&format!("committed {rows} rows; the dataset has {total_rows}"), &facts);
        Ok(())
    }

    /// Goes on after a `piece` was refused with `error`.
    fn commit_halves(&mut self, piece: &Piece, since: Instant, error: Error) -> Result<()> {
        let resources = &self.dataset.resources;
        match (piece.halves()?, &mut self.rejects) {
            (Some(halves), _) => halves.chunks(1).try_for_each(|half| self.commit(half, since)),
            (None, Some(rejects)) => rejects.add(resources, &piece.as_bad_record(resources, &error)?),
            (None, None) => Err(error),
        }
    }
}
