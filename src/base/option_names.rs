//! How a message names a job option.
//!
//! The command, Python, SQL and Rust each spell an option their own way, so the engine never spells one. It formats an
//! [`OptionName`] into its message, which leaves a placeholder. The message is [spelt](spell) once, where it leaves the
//! engine. A placeholder is delimited by control characters, which [`quoted`](super::error::quoted) keeps out of a
//! user's text.

use std::borrow::Cow;
use std::fmt::{self, Display};

// A placeholder is START, the option's name, optionally VALUE and a value, and END.
const START: char = '\u{1}';
const VALUE: char = '\u{2}';
const END: char = '\u{3}';

/// A front end's way to write an option, given its name and any value.
pub type Spelling = fn(&str, Option<&str>) -> String;

/// Spells an option by the name of its method in Rust's builders.
pub(crate) fn in_rust(name: &str, value: Option<&str>) -> String {
    match value {
        Some(pair) if name == PARAMETER.0 => pair.into(),
        None => name.into(),
        Some("") => format!("{name} = \"\""),
        Some(value) => format!("{name} = {value}"),
    }
}

/// A job option, for use in a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct OptionName(pub &'static str);

impl OptionName {
    /// Pairs the option with a value, for a message that suggests one.
    pub const fn with<T>(self, value: T) -> OptionValue<T> {
        OptionValue(self, value)
    }
}

impl Display for OptionName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{START}{}{END}", self.0)
    }
}

/// A job option and its value, for use in a message.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OptionValue<T>(OptionName, T);

impl<T: Display> Display for OptionValue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{START}{}{VALUE}{}{END}", self.0.0, self.1)
    }
}

/// Writes out `message`, with each option in the given spelling.
pub(crate) fn spell(mut message: &str, spelling: Spelling) -> Cow<'_, str> {
    // Scoring a single row allocates nothing, even when it warns.
    if !message.contains(START) {
        return message.into();
    }
    let mut text = String::new();
    while let Some((before, rest)) = message.split_once(START)
        && let Some((placeholder, after)) = rest.split_once(END)
    {
        text += before;
        text += &match placeholder.split_once(VALUE) {
            Some((name, value)) => spelling(name, Some(value)),
            None => spelling(placeholder, None),
        };
        message = after;
    }
    (text + message).into()
}

/// Declares a constant for each option, and lists them all for the test that finds each in the table of job options.
macro_rules! option_names {
    ($($constant:ident = $name:literal;)*) => {
        $(pub(crate) const $constant: OptionName = OptionName($name);)*

        #[cfg(test)]
        pub(crate) const ALL: &[OptionName] = &[$($constant),*];
    };
}

// The options that the engine's messages name. The table in `params/options` declares the options themselves.
option_names! {
    AUTO = "auto";
    BASE_MARGIN = "base_margin";
    BY = "by";
    CATEGORICAL = "categorical";
    CHECKPOINT = "checkpoint";
    COMMIT_EVERY = "commit_every";
    CV = "cv";
    DATES = "dates";
    DATE_FORMAT = "date_format";
    DECIMAL = "decimal";
    DELIMITER = "delimiter";
    DEVICE = "device";
    DEVICE_MEMORY = "device_memory";
    DROP = "drop";
    EARLY_STOPPING = "early_stopping";
    ENCODING = "encoding";
    EVAL = "eval";
    EVAL_WHERE = "eval_where";
    EXPOSURE = "exposure";
    FEATURES = "features";
    FIRST_INDEX = "first_index";
    FIRST_YEAR = "first_year";
    FOLD_COLUMN = "fold_column";
    FOLLOW = "follow";
    FORCE = "force";
    GAP = "gap";
    GROUP = "group";
    HALF_LIFE = "half_life";
    HEADER = "header";
    HOLDOUT = "holdout";
    HOLDOUT_COLUMN = "holdout_column";
    INIT = "init";
    KEEP = "keep";
    KEEP_LAST = "keep_last";
    KIND = "kind";
    LABEL = "label";
    LABELS = "labels";
    LABEL_LOWER = "label_lower";
    LABEL_UPPER = "label_upper";
    MEMORY = "memory";
    MISSING = "missing";
    NO_HEADER = "no_header";
    ORDERED = "ordered";
    POSITIVE = "positive";
    QUOTES = "quotes";
    REJECTS = "rejects";
    REPEATS = "repeats";
    ROUNDS = "rounds";
    SAMPLE = "sample";
    SKIP_FOOTER = "skip_footer";
    SKIP_LINES = "skip_lines";
    SPACE = "space";
    SPILL_DIR = "spill_dir";
    SPLIT_BY = "split_by";
    STRATIFY = "stratify";
    TABLE_VERSION = "table_version";
    THREADS = "threads";
    TIME = "time";
    TIME_LIMIT = "time_limit";
    TOP = "top";
    TRIALS = "trials";
    UNESCAPED = "unescaped";
    WEIGHT = "weight";
    WHERE = "where";
}

/// Stands for one of XGBoost's parameters, with `name=value` as its value. Only the command needs a word before that.
pub(crate) const PARAMETER: OptionName = OptionName("param");
/// Stands between the options of a list. The command needs nothing there, and the other front ends need a comma.
pub(crate) const SEPARATOR: OptionName = OptionName(",");
pub(crate) const ON_CPU: OptionValue<&str> = DEVICE.with("cpu");
pub(crate) const ON_CUDA: OptionValue<&str> = DEVICE.with("cuda");
/// An empty list of the cells that mean missing.
pub(crate) const NO_MARKERS: OptionValue<&str> = MISSING.with("");

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::error::quoted;

    #[test]
    fn options_are_spelt_and_a_users_text_is_not() {
        let column = quoted("memory \u{1}memory\u{3}");
        let message = format!("{column}: raise `{MEMORY}`, or give `{}`", ROUNDS.with(3));
        assert_eq!(
            spell(&message, in_rust),
            r"`memory \u{1}memory\u{3}`: raise `memory`, or give `rounds = 3`"
        );
    }
}
