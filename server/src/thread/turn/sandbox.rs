//! What a turn in a sandbox does before its run, and after it.

use std::sync::Arc;

use omp_acp_agents::contract::Event;
use omp_acp_base::disk::blocking;
use omp_acp_checkpoint::TurnId;
use omp_acp_sandbox::Sandbox;
use tokio_util::sync::CancellationToken;

use crate::thread::commands::{CommandContext, apply};
use crate::thread::{Fault, Thread, changes, copy};

/// Brings in what the user has changed. Returns what the model is to be told.
pub async fn begin(thread: &Thread, sandbox: Arc<Sandbox>, turn: Option<TurnId>) -> Result<Option<String>, Fault> {
    let notes = blocking(move |disk| sandbox.begin_turn(turn, disk))
        .await
        .map_err(Fault::Copy)?;
    if notes.is_empty() {
        return Ok(None);
    }
    show(thread, &notes);
    Ok(Some(format!(
        "omp-acp has just told the user this about your sandbox: {}",
        notes.join(" ")
    )))
}

/// Ends the turn in the ledger, and offers what waits if the turn has added to that. Returns what still waits, in words.
pub async fn end(
    turn: Option<TurnId>,
    withdrawn: &CancellationToken,
    context: &CommandContext<'_>,
) -> Result<Option<String>, Fault> {
    let thread = context.thread;
    let found = thread.threads.waiting(&thread.id, Vec::new()).await;
    // A job's report has no turn of its own in the ledger.
    let has_changed = match turn {
        Some(turn) => changes::end(thread, turn).await,
        None => true,
    };
    let mut waiting = found?;
    if has_changed {
        let mut lines = Vec::new();
        if waiting.can_be_applied() && !context.cancel.is_cancelled() && !context.view.settings.mode.only_reads() {
            lines = apply::offer(waiting.clone(), withdrawn, context).await?;
        }
        if !lines.is_empty() {
            waiting = thread.threads.waiting(&thread.id, Vec::new()).await?;
        }
        lines.extend(copy::still_waiting(&waiting, &context.view.cwd));
        show(thread, &lines);
    }
    Ok(waiting.can_be_applied().then(|| copy::describe(&waiting)))
}

fn show(thread: &Thread, lines: &[String]) {
    if !lines.is_empty() {
        thread.show(Event::Text(format!("\n\n{}\n\n", lines.join("\n\n"))));
        thread.show(Event::Pause);
    }
}
