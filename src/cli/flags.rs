//! Job options as flags: adds them to the subcommands from the table, reads them back, and spells them in messages.

use clap::builder::{PathBufValueParser, PossibleValue, PossibleValuesParser, TypedValueParser, ValueParser};
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};

use crate::base::option_names::{EVAL, PARAMETER, SEPARATOR};
use crate::params::options::{
    FrontEnd, JobKind, JobOption, JobOptions, ParsedValue, Section, ValueKind, csv_line,
};
use crate::{Result, Retention};

/// The words of each subcommand, with the job that it runs.
pub(super) const SUBCOMMANDS: [(&[&str], JobKind); 17] = [
    (&["train"], JobKind::Train),
    (&["tune"], JobKind::Tune),
    (&["predict"], JobKind::Predict),
    (&["eval"], JobKind::Evaluate),
    (&["report"], JobKind::Report),
    (&["inspect"], JobKind::Inspect),
    (&["export"], JobKind::Inspect),
    (&["describe"], JobKind::Describe),
    (&["dataset", "append"], JobKind::Append),
    (&["dataset", "watch"], JobKind::Watch),
    (&["dataset", "info"], JobKind::Info),
    (&["dataset", "segments"], JobKind::Manage),
    (&["dataset", "remove"], JobKind::Manage),
    (&["dataset", "replace"], JobKind::Replace),
    (&["dataset", "models"], JobKind::Manage),
    (&["dataset", "rollback"], JobKind::Manage),
    (&["sql"], JobKind::SqlShell),
];

/// The engine starts no more threads than this, so the command refuses a larger number.
const MAX_THREADS: i64 = 1024;

/// Spells an option as the command line does.
pub(super) fn as_flag(name: &str, value: Option<&str>) -> String {
    if name == SEPARATOR.0 {
        return String::new();
    }
    let flag = if name == PARAMETER.0 { "-p".into() } else { format!("--{}", long_name(name)) };
    match value {
        None => flag,
        Some("") => format!("{flag} ''"),
        Some(value) => format!("{flag} {value}"),
    }
}

fn long_name(name: &str) -> String {
    name.replace('_', "-")
}

/// Gives each subcommand of `root` a flag for each option of its job.
pub(super) fn add_to(mut root: Command) -> Command {
    for (words, job) in SUBCOMMANDS {
        root = add_to_subcommand(root, words, job);
    }
    root
}

fn add_to_subcommand(command: Command, words: &[&str], job: JobKind) -> Command {
    match words {
        [] => command.args(JobOption::all_of(job, FrontEnd::Command).map(|option| flag(option, job))),
        [first, rest @ ..] => command.mut_subcommand(first, |inner| add_to_subcommand(inner, rest, job)),
    }
}

/// Declares the flag of `option` in the subcommand that runs `job`.
fn flag(option: &'static JobOption, job: JobKind) -> Arg {
    let kind = option.kind;
    let repeats = matches!(kind, ValueKind::Paths | ValueKind::Sources | ValueKind::NamedLists);
    let mut flag = Arg::new(option.name)
        // Clap borrows the name for the life of the process.
        .long(&*long_name(option.name).leak())
        .value_name(option.value_name())
        .help(help(option, job))
        .help_heading(option.section.title())
        .value_parser(parser(kind))
        .action(if kind.is_list() || repeats { ArgAction::Append } else { ArgAction::Set })
        .allow_negative_numbers(matches!(kind, ValueKind::Number | ValueKind::Class))
        .allow_hyphen_values(kind == ValueKind::Cells);
    if kind == ValueKind::Switch {
        flag = flag.num_args(0).value_name(None).default_missing_value("true");
    }
    if kind == ValueKind::Metrics {
        flag = flag.value_delimiter(',');
    }
    if let Some(other) = option.requires {
        flag = flag.requires(other);
    }
    if let Some(other) = option.conflicts_with {
        flag = flag.conflicts_with(other);
    }
    if job == JobKind::Watch && only_affects_training(option) {
        flag = flag.requires("model");
    }
    flag
}

/// Whether `option` does nothing in a watch that publishes no model. The options that appending also has, by the same
/// name, still say which columns the dataset accepts.
fn only_affects_training(option: &JobOption) -> bool {
    matches!(option.section, Section::Training | Section::Columns | Section::Evaluation)
        && !JobOption::all_of(JobKind::Append, FrontEnd::Command).any(|other| other.name == option.name)
}

/// The help text in clap's style, which has no final full stop and puts the default in brackets.
fn help(option: &JobOption, job: JobKind) -> String {
    if let Some(text) = option.help_in(job) {
        return text.trim_end_matches('.').into();
    }
    let mut text = option.help().trim_end_matches('.').to_owned();
    if matches!(
        option.kind,
        ValueKind::Paths | ValueKind::Sources | ValueKind::Metrics | ValueKind::NamedLists
    ) {
        text += ". Repeat the flag for more";
    }
    if let Some(default) = option.default {
        text += &format!(" [default: {default}]");
    }
    text
}

/// The parser of one argument of this `kind`. It uses clap's own parsers where they give better messages, or take paths
/// that are not UTF-8.
fn parser(kind: ValueKind) -> ValueParser {
    match kind {
        ValueKind::Roles | ValueKind::Columns => ValueParser::new(list),
        ValueKind::Cells => {
            ValueParser::new(
                |text: &str| {
                    if text.is_empty() { Ok(ParsedValue::List(Vec::new())) } else { list(text) }
                },
            )
        }
        ValueKind::Choice(choices) => {
            let values = choices.iter().map(|&(word, meaning)| PossibleValue::new(word).help(meaning));
            PossibleValuesParser::new(values).map(ParsedValue::Text).into()
        }
        ValueKind::Count => value_parser!(u32).map(|count| ParsedValue::Integer(count.into())).into(),
        ValueKind::Threads => {
            value_parser!(u16).range(1..=MAX_THREADS).map(|count| ParsedValue::Integer(count.into())).into()
        }
        ValueKind::Retention => {
            ValueParser::new(|text: &str| text.parse::<Retention>().map(|_| ParsedValue::Text(text.into())))
        }
        ValueKind::Path | ValueKind::Paths | ValueKind::Sources | ValueKind::Model => {
            PathBufValueParser::new().map(ParsedValue::Path).into()
        }
        _ => ValueParser::new(move |text: &str| kind.parse(text)),
    }
}

fn list(text: &str) -> Result<ParsedValue, String> {
    csv_line(text).map(ParsedValue::List)
}

/// Collects the job options that the chosen subcommand was given.
pub(super) fn read(mut matches: &ArgMatches) -> Result<JobOptions> {
    let mut words = Vec::new();
    while let Some((word, inner)) = matches.subcommand() {
        words.push(word);
        matches = inner;
    }
    let mut options = JobOptions::default();
    let Some(&(_, job)) = SUBCOMMANDS.iter().find(|(known, _)| *known == words) else { return Ok(options) };
    for option in JobOption::all_of(job, FrontEnd::Command) {
        for value in matches.get_many::<ParsedValue>(option.name).into_iter().flatten() {
            option.store(&mut options, value.clone())?;
        }
    }
    Ok(options)
}

/// Refuses `train DATA --eval valid/*.csv`. A shell expands the pattern, so every file after the first would become
/// training data.
pub(super) fn check_eval_patterns(matches: &ArgMatches) -> Result<()> {
    let Some((_, train)) = matches.subcommand() else { return Ok(()) };
    let positions = |id| train.indices_of(id).into_iter().flatten();
    let data: Vec<usize> = positions("data").collect();
    if data.len() > 1 && positions(EVAL.0).any(|eval| data.contains(&(eval + 1))) {
        bail!(
            Usage,
            "`{EVAL}` takes one file, folder or quoted pattern, and what follows would be trained on; quote the pattern, or put DATA first"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::base::named::Named;
    use crate::cli::args::Cli;
    use crate::{DateOrder, DecimalMark, PredictionKind};

    #[test]
    fn the_flags_do_not_clash_with_the_commands_own_arguments() {
        add_to(Cli::command()).debug_assert();
    }

    /// These enums are in later layers than the table, so the table repeats their words.
    #[test]
    fn each_choice_offers_the_variants_of_its_enum() {
        fn assert_offers<T: Named>(name: &str) {
            let ValueKind::Choice(choices) = JobOption::named(name).unwrap().kind else { panic!("{name}") };
            assert!(
                choices.iter().map(|&(word, _)| word).eq(T::VARIANTS.iter().map(|one| one.name())),
                "{name}"
            );
        }
        assert_offers::<PredictionKind>("kind");
        assert_offers::<DecimalMark>("decimal");
        assert_offers::<DateOrder>("dates");
    }
}
