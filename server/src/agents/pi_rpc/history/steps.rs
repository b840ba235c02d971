//! Going back and forth in a session file. Each step appends one entry, which hangs on another branch: nothing is removed.

use std::io;
use std::path::Path;

use serde_json::json;

use super::branch::Position;
use super::replay::typed_text;
use super::{Snapshot, branch, journal};
use crate::agents::pi_rpc::frames::Entry;
use crate::contract::{Direction, Step};
use crate::disk::Disk;

const MARK: &str = "omp-acp-undo";

pub fn find(snapshot: &Snapshot, direction: Direction) -> io::Result<Option<Step>> {
    let active = branch::active(snapshot)?;
    let Some(end) = active.last().and_then(|leaf| leaf.id.clone()) else {
        return Ok(None);
    };
    let turn = last_turn(&active, snapshot)?;
    let mut undone = turn.undone.clone();
    let (turn, leaf) = match direction {
        Direction::Undo => {
            undone.push(end);
            let leaf = turn.leaf.clone();
            (turn, leaf)
        }
        Direction::Redo => {
            let Some(leaf) = undone.pop() else { return Ok(None) };
            (
                last_turn(&branch::ending_at(snapshot, Some(&leaf))?, snapshot)?,
                Some(leaf),
            )
        }
    };
    Ok((!turn.entries.is_empty()).then_some(Step { leaf, undone, ..turn }))
}

/// With no entries where there is no turn. `undone` is as it stands: a new prompt has left nothing to put back.
fn last_turn(branch: &[Position], snapshot: &Snapshot) -> io::Result<Step> {
    let (mut undone, mut writes, mut start) = (None, Vec::new(), None);
    for (index, position) in branch.iter().enumerate().rev() {
        match position.read(snapshot)? {
            Entry::Custom { custom_type, data } if custom_type == MARK => undone = undone.or(Some(data.undone)),
            Entry::Message { message } if message.steering => {}
            Entry::Message { message } if message.role == "toolResult" => {
                let is_file = message.details.get("xdev").is_none() && !message.text().contains("://");
                let has_written = ["write", "edit"].contains(&&*message.tool_name) && !message.is_error && is_file;
                writes.extend(has_written.then_some(message.tool_call_id));
            }
            entry => start = typed_text(&entry).map(|prompt| (index, prompt)),
        }
        if start.is_some() {
            break;
        }
    }
    let (start, prompt) = start.unwrap_or((branch.len(), String::new()));
    Ok(Step {
        entries: branch[start..]
            .iter()
            .filter_map(|position| position.id.clone())
            .collect(),
        leaf: branch[..start].last().and_then(|position| position.id.clone()),
        undone: undone.unwrap_or_default(),
        writes,
        prompt,
    })
}

pub fn take(file: &Path, Step { leaf, undone, .. }: &Step, disk: Disk) -> io::Result<()> {
    let (id, data) = (
        uuid::Uuid::now_v7().to_string(),
        json!({"version": 1, "undone": undone}),
    );
    journal::append(
        file,
        json!({"type": "custom", "customType": MARK, "data": data, "id": id, "parentId": leaf}),
        disk,
    )
}
