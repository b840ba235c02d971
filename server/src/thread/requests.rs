//! What an editor asks of a thread. Whatever is slow happens here, in the editor's own task.

use std::path::{Path, PathBuf};

use omp_acp_agents::contract::{BackgroundJob, Content, Event, Prompt, SteeringQueue};
use omp_acp_base::disk::blocking;
use omp_acp_checkpoint::Mark;
use omp_acp_policy::limits;
use omp_acp_policy::refusal::Refusal;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::notifier::Notice;
use super::queue::{QueuedTurn, Work};
use super::turn::Steering;
use super::{
    Attached, Attachment, Change, Client, Closing, ConfigOption, Fault, Message, Outcome, Stop, Thread, changes, jobs,
    placement, trust,
};
use crate::pool::Ending;
use crate::pool::slots::SlotState;

impl Thread {
    /// Finds out what the thread can be offered, starting a runtime if none is ready.
    /// `model` is one that is about to be chosen. Returns the directories that the thread goes without.
    pub async fn prepare(
        &self,
        client: &Client,
        more_directories: &[PathBuf],
        model: Option<&str>,
    ) -> Result<Vec<PathBuf>, Fault> {
        let pool = &self.threads.pool;
        let view = self.view().await?;
        let settings = &view.settings;
        let more = settings.directories(more_directories);
        let spec = placement::spec(&self.threads, client, &view.cwd, &more, settings.mode.in_force()).await?;
        let left_out = placement::left_out(more_directories, &spec);
        if pool.serving(&self.id).is_empty() || settings.needs_catalog(model) {
            let spec = trust::before_any_answer(&self.threads, &self.id, spec, settings.mode.in_force()).await?;
            let spec = self.threads.with_own_copy(&self.id, spec).await?;
            let catalog = pool.catalog(client.id, spec, model.or(settings.own_model())).await?;
            self.send(Message::Catalog(catalog));
        }
        Ok(left_out)
    }

    /// An editor may find the thread where it works, where it was opened before it moved, or where its project is now.
    pub async fn expect_in(&self, client: &Client, cwd: &Path) -> Result<(), Fault> {
        let view = self.view().await?;
        if view.cwd == cwd {
            return Ok(());
        }
        let own = view.cwd.clone();
        if view.is_running() || blocking(move |disk| disk.exists(&own)).await {
            let record = self.threads.record(&self.id).await;
            if record.is_some_and(|record| Path::new(&record.cwd) == cwd) {
                return Ok(());
            }
            return Err(Fault::about(view.cwd)(Refusal::OtherDirectory));
        }

        // Its own directory is gone, so the project has been renamed.
        placement::spec(&self.threads, client, cwd, &[], view.settings.mode.in_force()).await?;
        if let Some(file) = view.file {
            let new = cwd.to_owned();
            let relocated = self
                .threads
                .history(client, move |history, _| history.relocate(&file, &new));
            relocated.await?;
        }
        let renamed = Mark::Renamed {
            from: view.cwd,
            to: cwd.to_owned(),
        };
        self.with_ledger(move |ledger, disk| ledger.mark(&renamed, disk))
            .await
            .map_err(Fault::Store)?;
        self.change(Change::Reopen(cwd.to_owned())).await
    }

    pub(super) async fn set_mode(&self, attachment: &Attachment, id: &str) -> Result<(), Fault> {
        let mode = attachment.client.caller.choose_mode(id).map_err(Fault::about(id))?;
        let client = &attachment.client;
        let view = self.view().await?;
        let added = view.settings.directories(&attachment.more_directories);
        let in_force = view.settings.mode.changed_to(mode).in_force();
        let spec = placement::spec(&self.threads, client, &view.cwd, &added, in_force).await?;
        for directory in &placement::left_out(&attachment.more_directories, &spec) {
            attachment.editor.show(&Event::left_out(directory));
        }
        self.change(Change::Mode(mode)).await
    }

    pub(super) async fn rename(&self, client: &Client, title: String) -> Result<(), Fault> {
        if let Some(file) = self.view().await?.file
            && !self.rename_in_runtime(&title).await?
        {
            let title = title.clone();
            let renamed = self
                .threads
                .history(client, move |history, _| history.rename(&file, &title));
            renamed.await?;
        }
        self.show(Event::Title(title));
        // The editors have been told when this returns.
        self.view().await?;
        Ok(())
    }

    /// A runtime in mid-turn would put its own idea of the title back. False if there is none, or it cannot rename.
    async fn rename_in_runtime(&self, title: &str) -> Result<bool, Fault> {
        let pool = &self.threads.pool;
        let mut working = pool.runtimes(|slot| slot.serves(&self.id) && matches!(slot.state, SlotState::Leased(_)));
        let Some((_, runtime)) = working.pop() else {
            return Ok(false);
        };
        Ok(runtime.driver().await?.rename(title).await?)
    }

    /// As its runtimes last reported them.
    pub fn jobs(&self) -> Vec<BackgroundJob> {
        let runtimes = self.threads.pool.serving(&self.id);
        runtimes.iter().flat_map(|runtime| runtime.jobs()).collect()
    }

    /// Its loop or its goal, in words.
    pub fn pursuit(&self) -> Option<String> {
        let runtimes = self.threads.pool.serving(&self.id);
        runtimes.iter().find_map(|runtime| runtime.context.pursuit())
    }

    pub async fn stop_subagent(&self, name: &str) -> Result<(), Fault> {
        for runtime in self.threads.pool.serving(&self.id) {
            runtime.driver().await?.stop_subagent(name).await?;
        }
        Ok(())
    }

    /// Ends a loop or a goal that waits between turns. Returns whether there was one.
    async fn end_pursuit(&self) -> Result<bool, Fault> {
        let mut pursuing = self.threads.pool.serving(&self.id);
        pursuing.retain(|runtime| runtime.context.pursuit().is_some());
        for runtime in &pursuing {
            runtime.driver().await?.abort().await?;
        }
        Ok(!pursuing.is_empty())
    }

    /// Ends the running turn and the queued ones, or else the jobs and their questions. Returns whether there was anything to end.
    pub async fn interrupt(&self) -> Result<bool, Fault> {
        let before = self.view().await?;
        self.cancel_and_wait().await?;
        if before.is_running() || before.has_queued_prompts {
            return Ok(true);
        }
        let had_pursuit = self.end_pursuit().await?;
        let stopped = jobs::stop(self, jobs::JobFilter::All).await?;
        Ok(had_pursuit || before.waiting.is_some() || !stopped.is_empty())
    }

    async fn is_attached(&self) -> Result<bool, Fault> {
        Ok(!self.view().await?.clients.is_empty())
    }

    /// Ends its jobs, and has its idle runtimes close its file, so that another program can go on with it.
    async fn leave_runtimes(&self) {
        let pool = &self.threads.pool;
        pool.end(&Ending::ThreadClosed(&self.id));
        for (_, runtime) in pool.runtimes(|slot| slot.serves(&self.id) && matches!(slot.state, SlotState::Idle(_))) {
            runtime.stop_serving();
            let Some(driver) = runtime.started() else { continue };
            let closed = tokio::time::timeout(limits::CANCEL_GRACE, driver.let_go(&self.id)).await;
            if closed.is_err() {
                pool.end(&Ending::Unresponsive(runtime.id));
            }
        }
    }
}

impl Attached {
    /// Takes its place in the queue now. `cancel` is for this prompt alone.
    pub fn prompt(
        &self,
        prompt: Prompt,
        cancel: CancellationToken,
    ) -> impl Future<Output = Result<Outcome, Fault>> + use<> {
        let thread = self.thread.clone();
        let (reply, mut replied) = oneshot::channel();
        let start = changes::start_of(prompt.typed());
        thread.send(Message::Enqueue(QueuedTurn {
            attachment: self.attachment.clone(),
            work: Work::Prompt(prompt),
            cancel: cancel.clone(),
            reply: Some(reply),
        }));
        async move {
            let outcome = if let Some(outcome) = cancel.run_until_cancelled(&mut replied).await {
                outcome
            } else {
                thread.send(Message::Wake);
                replied.await
            };
            let Ok(outcome) = outcome else {
                // Without its thread, the turn has nobody to answer to.
                cancel.cancel();
                return Err(Fault::Panicked);
            };
            if outcome
                .as_ref()
                .is_ok_and(|outcome| outcome.stop == Stop::Cancelled && !outcome.has_begun)
            {
                changes::note_unbegun(&thread, &start).await;
            }
            outcome
        }
    }

    /// Whether the running turn has taken it.
    pub fn steer(&self, prompt: Prompt, queue: SteeringQueue) -> impl Future<Output = bool> + use<> {
        let (taken, is_taken) = oneshot::channel();
        self.thread.send(Message::Steer(Steering {
            author: self.attachment.clone(),
            prompt,
            queue,
            taken,
        }));
        async { is_taken.await.is_ok() }
    }

    pub async fn set(&self, option: ConfigOption, value: &str) -> Result<(), Fault> {
        match option {
            ConfigOption::Mode => self.thread.set_mode(&self.attachment, value).await,
            ConfigOption::Model | ConfigOption::Thinking => self.choose(option, value).await,
            ConfigOption::Preset => self.switch_preset(value).await,
            ConfigOption::MaxCost => self.cap_cost(value).await,
        }
    }

    /// The agent's own command does that, in a turn.
    async fn switch_preset(&self, name: &str) -> Result<(), Fault> {
        let view = self.thread.view().await?;
        let settings = &view.settings;
        let presets = &settings.catalog.presets;
        // An editor sends its last choice again whenever it opens a thread.
        if name.is_empty() || presets.active.as_deref() == Some(name) {
            return Ok(());
        }
        if settings.mode.only_reads() || !presets.names.iter().any(|known| known == name) {
            return Err(Fault::about(name)(Refusal::UnknownOption));
        }
        // It would wait for that turn, and the editor's later requests for it.
        if view.is_running() || view.has_queued_prompts {
            return Err(Fault::about(name)(Refusal::TurnRunning));
        }
        let command = Prompt(vec![Content::Text(format!("/modelpreset switch {name}"))]);
        self.prompt(command, self.thread.threads.closing.child_token()).await?;
        Ok(())
    }

    async fn cap_cost(&self, dollars: &str) -> Result<(), Fault> {
        if !self.attachment.client.caller.is_owner() {
            return Err(Fault::about("a cap on cost")(Refusal::OwnerOnly));
        }
        if !self.thread.threads.pool.agent.abilities().caps_cost {
            return Err(Fault::about("a cap on this agent's cost")(Refusal::NotSupported));
        }
        let cap = omp_acp_policy::cost::parse(dollars).map_err(|_| Fault::about(dollars)(Refusal::UnknownOption))?;
        self.thread.change(Change::MaxCost(cap)).await
    }

    async fn choose(&self, option: ConfigOption, value: &str) -> Result<(), Fault> {
        let thread = &self.thread;
        let attachment = &self.attachment;
        let model = if option == ConfigOption::Model {
            Some(value)
        } else {
            None
        };
        if thread.view().await?.settings.needs_catalog(model) {
            thread
                .prepare(&attachment.client, &attachment.more_directories, model)
                .await?;
        }
        let Some(choice) = thread.view().await?.settings.choose(option, value) else {
            return Err(Fault::about(value)(Refusal::UnknownOption));
        };
        thread.change(Change::Choose(choice)).await
    }

    /// The editor is done with the thread. If it was the last, so is everyone, unless it leaves work to go on.
    pub async fn close(&self, closing: Closing) -> Result<(), Fault> {
        let thread = &self.thread;
        self.detach();
        let view = thread.view().await?;
        if !view.clients.is_empty() {
            return Ok(());
        }
        let is_at_work = view.is_running() || view.has_queued_prompts || thread.threads.pool.has_background(&thread.id);
        if is_at_work && closing == Closing::LeavesWork {
            thread.threads.notify(&thread.id, &view, Notice::GoesOn);
            return Ok(());
        }
        thread.cancel_and_wait().await?;
        // Another editor may have come while the turn was ending.
        if !thread.is_attached().await? {
            thread.leave_runtimes().await;
        }
        Ok(())
    }
}
