//! One runtime, from the moment it is asked for until its processes are gone.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use omp_acp_policy::limits;
use tokio::sync::SetOnce;

use super::RuntimeId;
use crate::contract::{Activity, Agent, BackgroundJob, Driver, RuntimeContext, RuntimeError};
use crate::disk::Stamp;
use crate::startup::Startup;
use crate::util::Locked;

pub struct Runtime {
    pub id: RuntimeId,
    pub startup: Arc<Startup>,
    pub context: Arc<RuntimeContext>,
    driver: SetOnce<Arc<dyn Driver>>,
    /// The thread's file as this runtime left it.
    pub left_file: Mutex<Option<(PathBuf, Stamp)>>,
    /// Whether it had work of its own when last asked.
    pub(super) has_background: AtomicBool,
    pub jobs: Mutex<Vec<BackgroundJob>>,
    /// It has been allowed a write or a command, so it may hold a shell, a kernel or a server.
    pub has_acted: AtomicBool,
}

impl Runtime {
    pub(super) fn start(id: RuntimeId, agent: Arc<dyn Agent>, startup: Arc<Startup>) -> Arc<Self> {
        let context = Arc::new(RuntimeContext::new(agent.host().clone(), startup.clone()));
        Self::starting(id, startup, context.clone(), async move { agent.start(context).await })
    }

    /// The same process as a new runtime in another place.
    pub(super) fn moved(self: Arc<Self>, id: RuntimeId, startup: Arc<Startup>) -> Arc<Self> {
        Self::starting(id, startup.clone(), self.context.clone(), async move {
            let driver = self.driver().await?;
            driver.enter(&startup).await.map(|()| driver)
        })
    }

    fn starting(
        id: RuntimeId,
        startup: Arc<Startup>,
        context: Arc<RuntimeContext>,
        start: impl Future<Output = Result<Arc<dyn Driver>, RuntimeError>> + Send + 'static,
    ) -> Arc<Self> {
        let (driver, left_file, has_background, has_acted, jobs) = Default::default();
        let runtime = Arc::new(Self {
            id,
            startup,
            context: context.clone(),
            driver,
            left_file,
            has_background,
            has_acted,
            jobs,
        });
        let starting = runtime.clone();
        runtime.context.host.tasks.spawn(async move {
            let failed = |why: String| context.exit(RuntimeError::Start(why));
            match context
                .stop
                .run_until_cancelled(tokio::time::timeout(limits::RUNTIME_START, start))
                .await
            {
                Some(Ok(Ok(driver))) => drop(starting.driver.set(driver)),
                Some(Ok(Err(error))) => context.exit(error),
                Some(Err(_)) => failed(format!("it was not ready in {:?}", limits::RUNTIME_START)),
                None => failed("it was stopped".to_owned()),
            }
        });
        runtime
    }

    /// `None` while it is starting.
    pub fn started(&self) -> Option<&Arc<dyn Driver>> {
        self.driver.get()
    }

    /// Waits until it has started.
    pub async fn driver(&self) -> Result<Arc<dyn Driver>, RuntimeError> {
        tokio::select! {
            biased;
            cause = self.context.exited() => Err(cause),
            driver = self.driver.wait() => Ok(driver.clone()),
        }
    }

    pub async fn activity(&self) -> Result<Activity, RuntimeError> {
        let activity = self.driver().await?.activity().await?;
        self.has_background.store(activity.background, Ordering::Relaxed);
        self.jobs.locked().clone_from(&activity.jobs);
        Ok(activity)
    }
}
