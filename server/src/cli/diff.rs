//! `omp-acp diff`. It reads the store, so it needs no daemon.

use std::cmp::Reverse;
use std::fmt::Write as _;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use omp_acp_base::disk::Disk;
use omp_acp_base::store::Store;
use omp_acp_checkpoint::diff::{self, Extent, FilePatch, Scope};
use omp_acp_checkpoint::{Began, Ledger};
use omp_acp_policy::confinement::Files;
use omp_acp_sandbox::{Allowances, Sandboxes};

use super::project::{CurrentProject, Distance};
use super::{Exit, Failure, acts_on_terminal};

#[derive(clap::Args)]
pub struct Arguments {
    /// The thread's id, or the start of it [default: this project's latest thread]
    id: Option<String>,
    /// What the whole thread changed, not only its last turn
    #[arg(long)]
    all: bool,
    /// List the files, with how many lines were added and removed
    #[arg(long)]
    stat: bool,
    /// Only these files and folders
    #[arg(last = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
}

struct CheckpointedThread {
    ledger: Ledger,
    latest: Began,
}

pub fn run(Arguments { id, all, stat, paths }: Arguments) -> Exit {
    let disk = Disk::here();
    let store = Store::open(disk)?;
    let threads = threads(&store, disk);
    let CheckpointedThread { ledger, latest } = match id {
        Some(prefix) => by_prefix(threads, &prefix)?,
        None => latest_in(threads, &std::env::current_dir()?, disk)?,
    };
    let scope = if all { Scope::Thread } else { Scope::LastTurn };
    let paths = super::apply::absolute(&paths)?;
    omp_acp_checkpoint::recover(&store, disk);
    let has_open_call = omp_acp_checkpoint::has_open_call(&store, &ledger, disk);
    let waiting = Sandboxes::new(store, Allowances::default()).last_seen_waiting(&latest.thread, &paths, disk)?;
    let mut changes = if waiting.is_empty() {
        diff::changes(&ledger, scope, disk)?
    } else {
        say(&format!(
            "Waiting in the sandbox: {}.",
            crate::thread::describe_waiting(&waiting)
        ));
        for path in &waiting.ignored {
            say(&format!(
                "Ignored by git, and so shown and applied only by name: {}",
                path.display()
            ));
        }
        waiting.changes.clone()
    };
    changes.keep_within(&paths);

    let is_terminal = io::stdout().is_terminal();
    let mut out = BufWriter::new(io::stdout().lock());
    let mut files = 0;
    let mut total = LineCounts::default();
    let print = |file: FilePatch| {
        files += 1;
        if stat {
            let mut counts = LineCounts::default();
            counts.add(&file);
            total.add(&file);
            writeln!(out, "{} | {}", file.name, counts.shown())
        } else {
            write_patch(&mut out, &file, is_terminal)
        }
    };
    let notes = diff::patch(&ledger, &changes, &latest.cwd, print, disk)?;
    if stat && files > 0 {
        let noun = if files == 1 { "file" } else { "files" };
        writeln!(out, "{files} {noun} changed, +{} -{}", total.added, total.removed)?;
    }
    out.flush()?;

    for note in &notes {
        say(note);
    }
    if !waiting.is_empty()
        && ledger
            .timeline(disk)?
            .standing
            .last()
            .is_some_and(|turn| turn.ended.is_none())
    {
        say("The last turn is still running, or was killed. It may have changed more than this shows.");
    } else if has_open_call {
        say("A command is still running. `/diff` also shows what it has changed so far.");
    } else if files == 0 && notes.is_empty() && waiting.is_empty() {
        let subject = if all {
            "The thread"
        } else {
            "The last turn that omp-acp ran"
        };
        let place = if paths.is_empty() { "" } else { " there" };
        let advice = if all { "" } else { " `--all` shows the whole thread." };
        say(&format!(
            "{subject} changed no files{place}, apart from any that git ignores.{advice}"
        ));
    }
    if files > 0 && !stat && !is_terminal {
        advise_on_subdirectory(&disk.resolve(&latest.cwd));
    }
    Ok(ExitCode::SUCCESS)
}

fn threads(store: &Store, disk: Disk) -> Vec<CheckpointedThread> {
    let mut threads = Vec::new();
    for ledger in Ledger::all(store, disk) {
        let timeline = match ledger.timeline(disk) {
            Ok(timeline) => timeline,
            Err(error) => {
                say(&format!("One thread's checkpoints cannot be read: {error}"));
                continue;
            }
        };
        let turns = timeline.standing.into_iter().chain(timeline.undone);
        if let Some(latest) = turns.map(|turn| turn.began).max_by_key(|began| began.turn) {
            threads.push(CheckpointedThread { ledger, latest });
        }
    }
    threads
}

fn by_prefix(mut threads: Vec<CheckpointedThread>, prefix: &str) -> Result<CheckpointedThread, Failure> {
    if prefix.is_empty() {
        return Err("the thread's id is empty".into());
    }
    threads.retain(|thread| thread.latest.thread.starts_with(prefix));
    match threads.len() {
        0 => Err(format!("no thread with checkpoints has an id that starts with {prefix:?}").into()),
        1 => Ok(threads.remove(0)),
        many => Err(format!("{many} threads have an id that starts with {prefix:?}. Give more of it").into()),
    }
}

/// The latest of the project's threads that are nearest to `directory`.
fn latest_in(threads: Vec<CheckpointedThread>, directory: &Path, disk: Disk) -> Result<CheckpointedThread, Failure> {
    let project = CurrentProject::around(directory.to_owned(), disk);
    let mut near = Vec::new();
    for thread in threads {
        if let Some(distance) = project.distance(&thread.latest.cwd, disk) {
            near.push((distance, thread));
        }
    }
    let best = near
        .into_iter()
        .min_by_key(|(distance, thread)| (*distance, Reverse(thread.latest.turn)));
    let (distance, thread) =
        best.ok_or("this project has no thread with checkpoints. Give an id from `omp-acp threads --all`")?;
    if distance != Distance::SameDirectory {
        say(&format!("The thread is in {}.", thread.latest.cwd.display()));
    }
    Ok(thread)
}

fn write_patch(out: &mut impl Write, file: &FilePatch, is_terminal: bool) -> io::Result<()> {
    for section in &file.sections {
        out.write_all(section.header.as_bytes())?;
        match section.extent {
            _ if !is_terminal => out.write_all(&section.body)?,
            Extent::Binary => writeln!(out, "Binary data, which is written only to a file or a pipe")?,
            Extent::Lines { .. } => out.write_all(escaped(&section.body).as_bytes())?,
        }
    }
    Ok(())
}

/// Git reads a patch's paths from the top of the repository, and silently skips those outside its working directory.
fn advise_on_subdirectory(directory: &Path) {
    let Some(top) = directory.ancestors().find(|folder| folder.join(".git").exists()) else {
        return;
    };
    let below = directory.strip_prefix(top).unwrap_or(directory).to_string_lossy();
    if below.is_empty() {
        return;
    }
    if let Ok(quoted) = shlex::try_quote(&below) {
        say(&format!(
            "The thread is in a folder of a repository, so `git apply` needs `--directory={quoted}`."
        ));
    }
}

#[derive(Default)]
struct LineCounts {
    added: usize,
    removed: usize,
    has_binary: bool,
}

impl LineCounts {
    fn add(&mut self, file: &FilePatch) {
        for section in &file.sections {
            match section.extent {
                Extent::Binary => self.has_binary = true,
                Extent::Lines { added, removed } => {
                    self.added += added;
                    self.removed += removed;
                }
            }
        }
    }

    fn shown(&self) -> String {
        if self.has_binary {
            "binary".to_owned()
        } else {
            format!("+{} -{}", self.added, self.removed)
        }
    }
}

fn say(note: &str) {
    eprintln!("{}", escaped(note.as_bytes()));
}

/// What a terminal would act on is spelled out. To drop it would hide a part of the change.
fn escaped(bytes: &[u8]) -> String {
    let mut shown = String::new();
    for chunk in bytes.utf8_chunks() {
        for letter in chunk.valid().chars() {
            if acts_on_terminal(letter) {
                shown.extend(letter.escape_default());
            } else {
                shown.push(letter);
            }
        }
        let _ = write!(shown, "{}", chunk.invalid().escape_ascii());
    }
    shown
}

#[cfg(test)]
mod tests {
    use omp_acp_checkpoint::{Mark, TurnId};

    use super::*;

    #[test]
    fn a_diff_on_a_terminal_spells_out_control_characters() {
        assert_eq!(escaped(b"+\x1b[2J\t\x9b\r\n"), "+\\u{1b}[2J\t\\x9b\\r\n");
        assert_eq!(escaped("é\u{9b}\u{202e}".as_bytes()), "é\\u{9b}\\u{202e}");
    }

    #[test]
    fn a_diff_finds_its_thread_by_prefix_or_by_directory() {
        let disk = Disk::here();
        let root = tempfile::tempdir().unwrap();
        let store = Store::at(root.path(), disk).unwrap();
        let here = store.path().join("here");
        let there = store.path().join("there");
        for (thread, cwd) in [("aa1", &here), ("aa2", &here), ("aa1", &here), ("b", &there)] {
            let began = Began {
                turn: TurnId::now(),
                thread: thread.into(),
                cwd: cwd.clone(),
                prompt: String::new(),
                at: jiff::Timestamp::now(),
            };
            Ledger::of(&store, thread).mark(&Mark::Began(began), disk).unwrap();
        }
        let all = || threads(&store, disk);
        let outcome = |found: Result<CheckpointedThread, Failure>| match found {
            Ok(thread) => thread.latest.thread,
            Err(error) => error.to_string(),
        };
        assert_eq!(outcome(latest_in(all(), &here, disk)), "aa1");
        assert!(outcome(latest_in(all(), store.path(), disk)).contains("has no thread"));
        assert_eq!(outcome(by_prefix(all(), "aa2")), "aa2");
        assert!(outcome(by_prefix(all(), "a")).starts_with("2 threads"));
        assert!(outcome(by_prefix(all(), "c")).starts_with("no thread"));
        assert!(outcome(by_prefix(all(), "")).contains("empty"));
    }
}
