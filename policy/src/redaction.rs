//! Taking known secrets out of text, whole or as it streams.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::{Bound, Range};

use aho_corasick::AhoCorasick;
use serde_json::Value;

use crate::secrets::is_provider_field;

pub const MASK: &str = "[redacted]";

pub struct Redactor {
    secrets: BTreeSet<String>,
    longest: usize,
    matcher: AhoCorasick,
}

impl Redactor {
    pub fn new(mut secrets: BTreeSet<String>) -> Self {
        secrets.remove("");
        let matcher = AhoCorasick::builder()
            .kind(Some(aho_corasick::AhoCorasickKind::NoncontiguousNFA))
            .build(&secrets)
            .expect("the automaton holds up to 2 GB of secrets");
        Self {
            longest: secrets.iter().map(String::len).max().unwrap_or(0),
            secrets,
            matcher,
        }
    }

    pub fn secrets(&self) -> &BTreeSet<String> {
        &self.secrets
    }

    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self.spans(text).as_slice() {
            [] => Cow::Borrowed(text),
            spans => Cow::Owned(masked(text, spans, 0..text.len())),
        }
    }

    /// For output that is still growing: also leaves off an end that may be the start of a secret.
    pub fn unfinished(&self, text: &str) -> String {
        Stream::default().push(self, text)
    }

    /// Redacts every key and string, and drops the provider's own fields.
    pub fn json(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.text(text).into(),
            Value::Array(items) => items.iter().map(|item| self.json(item)).collect(),
            Value::Object(_) if value["type"] == "redactedThinking" => MASK.into(),
            Value::Object(fields) => fields
                .iter()
                .filter(|(name, _)| !is_provider_field(name))
                .map(|(name, field)| (self.text(name).into_owned(), self.json(field)))
                .collect(),
            other => other.clone(),
        }
    }

    /// Where secrets are, in order, with overlapping ones joined.
    fn spans(&self, text: &str) -> Vec<Range<usize>> {
        let mut spans: Vec<Range<usize>> = Vec::new();
        for found in self.matcher.find_overlapping_iter(text) {
            let mut span = found.range();
            while let Some(overlapped) = spans.pop_if(|last| last.end > span.start) {
                span.start = span.start.min(overlapped.start);
            }
            spans.push(span);
        }
        spans
    }

    /// The start of the longest end of `text` that more text could make into a secret.
    fn open_end(&self, text: &str) -> usize {
        let opens = |tail: &str| {
            let mut later = self.secrets.range::<str, _>((Bound::Excluded(tail), Bound::Unbounded));
            later.next().is_some_and(|secret| secret.starts_with(tail))
        };
        (text.len().saturating_sub(self.longest)..text.len())
            .find(|&at| text.get(at..).is_some_and(opens))
            .unwrap_or(text.len())
    }
}

fn masked(text: &str, spans: &[Range<usize>], part: Range<usize>) -> String {
    let mut out = String::new();
    let mut at = part.start;
    for span in spans
        .iter()
        .filter(|span| span.end > part.start && span.start < part.end)
    {
        out += &text[at..span.start.max(at)];
        out += MASK;
        at = span.end;
    }
    out + &text[at.min(part.end)..part.end]
}

/// One stream of deltas. It holds text back only while a secret may be starting.
#[derive(Default)]
pub struct Stream {
    held: String,
    /// How much of `held` a flush has let out. It stays so that the rest of a secret is still known.
    released: usize,
}

impl Stream {
    pub fn push(&mut self, redactor: &Redactor, delta: &str) -> String {
        self.held += delta;
        let spans = redactor.spans(&self.held);
        let open = redactor.open_end(&self.held);
        // A whole secret may overlap the open end. Then all of it is held back.
        let overlapping = spans.iter().find(|span| span.contains(&open));
        let safe = overlapping.map_or(open, |span| span.start);
        let out = masked(&self.held, &spans, self.released.min(safe)..safe);
        self.held.drain(..safe);
        self.released = self.released.saturating_sub(safe);
        out
    }

    /// Lets out what is held, because something else must be shown after it.
    pub fn flush(&mut self, redactor: &Redactor) -> String {
        if self.released == self.held.len() {
            return String::new();
        }
        let out = masked(&self.held, &redactor.spans(&self.held), self.released..self.held.len());
        self.released = self.held.len();
        out
    }
}

/// Masks values that are too long and too many to be worth a matcher, such as signatures.
pub fn without<'a>(mut text: String, values: impl Iterator<Item = &'a String>) -> String {
    for value in values {
        if text.contains(value) {
            text = text.replace(value, MASK);
        }
    }
    text
}
