//! Every way in which OMP or pi might read one `path` argument.
//!
//! Both forgive a lot: prefixes, look-alike characters, and more of their own. Which reading one
//! takes depends on what exists, so the gate admits an argument only if it admits them all.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use omp_acp_policy::refusal::Refusal;
use percent_encoding::percent_decode_str;
use unicode_normalization::UnicodeNormalization;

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

/// The argument, and every text that an agent might turn it into. `own` gives one agent's further respellings.
pub fn spellings(argument: &str, own: fn(&str) -> Vec<String>) -> Result<BTreeSet<String>, Refusal> {
    let mut spellings = BTreeSet::new();
    let mut unexplored = vec![argument.to_owned()];
    while let Some(spelling) = unexplored.pop() {
        if !spellings.contains(&spelling) {
            let mut others = respellings(&spelling);
            others.extend(own(&spelling));
            others.retain(|other| !other.is_empty());
            unexplored.extend(others);
            spellings.insert(spelling);
        }
        if spellings.len() > MOST_READINGS {
            return Err(Refusal::OutsidePath);
        }
    }
    Ok(spellings)
}

fn respellings(text: &str) -> Vec<String> {
    let mut other = vec![
        text.trim().to_owned(),
        text.replace('\'', "\u{2019}"),
        text.replace(char::is_whitespace, " "),
        text.replace(" AM.", "\u{202f}AM.").replace(" PM.", "\u{202f}PM."),
        text.nfd().collect(),
    ];
    other.extend(text.strip_prefix('@').map(str::to_owned));
    if let Some((scheme, rest)) = uri(text)
        && scheme == "file"
    {
        let path = rest.strip_prefix("localhost").unwrap_or(rest);
        let path = path.split(['?', '#']).next().unwrap_or(path);
        let path = percent_decode_str(path).decode_utf8_lossy();
        other.push(format!("/{}", path.trim_start_matches('/')));
    }
    other
}

/// Splits an address into its scheme, in lower case, and the rest.
pub fn uri(text: &str) -> Option<(String, &str)> {
    let (scheme, rest) = text.split_once(":/")?;
    let is_scheme = !scheme.is_empty() && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+.-".contains(c));
    if !is_scheme {
        return None;
    }
    Some((scheme.to_ascii_lowercase(), rest.strip_prefix('/').unwrap_or(rest)))
}

pub fn file(text: &str, cwd: &Path, home: &Path) -> Result<Reading, Refusal> {
    let (base, relative) = match text.strip_prefix('~') {
        Some(rest) => (home, rest.trim_start_matches('/')),
        None => (cwd, text),
    };
    // Taken literally, `app/[id]/link` may exist, so the pattern characters stay in the path.
    let pattern = relative
        .find(['*', '?', '[', '{'])
        .map_or("", |start| &relative[start..]);
    if pattern.split(['/', '{', '}', ',']).any(|part| part == "..") {
        return Err(Refusal::OutsidePath);
    }
    Ok(Reading::File(base.join(relative)))
}
