//! Here-documents whose text the shell takes as it is.

use super::word::Word;

/// Between double quotes, only these can run something or end the word.
const LIVE: [char; 4] = ['$', '`', '"', '\\'];

pub struct HereDocument<'a> {
    delimiter: &'a str,
    is_quoted: bool,
    strips_tabs: bool,
}

pub struct Body<'a> {
    text: String,
    /// What follows the delimiter's line.
    pub after: &'a str,
}

impl<'a> HereDocument<'a> {
    /// Reads `<<'EOF'` or one of its siblings, and returns what follows.
    pub fn open(text: &'a str) -> Option<(Self, &'a str)> {
        let text = text.strip_prefix("<<")?;
        let strips_tabs = text.starts_with('-');
        let text = text.strip_prefix('-').unwrap_or(text).trim_start_matches(' ');
        let quote = text.chars().next().filter(|c| ['\'', '"', '\\'].contains(c));
        let text = if quote.is_some() { &text[1..] } else { text };
        let length = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')?;
        let (delimiter, rest) = text.split_at(length);
        let rest = match quote {
            None | Some('\\') => rest,
            Some(quote) => rest.strip_prefix(quote)?,
        };
        if delimiter.is_empty() {
            return None;
        }
        let document = Self {
            delimiter,
            is_quoted: quote.is_some(),
            strips_tabs,
        };
        Some((document, rest))
    }

    /// `lines` start with the document's first line.
    pub fn split(&self, lines: &'a str) -> Option<Body<'a>> {
        let mut text = String::new();
        let mut after = lines;
        while !after.is_empty() {
            let (line, rest) = after.split_once('\n').unwrap_or((after, ""));
            after = rest;
            let line = if self.strips_tabs {
                line.trim_start_matches('\t')
            } else {
                line
            };
            if line == self.delimiter {
                let is_expanded = !self.is_quoted && text.contains(['$', '`', '\\']);
                if is_expanded {
                    return None;
                }
                return Some(Body { text, after });
            }
            text.push_str(line);
            text.push('\n');
        }
        None
    }

    /// Reads `"$(cat <<'EOF'` to its `)"` as one word, and returns what follows.
    pub fn substituted(text: &'a str) -> Option<(Word, &'a str)> {
        let text = text.strip_prefix("\"$(cat")?.trim_start_matches(' ');
        let (document, rest) = Self::open(text)?;
        let body = document.split(rest.strip_prefix('\n')?)?;
        let after = body.after.trim_start_matches([' ', '\t']).strip_prefix(")\"")?;
        // In a substitution, shells also end the document at `EOF)`.
        let ends_early = |line: &str| line.trim_start().starts_with(document.delimiter) && line.contains(')');
        if body.text.lines().any(ends_early) || body.text.contains(&format!("{})", document.delimiter)) {
            return None;
        }
        // An old bash pairs a quote in the document with one after it.
        if body.text.contains(['\'', '`', '"']) && after.contains(')') {
            return None;
        }
        if is_balanced(&body.text) {
            return Some((Word::Known(body.text.trim_end_matches('\n').to_owned()), after));
        }
        if body.text.contains(LIVE) {
            return None;
        }
        Some((Word::Prose, after))
    }
}

/// OMP's shell looks for the end of `$(` by pairing the quotes and parentheses in the document. Where they do not pair,
/// it takes some of the document for text between double quotes, and runs the backticks in it.
fn is_balanced(text: &str) -> bool {
    let mut depth = 0_usize;
    let mut rest = text;
    while let Some(letter) = rest.chars().next() {
        rest = &rest[letter.len_utf8()..];
        match letter {
            '(' => depth += 1,
            ')' if depth == 0 => return false,
            ')' => depth -= 1,
            '\\' => rest = rest.strip_prefix(|_: char| true).unwrap_or(rest),
            // Each of these opens something with a grammar of its own.
            '$' if opens_expansion(rest) => return false,
            '@' | '!' | '?' | '+' | '*' if rest.starts_with('(') && !starts_with_plain_pair(rest, ')') => return false,
            '\'' | '`' | '"' => match rest.split_once(letter) {
                Some((inside, _)) if !ends_at_next_quote(letter, inside) => return false,
                Some((_, after)) => rest = after,
                None if letter == '"' => return false,
                None => {}
            },
            _ => {}
        }
    }
    depth == 0
}

/// `rest` follows a `$`.
fn opens_expansion(rest: &str) -> bool {
    rest.starts_with(['[', '\'', '"', '$'])
        || rest.starts_with("((")
        || (rest.starts_with('{') && !starts_with_plain_pair(rest, '}'))
}

/// Does `text` open a bracket, and `close` it with no other bracket or quote between?
fn starts_with_plain_pair(text: &str, close: char) -> bool {
    text[1..]
        .trim_start_matches(|c: char| !"(){}[]'\"`$\\".contains(c))
        .starts_with(close)
}

fn ends_at_next_quote(quote: char, inside: &str) -> bool {
    match quote {
        '\'' => true,
        '`' => !inside.ends_with('\\'),
        _ => {
            let has_expansion = ["$(", "${", "$[", "\\"].iter().any(|start| inside.contains(start));
            !has_expansion && inside.matches('`').count().is_multiple_of(2)
        }
    }
}
