//! Reads the order that a column's own type declares, as an ordered categorical of pandas or an enum of Polars does.

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;

use super::Input;
use super::parts::Part;
use crate::Result;
use crate::ingest::columns::nested::Projection;
use crate::ingest::columns::{extension, values};
use crate::ingest::formats::ipc;
use crate::ingest::{Kind, Notation};

impl Input {
    /// The values of a column's dictionary, if its type says that they are in order. No row is consumed.
    pub fn declared_order(&mut self, name: &str) -> Result<Option<Vec<String>>> {
        let Some(batch) = self.peek(name)? else { return Ok(None) };
        let Some((index, field)) = batch.schema_ref().column_with_name(name) else { return Ok(None) };
        let column = extension::plain_array(field, batch.column(index))?;
        let Some(dictionary) =
            column.as_any_dictionary_opt().filter(|_| field.dict_is_ordered() == Some(true))
        else {
            return Ok(None);
        };
        let text = values::to_categories(dictionary.values(), Kind::Text, &Notation::PLAIN)
            .map_err(|cause| error!(Data, "{}: {cause}", self.name))?;
        Ok(Some((0..text.len()).filter_map(values::string_accessor(&text)).map(String::from).collect()))
    }

    /// The first batch that has rows, if the format has types.
    fn peek(&mut self, name: &str) -> Result<Option<RecordBatch>> {
        let has_rows = |batch: &Result<RecordBatch>| !matches!(batch, Ok(batch) if batch.num_rows() == 0);
        if let Some(stream) = self.parts.stream_mut() {
            let first = stream.find(has_rows).transpose()?;
            // A stream must not be asked for more once it has ended.
            let rest = std::mem::replace(stream, Box::new(std::iter::empty()));
            if let Some(first) = first.clone() {
                *stream = Box::new(std::iter::once(Ok(first)).chain(rest));
            }
            return Ok(first);
        }
        let projection = Projection::new(&[name]);
        match self.parts.iter().next() {
            // A batch that spanned two row groups would get a dictionary in the order of its rows.
            Some(Part::Parquet(parquet)) => parquet.batches(&projection, 1)?.next().transpose(),
            Some(Part::Ipc(file)) => ipc::read_file(file.clone(), &projection)?.find(has_rows).transpose(),
            _ => Ok(None),
        }
    }
}
