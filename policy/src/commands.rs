//! The slash commands of a read-only thread.

use crate::refusal::Refusal;

/// How a read-only thread may use a command.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Harmless {
    #[default]
    Never,
    /// It only puts text in the prompt or shows some.
    Always,
    /// With no argument, or with one of these first.
    With(&'static [&'static str]),
    /// It changes only the thread's own settings. An owner may use it in `plan`.
    ForPlanningOwner,
}

impl Harmless {
    /// What it comes to for an owner in `plan`.
    #[must_use]
    pub fn in_owners_plan(self) -> Self {
        if self == Self::ForPlanningOwner {
            Self::Always
        } else {
            self
        }
    }

    /// Whether there is any way to use it.
    pub fn is_usable(self) -> bool {
        self.allows(None)
    }

    fn allows(self, first_argument: Option<&str>) -> bool {
        match self {
            Self::Never | Self::ForPlanningOwner => false,
            Self::Always => true,
            Self::With(arguments) => first_argument.is_none_or(|word| arguments.contains(&word)),
        }
    }
}

fn is_space(c: char) -> bool {
    c.is_whitespace() || c == '\u{feff}'
}

/// The command that an agent would look up, which ends at white space or a colon, and the rest.
pub fn split(prompt: &str) -> Option<(&str, &str)> {
    let command = prompt.trim_start_matches(is_space).strip_prefix('/')?;
    Some(command.split_once(|c| is_space(c) || c == ':').unwrap_or((command, "")))
}

pub fn name(prompt: &str) -> Option<&str> {
    split(prompt).map(|(name, _)| name)
}

/// `known` has every name and alias that the runtime reported. Any other word is plain text to it,
/// such as the start of a path. If the runtime reported none, every word that looks like a command is refused.
pub fn admit<'a>(prompt: &str, known: impl IntoIterator<Item = (&'a str, Harmless)>) -> Result<(), Refusal> {
    let Some((name, rest)) = split(prompt) else {
        return Ok(());
    };
    let argument = rest.split(is_space).find(|word| !word.is_empty());
    let mut known = known.into_iter().peekable();
    if known.peek().is_none() && !name.contains('/') {
        return Err(Refusal::SlashCommand);
    }
    for (command, harmless) in known {
        let before_colon = command.split(':').next().unwrap_or_default();
        if before_colon.eq_ignore_ascii_case(name) && !harmless.allows(argument) {
            return Err(Refusal::SlashCommand);
        }
    }
    Ok(())
}
