//! The copies in the store, whose each is, and which of them are in use.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant, SystemTime};

use omp_acp_base::disk::Disk;
use omp_acp_base::store::{self, Store, short_name, versioned};
use omp_acp_base::util::Locked;
use omp_acp_policy::limits;
use serde::{Deserialize, Serialize};

use super::copy::{Copy, STATE_FILE};
use super::own_files::OwnFiles;
use super::{Allowances, Machine, Sandbox, SandboxSpec, Waiting};

/// Their names have the version of all that is in them.
const COPIES: &str = "copies/1";
const OWNERS: &str = "copy-owners/1";
const VERSION: u32 = 1;
const LOCK_POLL: Duration = Duration::from_millis(5);
/// A copy that nobody has adopted or locked may be just being made, for this long.
const MAKING: Duration = Duration::from_mins(1);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CopyId(String);

#[derive(Serialize, Deserialize)]
struct Ownership {
    version: u32,
    copy: CopyId,
}

pub struct Sandboxes {
    pub machine: Machine,
    open: Mutex<HashMap<CopyId, Weak<Sandbox>>>,
}

impl Sandboxes {
    pub fn new(store: Store, allowances: Allowances) -> Self {
        let machine = Machine {
            store,
            allowances,
            daemons_port: std::sync::OnceLock::new(),
        };
        Self {
            machine,
            open: Mutex::default(),
        }
    }

    fn files(&self, id: &CopyId) -> OwnFiles {
        let path = self.machine.store.path().join(COPIES).join(&id.0);
        OwnFiles { path }
    }

    fn ownership_file(&self, thread: &str) -> PathBuf {
        self.machine.store.path().join(OWNERS).join(short_name(thread))
    }

    /// `None` if the thread has no copy.
    pub fn copy_of(&self, thread: &str, disk: Disk) -> io::Result<Option<CopyId>> {
        let stored = versioned::read::<Ownership>(&self.ownership_file(thread), VERSION, disk);
        let stored = stored.map_err(|cause| io::Error::other(format!("the thread's copy cannot be found: {cause}")))?;
        // The user may have removed it to make room.
        let copy = stored.map(|ownership| ownership.copy);
        Ok(copy.filter(|copy| disk.exists(&self.files(copy).path.join(STATE_FILE))))
    }

    /// A running sandbox with this copy, or with a new one that is no thread's yet.
    pub fn open(&self, copy: Option<&CopyId>, spec: SandboxSpec, disk: Disk) -> io::Result<Arc<Sandbox>> {
        let new = || CopyId(uuid::Uuid::now_v7().to_string());
        let sandbox = self.load(copy.cloned().unwrap_or_else(new), disk)?;
        sandbox.ensure(&self.machine, spec, disk)?;
        Ok(sandbox)
    }

    /// It runs only if it is in use already.
    fn load(&self, id: CopyId, disk: Disk) -> io::Result<Arc<Sandbox>> {
        let files = self.files(&id);
        files.create(disk)?;
        let lock = File::create(files.path.join("lock"))?;
        // Its last user in this process may be just ending it.
        let deadline = Instant::now() + limits::SANDBOX_END;
        while lock.try_lock().is_err() {
            if let Some(sandbox) = self.open.locked().get(&id).and_then(Weak::upgrade) {
                return Ok(sandbox);
            }
            if Instant::now() > deadline {
                return Err(io::Error::other(
                    "another omp-acp process has the thread's copy: close the thread there",
                ));
            }
            std::thread::sleep(LOCK_POLL);
        }
        let sandbox = Arc::new(Sandbox::load(id.clone(), files, lock, &self.machine, disk)?);
        let mut open = self.open.locked();
        open.retain(|_, known| known.strong_count() > 0);
        open.insert(id, Arc::downgrade(&sandbox));
        Ok(sandbox)
    }

    /// Makes the copy this thread's for good.
    pub fn adopt(&self, sandbox: &Sandbox, thread: &str, disk: Disk) -> io::Result<()> {
        match self.copy_of(thread, disk)? {
            Some(own) if own == sandbox.id => return Ok(()),
            Some(_) => return Err(io::Error::other("the thread has got another copy meanwhile")),
            None => sandbox.set_thread(Some(thread), disk)?,
        }
        let ownership = Ownership {
            version: VERSION,
            copy: sandbox.id.clone(),
        };
        store::write_whole(&self.ownership_file(thread), &serde_json::to_vec(&ownership)?, disk)
    }

    /// What waits in the thread's copy, at or below these paths. No program is started.
    pub fn waiting(&self, thread: &str, paths: &[PathBuf], disk: Disk) -> io::Result<Waiting> {
        match self.copy_of(thread, disk)? {
            Some(id) => self.load(id, disk)?.waiting(paths, disk),
            None => Ok(Waiting::default()),
        }
    }

    /// The same for a caller that waits for nobody. Of a copy that is in use, it is what the last look has found.
    pub fn last_seen_waiting(&self, thread: &str, paths: &[PathBuf], disk: Disk) -> io::Result<Waiting> {
        let Some(id) = self.copy_of(thread, disk)? else {
            return Ok(Waiting::default());
        };
        let files = self.files(&id);
        let lock = File::open(files.path.join("lock"))?;
        let is_unused = lock.try_lock().is_ok();
        let mut copy = Copy::load(files, self.machine.store.clone(), disk)?;
        if is_unused {
            copy.waiting(paths, disk)
        } else {
            copy.last_seen(paths, disk)
        }
    }

    /// Removes the thread's copy, whatever waits in it, as soon as nothing uses it.
    pub fn remove(&self, thread: &str, disk: Disk) -> io::Result<()> {
        let Some(id) = self.copy_of(thread, disk)? else {
            return Ok(());
        };
        let sandbox = self.load(id, disk)?;
        store::remove(&self.ownership_file(thread))?;
        sandbox.set_thread(None, disk)
    }

    /// Removes the copies that are no thread's, and those that are long unused and in which nothing waits.
    pub fn prune(&self, disk: Disk) {
        for path in disk.children(&self.machine.store.path().join(COPIES)) {
            if let Err(error) = self.prune_one(&OwnFiles { path }, disk) {
                tracing::debug!(%error, "a thread's copy is kept");
            }
        }
    }

    fn prune_one(&self, files: &OwnFiles, disk: Disk) -> io::Result<()> {
        let lock_file = files.path.join("lock");
        let unused = unused_for(&lock_file)?;
        let thread = Copy::stored_thread(files, disk)?;
        if unused < if thread.is_some() { limits::IDLE_COPY } else { MAKING } {
            return Ok(());
        }
        let lock = File::open(lock_file)?;
        lock.try_lock()?;
        if let Some(thread) = thread {
            let mut copy = Copy::load(files.clone(), self.machine.store.clone(), disk)?;
            if !copy.waiting(&[], disk)?.is_empty() {
                return Ok(());
            }
            store::remove(&self.ownership_file(&thread))?;
        }
        files.delete(disk);
        Ok(())
    }
}

/// The lock's file is made anew whenever its copy is loaded.
fn unused_for(lock_file: &Path) -> io::Result<Duration> {
    let used = lock_file.metadata()?.modified()?;
    Ok(SystemTime::now().duration_since(used).unwrap_or_default())
}
