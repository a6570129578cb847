//! Writing an object, which appears in its bucket only once it is whole.
//!
//! The bytes go to a temporary file first. So a job's memory plan need not allow for parts that wait to be sent, and a slow
//! network does not hold back its pipeline.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use object_store::path::Path as Key;
use object_store::{ObjectStoreExt, PutPayload};

use super::request::block_on;
use super::{Bucket, request_error};
use crate::base::MIB;
use crate::{Cancel, Error, Result};

/// S3's limits on the parts of an upload.
const MIN_PART_BYTES: u64 = 5 * MIB as u64;
const MAX_PARTS: u64 = 10_000;

#[derive(Debug)]
pub(in crate::ingest::files) struct Upload {
    pub file: File,
    bucket: Bucket,
    key: Key,
    cancel: Cancel,
}

impl Upload {
    pub fn create(cancel: &Cancel, address: &str) -> Result<Self> {
        let (bucket, key) = Bucket::open(cancel, address)?;
        // This shows a wrong endpoint before the job has done its work. A policy may allow writing and not reading.
        if let Err(cause) = bucket.head(cancel, &key)
            && !matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied)
        {
            return Err(request_error(cancel, "write", address, cause));
        }
        let folder = arrowwood_spill::system::default_spill_folder();
        let file = tempfile::tempfile_in(&folder).map_err(|cause| Error::io("write in", &folder, cause))?;
        Ok(Self { file, bucket, key, cancel: cancel.clone() })
    }

    pub fn commit(self) -> Result<()> {
        self.send()
            .map_err(|cause| request_error(&self.cancel, "write", &self.bucket.address(&self.key), cause))
    }

    fn send(&self) -> io::Result<()> {
        let (store, key) = (self.bucket.store.clone(), self.key.clone());
        let len = self.file.metadata()?.len();
        let part_bytes = len.div_ceil(MAX_PARTS).max(MIN_PART_BYTES);
        let part_at = |start: u64| {
            let mut part = vec![0; part_bytes.min(len - start) as usize];
            self.file.read_exact_at(&mut part, start).map(|()| PutPayload::from(part))
        };
        if len <= part_bytes {
            let whole = part_at(0)?;
            return block_on(&self.cancel, async move { store.put(&key, whole).await.map(drop) });
        }
        let mut upload = block_on(&self.cancel, async move { store.put_multipart(&key).await })?;
        let mut starts = (0..len).step_by(part_bytes as usize);
        let sent = starts.try_for_each(|start| block_on(&self.cancel, upload.put_part(part_at(start)?)));
        // Parts that are never completed or aborted would be billed for ever.
        let is_whole = sent.is_ok();
        let end =
            async move { if is_whole { upload.complete().await.map(drop) } else { upload.abort().await } };
        sent.and(block_on(&Cancel::new(), end))
    }
}
