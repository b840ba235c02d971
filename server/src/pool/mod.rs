//! Which runtime serves which editor.
//!
//! A runtime starts as a spare. The first turn on it context it to that connection for good.

mod runtime;
mod slots;
pub mod startup;

pub use self::runtime::Runtime;

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use omp_acp_policy::limits;
use serde_json::Value;

use self::slots::{Slot, Slots, Tenant};
use crate::agent::{Agent, Catalog, Host, RuntimeError, Spec};
use crate::util::{Locked, blocking};

/// No spare is started this soon after a turn, since the next often follows at once.
const LULL: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub struct ClientId(pub u64);

#[derive(Debug, thiserror::Error)]
pub enum PoolError {
    #[error(transparent)]
    Runtime(#[from] RuntimeError),
    #[error(
        "the agent stopped {} times in this directory just now, so it is not started again for {:?}. \
         Run `omp-acp doctor`",
        limits::CRASHES,
        limits::CRASH_WINDOW
    )]
    KeepsDying,
}

/// What a runtime is wanted for, and how its files stand now.
#[derive(Clone)]
struct Need {
    spec: Arc<Spec>,
    survey: u64,
}

#[derive(Default)]
struct State {
    slots: Slots,
    clients: Vec<ClientId>,
    crashes: Vec<(ClientId, PathBuf, Instant)>,
    /// What runtimes offered, newest first.
    catalogs: VecDeque<(Need, Arc<Catalog>)>,
    /// What the spares that have been taken were for.
    to_refill: VecDeque<Arc<Spec>>,
    last_turn: Option<Instant>,
    closed: bool,
}

pub struct Pool {
    pub agent: Arc<dyn Agent>,
    pub host: Arc<Host>,
    idle_limit: Duration,
    keeps_spares: bool,
    state: Mutex<State>,
}

/// The sole use of a runtime.
pub struct Lease {
    pub runtime: Arc<Runtime>,
    pool: Arc<Pool>,
}

pub struct Report {
    pub runtime: Arc<Runtime>,
    pub client: Option<ClientId>,
    pub state: &'static str,
}

impl Pool {
    pub fn new(agent: Arc<dyn Agent>, idle_limit: Duration, keeps_spares: bool) -> Arc<Self> {
        Arc::new(Self { host: agent.host().clone(), agent, idle_limit, keeps_spares, state: Mutex::default() })
    }

    pub fn join(&self, client: ClientId) {
        self.state.locked().clients.push(client);
    }

    pub fn leave(&self, client: ClientId) {
        let mut state = self.state.locked();
        state.clients.retain(|known| *known != client);
        for slot in state.slots.0.iter_mut().filter(|slot| slot.tenant == Tenant::Client(client)) {
            slot.tenant = Tenant::Departed;
        }
        state.slots.stop_where(|slot| slot.tenant == Tenant::Departed && slot.is_free());
    }

    /// What a new thread is offered. It also gets a runtime ready for the thread's first turn,
    /// and waits for that only if the answer is not known.
    pub async fn catalog(self: &Arc<Self>, client: ClientId, spec: Spec) -> Result<Arc<Catalog>, PoolError> {
        let need = self.survey(Arc::new(spec)).await;
        let is_usable =
            |slot: &Slot| [Tenant::Spare, Tenant::Client(client)].contains(&slot.tenant) && slot.survey == need.survey;
        let movable = self.movable_spare(&need, is_usable).await;
        let runtime = {
            let mut state = self.state.locked();
            let index = match state.slots.position(&need.spec, is_usable) {
                Some(index) => index,
                None => self.add_spare(&mut state, Some(client), &need, movable)?,
            };
            let slot = &mut state.slots.0[index];
            slot.idle_since = slot.idle_since.map(|_| Instant::now());
            let runtime = slot.runtime.clone();
            let known =
                state.catalogs.iter().find(|(known, _)| known.survey == need.survey && known.spec.is_like(&need.spec));
            if let Some((_, catalog)) = known.filter(|_| !runtime.has_started()) {
                return Ok(catalog.clone());
            }
            runtime
        };
        let catalog = runtime.driver().await?.catalog();
        self.state.locked().remember(need, catalog.clone());
        Ok(catalog)
    }

    /// `last` is the runtime that has the thread open.
    pub async fn lease(
        self: &Arc<Self>,
        client: ClientId,
        spec: Spec,
        mcp_servers: &[Value],
        last: Option<&Arc<Runtime>>,
    ) -> Result<Lease, PoolError> {
        let is_own = |slot: &Slot| slot.tenant == Tenant::Client(client) && slot.mcp_servers == mcp_servers;
        let keeps_thread = |slot: &Slot| match slot.runtime.has_background() {
            true => slot.runtime.spec.confined == spec.confined,
            false => is_own(slot) && slot.runtime.spec.is_like(&spec),
        };
        if let Some(lease) = last.and_then(|last| self.claim_if(last, keeps_thread)) {
            return Ok(lease);
        }

        let need = self.survey(Arc::new(spec)).await;
        let is_own_and_free = |slot: &Slot| is_own(slot) && slot.is_free() && slot.survey == need.survey;
        let movable = self.movable_spare(&need, |slot| is_own_and_free(slot) || slot.tenant == Tenant::Spare).await;
        let mut state = self.state.locked();
        let index = match state.slots.position(&need.spec, is_own_and_free) {
            Some(index) => index,
            None => {
                state
                    .slots
                    .shrink_to(limits::RUNTIMES_PER_CONNECTION - 1, |slot| slot.tenant == Tenant::Client(client))?;
                state.check_crashes(client, &need.spec)?;
                state.to_refill.retain(|known| !known.is_like(&need.spec));
                state.to_refill.extend(self.keeps_spares.then(|| need.spec.clone()));
                let excess = state.to_refill.len().saturating_sub(limits::SPARES);
                state.to_refill.drain(..excess);
                match state
                    .slots
                    .position(&need.spec, |slot| slot.tenant == Tenant::Spare && slot.survey == need.survey)
                {
                    Some(index) => index,
                    None => self.add_spare(&mut state, Some(client), &need, movable)?,
                }
            }
        };
        let tenant = if state.clients.contains(&client) { Tenant::Client(client) } else { Tenant::Departed };
        let slot = &mut state.slots.0[index];
        (slot.tenant, slot.idle_since, slot.mcp_servers) = (tenant, None, mcp_servers.to_vec());
        Ok(Lease { runtime: slot.runtime.clone(), pool: self.clone() })
    }

    /// For a turn that the runtime has started by itself.
    pub fn claim(self: &Arc<Self>, runtime: &Arc<Runtime>) -> Option<Lease> {
        self.claim_if(runtime, |_| true)
    }

    fn claim_if(self: &Arc<Self>, runtime: &Arc<Runtime>, wanted: impl Fn(&Slot) -> bool) -> Option<Lease> {
        let mut state = self.state.locked();
        let slot =
            state.slots.of(runtime).filter(|slot| slot.idle_since.is_some() && runtime.is_alive() && wanted(slot))?;
        slot.idle_since = None;
        Some(Lease { runtime: runtime.clone(), pool: self.clone() })
    }

    /// Stops a runtime whose thread no longer wants it.
    pub fn discard(&self, runtime: &Arc<Runtime>) {
        self.state.locked().slots.stop_where(|slot| slot.holds(runtime));
    }

    /// The connection has closed its last thread in this directory.
    pub fn release(&self, client: ClientId, cwd: &Path) {
        let is_unneeded = |slot: &Slot| slot.tenant == Tenant::Client(client) && slot.runtime.spec.place.cwd == cwd;
        self.state.locked().slots.stop_where(|slot| is_unneeded(slot) && slot.is_free());
    }

    /// Ends what has been idle too long. To be called every second or so.
    pub fn tidy(&self) {
        let mut state = self.state.locked();
        for slot in state.slots.0.iter().filter(|slot| slot.idle_since.is_some() && slot.runtime.has_background()) {
            let runtime = slot.runtime.clone();
            let look = async move { runtime.activity().await.is_ok() };
            self.host.tasks.spawn(tokio::time::timeout(Duration::from_secs(1), look));
        }
        state.crashes.retain(|(_, _, when)| when.elapsed() < limits::CRASH_WINDOW);
        state.slots.stop_idle(self.idle_limit);
    }

    /// Replaces one spare that was taken, if no turn or start would be slowed. A spare that ends unused is not replaced.
    pub async fn refill(self: &Arc<Self>) {
        let wanted = {
            let mut state = self.state.locked();
            let is_quiet = state.last_turn.is_none_or(|ended| ended.elapsed() >= LULL)
                && state.slots.0.iter().all(|slot| slot.idle_since.is_some() && slot.runtime.has_started());
            state.to_refill.pop_front_if(|_| is_quiet)
        };
        let Some(spec) = wanted else { return };
        let need = self.survey(spec).await;
        let mut state = self.state.locked();
        if state.slots.position(&need.spec, |slot| slot.tenant == Tenant::Spare).is_none() {
            let _ = self.add_spare(&mut state, None, &need, None);
        }
    }

    /// Starts no more. A leased runtime stops when its turn has ended.
    pub fn close(&self) {
        let mut state = self.state.locked();
        state.closed = true;
        state.slots.stop_where(|slot| slot.idle_since.is_some());
    }

    pub fn report(&self) -> Vec<Report> {
        let report = |slot: &Slot| Report {
            runtime: slot.runtime.clone(),
            client: if let Tenant::Client(client) = slot.tenant { Some(client) } else { None },
            state: match slot.tenant {
                _ if !slot.runtime.has_started() => "starting",
                Tenant::Spare => "spare",
                _ if slot.is_free() => "idle",
                _ => "busy",
            },
        };
        self.state.locked().slots.0.iter().map(report).collect()
    }

    async fn survey(&self, spec: Arc<Spec>) -> Need {
        let agent = self.agent.clone();
        let need = blocking(move || Need { survey: startup::digest(&*agent, &spec), spec }).await;
        self.state.locked().slots.retire_stale(&need.spec, need.survey);
        need
    }

    /// If no runtime here will do, a fresh spare of another directory that could be moved here.
    async fn movable_spare(&self, need: &Need, will_do: impl Fn(&Slot) -> bool) -> Option<Arc<Runtime>> {
        let (runtime, survey) = {
            let state = self.state.locked();
            let is_movable = |slot: &&Slot| {
                slot.tenant == Tenant::Spare && slot.runtime.has_started() && slot.runtime.spec.could_become(&need.spec)
            };
            let spare = state.slots.0.iter().filter(is_movable).min_by_key(|slot| slot.idle_since);
            spare
                .filter(|_| state.slots.position(&need.spec, will_do).is_none())
                .map(|slot| (slot.runtime.clone(), slot.survey))?
        };
        (self.survey(runtime.spec.clone()).await.survey == survey).then_some(runtime)
    }

    fn add_spare(
        self: &Arc<Self>,
        state: &mut State,
        client: Option<ClientId>,
        need: &Need,
        movable: Option<Arc<Runtime>>,
    ) -> Result<usize, PoolError> {
        if state.closed {
            return Err(RuntimeError::Start("omp-acp is shutting down".to_owned()).into());
        }
        client.map_or(Ok(()), |client| state.check_crashes(client, &need.spec))?;
        let moved = movable.and_then(|spare| {
            let index = state.slots.0.iter().position(|slot| slot.holds(&spare) && slot.tenant == Tenant::Spare)?;
            spare.moved(need.spec.clone()).inspect(|_| drop(state.slots.0.remove(index)))
        });
        state.slots.shrink_to(limits::RUNTIMES - 1, |_| true)?;
        let runtime =
            moved.unwrap_or_else(|| Runtime::launch(self.agent.clone(), self.host.clone(), need.spec.clone()));
        let (pool, watched) = (self.clone(), runtime.clone());
        self.host.tasks.spawn(async move {
            watched.exited().await;
            pool.state.locked().bury(&watched);
        });
        let idle_since = Some(Instant::now());
        state.slots.0.push(Slot {
            runtime,
            tenant: Tenant::Spare,
            mcp_servers: Vec::new(),
            survey: need.survey,
            idle_since,
        });
        Ok(state.slots.0.len() - 1)
    }
}

impl State {
    fn remember(&mut self, need: Need, catalog: Arc<Catalog>) {
        self.catalogs.retain(|(known, _)| !known.spec.is_like(&need.spec));
        self.catalogs.push_front((need, catalog));
        self.catalogs.truncate(limits::CATALOGS);
    }

    fn check_crashes(&self, client: ClientId, spec: &Spec) -> Result<(), PoolError> {
        let crashes = self.crashes.iter().filter(|(who, cwd, _)| *who == client && *cwd == spec.place.cwd);
        if crashes.count() >= limits::CRASHES { Err(PoolError::KeepsDying) } else { Ok(()) }
    }

    /// A runtime that still has its slot when it exits was not stopped by the pool.
    fn bury(&mut self, runtime: &Arc<Runtime>) {
        let Some(tenant) = self.slots.of(runtime).map(|slot| slot.tenant) else { return };
        match tenant {
            _ if !runtime.has_started() => self.catalogs.retain(|(known, _)| !known.spec.is_like(&runtime.spec)),
            Tenant::Client(client) => self.crashes.push((client, runtime.spec.place.cwd.clone(), Instant::now())),
            Tenant::Spare | Tenant::Departed => {}
        }
        self.to_refill.retain(|spec| !spec.is_like(&runtime.spec));
        self.slots.stop_where(|slot| slot.holds(runtime));
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut state = self.pool.state.locked();
        state.last_turn = Some(Instant::now());
        let Some(slot) = state.slots.of(&self.runtime) else { return };
        slot.idle_since = Some(Instant::now());
        let (survey, is_unwanted) = (slot.survey, slot.tenant == Tenant::Departed && slot.is_free());
        // Models that were discovered after the start are in it by now.
        if let Some(catalog) = self.runtime.catalog() {
            state.remember(Need { spec: self.runtime.spec.clone(), survey }, catalog);
        }
        if is_unwanted || state.closed {
            state.slots.stop_where(|slot| slot.holds(&self.runtime));
        }
    }
}
