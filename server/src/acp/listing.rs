//! `session/list`, a page at a time.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use agent_client_protocol::v1::schema as wire;
use jiff::Timestamp;
use omp_acp_policy::limits;
use omp_acp_policy::refusal::Refusal;
use serde::{Deserialize, Serialize};

use super::presenter;
use crate::contract::Stored;
use crate::disk::blocking;
use crate::store::Directories;
use crate::thread::{Client, Fault, Threads, TurnState};

fn updated(thread: &Stored) -> Timestamp {
    Timestamp::try_from(thread.updated).unwrap_or_default()
}

/// The cursor is the last thread shown, not a count, so that new threads do not shift the pages.
pub async fn page(
    threads: &Arc<Threads>,
    client: &Client,
    query: wire::ListSessionsRequest,
) -> Result<wire::ListSessionsResponse, Fault> {
    let wire::ListSessionsRequest { cwd, cursor, .. } = query;
    let after = cursor.as_deref().map(|cursor| {
        let place = cursor
            .split_once(' ')
            .and_then(|(time, id)| Some((time.parse::<Timestamp>().ok()?, id)));
        place.ok_or(Refusal::InvalidParams).map_err(Fault::about(cursor))
    });
    let after = after.transpose()?;
    let stored = threads.list(client, cwd.clone()).await?;
    let rest =
        &stored[stored.partition_point(|thread| after.is_some_and(|after| (updated(thread), &*thread.id) >= after))..];
    let page = &rest[..rest.len().min(limits::LIST_PAGE)];

    let (store, ids): (_, Vec<String>) = (
        threads.pool.host.store.clone(),
        page.iter().map(|thread| thread.id.clone()).collect(),
    );
    let records: Vec<_> =
        blocking(move |disk| ids.iter().map(|id| store.record(id, disk)?.directories).collect()).await;
    let describe = |(thread, known): (&Arc<Stored>, Option<Directories>)| {
        wire::SessionInfo::new(thread.id.clone(), cwd.as_ref().unwrap_or(&thread.cwd))
            .additional_directories(known.map_or_else(|| thread.more_directories.clone(), |known| known.last))
            .title(
                thread
                    .title
                    .as_deref()
                    .map(|title| presenter::title(title, &threads.pool.host.vault)),
            )
            .updated_at(format!("{:.3}", updated(thread)))
    };
    let next = page
        .last()
        .filter(|_| rest.len() > page.len())
        .map(|last| format!("{} {}", updated(last), last.id));
    Ok(wire::ListSessionsResponse::new(page.iter().zip(records).map(describe).collect()).next_cursor(next))
}

/// For the terminal's commands.
#[derive(Default, Serialize, Deserialize)]
pub struct Filter {
    pub cwd: Option<PathBuf>,
    pub prefix: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub id: String,
    pub title: String,
    pub cwd: PathBuf,
    pub updated_at: Timestamp,
    pub state: TurnState,
}

/// Newest first, with those whose first turn is not stored yet.
pub async fn rows(threads: &Arc<Threads>, client: &Client, Filter { cwd, prefix }: Filter) -> Result<Vec<Row>, Fault> {
    let title = |title: Option<&str>| presenter::title(title.unwrap_or_default(), &threads.pool.host.vault);
    let mut rows = Vec::new();
    for thread in threads.all() {
        let Ok(view) = thread.view().await else { continue };
        let state = view.state();
        if (state != TurnState::Idle || !prefix.is_empty()) && cwd.as_ref().is_none_or(|cwd| *cwd == view.cwd) {
            rows.push(Row {
                id: thread.id.clone(),
                title: title(view.title.as_deref()),
                cwd: view.cwd,
                updated_at: Timestamp::now(),
                state,
            });
        }
    }
    let open: HashSet<String> = rows.iter().map(|row| row.id.clone()).collect();
    for thread in threads
        .list(client, cwd)
        .await?
        .iter()
        .filter(|thread| !open.contains(&thread.id) && thread.id.starts_with(&prefix))
    {
        let (id, cwd) = (thread.id.clone(), thread.cwd.clone());
        rows.push(Row {
            id,
            title: title(thread.title.as_deref()),
            cwd,
            updated_at: updated(thread),
            state: TurnState::Idle,
        });
    }
    rows.retain(|row| row.id.starts_with(&prefix));
    Ok(rows)
}
