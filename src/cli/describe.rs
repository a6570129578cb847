//! `arrowwood describe`.

use super::stdout::print_report;
use super::{Session, args};
use crate::{Describer, Result};

pub(super) fn run(args: args::Describe) -> Result<()> {
    let Session { console, resources } = Session::new(&args.common.limits, None, false, false)?;
    let description = Describer::new().resources(resources).run(args.common.source(&args.data)?);
    console.clear();
    print_report(&description?, args.json)
}
