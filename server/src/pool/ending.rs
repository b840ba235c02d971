//! Every reason for which a runtime is stopped, and which runtimes each of them takes.

use std::path::Path;

use omp_acp_agents::startup::{Digest, Spec};
use omp_acp_policy::profile::Profile;

use super::slots::{ClientId, RuntimeId, Slot, SlotState, Statefulness, Tenant};

pub enum Ending<'a> {
    // What has happened to a thread.
    ThreadDeleted(&'a str),
    /// Its last editor has closed it.
    ThreadClosed(&'a str),
    /// This connection has closed its last thread in this directory.
    DirectoryClosed(ClientId, &'a Path),
    /// The thread's next turn has this profile, which may allow less: the mode was changed, or trust taken back.
    Lowered(&'a str, Profile),
    /// The thread's next turn is like its last, but in these directories.
    Displaced(&'a Tenant, &'a Spec),
    /// The user has installed dependencies anew, which the thread's sandbox would show only in part.
    Reinstalled(&'a str),
    /// Another connection's runtime is about to take a prompt of the thread.
    Superseded(ClientId, &'a str),
    /// A provider has refused the thread's key, and a runtime that starts now would have this digest.
    LoginFailed(&'a str, Digest),
    /// This runtime wants to report, and its thread has this profile by now.
    ReportAbove(RuntimeId, Profile),

    // What has happened to a runtime.
    Unresponsive(RuntimeId),
    /// A command has taken it to another directory, so it fits no thread of the old one.
    Moved(RuntimeId),
    /// It has ended by itself.
    Died(RuntimeId),
    /// It has ended itself to let go of its thread, and has told the thread.
    Retired(RuntimeId),

    // What the pool's own plan says.
    Evicted(RuntimeId),
    Unwanted(&'a [RuntimeId]),
    /// A leased runtime stays until its turn has ended.
    Shutdown,
}

impl Ending<'_> {
    pub fn takes(&self, slot: &Slot) -> bool {
        let profile = slot.spec.profile;
        match *self {
            Self::ThreadDeleted(thread) => slot.serves(thread),
            Self::Reinstalled(thread) => slot.serves(thread) && profile.is_sandboxed(),
            Self::ThreadClosed(thread) => match slot.state {
                SlotState::Background(_) => slot.serves(thread),
                SlotState::Idle(_) => slot.serves(thread) && slot.statefulness == Statefulness::Stateful,
                SlotState::Spare(_) | SlotState::Leased(_) => false,
            },
            Self::DirectoryClosed(client, cwd) => {
                let is_own = slot.tenant().is_some_and(|tenant| tenant.client == client);
                is_own && slot.may_be_stopped() && slot.spec.place.cwd == cwd
            }
            Self::Lowered(thread, allowed) => match slot.state {
                SlotState::Background(_) => slot.serves(thread) && exceeds(profile, allowed),
                SlotState::Idle(_) => slot.serves(thread) && cannot_be_kept(slot, allowed),
                SlotState::Spare(_) | SlotState::Leased(_) => false,
            },
            Self::Displaced(tenant, spec) => {
                let is_own = matches!(&slot.state, SlotState::Idle(own) if own == tenant);
                is_own
                    && slot.statefulness == Statefulness::Stateful
                    && profile == spec.profile
                    && slot.spec.place != spec.place
            }
            Self::Superseded(client, thread) => {
                matches!(&slot.state, SlotState::Idle(tenant) if tenant.thread == thread && tenant.client != client)
            }
            // A key that a command prints can change while no file does.
            Self::LoginFailed(thread, digest) => match slot.state {
                SlotState::Spare(_) => slot.has_started,
                SlotState::Idle(_) if slot.statefulness == Statefulness::Stateless => slot.serves(thread),
                SlotState::Idle(_) | SlotState::Background(_) => slot.serves(thread) && slot.digest != digest,
                SlotState::Leased(_) => false,
            },
            Self::ReportAbove(id, allowed) => slot.id == id && exceeds(profile, allowed),
            Self::Unresponsive(id) | Self::Moved(id) | Self::Died(id) | Self::Retired(id) | Self::Evicted(id) => {
                slot.id == id
            }
            Self::Unwanted(ids) => ids.contains(&slot.id),
            Self::Shutdown => !matches!(slot.state, SlotState::Leased(_)),
        }
    }

    /// False where the editor that made the state has gone, or has long left the thread.
    pub fn takes_state_by_force(&self) -> bool {
        !matches!(self, Self::Unwanted(_) | Self::Shutdown)
    }

    /// Why a thread has lost its background work, or its state. `None` where the user has asked for that, or knows.
    pub fn reason(&self) -> Option<&'static str> {
        match self {
            Self::ThreadDeleted(_) | Self::ThreadClosed(_) | Self::DirectoryClosed(..) | Self::Retired(_) => None,
            Self::Lowered(_, allowed) | Self::ReportAbove(_, allowed) => Some(why_lowered(*allowed)),
            Self::Reinstalled(_) => Some("you have changed a folder of dependencies or of build results"),
            Self::Superseded(..) => Some("another editor has taken it over"),
            Self::LoginFailed(..) => Some("the provider has refused its key"),
            Self::Displaced(..) => Some("its directories have changed"),
            Self::Unresponsive(_) => Some("the agent did not answer, and was stopped"),
            Self::Moved(_) => Some("the thread has moved to another directory"),
            Self::Died(_) => Some("the agent stopped"),
            Self::Evicted(_) => Some("its runtime was needed for another thread"),
            Self::Unwanted(_) => Some("no editor has followed the thread for a long time"),
            Self::Shutdown => Some("omp-acp is stopping"),
        }
    }
}

fn exceeds(profile: Profile, allowed: Profile) -> bool {
    let acts_outside = !profile.is_sandboxed() && !profile.only_reads();
    profile.loads() > allowed.loads() || (allowed.is_sandboxed() && acts_outside)
}

/// An idle runtime is kept for when the mode is raised again. It is not with code that is no longer trusted.
fn cannot_be_kept(idle: &Slot, allowed: Profile) -> bool {
    idle.spec.profile.outside() == Profile::Trusted && allowed.outside() == Profile::Untrusted
}

fn why_lowered(allowed: Profile) -> &'static str {
    if allowed.only_reads() {
        "the mode was lowered"
    } else if allowed.is_sandboxed() {
        "the mode or the trust in the project has changed"
    } else {
        "the project is no longer trusted"
    }
}
