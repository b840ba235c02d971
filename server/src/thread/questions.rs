//! The way from a question to whoever is attached.

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use omp_acp_agents::contract::{Answer, Question};
use omp_acp_policy::authority::Authority;
use omp_acp_policy::refusal::Refusal;
use tokio::time::Instant;

use super::notifier::Notice;
use super::{Attachment, Message, QuestionOutcome, Thread};

/// Asks a question that is not about a call. It is withdrawn when its turn is cancelled.
pub async fn ask(thread: &Thread, question: &Question) -> Result<Answer, Refusal> {
    let opened = thread.ask(|reply| Message::Question(question.subject(), reply)).await;
    let withdrawn = opened.or(Err(Refusal::Unattended))?;
    let _closes_question = withdrawn.clone().drop_guard();
    let answer = match withdrawn.run_until_cancelled(ask_editors(thread, question)).await {
        Some(answer) if !withdrawn.is_cancelled() => answer,
        _ => return Err(Refusal::Unattended),
    };
    // An editor that has no person to ask says so by itself.
    let is_seen = thread.live_editors.borrow().iter().any(|editor| editor.is_present());
    if !is_seen && question.waits_for_editor() && matches!(answer, Err(Refusal::Unattended)) {
        thread.send(Message::Unanswered(question.subject()));
    }
    answer
}

/// Asks every attached editor, and each that attaches meanwhile. The first answer wins.
pub async fn ask_editors(thread: &Thread, question: &Question) -> Result<Answer, Refusal> {
    let editor_wait = thread.threads.editor_wait;
    let mut live_editors = thread.live_editors.clone();
    let mut asked: Vec<Arc<Attachment>> = Vec::new();
    let mut replies = FuturesUnordered::new();
    let mut deadline = Instant::now() + editor_wait;
    let mut has_notified = false;
    loop {
        let attached = live_editors.borrow_and_update().clone();
        for attachment in attached {
            let was_asked = asked.iter().any(|known| Arc::ptr_eq(known, &attachment));
            if !was_asked && may_answer(&attachment, question) {
                asked.push(attachment.clone());
                replies.push(reply_of(attachment, question));
            }
        }
        if replies.is_empty() && !question.waits_for_editor() {
            return Err(Refusal::Unattended);
        }
        if replies.is_empty() && !has_notified {
            has_notified = true;
            notify_of(thread, question).await;
        }
        tokio::select! {
            Some(reply) = replies.next() => match reply {
                QuestionOutcome::Answered(answer) => return Ok(answer),
                QuestionOutcome::Dismissed if replies.is_empty() => return Err(Refusal::Rejected),
                QuestionOutcome::Unattended if replies.is_empty() => return Err(Refusal::Unattended),
                QuestionOutcome::Dismissed | QuestionOutcome::Unattended | QuestionOutcome::Gone => deadline = Instant::now() + editor_wait,
            },
            changed = live_editors.changed() => changed.or(Err(Refusal::Unattended))?,
            () = tokio::time::sleep_until(deadline), if replies.is_empty() => return Err(Refusal::Unattended),
        }
    }
}

/// Each editor is offered only the modes that it may have, so any of them can judge a plan.
fn may_answer(attachment: &Attachment, question: &Question) -> bool {
    let may_allow = attachment.client.caller.may_have(Authority::Ask);
    attachment.is_present() && (may_allow || matches!(question, Question::Plan { .. }))
}

async fn reply_of(attachment: Arc<Attachment>, question: &Question) -> QuestionOutcome {
    let asked = attachment.editor.ask(question);
    attachment
        .left
        .run_until_cancelled(asked)
        .await
        .unwrap_or(QuestionOutcome::Gone)
}

async fn notify_of(thread: &Thread, question: &Question) {
    if let Ok(view) = thread.view().await {
        let notice = Notice::Waits(question.subject());
        thread.threads.notify(&thread.id, &view, notice);
    }
}
