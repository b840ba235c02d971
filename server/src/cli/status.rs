//! `omp-acp status`

use std::io::Write;
use std::net::SocketAddr;
use std::process::ExitCode;

use omp_acp_policy::surface;
use serde_json::{Map, Value};

use super::arguments::Address;
use super::client::Transport;
use super::{Exit, Failure, client, printable};
use crate::acp::status::Status;

/// The columns of each table, by their names in the JSON.
const CONNECTION_COLUMNS: &[&str] = &["id", "peer", "client"];
const THREAD_COLUMNS: &[&str] = &["id", "state", "mode", "model", "trusted", "connections", "cwd"];
const RUNTIME_COLUMNS: &[&str] = &[
    "pid",
    "state",
    "release",
    "connection",
    "sandbox",
    "residentBytes",
    "cwd",
];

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
    let text = if json {
        format!("{status:#}")
    } else {
        describe(&status, address.socket())
    };
    writeln!(std::io::stdout(), "{text}")?;
    Ok(ExitCode::SUCCESS)
}

pub async fn fetch(address: SocketAddr) -> Result<Status, Failure> {
    client::with_daemon(Transport::dial(address).await?, "status", async |daemon, _| {
        daemon.ask(surface::STATUS, Map::new()).await
    })
    .await
}

fn describe(status: &Value, address: SocketAddr) -> String {
    let field = |name| cell(status, name);
    let mut lines = vec![
        format!(
            "omp-acp {} on {address}, pid {}, {}",
            field("version"),
            field("pid"),
            field("residentBytes")
        ),
        format!(
            "runtime {} {}, authority {}, jail {}",
            field("runtime"),
            field("release"),
            field("authority"),
            field("sandbox")
        ),
    ];
    lines.extend(section(status, "connections", CONNECTION_COLUMNS));
    lines.extend(section(status, "threads", THREAD_COLUMNS));
    lines.extend(thread_notes(items(&status["threads"])));
    lines.extend(section(status, "runtimes", RUNTIME_COLUMNS));
    lines.join("\n")
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map(Vec::as_slice).unwrap_or_default()
}

fn cell(row: &Value, name: &str) -> String {
    match &row[name] {
        Value::Null => "-".to_owned(),
        Value::String(text) => printable(&text.replace(['\n', '\t'], " ")),
        bytes if name == "residentBytes" => format!("{} MB", bytes.as_u64().unwrap_or_default() / 1_000_000),
        other => other.to_string(),
    }
}

/// A blank line, a count, and a table if there is anything to put in it.
fn section(status: &Value, name: &str, columns: &[&str]) -> Vec<String> {
    let rows = items(&status[name]);
    let mut lines = vec![String::new(), format!("{name}: {}", rows.len())];
    if rows.is_empty() {
        return lines;
    }
    let headings = columns
        .iter()
        .map(|column| column.replace("residentBytes", "memory").to_uppercase());
    let mut table: Vec<Vec<String>> = vec![headings.collect()];
    for row in rows {
        table.push(columns.iter().map(|column| cell(row, column)).collect());
    }
    let widest = |column: usize| table.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..columns.len()).map(widest).collect();
    for row in &table {
        let padded: Vec<String> = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| format!("{cell:width$}"))
            .collect();
        lines.push(format!("  {}", padded.join("  ").trim_end()));
    }
    lines
}

/// What each thread waits for, and its background jobs.
fn thread_notes(threads: &[Value]) -> Vec<String> {
    let mut lines = Vec::new();
    for thread in threads {
        let waiting = &thread["waiting"];
        if waiting.is_object() {
            let age = cell(waiting, "since")
                .parse()
                .map(super::threads::age)
                .unwrap_or_default();
            lines.push(format!(
                "  {} has waited {age} for: {}",
                cell(thread, "id"),
                cell(waiting, "what")
            ));
        }
    }
    for thread in threads {
        if thread["pursuit"].is_string() {
            lines.push(format!("  {} has the {}", cell(thread, "id"), cell(thread, "pursuit")));
        }
        for job in items(&thread["jobs"]) {
            lines.push(format!(
                "  {} has the job {}: {}",
                cell(thread, "id"),
                cell(job, "id"),
                cell(job, "label")
            ));
        }
    }
    lines
}
