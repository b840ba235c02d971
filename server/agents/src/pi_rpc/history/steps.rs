//! Going back and forth in a session file. Each step appends one entry, which hangs on another branch: nothing is removed.

use std::io;
use std::path::Path;

use omp_acp_base::disk::Disk;
use serde_json::json;

use super::branch::Position;
use super::replay::typed_text;
use super::{Snapshot, branch, journal};
use crate::contract::{Direction, Step};
use crate::pi_rpc::frames::{HistoryEntry, Message};

/// The `customType` of the entry that a step appends.
const MARK: &str = "omp-acp-undo";
/// The tools that change no file, or only those that they name.
const KNOWN_TOOLS: [&str; 8] = ["read", "grep", "glob", "find", "ls", "todo", "write", "edit"];

/// `None` if there is no turn to take out, or none to put back.
pub fn find(snapshot: &Snapshot, direction: Direction) -> io::Result<Option<Step>> {
    let active = branch::active(snapshot)?;
    let Some(end) = active.last().and_then(|leaf| leaf.id.clone()) else {
        return Ok(None);
    };
    let mut step = last_turn(&active, snapshot)?;
    match direction {
        Direction::Undo => step.undone.push(end),
        Direction::Redo => {
            let Some(leaf) = step.undone.pop() else { return Ok(None) };
            let restored = branch::ending_at(snapshot, Some(&leaf))?;
            step = Step {
                leaf: Some(leaf),
                undone: step.undone,
                ..last_turn(&restored, snapshot)?
            };
        }
    }
    if step.entries.is_empty() {
        return Ok(None);
    }
    Ok(Some(step))
}

/// Describes the branch's last turn. Its `entries` are empty if the branch has no turn.
///
/// Its `undone` comes from the latest mark since the turn's prompt, so a new prompt leaves nothing to put back.
fn last_turn(branch: &[Position], snapshot: &Snapshot) -> io::Result<Step> {
    let mut undone = None;
    let mut writes = Vec::new();
    let mut has_commands = false;
    let mut is_goal_round = false;
    let mut start = branch.len();
    let mut prompt = String::new();
    for (index, position) in branch.iter().enumerate().rev() {
        match position.read(snapshot)? {
            HistoryEntry::Custom { custom_type, data } if custom_type == MARK => {
                undone.get_or_insert(data.undone);
            }
            HistoryEntry::Message { message } if message.steering => {}
            HistoryEntry::Message { message } if message.role == "toolResult" => {
                has_commands |= !KNOWN_TOOLS.contains(&&*message.tool_name);
                if has_written_file(&message) {
                    writes.push(message.tool_call_id);
                }
            }
            HistoryEntry::CustomMessage { custom_type, .. } if custom_type == "goal-continuation" => {
                start = index;
                is_goal_round = true;
                "Next round of the goal".clone_into(&mut prompt);
                break;
            }
            entry => {
                if let Some(typed) = typed_text(&entry) {
                    start = index;
                    prompt = typed;
                    break;
                }
            }
        }
    }
    let (earlier, turn) = branch.split_at(start);
    // OMP dates that message by when it has planned the round, which is before the round begins.
    let dated = turn.get(usize::from(is_goal_round)).or(turn.first());
    let began = match dated {
        Some(position) => position.time(snapshot)?,
        None => None,
    };
    Ok(Step {
        began: began.unwrap_or_default(),
        entries: turn.iter().filter_map(|position| position.id.clone()).collect(),
        leaf: earlier.last().and_then(|position| position.id.clone()),
        undone: undone.unwrap_or_default(),
        writes,
        has_commands,
        prompt,
    })
}

fn has_written_file(result: &Message) -> bool {
    let is_file = result.details.get("xdev").is_none() && !result.text().contains("://");
    ["write", "edit"].contains(&&*result.tool_name) && !result.is_error && is_file
}

pub fn take(file: &Path, step: &Step, disk: Disk) -> io::Result<()> {
    let mark = json!({
        "type": "custom",
        "customType": MARK,
        "data": {"version": 1, "undone": step.undone},
        "id": uuid::Uuid::now_v7().to_string(),
        "parentId": step.leaf,
    });
    journal::append(file, mark, disk)
}
