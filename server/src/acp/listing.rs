//! `session/list`, a page at a time.

use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use omp_acp_policy::limits;
use omp_acp_policy::refusal::Refusal;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{params, presenter};
use crate::agent::Stored;
use crate::thread::{Client, Fault, Threads};

#[derive(Default, Deserialize)]
struct Query {
    cwd: Option<PathBuf>,
    cursor: Option<String>,
}

fn updated(thread: &Stored) -> Timestamp {
    Timestamp::try_from(thread.updated).unwrap_or_default()
}

/// The cursor is the last thread shown, not a count, so that new threads do not shift the pages.
pub async fn page(threads: &Arc<Threads>, client: &Client, query: Value) -> Result<Value, Fault> {
    let Query { cwd, cursor } = params::parse::<Option<Query>>(query)?.unwrap_or_default();
    let after = cursor.as_deref().map(|cursor| {
        let place = cursor.split_once(' ').and_then(|(time, id)| Some((time.parse::<Timestamp>().ok()?, id)));
        place.ok_or(Refusal::InvalidParams).map_err(Fault::about(cursor))
    });
    let after = after.transpose()?;
    let stored = threads.list(client, cwd.clone()).await?;
    let rest =
        &stored[stored.partition_point(|thread| after.is_some_and(|after| (updated(thread), &*thread.id) >= after))..];
    let page = &rest[..rest.len().min(limits::LIST_PAGE)];

    let describe = |thread: &Arc<Stored>| {
        json!({
            "sessionId": thread.id,
            "cwd": cwd.as_ref().unwrap_or(&thread.cwd),
            "title": thread.title.as_deref().map(|title| presenter::title(title, &threads.pool.host.vault)),
            "updatedAt": format!("{:.3}", updated(thread)),
        })
    };
    let mut result = json!({"sessions": page.iter().map(describe).collect::<Value>()});
    if let Some(last) = page.last().filter(|_| rest.len() > page.len()) {
        result["nextCursor"] = format!("{} {}", updated(last), last.id).into();
    }
    Ok(result)
}
