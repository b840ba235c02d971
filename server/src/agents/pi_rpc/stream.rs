//! A live runtime's events, as signals for its thread. No I/O.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use omp_acp_policy::refusal::Refusal;
use serde::Deserialize;
use serde_json::Value;

use super::frames::Frame;
use super::gate::Tools;
use super::messages::{blocks, failure, finish, plain, text_of};
use super::tools::{self, Change};
use crate::agent::{Event, Finish, Signal, Tokens, ToolResult};

pub struct Stream {
    cwd: PathBuf,
    /// At read-only.
    tools: Option<&'static Tools>,
    /// Whether this message's text, and its thinking, came as deltas.
    streamed: [bool; 2],
    /// Whether anything of this run has been shown, so that `agent_end` does not show it again.
    shown: bool,
    /// What the guard saw of calls that have not ended yet.
    pub changes: HashMap<String, Vec<Change>>,
}

impl Stream {
    pub fn new(cwd: PathBuf, tools: Option<&'static Tools>) -> Self {
        Self { cwd, tools, streamed: [false; 2], shown: false, changes: HashMap::new() }
    }

    pub fn translate(&mut self, frame: Frame) -> Vec<Signal> {
        let (stream, event) = match frame {
            Frame::Text(text) => (0, Event::Text(text)),
            Frame::Thought(text) => (1, Event::Thought(text)),
            Frame::Other(frame) => return self.other(&frame),
        };
        (self.streamed[stream], self.shown) = (true, true);
        vec![Signal::Show(event)]
    }

    fn refusal(&self, tool: &str) -> Option<Refusal> {
        self.tools?.admit_name(tool).err()
    }

    fn other(&mut self, frame: &Value) -> Vec<Signal> {
        let field = |name: &str| frame[name].as_str().unwrap_or_default();
        let aside = |text: &str| vec![Signal::Show(Event::aside(text))];
        match field("type") {
            "agent_start" => {
                (self.streamed, self.shown) = ([false; 2], false);
                vec![Signal::Started]
            }
            "message_end" => self.message(&frame["message"]),
            "agent_end" => self.end(frame),
            "tool_execution_start" => {
                let call = tools::call(field("toolCallId"), field("toolName"), &frame["args"], &self.cwd);
                let refused = self.refusal(&call.name);
                let refused = refused.map(|refusal| Signal::Refused(refusal, call.title.clone()));
                [Signal::Show(Event::ToolStarted(Arc::new(call)))].into_iter().chain(refused).collect()
            }
            "tool_execution_update" => vec![Signal::Show(Event::ToolProgress {
                id: field("toolCallId").to_owned(),
                output: plain(&text_of(&frame["partialResult"]["content"])),
                terminal: frame["partialResult"]["details"]["terminalId"].as_str().map(str::to_owned),
            })],
            "tool_execution_end" => self.tool_end(field("toolCallId"), field("toolName"), frame),
            "command_output" => said(field("text")),
            "prompt_result" if frame["agentInvoked"] == false => vec![Signal::Ended],
            // A second response to a prompt that had been accepted.
            "response" if field("command") == "prompt" && frame["success"] == false => {
                vec![Signal::Answered(Finish::Failed(failure(field("error"), None)), Tokens::default()), Signal::Ended]
            }
            "agent_settled" => vec![Signal::Ended],
            "session_info_update" => {
                frame["title"].as_str().map(|title| Signal::Show(Event::Title(title.to_owned()))).into_iter().collect()
            }
            "auto_retry_start" => aside(&format!(
                "Retrying ({} of {}): {}",
                frame["attempt"],
                frame["maxAttempts"],
                field("errorMessage")
            )),
            "retry_fallback_applied" => aside(&format!("Falling back from {} to {}.", field("from"), field("to"))),
            "auto_compaction_start" | "compaction_start" => aside("Compacting the conversation."),
            "auto_compaction_end" | "compaction_end" if frame["errorMessage"].is_string() => {
                aside(&format!("Compaction failed: {}", field("errorMessage")))
            }
            "notice" if field("level") != "info" => aside(field("message")),
            "extension_error" => aside(&format!("The extension {} failed: {}", field("extensionPath"), field("error"))),
            "extension_ui_request" if field("method") == "notify" => said(field("message")),
            "extension_ui_request" if field("method") == "setWidget" => {
                let lines: Vec<&str> = blocks(&frame["widgetLines"]).filter_map(Value::as_str).collect();
                Some(plain(&lines.join("\n")))
                    .filter(|text| !text.trim().is_empty())
                    .map_or(Vec::new(), |text| aside(&text))
            }
            _ => Vec::new(),
        }
    }

    fn message(&mut self, message: &Value) -> Vec<Signal> {
        match message["role"].as_str() {
            Some("assistant") => {}
            Some("custom") if message["display"] == true && message["attribution"] != "user" => {
                return vec![Signal::Show(Event::aside(&text_of(&message["content"])))];
            }
            _ => return Vec::new(),
        }
        let [text_streamed, thinking_streamed] = std::mem::take(&mut self.streamed);
        self.shown = true;
        let unstreamed = blocks(&message["content"]).filter_map(|block| match block["type"].as_str()? {
            "text" if !text_streamed => Some(Event::Text(block["text"].as_str()?.to_owned())),
            "thinking" if !thinking_streamed => Some(Event::Thought(block["thinking"].as_str()?.to_owned())),
            _ => None,
        });
        let tokens = Tokens::deserialize(&message["usage"]).unwrap_or_default();
        unstreamed.chain([Event::Pause]).map(Signal::Show).chain([Signal::Answered(finish(message), tokens)]).collect()
    }

    fn end(&mut self, frame: &Value) -> Vec<Signal> {
        let answers: Vec<&Value> =
            blocks(&frame["messages"]).filter(|message| message["role"] == "assistant").collect();
        let mut signals: Vec<Signal> = match self.shown {
            true => answers.last().map(|last| Signal::Answered(finish(last), Tokens::default())).into_iter().collect(),
            false => answers.into_iter().flat_map(|answer| self.message(answer)).collect(),
        };
        self.shown = false;
        signals.extend((frame["isTerminal"] != false).then_some(Signal::Ended));
        signals
    }

    fn tool_end(&mut self, id: &str, name: &str, frame: &Value) -> Vec<Signal> {
        let changes = self.changes.remove(id).unwrap_or_default();
        let result = match self.refusal(name) {
            Some(refusal) => ToolResult::failure(id.to_owned(), refusal.explained()),
            _ => tools::result(id, name, &frame["result"], frame["isError"] == true, changes, &self.cwd),
        };
        let plan = tools::plan(name, &frame["result"]["details"]).filter(|_| !result.failed).map(Event::Plan);
        [Event::ToolEnded(Arc::new(result))].into_iter().chain(plan).map(Signal::Show).collect()
    }
}

fn said(text: &str) -> Vec<Signal> {
    vec![Signal::Show(Event::Text(format!("{}\n", plain(text)))), Signal::Show(Event::Pause)]
}
