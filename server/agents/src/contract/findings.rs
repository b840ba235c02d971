//! What the trial of an executable has found, and the model that a runtime meets in a trial.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Mutex;

use omp_acp_base::util::Locked;
use serde::{Deserialize, Serialize};

use super::{Feature, Promise};

/// What a trial wants to hear from its runtimes.
pub trait TrialModel: Send + Sync {
    /// The runtime has repeated the whole answer so far along with a new piece, which makes long answers slow.
    fn note_repeated_text(&self);
}

/// What really runs, behind any launcher.
#[derive(Clone, Deserialize)]
pub struct Executable {
    pub executable: PathBuf,
    /// `None` for a standalone binary.
    pub script: Option<PathBuf>,
}

impl Executable {
    pub fn words(&self) -> Vec<OsString> {
        [&self.executable]
            .into_iter()
            .chain(&self.script)
            .map(OsString::from)
            .collect()
    }
}

/// What a trial found.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Findings {
    pub version: u32,
    pub release: String,
    pub broken: Option<Promise>,
    /// Long answers take quadratic time. That breaks no promise.
    pub is_slow: bool,
    #[serde(default)]
    pub lost: BTreeSet<Feature>,
}

#[derive(Default)]
pub struct Trials {
    /// Two runtimes that start at once share one trial.
    pub one_at_a_time: tokio::sync::Mutex<()>,
    latest: Mutex<Option<Findings>>,
}

impl Trials {
    /// The findings for the release that was started last, with what it was found to lose in any mode.
    pub fn latest(&self) -> Option<Findings> {
        self.latest.locked().clone()
    }

    pub fn note(&self, mut findings: Findings) {
        let mut latest = self.latest.locked();
        if let Some(earlier) = latest.take()
            && earlier.release == findings.release
        {
            findings.lost.extend(earlier.lost);
        }
        *latest = Some(findings);
    }
}
