//! The patterns of one file such as `.gitignore`, which match as they do for git.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use gix_ignore::glob::Pattern;
use gix_ignore::glob::pattern::Case;
use gix_ignore::glob::wildmatch::Mode;

pub struct Patterns {
    /// The folder that they are relative to, with a slash at its end.
    base: Vec<u8>,
    /// The last line first, since it wins.
    lines: Vec<Line>,
}

struct Line {
    pattern: Pattern,
    /// The bytes that a match begins and ends with, in lower case, unless a wildcard stands there.
    /// They rule out nearly every file sooner than the pattern does.
    first: Option<u8>,
    last: Option<u8>,
}

impl Patterns {
    pub fn parse(base: &Path, text: &[u8]) -> Self {
        let mut lines = Vec::new();
        // With `true`, a leading `$` would have a meaning that git does not give it.
        for (pattern, ..) in gix_ignore::parse(text, false) {
            lines.push(Line {
                first: pattern.text.first().copied().and_then(literal),
                last: pattern.text.last().copied().and_then(literal),
                pattern,
            });
        }
        lines.reverse();
        Self {
            base: base.join("").into_os_string().into_encoded_bytes(),
            lines,
        }
    }

    /// What the last pattern that matches says. `None` if none does.
    pub fn selects(&self, path: &Path, is_folder: bool, case: Case) -> Option<bool> {
        let relative = path.as_os_str().as_bytes().strip_prefix(self.base.as_slice())?;
        let name_start = relative.iter().rposition(|byte| *byte == b'/').map(|slash| slash + 1);
        let first_of_path = relative.first()?.to_ascii_lowercase();
        let first_of_name = relative.get(name_start.unwrap_or(0))?.to_ascii_lowercase();
        let last = relative.last()?.to_ascii_lowercase();
        for line in &self.lines {
            if matches!(line.last, Some(byte) if byte != last)
                || matches!(line.first, Some(byte) if byte != first_of_name && byte != first_of_path)
            {
                continue;
            }
            let pattern = &line.pattern;
            let mode = Mode::NO_MATCH_SLASH_LITERAL;
            if pattern.matches_repo_relative_path(relative.into(), name_start, Some(is_folder), case, mode) {
                return Some(!pattern.is_negative());
            }
        }
        None
    }
}

fn literal(byte: u8) -> Option<u8> {
    (!br"*?[]\".contains(&byte)).then_some(byte.to_ascii_lowercase())
}
