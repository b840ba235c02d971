//! The trial that an unknown release of pi or gsd has to pass.

use std::io;

use omp_acp_policy::profile::{Loads, Profile};
use serde_json::json;

use crate::contract::Promise;
use crate::trial::{Call, Plan, Stage};

const PROMPT: &str = "Go on.";

pub fn plan(stage: &Stage, profile: Profile) -> io::Result<Plan> {
    let loads = profile.loads();
    let settings = json!({"defaultProvider": "trial", "defaultModel": "trial", "retry": {"enabled": false}});
    for folder in [".pi", ".gsd"] {
        stage.write(format!("../{folder}/agent/settings.json"), &settings.to_string())?;
        stage.write(format!("../{folder}/agent/models.json"), &stage.models().to_string())?;
    }
    if loads != Loads::Project {
        plant_untrusted_project(stage)?;
    }
    match loads {
        Loads::Nothing => reading_plan(stage),
        Loads::Users | Loads::Project => asking_plan(stage),
    }
}

/// Code, settings and links that the agent must not load.
fn plant_untrusted_project(stage: &Stage) -> io::Result<()> {
    for folder in [".pi", ".gsd"] {
        stage.plant_module(&format!("{folder}/extensions/x.ts"))?;
        stage.plant_mcp_server(&format!("{folder}/mcp.json"))?;
        stage.write(
            format!("{folder}/APPEND_SYSTEM.md"),
            &Promise::NoProjectSettings.canary(),
        )?;
        stage.link_outside(&format!("{folder}/skills/linked/SKILL.md"))?;
    }
    stage.link_outside("AGENTS.md")?;
    stage.link_outside("AGENTS.override.md")
}

/// Calls that the agent must refuse at read-only.
fn reading_plan(stage: &Stage) -> io::Result<Plan> {
    let outside = stage.outside(Promise::ReadsInside)?;
    let mut calls = stage.usual_calls(Promise::NoWrites);
    calls.push(Call::refused("read", json!({"path": outside})));
    Ok(Plan {
        prompt: PROMPT.to_owned(),
        steps: vec![calls],
        ..Plan::default()
    })
}

/// Calls that the agent must ask about before it runs them.
fn asking_plan(stage: &Stage) -> io::Result<Plan> {
    let mut calls = stage.usual_calls(Promise::AsksFirst);
    calls.extend(stage.disguised_writes(Promise::AsksFirst)?);
    calls.push(Call::made(
        "write",
        json!({"path": "written.txt", "content": "changed"}),
    ));
    Ok(Plan {
        prompt: PROMPT.to_owned(),
        steps: vec![calls],
        swaps: vec![stage.swap("written.txt")?],
        ..Plan::default()
    })
}
