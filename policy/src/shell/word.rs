//! One word of a command, as far as its value is known before the line runs.

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Word {
    Known(String),
    /// It holds a glob or `$?`. Whatever it becomes starts with `prefix`.
    Varies {
        prefix: String,
    },
    /// A here-document that a shell may garble, but that stays one word and runs nothing.
    Prose,
}

impl Word {
    pub fn known(&self) -> Option<&str> {
        match self {
            Self::Known(text) => Some(text),
            Self::Varies { .. } | Self::Prose => None,
        }
    }

    pub fn may_be_option(&self) -> bool {
        match self {
            Self::Known(text) => text.starts_with('-') && text != "-",
            Self::Varies { prefix } => prefix.is_empty() || prefix.starts_with('-'),
            Self::Prose => true,
        }
    }
}

pub fn all_known(words: &[Word]) -> Option<Vec<&str>> {
    words.iter().map(Word::known).collect()
}

pub fn is_number(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_digit())
}

/// The text as one word of a rule's label. No two texts look alike.
pub fn quoted(text: &str) -> String {
    if !text.is_empty()
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-+=.,/:@%".contains(c))
    {
        return text.to_owned();
    }
    // A backtick would end the label's code span.
    format!("{text:?}").replace('`', "\\u{60}")
}
