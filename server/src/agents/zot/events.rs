//! zot's events, as signals for its thread.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use omp_acp_policy::confinement::Files;
use omp_acp_policy::refusal::Refusal;
use serde_json::Value;

use crate::agent::{Event, Finish, Signal, Tokens, ToolCall, ToolResult};
use crate::agents::pi_rpc::gate::{Reach, Tool, Tools};
use crate::agents::pi_rpc::messages::failure;
use crate::agents::pi_rpc::tools::{self, Change};
use crate::store::Disk;

pub static TOOLS: Tools = Tools(&[Tool { name: "read", reach: Reach::Opens, arguments: &[] }]);

pub struct Events {
    cwd: PathBuf,
    /// Why it has been given no tool but `read`.
    withheld: Option<Withheld>,
    calls: HashMap<String, (Arc<ToolCall>, String)>,
    spent: Tokens,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Withheld {
    ReadOnly,
    Refused(Refusal),
}

impl Events {
    pub fn new(cwd: PathBuf, withheld: Option<Withheld>) -> Self {
        Self { cwd, withheld, calls: HashMap::new(), spent: Tokens::default() }
    }

    fn refusal(&self, tool: &str) -> Option<Refusal> {
        let refusal = TOOLS.admit_name(tool).err()?;
        self.withheld.map(|why| if let Withheld::Refused(refusal) = why { refusal } else { refusal })
    }

    pub fn translate(&mut self, frame: &Value) -> Vec<Signal> {
        let field = |name: &str| frame[name].as_str().unwrap_or_default();
        let event = match field("type") {
            "turn_start" => return vec![Signal::Started],
            "text_delta" => Event::Text(field("delta").to_owned()),
            "assistant_message" => Event::Pause,
            "tool_call" => {
                let call = Arc::new(tools::call(field("id"), field("name"), &frame["args"], &self.cwd));
                self.calls.insert(call.id.clone(), (call.clone(), String::new()));
                let refused = self.refusal(&call.name).map(|refusal| Signal::Refused(refusal, call.title.clone()));
                return [Signal::Show(Event::ToolStarted(call))].into_iter().chain(refused).collect();
            }
            "tool_progress" => {
                let Some((_, output)) = self.calls.get_mut(field("id")) else { return Vec::new() };
                *output += field("text");
                output.drain(..output.floor_char_boundary(output.len().saturating_sub(50_000)));
                Event::ToolProgress { id: field("id").to_owned(), output: output.clone(), terminal: None }
            }
            "tool_result" => {
                let Some((call, _)) = self.calls.remove(field("id")) else { return Vec::new() };
                Event::ToolEnded(Arc::new(self.result(&call, frame)))
            }
            "usage" => {
                let count = |name: &str| frame[name].as_u64().unwrap_or_default();
                self.spent = Tokens {
                    input: count("input"),
                    output: count("output"),
                    cache_read: count("cache_read"),
                    cache_write: count("cache_write"),
                };
                return Vec::new();
            }
            "turn_end" => {
                let finish = match field("stop") {
                    "length" => Finish::Cut,
                    "aborted" => Finish::Cancelled,
                    _ => Finish::Done,
                };
                return vec![Signal::Answered(finish, std::mem::take(&mut self.spent))];
            }
            "error" => {
                let status = field("message").split_once("http ").and_then(|(_, rest)| rest.get(..3)?.parse().ok());
                return vec![Signal::Answered(Finish::Failed(failure(field("message"), status)), Tokens::default())];
            }
            "done" => return vec![Signal::Show(Event::Pause), Signal::Ended],
            _ => return Vec::new(),
        };
        vec![Signal::Show(event)]
    }

    fn result(&self, call: &ToolCall, frame: &Value) -> ToolResult {
        if let Some(refusal) = self.refusal(&call.name) {
            return ToolResult::failure(call.id.clone(), refusal.explained());
        }
        let failed = frame["is_error"] == true;
        let changed = call.locations.first().filter(|_| !failed && ["edit", "write"].contains(&&*call.name));
        // zot does not wait for us before a tool runs, so an edit's old text is found by undoing it.
        let change = changed.and_then(|at| {
            let new = Disk.text(&at.path)?;
            let undo = |text: String, edit: &Value| {
                let put = edit["newText"].as_str().filter(|put| text.matches(put).count() == 1)?;
                Some(text.replacen(put, edit["oldText"].as_str()?, 1))
            };
            let old = match call.input["edits"].as_array() {
                Some(edits) => Some(edits.iter().try_fold(new.clone(), undo)?),
                None => None,
            };
            Some(Change { path: at.path.clone(), old, new: Some(new), diff: None })
        });
        tools::result(&call.id, &call.name, frame, failed, change.into_iter().collect(), &self.cwd)
    }
}
