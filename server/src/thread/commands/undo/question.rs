//! The question before an undo replaces files that may have the user's own changes.

use std::collections::BTreeMap;
use std::path::PathBuf;

use omp_acp_agents::contract::{Answer, Question};
use omp_acp_base::util::path_list;
use omp_acp_checkpoint::restore;
use omp_acp_checkpoint::{Entry, Fate, NetChanges, Side};
use omp_acp_policy::refusal::Refusal;

use crate::thread::commands::{CommandContext, diff};
use crate::thread::{Fault, questions};

/// After a no, takes the uncertain changes out of `changes`, and returns their files. `None` after a cancel.
pub async fn confirm(
    changes: &mut NetChanges,
    has_yes: bool,
    context: &CommandContext<'_>,
) -> Result<Option<BTreeMap<PathBuf, Fate>>, Fault> {
    let mut declined = BTreeMap::new();
    if has_yes || changes.side != Side::Project || !changes.files().any(|(_, net)| net.is_by_command) {
        return Ok(Some(declined));
    }
    let uncertain = uncertain_part(changes.clone(), context).await?;
    if uncertain.files().next().is_none() {
        return Ok(Some(declined));
    }
    let names = path_list(uncertain.files().map(|(path, _)| path), &context.view.cwd);
    let title = format!("Take back {names}? That changed while a command ran, so it may be your own work");
    let (call, preview) = diff::as_call("undo", &title, &uncertain, context).await;
    match questions::ask(context.thread, &Question::Undo { call, preview }).await {
        _ if context.cancel.is_cancelled() => return Ok(None),
        Ok(Answer::Allow { .. }) => {}
        Ok(_) => {
            for path in changes.drop_uncertain() {
                declined.insert(path, Fate::Kept("you have chosen that".to_owned()));
            }
        }
        Err(Refusal::Unattended) => return Err(Fault::UnconfirmedUndo(names)),
        Err(_) => return Ok(None),
    }
    // The mode may have been lowered while the question was open.
    if context.thread.view().await?.settings.mode.only_reads() {
        return Ok(None);
    }
    Ok(Some(declined))
}

/// What the undo would do to the files whose changes are known only by their time.
async fn uncertain_part(changes: NetChanges, context: &CommandContext<'_>) -> Result<NetChanges, Fault> {
    let previewed = context.thread.with_ledger(move |ledger, disk| {
        let mut uncertain = NetChanges {
            // What a stash has brought may have no other copy.
            stash: changes.stash.clone(),
            ..NetChanges::default()
        };
        for change in restore::preview(ledger, &changes, disk)? {
            if changes.paths[&change.path].is_by_command {
                uncertain.add(Entry::Written(change));
            }
        }
        Ok(uncertain)
    });
    previewed.await.map_err(Fault::Restore)
}
