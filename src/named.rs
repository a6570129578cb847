//! Values that are chosen by name.

/// Something with a fixed set of names. A value may have several; the first is its own.
pub(crate) trait Named: Copy + PartialEq + 'static {
    const NAMES: &'static [(&'static str, Self)];

    fn from_name(name: &str) -> Option<Self> {
        Self::NAMES.iter().find(|(known, _)| *known == name).map(|&(_, value)| value)
    }

    fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(_, value)| *value == self).map_or("", |(name, _)| name)
    }

    /// Why a name that XGBoost knows is refused.
    fn refusal(_name: &str) -> Option<&'static str> {
        None
    }
}

impl Named for bool {
    const NAMES: &'static [(&'static str, Self)] =
        &[("true", true), ("false", false), ("True", true), ("False", false), ("1", true), ("0", false)];
}

/// Gives a public [`Named`] type `FromStr` and `Display`. An error calls it `$what`.
macro_rules! as_text {
    ($type:ty, $what:literal) => {
        impl std::str::FromStr for $type {
            type Err = $crate::Error;

            fn from_str(text: &str) -> $crate::Result<Self> {
                Self::from_name(text).ok_or_else(|| {
                    let advice = $crate::error::suggestion(text, Self::NAMES.iter().map(|name| name.0));
                    error!(Usage, "{} is not {}; {advice}", $crate::error::quoted(text), $what)
                })
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }
    };
}
