//! gsd reads MCP servers only from files, so the editor's are merged into the project's.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use agent_client_protocol::v1::schema as wire;
use omp_acp_base::disk::Disk;
use omp_acp_policy::confinement::Files;
use serde_json::{Map, Value, json};

/// A server that the file already names is left as it is.
pub fn merge(cwd: &Path, servers: &[wire::McpServer], disk: Disk) -> io::Result<()> {
    let path = cwd.join(".gsd/mcp.json");
    let damaged =
        |cause: &dyn std::fmt::Display| io::Error::other(format!("{} is left alone: {cause}", path.display()));
    let before: Map<String, Value> = match disk.text(&path) {
        None if !path.exists() => Map::new(),
        // A file that gives no text fails here, as an empty one does.
        text => serde_json::from_str(&text.unwrap_or_default()).map_err(|error| damaged(&error))?,
    };
    let mut after = before.clone();
    let Value::Object(known) = after.entry("mcpServers").or_insert(json!({})) else {
        return Err(damaged(&"it is not an object of servers"));
    };
    for server in servers {
        if let Some((name, settings)) = name_and_settings(server) {
            known.entry(name).or_insert(settings);
        }
    }
    if after == before {
        return Ok(());
    }
    let text = format!("{:#}\n", Value::from(after));
    omp_acp_base::store::write_whole(&disk.resolve(&path), text.as_bytes(), disk)
}

/// `None` for a transport that gsd does not have.
fn name_and_settings(server: &wire::McpServer) -> Option<(&str, Value)> {
    match server {
        wire::McpServer::Stdio(server) => {
            let env: BTreeMap<_, _> = server.env.iter().map(|pair| (&pair.name, &pair.value)).collect();
            let settings = json!({"command": server.command, "args": server.args, "env": env});
            Some((&server.name, settings))
        }
        wire::McpServer::Http(server) => {
            let headers: BTreeMap<_, _> = server.headers.iter().map(|pair| (&pair.name, &pair.value)).collect();
            Some((&server.name, json!({"url": server.url, "headers": headers})))
        }
        _ => None,
    }
}
