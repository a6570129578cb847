//! Sources for distributed jobs, which say where a worker's rows stand among those of all the workers.

use std::sync::{Arc, Mutex};

use arrow_array::RecordBatch;
use arrow_schema::{ArrowError, SchemaRef};

use super::Source;
use super::source::{BATCHES, Origin, stream_failed};
use crate::Result;
use crate::base::locks::lock;

/// The partitions of a stream. The source thread records them as it reads, and the pipeline's sink looks them up.
#[derive(Clone, Debug, Default)]
pub(super) struct Partitions(Arc<Mutex<Vec<PartitionStart>>>);

#[derive(Debug)]
struct PartitionStart {
    number: u64,
    /// The number of the stream's rows that come before the partition.
    first_row: u64,
}

impl Partitions {
    /// The number of the partition that holds `row`. All the rows of a source without partitions are in partition 0.
    pub fn of_row(&self, row: u64) -> u64 {
        let starts = lock(&self.0);
        let started = starts.partition_point(|start| start.first_row <= row);
        starts[..started].last().map_or(0, |start| start.number)
    }

    /// The first row of the partition after the one that holds `row`, if there is one.
    pub fn end_after(&self, row: u64) -> Option<u64> {
        let starts = lock(&self.0);
        starts.get(starts.partition_point(|start| start.first_row <= row)).map(|start| start.first_row)
    }

    /// Records that the batch that starts at `first_row` belongs to partition `number`.
    fn record(&self, number: u64, first_row: u64) -> Result<()> {
        let mut starts = lock(&self.0);
        match starts.last().map(|start| start.number) {
            Some(last) if last > number => {
                bail!(Data, "partition {number} comes after {last}; give them in order")
            }
            Some(last) if last == number => {}
            _ => starts.push(PartitionStart { number, first_row }),
        }
        Ok(())
    }
}

impl Source {
    /// Reads only share `index` of `count`, for one of `count` workers that are all given the same files.
    ///
    /// Parquet files are divided by rows, unless the rows have groups. Other files go whole to one worker. Every worker
    /// looks at the columns of all the files, and therefore reads all the text files once.
    pub fn share(mut self, index: usize, count: usize) -> Self {
        self.options.share = Some((index, count));
        self
    }

    /// Says whether shares must consist of whole files. They must if the rows have groups, which a cut could divide.
    pub(crate) fn in_whole_files(mut self, shares_whole_files: bool) -> Self {
        self.options.shares_whole_files = shares_whole_files;
        self
    }

    /// Reads a worker's stream, in which each batch comes with the number of its partition. The numbers must not
    /// decrease.
    ///
    /// Sampling numbers the rows of all the workers in order of partition, and not of rank. The model therefore does
    /// not depend on which worker holds which partition.
    pub fn partitions(
        schema: SchemaRef,
        mut batches: impl Iterator<Item = Result<(u64, RecordBatch), ArrowError>> + Send + 'static,
    ) -> Self {
        let partitions = Partitions::default();
        let recorder = partitions.clone();
        let mut rows = 0;
        let next_batch = Box::new(move |_: &_| {
            let Some((number, batch)) = batches.next().transpose().map_err(stream_failed)? else {
                return Ok(None);
            };
            recorder.record(number, rows)?;
            rows += batch.num_rows() as u64;
            Ok(Some(batch))
        });
        Self::new(Origin::Stream { name: BATCHES, schema, next_batch, partitions })
    }
}
