//! Writing a model for another runtime. The only format is ONNX.
//!
//! [`graph`] lays out the inputs, the trees and the link. [`ensemble`] turns the trees into one operator, and [`proto`] has
//! the messages of the file.

mod ensemble;
mod graph;
mod proto;

use std::io::Write;
use std::path::Path;

use prost::Message;

use super::Model;
use crate::base::atomic::extension;
use crate::base::named::Named;
use crate::ingest::files::output::OutputFile;
use crate::{Error, Result};

/// Protocol Buffers cannot hold more than this.
const MAX_FILE_BYTES: usize = i32::MAX as usize;

/// A format for another runtime. As text, it is its name in lower case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::IntoStaticStr, strum::VariantArray)]
#[non_exhaustive]
pub enum ExportFormat {
    /// A graph with an input of shape `[n, 1]` for each feature, and the output `prediction`.
    #[default]
    #[strum(serialize = "onnx")]
    Onnx,
}

impl Named for ExportFormat {}

as_text!(ExportFormat, "a format to export to");

impl Model {
    /// Writes the model for another runtime, to a path or a bucket. An existing file is replaced only once the new one is complete.
    ///
    /// ```
    /// use arrowwood::{ExportFormat, Params, Trainer};
    ///
    /// # let folder = tempfile::tempdir()?;
    /// let model = Trainer::new(Params::new()).label("late").rounds(5).train("examples/flights.parquet")?;
    /// model.export(folder.path().join("late.onnx"), ExportFormat::Onnx)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn export(&self, path: impl AsRef<Path>, format: ExportFormat) -> Result<()> {
        let path = path.as_ref();
        // arrowwood cannot read an export, so one must never take the place of a model file or of data.
        if extension(path) != format.name() {
            bail!(Usage, "the export {} must end in .{format}", path.display());
        }
        let bytes = match format {
            ExportFormat::Onnx => self.to_onnx()?,
        };
        let mut file = OutputFile::create(path)?;
        file.write_all(&bytes).map_err(|cause| Error::io("write", path, cause))?;
        file.commit()
    }

    /// The contents of an ONNX file, which [`Self::export`] would write.
    pub fn to_onnx(&self) -> Result<Vec<u8>> {
        let file = graph::file(self)?;
        if file.encoded_len() > MAX_FILE_BYTES {
            return Err(too_large());
        }
        Ok(file.encode_to_vec())
    }
}

fn too_large() -> Error {
    error!(Model, "the model needs over the 2 GiB that an ONNX file can hold; train fewer or smaller trees")
}
