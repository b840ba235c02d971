//! The pool's plan: which runtime a need gets, and which are no longer wanted. No process and no clock is in here.

use std::sync::Arc;
use std::time::{Duration, Instant};

use agent_client_protocol::v1::schema as wire;
use omp_acp_agents::startup::{Digest, Spec};
use omp_acp_policy::limits;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClientId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RuntimeId(pub u64);

/// Whom a runtime works for. Its connection never changes.
#[derive(Clone, PartialEq)]
pub struct Tenant {
    pub client: ClientId,
    pub thread: String,
    pub mcp_servers: Vec<wire::McpServer>,
}

#[derive(Clone)]
pub enum SlotState {
    /// It has had no turn. It counts against the limit of the connection that had it started.
    Spare(Option<ClientId>),
    Leased(Tenant),
    Idle(Tenant),
    /// A job or a subagent is at work, so it stays with its thread.
    Background(Tenant),
}

/// Whether a runtime has anything of its thread beyond the thread's file.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Statefulness {
    #[default]
    /// A spare, or the runtime of another thread, could take its place unnoticed.
    Stateless,
    /// It has what would be missed, such as variables. See [`super::stateless`].
    Stateful,
}

#[derive(Clone)]
pub struct Slot {
    pub id: RuntimeId,
    pub spec: Arc<Spec>,
    pub digest: Digest,
    pub state: SlotState,
    pub has_started: bool,
    pub statefulness: Statefulness,
    /// An editor has its thread open.
    pub is_followed: bool,
    /// The thread that it had before its present one.
    pub earlier_thread: Option<String>,
    /// When it was last of use to anyone.
    pub since: Instant,
}

pub enum Purpose {
    Turn(Tenant),
    /// To learn what it offers, and to be ready for a first turn.
    NewThread(ClientId),
    Spare,
}

pub struct Need {
    pub purpose: Purpose,
    pub spec: Arc<Spec>,
    pub digest: Digest,
    /// The runtimes whose jail extends to this place.
    pub can_enter: Vec<RuntimeId>,
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub runtimes: usize,
    pub per_connection: usize,
    pub idle: Duration,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Decision {
    Reuse(RuntimeId),
    Move(RuntimeId),
    Start,
    /// Stop this one, and choose again.
    Evict(RuntimeId),
    Refuse,
}

impl Purpose {
    pub fn client(&self) -> Option<ClientId> {
        match self {
            Self::Turn(Tenant { client, .. }) | Self::NewThread(client) => Some(*client),
            Self::Spare => None,
        }
    }
}

impl Slot {
    pub fn spare(id: RuntimeId, need: &Need, since: Instant) -> Self {
        Self {
            id,
            spec: need.spec.clone(),
            digest: need.digest,
            state: SlotState::Spare(need.purpose.client()),
            has_started: false,
            statefulness: Statefulness::Stateless,
            is_followed: false,
            earlier_thread: None,
            since,
        }
    }

    pub fn lease_to(&mut self, tenant: Tenant) {
        if let Some(present) = self.tenant()
            && present.thread != tenant.thread
        {
            self.earlier_thread = Some(present.thread.clone());
        }
        self.state = SlotState::Leased(tenant);
    }

    /// Its turn has ended.
    pub fn give_back(&mut self, has_background: bool, now: Instant) {
        let SlotState::Leased(tenant) = self.state.clone() else {
            return;
        };
        self.state = if has_background {
            SlotState::Background(tenant)
        } else {
            SlotState::Idle(tenant)
        };
        self.since = now;
    }

    pub fn tenant(&self) -> Option<&Tenant> {
        match &self.state {
            SlotState::Spare(_) => None,
            SlotState::Leased(tenant) | SlotState::Idle(tenant) | SlotState::Background(tenant) => Some(tenant),
        }
    }

    pub fn serves(&self, thread: &str) -> bool {
        self.tenant().is_some_and(|tenant| tenant.thread == thread)
    }

    pub fn client(&self) -> Option<ClientId> {
        if let SlotState::Spare(client) = self.state {
            client
        } else {
            self.tenant().map(|tenant| tenant.client)
        }
    }

    pub fn is_spare(&self) -> bool {
        matches!(self.state, SlotState::Spare(_))
    }

    /// One that is still starting may have a thread waiting for it.
    pub fn may_be_stopped(&self) -> bool {
        self.has_started && matches!(self.state, SlotState::Spare(_) | SlotState::Idle(_))
    }

    /// A stale runtime stays with the thread that it has, but gets no other.
    pub fn keeps(&self, tenant: &Tenant, spec: &Spec) -> bool {
        matches!(&self.state, SlotState::Idle(own) | SlotState::Background(own) if own == tenant)
            && self.spec.is_like(spec)
    }

    fn fits(&self, need: &Need) -> bool {
        let is_free = match (&self.state, &need.purpose) {
            (SlotState::Spare(_), _) => self.spec.copy == need.spec.copy,
            (SlotState::Idle(_), _) if self.statefulness != Statefulness::Stateless => false,
            (SlotState::Idle(own), Purpose::Turn(tenant)) => {
                own.client == tenant.client && own.mcp_servers == tenant.mcp_servers
            }
            (_, Purpose::NewThread(client)) => self.client() == Some(*client),
            _ => false,
        };
        is_free && self.is_like(need)
    }

    fn is_like(&self, need: &Need) -> bool {
        self.digest == need.digest && self.spec.is_like(&need.spec)
    }

    fn can_replace(&self, used: &Self) -> bool {
        self.is_spare() && self.has_started && self.spec.is_like(&used.spec)
    }

    fn can_move(&self, need: &Need) -> bool {
        let is_elsewhere = self.spec.place.cwd != need.spec.place.cwd && need.can_enter.contains(&self.id);
        self.is_spare() && is_elsewhere && self.digest.user == need.digest.user && self.spec.could_become(&need.spec)
    }

    fn could_stand_in_for(&self, spare: &Self) -> bool {
        self.spec.is_like(&spare.spec) || self.spec.could_become(&spare.spec)
    }

    /// A spare that would have served the need, had no file changed since its start.
    fn is_stale_for(&self, need: &Need) -> bool {
        self.is_spare() && self.digest != need.digest && self.spec.is_like(&need.spec)
    }

    fn is_newer_spare_than(&self, other: &Self) -> bool {
        self.is_spare() && self.has_started && (self.since, self.id.0) > (other.since, other.id.0)
    }
}

/// The only road to a runtime.
pub fn choose(slots: &[Slot], need: &Need, limits: Limits) -> Decision {
    if let Some(stale) = slots
        .iter()
        .find(|slot| slot.is_stale_for(need) && slot.may_be_stopped())
    {
        return Decision::Evict(stale.id);
    }
    let reused = to_reuse(slots, need);
    let Some(client) = need.purpose.client() else {
        // A spare is not worth a runtime that somebody has used, nor one that waits elsewhere.
        return match reused {
            Some(slot) => Decision::Reuse(slot.id),
            None if slots.len() < limits.runtimes => Decision::Start,
            None => Decision::Refuse,
        };
    };
    // A new thread only asks what the runtime offers, which counts against no limit.
    if let (Some(slot), Purpose::NewThread(_)) = (reused, &need.purpose) {
        return Decision::Reuse(slot.id);
    }

    let movable = slots
        .iter()
        .filter(|slot| slot.can_move(need))
        .min_by_key(|slot| slot.since);
    let taken = reused.or(movable).map(|slot| slot.id);
    let is_clients_other = |slot: &&Slot| slot.client() == Some(client) && Some(slot.id) != taken;
    if slots.iter().filter(is_clients_other).count() >= limits.per_connection {
        return make_room(slots.iter().filter(is_clients_other), need);
    }
    match (reused, movable) {
        (Some(slot), _) => Decision::Reuse(slot.id),
        (None, Some(slot)) => Decision::Move(slot.id),
        (None, None) if slots.len() < limits.runtimes => Decision::Start,
        (None, None) => make_room(slots.iter(), need),
    }
}

/// The thread's own runtime, else a used one, else a spare that has started, else one that is starting.
fn to_reuse<'a>(slots: &'a [Slot], need: &Need) -> Option<&'a Slot> {
    if let Purpose::Turn(tenant) = &need.purpose
        && let Some(own) = slots.iter().find(|slot| slot.keeps(tenant, &need.spec))
    {
        return Some(own);
    }
    let fitting = slots.iter().filter(|slot| slot.fits(need));
    // Two threads that take turns would each have to be read again every time, so one of them gets a spare.
    let is_shared = |slot: &Slot| match &need.purpose {
        Purpose::Turn(tenant) => slot.earlier_thread.as_ref() == Some(&tenant.thread),
        Purpose::NewThread(_) | Purpose::Spare => false,
    };
    fitting.min_by_key(|slot| (!slot.has_started, is_shared(slot), slot.is_spare()))
}

/// The runtime that was used longest ago goes. One that holds state goes only if all do.
fn make_room<'a>(among: impl Iterator<Item = &'a Slot> + Clone, need: &Need) -> Decision {
    let stoppable = among.clone().filter(|slot| slot.may_be_stopped());
    let Some(least_missed) = stoppable.min_by_key(|slot| (slot.statefulness == Statefulness::Stateful, slot.since))
    else {
        return Decision::Refuse;
    };
    // Opening a thread is not worth another's state, if one of the editor's runtimes can tell what it offers.
    if least_missed.statefulness == Statefulness::Stateful
        && let Purpose::NewThread(client) = need.purpose
        && let Some(own) = among
            .into_iter()
            .find(|slot| slot.client() == Some(client) && slot.is_like(need))
    {
        return Decision::Reuse(own.id);
    }
    Decision::Evict(least_missed.id)
}

/// The runtimes that nobody needs any more. `clients` are those that are connected.
pub fn unwanted(slots: &[Slot], clients: &[ClientId], now: Instant, limits: Limits) -> Vec<RuntimeId> {
    let mut unwanted = Vec::new();
    for slot in slots {
        if now.saturating_duration_since(slot.since) >= idle_limit(slot, slots, clients, limits) {
            unwanted.push(slot.id);
        }
    }
    unwanted
}

/// How long a runtime may go unused.
fn idle_limit(slot: &Slot, all: &[Slot], clients: &[ClientId], limits: Limits) -> Duration {
    match &slot.state {
        SlotState::Leased(_) => Duration::MAX,
        SlotState::Spare(_) if !slot.has_started => Duration::MAX,
        SlotState::Spare(_) => {
            let newer = all.iter().filter(|other| other.is_newer_spare_than(slot)).count();
            if newer >= limits::SPARES {
                Duration::ZERO
            } else if all
                .iter()
                .any(|other| other.is_newer_spare_than(slot) && other.could_stand_in_for(slot))
            {
                limits.idle.min(limits::IDLE_READER)
            } else {
                limits.idle
            }
        }
        SlotState::Idle(tenant) if !clients.contains(&tenant.client) => Duration::ZERO,
        SlotState::Idle(_) if slot.statefulness == Statefulness::Stateful && slot.is_followed => Duration::MAX,
        SlotState::Idle(tenant) if slot.statefulness != Statefulness::Stateful && tenant.mcp_servers.is_empty() => {
            limits.idle.min(stateless_idle_limit(slot, all))
        }
        SlotState::Idle(_) | SlotState::Background(_) => limits.idle,
    }
}

/// A runtime that has only read, written or edited holds nothing that a spare lacks.
fn stateless_idle_limit(slot: &Slot, all: &[Slot]) -> Duration {
    let is_later_used = |other: &Slot| matches!(other.state, SlotState::Idle(_)) && other.since > slot.since;
    if all.iter().any(is_later_used) {
        limits::IDLE_READER
    } else if all.iter().any(|spare| spare.can_replace(slot)) {
        limits::LAST_READER
    } else {
        Duration::MAX
    }
}
