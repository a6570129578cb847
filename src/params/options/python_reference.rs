//! Writes the Python package's keywords from the table. Type checkers and editors need them as Python source.

use std::collections::BTreeSet;

use super::{FrontEnd, JOB_OPTIONS, JobKind, JobOption, ValueKind};
use crate::params::generated::assert_current;

/// A `TypedDict` that holds the keywords of one job.
struct KeywordClass {
    name: &'static str,
    /// The class that it extends. The keywords of that class are not repeated.
    parent: &'static str,
    job: JobKind,
    /// The keywords that the job's Python function has in its own signature.
    in_signature: &'static [&'static str],
}

const CLASSES: [KeywordClass; 7] = [
    KeywordClass { name: "Limits", parent: "TypedDict", job: JobKind::Manage, in_signature: &[] },
    KeywordClass { name: "Reading", parent: "Limits", job: JobKind::Describe, in_signature: &[] },
    KeywordClass {
        name: "Scoring",
        parent: "Reading",
        job: JobKind::Evaluate,
        in_signature: &["metrics", "label", "weight", "group", "base_margin", "exposure", "spill_dir"],
    },
    KeywordClass {
        name: "Predicting",
        parent: "Scoring",
        job: JobKind::Predict,
        in_signature: &["kind", "keep"],
    },
    KeywordClass {
        name: "Reporting",
        parent: "Scoring",
        job: JobKind::Report,
        in_signature: &["metrics", "label", "weight", "group", "base_margin", "exposure", "spill_dir"],
    },
    KeywordClass {
        name: "Training",
        parent: "Scoring",
        job: JobKind::Train,
        in_signature: &["label", "rounds"],
    },
    KeywordClass {
        name: "Searching",
        parent: "Training",
        job: JobKind::Tune,
        in_signature: &["label", "rounds"],
    },
];

impl KeywordClass {
    /// The options of the class, including those that it inherits.
    fn options(&self) -> impl Iterator<Item = &'static JobOption> {
        JobOption::all_of(self.job, FrontEnd::Python)
            .filter(|option| !self.in_signature.contains(&option.python_name()))
    }

    fn source(&self) -> String {
        let parent = CLASSES.iter().find(|class| class.name == self.parent);
        let inherited: BTreeSet<_> =
            parent.into_iter().flat_map(Self::options).map(JobOption::python_name).collect();
        let mut source = format!("\n\nclass {}({}, total=False):\n", self.name, self.parent);
        for option in self.options().filter(|option| !inherited.contains(option.python_name())) {
            source += &format!("    {}: {}\n", option.python_name(), type_hint(option));
        }
        source
    }
}

fn type_hint(option: &JobOption) -> String {
    if let Some(hint) = option.python_hint {
        return hint.into();
    }
    let hint = match option.kind {
        ValueKind::Role | ValueKind::Roles => "Role",
        ValueKind::Columns | ValueKind::Metrics => "str | Sequence[str] | None",
        ValueKind::Class | ValueKind::Native(_) => "object",
        ValueKind::Cells => "str | float | Sequence[str | float] | None",
        ValueKind::Text | ValueKind::Condition | ValueKind::Character | ValueKind::Device => "str | None",
        ValueKind::Choice(choices) => {
            return format!("Literal[{}] | None", string_literals(choices.iter().map(|&(word, _)| word)));
        }
        ValueKind::Count | ValueKind::Version | ValueKind::Threads => "int | None",
        ValueKind::Switch => "bool | None",
        ValueKind::Number => "float | None",
        ValueKind::Size | ValueKind::Retention => "int | str | None",
        ValueKind::Span => "str | float | timedelta | None",
        ValueKind::NamedLists => "str | Sequence[str] | Mapping[str, Any] | None",
        ValueKind::RoundRange => "tuple[int, int] | None",
        ValueKind::Path => "Path | None",
        ValueKind::Paths => "Path | Sequence[Path] | None",
        ValueKind::Sources => "Sequence[Data] | None",
        ValueKind::Model => "Model | Path | None",
    };
    hint.into()
}

fn string_literals<'a>(words: impl Iterator<Item = &'a str>) -> String {
    words.map(|word| format!("{word:?}")).collect::<Vec<_>>().join(", ")
}

/// A Python constant with the keywords whose kind of value passes `has_kind`.
fn constant(name: &str, has_kind: fn(ValueKind) -> bool, docstring: &str) -> String {
    let options = JOB_OPTIONS.iter().filter(|option| option.is_in(FrontEnd::Python) && has_kind(option.kind));
    // A job that takes a role by name alone must not make a list of it for the jobs that also take arrays.
    let is_role = |option: &JobOption| matches!(option.kind, ValueKind::Role | ValueKind::Roles);
    let options =
        options.filter(|option| is_role(option) || !JobOption::named(option.name).is_some_and(is_role));
    let members: String = options.map(|option| format!("    {:?},\n", option.python_name())).collect();
    format!("\n{name} = (\n{members})\n\"\"\"{docstring}\"\"\"\n")
}

#[test]
fn the_python_keywords_are_current() {
    use ValueKind::{Cells, Columns, Metrics, Path, Paths, Role, Roles};
    let constants = [
        constant(
            "ROLES",
            |kind| matches!(kind, Role | Roles),
            "The keywords that take a column's name, or an array with a value for each row.",
        ),
        constant("MULTI_COLUMN_ROLES", |kind| kind == Roles, "The roles that several columns may share."),
        constant(
            "LIST_KEYWORDS",
            |kind| matches!(kind, Columns | Metrics | Cells | Paths),
            "The keywords that take a list, or one value in place of a list of one.",
        ),
        constant("SPAN_KEYWORDS", |kind| kind == ValueKind::Span, "The keywords that take a length of time."),
        constant(
            "NAMED_LIST_KEYWORDS",
            |kind| kind == ValueKind::NamedLists,
            "The keywords that take a list for each of some names.",
        ),
        constant("PATH_KEYWORDS", |kind| kind == Path, "The keywords that take one path."),
    ];
    let classes: String = CLASSES.iter().map(KeywordClass::source).collect();
    assert_current("python/arrowwood/_keywords.py", &(constants.concat() + &classes));
}
