//! The pool's books: each runtime, and whose it is.

use std::sync::Arc;
use std::time::{Duration, Instant};

use omp_acp_policy::limits;
use omp_acp_policy::refusal::Refusal;
use serde_json::Value;

use super::{ClientId, Runtime};
use crate::agent::{RuntimeError, Spec};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tenant {
    Spare,
    Client(ClientId),
    /// Nobody wants it any more. It ends with its last work.
    Departed,
}

pub struct Slot {
    pub runtime: Arc<Runtime>,
    pub tenant: Tenant,
    pub mcp_servers: Vec<Value>,
    /// The agent's survey from just before it started.
    pub survey: u64,
    /// `None` while it is leased.
    pub idle_since: Option<Instant>,
}

impl Slot {
    pub fn is_free(&self) -> bool {
        self.idle_since.is_some() && !self.runtime.has_background()
    }

    /// One that is still starting may have a thread waiting for it.
    fn may_be_stopped(&self) -> bool {
        self.is_free() && self.runtime.has_started()
    }

    pub fn holds(&self, runtime: &Arc<Runtime>) -> bool {
        Arc::ptr_eq(&self.runtime, runtime)
    }
}

#[derive(Default)]
pub struct Slots(pub Vec<Slot>);

impl Slots {
    pub fn of(&mut self, runtime: &Arc<Runtime>) -> Option<&mut Slot> {
        self.0.iter_mut().find(|slot| slot.holds(runtime))
    }

    /// Prefers a runtime that has started.
    pub fn position(&self, spec: &Spec, wanted: impl Fn(&Slot) -> bool) -> Option<usize> {
        let fits = |slot: &Slot| slot.runtime.is_alive() && wanted(slot) && slot.runtime.spec.is_like(spec);
        let fitting = self.0.iter().enumerate().filter(|(_, slot)| fits(slot));
        fitting.min_by_key(|(_, slot)| !slot.runtime.has_started()).map(|(index, _)| index)
    }

    pub fn stop_where(&mut self, unwanted: impl Fn(&Slot) -> bool) {
        self.0.extract_if(.., |slot| unwanted(slot)).for_each(|slot| slot.runtime.stop());
    }

    /// A stale runtime that has been used stays with its thread, but gets no other.
    pub fn retire_stale(&mut self, spec: &Spec, survey: u64) {
        let is_stale =
            |slot: &&mut Slot| slot.tenant == Tenant::Spare && slot.survey != survey && slot.runtime.spec.is_like(spec);
        self.0.iter_mut().filter(is_stale).for_each(|slot| slot.tenant = Tenant::Departed);
        self.stop_where(|slot| slot.tenant == Tenant::Departed && slot.may_be_stopped());
    }

    /// Stops the longest idle among some runtimes, until there are at most `most` of them.
    pub fn shrink_to(&mut self, most: usize, among: impl Fn(&Slot) -> bool) -> Result<(), RuntimeError> {
        while self.0.iter().filter(|slot| among(slot)).count() > most {
            let free = self.0.iter().enumerate().filter(|(_, slot)| among(slot) && slot.may_be_stopped());
            let (oldest, _) = free.min_by_key(|(_, slot)| slot.idle_since).ok_or(Refusal::TooManyRuntimes)?;
            self.0.remove(oldest).runtime.stop();
        }
        Ok(())
    }

    pub fn stop_idle(&mut self, idle_limit: Duration) {
        let is_used = |slot: &Slot| matches!(slot.tenant, Tenant::Client(_));
        let latest = self.0.iter().filter(|slot| is_used(slot)).filter_map(|slot| slot.idle_since).max();
        self.stop_where(|slot| {
            let is_dispensable =
                is_used(slot) && !slot.runtime.has_acted() && slot.mcp_servers.is_empty() && slot.idle_since != latest;
            let limit = if is_dispensable { idle_limit.min(limits::IDLE_READER) } else { idle_limit };
            slot.may_be_stopped()
                && (slot.tenant == Tenant::Departed || slot.idle_since.is_some_and(|since| since.elapsed() >= limit))
        });
        let _ = self.shrink_to(limits::SPARES, |slot| slot.tenant == Tenant::Spare);
    }
}
