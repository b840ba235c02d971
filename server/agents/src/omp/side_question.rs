//! `/btw`: a question that the model answers beside the conversation, and does not remember.

use omp_acp_policy::commands::{self, Harmless};
use serde::Deserialize;
use serde_json::json;

use crate::contract::{RuntimeError, SlashCommand};
use crate::pi_rpc::{RpcRuntime, SideAnswer, messages};

const NAME: &str = "btw";

/// OMP lists it only in its terminal.
pub fn commands() -> Vec<SlashCommand> {
    let description = "Ask a question on the side, also during a turn";
    vec![SlashCommand {
        hint: Some("question".to_owned()),
        ..SlashCommand::new(NAME, description, Harmless::Always)
    }]
}

pub fn question_in(text: &str) -> Option<&str> {
    let (name, question) = commands::split(text)?;
    (name == NAME).then(|| question.trim())
}

/// Returns what to tell the user.
pub async fn ask(runtime: &RpcRuntime, question: &str) -> Result<String, RuntimeError> {
    #[derive(Deserialize)]
    struct Started {
        record: SideAnswer,
    }
    if question.is_empty() {
        return Ok("Usage: /btw QUESTION".to_owned());
    }
    let mut answers = runtime.side_answer.subscribe();
    let command = json!({"type": "btw", "question": question, "inject": false});
    let Started { record } = runtime.rpc.call(command).await?;
    let ended = async {
        let ended = answers.wait_for(|answer| answer.id == record.id && answer.status != "running");
        ended.await.map(|answer| answer.clone()).unwrap_or_default()
    };
    let answer = tokio::select! {
        answer = ended => answer,
        cause = runtime.context.exited() => return Err(cause),
    };
    match answer.error {
        Some(reason) => Err(messages::failure(&reason, None)),
        None if answer.status == "complete" => Ok(format!("\n\n**On the side:** {}\n", answer.answer)),
        None => Ok("The side question was cancelled.".to_owned()),
    }
}
