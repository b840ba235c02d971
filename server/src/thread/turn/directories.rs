//! Keeps what a command such as `/move` or `/add-dir` has done to a thread's directories.

use std::path::PathBuf;

use omp_acp_agents::contract::Activity;
use omp_acp_base::disk::blocking;
use omp_acp_base::store::Directories;
use omp_acp_policy::confinement::Files;

use crate::pool::{Ending, Runtime};
use crate::thread::{Attachment, Change, Fault, Thread};

/// `activity` is the last look at the runtime in this turn.
pub async fn follow(
    thread: &Thread,
    attachment: &Attachment,
    runtime: &Runtime,
    activity: Activity,
) -> Result<(), Fault> {
    let spec = &runtime.startup.spec;
    let Some(cwd) = activity.cwd else { return Ok(()) };
    let known = thread.view().await?.settings.directories;
    if cwd != spec.place.cwd {
        runtime.context.listen(None);
        thread.threads.pool.end_and_wait(&Ending::Moved(runtime.id)).await;
    } else if known.is_none() && (activity.directories.is_empty() || spec.profile.only_reads()) {
        return Ok(());
    }

    let listed = activity.directories;
    let (cwd, last) = blocking(move |disk| {
        let real: Vec<PathBuf> = listed.iter().map(|path| disk.resolve(path)).collect();
        (disk.resolve(&cwd), real)
    })
    .await;
    let added = if spec.profile.only_reads() {
        // What such a runtime says does not widen what it may reach.
        let mut added = known.as_ref().map(|known| known.added.clone()).unwrap_or_default();
        // It can narrow that, by `/remove-dir`.
        added.retain(|directory| last.contains(directory) || !spec.place.more.contains(directory));
        added
    } else {
        let mut added = last.clone();
        added.retain(|directory| !attachment.more_directories.contains(directory));
        added
    };
    let now = Directories { added, last };
    if cwd == spec.place.cwd && known.as_ref() == Some(&now) {
        return Ok(());
    }
    thread.change(Change::Directories(cwd, now)).await
}
