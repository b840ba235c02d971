//! Which threads another OMP has open, as the user's own daemon knows it.

use serde::Deserialize;

use crate::process::cli::Cli;

#[derive(Deserialize)]
struct Leases {
    held: Vec<String>,
}

/// `None` if OMP cannot say.
pub async fn is_held(cli: &Cli, thread: &str) -> Option<bool> {
    let leases: Leases = cli.json(&["session", "lease", "--json", "--", thread]).await?;
    Some(!leases.held.is_empty())
}
