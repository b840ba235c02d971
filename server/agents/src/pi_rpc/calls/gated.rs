//! Puts each call of a gated runtime to the gate, and in `plan` to the user if it reads outside the thread's directories.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use omp_acp_base::disk::{Disk, blocking};
use omp_acp_policy::authority::Authority;
use omp_acp_policy::confinement::Confinement;
use omp_acp_policy::limits;
use omp_acp_policy::refusal::Refusal;
use serde_json::Value;
use walkdir::WalkDir;

use super::{Begin, running};
use crate::contract::{Event, Signal};
use crate::pi_rpc::RpcRuntime;
use crate::pi_rpc::gate::{self, Gate, ReadScope, Skills, Tools, planning};
use crate::pi_rpc::guard::refuse;
use crate::pi_rpc::path_readings::Reading;

enum GateVerdict {
    Run,
    Ask {
        /// What the question names, one URL or path a line.
        named: String,
        /// What a yes opens while the call runs.
        paths: Vec<PathBuf>,
    },
}

pub async fn begin(runtime: &RpcRuntime, gate: Gate, begin: &Begin) -> Result<bool, String> {
    let context = &runtime.context;
    let call = Arc::new(begin.described());
    let refused = |refusal| refuse(runtime, refusal, call.title.clone());
    let verdict = match judge_by_name(gate, begin) {
        Some(verdict) => verdict.map(|()| GateVerdict::Run),
        None => judge_read(runtime, begin).await,
    };
    let GateVerdict::Ask { named, paths } = verdict.map_err(refused)? else {
        return Ok(false);
    };
    runtime.catch_up().await.map_err(|error| error.to_string())?;
    let listener = context.listener().ok_or(Refusal::Unattended.explained())?;
    context.signal(Signal::Show(Event::ToolStarted(call.clone())));
    listener.may_read_beyond(call.clone(), named).await.map_err(refused)?;
    running::begin_reading(runtime, begin, paths);
    Ok(true)
}

/// `None` for a call that is judged by what it reads.
fn judge_by_name(gate: Gate, begin: &Begin) -> Option<Result<(), Refusal>> {
    let Begin { tool, input, .. } = begin;
    // The gate would judge another text than the tool gets.
    if begin.has_secret {
        return Some(Err(Refusal::Argument));
    }
    if !gate.plans {
        return None;
    }
    let is_subagents = begin.subagent.is_some();
    if is_subagents {
        return (tool == "yield").then_some(Ok(()));
    }
    if tool == "task" {
        return Some(planning::admit_task(input));
    }
    if planning::is_plan_call(tool, input) || planning::reads_report(tool, input) {
        return Some(Ok(()));
    }
    None
}

async fn judge_read(runtime: &RpcRuntime, begin: &Begin) -> Result<GateVerdict, Refusal> {
    let planner = runtime.context.planner();
    let may_ask = !begin.waits_for_others && planner.is_some_and(|caller| caller.may_have(Authority::Ask));
    let tools = runtime.tools;
    let readable = runtime.readable.get().cloned();
    let tool = begin.tool.clone();
    let input = begin.input.clone();
    let skills = begin.skills.clone();
    let confinement = runtime.confinement();
    let judge = move |disk: Disk| {
        if tools.admit_name(&tool)?.scope == ReadScope::OpensMatches {
            admit_lookalikes(tools, &input, &skills, &confinement, disk)?;
        }
        match tools.admit_call(&tool, &input, &skills, &confinement, &disk) {
            Ok(()) => return Ok(GateVerdict::Run),
            Err(Refusal::OutsidePath | Refusal::Url) if may_ask => {}
            Err(refusal) => return Err(refusal),
        }
        let outside = tools.outside_reads(&tool, &input, &skills, &confinement, &disk)?;
        let mut named = outside.urls;
        let has_existing_path = outside.paths.iter().any(|path| disk.exists(path));
        for path in &outside.paths {
            let exists = disk.exists(path);
            // Nobody is asked about what the kernel would refuse after a yes.
            if exists && readable.as_ref().is_some_and(|readable| !readable.opens(path, disk)) {
                return Err(Refusal::ClosedInPlan);
            }
            // The others are spellings such as `FILE:1-9`.
            if exists || !has_existing_path {
                named.push(path.display().to_string());
            }
        }
        Ok(GateVerdict::Ask {
            named: named.join("\n"),
            paths: outside.paths,
        })
    };
    blocking(judge).await
}

/// In place of a file that is missing, OMP reads one of that name from anywhere in the project, which may be a link.
#[expect(clippy::disallowed_methods, reason = "it has a `Disk`")]
fn admit_lookalikes(
    tools: &Tools,
    input: &Value,
    skills: &Skills,
    confinement: &Confinement,
    disk: Disk,
) -> Result<(), Refusal> {
    let mut missing = Vec::new();
    for argument in gate::path_arguments(input)? {
        if argument.contains("://") && !argument.contains([';', ',', ' ']) {
            continue;
        }
        if disk.exists(&confinement.cwd.join(without_lines(argument))) {
            continue;
        }
        for reading in (tools.readings)(argument, &confinement.cwd, &confinement.home)? {
            if let Reading::File(path) = reading
                && !disk.exists(&path)
            {
                missing.extend(path.file_name().map(ToOwned::to_owned));
            }
        }
    }
    if missing.is_empty() {
        return Ok(());
    }
    let skill_folders: Vec<PathBuf> = skills.values().cloned().collect();
    for (count, entry) in WalkDir::new(&confinement.cwd).into_iter().flatten().enumerate() {
        if count > limits::LOOKALIKE_SEARCH {
            return Err(Refusal::OutsidePath);
        }
        if missing.iter().any(|name| name.eq_ignore_ascii_case(entry.file_name())) {
            gate::admit_open(entry.path(), &skill_folders, confinement, &disk)?;
        }
    }
    Ok(())
}

/// `a.rs:10-20` is `a.rs`.
fn without_lines(argument: &str) -> &Path {
    let is_number = |text: &str| text.parse::<u32>().is_ok_and(|number| number > 0);
    match argument.rsplit_once(':') {
        Some((path, lines)) if lines == "raw" || lines.splitn(2, ['-', '+']).all(is_number) => Path::new(path),
        _ => Path::new(argument),
    }
}
