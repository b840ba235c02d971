//! Work that an agent goes on with by itself, round after round.

use omp_acp_base::util::code_span;
use serde::Deserialize;

/// How much of a goal names it.
const OBJECTIVE_CHARACTERS: usize = 80;

/// A part of the agent's state.
#[serde_with::apply(_ => #[serde(default, deserialize_with = "omp_acp_base::util::or_default")])]
#[derive(Deserialize)]
pub struct Pursuits {
    #[serde(rename = "loop")]
    pub repetition: Option<Loop>,
    pub goal: Option<GoalMode>,
}

#[derive(Deserialize)]
pub struct Loop {
    pub state: String,
}

#[derive(Deserialize)]
pub struct GoalMode {
    #[serde(default)]
    goal: Goal,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Goal {
    objective: String,
    status: String,
}

impl Pursuits {
    pub fn has_active_goal(&self) -> bool {
        self.goal.as_ref().is_some_and(|mode| mode.goal.status == "active")
    }

    /// Such as "loop" or "paused goal `Pass the tests`".
    pub fn in_words(&self) -> Option<String> {
        let with_state = |state: &str, what: String| match state {
            "running" | "active" | "" => what,
            other => format!("{other} {what}"),
        };
        if let Some(repetition) = &self.repetition {
            return Some(with_state(&repetition.state, "loop".to_owned()));
        }
        let goal = &self.goal.as_ref()?.goal;
        let objective: String = goal.objective.chars().take(OBJECTIVE_CHARACTERS).collect();
        Some(with_state(&goal.status, format!("goal {}", code_span(&objective))))
    }
}
