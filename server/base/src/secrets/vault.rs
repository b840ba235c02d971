//! Every secret that this process has learned. One editor's are hidden from all.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, Mutex};

use omp_acp_policy::redaction::Redactor;

use crate::util::Locked;

/// A provider's error quotes a signature from the conversation in hand, so recent ones are enough.
const SIGNATURES: usize = 256;

pub struct Vault {
    redactor: Mutex<Arc<Redactor>>,
    signatures: Mutex<VecDeque<String>>,
}

impl Default for Vault {
    fn default() -> Self {
        Self {
            redactor: Mutex::new(Arc::new(Redactor::new(BTreeSet::new()))),
            signatures: Mutex::default(),
        }
    }
}

impl Vault {
    pub fn redactor(&self) -> Arc<Redactor> {
        self.redactor.locked().clone()
    }

    pub fn learn(&self, secrets: Vec<String>) {
        let mut redactor = self.redactor.locked();
        if secrets.iter().all(|secret| redactor.secrets().contains(secret)) {
            return;
        }
        let mut all = redactor.secrets().clone();
        all.extend(secrets);
        *redactor = Arc::new(Redactor::new(all));
    }

    pub fn learn_signatures(&self, new: Vec<String>) {
        let mut signatures = self.signatures.locked();
        signatures.extend(new);
        let excess = signatures.len().saturating_sub(SIGNATURES);
        signatures.drain(..excess);
    }

    /// For text that is whole: an error, a log line, a tool's result.
    pub fn scrub(&self, text: &str) -> String {
        self.without_signatures(self.redactor().text(text).into_owned())
    }

    pub fn without_signatures(&self, text: String) -> String {
        omp_acp_policy::redaction::without(text, self.signatures.locked().iter())
    }
}
