//! Every open thread, and the way from an id or a directory to one.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use omp_acp_agents::contract::{History, Stored};
use omp_acp_base::disk::{Disk, blocking};
use omp_acp_base::store::{self, Record, Store};
use omp_acp_base::util::Locked;
use omp_acp_checkpoint::Ledger;
use omp_acp_policy::authority::Authority;
use omp_acp_policy::confinement::Files;
use omp_acp_policy::directory;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::trust::Trust;
use omp_acp_sandbox::Sandboxes;
use tokio_util::sync::CancellationToken;

use super::notifier::Notice;
use super::restart::RestartPhase;
use super::settings::Settings;
use super::state::State;
use super::{Client, Fault, Message, Notifier, Thread, ThreadView, actor, placement, trust};
use crate::pool::{Ending, Pool, Tenant};

pub struct Threads {
    pub pool: Arc<Pool>,
    /// Cancels every turn, now and later.
    pub closing: CancellationToken,
    pub roots: Vec<PathBuf>,
    /// Why no thread can have a sandbox, as the end of a sentence.
    pub no_sandbox: Option<Arc<str>>,
    pub(super) editor_wait: Duration,
    /// How many connections have announced a restart.
    pub(super) restarts_announced: AtomicUsize,
    /// `None` on stdio, where nothing outlives the editor.
    notifier: Option<Notifier>,
    open: Mutex<HashMap<String, Weak<Thread>>>,
}

fn new_id() -> String {
    uuid::Uuid::now_v7().to_string()
}

impl Threads {
    pub fn new(
        pool: Arc<Pool>,
        roots: Vec<PathBuf>,
        no_sandbox: Option<Arc<str>>,
        editor_wait: Duration,
        notifier: Option<Notifier>,
    ) -> Arc<Self> {
        Arc::new(Self {
            pool,
            closing: CancellationToken::new(),
            roots,
            no_sandbox,
            editor_wait,
            restarts_announced: AtomicUsize::new(0),
            notifier,
            open: Mutex::default(),
        })
    }

    /// Each directory by its real path.
    pub async fn resolve(directories: Vec<PathBuf>) -> Result<Vec<PathBuf>, Fault> {
        blocking(move |disk| {
            let real = directories.iter().map(|path| placement::real_directory(path, disk));
            real.collect()
        })
        .await
    }

    pub(super) fn restart_phase(&self) -> RestartPhase {
        RestartPhase::of(self)
    }

    /// The daemon stops for a restart, so a request that has not begun goes back to its shim.
    pub fn is_handing_over(&self) -> bool {
        self.restart_phase() == RestartPhase::HandingOver
    }

    pub(super) fn notify(&self, id: &str, view: &ThreadView, notice: Notice) {
        if let Some(notifier) = &self.notifier {
            notifier.notify(id, view, notice, &self.pool.host.vault);
        }
    }

    /// Runs `work` where it may block.
    pub(super) async fn with_store<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store, Disk) -> T + Send + 'static,
    ) -> T {
        let store = self.pool.host.store.clone();
        blocking(move |disk| work(&store, disk)).await
    }

    pub(super) async fn history<T: Send + 'static>(
        &self,
        client: &Client,
        work: impl FnOnce(&dyn History, Disk) -> T + Send + 'static,
    ) -> T {
        let agent = self.pool.agent.clone();
        let environment = client.environment.clone();
        blocking(move |disk| work(&*agent.history(&environment, disk), disk)).await
    }

    pub async fn create(self: &Arc<Self>, client: &Client, cwd: PathBuf) -> Result<Arc<Thread>, Fault> {
        let host = self.pool.host.clone();
        self.pool.host.tasks.spawn(blocking(move |disk| {
            host.sandboxes.prune(disk);
            host.store.prune_unused(disk)
        }));
        let record = Record::new(client.caller.starting_mode(None), &cwd, false);
        let settings = self.settings(client, &cwd, Some(&record)).await;
        placement::spec(self, client, &cwd, &[], settings.mode.in_force()).await?;
        let id = new_id();
        self.store_new(&id, record).await?;
        Ok(self.register(id, State::created(cwd, settings)))
    }

    /// Stores the record of a thread that has none yet.
    async fn store_new(&self, id: &str, record: Record) -> Result<(), Fault> {
        let id = id.to_owned();
        let stored = self
            .with_store(move |store, disk| store.change_record(&id, record, |_| (), disk))
            .await;
        stored.map(drop).map_err(Fault::Store)
    }

    /// The open thread with this id, or else the stored one.
    pub async fn open(self: &Arc<Self>, client: &Client, id: &str) -> Result<Arc<Thread>, Fault> {
        if let Some(thread) = self.get(id) {
            return Ok(thread);
        }
        let record = self.record(id).await;
        let stored = self.find(client, id).await?;
        let cwd = match (&stored, &record) {
            (Some(stored), _) => stored.cwd.clone(),
            // The record is all that there is of a thread without a turn.
            (None, Some(record)) if !record.is_used => PathBuf::from(&record.cwd),
            (None, _) => return Err(Fault::about(id)(Refusal::UnknownThread)),
        };
        let cwd = blocking(move |disk| disk.resolve(&cwd)).await;
        let mut settings = self.settings(client, &cwd, record.as_ref()).await;
        settings.has_copy = !matches!(self.with_copies(id, Sandboxes::copy_of).await, Ok(None));
        let state = match stored {
            Some(stored) => State::new(cwd, Some(stored.file), stored.title, settings),
            None => State::new(cwd, None, None, settings),
        };
        Ok(self.register(id.to_owned(), state))
    }

    pub async fn fork(self: &Arc<Self>, client: &Client, id: &str, cwd: PathBuf) -> Result<Arc<Thread>, Fault> {
        let source = self.open(client, id).await?.view().await?;
        let mode = client.caller.starting_mode(Some(source.settings.mode.wanted()));
        let mut record = Record::new(mode, &cwd, source.file.is_some());
        record.chosen = source.settings.chosen;
        let settings = self.settings(client, &cwd, Some(&record)).await;
        // Copying a history needs no sandbox.
        let mode = mode.without_sandbox();
        let spec = placement::spec(self, client, &cwd, &[], mode).await?;
        let spec = trust::before_any_answer(self, id, spec, mode).await?;
        let mut copy = new_id();
        if let Some(file) = source.file {
            let tenant = Tenant {
                client: client.id,
                thread: copy,
                mcp_servers: Vec::new(),
            };
            let lease = self.pool.lease(tenant, spec).await?;
            copy = lease.runtime.driver().await?.fork(&file).await?;
        }
        self.store_new(&copy, record).await?;
        self.inherit_changes(id, &copy, (source.cwd, cwd.clone())).await;
        Ok(self.register(copy, State::new(cwd, None, None, settings)))
    }

    /// If this fails, the fork takes the turns for ones that were made elsewhere, and an undo says so.
    async fn inherit_changes(&self, source: &str, fork: &str, (from, to): (PathBuf, PathBuf)) {
        let (source, fork) = (source.to_owned(), fork.to_owned());
        let inherited = self.with_store(move |store, disk| {
            Ledger::of(store, &fork).inherit(&Ledger::of(store, &source), &fork, (&from, &to), disk)
        });
        if let Err(error) = inherited.await {
            tracing::warn!(%error, "a fork cannot undo the turns that it has inherited");
        }
    }

    pub async fn delete(self: &Arc<Self>, client: &Client, id: &str) -> Result<(), Fault> {
        let thread = match self.open(client, id).await {
            Err(Fault::Refused(Refusal::UnknownThread, _)) => return self.remove_record(id).await,
            opened => opened?,
        };
        self.refuse_if_changes_wait(id).await?;
        thread.send(Message::DetachAll);
        thread.cancel_and_wait().await?;
        // A runtime that still held the file could write it again.
        self.pool.end_and_wait(&Ending::ThreadDeleted(id)).await;
        // Its turn or its jobs may have changed something until now.
        self.refuse_if_changes_wait(id).await?;
        self.open.locked().remove(id);
        let wanted = id.to_owned();
        let deleted = self.history(client, move |history, _| match history.find(&wanted)? {
            Some(stored) => history.delete(&stored.file),
            None => Ok(()),
        });
        deleted.await?;
        self.remove_record(id).await
    }

    async fn refuse_if_changes_wait(&self, id: &str) -> Result<(), Fault> {
        if self.waiting(id, Vec::new()).await?.is_empty() {
            return Ok(());
        }
        Err(Fault::about(id)(Refusal::ChangesWait))
    }

    async fn remove_record(&self, id: &str) -> Result<(), Fault> {
        self.refuse_if_changes_wait(id).await?;
        self.with_copies(id, Sandboxes::remove).await?;
        let id = id.to_owned();
        let removed = self
            .with_store(move |store, disk| {
                Ledger::of(store, &id).remove(disk)?;
                store.remove_record(&id, disk)
            })
            .await;
        removed.map_err(Fault::Store)
    }

    /// Returns the title as it is stored: on one line.
    pub async fn rename(self: &Arc<Self>, client: &Client, id: &str, title: &str) -> Result<String, Fault> {
        let words: Vec<&str> = title.split_whitespace().collect();
        if words.is_empty() {
            return Err(Fault::Refused(Refusal::InvalidParams, "an empty title".to_owned()));
        }
        let title = words.join(" ");
        let thread = self.open(client, id).await?;
        thread.rename(client, title.clone()).await?;
        Ok(title)
    }

    /// Stored threads, newest first.
    pub async fn list(self: &Arc<Self>, client: &Client, cwd: Option<PathBuf>) -> Result<Vec<Arc<Stored>>, Fault> {
        if let Some(cwd) = &cwd
            && cwd.is_relative()
        {
            return Err(Fault::about(cwd)(Refusal::RelativeDirectory));
        }
        let threads = self.clone();
        self.history(client, move |history, disk| {
            let mut stored = history.list()?;
            threads.keep_those_in(&mut stored, cwd.as_deref(), disk);
            stored.sort_by(|one, other| (other.updated, &other.id).cmp(&(one.updated, &one.id)));
            Ok(stored)
        })
        .await
    }

    /// Keeps the threads that are under the roots, and in `cwd` if that is given. Each directory is resolved once.
    fn keep_those_in(&self, stored: &mut Vec<Arc<Stored>>, cwd: Option<&Path>, disk: Disk) {
        let wanted = cwd.map(|cwd| disk.resolve(cwd));
        let is_wanted = |cwd: &PathBuf| {
            let real = disk.resolve(cwd);
            wanted.as_ref().is_none_or(|wanted| *wanted == real) && directory::is_under_roots(&real, &self.roots)
        };
        let mut verdicts: HashMap<PathBuf, bool> = HashMap::new();
        stored.retain(|thread| *verdicts.entry(thread.cwd.clone()).or_insert_with_key(is_wanted));
    }

    /// In the order of their ids.
    pub fn all(&self) -> Vec<Arc<Thread>> {
        let mut open: Vec<Arc<Thread>> = self.open.locked().values().filter_map(Weak::upgrade).collect();
        open.sort_by(|one, other| one.id.cmp(&other.id));
        open
    }

    pub async fn trust(&self, id: &str, cwd: &Path) -> Trust {
        let id = id.to_owned();
        let cwd = cwd.to_owned();
        self.with_store(move |store, disk| store::trust::decide(store, &cwd, Some(&id), disk))
            .await
    }

    pub(super) async fn record(&self, id: &str) -> Option<Record> {
        let id = id.to_owned();
        self.with_store(move |store, disk| store.record(&id, disk)).await
    }

    /// The agent's file of a thread. One outside the roots is refused.
    async fn find(self: &Arc<Self>, client: &Client, id: &str) -> Result<Option<Stored>, Fault> {
        let threads = self.clone();
        let id = id.to_owned();
        self.history(client, move |history, disk| {
            let found = history.find(&id)?;
            if let Some(stored) = &found
                && !directory::is_under_roots(&disk.resolve(&stored.cwd), &threads.roots)
            {
                return Err(Fault::about(&stored.cwd)(Refusal::OutsideRoots));
            }
            Ok(found)
        })
        .await
    }

    fn get(&self, id: &str) -> Option<Arc<Thread>> {
        let thread = self.open.locked().get(id)?.upgrade()?;
        if thread.has_panicked() { None } else { Some(thread) }
    }

    /// If the thread was opened meanwhile, that one is the thread.
    fn register(self: &Arc<Self>, id: String, state: State) -> Arc<Thread> {
        if let Some(thread) = self.get(&id) {
            return thread;
        }
        let thread = actor::spawn(id.clone(), self.clone(), state);
        let mut open = self.open.locked();
        open.retain(|_, thread| thread.strong_count() > 0);
        open.insert(id, Arc::downgrade(&thread));
        thread
    }

    async fn settings(&self, client: &Client, cwd: &Path, record: Option<&Record>) -> Settings {
        let stored = record.map(|record| record.mode);
        let mut mode = client.caller.starting_mode(stored);
        // Under a lower ceiling too, the thread says why it is in `ask`.
        if stored == Some(Authority::Sandbox) && mode == Authority::Ask {
            mode = Authority::Sandbox;
        }
        let home = client.environment.home();
        let mut no_sandbox = self.no_sandbox.clone();
        if no_sandbox.is_none() && directory::is_broad(cwd, &blocking(move |disk| disk.resolve(&home)).await) {
            no_sandbox = Some("its directory is too broad to be copied. Open a project's own folder.".into());
        }
        Settings {
            chosen: record.map(|record| record.chosen.clone()).unwrap_or_default(),
            abilities: self.pool.agent.abilities(),
            ..Settings::new(mode, no_sandbox)
        }
    }
}
