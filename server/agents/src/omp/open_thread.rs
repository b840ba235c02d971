//! Which thread a runtime has open.
//!
//! OMP's leases are kept by its daemon, and each runtime has one of its own. So no OMP goes on in a copy of a thread
//! because of an idle runtime of ours, and we ask the user's daemon whether their terminal has it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use omp_acp_base::util::Locked;
use serde_json::json;

use super::replies;
use crate::contract::RuntimeError;
use crate::pi_rpc::RpcRuntime;

pub struct OpenThread {
    runtime: Arc<RpcRuntime>,
    /// A throwaway history, since OMP always has one open.
    blank_history: PathBuf,
    open: Mutex<Option<Open>>,
}

#[derive(Clone)]
pub struct Open {
    pub thread: String,
    pub file: PathBuf,
}

#[derive(serde::Deserialize)]
struct Switched {
    /// By an extension, for example.
    cancelled: bool,
}

impl OpenThread {
    pub fn new(runtime: Arc<RpcRuntime>, blank_history: PathBuf) -> Self {
        Self {
            runtime,
            blank_history,
            open: Mutex::default(),
        }
    }

    pub fn get(&self) -> Option<Open> {
        self.open.locked().clone()
    }

    pub fn is(&self, thread: &str) -> bool {
        self.get().is_some_and(|open| open.thread == thread)
    }

    /// Opens the thread as it is stored now. Its jobs go on if it was open already. OMP needs `model` if the thread's own is gone.
    /// `opened` is `file`, or its copy in a sandbox.
    pub async fn switch(
        &self,
        thread: &str,
        file: &Path,
        opened: &Path,
        model: Option<&str>,
    ) -> Result<(), RuntimeError> {
        let had_thread = self.open.locked().take().is_some();
        if had_thread {
            self.runtime.guard.run(json!({"type": "mendHistory"})).await?;
        }
        let switched = self.switch_session(opened, model).await;
        if matches!(switched, Err(RuntimeError::Failed(_))) && had_thread {
            // OMP may never leave a history that it could not save. The turn goes on with another runtime.
            self.retire().await;
        }
        if switched?.cancelled {
            return Err(RuntimeError::Failed(format!(
                "OMP, or one of your extensions, did not open {}",
                file.display()
            )));
        }
        *self.open.locked() = Some(Open {
            thread: thread.to_owned(),
            file: file.to_owned(),
        });
        Ok(())
    }

    /// Whether OMP has left our thread for the history `session`. If so, the thread is no longer open.
    pub fn has_strayed_to(&self, session: &str) -> bool {
        self.open.locked().take_if(|open| open.thread != session).is_some()
    }

    /// Closes the thread's history, so that nothing more is written to it.
    pub async fn close(&self, thread: &str) {
        if self.open.locked().take_if(|open| open.thread == thread).is_none() {
            return;
        }
        let _ = self.runtime.guard.run(json!({"type": "mendHistory"})).await;
        let switched = self.switch_session(&self.blank_history, None).await;
        if !matches!(switched, Ok(Switched { cancelled: false })) {
            self.retire().await;
        }
    }

    /// Ends the runtime, which is the only way to close a history that OMP does not leave.
    async fn retire(&self) {
        let context = &self.runtime.context;
        let status = replies::status(&self.runtime).await;
        if status.is_ok_and(|status| !status.jobs.is_empty()) {
            context.warn("This thread's background jobs were stopped.");
        }
        context.retire().await;
    }

    async fn switch_session(&self, file: &Path, model: Option<&str>) -> Result<Switched, RuntimeError> {
        let mut command = json!({"type": "switch_session", "sessionPath": file.to_string_lossy()});
        if let Some((provider, id)) = model.and_then(|model| model.split_once('/')) {
            command["provider"] = provider.into();
            command["modelId"] = id.into();
        }
        match self.runtime.rpc.call(command.clone()).await {
            // After a failed write, OMP refuses to leave its history, even once the disk has room again.
            Err(refusal @ RuntimeError::Failed(_)) => {
                if self.runtime.guard.run(json!({"type": "recoverHistory"})).await.is_err() {
                    return Err(refusal);
                }
                self.runtime.rpc.call(command).await
            }
            answer => answer,
        }
    }
}
