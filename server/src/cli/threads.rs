//! `omp-acp threads`

use std::io::{self, Write};
use std::process::ExitCode;

use jiff::Timestamp;

use super::client::Transport;
use super::{Address, Exit, client, printable};
use crate::acp::listing::{Filter, Row};

#[derive(clap::Args)]
pub struct Arguments {
    /// Those of every directory
    #[arg(long)]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    address: Address,
}

pub async fn run(Arguments { all, json, address }: Arguments) -> Exit {
    let filter = Filter {
        cwd: (!all).then(std::env::current_dir).transpose()?,
        ..Filter::default()
    };
    let rows = client::converse(
        Transport::dial(address.socket()).await?,
        "threads",
        async |daemon, _| daemon.threads(filter).await,
    )
    .await?;
    if json {
        writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&rows)?)?;
        return Ok(ExitCode::SUCCESS);
    }
    if rows.is_empty() {
        eprintln!(
            "No threads{}.",
            if all {
                ""
            } else {
                " in this directory. `--all` lists every one"
            }
        );
    }
    for Row {
        id,
        title,
        cwd,
        updated_at,
        state,
    } in rows
    {
        let (state, place) = (
            format!("{state:?}").to_lowercase(),
            if all {
                format!("  ({})", cwd.display())
            } else {
                String::new()
            },
        );
        let line = format!("{id}  {state:7}  {:>4}  {title}{place}", age(updated_at));
        writeln!(io::stdout(), "{}", printable(&line.replace('\n', " ")))?;
    }
    Ok(ExitCode::SUCCESS)
}

pub fn age(since: Timestamp) -> String {
    let seconds = Timestamp::now().duration_since(since).as_secs().max(0);
    let (size, unit) = [(86_400, 'd'), (3600, 'h'), (60, 'm')]
        .into_iter()
        .find(|(size, _)| seconds >= *size)
        .unwrap_or((1, 's'));
    format!("{}{unit}", seconds / size)
}
