//! Every open thread, and the way from an id or a directory to one.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use omp_acp_policy::authority::Authority;
use omp_acp_policy::confinement::Files;
use omp_acp_policy::directory;
use omp_acp_policy::profile::Profile;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::trust::Trust;
use tokio_util::sync::CancellationToken;

use super::settings::Settings;
use super::state::State;
use super::{Client, Fault, Message, Notifier, Thread};
use crate::contract::{History, Stored};
use crate::disk::{Disk, blocking};
use crate::pool::{Pool, User};
use crate::startup::{Place, Services, Spec};
use crate::store::{self, Record};
use crate::util::Locked;

pub struct Threads {
    pub pool: Arc<Pool>,
    /// Cancels every turn, now and later.
    pub closing: CancellationToken,
    pub(super) editor_wait: Duration,
    pub roots: Vec<PathBuf>,
    /// `None` on stdio, where nothing outlives the editor.
    pub(super) notifier: Option<Notifier>,
    open: Mutex<HashMap<String, Weak<Thread>>>,
}

fn real_directory(path: &Path, disk: Disk) -> Result<PathBuf, Fault> {
    let real = match disk.canonical(path).filter(|real| disk.folder_inode(real).is_some()) {
        _ if path.is_relative() => Err(Refusal::RelativeDirectory),
        _ if disk.is_closed(path) => Err(Refusal::ClosedDirectory),
        real => real.ok_or(Refusal::MissingDirectory),
    };
    real.map_err(Fault::about(path))
}

impl Threads {
    pub fn new(pool: Arc<Pool>, roots: Vec<PathBuf>, editor_wait: Duration, notifier: Option<Notifier>) -> Arc<Self> {
        Arc::new(Self {
            pool,
            closing: CancellationToken::new(),
            editor_wait,
            roots,
            notifier,
            open: Mutex::default(),
        })
    }

    /// Each directory by its real path.
    pub async fn resolve(directories: Vec<PathBuf>) -> Result<Vec<PathBuf>, Fault> {
        blocking(move |disk| directories.iter().map(|path| real_directory(path, disk)).collect()).await
    }

    /// The runtime that this editor needs in these directories, if it may work there in this mode. It trusts nothing.
    pub(super) async fn spec(
        &self,
        client: &Client,
        cwd: PathBuf,
        more: &[PathBuf],
        mode: Authority,
    ) -> Result<Spec, Fault> {
        if Profile::of_mode(mode).is_gated && self.pool.host.launcher.arguments.is_some() {
            return Err(Fault::about(mode.id())(Refusal::RuntimeArguments));
        }
        let (home, mut more, roots) = (client.environment.home(), more.to_vec(), self.roots.clone());
        let (home, place) = blocking(move |disk| {
            let home = disk.resolve(&home);
            // Read-only goes on without a directory that is too broad for it.
            more.retain(|path| {
                disk.exists(path) && directory::admit(path, mode, &home, &roots) != Err(Refusal::BroadDirectory)
            });
            Ok::<_, Fault>((home, Place::new(real_directory(&cwd, disk)?, more, disk)))
        })
        .await?;
        place
            .directories()
            .try_for_each(|path| directory::admit(path, mode, &home, &self.roots).map_err(Fault::about(path)))?;
        let services = if self.pool.agent.binds_services() {
            client.services
        } else {
            Services::default()
        };
        Ok(Spec {
            place,
            profile: Profile::of_mode(mode),
            environment: client.environment.clone(),
            questions: client.questions,
            services,
        })
    }

    pub(super) async fn history<T: Send + 'static>(
        &self,
        client: &Client,
        work: impl FnOnce(&dyn History) -> T + Send + 'static,
    ) -> T {
        let (agent, environment) = (self.pool.agent.clone(), client.environment.clone());
        blocking(move |disk| work(&*agent.history(&environment, disk))).await
    }

    pub async fn create(self: &Arc<Self>, client: &Client, cwd: PathBuf) -> Result<Arc<Thread>, Fault> {
        let store = self.pool.host.store.clone();
        self.pool
            .host
            .tasks
            .spawn(blocking(move |disk| store.prune_unused(disk)));
        let record = Record::new(client.caller.starting_mode(None), &cwd, false);
        self.spec(client, cwd.clone(), &[], record.mode).await?;
        let id = uuid::Uuid::now_v7().to_string();
        let settings = self.store_new(client, &id, record).await?;
        Ok(self.register(id, State::created(cwd, settings)))
    }

    /// Stores the record of a thread that has none yet, and returns the settings that it starts with.
    async fn store_new(&self, client: &Client, id: &str, record: Record) -> Result<Settings, Fault> {
        let (store, named) = (self.pool.host.store.clone(), id.to_owned());
        let record = blocking(move |disk| store.change_record(&named, record, |_| (), disk))
            .await
            .map_err(Fault::Store)?;
        Ok(self.settings(client, Some(record)))
    }

    /// The open thread with this id, or else the stored one.
    pub async fn open(self: &Arc<Self>, client: &Client, id: &str) -> Result<Arc<Thread>, Fault> {
        if let Some(thread) = self.get(id) {
            return Ok(thread);
        }
        let record = self.record(id).await;
        let (cwd, file, title) = match (self.find(client, id).await, &record) {
            (Err(Fault::Refused(Refusal::UnknownThread, _)), Some(record)) if !record.is_used => {
                (record.cwd.clone().into(), None, None)
            }
            (found, _) => found.map(|stored| (stored.cwd, Some(stored.file), stored.title))?,
        };
        let cwd = blocking(move |disk| disk.resolve(&cwd)).await;
        Ok(self.register(
            id.to_owned(),
            State::new(cwd, file, title, self.settings(client, record)),
        ))
    }

    pub async fn fork(self: &Arc<Self>, client: &Client, id: &str, cwd: PathBuf) -> Result<Arc<Thread>, Fault> {
        let source = self.open(client, id).await?.view().await?;
        let mut record = Record::new(
            client.caller.starting_mode(Some(source.settings.mode)),
            &cwd,
            source.file.is_some(),
        );
        record.chosen = source.settings.chosen;
        let spec = self.spec(client, cwd.clone(), &[], record.mode).await?;
        let spec = self.before_any_answer(id, spec).await?;
        let mut copy = uuid::Uuid::now_v7().to_string();
        if let Some(file) = source.file {
            let lease = self
                .pool
                .lease(
                    User {
                        client: client.id,
                        thread: copy,
                        mcp_servers: Vec::new(),
                    },
                    spec,
                )
                .await?;
            copy = lease.runtime.driver().await?.fork(&file).await?;
        }
        let settings = self.store_new(client, &copy, record).await?;
        Ok(self.register(copy, State::new(cwd, None, None, settings)))
    }

    pub async fn delete(self: &Arc<Self>, client: &Client, id: &str) -> Result<(), Fault> {
        let thread = match self.open(client, id).await {
            Err(Fault::Refused(Refusal::UnknownThread, _)) => return self.remove_record(id).await,
            opened => opened?,
        };
        thread.send(Message::DetachAll);
        thread.cancel();
        thread.ask(Message::WhenIdle).await?;
        // A runtime that still held the file could write it again.
        for runtime in self.pool.stop_where(|slot| slot.serves(id)) {
            runtime.context.exited().await;
        }
        self.open.locked().remove(id);
        let wanted = id.to_owned();
        self.history(client, move |history| {
            history
                .find(&wanted)?
                .map_or(Ok(()), |stored| history.delete(&stored.file))
        })
        .await?;
        self.remove_record(id).await
    }

    async fn remove_record(&self, id: &str) -> Result<(), Fault> {
        let (store, id) = (self.pool.host.store.clone(), id.to_owned());
        blocking(move |disk| store.remove_record(&id, disk))
            .await
            .map_err(Fault::Store)
    }

    pub async fn rename(self: &Arc<Self>, client: &Client, id: &str, title: &str) -> Result<String, Fault> {
        let title = title.split_whitespace().collect::<Vec<_>>().join(" ");
        if title.is_empty() {
            return Err(Fault::Refused(Refusal::InvalidParams, "an empty title".to_owned()));
        }
        self.open(client, id)
            .await?
            .rename(client, title.clone())
            .await
            .map(|()| title)
    }

    /// Stored threads, newest first.
    pub async fn list(self: &Arc<Self>, client: &Client, cwd: Option<PathBuf>) -> Result<Vec<Arc<Stored>>, Fault> {
        if let Some(relative) = cwd.as_ref().filter(|cwd| cwd.is_relative()) {
            return Err(Fault::about(relative)(Refusal::RelativeDirectory));
        }
        let (environment, threads) = (client.environment.clone(), self.clone());
        blocking(move |disk| {
            let wanted = cwd.map(|cwd| disk.resolve(&cwd));
            let mut verdicts: HashMap<PathBuf, bool> = HashMap::new();
            let mut stored = threads.pool.agent.history(&environment, disk).list()?;
            stored.retain(|thread| {
                *verdicts.entry(thread.cwd.clone()).or_insert_with_key(|cwd| {
                    let real = disk.resolve(cwd);
                    wanted.as_ref().is_none_or(|wanted| *wanted == real)
                        && directory::is_under_roots(&real, &threads.roots)
                })
            });
            stored.sort_by(|one, other| (other.updated, &other.id).cmp(&(one.updated, &one.id)));
            Ok(stored)
        })
        .await
    }

    /// In the order of their ids.
    pub fn all(&self) -> Vec<Arc<Thread>> {
        let mut open: Vec<Arc<Thread>> = self.open.locked().values().filter_map(Weak::upgrade).collect();
        open.sort_by(|one, other| one.id.cmp(&other.id));
        open
    }

    pub async fn trust(&self, id: &str, cwd: &Path) -> Trust {
        let (store, id, cwd) = (self.pool.host.store.clone(), id.to_owned(), cwd.to_owned());
        blocking(move |disk| store::trust::decide(&store, &cwd, Some(&id), disk)).await
    }

    pub(super) async fn record(&self, id: &str) -> Option<Record> {
        let (store, id) = (self.pool.host.store.clone(), id.to_owned());
        blocking(move |disk| store.record(&id, disk)).await
    }

    async fn find(self: &Arc<Self>, client: &Client, id: &str) -> Result<Stored, Fault> {
        let (threads, environment, id) = (self.clone(), client.environment.clone(), id.to_owned());
        blocking(move |disk| {
            let found = threads.pool.agent.history(&environment, disk).find(&id)?;
            let found = found.ok_or(Refusal::UnknownThread).map_err(Fault::about(&id))?;
            match directory::is_under_roots(&disk.resolve(&found.cwd), &threads.roots) {
                true => Ok(found),
                false => Err(Fault::about(&found.cwd)(Refusal::OutsideRoots)),
            }
        })
        .await
    }

    fn get(&self, id: &str) -> Option<Arc<Thread>> {
        self.open
            .locked()
            .get(id)?
            .upgrade()
            .filter(|thread| !thread.has_panicked())
    }

    /// If the thread was opened meanwhile, that one is the thread.
    fn register(self: &Arc<Self>, id: String, state: State) -> Arc<Thread> {
        self.get(&id).unwrap_or_else(|| {
            let (thread, mut open) = (super::actor::spawn(id.clone(), self.clone(), state), self.open.locked());
            open.retain(|_, thread| thread.strong_count() > 0);
            open.insert(id, Arc::downgrade(&thread));
            thread
        })
    }

    fn settings(&self, client: &Client, record: Option<Record>) -> Settings {
        let mode = client.caller.starting_mode(record.as_ref().map(|record| record.mode));
        let chosen = record.map(|record| record.chosen).unwrap_or_default();
        Settings {
            chosen,
            abilities: self.pool.agent.abilities(),
            ..Settings::new(mode)
        }
    }
}
