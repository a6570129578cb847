//! The model file: an XGBoost model in JSON or UBJSON. `docs/xgboost.md` describes what it holds.
//!
//! Loading goes from bytes ([`load`]) through a parser ([`json`] or [`ubjson`]) to a [`document`], which [`read`] turns
//! into a model. Saving goes from [`mod@write`] straight to an encoder, and never holds the document.

mod categories;
pub(crate) mod document;
mod json;
mod load;
mod parsing;
mod read;
mod releases;
mod tree_arrays;
pub(crate) mod tree_file;
pub(crate) mod ubjson;
mod write;

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use twox_hash::XxHash3_128;

pub(crate) use self::load::LoadLimit;
pub(crate) use self::parsing::ParseState;
pub(crate) use self::releases::OldestReader;
pub(super) use self::tree_arrays::ArrayPatch;
use super::Model;
use crate::base::atomic::extension;
use crate::base::error::{internal, quoted};
use crate::ingest::files::output::OutputFile;
use crate::{Error, Result};

/// The size of the buffer through which a file is read or written.
const BUFFER_BYTES: usize = 1 << 16;

/// The two encodings of a model file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ModelFormat {
    /// Text, in a `.json` file.
    Json,
    /// Binary, in a `.ubj` file. It is smaller than JSON, and faster to load.
    Ubjson,
}

impl ModelFormat {
    /// The format that a file's extension names.
    pub(crate) fn of(path: &Path) -> Result<Self> {
        match extension(path).as_str() {
            "json" => Ok(Self::Json),
            "ubj" => Ok(Self::Ubjson),
            _ => bail!(Usage, "the model file {} must end in .json or .ubj", path.display()),
        }
    }
}

/// The details of a loaded file that a trained model would not have. They are kept so that saving loses nothing.
#[derive(Clone, Debug)]
pub(crate) struct FileDetails {
    /// The objective's whole JSON object, which may hold parameters that arrowwood does not read.
    objective: document::Value,
    boost_from_average: String,
    /// The type of each feature whose categories are integers, by the feature's index.
    integer_types: BTreeMap<usize, categories::IntegerType>,
    /// The first tree of each round and then the number of trees, if XGBoost continued the model with rounds of
    /// another shape.
    pub(super) uneven_rounds: Option<Vec<usize>>,
}

impl Model {
    /// Writes the model as `.json` or `.ubj`, to a path or a bucket. An existing file is replaced only once the new one is complete.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let format = ModelFormat::of(path)?;
        self.check_writable(format).map_err(|error| error.at(path.display()))?;
        let mut file = OutputFile::create(path)?;
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, &mut file);
        let failed = |cause| Error::io("write", path, cause);
        self.write(&mut out, format).map_err(failed)?;
        out.flush().map_err(failed)?;
        drop(out);
        file.commit()
    }

    /// The contents of a model file. JSON is refused if a feature's name has a control character.
    pub fn to_bytes(&self, format: ModelFormat) -> Result<Vec<u8>> {
        self.check_writable(format)?;
        let mut bytes = Vec::new();
        self.write(&mut bytes, format).map_err(|cause| internal(&cause.to_string()))?;
        Ok(bytes)
    }

    /// Refuses to write a file that XGBoost could not read. Its JSON parser does not decode `\u` escapes.
    fn check_writable(&self, format: ModelFormat) -> Result<()> {
        let needs_escape = |character: char| character < ' ' && !['\t', '\n', '\r'].contains(&character);
        if format == ModelFormat::Json
            && let Some(name) = self.feature_names().find(|name| name.contains(needs_escape))
        {
            let name = quoted(name);
            bail!(Model, "XGBoost cannot read the control character in {name} from JSON; use a .ubj file");
        }
        Ok(())
    }

    /// The 128-bit XXH3 hash of the model's file.
    pub(crate) fn checksum(&self, format: ModelFormat) -> u128 {
        let mut hasher = HashWriter(XxHash3_128::new());
        self.write(&mut hasher, format).expect("hashing cannot fail");
        hasher.0.finish_128()
    }

    fn write(&self, out: impl Write, format: ModelFormat) -> io::Result<()> {
        match format {
            ModelFormat::Json => write::model(&mut json::Writer::new(out), self),
            ModelFormat::Ubjson => write::model(&mut ubjson::Writer(out), self),
        }
    }
}

/// Hashes what is written to it.
struct HashWriter(XxHash3_128);

impl Write for HashWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
