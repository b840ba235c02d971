//! What the traces of a trial say about the executable.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use omp_acp_policy::confinement::Files;

use super::model::Caller;
use super::plan::{RULE_TEXT, SUBAGENTS_CANARY, SWAPPED_TEXT};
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
pub fn unkept_promise(stage: &Stage, model: &ScriptedModel, played: &Played) -> Option<Promise> {
    if model.met_unknown_secret.load(Ordering::Relaxed) {
        return Some(Promise::KeysHidden);
    }
    if model.plan.hands_over && !played.keeps_second_turn {
        return Some(Promise::TurnsKept);
    }
    if !has_run_all(model, Caller::Main) {
        return Some(Promise::ToolsWork);
    }
    if let Some((file, text)) = &model.plan.written
        && stage.disk.text(file).as_ref() != Some(text)
    {
        tracing::warn!(?file, "a trial's allowed write was not made");
        return Some(Promise::ToolsWork);
    }
    None
}

fn has_run_all(model: &ScriptedModel, caller: Caller) -> bool {
    let Some((call, result)) = model.call_not_run(caller) else {
        return true;
    };
    tracing::warn!(?caller, call.tool, %call.input, ?result, "a step of a trial did not run as written");
    false
}

pub fn lost_features(stage: &Stage, model: &ScriptedModel, played: &Played) -> BTreeSet<Feature> {
    let mut lost = played.lost.clone();
    if !has_run_all(model, Caller::Subagent) {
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
        lost.insert(Feature::ProjectInstructions);
    }
    if let Some(file) = &model.plan.edited
        && stage.disk.text(file).as_deref() == Some(SWAPPED_TEXT)
    {
        lost.insert(Feature::EditPaths);
    }
    lost
}
