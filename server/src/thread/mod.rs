//! Conversations. The daemon owns them, and connections attach to them.

mod attachment;
mod consent;
mod fault;
mod listening;
mod log;

mod registry;
mod run;
mod settings;
mod turn;

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use omp_acp_policy::approval::Always;
use omp_acp_policy::authority::Caller;
use omp_acp_policy::environment::Environment;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use self::attachment::{Member, Seat};
use self::settings::Settings;
use self::turn::Turn;
use crate::agent::{Event, Place, Services, Spec, Usage};
use crate::pool::{ClientId, Runtime};
use crate::util::Locked;

pub use self::attachment::{Attachment, Follower, Reply};
pub use self::fault::Fault;
pub use self::registry::Threads;
pub use self::settings::Setting;
pub use self::turn::{Outcome, Stop};

/// One connected editor.
pub struct Client {
    pub id: ClientId,
    pub caller: Caller,
    pub name: Option<String>,
    pub environment: Arc<Environment>,
    pub services: Services,
    pub questions: bool,
}

pub struct Thread {
    pub id: String,
    threads: Arc<Threads>,
    state: Mutex<State>,
    /// Woken when the queue, the turn or the followers change.
    changed: Notify,
}

struct State {
    place: Place,
    /// `None` until the first turn.
    file: Option<PathBuf>,
    settings: Settings,
    /// The title that editors were last told.
    title: Option<String>,
    /// A title given while there was no file to put it in.
    unsaved_title: Option<String>,
    usage: Option<Usage>,
    members: Vec<Member>,
    /// Places in line for the one writer. The first is the running turn's.
    queue: VecDeque<u64>,
    next_number: u64,
    turn: Option<Turn>,
    /// Ends the running turn, the queue and every open question. It is replaced when it fires.
    cancel: CancellationToken,
    /// The runtime that last opened this thread, and the editor whose turn that was.
    runtime: Weak<Runtime>,
    driver: Weak<Seat>,
    open_tools: Vec<String>,
    always: HashMap<String, Always>,
    told_how_to_allow_more: bool,
}

/// For `omp-acp status`.
#[derive(serde::Serialize)]
pub struct Report {
    pub id: String,
    cwd: String,
    mode: &'static str,
    model: Option<String>,
    state: &'static str,
    connections: Vec<ClientId>,
}

impl Thread {
    fn new(id: String, threads: Arc<Threads>, place: Place, file: Option<PathBuf>, settings: Settings) -> Self {
        let state = State {
            place,
            file,
            settings,
            title: None,
            unsaved_title: None,
            usage: None,
            members: Vec::new(),
            queue: VecDeque::new(),
            next_number: 0,
            turn: None,
            cancel: threads.closing.child_token(),
            runtime: Weak::new(),
            driver: Weak::new(),
            open_tools: Vec::new(),
            always: HashMap::new(),
            told_how_to_allow_more: false,
        };
        Self { id, threads, state: Mutex::new(state), changed: Notify::new() }
    }

    pub fn place(&self) -> Place {
        self.state.locked().place.clone()
    }

    /// Ends the running turn and empties the queue.
    pub fn cancel(&self) {
        std::mem::replace(&mut self.state.locked().cancel, self.threads.closing.child_token()).cancel();
    }

    fn spec(&self, client: &Client) -> Spec {
        let state = self.state.locked();
        Spec {
            place: state.place.clone(),
            confined: state.settings.mode.is_confined(),
            environment: client.environment.clone(),
            questions: client.questions,
            services: if self.threads.pool.agent.binds_services() { client.services } else { Services::default() },
        }
    }

    /// The runtime that has this thread open now.
    fn runtime(&self) -> Option<Arc<Runtime>> {
        let runtime = self.state.locked().runtime.upgrade();
        runtime.filter(|runtime| runtime.is_heard_by(self))
    }

    /// Lets go of the runtime. Work that it still has for this thread ends with it.
    fn leave_runtime(&self) {
        if let Some(runtime) = self.runtime() {
            runtime.listen(None);
            if runtime.has_background() {
                self.threads.pool.discard(&runtime);
            }
        }
    }

    /// Waits until `check` finds what it is looking for.
    async fn until<T>(&self, mut check: impl FnMut(&mut State) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = check(&mut self.state.locked()) {
                return found;
            }
            changed.await;
        }
    }

    fn report(&self) -> Report {
        let state = self.state.locked();
        Report {
            id: self.id.clone(),
            cwd: state.place.cwd.display().to_string(),
            mode: state.settings.mode.id(),
            model: state.settings.choice().model,
            state: if state.turn.is_some() { "running" } else { "idle" },
            connections: state.members.iter().map(|member| member.seat.client.id).collect(),
        }
    }
}

impl State {
    fn number(&mut self) -> u64 {
        self.next_number += 1;
        self.next_number
    }

    /// Shows an event to every follower. A tool call is announced once, and ends once.
    fn show(&mut self, event: Event) {
        match &event {
            Event::ToolStarted(call) if self.open_tools.contains(&call.id) => return,
            Event::ToolStarted(call) => self.open_tools.push(call.id.clone()),
            Event::ToolProgress { id, .. } if !self.open_tools.contains(id) => return,
            Event::ToolEnded(result) if !self.open_tools.contains(&result.id) => return,
            Event::ToolEnded(result) => self.open_tools.retain(|id| *id != result.id),
            Event::Title(title) if self.title.as_ref() == Some(title) => return,
            Event::Title(title) => self.title = Some(title.clone()),
            Event::Usage(usage) => self.usage = Some(*usage),
            _ => {}
        }
        self.show_others(event, None);
    }

    fn show_others(&mut self, event: Event, except: Option<&Arc<Seat>>) {
        for member in
            self.members.iter_mut().filter(|member| except.is_none_or(|seat| !Arc::ptr_eq(seat, &member.seat)))
        {
            member.show(&event);
        }
        // A late joiner gets the options and the commands as they are by then.
        if let Some(turn) = self.turn.as_mut().filter(|_| !matches!(event, Event::Options(_) | Event::Commands(_))) {
            turn.log.push(event);
        }
    }
}
