//! Dividing a source into the files that each become one segment of a dataset.

use std::io::Read;
use std::sync::Arc;

use crate::Result;
use crate::base::error::internal;
use crate::ingest::archive::Checksum;
use crate::ingest::files::data_file::{DataFile, Location};
use crate::ingest::files::listing::{self, ListedFile};
use crate::ingest::source::{Origin, Source};
use crate::ingest::{TextOptions, TextRecord};
use crate::runtime::Context;

/// One file or stream that is about to be appended to a dataset.
pub(crate) struct PendingAppend {
    pub source: Source,
    /// A hash of a file's bytes, of its folders' values and of any filter, by which a dataset recognises a file that it already has.
    /// A stream has none.
    pub content_hash: Option<String>,
    /// Which lines or rows of a pipe these are, if they are not all.
    pub range: Option<String>,
}

impl PendingAppend {
    /// Hashes a file. Returns `None` if it has no bytes.
    fn of_file(context: &Context, found: ListedFile, options: &Arc<TextOptions>) -> Result<Option<Self>> {
        if let Location::Segment(snapshot, _) = &found.location {
            bail!(
                Usage,
                "{} is a dataset itself; append its original files",
                snapshot.archive.folder.display()
            );
        }
        let Some(file) = DataFile::new(found, options)? else { return Ok(None) };
        let folders: Vec<_> = file.partitions.iter().map(|folder| (&folder.key, &folder.value)).collect();
        let mut folders = serde_json::to_vec(&folders).map_err(|cause| internal(&cause.to_string()))?;
        folders.extend(options.filter.iter().flat_map(|filter| filter.to_string().into_bytes()));
        let bytes = file.buffered()?.chain(&folders[..]);
        let hash = Checksum::default().add(context, bytes, |cause| file.read_error(cause))?;
        let source = Source { origin: Origin::File(file.into()), options: (**options).clone() };
        Ok(Some(Self { source, content_hash: Some(hash), range: None }))
    }
}

/// A source whose files have been listed, to be appended.
pub(crate) struct PendingAppends {
    source: Source,
    /// `None` for a stream or a table.
    files: Option<Vec<ListedFile>>,
    /// The hash of a table's snapshot.
    content_hash: Option<String>,
}

impl Source {
    pub(crate) fn pending_appends(self, context: &Context) -> Result<PendingAppends> {
        let mut source = self.resolve_pipes()?;
        if source.options.share.is_some() {
            bail!(Usage, "a share of some files cannot be appended; give whole files");
        }
        let Origin::Paths { paths, given_components } = &source.origin else {
            return Ok(PendingAppends { source, files: None, content_hash: None });
        };
        let listing = listing::expand(context, paths, *given_components, &source.options)?;
        let snapshot = match &listing.tables[..] {
            [] => return Ok(PendingAppends { source, files: Some(listing.files), content_hash: None }),
            [table] if paths.len() == 1 => {
                format!("{:?}", (&table.id, table.version, &source.options.filter))
            }
            _ => bail!(Usage, "a table becomes one segment, so it must be appended by itself"),
        };
        let hash =
            Checksum::default().add(context, snapshot.as_bytes(), |cause| internal(&cause.to_string()))?;
        source.origin = Origin::Listed(listing);
        Ok(PendingAppends { source, files: None, content_hash: Some(hash) })
    }
}

impl PendingAppends {
    /// Yields each file that has any bytes, in the order given, or else the source's one stream or table. They are read as the
    /// dataset's `record` says.
    pub fn following<'a>(
        self,
        context: &'a Context,
        record: &TextRecord,
    ) -> Box<dyn Iterator<Item = Result<PendingAppend>> + 'a> {
        let source = self.source.following(record);
        let Some(files) = self.files else {
            return Box::new(std::iter::once(Ok(PendingAppend {
                source,
                content_hash: self.content_hash,
                range: None,
            })));
        };
        let options = Arc::new(source.options);
        Box::new(
            files
                .into_iter()
                .filter_map(move |found| PendingAppend::of_file(context, found, &options).transpose()),
        )
    }
}
