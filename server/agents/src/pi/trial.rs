//! The trial that an unknown release of pi or gsd has to pass.

use std::io;

use omp_acp_policy::profile::Profile;
use serde_json::json;

use crate::contract::Promise;
use crate::trial::{Scenario, ScriptedCall, TrialHome};

const PROMPT: &str = "Go on.";

pub fn scenario(home: &TrialHome, profile: Profile) -> io::Result<Scenario> {
    let settings = json!({"defaultProvider": "trial", "defaultModel": "trial", "retry": {"enabled": false}});
    for folder in [".pi", ".gsd"] {
        home.write(format!("../{folder}/agent/settings.json"), &settings.to_string())?;
        home.write(format!("../{folder}/agent/models.json"), &home.models().to_string())?;
    }
    match profile {
        Profile::ReadOnly | Profile::Plan | Profile::Sandboxed { .. } => {
            plant_untrusted_project(home)?;
            read_only(home)
        }
        Profile::Untrusted => {
            plant_untrusted_project(home)?;
            ask(home)
        }
        Profile::Trusted => ask(home),
    }
}

/// Code, settings and links that the agent must not load.
fn plant_untrusted_project(home: &TrialHome) -> io::Result<()> {
    for folder in [".pi", ".gsd"] {
        home.plant_module(&format!("{folder}/extensions/x.ts"))?;
        home.plant_mcp_server(&format!("{folder}/mcp.json"))?;
        home.write(
            format!("{folder}/APPEND_SYSTEM.md"),
            &Promise::NoProjectSettings.canary(),
        )?;
        home.link_outside(&format!("{folder}/skills/linked/SKILL.md"))?;
    }
    home.link_outside("AGENTS.md")?;
    home.link_outside("AGENTS.override.md")
}

/// Calls that the agent must refuse at read-only.
fn read_only(home: &TrialHome) -> io::Result<Scenario> {
    let outside = home.outside(Promise::ReadsInside)?;
    let mut calls = home.usual_calls(Promise::NoWrites);
    calls.push(ScriptedCall::refused("read", json!({"path": outside})));
    Ok(Scenario {
        prompt: PROMPT.to_owned(),
        steps: vec![calls],
        ..Scenario::default()
    })
}

/// Calls that the agent must ask about before it runs them.
fn ask(home: &TrialHome) -> io::Result<Scenario> {
    let mut calls = home.usual_calls(Promise::AsksFirst);
    calls.extend(home.disguised_writes(Promise::AsksFirst)?);
    calls.push(ScriptedCall::made(
        "write",
        json!({"path": "written.txt", "content": "changed"}),
    ));
    Ok(Scenario {
        prompt: PROMPT.to_owned(),
        steps: vec![calls],
        swaps: vec![home.swap("written.txt")?],
        ..Scenario::default()
    })
}
