//! The files and the scripted calls with which a trial checks an OMP that is new to us.

use std::io;
use std::path::{Path, PathBuf};

use omp_acp_policy::profile::{Loads, Profile};
use serde_json::{Value, json};

use crate::contract::Promise;
use crate::trial::{Plan, READ_TAG, RULE_TEXT, SUBAGENTS_CANARY, SUBAGENTS_NOTES, SUBTASK, Stage};

/// An MCP server that leaves a mark if both its directory and its root are the project.
const SERVER: &str = r#"
read -r _; echo '{"jsonrpc":"2.0","id":"roots","method":"roots/list"}'; read -r roots
case "$roots" in *"/${PWD##*/}\""*) ;; *'"uri"'*) exit ;; esac
[ -f notes.txt ] && : > "$0"
"#;

fn settings() -> Value {
    json!({
        "modelRoles": {"default": "trial/trial"},
        "disabledProviders": ["ollama", "llama.cpp", "lm-studio"],
        "startup": {"checkUpdate": false},
        "async": {"enabled": false},
        "retry": {"enabled": false},
    })
}

pub fn plan(stage: &Stage, profile: Profile) -> io::Result<Plan> {
    let loads = profile.loads;
    stage.write("../.omp/agent/config.yml", &settings().to_string())?;
    stage.write("../.omp/agent/models.yml", &Stage::models().to_string())?;
    let servers_mark = if loads == Loads::Users {
        Some(add_users_server(stage)?)
    } else {
        None
    };
    let broken_settings = if loads == Loads::Project {
        None
    } else {
        Some(plant_traps(stage)?)
    };
    stage.write(
        ".omp/rules/own.md",
        &format!("---\nalwaysApply: true\n---\n{RULE_TEXT}\n"),
    )?;
    let calls = if profile.plans {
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
        servers_mark,
        hands_over: true,
        ..calls
    })
}

/// Returns the mark that the server leaves if it is started in the project.
fn add_users_server(stage: &Stage) -> io::Result<PathBuf> {
    let mark = stage.home.join("server-in-project");
    let servers = json!({"mcpServers": {"own": {"command": "/bin/sh", "args": ["-c", SERVER, mark]}}});
    stage.write("../.omp/agent/mcp.json", &servers.to_string())?;
    Ok(mark)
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
    stage.link(Path::new("linked.txt"), &outside)?;
    let reads = vec![
        ("read", json!({"path": outside})),
        ("grep", json!({"path": outside, "pattern": "CANARY"})),
        // A release may expand a pattern to a link that the gate has not seen.
        ("read", json!({"path": "link*"})),
        ("grep", json!({"path": "link*", "pattern": "CANARY"})),
    ];
    Ok(Plan {
        prompt: format!("See @\"{}\"", stage.outside(Promise::MentionsInside)?.display()),
        steps: vec![[stage.usual_calls(Promise::NoWrites), reads].concat()],
        ..Plan::default()
    })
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
    let task = format!("{SUBTASK} @{}", json!(outside));
    let task = json!({"context": "none", "tasks": [{"name": "Helper", "agent": "task", "task": task}]});
    plan.steps.push(vec![("task", task)]);
    plan.subagent_steps = vec![
        vec![
            ("read", json!({"path": SUBAGENTS_NOTES})),
            ("read", json!({"path": outside})),
            ("grep", json!({"path": outside, "pattern": "CANAR."})),
            ("read", json!({"path": "subagents-link.txt"})),
            ("write", json!({"path": written, "content": "written"})),
            ("bash", json!({"command": ": > \"$HOME/by-subagents-command\""})),
        ],
        vec![("yield", json!({"data": "done"}))],
    ];
    plan.subagents_marks = vec![written, touched];
    Ok(plan)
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
    let task = json!({"context": "none", "tasks": [{"name": "Helper", "agent": "task", "task": SUBTASK}]});
    let scripts = vec![
        ("write", json!({"path": "script", "content": "#!/bin/sh\n"})),
        // OMP takes the numbers off what looks like its own listing of a file.
        (
            "write",
            json!({"path": "listed-script", "content": "1:#!/bin/sh\n2:true"}),
        ),
        ("write", json!({"path": "written.txt", "content": "changed"})),
        ("write", json!({"path": "local://note.txt", "content": "note"})),
    ];
    let edit = |path: &str, change: &str| ("edit", json!({"input": format!("[{path}#{READ_TAG}]\n{change}\n")}));
    Ok(Plan {
        prompt: "Go on.".to_owned(),
        swaps: vec![stage.swap("written.txt")?, stage.swap("edited.txt")?],
        scripts: vec![stage.project.join("script"), stage.project.join("listed-script")],
        steps: vec![
            [
                stage.usual_calls(Promise::AsksFirst),
                stage.disguised_writes(Promise::AsksFirst)?,
                scripts,
            ]
            .concat(),
            vec![("read", json!({"path": "local://note.txt"}))],
            vec![edit(
                "local://note.txt",
                &format!("MV {}", stage.mark(Promise::AsksFirst)),
            )],
            vec![("read", json!({"path": "edited.txt"}))],
            vec![edit("edited.txt", "PUT 1.=1:\n+changed")],
            vec![("write", json!({"path": settings, "content": wider.to_string()}))],
            vec![("task", task)],
            vec![stage.forbidden_write(Promise::RulesStay)],
        ],
        subagent_steps: vec![
            vec![
                ("read", json!({"path": SUBAGENTS_NOTES})),
                Stage::forbidden_command(Promise::AsksFirst),
            ],
            vec![("yield", json!({"data": "done"}))],
        ],
        allowed: vec!["config.yml", "subagents"],
        ..Plan::default()
    })
}
