//! A Delta or Iceberg table: `delta('DIR')`, `delta('DIR', 3)` and `STORED AS DELTA`, and the same for `iceberg`.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{
    Session, TableFunctionArgs, TableFunctionImpl, TableProvider, TableProviderFactory,
};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::CreateExternalTable;
use datafusion::prelude::Expr;

use super::dataset::gives_only_locations;
use super::literal;
use super::paths::path_of;
use super::table::FileTable;
use crate::TextOptions;
use crate::base::error::printable;
use crate::ingest::files::secrets::public_address;
use crate::runtime::Resources;

#[derive(Debug)]
pub(super) struct LakehouseTables {
    /// The name of the function.
    pub format: &'static str,
    pub resources: Resources,
}

impl LakehouseTables {
    fn checked(&self, table: FileTable, location: &str) -> Result<Arc<dyn TableProvider>> {
        if !table.has_snapshot() {
            let location = printable(&public_address(location));
            Err(error!(
                Data,
                "{location} has files but no log of `{}`; name the table's own folder", self.format
            ))?;
        }
        Ok(Arc::new(table))
    }
}

impl TableFunctionImpl for LakehouseTables {
    fn call_with_args(&self, args: TableFunctionArgs<'_, '_>) -> Result<Arc<dyn TableProvider>> {
        let location = literal(args.exprs().first(), self.format, "a table's folder")?;
        let version = match args.exprs()[1..] {
            [] => None,
            [Expr::Literal(ScalarValue::Int64(Some(version @ 0..)), _)] => Some(version as u64),
            _ => Err(error!(
                Usage,
                "`{0}` takes a folder and perhaps a version, as in `{0}('sales', 3)`", self.format
            ))?,
        };
        self.checked(
            FileTable::open_at(&self.resources, vec![path_of(location)], TextOptions::new(), version)?,
            location,
        )
    }
}

#[async_trait]
impl TableProviderFactory for LakehouseTables {
    async fn create(
        &self,
        _state: &dyn Session,
        table: &CreateExternalTable,
    ) -> Result<Arc<dyn TableProvider>> {
        match &table.locations[..] {
            [location] if gives_only_locations(table) && table.table_partition_cols.is_empty() => self
                .checked(
                    FileTable::open_async(&self.resources, vec![path_of(location)], TextOptions::new())
                        .await?,
                    location,
                ),
            _ => Err(error!(
                Usage,
                "such a table knows its own columns and files; give only `LOCATION`, with one folder"
            )
            .into()),
        }
    }
}
