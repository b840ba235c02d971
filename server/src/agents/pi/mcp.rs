//! gsd reads MCP servers only from files, so the editor's are merged into the project's.

use std::io;
use std::path::Path;

use omp_acp_policy::confinement::Files;
use serde_json::{Map, Value, json};

use crate::agents::pi_rpc::messages::blocks;
use crate::store::Disk;

/// A server that the file already names is left as it is.
pub fn merge(cwd: &Path, servers: &[Value]) -> io::Result<()> {
    let path = cwd.join(".gsd/mcp.json");
    let damaged =
        |cause: &dyn std::fmt::Display| io::Error::other(format!("{} is left alone: {cause}", path.display()));
    let before: Value = Disk
        .text(&path)
        .or(path.exists().then(String::new))
        .map_or(Ok(json!({})), |text| serde_json::from_str(&text))
        .map_err(|error| damaged(&error))?;
    let mut after = before.clone();
    let known = after.as_object_mut().and_then(|file| file.entry("mcpServers").or_insert(json!({})).as_object_mut());
    let known = known.ok_or_else(|| damaged(&"it is not an object of servers"))?;
    for server in servers {
        let pairs = |name: &str| {
            blocks(&server[name])
                .filter_map(|pair| Some((pair["name"].as_str()?.to_owned(), pair["value"].clone())))
                .collect::<Map<_, _>>()
        };
        known.entry(server["name"].as_str().unwrap_or_default()).or_insert(match server["url"].is_string() {
            true => json!({"url": server["url"], "headers": pairs("headers")}),
            false => json!({"command": server["command"], "args": server["args"], "env": pairs("env")}),
        });
    }
    if after == before {
        return Ok(());
    }
    std::fs::create_dir_all(cwd.join(".gsd"))?;
    crate::store::write_whole(&Disk.resolve(&path), format!("{after:#}\n").as_bytes())
}
