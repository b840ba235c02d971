//! The query in `FILE?q=…`.
//!
//! By what the file holds, OMP takes it as SQL, as a question about an image, or as a program for jq. Such a
//! program can load other files and read the environment. So a query passes only if it cannot be a jq
//! program, or is made of parts that work on the one file alone.

use percent_encoding::percent_decode_str;

/// How SQL and questions begin. jq has none of these words without brackets after it.
const OPENINGS: &[&str] = &[
    "select",
    "with",
    "pragma",
    "explain",
    "what",
    "which",
    "where",
    "who",
    "why",
    "how",
    "is",
    "are",
    "does",
    "do",
    "describe",
    "list",
    "read",
    "summarize",
    "transcribe",
];

const HARMLESS_WORDS: &[&str] = &[
    "add",
    "all",
    "and",
    "any",
    "ascii_downcase",
    "contains",
    "empty",
    "endswith",
    "false",
    "first",
    "flatten",
    "from_entries",
    "group_by",
    "has",
    "join",
    "keys",
    "keys_unsorted",
    "last",
    "length",
    "limit",
    "map",
    "map_values",
    "max",
    "max_by",
    "min",
    "min_by",
    "not",
    "null",
    "or",
    "paths",
    "reverse",
    "select",
    "sort",
    "sort_by",
    "split",
    "startswith",
    "test",
    "to_entries",
    "tonumber",
    "tostring",
    "true",
    "type",
    "unique",
    "unique_by",
    "values",
    "with_entries",
];

/// Whether every query in this path argument is harmless.
pub fn are_harmless(argument: &str) -> bool {
    for (at, _) in argument.match_indices('?') {
        for parameter in argument[at + 1..].split('&') {
            let Some((name, query)) = parameter.split_once('=') else {
                continue;
            };
            if !["q", "query"].contains(&&*decoded(name)) {
                continue;
            }
            let query = decoded(query);
            if !is_no_program(&query) && !is_harmless_program(&query) {
                return false;
            }
        }
    }
    true
}

/// Decodes percent escapes as OMP does: a text with one bad escape stays as it is.
fn decoded(text: &str) -> String {
    let is_escape = |rest: &str| {
        rest.get(..2)
            .is_some_and(|digits| digits.bytes().all(|b| b.is_ascii_hexdigit()))
    };
    match percent_decode_str(text).decode_utf8() {
        Ok(decoded) if text.split('%').skip(1).all(is_escape) => decoded.into_owned(),
        _ => text.to_owned(),
    }
}

fn is_no_program(query: &str) -> bool {
    let (word, rest) = split_word(query.trim_start_matches(' '));
    // In SQL's query a plus is a space.
    let next = rest.trim_start_matches([' ', '\n', '+']).chars().next();
    OPENINGS.contains(&&*word.to_ascii_lowercase()) && next.is_none_or(|c| c.is_ascii_alphanumeric() || c == '*')
}

fn is_harmless_program(program: &str) -> bool {
    // A backslash can put a program inside a string, and an escape might be decoded once more.
    if program.contains(['\\', '%']) {
        return false;
    }
    let mut open_brackets = Vec::new();
    let mut is_name_next = false;
    let mut rest = program;
    while let Some(c) = rest.chars().next() {
        let is_name = std::mem::take(&mut is_name_next);
        if c.is_ascii_alphabetic() || c == '_' {
            let (word, after) = split_word(rest);
            if !is_name && !HARMLESS_WORDS.contains(&word) {
                return false;
            }
            rest = after;
            continue;
        }
        let before = &program[..program.len() - rest.len()];
        rest = &rest[c.len_utf8()..];
        match c {
            '"' => rest = rest.split_once('"').map_or("", |(_, after)| after),
            // A field, unless the dot ends `..` or a number.
            '.' => is_name_next = !before.ends_with(|c: char| c == '.' || c.is_ascii_digit()) || ends_in_name(before),
            '(' | '[' | '{' => open_brackets.push(c),
            ')' | ']' | '}' => {
                open_brackets.pop();
            }
            ' ' => is_name_next = is_name && !before.ends_with('.'),
            '0'..='9' | ',' | '|' | ':' | ';' | '?' | '=' | '!' | '<' | '>' | '+' | '-' | '*' | '/' => {}
            _ => return false,
        }
        // The key of an object.
        is_name_next |= matches!(c, '{' | ',') && open_brackets.last() == Some(&'{');
    }
    true
}

/// Whether the text ends in a name such as `item2`, and not in a number.
fn ends_in_name(text: &str) -> bool {
    text.trim_end_matches(|c: char| c.is_ascii_digit())
        .ends_with(|c: char| c.is_ascii_alphabetic() || c == '_')
}

fn split_word(text: &str) -> (&str, &str) {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    text.split_at(end.unwrap_or(text.len()))
}
