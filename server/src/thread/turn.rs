//! One turn, as a state machine without I/O.

use omp_acp_policy::authority::Authority;
use omp_acp_policy::refusal::Refusal;

use super::log::Log;
use crate::agent::{Activity, Finish, RuntimeError, Snapshot, Tokens};

/// How many refused actions the answer names. The rest are counted.
const NAMED: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The runtime may be busy with a command of its own, so idleness says nothing.
    Sent,
    Running,
    /// Found idle once, with no word that the turn has ended.
    Quiet,
    /// The runtime says so. It is over once the runtime is also idle.
    Ended,
}

pub struct Turn {
    phase: Phase,
    finish: Finish,
    tokens: Tokens,
    refused: Vec<(Refusal, String)>,
    /// With `log`, everything that an editor needs in order to join now.
    pub before: Option<Snapshot>,
    pub log: Log,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Done,
    Cut,
    Cancelled,
}

pub struct Outcome {
    pub stop: Stop,
    pub tokens: Tokens,
    pub refused: Vec<Refusal>,
    pub mode: Authority,
    pub model: Option<String>,
}

impl Turn {
    pub fn new(before: Option<Snapshot>) -> Self {
        Self {
            phase: Phase::Sent,
            finish: Finish::Done,
            tokens: Tokens::default(),
            refused: Vec::new(),
            before,
            log: Log::default(),
        }
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn started(&mut self) {
        self.phase = Phase::Running;
    }

    pub fn answered(&mut self, finish: Finish, spent: Tokens) {
        (self.phase, self.finish) = (Phase::Running, finish);
        self.tokens.input += spent.input;
        self.tokens.output += spent.output;
        self.tokens.cache_read += spent.cache_read;
        self.tokens.cache_write += spent.cache_write;
    }

    pub fn ended(&mut self) {
        self.phase = Phase::Ended;
    }

    pub fn refuse(&mut self, refusal: Refusal, action: String) {
        let refused = (refusal, action);
        if !self.refused.contains(&refused) {
            self.refused.push(refused);
        }
    }

    /// Takes in a look at the runtime, and says whether the turn is over.
    pub fn is_over(&mut self, activity: &Activity) -> bool {
        let is_idle = !activity.busy && !activity.background;
        match self.phase {
            Phase::Sent => {}
            Phase::Ended => return !activity.busy,
            Phase::Quiet if is_idle => return true,
            Phase::Running if is_idle => self.phase = Phase::Quiet,
            Phase::Running | Phase::Quiet => self.phase = Phase::Running,
        }
        false
    }

    /// Editors do not show `_meta`, so the answer itself says what policy did not let happen.
    pub fn not_done(&self) -> Option<String> {
        let refused: Vec<_> = self.refused.iter().filter(|(refusal, _)| *refusal != Refusal::Rejected).collect();
        let lines =
            refused.iter().take(NAMED).map(|(refusal, action)| format!("- {}: {refusal}.\n", code_span(action)));
        let more = refused.get(NAMED).map(|_| format!("- And {} more.\n", refused.len() - NAMED));
        refused.first().map(|_| format!("\n\n**Not done**\n{}", lines.chain(more).collect::<String>()))
    }

    pub fn outcome(self, cancelled: bool, mode: Authority, model: Option<String>) -> Result<Outcome, RuntimeError> {
        let stop = match self.finish {
            _ if cancelled => Stop::Cancelled,
            Finish::Failed(error) => return Err(error),
            Finish::Cancelled => Stop::Cancelled,
            Finish::Cut => Stop::Cut,
            Finish::Done => Stop::Done,
        };
        let refused = self.refused.into_iter().map(|(refusal, _)| refusal).collect();
        Ok(Outcome { stop, tokens: self.tokens, refused, mode, model })
    }
}

/// The model chose these words, and they must not become Markdown.
fn code_span(text: &str) -> String {
    let line = text.lines().next().unwrap_or_default();
    let fence = crate::util::fence(line, 1);
    if fence.len() > 1 { format!("{fence} {line} {fence}") } else { format!("`{line}`") }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn look(busy: bool, background: bool) -> Activity {
        Activity { busy, background, choice: Default::default(), title: None, usage: None }
    }

    #[test]
    fn a_turn_that_has_ended_is_over_only_once_the_runtime_is_idle() {
        let mut turn = Turn::new(None);
        turn.ended();
        assert_eq!([turn.is_over(&look(true, false)), turn.is_over(&look(false, true))], [false, true]);
    }

    #[test]
    fn without_an_end_it_takes_two_idle_looks_in_a_row() {
        let mut turn = Turn::new(None);
        assert!(!turn.is_over(&look(false, false)) && !turn.is_over(&look(false, false)));
        turn.started();
        let looks = [look(false, false), look(false, true), look(false, false), look(false, false)];
        assert_eq!(looks.map(|look| turn.is_over(&look)), [false, false, false, true]);
    }
}
