//! One runtime, from the moment it is asked for until its processes are gone.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use omp_acp_policy::limits;
use tokio::sync::SetOnce;

use super::{Agent, Catalog, Host, RuntimeError, Spec};
use crate::agent::{Activity, Driver, Listener, RuntimeContext};
use crate::util::Locked;

pub struct Runtime {
    pub spec: Arc<Spec>,
    context: Arc<RuntimeContext>,
    driver: Arc<SetOnce<Arc<dyn Driver>>>,
    background: AtomicBool,
    has_acted: AtomicBool,
}

impl Runtime {
    pub fn launch(agent: Arc<dyn Agent>, host: Arc<Host>, spec: Arc<Spec>) -> Arc<Self> {
        let context = RuntimeContext::new(host);
        Self::starting(spec.clone(), context.clone(), async move { agent.start(spec, context).await })
    }

    /// The same process as a new runtime in another place, if it can go there.
    pub fn moved(&self, spec: Arc<Spec>) -> Option<Arc<Self>> {
        let driver = self.driver.get().filter(|driver| driver.can_enter(&spec.place))?.clone();
        Some(Self::starting(spec.clone(), self.context.clone(), async move {
            driver.enter(&spec.place).await.map(|()| driver)
        }))
    }

    fn starting(
        spec: Arc<Spec>,
        context: Arc<RuntimeContext>,
        start: impl Future<Output = Result<Arc<dyn Driver>, RuntimeError>> + Send + 'static,
    ) -> Arc<Self> {
        let driver = Arc::<SetOnce<_>>::default();
        let runtime = Self {
            spec,
            context: context.clone(),
            driver: driver.clone(),
            background: false.into(),
            has_acted: false.into(),
        };
        runtime.context.host.tasks.spawn(async move {
            match context.stop.run_until_cancelled(tokio::time::timeout(limits::RUNTIME_START, start)).await {
                Some(Ok(Ok(started))) => drop(driver.set(started)),
                Some(Ok(Err(error))) => context.exit(error),
                Some(Err(_)) => {
                    context.exit(RuntimeError::Start(format!("it was not ready in {:?}", limits::RUNTIME_START)))
                }
                None => context.exit(RuntimeError::Start("it was stopped".to_owned())),
            }
        });
        Arc::new(runtime)
    }

    /// It has been allowed a write or a command, so it may hold a shell, a kernel or a server.
    pub fn note_action(&self) {
        self.has_acted.store(true, Ordering::Relaxed);
    }

    pub fn has_acted(&self) -> bool {
        self.has_acted.load(Ordering::Relaxed)
    }

    pub fn catalog(&self) -> Option<Arc<Catalog>> {
        self.driver.get().map(|driver| driver.catalog())
    }

    /// Waits until it has started.
    pub async fn driver(&self) -> Result<Arc<dyn Driver>, RuntimeError> {
        tokio::select! {
            biased;
            cause = self.exited() => Err(cause),
            driver = self.driver.wait() => Ok(driver.clone()),
        }
    }

    pub async fn activity(&self) -> Result<Activity, RuntimeError> {
        let activity = self.driver().await?.activity().await?;
        self.background.store(activity.background, Ordering::Relaxed);
        Ok(activity)
    }

    /// Whether it still had work of its own when last asked. It then stays with its thread.
    pub fn has_background(&self) -> bool {
        self.background.load(Ordering::Relaxed)
    }

    pub fn listen(&self, listener: Option<Arc<dyn Listener>>) {
        let listener = listener.filter(|_| !self.context.exit.initialized());
        let previous = std::mem::replace(&mut *self.context.listener.locked(), listener);
        drop(previous);
    }

    pub fn is_heard_by<T: Listener>(&self, listener: &T) -> bool {
        self.context.listener.locked().as_ref().is_some_and(|current| std::ptr::addr_eq(Arc::as_ptr(current), listener))
    }

    pub fn has_started(&self) -> bool {
        self.driver.initialized()
    }

    pub fn is_alive(&self) -> bool {
        !self.context.stop.is_cancelled()
    }

    pub fn release(&self) -> Option<&str> {
        self.context.release.get().map(String::as_str)
    }

    pub fn keeper_pid(&self) -> Option<u32> {
        *self.context.keeper.locked()
    }

    pub fn stop(&self) {
        self.context.stop.cancel();
    }

    pub async fn exited(&self) -> RuntimeError {
        self.context.exited().await
    }
}
