//! Entries that could not be stored yet. Without them an undo would take a middle version of a file for the first.

use std::io;
use std::sync::Mutex;

use omp_acp_base::disk::Disk;
use omp_acp_base::util::Locked;
use omp_acp_policy::limits;

use super::{Entry, Ledger, TurnId};

struct Unstored {
    ledger: Ledger,
    turn: TurnId,
    entries: Vec<Entry>,
}

/// One for the process, since any copy of a ledger may read what another has failed to write.
static BACKLOG: Mutex<Vec<Unstored>> = Mutex::new(Vec::new());

/// Records these entries after all that wait for this ledger. After an error they wait too.
pub fn record(ledger: &Ledger, turn: TurnId, mut entries: Vec<Entry>, disk: Disk) -> io::Result<()> {
    if !entries.is_empty() {
        let mut backlog = BACKLOG.locked();
        let mut all = backlog.iter_mut();
        match all.find(|waiting| waiting.ledger == *ledger && waiting.turn == turn) {
            Some(waiting) => waiting.entries.append(&mut entries),
            None => backlog.push(Unstored {
                ledger: ledger.clone(),
                turn,
                entries,
            }),
        }
    }
    flush(ledger, disk)
}

pub fn flush(ledger: &Ledger, disk: Disk) -> io::Result<()> {
    let mut result = Ok(());
    BACKLOG.locked().retain_mut(|waiting| {
        if waiting.ledger != *ledger {
            return true;
        }
        let Err(error) = ledger.record(waiting.turn, &waiting.entries, disk) else {
            return false;
        };
        result = Err(error);
        if waiting.entries.len() > limits::UNSTORED_CHANGES {
            waiting.entries.truncate(limits::UNSTORED_CHANGES);
            let sentence = "Some changes are left out, since they could not be stored.";
            waiting.entries.push(Entry::LeftOut(sentence.to_owned()));
        }
        true
    });
    result
}

pub fn forget(ledger: &Ledger) {
    BACKLOG.locked().retain(|waiting| waiting.ledger != *ledger);
}
