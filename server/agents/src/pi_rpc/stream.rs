//! A live runtime's events, as signals for its thread. No I/O.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use omp_acp_base::store::Spent;
use omp_acp_base::util::code_span;
use omp_acp_policy::refusal::Refusal;
use serde_json::Value;

use super::frames::{Block, Frame, Message, UiRequest};
use super::gate::Gate;
use super::messages::{CAPPED, failure, finish, plain};
use super::notices;
use super::subagents::{Subagents, cost_in};
use super::tools::{self, FileChange};
use crate::contract::{Compaction, Event, Finish, RuntimeError, Signal, Tokens};

#[derive(Default)]
pub struct Stream {
    cwd: PathBuf,
    gate: Option<Gate>,
    streamed: Streamed,
    /// Whether anything of this run has been shown, so that `agent_end` does not show it again.
    shown: bool,
    subagents: Subagents,
    /// Whether the thread has been told that a request was declined.
    has_declined: bool,
    /// Set while the agent runs a command of ours.
    pub(super) hides_command_output: bool,
    /// The running calls of tools that a gated runtime does not have.
    refused: HashMap<String, Refusal>,
    /// What calls have changed whose end has yet to come on stdout.
    pub(super) changes: HashMap<String, Vec<FileChange>>,
    /// The call that has started last, until any call ends.
    latest_call: Option<String>,
}

/// Which parts of the current message came as deltas, and so are not shown again when it ends.
#[derive(Default)]
struct Streamed {
    text: bool,
    thinking: bool,
}

impl Stream {
    pub fn new(cwd: PathBuf, gate: Option<Gate>) -> Self {
        Self {
            cwd,
            gate,
            ..Self::default()
        }
    }

    /// If so, all that the agent has said before this call has been read.
    pub(super) fn has_just_started(&self, call: &str) -> bool {
        self.latest_call.as_deref() == Some(call)
    }

    pub fn translate(&mut self, frame: Frame) -> Vec<Signal> {
        match frame {
            Frame::TextDelta { text } => {
                self.streamed.text = true;
                self.shown = true;
                show(Event::Text(text))
            }
            Frame::ThoughtDelta { text } => {
                self.streamed.thinking = true;
                self.shown = true;
                show(Event::Thought(text))
            }
            Frame::AgentStart => {
                self.streamed = Streamed::default();
                self.shown = false;
                vec![Signal::Started]
            }
            Frame::MessageEnd { message, .. } => self.message(*message),
            Frame::AgentEnd { messages, is_terminal } => {
                let mut signals = self.final_answers(messages);
                let is_paused = is_terminal == Some(false);
                // A paused run repeats its messages again when it ends.
                self.shown = is_paused;
                signals.push(if is_paused { Signal::Paused } else { Signal::Ended });
                signals
            }
            Frame::ToolExecutionStart {
                tool_call_id,
                tool_name,
                args,
            } => self.tool_started(&tool_call_id, &tool_name, args),
            Frame::ToolExecutionUpdate {
                tool_call_id,
                partial_result,
            } => self.tool_progress(tool_call_id, &partial_result),
            Frame::ToolExecutionEnd {
                tool_call_id,
                tool_name,
                result,
                is_error,
            } => {
                let is_error = is_error || result.is_error;
                self.tool_ended(Message {
                    tool_call_id,
                    tool_name,
                    is_error,
                    ..*result
                })
            }
            Frame::CommandOutput { .. } if self.hides_command_output => Vec::new(),
            Frame::SubagentProgress { payload } => self.subagents.note(payload).map(show).unwrap_or_default(),
            Frame::UnservedRequest { kind, .. } => self.declined(&kind),
            other => translate_stateless(other),
        }
    }

    pub(super) fn knows_subagent(&self, name: &str) -> bool {
        self.subagents.has(name)
    }

    /// For a whole message of a subagent, or the start or the end of one of its calls.
    pub(super) fn translate_for_subagent(&self, name: &str, frame: Frame) -> Vec<Signal> {
        let mut shown = Vec::new();
        for signal in Self::new(self.cwd.clone(), None).translate(frame) {
            if let Signal::Show(event) = signal {
                shown.push(Signal::Show(Event::OfSubagent(name.to_owned(), Box::new(event))));
            }
        }
        shown
    }

    fn tool_started(&mut self, id: &str, tool: &str, input: Value) -> Vec<Signal> {
        self.latest_call = Some(id.to_owned());
        let refusal = self.gate.and_then(|gate| gate.refusal_of_missing(tool, &input));
        let call = Arc::new(tools::call(id, tool, input, &self.cwd));
        let mut signals = show(Event::ToolStarted(call.clone()));
        if let Some(refusal) = refusal {
            self.refused.insert(id.to_owned(), refusal);
            signals.push(Signal::Refused(refusal, call.title.clone()));
        }
        signals
    }

    fn tool_progress(&self, id: String, so_far: &Message) -> Vec<Signal> {
        // Such a call shows its subagents' own reports instead.
        if self.subagents.knows(&id) {
            return Vec::new();
        }
        let output = plain(&so_far.text());
        show(Event::ToolProgress {
            id,
            output,
            terminal: None,
        })
    }

    fn tool_ended(&mut self, result: Message) -> Vec<Signal> {
        self.latest_call = None;
        let changes = self.changes.remove(&result.tool_call_id).unwrap_or_default();
        // The agent itself counts a subagent for which the call has waited.
        let counted = cost_in(&result.details).filter(|_| result.tool_name == "task");
        let correction = counted.map(|dollars| {
            Signal::Spent(Spent {
                by_subagents: -dollars,
                ..Spent::default()
            })
        });
        let mut events = tools::nested_ended(&result.tool_call_id, &result.details);
        match self.refused.remove(&result.tool_call_id) {
            Some(refusal) => events.push(Event::failed_tool(result.tool_call_id, &refusal.explained())),
            None => events.extend(tools::ended(result, changes, &self.cwd)),
        }
        events.into_iter().map(Signal::Show).chain(correction).collect()
    }

    /// Warns of the first declined request only.
    fn declined(&mut self, kind: &str) -> Vec<Signal> {
        if self.has_declined {
            return Vec::new();
        }
        self.has_declined = true;
        let name = code_span(kind);
        warn(&format!(
            "The agent made a request that omp-acp does not understand ({name}). It was declined."
        ))
    }

    fn message(&mut self, message: Message) -> Vec<Signal> {
        if message.role != "assistant" {
            let is_shown = message.role == "custom" && message.display && message.attribution != "user";
            if !is_shown {
                return Vec::new();
            }
            let events = notices::shown(&message.custom_type, &message.details, &message.text());
            return events.into_iter().map(Signal::Show).collect();
        }
        let streamed = std::mem::take(&mut self.streamed);
        let answered = Signal::Answered(finish(&message), message.usage);
        self.shown = true;
        let mut signals = Vec::new();
        for block in message.content {
            match block {
                Block::Text { text } if !streamed.text => signals.push(Signal::Show(Event::Text(text))),
                Block::Thinking { thinking } if !streamed.thinking => {
                    signals.push(Signal::Show(Event::Thought(thinking)));
                }
                _ => {}
            }
        }
        signals.push(Signal::Show(Event::Pause));
        signals.push(answered);
        signals
    }

    /// `agent_end` repeats the run's messages. They are shown only if nothing of the run has been.
    fn final_answers(&mut self, mut answers: Vec<Message>) -> Vec<Signal> {
        answers.retain(|message| message.role == "assistant");
        let mut signals = Vec::new();
        if !self.shown {
            for answer in answers {
                signals.extend(self.message(answer));
            }
        } else if let Some(last) = answers.last() {
            signals.push(Signal::Answered(finish(last), Tokens::default()));
        }
        signals
    }
}

/// Translates the frames whose meaning does not depend on earlier ones.
fn translate_stateless(frame: Frame) -> Vec<Signal> {
    match frame {
        Frame::CommandOutput { text } => said(&text),
        // No run may have begun, and then nothing else says so.
        Frame::PromptResult { error: Some(error), .. } if error.code.as_deref() == Some("cost_cap") => {
            let finish = Finish::Failed(RuntimeError::CostCap);
            vec![Signal::Answered(finish, Tokens::default()), Signal::Ended]
        }
        Frame::PromptResult {
            agent_invoked: Some(false),
            ..
        }
        | Frame::AgentSettled => vec![Signal::Ended],
        // A second response to a prompt that had been accepted.
        Frame::Response(response) if response.command == "prompt" => {
            let Some(error) = response.error else { return Vec::new() };
            let finish = Finish::Failed(failure(&error, None));
            vec![Signal::Answered(finish, Tokens::default()), Signal::Ended]
        }
        Frame::SessionInfoUpdate { title: Some(title) } => show(Event::Title(title)),
        Frame::AutoRetryStart {
            attempt,
            max_attempts,
            error_message,
        } => warn(&format!("Retrying ({attempt} of {max_attempts}): {error_message}")),
        Frame::RetryFallbackApplied { from, to } => warn(&format!("Falling back from {from} to {to}.")),
        Frame::TodoUpdated { phases } => show(tools::to_do_list(&phases)),
        Frame::CompactionStart => show(Event::Compaction(Compaction::Started)),
        Frame::CompactionEnd { error_message } => {
            let outcome = error_message.map_or(Compaction::Done, Compaction::Failed);
            show(Event::Compaction(outcome))
        }
        // The next round of a loop or a goal has not been sent.
        Frame::Notice { message, .. } if message.contains(CAPPED) => {
            vec![Signal::Answered(
                Finish::Failed(RuntimeError::CostCap),
                Tokens::default(),
            )]
        }
        Frame::Notice { level, message } if level != "info" => warn(&message),
        Frame::ExtensionError { extension_path, error } => {
            warn(&format!("The extension {extension_path} failed: {error}"))
        }
        Frame::ExtensionUiRequest(request) => announcement(&request),
        _ => Vec::new(),
    }
}

/// Shows an extension's notification, or its widget.
fn announcement(request: &UiRequest) -> Vec<Signal> {
    if request.method == "notify" {
        return said(&request.message);
    }
    let widget = request.widget_lines.join("\n");
    if widget.trim().is_empty() {
        return Vec::new();
    }
    show(Event::aside(&plain(&widget)))
}

fn show(event: Event) -> Vec<Signal> {
    vec![Signal::Show(event)]
}

fn warn(text: &str) -> Vec<Signal> {
    show(Event::warning(text))
}

fn said(text: &str) -> Vec<Signal> {
    vec![
        Signal::Show(Event::Text(format!("{}\n", plain(text)))),
        Signal::Show(Event::Pause),
    ]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::contract::ToolContent;

    #[test]
    fn tools_that_ran_as_commands_end_with_their_bash_call_which_shows_their_changes() {
        let mut stream = Stream::new("/project".into(), None);
        let change = FileChange {
            path: "/project/a".into(),
            old: None,
            new: Some("new".to_owned()),
            lines_before: 0,
        };
        stream.changes.insert("call".to_owned(), vec![change]);
        let result = json!({"details": {"toolCommands": [{"exitCode": 0}, {"exitCode": 1}]}});
        let end = json!({"type": "tool_execution_end", "toolCallId": "call", "toolName": "bash", "result": result});
        let mut ended = Vec::new();
        for signal in stream.translate(serde_json::from_value(end).unwrap()) {
            let Signal::Show(Event::ToolEnded(result)) = signal else {
                panic!("only ends are expected")
            };
            let has_diff = matches!(result.content[..], [ToolContent::Diff { .. }]);
            ended.push(json!([result.id, result.failed, has_diff]));
        }
        let expected = json!([
            ["call:cmd:0", false, false],
            ["call:cmd:1", true, false],
            ["call", false, true]
        ]);
        assert_eq!(json!(ended), expected);
    }

    #[test]
    fn a_compaction_that_the_user_asked_for_is_a_compaction() {
        let parse = |kind| Frame::parse(kind, &json!({"type": kind}).to_string());
        assert_eq!(parse("manual_compaction_start"), Some(Frame::CompactionStart));
        assert_eq!(
            parse("manual_compaction_end"),
            Some(Frame::CompactionEnd { error_message: None })
        );
    }
}
