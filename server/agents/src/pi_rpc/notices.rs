//! The agent's own messages to the model, as the user is shown them.

use omp_acp_base::util::code_span;
use serde::Deserialize;
use serde_json::Value;

use crate::contract::Event;

#[serde_with::apply(_ => #[serde(default, deserialize_with = "omp_acp_base::util::or_default")])]
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Details {
    /// Of a report.
    jobs: Vec<Details>,
    job_id: String,
    label: Option<String>,
    status: String,
    exit_code: Option<i64>,
    /// Of a side task.
    work: String,
    report: String,
    failed: bool,
}

/// `kind` is the message's `customType`.
pub fn shown(kind: &str, details: &Value, text: &str) -> Vec<Event> {
    if let Some(result) = side_task_result(kind, details) {
        return result;
    }
    let jobs = Details::deserialize(details).unwrap_or_default().jobs;
    if !jobs.is_empty() {
        let sentences: Vec<String> = jobs.iter().map(job_sentence).collect();
        return vec![Event::aside(&sentences.join(" "))];
    }
    let Some(notice) = text.trim_start().strip_prefix("<system-notice") else {
        return vec![Event::aside(text)];
    };
    let (_, inside) = notice.split_once('>').unwrap_or_default();
    let first_line = inside.trim_start().lines().next().unwrap_or_default();
    vec![Event::aside(first_line.trim_end_matches("</system-notice>"))]
}

/// What has come of a `/tan`. It is an answer, and no aside.
pub fn side_task_result(kind: &str, details: &Value) -> Option<Vec<Event>> {
    if kind != "tan-result" {
        return None;
    }
    let task = Details::deserialize(details).unwrap_or_default();
    let outcome = if task.failed { "failed" } else { "ended" };
    let text = format!(
        "\n\nThe side task {} has {outcome}.\n\n{}\n\n",
        code_span(&task.work),
        task.report
    );
    Some(vec![Event::Text(text), Event::Pause])
}

fn job_sentence(job: &Details) -> String {
    let name = code_span(job.label.as_ref().unwrap_or(&job.job_id));
    match (job.status.as_str(), job.exit_code) {
        (_, Some(code)) if code != 0 => format!("The job {name} has ended with the code {code}."),
        ("failed", _) => format!("The job {name} has failed."),
        ("cancelled", _) => format!("The job {name} was stopped."),
        _ => format!("The job {name} has ended."),
    }
}
