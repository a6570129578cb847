//! What a dataset holds, and how its newest rows differ from the rest.

use std::fmt::{self, Display};
use std::path::PathBuf;

use arrowwood_spill::ByteSize;
use serde::Serialize;

use super::drift::{self, ColumnChange, Drift};
use super::{Dataset, name_column_width};
use crate::Result;
use crate::base::error::{printable, quoted, suggestion};
use crate::ingest::archive::{Archive, file_names_in};
use crate::ingest::columns::time;
use crate::runtime::Context;

/// A dataset at one moment. It displays as a table, and serialises as `arrowwood dataset info --json`.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct DatasetInfo {
    /// The number of rows in all the segments.
    pub rows: u64,
    /// The number of segments, whether or not they have been merged.
    pub segments: usize,
    /// The size of the segments' files.
    pub bytes: u64,
    /// The size of the binned pages that training has cached.
    pub page_bytes: u64,
    /// The number of rows in the newest segment.
    pub newest_rows: u64,
    /// The time at which the newest segment was appended, in seconds since 1970.
    pub newest_added: Option<u64>,
    /// The drift of each column of the newest segment. The label comes first, and then the greatest score.
    pub drift: Vec<Drift>,
}

impl Dataset {
    /// Reports the dataset's size and drift. Only the manifest and the segments' sketches are read, and no rows.
    pub fn info(&self) -> Result<DatasetInfo> {
        let context = &Context::new(self.resources.clone())?;
        let archive = Archive::open(&self.folder)?;
        let snapshot = archive.snapshot(context)?;
        let segments = &snapshot.manifest.segments;
        let rows = snapshot.manifest.rows();
        let newest_rows = segments.last().map_or(0, |segment| segment.rows);

        let sides = segments.split_at(segments.len().saturating_sub(1));
        let drift = drift::measure(context, &snapshot, sides, &self.labels)?;
        if let Some(label) =
            self.labels.iter().find(|&label| !drift.iter().any(|column| column.name == *label))
        {
            let advice = suggestion(label, drift.iter().map(|column| &*column.name));
            bail!(Data, "the label {} is in neither of the two newest segments; {advice}", quoted(label));
        }

        let size = |path: PathBuf| path.metadata().map_or(0, |metadata| metadata.len());
        Ok(DatasetInfo {
            rows,
            segments: segments.iter().map(|segment| segment.part_count() as usize).sum(),
            bytes: segments.iter().flat_map(|segment| archive.files_of(segment)).map(size).sum(),
            page_bytes: file_names_in(&archive.pages_folder())
                .iter()
                .map(|name| size(archive.pages_folder().join(name)))
                .sum(),
            newest_rows,
            newest_added: segments.last().map(|segment| segment.added),
            drift,
        })
    }
}

impl Display for DatasetInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [bytes, page_bytes] = [self.bytes, self.page_bytes].map(ByteSize);
        writeln!(
            f,
            "Rows      {}\nSegments  {}\nSize      {bytes}, and {page_bytes} of binned pages",
            self.rows, self.segments
        )?;
        let Some(added) = self.newest_added else { return Ok(()) };
        writeln!(f, "Newest    {} rows, added {} UTC", self.newest_rows, time::canonical_text(added as f64))?;
        if self.segments == 1 {
            return writeln!(f, "\nDrift needs a second segment.");
        }
        let names: Vec<String> = self.drift.iter().map(|drift| printable(&drift.name)).collect();
        let width = name_column_width(&names);
        let percent = |fraction: f64| format!("{:.1}%", 100.0 * fraction);
        writeln!(f, "\n{:width$}  drift  missing  before  score", "column")?;
        for (drift, name) in self.drift.iter().zip(names) {
            let distance = drift.distance.map_or("-".into(), |distance| format!("{distance:.3}"));
            let missing = percent(drift.missing);
            let missing_before = drift.missing_before.map_or("-".into(), percent);
            write!(f, "{name:width$}  {distance:>5}  {missing:>7}  {missing_before:>6}  {:.3}", drift.score)?;
            match drift.change {
                Some(ColumnChange::Appeared) => write!(f, "  appeared")?,
                Some(ColumnChange::Gone) => write!(f, "  gone")?,
                None => {}
            }
            match drift.mean.zip(drift.mean_before) {
                Some((now, before)) if drift.is_label => {
                    write!(f, "  the label, with a mean of {} against {}", now as f32, before as f32)?
                }
                None if drift.is_label => write!(f, "  the label")?,
                _ => {}
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
