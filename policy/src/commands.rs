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
/// such as the start of a path. A runtime that reported none is trusted with no command-like word.
pub fn admit<'a>(prompt: &str, known: impl IntoIterator<Item = (&'a str, Harmless)>) -> Result<(), Refusal> {
    let Some((name, rest)) = split(prompt) else {
        return Ok(());
    };
    let argument = rest.split(is_space).find(|word| !word.is_empty());
    let forbids = |(command, harmless): (&str, Harmless)| {
        let is_harmless = match harmless {
            Harmless::Never => false,
            Harmless::Always => true,
            Harmless::With(arguments) => argument.is_none_or(|word| arguments.contains(&word)),
        };
        !is_harmless
            && command
                .split(':')
                .next()
                .is_some_and(|head| head.eq_ignore_ascii_case(name))
    };
    let mut known = known.into_iter().peekable();
    let is_refused = if known.peek().is_none() {
        !name.contains('/')
    } else {
        known.any(forbids)
    };
    if is_refused { Err(Refusal::SlashCommand) } else { Ok(()) }
}
