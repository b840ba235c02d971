//! gsd reads MCP servers only from files, so the editor's are merged into the project's.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use agent_client_protocol::v1::schema as wire;
use omp_acp_policy::confinement::Files;
use serde_json::{Map, Value, json};

use crate::disk::Disk;

/// A server that the file already names is left as it is.
pub fn merge(cwd: &Path, servers: &[wire::McpServer], disk: Disk) -> io::Result<()> {
    let path = cwd.join(".gsd/mcp.json");
    let damaged =
        |cause: &dyn std::fmt::Display| io::Error::other(format!("{} is left alone: {cause}", path.display()));
    let text = disk.text(&path).or(path.exists().then(String::new));
    let before: Map<String, Value> = text
        .map_or(Ok(Map::new()), |text| serde_json::from_str(&text))
        .map_err(|error| damaged(&error))?;
    let mut after = before.clone();
    let known = after
        .entry("mcpServers")
        .or_insert(json!({}))
        .as_object_mut()
        .ok_or_else(|| damaged(&"it is not an object of servers"))?;
    for server in servers {
        match server {
            wire::McpServer::Stdio(wire::McpServerStdio {
                name,
                command,
                args,
                env,
                ..
            }) => {
                let env: BTreeMap<_, _> = env.iter().map(|pair| (&pair.name, &pair.value)).collect();
                known
                    .entry(name)
                    .or_insert(json!({"command": command, "args": args, "env": env}))
            }
            wire::McpServer::Http(wire::McpServerHttp { name, url, headers, .. }) => {
                let headers: BTreeMap<_, _> = headers.iter().map(|pair| (&pair.name, &pair.value)).collect();
                known.entry(name).or_insert(json!({"url": url, "headers": headers}))
            }
            _ => continue,
        };
    }
    if after == before {
        return Ok(());
    }
    crate::store::write_whole(
        &disk.resolve(&path),
        format!("{:#}\n", Value::from(after)).as_bytes(),
        disk,
    )
}
