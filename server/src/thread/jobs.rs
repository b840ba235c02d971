//! Listing and stopping a thread's background jobs.

use std::sync::Arc;

use futures::future::try_join_all;
use jiff::Timestamp;
use omp_acp_agents::contract::{BackgroundJob, RuntimeError};
use omp_acp_policy::limits;

use super::{Fault, Thread};
use crate::pool::{Ending, Runtime};

#[derive(Clone, Copy)]
pub enum JobFilter<'a> {
    All,
    WithId(&'a str),
    StartedSince(Timestamp),
}

impl JobFilter<'_> {
    fn includes(self, job: &BackgroundJob) -> bool {
        match self {
            Self::All => true,
            Self::WithId(id) => job.id == id,
            Self::StartedSince(time) => job.started.is_none_or(|started| started >= time.as_millisecond()),
        }
    }
}

/// Asks each runtime anew. Of one that does not answer, its latest report counts.
pub async fn list(thread: &Thread) -> Vec<BackgroundJob> {
    for runtime in thread.threads.pool.serving(&thread.id) {
        let _ = tokio::time::timeout(limits::CANCEL_GRACE, runtime.activity()).await;
    }
    thread.jobs()
}

/// Returns the jobs that it has stopped.
pub async fn stop(thread: &Thread, filter: JobFilter<'_>) -> Result<Vec<BackgroundJob>, Fault> {
    stop_in_each(thread, thread.threads.pool.serving(&thread.id), filter).await
}

pub async fn stop_in_each(
    thread: &Thread,
    runtimes: Vec<Arc<Runtime>>,
    filter: JobFilter<'_>,
) -> Result<Vec<BackgroundJob>, Fault> {
    let pool = &thread.threads.pool;
    let mut stopped = Vec::new();
    for runtime in runtimes {
        if let Ok(jobs) = tokio::time::timeout(limits::JOB_STOP, stop_in(&runtime, filter)).await {
            stopped.extend(jobs?);
        } else {
            stopped.extend(runtime.jobs());
            pool.end(&Ending::Unresponsive(runtime.id));
        }
    }
    Ok(stopped)
}

async fn stop_in(runtime: &Runtime, filter: JobFilter<'_>) -> Result<Vec<BackgroundJob>, RuntimeError> {
    let mut wanted = runtime.activity().await?.jobs;
    wanted.retain(|job| filter.includes(job));
    if wanted.is_empty() {
        return Ok(wanted);
    }
    // All at once, since each service gets a moment to end by itself.
    let driver = runtime.driver().await?;
    try_join_all(wanted.iter().map(|job| driver.stop_job(&job.id))).await?;
    // So that the pool knows what is left.
    runtime.activity().await?;
    Ok(wanted)
}
