//! Events as ACP updates, with secrets taken out. Live and replayed events both come through here.

mod subagents;
mod terminal;
mod tools;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use agent_client_protocol::v1::schema as wire;
use omp_acp_agents::contract::{Compaction, Event, Host, SlashCommand, SubagentState};
use omp_acp_base::disk::Disk;
use omp_acp_base::secrets::Vault;
use omp_acp_policy::authority::{Authority, Caller};
use omp_acp_policy::confinement::Files;
use omp_acp_policy::redaction::Stream;
use serde::Serialize;

use self::subagents::Child;
use self::terminal::ShownTerminal;
use super::options::config_options;
use crate::thread::OptionalUpdates;

const TITLE_CHARACTERS: usize = 120;

#[derive(Serialize)]
#[serde(tag = "sessionUpdate", rename_all = "snake_case")]
pub enum Update {
    /// The schema's own type leaves out a status or a kind that is the default, and not every editor fills it in.
    ToolCall(wire::ToolCallUpdate),
    #[serde(untagged)]
    Other(wire::SessionUpdate),
}

/// A directory's real path, and the path by which the editor knows it.
#[derive(Clone)]
pub struct PathAlias {
    real: PathBuf,
    spelled: PathBuf,
}

impl PathAlias {
    pub fn of(spelled: PathBuf, disk: Disk) -> Self {
        Self {
            real: disk.resolve(&spelled),
            spelled,
        }
    }
}

/// The two kinds of text that an agent streams.
#[derive(Clone, Copy)]
enum Channel {
    Answer,
    Thought,
}

#[derive(Default)]
struct ChannelState {
    /// Holds back text that may be the start of a secret.
    stream: Stream,
    /// The id of the message that is being shown.
    message: Option<String>,
}

pub struct Presenter {
    host: Arc<Host>,
    caller: Caller,
    aliases: Vec<PathAlias>,
    answer: ChannelState,
    thought: ChannelState,
    mode: Authority,
    /// Terminals that this editor made. Another editor would not know their ids.
    pub terminals: HashSet<String>,
    /// Calls that are shown by one of those terminals.
    in_terminal: HashSet<String>,
    /// Calls that start subagents. An editor that has resumed the thread does not know the earlier ones.
    delegations: HashSet<String>,
    /// What this editor was last told of each subagent, by its id as a session.
    subagent_states: HashMap<String, SubagentState>,
    /// By name, the subagents that this editor knows as sessions.
    children: HashMap<String, Child>,
    optional_updates: OptionalUpdates,
    /// Commands whose output goes out as a terminal's.
    commands: HashMap<String, ShownTerminal>,
    /// With a count, it makes the ids of messages and compactions.
    pub id_prefix: String,
    count: u64,
    /// The id of the user's message that is being shown.
    user_message: Option<String>,
    /// The id of the compaction that is in progress.
    compaction: Option<String>,
}

impl Presenter {
    pub fn new(
        host: Arc<Host>,
        caller: Caller,
        optional_updates: OptionalUpdates,
        aliases: Vec<PathAlias>,
        mode: Authority,
    ) -> Self {
        Self {
            host,
            caller,
            aliases,
            answer: ChannelState::default(),
            thought: ChannelState::default(),
            mode,
            terminals: HashSet::new(),
            in_terminal: HashSet::new(),
            delegations: HashSet::new(),
            subagent_states: HashMap::new(),
            children: HashMap::new(),
            optional_updates,
            commands: HashMap::new(),
            id_prefix: uuid::Uuid::now_v7().simple().to_string(),
            count: 0,
            user_message: None,
            compaction: None,
        }
    }

    pub fn present(&mut self, event: &Event) -> Vec<Update> {
        if let Some(aside) = self.as_thought(event) {
            return self.present(&aside);
        }
        let mut updates = self.text_updates(event);
        if let Event::Options(options) = event
            && self.mode != options.mode
        {
            self.mode = options.mode;
            let update = wire::CurrentModeUpdate::new(options.mode.id());
            updates.push(Update::Other(wire::SessionUpdate::CurrentModeUpdate(update)));
        }
        updates.extend(self.update(event));
        updates.extend(self.subagent_updates(event));
        self.end_messages(event);
        updates
    }

    /// The text that the event brings, after any held-back text that it ends.
    fn text_updates(&mut self, event: &Event) -> Vec<Update> {
        let redactor = self.host.vault.redactor();
        let pieces = match event {
            Event::Text(text) => [
                (Channel::Thought, self.thought.stream.flush(&redactor)),
                (Channel::Answer, self.answer.stream.push(&redactor, text)),
            ],
            Event::Thought(text) => [
                (Channel::Answer, self.answer.stream.flush(&redactor)),
                (Channel::Thought, self.thought.stream.push(&redactor, text)),
            ],
            Event::Pause | Event::User(_) | Event::ToolStarted(_) => [
                (Channel::Thought, self.thought.stream.flush(&redactor)),
                (Channel::Answer, self.answer.stream.flush(&redactor)),
            ],
            _ => return Vec::new(),
        };
        let mut updates = Vec::new();
        for (channel, text) in pieces {
            if !text.is_empty() {
                updates.push(Update::Other(self.agent_chunk(channel, text)));
            }
        }
        updates
    }

    /// The next chunk of a message that the event has ended gets a new id.
    fn end_messages(&mut self, event: &Event) {
        if matches!(event, Event::Pause | Event::ToolStarted(_) | Event::User(_)) {
            self.answer.message = None;
            self.thought.message = None;
        }
        if matches!(
            event,
            Event::Pause | Event::ToolStarted(_) | Event::Text(_) | Event::Thought(_)
        ) {
            self.user_message = None;
        }
    }

    /// A warning or a compaction as a thought, if the editor has no update of that kind.
    fn as_thought(&self, event: &Event) -> Option<Event> {
        let text = match event {
            Event::Warning(text) if !self.optional_updates.notices => text.clone(),
            Event::Compaction(compaction) if !self.optional_updates.compaction => match compaction {
                Compaction::Started => "Compacting the conversation.".to_owned(),
                Compaction::Failed(error) => format!("Compaction failed: {error}"),
                Compaction::Earlier => "The conversation was compacted here.".to_owned(),
                Compaction::Done => return None,
            },
            _ => return None,
        };
        Some(Event::aside(&text))
    }

    fn next_id(&mut self) -> String {
        self.count += 1;
        format!("{}-{}", self.id_prefix, self.count)
    }

    fn channel(&mut self, channel: Channel) -> &mut ChannelState {
        match channel {
            Channel::Answer => &mut self.answer,
            Channel::Thought => &mut self.thought,
        }
    }

    fn agent_chunk(&mut self, channel: Channel, text: String) -> wire::SessionUpdate {
        let id = self.channel(channel).message.take().unwrap_or_else(|| self.next_id());
        self.channel(channel).message = Some(id.clone());
        let content = self.host.vault.without_signatures(text).into();
        let chunk = wire::ContentChunk::new(content).message_id(wire::MessageId::new(id));
        match channel {
            Channel::Answer => wire::SessionUpdate::AgentMessageChunk(chunk),
            Channel::Thought => wire::SessionUpdate::AgentThoughtChunk(chunk),
        }
    }

    fn user_chunk(&mut self, content: wire::ContentBlock) -> wire::ContentChunk {
        let id = self.user_message.take().unwrap_or_else(|| self.next_id());
        self.user_message = Some(id.clone());
        wire::ContentChunk::new(content).message_id(wire::MessageId::new(id))
    }

    fn compaction(&mut self, compaction: &Compaction) -> wire::CompactionUpdate {
        let id = self.compaction.take().unwrap_or_else(|| self.next_id());
        match compaction {
            Compaction::Started => {
                self.compaction = Some(id.clone());
                wire::CompactionUpdate::new(id, wire::CompactionStatus::InProgress)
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
        let update = match event {
            Event::Text(_) | Event::Thought(_) | Event::Pause | Event::OfSubagent(..) => return None,
            Event::User(content) => To::UserMessageChunk(self.user_chunk(content.block(|text| vault.scrub(text)))),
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
            Event::Subagents { call, agents } => tool_update(call, self.subagents(call, agents)?),
            Event::ToolEnded(result) => tool_update(&result.id, self.result(result)),
            Event::Plan(entries) => To::Plan(plan(entries, vault)),
            Event::Usage(usage) => To::UsageUpdate(
                wire::UsageUpdate::new(usage.used, usage.size).cost(wire::Cost::new(usage.dollars, "USD")),
            ),
            Event::Title(text) => {
                let update = wire::SessionInfoUpdate::new().title(title(text, vault));
                To::SessionInfoUpdate(update.updated_at(format!("{:.3}", jiff::Timestamp::now())))
            }
            Event::Commands(commands) => {
                let commands = commands.iter().map(|command| available_command(command, vault));
                To::AvailableCommandsUpdate(wire::AvailableCommandsUpdate::new(commands.collect()))
            }
            Event::Options(options) => {
                To::ConfigOptionUpdate(wire::ConfigOptionUpdate::new(config_options(options, self.caller)))
            }
        };
        Some(Update::Other(update))
    }
}

fn plan(entries: &[wire::PlanEntry], vault: &Vault) -> wire::Plan {
    let scrub = |entry: &wire::PlanEntry| {
        wire::PlanEntry::new(
            vault.scrub(&entry.content),
            entry.priority.clone(),
            entry.status.clone(),
        )
    };
    wire::Plan::new(entries.iter().map(scrub).collect())
}

fn available_command(command: &SlashCommand, vault: &Vault) -> wire::AvailableCommand {
    let hint = command
        .hint
        .as_ref()
        .map(|hint| wire::UnstructuredCommandInput::new(vault.scrub(hint)));
    wire::AvailableCommand::new(&command.name, vault.scrub(&command.description))
        .input(hint.map(wire::AvailableCommandInput::Unstructured))
}

pub fn tool_update(id: &str, fields: wire::ToolCallUpdateFields) -> wire::SessionUpdate {
    wire::SessionUpdate::ToolCallUpdate(wire::ToolCallUpdate::new(id.to_owned(), fields))
}

/// The first line that does more than mention a file, shortened.
/// It is redacted before it is cut, so that no part of a secret is left.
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
    match line.char_indices().nth(TITLE_CHARACTERS) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line.to_owned(),
    }
}
