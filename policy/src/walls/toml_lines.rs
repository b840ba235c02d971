//! Finds the headings and settings of a TOML file that fit on one line.

/// The longer first, because it begins with the shorter.
const QUOTES: &[&str] = &["\"\"\"", "'''", "\"", "'"];

/// What has begun and not yet ended.
#[derive(Default)]
struct Open {
    quote: Option<&'static str>,
    brackets: usize,
}

/// They come without their comments. Every line of a longer string, array or inline table is left out.
pub(super) fn whole(text: &str) -> Vec<&str> {
    let mut lines = Vec::new();
    let mut open = Open::default();
    for line in text.lines() {
        let begins_here = open.is_nothing();
        let line = open.read(line);
        if begins_here && open.is_nothing() {
            lines.push(line.trim());
        }
    }
    lines
}

impl Open {
    fn is_nothing(&self) -> bool {
        self.quote.is_none() && self.brackets == 0
    }

    /// Returns the line up to its comment.
    fn read<'a>(&mut self, line: &'a str) -> &'a str {
        let bytes = line.as_bytes();
        let mut at = 0;
        while at < bytes.len() {
            if self.quote.is_none() && bytes[at] == b'#' {
                return &line[..at];
            }
            at += match self.quote {
                Some(quote) => self.step_in_string(quote, &bytes[at..]),
                None => self.step_outside(&bytes[at..]),
            };
        }
        line
    }

    /// Returns how many bytes it has read.
    fn step_in_string(&mut self, quote: &str, rest: &[u8]) -> usize {
        if rest.starts_with(quote.as_bytes()) {
            self.quote = None;
            // The text of a long string may end with quotes of its own.
            return rest.iter().take_while(|byte| **byte == rest[0]).count();
        }
        let is_escape = rest[0] == b'\\' && quote.starts_with('"');
        if is_escape { 2 } else { 1 }
    }

    /// Returns how many bytes it has read.
    fn step_outside(&mut self, rest: &[u8]) -> usize {
        match rest[0] {
            b'[' | b'{' => self.brackets += 1,
            b']' | b'}' => self.brackets = self.brackets.saturating_sub(1),
            _ => self.quote = QUOTES.iter().copied().find(|quote| rest.starts_with(quote.as_bytes())),
        }
        self.quote.map_or(1, str::len)
    }
}
