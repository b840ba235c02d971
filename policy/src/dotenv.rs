//! `.env` files, read as OMP reads its own. A `$NAME` in a value is plain text.

use std::collections::BTreeMap;

const QUOTES: [char; 3] = ['"', '\'', '`'];

/// The last line for a name counts, and `OMP_X` also sets `PI_X`.
pub fn parse(text: &str) -> BTreeMap<String, String> {
    let text = text
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    let mut variables = BTreeMap::new();
    let mut rest = text.as_str();
    while !rest.is_empty() {
        if let Some((name, after_name)) = name_at(rest) {
            let (value, after_value) = value_at(after_name);
            if !value.contains('\0') {
                variables.insert(name.to_owned(), value);
            }
            rest = after_value;
        }
        rest = rest.split_once('\n').map_or("", |(_, next_lines)| next_lines);
    }
    for (name, value) in variables.clone() {
        if let Some(ending) = name.strip_prefix("OMP_") {
            variables.insert(format!("PI_{ending}"), value);
        }
    }
    variables
}

/// The name that the first line sets, and all that follows its `=`.
fn name_at(text: &str) -> Option<(&str, &str)> {
    let (before, _) = text.lines().next()?.split_once('=')?;
    let words: Vec<&str> = before.split_whitespace().collect();
    let (["export", name] | [name]) = words[..] else {
        return None;
    };
    let is_name = name
        .chars()
        .all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    if !is_name {
        return None;
    }
    Some((name, &text[before.len() + 1..]))
}

/// The value at the start, and all that follows it. Only a quoted one can have several lines.
fn value_at(text: &str) -> (String, &str) {
    let text = text.trim_start_matches([' ', '\t']);
    for quote in QUOTES {
        let Some(inside) = text.strip_prefix(quote) else {
            continue;
        };
        let closing = inside
            .match_indices(quote)
            .find(|(at, _)| !inside[..*at].ends_with('\\'));
        if let Some((end, _)) = closing {
            let value = if quote == '"' {
                inside[..end].replace("\\n", "\n")
            } else {
                inside[..end].to_owned()
            };
            return (value, &inside[end..]);
        }
    }
    let end = text.find(['#', '\n']).unwrap_or(text.len());
    (text[..end].trim_end().to_owned(), &text[end..])
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_file_as_users_save_it_gives_the_values_that_omp_gets() {
        let text = "\u{feff}export A = a b # c\r\n# B=no\r\njunk\nC='x # y' # z\nD=\"one\nE=two\"\nF=$HOME\nG=\nOMP_H=1\nPI_H=2\nI=1\nI=\"open";
        let found: Vec<String> = super::parse(text)
            .iter()
            .map(|(name, value)| format!("{name}:{value}"))
            .collect();
        assert_eq!(
            found,
            [
                "A:a b",
                "C:x # y",
                "D:one\nE=two",
                "F:$HOME",
                "G:",
                "I:\"open",
                "OMP_H:1",
                "PI_H:1"
            ]
        );
    }
}
