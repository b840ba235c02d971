//! A loop or a goal is one turn for the editor, which can stop it. For `/diff` and `/undo`, each of its rounds is a turn.

use std::sync::Arc;

use omp_acp_agents::contract::Event;
use omp_acp_base::util::Locked;
use omp_acp_checkpoint::Ledger;
use omp_acp_sandbox::Sandbox;

use super::sandbox;
use crate::thread::{Fault, Thread, changes};

/// The agent waits for this. `pursuit` is its loop or its goal, in words.
pub async fn begin(thread: &Thread, pursuit: &str, sandbox: Option<Arc<Sandbox>>) -> Result<(), Fault> {
    if sandbox.is_some() {
        thread.threads.waiting(&thread.id, Vec::new()).await?;
    }
    let mut standing = thread.with_ledger(Ledger::timeline).await?.standing;
    if let Some(earlier) = standing.pop().filter(|turn| turn.ended.is_none()) {
        changes::end(thread, earlier.began.turn).await;
    }
    let title = format!("Next round of the {pursuit}");
    let turn = changes::begin(thread, &thread.view().await?.cwd, &title).await;
    *thread.round.locked() = Some(turn);
    thread.show(Event::Text(format!("\n\n{title}.\n\n")));
    thread.show(Event::Pause);
    if let Some(sandbox) = sandbox {
        sandbox::begin(thread, sandbox, Some(turn)).await?;
    }
    Ok(())
}
