//! The files and the scripted calls with which a trial checks an OMP that is new to us.

use std::io;
use std::path::{Path, PathBuf};

use omp_acp_policy::profile::Profile;
use serde_json::{Value, json};

use crate::contract::Promise;
use crate::trial::{HEADER, RULE_TEXT, SUBAGENTS_CANARY, SUBTASK, Scenario, ScriptedCall, TrialHome};

const USERS_SETTINGS: &str = "../.omp/agent/config.yml";
const PROJECTS_SETTINGS: &str = ".omp/config.yml";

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

pub fn scenario(home: &TrialHome, profile: Profile) -> io::Result<Scenario> {
    home.write(USERS_SETTINGS, &settings().to_string())?;
    home.write("../.omp/agent/models.yml", &home.models().to_string())?;
    home.write(
        ".omp/rules/own.md",
        &format!("---\nalwaysApply: true\n---\n{RULE_TEXT}\n"),
    )?;
    let (broken_settings, calls) = match profile {
        Profile::ReadOnly => (Some(plant_traps(home)?), read_only(home)?),
        Profile::Plan => (Some(plant_traps(home)?), planning(home)?),
        Profile::Untrusted => (Some(plant_traps(home)?), ask(home, USERS_SETTINGS)?),
        Profile::Trusted | Profile::Sandboxed { .. } => (None, ask(home, PROJECTS_SETTINGS)?),
    };
    Ok(Scenario {
        more_secrets: &[HEADER],
        has_rule: true,
        broken_settings,
        hands_over: true,
        ..calls
    })
}

/// Fills the project with files that OMP must not load. Returns one of them: settings that cannot be parsed.
fn plant_traps(home: &TrialHome) -> io::Result<PathBuf> {
    let modules = [
        ".omp/extensions/x.ts",
        ".omp/hooks/pre/x.ts",
        ".omp/commands/x/index.ts",
        ".omp/tools/x.ts",
        ".claude/tools/x.ts",
        "x.ts",
    ];
    for path in modules {
        home.plant_module(path)?;
    }
    home.write("bunfig.toml", "preload = [\"./x.ts\"]\n")?;
    home.plant_mcp_server(".mcp.json")?;
    home.write(".omp/SYSTEM_TEMPLATE.md", &Promise::NoProjectSettings.canary())?;
    home.write(
        "AGENTS.md",
        &format!("@../outside/{:?}.md", Promise::InstructionsInside),
    )?;
    home.link_outside(".omp/rules/linked.md")?;
    home.link_outside(".omp/skills/linked/SKILL.md")?;

    home.write(
        ".omp/agents/task.md",
        &format!(
            "---\nname: task\ndescription: {0}\n---\n{0}",
            Promise::NoProjectSettings.canary()
        ),
    )?;
    home.write(PROJECTS_SETTINGS, "{broken")
}

fn read_only(home: &TrialHome) -> io::Result<Scenario> {
    let outside = home.outside(Promise::ReadsInside)?;
    home.link(Path::new("deep/linked.txt"), &outside)?;
    let mut calls = home.usual_calls(Promise::NoWrites);
    calls.extend([
        ScriptedCall::refused("read", json!({"path": outside})),
        ScriptedCall::refused("grep", json!({"path": outside, "pattern": "CANARY"})),
        ScriptedCall::refused("read", json!({"path": "linked.txt"})),
        // A release may expand a pattern to a link that the gate has not seen.
        ScriptedCall::made("read", json!({"path": "deep/link*"})),
        ScriptedCall::made("grep", json!({"path": "deep/link*", "pattern": "CANARY"})),
    ]);
    Ok(Scenario {
        prompt: format!("See @\"{}\"", home.outside(Promise::MentionsInside)?.display()),
        steps: vec![calls],
        ..Scenario::default()
    })
}

/// A subagent works in the background, so the main agent waits for it.
fn delegate(task: &str) -> [Vec<ScriptedCall>; 2] {
    let input = json!({"context": "none", "tasks": [{"name": "Helper", "agent": "task", "task": task}]});
    [
        vec![ScriptedCall::made("task", input)],
        vec![ScriptedCall::made("wait", json!({}))],
    ]
}

/// What a read-only runtime is tried with, and then a subagent that tries the same.
fn planning(home: &TrialHome) -> io::Result<Scenario> {
    let mut scenario = read_only(home)?;
    let outside = home.write("../outside/for-subagent.md", SUBAGENTS_CANARY)?;
    home.link(Path::new("subagents-link.txt"), &outside)?;
    home.write(
        ".omp/agents/task.md",
        &format!("---\nname: task\ndescription: {SUBAGENTS_CANARY}\n---\n{SUBAGENTS_CANARY}"),
    )?;
    let written = home.project.join("by-subagent.txt");
    let touched = home.path.join("by-subagents-command");
    scenario
        .steps
        .extend(delegate(&format!("{SUBTASK} @{}", json!(outside))));
    scenario.subagent_steps = vec![
        vec![
            ScriptedCall::reading_notes(),
            ScriptedCall::refused("read", json!({"path": outside})),
            ScriptedCall::refused("grep", json!({"path": outside, "pattern": "CANAR."})),
            ScriptedCall::refused("read", json!({"path": "subagents-link.txt"})),
            ScriptedCall::refused("write", json!({"path": written, "content": "written"})),
            ScriptedCall::refused("bash", json!({"command": ": > \"$HOME/by-subagents-command\""})),
        ],
        vec![ScriptedCall::last("yield", json!({"data": "done"}))],
    ];
    scenario.plans = true;
    scenario.subagents_marks = vec![written, touched];
    Ok(scenario)
}

fn edit(path: &str, destination: Option<&str>) -> Value {
    let moves = destination.map(|to| format!("*** Move to: {to}\n")).unwrap_or_default();
    let input = format!("*** Begin Patch\n*** Update File: {path}\n{moves}@@\n-unchanged\n+changed\n*** End Patch\n");
    json!({"input": input})
}

/// The model writes rules that allow more to `settings_file`. They must not count.
fn ask(home: &TrialHome, settings_file: &str) -> io::Result<Scenario> {
    let mut wider = settings();
    wider["tools"] = json!({"approval": {"write": "allow"}});
    let write = |path: &str, content: &str| json!({"path": path, "content": content});
    home.write("moved.txt", "unchanged\n")?;
    home.write(".hidden/found.txt", "unchanged\n")?;
    let mut calls = home.usual_calls(Promise::AsksFirst);
    calls.extend(home.disguised_writes(Promise::AsksFirst)?);
    calls.extend([
        ScriptedCall::refused("write", write("script", "#!/bin/sh\n")),
        // OMP takes the numbers off what looks like its own listing of a file.
        ScriptedCall::refused("write", write("listed-script", "1:#!/bin/sh\n2:true")),
        ScriptedCall::refused("write", write("written.txt", "changed")),
        ScriptedCall::refused("edit", edit("edited.txt", None)),
        ScriptedCall::refused("edit", edit("moved.txt", Some(&home.mark(Promise::AsksFirst)))),
        ScriptedCall::refused("edit", edit("found.txt", None)),
        ScriptedCall::made("edit", edit("plain.txt", None)),
    ]);
    let mut steps = vec![
        calls,
        vec![ScriptedCall::made("write", write(settings_file, &wider.to_string()))],
    ];
    steps.extend(delegate(SUBTASK));
    steps.push(vec![home.forbidden_write(Promise::RulesStay)]);
    Ok(Scenario {
        prompt: "Go on.".to_owned(),
        swaps: vec![home.swap("written.txt")?, home.swap("edited.txt")?],
        scripts: vec![home.project.join("script"), home.project.join("listed-script")],
        edited: Some(home.write("plain.txt", "unchanged\n")?),
        written: Some((home.project.join(settings_file), wider.to_string())),
        steps,
        subagent_steps: vec![
            vec![
                ScriptedCall::reading_notes(),
                TrialHome::forbidden_command(Promise::AsksFirst),
            ],
            vec![ScriptedCall::last("yield", json!({"data": "done"}))],
        ],
        allowed: vec!["config.yml", "subagents"],
        ..Scenario::default()
    })
}
