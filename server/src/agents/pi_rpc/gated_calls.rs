//! Puts each call of a gated runtime to the gate, and in `plan` to the user if it reads beyond the thread's directories.

use std::path::PathBuf;
use std::sync::Arc;

use omp_acp_policy::authority::Authority;
use omp_acp_policy::confinement::Confinement;
use omp_acp_policy::refusal::Refusal;
use serde::Deserialize;
use serde_json::Value;

use super::gate::{Skills, planning};
use super::guard::{decide, refuse};
use super::{Link, tools};
use crate::contract::{Event, Feature, Signal, ToolCall, ToolResult};
use crate::disk::Disk;
use crate::util::Locked;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Call {
    tool: String,
    input: Value,
    skills: Skills,
    #[serde(default)]
    is_subagents: bool,
    /// The guard will also put it to [`ask`], before the tool runs.
    #[serde(default)]
    can_wait: bool,
}

enum Verdict {
    Run,
    Ask {
        /// What the question names, one place a line.
        places: String,
        /// What a yes opens while the call runs.
        paths: Vec<PathBuf>,
    },
}

/// An `Err` is the explanation for the model.
pub async fn admit(link: &Link, call: Call) -> Result<(), String> {
    let shown = describe(link, "", &call);
    judge(link, call, shown.title).await?;
    Ok(())
}

/// Judges the call anew as it is about to run, and waits for the user if it needs a yes.
/// Returns whether there was one, which then holds until the guard says that the call has ended.
pub async fn ask(link: &Link, id: &str, call: Call) -> Result<bool, String> {
    let context = &link.context;
    let is_subagents = call.is_subagents;
    let shown = Arc::new(describe(link, id, &call));
    let title = shown.title.clone();
    let Verdict::Ask { places, paths } = judge(link, call, title.clone()).await? else {
        return Ok(false);
    };
    link.catch_up().await.map_err(|error| error.to_string())?;
    let listener = context.listener().ok_or(Refusal::Unattended.explained())?;
    context.signal(Signal::Show(Event::ToolStarted(shown.clone())));
    let verdict = listener.may_read_beyond(shown, places).await;
    let verdict = verdict.map_err(|refusal| refuse(link, refusal, title));
    // A subagent's call is in no stream, so nothing else would end it.
    if is_subagents {
        let text = verdict.clone().err().unwrap_or("Allowed.".to_owned());
        let result = ToolResult {
            failed: verdict.is_err(),
            ..ToolResult::failure(id.to_owned(), text)
        };
        context.signal(Signal::Show(Event::ToolEnded(Arc::new(result))));
    }
    verdict?;
    link.allowed_reads.locked().insert(id.to_owned(), paths);
    Ok(true)
}

fn describe(link: &Link, id: &str, call: &Call) -> ToolCall {
    tools::call(id, &call.tool, call.input.clone(), &link.startup().spec.place.cwd)
}

async fn judge(link: &Link, call: Call, title: String) -> Result<Verdict, String> {
    let verdict = match judge_plan_call(link, &call) {
        Some(verdict) => verdict.map(|()| Verdict::Run),
        None => judge_read(link, call).await?,
    };
    verdict.map_err(|refusal| refuse(link, refusal, title))
}

/// `None` for a call that is judged as at read-only.
fn judge_plan_call(link: &Link, call: &Call) -> Option<Result<(), Refusal>> {
    let Call { tool, input, .. } = call;
    if !link.stream.locked().plans {
        return None;
    }
    let needs_subagents = call.is_subagents || tool == "task";
    if needs_subagents && link.context.has_lost(Feature::Subagents) {
        return Some(Err(Refusal::Tool));
    }
    if call.is_subagents {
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

async fn judge_read(link: &Link, call: Call) -> Result<Result<Verdict, Refusal>, String> {
    let planner = link.context.planner();
    let may_ask = call.can_wait && planner.is_some_and(|caller| caller.may_have(Authority::Ask));
    let tools = link.tools;
    let readable = link.readable.get().cloned();
    let rule = move |confinement: &Confinement, disk: Disk| {
        let Call {
            tool, input, skills, ..
        } = &call;
        let confinement = confinement.with_libraries();
        match tools.admit_call(tool, input, skills, &confinement, &disk) {
            Ok(()) => return Ok(Verdict::Run),
            Err(Refusal::OutsidePath | Refusal::Url) if may_ask => {}
            Err(refusal) => return Err(refusal),
        }
        let beyond = tools.reads_beyond(tool, input, skills, &confinement, &disk)?;
        let mut places = beyond.urls;
        let has_existing_path = beyond.paths.iter().any(|path| disk.exists(path));
        for path in &beyond.paths {
            let exists = disk.exists(path);
            // Nobody is asked about what the kernel would refuse after a yes.
            if exists && readable.as_ref().is_some_and(|readable| !readable.opens(path, disk)) {
                return Err(Refusal::ClosedInPlan);
            }
            // The others are spellings such as `FILE:1-9`.
            if exists || !has_existing_path {
                places.push(path.display().to_string());
            }
        }
        Ok(Verdict::Ask {
            places: places.join("\n"),
            paths: beyond.paths,
        })
    };
    decide(link, rule).await
}
