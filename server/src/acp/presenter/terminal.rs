//! A command's output in the form that Zed shows as a terminal: pieces in `_meta`, each sent once.

use std::path::Path;

use agent_client_protocol::v1::schema as wire;
use omp_acp_agents::contract::ToolResult;
use serde_json::{Value, json};

use crate::acp::initialize::meta;

/// How much of what was sent must be found again in an output whose start has been cut.
const ANCHOR: usize = 256;

#[derive(Default)]
pub struct ShownTerminal {
    sent: String,
}

impl ShownTerminal {
    pub fn content(id: &str) -> Vec<wire::ToolCallContent> {
        vec![wire::ToolCallContent::Terminal(wire::Terminal::new(id.to_owned()))]
    }

    pub fn opened(id: &str, cwd: Option<&Path>) -> wire::Meta {
        meta(
            "terminal_info",
            json!({"terminal_id": id, "cwd": cwd.and_then(Path::to_str)}),
        )
    }

    /// Takes all the output so far, and returns the part that has not been sent.
    pub fn output(&mut self, id: &str, so_far: String) -> wire::Meta {
        let update = meta(
            "terminal_output",
            json!({"terminal_id": id, "data": self.unsent(&so_far)}),
        );
        self.sent = so_far;
        update
    }

    fn unsent<'a>(&self, so_far: &'a str) -> &'a str {
        // The agent may have trimmed the output, so white space at its end is matched separately.
        let (sent, sent_space) = self.sent.split_at(self.sent.trim_end().len());
        let start = if so_far.starts_with(sent) {
            sent.len()
        } else {
            let anchor = &sent[sent.floor_char_boundary(sent.len().saturating_sub(ANCHOR))..];
            so_far.rfind(anchor).map_or(0, |at| at + anchor.len())
        };
        let new = &so_far[start..];
        new.strip_prefix(sent_space).unwrap_or(new)
    }

    pub fn ended(mut self, id: &str, output: String, result: &ToolResult) -> wire::Meta {
        let code = result
            .details
            .get("exitCode")
            .and_then(Value::as_u64)
            .unwrap_or(result.failed.into());
        let mut last = self.output(id, output);
        last.extend(meta("terminal_exit", json!({"terminal_id": id, "exit_code": code})));
        last
    }
}
