//! `omp-acp status`

use std::io::Write;
use std::net::SocketAddr;
use std::process::ExitCode;

use omp_acp_policy::surface;
use serde_json::{Map, Value};

use super::arguments::Address;
use super::client::{Failure, Transport};
use super::{Exit, client, printable};
use crate::acp::status::Status;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    address: Address,
}

pub async fn run(Arguments { json, address }: Arguments) -> Exit {
    let status = serde_json::to_value(fetch(address.socket()).await?)?;
    writeln!(
        std::io::stdout(),
        "{}",
        if json {
            format!("{status:#}")
        } else {
            describe(&status, address.socket())
        }
    )?;
    Ok(ExitCode::SUCCESS)
}

pub async fn fetch(address: SocketAddr) -> Result<Status, Failure> {
    client::converse(Transport::dial(address).await?, "status", async |daemon, _| {
        daemon.ask(surface::STATUS, Map::new()).await
    })
    .await
}

fn describe(status: &Value, address: SocketAddr) -> String {
    let cell = |row: &Value, name: &str| match &row[name] {
        Value::Null => "-".to_owned(),
        Value::String(text) => printable(&text.replace(['\n', '\t'], " ")),
        bytes if name == "residentBytes" => format!("{} MB", bytes.as_u64().unwrap_or_default() / 1_000_000),
        other => other.to_string(),
    };
    let [version, pid, memory, runtime, release, authority, sandbox] = [
        "version",
        "pid",
        "residentBytes",
        "runtime",
        "release",
        "authority",
        "sandbox",
    ]
    .map(|name| cell(status, name));
    let mut text = format!(
        "omp-acp {version} on {address}, pid {pid}, {memory}\nruntime {runtime} {release}, authority {authority}, sandbox {sandbox}"
    );
    for (section, columns) in [
        ("connections", &["id", "peer", "client"][..]),
        (
            "threads",
            &["id", "state", "mode", "model", "trusted", "connections", "cwd"],
        ),
        (
            "runtimes",
            &[
                "pid",
                "state",
                "release",
                "connection",
                "sandbox",
                "residentBytes",
                "cwd",
            ],
        ),
    ] {
        let rows = status[section].as_array().map(Vec::as_slice).unwrap_or_default();
        text += &format!("\n\n{section}: {}", rows.len());
        let heading = columns
            .iter()
            .map(|name| name.replace("residentBytes", "memory").to_uppercase())
            .collect();
        let cells = rows
            .iter()
            .map(|row| columns.iter().map(|name| cell(row, name)).collect());
        let table: Vec<Vec<String>> = rows.first().map(|_| heading).into_iter().chain(cells).collect();
        let width = |column: usize| table.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        for row in &table {
            let line: String = row
                .iter()
                .enumerate()
                .map(|(column, cell)| format!("  {cell:0$}", width(column)))
                .collect();
            text += &format!("\n{}", line.trim_end());
        }
        for row in rows.iter().filter(|row| row["waiting"].is_object()) {
            let since = cell(&row["waiting"], "since")
                .parse()
                .map(super::threads::age)
                .unwrap_or_default();
            text += &format!(
                "\n  {} has waited {since} for: {}",
                cell(row, "id"),
                cell(&row["waiting"], "what")
            );
        }
        for (row, job) in rows
            .iter()
            .flat_map(|row| row["jobs"].as_array().into_iter().flatten().map(move |job| (row, job)))
        {
            text += &format!(
                "\n  {} has the job {}: {}",
                cell(row, "id"),
                cell(job, "id"),
                cell(job, "label")
            );
        }
    }
    text
}
