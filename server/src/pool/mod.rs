//! Which runtime serves which turn. [`slots`] and [`ending`] decide, and this carries it out.
//!
//! A runtime starts as a spare. Its first turn binds it to that connection for good.

mod ending;
mod inventory;
mod runtime;
pub mod slots;
pub mod stateless;
#[cfg(test)]
pub mod tests;

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use omp_acp_agents::contract::{Agent, Catalog, Host, RuntimeError};
use omp_acp_agents::startup::{Spec, Startup};
use omp_acp_base::disk::blocking;
use omp_acp_base::util::Locked;
use omp_acp_policy::limits;
use omp_acp_policy::refusal::Refusal;

pub use self::ending::Ending;
use self::inventory::Inventory;
pub use self::runtime::{Runtime, ServedThread};
pub use self::slots::{ClientId, RuntimeId, Tenant};
use self::slots::{Decision, Limits, Need, Purpose, Slot, SlotState};

/// How long the pool waits when it asks a runtime about its background work.
const LOOK: Duration = Duration::from_secs(1);

pub struct Pool {
    pub agent: Arc<dyn Agent>,
    pub host: Arc<Host>,
    limits: Limits,

    inventory: Mutex<Inventory>,
}

/// The sole use of a runtime.
pub struct Lease {
    pub runtime: Arc<Runtime>,
    pool: Arc<Pool>,
}

impl Pool {
    pub fn new(agent: Arc<dyn Agent>, idle: Duration) -> Arc<Self> {
        Arc::new(Self {
            host: agent.host().clone(),
            agent,
            limits: Limits {
                runtimes: limits::RUNTIMES,
                per_connection: limits::RUNTIMES_PER_CONNECTION,
                idle,
            },

            inventory: Mutex::default(),
        })
    }

    pub fn join(&self, client: ClientId) {
        self.inventory().clients.push(client);
    }

    pub fn leave(&self, client: ClientId) {
        let mut inventory = self.inventory();
        inventory.clients.retain(|known| *known != client);
        inventory.end_unwanted(self.limits);
    }

    /// What a thread that wants this model is offered. It also gets a runtime ready for the thread's first turn,
    /// and waits for that only if the answer is not known.
    pub async fn catalog(
        self: &Arc<Self>,
        client: ClientId,
        spec: Spec,
        model: Option<&str>,
    ) -> Result<Arc<Catalog>, RuntimeError> {
        let startup = self.read_startup(Arc::new(spec)).await?;
        let runtime = self.acquire_for_new_thread(client, &startup).await?;
        if runtime.started().is_none()
            && let Some(known) = self.inventory().catalog(&startup)
            && !known.lacks(model)
        {
            return Ok(known);
        }
        let driver = match runtime.driver().await {
            Ok(driver) => driver,
            // It may have been stopped to make room, after it had told what it offers.
            Err(cause) => runtime.started().cloned().ok_or(cause)?,
        };
        let catalog = driver.catalog_for(model).await;
        self.inventory().note_catalog(&runtime);
        Ok(catalog)
    }

    /// A spare that is still starting can make room once it has started, so that is waited for.
    async fn acquire_for_new_thread(
        &self,
        client: ClientId,
        startup: &Arc<Startup>,
    ) -> Result<Arc<Runtime>, RuntimeError> {
        loop {
            let acquired = self.acquire(Purpose::NewThread(client), startup);
            let Err(RuntimeError::Refused(_)) = acquired else {
                return acquired;
            };
            let Some((_, starting)) = self.runtimes(|slot| slot.is_spare() && !slot.has_started).pop() else {
                return acquired;
            };
            let _ = starting.driver().await;
            // Its own thread reads what it offers first.
            tokio::task::yield_now().await;
        }
    }

    pub async fn lease(self: &Arc<Self>, tenant: Tenant, spec: Spec) -> Result<Lease, RuntimeError> {
        self.end(&Ending::Lowered(&tenant.thread, spec.profile));
        self.end(&Ending::Displaced(&tenant, &spec));
        if self
            .serving(&tenant.thread)
            .iter()
            .any(|runtime| runtime.take_failed_login())
        {
            let startup = self.read_startup(Arc::new(spec.clone())).await?;
            self.end(&Ending::LoginFailed(&tenant.thread, startup.digest));
        }
        // The warm path reads nothing.
        if let Some((_, kept)) = self.runtimes(|slot| slot.keeps(&tenant, &spec)).pop() {
            return Ok(self.claim(kept.id, &tenant.thread).ok_or(Refusal::TooManyRuntimes)?);
        }
        let startup = self.read_startup(Arc::new(spec)).await?;
        Ok(Lease {
            runtime: self.acquire(Purpose::Turn(tenant), &startup)?,
            pool: self.clone(),
        })
    }

    /// The runtime that has this thread open, if it is between turns.
    pub fn claim(self: &Arc<Self>, id: RuntimeId, thread: &str) -> Option<Lease> {
        let mut inventory = self.inventory();
        let slot = inventory.slot(id)?;
        if !slot.serves(thread) || matches!(slot.state, SlotState::Leased(_)) {
            return None;
        }
        slot.state = SlotState::Leased(slot.tenant()?.clone());
        Some(Lease {
            runtime: inventory.runtime(id)?,
            pool: self.clone(),
        })
    }

    pub fn runtimes(&self, wanted: impl Fn(&Slot) -> bool) -> Vec<(Slot, Arc<Runtime>)> {
        let inventory = self.inventory();
        let mut found = Vec::new();
        for slot in &inventory.slots {
            if wanted(slot)
                && let Some(runtime) = inventory.runtime(slot.id)
            {
                found.push((slot.clone(), runtime));
            }
        }
        found
    }

    /// The runtimes whose latest turn was this thread's.
    pub fn serving(&self, thread: &str) -> Vec<Arc<Runtime>> {
        let found = self.runtimes(|slot| slot.serves(thread));
        found.into_iter().map(|(_, runtime)| runtime).collect()
    }

    pub fn has_background(&self, thread: &str) -> bool {
        let is_at_work = |slot: &Slot| slot.serves(thread) && matches!(slot.state, SlotState::Background(_));
        self.inventory().slots.iter().any(is_at_work)
    }

    pub fn end(&self, ending: &Ending) {
        self.inventory().end(ending);
    }

    /// Returns when their processes are gone.
    pub async fn end_and_wait(&self, ending: &Ending<'_>) {
        let stopped = self.inventory().end(ending);
        for runtime in stopped {
            runtime.context.exited().await;
        }
    }

    /// Ends what has been idle too long. To be called every second or so.
    pub fn tidy(&self) {
        for (slot, runtime) in self.runtimes(|slot| matches!(slot.state, SlotState::Background(_))) {
            if runtime.is_followed()
                && let Some(slot) = self.inventory().slot(slot.id)
            {
                slot.since = Instant::now();
            }
            // The answer tells the inventory whether the work has ended.
            let look = async move { runtime.activity().await };
            self.host.tasks.spawn(tokio::time::timeout(LOOK, look));
        }
        let mut inventory = self.inventory();
        inventory.forget_old_crashes();
        inventory.end_unwanted(self.limits);
    }

    /// Has a spare for this started, once all is quiet.
    pub fn want_spare(&self, spec: Arc<Spec>) {
        self.inventory().want_spare(spec);
    }

    /// Starts one spare that is wanted. A spare that ends unused is not replaced.
    pub async fn refill(self: &Arc<Self>) {
        let Some(spec) = self.inventory().take_wanted_spare() else {
            return;
        };
        // Whoever needs that runtime will meet the same fault, and be told.
        if let Ok(startup) = self.read_startup(spec).await {
            let _ = self.acquire(Purpose::Spare, &startup);
        }
    }

    /// Starts no more. A leased runtime stops when its turn has ended.
    pub fn close(&self) {
        let mut inventory = self.inventory();
        inventory.is_closed = true;
        inventory.end_unwanted(self.limits);
    }

    fn inventory(&self) -> MutexGuard<'_, Inventory> {
        let mut inventory = self.inventory.locked();
        inventory.bring_up_to_date();
        inventory
    }

    async fn read_startup(&self, spec: Arc<Spec>) -> Result<Arc<Startup>, RuntimeError> {
        let agent = self.agent.clone();
        let startup = blocking(move |disk| agent.startup(spec, disk)).await?;
        self.host.vault.learn(startup.credentials.secrets.clone());
        Ok(Arc::new(startup))
    }

    fn acquire(&self, purpose: Purpose, startup: &Arc<Startup>) -> Result<Arc<Runtime>, RuntimeError> {
        let mut inventory = self.inventory();
        if inventory.is_closed {
            return Err(RuntimeError::Start("omp-acp is shutting down".to_owned()));
        }
        let need = Need {
            purpose,
            spec: startup.spec.clone(),
            digest: startup.digest,
            can_enter: inventory.can_enter(&startup.spec.place),
        };
        let id = self.follow_plan(&mut inventory, &need, startup)?;
        let slot = inventory.slot(id).ok_or(Refusal::TooManyRuntimes)?;
        slot.since = Instant::now();
        if let Purpose::Turn(tenant) = need.purpose {
            slot.lease_to(tenant);
        }
        Ok(inventory.runtime(id).ok_or(Refusal::TooManyRuntimes)?)
    }

    /// Does what [`slots::choose`] says, until that gives a runtime.
    fn follow_plan(
        &self,
        inventory: &mut Inventory,
        need: &Need,
        startup: &Arc<Startup>,
    ) -> Result<RuntimeId, RuntimeError> {
        loop {
            let decision = slots::choose(&inventory.slots, need, self.limits);
            // A runtime that has had a turn has shown that it works.
            let is_tried =
                matches!(decision, Decision::Reuse(id) if inventory.slot(id).is_some_and(|slot| !slot.is_spare()));
            if !is_tried && inventory.keeps_crashing(need) {
                return Err(RuntimeError::KeepsDying);
            }
            match decision {
                Decision::Reuse(id) => return Ok(id),
                Decision::Refuse => return Err(Refusal::TooManyRuntimes.into()),
                Decision::Start => {
                    return Ok(inventory.add(need, |id| Runtime::start(id, self.agent.clone(), startup.clone())));
                }
                Decision::Move(id) => {
                    if let Some(spare) = inventory.remove(id) {
                        return Ok(inventory.add(need, |id| spare.moved(id, startup.clone())));
                    }
                }
                Decision::Evict(id) => {
                    inventory.end(&Ending::Evicted(id));
                }
            }
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut inventory = self.pool.inventory();
        inventory.last_turn = Some(Instant::now());
        let Some(slot) = inventory.slot(self.runtime.id) else {
            return;
        };
        slot.give_back(self.runtime.has_background(), Instant::now());
        if self.runtime.started().is_some() {
            // Models that were discovered after the start are in it by now.
            inventory.note_catalog(&self.runtime);
        }
        inventory.end_unwanted(self.pool.limits);
    }
}
