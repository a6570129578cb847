//! Dividing one source into the rows to train on and the rows to evaluate on.
//!
//! Both sides must see the same rows. So files are listed once, which fixes the snapshot of a table or a dataset, and
//! whatever can be read only once is spooled.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{ArrowError, SchemaRef};

use super::columns::nested::Projection;
use super::files::data_file::{DataFile, Format, Location};
use super::files::listing::{self, ListedFile, Listing};
use super::files::pipe::{self, Spool};
use super::formats::ipc;
use super::input::{CoalescingWriter, STREAM_WRITER_BYTES};
use super::partitions::Partitions;
use super::source::{NextBatch, Origin};
use crate::base::MIB;
use crate::base::error::internal;
use crate::base::runs::even_ranges;
use crate::runtime::Context;
use crate::{Error, Filter, Result, Source, TextOptions};

impl Source {
    /// Returns a source of the rows to train on, and one of those that `evaluated` chooses.
    ///
    /// The source's own filter applies to the second only in its terms on other columns. So `day <= 20` can be given beside
    /// `day > 20`, and `country = 'FR'` restricts both sides.
    pub(crate) fn divide(self, context: &Context, evaluated: &Filter) -> Result<[Self; 2]> {
        let Self { origin, mut options } = self.resolve_pipes()?;
        let own = options.filter.take();
        let common = own.as_ref().and_then(|own| own.apart_from(evaluated));
        let join = |first: &Option<Filter>, last: Filter| {
            first.as_ref().map_or(last.clone(), |first| first.and(&last))
        };
        let filters = [join(&own, evaluated.complement()), join(&common, evaluated.clone())];
        context.note(&format!(
            "evaluating on the rows where {}",
            crate::base::error::printable(&filters[1].to_string())
        ));
        options.filter = common;
        let [training, evaluation] = both_of(context, origin, &options)?;
        let [first, second] = filters.map(|filter| TextOptions { filter: Some(filter), ..options.clone() });
        Ok([Self { origin: training, options: first }, Self { origin: evaluation, options: second }])
    }
}

/// Two origins that have the rows of `origin`.
fn both_of(context: &Context, origin: Origin, options: &TextOptions) -> Result<[Origin; 2]> {
    let listing = match origin {
        Origin::Paths { paths, given_components } => {
            listing::expand(context, &paths, given_components, options)?
        }
        Origin::Listed(listing) => listing,
        Origin::Pipe { name, opener, redirected_from } => {
            let file = ListedFile::new(&name, usize::MAX, pipe::spool_whole(context, &name, opener)?);
            Listing { redirected_from, ..Listing::new(context, vec![file]) }
        }
        Origin::Segments(snapshot, indices) => {
            return Ok([(); 2].map(|()| Origin::Segments(snapshot.clone(), indices.clone())));
        }
        Origin::Matrix(matrix) => return Ok([(); 2].map(|()| Origin::Matrix(matrix.clone()))),
        Origin::File(_) => return Err(internal("an opened file was divided")),
        Origin::Stream { name, schema, next_batch, partitions } => {
            let file = spool(context, &schema, next_batch)?;
            let stream = |()| {
                let next_batch = read_back(file.clone(), &schema, partitions.clone());
                Origin::Stream { name, schema: schema.clone(), next_batch, partitions: partitions.clone() }
            };
            return Ok([(); 2].map(stream));
        }
        #[cfg(feature = "datafusion")]
        Origin::Query { schema, start, repeatable } => {
            let file = spool(context, &schema, start(context, repeatable)?)?;
            let query = |()| {
                let next_batch = read_back(file.clone(), &schema, Partitions::default());
                Origin::Query { schema: schema.clone(), start: Box::new(|_, _| Ok(next_batch)), repeatable }
            };
            return Ok([(); 2].map(query));
        }
    };
    Ok([Origin::Listed(listing.duplicate(context)?), Origin::Listed(listing)])
}

/// Explains a failure to write batches to a spool, or to read them back.
pub(super) fn not_stored(cause: ArrowError) -> Error {
    match cause {
        ArrowError::IoError(_, cause) => {
            cause.downcast().unwrap_or_else(|cause| internal(&cause.to_string()))
        }
        other => error!(Data, "the rows cannot be stored: {other}; give every batch one schema"),
    }
}

/// Copies a stream into the store, in batches that are small enough to be read back within any budget.
fn spool(context: &Context, schema: &SchemaRef, mut next_batch: NextBatch) -> Result<Arc<DataFile>> {
    let _memory = context.store.reserve("dividing the rows", STREAM_WRITER_BYTES)?;
    let mut spool = Spool::new(context)?;
    let mut writer = CoalescingWriter::new(&mut spool, schema.clone()).map_err(not_stored)?;
    while let Some(batch) = next_batch(&context.stop_signal())? {
        let sizes =
            batch.columns().iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or(0));
        let max_rows = (batch.num_rows() * MIB / sizes.sum::<usize>().max(1)).max(1);
        for rows in even_ranges(batch.num_rows() as u64, max_rows as u64) {
            writer
                .push(batch.slice(rows.start as usize, (rows.end - rows.start) as usize))
                .map_err(not_stored)?;
        }
    }
    writer.finish().map_err(not_stored)?;
    let location = Location::Spooled(spool.finish()?);
    Ok(DataFile::from_pipe("the spooled rows", location, Format::IpcStream, &Arc::default()).into())
}

/// Reads the batches of a spool, and cuts them where the `partitions` of a distributed job end.
fn read_back(file: Arc<DataFile>, schema: &SchemaRef, partitions: Partitions) -> NextBatch {
    let all = Projection::new(&Vec::from_iter(schema.fields().iter().map(|field| field.name().as_str())));
    let (mut batches, mut rest, mut row) = (None, None::<RecordBatch>, 0);
    Box::new(move |_| {
        let batches = match &mut batches {
            Some(batches) => batches,
            none => none.insert(ipc::read_file(file.clone(), &all)?),
        };
        let Some(batch) = rest.take().map(Ok::<_, Error>).or_else(|| batches.next()).transpose()? else {
            return Ok(None);
        };
        let len =
            partitions.end_after(row).map_or(usize::MAX, |end| (end - row) as usize).min(batch.num_rows());
        row += len as u64;
        rest = (len < batch.num_rows()).then(|| batch.slice(len, batch.num_rows() - len));
        Ok(Some(batch.slice(0, len)))
    })
}
