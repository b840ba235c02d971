//! What the pool knows: its runtimes with their slots, their crashes, and what they have offered.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use omp_acp_agents::contract::Catalog;
use omp_acp_agents::startup::{Digest, Place, Spec, Startup};
use omp_acp_policy::limits;

use super::slots::{self, ClientId, Limits, Need, RuntimeId, Slot, SlotState};
use super::{Ending, Runtime};

/// No spare is started this soon after a turn, since the next often follows at once.
const LULL: Duration = Duration::from_millis(500);

struct Crash {
    client: ClientId,
    cwd: PathBuf,
    when: Instant,
}

/// What a runtime has offered, for the next that would start like it.
struct KnownCatalog {
    spec: Arc<Spec>,
    digest: Digest,
    catalog: Arc<Catalog>,
}

#[derive(Default)]
pub struct Inventory {
    pub slots: Vec<Slot>,
    /// Those that are connected.
    pub clients: Vec<ClientId>,
    pub last_turn: Option<Instant>,
    pub is_closed: bool,
    runtimes: HashMap<RuntimeId, Arc<Runtime>>,
    last_id: u64,
    crashes: Vec<Crash>,
    /// Oldest first.
    catalogs: VecDeque<KnownCatalog>,
    wanted_spares: VecDeque<Arc<Spec>>,
}

impl Inventory {
    pub fn slot(&mut self, id: RuntimeId) -> Option<&mut Slot> {
        self.slots.iter_mut().find(|slot| slot.id == id)
    }

    pub fn runtime(&self, id: RuntimeId) -> Option<Arc<Runtime>> {
        self.runtimes.get(&id).cloned()
    }

    /// Takes in what each runtime has last said of itself.
    pub fn bring_up_to_date(&mut self) {
        let mut dead = Vec::new();
        for slot in &mut self.slots {
            let Some(runtime) = self.runtimes.get(&slot.id) else {
                continue;
            };
            slot.has_started = runtime.started().is_some();
            slot.statefulness = runtime.statefulness();
            slot.is_followed = runtime.is_followed();
            if let SlotState::Background(tenant) = &slot.state
                && !runtime.has_background()
            {
                slot.state = SlotState::Idle(tenant.clone());
            }
            // One that the pool has stopped has no slot any more.
            if runtime.context.stop.is_cancelled() {
                dead.push(runtime.clone());
            }
        }
        for runtime in dead {
            self.note_death(&runtime);
        }
    }

    pub fn add(&mut self, need: &Need, start: impl FnOnce(RuntimeId) -> Arc<Runtime>) -> RuntimeId {
        self.last_id += 1;
        let id = RuntimeId(self.last_id);
        self.runtimes.insert(id, start(id));
        self.slots.push(Slot::spare(id, need, Instant::now()));
        id
    }

    /// Takes a runtime out of the inventory, and leaves it running.
    pub fn remove(&mut self, id: RuntimeId) -> Option<Arc<Runtime>> {
        self.slots.retain(|slot| slot.id != id);
        self.runtimes.remove(&id)
    }

    /// The one place where the pool stops runtimes. Returns them.
    pub fn end(&mut self, ending: &Ending) -> Vec<Arc<Runtime>> {
        let taken = self.slots.iter().filter(|slot| ending.takes(slot));
        let ids: Vec<RuntimeId> = taken.map(|slot| slot.id).collect();
        let mut stopped = Vec::new();
        for id in ids {
            let is_in_turn = self
                .slot(id)
                .is_some_and(|slot| matches!(slot.state, SlotState::Leased(_)));
            if let Some(runtime) = self.remove(id) {
                runtime.stop(ending, is_in_turn);
                stopped.push(runtime);
            }
        }
        stopped
    }

    pub fn end_unwanted(&mut self, limits: Limits) {
        let unwanted = slots::unwanted(&self.slots, &self.clients, Instant::now(), limits);
        self.end(&Ending::Unwanted(&unwanted));
        if self.is_closed {
            self.end(&Ending::Shutdown);
        }
    }

    /// The runtimes that could move to this place.
    pub fn can_enter(&self, place: &Place) -> Vec<RuntimeId> {
        let can_enter = |runtime: &&Arc<Runtime>| runtime.started().is_some_and(|driver| driver.can_enter(place));
        self.runtimes
            .values()
            .filter(can_enter)
            .map(|runtime| runtime.id)
            .collect()
    }

    pub fn catalog(&self, startup: &Startup) -> Option<Arc<Catalog>> {
        let fits = |known: &&KnownCatalog| known.digest == startup.digest && known.spec.is_like(&startup.spec);
        Some(self.catalogs.iter().find(fits)?.catalog.clone())
    }

    /// A runtime that has not started makes the pool forget what its like has offered.
    pub fn note_catalog(&mut self, runtime: &Runtime) {
        let Startup { spec, digest, .. } = &*runtime.startup;
        self.catalogs.retain(|known| !known.spec.is_like(spec));
        let Some(driver) = runtime.started() else { return };
        self.catalogs.push_back(KnownCatalog {
            spec: spec.clone(),
            digest: *digest,
            catalog: driver.catalog(),
        });
        if self.catalogs.len() > limits::CATALOGS {
            self.catalogs.pop_front();
        }
    }

    pub fn want_spare(&mut self, spec: Arc<Spec>) {
        self.wanted_spares.retain(|known| !known.is_like(&spec));
        self.wanted_spares.push_back(spec);
        if self.wanted_spares.len() > limits::SPARES {
            self.wanted_spares.pop_front();
        }
    }

    /// A spare to start now, if no turn and no other start would be slowed by it.
    pub fn take_wanted_spare(&mut self) -> Option<Arc<Spec>> {
        let is_after_lull = self.last_turn.is_none_or(|ended| ended.elapsed() >= LULL);
        let is_busy = |slot: &Slot| !slot.has_started || matches!(slot.state, SlotState::Leased(_));
        if !is_after_lull || self.slots.iter().any(is_busy) {
            return None;
        }
        self.wanted_spares.pop_front()
    }

    pub fn keeps_crashing(&self, need: &Need) -> bool {
        let is_same = |crash: &&Crash| Some(crash.client) == need.purpose.client() && crash.cwd == need.spec.place.cwd;
        self.crashes.iter().filter(is_same).count() >= limits::CRASHES
    }

    pub fn forget_old_crashes(&mut self) {
        self.crashes.retain(|crash| crash.when.elapsed() < limits::CRASH_WINDOW);
    }

    fn note_death(&mut self, runtime: &Runtime) {
        if runtime.context.is_retired() {
            self.end(&Ending::Retired(runtime.id));
            return;
        }
        let spec = &runtime.startup.spec;
        let client = self.slot(runtime.id).and_then(|slot| Some(slot.tenant()?.client));
        if runtime.started().is_none() {
            self.note_catalog(runtime);
        } else if let Some(client) = client {
            self.crashes.push(Crash {
                client,
                cwd: spec.place.cwd.clone(),
                when: Instant::now(),
            });
        }
        self.wanted_spares.retain(|known| !known.is_like(spec));
        self.end(&Ending::Died(runtime.id));
    }
}
