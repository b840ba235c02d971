//! When a thread's sandbox is made and ended, and whose a change to its directories is.
//!
//! A change is the user's only if, since the last look, no call was open inside and no process ran there.
//! So between turns, the agent's idle servers are paused.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{OwnedFd, RawFd};
use std::path::Path;
use std::sync::Arc;

use omp_acp_policy::limits;
use omp_acp_policy::walls::variables;

use super::folder::{self, Folder};
use super::instance::{Instance, Started};
use super::layout::Layout;
use super::machine::Machine;
use super::messages::Request;
use super::network::Network;
use super::watch::Watch;
use super::{Program, Side, Site, User, bubblewrap};
use crate::disk::Disk;

const REPLACED: &str = "The sandbox's programs were ended, because the project or its repository has been replaced.";

pub struct Lifecycle {
    machine: Arc<Machine>,
    site: Site,
    user: Arc<dyn User>,
    network: Arc<Network>,
    on_exit: Arc<dyn Fn() + Send + Sync>,
    folder: Option<Folder>,
    watch: Option<Watch>,
    instance: Option<Instance>,
    /// What each program in the instance starts with.
    variables: BTreeMap<String, String>,
    calls_inside: usize,
    /// The sandbox may have changed something since the last look.
    has_acted: bool,
    /// Its processes are stopped.
    is_paused: bool,
    is_closed: bool,
    /// What the model has not been told yet.
    notes: Vec<String>,
}

impl Lifecycle {
    pub fn new(
        machine: Arc<Machine>,
        site: Site,
        user: Arc<dyn User>,
        network: Arc<Network>,
        on_exit: Arc<dyn Fn() + Send + Sync>,
    ) -> Self {
        Self {
            machine,
            site,
            user,
            network,
            on_exit,
            folder: None,
            watch: None,
            instance: None,
            variables: BTreeMap::new(),
            calls_inside: 0,
            has_acted: false,
            is_paused: false,
            is_closed: false,
            notes: Vec::new(),
        }
    }

    /// The agent has nothing to do. A server that the user may be looking at keeps the sandbox awake.
    pub fn pause(&mut self, disk: Disk) {
        if self.is_paused || self.calls_inside > 0 || !self.is_busy() || self.network.has_forwards() {
            return;
        }
        self.is_paused = self.ask(&Request::Pause, disk);
        if self.is_paused {
            self.settle_or_warn(disk);
        }
    }

    pub fn resume(&mut self, disk: Disk) -> io::Result<()> {
        if !self.is_paused {
            return Ok(());
        }
        self.check_pause(disk);
        let settled = self.settle(disk);
        self.is_paused = false;
        self.ask(&Request::Resume, disk);
        settled.and(self.set_has_acted(self.is_busy(), disk))
    }

    fn check_pause(&mut self, disk: Disk) {
        if self.is_paused && !self.ask(&Request::CheckPause, disk) {
            self.has_acted = true;
        }
    }

    fn ask(&self, request: &Request, disk: Disk) -> bool {
        let instance = self.instance.as_ref();
        instance.is_some_and(|instance| instance.ask(request, disk).is_ok())
    }

    pub fn begin_call(&mut self, side: Side, disk: Disk) -> io::Result<()> {
        self.resume(disk)?;
        self.catch_up(disk)?;
        if side == Side::Inside {
            self.set_has_acted(true, disk)?;
            self.calls_inside += 1;
        } else {
            self.pause(disk);
        }
        Ok(())
    }

    pub fn end_call(&mut self, side: Side, disk: Disk) {
        if side == Side::Inside {
            self.calls_inside -= 1;
        } else if let Err(error) = self.resume(disk) {
            tracing::warn!(%error, "cannot look at the protected files");
        }
        self.settle_or_warn(disk);
    }

    pub fn take_notes(&mut self) -> Vec<String> {
        let mut notes = std::mem::take(&mut self.notes);
        notes.extend(self.network.take_notes());
        notes
    }

    /// A program has ended. If a call is open, its end does this.
    pub fn after_exit(&mut self, disk: Disk) {
        if self.has_acted && self.calls_inside == 0 {
            self.settle_or_warn(disk);
        }
    }

    pub fn start(&mut self, program: Program, descriptors: &[(RawFd, OwnedFd)], disk: Disk) -> io::Result<Started> {
        let started = self.try_start(program, descriptors, disk);
        if started.is_err() {
            self.after_exit(disk);
        }
        started
    }

    fn try_start(&mut self, mut program: Program, descriptors: &[(RawFd, OwnedFd)], disk: Disk) -> io::Result<Started> {
        self.resume(disk)?;
        let has_lost_its_ground = self.watch.as_ref().is_none_or(|watch| watch.has_lost_its_ground(disk));
        if !self.has_acted || has_lost_its_ground {
            self.catch_up(disk)?;
        }
        let wants_new_mounts = self.watch.as_ref().is_some_and(Watch::wants_new_mounts);
        let has_died = self.instance.as_ref().is_some_and(|instance| !instance.is_running());
        if has_died || (wants_new_mounts && !self.is_busy()) {
            self.end_instance(disk);
            // What the last one has changed must not come under the new mounts, where it would count as the user's.
            self.settle(disk)?;
        }
        self.set_has_acted(true, disk)?;
        let instance = match self.instance.take() {
            Some(instance) => instance,
            None => self.make_instance(disk)?,
        };

        let pass = self.network.pass(&program.label);
        let mut variables = self.variables.clone();
        variables.extend(pass.variables());
        variables.append(&mut program.variables);
        program.variables = variables;
        self.instance.insert(instance).start(program, descriptors, pass, disk)
    }

    pub fn allow(&mut self, file: &Path, write: impl FnOnce(Disk) -> io::Result<()>, disk: Disk) -> io::Result<()> {
        if self.watch.is_none() {
            self.catch_up(disk)?;
        }
        if let Some(watch) = &self.watch {
            watch.protection.check_write(file)?;
        }
        write(disk)?;
        match &mut self.watch {
            Some(watch) => watch.protection.accept(file, disk),
            None => Ok(()),
        }
    }

    /// Ends the sandbox for good.
    pub fn close(&mut self, disk: Disk) {
        self.is_closed = true;
        self.end_watch(disk);
        if let Some(folder) = self.folder.take() {
            folder.release(disk);
        }
    }

    /// Takes in what has happened since the last look, before anything more is done.
    fn catch_up(&mut self, disk: Disk) -> io::Result<()> {
        if self.is_closed {
            return Err(io::Error::other("the thread's sandbox has been closed"));
        }
        if let Some(watch) = &self.watch {
            let has_lost_its_ground = watch.has_lost_its_ground(disk);
            let may_look_again = !self.has_acted && watch.has_other_repositories(disk);
            if has_lost_its_ground && self.is_busy() {
                self.report(vec![REPLACED.to_owned()]);
            }
            if has_lost_its_ground || may_look_again {
                self.end_watch(disk);
            }
        }
        if self.watch.is_some() {
            return self.settle(disk);
        }
        let store = &self.machine.store;
        let folder = match self.folder.take() {
            Some(folder) => folder,
            None => Folder::of_thread(store, &self.site.thread, disk)?,
        };
        let folder = self.folder.insert(folder);
        let aside = store.path().join("aside").join(folder::name_of(&self.site.thread));
        let mut watch = Watch::begin(&self.site, &folder.path, aside, disk)?;
        watch.protection.set_running(self.has_acted, disk)?;
        let notes = self.watch.insert(watch).exchange(disk);
        self.report(notes);
        Ok(())
    }

    fn settle(&mut self, disk: Disk) -> io::Result<()> {
        // Asked first, because a process that ends during the look may have written behind it.
        let may_act_on = self.calls_inside > 0 || (self.is_busy() && !self.is_paused);
        let Some(watch) = &mut self.watch else {
            return Ok(());
        };
        let mut notes = watch.exchange(disk);
        let mut accepted = Ok(());
        if self.has_acted {
            notes.extend(watch.protection.set_aside(disk));
        } else {
            accepted = watch.protection.accept_all(disk);
        }
        // Only now, so that git reads no settings that the sandbox has left.
        let protected = watch.protect_newly_obeyed(disk);
        self.report(notes);
        accepted?;
        protected?;
        self.set_has_acted(may_act_on, disk)
    }

    /// It is stored too, so that the next daemon knows if this one is killed.
    fn set_has_acted(&mut self, has_acted: bool, disk: Disk) -> io::Result<()> {
        if has_acted != self.has_acted
            && let Some(watch) = &mut self.watch
        {
            watch.protection.set_running(has_acted, disk)?;
        }
        self.has_acted = has_acted;
        Ok(())
    }

    fn settle_or_warn(&mut self, disk: Disk) {
        if let Err(error) = self.settle(disk) {
            tracing::warn!(%error, "cannot look at the protected files");
        }
    }

    fn report(&mut self, notes: Vec<String>) {
        for note in notes {
            self.user.tell(note.clone());
            if self.notes.len() < limits::SANDBOX_NOTES {
                self.notes.push(note);
            }
        }
    }

    fn is_busy(&self) -> bool {
        self.instance.as_ref().is_some_and(Instance::is_busy)
    }

    fn end_watch(&mut self, disk: Disk) {
        self.end_instance(disk);
        if self.has_acted || self.watch.as_ref().is_some_and(Watch::is_unfinished) {
            self.settle_or_warn(disk);
        }
        self.watch = None;
    }

    fn end_instance(&mut self, disk: Disk) {
        self.check_pause(disk);
        self.is_paused = false;
        if let Some(instance) = self.instance.take() {
            instance.end(disk);
        }
    }

    fn make_instance(&mut self, disk: Disk) -> io::Result<Instance> {
        // An older bubblewrap has no overlays, and some file systems cannot hold one.
        let made = self.try_instance(true, disk).or_else(|error| {
            tracing::debug!(%error, "trying a sandbox with empty caches");
            self.try_instance(false, disk)
        });
        made.map_err(|error| io::Error::other(format!("the sandbox cannot be made: {error}")))
    }

    fn try_instance(&mut self, has_overlays: bool, disk: Disk) -> io::Result<Instance> {
        let (Some(folder), Some(watch)) = (&self.folder, &mut self.watch) else {
            return Err(io::Error::other("it has been closed"));
        };
        let Some(program) = bubblewrap::find(&self.site.directories, disk) else {
            return Err(io::Error::other("bubblewrap is not installed"));
        };
        let view = self.machine.view(&self.site, watch.mounts(), has_overlays, disk);
        let layout = Layout::prepare(&view, &folder.path, disk)?;
        self.variables = variables::of(&self.site.environment, &view);
        let on_exit = self.on_exit.clone();
        Instance::make(&program, layout, &folder.path, &self.network, move || on_exit(), disk)
    }
}
