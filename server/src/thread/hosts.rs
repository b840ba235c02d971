//! Whether a thread's sandbox may reach a host: by a rule, or by the user's answer.

use std::path::PathBuf;

use omp_acp_policy::approval::Always;
use omp_acp_policy::hosts::Destination;
use omp_acp_policy::profile::Profile;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::rules::Offer;

use super::rules::{self, StoredRules};
use super::state::Answered;
use super::{Thread, questions};
use crate::contract::Question;
use crate::disk::blocking;

/// `home` is a real path. A host that a rule covers shows nothing in the thread.
pub async fn may_reach(
    thread: &Thread,
    home: PathBuf,
    destination: &Destination,
    command: &str,
) -> Result<(), Refusal> {
    let view = thread.view().await.or(Err(Refusal::Unattended))?;
    // The mode may have been lowered since the command began.
    if Profile::of_mode(view.settings.mode).is_gated {
        return Err(Refusal::Url);
    }
    let store = thread.threads.pool.host.store.clone();
    let id = thread.id.clone();
    let stored = blocking(move |disk| StoredRules::read(&store, &id, &view.cwd, &home, disk)).await;
    let rules = stored.in_force();
    match rules.verdict_on_host(destination) {
        Some(Always::Allow) => return Ok(()),
        Some(Always::Reject) => return Err(Refusal::RejectedByRule),
        None => {}
    }

    if let Some(damage) = stored.damage {
        thread.warn(damage);
    }
    let offer = Offer::new(rules.to_offer_for_host(destination), stored.project);
    let question = Question::Host {
        destination: destination.clone(),
        command: command.to_owned(),
        offer: offer.clone(),
    };
    let answered = Answered::of(&questions::ask(thread, &question).await);
    if let Some(always) = answered.always {
        rules::keep(thread, always, offer).await;
    }
    answered.verdict
}
