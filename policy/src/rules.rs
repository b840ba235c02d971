//! The "always" answers that are in force, their verdict on a call, and where a new one counts.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::approval::Always;
use crate::authority::Authority;
use crate::limits;
use crate::permission::Needs;
use crate::rule::Rule;
use crate::trust::is_too_broad;

/// zot is asked about once for a whole turn, so the rule for this "tool" allows everything.
const ALL_OF_ZOT: &str = "zot";

/// The folder whose rules a thread shares. They count in exactly that folder: one below it may be a stranger's clone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Project {
    pub folder: PathBuf,
    /// The thread works in a git worktree, and `folder` is in the main checkout.
    pub is_worktree: bool,
}

impl Project {
    /// `in_repository` is the same place in the repository that `cwd` is a worktree of. All paths are real.
    /// The home directory and its parents are no project.
    pub fn of(cwd: &Path, in_repository: Option<&Path>, home: &Path) -> Option<Self> {
        // One spelling for each folder, with no slash at its end.
        let folder: PathBuf = in_repository.unwrap_or(cwd).components().collect();
        if is_too_broad(cwd, home) || is_too_broad(&folder, home) {
            return None;
        }
        Some(Self {
            folder,
            is_worktree: in_repository.is_some(),
        })
    }
}

/// Where a rule counts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    Thread,
    Project(Project),
}

/// What a question's "always" says, and so all that it may add. With no rules, it is not offered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    pub rules: Vec<Rule>,
    pub scope: Scope,
}

impl Offer {
    pub fn new(rules: Vec<Rule>, project: Option<Project>) -> Self {
        let allows_everything = rules.contains(&Rule::Tool(ALL_OF_ZOT.to_owned()));
        let scope = match project {
            Some(project) if !allows_everything => Scope::Project(project),
            _ => Scope::Thread,
        };
        Self { rules, scope }
    }

    pub fn label(&self, always: Always) -> String {
        let verb = match always {
            Always::Allow => "allow",
            Always::Reject => "reject",
        };
        if self.rules == [Rule::Apply] {
            return format!("Always apply in {}", self.place());
        }
        // The words for looking end in examples, which would take in a rule that came after them.
        let mut rules: Vec<&Rule> = self.rules.iter().collect();
        rules.sort_by_key(|rule| **rule == Rule::Looks);
        let covered: Vec<String> = rules.into_iter().map(Rule::to_string).collect();
        format!("Always {verb} {} in {}", covered.join(", "), self.place())
    }

    fn place(&self) -> &'static str {
        match &self.scope {
            Scope::Thread => "this thread",
            Scope::Project(project) if project.is_worktree => "this repository and its worktrees",
            Scope::Project(_) => "this project",
        }
    }
}

/// A thread's or a project's "always" answers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rules {
    pub allowed: BTreeSet<Rule>,
    pub rejected: BTreeSet<Rule>,
}

impl Rules {
    pub fn is_empty(&self) -> bool {
        self.allowed.is_empty() && self.rejected.is_empty()
    }

    pub fn len(&self) -> usize {
        self.allowed.len() + self.rejected.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Always, &Rule)> {
        let allowed = self.allowed.iter().map(|rule| (Always::Allow, rule));
        let rejected = self.rejected.iter().map(|rule| (Always::Reject, rule));
        allowed.chain(rejected)
    }

    /// Both together. What either rejects stays rejected.
    pub fn with(&self, other: &Self) -> Self {
        Self {
            allowed: &self.allowed | &other.allowed,
            rejected: &self.rejected | &other.rejected,
        }
    }

    pub fn verdict(&self, mode: Authority, needs: &Needs) -> Option<Always> {
        if needs
            .rules
            .iter()
            .chain(&needs.instead_of_looks)
            .any(|rule| self.rejects(rule))
        {
            return Some(Always::Reject);
        }
        if needs.is_whole && self.missing(mode, needs).is_empty() {
            return Some(Always::Allow);
        }
        None
    }

    /// What "always" would add. With nothing here, it is not offered.
    pub fn to_offer(&self, mode: Authority, needs: &Needs) -> Vec<Rule> {
        let has_room = self.len() + needs.rules.len() <= limits::RULES;
        if needs.is_whole && has_room {
            self.missing(mode, needs)
        } else {
            Vec::new()
        }
    }

    pub fn add(&mut self, always: Always, rules: &[Rule]) {
        self.answered(always).extend(rules.iter().cloned());
    }

    pub fn remove(&mut self, always: Always, rule: &Rule) {
        self.answered(always).remove(rule);
    }

    /// Whoever has rejected plain writes wants none to a protected file either, unless that has been allowed by name.
    fn rejects(&self, rule: &Rule) -> bool {
        let follows_writes = matches!(rule, Rule::Protected(_)) && !self.allowed.contains(rule);
        self.rejected.contains(rule) || (follows_writes && self.rejected.contains(&Rule::Writes))
    }

    fn answered(&mut self, always: Always) -> &mut BTreeSet<Rule> {
        match always {
            Always::Allow => &mut self.allowed,
            Always::Reject => &mut self.rejected,
        }
    }

    fn missing(&self, mode: Authority, needs: &Needs) -> Vec<Rule> {
        let is_given = |rule: &&Rule| match rule {
            Rule::Writes => mode == Authority::Edits,
            Rule::Looks => !needs.instead_of_looks.is_empty() && needs.instead_of_looks.is_subset(&self.allowed),
            Rule::Command(_) | Rule::Protected(_) | Rule::Tool(_) | Rule::Host(_) | Rule::Apply => false,
        };
        needs
            .rules
            .difference(&self.allowed)
            .filter(|rule| !is_given(rule))
            .cloned()
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_names_a_command_before_the_examples_of_looking() {
        let offer = Offer::new(vec![Rule::Looks, Rule::Command("touch".to_owned())], None);
        let label = offer.label(Always::Allow);
        assert!(
            label.starts_with("Always allow `touch`, commands that only look"),
            "{label}"
        );
    }
}
