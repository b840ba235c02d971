//! The files that a `write` or an `edit` will touch.

use std::path::{Path, PathBuf};

use omp_acp_base::disk::{Disk, Stamp, blocking};
use omp_acp_policy::confinement::Files;
use serde::Deserialize;
use serde_json::Value;

use super::Begin;
use super::previews::PreviewedFile;
use crate::contract::ToolCall;
use crate::pi_rpc::RpcRuntime;
use crate::pi_rpc::targets::{PathSyntax, Target};

/// What the agent's own parser finds in an edit.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Inspection {
    format: String,
    paths: Vec<String>,
    file_ops: Vec<FileOperation>,
}

#[derive(Deserialize)]
struct FileOperation {
    kind: String,
    path: String,
    to: Option<String>,
}

/// What one call names.
#[derive(Clone)]
pub struct Writes {
    named: Vec<NamedFile>,
    /// The call touches nothing but these.
    are_all: bool,
    /// The agent may make its file executable.
    is_script: bool,
    cwd: PathBuf,
}

#[derive(Clone)]
struct NamedFile {
    target: Target,
    action: FileAction,
    /// If it is not there, the agent looks for a file whose path ends in this one.
    must_exist: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FileAction {
    Written,
    Deleted,
    MovedTo(PathBuf),
}

/// A file as the call names it, and where that leads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CallFile {
    pub path: PathBuf,
    pub real: PathBuf,
    /// Its destination is a real path.
    pub action: FileAction,
}

/// How the disk stands to a call's paths at one moment.
#[derive(PartialEq, Eq)]
pub struct ResolvedWrites {
    pub files: Vec<CallFile>,
    pub makes_executable: bool,
    pub has_missing_file: bool,
    /// A yes is to the change that the question has shown, so it holds only while the files are as they were.
    stamps: Vec<Option<Stamp>>,
}

impl Writes {
    /// `None` for a call that is no `write` or `edit` of files.
    pub fn of(begin: &Begin, call: &ToolCall, runtime: &RpcRuntime) -> Option<Self> {
        if !["write", "write local://", "edit"].contains(&call.name.as_str()) {
            return None;
        }
        let path_syntax = runtime.tools.path_syntax;
        let home = &runtime.context.startup.confinement.home;
        let target = |text: &str| Target::of(text, path_syntax, &begin.cwd, home);
        let is_omps_edit = path_syntax == PathSyntax::Omp && call.name == "edit";
        let mut writes = Self {
            named: Vec::new(),
            are_all: !is_omps_edit || begin.edit.as_ref().is_some_and(|edit| !edit.paths.is_empty()),
            is_script: path_syntax == PathSyntax::Omp && call.input["content"].as_str().is_some_and(may_be_script),
            cwd: begin.cwd.clone(),
        };
        if let Some(edit) = &begin.edit {
            for path in &edit.paths {
                let operation = edit.file_ops.iter().find(|operation| operation.path == *path);
                let action = match operation {
                    Some(FileOperation { to: Some(to), .. }) => target(to).file().cloned().map(FileAction::MovedTo),
                    Some(FileOperation { kind, .. }) if kind == "delete" => Some(FileAction::Deleted),
                    _ => None,
                };
                let must_exist = !is_created(path, &edit.format, &call.input);
                writes.add(target(path), action.unwrap_or(FileAction::Written), must_exist);
            }
            for operation in &edit.file_ops {
                writes.add(target(&operation.path), FileAction::Written, true);
                if let Some(to) = &operation.to {
                    writes.add(target(to), FileAction::Written, false);
                }
            }
        }
        // A hook adds the paths that it finds to an edit's own arguments.
        let listed = call.input["paths"].as_array().into_iter().flatten();
        for path in listed.chain([&call.input["path"]]).filter_map(Value::as_str) {
            writes.add(target(path), FileAction::Written, is_omps_edit);
        }
        Some(writes)
    }

    fn add(&mut self, target: Target, action: FileAction, must_exist: bool) {
        if self.named.iter().all(|named| named.target != target) {
            self.named.push(NamedFile {
                target,
                action,
                must_exist,
            });
        }
    }

    /// Adds the files that the agent has found in place of missing ones. Since that is a forecast, there may be more.
    pub fn add_previewed(&mut self, previewed: &[PreviewedFile]) {
        self.are_all = false;
        for file in previewed {
            let path = file.path_from(&self.cwd);
            let is_named = |named: &NamedFile| named.target.file() == Some(&path);
            if !self.named.iter().any(is_named) {
                self.named.retain(|named| !named.is_found_at(&path, &self.cwd));
                self.add(Target::Odd(path), FileAction::Written, false);
            }
        }
    }

    /// Whether they are only the thread's own notes.
    pub fn are_notes(&self) -> bool {
        self.are_all && !self.named.is_empty() && self.named.iter().all(|named| named.target == Target::Note)
    }

    /// The files that the call changes, if they are known and each path has one reading.
    pub fn plain_files(&self) -> Option<Vec<PathBuf>> {
        if !self.are_all {
            return None;
        }
        let mut files = Vec::new();
        for named in &self.named {
            match &named.target {
                Target::Plain(path) => files.push(path.clone()),
                Target::Note => {}
                Target::Odd(_) | Target::Address => return None,
            }
        }
        Some(files)
    }

    pub async fn resolve(&self) -> ResolvedWrites {
        let writes = self.clone();
        blocking(move |disk| writes.resolve_on(disk)).await
    }

    fn resolve_on(&self, disk: Disk) -> ResolvedWrites {
        let mut files = Vec::new();
        let mut has_missing_file = false;
        for named in &self.named {
            let Some(path) = named.target.file() else { continue };
            has_missing_file |= named.must_exist && !disk.exists(path);
            let action = match &named.action {
                FileAction::MovedTo(destination) => FileAction::MovedTo(disk.resolve(destination)),
                other => other.clone(),
            };
            files.push(CallFile {
                path: path.clone(),
                real: disk.resolve(path),
                action,
            });
        }
        let is_executable = |file: &CallFile| disk.facts(&file.real).is_some_and(|facts| facts.is_executable);
        ResolvedWrites {
            makes_executable: self.is_script && !files.iter().all(is_executable),
            has_missing_file,
            stamps: files.iter().map(|file| disk.stamp(&file.real)).collect(),
            files,
        }
    }
}

impl NamedFile {
    fn is_found_at(&self, found: &Path, cwd: &Path) -> bool {
        let relative = self.target.file().and_then(|path| path.strip_prefix(cwd).ok());
        self.must_exist && relative.is_some_and(|relative| found.ends_with(relative))
    }
}

impl CallFile {
    /// For a path that is real.
    pub fn at(path: PathBuf) -> Self {
        Self {
            real: path.clone(),
            path,
            action: FileAction::Written,
        }
    }

    pub fn is_moved_to(&self, other: &Self) -> bool {
        matches!(&self.action, FileAction::MovedTo(destination) if *destination == other.real)
    }

    /// The path that a question shows. Moving or deleting a link acts on the link itself.
    pub fn shown(&self) -> &Path {
        match self.action {
            FileAction::Written => &self.real,
            FileAction::Deleted | FileAction::MovedTo(_) => &self.path,
        }
    }
}

/// Whether an edit makes this file before it does anything else to it. Only two formats can make one.
fn is_created(path: &str, format: &str, input: &Value) -> bool {
    match format {
        "patch" => input["edits"][0]["op"] == "create",
        "apply_patch" => {
            let text = input["input"].as_str().unwrap_or_default();
            let ending = format!(": {path}");
            let header = text
                .lines()
                .find(|line| line.contains("***") && line.trim_end().ends_with(&ending));
            header.is_some_and(|header| header.trim_end() == format!("*** Add File: {path}"))
        }
        _ => false,
    }
}

/// OMP makes a file executable that starts with `#!`, once it has taken a header and line numbers off the text.
fn may_be_script(content: &str) -> bool {
    let mut first_lines = content.lines().filter(|line| !line.trim().is_empty()).take(2);
    first_lines.any(|line| line.replace("#![", "").contains("#!"))
}
