//! A thread's side of its checkpoints: which turn a change belongs to, and what is said of it when the turn ends.

use std::path::Path;

use jiff::{RoundMode, Timestamp, TimestampRound, Unit};
use omp_acp_agents::contract::{Event, Watching};
use omp_acp_base::disk::blocking;
use omp_acp_base::util::cut_title;
use omp_acp_checkpoint as checkpoint;
use omp_acp_checkpoint::{Began, Mark, NetChanges, Owner, Side, TurnId};

use super::Thread;
use super::view::TurnProgress;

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

/// Notes that a prompt's turn begins. If that cannot be stored, the turn runs all the same, and this is `None`.
pub async fn begin(thread: &Thread, cwd: &Path, prompt: &str) -> Option<TurnId> {
    // An agent's file has its times in milliseconds.
    let to_milliseconds = TimestampRound::new().smallest(Unit::Millisecond).mode(RoundMode::Floor);
    let now = Timestamp::now().round(to_milliseconds).ok()?;
    let began = turn_start(thread, cwd, prompt, now);
    let turn = began.turn;
    if let Err(error) = thread
        .with_ledger(move |ledger, disk| ledger.mark(&Mark::Began(began), disk))
        .await
    {
        tracing::warn!(%error, "the turn has no checkpoints");
        return None;
    }
    Some(turn)
}

/// Notes that the turn has ended. The editor has shown each write, but not what a command has changed, so that is said.
/// Returns whether it has changed anything.
pub async fn end(thread: &Thread, turn: TurnId) -> bool {
    let has_run_model = thread
        .view()
        .await
        .is_ok_and(|view| view.progress == TurnProgress::ModelHasRun);
    let changes = thread.with_ledger(move |ledger, disk| {
        let changes = ledger.changes(&[turn], disk)?;
        let mark = if has_run_model || !changes.is_empty() {
            Mark::Ended(turn, Timestamp::now())
        } else {
            Mark::EndedIdle(turn, Timestamp::now())
        };
        ledger.mark(&mark, disk)?;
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
    if let Some(turn) = begin(thread, &view.cwd, prompt).await {
        end(thread, turn).await;
    }
}

/// Records what the turn's open calls have changed so far. A command that was just stopped may not have reported yet.
pub async fn look_again(thread: &Thread, turn: TurnId) {
    let pool = &thread.threads.pool;
    for runtime in pool.serving(&thread.id) {
        let profile = runtime.startup.spec.profile;
        if !profile.only_reads() && !profile.is_sandboxed() {
            let owner = Owner {
                ledger: thread.ledger(),
                turn,
            };
            let watching = Watching::project(&pool.host, owner, &runtime.startup.spec).await;
            watching.end().await;
        }
    }
}

/// The turn that was the latest at this time, or is the latest now. A job's report goes on in that turn.
pub async fn owner(thread: &Thread, at: Option<Timestamp>) -> Option<Owner> {
    let ledger = thread.ledger();
    blocking(move |disk| {
        let timeline = ledger.timeline(disk).ok()?;
        let mut turns = timeline.standing.iter().map(|turn| &turn.began);
        let turn = turns.rfind(|began| at.is_none_or(|at| began.at <= at))?.turn;
        Some(Owner { ledger, turn })
    })
    .await
}
