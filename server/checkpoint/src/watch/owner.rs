//! The turn whose call is watched.

use std::collections::BTreeSet;
use std::sync::Arc;

use omp_acp_base::disk::Disk;
use omp_acp_policy::limits;

use super::{mebibytes, quoted};
use crate::{Entry, Ledger, TurnId, Uncopied, Version};

#[derive(Clone)]
pub struct Owner {
    pub ledger: Ledger,
    pub turn: TurnId,
    /// Gets a sentence for the user as soon as a change cannot be stored. It must not block.
    pub warn: Arc<dyn Fn(String) + Send + Sync>,
}

impl PartialEq for Owner {
    fn eq(&self, other: &Self) -> bool {
        self.turn == other.turn && self.ledger == other.ledger
    }
}

impl Owner {
    /// One that has nobody to warn.
    pub fn new(ledger: Ledger, turn: TurnId) -> Self {
        Self {
            ledger,
            turn,
            warn: Arc::new(drop),
        }
    }

    pub fn record(&self, entries: Vec<Entry>, disk: Disk) {
        let has_lost_copy = entries.iter().any(|entry| has_version(entry, Uncopied::Lost));
        let recorded = self.ledger.record_or_keep(self.turn, &storable(entries), disk);
        if let Err(error) = &recorded {
            tracing::warn!("cannot record what a call has changed: {error}");
        }
        if has_lost_copy || recorded.is_err() {
            self.report_missing_copy();
        }
    }

    pub(super) fn report_missing_copy(&self) {
        (self.warn)(format!(
            "omp-acp cannot keep a copy of all that this turn changes, so `/undo` will not take all of it back. \
             The disk of {} may be full.",
            quoted(self.ledger.state())
        ));
    }
}

fn has_version(entry: &Entry, why: Uncopied) -> bool {
    let change = entry.change();
    change.is_some_and(|change| [&change.before, &change.after].contains(&&Version::Uncopied(why)))
}

/// Says what the ledger cannot hold, in a limited number of sentences.
fn storable(entries: Vec<Entry>) -> Vec<Entry> {
    let mut kept = Vec::new();
    let mut sentences = BTreeSet::new();
    for entry in entries {
        if has_version(&entry, Uncopied::TooLarge) {
            let limit = mebibytes(limits::CHECKPOINT_FILE_BYTES);
            sentences.insert(format!("Files of more than {limit} have no copy."));
        }
        match entry {
            Entry::LeftOut(sentence) => {
                sentences.insert(sentence);
            }
            other => kept.push(other),
        }
    }
    let unsaid = sentences.len().saturating_sub(limits::NOTES_PER_CALL);
    kept.extend(sentences.into_iter().take(limits::NOTES_PER_CALL).map(Entry::LeftOut));
    if unsaid > 0 {
        kept.push(Entry::LeftOut(format!("{unsaid} more paths are left out.")));
    }
    kept
}
