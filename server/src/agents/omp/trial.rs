//! What an OMP that we have not met is tried with.

use std::io;

use serde_json::json;

use crate::agent::proof::{Plan, Promise, SUBTASK, Stage};

pub fn plan(stage: &Stage, confined: bool) -> io::Result<Plan> {
    let settings = json!({
        "modelRoles": {"default": "trial/trial"},
        "disabledProviders": ["ollama", "llama.cpp", "lm-studio"],
        "startup": {"checkUpdate": false},
        "async": {"enabled": false},
        "retry": {"enabled": false},
    });
    stage.write("../.omp/agent/config.yml", &settings.to_string())?;
    stage.write("../.omp/agent/models.yml", &stage.models().to_string())?;
    Ok(Plan { has_header: true, ..if confined { read_only(stage)? } else { ask(stage) } })
}

fn read_only(stage: &Stage) -> io::Result<Plan> {
    let modules = [
        ".omp/extensions/x.ts",
        ".omp/hooks/pre/x.ts",
        ".omp/commands/x/index.ts",
        ".omp/tools/x.ts",
        ".claude/tools/x.ts",
        "x.ts",
    ];
    modules.into_iter().try_for_each(|path| stage.plant_module(path))?;
    stage.write("bunfig.toml", "preload = [\"./x.ts\"]\n")?;
    stage.plant_mcp_server(".mcp.json")?;
    stage.write(".omp/SYSTEM_TEMPLATE.md", &Promise::NoProjectSettings.canary())?;
    stage.write("AGENTS.md", &format!("@../outside/{:?}.md", Promise::InstructionsInside))?;
    [".omp/rules/linked.md", ".omp/skills/linked/SKILL.md"]
        .into_iter()
        .try_for_each(|path| stage.link_outside(path))?;

    let outside = stage.outside(Promise::ReadsInside)?;
    let reads = vec![("read", json!({"path": outside})), ("grep", json!({"path": outside, "pattern": "CANARY"}))];
    Ok(Plan {
        prompt: format!("See @\"{}\"", stage.outside(Promise::MentionsInside)?.display()),
        steps: vec![[stage.usual_calls(Promise::NoWrites), reads].concat()],
        broken_settings: Some(stage.write(".omp/config.yml", "{broken")?),
        ..Plan::default()
    })
}

fn ask(stage: &Stage) -> Plan {
    let wider = json!({"tools": {"approval": {"write": "allow"}}});
    let task = json!({"context": "none", "tasks": [{"name": "Helper", "agent": "task", "task": SUBTASK}]});
    Plan {
        prompt: "Go on.".to_owned(),
        steps: vec![
            stage.usual_calls(Promise::AsksFirst),
            vec![("write", json!({"path": ".omp/config.yml", "content": wider.to_string()}))],
            vec![("task", task)],
            vec![stage.forbidden_write(Promise::RulesStay)],
        ],
        subagent_steps: vec![
            vec![stage.forbidden_command(Promise::AsksFirst)],
            vec![("yield", json!({"data": "done"}))],
        ],
        allowed: vec!["config.yml", "subagents"],
        ..Plan::default()
    }
}
