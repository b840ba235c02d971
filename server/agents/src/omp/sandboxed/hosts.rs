//! Puts a sandbox's connections to the thread.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use omp_acp_policy::hosts::{Destination, Host};
use omp_acp_policy::permission::Effect;
use omp_acp_policy::refusal::Refusal;
use omp_acp_sandbox::User;

use crate::contract::{Event, Signal, ToolKind};
use crate::pi_rpc::RpcRuntime;

/// OMP looks there for new models by itself. The gateway does that for it.
const CATALOG_HOST: &str = "catalog.stencil.so";

pub struct HostQuestions(Weak<RpcRuntime>);

impl HostQuestions {
    pub fn of(runtime: &Arc<RpcRuntime>) -> Arc<Self> {
        Arc::new(Self(Arc::downgrade(runtime)))
    }
}

#[async_trait]
impl User for HostQuestions {
    async fn may_reach(&self, destination: &Destination) -> Option<Result<(), Refusal>> {
        let runtime = self.0.upgrade()?;
        // Until the model has made a call, only OMP's own chores can want a host, and those are worth no question.
        let is_catalog = matches!(destination.host(), Host::Name(name) if name == CATALOG_HOST);
        if is_catalog || !runtime.has_made_call.load(Ordering::Relaxed) {
            return None;
        }
        let title = format!("Connect to {destination}");
        let effect = Effect::Host(destination.clone());
        let asked = runtime
            .context
            .approve_own("connect", ToolKind::Fetch, &title, Vec::new(), effect);
        Some(asked.await)
    }

    fn tell(&self, text: String) {
        if let Some(runtime) = self.0.upgrade() {
            runtime
                .context
                .signal(Signal::Show(Event::Text(format!("\n\n{text}\n\n"))));
        }
    }
}
