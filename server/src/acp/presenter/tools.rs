//! Tool calls as ACP has them.

use std::path::{Path, PathBuf};

use agent_client_protocol::v1::schema as wire;
use omp_acp_agents::contract::{Event, Location, Subagent, ToolCall, ToolContent, ToolKind, ToolResult};
use omp_acp_base::util::fence;

use super::terminal::ShownTerminal;
use super::{PathAlias, Presenter, title};
use crate::acp::excerpt;

impl Presenter {
    pub(super) fn announce(&mut self, call: &ToolCall) -> wire::ToolCallUpdate {
        let status = match call.kind {
            // These wait for no permission.
            ToolKind::Read | ToolKind::Search | ToolKind::Think => wire::ToolCallStatus::InProgress,
            _ => wire::ToolCallStatus::Pending,
        };
        let mut update = self.call(call, status);
        if matches!(&*call.name, "task" | "eval") {
            self.delegations.insert(call.id.clone());
        }
        if self.optional_updates.terminal_output && call.name == "bash" {
            self.commands.insert(call.id.clone(), ShownTerminal::default());
            update.fields.content = Some(ShownTerminal::content(&call.id));
            let project = self.aliases.first().map(|alias| &alias.spelled);
            let named = call.input["cwd"].as_str().unwrap_or_default();
            let cwd = project.map(|project| {
                project
                    .join(self.host.vault.scrub(named))
                    .components()
                    .collect::<PathBuf>()
            });
            update.meta = Some(ShownTerminal::opened(&call.id, cwd.as_deref()));
        }
        update
    }

    /// `None` unless the event is about a command that is shown as a terminal.
    pub(super) fn terminal_update(&mut self, event: &Event) -> Option<wire::ToolCallUpdate> {
        let vault = &self.host.vault;
        let in_progress = wire::ToolCallUpdateFields::new().status(wire::ToolCallStatus::InProgress);
        match event {
            // The request for permission has replaced the call's content, so the terminal is put back.
            Event::ToolAllowed(id) if self.commands.contains_key(id) => {
                let fields = in_progress.content(ShownTerminal::content(id));
                Some(wire::ToolCallUpdate::new(id.clone(), fields))
            }
            // The command runs in a terminal of the editor's own, which shows the output.
            Event::ToolProgress {
                id,
                terminal: Some(terminal),
                ..
            } if self.terminals.contains(terminal) => {
                self.commands.remove(id);
                None
            }
            Event::ToolProgress { id, output, .. } => {
                let terminal = self.commands.get_mut(id)?;
                let so_far = vault.without_signatures(vault.redactor().unfinished(output));
                Some(wire::ToolCallUpdate::new(id.clone(), in_progress).meta(terminal.output(id, so_far)))
            }
            Event::ToolEnded(result) => {
                let terminal = self.commands.remove(&result.id)?;
                let mut output = String::new();
                for item in &result.content {
                    if let ToolContent::Text(text) | ToolContent::Output(text) = item {
                        output.push_str(&vault.scrub(text));
                    }
                }
                let meta = terminal.ended(&result.id, output, result);
                let fields = self.result(result).content(ShownTerminal::content(&result.id));
                Some(wire::ToolCallUpdate::new(result.id.clone(), fields).meta(meta))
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
        let mut fields = wire::ToolCallUpdateFields::new()
            .title(title)
            .name(vault.scrub(&call.name))
            .kind(call.kind)
            .status(status)
            .locations(self.locations(&call.locations));
        if !call.input.is_null() {
            fields.raw_input = Some(vault.redactor().json(&call.input));
        }
        wire::ToolCallUpdate::new(call.id.clone(), fields)
    }

    pub(super) fn progress(
        &mut self,
        id: &str,
        output: &str,
        terminal: Option<&String>,
    ) -> Option<wire::ToolCallUpdateFields> {
        let fields = wire::ToolCallUpdateFields::new();
        if let Some(terminal) = terminal
            && self.terminals.contains(terminal)
        {
            let is_first = self.in_terminal.insert(id.to_owned());
            if !is_first {
                return None;
            }
            return Some(fields.content(ShownTerminal::content(terminal)));
        }
        if output.is_empty() {
            return None;
        }
        let so_far = ToolContent::Output(self.host.vault.redactor().unfinished(output));
        Some(
            fields
                .status(wire::ToolCallStatus::InProgress)
                .content(self.content(&[so_far])),
        )
    }

    pub(super) fn subagents(&self, call: &str, agents: &[Subagent]) -> Option<wire::ToolCallUpdateFields> {
        if !self.delegations.contains(call) {
            return None;
        }
        // The agent may have cut a line in the middle of a secret.
        let redact_cut = |line: &String| match line.strip_suffix('…') {
            Some(start) => self.host.vault.redactor().unfinished(start) + "…",
            None => line.clone(),
        };
        let lines: Vec<String> = agents.iter().flat_map(|agent| &agent.lines).map(redact_cut).collect();
        let shown = ToolContent::Output(lines.join("\n"));
        Some(wire::ToolCallUpdateFields::new().content(self.content(&[shown])))
    }

    pub(super) fn result(&mut self, result: &ToolResult) -> wire::ToolCallUpdateFields {
        let status = if result.failed {
            wire::ToolCallStatus::Failed
        } else {
            wire::ToolCallStatus::Completed
        };
        let mut fields = wire::ToolCallUpdateFields::new().status(status);
        let was_in_terminal = self.in_terminal.remove(&result.id);
        if !was_in_terminal {
            fields.content = Some(self.content(&result.content));
        }
        if !result.locations.is_empty() {
            fields.locations = Some(self.locations(&result.locations));
        }
        if result.details.as_object().is_some_and(|details| !details.is_empty()) {
            fields.raw_output = Some(self.host.vault.redactor().json(&result.details));
        }
        fields
    }

    pub fn content(&self, content: &[ToolContent]) -> Vec<wire::ToolCallContent> {
        let vault = &self.host.vault;
        let item = |item: &ToolContent| match item {
            ToolContent::Text(plain) => vault.scrub(plain).into(),
            ToolContent::Output(output) => {
                let fence = fence(output, 3);
                vault.scrub(&format!("{fence}\n{}\n{fence}", output.trim_end())).into()
            }
            ToolContent::Image { mime_type, data } => {
                wire::ContentBlock::Image(wire::ImageContent::new(data, mime_type)).into()
            }
            ToolContent::Diff {
                path,
                old,
                new,
                lines_before,
            } => wire::Diff::new(vault.scrub(&self.editors_path(path)), vault.scrub(new))
                .old_text(old.as_deref().map(|old| vault.scrub(old)))
                .meta(excerpt::meta(*lines_before))
                .into(),
        };
        content.iter().map(item).collect()
    }

    /// An editor that opened a project through a symlink knows its files only by that path.
    pub fn editors_path(&self, path: &Path) -> String {
        for PathAlias { real, spelled } in &self.aliases {
            if let Ok(rest) = path.strip_prefix(real) {
                // `join` would add a slash where the rest is empty.
                let respelled: PathBuf = spelled.iter().chain(rest).collect();
                return respelled.display().to_string();
            }
        }
        path.display().to_string()
    }

    fn locations(&self, locations: &[Location]) -> Vec<wire::ToolCallLocation> {
        let location = |at: &Location| {
            wire::ToolCallLocation::new(self.host.vault.scrub(&self.editors_path(&at.path))).line(at.line)
        };
        locations.iter().map(location).collect()
    }
}
