//! Loading and checking a Parquet file's footer, and choosing the Arrow types in which its columns are decoded.

use arrow_schema::{DataType, Schema, SchemaRef, TimeUnit};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::{ConvertedType, Type as PhysicalType};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, ParquetStatisticsPolicy};

use super::clamped;
use super::prefixes::shares_prefixes;
use crate::Result;
use crate::base::error::quoted;
use crate::base::option_names::DROP;
use crate::ingest::columns::children::map_leaf_types;
use crate::ingest::files::data_file::{DataFile, JOINED_FILES};
use crate::ingest::files::handle::FileHandle;

/// A file ends with the footer's length and a magic number.
const TRAILER_BYTES: u64 = 8;
/// Strings are decoded as a dictionary only if every dictionary page is this small. That is faster than decoding
/// views, but the decoder copies each row's value wherever a batch spans two dictionaries.
const SMALL_DICTIONARY_BYTES: usize = 4 << 10;

const DECRYPTION_ADVICE: &str =
    "decrypt it with the library that wrote it, and save it or pass its rows as an Arrow stream";

pub(super) struct Footer {
    /// The metadata for the decoder, whose schema has the types in which the columns are decoded.
    pub reader_metadata: ArrowReaderMetadata,
    /// The columns' logical types, from which their kinds follow.
    pub schema: SchemaRef,
}

/// The footer's size on disk. Refuses a file whose footer is encrypted or absent.
pub(super) fn stored_len(file: &DataFile, handle: &FileHandle) -> Result<u64> {
    let mut trailer = [0; TRAILER_BYTES as usize];
    file.decode(|| handle.read_at(&mut trailer, file.len.saturating_sub(TRAILER_BYTES)))?;
    let len = u64::from(u32::from_le_bytes([trailer[0], trailer[1], trailer[2], trailer[3]]));
    if trailer.ends_with(b"PARE") {
        bail!(Data, "{} is an encrypted Parquet file; {DECRYPTION_ADVICE}", file.path.display());
    } else if !trailer.ends_with(b"PAR1") || len > file.len {
        return Err(file.decode_error("it does not end in a plain Parquet footer"));
    }
    Ok(len)
}

/// Parses the footer. Its statistics are skipped, since they take much memory.
pub(super) fn load(file: &DataFile, handle: &FileHandle) -> Result<Footer> {
    load_with(file, handle, ParquetStatisticsPolicy::SkipAll)
}

pub(super) fn load_with(
    file: &DataFile,
    handle: &FileHandle,
    statistics: ParquetStatisticsPolicy,
) -> Result<Footer> {
    let options = ArrowReaderOptions::new()
        .with_column_stats_policy(statistics)
        // The table's own schema says what its columns are.
        .with_skip_arrow_metadata(file.table.is_some())
        .with_encoding_stats_policy(ParquetStatisticsPolicy::SkipAll);
    let stored = file.decode(|| {
        ArrowReaderMetadata::load(handle, options.clone()).or_else(|refusal| {
            // The recorded Arrow schema may have been refused for having Polars's 128-bit integers.
            let plain = ArrowReaderMetadata::load(handle, options.clone().with_skip_arrow_metadata(true))?;
            let schema = super::int128::schema(plain.metadata().file_metadata()).ok_or(refusal)?;
            ArrowReaderMetadata::try_new(plain.metadata().clone(), options.clone().with_schema(schema.into()))
        })
    })?;
    let stored = match &file.table {
        Some(member) => super::renaming::with_names_of(&member.table, file, stored, &options)?,
        None => stored,
    };
    file.decode(|| {
        let metadata = stored.metadata();
        let schema =
            with_leaf_types(stored.schema(), |leaf, data_type| logical_type(metadata, leaf, data_type));
        let decoded = with_leaf_types(&schema, |leaf, data_type| decoded_type(metadata, leaf, data_type));
        let reader_metadata = if decoded == *stored.schema() {
            stored.clone()
        } else {
            ArrowReaderMetadata::try_new(metadata.clone(), options.with_schema(decoded))?
        };
        Ok::<_, parquet::errors::ParquetError>(Footer { reader_metadata, schema })
    })
}

/// Replaces the type of each leaf of a schema. `replace` is also given the leaf's index, which is its Parquet column.
fn with_leaf_types(schema: &Schema, replace: impl Fn(usize, &DataType) -> DataType) -> SchemaRef {
    let mut leaves = 0;
    let mut next = |data_type: &DataType| {
        leaves += 1;
        replace(leaves - 1, data_type)
    };
    let fields: Vec<_> = schema.fields().iter().map(|field| map_leaf_types(field, &mut next)).collect();
    Schema::new_with_metadata(fields, schema.metadata().clone()).into()
}

/// Corrects the Arrow type that the parquet crate gives a leaf, where that type would lose its meaning.
fn logical_type(metadata: &ParquetMetaData, leaf: usize, data_type: &DataType) -> DataType {
    let column = metadata.file_metadata().schema_descr().column(leaf);
    match data_type {
        DataType::Dictionary(keys, values) => {
            DataType::Dictionary(keys.clone(), logical_type(metadata, leaf, values).into())
        }
        // Spark's 96-bit timestamps reach past 2262, where nanoseconds wrap around.
        DataType::Timestamp(_, zone) if column.physical_type() == PhysicalType::INT96 => {
            DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
        }
        DataType::Binary if column.converted_type() == ConvertedType::ENUM => DataType::Utf8,
        _ => data_type.clone(),
    }
}

/// The type in which a leaf is decoded safely, and with the least memory.
fn decoded_type(metadata: &ParquetMetaData, leaf: usize, logical: &DataType) -> DataType {
    let converted_type = metadata.file_metadata().schema_descr().column(leaf).converted_type();
    let chunks = || metadata.row_groups().iter().map(|group| group.column(leaf));
    let has_small_dictionaries = || chunks().all(|chunk| dictionary_bound(chunk) <= SMALL_DICTIONARY_BYTES);
    match (logical, converted_type) {
        // An enum lacks the string annotation, and then only the dictionary decoder checks that it is UTF-8.
        (text, ConvertedType::ENUM) if text.is_string() => {
            DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into())
        }
        // Prefix-encoded strings are copied in any case, so views would save nothing.
        (text, ConvertedType::UTF8) if text.is_string() && chunks().any(shares_prefixes) => DataType::Utf8,
        // Views point into the page, so a long value is not copied for each row that repeats it.
        (text, ConvertedType::UTF8) if text.is_string() => DataType::Utf8View,
        (DataType::Dictionary(_, values), ConvertedType::UTF8)
            if values.is_string() && !has_small_dictionaries() =>
        {
            DataType::Utf8View
        }
        // The parquet crate cannot decode some other types as dictionaries, and gains nothing with the rest. Integers
        // stay in a dictionary, which marks them as categories.
        (DataType::Dictionary(_, values), _)
            if !values.is_integer() && (values.is_primitive() || **values == DataType::Boolean) =>
        {
            (**values).clone()
        }
        _ => logical.clone(),
    }
}

/// An upper bound on the decompressed size of a chunk's dictionary page. It assumes that the data pages are no smaller
/// decompressed than compressed.
fn dictionary_bound(chunk: &ColumnChunkMetaData) -> usize {
    let stored = chunk
        .dictionary_page_offset()
        .map_or(chunk.compressed_size(), |start| chunk.data_page_offset().saturating_sub(start));
    (clamped(chunk.uncompressed_size()) + clamped(stored)).saturating_sub(clamped(chunk.compressed_size()))
}

fn chunk_start(chunk: &ColumnChunkMetaData) -> u64 {
    // Some writers record an offset of zero when there is no dictionary.
    let dictionary_offset = chunk.dictionary_page_offset().filter(|&offset| offset > 0);
    clamped(dictionary_offset.unwrap_or(chunk.data_page_offset())) as u64
}

/// Refuses Parquet files that were joined end to end, where the last file's footer would be used to read the first
/// file's pages. Such a file has a seam among the bytes that its footer does not account for.
pub(super) fn check_not_joined(
    file: &DataFile,
    handle: &FileHandle,
    metadata: &ParquetMetaData,
) -> Result<()> {
    /// The magic number that ends one file, and the one that starts the next.
    const SEAM: &[u8] = b"PAR1PAR1";
    const MAX_SEARCHED_BYTES: u64 = 1 << 20;
    let end_of = |chunk: &ColumnChunkMetaData| {
        let index_end = chunk.offset_index_offset().zip(chunk.offset_index_length());
        let index_end = index_end.map_or(0, |(start, len)| clamped(start) + clamped(len.into()));
        (chunk_start(chunk) + clamped(chunk.compressed_size()) as u64).max(index_end as u64)
    };
    let listed_end =
        metadata.row_groups().iter().flat_map(|group| group.columns()).map(end_of).max().unwrap_or(0);
    let footer_len = stored_len(file, handle)?;
    let unlisted = file.len.saturating_sub(listed_end + footer_len + TRAILER_BYTES);
    let mut bytes = vec![0; unlisted.min(2 * footer_len + MAX_SEARCHED_BYTES) as usize];
    file.decode(|| handle.read_at(&mut bytes, listed_end))?;
    match memchr::memmem::find(&bytes, SEAM) {
        Some(_) => Err(file.decode_error(JOINED_FILES)),
        None => Ok(()),
    }
}

/// The error to report if `chunk` is encrypted, which is possible in a file whose footer is not.
pub(super) fn encryption_error(
    file: &DataFile,
    handle: &FileHandle,
    chunk: &ColumnChunkMetaData,
) -> Option<crate::Error> {
    /// An encrypted page header is a length, a nonce of 12 bytes, the ciphertext and a tag of 16 bytes. The first
    /// four bytes of a plain header make a number of over a million.
    const ENCRYPTED_HEADER_BYTES: std::ops::Range<u32> = 29..1 << 16;
    let mut length = [0; 4];
    handle.read_at(&mut length, chunk_start(chunk)).ok()?;
    if !ENCRYPTED_HEADER_BYTES.contains(&u32::from_le_bytes(length)) {
        return None;
    }
    let column = quoted(&chunk.column_path().string());
    Some(error!(
        Data,
        "{}: column {column} is encrypted; leave it out with `{DROP}`, or {DECRYPTION_ADVICE}",
        file.path.display()
    ))
}
