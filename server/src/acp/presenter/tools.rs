//! Tool calls as ACP has them.

use std::path::Path;

use agent_client_protocol::v1::schema as wire;

use super::terminal::ShownTerminal;
use super::{Presenter, title};
use crate::contract::{Event, Location, ToolCall, ToolContent, ToolKind, ToolResult};
use crate::util::fence;

impl Presenter {
    /// What only reads needs no permission.
    pub(super) fn announce(&mut self, call: &ToolCall) -> wire::ToolCallUpdate {
        let only_reads = matches!(call.kind, ToolKind::Read | ToolKind::Search | ToolKind::Think);
        let mut update = self.call(
            call,
            if only_reads {
                wire::ToolCallStatus::InProgress
            } else {
                wire::ToolCallStatus::Pending
            },
        );
        self.delegations
            .extend(["task", "eval"].contains(&&*call.name).then(|| call.id.clone()));
        if self.shows.terminal_output && call.name == "bash" {
            self.commands.insert(call.id.clone(), ShownTerminal::default());
            (update.fields.content, update.meta) = (
                Some(ShownTerminal::content(&call.id)),
                Some(ShownTerminal::opened(&call.id)),
            );
        }
        update
    }

    /// `None` unless the event is about a command that is shown as a terminal.
    pub(super) fn terminal_update(&mut self, event: &Event) -> Option<wire::ToolCallUpdate> {
        let (vault, fields) = (
            &self.host.vault,
            wire::ToolCallUpdateFields::new().status(wire::ToolCallStatus::InProgress),
        );
        match event {
            // A request for permission has put its own content there.
            Event::ToolAllowed(id) if self.commands.contains_key(id) => Some(wire::ToolCallUpdate::new(
                id.clone(),
                fields.content(ShownTerminal::content(id)),
            )),
            Event::ToolProgress {
                id,
                terminal: Some(terminal),
                ..
            } if self.terminals.contains(terminal) => self.commands.remove(id).and(None),
            Event::ToolProgress { id, output, .. } => {
                let new = self
                    .commands
                    .get_mut(id)?
                    .output(id, vault.without_signatures(vault.redactor().unfinished(output)));
                Some(wire::ToolCallUpdate::new(id.clone(), fields).meta(new))
            }
            Event::ToolEnded(result) => {
                let texts = result.content.iter().filter_map(|item| {
                    if let ToolContent::Text(text) | ToolContent::Output(text) = item {
                        Some(vault.scrub(text))
                    } else {
                        None
                    }
                });
                let last = self
                    .commands
                    .remove(&result.id)?
                    .ended(&result.id, texts.collect(), result);
                Some(
                    wire::ToolCallUpdate::new(
                        result.id.clone(),
                        self.result(result).content(ShownTerminal::content(&result.id)),
                    )
                    .meta(last),
                )
            }
            _ => None,
        }
    }

    pub fn call(&self, call: &ToolCall, status: wire::ToolCallStatus) -> wire::ToolCallUpdate {
        let vault = &self.host.vault;
        // Some editors show nothing of a command but its title, so that is never cut.
        let title = if call.kind == ToolKind::Execute {
            vault.scrub(&call.title)
        } else {
            title(&call.title, vault)
        };
        let fields = wire::ToolCallUpdateFields::new()
            .title(title)
            .name(vault.scrub(&call.name))
            .kind(call.kind)
            .status(status)
            .locations(self.locations(&call.locations));
        wire::ToolCallUpdate::new(
            call.id.clone(),
            fields.raw_input(Some(vault.redactor().json(&call.input)).filter(|input| !input.is_null())),
        )
    }
    pub(super) fn progress(
        &mut self,
        id: &str,
        output: &str,
        terminal: Option<&String>,
    ) -> Option<wire::ToolCallUpdateFields> {
        let fields = wire::ToolCallUpdateFields::new();
        if let Some(terminal) = terminal.filter(|terminal| self.terminals.contains(*terminal)) {
            let shown = vec![wire::ToolCallContent::Terminal(wire::Terminal::new(terminal.clone()))];
            return self.in_terminal.insert(id.to_owned()).then(|| fields.content(shown));
        }
        let so_far = ToolContent::Output(self.host.vault.redactor().unfinished(output));
        (!output.is_empty()).then(|| {
            fields
                .status(wire::ToolCallStatus::InProgress)
                .content(self.content(&[so_far]))
        })
    }
    pub(super) fn subagents(&self, call: &str, lines: &[String]) -> Option<wire::ToolCallUpdateFields> {
        // The agent may have cut a line in the middle of a secret.
        let whole = |line: &String| {
            line.strip_suffix('…')
                .map_or(line.clone(), |start| self.host.vault.redactor().unfinished(start) + "…")
        };
        let shown = ToolContent::Output(lines.iter().map(whole).collect::<Vec<_>>().join("\n"));
        self.delegations
            .contains(call)
            .then(|| wire::ToolCallUpdateFields::new().content(self.content(&[shown])))
    }

    pub(super) fn result(&mut self, result: &ToolResult) -> wire::ToolCallUpdateFields {
        let has_details = result.details.as_object().is_some_and(|details| !details.is_empty());
        wire::ToolCallUpdateFields::new()
            .status(if result.failed {
                wire::ToolCallStatus::Failed
            } else {
                wire::ToolCallStatus::Completed
            })
            .content((!self.in_terminal.remove(&result.id)).then(|| self.content(&result.content)))
            .locations((!result.locations.is_empty()).then(|| self.locations(&result.locations)))
            .raw_output(has_details.then(|| self.host.vault.redactor().json(&result.details)))
    }

    pub fn content(&self, content: &[ToolContent]) -> Vec<wire::ToolCallContent> {
        let vault = &self.host.vault;
        let item = |item: &ToolContent| match item {
            ToolContent::Text(plain) => vault.scrub(plain).into(),
            ToolContent::Output(output) => vault
                .scrub(&format!("{0}\n{1}\n{0}", fence(output, 3), output.trim_end()))
                .into(),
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
