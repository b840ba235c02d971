//! Small things that several parts need.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use omp_acp_policy::limits;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// Locks a mutex, even one whose last holder panicked.
pub trait Locked<T> {
    fn locked(&self) -> MutexGuard<'_, T>;
}

impl<T> Locked<T> for Mutex<T> {
    fn locked(&self) -> MutexGuard<'_, T> {
        self.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// For a field of an agent's JSON: one that is null or has changed its type is as good as absent.
pub fn or_default<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(field: D) -> Result<T, D::Error> {
    Ok(serde_json::from_value(Value::deserialize(field)?).unwrap_or_default())
}

/// As much of a title as is kept.
pub fn cut_title(text: &str) -> String {
    text[..text.floor_char_boundary(limits::TITLE_BYTES)].to_owned()
}

/// A run of at least `shortest` backticks that is longer than any in `text`.
pub fn fence(text: &str, shortest: usize) -> String {
    let runs = text.split(|c| c != '`');
    let longest = runs.map(str::len).max().unwrap_or(0);
    "`".repeat(shortest.max(longest + 1))
}

/// For words that a model or a project chose, which must not become Markdown.
pub fn code_span(text: &str) -> String {
    let line = text.lines().next().unwrap_or_default();
    let fence = fence(line, 1);
    if fence.len() > 1 {
        format!("{fence} {line} {fence}")
    } else {
        format!("`{line}`")
    }
}

/// Text for the inside of an XML or HTML element.
pub fn escape_markup(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// Paths for a sentence, each from `base` if it is in there. After the first twenty they are only counted.
pub fn path_list<'a>(paths: impl IntoIterator<Item = &'a PathBuf>, base: &Path) -> String {
    const NAMED: usize = 20;
    let mut paths = paths.into_iter();
    let name = |path: &PathBuf| code_span(&path.strip_prefix(base).unwrap_or(path).to_string_lossy());
    let named: Vec<String> = paths.by_ref().take(NAMED).map(name).collect();
    match paths.count() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}
