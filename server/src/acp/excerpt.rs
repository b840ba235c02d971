//! How a diff says that it has only a part of its file.

use agent_client_protocol::v1::schema as wire;
use serde_json::json;

use super::initialize;

pub(super) fn meta(lines_before: u32) -> Option<wire::Meta> {
    if lines_before == 0 {
        return None;
    }
    Some(initialize::meta("omp-acp", json!({"linesBefore": lines_before})))
}

/// How many lines of the file come before the diff's texts.
pub fn lines_before(diff: &wire::Diff) -> u64 {
    let ours = diff.meta.as_ref().and_then(|meta| meta.get("omp-acp"));
    ours.and_then(|ours| ours["linesBefore"].as_u64()).unwrap_or(0)
}
