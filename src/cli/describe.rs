//! `arrowwood describe`.

use super::stdout::print;
use super::{Session, args};
use crate::error::internal;
use crate::{Describer, Result};

pub(super) fn run(args: args::Describe) -> Result<()> {
    let Session { console, resources } = Session::new(&args.common, None, false, false)?;
    let description = Describer::new().resources(resources).run(args.common.source(&args.common.data)?);
    console.clear();
    print(&match args.json {
        true => {
            serde_json::to_string_pretty(&description?).map_err(|cause| internal(&cause.to_string()))? + "\n"
        }
        false => description?.to_string(),
    })
}
