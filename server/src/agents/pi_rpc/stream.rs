//! A live runtime's events, as signals for its thread. No I/O.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use omp_acp_policy::refusal::Refusal;
use serde_json::Value;

use super::frames::{Block, Frame, Message};
use super::gate::Tools;
use super::messages::{failure, finish, plain};
use super::subagents::Subagents;
use super::tools::{self, Change};
use crate::contract::{Compaction, Event, Finish, Signal, Tokens};
use crate::process::calls::Response;
use crate::util::code_span;

pub struct Stream {
    cwd: PathBuf,
    /// At read-only.
    tools: Option<&'static Tools>,
    /// Whether this message's text, and its thinking, came as deltas.
    streamed: [bool; 2],
    /// Whether anything of this run has been shown, so that `agent_end` does not show it again.
    shown: bool,
    subagents: Subagents,
    /// Whether the thread has been told that a request was declined.
    has_declined: bool,
    /// Whether the runtime has been told that the thread plans.
    pub plans: bool,
    /// What the guard saw of calls that have not ended yet.
    pub changes: HashMap<String, Vec<Change>>,
}

impl Stream {
    pub fn new(cwd: PathBuf, tools: Option<&'static Tools>) -> Self {
        Self {
            cwd,
            tools,
            streamed: [false; 2],
            shown: false,
            subagents: Subagents::default(),
            has_declined: false,
            plans: false,
            changes: HashMap::new(),
        }
    }

    pub fn translate(&mut self, frame: Frame) -> Vec<Signal> {
        let warn = |text: &str| vec![Signal::Show(Event::warning(text))];
        match frame {
            Frame::TextDelta { text } => self.delta(0, Event::Text(text)),
            Frame::ThoughtDelta { text } => self.delta(1, Event::Thought(text)),
            Frame::AgentStart => {
                (self.streamed, self.shown) = ([false; 2], false);
                vec![Signal::Started]
            }
            Frame::MessageEnd { message, .. } => self.message(*message),
            Frame::AgentEnd { messages, is_terminal } => self.end(messages, is_terminal != Some(false)),
            Frame::ToolExecutionStart {
                tool_call_id,
                tool_name,
                args,
            } => {
                let call = tools::call(&tool_call_id, &tool_name, args, &self.cwd);
                let refused = self
                    .refusal(&tool_name)
                    .map(|refusal| Signal::Refused(refusal, call.title.clone()));
                [Signal::Show(Event::ToolStarted(Arc::new(call)))]
                    .into_iter()
                    .chain(refused)
                    .collect()
            }
            Frame::SubagentProgress { payload } => self.subagents.note(payload).map(Signal::Show).into_iter().collect(),
            Frame::ToolExecutionUpdate { tool_call_id, .. } if self.subagents.knows(&tool_call_id) => Vec::new(),
            Frame::ToolExecutionUpdate {
                tool_call_id: id,
                partial_result,
            } => {
                let terminal = partial_result
                    .details
                    .get("terminalId")
                    .and_then(Value::as_str)
                    .map(str::to_owned);
                vec![Signal::Show(Event::ToolProgress {
                    id,
                    output: plain(&partial_result.text()),
                    terminal,
                })]
            }
            Frame::ToolExecutionEnd {
                tool_call_id,
                tool_name,
                result,
                is_error,
            } => {
                let changes = self.take_changes(&tool_call_id);
                let nested = tools::nested_ended(&tool_call_id, &result.details);
                let events = match self.refusal(&tool_name) {
                    Some(refusal) => vec![Event::failed_tool(tool_call_id, &refusal.explained())],
                    None => tools::ended(
                        Message {
                            tool_call_id,
                            tool_name,
                            is_error: is_error || result.is_error,
                            ..*result
                        },
                        changes,
                        &self.cwd,
                    ),
                };
                nested.into_iter().chain(events).map(Signal::Show).collect()
            }
            Frame::CommandOutput { text } => said(&text),
            Frame::PromptResult {
                agent_invoked: Some(false),
            }
            | Frame::AgentSettled => vec![Signal::Ended],
            // A second response to a prompt that had been accepted.
            Frame::Response(Response {
                command,
                error: Some(error),
                ..
            }) if command == "prompt" => {
                vec![
                    Signal::Answered(Finish::Failed(failure(&error, None)), Tokens::default()),
                    Signal::Ended,
                ]
            }
            Frame::SessionInfoUpdate { title: Some(title) } => vec![Signal::Show(Event::Title(title))],
            Frame::AutoRetryStart {
                attempt,
                max_attempts,
                error_message,
            } => warn(&format!("Retrying ({attempt} of {max_attempts}): {error_message}")),
            Frame::RetryFallbackApplied { from, to } => warn(&format!("Falling back from {from} to {to}.")),
            Frame::CompactionStart => vec![Signal::Show(Event::Compaction(Compaction::Started))],
            Frame::CompactionEnd { error_message } => {
                vec![Signal::Show(Event::Compaction(
                    error_message.map_or(Compaction::Done, Compaction::Failed),
                ))]
            }
            Frame::Notice { level, message } if level != "info" => warn(&message),
            Frame::ExtensionError { extension_path, error } => {
                warn(&format!("The extension {extension_path} failed: {error}"))
            }
            Frame::UnservedRequest { kind, .. } if !self.has_declined => {
                self.has_declined = true;
                let name = code_span(&kind);
                warn(&format!(
                    "The agent made a request that omp-acp does not understand ({name}). It was declined."
                ))
            }
            Frame::ExtensionUiRequest(request) if request.method == "notify" => said(&request.message),
            Frame::ExtensionUiRequest(request) if request.widget_lines.iter().any(|line| !line.trim().is_empty()) => {
                vec![Signal::Show(Event::aside(&plain(&request.widget_lines.join("\n"))))]
            }
            _ => Vec::new(),
        }
    }

    fn delta(&mut self, stream: usize, event: Event) -> Vec<Signal> {
        (self.streamed[stream], self.shown) = (true, true);
        vec![Signal::Show(event)]
    }

    fn refusal(&self, tool: &str) -> Option<Refusal> {
        if self.plans && Tools::FOR_PLANS.contains(&tool) {
            return None;
        }
        self.tools?.admit_name(tool).err()
    }

    /// What a call has changed, itself or through the tools that it ran as commands.
    fn take_changes(&mut self, call: &str) -> Vec<Change> {
        let nested = tools::nested_prefix(call);
        let mut taken: Vec<_> = self
            .changes
            .extract_if(|id, _| id == call || id.starts_with(&nested))
            .collect();
        // The ids end in a count, so this is the order in which they ran.
        taken.sort_by_key(|(id, _)| (id.len(), id.clone()));
        taken.into_iter().flat_map(|(_, changes)| changes).collect()
    }

    fn message(&mut self, message: Message) -> Vec<Signal> {
        if message.role != "assistant" {
            let is_shown = message.role == "custom" && message.display && message.attribution != "user";
            return is_shown
                .then(|| Signal::Show(Event::aside(&message.text())))
                .into_iter()
                .collect();
        }
        let ([text_streamed, thinking_streamed], answered) = (
            std::mem::take(&mut self.streamed),
            Signal::Answered(finish(&message), message.usage),
        );
        self.shown = true;
        let unstreamed = message.content.into_iter().filter_map(|block| match block {
            Block::Text { text } if !text_streamed => Some(Event::Text(text)),
            Block::Thinking { thinking } if !thinking_streamed => Some(Event::Thought(thinking)),
            _ => None,
        });
        unstreamed
            .chain([Event::Pause])
            .map(Signal::Show)
            .chain([answered])
            .collect()
    }

    fn end(&mut self, mut answers: Vec<Message>, is_terminal: bool) -> Vec<Signal> {
        answers.retain(|message| message.role == "assistant");
        let mut signals: Vec<Signal> = match self.shown {
            true => answers
                .last()
                .map(|last| Signal::Answered(finish(last), Tokens::default()))
                .into_iter()
                .collect(),
            false => answers.into_iter().flat_map(|answer| self.message(answer)).collect(),
        };
        self.shown = false;
        signals.push(if is_terminal { Signal::Ended } else { Signal::Paused });
        signals
    }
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
        let change = Change {
            path: "/project/a".into(),
            old: None,
            new: Some("new".to_owned()),
            ..Change::default()
        };
        stream.changes.insert("call:cmd:0".to_owned(), vec![change]);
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
    fn propose_is_refused_unless_the_thread_plans() {
        let mut stream = Stream::new("/project".into(), Some(&crate::agents::omp::grammar::TOOLS));
        assert_eq!(stream.refusal("propose"), Some(Refusal::Tool));
        stream.plans = true;
        assert_eq!(
            [stream.refusal("propose"), stream.refusal("bash")],
            [None, Some(Refusal::Execute)]
        );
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
