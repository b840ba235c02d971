//! Events as ACP updates, with secrets taken out. Live and replayed events both come through here.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use omp_acp_policy::authority::{Authority, Caller};
use omp_acp_policy::redaction::Stream;
use serde_json::{Value, json};

use super::options::config_options;
use crate::agent::{Content, Event, Host, Location, ToolCall, ToolContent, ToolKind};
use crate::secrets::Vault;
use crate::util::fence;

const TITLE_CHARACTERS: usize = 120;
const CHUNKS: [&str; 2] = ["agent_message_chunk", "agent_thought_chunk"];

pub struct Presenter {
    host: Arc<Host>,
    caller: Caller,
    /// Each directory's real path, and the editor's own spelling of it.
    spellings: Vec<(PathBuf, PathBuf)>,
    /// The answer and the thinking.
    streams: [Stream; 2],
    mode: Authority,
    /// Terminals that this editor made. Another editor would not know their ids.
    pub terminals: HashSet<String>,
    /// Calls that are shown by one of those terminals.
    in_terminal: HashSet<String>,
}

impl Presenter {
    pub fn new(host: Arc<Host>, caller: Caller, spellings: Vec<(PathBuf, PathBuf)>, mode: Authority) -> Self {
        Self {
            host,
            caller,
            spellings,
            streams: Default::default(),
            mode,
            terminals: HashSet::new(),
            in_terminal: HashSet::new(),
        }
    }

    pub fn present(&mut self, event: &Event) -> Vec<Value> {
        let redactor = self.host.vault.redactor();
        let (flushed, pushed): (&[usize], _) = match event {
            Event::Text(text) => (&[1], Some((0, text))),
            Event::Thought(text) => (&[0], Some((1, text))),
            Event::Pause | Event::User(_) | Event::ToolStarted(_) => (&[1, 0], None),
            _ => (&[], None),
        };
        let mut pieces: Vec<(usize, String)> =
            flushed.iter().map(|&stream| (stream, self.streams[stream].flush(&redactor))).collect();
        pieces.extend(pushed.map(|(stream, text)| (stream, self.streams[stream].push(&redactor, text))));
        let chunks = pieces.into_iter().filter(|(_, text)| !text.is_empty());
        let mut updates: Vec<Value> = chunks
            .map(|(stream, text)| json!({"sessionUpdate": CHUNKS[stream], "content": {"type": "text", "text": self.host.vault.without_signatures(text)}}))
            .collect();
        if let Event::Options(options) = event
            && std::mem::replace(&mut self.mode, options.mode) != options.mode
        {
            updates.push(json!({"sessionUpdate": "current_mode_update", "currentModeId": options.mode}));
        }
        if let Some((kind, mut update)) = self.update(event) {
            update["sessionUpdate"] = kind.into();
            updates.push(update);
        }
        updates
    }

    fn update(&mut self, event: &Event) -> Option<(&'static str, Value)> {
        let vault = &self.host.vault;
        Some(match event {
            Event::Text(_) | Event::Thought(_) | Event::Pause => return None,
            Event::User(content) => ("user_message_chunk", json!({"content": content.block(|text| vault.scrub(text))})),
            Event::ToolStarted(call) => ("tool_call", self.call(call, "in_progress")),
            Event::ToolProgress { id, terminal: Some(terminal), .. } if self.terminals.contains(terminal) => {
                self.in_terminal.insert(id.clone()).then_some(())?;
                (
                    "tool_call_update",
                    json!({"toolCallId": id, "content": [{"type": "terminal", "terminalId": terminal}]}),
                )
            }
            Event::ToolProgress { output, .. } if output.is_empty() => return None,
            Event::ToolProgress { id, output, .. } => {
                let content = self.content(&[ToolContent::Output(vault.redactor().unfinished(output))]);
                ("tool_call_update", json!({"toolCallId": id, "status": "in_progress", "content": content}))
            }
            Event::ToolEnded(result) => {
                let mut update =
                    json!({"toolCallId": result.id, "status": if result.failed { "failed" } else { "completed" }});
                if !self.in_terminal.remove(&result.id) {
                    update["content"] = self.content(&result.content);
                }
                if !result.locations.is_empty() {
                    update["locations"] = self.locations(&result.locations);
                }
                if result.details.as_object().is_some_and(|details| !details.is_empty()) {
                    update["rawOutput"] = vault.redactor().json(&result.details);
                }
                ("tool_call_update", update)
            }
            Event::Plan(items) => {
                let entries = items.iter().map(
                    |item| json!({"content": vault.scrub(&item.content), "priority": "medium", "status": item.status}),
                );
                ("plan", json!({"entries": entries.collect::<Value>()}))
            }
            Event::Usage(usage) => (
                "usage_update",
                json!({"used": usage.used, "size": usage.size, "cost": {"amount": usage.dollars, "currency": "USD"}}),
            ),
            Event::Title(text) => ("session_info_update", json!({"title": title(text, vault)})),
            Event::Commands(commands) => {
                let commands = commands.iter().map(|command| {
                    let input = command.hint.as_ref().map(|hint| json!({"hint": vault.scrub(hint)}));
                    json!({"name": command.name, "description": vault.scrub(&command.description), "input": input})
                });
                ("available_commands_update", json!({"availableCommands": commands.collect::<Value>()}))
            }
            Event::Options(options) => {
                ("config_option_update", json!({"configOptions": config_options(options, self.caller)}))
            }
        })
    }

    pub fn call(&self, call: &ToolCall, status: &str) -> Value {
        let vault = &self.host.vault;
        json!({
            "toolCallId": call.id,
            // Some editors show nothing of a command but its title, so that is never cut.
            "title": if matches!(call.kind, ToolKind::Execute) { vault.scrub(&call.title) } else { title(&call.title, vault) },
            "kind": call.kind,
            "status": status,
            "locations": self.locations(&call.locations),
            "rawInput": vault.redactor().json(&call.input),
        })
    }

    pub fn content(&self, content: &[ToolContent]) -> Value {
        let vault = &self.host.vault;
        let text =
            |text: String| json!({"type": "content", "content": Content::Text(text).block(|text| vault.scrub(text))});
        let item = |item: &ToolContent| match item {
            ToolContent::Text(plain) => text(plain.clone()),
            ToolContent::Output(output) => text(format!("{0}\n{1}\n{0}", fence(output, 3), output.trim_end())),
            ToolContent::Image { mime_type, data } => {
                json!({"type": "content", "content": {"type": "image", "mimeType": mime_type, "data": data}})
            }
            ToolContent::Diff { path, old, new } => {
                json!({"type": "diff", "path": vault.scrub(&self.spell(path)), "oldText": old.as_deref().map(|old| vault.scrub(old)), "newText": vault.scrub(new)})
            }
        };
        content.iter().map(item).collect()
    }

    /// An editor that opened a project through a symlink knows its files only by that path.
    pub fn spell(&self, path: &Path) -> String {
        let respelled = self
            .spellings
            .iter()
            .find_map(|(real, spelled)| Some(spelled.iter().chain(path.strip_prefix(real).ok()?).collect()));
        respelled.unwrap_or(path.to_owned()).display().to_string()
    }

    fn locations(&self, locations: &[Location]) -> Value {
        locations
            .iter()
            .map(|location| json!({"path": self.host.vault.scrub(&self.spell(&location.path)), "line": location.line}))
            .collect()
    }
}

/// One short line. It is cut after it is redacted, so that no part of a secret is left.
pub fn title(text: &str, vault: &Vault) -> String {
    let text = vault.scrub(text);
    let line = text.lines().map(str::trim).find(|line| !line.is_empty()).unwrap_or_default();
    line.char_indices().nth(TITLE_CHARACTERS).map_or_else(|| line.to_owned(), |(at, _)| format!("{}…", &line[..at]))
}
