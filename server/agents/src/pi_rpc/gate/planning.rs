//! What the gate adds for a thread that plans.

use std::path::{Path, PathBuf};

use omp_acp_policy::confinement::{Confinement, Files, normalize};
use omp_acp_policy::directory;
use omp_acp_policy::refusal::Refusal;
use serde_json::Value;

use super::{
    ReadScope, Reading, Skills, Tools, admit_reading, has_only, may_take_for_path, path_arguments, search_start,
};

/// The tools that the main agent has only while it plans.
pub const TOOLS: [&str; 5] = ["write", "propose", "ask", "task", "wait"];

const TASK_ARGUMENTS: &[&str] = &["name", "agent", "task", "effort", "outputSchema", "schemaMode", "tools"];

/// The main agent may write its draft among its own files, say that it is ready, ask the user, and wait for subagents.
pub fn is_plan_call(name: &str, input: &Value) -> bool {
    match name {
        "ask" => has_only(input, &["questions", "i"]),
        "propose" => has_only(input, &["title", "i"]),
        "wait" => has_only(input, &["i"]),
        "write" => has_only(input, &["path", "content", "i"]) && input["path"].as_str().is_some_and(is_draft),
        "bash" => {
            has_only(input, &["command", "timeout", "i"]) && input["command"].as_str().is_some_and(is_own_command)
        }
        _ => false,
    }
}

/// The input of `task` is one task, or a list of them. None may ask for a copy of the project to work in.
pub fn admit_task(input: &Value) -> Result<(), Refusal> {
    let known = [TASK_ARGUMENTS, &["i", "context", "tasks", "wake"]].concat();
    let are_tasks_known = match &input["tasks"] {
        Value::Null => true,
        Value::Array(tasks) => tasks.iter().all(|task| has_only(task, TASK_ARGUMENTS)),
        _ => false,
    };
    if has_only(input, &known) && are_tasks_known {
        Ok(())
    } else {
        Err(Refusal::Argument)
    }
}

/// The main agent may read the whole report of one of its subagents.
pub fn reads_report(name: &str, input: &Value) -> bool {
    let report = input["path"].as_str().and_then(|path| path.strip_prefix("agent://"));
    name == "read" && has_only(input, &["path", "i"]) && report.is_some_and(is_plain_name)
}

/// The guard's stand-in for `bash` has two commands. A real shell would find no program by either name.
fn is_own_command(line: &str) -> bool {
    if let Some(title) = line.trim().strip_prefix("propose ") {
        return is_plain_name(title.trim_matches('"'));
    }
    let quoted = line.trim().strip_prefix("git_read '");
    let query = quoted.and_then(|rest| rest.strip_suffix('\''));
    query.is_some_and(|query| !query.contains('\''))
}

fn is_draft(path: &str) -> bool {
    let name = path.strip_prefix("local://").and_then(|file| file.strip_suffix(".md"));
    name.is_some_and(is_plain_name)
}

fn is_plain_name(name: &str) -> bool {
    name.bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

/// What a call reads that only the user's yes opens.
#[derive(Default)]
pub struct OutsideReads {
    /// As the model has written them.
    pub urls: Vec<String>,
    /// Real paths.
    pub paths: Vec<PathBuf>,
}

impl Tools {
    /// For a call that `admit_call` has refused for its path or its URL. An `Err` is what no yes would open.
    pub fn outside_reads(
        &self,
        name: &str,
        input: &Value,
        skills: &Skills,
        confinement: &Confinement,
        files: &impl Files,
    ) -> Result<OutsideReads, Refusal> {
        let scope = self.admit_name(name)?.scope;
        let mut outside = OutsideReads::default();
        for argument in path_arguments(input)? {
            for reading in (self.readings)(argument, &confinement.cwd, &confinement.home)? {
                let Err(refusal) = admit_reading(&reading, scope, skills, confinement, files) else {
                    continue;
                };
                match &reading {
                    Reading::Uri { scheme, .. } if scheme == "http" || scheme == "https" => {
                        if may_take_for_path(scheme, &confinement.cwd, files) {
                            return Err(refusal);
                        }
                        outside.urls.push(argument.to_owned());
                    }
                    Reading::File(path) if refusal == Refusal::OutsidePath => {
                        outside.paths.push(path_to_ask_about(path, scope, confinement, files)?);
                    }
                    _ => return Err(refusal),
                }
            }
        }
        outside.urls.dedup();
        outside.paths.sort();
        outside.paths.dedup();
        Ok(outside)
    }
}

/// The real path of a file, or of the folder in which a pattern begins.
fn path_to_ask_about(
    path: &Path,
    scope: ReadScope,
    confinement: &Confinement,
    files: &impl Files,
) -> Result<PathBuf, Refusal> {
    let everywhere = Confinement {
        more_directories: vec![PathBuf::from("/")],
        ..confinement.clone()
    };
    admit_reading(
        &Reading::File(path.to_owned()),
        scope,
        &Skills::new(),
        &everywhere,
        files,
    )?;
    let start = search_start(path, files);
    // A pattern of names must not list what a search may not read.
    if start != path {
        everywhere.admit_search(&start, files)?;
    }
    let real = files.resolve(&normalize(&start));
    // The question names one path, and `link/..` means another to the kernel.
    let is_one_path = real == files.resolve(&start);
    if !is_one_path || normalize(&start).starts_with("/proc") || !directory::may_ask_to_read(&real, &confinement.home) {
        return Err(Refusal::ClosedInPlan);
    }
    Ok(real)
}
