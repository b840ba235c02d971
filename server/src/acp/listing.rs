//! `session/list`, a page at a time.

use std::sync::Arc;

use agent_client_protocol::v1::schema as wire;
use jiff::Timestamp;
use omp_acp_policy::limits;
use omp_acp_policy::refusal::Refusal;

use super::presenter;
use crate::agent::Stored;
use crate::store::{Directories, blocking};
use crate::thread::{Client, Fault, Threads};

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
        let place = cursor.split_once(' ').and_then(|(time, id)| Some((time.parse::<Timestamp>().ok()?, id)));
        place.ok_or(Refusal::InvalidParams).map_err(Fault::about(cursor))
    });
    let after = after.transpose()?;
    let stored = threads.list(client, cwd.clone()).await?;
    let rest =
        &stored[stored.partition_point(|thread| after.is_some_and(|after| (updated(thread), &*thread.id) >= after))..];
    let page = &rest[..rest.len().min(limits::LIST_PAGE)];

    let (store, ids): (_, Vec<String>) =
        (threads.pool.host.store.clone(), page.iter().map(|thread| thread.id.clone()).collect());
    let records: Vec<_> =
        blocking(move |disk| ids.iter().map(|id| store.record(id, disk)?.directories).collect()).await;
    let describe = |(thread, known): (&Arc<Stored>, Option<Directories>)| {
        wire::SessionInfo::new(thread.id.clone(), cwd.as_ref().unwrap_or(&thread.cwd))
            .additional_directories(known.map_or_else(|| thread.more_directories.clone(), |known| known.last))
            .title(thread.title.as_deref().map(|title| presenter::title(title, &threads.pool.host.vault)))
            .updated_at(format!("{:.3}", updated(thread)))
    };
    let next = page.last().filter(|_| rest.len() > page.len()).map(|last| format!("{} {}", updated(last), last.id));
    Ok(wire::ListSessionsResponse::new(page.iter().zip(records).map(describe).collect()).next_cursor(next))
}
