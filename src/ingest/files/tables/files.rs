//! What listing a Delta table and listing an Iceberg table have in common.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use arrow_array::{ArrayRef, RecordBatch, StringArray};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::Schema;
use arrowwood_spill::Tier;
use object_store::ObjectMeta;
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use roaring::RoaringTreemap;

use super::{Table, TableFile};
use crate::base::error::{internal, printable, quoted};
use crate::base::locks::lock;
use crate::ingest::files::address::is_in_bucket;
use crate::ingest::files::data_file::Location;
use crate::ingest::files::listing::{ListedFile, Listing};
use crate::ingest::files::remote::Bucket;
use crate::ingest::morsel::record_batch;
use crate::runtime::Context;
use crate::{Cancel, Result, TextOptions};

/// The memory for one partition value, as an array and as the key by which its files share that.
const CONSTANT_BYTES: usize = 512;

/// The names and the text of a file's constants.
pub(super) type Constants = Vec<(String, Option<String>)>;

/// Finds the store that has a path of a table's log.
#[derive(Debug, Default)]
pub(super) struct Stores {
    cancel: Cancel,
    /// Whether the table is on a disk. One in a bucket must not make a job read this machine's files.
    is_local: bool,
    buckets: Mutex<HashMap<String, Bucket>>,
}

impl Stores {
    pub fn new(context: &Context, table: &Path) -> Self {
        Self {
            cancel: context.resources.cancel.clone(),
            is_local: !is_in_bucket(table),
            buckets: Mutex::default(),
        }
    }

    /// `place` is an absolute path or an address. The disk counts as a bucket whose root is empty.
    pub fn locate(&self, place: &str) -> Result<(Bucket, Key)> {
        let invalid =
            |cause| error!(Data, "the table has the path {}, which is not valid: {cause}", quoted(place));
        if let Some(path) = local_path(place) {
            if !self.is_local {
                bail!(
                    Data,
                    "a table in a bucket names the local file {}; copy that into the table",
                    quoted(path)
                );
            }
            let disk = Bucket { root: String::new(), store: Arc::new(LocalFileSystem::new()) };
            return Ok((disk, Key::parse(path).map_err(invalid)?));
        }
        let root_len = place.match_indices('/').nth(2).map_or(place.len(), |(offset, _)| offset);
        let (root, key) = place.split_at(root_len);
        let known = lock(&self.buckets).get(root).cloned();
        let bucket = known.map_or_else(|| Bucket::open(&self.cancel, root).map(|(bucket, _)| bucket), Ok)?;
        lock(&self.buckets).entry(root.into()).or_insert_with(|| bucket.clone());
        Ok((bucket, Key::parse(key).map_err(invalid)?))
    }
}

fn local_path(place: &str) -> Option<&str> {
    let path = place.strip_prefix("file://").or(place.strip_prefix("file:")).unwrap_or(place);
    path.starts_with('/').then_some(path)
}

/// The absolute path or the address of what the user named, without a last slash.
pub(super) fn place_of(path: &Path) -> Result<String> {
    let absolute = match is_in_bucket(path) {
        true => path.into(),
        false => path.canonicalize().map_err(|cause| crate::Error::io("open", path, cause))?,
    };
    Ok(absolute.to_string_lossy().trim_end_matches('/').into())
}

/// Adds the files of one snapshot to a listing.
pub(super) struct FileCollector<'a> {
    context: &'a Context,
    stores: &'a Stores,
    table: Arc<Table>,
    listing: &'a mut Listing,
    count: usize,
    partitions: HashMap<Constants, Arc<RecordBatch>>,
}

impl<'a> FileCollector<'a> {
    pub fn new(context: &'a Context, stores: &'a Stores, table: Table, listing: &'a mut Listing) -> Self {
        let table = Arc::new(table);
        listing.tables.push(table.clone());
        Self { context, stores, table, listing, count: 0, partitions: HashMap::new() }
    }

    /// Says which `snapshot` the job reads, unless that has been said when it was pinned.
    pub fn report(&self, snapshot: &str, options: &TextOptions) {
        let Table { name, version, .. } = &*self.table;
        if !options.is_version_pinned {
            let facts = serde_json::json!({"event": "table", "table": &**name, "version": version});
            self.context.resources.note_facts(&format!("reading {} of {name}", printable(snapshot)), &facts);
        }
    }

    /// Adds the file at `place`, which has `size` bytes.
    pub fn add(
        &mut self,
        (place, size): (&str, u64),
        arrival: i64,
        constants: Constants,
        deleted: RoaringTreemap,
    ) -> Result<()> {
        let context = self.context;
        context.check_cancelled()?;
        let mut file = match local_path(place).filter(|_| self.stores.is_local) {
            Some(path) => ListedFile::new(path, 0, Location::Disk),
            None => {
                let (bucket, location) = self.stores.locate(place)?;
                // A table never changes a file, so the size is all that a read has to check.
                let meta = ObjectMeta {
                    location,
                    size,
                    last_modified: Default::default(),
                    e_tag: None,
                    version: None,
                };
                ListedFile::new(place, 0, bucket.object(&context.resources.cancel, meta))
            }
        };
        let mut bitmap = Vec::new();
        deleted.serialize_into(&mut bitmap).map_err(|cause| internal(&cause.to_string()))?;
        let deleted = (!deleted.is_empty())
            .then(|| context.store.put(Tier::Raw, &bitmap, 1).map(Arc::new))
            .transpose()?;
        file.table = Some(TableFile {
            table: self.table.clone(),
            constants: self.shared(constants)?,
            deleted,
            arrival,
        });
        self.count += 1;
        self.listing.push(context, file)
    }

    /// Gives the constants their columns' types.
    fn shared(&mut self, constants: Constants) -> Result<Arc<RecordBatch>> {
        if let Some(row) = self.partitions.get(&constants) {
            return Ok(row.clone());
        }
        let (mut fields, mut values) = (Vec::new(), Vec::<ArrayRef>::new());
        for (name, text) in &constants {
            let Ok(field) = self.table.schema.field_with_name(name) else { continue };
            let options = CastOptions { safe: false, ..CastOptions::default() };
            let value =
                cast_with_options(&StringArray::from(vec![text.as_deref()]), field.data_type(), &options);
            values.push(value.map_err(|cause| {
                error!(
                    Data,
                    "{}: the log has a value of {} that is not valid: {cause}",
                    self.table.name,
                    quoted(name)
                )
            })?);
            fields.push(field.clone().with_nullable(true));
        }
        self.listing
            .constants
            .absorb(self.context.store.reserve("the list of partitions", CONSTANT_BYTES * values.len())?);
        let row = Arc::new(record_batch(Schema::new(fields).into(), values, 1)?);
        Ok(self.partitions.entry(constants).or_insert(row).clone())
    }

    /// Puts the files in the order in which they arrived, which no library promises.
    pub fn finish(self) {
        let first = self.listing.files.len() - self.count;
        let arrival = |file: &ListedFile| file.table.as_ref().map(|file| file.arrival);
        self.listing.files[first..]
            .sort_unstable_by(|a, b| (arrival(a), &a.path).cmp(&(arrival(b), &b.path)));
    }
}
