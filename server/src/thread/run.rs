//! Running a turn on a runtime, from its place in the queue to its last event.

use std::sync::Arc;
use std::time::Duration;

use omp_acp_policy::authority::Authority;
use omp_acp_policy::limits;
use omp_acp_policy::refusal::Refusal;
use tokio_util::sync::CancellationToken;

use super::attachment::Seat;
use super::turn::{Phase, Turn};
use super::{Attachment, Fault, Outcome, State, Thread};
use crate::agent::{Activity, Content, Event, Opening, Prompt, RuntimeError, Services, Snapshot, ToolResult};
use crate::pool::{Lease, Runtime};
use crate::util::Locked;

/// How often a running turn checks that its runtime is still at work.
const WATCH: Duration = Duration::from_secs(1);
/// How often a runtime that is about to be idle is looked at.
const SETTLE: Duration = Duration::from_millis(5);

/// A place in the thread's queue.
struct Ticket {
    thread: Arc<Thread>,
    number: u64,
    cancel: CancellationToken,
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.thread.state.locked().queue.retain(|number| *number != self.number);
        self.thread.changed.notify_waiters();
    }
}

impl State {
    fn begin_turn(&mut self) -> &mut Turn {
        let before = self.file.as_deref().and_then(|file| Snapshot::take(file).ok());
        self.turn.insert(Turn::new(before))
    }
}

impl Attachment {
    /// Takes its place in the queue now. The token cancels this prompt alone.
    pub fn prompt(&self, prompt: Prompt) -> (CancellationToken, impl Future<Output = Result<Outcome, Fault>> + use<>) {
        let mut state = self.thread.state.locked();
        let ticket = Ticket { thread: self.thread.clone(), number: state.number(), cancel: state.cancel.child_token() };
        state.queue.push_back(ticket.number);
        let seat = self.seat.clone();
        (ticket.cancel.clone(), async move { ticket.thread.run(&ticket, &seat, prompt).await })
    }
}

impl Thread {
    async fn run(self: &Arc<Self>, ticket: &Ticket, seat: &Arc<Seat>, prompt: Prompt) -> Result<Outcome, Fault> {
        let first = self.until(|state| (state.queue.front() == Some(&ticket.number)).then_some(()));
        let is_cancelled = ticket.cancel.run_until_cancelled(first).await.is_none() || ticket.cancel.is_cancelled();
        let options = self.options();
        if is_cancelled {
            return Ok(Turn::new(None).outcome(true, options.mode, options.choice.model)?);
        }
        if !seat.client.caller.may_have(options.mode) {
            return Err(Fault::about(options.mode.id())(Refusal::OwnerOnly));
        }
        {
            let mut state = self.state.locked();
            state.driver = Arc::downgrade(seat);
            let turn = state.begin_turn();
            if options.mode.is_confined() && !seat.mcp_servers.is_empty() && turn.before.is_none() {
                turn.refuse(Refusal::McpServers, "Start MCP servers".to_owned());
            }
            prompt.0.iter().for_each(|content| state.show_others(Event::User(content.clone()), Some(seat)));
        }

        let mut lease = None;
        let worked = async {
            let Some(runtime) =
                ticket.cancel.run_until_cancelled(self.take_runtime(seat, &mut lease)).await.transpose()?
            else {
                return Ok(None);
            };
            // Opening is not left half done, or the next turn would open the thread beside it.
            let overdue = async {
                ticket.cancel.cancelled().await;
                tokio::time::sleep(limits::CANCEL_GRACE).await;
            };
            tokio::select! {
                opened = self.open(&runtime, seat) => opened?,
                () = overdue => return Ok(self.abandon(&runtime).await),
            }
            let ran = async {
                runtime.driver().await?.prompt(&prompt).await?;
                Ok::<_, Fault>(self.settle(&runtime).await?)
            };
            match ticket.cancel.run_until_cancelled(ran).await {
                Some(activity) => activity.map(Some),
                None => Ok::<_, Fault>(self.interrupt(&runtime).await),
            }
        };
        let worked = worked.await;
        self.name_after(&prompt);
        let advice = options.mode.is_confined().then(|| seat.client.caller.how_to_allow_more());
        self.end_turn(worked, ticket, options.mode, advice)
    }

    /// Leaves the lease with the caller, which keeps it until the turn has ended.
    async fn take_runtime(self: &Arc<Self>, seat: &Seat, lease: &mut Option<Lease>) -> Result<Arc<Runtime>, Fault> {
        let (spec, last) = (self.spec(&seat.client), self.runtime());
        let mcp_servers = if spec.confined { &[][..] } else { &seat.mcp_servers };
        let runtime = lease
            .insert(self.threads.pool.lease(seat.client.id, spec, mcp_servers, last.as_ref()).await?)
            .runtime
            .clone();
        if last.is_some_and(|last| !Arc::ptr_eq(&last, &runtime)) {
            self.leave_runtime();
        }
        let catalog = runtime.driver().await?.catalog();
        runtime.listen(Some(self.clone()));
        let mut state = self.state.locked();
        state.runtime = Arc::downgrade(&runtime);
        state.change_settings(|settings| settings.catalog = catalog);
        Ok(runtime)
    }

    async fn open(&self, runtime: &Arc<Runtime>, seat: &Seat) -> Result<(), Fault> {
        let (opening, chosen) = {
            let mut state = self.state.locked();
            let (choice, chosen) = (state.settings.choice(), state.settings.chosen.clone());
            let opening = Opening {
                thread: self.id.clone(),
                file: state.file.clone(),
                // Where nothing has changed here the file decides, since it may have gone on elsewhere.
                choice: if choice == state.settings.stored { Default::default() } else { choice },
                title: state.unsaved_title.take(),
                services: match runtime.spec.confined {
                    true => Services { read_text_file: seat.client.services.read_text_file, ..Services::default() },
                    false => seat.client.services,
                },
                mcp_servers: if runtime.spec.confined { Vec::new() } else { seat.mcp_servers.clone() },
            };
            (opening, chosen)
        };
        if let Some(file) = &opening.file {
            // The agent would start an empty thread in its place.
            Snapshot::take(file)?;
        }
        let file = runtime.driver().await?.open(&opening).await?;
        let needs_record = opening.file.is_none() || chosen != Default::default();
        {
            let mut state = self.state.locked();
            state.file = Some(file);
            state.settings.stored = opening.choice.or(&state.settings.stored);
            if state.settings.chosen == chosen {
                state.settings.chosen = Default::default();
            }
        }
        if needs_record { self.save_record() } else { Ok(()) }
    }

    /// Waits until the turn is over and its last events are out.
    async fn settle(&self, runtime: &Runtime) -> Result<Activity, RuntimeError> {
        loop {
            let ended = self.until(|state| state.turn.as_ref().filter(|turn| turn.phase() == Phase::Ended).map(drop));
            let had_ended = tokio::select! {
                () = ended => true,
                () = tokio::time::sleep(WATCH) => false,
                cause = runtime.exited() => return Err(cause),
            };
            let phase = || self.state.locked().turn.as_ref().map(Turn::phase);
            let before = phase();
            if before == Some(Phase::Sent) {
                continue;
            }
            let activity = runtime.activity().await?;
            // A look that was taken while the turn moved on says nothing.
            if phase() == before && self.state.locked().turn.as_mut().is_none_or(|turn| turn.is_over(&activity)) {
                return Ok(activity);
            }
            if had_ended {
                tokio::time::sleep(SETTLE).await;
            }
        }
    }

    /// Asks again until the runtime is idle, since a prompt that is still being prepared misses an abort.
    async fn interrupt(&self, runtime: &Arc<Runtime>) -> Option<Activity> {
        let stopped = async {
            loop {
                runtime.driver().await?.abort().await?;
                match runtime.activity().await? {
                    activity if !activity.busy => return Ok::<_, RuntimeError>(activity),
                    _ => tokio::time::sleep(SETTLE).await,
                }
            }
        };
        match tokio::time::timeout(limits::CANCEL_GRACE, stopped).await {
            Ok(Ok(activity)) => Some(activity),
            _ => self.abandon(runtime).await,
        }
    }

    /// Kills a runtime that does not answer. There is no last look at it.
    async fn abandon(&self, runtime: &Arc<Runtime>) -> Option<Activity> {
        runtime.listen(None);
        self.threads.pool.discard(runtime);
        runtime.exited().await;
        None
    }

    /// Until it has a title, a thread goes by its first prompt, here as in the list.
    fn name_after(&self, prompt: &Prompt) {
        let mut state = self.state.locked();
        let text =
            prompt.0.iter().find_map(|content| if let Content::Text(text) = content { Some(text) } else { None });
        if let Some(text) = text.filter(|text| state.title.is_none() && omp_acp_policy::commands::name(text).is_none())
        {
            state.show(Event::Title(text[..text.floor_char_boundary(limits::TITLE_BYTES)].to_owned()));
        }
    }

    fn end_turn(
        &self,
        worked: Result<Option<Activity>, Fault>,
        ticket: &Ticket,
        mode: Authority,
        advice: Option<&str>,
    ) -> Result<Outcome, Fault> {
        let mut state = self.state.locked();
        let activity = worked.as_ref().ok().and_then(Option::as_ref);
        if !activity.is_some_and(|activity| activity.background) || ticket.cancel.is_cancelled() {
            for id in state.open_tools.clone() {
                state.show(Event::ToolEnded(Arc::new(ToolResult::failure(id, "Interrupted.".to_owned()))));
            }
        }
        if let Some(note) = state.turn.as_ref().and_then(Turn::not_done) {
            let advice = advice.filter(|_| !std::mem::replace(&mut state.told_how_to_allow_more, true));
            state.show(Event::Text(note + &advice.map(|advice| format!("\n{advice}\n")).unwrap_or_default()));
        }
        state.show(Event::Pause);
        if let Some(activity) = activity {
            state.change_settings(|settings| settings.stored = activity.choice.clone());
            activity
                .title
                .clone()
                .map(Event::Title)
                .into_iter()
                .chain(activity.usage.map(Event::Usage))
                .for_each(|event| state.show(event));
        }
        let model = activity.map_or_else(|| state.settings.choice(), |activity| activity.choice.clone()).model;
        let turn = state.turn.take().unwrap_or_else(|| Turn::new(None));
        worked?;
        Ok(turn.outcome(ticket.cancel.is_cancelled(), mode, model)?)
    }

    /// A turn that the runtime has started by itself. It goes ahead of any prompt that is waiting.
    pub(super) fn follow(self: &Arc<Self>, state: &mut State) {
        let Some(lease) = state.runtime.upgrade().and_then(|runtime| self.threads.pool.claim(&runtime)) else { return };
        state.begin_turn();
        let ticket = Ticket { thread: self.clone(), number: state.number(), cancel: state.cancel.child_token() };
        state.queue.push_front(ticket.number);
        let mode = state.settings.mode;
        self.threads.pool.host.tasks.spawn(async move {
            let thread = &ticket.thread;
            let worked = match ticket.cancel.run_until_cancelled(thread.settle(&lease.runtime)).await {
                Some(activity) => activity.map(Some).map_err(Fault::from),
                None => Ok(thread.interrupt(&lease.runtime).await),
            };
            if let Err(fault) = thread.end_turn(worked, &ticket, mode, None) {
                let mut state = thread.state.locked();
                state.show(Event::Text(format!("\n\n{fault}\n")));
                state.show(Event::Pause);
            }
            drop(lease);
        });
    }
}
