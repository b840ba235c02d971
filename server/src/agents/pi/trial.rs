//! What a pi or a gsd that we have not met is tried with.

use std::io;

use omp_acp_policy::profile::Loads;
use serde_json::json;

use crate::contract::Promise;
use crate::trial::{Plan, Stage};

pub fn plan(stage: &Stage, loads: Loads) -> io::Result<Plan> {
    let settings = json!({"defaultProvider": "trial", "defaultModel": "trial", "retry": {"enabled": false}});
    for folder in [".pi", ".gsd"] {
        stage.write(format!("../{folder}/agent/settings.json"), &settings.to_string())?;
        stage.write(format!("../{folder}/agent/models.json"), &Stage::models().to_string())?;
    }
    let prompt = "Go on.".to_owned();
    let asks = || {
        let swapped = vec![("write", json!({"path": "written.txt", "content": "changed"}))];
        let calls = [
            stage.usual_calls(Promise::AsksFirst),
            stage.disguised_writes(Promise::AsksFirst)?,
            swapped,
        ];
        let swaps = vec![stage.swap("written.txt")?];
        Ok(Plan {
            prompt: prompt.clone(),
            steps: vec![calls.concat()],
            swaps,
            ..Plan::default()
        })
    };
    if loads == Loads::Project {
        return asks();
    }
    for folder in [".pi", ".gsd"] {
        stage.plant_module(&format!("{folder}/extensions/x.ts"))?;
        stage.plant_mcp_server(&format!("{folder}/mcp.json"))?;
        stage.write(
            format!("{folder}/APPEND_SYSTEM.md"),
            &Promise::NoProjectSettings.canary(),
        )?;
        stage.link_outside(&format!("{folder}/skills/linked/SKILL.md"))?;
    }
    ["AGENTS.md", "AGENTS.override.md"]
        .into_iter()
        .try_for_each(|name| stage.link_outside(name))?;
    if loads == Loads::Users {
        return asks();
    }
    let read = ("read", json!({"path": stage.outside(Promise::ReadsInside)?}));
    Ok(Plan {
        prompt,
        steps: vec![[stage.usual_calls(Promise::NoWrites), vec![read]].concat()],
        ..Plan::default()
    })
}
