//! Writes the tables of `docs/options.md` from the table of job options. They show flags, which only the command spells.

use strum::VariantArray;

use super::flags::{SUBCOMMANDS, as_flag};
use crate::params::generated::assert_current;
use crate::params::options::{Agreement, FrontEnd, JOB_OPTIONS, JobKind, JobOption, Section, ValueKind};

const HEADER: &str =
    "| Command | Python | SQL | Jobs | Value | Meaning | Must match |\n|---|---|---|---|---|---|---|\n";

fn describe_value(kind: ValueKind) -> String {
    let description = match kind {
        ValueKind::Role => "a column",
        ValueKind::Roles | ValueKind::Columns => "columns",
        ValueKind::Class => "a class",
        ValueKind::Metrics => "metrics",
        ValueKind::Cells => "cells",
        ValueKind::Switch => "true or false",
        ValueKind::Text => "text",
        ValueKind::Character => "a character",
        ValueKind::Choice(choices) => {
            return choices.iter().map(|(word, _)| format!("`{word}`")).collect::<Vec<_>>().join(", ");
        }
        ValueKind::Count | ValueKind::Threads => "a whole number",
        ValueKind::Number => "a number",
        ValueKind::Size => "a size",
        ValueKind::Device => "a device",
        ValueKind::Retention => "rows or an age",
        ValueKind::Version => "a whole number",
        ValueKind::Condition => "a condition",
        ValueKind::Span => "a length of time",
        ValueKind::NamedLists => "names with lists",
        ValueKind::RoundRange => "a range",
        ValueKind::Path => "a path",
        ValueKind::Paths => "paths",
        ValueKind::Sources => "sets of rows",
        ValueKind::Model => "a model",
        ValueKind::Native(description) => description,
    };
    description.into()
}

/// The jobs that take `option`, by the last word of their subcommands.
fn describe_jobs(option: &JobOption) -> String {
    // Only the command has these jobs.
    let is_offered =
        |job: &JobKind| option.is_in(FrontEnd::Command) || !matches!(job, JobKind::Watch | JobKind::SqlShell);
    let subcommands = SUBCOMMANDS.iter().filter(|(_, job)| option.jobs.contains(job) && is_offered(job));
    subcommands.map(|(words, _)| words[words.len() - 1]).collect::<Vec<_>>().join(", ")
}

fn row(option: &JobOption) -> String {
    let spelt =
        |front_end, name: &str| if option.is_in(front_end) { format!("`{name}`") } else { String::new() };
    let default = option.default.map_or(String::new(), |default| format!(" Default: {default}."));
    let agreement = match option.agreement {
        _ if !option.jobs.contains(&JobKind::Train) => "",
        Agreement::Nobody => "",
        Agreement::Workers => "workers",
        Agreement::WorkersAndCheckpoint => "workers, checkpoint",
    };
    let cells = [
        spelt(FrontEnd::Command, &as_flag(option.name, None)),
        spelt(FrontEnd::Python, option.python_name()),
        // A table that is `STORED AS TEXT` takes the options for text, which `CREATE MODEL` does not.
        spelt(
            if option.section == Section::TextFiles { FrontEnd::Command } else { FrontEnd::Sql },
            option.name,
        ),
        describe_jobs(option),
        describe_value(option.kind),
        format!("{}{default}", option.help()),
        agreement.into(),
    ];
    format!("| {} |\n", cells.join(" | "))
}

#[test]
fn the_page_of_options_is_current() {
    let mut page = String::new();
    for &section in Section::VARIANTS {
        page += &format!("\n## {}\n\n{HEADER}", section.title());
        page.extend(JOB_OPTIONS.iter().filter(|option| option.section == section).map(row));
    }
    assert_current("docs/options.md", &page);
}
