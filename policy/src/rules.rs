//! The "always" answers that are in force, and their verdict on a call.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::approval::Always;
use crate::authority::Authority;
use crate::limits;
use crate::permission::Needs;
use crate::rule::Rule;

/// A thread's "always" answers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rules {
    pub allowed: BTreeSet<Rule>,
    pub rejected: BTreeSet<Rule>,
}

impl Rules {
    pub fn is_empty(&self) -> bool {
        self.allowed.is_empty() && self.rejected.is_empty()
    }

    pub fn verdict(&self, mode: Authority, needs: &Needs) -> Option<Always> {
        if !self.rejected.is_disjoint(&needs.rules) {
            return Some(Always::Reject);
        }
        (needs.is_whole && self.missing(mode, needs).is_empty()).then_some(Always::Allow)
    }

    /// What "always" would add. With nothing here, it is not offered.
    pub fn to_offer(&self, mode: Authority, needs: &Needs) -> Vec<Rule> {
        let has_room = self.allowed.len() + self.rejected.len() + needs.rules.len() <= limits::RULES;
        if needs.is_whole && has_room { self.missing(mode, needs) } else { Vec::new() }
    }

    pub fn add(&mut self, always: Always, rules: &[Rule]) {
        if always == Always::Allow { &mut self.allowed } else { &mut self.rejected }.extend(rules.iter().cloned());
    }

    fn missing(&self, mode: Authority, needs: &Needs) -> Vec<Rule> {
        let is_given = |rule: &&Rule| **rule == Rule::Writes && mode == Authority::Edits;
        needs.rules.difference(&self.allowed).filter(|rule| !is_given(rule)).cloned().collect()
    }
}
