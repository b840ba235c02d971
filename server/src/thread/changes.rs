//! A thread's side of its checkpoints: which turn a change belongs to, and what is said of it when the turn ends.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::{RoundMode, Timestamp, TimestampRound, Unit};
use omp_acp_agents::contract::Event;
use omp_acp_base::disk::blocking;
use omp_acp_base::util::cut_title;
use omp_acp_checkpoint as checkpoint;
use omp_acp_checkpoint::{Began, Ledger, Mark, NetChanges, Owner, Side, TurnId};

use super::view::TurnProgress;
use super::{Message, Thread};

/// How much of a prompt names its turn.
const PROMPT_CHARACTERS: usize = 200;

/// How many files have changed, in words.
pub fn count_files(changes: &NetChanges) -> String {
    match changes.files().count() {
        0 => "no files".to_owned(),
        1 => "1 file".to_owned(),
        count => format!("{count} files"),
    }
}

/// Enough of a prompt's text that a secret in the part which is kept is still whole, and so is masked.
pub fn start_of(prompt: &str) -> String {
    cut_title(prompt.trim_start())
}

pub fn turn_start(thread: &Thread, cwd: &Path, prompt: &str, at: Timestamp) -> Began {
    let prompt = thread.threads.pool.host.vault.scrub(&start_of(prompt));
    Began {
        turn: TurnId::now(),
        thread: thread.id.clone(),
        cwd: cwd.to_owned(),
        prompt: prompt.chars().take(PROMPT_CHARACTERS).collect(),
        at,
    }
}

/// Notes that a prompt's turn begins.
pub async fn begin(thread: &Thread, cwd: &Path, prompt: &str) -> TurnId {
    // An agent's file has its times in milliseconds.
    let to_milliseconds = TimestampRound::new().smallest(Unit::Millisecond).mode(RoundMode::Floor);
    let now = Timestamp::now();
    let began = turn_start(thread, cwd, prompt, now.round(to_milliseconds).unwrap_or(now));
    let turn = began.turn;
    thread
        .with_ledger(move |ledger, disk| ledger.mark_or_keep(&Mark::Began(began), disk))
        .await;
    turn
}

/// What the model has yet to be told of files that have gone back.
pub async fn untold(thread: &Thread) -> Option<String> {
    let sentences = thread.with_ledger(Ledger::untold).await.ok()?;
    (!sentences.is_empty()).then(|| {
        format!(
            "{} Read those files again before you rely on them.",
            sentences.join(" ")
        )
    })
}

/// Notes that the turn has ended. The editor has shown each write, but not what a command has changed, so that is said.
/// Returns whether it has changed anything.
pub async fn end(thread: &Thread, turn: TurnId) -> bool {
    let has_run_model = thread
        .view()
        .await
        .is_ok_and(|view| view.progress == TurnProgress::ModelHasRun);
    let latest_job = thread.jobs().iter().filter_map(|job| job.started).max();
    if thread.threads.pool.has_background(&thread.id) {
        look_again(thread).await;
    }
    let changes = thread.with_ledger(move |ledger, disk| {
        let changes = ledger.changes(&[turn], disk)?;
        // Such as by `/tan`, whose changes come later.
        let has_started_job = latest_job.is_some_and(|started| started >= turn.millisecond());
        let mark = if has_run_model || has_started_job || !changes.is_empty() {
            Mark::Ended(turn, Timestamp::now())
        } else {
            Mark::EndedIdle(turn, Timestamp::now())
        };
        ledger.mark_or_keep(&mark, disk);
        std::io::Result::Ok(changes)
    });
    let Ok(changes) = changes.await else { return true };
    if changes.is_empty() {
        return false;
    }
    let host = &thread.threads.pool.host;
    let store = host.store.clone();
    let ledger = thread.ledger();
    host.tasks
        .spawn(blocking(move |disk| checkpoint::prune(&store, &ledger, disk)));

    if changes.side == Side::Project && changes.files().any(|(_, net)| net.is_by_command) {
        let count = count_files(&changes);
        let line = format!("\n\nThis turn changed {count}. `/diff` shows how, and `/undo` takes it back.\n");
        thread.show(Event::Text(line));
    }
    true
}

/// A prompt that was cancelled before it began is the last on the user's screen, so it is what `/undo` takes back.
pub async fn note_unbegun(thread: &Thread, prompt: &str) {
    let Ok(view) = thread.view().await else { return };
    // A deleted thread has no editor.
    if view.is_running() || view.clients.is_empty() {
        return;
    }
    let turn = begin(thread, &view.cwd, prompt).await;
    end(thread, turn).await;
}

/// Records what the thread's open calls have changed so far, and those of a process that was killed.
pub async fn look_again(thread: &Thread) {
    let host = thread.threads.pool.host.clone();
    thread
        .with_ledger(move |ledger, disk| {
            checkpoint::recover(&host.store, disk);
            host.watcher.look_again(ledger, disk);
        })
        .await;
}

/// What `work` does to these paths is not taken for a change by a command that is running meanwhile.
pub async fn exempting<T>(thread: &Thread, paths: BTreeSet<PathBuf>, work: impl Future<Output = T>) -> T {
    let watcher = thread.threads.pool.host.watcher.clone();
    let exempting = watcher.clone();
    let paths = blocking(move |disk| exempting.exempt(paths, disk)).await;
    let result = work.await;
    blocking(move |disk| watcher.end_exemption(paths, disk)).await;
    result
}

/// The turn that was the latest at this time, or is the latest now. A job's report goes on in that turn.
pub async fn latest_turn(thread: &Thread, at: Option<Timestamp>) -> Option<TurnId> {
    let timeline = thread.with_ledger(Ledger::timeline).await.ok()?;
    let mut turns = timeline.standing.iter().map(|turn| &turn.began);
    Some(turns.rfind(|began| at.is_none_or(|at| began.at <= at))?.turn)
}

pub fn owner(thread: &Thread, turn: TurnId) -> Owner {
    let inbox = thread.inbox.downgrade();
    let warn = move |text| {
        if let Some(inbox) = inbox.upgrade() {
            let _ = inbox.send(Message::Uncopied(turn, text));
        }
    };
    Owner {
        ledger: thread.ledger(),
        turn,
        warn: Arc::new(warn),
    }
}
