//! Sampling the first rows of an input, to estimate how many categories and classes it has.
//!
//! A job that runs out of memory uses the estimates to advise a budget that will be enough. They never affect a model.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_schema::DataType;
use foldhash::HashMap;

use super::parts::{Part, PartList};
use super::{Input, ReadOrder};
use crate::Result;
use crate::base::error::internal;
use crate::base::{MAX_CLASSES, MIB};
use crate::ingest::files::data_file::DataFile;
use crate::ingest::source::Origin;
use crate::ingest::text::chunks::CHUNK_BYTES;
use crate::ingest::{Dictionary, LoadedMorsel, Notation, Quantity, Source, TextOptions};
use crate::runtime::{Context, Resources};

const PARQUET_MORSEL_ROWS: usize = 8192;
/// Sampling stops at this many rows or distinct values.
const MAX_SAMPLE_SIZE: usize = 1 << 16;
/// Sampling goes on while some column has a value that was seen only once in more than one of so many rows.
const ROWS_PER_NEW_VALUE: u64 = 8;
/// The most memory for one array as plain text. Long values that a dictionary repeats could take much more.
const MAX_ARRAY_BYTES: usize = 4 * MIB;
/// Compressed text is assumed to be at most this many times smaller than it was.
const MAX_COMPRESSION_RATIO: u64 = 10;
/// The number of rows of text is overestimated by this factor, because later lines may be shorter than the first.
const ROW_ESTIMATE_MARGIN: f64 = 1.25;
/// A budget that is enough for reading one morsel at a time.
const MIN_SAMPLING_BUDGET: usize = 32 * MIB;

/// Reads a [`Sample`] from the first and the last file of an input. A pipe or stream gives an empty sample.
pub(crate) struct InputSampler {
    files: Vec<Arc<DataFile>>,
    /// The number of rows in the whole input that have been counted.
    known_rows: u64,
    /// The uncompressed size of the text whose rows have not been counted.
    uncounted_bytes: u64,
}

/// The distinct values that some columns have in the sampled rows.
#[derive(Default)]
pub(crate) struct Sample {
    rows: u64,
    /// An estimate of the rows in the whole input, which errs on the high side.
    pub total_rows: u64,
    columns: HashMap<String, SampledValues>,
}

/// The distinct values of one column in a [`Sample`].
#[derive(Default)]
pub(crate) struct SampledValues {
    /// For the hash of each distinct value, whether the value has been seen only once.
    is_singleton: HashMap<u64, bool>,
    /// The total length of the distinct values.
    bytes: usize,
    /// The largest value that is a number, or 0.
    pub max: f64,
    /// Whether some value has letters in it and is neither a number nor a time.
    pub has_words: bool,
}

/// A silent, single-threaded context for reading one morsel at a time. It has its own budget of at least
/// [`MIN_SAMPLING_BUDGET`], because the job's budget has just proved too small.
pub(super) fn sampling_context(job: &Context) -> Result<Context> {
    Context::new(Resources {
        memory: Some(job.allowance.limit.max(MIN_SAMPLING_BUDGET) as u64),
        threads: Some(1),
        cancel: job.resources.cancel.clone(),
        observer: Some(Arc::new(|_| ())),
        ..Resources::default()
    })
}

impl InputSampler {
    /// `known_rows` includes the rows of text only if that `has_been_scanned`.
    pub(super) fn new(parts: &PartList, known_rows: u64, has_been_scanned: bool) -> Self {
        let mut rereadable = parts.files().filter(|file| !file.is_piped());
        let mut files = Vec::from_iter(rereadable.next().into_iter().chain(rereadable.next_back()).cloned());
        files.dedup_by(|a, b| Arc::ptr_eq(a, b));
        let mut uncounted_bytes = 0;
        for part in parts.iter().filter(|_| !has_been_scanned) {
            if let Part::Text(file) | Part::LibSvm(file, _) = part {
                uncounted_bytes += file.len * if file.is_compressed() { MAX_COMPRESSION_RATIO } else { 1 };
            }
        }
        Self { files, known_rows, uncounted_bytes }
    }

    /// Samples the columns in `names` from the first morsels of each file.
    pub fn sample(&self, job: &Context, names: &[&str]) -> Result<Sample> {
        let context = &sampling_context(job)?;
        let mut sample = Sample::default();
        let mut rows_per_byte = 0.0f64;
        let needs_reading = !names.is_empty() || self.uncounted_bytes > 0;
        for file in self.files.iter().filter(|_| needs_reading) {
            let source = Source {
                origin: Origin::File(file.clone()),
                options: TextOptions { filter: None, ..(*file.options).clone() },
            };
            let mut input = Input::open(context, source, ReadOrder::Streamed)?;
            input.expect_columns(context, names.iter().copied())?;
            let names = Vec::from_iter(
                names.iter().copied().filter(|name| input.find_column("feature", name).is_ok()),
            );
            // A chunk of text has fewer rows than bytes, so with this limit each morsel is a whole chunk.
            let (morsels, _memory) =
                input.into_morsels(&context.store, &names, PARQUET_MORSEL_ROWS, CHUNK_BYTES);
            let morsel_bytes = file.len.min(CHUNK_BYTES as u64);
            for morsel in morsels {
                let morsel = morsel?;
                let morsel = morsel.load(&names)?;
                rows_per_byte = rows_per_byte.max(morsel.rows() as f64 / morsel_bytes as f64);
                sample.add(&morsel, &names);
                if sample.is_enough() {
                    break;
                }
            }
        }
        let uncounted_rows = ROW_ESTIMATE_MARGIN * rows_per_byte * self.uncounted_bytes as f64;
        sample.total_rows = self.known_rows + uncounted_rows as u64;
        Ok(sample)
    }
}

impl SampledValues {
    fn distinct(&self) -> usize {
        self.is_singleton.len()
    }

    /// The number of values that have been seen only once.
    fn singletons(&self) -> u64 {
        self.is_singleton.values().filter(|&&is_singleton| is_singleton).count() as u64
    }

    fn add(&mut self, cell: &str) {
        let hash = twox_hash::XxHash3_64::oneshot(cell.as_bytes());
        let is_new =
            *self.is_singleton.entry(hash).and_modify(|is_singleton| *is_singleton = false).or_insert(true);
        if is_new {
            self.bytes += cell.len();
            match Notation::PLAIN.resolve(cell, Quantity::Any) {
                Ok(number) => self.max = self.max.max(number),
                Err(_) => self.has_words |= cell.contains(char::is_alphabetic),
            }
        }
    }
}

impl Sample {
    /// Adds the values of a morsel. A column that cannot be read, or that is too large, is skipped.
    fn add(&mut self, morsel: &LoadedMorsel<'_>, names: &[&str]) {
        self.rows += morsel.rows() as u64;
        let check_size =
            |bytes| if bytes <= MAX_ARRAY_BYTES { Ok(()) } else { Err(internal("the sample is too large")) };
        for &name in names {
            for array in morsel.raw_column(name, check_size).unwrap_or_default() {
                let Ok(text) = arrow_cast::cast(&array, &DataType::Utf8) else { continue };
                let values = self.columns.entry(name.into()).or_default();
                for cell in text.as_string::<i32>().iter().flatten() {
                    values.add(cell);
                }
            }
        }
    }

    fn is_enough(&self) -> bool {
        let distinct: usize = self.columns.values().map(SampledValues::distinct).sum();
        let is_still_growing = |values: &SampledValues| ROWS_PER_NEW_VALUE * values.singletons() > self.rows;
        distinct.max(self.rows as usize) >= MAX_SAMPLE_SIZE || !self.columns.values().any(is_still_growing)
    }

    pub fn values(&self, name: &str) -> Option<&SampledValues> {
        self.columns.get(name)
    }

    /// Estimates a column's distinct values in the whole input. New values are assumed to keep coming at the rate of
    /// the sample's singletons (the Good-Turing rate). That rate really falls, so the estimate is high.
    fn estimate_distinct(&self, values: &SampledValues) -> usize {
        let unsampled_rows = self.total_rows.saturating_sub(self.rows);
        values.distinct() + (values.singletons().saturating_mul(unsampled_rows) / self.rows.max(1)) as usize
    }

    /// Estimates the number of categories that a column has in the whole input, and the memory for its dictionary.
    pub fn estimate_categories(&self, values: &SampledValues, max_categories: usize) -> (usize, usize) {
        let count = self.estimate_distinct(values).min(max_categories);
        let mean_length = values.bytes.div_ceil(values.distinct().max(1));
        (count, Dictionary::size(count, count * mean_length))
    }

    /// Estimates the number of classes that a label has in the whole input. Classes seldom have a long tail, so at most
    /// twice the sample's are expected. Numbered classes run from 0 to the largest number.
    pub fn estimate_classes(&self, values: &SampledValues) -> usize {
        let largest = values.max as usize;
        let numbered = if largest < MAX_CLASSES { largest + 1 } else { 0 };
        self.estimate_distinct(values).min(2 * values.distinct()).max(numbered)
    }
}
