//! What an editor asks of a thread. Whatever is slow happens here, in the editor's own task.

use std::path::{Path, PathBuf};

use omp_acp_policy::refusal::Refusal;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::actor::Change;
use super::turn::{Job, Steering, Work};
use super::{Attached, Attachment, Client, Fault, Message, Outcome, Setting, Thread, View};
use crate::contract::{Event, Prompt};
use crate::disk::blocking;
use crate::pool::slots::State;

impl Thread {
    /// Finds out what the thread can be offered, starting a runtime if none is ready.
    /// `model` is one that is about to be chosen. Returns the directories that the thread goes without.
    pub async fn prepare(
        &self,
        client: &Client,
        more_directories: &[PathBuf],
        model: Option<&str>,
    ) -> Result<Vec<PathBuf>, Fault> {
        let (view, pool) = (self.view().await?, &self.threads.pool);
        let spec = self
            .threads
            .spec(
                client,
                view.cwd,
                &view.settings.directories(more_directories),
                view.settings.mode,
            )
            .await?;
        let left_out = more_directories
            .iter()
            .filter(|directory| !spec.place.more.contains(directory))
            .cloned()
            .collect();
        if pool.runtimes(|slot| slot.serves(&self.id)).is_empty() || view.settings.needs_catalog(model) {
            let spec = self.threads.before_any_answer(&self.id, spec).await?;
            self.send(Message::Catalog(
                pool.catalog(client.id, spec, model.or(view.settings.own_model()))
                    .await?,
            ));
        }
        Ok(left_out)
    }

    /// An editor may find the thread where it works, where it was opened before it moved, or where its project is now.
    pub async fn expect_in(&self, client: &Client, cwd: &Path) -> Result<(), Fault> {
        let View {
            cwd: own,
            file,
            is_running,
            ..
        } = self.view().await?;
        if own == cwd {
            return Ok(());
        }
        let (threads, looked_at) = (&self.threads, own.clone());
        if is_running || blocking(move |disk| disk.exists(&looked_at)).await {
            let was_opened_here = threads
                .record(&self.id)
                .await
                .is_some_and(|record| Path::new(&record.cwd) == cwd);
            return was_opened_here
                .then_some(())
                .ok_or(Refusal::OtherDirectory)
                .map_err(Fault::about(own));
        }
        threads
            .spec(client, cwd.to_owned(), &[], self.view().await?.settings.mode)
            .await?;
        let new = cwd.to_owned();
        threads
            .history(client, move |history| {
                file.map_or(Ok(()), |file| history.relocate(&file, &new))
            })
            .await?;
        self.ask(|reply| Message::Change(Change::Reopen(cwd.to_owned()), reply))
            .await?
    }

    pub(super) async fn rename(&self, client: &Client, title: String) -> Result<(), Fault> {
        let working = self
            .threads
            .pool
            .runtimes(|slot| slot.serves(&self.id) && matches!(slot.state, State::Leased(_)))
            .pop();
        match (self.view().await?.file, working) {
            (None, _) => {}
            // A runtime in mid-turn would put its own idea of the title back.
            (Some(_), Some((_, runtime))) if runtime.driver().await?.rename(&title).await? => {}
            (Some(file), _) => {
                let title = title.clone();
                self.threads
                    .history(client, move |history| history.rename(&file, &title))
                    .await?;
            }
        }
        self.send(Message::Show(Event::Title(title)));
        self.view().await.map(drop)
    }
}

impl Attached {
    /// Takes its place in the queue now. `cancel` is for this prompt alone.
    pub fn prompt(
        &self,
        prompt: Prompt,
        cancel: CancellationToken,
    ) -> impl Future<Output = Result<Outcome, Fault>> + use<> {
        let ((reply, mut replied), thread) = (oneshot::channel(), self.thread.clone());
        let job = Job {
            attachment: self.attachment.clone(),
            work: Work::Prompt(prompt),
            cancel: cancel.clone(),
            reply: Some(reply),
        };
        thread.send(Message::Enqueue(job));
        async move {
            let outcome = match cancel.run_until_cancelled(&mut replied).await {
                Some(outcome) => outcome,
                None => {
                    thread.send(Message::Wake);
                    replied.await
                }
            };
            // Without its thread, the turn has nobody to answer to.
            outcome.inspect_err(|_| cancel.cancel()).unwrap_or(Err(Fault::Panicked))
        }
    }

    /// Whether the running turn has taken it.
    pub fn steer(&self, prompt: Prompt) -> impl Future<Output = bool> + use<> {
        let (taken, is_taken) = oneshot::channel();
        self.thread.send(Message::Steer(Steering {
            author: self.attachment.clone(),
            prompt,
            taken,
        }));
        async { is_taken.await.is_ok() }
    }

    pub async fn set(&self, setting: Setting, value: &str) -> Result<(), Fault> {
        let (
            thread,
            Attachment {
                client,
                editor,
                more_directories,
                ..
            },
        ) = (&self.thread, &*self.attachment);
        let view = thread.view().await?;
        let change = if setting == Setting::Mode {
            let mode = client.caller.choose_mode(value).map_err(Fault::about(value))?;
            let place = thread
                .threads
                .spec(client, view.cwd, more_directories, mode)
                .await?
                .place;
            more_directories
                .iter()
                .filter(|directory| !place.more.contains(directory))
                .for_each(|directory| editor.show(&Event::left_out(directory)));
            Change::Mode(mode)
        } else {
            let model = (setting == Setting::Model).then_some(value);
            if view.settings.needs_catalog(model) {
                thread.prepare(client, more_directories, model).await?;
            }
            let chosen = thread.view().await?.settings.choose(setting, value);
            Change::Choose(chosen.ok_or(Refusal::UnknownOption).map_err(Fault::about(value))?)
        };
        thread.ask(|reply| Message::Change(change, reply)).await?
    }

    /// The editor is done with the thread. If it was the last, so is everyone.
    pub async fn close(&self) -> Result<(), Fault> {
        let (thread, pool) = (&self.thread, &self.thread.threads.pool);
        self.detach();
        if thread.view().await?.clients.is_empty() {
            thread.cancel();
            thread.ask(Message::WhenIdle).await?;
        }
        if thread.view().await?.clients.is_empty() {
            pool.stop_where(|slot| slot.serves(&thread.id) && matches!(slot.state, State::Background(_)));
            for (_, runtime) in pool.runtimes(|slot| slot.serves(&thread.id) && matches!(slot.state, State::Idle(_))) {
                runtime.context.listen(None);
                if let Some(driver) = runtime.started() {
                    driver.let_go(&thread.id).await;
                }
            }
        }
        Ok(())
    }
}
