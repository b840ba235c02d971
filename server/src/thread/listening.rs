//! A thread as its runtime sees it.

use std::sync::Arc;

use async_trait::async_trait;
use omp_acp_policy::refusal::Refusal;
use serde_json::Value;

use super::Thread;
use crate::agent::{Answer, EditorService, Listener, Proposal, Question, Services, Signal};
use crate::util::Locked;

#[async_trait]
impl Listener for Thread {
    fn signal(self: Arc<Self>, signal: Signal) {
        let mut state = self.state.locked();
        if matches!(signal, Signal::Started) && state.turn.is_none() {
            self.follow(&mut state);
        }
        match (signal, &mut state.turn) {
            (Signal::Show(event), _) => return state.show(event),
            (Signal::CatalogChanged(catalog), _) => state.change_settings(|settings| settings.catalog = catalog),
            (Signal::Started, Some(turn)) => turn.started(),
            (Signal::Answered(finish, tokens), Some(turn)) => turn.answered(finish, tokens),
            (Signal::Ended, Some(turn)) => turn.ended(),
            (Signal::Refused(refusal, action), Some(turn)) => turn.refuse(refusal, action),
            (_, None) => {}
        }
        self.changed.notify_waiters();
    }

    async fn approve(&self, proposal: Proposal) -> Result<Services, Refusal> {
        self.consent(proposal).await
    }

    async fn ask(&self, question: Question) -> Option<Answer> {
        let cancel = self.state.locked().cancel.clone();
        cancel.run_until_cancelled(self.put(&question)).await?.ok()
    }

    async fn use_editor(&self, service: EditorService, params: Value) -> Option<Result<Value, String>> {
        let seat = self.state.locked().driver()?;
        seat.left.run_until_cancelled(seat.follower.serve(service, params)).await?
    }
}
