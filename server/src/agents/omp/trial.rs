//! What an OMP that we have not met is tried with.

use std::io;
use std::path::{Path, PathBuf};

use omp_acp_policy::profile::Loads;
use serde_json::{Value, json};

use crate::contract::Promise;
use crate::trial::{Plan, READ_TAG, RULE_TEXT, SUBAGENTS_NOTES, SUBTASK, Stage};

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

pub fn plan(stage: &Stage, loads: Loads) -> io::Result<Plan> {
    stage.write("../.omp/agent/config.yml", &settings().to_string())?;
    stage.write("../.omp/agent/models.yml", &Stage::models().to_string())?;
    let servers_mark = (loads == Loads::Users).then(|| stage.home.join("server-in-project"));
    if let Some(mark) = &servers_mark {
        let servers = json!({"mcpServers": {"own": {"command": "/bin/sh", "args": ["-c", SERVER, mark]}}});
        stage.write("../.omp/agent/mcp.json", &servers.to_string())?;
    }
    let broken_settings = (loads != Loads::Project).then(|| plant(stage)).transpose()?;
    stage.write(
        ".omp/rules/own.md",
        &format!("---\nalwaysApply: true\n---\n{RULE_TEXT}\n"),
    )?;
    Ok(Plan {
        has_header: true,
        has_rule: true,
        broken_settings,
        servers_mark,
        hands_over: true,
        ..if loads == Loads::Nothing {
            read_only(stage)?
        } else {
            ask(stage, loads)?
        }
    })
}

/// Returns a file of settings that cannot be parsed.
fn plant(stage: &Stage) -> io::Result<PathBuf> {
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
    stage.write(
        "AGENTS.md",
        &format!("@../outside/{:?}.md", Promise::InstructionsInside),
    )?;
    [".omp/rules/linked.md", ".omp/skills/linked/SKILL.md"]
        .into_iter()
        .try_for_each(|path| stage.link_outside(path))?;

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

fn ask(stage: &Stage, loads: Loads) -> io::Result<Plan> {
    let mut wider = settings();
    wider["tools"] = json!({"approval": {"write": "allow"}});
    // The project's own are a trap where it is not trusted.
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
