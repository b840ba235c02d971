//! A plan and its approval. An agent hands one in by a call, or is asked to answer with one. After a yes, the turn's
//! machine closes that runtime and goes on in the approved mode.

use std::sync::Arc;

use omp_acp_agents::contract::{Answer, Content, Event, Prompt, Question, ToolCall, ToolContent};
use omp_acp_policy::authority::Authority;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::rules::Offer;

use super::{Change, Thread, questions};

pub const CARRY_OUT: &str = "Carry out the approved plan.";
const PLAN_ONLY: &str = "Change nothing yet. Study the project, and answer with a plan for the user to approve.";

/// For an agent that has no plan mode of its own.
pub fn asking_for_plan(mut prompt: Prompt) -> Prompt {
    prompt.0.push(Content::Text(PLAN_ONLY.to_owned()));
    prompt
}

/// Asks about one call that reads `places`, beyond the thread's directories. No "always" is offered or counts.
pub async fn ask_to_read(thread: &Thread, call: Arc<ToolCall>, places: String) -> Result<(), Refusal> {
    refuse_at_read_only(thread).await?;
    let question = Question::Permission {
        call,
        preview: vec![ToolContent::Output(places)],
        offer: Offer::new(Vec::new(), None),
    };
    let Answer::Allow { .. } = questions::ask(thread, &question).await? else {
        return Err(Refusal::Rejected);
    };
    refuse_at_read_only(thread).await
}

/// The mode may be lowered during the turn, and while a question is open.
async fn refuse_at_read_only(thread: &Thread) -> Result<(), Refusal> {
    let view = thread.view().await.or(Err(Refusal::Unattended))?;
    if view.settings.mode.in_force() == Authority::ReadOnly {
        return Err(Refusal::OutsidePath);
    }
    Ok(())
}

pub async fn review_answer(thread: &Thread) {
    review(thread, "The plan is the answer above.".to_owned()).await;
}

/// Puts the plan to the user, and returns whether it is approved.
pub async fn review(thread: &Thread, plan: String) -> bool {
    let question = Question::Plan { text: plan };
    let Ok(Answer::GoOn(mode)) = questions::ask(thread, &question).await else {
        return false;
    };
    if let Err(fault) = thread.change(Change::ApprovePlan(mode)).await {
        thread.warn(fault.to_string());
        return false;
    }
    true
}

/// Shows the prompt that carries out the plan, and returns it.
pub fn announce_carrying_out(thread: &Thread) -> Prompt {
    let content = Content::Text(CARRY_OUT.to_owned());
    thread.show(Event::User(content.clone()));
    Prompt(vec![content])
}
