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
        if !self.rejected.is_disjoint(&needs.rules) || !self.rejected.is_disjoint(&needs.instead_of_looks) {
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
        let is_given = |rule: &&Rule| match rule {
            Rule::Writes => mode == Authority::Edits,
            Rule::Looks => !needs.instead_of_looks.is_empty() && needs.instead_of_looks.is_subset(&self.allowed),
            Rule::Command(_) | Rule::Tool(_) => false,
        };
        needs.rules.difference(&self.allowed).filter(|rule| !is_given(rule)).cloned().collect()
    }
}
