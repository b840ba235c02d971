//! The life of a tool call. The guard says that it begins, it is judged, and the guard says that it has ended.

mod background;
mod diffs;
mod effect;
mod gated;
mod previews;
mod proposal;
mod relayed;
mod running;
mod writes;

use std::path::PathBuf;
use std::sync::atomic::Ordering;

use jiff::Timestamp;
use omp_acp_policy::refusal::Refusal;
use serde::Deserialize;
use serde_json::Value;

pub use self::background::BackgroundCommands;
use self::effect::ApprovalSettings;
pub use self::effect::CallClass;
pub use self::relayed::approve_relayed;
pub use self::running::{End, RunningCalls, check_write, end};
use self::writes::Inspection;
use super::gate::Skills;
use super::guard::refuse;
use super::{Judge, RpcRuntime, tools};
use crate::contract::{Event, Feature, Signal, ToolCall};

/// A call that is about to run, as the guard has it.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Begin {
    /// Names it in later requests. Two agents may give their calls the same id.
    key: String,
    #[serde(rename = "call")]
    id: String,
    tool: String,
    input: Value,
    cwd: PathBuf,
    /// The same for all the calls in one message of the model.
    step: String,
    /// Another call has made it.
    is_nested: bool,
    /// The key of the `bash` call in whose line it is a command.
    line: Option<String>,
    subagent: Option<CallingSubagent>,
    /// The agent will put a named secret into `input`.
    has_secret: bool,
    /// Of an edit, if the agent could tell which paths it names.
    edit: Option<Inspection>,
    /// The agent's tools, if it says that this line of `bash` only calls some of them.
    command_tools: Option<Vec<String>>,
    /// Given to the gate only.
    skills: Skills,
    /// `None` for an agent that has no rules of its own.
    settings: Option<ApprovalSettings>,
    /// The agent runs the calls of a message only once all of them are allowed.
    waits_for_others: bool,
}

#[derive(Clone, Copy, Deserialize)]
struct CallingSubagent {
    /// When it was started, which says whose turn it works for.
    since: Option<Timestamp>,
}

impl Begin {
    fn described(&self) -> ToolCall {
        tools::call(&self.id, &self.tool, self.input.clone(), &self.cwd)
    }

    /// The name of the service that it starts.
    fn service(&self) -> Option<&str> {
        self.input["name"].as_str().filter(|_| self.tool == "bash")
    }

    /// The agent's own stream has only the main agent's calls, and not the calls inside them.
    fn is_in_stream(&self) -> bool {
        self.subagent.is_none() && !self.is_nested
    }
}

/// Returns once the call may run, with whether the guard is to report its end. An `Err` is the explanation for the model.
pub async fn begin(runtime: &RpcRuntime, begin: Begin) -> Result<bool, String> {
    runtime.has_made_call.store(true, Ordering::Relaxed);
    let needs_subagents = begin.subagent.is_some() || begin.tool == "task";
    let verdict = match runtime.judge {
        _ if needs_subagents && runtime.context.has_lost(Feature::Subagents) => {
            Err(refuse(runtime, Refusal::Tool, begin.described().title))
        }
        Judge::Gate(gate) => gated::begin(runtime, gate, &begin).await,
        Judge::Thread { is_trusted } => proposal::begin(runtime, is_trusted, &begin).await,
    };
    if let Err(reason) = &verdict
        && !begin.is_in_stream()
    {
        // A question may have shown it.
        runtime
            .context
            .signal(Signal::Show(Event::failed_tool(begin.id, reason)));
    }
    verdict
}
