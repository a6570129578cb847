//! `arrowwood inspect` and `arrowwood export`, which read only a model.

use std::io::Write;

use super::args::{self, Measure};
use super::stdout::print;
use super::{check_distinct, load};
use crate::base::error::{internal, printable};
use crate::ingest::files::output::OutputFile;
use crate::model::inspect::format_significant;
use crate::model::predict::output::escape_formula;
use crate::params::options::JobOptions;
use crate::{Error, Importance, Model, Result};

const HEADINGS: [&str; 6] = ["feature", "weight", "gain", "cover", "total_gain", "total_cover"];
/// The number of features that the summary shows.
const SUMMARY_FEATURES: usize = 15;
/// A column of the summary is padded to at most this many characters, so that one long name does not widen every line.
const MAX_COLUMN_WIDTH: usize = 60;

pub(super) fn run(args: args::Inspect, options: JobOptions) -> Result<()> {
    let model = load::with_given_names(Model::load(&args.model)?, &options)?;
    let text = match (args.tree, args.importance) {
        (Some(number), _) if args.dot => model.tree_dot(number)?,
        (Some(number), _) => model.tree_text(number)?,
        (_, Some(measure)) => {
            as_csv(&sorted_importances(&model, measure)).map_err(|cause| internal(&cause.to_string()))?
        }
        _ => format!("{model}{}", as_table(&sorted_importances(&model, Measure::TotalGain))),
    };
    if let Some(path) = &args.html {
        check_distinct(path, [&args.model])?;
        let mut file = OutputFile::create(path)?;
        file.write_all(model.to_html().as_bytes()).map_err(|cause| Error::io("write", path, cause))?;
        file.commit()?;
    }
    print(&text)
}

pub(super) fn export(args: args::Export, options: JobOptions) -> Result<()> {
    check_distinct(&args.output, [&args.model])?;
    load::with_given_names(Model::load(&args.model)?, &options)?.export(&args.output, args.to)
}

/// A feature's five measures, in the order of [`Measure`].
fn measures(importance: &Importance) -> [f64; 5] {
    [
        importance.weight as f64,
        importance.gain,
        importance.cover,
        importance.total_gain,
        importance.total_cover,
    ]
}

/// The importance of every feature, with the greatest by `measure` first.
fn sorted_importances(model: &Model, measure: Measure) -> Vec<Importance> {
    let key = |importance: &Importance| measures(importance)[measure as usize];
    let mut importances = model.importance();
    importances.sort_by(|a, b| key(b).total_cmp(&key(a)));
    importances
}

fn as_csv(importances: &[Importance]) -> Result<String, Box<dyn std::error::Error>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(HEADINGS)?;
    for importance in importances {
        writer.write_field(&*escape_formula(&importance.feature))?;
        writer.write_record(measures(importance).map(|number| number.to_string()))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// Lays out the first few features that the model splits on, with names to the left and numbers to the right.
fn as_table(importances: &[Importance]) -> String {
    let used: Vec<_> = importances.iter().filter(|importance| importance.weight > 0).collect();
    if used.is_empty() {
        return String::new();
    }
    let mut rows: Vec<Vec<String>> = vec![HEADINGS.map(str::to_owned).into()];
    for importance in used.iter().take(SUMMARY_FEATURES) {
        let numbers = measures(importance).map(format_significant);
        rows.push([printable(&importance.feature)].into_iter().chain(numbers).collect());
    }
    let width = |column: usize| {
        rows.iter().map(|row| row[column].chars().count()).fold(0, usize::max).min(MAX_COLUMN_WIDTH)
    };
    let mut table = String::from("\n");
    for row in &rows {
        table += &format!("{:1$}", row[0], width(0));
        for (column, cell) in row.iter().enumerate().skip(1) {
            table += &format!("  {cell:>0$}", width(column));
        }
        table.push('\n');
    }
    if used.len() > SUMMARY_FEATURES {
        table += &format!("and {} more, which `--importance` lists\n", used.len() - SUMMARY_FEATURES);
    }
    table
}
