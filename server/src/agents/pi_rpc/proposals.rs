//! A call above read-only: its way to the thread for a yes, and the check of each file as it is written.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use omp_acp_policy::approval::{Ruling, UserRules};
use omp_acp_policy::confinement::Files;
use omp_acp_policy::permission::Effect;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::shell;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::effect::{self, Rulings};
use super::targets::{Target, Writing};
use super::tools::{self, Arguments, Change};
use super::{Link, previews};
use crate::contract::{Feature, Permit, Proposal, ToolCall, ToolKind};
use crate::disk::{Disk, blocking};

/// A call as the guard has it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Call {
    call: String,
    tool: String,
    input: Value,
    cwd: PathBuf,
    /// The paths that the agent's own preview of an edit has found. `None` if it gave none, so that there may be more.
    previewed: Option<Vec<String>>,
}

/// What the guard is to look at before it proposes a call.
#[derive(Serialize)]
pub struct Parts {
    /// Whose text the question shows.
    paths: Vec<PathBuf>,
    /// For the user's own patterns to judge.
    commands: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Proposed {
    #[serde(flatten)]
    call: Call,
    user_rules: Option<Rulings>,
    files: Vec<Change>,
    #[serde(default)]
    allowed_commands: Vec<String>,
    /// It only applies an `ast_edit` that the user has allowed.
    #[serde(default)]
    applies_allowed_edit: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Allowed {
    #[serde(flatten)]
    permit: Permit,
    only_reads: bool,
    /// `None` where the call's paths were too odd to say, and so the user has judged them.
    writes: Option<AllowedWrites>,
}

/// The guard hands this back with each file that the call is about to write.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AllowedWrites {
    /// Real paths.
    destinations: Vec<PathBuf>,
    may_make_executable: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Write {
    path: PathBuf,
    allowed: AllowedWrites,
    /// The agent will make the file executable.
    is_script: bool,
    /// The folder of the thread's own notes and long outputs.
    notes: Option<PathBuf>,
}

pub fn parts(link: &Link, call: Call) -> Parts {
    let (call, targets) = describe(link, call);
    let line = Arguments::of(&call.input).command.filter(|_| call.name == "bash");
    Parts {
        paths: targets.iter().filter_map(Target::file).cloned().collect(),
        commands: line.map(|line| shell::commands(&line)).unwrap_or_default(),
    }
}

fn describe(
    link: &Link,
    Call {
        call,
        tool,
        input,
        cwd,
        previewed,
    }: Call,
) -> (ToolCall, Vec<Target>) {
    let call = tools::call(&call, &tool, input, &cwd);
    let home = &link.context.startup.confinement.home;
    let targets = effect::targets(&call, previewed.as_deref().unwrap_or_default(), link.tools, &cwd, home);
    (call, targets)
}

/// An `Err` is for the model.
pub async fn approve(link: &Link, proposed: Proposed) -> Result<Allowed, String> {
    let Proposed {
        call,
        user_rules,
        mut files,
        allowed_commands,
        applies_allowed_edit,
    } = proposed;
    let cwd = call.cwd.clone();
    let own_input = tools::own_input(&call.tool, &call.input).into_owned();
    let knows_all_targets = call.previewed.is_some();
    let (mut call, targets) = describe(link, call);
    let all_targets = knows_all_targets.then_some(&targets[..]);

    let mut user_rules = effect::user_rules(
        effect::only_reads(&call, &own_input, all_targets, link.tools),
        user_rules,
    );
    if applies_allowed_edit && user_rules.by_rules == Ruling::Prompt {
        user_rules = UserRules {
            by_rules: Ruling::Allow,
            ..user_rules
        };
    }
    let mut writes = None;
    let effect = if targets.is_empty() {
        effect::of(&call, &cwd, allowed_commands)
    } else {
        let is_script = link.tools.writing == Writing::Omp && is_script(&call);
        let allowed = find_destinations(&mut files, is_script).await;
        call.title = previews::title(&call, &files, allowed.may_make_executable, &cwd);
        let plain = all_targets.and_then(effect::plain_files);
        let needs_question = allowed.may_make_executable || link.context.has_lost(Feature::CheckedWrites);
        if plain.is_some() {
            writes = Some(allowed);
        }
        match plain {
            Some(paths) if !needs_question => Effect::Writes(paths),
            _ => Effect::Unknown,
        }
    };

    if !user_rules.only_reads {
        link.catch_up().await.map_err(|error| error.to_string())?;
    }
    let call = Arc::new(call);
    let proposal = Proposal {
        preview: previews::of(&call, &own_input, files),
        call,
        user_rules,
        effect,
    };
    let listener = link.context.listener().ok_or(Refusal::Unattended.explained())?;
    let permit = listener.approve(proposal).await.map_err(Refusal::explained)?;
    Ok(Allowed {
        permit,
        only_reads: user_rules.only_reads,
        writes,
    })
}

fn is_script(call: &ToolCall) -> bool {
    call.name == "write"
        && call.input["content"]
            .as_str()
            .is_some_and(|text| text.starts_with("#!"))
}

/// Gives each file the real path that it is written to, so that the question shows that one.
async fn find_destinations(files: &mut [Change], is_script: bool) -> AllowedWrites {
    let paths: Vec<PathBuf> = files.iter().map(|file| file.path.clone()).collect();
    let named = paths.clone();
    let allowed = blocking(move |disk| {
        let destinations: Vec<PathBuf> = named.iter().map(|path| disk.resolve(path)).collect();
        let may_make_executable = is_script && !destinations.iter().all(|path| is_executable(path, disk));
        AllowedWrites {
            destinations,
            may_make_executable,
        }
    });
    let allowed = allowed.await;
    for file in files {
        // A link is itself what is moved or deleted.
        let is_removed = file.is_deleted || file.moved_to.is_some();
        let written = (!is_removed).then_some(&mut file.path);
        for path in written.into_iter().chain(&mut file.moved_to) {
            if let Some(index) = paths.iter().position(|named| named == path) {
                path.clone_from(&allowed.destinations[index]);
            }
        }
    }
    allowed
}

fn is_executable(path: &Path, disk: Disk) -> bool {
    disk.facts(path).is_some_and(|file| file.is_executable)
}

/// A write that does not land where it was allowed to is a new proposal.
pub async fn check_write(link: &Link, write: Write) -> Result<(), String> {
    let startup = link.context.startup.clone();
    let (destination, is_expected, makes_executable) = blocking(move |disk| {
        let destination = disk.resolve(&write.path);
        let mut own_folders = write.notes.iter().chain(&startup.files.working_folders);
        let is_agents_own = own_folders.any(|folder| destination.starts_with(disk.resolve(folder)));
        let makes_executable = write.is_script && !is_agents_own && !is_executable(&destination, disk);
        let is_expected = is_agents_own || write.allowed.destinations.contains(&destination);
        (
            destination,
            is_expected && (write.allowed.may_make_executable || !makes_executable),
            makes_executable,
        )
    })
    .await;
    if is_expected {
        return Ok(());
    }
    let title = format!(
        "Write {}{}",
        destination.display(),
        if makes_executable { previews::EXECUTABLE } else { "" }
    );
    let effect = if makes_executable {
        Effect::Unknown
    } else {
        Effect::Writes(vec![destination])
    };
    link.context
        .approve_own("write", ToolKind::Edit, &title, Vec::new(), effect)
        .await
        .map_err(Refusal::explained)
}
