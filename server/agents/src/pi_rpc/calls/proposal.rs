//! Above read-only: puts a call to the thread, which allows it, refuses it or asks the user.

use std::sync::Arc;

use futures::FutureExt;
use omp_acp_base::util::Locked;
use omp_acp_policy::permission::Effect;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::shell;
use serde_json::json;

use super::effect::{self, CallClass};
use super::running::{self, Allowed};
use super::writes::{ResolvedWrites, Writes};
use super::{Begin, previews};
use crate::contract::{Feature, Permit, Proposal, ToolCall};
use crate::pi_rpc::RpcRuntime;
use crate::pi_rpc::guard::refuse;

/// How often a write is judged anew, because its files have changed, or its paths lead elsewhere.
const JUDGEMENTS: usize = 3;

pub async fn begin(runtime: &RpcRuntime, is_trusted: bool, begin: &Begin) -> Result<bool, String> {
    let call = begin.described();
    let class = (runtime.tools.class)(&call.name, &call.input);
    if matches!(class, CallClass::ObeysProject { .. }) && !is_trusted {
        return Err(refuse(runtime, Refusal::Untrusted, call.title));
    }
    let allowed = match Writes::of(begin, &call, runtime) {
        Some(writes) => judge_write(runtime, begin, call, writes).await?,
        None => judge_other(runtime, begin, call, class).await?,
    };
    take_over_service(runtime, begin).await?;
    running::begin(runtime, begin, allowed).await
}

/// A service stays with the runtime that started it, out of this one's reach. To restart or stop it, the thread stops it there.
async fn take_over_service(runtime: &RpcRuntime, begin: &Begin) -> Result<(), String> {
    let Some(listener) = runtime.context.listener() else {
        return Ok(());
    };
    if let Some(name) = begin.service() {
        listener.stop_job_elsewhere(name).await;
    }
    if begin.tool == "write"
        && let Some(address) = begin.input["path"]
            .as_str()
            .and_then(|path| path.strip_prefix("proc://"))
        && let Some(name) = address.strip_suffix("/kill")
        && listener.stop_job_elsewhere(name).await
    {
        return Err(format!(
            "{name} ran in an earlier process of this thread, and is now stopped."
        ));
    }
    Ok(())
}

/// A write is judged by where its paths lead at the last moment, which may be long after its question was put.
async fn judge_write(
    runtime: &RpcRuntime,
    begin: &Begin,
    call: ToolCall,
    mut writes: Writes,
) -> Result<Allowed, String> {
    let only_reads = writes.are_notes();
    let mut resolved = writes.resolve().await;
    if resolved.has_missing_file {
        // The agent looks for a file of that name elsewhere, and only its preview says where it finds one.
        writes.add_previewed(&previews::previewed(runtime, begin).await);
        resolved = writes.resolve().await;
    }
    for _ in 0..JUDGEMENTS {
        let is_checked = !runtime.context.has_lost(Feature::CheckedWrites);
        let effect = match writes.plain_files() {
            Some(paths) if is_checked && !resolved.makes_executable => Effect::Writes(paths),
            _ => Effect::Unknown,
        };
        let call = ToolCall {
            title: previews::title(&call, &resolved.files, resolved.makes_executable, &begin.cwd),
            ..call.clone()
        };
        let permit = propose(runtime, begin, call, effect, only_reads, Some(&resolved)).await?;
        let now = writes.resolve().await;
        if now == resolved {
            return Ok(Allowed {
                was_asked: permit.was_asked,
                watches_project: writes.plain_files().is_none(),
                files: resolved.files,
            });
        }
        resolved = now;
    }
    Err("Refused: the files of this call keep changing.".to_owned())
}

async fn judge_other(runtime: &RpcRuntime, begin: &Begin, call: ToolCall, class: CallClass) -> Result<Allowed, String> {
    let is_line_of_tools = effect::is_line_of_tools(&call, begin.command_tools.as_deref());
    let only_reads =
        is_line_of_tools || matches!(class, CallClass::Reads | CallClass::ObeysProject { only_reads: true });
    let effect = match class {
        CallClass::Unknown(name) => Effect::Tool(name),
        _ => effect::of(&call, &begin.cwd, allowed_commands(runtime, begin).await),
    };
    let permit = propose(runtime, begin, call, effect, only_reads, None).await?;
    let waits_for_command = begin.tool == "wait" && runtime.calls.background.has_unwatched_job();
    Ok(Allowed {
        was_asked: permit.was_asked,
        // Each tool in a line is judged by itself, but `resolve` applies an edit with no word to the guard.
        watches_project: is_line_of_tools || !only_reads || waits_for_command,
        files: Vec::new(),
    })
}

/// Those commands of a `bash` line that the user's own patterns allow.
async fn allowed_commands(runtime: &RpcRuntime, begin: &Begin) -> Vec<String> {
    let has_patterns = begin
        .settings
        .as_ref()
        .is_some_and(effect::ApprovalSettings::may_allow_parts);
    let Some(command) = begin.input["command"].as_str().filter(|_| has_patterns) else {
        return Vec::new();
    };
    let parts = shell::commands(command);
    if begin.tool != "bash" || parts == [command] {
        return Vec::new();
    }
    let request = json!({"type": "allowedCommands", "commands": parts});
    runtime.guard.call(request).await.unwrap_or_default()
}

async fn propose(
    runtime: &RpcRuntime,
    begin: &Begin,
    call: ToolCall,
    mut effect: Effect,
    only_reads: bool,
    resolved: Option<&ResolvedWrites>,
) -> Result<Permit, String> {
    let is_in_allowed_line = begin.line.as_ref().is_some_and(|line| runtime.calls.was_asked(line));
    let mut user_rules = effect::user_rules(begin, only_reads, is_in_allowed_line);
    // It needs no second yes, but a mode that has been lowered since the first stops it.
    user_rules.only_reads &= !effect::applies_staged_edit(&call);
    if effect::needs_own_answer(begin) {
        effect = Effect::Unknown;
    }
    if runtime.is_sandboxed() {
        effect = Effect::Confined(Box::new(effect));
    }
    let is_caught_up = runtime.stream.locked().has_just_started(&call.id);
    if !user_rules.only_reads && !is_caught_up {
        runtime.catch_up().await.map_err(|error| error.to_string())?;
    }
    let call = Arc::new(call);
    let preview = async {
        if begin.waits_for_others {
            // What the user saves during this question is no change of the calls that wait with it.
            running::pause(runtime).await;
        }
        previews::of(runtime, begin, &call, resolved).await
    };
    let proposal = Proposal {
        call: call.clone(),
        user_rules,
        effect,
    };
    let listener = runtime.context.listener().ok_or(Refusal::Unattended.explained())?;
    let verdict = listener.approve(proposal, preview.boxed()).await;
    running::resume(runtime).await;
    verdict.map_err(Refusal::explained)
}
