//! The pool's books and every decision about them. No process and no clock is in here.

use std::sync::Arc;
use std::time::{Duration, Instant};

use agent_client_protocol::v1::schema as wire;
use omp_acp_policy::limits;
use serde::{Deserialize, Serialize};

use crate::startup::{Digest, Spec};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClientId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RuntimeId(pub u64);

/// Whom a runtime works for. Its connection never changes.
#[derive(Clone, PartialEq)]
pub struct User {
    pub client: ClientId,
    pub thread: String,
    pub mcp_servers: Vec<wire::McpServer>,
}

#[derive(Clone)]
pub enum State {
    /// It has had no turn. It counts against the limit of the connection that had it started.
    Spare(Option<ClientId>),
    Leased(User),
    Idle(User),
    /// A job or a subagent is at work, so it stays with its thread.
    Background(User),
}

#[derive(Clone)]
pub struct Slot {
    pub id: RuntimeId,
    pub spec: Arc<Spec>,
    pub digest: Digest,
    pub state: State,
    pub has_started: bool,
    pub has_acted: bool,
    /// When it was last of use to anyone.
    pub since: Instant,
}

pub enum Purpose {
    Turn(User),
    /// To learn what it offers, and to be ready for a first turn.
    NewThread(ClientId),
    Spare,
}

pub struct Need {
    pub purpose: Purpose,
    pub spec: Arc<Spec>,
    pub digest: Digest,
    /// The runtimes whose sandbox extends to this place.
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
            Self::Turn(User { client, .. }) | Self::NewThread(client) => Some(*client),
            Self::Spare => None,
        }
    }
}

impl Slot {
    pub fn spare(id: RuntimeId, need: &Need, since: Instant) -> Self {
        let (spec, state) = (need.spec.clone(), State::Spare(need.purpose.client()));
        Self {
            id,
            spec,
            digest: need.digest,
            state,
            has_started: false,
            has_acted: false,
            since,
        }
    }

    /// Its turn has ended.
    pub fn give_back(&mut self, has_background: bool, now: Instant) {
        if let State::Leased(user) = self.state.clone() {
            (self.state, self.since) = (
                if has_background {
                    State::Background(user)
                } else {
                    State::Idle(user)
                },
                now,
            );
        }
    }

    pub fn user(&self) -> Option<&User> {
        match &self.state {
            State::Spare(_) => None,
            State::Leased(user) | State::Idle(user) | State::Background(user) => Some(user),
        }
    }

    pub fn serves(&self, thread: &str) -> bool {
        self.user().is_some_and(|user| user.thread == thread)
    }

    pub fn client(&self) -> Option<ClientId> {
        if let State::Spare(client) = self.state {
            client
        } else {
            self.user().map(|user| user.client)
        }
    }

    pub fn is_spare(&self) -> bool {
        matches!(self.state, State::Spare(_))
    }

    /// One that is still starting may have a thread waiting for it.
    pub fn may_be_stopped(&self) -> bool {
        self.has_started && matches!(self.state, State::Spare(_) | State::Idle(_))
    }

    /// A stale runtime stays with the thread that it has, but gets no other.
    pub fn keeps(&self, user: &User, spec: &Spec) -> bool {
        matches!(&self.state, State::Idle(own) | State::Background(own) if own == user) && self.spec.is_like(spec)
    }

    fn fits(&self, need: &Need) -> bool {
        let is_free = match (&self.state, &need.purpose) {
            (State::Spare(_), _) => true,
            (State::Idle(own), Purpose::Turn(user)) => {
                (own.client, &own.mcp_servers) == (user.client, &user.mcp_servers)
            }
            (_, Purpose::NewThread(client)) => self.client() == Some(*client),
            _ => false,
        };
        is_free && self.digest == need.digest && self.spec.is_like(&need.spec)
    }

    fn can_replace(&self, used: &Self) -> bool {
        self.is_spare() && self.has_started && self.spec.is_like(&used.spec)
    }

    fn can_move(&self, need: &Need) -> bool {
        let is_elsewhere = self.spec.place.cwd != need.spec.place.cwd && need.can_enter.contains(&self.id);
        self.is_spare() && is_elsewhere && self.digest.user == need.digest.user && self.spec.could_become(&need.spec)
    }
}

/// The only road to a runtime.
pub fn choose(slots: &[Slot], need: &Need, limits: Limits) -> Decision {
    let keeps_thread = |slot: &&Slot| matches!(&need.purpose, Purpose::Turn(user) if slot.keeps(user, &need.spec));
    let fitting = slots
        .iter()
        .filter(|slot| slot.fits(need))
        .min_by_key(|slot| (slot.is_spare(), !slot.has_started));
    let reused = slots.iter().find(keeps_thread).or(fitting);
    let is_stale = |slot: &&Slot| slot.is_spare() && slot.digest != need.digest && slot.spec.is_like(&need.spec);
    if let Some(stale) = slots.iter().filter(is_stale).find(|slot| slot.may_be_stopped()) {
        return Decision::Evict(stale.id);
    }
    let client = need.purpose.client();
    let movable = slots
        .iter()
        .filter(|slot| client.is_some() && slot.can_move(need))
        .min_by_key(|slot| slot.since);
    let others = || {
        slots
            .iter()
            .filter(|slot| reused.or(movable).is_none_or(|taken| taken.id != slot.id))
    };
    let own = || others().filter(|slot| client.is_some() && slot.client() == client);
    let only_looks = reused.is_some() && !matches!(need.purpose, Purpose::Turn(_));
    if own().count() >= limits.per_connection && !only_looks {
        return evict(own());
    }
    match (reused, movable) {
        (Some(slot), _) => Decision::Reuse(slot.id),
        (None, Some(slot)) => Decision::Move(slot.id),
        (None, None) if slots.len() < limits.runtimes => Decision::Start,
        // A spare is not worth a runtime that somebody has used.
        (None, None) => evict(slots.iter().filter(|_| client.is_some())),
    }
}

fn evict<'a>(among: impl Iterator<Item = &'a Slot>) -> Decision {
    let oldest = among.filter(|slot| slot.may_be_stopped()).min_by_key(|slot| slot.since);
    oldest.map_or(Decision::Refuse, |slot| Decision::Evict(slot.id))
}

/// The runtimes that nobody needs any more. `clients` are those that are connected.
pub fn unwanted(slots: &[Slot], clients: &[ClientId], now: Instant, limits: Limits) -> Vec<RuntimeId> {
    let latest = slots
        .iter()
        .filter(|slot| matches!(slot.state, State::Idle(_)))
        .map(|slot| slot.since)
        .max();
    let is_newer_spare =
        |one: &Slot, than: &Slot| one.is_spare() && one.has_started && (one.since, one.id.0) > (than.since, than.id.0);
    let patience = |slot: &Slot| match &slot.state {
        State::Leased(_) => Duration::MAX,
        State::Idle(user) if !clients.contains(&user.client) => Duration::ZERO,
        State::Idle(user) if !slot.has_acted && user.mcp_servers.is_empty() && Some(slot.since) != latest => {
            limits.idle.min(limits::IDLE_READER)
        }
        State::Idle(user)
            if !slot.has_acted && user.mcp_servers.is_empty() && slots.iter().any(|spare| spare.can_replace(slot)) =>
        {
            limits.idle.min(limits::LAST_READER)
        }
        State::Spare(_) if !slot.has_started => Duration::MAX,
        State::Spare(_) if slots.iter().filter(|other| is_newer_spare(other, slot)).count() >= limits::SPARES => {
            Duration::ZERO
        }
        State::Spare(_) | State::Idle(_) | State::Background(_) => limits.idle,
    };
    slots
        .iter()
        .filter(|slot| now.saturating_duration_since(slot.since) >= patience(slot))
        .map(|slot| slot.id)
        .collect()
}
