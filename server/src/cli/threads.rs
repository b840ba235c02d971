//! `omp-acp threads`

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use jiff::Timestamp;

use super::client::Transport;
use super::{Address, Exit, client, printable};
use crate::acp::listing::ThreadFilter;

#[derive(clap::Args)]
pub struct Arguments {
    /// Those of every project
    #[arg(long)]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    address: Address,
}

pub async fn run(Arguments { all, json, address }: Arguments) -> Exit {
    let here = std::env::current_dir()?;
    let transport = Transport::dial(address.socket()).await?;
    let rows = client::with_daemon(transport, "threads", async |daemon, _| {
        if all {
            return daemon.threads(ThreadFilter::default()).await;
        }
        let near = daemon.project_threads().await?;
        Ok(near.into_iter().map(|(_, row)| row).collect())
    })
    .await?;
    if json {
        writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&rows)?)?;
        return Ok(ExitCode::SUCCESS);
    }
    if rows.is_empty() {
        if all {
            eprintln!("No threads.");
        } else {
            eprintln!("No threads in this project. `--all` lists every one.");
        }
    }
    let mut out = BufWriter::new(io::stdout().lock());
    for row in rows {
        let state = format!("{:?}", row.state).to_lowercase();
        let place = if all || row.cwd != here {
            format!("  ({})", row.cwd.display())
        } else {
            String::new()
        };
        let work = row.work.map(|work| format!("  [{work}]")).unwrap_or_default();
        let line = format!(
            "{}  {state:7}  {:>4}  {}{work}{place}",
            row.id,
            age(row.updated_at),
            row.title
        );
        writeln!(out, "{}", printable(&line.replace('\n', " ")))?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

pub fn age(since: Timestamp) -> String {
    let seconds = Timestamp::now().duration_since(since).as_secs().max(0);
    match seconds {
        ..60 => format!("{seconds}s"),
        60..3600 => format!("{}m", seconds / 60),
        3600..86_400 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86_400),
    }
}
