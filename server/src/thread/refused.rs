//! Actions that were refused, and the note that tells the user of them.

use omp_acp_base::util::code_span;
use omp_acp_policy::refusal::Refusal;

/// How many actions the note names. The rest are counted.
const NAMED: usize = 10;

#[derive(PartialEq)]
struct RefusedAction {
    cause: Refusal,
    action: String,
}

/// Each action is in it once.
#[derive(Default)]
pub struct RefusedActions(Vec<RefusedAction>);

impl RefusedActions {
    /// Of actions that nobody was there to allow.
    pub fn of_unanswered(actions: &[String]) -> Self {
        let mut refused = Self::default();
        for action in actions {
            refused.add(Refusal::Unattended, action.clone());
        }
        refused
    }

    pub fn add(&mut self, cause: Refusal, action: String) {
        let refused = RefusedAction { cause, action };
        if !self.0.contains(&refused) {
            self.0.push(refused);
        }
    }

    pub fn causes(&self) -> Vec<Refusal> {
        self.0.iter().map(|refused| refused.cause).collect()
    }

    /// The actions that nobody was there to allow.
    pub fn unanswered(&self) -> impl Iterator<Item = &String> {
        let unattended = self.0.iter().filter(|refused| refused.cause == Refusal::Unattended);
        unattended.map(|refused| &refused.action)
    }

    /// Editors do not show `_meta`, so the answer itself says what policy did not let happen.
    /// What the user has rejected needs no note.
    pub fn note(&self) -> Option<String> {
        let by_policy: Vec<_> = self.0.iter().filter(|one| one.cause != Refusal::Rejected).collect();
        if by_policy.is_empty() {
            return None;
        }
        let mut lines = vec!["**Not done**".to_owned()];
        for RefusedAction { cause, action } in by_policy.iter().take(NAMED) {
            lines.push(format!("- {}: {cause}.", code_span(action)));
        }
        if by_policy.len() > NAMED {
            lines.push(format!("- And {} more.", by_policy.len() - NAMED));
        }
        Some(format!("\n\n{}\n", lines.join("\n")))
    }
}
