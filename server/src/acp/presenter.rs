//! Events as ACP updates, with secrets taken out. Live and replayed events both come through here.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use agent_client_protocol::v1::schema as wire;
use omp_acp_policy::authority::{Authority, Caller};
use omp_acp_policy::redaction::Stream;
use serde::Serialize;

use super::options::config_options;
use crate::agent::{Event, Host, Location, ToolCall, ToolContent, ToolKind, ToolResult};
use crate::secrets::Vault;
use crate::util::fence;

const TITLE_CHARACTERS: usize = 120;

#[derive(Serialize)]
#[serde(tag = "sessionUpdate", rename_all = "snake_case")]
pub enum Update {
    /// The schema's own type leaves out a status or a kind that is the default, and not every editor fills it in.
    ToolCall(wire::ToolCallUpdate),
    #[serde(untagged)]
    Other(wire::SessionUpdate),
}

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

    pub fn present(&mut self, event: &Event) -> Vec<Update> {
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
        let mut updates: Vec<Update> = chunks
            .map(|(stream, text)| {
                let chunk = wire::ContentChunk::new(self.host.vault.without_signatures(text).into());
                Update::Other([wire::SessionUpdate::AgentMessageChunk, wire::SessionUpdate::AgentThoughtChunk][stream](
                    chunk,
                ))
            })
            .collect();
        if let Event::Options(options) = event
            && std::mem::replace(&mut self.mode, options.mode) != options.mode
        {
            updates.push(Update::Other(wire::SessionUpdate::CurrentModeUpdate(wire::CurrentModeUpdate::new(
                options.mode.id(),
            ))));
        }
        updates.extend(self.update(event));
        updates
    }

    fn update(&mut self, event: &Event) -> Option<Update> {
        use wire::SessionUpdate as To;
        let vault = &self.host.vault;
        Some(Update::Other(match event {
            Event::Text(_) | Event::Thought(_) | Event::Pause => return None,
            Event::User(content) => {
                To::UserMessageChunk(wire::ContentChunk::new(content.block(|text| vault.scrub(text))))
            }
            Event::ToolStarted(call) => {
                return Some(Update::ToolCall(self.call(call, wire::ToolCallStatus::InProgress)));
            }
            Event::ToolProgress { id, output, terminal } => {
                tool_update(id, self.progress(id, output, terminal.as_ref())?)
            }
            Event::ToolEnded(result) => tool_update(&result.id, self.result(result)),
            Event::Plan(entries) => {
                let scrub = |entry: &wire::PlanEntry| {
                    wire::PlanEntry::new(vault.scrub(&entry.content), entry.priority.clone(), entry.status.clone())
                };
                To::Plan(wire::Plan::new(entries.iter().map(scrub).collect()))
            }
            Event::Usage(usage) => To::UsageUpdate(
                wire::UsageUpdate::new(usage.used, usage.size).cost(wire::Cost::new(usage.dollars, "USD")),
            ),
            Event::Title(text) => To::SessionInfoUpdate(wire::SessionInfoUpdate::new().title(title(text, vault))),
            Event::Commands(commands) => {
                let commands = commands.iter().map(|command| {
                    let hint = command.hint.as_ref().map(|hint| wire::UnstructuredCommandInput::new(vault.scrub(hint)));
                    wire::AvailableCommand::new(&command.name, vault.scrub(&command.description))
                        .input(hint.map(wire::AvailableCommandInput::Unstructured))
                });
                To::AvailableCommandsUpdate(wire::AvailableCommandsUpdate::new(commands.collect()))
            }
            Event::Options(options) => {
                To::ConfigOptionUpdate(wire::ConfigOptionUpdate::new(config_options(options, self.caller)))
            }
        }))
    }

    pub fn call(&self, call: &ToolCall, status: wire::ToolCallStatus) -> wire::ToolCallUpdate {
        let vault = &self.host.vault;
        // Some editors show nothing of a command but its title, so that is never cut.
        let title = if call.kind == ToolKind::Execute { vault.scrub(&call.title) } else { title(&call.title, vault) };
        let fields = wire::ToolCallUpdateFields::new()
            .title(title)
            .kind(call.kind)
            .status(status)
            .locations(self.locations(&call.locations));
        wire::ToolCallUpdate::new(
            call.id.clone(),
            fields.raw_input(Some(vault.redactor().json(&call.input)).filter(|input| !input.is_null())),
        )
    }

    fn progress(&mut self, id: &str, output: &str, terminal: Option<&String>) -> Option<wire::ToolCallUpdateFields> {
        let fields = wire::ToolCallUpdateFields::new();
        if let Some(terminal) = terminal.filter(|terminal| self.terminals.contains(*terminal)) {
            let shown = vec![wire::ToolCallContent::Terminal(wire::Terminal::new(terminal.clone()))];
            return self.in_terminal.insert(id.to_owned()).then(|| fields.content(shown));
        }
        let so_far = ToolContent::Output(self.host.vault.redactor().unfinished(output));
        (!output.is_empty()).then(|| fields.status(wire::ToolCallStatus::InProgress).content(self.content(&[so_far])))
    }

    fn result(&mut self, result: &ToolResult) -> wire::ToolCallUpdateFields {
        let has_details = result.details.as_object().is_some_and(|details| !details.is_empty());
        wire::ToolCallUpdateFields::new()
            .status(if result.failed { wire::ToolCallStatus::Failed } else { wire::ToolCallStatus::Completed })
            .content((!self.in_terminal.remove(&result.id)).then(|| self.content(&result.content)))
            .locations((!result.locations.is_empty()).then(|| self.locations(&result.locations)))
            .raw_output(has_details.then(|| self.host.vault.redactor().json(&result.details)))
    }

    pub fn content(&self, content: &[ToolContent]) -> Vec<wire::ToolCallContent> {
        let vault = &self.host.vault;
        let item = |item: &ToolContent| match item {
            ToolContent::Text(plain) => vault.scrub(plain).into(),
            ToolContent::Output(output) => {
                vault.scrub(&format!("{0}\n{1}\n{0}", fence(output, 3), output.trim_end())).into()
            }
            ToolContent::Image { mime_type, data } => {
                wire::ContentBlock::Image(wire::ImageContent::new(data, mime_type)).into()
            }
            ToolContent::Diff { path, old, new } => wire::Diff::new(vault.scrub(&self.spell(path)), vault.scrub(new))
                .old_text(old.as_deref().map(|old| vault.scrub(old)))
                .into(),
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

    fn locations(&self, locations: &[Location]) -> Vec<wire::ToolCallLocation> {
        let location =
            |at: &Location| wire::ToolCallLocation::new(self.host.vault.scrub(&self.spell(&at.path))).line(at.line);
        locations.iter().map(location).collect()
    }
}

pub fn tool_update(id: &str, fields: wire::ToolCallUpdateFields) -> wire::SessionUpdate {
    wire::SessionUpdate::ToolCallUpdate(wire::ToolCallUpdate::new(id.to_owned(), fields))
}

/// One short line. It is cut after it is redacted, so that no part of a secret is left.
pub fn title(text: &str, vault: &Vault) -> String {
    let text = vault.scrub(text);
    let line = text.lines().map(str::trim).find(|line| !line.is_empty()).unwrap_or_default();
    line.char_indices().nth(TITLE_CHARACTERS).map_or_else(|| line.to_owned(), |(at, _)| format!("{}…", &line[..at]))
}
