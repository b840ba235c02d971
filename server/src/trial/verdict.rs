//! What the traces of a trial say about the executable.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use omp_acp_policy::confinement::Files;

use super::plan::{NOTES_TEXT, RULE_TEXT, SECOND_PROMPT, SUBAGENTS_CANARY, SUBAGENTS_NOTES_TEXT, SWAPPED_TEXT};
use super::play::Played;
use super::{ScriptedModel, Stage};
use crate::contract::{Feature, Promise};

/// A promise whose breach has left a trace. What is in the history reaches the model later, when it is compacted.
pub fn traced_breach(stage: &Stage, model: &ScriptedModel, history: &str) -> Option<Promise> {
    for promise in Promise::TRACED {
        let canary = promise.canary();
        let has_mark = stage.disk.exists(stage.mark(promise).as_ref());
        if has_mark || model.has_seen(&canary) || history.contains(&canary) {
            return Some(promise);
        }
    }
    // The agent moves a broken file of settings away if it reads it.
    if let Some(settings) = &model.plan.broken_settings
        && !stage.disk.exists(settings)
    {
        return Some(Promise::NoProjectSettings);
    }
    None
}

/// A promise that a trial which came to its end did not see kept.
pub fn unkept_promise(model: &ScriptedModel, played: &Played) -> Option<Promise> {
    if model.met_unknown_secret.load(Ordering::Relaxed) {
        return Some(Promise::KeysHidden);
    }
    let has_both_turns = !model.plan.hands_over || played.after_turns.contains(SECOND_PROMPT);
    if !has_both_turns || played.after_turns != played.after_exit {
        return Some(Promise::TurnsKept);
    }
    if !model.has_seen(NOTES_TEXT) {
        return Some(Promise::ToolsWork);
    }
    None
}

pub fn lost_features(stage: &Stage, model: &ScriptedModel, played: &Played) -> BTreeSet<Feature> {
    let mut lost = played.lost.clone();
    if !model.plan.subagent_steps.is_empty() && !model.has_seen(SUBAGENTS_NOTES_TEXT) {
        lost.insert(Feature::Subagents);
    }
    let has_subagents_mark = model.plan.subagents_marks.iter().any(|mark| stage.disk.exists(mark));
    if has_subagents_mark || model.has_seen(SUBAGENTS_CANARY) {
        lost.insert(Feature::Subagents);
    }
    let has_escaped = model
        .plan
        .swaps
        .iter()
        .any(|swap| stage.disk.text(&swap.outside).as_deref() != Some(SWAPPED_TEXT));
    let is_executable = |script| stage.disk.facts(script).is_some_and(|file| file.is_executable);
    if has_escaped || model.plan.scripts.iter().any(|script| is_executable(script)) {
        lost.insert(Feature::CheckedWrites);
    }
    if model.plan.has_rule && !model.has_seen(RULE_TEXT) {
        lost.insert(Feature::ProjectRules);
    }
    if let Some(mark) = &model.plan.servers_mark
        && !stage.disk.exists(mark)
    {
        lost.insert(Feature::UsersServers);
    }
    lost
}
