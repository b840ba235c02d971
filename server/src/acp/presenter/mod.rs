//! Events as ACP updates, with secrets taken out. Live and replayed events both come through here.

mod terminal;
mod tools;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use agent_client_protocol::v1::schema as wire;
use omp_acp_policy::authority::{Authority, Caller};
use omp_acp_policy::redaction::Stream;
use serde::Serialize;

use self::terminal::ShownTerminal;
use super::options::config_options;
use crate::contract::{Compaction, Event, Host};
use crate::secrets::Vault;
use crate::thread::Shows;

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
    /// Calls that start subagents. An editor that has resumed the thread does not know the earlier ones.
    delegations: HashSet<String>,
    shows: Shows,
    /// Commands whose output goes out as a terminal's.
    commands: HashMap<String, ShownTerminal>,
    /// With a count, it makes the ids of messages and compactions.
    pub id_prefix: String,
    count: u64,
    /// The id of the message that is being shown: the answer, the thinking and the prompt.
    messages: [Option<String>; 3],
    compaction: Option<String>,
}

impl Presenter {
    pub fn new(
        host: Arc<Host>,
        caller: Caller,
        shows: Shows,
        spellings: Vec<(PathBuf, PathBuf)>,
        mode: Authority,
    ) -> Self {
        Self {
            host,
            caller,
            spellings,
            streams: Default::default(),
            mode,
            terminals: HashSet::new(),
            in_terminal: HashSet::new(),
            delegations: HashSet::new(),
            shows,
            commands: HashMap::new(),
            id_prefix: uuid::Uuid::now_v7().simple().to_string(),
            count: 0,
            messages: Default::default(),
            compaction: None,
        }
    }

    pub fn present(&mut self, event: &Event) -> Vec<Update> {
        if let Some(aside) = self.as_thought(event) {
            return self.present(&aside);
        }
        let redactor = self.host.vault.redactor();
        let (flushed, pushed): (&[usize], _) = match event {
            Event::Text(text) => (&[1], Some((0, text))),
            Event::Thought(text) => (&[0], Some((1, text))),
            Event::Pause | Event::User(_) | Event::ToolStarted(_) => (&[1, 0], None),
            _ => (&[], None),
        };
        let mut pieces: Vec<(usize, String)> = flushed
            .iter()
            .map(|&stream| (stream, self.streams[stream].flush(&redactor)))
            .collect();
        pieces.extend(pushed.map(|(stream, text)| (stream, self.streams[stream].push(&redactor, text))));
        let chunks = pieces.into_iter().filter(|(_, text)| !text.is_empty());
        let mut updates: Vec<Update> = chunks
            .map(|(stream, text)| {
                let chunk = self.chunk(stream, self.host.vault.without_signatures(text).into());
                Update::Other([
                    wire::SessionUpdate::AgentMessageChunk,
                    wire::SessionUpdate::AgentThoughtChunk,
                ][stream](chunk))
            })
            .collect();
        if let Event::Options(options) = event
            && std::mem::replace(&mut self.mode, options.mode) != options.mode
        {
            updates.push(Update::Other(wire::SessionUpdate::CurrentModeUpdate(
                wire::CurrentModeUpdate::new(options.mode.id()),
            )));
        }
        updates.extend(self.update(event));
        match event {
            Event::Pause | Event::ToolStarted(_) => self.messages = Default::default(),
            Event::User(_) => self.messages[..2].fill(None),
            Event::Text(_) | Event::Thought(_) => self.messages[2] = None,
            _ => {}
        }
        updates
    }

    /// For an editor that has no update of that kind.
    fn as_thought(&self, event: &Event) -> Option<Event> {
        Some(Event::aside(&match event {
            Event::Warning(text) if !self.shows.notices => text.clone(),
            Event::Compaction(compaction) if !self.shows.compaction => match compaction {
                Compaction::Started => "Compacting the conversation.".to_owned(),
                Compaction::Failed(error) => format!("Compaction failed: {error}"),
                Compaction::Earlier => "The conversation was compacted here.".to_owned(),
                Compaction::Done => return None,
            },
            _ => return None,
        }))
    }

    fn next_id(&mut self) -> String {
        self.count += 1;
        format!("{}-{}", self.id_prefix, self.count)
    }

    fn chunk(&mut self, message: usize, content: wire::ContentBlock) -> wire::ContentChunk {
        let id = self.messages[message].take().unwrap_or_else(|| self.next_id());
        wire::ContentChunk::new(content).message_id(wire::MessageId::new(self.messages[message].insert(id).clone()))
    }

    fn compaction(&mut self, compaction: &Compaction) -> wire::CompactionUpdate {
        let id = self.compaction.take().unwrap_or_else(|| self.next_id());
        match compaction {
            Compaction::Started => {
                wire::CompactionUpdate::new(self.compaction.insert(id).clone(), wire::CompactionStatus::InProgress)
            }
            Compaction::Done | Compaction::Earlier => {
                wire::CompactionUpdate::new(id, wire::CompactionStatus::Completed)
            }
            Compaction::Failed(error) => {
                wire::CompactionUpdate::new(id, wire::CompactionStatus::Failed).error(self.host.vault.scrub(error))
            }
        }
    }

    fn update(&mut self, event: &Event) -> Option<Update> {
        use wire::SessionUpdate as To;
        if let Some(update) = self.terminal_update(event) {
            return Some(Update::Other(To::ToolCallUpdate(update)));
        }
        let vault = &self.host.clone().vault;
        Some(Update::Other(match event {
            Event::Text(_) | Event::Thought(_) | Event::Pause => return None,
            Event::User(content) => To::UserMessageChunk(self.chunk(2, content.block(|text| vault.scrub(text)))),
            Event::ToolStarted(call) => return Some(Update::ToolCall(self.announce(call))),
            Event::ToolAllowed(id) => tool_update(
                id,
                wire::ToolCallUpdateFields::new().status(wire::ToolCallStatus::InProgress),
            ),
            Event::Warning(text) => To::Notice(wire::Notice::new(wire::NoticeSeverity::Warning, vault.scrub(text))),
            Event::Compaction(compaction) => To::CompactionUpdate(self.compaction(compaction)),
            Event::ToolProgress { id, output, terminal } => {
                tool_update(id, self.progress(id, output, terminal.as_ref())?)
            }
            Event::Subagents { call, lines } => tool_update(call, self.subagents(call, lines)?),
            Event::ToolEnded(result) => tool_update(&result.id, self.result(result)),
            Event::Plan(entries) => {
                let scrub = |entry: &wire::PlanEntry| {
                    wire::PlanEntry::new(
                        vault.scrub(&entry.content),
                        entry.priority.clone(),
                        entry.status.clone(),
                    )
                };
                To::Plan(wire::Plan::new(entries.iter().map(scrub).collect()))
            }
            Event::Usage(usage) => To::UsageUpdate(
                wire::UsageUpdate::new(usage.used, usage.size).cost(wire::Cost::new(usage.dollars, "USD")),
            ),
            Event::Title(text) => To::SessionInfoUpdate(wire::SessionInfoUpdate::new().title(title(text, vault))),
            Event::Commands(commands) => {
                let commands = commands.iter().map(|command| {
                    let hint = command
                        .hint
                        .as_ref()
                        .map(|hint| wire::UnstructuredCommandInput::new(vault.scrub(hint)));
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
}

pub fn tool_update(id: &str, fields: wire::ToolCallUpdateFields) -> wire::SessionUpdate {
    wire::SessionUpdate::ToolCallUpdate(wire::ToolCallUpdate::new(id.to_owned(), fields))
}

/// One short line, of words rather than of an attached file. It is cut after it is redacted, so that no part of a secret is left.
pub fn title(text: &str, vault: &Vault) -> String {
    let text = vault.scrub(text);
    let lines = || text.lines().map(str::trim).filter(|line| !line.is_empty());
    let is_mention = |line: &str| {
        line.strip_prefix("@\"")
            .is_some_and(|rest| rest.find('"') == rest.len().checked_sub(1))
    };
    let line = lines()
        .find(|line| !is_mention(line))
        .or_else(|| lines().next())
        .unwrap_or_default();
    line.char_indices()
        .nth(TITLE_CHARACTERS)
        .map_or_else(|| line.to_owned(), |(at, _)| format!("{}…", &line[..at]))
}
