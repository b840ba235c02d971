//! What we ask of a runtime, and what it answers.

use std::path::PathBuf;

use agent_client_protocol::v1::schema as wire;
use omp_acp_base::store::{Choice, Spent};
use omp_acp_policy::commands::Harmless;
use serde::{Deserialize, Serialize};

use crate::startup::Services;

#[derive(Clone, Default)]
pub struct Opening {
    pub thread: String,
    /// `None` until the thread's first turn.
    pub file: Option<PathBuf>,
    /// The runtime has this thread open, and nobody else has written its file since.
    pub is_current: bool,
    /// The directories in the thread's file were added in the agent's terminal, and stay.
    pub keeps_directories: bool,
    pub choice: Choice,
    pub title: Option<String>,
    pub services: Services,
    pub plans: bool,
    pub mcp_servers: Vec<wire::McpServer>,
    /// What the model is told with the prompt, and the user is not shown.
    pub note: Option<String>,
    /// The most that the thread may spend, in dollars.
    pub max_cost: Option<f64>,
    pub spent: Spent,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    Text(String),
    Image {
        mime_type: String,
        data: String,
    },
    /// A file or an address that the user points at.
    Link {
        name: String,
        uri: String,
    },
    /// A file's text, as the editor has it.
    Embedded {
        uri: String,
        text: String,
    },
}

impl Content {
    /// As an ACP content block, with its text put through `scrub`.
    pub fn block(&self, scrub: impl Fn(&str) -> String) -> wire::ContentBlock {
        match self {
            Self::Text(text) => scrub(text).into(),
            Self::Image { mime_type, data } => wire::ContentBlock::Image(wire::ImageContent::new(data, mime_type)),
            Self::Link { name, uri } => {
                wire::ContentBlock::ResourceLink(wire::ResourceLink::new(scrub(name), scrub(uri)))
            }
            Self::Embedded { uri, text } => {
                let file = wire::TextResourceContents::new(scrub(text), scrub(uri));
                wire::ContentBlock::Resource(wire::EmbeddedResource::new(
                    wire::EmbeddedResourceResource::TextResourceContents(file),
                ))
            }
        }
    }

    /// `None` for a kind that no agent takes.
    pub fn from_block(block: wire::ContentBlock) -> Option<Self> {
        use wire::EmbeddedResourceResource::{BlobResourceContents, TextResourceContents};
        Some(match block {
            wire::ContentBlock::Text(block) => Self::Text(block.text),
            wire::ContentBlock::Image(image) => Self::Image {
                mime_type: image.mime_type,
                data: image.data,
            },
            wire::ContentBlock::ResourceLink(link) => Self::Link {
                name: link.name,
                uri: link.uri,
            },
            wire::ContentBlock::Resource(embedded) => match embedded.resource {
                TextResourceContents(file) => Self::Embedded {
                    uri: file.uri,
                    text: file.text,
                },
                BlobResourceContents(file) => match file.mime_type.filter(|kind| kind.starts_with("image/")) {
                    Some(mime_type) => Self::Image {
                        mime_type,
                        data: file.blob,
                    },
                    None => Self::Link {
                        name: file.uri.clone(),
                        uri: file.uri,
                    },
                },
                _ => return None,
            },
            _ => return None,
        })
    }
}

#[derive(Clone)]
pub struct Prompt(pub Vec<Content>);

impl Prompt {
    /// Editors put the files that are attached before what was typed, and an agent looks for a command only at the start.
    pub fn with_command_first(mut self, catalog: &Catalog) -> Self {
        let Some(command) = self.command(catalog) else {
            return self;
        };
        let is_typed = |content: &Content| matches!(content, Content::Text(text) if !text.trim().is_empty());
        let Some(typed_at) = self.0.iter().position(is_typed) else {
            return self;
        };
        if command.takes_context {
            self.0.rotate_left(typed_at);
        } else {
            self.0.drain(..typed_at);
            self.0
                .retain(|content| matches!(content, Content::Text(_) | Content::Link { .. }));
        }
        self
    }

    /// The command that the first word names.
    fn command<'a>(&self, catalog: &'a Catalog) -> Option<&'a SlashCommand> {
        let first_word = self.texts().flat_map(str::split_whitespace).next()?;
        let wanted = first_word.strip_prefix('/')?;
        let is_wanted = |command: &&SlashCommand| command.all_names().any(|name| name == wanted);
        catalog.commands.iter().find(is_wanted)
    }

    /// The first text that is not blank, which is what the user has typed. Empty if there is none.
    pub fn typed(&self) -> &str {
        self.texts().find(|text| !text.trim().is_empty()).unwrap_or_default()
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|content| match content {
            Content::Text(text) => Some(text.as_str()),
            _ => None,
        })
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct Catalog {
    pub models: Vec<Model>,
    /// What a new thread starts with.
    pub initial: Choice,
    pub commands: Vec<SlashCommand>,
    /// What a new thread opens with.
    pub greeting: Option<String>,
    pub presets: Presets,
}

/// The user's named sets of models.
#[serde_with::apply(_ => #[serde(default, deserialize_with = "omp_acp_base::util::or_default")])]
#[derive(Clone, Default, PartialEq, Deserialize)]
pub struct Presets {
    pub names: Vec<String>,
    pub active: Option<String>,
}

/// When a message that is sent into a running turn reaches the model.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SteeringQueue {
    /// At its next step.
    #[default]
    Steering,
    /// When it would otherwise stop.
    FollowUp,
}

impl Catalog {
    pub fn model(&self, id: &str) -> Option<&Model> {
        self.models.iter().find(|model| model.id == id)
    }

    pub fn lacks(&self, model: Option<&str>) -> bool {
        model.is_some_and(|id| self.model(id).is_none())
    }
}

#[derive(Clone, PartialEq)]
pub struct Model {
    /// `provider/id`
    pub id: String,
    pub name: String,
    pub levels: Vec<String>,
}

#[derive(Clone, PartialEq)]
pub struct SlashCommand {
    pub name: String,
    pub aliases: Vec<String>,
    pub description: String,
    pub hint: Option<String>,
    pub harmless: Harmless,
    /// It becomes a prompt, so the files that came with it are of use.
    pub takes_context: bool,
    pub origin: Origin,
}

/// What a slash command is made of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// A part of the agent itself.
    BuiltIn,
    /// An extension or a script, which may have come with the agent.
    Code,
    /// A prompt.
    Text,
}

impl SlashCommand {
    pub fn new(name: &str, description: &str, harmless: Harmless) -> Self {
        Self {
            name: name.to_owned(),
            aliases: Vec::new(),
            description: description.to_owned(),
            hint: None,
            harmless,
            takes_context: false,
            origin: Origin::BuiltIn,
        }
    }

    /// Its aliases and its name.
    pub fn all_names(&self) -> impl Iterator<Item = &str> {
        self.aliases.iter().chain([&self.name]).map(String::as_str)
    }
}

#[derive(Clone, Default)]
pub struct Activity {
    pub busy: bool,
    /// A job or a subagent is still at work, and will start a turn when it reports.
    pub background: bool,
    pub jobs: Vec<BackgroundJob>,
    /// Where it works now, which a command such as `/move` or `/add-dir` may have changed.
    pub cwd: Option<PathBuf>,
    pub directories: Vec<PathBuf>,
    pub choice: Choice,
    pub title: Option<String>,
    pub usage: Option<super::Usage>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct BackgroundJob {
    pub id: String,
    pub label: String,
    /// In milliseconds since 1970, if the agent says.
    #[serde(default, skip_serializing)]
    pub started: Option<i64>,
}

/// What an agent's protocol allows beyond a prompt and its answer.
#[derive(Clone, Copy, Default)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "an agent has any of them without the others"
)]
pub struct Abilities {
    /// It drafts a plan and hands it in. With any other, the answer is the plan.
    pub plans: bool,
    /// Its conversation can go back a turn.
    pub goes_back: bool,
    /// Each of its calls waits for us before and after it runs. With any other, the whole run is one call.
    pub announces_calls: bool,
    pub has_jobs: bool,
    /// It gives [`Opening::note`] to the model. With any other, a note goes with the prompt.
    pub takes_notes: bool,
    /// It has [`super::Driver::interject`].
    pub takes_asides: bool,
    pub caps_cost: bool,
    /// All of it can run in a sandbox.
    pub has_sandbox: bool,
}
