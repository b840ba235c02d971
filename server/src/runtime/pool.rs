//! Which runtime serves which editor.
//!
//! A runtime starts as a spare. The first turn on it ties it to that connection for good.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use omp_acp_policy::limits;
use omp_acp_policy::refusal::Refusal;
use serde_json::Value;

use super::{Agent, Catalog, Host, Runtime, RuntimeError, Spec};
use crate::util::{Locked, blocking};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub struct ClientId(pub u64);

#[derive(Debug, thiserror::Error)]
pub enum PoolError {
    #[error(transparent)]
    Runtime(#[from] RuntimeError),
    #[error(
        "the agent stopped {} times in this directory just now, so it is not started again for {:?}. \
         Run `omp-acp doctor` there",
        limits::CRASHES,
        limits::CRASH_WINDOW
    )]
    KeepsDying,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Tenant {
    Spare,
    Client(ClientId),
    /// Its connection has closed. It ends with its last work.
    Departed,
}

struct Slot {
    runtime: Arc<Runtime>,
    tenant: Tenant,
    mcp_servers: Vec<Value>,
    /// [`Agent::survey`] from just before it started.
    survey: u64,
    /// `None` while it is leased.
    idle_since: Option<Instant>,
}

impl Slot {
    fn is_free(&self) -> bool {
        self.idle_since.is_some() && !self.runtime.has_background()
    }
}

#[derive(Default)]
struct State {
    slots: Vec<Slot>,
    clients: Vec<ClientId>,
    crashes: Vec<(ClientId, PathBuf, Instant)>,
    closed: bool,
}

pub struct Pool {
    pub agent: Arc<dyn Agent>,
    pub host: Arc<Host>,
    idle_limit: Duration,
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
    pub fn new(agent: Arc<dyn Agent>, idle_limit: Duration) -> Arc<Self> {
        Arc::new(Self { host: agent.host().clone(), agent, idle_limit, state: Mutex::default() })
    }

    pub fn join(&self, client: ClientId) {
        self.state.locked().clients.push(client);
    }

    pub fn leave(&self, client: ClientId) {
        let mut state = self.state.locked();
        state.clients.retain(|known| *known != client);
        for slot in state.slots.iter_mut().filter(|slot| slot.tenant == Tenant::Client(client)) {
            slot.tenant = Tenant::Departed;
        }
        state.stop_where(|slot| slot.tenant == Tenant::Departed && slot.is_free());
    }

    /// What a new thread is offered. It leaves a runtime ready for the thread's first turn.
    pub async fn catalog(self: &Arc<Self>, client: ClientId, spec: Spec) -> Result<Arc<Catalog>, PoolError> {
        let (spec, survey) = self.survey(spec).await;
        let runtime = {
            let mut state = self.state.locked();
            state.retire_stale(&spec, survey);
            let usable =
                |slot: &Slot| [Tenant::Spare, Tenant::Client(client)].contains(&slot.tenant) && slot.survey == survey;
            let index = match state.position(&spec, usable) {
                Some(index) => index,
                None => self.launch(&mut state, client, spec, survey)?,
            };
            let slot = &mut state.slots[index];
            slot.idle_since = slot.idle_since.map(|_| Instant::now());
            slot.runtime.clone()
        };
        Ok(runtime.driver().await?.catalog())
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

        let (spec, survey) = self.survey(spec).await;
        let mut state = self.state.locked();
        state.retire_stale(&spec, survey);
        let index = match state.position(&spec, |slot| is_own(slot) && slot.is_free() && slot.survey == survey) {
            Some(index) => index,
            None => {
                state.make_room(limits::RUNTIMES_PER_CONNECTION, |slot| slot.tenant == Tenant::Client(client))?;
                match state.position(&spec, |slot| slot.tenant == Tenant::Spare) {
                    Some(index) => index,
                    None => self.launch(&mut state, client, spec, survey)?,
                }
            }
        };
        let tenant = if state.clients.contains(&client) { Tenant::Client(client) } else { Tenant::Departed };
        let slot = &mut state.slots[index];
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
            state.slot(runtime).filter(|slot| slot.idle_since.is_some() && runtime.is_alive() && wanted(slot))?;
        slot.idle_since = None;
        Some(Lease { runtime: runtime.clone(), pool: self.clone() })
    }

    /// Stops a runtime whose thread no longer wants it.
    pub fn discard(&self, runtime: &Arc<Runtime>) {
        self.state.locked().stop_where(|slot| Arc::ptr_eq(&slot.runtime, runtime));
    }

    /// The connection has closed its last thread in this directory.
    pub fn release(&self, client: ClientId, cwd: &Path) {
        let is_unneeded = |slot: &Slot| slot.tenant == Tenant::Client(client) && slot.runtime.spec.place.cwd == cwd;
        self.state.locked().stop_where(|slot| is_unneeded(slot) && slot.is_free());
    }

    /// Ends what has been idle too long. To be called every second or so.
    pub fn tidy(&self) {
        let mut state = self.state.locked();
        for slot in state.slots.iter().filter(|slot| slot.idle_since.is_some() && slot.runtime.has_background()) {
            let runtime = slot.runtime.clone();
            self.host
                .tasks
                .spawn(tokio::time::timeout(Duration::from_secs(1), async move { runtime.activity().await.is_ok() }));
        }
        state.crashes.retain(|(_, _, when)| when.elapsed() < limits::CRASH_WINDOW);
        state.stop_where(|slot| {
            let is_old = slot.idle_since.is_some_and(|since| since.elapsed() >= self.idle_limit);
            slot.is_free() && slot.runtime.has_started() && (is_old || slot.tenant == Tenant::Departed)
        });
    }

    /// Starts no more. A leased runtime stops when its turn has ended.
    pub fn close(&self) {
        let mut state = self.state.locked();
        state.closed = true;
        state.stop_where(|slot| slot.idle_since.is_some());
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
        self.state.locked().slots.iter().map(report).collect()
    }

    async fn survey(&self, spec: Spec) -> (Arc<Spec>, u64) {
        let agent = self.agent.clone();
        blocking(move || {
            let survey = agent.survey(&spec);
            (Arc::new(spec), survey)
        })
        .await
    }

    fn launch(
        self: &Arc<Self>,
        state: &mut State,
        client: ClientId,
        spec: Arc<Spec>,
        survey: u64,
    ) -> Result<usize, PoolError> {
        if state.closed {
            return Err(RuntimeError::Start("omp-acp is shutting down".to_owned()).into());
        }
        if state.crashes.iter().filter(|(who, cwd, _)| *who == client && *cwd == spec.place.cwd).count()
            >= limits::CRASHES
        {
            return Err(PoolError::KeepsDying);
        }
        // Spares that are still starting have a thread waiting for them, and may pass the bound.
        let _ = state.make_room(limits::SPARES, |slot| slot.tenant == Tenant::Spare);
        state.make_room(limits::RUNTIMES, |_| true)?;
        let runtime = Runtime::launch(self.agent.clone(), self.host.clone(), spec);
        let (pool, watched) = (self.clone(), runtime.clone());
        self.host.tasks.spawn(async move {
            watched.exited().await;
            pool.state.locked().bury(&watched);
        });
        let idle_since = Some(Instant::now());
        state.slots.push(Slot { runtime, tenant: Tenant::Spare, mcp_servers: Vec::new(), survey, idle_since });
        Ok(state.slots.len() - 1)
    }
}

impl State {
    fn slot(&mut self, runtime: &Arc<Runtime>) -> Option<&mut Slot> {
        self.slots.iter_mut().find(|slot| Arc::ptr_eq(&slot.runtime, runtime))
    }

    /// Prefers a runtime that has started.
    fn position(&self, spec: &Spec, wanted: impl Fn(&Slot) -> bool) -> Option<usize> {
        let fitting = self.slots.iter().enumerate();
        let fitting =
            fitting.filter(|(_, slot)| slot.runtime.is_alive() && wanted(slot) && slot.runtime.spec.is_like(spec));
        fitting.min_by_key(|(_, slot)| !slot.runtime.has_started()).map(|(index, _)| index)
    }

    fn stop_where(&mut self, unwanted: impl Fn(&Slot) -> bool) {
        self.slots.extract_if(.., |slot| unwanted(slot)).for_each(|slot| slot.runtime.stop());
    }

    fn retire_stale(&mut self, spec: &Spec, survey: u64) {
        let is_stale = |slot: &Slot| slot.survey != survey && slot.runtime.spec.is_like(spec);
        // One that is still starting has a thread waiting for it, which a stop would fail.
        for slot in self.slots.iter_mut().filter(|slot| is_stale(slot) && slot.tenant == Tenant::Spare) {
            slot.tenant = Tenant::Departed;
        }
        self.stop_where(|slot| is_stale(slot) && slot.is_free() && slot.runtime.has_started());
    }

    /// Stops the longest idle among some runtimes, if they are at their limit.
    fn make_room(&mut self, limit: usize, among: impl Fn(&Slot) -> bool) -> Result<(), RuntimeError> {
        while self.slots.iter().filter(|slot| among(slot)).count() >= limit {
            let free = self
                .slots
                .iter()
                .enumerate()
                .filter(|(_, slot)| among(slot) && slot.is_free() && slot.runtime.has_started());
            let (oldest, _) = free.min_by_key(|(_, slot)| slot.idle_since).ok_or(Refusal::TooManyRuntimes)?;
            self.slots.remove(oldest).runtime.stop();
        }
        Ok(())
    }

    /// A runtime that still has its slot when it exits was not stopped by the pool.
    fn bury(&mut self, runtime: &Arc<Runtime>) {
        if let Some(Slot { tenant: Tenant::Client(client), .. }) = self.slot(runtime)
            && runtime.has_started()
        {
            let crash = (*client, runtime.spec.place.cwd.clone(), Instant::now());
            self.crashes.push(crash);
        }
        self.stop_where(|slot| Arc::ptr_eq(&slot.runtime, runtime));
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut state = self.pool.state.locked();
        if let Some(slot) = state.slot(&self.runtime) {
            slot.idle_since = Some(Instant::now());
        }
        let closed = state.closed;
        state.stop_where(|slot| {
            Arc::ptr_eq(&slot.runtime, &self.runtime) && (closed || slot.tenant == Tenant::Departed && slot.is_free())
        });
    }
}
