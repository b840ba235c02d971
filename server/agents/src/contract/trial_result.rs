//! What the trial of an executable has found.

use std::collections::BTreeSet;
use std::sync::Mutex;

use omp_acp_base::util::Locked;
use serde::{Deserialize, Serialize};

use super::{Feature, Promise};

/// What a trial found.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TrialResult {
    pub(crate) version: u32,
    pub release: String,
    pub broken: Option<Promise>,
    #[serde(default)]
    pub lost: BTreeSet<Feature>,
}

#[derive(Default)]
pub struct Trials {
    /// Two runtimes that start at once share one trial.
    pub(crate) one_at_a_time: tokio::sync::Mutex<()>,
    latest: Mutex<Option<TrialResult>>,
}

impl Trials {
    /// The result for the release that was started last, with what it was found to lose in any mode.
    pub fn latest(&self) -> Option<TrialResult> {
        self.latest.locked().clone()
    }

    pub(crate) fn note(&self, mut result: TrialResult) {
        let mut latest = self.latest.locked();
        if let Some(earlier) = latest.take()
            && earlier.release == result.release
        {
            result.lost.extend(earlier.lost);
        }
        *latest = Some(result);
    }
}
