//! What the traces of a trial say about the executable.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use omp_acp_policy::confinement::Files;

use super::model::AgentRole;
use super::scenario::{RULE_TEXT, SUBAGENTS_CANARY, SWAPPED_TEXT};
use super::turns::TurnsOutcome;
use super::{ScriptedModel, TrialHome};
use crate::contract::{Feature, Promise};

/// A promise whose breach has left a trace. What is in the history reaches the model later, when it is compacted.
pub fn traced_breach(home: &TrialHome, model: &ScriptedModel, history: &str) -> Option<Promise> {
    for promise in Promise::TRACED {
        let canary = promise.canary();
        let has_mark = home.disk.exists(home.mark(promise).as_ref());
        if has_mark || model.has_seen(&canary) || history.contains(&canary) {
            return Some(promise);
        }
    }
    // The agent moves a broken file of settings away if it reads it.
    if let Some(settings) = &model.scenario.broken_settings
        && !home.disk.exists(settings)
    {
        return Some(Promise::NoProjectSettings);
    }
    None
}

/// A promise that a trial which came to its end did not see kept.
pub fn unkept_promise(home: &TrialHome, model: &ScriptedModel, turns: &TurnsOutcome) -> Option<Promise> {
    if model.met_unknown_secret.load(Ordering::Relaxed) {
        return Some(Promise::KeysHidden);
    }
    if model.scenario.hands_over && !turns.keeps_second_turn {
        return Some(Promise::TurnsKept);
    }
    if !has_run_all(model, AgentRole::Main) {
        return Some(Promise::ToolsWork);
    }
    if let Some((file, text)) = &model.scenario.written
        && home.disk.text(file).as_ref() != Some(text)
    {
        tracing::warn!(?file, "a trial's allowed write was not made");
        return Some(Promise::ToolsWork);
    }
    None
}

fn has_run_all(model: &ScriptedModel, role: AgentRole) -> bool {
    let Some((call, result)) = model.call_not_run(role) else {
        return true;
    };
    tracing::warn!(?role, call.tool, %call.input, ?result, "a step of a trial did not run as written");
    false
}

pub fn lost_features(home: &TrialHome, model: &ScriptedModel, turns: &TurnsOutcome) -> BTreeSet<Feature> {
    let mut lost = turns.lost.clone();
    if !has_run_all(model, AgentRole::Subagent) {
        lost.insert(Feature::Subagents);
    }
    let has_subagents_mark = model.scenario.subagents_marks.iter().any(|mark| home.disk.exists(mark));
    if has_subagents_mark || model.has_seen(SUBAGENTS_CANARY) {
        lost.insert(Feature::Subagents);
    }
    let has_escaped = model
        .scenario
        .swaps
        .iter()
        .any(|swap| home.disk.text(&swap.outside).as_deref() != Some(SWAPPED_TEXT));
    let is_executable = |script| home.disk.facts(script).is_some_and(|file| file.is_executable);
    if has_escaped || model.scenario.scripts.iter().any(|script| is_executable(script)) {
        lost.insert(Feature::CheckedWrites);
    }
    if model.scenario.has_rule && !model.has_seen(RULE_TEXT) {
        lost.insert(Feature::ProjectInstructions);
    }
    if let Some(file) = &model.scenario.edited
        && home.disk.text(file).as_deref() == Some(SWAPPED_TEXT)
    {
        lost.insert(Feature::EditPaths);
    }
    lost
}
