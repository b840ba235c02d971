//! Lists of threads: pages for `session/list`, and rows for the terminal's commands.

use omp_acp_base::util::code_span;
use std::collections::{HashSet, VecDeque};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use agent_client_protocol::v1::schema as wire;
use jiff::Timestamp;
use omp_acp_agents::contract::{Host, Stored};
use omp_acp_base::disk::{Disk, blocking};
use omp_acp_base::util::Locked;
use omp_acp_policy::limits;
use omp_acp_policy::refusal::Refusal;
use serde::{Deserialize, Serialize};

use super::connection::Connection;
use super::presenter;
use crate::thread::{Client, Fault, Threads, TurnState};

fn updated(thread: &Stored) -> Timestamp {
    Timestamp::try_from(thread.updated).unwrap_or_default()
}

/// The last thread shown. It is not a count, so that it means the same in any listing, also after a restart.
struct Cursor {
    updated: Timestamp,
    id: String,
}

impl Cursor {
    fn at(thread: &Stored) -> Self {
        Self {
            updated: updated(thread),
            id: thread.id.clone(),
        }
    }

    fn parse(text: &str) -> Result<Self, Fault> {
        let invalid = || Fault::about(text)(Refusal::InvalidParams);
        let (time, id) = text.split_once(' ').ok_or_else(invalid)?;
        Ok(Self {
            updated: time.parse().map_err(|_| invalid())?,
            id: id.to_owned(),
        })
    }

    fn has_passed(&self, thread: &Stored) -> bool {
        (updated(thread), &thread.id) >= (self.updated, &self.id)
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} {}", self.updated, self.id)
    }
}

/// The stored threads at one moment, newest first.
struct Listing {
    /// The directory that the editor asked about, in its own spelling.
    cwd: Option<PathBuf>,
    threads: Vec<Arc<Stored>>,
}

/// The listings that a connection is paging through, the latest first and one for each directory.
/// Without them, every page would read and sort all threads again.
#[derive(Default)]
pub(super) struct KeptListings(VecDeque<Listing>);

impl KeptListings {
    fn take(&mut self, cwd: Option<&Path>) -> Option<Listing> {
        let index = self.0.iter().position(|listing| listing.cwd.as_deref() == cwd)?;
        self.0.remove(index)
    }

    fn keep(&mut self, listing: Listing) {
        self.0.retain(|kept| kept.cwd != listing.cwd);
        self.0.push_front(listing);
        self.0.truncate(limits::KEPT_LISTINGS);
    }
}

pub(super) async fn page(
    connection: &Connection,
    client: &Client,
    query: wire::ListSessionsRequest,
) -> Result<wire::ListSessionsResponse, Fault> {
    let cursor = query.cursor.as_deref().map(Cursor::parse).transpose()?;
    let kept = connection.listings.locked().take(query.cwd.as_deref());
    let listing = match kept {
        Some(kept) if cursor.is_some() => kept,
        _ => Listing {
            threads: connection.server.threads.list(client, query.cwd.clone()).await?,
            cwd: query.cwd,
        },
    };
    let host = connection.server.host().clone();
    let (page, listing) = blocking(move |disk| (listing.page(cursor.as_ref(), &host, disk), listing)).await;
    if page.next_cursor.is_some() {
        connection.listings.locked().keep(listing);
    }
    Ok(page)
}

impl Listing {
    fn page(&self, cursor: Option<&Cursor>, host: &Host, disk: Disk) -> wire::ListSessionsResponse {
        let start = match cursor {
            Some(cursor) => self.threads.partition_point(|thread| cursor.has_passed(thread)),
            None => 0,
        };
        // A thread may have been deleted since the listing was made.
        let mut rest = self.threads[start..].iter().filter(|thread| disk.exists(&thread.file));
        let shown: Vec<_> = rest.by_ref().take(limits::LIST_PAGE).collect();
        let has_more = rest.next().is_some();
        let next_cursor = match shown.last() {
            Some(last) if has_more => Some(Cursor::at(last).to_string()),
            _ => None,
        };
        let sessions = shown.iter().map(|thread| self.describe(thread, host, disk)).collect();
        wire::ListSessionsResponse::new(sessions).next_cursor(next_cursor)
    }

    fn describe(&self, thread: &Stored, host: &Host, disk: Disk) -> wire::SessionInfo {
        let record = host.store.record(&thread.id, disk);
        let more_directories = match record.and_then(|record| record.directories) {
            Some(directories) => directories.last,
            None => thread.more_directories.clone(),
        };
        let title = thread.title.as_ref().map(|title| presenter::title(title, &host.vault));
        wire::SessionInfo::new(thread.id.clone(), self.cwd.as_ref().unwrap_or(&thread.cwd))
            .additional_directories(more_directories)
            .title(title)
            .updated_at(format!("{:.3}", updated(thread)))
    }
}

/// Which threads a terminal command asks for.
#[derive(Default, Serialize, Deserialize)]
pub struct ThreadFilter {
    pub cwd: Option<PathBuf>,
    /// What their ids start with.
    pub prefix: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ThreadRow {
    pub id: String,
    pub title: String,
    pub cwd: PathBuf,
    pub updated_at: Timestamp,
    pub state: TurnState,
    /// Its loop or its goal, or else its jobs, in words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub work: Option<String>,
}

/// Open threads that are busy or asked for by id, since they may not be stored yet. Then the stored ones, newest first.
pub async fn rows(
    threads: &Arc<Threads>,
    client: &Client,
    ThreadFilter { cwd, prefix }: ThreadFilter,
) -> Result<Vec<ThreadRow>, Fault> {
    let title = |title: Option<&str>| presenter::title(title.unwrap_or_default(), &threads.pool.host.vault);
    let mut rows = Vec::new();
    for thread in threads.all() {
        let Ok(view) = thread.view().await else { continue };
        let state = view.state();
        let jobs: Vec<String> = thread.jobs().into_iter().map(|job| code_span(&job.label)).collect();
        let in_background = (state == TurnState::Idle && !jobs.is_empty()).then(|| format!("job {}", jobs.join(", ")));
        let work = thread.pursuit().or(in_background).map(|work| title(Some(&work)));
        let is_wanted = state != TurnState::Idle || work.is_some() || !prefix.is_empty();
        let is_in_directory = cwd.as_ref().is_none_or(|cwd| *cwd == view.cwd);
        if is_wanted && is_in_directory && thread.id.starts_with(&prefix) {
            rows.push(ThreadRow {
                id: thread.id.clone(),
                title: title(view.title.as_deref()),
                cwd: view.cwd,
                updated_at: Timestamp::now(),
                state,
                work,
            });
        }
    }
    let open: HashSet<String> = rows.iter().map(|row| row.id.clone()).collect();
    for thread in threads.list(client, cwd).await? {
        if !open.contains(&thread.id) && thread.id.starts_with(&prefix) {
            rows.push(ThreadRow {
                id: thread.id.clone(),
                title: title(thread.title.as_deref()),
                cwd: thread.cwd.clone(),
                updated_at: updated(&thread),
                state: TurnState::Idle,
                work: None,
            });
        }
    }
    Ok(rows)
}
