//! Finding the files that statements read.
//!
//! The list serves two checks. No output may overwrite a file that was read. And no query may read a file that is not part
//! of its table's current rows, such as an unfinished file or one that a table format has replaced.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use futures_util::TryStreamExt;

use super::table::FileTable;
use crate::base::locks::lock;
use crate::ingest::files::address::{covers, is_in_bucket};
use crate::ingest::files::listing::is_skipped;
use crate::ingest::files::table_formats::TableFormatCheck;
use crate::ingest::{FileId, check_replaceable};

/// The files that a session has read. Clones share the same set.
#[derive(Clone, Default)]
pub(crate) struct Inputs(Arc<Mutex<BTreeSet<PathBuf>>>);

impl Inputs {
    pub fn add(&self, files: impl IntoIterator<Item = PathBuf>) {
        lock(&self.0).extend(files);
    }

    /// Refuses an output that would overwrite one of the files.
    pub fn check_output(&self, output: &Path) -> crate::Result<()> {
        check_not_among(output, &*lock(&self.0))
    }
}

/// Refuses an output that is one of `files`, even through a link or another spelling of its path.
pub(super) fn check_not_among<'a>(
    output: &Path,
    files: impl IntoIterator<Item = &'a PathBuf>,
) -> crate::Result<()> {
    if is_in_bucket(output) {
        if files.into_iter().any(|input| covers(input, output)) {
            bail!(
                Usage,
                "{} is one of the inputs, or would lie among them; choose another name for the output",
                output.display()
            );
        }
        return Ok(());
    }
    let Some(id) = FileId::of_path(output) else { return Ok(()) };
    let is_input = files.into_iter().any(|file| FileId::of_path(file).as_ref() == Some(&id));
    check_replaceable(output, is_input)
}

/// The files and addresses that a plan reads.
pub(super) async fn files_of_plan(state: &SessionState, plan: &LogicalPlan) -> Result<Vec<PathBuf>> {
    let mut tables = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            tables.extend(source_as_provider(&scan.source).ok());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    let mut files = Vec::new();
    for table in tables {
        files.extend(files_of_table(state, &*table).await?);
    }
    Ok(files)
}

/// The files and addresses that a table reads. The list is empty for a kind of table that does not show its files.
pub(super) async fn files_of_table(state: &SessionState, table: &dyn TableProvider) -> Result<Vec<PathBuf>> {
    if let Some(table) = table.downcast_ref::<FileTable>() {
        Ok(table.input_paths().await?)
    } else if let Some(table) = table.downcast_ref::<ListingTable>() {
        files_of_listing_table(state, table).await
    } else {
        Ok(Vec::new())
    }
}

/// Lists the files of one of DataFusion's own tables.
///
/// DataFusion would read hidden files as rows, and ignores the logs of table formats, so a table with either is refused.
async fn files_of_listing_table(state: &SessionState, table: &ListingTable) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    let mut tables = TableFormatCheck::default();
    for location in table.table_paths().iter().filter(|location| location.scheme() == "file") {
        // DataFusion caches a listing for ever, which would hide the files that have been written since.
        if let Some(cache) = state.runtime_env().cache_manager.get_list_files_cache() {
            for key in cache.list_entries().into_keys().filter(|key| key.path == *location.prefix()) {
                cache.remove(&key);
            }
        }
        let root = Path::new("/").join(location.prefix().as_ref());
        let store = state.runtime_env().object_store(location)?;
        let mut listing = location.list_all_files(state, &*store, &table.options().file_extension).await?;
        while let Some(object) = listing.try_next().await? {
            let file = Path::new("/").join(object.location.as_ref());
            if file != root || table.table_paths().len() > 1 {
                tables.check(&file)?;
            }
            let mut inner_names = file.iter().skip(root.iter().count());
            if object.size > 0 && inner_names.any(|name| is_skipped(name.as_ref())) {
                Err(error!(
                    Data,
                    "DataFusion would take {} for rows of the table, but its name marks it as hidden or unfinished; \
                     remove it, or give the table a pattern that leaves it out",
                    file.display()
                ))?;
            }
            files.push(file);
        }
    }
    Ok(files)
}
