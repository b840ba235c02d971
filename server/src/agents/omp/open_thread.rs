//! Which thread a runtime has open, and how it lets go of that for another runtime.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use serde_json::json;
use tokio::sync::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::hold::Hold;
use super::replies;
use crate::agents::pi_rpc::Link;
use crate::contract::{Event, Feature, RuntimeError, Signal};
use crate::disk::blocking;
use crate::store::create_private;

/// A runtime that takes longer to let go is stopped.
const LET_GO: Duration = Duration::from_secs(3);

pub struct OpenThread {
    link: Arc<Link>,
    /// A throwaway history. OMP always has one open, and `new_session` would end its jobs.
    parking: PathBuf,
    held: Mutex<Option<Held>>,
}

struct Held {
    thread: String,
    file: PathBuf,
    /// Dropping it releases the [`Hold`].
    _releases: DropGuard,
}

#[derive(serde::Deserialize)]
struct Switched {
    /// By an extension, for example.
    cancelled: bool,
}

impl OpenThread {
    pub fn new(link: Arc<Link>, parking: PathBuf) -> Arc<Self> {
        Arc::new(Self {
            link,
            parking,
            held: Mutex::default(),
        })
    }

    pub async fn is(&self, thread: &str) -> bool {
        let held = self.held.lock().await;
        held.as_ref().is_some_and(|held| held.thread == thread)
    }

    pub async fn id(&self) -> Option<String> {
        Some(self.held.lock().await.as_ref()?.thread.clone())
    }

    /// The right to open a thread, once any other runtime has let go of it. `None` if this one has it already.
    pub async fn acquire(&self, thread: &str) -> Result<Option<Hold>, RuntimeError> {
        if self.is(thread).await {
            return Ok(None);
        }
        Ok(Some(Hold::take(&self.link.context.host.store, thread).await?))
    }

    /// Opens the thread as it is stored now. Later releases need `model` if the thread's own is gone.
    pub async fn switch(
        self: &Arc<Self>,
        thread: &str,
        file: &Path,
        model: Option<&str>,
        hold: Option<Hold>,
    ) -> Result<(), RuntimeError> {
        let mut current = self.held.lock().await;
        // If the switch fails, this is dropped and the hold is released.
        let next = hold.map(|hold| self.keep(thread, file, hold));
        let switched = self.switch_session(file, model).await;
        if matches!(switched, Err(RuntimeError::Failed(_))) && current.is_some() {
            // OMP may never leave a history that it could not save. The turn goes on with another runtime.
            let standing = replies::standing(&self.link).await?;
            self.retire(standing.background).await;
            *current = None;
        }
        if switched?.cancelled {
            return Err(RuntimeError::Failed(format!(
                "OMP, or one of your extensions, did not open {}",
                file.display()
            )));
        }
        if next.is_some() {
            *current = next;
        }
        Ok(())
    }

    /// Whether OMP has left our thread for the history `session`. If so, the thread is released.
    pub fn has_strayed_to(&self, session: &str) -> bool {
        // While the lock is taken, it is we who are making OMP switch.
        let Ok(mut held) = self.held.try_lock() else {
            return false;
        };
        let has_strayed = held.as_ref().is_some_and(|held| held.thread != session);
        if has_strayed {
            *held = None;
        }
        has_strayed
    }

    /// Closes the thread's history. Jobs go on, and the thread is opened again for their reports.
    pub async fn let_go(&self, thread: &str) {
        let mut held = self.held.lock().await;
        let Some(Held { file, .. }) = held.as_ref().filter(|held| held.thread == thread) else {
            return;
        };
        let context = &self.link.context;
        let mut may_have_jobs = !context.spec().profile.is_gated;
        let parking = async {
            may_have_jobs = replies::standing(&self.link).await?.background;
            if may_have_jobs && context.has_lost(Feature::JobHandOver) {
                return Ok(false);
            }
            if may_have_jobs {
                self.share_outputs(file).await?;
            }
            let switched = self.switch_session(&self.parking, None).await?;
            Ok::<_, RuntimeError>(!switched.cancelled)
        };
        let is_parked = matches!(tokio::time::timeout(LET_GO, parking).await, Ok(Ok(true)));
        if !is_parked {
            self.retire(may_have_jobs).await;
        }
        *held = None;
    }

    /// Ends the runtime, which is the only way to close a history that OMP does not leave.
    async fn retire(&self, may_have_jobs: bool) {
        let context = &self.link.context;
        if may_have_jobs {
            context.signal(Signal::Show(Event::warning(
                "This thread's background jobs were stopped.",
            )));
        }
        context.retire().await;
    }

    /// OMP keeps a job's long output in a folder beside the open history, and the job's report looks for it beside
    /// the thread's. So the throwaway history's folder becomes a link to the thread's.
    #[expect(clippy::disallowed_methods, reason = "it has a `Disk`")]
    async fn share_outputs(&self, file: &Path) -> io::Result<()> {
        let outputs = file.with_extension("");
        let link = self.parking.with_extension("");
        blocking(move |disk| {
            create_private(&outputs, disk)?;
            create_private(&link.with_file_name(""), disk)?;
            if fs::remove_file(&link).is_err() {
                let _ = fs::remove_dir_all(&link);
            }
            std::os::unix::fs::symlink(outputs, link)
        })
        .await
    }

    async fn switch_session(&self, file: &Path, model: Option<&str>) -> Result<Switched, RuntimeError> {
        let mut command = json!({"type": "switch_session", "sessionPath": file.to_string_lossy()});
        if let Some((provider, id)) = model.and_then(|model| model.split_once('/')) {
            command["provider"] = provider.into();
            command["modelId"] = id.into();
        }
        match self.link.rpc.call(command.clone()).await {
            // After a failed write, OMP refuses to leave its history, even once the disk has room again.
            Err(refusal @ RuntimeError::Failed(_)) => {
                if self.link.guard.run(json!({"type": "recoverHistory"})).await.is_err() {
                    return Err(refusal);
                }
                self.link.rpc.call(command).await
            }
            answer => answer,
        }
    }

    /// Keeps the hold until another runtime wants it, this one has moved on, or its process is gone.
    fn keep(self: &Arc<Self>, thread: &str, file: &Path, mut hold: Hold) -> Held {
        let released = CancellationToken::new();
        let kept = Held {
            thread: thread.to_owned(),
            file: file.to_owned(),
            _releases: released.clone().drop_guard(),
        };
        let this = self.clone();
        let thread = thread.to_owned();
        self.link.context.host.tasks.spawn(async move {
            tokio::select! {
                () = hold.wanted() => this.let_go(&thread).await,
                () = released.cancelled() => {}
                _ = this.link.context.exited() => {}
            }
            hold.release().await;
        });
        kept
    }
}
