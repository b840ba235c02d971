//! Every way in which OMP might read one `path` argument.
//!
//! OMP forgives a lot: lists, quotes, prefixes, selectors, look-alike characters. Which reading it
//! takes depends on what exists, so the gate admits an argument only if it admits them all.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use unicode_normalization::UnicodeNormalization;

use omp_acp_policy::refusal::Refusal;

/// More than any real argument has; past it the argument is refused.
const MOST_READINGS: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reading {
    /// An absolute path or pattern.
    File(PathBuf),
    Uri {
        scheme: String,
        rest: String,
    },
}

pub fn readings(argument: &str, cwd: &Path, home: &Path) -> Result<BTreeSet<Reading>, Refusal> {
    let mut spellings = BTreeSet::new();
    let mut unexplored = vec![argument.to_owned()];
    while let Some(spelling) = unexplored.pop() {
        if !spellings.contains(&spelling) {
            unexplored.extend(respellings(&spelling));
            spellings.insert(spelling);
        }
        if spellings.len() > MOST_READINGS {
            return Err(Refusal::OutsidePath);
        }
    }
    spellings.iter().filter_map(|spelling| reading(spelling, cwd, home).transpose()).collect()
}

fn respellings(text: &str) -> Vec<String> {
    if let Ok(list) = serde_json::from_str::<Vec<String>>(text) {
        return list;
    }
    let mut other = vec![
        text.trim().to_owned(),
        text.replace('\\', "/"),
        text.replace('\\', ""),
        text.replace('\'', "\u{2019}"),
        text.replace(char::is_whitespace, " "),
        text.replace(" AM.", "\u{202f}AM.").replace(" PM.", "\u{202f}PM."),
        text.nfd().collect(),
    ];
    let unquoted = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    other.extend(unquoted.or(text.strip_prefix([':', '@'])).map(str::to_owned));
    for separators in [&[';'][..], &[','], &[' ']] {
        other.extend(text.split(separators).map(str::to_owned));
    }
    match uri(text) {
        Some((scheme, rest)) if scheme == "file" => {
            let path = rest.strip_prefix("localhost").unwrap_or(rest);
            let path = path.split(['?', '#']).next().unwrap_or(path);
            other.push(format!("/{}", percent_decode_str(path).decode_utf8_lossy().trim_start_matches('/')));
        }
        // A line range, an archive member, a table or a query.
        _ => other.extend(
            text.rsplit_once([':', '?']).filter(|(_, rest)| !rest.starts_with("//")).map(|(path, _)| path.to_owned()),
        ),
    }
    other.retain(|spelling| !spelling.is_empty());
    other
}

fn uri(text: &str) -> Option<(String, &str)> {
    let (scheme, rest) = text.split_once(":/")?;
    let is_scheme = !scheme.is_empty() && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+.-".contains(c));
    is_scheme.then(|| (scheme.to_ascii_lowercase(), rest.strip_prefix('/').unwrap_or(rest)))
}

/// `www.example.org` and `host:8080/path`, which OMP fetches.
fn is_bare_url(text: &str) -> bool {
    let host_and_port = text.split_once('/').and_then(|(authority, _)| authority.rsplit_once(':'));
    text.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("www."))
        || host_and_port.is_some_and(|(_, port)| !port.is_empty() && port.bytes().all(|byte| byte.is_ascii_digit()))
}

fn reading(text: &str, cwd: &Path, home: &Path) -> Result<Option<Reading>, Refusal> {
    match uri(text) {
        Some((scheme, _)) if scheme == "file" => return Ok(None),
        Some((scheme, rest)) => return Ok(Some(Reading::Uri { scheme, rest: rest.to_owned() })),
        None if is_bare_url(text) => return Err(Refusal::Url),
        None => {}
    }
    let (base, relative) = match text.strip_prefix('~') {
        Some(rest) => (home, rest.trim_start_matches('/')),
        // OMP takes a bare slash for the top of the project.
        None if text.bytes().all(|byte| byte == b'/') => (cwd, ""),
        None => (cwd, text),
    };
    // Taken literally, `app/[id]/link` may exist, so the pattern characters stay in the path.
    let pattern = relative.find(['*', '?', '[', '{']).map_or("", |start| &relative[start..]);
    if pattern.split(['/', '{', '}', ',']).any(|part| part == "..") {
        return Err(Refusal::OutsidePath);
    }
    Ok(Some(Reading::File(base.join(relative))))
}
