//! The subcommands of `arrowwood dataset`, apart from `watch`.

use std::path::Path;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray};
use serde_json::json;

use super::session::{self, Session, source};
use super::stdout::{print_json, print_report};
use super::table::print_table;
use super::{args, check_distinct};
use crate::base::error::internal;
use crate::ingest::columns::time::canonical_text;
use crate::params::options::JobOptions;
use crate::runtime::Resources;
use crate::{Appended, Dataset, KeptModel, Result, SegmentInfo};

pub(super) fn append(args: args::Append, options: JobOptions) -> Result<()> {
    let Session { console, resources } = Session::new(&options, args.verbosity.quiet).cancel_on_signals()?;
    options.rejects.iter().try_for_each(|path| check_distinct(path, &args.data))?;
    let outcome =
        open(&args.dataset, &options, resources.clone())?.append_as(source(&args.data, &options)?, &options);
    console.clear();
    let Appended { rows, repeated, dropped_before, dropped_rows, total_rows, .. } = outcome?;
    if repeated > 0 {
        console.note(&format!("left out {repeated} file(s) whose contents were added before"));
    }
    if dropped_before > 0 {
        resources.note(&format!(
            "the rows of {dropped_before} of them have been dropped since; `--again` adds those back"
        ));
    }
    let dropped = if dropped_rows > 0 { format!(" and dropped {dropped_rows}") } else { String::new() };
    // Each commit of a pipe has had an event of its own, so their sum has another name.
    let event = if options.commit_every.is_some() { "ended" } else { "appended" };
    let facts = json!({"event": event, "rows": rows, "dropped_rows": dropped_rows, "total_rows": total_rows});
    resources.note_facts(&format!("added {rows} rows{dropped}; the dataset has {total_rows}"), &facts);
    Ok(())
}

pub(super) fn info(args: args::Info, options: JobOptions) -> Result<()> {
    let info = open(&args.dataset, &options, session::resources(&options))?.info()?;
    print_report(&info, args.json)
}

pub(super) fn segments(args: args::Info, options: JobOptions) -> Result<()> {
    let segments = open(&args.dataset, &options, session::resources(&options))?.segments()?;
    if args.json {
        return print_json(&segments);
    }
    let columns: [Column<SegmentInfo>; _] = [
        ("segment", |it| Some(it.number.to_string())),
        ("rows", |it| Some(it.rows.to_string())),
        ("added (UTC)", |it| Some(canonical_text(it.added as f64))),
        ("earliest", |it| it.earliest.clone()),
        ("latest", |it| it.latest.clone()),
        ("source", |it| Some(it.source.clone())),
    ];
    print_list(&segments, &columns)
}

pub(super) fn remove(args: args::Remove, options: JobOptions) -> Result<()> {
    let Session { console, resources } = Session::new(&options, args.verbosity.quiet).cancel_on_signals()?;
    let outcome = open(&args.dataset, &options, resources)?.remove(args.numbers);
    console.clear();
    console.note(&format!("removed {} rows", outcome?));
    Ok(())
}

pub(super) fn replace(args: args::Replace, options: JobOptions) -> Result<()> {
    let Session { console, resources } = Session::new(&options, args.verbosity.quiet).cancel_on_signals()?;
    let outcome =
        open(&args.dataset, &options, resources)?.replace(args.segment, source(&[args.file], &options)?);
    console.clear();
    console.note(&format!("segment {} now has {} rows", args.segment, outcome?));
    Ok(())
}

pub(super) fn models(args: args::Models, options: JobOptions) -> Result<()> {
    let models = open(&args.listing.dataset, &options, session::resources(&options))?.models(&args.model)?;
    if args.listing.json {
        return print_json(&models);
    }
    let columns: [Column<KeptModel>; _] = [
        ("model", |it| Some(it.number.to_string())),
        ("status", |it| Some(<&str>::from(it.status).replace('_', " "))),
        ("time (UTC)", |it| Some(canonical_text(it.time as f64))),
        ("rows", |it| it.rows.map(|rows| rows.to_string())),
        ("segments", |it| {
            let run = |&[first, last]: &[u64; 2]| {
                if first == last { first.to_string() } else { format!("{first}-{last}") }
            };
            Some(Vec::from_iter(it.segments.iter().map(run)).join(","))
        }),
        ("metrics", |it| {
            Some(
                Vec::from_iter(it.metrics.iter().map(|(name, value)| format!("{name} {}", *value as f32)))
                    .join("  "),
            )
        }),
        ("reason", |it| it.reason.clone()),
    ];
    print_list(&models, &columns)
}

pub(super) fn rollback(args: args::Rollback, options: JobOptions) -> Result<()> {
    let Session { console, resources } = Session::new(&options, args.verbosity.quiet).cancel_on_signals()?;
    let number = open(&args.dataset, &options, resources)?.rollback(&args.model, args.to)?;
    console
        .note(&format!("{} is now model {number}, and stays so until new rows arrive", args.model.display()));
    Ok(())
}

/// A column's heading, and its cell for one item.
type Column<T> = (&'static str, fn(&T) -> Option<String>);

/// Prints a line for each item. A column without any cell is left out, unless there are no items.
fn print_list<T>(items: &[T], columns: &[Column<T>]) -> Result<()> {
    let arrays = columns.iter().map(|(name, cell)| {
        (name, StringArray::from_iter_values(items.iter().map(|item| cell(item).unwrap_or_default())))
    });
    let shown = arrays.filter(|(_, cells)| items.is_empty() || !cells.value_data().is_empty());
    let shown = shown.map(|(name, cells)| (name, Arc::new(cells) as ArrayRef));
    let table = RecordBatch::try_from_iter(shown).map_err(|cause| internal(&cause.to_string()))?;
    print_table(&table, table.num_columns(), args::TableFormat::Table)
}

/// Makes the dataset in `folder`, as `options` say.
pub(super) fn open(folder: &Path, options: &JobOptions, resources: Resources) -> Result<Dataset> {
    // A watch may train on a device, but its dataset never uses one.
    let resources = Resources { device: None, device_memory: None, ..resources };
    Dataset::new(folder).resources(resources).options(options)
}
