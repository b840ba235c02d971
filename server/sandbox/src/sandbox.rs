//! One sandbox while it is in use. All that is asked of it may block.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{OwnedFd, RawFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use omp_acp_base::disk::Disk;
use omp_acp_base::folder::Folder;
use omp_acp_base::util::Locked;
use omp_acp_checkpoint::{Fate, NetChanges, TurnId, Way};
use omp_acp_policy::limits;

use super::copy::{Access, Copy, Waiting};
use super::inside::Inside;
use super::own_files::OwnFiles;
use super::{AGENTS_FOLDER, CopyId, Delivered, Machine, Program, SandboxSpec, Started, User};

/// Its processes end when it is dropped. Its copy stays, if a thread has adopted it.
pub struct Sandbox {
    pub id: CopyId,
    files: OwnFiles,
    inside: Arc<Inside>,
    copy: Mutex<Copy>,
    /// Keeps other processes out, until the last program has gone.
    lock: Arc<File>,
}

impl Sandbox {
    pub(crate) fn load(id: CopyId, files: OwnFiles, lock: File, machine: &Machine, disk: Disk) -> io::Result<Self> {
        Ok(Self {
            id,
            inside: Arc::new(Inside::new(files.clone(), machine)),
            copy: Mutex::new(Copy::load(files.clone(), machine.store.clone(), disk)?),
            files,
            lock: Arc::new(lock),
        })
    }

    /// Has it run with a copy of these directories, and of those that it had before.
    pub(crate) fn ensure(&self, machine: &Machine, mut spec: SandboxSpec, disk: Disk) -> io::Result<()> {
        let mut copy = self.copy.locked();
        copy.environment = spec.environment.clone();
        let had_roots = !copy.roots().is_empty();
        let new_roots = copy.missing_roots(&spec, disk)?;
        spec.directories = [copy.roots(), &new_roots].concat();
        if self.inside.serves(&spec) {
            return Ok(());
        }
        self.inside.stop(disk);
        for root in new_roots {
            copy.fill(root, disk)?;
        }
        copy.installed.accept(disk);
        copy.give_personal_settings(disk)?;
        match self.inside.run(machine, &spec, copy.has_overlays(), disk) {
            // An older bubblewrap has no overlays, and some file systems cannot hold one.
            Err(error) if copy.has_overlays() => {
                tracing::debug!(%error, "trying a sandbox without overlays");
                self.inside.run(machine, &spec, false, disk)?;
                copy.go_without_overlays(disk)?;
            }
            ran => ran?,
        }
        if had_roots {
            copy.bring_in(&*self.inside, disk)?;
        }
        Ok(())
    }

    pub(crate) fn set_thread(&self, thread: Option<&str>, disk: Disk) -> io::Result<()> {
        self.copy.locked().set_thread(thread, disk)
    }

    /// Starts a program in a session of its own. Each descriptor becomes the one with that number.
    pub fn start(&self, program: Program, descriptors: &[(RawFd, OwnedFd)], disk: Disk) -> io::Result<Started> {
        self.inside.start(program, descriptors, disk)
    }

    /// Runs a program to its end, and returns what it has printed.
    pub fn output(&self, program: Program, disk: Disk) -> io::Result<Vec<u8>> {
        let mut printed = Vec::new();
        let file = self.inside.output(program, &[], disk)?;
        file.take(limits::TEXT_FILE_BYTES).read_to_end(&mut printed)?;
        Ok(printed)
    }

    /// [`AGENTS_FOLDER`], from outside.
    pub fn agents_folder(&self, disk: Disk) -> io::Result<Folder> {
        Folder::open(&self.files.for_mount("own", Path::new(AGENTS_FOLDER)), disk)
    }

    /// From now on questions go to this user, and earlier answers count no more.
    pub fn serve(&self, user: Arc<dyn User>) {
        self.inside.network.serve_user(user);
    }

    /// Connections to [`super::gateway_url`] go to the socket in this folder.
    pub fn use_gateway(&self, folder: Arc<File>) {
        self.inside.network.use_gateway(folder);
    }

    /// A file of the copy, as its programs see it. No link is followed.
    pub fn read(&self, path: &Path, limit: u64, disk: Disk) -> Option<Vec<u8>> {
        let root = self.copy.locked().root_of(path)?;
        let view = self.inside.view(&root, disk).ok()?;
        view.read(path.strip_prefix(&root).ok()?, limit).ok()?
    }

    /// The agent has written these files by name, so they are listed even if they are ignored.
    pub fn note_written(&self, paths: Vec<PathBuf>, _: Disk) {
        for path in paths {
            self.copy.locked().note_written(path);
        }
    }

    /// Brings in what the user has changed. What changes in the copy from now on is this turn's.
    /// Returns what the user has yet to be told.
    pub fn begin_turn(&self, turn: Option<TurnId>, disk: Disk) -> io::Result<Vec<String>> {
        let mut copy = self.copy.locked();
        copy.bring_in(&*self.inside, disk)?;
        copy.begin_turn(turn, disk)?;
        Ok(copy.take_notes())
    }

    /// The folders, such as `node_modules`, that the user has changed and that only a new sandbox would show whole.
    pub fn reinstalled(&self, disk: Disk) -> Vec<PathBuf> {
        let copy = self.copy.locked();
        if copy.has_overlays() {
            copy.installed.changed(disk)
        } else {
            Vec::new()
        }
    }

    /// Ends all its programs. It is made anew when it is next opened.
    pub fn stop(&self, disk: Disk) {
        self.inside.stop(disk);
    }

    /// The files and folders whose changes are applied only by name for now, each with the reason.
    pub fn held_back(&self, disk: Disk) -> io::Result<Vec<(PathBuf, &'static str)>> {
        self.copy.locked().held_back(&*self.inside, disk)
    }

    /// What waits at or below these paths, or anywhere if there are none.
    pub fn waiting(&self, paths: &[PathBuf], disk: Disk) -> io::Result<Waiting> {
        self.copy.locked().waiting(paths, disk)
    }

    /// The files and folders in the project from which the user's git takes hooks or settings.
    pub fn obeyed_by_git(&self, disk: Disk) -> Vec<PathBuf> {
        self.copy.locked().obeyed_by_git(disk)
    }

    /// These changes have reached the user's files.
    pub fn note_applied(&self, changes: &NetChanges, disk: Disk) -> io::Result<()> {
        self.copy.locked().agree_on(changes, Way::Forward, disk)
    }

    /// Gives the user's repositories the commits that wait. `is_plain` is false for a protected file.
    pub fn deliver_commits(&self, is_plain: &dyn Fn(&Path) -> bool, disk: Disk) -> io::Result<Delivered> {
        self.copy.locked().deliver_commits(&*self.inside, is_plain, disk)
    }

    /// Drops what waits at or below these paths, or all of it with the commits. That is a turn, which can be undone.
    pub fn discard(&self, paths: &[PathBuf], turn: Option<TurnId>, disk: Disk) -> io::Result<Waiting> {
        self.copy.locked().discard(paths, turn, &*self.inside, disk)
    }

    /// Takes back a turn that worked on the copy, or puts it back.
    pub fn go(&self, changes: &NetChanges, way: Way, disk: Disk) -> io::Result<BTreeMap<PathBuf, Fate>> {
        self.copy.locked().go(changes, way, &*self.inside, disk)
    }

    /// Before the files of an apply are taken back or put back, the copy must have all that the user has.
    pub fn bring_in(&self, disk: Disk) -> io::Result<()> {
        self.copy.locked().bring_in(&*self.inside, disk)
    }

    /// The files of an apply have gone this way. Its branches follow. Returns what the user is to be told.
    pub fn follow_apply(&self, changes: &NetChanges, way: Way, disk: Disk) -> io::Result<Vec<String>> {
        let mut copy = self.copy.locked();
        copy.agree_on(changes, way, disk)?;
        copy.move_users_refs(&changes.refs, way, disk)
    }
}

impl Drop for Sandbox {
    #[expect(clippy::disallowed_methods, reason = "it blocks a thread of its own")]
    fn drop(&mut self) {
        let inside = self.inside.clone();
        let lock = self.lock.clone();
        let unadopted = (!self.copy.locked().is_adopted()).then(|| self.files.clone());
        std::thread::spawn(move || {
            inside.stop(Disk::here());
            if let Some(files) = unadopted {
                files.delete(Disk::here());
            }
            drop(lock);
        });
    }
}
