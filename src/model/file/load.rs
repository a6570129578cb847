//! Loads a model file as a stream, in either encoding and within a limit on memory.

use std::io::{self, Read};
use std::path::Path;

use super::document::Cursor;
use super::parsing::ParseState;
use super::{json, read, ubjson};
use crate::base::error::internal;
use crate::base::feature::Feature;
use crate::ingest::files::output::open_whole;
use crate::ingest::files::secrets::public_address;
use crate::{Error, ErrorKind, Model, Result};

/// The encoding is recognised within this many bytes from the start of the file.
const SNIFF_BYTES: u64 = 4096;
/// The advice for a file that XGBoost wrote but that is not a model.
const SAVE_ADVICE: &str = "write the model with `save_model(\"model.ubj\")`";

/// A bound on the memory that a model may take.
#[derive(Clone, Copy)]
pub(crate) struct LoadLimit<'a> {
    pub bytes: usize,
    /// Makes the error for a model that does not fit, given a bound on the bytes that it needs.
    pub refusal: &'a dyn Fn(usize) -> Error,
}

impl LoadLimit<'_> {
    const NONE: Self = Self { bytes: usize::MAX, refusal: &|_| internal("a model has no room") };
}

impl Model {
    /// Reads a model file, from a path or an address. The encoding is recognised from the contents, whatever the file's extension.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_within(path.as_ref(), LoadLimit::NONE)
    }

    pub(crate) fn load_within(path: &Path, limit: LoadLimit<'_>) -> Result<Self> {
        let (file, len) = open_whole("read the model", path)?;
        parse(file, len as usize, limit).map_err(|error| error.at(public_address(&path.to_string_lossy())))
    }

    /// Reads the contents of a model file.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        parse(bytes, bytes.len(), LoadLimit::NONE)
    }
}

pub(super) fn unreadable(cause: io::Error) -> Error {
    Error::io("read", Path::new("the model"), cause)
}

fn parse(mut file: impl Read, file_bytes: usize, limit: LoadLimit<'_>) -> Result<Model> {
    let mut start = Vec::new();
    (&mut file).take(SNIFF_BYTES).read_to_end(&mut start).map_err(unreadable)?;
    // An editor may have added a byte-order mark.
    let start = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&start);
    let input: &mut dyn Read = &mut start.chain(file);
    let mut state = ParseState::new(limit.bytes);
    let document = match start.trim_ascii_start() {
        [] => bail!(Model, "cannot use the model: it is empty; restore it from a copy, or save it again"),
        [b'[', ..] => bail!(Model, "cannot use the model: it is a list, as from `dump_model`; {SAVE_ADVICE}"),
        // In UBJSON, the first key starts with the type marker of its length.
        [b'{', b'L' | b'l' | b'I' | b'i' | b'U', ..] => ubjson::parse(input, &mut state),
        [b'{', ..] => json::parse(input, &mut state),
        _ => bail!(
            Model,
            "cannot use the model: it is neither JSON nor UBJSON; if it is a pickle or in XGBoost's old binary format, load it there and call `save_model(\"model.ubj\")`"
        ),
    };
    let bytes_needed = state.bytes_needed(file_bytes);
    if let (Err(_), Some(bytes)) = (&document, bytes_needed) {
        return Err((limit.refusal)(bytes));
    }
    let document = document.map_err(with_remedy)?;
    let root = Cursor::root(&document);
    check_is_tree_model(&root)?;
    // A file can claim features without spending bytes on them.
    let feature_bytes = read::feature_count(&root).map_err(with_remedy)? * Feature::BYTES;
    if bytes_needed.is_some() || feature_bytes > limit.bytes {
        return Err((limit.refusal)(bytes_needed.unwrap_or(limit.bytes) + feature_bytes));
    }
    read::model(&root, state).map_err(with_remedy)
}

/// Refuses the other kinds of file that XGBoost writes, each with its own advice.
fn check_is_tree_model(root: &Cursor<'_>) -> Result<()> {
    let has = |path: &[&str]| path.iter().try_fold(root.clone(), |at, key| at.optional(key)).is_some();
    if has(&["learner", "generic_param"]) {
        bail!(Model, "cannot use the model: it holds only settings, as from `save_config`; {SAVE_ADVICE}");
    } else if has(&["learner", "gradient_booster", "model", "weights"]) {
        bail!(
            Model,
            "cannot use the model: it is `gblinear`, and only trees are supported; score it with XGBoost"
        );
    }
    Ok(())
}

/// Adds advice to an error that says that the file is damaged.
fn with_remedy(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Model => {
            error.at("cannot use the model").and("restore it from a copy, or save or train it again")
        }
        _ => error,
    }
}
