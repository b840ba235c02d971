//! A runtime in the mode `sandbox`: it can write and start nothing itself, so the daemon does both for it.

mod calls;
mod programs;
mod tickets;
mod writes;

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

use async_trait::async_trait;
use omp_acp_policy::confinement::Confinement;
use omp_acp_policy::hosts::Destination;
use omp_acp_policy::refusal::Refusal;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::net::UnixListener;

pub use self::calls::{Judged, Work, judge};
pub use self::programs::{Spawn, announce};
use self::tickets::Tickets;
pub use self::writes::{Content, write};
use super::Link;
use super::gate::Skills;
use crate::contract::{Event, RuntimeContext, Signal, ToolCall};
use crate::disk::blocking;
use crate::sandbox::network::Pass;
use crate::sandbox::{Call, CommandSandbox, Side, Site, User};
use crate::util::Locked;

/// What the launch of such a runtime has prepared.
pub struct Entrance {
    pub listener: UnixListener,
    /// A door's command, up to its ticket.
    pub door: Vec<String>,
    /// The agent's install and the user's skills.
    pub agents_files: Vec<PathBuf>,
}

pub struct Containment {
    door: Vec<String>,
    agents_files: Vec<PathBuf>,
    tickets: Tickets,
    /// `None` until the runtime has opened a thread.
    attached: Mutex<Option<Arc<Attached>>>,
    /// By the guard's number for each call that runs.
    held: Mutex<HashMap<u64, Held>>,
    is_used: AtomicBool,
}

/// The thread that the runtime works for.
struct Attached {
    thread: String,
    sandbox: Arc<CommandSandbox>,
    /// What the sandbox can read, and so the runtime's own tools may.
    readable: Confinement,
}

/// What lasts for as long as one call runs.
enum Held {
    Call(Call),
    Pass(#[expect(dead_code, reason = "dropping it closes the proxy")] Pass),
}

/// What the guard needs to run a call that was allowed.
#[derive(Default, Serialize)]
pub struct Equipment {
    /// It takes the place of the model's arguments.
    input: Option<Value>,
    /// For each URL that the call fetches.
    proxy: Option<String>,
}

impl Containment {
    /// Serves the runtime's doors for as long as it lives.
    pub fn begin(link: &Arc<Link>, entrance: Entrance) {
        let containment = Self {
            door: entrance.door,
            agents_files: entrance.agents_files,
            tickets: Tickets::default(),
            attached: Mutex::default(),
            held: Mutex::default(),
            is_used: AtomicBool::new(false),
        };
        let _ = link.containment.set(containment);
        link.context.spawn(programs::serve(link.clone(), entrance.listener));
    }

    /// From now on the runtime's programs start in this thread's sandbox.
    pub async fn attach(&self, link: &Link, thread: &str) -> io::Result<()> {
        if let Ok(attached) = self.attached()
            && attached.thread == thread
        {
            return attached.sandbox.resume().await;
        }
        let startup = link.startup();
        let site = Site {
            thread: thread.to_owned(),
            directories: startup.spec.place.directories().cloned().collect(),
            environment: startup.spec.environment.clone(),
            agents_files: self.agents_files.clone(),
            closed: startup.confinement.protected.clone(),
        };
        let host = link.context.host.clone();
        let user = Arc::new(ThreadOfRuntime(Arc::downgrade(&link.context)));
        let sandbox = host.sandboxes.of_thread(site.clone(), user);
        let mut readable = startup.confinement.with_libraries();
        let opened = blocking(move |disk| host.sandboxes.readable(&site, disk)).await;
        readable.more_directories.extend(opened);
        *self.attached.locked() = Some(Arc::new(Attached {
            thread: thread.to_owned(),
            sandbox,
            readable,
        }));
        Ok(())
    }

    /// The runtime has nothing more to do.
    pub async fn pause(&self) {
        if let Ok(attached) = self.attached() {
            attached.sandbox.pause().await;
        }
    }

    fn attached(&self) -> io::Result<Arc<Attached>> {
        let attached = self.attached.locked().clone();
        attached.ok_or_else(|| io::Error::other("no program can be started before a thread is open"))
    }

    /// The thread's sandbox, for a program or a call.
    fn use_sandbox(&self) -> io::Result<Arc<CommandSandbox>> {
        let sandbox = self.attached()?.sandbox.clone();
        self.is_used.store(true, Ordering::Relaxed);
        Ok(sandbox)
    }

    pub fn is_used(&self) -> bool {
        self.is_used.load(Ordering::Relaxed)
    }

    /// `None` before a thread is open.
    pub fn readable(&self) -> Option<Confinement> {
        Some(self.attached().ok()?.readable.clone())
    }

    /// Lets the sandbox reach a server of the runtime's own.
    pub fn open_port(&self, port: u16) -> io::Result<()> {
        self.attached()?.sandbox.network().open_port(port);
        Ok(())
    }

    /// Prepares a call that has been allowed. [`Self::finish`] must follow.
    pub async fn equip(&self, run: u64, call: &ToolCall, work: Work, skills: &Skills) -> io::Result<Equipment> {
        let mut equipment = Equipment::default();
        if matches!(work, Work::Own) {
            return Ok(equipment);
        }
        let sandbox = self.use_sandbox()?;
        if matches!(&work, Work::Programs | Work::Service(_)) || work.command_side() == Some(Side::Inside) {
            let begun = sandbox.begin(Side::Inside).await?;
            self.held.locked().insert(run, Held::Call(begun));
        }
        match work {
            Work::Own | Work::Programs => {}
            Work::Fetch => {
                let pass = sandbox.network().pass(&call.title);
                equipment.proxy = Some(pass.proxy_for_runtime().await?);
                self.held.locked().insert(run, Held::Pass(pass));
            }
            Work::Command(command) => {
                let line = programs::line_for(self, command, skills)?;
                equipment.input = Some(programs::with_line(&call.input, &line));
            }
            Work::Service(line) => {
                // A release that knows no services would give the line to the shell inside the runtime.
                let mut input = call.input.clone();
                input["command"] = json!("/bin/bash -c \"$OMP_ACP_SERVICE\"");
                input["env"]["OMP_ACP_SERVICE"] = json!(line);
                equipment.input = Some(input);
            }
        }
        Ok(equipment)
    }

    /// Returns what the model is to be told with the call's result.
    pub async fn finish(&self, run: u64) -> Vec<String> {
        let held = self.held.locked().remove(&run);
        match (held, self.attached()) {
            (Some(Held::Call(call)), _) => call.end().await,
            (Some(Held::Pass(_)), Ok(attached)) => attached.sandbox.network().take_notes(),
            _ => Vec::new(),
        }
    }

    /// The sandbox must not outlast its runtime, whatever still holds the link.
    fn detach(&self) {
        self.held.locked().clear();
        *self.attached.locked() = None;
    }
}

struct ThreadOfRuntime(Weak<RuntimeContext>);

#[async_trait]
impl User for ThreadOfRuntime {
    async fn may_reach(&self, destination: &Destination, command: &str) -> Result<(), Refusal> {
        let listener = self.0.upgrade().and_then(|context| context.listener());
        listener
            .ok_or(Refusal::Unattended)?
            .may_reach(destination, command)
            .await
    }

    fn tell(&self, text: String) {
        if let Some(context) = self.0.upgrade() {
            context.signal(Signal::Show(Event::Text(format!("\n\n{text}\n\n"))));
        }
    }
}
