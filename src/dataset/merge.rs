//! Merging small segments, so that a dataset of many commits has few files, and splitting merged ones again.
//!
//! Neither changes the rows or their order. The new files are written without the manifest lock, and are discarded if
//! another process has changed the same segments meanwhile.

use std::ops::Range;
use std::sync::Arc;

use super::staging::{StagedFiles, Stager, unchecked_columns};
use super::writer::{self, Transaction};
use crate::ingest::archive::{
    Archive, Manifest, Merged, PARTS, RecordWriter, Segment, Snapshot, checksum_of,
};
use crate::ingest::{Input, SegmentRun};
use crate::runtime::Context;
use crate::{Result, TextOptions};

/// A dataset with no more segments than this is left alone.
const MAX_UNMERGED_SEGMENTS: usize = 64;
/// So many segments are merged at a time. As many of the newest are never merged, so that drift can be seen in them.
const FAN_IN: usize = 8;
const MAX_MERGED_ROWS: u64 = 1 << 20;
/// The entries of a segment's parts are read into memory together.
const MAX_MERGED_PARTS: u64 = 1 << 13;
/// Retention drops whole segments. So under it, a merged segment has at most one part in this many of the dataset's rows,
/// and is split once it has twice that.
const RETENTION_STEPS: u64 = 10;
const FORMAT: &str = "arrows";

/// Some adjacent segments, and the new ones that are to take their place.
struct Rewrite {
    indices: Range<usize>,
    results: Vec<StagedFiles>,
}

/// Merges segments until there are few, or none can be merged.
pub(super) fn merge_small_segments(context: &Context, archive: &Archive) -> Result<()> {
    // Most calls find nothing to do, and need no lock for that.
    while !runs_to_merge(&archive.read_manifest()?).is_empty() {
        let merge = |snapshot: &Arc<Snapshot>| {
            let runs = runs_to_merge(&snapshot.manifest).into_iter();
            commit(
                context,
                snapshot,
                runs.map(|run| rewrite(context, snapshot, run, |_, _| false)).collect::<Result<_>>()?,
            )
        };
        if !writer::with_snapshot(context, archive, merge)? {
            break;
        }
    }
    Ok(())
}

/// Disjoint runs of segments, the smallest first. No segment has over half of its run's rows, so a row is copied a
/// logarithmic number of times.
fn runs_to_merge(manifest: &Manifest) -> Vec<Range<usize>> {
    let segments = &manifest.segments;
    let wanted = segments.len().saturating_sub(MAX_UNMERGED_SEGMENTS).div_ceil(FAN_IN - 1);
    let max_rows = if manifest.retention.is_some() { manifest.rows() / RETENTION_STEPS } else { u64::MAX };
    let mut candidates = Vec::new();
    for (start, run) in segments[..segments.len().saturating_sub(FAN_IN)].windows(FAN_IN).enumerate() {
        let rows: u64 = run.iter().map(|segment| segment.rows).sum();
        let fits = |segment: &Segment| {
            segment.layout.is_some() && segment.layout == run[0].layout && 2 * segment.rows <= rows
        };
        let parts: u64 = run.iter().map(Segment::part_count).sum();
        if rows <= max_rows.min(MAX_MERGED_ROWS) && parts <= MAX_MERGED_PARTS && run.iter().all(fits) {
            candidates.push((rows, start));
        }
    }
    candidates.sort_unstable();
    let mut is_taken = vec![false; segments.len()];
    let disjoint = candidates.into_iter().map(|(_, start)| start..start + FAN_IN).filter(|run| {
        let is_free = !is_taken[run.clone()].contains(&true);
        if is_free {
            is_taken[run.clone()].fill(true);
        }
        is_free
    });
    disjoint.take(wanted).collect()
}

/// Splits the merged segments that are too large a share of the dataset for retention. Returns whether it split any.
pub(super) fn split_large_segments(
    context: &Context,
    archive: &Archive,
    manifest: &Manifest,
) -> Result<bool> {
    let step = manifest.rows() / RETENTION_STEPS;
    let is_large = |segment: &Segment| segment.merged.is_some() && segment.rows > 2 * step;
    if !manifest.segments.iter().any(is_large) {
        return Ok(false);
    }
    split(context, archive, is_large, |group, next| {
        group.iter().chain([next]).map(|part| part.rows).sum::<u64>() > step
    })
}

/// Splits merged segments so that none has parts both inside and outside `numbers`.
pub(super) fn split_at_ends(context: &Context, archive: &Archive, numbers: &Range<u64>) -> Result<()> {
    let spans_an_end =
        |first: u64, last: u64| [numbers.start, numbers.end].iter().any(|&end| first < end && end <= last);
    let is_split = |segment: &Segment| spans_an_end(segment.first_number(), segment.number);
    split(context, archive, is_split, |group, next| spans_an_end(group[0].number, next.number)).map(drop)
}

fn split(
    context: &Context,
    archive: &Archive,
    is_split: impl Fn(&Segment) -> bool,
    starts_group: impl Fn(&[Segment], &Segment) -> bool,
) -> Result<bool> {
    writer::with_snapshot(context, archive, |snapshot| {
        let chosen = snapshot.manifest.segments.iter().enumerate().filter(|(_, segment)| is_split(segment));
        let rewrites = chosen.map(|(index, _)| rewrite(context, snapshot, index..index + 1, &starts_group));
        commit(context, snapshot, rewrites.collect::<Result<_>>()?)
    })
}

/// Stages the parts of the segments at `indices` in groups. `starts_group` gets the group so far and the next part.
fn rewrite(
    context: &Context,
    snapshot: &Arc<Snapshot>,
    indices: Range<usize>,
    starts_group: impl Fn(&[Segment], &Segment) -> bool,
) -> Result<Rewrite> {
    let members = &snapshot.manifest.segments[indices.clone()];
    let mut groups: Vec<Vec<Segment>> = Vec::new();
    for member in members {
        for part in snapshot.archive.parts_of(member)? {
            match groups.last_mut() {
                Some(group) if !starts_group(group, &part) => group.push(part),
                _ => groups.push(vec![part]),
            }
        }
    }
    let stager = Stager { context, snapshot };
    let is_whole = groups.len() == 1;
    let mut results = Vec::new();
    let run = SegmentRun::open(context, snapshot, indices.clone())?;
    let (mut first_part, mut first_row) = (0, 0);
    for parts in groups {
        let mut segment = entry_of(&parts, if is_whole { members } else { &parts });
        let (positions, rows) = (first_part..first_part + parts.len(), first_row..first_row + segment.rows);
        (first_part, first_row) = (positions.end, rows.end);
        let failed = |cause| stager.failed(cause);
        let (data_file, ()) = stager.write(FORMAT, |out| run.copy(positions.clone(), rows, out, &failed))?;
        segment.checksum = checksum_of(context, &data_file)?;
        let stored = Input::open_staged_segment(
            context,
            &data_file,
            &segment.source,
            segment.folders.clone(),
            TextOptions::new(),
        )?;
        let (summary_file, (rows, _)) = stager.summarize(stored, &unchecked_columns(&snapshot.manifest))?;
        if rows != segment.rows {
            return Err(crate::base::error::internal("merging changed the number of rows"));
        }
        let mut files = vec![data_file, summary_file];
        if segment.merged.is_some() {
            let (parts_file, ()) = stager.write(PARTS, |out| {
                let mut writer = RecordWriter::new(out);
                run.column_records(positions, |record| writer.push(record).map(drop).map_err(failed))?;
                writer.finish(&parts).map_err(failed)
            })?;
            files.push(parts_file);
        }
        results.push(StagedFiles { segment, files });
    }
    Ok(Rewrite { indices, results })
}

/// The entry of a segment of these `parts`, still without its checksum. Its times are those of the segments in `timed`.
fn entry_of(parts: &[Segment], timed: &[Segment]) -> Segment {
    let (first, last) = (&parts[0], &parts[parts.len() - 1]);
    let times = timed.iter().fold(timed[0].times.clone(), |all, segment| all?.union(segment.times.as_ref()?));
    let entry = Segment { format: FORMAT.into(), times, ..last.clone() };
    if parts.len() == 1 {
        return entry;
    }
    Segment {
        rows: parts.iter().map(|part| part.rows).sum(),
        added: parts.iter().map(|part| part.added).fold(0, u64::max),
        replaced: parts.iter().map(|part| part.replaced).fold(0, u64::max),
        source: format!("segments {} to {}", first.number, last.number),
        content: None,
        merged: Some(Merged {
            first_number: first.number,
            count: parts.len() as u64,
            contents: parts.iter().flat_map(Segment::contents).cloned().collect(),
        }),
        ..entry
    }
}

/// Puts the results in the place of their segments, where those are still as they were. Returns whether any were.
fn commit(context: &Context, snapshot: &Snapshot, rewrites: Vec<Rewrite>) -> Result<bool> {
    if rewrites.is_empty() {
        return Ok(false);
    }
    let identity = |segment: &Segment| (segment.number, segment.generation);
    let mut transaction = Transaction::begin(context, snapshot)?;
    let manifest = &mut transaction.manifest;
    let mut has_changed = false;
    for Rewrite { indices, results } in rewrites {
        let members = &snapshot.manifest.segments[indices];
        let start = manifest.segments.partition_point(|segment| segment.number < members[0].number);
        if !manifest.segments[start..]
            .iter()
            .take(members.len())
            .map(identity)
            .eq(members.iter().map(identity))
        {
            continue;
        }
        let mut segments = Vec::new();
        for mut staged in results {
            staged.segment.generation = manifest.next_generation();
            segments.push(staged.rename(&snapshot.archive)?);
        }
        manifest.segments.splice(start..start + members.len(), segments);
        has_changed = true;
    }
    transaction.commit().map(|()| has_changed)
}
