//! A file has two versions, the editor's buffer and the disk. This knows which is the newer, and loses neither.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use agent_client_protocol::v1::schema as wire;
use omp_acp_base::disk::{Disk, Stamp, blocking};
use omp_acp_base::util::Locked;

use super::RpcRuntime;
use crate::contract::EditorRequest;

/// How long an editor may take to notice what a command has written.
const LAG: Duration = Duration::from_secs(30);
/// A file's time comes from a coarser clock than ours.
const CLOCK_TICK: Duration = Duration::from_millis(20);
/// How long the editor gets to reload a file that has changed on disk.
const RELOAD_TIME: Duration = Duration::from_millis(500);
const BYTE_ORDER_MARK: char = '\u{feff}';
/// How many files are remembered.
const REMEMBERED: usize = 4096;
/// Bytes. A file of this size or more is not shown as a diff, and its buffer is not asked for.
const TOO_LARGE: usize = 8 * 1024 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Relation {
    Same,
    Unsaved,
    /// The disk has changed under the buffer.
    Behind,
    /// And the buffer may hold text that is nowhere else.
    Conflict,
}

/// What was last seen of a file. The numbers are digests.
struct SeenFile {
    path: PathBuf,
    disk: u64,
    buffer: u64,
    relation: Relation,
    /// The version that the model last read or wrote.
    shown: Option<u64>,
}

/// What one thread has seen of its editor's buffers.
#[derive(Default)]
pub struct Buffers {
    /// The file that was seen last is last.
    seen: VecDeque<SeenFile>,
    /// When a tool was at work that may write any file past the editor. The last may not have ended.
    commands: Vec<(SystemTime, Option<SystemTime>)>,
    running_commands: usize,
}

/// A file at one moment.
pub struct FileVersions {
    pub path: PathBuf,
    /// `None` if there is no such file, or it is too large to show.
    pub disk: Option<String>,
    /// The editor's text, if that is the newer.
    pub unsaved: Option<String>,
    relation: Relation,
}

impl Buffers {
    pub fn begin_command(&mut self) {
        let now = SystemTime::now();
        self.commands.retain(|(_, end)| end.is_none_or(|end| end + LAG > now));
        if self.running_commands == 0 {
            self.commands.push((now - CLOCK_TICK, None));
        }
        self.running_commands += 1;
    }

    pub fn end_command(&mut self) {
        self.running_commands = self.running_commands.saturating_sub(1);
        if let Some((_, end)) = self.commands.last_mut()
            && self.running_commands == 0
        {
            *end = Some(SystemTime::now());
        }
    }

    /// Another runtime takes over, and the end of the last one's commands may never be reported.
    pub fn end_all_commands(&mut self) {
        while self.running_commands > 0 {
            self.end_command();
        }
    }

    fn was_command_at_work(&self, time: SystemTime) -> bool {
        let now = SystemTime::now();
        let covers = |(start, end): &(SystemTime, Option<SystemTime>)| {
            let end = end.unwrap_or(now);
            *start <= time && time <= end && end + LAG > now
        };
        self.commands.iter().any(covers)
    }

    fn find(&mut self, path: &Path) -> Option<&mut SeenFile> {
        self.seen.iter_mut().rfind(|seen| seen.path == path)
    }

    /// `changed` is when the file on disk last changed.
    fn relate(&mut self, path: &Path, disk: u64, buffer: u64, changed: SystemTime) -> Relation {
        let index = self.seen.iter().rposition(|seen| seen.path == path);
        let before = index.and_then(|index| self.seen.remove(index));
        let relation = match &before {
            _ if disk == buffer => Relation::Same,
            Some(before) if before.buffer == buffer && before.disk == disk => before.relation,
            Some(before) if before.buffer == buffer => match before.relation {
                Relation::Same | Relation::Behind => Relation::Behind,
                Relation::Unsaved | Relation::Conflict => Relation::Conflict,
            },
            // A buffer that was behind may have been typed in without a reload, and would then undo what the disk has.
            Some(before) if before.disk == disk => match before.relation {
                Relation::Same | Relation::Unsaved => Relation::Unsaved,
                Relation::Behind | Relation::Conflict => Relation::Conflict,
            },
            _ if self.was_command_at_work(changed) => Relation::Conflict,
            _ => Relation::Unsaved,
        };
        self.seen.push_back(SeenFile {
            path: path.to_owned(),
            disk,
            buffer,
            relation,
            shown: before.and_then(|before| before.shown),
        });
        if self.seen.len() > REMEMBERED {
            self.seen.pop_front();
        }
        relation
    }

    /// Whatever the buffer held is in the file now, or was knowingly replaced.
    fn supersede(&mut self, path: &Path) {
        if let Some(seen) = self.find(path) {
            seen.disk = seen.buffer;
            seen.relation = Relation::Same;
        }
    }

    fn note_shown(&mut self, path: &Path, text: &str) {
        if let Some(seen) = self.find(path) {
            seen.shown = Some(digest(text));
        }
    }
}

impl FileVersions {
    pub fn newer(&self) -> Option<&String> {
        self.unsaved.as_ref().or(self.disk.as_ref())
    }

    /// The unsaved text with the line ends and the byte order mark that the file has on disk.
    pub fn as_saved(&self) -> Option<String> {
        Some(omp_acp_checkpoint::as_saved(
            self.unsaved.as_ref()?,
            self.disk.as_ref()?,
        ))
    }
}

/// Editors differ from the disk in line ends, the byte order mark and the last newline.
fn digest(text: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    for line in text.trim_start_matches(BYTE_ORDER_MARK).lines() {
        hasher.write(line.as_bytes());
        hasher.write_u8(b'\n');
    }
    hasher.finish()
}

/// `None` where there is no such file, or it is too large to be worth a diff.
pub fn shown_text(path: &Path, disk: Disk) -> Option<String> {
    let bytes = disk.read(path).ok()?;
    (bytes.len() < TOO_LARGE).then(|| String::from_utf8_lossy(&bytes).into_owned())
}

/// A file as the runtime has it on its disk, which in a sandbox is the copy.
pub async fn stored_text(runtime: &RpcRuntime, path: &Path) -> (Option<String>, Option<Stamp>) {
    let path = path.to_owned();
    if !runtime.is_sandboxed() {
        return blocking(move |disk| (shown_text(&path, disk), disk.stamp(&path))).await;
    }
    let sandbox = runtime.context.sandbox();
    let bytes = blocking(move |disk| sandbox?.read(&path, TOO_LARGE as u64, disk)).await;
    (bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()), None)
}

/// Asks the editor for its buffer once.
pub async fn version(runtime: &RpcRuntime, path: &Path) -> FileVersions {
    let (disk, stamp) = stored_text(runtime, path).await;
    let mut version = FileVersions {
        path: path.to_owned(),
        disk,
        unsaved: None,
        relation: Relation::Same,
    };
    // The editor decodes what is not UTF-8 in its own way, so its text says nothing about unsaved changes.
    if let (Some(disk), Some(stamp)) = (&version.disk, stamp)
        && !disk.contains(char::REPLACEMENT_CHARACTER)
        && let Some(buffer) = buffer(runtime, path).await
    {
        let buffers = runtime.buffers();
        version.relation = buffers
            .locked()
            .relate(path, digest(disk), digest(&buffer), stamp.changed());
        if version.relation == Relation::Unsaved {
            version.unsaved = Some(buffer);
        }
    }
    version
}

async fn buffer(runtime: &RpcRuntime, path: &Path) -> Option<String> {
    if !runtime.services().read_text_file {
        return None;
    }
    let request = EditorRequest::ReadFile(wire::ReadTextFileRequest::new("", path));
    let reply = runtime.context.listener()?.use_editor(request).await?.ok()?;
    let read: wire::ReadTextFileResponse = serde_json::from_value(reply).ok()?;
    Some(read.content)
}

/// The same, for a file that the model or the user is about to be shown.
pub async fn version_to_show(runtime: &RpcRuntime, path: &Path) -> FileVersions {
    let version = version(runtime, path).await;
    if let Some(text) = version.newer() {
        runtime.buffers().locked().note_shown(path, text);
    }
    version
}

/// The same, for a file that a call is about to change. An `Err` is the explanation for the model.
pub async fn version_to_change(runtime: &RpcRuntime, path: &Path) -> Result<FileVersions, String> {
    let mut found = version(runtime, path).await;
    if found.relation == Relation::Conflict {
        tokio::time::sleep(RELOAD_TIME).await;
        found = version(runtime, path).await;
    }
    if found.relation == Relation::Conflict {
        return Err(format!(
            "{} has changed on disk, and the editor has another version. Ask the user to save or reload it.",
            path.display()
        ));
    }
    Ok(found)
}

/// Notes the text that a question shows, unless the model has read the file, which is what a write goes by.
pub fn note_asked_about(runtime: &RpcRuntime, version: &FileVersions) {
    let buffers = runtime.buffers();
    if let (Some(seen), Some(text)) = (buffers.locked().find(&version.path), version.newer()) {
        seen.shown.get_or_insert(digest(text));
    }
}

/// A write replaces all of a file, so it must not replace unsaved text that has come since the file was shown.
pub fn refuse_to_overwrite_unseen(runtime: &RpcRuntime, version: &FileVersions) -> Result<(), String> {
    let Some(unsaved) = &version.unsaved else { return Ok(()) };
    let shown = runtime
        .buffers()
        .locked()
        .find(&version.path)
        .and_then(|seen| seen.shown);
    if shown.is_none_or(|shown| shown == digest(unsaved)) {
        return Ok(());
    }
    let path = version.path.display();
    Err(format!(
        "{path} has unsaved changes that you have not seen. Read it again."
    ))
}

/// An edit starts from the disk, so that is given the buffer's text first.
pub async fn save_for_edit(runtime: &RpcRuntime, version: &FileVersions) -> Result<(), String> {
    let Some(text) = version.as_saved() else { return Ok(()) };
    let path = version.path.clone();
    let saved = blocking(move |disk| disk.write(&path, text.as_bytes())).await;
    saved.map_err(|error| format!("{} cannot be written: {error}", version.path.display()))?;
    runtime.buffers().locked().supersede(&version.path);
    Ok(())
}

/// Takes back [`save_for_edit`].
pub async fn unsave(runtime: &RpcRuntime, version: FileVersions) {
    let Some(text) = version.disk else { return };
    if let Some(seen) = runtime.buffers().locked().find(&version.path) {
        seen.disk = digest(&text);
        seen.relation = Relation::Unsaved;
    }
    if let Err(error) = blocking(move |disk| disk.write(&version.path, text.as_bytes())).await {
        tracing::warn!(%error, "an edit has failed, and left the editor's unsaved text in its file");
    }
}

/// Returns whether the editor has saved the file too. It has not if it has gone, or does not hold this file.
pub async fn write_through_editor(runtime: &RpcRuntime, path: PathBuf, content: String) -> Result<bool, String> {
    let stamp = |path: PathBuf| blocking(move |disk| disk.stamp(&path));
    let before = stamp(path.clone()).await;
    let mut reply = None;
    if let Some(listener) = runtime.context.listener()
        && runtime.services().write_text_file
    {
        let request = EditorRequest::WriteFile(wire::WriteTextFileRequest::new("", &path, &content));
        reply = listener.use_editor(request).await;
    }
    if let Some(Err(error)) = reply {
        return Err(error.message);
    }
    let buffers = runtime.buffers();
    buffers.locked().supersede(&path);
    buffers.locked().note_shown(&path, &content);
    Ok(stamp(path).await != before)
}
