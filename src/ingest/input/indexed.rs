//! The columns of LibSVM files. No header lists the features, and any index is a column of every file.

use std::sync::Arc;

use arrow_schema::{DataType, Field};

use super::{COLUMN_BYTES, Column, Header, Input, Kind, Opened, Part, or_error};
use crate::Result;
use crate::context::Context;
use crate::ingest::chunks::Chunks;
use crate::ingest::files::DataFile;
use crate::ingest::libsvm::{SparseRows, feature_name, index_of};
use crate::pipeline::Pipeline;

impl Input {
    /// Whether the files are LibSVM.
    pub fn is_sparse(&self) -> bool {
        matches!(self.parts.first(), Some(Part::LibSvm(..)))
    }

    /// `name`, if the files are LibSVM and have that column, whose role the format gives.
    pub fn role(&self, name: &'static str) -> Option<&'static str> {
        (self.is_sparse() && self.positions.contains_key(name)).then_some(name)
    }

    /// None if it has no rows.
    pub(super) fn open_libsvm(
        &self,
        context: &Context,
        file: Arc<DataFile>,
        place: &Arc<str>,
    ) -> Result<Option<Opened>> {
        for chunk in Chunks::open(file.clone(), &context.store)?.of_at_most(16) {
            let Some(extras) = SparseRows::parse(&chunk?, None)?.extras else { continue };
            if extras.weight && self.parts.is_empty() {
                context.note(&format!("{place}: the first field of each line is read as `label:weight`"));
            }
            let header = Header::typed(place, extras.schema().into(), Vec::new());
            return Ok(Some(Opened {
                header,
                part: Part::LibSvm(file, extras),
                has_rows: true,
                censuses: Vec::new(),
            }));
        }
        Ok(None)
    }

    /// Reads LibSVM files, to learn their largest index and how many values each has.
    pub fn find_features(&mut self, context: &Context) -> Result<()> {
        if !self.is_sparse() {
            return Ok(());
        }
        let file = |part: &Part| match part {
            Part::LibSvm(file, extras) => Some((file.clone(), *extras)),
            _ => None,
        };
        let files: Vec<_> = self.parts.iter().filter_map(file).collect();
        let chunks = files.into_iter().flat_map(|(file, extras)| {
            or_error(Chunks::open(file, &context.store)).map(move |chunk| Ok((chunk?, extras)))
        });
        Pipeline::new(context, "scanning", self.text_footprint())?.run(
            chunks,
            |(chunk, extras)| SparseRows::parse(&chunk, Some(extras)),
            |rows| {
                self.rows += rows.lines.len() as u64;
                self.widen(context, rows.features)?;
                for entry in &rows.entries {
                    let (count, [min, max]) = &mut self.counts[entry.column as usize];
                    (*count, *min, *max) = (*count + 1, min.min(entry.value), max.max(entry.value));
                }
                Ok(())
            },
        )
    }

    /// Gives LibSVM files the features among `names`, whether or not any row has them, and other text their spelling.
    pub fn admit<'n>(&mut self, context: &Context, names: impl Iterator<Item = &'n str>) -> Result<()> {
        if !self.is_sparse() {
            let names: Vec<&str> = names.collect();
            self.match_tidied(names.iter().copied());
            return self.expect_keys(context, &names);
        }
        let largest = names.filter_map(index_of).max();
        largest.map_or(Ok(()), |index| self.widen(context, index + 1))
    }

    fn widen(&mut self, context: &Context, features: usize) -> Result<()> {
        let new = self.counts.len()..features;
        if new.is_empty() {
            return Ok(());
        }
        self.describe(context, "the list of columns", new.len() * COLUMN_BYTES)?;
        self.counts.resize(features, (0, [f32::NAN; 2]));
        for name in new.map(feature_name) {
            self.positions.insert(name.clone(), self.columns.len());
            let mut column = Column::new(Field::new(name, DataType::Float32, true), &self.name);
            column.kind = Kind::Number;
            self.columns.push(column);
        }
        Ok(())
    }

    /// How many rows have a value in a column, if that is known.
    pub fn values_in(&self, name: &str) -> Option<u64> {
        Some(self.counts.get(index_of(name)?)?.0)
    }

    /// The least and the greatest of those values.
    pub fn bounds_of(&self, name: &str) -> Option<[f32; 2]> {
        self.counts.get(index_of(name)?).filter(|(count, _)| *count > 0).map(|(_, bounds)| *bounds)
    }
}
