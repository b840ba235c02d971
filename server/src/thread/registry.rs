//! Every open thread, and the way from an id or a directory to one.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use omp_acp_policy::authority::Authority;
use omp_acp_policy::confinement::Files;
use omp_acp_policy::directory;
use omp_acp_policy::refusal::Refusal;
use tokio_util::sync::CancellationToken;

use super::settings::Settings;
use super::{Client, Fault, Report, Thread};
use crate::agent::{Choice, History, Place, Snapshot, Stored};
use crate::pool::Pool;
use crate::store::record::{Record, RecordFolder};
use crate::store::{Disk, record};
use crate::util::{Locked, blocking};

pub struct Threads {
    pub pool: Arc<Pool>,
    /// Cancels every turn, now and later.
    pub closing: CancellationToken,
    pub(super) editor_wait: Duration,
    pub roots: Vec<PathBuf>,
    /// A thread lives while an editor, a turn or a runtime holds it.
    open: Mutex<HashMap<String, Weak<Thread>>>,
}

impl Threads {
    pub fn new(pool: Arc<Pool>, roots: Vec<PathBuf>, editor_wait: Duration) -> Arc<Self> {
        Arc::new(Self { pool, closing: CancellationToken::new(), editor_wait, roots, open: Mutex::default() })
    }

    pub fn place(cwd: &Path, more: &[PathBuf]) -> Result<Place, Fault> {
        let real = |path: &Path| match path.canonicalize() {
            _ if path.is_relative() => Err(Fault::about(path)(Refusal::RelativeDirectory)),
            Ok(real) if real.is_dir() => Ok(real),
            _ => Err(Fault::about(path)(Refusal::MissingDirectory)),
        };
        Ok(Place { cwd: real(cwd)?, more: more.iter().map(|path| real(path)).collect::<Result<_, _>>()? })
    }

    pub(super) fn admit(&self, place: &Place, mode: Authority, client: &Client) -> Result<(), Fault> {
        if mode.is_confined() && self.pool.host.launcher.arguments.is_some() {
            return Err(Fault::about(mode.id())(Refusal::RuntimeArguments));
        }
        let home = Disk.resolve(&client.environment.home());
        place
            .directories()
            .try_for_each(|path| directory::admit(path, mode, &home, &self.roots).map_err(Fault::about(path)))
    }

    pub(super) fn history(&self, client: &Client) -> Arc<dyn History> {
        self.pool.agent.history(&client.environment)
    }

    pub fn create(self: &Arc<Self>, client: &Client, place: Place) -> Result<Arc<Thread>, Fault> {
        let store = self.pool.host.store.clone();
        self.pool.host.tasks.spawn_blocking(move || record::prune_unused(&store));
        let thread = self.blank(client, uuid::Uuid::now_v7().to_string(), place, None, Choice::default())?;
        thread.save_record().map(|()| thread)
    }

    /// A thread that has had no turn.
    fn blank(
        self: &Arc<Self>,
        client: &Client,
        id: String,
        place: Place,
        mode: Option<Authority>,
        chosen: Choice,
    ) -> Result<Arc<Thread>, Fault> {
        let settings = Settings { chosen, ..Settings::new(client.caller.starting_mode(mode)) };
        self.admit(&place, settings.mode, client)?;
        Ok(self.register(Thread::new(id, self.clone(), place, None, settings)))
    }

    /// The open thread with this id, or else the stored one. `asked` is where the editor expects it.
    pub async fn open(self: &Arc<Self>, client: &Client, id: &str, asked: Option<Place>) -> Result<Arc<Thread>, Fault> {
        let open = self.get(id);
        if let Some(thread) = open.as_ref().filter(|thread| {
            let state = thread.state.locked();
            state.file.is_none() || state.turn.is_some()
        }) {
            return self.move_into(thread.clone(), client, asked);
        }
        let stored = match (self.find(client, id).await, RecordFolder::Unused.read(&self.pool.host.store, id)?) {
            (Err(Fault::Refused(Refusal::UnknownThread, _)), Some(Record { mode, chosen, cwd, .. })) => {
                let thread = self.blank(client, id.to_owned(), Self::place(cwd.as_ref(), &[])?, Some(mode), chosen)?;
                return self.move_into(thread, client, asked);
            }
            (found, _) => found?,
        };
        let (history, store, file) = (self.history(client), self.pool.host.store.clone(), stored.file.clone());
        let read = blocking({
            let id = id.to_owned();
            move || {
                Ok::<_, std::io::Error>((
                    history.choice(&Snapshot::take(&file)?)?,
                    RecordFolder::Used.read(&store, &id)?,
                ))
            }
        });
        let (choice, record) = read.await?;

        let mode = client.caller.starting_mode(record.as_ref().map(|record| record.mode));
        let settings =
            Settings { chosen: record.map(|record| record.chosen).unwrap_or_default(), ..Settings::new(mode) };
        let thread =
            self.register(Thread::new(id.to_owned(), self.clone(), Self::place(&stored.cwd, &[])?, None, settings));
        {
            let mut state = thread.state.locked();
            state.change_settings(|settings| settings.stored = choice);
            (state.file, state.title) = (Some(stored.file), stored.title);
        }
        self.move_into(thread, client, asked)
    }

    fn move_into(&self, thread: Arc<Thread>, client: &Client, asked: Option<Place>) -> Result<Arc<Thread>, Fault> {
        let own = thread.place();
        let place = asked.unwrap_or_else(|| own.clone());
        if place.cwd != own.cwd {
            return Err(Fault::about(&own.cwd)(Refusal::OtherDirectory));
        }
        self.admit(&place, thread.options().mode, client)?;
        thread.state.locked().place = place;
        Ok(thread)
    }

    pub async fn fork(self: &Arc<Self>, client: &Client, id: &str, place: Place) -> Result<Arc<Thread>, Fault> {
        let source = self.open(client, id, None).await?;
        let (options, file) = (source.options(), source.state.locked().file.clone());
        let blank =
            self.blank(client, uuid::Uuid::now_v7().to_string(), place.clone(), Some(options.mode), options.choice)?;
        let Some(file) = file else { return blank.save_record().map(|()| blank) };
        let lease = self.pool.lease(client.id, blank.spec(client), &[], None).await?;
        let copy = lease.runtime.driver().await?.fork(&file).await?;
        let record = Record::new(
            options.mode,
            source.state.locked().settings.chosen.clone(),
            place.cwd.to_string_lossy().into_owned(),
        );
        RecordFolder::Used.write(&self.pool.host.store, &copy, &record)?;
        self.open(client, &copy, Some(place)).await
    }

    pub async fn delete(&self, client: &Client, id: &str) -> Result<(), Fault> {
        let file = match self.get(id) {
            None if RecordFolder::Unused.read(&self.pool.host.store, id)?.is_some() => None,
            None => Some(self.find(client, id).await?.file),
            Some(thread) => {
                thread.state.locked().members.drain(..).for_each(|member| member.seat.left.cancel());
                thread.cancel();
                thread.until(|state| state.queue.is_empty().then_some(())).await;
                // A runtime that still held the file could write it again.
                if let Some(runtime) = thread.runtime() {
                    self.pool.discard(&runtime);
                    runtime.exited().await;
                }
                self.open.locked().remove(id);
                thread.state.locked().file.take()
            }
        };
        let history = self.history(client);
        blocking(move || file.map_or(Ok(()), |file| history.delete(&file))).await?;
        Ok([RecordFolder::Used, RecordFolder::Unused]
            .iter()
            .try_for_each(|shelf| shelf.remove(&self.pool.host.store, id))?)
    }

    /// Renames a thread without opening it, so that its directory need not exist any more.
    pub async fn rename(&self, client: &Client, id: &str, title: &str) -> Result<String, Fault> {
        let title = title.split_whitespace().collect::<Vec<_>>().join(" ");
        if title.is_empty() {
            return Err(Fault::Refused(Refusal::InvalidParams, "an empty title".to_owned()));
        }
        match self.get(id) {
            Some(thread) => thread.rename(client, title.clone()).await?,
            None => {
                let (history, file, title) = (self.history(client), self.find(client, id).await?.file, title.clone());
                blocking(move || history.rename(&file, &title)).await?;
            }
        }
        Ok(title)
    }

    /// Stored threads, newest first.
    pub async fn list(self: &Arc<Self>, client: &Client, cwd: Option<PathBuf>) -> Result<Vec<Arc<Stored>>, Fault> {
        if let Some(relative) = cwd.as_ref().filter(|cwd| cwd.is_relative()) {
            return Err(Fault::about(relative)(Refusal::RelativeDirectory));
        }
        let (history, threads) = (self.history(client), self.clone());
        blocking(move || {
            let wanted = cwd.map(|cwd| Disk.resolve(&cwd));
            let mut verdicts: HashMap<PathBuf, bool> = HashMap::new();
            let mut stored = history.list()?;
            stored.retain(|thread| {
                *verdicts.entry(thread.cwd.clone()).or_insert_with_key(|cwd| {
                    let real = Disk.resolve(cwd);
                    wanted.as_ref().is_none_or(|wanted| *wanted == real)
                        && directory::is_under_roots(&real, &threads.roots)
                })
            });
            stored.sort_by(|one, other| (other.updated, &other.id).cmp(&(one.updated, &one.id)));
            Ok(stored)
        })
        .await
    }

    pub fn report(&self) -> Vec<Report> {
        let open: Vec<Arc<Thread>> = self.open.locked().values().filter_map(Weak::upgrade).collect();
        let mut reports: Vec<Report> = open.iter().map(|thread| thread.report()).collect();
        reports.sort_by(|one, other| one.id.cmp(&other.id));
        reports
    }

    async fn find(&self, client: &Client, id: &str) -> Result<Stored, Fault> {
        let (history, wanted) = (self.history(client), id.to_owned());
        let found =
            blocking(move || history.find(&wanted)).await?.ok_or(Refusal::UnknownThread).map_err(Fault::about(id))?;
        match directory::is_under_roots(&Disk.resolve(&found.cwd), &self.roots) {
            true => Ok(found),
            false => Err(Fault::about(&found.cwd)(Refusal::OutsideRoots)),
        }
    }

    fn get(&self, id: &str) -> Option<Arc<Thread>> {
        self.open.locked().get(id)?.upgrade()
    }

    /// If the thread was opened meanwhile, that one is the thread.
    fn register(&self, thread: Thread) -> Arc<Thread> {
        let mut open = self.open.locked();
        open.retain(|_, thread| thread.strong_count() > 0);
        open.get(&thread.id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let thread = Arc::new(thread);
            open.insert(thread.id.clone(), Arc::downgrade(&thread));
            thread
        })
    }
}
