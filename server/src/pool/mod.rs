//! Which runtime serves which turn. `slots` decides, and this carries it out.
//!
//! A runtime starts as a spare. Its first turn binds it to that connection for good.

mod runtime;
pub mod slots;
#[cfg(test)]
pub mod tests;

pub use self::runtime::Runtime;
pub use self::slots::{ClientId, RuntimeId, User};
use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use omp_acp_policy::limits;
use omp_acp_policy::profile::Loads;
use omp_acp_policy::refusal::Refusal;

use self::slots::{Decision, Limits, Need, Purpose, Slot, State};
use crate::contract::{Agent, Catalog, Host, RuntimeError};
use crate::disk::blocking;
use crate::startup::{Digest, Spec, Startup};
use crate::util::Locked;

/// No spare is started this soon after a turn, since the next often follows at once.
const LULL: Duration = Duration::from_millis(500);

#[derive(Default)]
struct Books {
    slots: Vec<Slot>,
    runtimes: HashMap<RuntimeId, Arc<Runtime>>,
    last_id: u64,
    clients: Vec<ClientId>,
    crashes: Vec<(ClientId, PathBuf, Instant)>,
    /// What runtimes offered, oldest first.
    catalogs: VecDeque<(Arc<Spec>, Digest, Arc<Catalog>)>,
    /// The spares that are wanted.
    to_refill: VecDeque<Arc<Spec>>,
    last_turn: Option<Instant>,
    is_closed: bool,
}

pub struct Pool {
    pub agent: Arc<dyn Agent>,
    pub host: Arc<Host>,
    limits: Limits,
    keeps_spares: bool,
    books: Mutex<Books>,
}

/// The sole use of a runtime.
pub struct Lease {
    pub runtime: Arc<Runtime>,
    pool: Arc<Pool>,
}

impl Pool {
    pub fn new(agent: Arc<dyn Agent>, idle: Duration, keeps_spares: bool) -> Arc<Self> {
        let limits = Limits {
            runtimes: limits::RUNTIMES,
            per_connection: limits::RUNTIMES_PER_CONNECTION,
            idle,
        };
        Arc::new(Self {
            host: agent.host().clone(),
            agent,
            limits,
            keeps_spares,
            books: Mutex::default(),
        })
    }

    pub fn join(&self, client: ClientId) {
        self.books().clients.push(client);
    }

    pub fn leave(&self, client: ClientId) {
        let mut books = self.books();
        books.clients.retain(|known| *known != client);
        books.stop_unwanted(self.limits);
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
        let runtime = loop {
            let acquired = self.acquire(Purpose::NewThread(client), &startup);
            let starting = self.runtimes(|slot| slot.is_spare() && !slot.has_started).pop();
            match (acquired, starting) {
                // It can make room once it has told its own thread what it offers.
                (Err(RuntimeError::Refused(_)), Some((_, starting))) => drop(starting.driver().await),
                (acquired, _) => break acquired?,
            }
            tokio::task::yield_now().await;
        };
        if let Some(known) = self
            .books()
            .catalog(&startup)
            .filter(|known| runtime.started().is_none() && !known.lacks(model))
        {
            return Ok(known);
        }
        let driver = runtime
            .driver()
            .await
            .or_else(|cause| runtime.started().cloned().ok_or(cause))?;
        let catalog = driver.catalog_for(model).await;
        self.books().remember_catalog(&runtime);
        Ok(catalog)
    }

    pub async fn lease(self: &Arc<Self>, user: User, spec: Spec) -> Result<Lease, RuntimeError> {
        // The mode has been lowered, or trust taken back.
        self.books().stop_where(|slot| match slot.state {
            State::Background(_) => slot.serves(&user.thread) && slot.spec.profile.loads > spec.profile.loads,
            State::Idle(_) => {
                slot.serves(&user.thread)
                    && (slot.spec.profile.loads, spec.profile.loads) == (Loads::Project, Loads::Users)
            }
            State::Spare(_) | State::Leased(_) => false,
        });
        // The warm path reads nothing.
        let startup = match self.runtimes(|slot| slot.keeps(&user, &spec)).pop() {
            Some((_, kept)) => return self.claim(kept.id, &user.thread).ok_or(Refusal::TooManyRuntimes.into()),
            None => self.read_startup(Arc::new(spec)).await?,
        };
        Ok(Lease {
            runtime: self.acquire(Purpose::Turn(user), &startup)?,
            pool: self.clone(),
        })
    }

    /// The runtime that has this thread open, if it is between turns.
    pub fn claim(self: &Arc<Self>, id: RuntimeId, thread: &str) -> Option<Lease> {
        let mut books = self.books();
        let slot = books
            .slot(id)
            .filter(|slot| slot.serves(thread) && !matches!(slot.state, State::Leased(_)))?;
        slot.state = State::Leased(slot.user()?.clone());
        Some(Lease {
            runtime: books.runtimes.get(&id)?.clone(),
            pool: self.clone(),
        })
    }

    pub fn runtimes(&self, wanted: impl Fn(&Slot) -> bool) -> Vec<(Slot, Arc<Runtime>)> {
        let books = self.books();
        let slots = books.slots.iter().filter(|slot| wanted(slot));
        slots
            .filter_map(|slot| Some((slot.clone(), books.runtimes.get(&slot.id)?.clone())))
            .collect()
    }

    /// Returns what was stopped.
    pub fn stop_where(&self, unwanted: impl Fn(&Slot) -> bool) -> Vec<Arc<Runtime>> {
        self.books().stop_where(unwanted)
    }

    /// Ends what has been idle too long. To be called every second or so.
    pub fn tidy(&self) {
        for (slot, runtime) in self.runtimes(|slot| matches!(slot.state, State::Background(_))) {
            if runtime.context.listener().is_some_and(|thread| thread.is_followed()) {
                self.books()
                    .slot(slot.id)
                    .into_iter()
                    .for_each(|slot| slot.since = Instant::now());
            }
            self.host
                .tasks
                .spawn(tokio::time::timeout(Duration::from_secs(1), async move {
                    runtime.activity().await.is_ok()
                }));
        }
        let mut books = self.books();
        books
            .crashes
            .retain(|(_, _, when)| when.elapsed() < limits::CRASH_WINDOW);
        books.stop_unwanted(self.limits);
    }

    /// Has a spare for this started, once all is quiet.
    pub fn want_spare(&self, spec: Arc<Spec>) {
        let wanted = &mut self.books().to_refill;
        wanted.retain(|known| !known.is_like(&spec));
        wanted.extend(self.keeps_spares.then_some(spec));
        wanted.drain(..wanted.len().saturating_sub(limits::SPARES));
    }

    /// Starts one spare that is wanted, if no turn or start would be slowed. A spare that ends unused is not replaced.
    pub async fn refill(self: &Arc<Self>) {
        let wanted = {
            let mut books = self.books();
            let is_quiet = books.last_turn.is_none_or(|ended| ended.elapsed() >= LULL)
                && books
                    .slots
                    .iter()
                    .all(|slot| slot.has_started && !matches!(slot.state, State::Leased(_)));
            books.to_refill.pop_front_if(|_| is_quiet)
        };
        if let Some(spec) = wanted
            && let Ok(startup) = self.read_startup(spec).await
        {
            let _ = self.acquire(Purpose::Spare, &startup);
        }
    }

    /// Starts no more. A leased runtime stops when its turn has ended.
    pub fn close(&self) {
        let mut books = self.books();
        books.is_closed = true;
        books.stop_unwanted(self.limits);
    }

    /// With what each runtime has last said of itself.
    fn books(&self) -> std::sync::MutexGuard<'_, Books> {
        let mut books = self.books.locked();
        let Books { slots, runtimes, .. } = &mut *books;
        for slot in slots {
            let Some(runtime) = runtimes.get(&slot.id) else {
                continue;
            };
            slot.has_started = runtime.started().is_some();
            slot.has_acted = runtime.has_acted.load(Ordering::Relaxed);
            if let State::Background(user) = &slot.state
                && !runtime.has_background.load(Ordering::Relaxed)
            {
                slot.state = State::Idle(user.clone());
            }
        }
        let ended: Vec<_> = books
            .runtimes
            .values()
            .filter(|runtime| runtime.context.stop.is_cancelled())
            .cloned()
            .collect();
        ended.iter().for_each(|runtime| books.note_crash(runtime));
        books
    }

    async fn read_startup(&self, spec: Arc<Spec>) -> Result<Arc<Startup>, RuntimeError> {
        let agent = self.agent.clone();
        let startup = blocking(move |disk| agent.startup(spec, disk)).await?;
        self.host.vault.learn(startup.credentials.secrets.clone());
        Ok(Arc::new(startup))
    }

    fn acquire(&self, purpose: Purpose, startup: &Arc<Startup>) -> Result<Arc<Runtime>, RuntimeError> {
        let (mut books, spec) = (self.books(), startup.spec.clone());
        let can_enter = books
            .runtimes
            .values()
            .filter(|runtime| runtime.started().is_some_and(|driver| driver.can_enter(&spec.place)));
        let need = Need {
            purpose,
            can_enter: can_enter.map(|runtime| runtime.id).collect(),
            spec,
            digest: startup.digest,
        };
        let id = loop {
            match slots::choose(&books.slots, &need, self.limits) {
                _ if books.is_closed => return Err(RuntimeError::Start("omp-acp is shutting down".to_owned())),
                Decision::Reuse(id) if books.slot(id).is_some_and(|slot| !slot.is_spare()) => break id,
                _ if books.keeps_crashing(&need) => return Err(RuntimeError::KeepsDying),
                Decision::Reuse(id) => break id,
                Decision::Evict(id) => drop(books.stop_where(|slot| slot.id == id)),
                Decision::Refuse => return Err(Refusal::TooManyRuntimes.into()),
                Decision::Start => {
                    break books.add(&need, |id| Runtime::start(id, self.agent.clone(), startup.clone()));
                }
                Decision::Move(id) => {
                    books.slots.retain(|slot| slot.id != id);
                    let Some(spare) = books.runtimes.remove(&id) else {
                        continue;
                    };
                    break books.add(&need, |id| spare.moved(id, startup.clone()));
                }
            }
        };
        let slot = books.slot(id).ok_or(Refusal::TooManyRuntimes)?;
        slot.since = Instant::now();
        if let Purpose::Turn(user) = need.purpose {
            slot.state = State::Leased(user);
        }
        Ok(books.runtimes.get(&id).ok_or(Refusal::TooManyRuntimes)?.clone())
    }
}

impl Books {
    fn slot(&mut self, id: RuntimeId) -> Option<&mut Slot> {
        self.slots.iter_mut().find(|slot| slot.id == id)
    }

    fn add(&mut self, need: &Need, start: impl FnOnce(RuntimeId) -> Arc<Runtime>) -> RuntimeId {
        self.last_id += 1;
        let id = RuntimeId(self.last_id);
        self.runtimes.insert(id, start(id));
        self.slots.push(Slot::spare(id, need, Instant::now()));
        id
    }

    fn stop_where(&mut self, unwanted: impl Fn(&Slot) -> bool) -> Vec<Arc<Runtime>> {
        let stopped = self
            .slots
            .extract_if(.., |slot| unwanted(slot))
            .filter_map(|slot| self.runtimes.remove(&slot.id));
        stopped.inspect(|runtime| runtime.context.stop.cancel()).collect()
    }

    fn stop_unwanted(&mut self, limits: Limits) {
        let (unwanted, is_closed) = (
            slots::unwanted(&self.slots, &self.clients, Instant::now(), limits),
            self.is_closed,
        );
        self.stop_where(|slot| unwanted.contains(&slot.id) || (is_closed && !matches!(slot.state, State::Leased(_))));
    }

    fn catalog(&self, startup: &Startup) -> Option<Arc<Catalog>> {
        let mut known = self.catalogs.iter();
        known
            .find(|(spec, digest, _)| *digest == startup.digest && spec.is_like(&startup.spec))
            .map(|known| known.2.clone())
    }

    fn remember_catalog(&mut self, runtime: &Runtime) {
        let Startup { spec, digest, .. } = &*runtime.startup;
        self.catalogs.retain(|(known, ..)| !known.is_like(spec));
        self.catalogs.extend(
            runtime
                .started()
                .map(|driver| (spec.clone(), *digest, driver.catalog())),
        );
        let excess = self.catalogs.len().saturating_sub(limits::CATALOGS);
        self.catalogs.drain(..excess);
    }

    fn keeps_crashing(&self, need: &Need) -> bool {
        let client = need.purpose.client();
        self.crashes
            .iter()
            .filter(|(who, cwd, _)| Some(*who) == client && *cwd == need.spec.place.cwd)
            .count()
            >= limits::CRASHES
    }

    /// A runtime that has ended while it had a slot was not stopped by the pool.
    fn note_crash(&mut self, runtime: &Runtime) {
        let spec = &runtime.startup.spec;
        match self
            .slot(runtime.id)
            .and_then(|slot| slot.user())
            .map(|user| user.client)
        {
            _ if runtime.started().is_none() => self.remember_catalog(runtime),
            Some(client) => self.crashes.push((client, spec.place.cwd.clone(), Instant::now())),
            None => {}
        }
        self.to_refill.retain(|known| !known.is_like(spec));
        self.stop_where(|slot| slot.id == runtime.id);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut books = self.pool.books();
        books.last_turn = Some(Instant::now());
        let Some(slot) = books.slot(self.runtime.id) else {
            return;
        };
        slot.give_back(self.runtime.has_background.load(Ordering::Relaxed), Instant::now());
        if self.runtime.started().is_some() {
            // Models that were discovered after the start are in it by now.
            books.remember_catalog(&self.runtime);
        }
        books.stop_unwanted(self.pool.limits);
    }
}
