//! The slash commands of a read-only thread.

use crate::refusal::Refusal;

const READ_ONLY: [&str; 6] = ["changelog", "compact", "context", "skill", "tools", "usage"];

/// The command that OMP would look up: up to white space or a colon.
pub fn name(prompt: &str) -> Option<&str> {
    let is_space = |c: char| c.is_whitespace() || c == '\u{feff}';
    prompt.trim_start_matches(is_space).strip_prefix('/')?.split(|c| is_space(c) || c == ':').next()
}

pub fn is_read_only(command: &str) -> bool {
    READ_ONLY.contains(&command.split(':').next().unwrap_or(command))
}

/// `known` has every name and alias that the runtime reported. Any other word is plain text to it,
/// such as the start of a path. A runtime that reported none is trusted with no command-like word.
pub fn admit<'a>(prompt: &str, known: impl IntoIterator<Item = &'a str>) -> Result<(), Refusal> {
    let Some(name) = name(prompt).filter(|name| !is_read_only(name)) else { return Ok(()) };
    let mut known = known.into_iter().peekable();
    let is_command = match known.peek() {
        None => !name.contains('/'),
        Some(_) => known.any(|command| command.split(':').next().is_some_and(|head| head.eq_ignore_ascii_case(name))),
    };
    if is_command { Err(Refusal::SlashCommand) } else { Ok(()) }
}
