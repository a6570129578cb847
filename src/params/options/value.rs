//! The kinds of value that job options take, and the fields that hold them.

use std::path::PathBuf;

use arrowwood_spill::ByteSize;

use crate::Device;
use crate::base::named::parse_bool;

/// The kind of value that an option takes. Each front end has one way to read each kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueKind {
    /// The column that has a role, such as the weight. Python also takes an array of the column's values.
    Role,
    /// One or more columns that share a role, such as the labels.
    Roles,
    /// A list of column names.
    Columns,
    /// One class of the label, which may be a negative number.
    Class,
    /// A list of metrics.
    Metrics,
    /// A list of cells of a text file, which may be empty.
    Cells,
    /// Any text.
    Text,
    /// Yes or no. The command says yes by giving the flag.
    Switch,
    /// One character.
    Character,
    /// One of a few words, each given with its meaning.
    Choice(&'static [(&'static str, &'static str)]),
    /// A whole number that fits 32 bits.
    Count,
    /// A version of a table, which is a whole number of up to 64 bits.
    Version,
    /// A condition in SQL. The job parses the text.
    Condition,
    /// A number of threads.
    Threads,
    /// A floating-point number.
    Number,
    /// A number of bytes, with or without a unit.
    Size,
    /// A [`Device`].
    Device,
    /// How much of a dataset to keep, as rows or as an age. The dataset parses the text.
    Retention,
    /// A length of time with its unit, or a number. The job parses the text.
    Span,
    /// Any number of names, each with a list of text that may be empty. One is written as `NAME=A,B`, or as `NAME`.
    NamedLists,
    /// A range of a model's rounds.
    RoundRange,
    /// A file or a folder.
    Path,
    /// Any number of files or folders.
    Paths,
    /// Sets of rows. Only the command gives them as paths. Python and SQL open their own, and pass them to the builder.
    Sources,
    /// A model. Only the command gives it as a path. Python and SQL find their own, and pass it to the builder.
    Model,
    /// A value of the front end's own language, which the front end applies itself. The text describes it.
    Native(&'static str),
}

/// A value that a front end has read, on its way to a field of [`JobOptions`](super::JobOptions).
#[derive(Clone, Debug, PartialEq)]
pub enum ParsedValue {
    /// A name, a class, a choice or other text.
    Text(String),
    /// Members to add to a list of text.
    List(Vec<String>),
    /// One more for a list of named lists.
    NamedList(NamedList),
    /// Yes or no.
    Switch(bool),
    /// One character.
    Character(char),
    /// A count, or a size in bytes.
    Integer(u64),
    /// A floating-point number.
    Number(f64),
    /// A device.
    Device(Device),
    /// A range of rounds.
    RoundRange(RoundRange),
    /// A path, or one more for a list of paths.
    Path(PathBuf),
}

/// A name with a list of text, such as a column with its categories.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedList {
    /// What the list is about.
    pub name: String,
    /// The list, which may be empty.
    pub members: Vec<String>,
}

impl NamedList {
    pub(crate) fn new(name: impl Into<String>, members: impl IntoIterator<Item = impl ToString>) -> Self {
        Self { name: name.into(), members: members.into_iter().map(|member| member.to_string()).collect() }
    }

    /// Parses `NAME=A,B` or `NAME`. Spaces around a name or a member do not count.
    fn parse(text: &str) -> Result<Self, String> {
        let Some((name, list)) = text.split_once('=') else { return Ok(Self::new(text, [""; 0])) };
        let members = csv_line(list).map_err(|_| "write it as NAME=A,B")?;
        Ok(Self::new(name.trim(), members.iter().map(|member| member.trim())))
    }
}

/// Parses a list as a line of CSV, so that a member with a comma can be given in double quotes.
pub(crate) fn csv_line(text: &str) -> Result<Vec<String>, String> {
    let mut reader = csv::ReaderBuilder::new().has_headers(false).from_reader(text.as_bytes());
    let record =
        reader.records().next().ok_or("name at least one column")?.map_err(|cause| cause.to_string())?;
    Ok(record.iter().map(str::to_owned).collect())
}

/// The rounds from `start` up to but not including `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RoundRange {
    /// The first round, counted from 0.
    pub start: usize,
    /// `None` stands for the end of the model.
    pub end: Option<usize>,
}

impl RoundRange {
    /// Makes a range in which, as in XGBoost, an `end` of 0 means the end of the model.
    pub fn new(start: usize, end: usize) -> Self {
        Self { start, end: (end > 0).then_some(end) }
    }

    /// Parses `A:B`. A number that is left out is 0.
    fn parse(text: &str) -> Option<Self> {
        let number = |text: &str| if text.is_empty() { Some(0) } else { text.parse().ok() };
        let (start, end) = text.split_once(':')?;
        Some(Self::new(number(start)?, number(end)?))
    }
}

impl ValueKind {
    /// Whether the value is a list of text. Each front end has its own syntax for a list.
    pub fn is_list(self) -> bool {
        matches!(self, Self::Roles | Self::Columns | Self::Metrics | Self::Cells)
    }

    /// Parses a value, or one member of a list. A failure says what is wrong.
    pub fn parse(self, text: &str) -> Result<ParsedValue, String> {
        Ok(match self {
            Self::Roles | Self::Columns | Self::Metrics | Self::Cells => ParsedValue::List(vec![text.into()]),
            Self::Role
            | Self::Class
            | Self::Text
            | Self::Choice(_)
            | Self::Retention
            | Self::Span
            | Self::Condition
            | Self::Native(_) => ParsedValue::Text(text.into()),
            Self::NamedLists => ParsedValue::NamedList(NamedList::parse(text)?),
            Self::Switch => ParsedValue::Switch(parse_bool(text).ok_or("give `true` or `false`")?),
            Self::Character => ParsedValue::Character(match text {
                "tab" | "\\t" => '\t',
                _ => text.parse().map_err(|_| "give one character, or `tab`")?,
            }),
            Self::Count | Self::Threads => ParsedValue::Integer(parse_text::<u32>(text)?.into()),
            Self::Version => ParsedValue::Integer(parse_text(text)?),
            Self::Number => ParsedValue::Number(parse_text(text)?),
            Self::Size => ParsedValue::Integer(parse_text::<ByteSize>(text)?.0),
            Self::Device => ParsedValue::Device(parse_text(text)?),
            Self::RoundRange => ParsedValue::RoundRange(
                RoundRange::parse(text).ok_or("write it as A:B, such as 0:50 for the first 50 rounds")?,
            ),
            Self::Path | Self::Paths | Self::Sources | Self::Model => ParsedValue::Path(text.into()),
        })
    }

    /// The usual placeholder for such a value in the command's help.
    pub(super) fn value_name(self) -> &'static str {
        match self {
            Self::Role | Self::Roles => "COL",
            Self::Columns | Self::Cells => "A,B",
            Self::Class => "CLASS",
            Self::Metrics | Self::Text | Self::Switch | Self::Choice(_) | Self::Native(_) => "NAME",
            Self::Character => "CHAR",
            Self::Count | Self::Version | Self::Threads | Self::Number => "N",
            Self::Condition => "SQL",
            Self::Size => "SIZE",
            Self::Device => "DEVICE",
            Self::Retention => "ROWS|AGE",
            Self::Span => "SPAN",
            Self::NamedLists => "NAME=A,B",
            Self::RoundRange => "A:B",
            Self::Path | Self::Paths => "PATH",
            Self::Sources => "DATA",
            Self::Model => "MODEL",
        }
    }

    /// A typical value. Text is in single quotes, as SQL needs it.
    pub(super) fn example(self) -> &'static str {
        match self {
            Self::Switch => "true",
            Self::Count => "100",
            Self::Version => "7",
            Self::Threads => "4",
            Self::Number => "0.2",
            Self::Size => "'512MiB'",
            Self::Device => "'cuda'",
            Self::Character => "';'",
            Self::Retention | Self::Span => "'30d'",
            Self::NamedLists => "'grade=A,B,C'",
            Self::RoundRange => "'0:50'",
            _ => "'a'",
        }
    }
}

fn parse_text<T: std::str::FromStr<Err: ToString>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|cause: T::Err| cause.to_string())
}

/// The type of a field of [`JobOptions`](super::JobOptions).
pub(super) trait Field {
    /// Stores `value`, and returns false if this type cannot hold it.
    fn store(&mut self, value: ParsedValue) -> bool;

    /// The stored value as text, with one item for each member of a list. Checkpoints hold this text.
    fn items(&self) -> Vec<String>;
}

/// Implements [`Field`] for `Option<$type>`, which takes the values that match `$pattern`.
macro_rules! single_value {
    ($type:ty, $pattern:pat => $value:expr, $show:expr) => {
        impl Field for Option<$type> {
            fn store(&mut self, value: ParsedValue) -> bool {
                let $pattern = value else { return false };
                *self = Some($value);
                true
            }

            fn items(&self) -> Vec<String> {
                self.iter().map($show).collect()
            }
        }
    };
}

single_value!(String, ParsedValue::Text(text) => text, String::clone);
single_value!(bool, ParsedValue::Switch(is_on) => is_on, bool::to_string);
single_value!(char, ParsedValue::Character(character) => character, char::to_string);
single_value!(usize, ParsedValue::Integer(count) => count as usize, usize::to_string);
single_value!(u64, ParsedValue::Integer(count) => count, u64::to_string);
single_value!(f32, ParsedValue::Number(number) => number as f32, f32::to_string);
single_value!(f64, ParsedValue::Number(number) => number, f64::to_string);
single_value!(Device, ParsedValue::Device(device) => device, Device::to_string);
single_value!(PathBuf, ParsedValue::Path(path) => path, |path| path.display().to_string());
single_value!(RoundRange, ParsedValue::RoundRange(range) => range, |range| format!("{range:?}"));

impl Field for Vec<String> {
    fn store(&mut self, value: ParsedValue) -> bool {
        let ParsedValue::List(members) = value else { return false };
        self.extend(members);
        true
    }

    fn items(&self) -> Vec<String> {
        self.clone()
    }
}

/// A list for which giving no members differs from not giving the option.
impl Field for Option<Vec<String>> {
    fn store(&mut self, value: ParsedValue) -> bool {
        self.get_or_insert_default().store(value)
    }

    fn items(&self) -> Vec<String> {
        self.clone().unwrap_or_default()
    }
}

impl Field for Vec<NamedList> {
    fn store(&mut self, value: ParsedValue) -> bool {
        let ParsedValue::NamedList(list) = value else { return false };
        self.push(list);
        true
    }

    fn items(&self) -> Vec<String> {
        self.iter().map(|NamedList { name, members }| format!("{name}={}", members.join(","))).collect()
    }
}

impl Field for Vec<PathBuf> {
    fn store(&mut self, value: ParsedValue) -> bool {
        let ParsedValue::Path(path) = value else { return false };
        self.push(path);
        true
    }

    fn items(&self) -> Vec<String> {
        self.iter().map(|path| path.display().to_string()).collect()
    }
}

/// An option of the kind [`ValueKind::Native`] has nothing to store.
impl Field for () {
    fn store(&mut self, _: ParsedValue) -> bool {
        false
    }

    fn items(&self) -> Vec<String> {
        Vec::new()
    }
}
