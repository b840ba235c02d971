//! Above read-only: proposes each call to the thread, and checks each file that an allowed call writes.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use omp_acp_policy::approval::Ruling;
use omp_acp_policy::confinement::Files;
use omp_acp_policy::permission::Effect;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::shell;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::effect::{self, Rulings};
use super::targets::{Target, Writing};
use super::tools::{self, Arguments, Change};
use super::{Link, previews, running_calls};
use crate::contract::{Feature, Permit, Proposal, ToolCall, ToolKind};
use crate::disk::{Disk, blocking};
use crate::startup::Startup;
use crate::util::Locked;

/// A call as the guard has it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Call {
    #[serde(rename = "call")]
    id: String,
    tool: String,
    input: Value,
    cwd: PathBuf,
    /// The paths that the agent's own preview of an edit has found. `None` if it gave none, so that there may be more.
    previewed: Option<Vec<String>>,
}

/// What the guard is to look at before it proposes a call.
#[derive(Serialize)]
pub struct Parts {
    /// The files whose text the question shows.
    paths: Vec<PathBuf>,
    /// The commands of a `bash` line, which the guard matches against the user's own patterns.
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
    /// The guard has not looked at what the call would change, which only a question shows.
    #[serde(default)]
    lacks_preview: bool,
}

#[derive(Serialize)]
#[serde(tag = "outcome", rename_all = "camelCase")]
pub enum Outcome {
    Allowed(Allowed),
    /// The user is to be asked, so the guard must propose the call again with its preview.
    NeedsPreview,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Allowed {
    #[serde(flatten)]
    permit: Permit,
    only_reads: bool,
    /// `None` if we cannot tell which files the call writes. The user has then judged its paths.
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
    /// The guard's number for the call. `None` if a call writes only the file that it has named.
    run: Option<u64>,
    path: PathBuf,
    allowed: AllowedWrites,
    /// The agent will make the file executable.
    is_script: bool,
    /// The folder of the thread's own notes and long outputs.
    notes: Option<PathBuf>,
}

pub fn parts(link: &Link, call: Call) -> Parts {
    let (call, targets) = describe(link, call);
    let commands = match Arguments::of(&call.input).command {
        Some(command) if call.name == "bash" => shell::commands(&command),
        _ => Vec::new(),
    };
    let paths = targets.iter().filter_map(Target::file).cloned().collect();
    Parts { paths, commands }
}

/// Returns the call in our terms, and what it would write to.
fn describe(link: &Link, given: Call) -> (ToolCall, Vec<Target>) {
    let call = tools::call(&given.id, &given.tool, given.input, &given.cwd);
    let home = &link.context.startup.confinement.home;
    let previewed = given.previewed.unwrap_or_default();
    let targets = effect::targets(&call, &previewed, link.tools, &given.cwd, home);
    (call, targets)
}

/// Asks the thread whether the call may run. An `Err` is the explanation for the model.
pub async fn approve(link: &Link, proposed: Proposed) -> Result<Outcome, String> {
    let mut files = proposed.files;
    let cwd = proposed.call.cwd.clone();
    let own_input = tools::own_input(&proposed.call.tool, &proposed.call.input).into_owned();
    let knows_all_targets = proposed.call.previewed.is_some();
    let (mut call, targets) = describe(link, proposed.call);
    let all_targets = if knows_all_targets { Some(&targets[..]) } else { None };

    let only_reads = effect::only_reads(&call, &own_input, all_targets, link.tools);
    let mut user_rules = effect::user_rules(only_reads, proposed.user_rules);
    if proposed.applies_allowed_edit && user_rules.by_rules == Ruling::Prompt {
        user_rules.by_rules = Ruling::Allow;
    }

    let mut writes = None;
    let mut effect = Effect::Unknown;
    if targets.is_empty() {
        effect = effect::of(&call, &cwd, proposed.allowed_commands);
    } else {
        let is_script = link.tools.writing == Writing::Omp && is_script(&call);
        let allowed = find_destinations(&mut files, is_script).await;
        call.title = previews::title(&call, &files, allowed.may_make_executable, &cwd);
        if let Some(paths) = all_targets.and_then(effect::plain_files) {
            let needs_question = allowed.may_make_executable || link.context.has_lost(Feature::CheckedWrites);
            if !needs_question {
                effect = Effect::Writes(paths);
            }
            writes = Some(allowed);
        }
    }

    let is_caught_up = link.stream.locked().has_just_started(&call.id);
    if !user_rules.only_reads && !is_caught_up {
        link.catch_up().await.map_err(|error| error.to_string())?;
    }
    let call = Arc::new(call);
    let proposal = Proposal {
        preview: previews::of(&call, &own_input, files),
        call: call.clone(),
        user_rules,
        effect,
    };
    let listener = link.context.listener().ok_or(Refusal::Unattended.explained())?;
    if proposed.lacks_preview && listener.would_ask(&proposal).await {
        return Ok(Outcome::NeedsPreview);
    }
    let permit = listener.approve(proposal).await.map_err(Refusal::explained)?;
    Ok(Outcome::Allowed(Allowed {
        permit,
        only_reads: user_rules.only_reads,
        writes,
    }))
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
    let resolve = |path: &mut PathBuf| {
        if let Some(index) = paths.iter().position(|named| named == path) {
            path.clone_from(&allowed.destinations[index]);
        }
    };
    for file in files {
        // Moving or deleting a link acts on the link itself, so that path stays as it was named.
        if let Some(destination) = &mut file.moved_to {
            resolve(destination);
        } else if !file.is_deleted {
            resolve(&mut file.path);
        }
    }
    allowed
}

fn is_executable(path: &Path, disk: Disk) -> bool {
    disk.facts(path).is_some_and(|file| file.is_executable)
}

enum Landing {
    InAgentsFolder,
    Allowed,
    /// The approval of its call does not cover it.
    Unexpected {
        makes_executable: bool,
    },
}

/// Asks the thread again if a write does not land where it was allowed to, and has the file watched.
pub async fn check_write(link: &Link, write: Write) -> Result<(), String> {
    let startup = link.startup();
    let (write, destination, landing) = blocking(move |disk| {
        let destination = disk.resolve(&write.path);
        let landing = landing_of(&write, &destination, &startup, disk);
        (write, destination, landing)
    })
    .await;
    match landing {
        Landing::InAgentsFolder => return Ok(()),
        Landing::Allowed => {}
        Landing::Unexpected { makes_executable } => ask_about(link, &destination, makes_executable).await?,
    }
    if let Some(run) = write.run {
        running_calls::add_file(link, run, write.path).await;
    }
    Ok(())
}

async fn ask_about(link: &Link, destination: &Path, makes_executable: bool) -> Result<(), String> {
    let mut title = format!("Write {}", destination.display());
    let effect = if makes_executable {
        title.push_str(previews::EXECUTABLE);
        Effect::Unknown
    } else {
        Effect::Writes(vec![destination.to_owned()])
    };
    let verdict = link
        .context
        .approve_own("write", ToolKind::Edit, &title, Vec::new(), effect)
        .await;
    verdict.map_err(Refusal::explained)
}

fn landing_of(write: &Write, destination: &Path, startup: &Startup, disk: Disk) -> Landing {
    let mut own_folders = write.notes.iter().chain(&startup.files.working_folders);
    if own_folders.any(|folder| destination.starts_with(disk.resolve(folder))) {
        return Landing::InAgentsFolder;
    }
    let makes_executable = write.is_script && !is_executable(destination, disk);
    let is_allowed_place = write.allowed.destinations.iter().any(|allowed| allowed == destination);
    let is_allowed_mode = write.allowed.may_make_executable || !makes_executable;
    if is_allowed_place && is_allowed_mode {
        return Landing::Allowed;
    }
    Landing::Unexpected { makes_executable }
}
