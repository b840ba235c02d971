//! What each tool may do in the mode `sandbox`. The runtime can read the user's keys, so its own reads are gated.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use omp_acp_policy::confinement::{Confinement, Files, locate};
use omp_acp_policy::instructions::OUTSIDE_MARK;
use omp_acp_policy::refusal::Refusal;
use serde::Deserialize;
use serde_json::Value;

use crate::agents::pi_rpc::gate::{Reach, Skills, Tools, has_only, may_take_for_path, path_arguments};
use crate::agents::pi_rpc::targets::Target;
use crate::sandbox::Side;

/// All that these do happens in the sandbox.
const RUN_PROGRAMS: &[&str] = &["eval", "hub", "write conflict://", "write proc://"];
/// These touch only the thread and its subagents, whose own calls are judged.
const ONLY_THE_THREAD: &[&str] = &[
    "ask",
    "checkpoint",
    "context_notes",
    "goal",
    "new_context",
    "rewind",
    "task",
    "think",
    "todo",
    "wait",
    "write agent://",
    "yield",
];
/// These run the model's code or a program inside the runtime, or reach the user's own things from there.
const NEVER: &[&str] = &[
    "ast_edit",
    "browser",
    "computer",
    "debug",
    "find",
    "generate_image",
    "github",
    "learn",
    "manage_skill",
    "memory_edit",
    "recall",
    "reflect",
    "retain",
    "security_scan",
    "ssh",
    "tts",
];
/// Addresses of the thread's own things, beyond those that a read-only thread has.
const OWN_SCHEMES: &[&str] = &["agent", "attachment", "conflict", "local", "proc", "xd"];
const AST_GREP_ARGUMENTS: &[&str] = &["i", "pat", "path", "lang", "skip"];

/// A call with all that its judgement needs.
pub struct Judged<'a> {
    pub name: &'a str,
    pub input: &'a Value,
    pub cwd: &'a Path,
    /// The id of the agent or subagent that makes it.
    pub agent: &'a str,
    pub targets: &'a [Target],
    pub skills: &'a Skills,
    pub writable: &'a Confinement,
    pub readable: &'a Confinement,
}

/// How a call does its work.
pub enum Work {
    /// Inside the runtime.
    Own,
    Fetch,
    /// It may start programs in the sandbox.
    Programs,
    Command(Command),
    /// A command for the agent's own keeper of services, which runs in the sandbox.
    Service(String),
}

pub struct Command {
    pub line: String,
    pub cwd: PathBuf,
    pub variables: BTreeMap<String, String>,
    /// What it exports is there for the agent's next command.
    pub keeps_exports: bool,
    pub side: Side,
    pub agent: String,
}

impl Work {
    pub fn command_side(&self) -> Option<Side> {
        match self {
            Self::Command(command) => Some(command.side),
            _ => None,
        }
    }
}

/// `None` for a tool that is not the agent's own, such as an MCP server's. It works outside, and is asked about.
pub fn judge(call: &Judged, tools: &Tools, files: &impl Files) -> Result<Option<Work>, Refusal> {
    let work = match call.name {
        "bash" => command(call)?,
        "read" | "grep" | "glob" if tools.knows_arguments(call.name, call.input) => {
            reading(call, tools.admit_name(call.name)?.reach, tools, files)?
        }
        "ast_grep" if has_only(call.input, AST_GREP_ARGUMENTS) => reading(call, Reach::Searches, tools, files)?,
        "read" | "grep" | "glob" | "ast_grep" => return Err(Refusal::NotInSandbox),
        "lsp" => {
            let file = call.input["file"].as_str().unwrap_or(".");
            admit_path(call, file, Reach::OpensMatches, tools, files)?;
            Work::Programs
        }
        "write" | "edit" | "write local://" => writing(call, files)?,
        name if RUN_PROGRAMS.contains(&name) => Work::Programs,
        name if ONLY_THE_THREAD.contains(&name) => Work::Own,
        name if NEVER.contains(&name) || name.starts_with("write ") => return Err(Refusal::NotInSandbox),
        _ => return Ok(None),
    };
    Ok(Some(work))
}

fn command(call: &Judged) -> Result<Work, Refusal> {
    #[derive(Deserialize)]
    struct Bash {
        command: String,
        cwd: Option<String>,
        env: Option<BTreeMap<String, String>>,
        name: Option<String>,
        #[serde(rename = "async")]
        is_job: Option<bool>,
    }
    let bash = Bash::deserialize(call.input).or(Err(Refusal::NotInSandbox))?;
    let is_service = bash.name.is_some_and(|name| !name.is_empty());
    let variables = bash.env.unwrap_or_default();
    let cwd = match bash.cwd.as_deref().unwrap_or_default() {
        "" => call.cwd.to_owned(),
        given => locate(Path::new(given), call.cwd, &call.writable.home),
    };
    let outside_line = line_for_outside(&bash.command);
    let (line, side) = match outside_line {
        // All that runs outside must stand in the line that the user reads.
        Some(_) if is_service || !variables.is_empty() => return Err(Refusal::NotInSandbox),
        Some(line) => (line.to_owned(), Side::Outside),
        None if is_service => return Ok(Work::Service(bash.command)),
        None => (bash.command, Side::Inside),
    };
    Ok(Work::Command(Command {
        line,
        cwd,
        keeps_exports: variables.is_empty() && bash.is_job != Some(true),
        variables,
        side,
        agent: call.agent.to_owned(),
    }))
}

/// What follows the mark, if the command begins with that.
fn line_for_outside(command: &str) -> Option<&str> {
    let (first_line, rest) = command.trim_start().split_once('\n')?;
    first_line.to_lowercase().starts_with(OUTSIDE_MARK).then_some(rest)
}

fn reading(call: &Judged, reach: Reach, tools: &Tools, files: &impl Files) -> Result<Work, Refusal> {
    let mut work = Work::Own;
    for argument in path_arguments(call.input).or(Err(Refusal::NotInSandbox))? {
        let scheme = argument.split_once("://").map_or("", |(scheme, _)| scheme);
        let is_web = ["http", "https"].contains(&scheme);
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-:/+".contains(c);
        let is_own = OWN_SCHEMES.contains(&scheme) && argument.chars().all(is_plain) && !argument.contains("..");
        if !is_web && !is_own {
            admit_path(call, argument, reach, tools, files)?;
            continue;
        }
        if may_take_for_path(scheme, call.cwd, files) {
            return Err(Refusal::NotInSandbox);
        }
        if is_web {
            work = Work::Fetch;
            // It may also take the text for a list, with paths after the address, or fold a `..` in it.
            let is_separator = |c: char| c.is_whitespace() || [';', ',', '\u{feff}'].contains(&c);
            for later in argument.split(is_separator).skip(1) {
                admit_path(call, later, reach, tools, files)?;
            }
            if argument.split(['/', '\\']).any(|part| part == "..") {
                return Err(Refusal::NotInSandbox);
            }
        }
    }
    Ok(work)
}

fn admit_path(call: &Judged, path: &str, reach: Reach, tools: &Tools, files: &impl Files) -> Result<(), Refusal> {
    let admitted = tools.admit_path(path, reach, call.skills, call.readable, files);
    admitted.map_err(|refusal| match refusal {
        Refusal::OutsidePath | Refusal::ProtectedPath => Refusal::OutsideSandbox,
        _ => Refusal::NotInSandbox,
    })
}

/// Where each write really lands is judged again as it is made.
fn writing(call: &Judged, files: &impl Files) -> Result<Work, Refusal> {
    for target in call.targets {
        match target {
            Target::Note => {}
            Target::Address => return Err(Refusal::NotInSandbox),
            Target::Plain(path) | Target::Odd(path) => {
                call.writable.admit(path, files).or(Err(Refusal::OutsideSandbox))?;
            }
        }
    }
    // A formatter or a language server may follow it.
    Ok(Work::Programs)
}
