//! One thread's sandbox.

use std::io;
use std::os::fd::{OwnedFd, RawFd};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use async_trait::async_trait;
use omp_acp_policy::hosts::Destination;
use omp_acp_policy::refusal::Refusal;
use rustix::process::Signal;
use tokio::runtime::Handle;
use tokio_util::task::TaskTracker;

use super::instance::Started;
use super::lifecycle::Lifecycle;
use super::machine::Machine;
use super::network::Network;
use super::{Program, Site, User};
use crate::disk::{Disk, blocking};
use crate::util::Locked;

pub struct CommandSandbox {
    shared: Arc<Shared>,
    network: Arc<Network>,
    user: Arc<CurrentUser>,
}

/// The part that outlasts a [`CommandSandbox`] until its processes have gone and their changes are settled.
pub(super) struct Shared {
    /// It is held for long, so only with a `Disk`.
    lifecycle: Mutex<Lifecycle>,
    is_abandoned: AtomicBool,
    /// The thread's earlier sandboxes, which may still have its folder.
    earlier: Vec<Weak<Shared>>,
    runtime: Handle,
    tasks: TaskTracker,
}

/// Whoever has asked for the sandbox last.
struct CurrentUser(Mutex<Arc<dyn User>>);

/// Where a call does its work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Inside,
    /// The user has let it out, so what it changes counts as the user's, unless something ran inside meanwhile.
    Outside,
}

/// The time of one tool call. Dropping it ends it too.
pub struct Call {
    sandbox: Arc<CommandSandbox>,
    /// `None` once it has ended.
    side: Option<Side>,
}

/// A program in the sandbox. Dropping it before its exit kills its process group.
pub struct Running {
    sandbox: Arc<CommandSandbox>,
    started: Started,
}

impl CommandSandbox {
    pub(super) fn new(
        machine: Arc<Machine>,
        site: Site,
        user: Arc<dyn User>,
        own_port: Arc<OnceLock<u16>>,
        earlier: Vec<Weak<Shared>>,
        tasks: TaskTracker,
    ) -> Self {
        let user = Arc::new(CurrentUser(Mutex::new(user)));
        let network = Network::new(machine.allowances.hosts.clone(), own_port, user.clone());
        let shared = Arc::new_cyclic(|shared: &Weak<Shared>| {
            let shared = shared.clone();
            let on_exit = Arc::new(move || {
                if let Some(shared) = shared.upgrade() {
                    shared.in_background(Lifecycle::after_exit);
                }
            });
            Shared {
                lifecycle: Mutex::new(Lifecycle::new(machine, site, user.clone(), network.clone(), on_exit)),
                is_abandoned: AtomicBool::new(false),
                earlier,
                runtime: Handle::current(),
                tasks,
            }
        });
        Self { shared, network, user }
    }

    pub(super) fn shared(&self) -> Weak<Shared> {
        Arc::downgrade(&self.shared)
    }

    pub(super) fn set_user(&self, user: Arc<dyn User>) {
        *self.user.0.locked() = user;
    }

    /// Brings in what the user has changed meanwhile, such as a commit.
    pub async fn begin(self: &Arc<Self>, side: Side) -> io::Result<Call> {
        let sandbox = self.clone();
        // The call is made in there, so that it is ended even if nobody waits for it any more.
        let begin = move |lifecycle: &mut Lifecycle, disk| {
            lifecycle.begin_call(side, disk)?;
            let side = Some(side);
            Ok(Call { sandbox, side })
        };
        self.shared.with(begin).await
    }

    /// Starts a program in a session of its own. Each descriptor becomes the one with that number.
    /// A program that is not there is [`io::ErrorKind::NotFound`].
    pub async fn start(self: &Arc<Self>, program: Program, descriptors: Vec<(RawFd, OwnedFd)>) -> io::Result<Running> {
        let sandbox = self.clone();
        let start = move |lifecycle: &mut Lifecycle, disk| {
            let started = lifecycle.start(program, &descriptors, disk)?;
            Ok(Running { sandbox, started })
        };
        self.shared.with(start).await
    }

    /// Runs `write`, a change of this file that the user or the mode has allowed, so that it is not set aside.
    pub async fn allowing(
        &self,
        file: PathBuf,
        write: impl FnOnce(Disk) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let allow = move |lifecycle: &mut Lifecycle, disk| lifecycle.allow(&file, write, disk);
        self.shared.with(allow).await
    }

    /// The agent is idle, and has no work in the background.
    pub async fn pause(&self) {
        self.shared.with(Lifecycle::pause).await;
    }

    pub async fn resume(&self) -> io::Result<()> {
        self.shared.with(Lifecycle::resume).await
    }

    /// It is the same for as long as the sandbox is held.
    pub fn network(&self) -> &Arc<Network> {
        &self.network
    }
}

impl Drop for CommandSandbox {
    fn drop(&mut self) {
        self.shared.is_abandoned.store(true, Ordering::SeqCst);
        self.shared.in_background(Lifecycle::close);
    }
}

impl Shared {
    pub async fn close(self: &Arc<Self>) {
        self.with(Lifecycle::close).await;
    }

    async fn with<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Lifecycle, Disk) -> T + Send + 'static,
    ) -> T {
        let shared = self.clone();
        blocking(move |disk| {
            for earlier in shared.earlier.iter().filter_map(Weak::upgrade) {
                if earlier.is_abandoned.load(Ordering::SeqCst) {
                    earlier.lifecycle.locked().close(disk);
                }
            }
            work(&mut shared.lifecycle.locked(), disk)
        })
        .await
    }

    fn in_background(self: &Arc<Self>, work: impl FnOnce(&mut Lifecycle, Disk) + Send + 'static) {
        let shared = self.clone();
        let task = async move { shared.with(work).await };
        self.tasks.spawn_on(task, &self.runtime);
    }
}

#[async_trait]
impl User for CurrentUser {
    async fn may_reach(&self, destination: &Destination, command: &str) -> Result<(), Refusal> {
        let user = self.0.locked().clone();
        user.may_reach(destination, command).await
    }

    fn tell(&self, text: String) {
        let user = self.0.locked().clone();
        user.tell(text);
    }
}

impl Call {
    /// Carries commits back, and sets aside what may not stay. Returns what the model is to be told.
    pub async fn end(mut self) -> Vec<String> {
        let Some(side) = self.side.take() else {
            return Vec::new();
        };
        let end = move |lifecycle: &mut Lifecycle, disk| {
            lifecycle.end_call(side, disk);
            lifecycle.take_notes()
        };
        self.sandbox.shared.with(end).await
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if let Some(side) = self.side {
            let end = move |lifecycle: &mut Lifecycle, disk| lifecycle.end_call(side, disk);
            self.sandbox.shared.in_background(end);
        }
    }
}

impl Running {
    /// To its process group.
    pub async fn signal(&self, signal: i32) {
        let remote = self.started.remote.clone();
        blocking(move |disk| remote.signal(signal, disk)).await;
    }

    /// Its exit code, or 128 and its signal. What it has started lives on. It is safe to cancel.
    pub async fn wait(&self) -> io::Result<i32> {
        let mut exit = self.started.exit.clone();
        let code = exit.wait_for(Option::is_some).await.ok().and_then(|code| *code);
        code.ok_or_else(|| io::Error::other("the sandbox has ended"))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.started.exit.borrow().is_none() {
            let remote = self.started.remote.clone();
            let kill = blocking(move |disk| remote.signal(Signal::KILL.as_raw(), disk));
            let shared = &self.sandbox.shared;
            shared.tasks.spawn_on(kill, &shared.runtime);
        }
    }
}
