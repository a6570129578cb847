//! Listing, removing and replacing single segments.

use std::ops::RangeInclusive;

use serde::Serialize;

use super::append::{Append, drop_segments};
use super::writer::{self, Transaction};
use super::{Dataset, merge};
use crate::base::clock::Clock;
use crate::ingest::archive::{Archive, Manifest, Segment};
use crate::ingest::columns::time::format_time;
use crate::runtime::Context;
use crate::{Error, ErrorKind, Result, Source};

/// One appended file, stream or commit of a pipe. It is listed by itself even if it has been merged with others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SegmentInfo {
    /// The segment's number, which counts the appends from 1 and is never given to another.
    pub number: u64,
    /// The number of rows.
    pub rows: u64,
    /// The time of the append, in seconds since 1970.
    pub added: u64,
    /// The first of the rows' times, as the column has it, if the dataset has read them.
    pub earliest: Option<String>,
    /// The last of those.
    pub latest: Option<String>,
    /// The file or the pipe that the rows came from.
    pub source: String,
}

impl SegmentInfo {
    fn new(Segment { number, rows, added, times, source, .. }: Segment) -> Self {
        let text = |time: f64, clock: Option<Clock>| {
            clock.map_or_else(|| time.to_string(), |clock| format_time(time, clock))
        };
        let earliest = times.as_ref().map(|times| text(times.earliest, times.clock));
        let latest = times.as_ref().map(|times| text(times.latest, times.clock));
        Self { number, rows, added, earliest, latest, source }
    }
}

impl Dataset {
    /// Lists the segments, in the order of their rows.
    pub fn segments(&self) -> Result<Vec<SegmentInfo>> {
        let snapshot = Archive::open(&self.folder)?.snapshot(&Context::new(self.resources.clone())?)?;
        let mut all = Vec::new();
        for segment in &snapshot.manifest.segments {
            all.extend(snapshot.archive.parts_of(segment)?.into_iter().map(SegmentInfo::new));
        }
        Ok(all)
    }

    /// Removes the segments that have these `numbers`, all or none, and returns the number of their rows. Their files
    /// count as [dropped](Self::again).
    pub fn remove(&self, numbers: RangeInclusive<u64>) -> Result<u64> {
        let context = &Context::new(self.resources.clone())?;
        let archive = self.open_apart(context, &numbers)?;
        writer::with_snapshot(context, &archive, |snapshot| {
            let mut transaction = Transaction::begin(context, snapshot)?;
            check_apart(&transaction.manifest, &numbers)?;
            let dropped = drop_segments(snapshot, &mut transaction.manifest, |segment| {
                numbers.contains(&segment.number)
            });
            transaction.commit().map(|()| dropped.iter().map(|segment| segment.rows).sum())
        })
    }

    /// Puts the rows of one file or stream in the place of the segment with this `number`, and returns how many they are.
    /// The segment keeps its number and its time of arrival.
    pub fn replace(&self, number: u64, source: impl Into<Source>) -> Result<u64> {
        let context = &Context::new(self.resources.clone())?;
        let arrivals = source.into().pending_appends(context)?;
        let archive = self.open_apart(context, &(number..=number))?;
        let dataset = &self.clone().again();
        writer::with_snapshot(context, &archive, |snapshot| {
            let take_out = |manifest: &mut Manifest| {
                check_apart(manifest, &(number..=number))?;
                Ok::<_, Error>(
                    drop_segments(snapshot, manifest, |segment| segment.number == number).remove(0),
                )
            };
            let mut append = Append::new(dataset, context, snapshot);
            take_out(&mut append.expected)?;
            for arrival in arrivals.following(context, &snapshot.manifest.text) {
                if append.stage(arrival?)?.is_none() {
                    bail!(
                        Data,
                        "another segment already has those rows; remove segment {number} if it should go"
                    );
                }
            }
            let Ok([mut staged]) = <[_; 1]>::try_from(append.staged) else {
                bail!(
                    Data,
                    "a segment is replaced by exactly one file that has rows; or remove it, and append the new rows"
                );
            };

            let mut transaction = Transaction::begin(context, snapshot)?;
            let manifest = &mut transaction.manifest;
            self.check_year(manifest, &staged.stored.segment)?;
            let added = take_out(manifest)?.added;
            staged.add_columns_to(manifest)?;
            let entry = &mut staged.stored.segment;
            (entry.number, entry.added, entry.generation) = (number, added, manifest.next_generation());
            manifest.last_arrival = manifest.version();
            entry.replaced = manifest.version();
            let segment = staged.stored.rename(&archive)?;
            let rows = segment.rows;
            segment.contents().for_each(|content| _ = manifest.dropped.remove(content));
            manifest
                .segments
                .insert(manifest.segments.partition_point(|other| other.number < number), segment);
            transaction.commit().map(|()| rows)
        })
    }

    /// Opens the dataset, and parts the segments with these `numbers` from any others that they have been merged with.
    fn open_apart(&self, context: &Context, numbers: &RangeInclusive<u64>) -> Result<Archive> {
        Archive::open(&self.folder)?;
        let archive = writer::open_or_create(context, &self.folder)?;
        if !numbers.is_empty() {
            merge::split_at_ends(context, &archive, &(*numbers.start()..numbers.end().saturating_add(1)))?;
        }
        Ok(archive)
    }
}

/// Checks that some segments have these `numbers`, and that none is merged with a segment that has another.
fn check_apart(manifest: &Manifest, numbers: &RangeInclusive<u64>) -> Result<()> {
    let mut ends = manifest.segments.iter().map(|segment| [segment.first_number(), segment.number]);
    let mut overlapping = ends
        .by_ref()
        .filter(|[first, last]| first.max(numbers.start()) <= last.min(numbers.end()))
        .peekable();
    if *numbers.end() > manifest.count && numbers.start() < numbers.end() {
        bail!(Usage, "the dataset has no segment after {}; end the range there", manifest.count);
    }
    if overlapping.peek().is_none() {
        let (start, end) = (numbers.start(), numbers.end());
        let shown = if start == end { start.to_string() } else { format!("from {start} to {end}") };
        bail!(Usage, "the dataset has no segment {shown}; list its segments to see their numbers");
    }
    if !overlapping.flatten().all(|number| numbers.contains(&number)) {
        return Err(Error::new(ErrorKind::Io, "another process has just merged those segments; try again"));
    }
    Ok(())
}
