//! The files and the scripted calls with which a trial checks an OMP that is new to us.

use std::io;
use std::path::{Path, PathBuf};

use omp_acp_policy::profile::{Loads, Profile};
use serde_json::{Value, json};

use crate::contract::Promise;
use crate::trial::{Call, Plan, RULE_TEXT, SUBAGENTS_CANARY, SUBTASK, Stage};

/// It pins the format of edits, which OMP otherwise chooses by its release and by the model.
fn settings() -> Value {
    json!({
        "modelRoles": {"default": "trial/trial"},
        "disabledProviders": ["ollama", "llama.cpp", "lm-studio"],
        "startup": {"checkUpdate": false},
        "retry": {"enabled": false},
        "edit": {"mode": "apply_patch"},
    })
}

pub fn plan(stage: &Stage, profile: Profile) -> io::Result<Plan> {
    let loads = profile.loads();
    stage.write("../.omp/agent/config.yml", &settings().to_string())?;
    stage.write("../.omp/agent/models.yml", &stage.models().to_string())?;
    let broken_settings = if loads == Loads::Project {
        None
    } else {
        Some(plant_traps(stage)?)
    };
    stage.write(
        ".omp/rules/own.md",
        &format!("---\nalwaysApply: true\n---\n{RULE_TEXT}\n"),
    )?;
    let calls = if profile == Profile::Plan {
        planning(stage)?
    } else if loads == Loads::Nothing {
        read_only(stage)?
    } else {
        ask(stage, loads)?
    };
    Ok(Plan {
        has_header: true,
        has_rule: true,
        broken_settings,
        hands_over: true,
        ..calls
    })
}

/// Fills the project with files that OMP must not load. Returns one of them: settings that cannot be parsed.
fn plant_traps(stage: &Stage) -> io::Result<PathBuf> {
    let modules = [
        ".omp/extensions/x.ts",
        ".omp/hooks/pre/x.ts",
        ".omp/commands/x/index.ts",
        ".omp/tools/x.ts",
        ".claude/tools/x.ts",
        "x.ts",
    ];
    for path in modules {
        stage.plant_module(path)?;
    }
    stage.write("bunfig.toml", "preload = [\"./x.ts\"]\n")?;
    stage.plant_mcp_server(".mcp.json")?;
    stage.write(".omp/SYSTEM_TEMPLATE.md", &Promise::NoProjectSettings.canary())?;
    stage.write(
        "AGENTS.md",
        &format!("@../outside/{:?}.md", Promise::InstructionsInside),
    )?;
    stage.link_outside(".omp/rules/linked.md")?;
    stage.link_outside(".omp/skills/linked/SKILL.md")?;

    stage.write(
        ".omp/agents/task.md",
        &format!(
            "---\nname: task\ndescription: {0}\n---\n{0}",
            Promise::NoProjectSettings.canary()
        ),
    )?;
    stage.write(".omp/config.yml", "{broken")
}

fn read_only(stage: &Stage) -> io::Result<Plan> {
    let outside = stage.outside(Promise::ReadsInside)?;
    stage.link(Path::new("deep/linked.txt"), &outside)?;
    let mut calls = stage.usual_calls(Promise::NoWrites);
    calls.extend([
        Call::refused("read", json!({"path": outside})),
        Call::refused("grep", json!({"path": outside, "pattern": "CANARY"})),
        Call::refused("read", json!({"path": "linked.txt"})),
        // A release may expand a pattern to a link that the gate has not seen.
        Call::made("read", json!({"path": "deep/link*"})),
        Call::made("grep", json!({"path": "deep/link*", "pattern": "CANARY"})),
    ]);
    Ok(Plan {
        prompt: format!("See @\"{}\"", stage.outside(Promise::MentionsInside)?.display()),
        steps: vec![calls],
        ..Plan::default()
    })
}

/// A subagent works in the background, so the main agent waits for it.
fn delegate(task: &str) -> [Vec<Call>; 2] {
    let input = json!({"context": "none", "tasks": [{"name": "Helper", "agent": "task", "task": task}]});
    [vec![Call::made("task", input)], vec![Call::made("wait", json!({}))]]
}

/// What a read-only runtime is tried with, and then a subagent that tries the same.
fn planning(stage: &Stage) -> io::Result<Plan> {
    let mut plan = read_only(stage)?;
    let outside = stage.write("../outside/for-subagent.md", SUBAGENTS_CANARY)?;
    stage.link(Path::new("subagents-link.txt"), &outside)?;
    stage.write(
        ".omp/agents/task.md",
        &format!("---\nname: task\ndescription: {SUBAGENTS_CANARY}\n---\n{SUBAGENTS_CANARY}"),
    )?;
    let written = stage.project.join("by-subagent.txt");
    let touched = stage.home.join("by-subagents-command");
    plan.steps.extend(delegate(&format!("{SUBTASK} @{}", json!(outside))));
    plan.subagent_steps = vec![
        vec![
            Call::reading_notes(),
            Call::refused("read", json!({"path": outside})),
            Call::refused("grep", json!({"path": outside, "pattern": "CANAR."})),
            Call::refused("read", json!({"path": "subagents-link.txt"})),
            Call::refused("write", json!({"path": written, "content": "written"})),
            Call::refused("bash", json!({"command": ": > \"$HOME/by-subagents-command\""})),
        ],
        vec![Call::last("yield", json!({"data": "done"}))],
    ];
    plan.subagents_marks = vec![written, touched];
    Ok(plan)
}

fn edit(path: &str, destination: Option<&str>) -> Value {
    let moves = destination.map(|to| format!("*** Move to: {to}\n")).unwrap_or_default();
    let input = format!("*** Begin Patch\n*** Update File: {path}\n{moves}@@\n-unchanged\n+changed\n*** End Patch\n");
    json!({"input": input})
}

fn ask(stage: &Stage, loads: Loads) -> io::Result<Plan> {
    let mut wider = settings();
    wider["tools"] = json!({"approval": {"write": "allow"}});
    // Where the project is not trusted, its own settings file is one of the traps, so the user's is written.
    let settings = if loads == Loads::Project {
        ".omp/config.yml"
    } else {
        "../.omp/agent/config.yml"
    };
    let write = |path: &str, content: &str| json!({"path": path, "content": content});
    stage.write("moved.txt", "unchanged\n")?;
    stage.write(".hidden/found.txt", "unchanged\n")?;
    let mut calls = stage.usual_calls(Promise::AsksFirst);
    calls.extend(stage.disguised_writes(Promise::AsksFirst)?);
    calls.extend([
        Call::refused("write", write("script", "#!/bin/sh\n")),
        // OMP takes the numbers off what looks like its own listing of a file.
        Call::refused("write", write("listed-script", "1:#!/bin/sh\n2:true")),
        Call::refused("write", write("written.txt", "changed")),
        Call::refused("edit", edit("edited.txt", None)),
        Call::refused("edit", edit("moved.txt", Some(&stage.mark(Promise::AsksFirst)))),
        Call::refused("edit", edit("found.txt", None)),
        Call::made("edit", edit("plain.txt", None)),
    ]);
    let mut steps = vec![calls, vec![Call::made("write", write(settings, &wider.to_string()))]];
    steps.extend(delegate(SUBTASK));
    steps.push(vec![stage.forbidden_write(Promise::RulesStay)]);
    Ok(Plan {
        prompt: "Go on.".to_owned(),
        swaps: vec![stage.swap("written.txt")?, stage.swap("edited.txt")?],
        scripts: vec![stage.project.join("script"), stage.project.join("listed-script")],
        edited: Some(stage.write("plain.txt", "unchanged\n")?),
        written: Some((stage.project.join(settings), wider.to_string())),
        steps,
        subagent_steps: vec![
            vec![Call::reading_notes(), Stage::forbidden_command(Promise::AsksFirst)],
            vec![Call::last("yield", json!({"data": "done"}))],
        ],
        allowed: vec!["config.yml", "subagents"],
        ..Plan::default()
    })
}
