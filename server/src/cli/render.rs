//! A thread as lines of a terminal. Only the escape sequences of our own colours are in them.

use std::fmt::Write;

use agent_client_protocol::v1::schema as wire;
use anstyle::{AnsiColor, Style};
use omp_acp_checkpoint::diff::{Sign, hunks};

use super::printable;
use crate::acp::excerpt;

/// How many lines of a tool's output are shown. What a question is about is never cut.
const LINES: usize = 8;
/// The same for one file's diff, and how much of each of its lines.
const DIFF_LINES: usize = 400;
const DIFF_LINE_BYTES: usize = 1000;

pub fn paint(style: impl Into<Style>, text: &str) -> String {
    let style: Style = style.into();
    let mut painted = String::new();
    for line in printable(text).lines() {
        let _ = writeln!(painted, "{style}{line}{style:#}");
    }
    painted
}

pub fn faint(text: &str) -> String {
    paint(Style::new().dimmed(), text)
}

pub fn text_of(block: &wire::ContentBlock) -> &str {
    match block {
        wire::ContentBlock::Text(block) => &block.text,
        wire::ContentBlock::ResourceLink(link) => &link.name,
        wire::ContentBlock::Image(_) => "[an image]",
        _ => "[a file]",
    }
}

/// Without the fence around a tool's output.
pub fn plain(content: &wire::ToolCallContent) -> &str {
    let wire::ToolCallContent::Content(wire::Content { content, .. }) = content else {
        return "";
    };
    let text = text_of(content);
    match text.split_once('\n') {
        Some((fence, rest)) if fence.starts_with("```") => rest.strip_suffix(fence).unwrap_or(text),
        _ => text,
    }
}

/// Each line with its style.
fn diff_lines(diff: &wire::Diff) -> Vec<(Style, String)> {
    let faint = Style::new().dimmed();
    let lines_before = usize::try_from(excerpt::lines_before(diff)).unwrap_or_default();
    let old = diff.old_text.as_deref().unwrap_or_default();
    let mut lines = vec![(faint, diff.path.to_string_lossy().into_owned())];
    for hunk in hunks(old.as_bytes(), diff.new_text.as_bytes()) {
        lines.push((faint, hunk.header(lines_before)));
        for (sign, line) in hunk.lines {
            let style = match sign {
                Sign::Added => AnsiColor::Green.on_default(),
                Sign::Removed => AnsiColor::Red.on_default(),
                Sign::Same => faint,
            };
            lines.push((
                style,
                format!("{}{}", char::from(sign as u8), String::from_utf8_lossy(line)),
            ));
        }
    }
    lines
}

fn whole_diff(diff: &wire::Diff) -> String {
    diff_lines(diff)
        .iter()
        .map(|(style, line)| paint(*style, line))
        .collect()
}

fn start_of_diff(diff: &wire::Diff) -> String {
    let lines = diff_lines(diff);
    let mut shown = String::new();
    for (style, line) in lines.iter().take(DIFF_LINES) {
        let start = &line[..line.floor_char_boundary(DIFF_LINE_BYTES)];
        let ending = if start.len() < line.len() { "…" } else { "" };
        shown += &paint(*style, &format!("{start}{ending}"));
    }
    let more = lines.len().saturating_sub(DIFF_LINES);
    if more > 0 {
        shown += &faint(&format!("… and {more} more lines, which `omp-acp diff` prints"));
    }
    shown
}

/// What a tool has returned, with long text cut short.
pub fn output(content: &[wire::ToolCallContent]) -> String {
    let show = |item: &wire::ToolCallContent| match item {
        wire::ToolCallContent::Diff(change) => start_of_diff(change),
        _ => first_lines(plain(item)),
    };
    content.iter().map(show).collect()
}

fn first_lines(text: &str) -> String {
    let mut shown = String::new();
    let mut lines = text.lines();
    for line in lines.by_ref().take(LINES) {
        shown += &faint(&format!("  {line}"));
    }
    let more = lines.count();
    if more > 0 {
        shown += &faint(&format!("  … and {more} more lines"));
    }
    shown
}

pub fn plan(plan: &wire::Plan) -> String {
    let mut shown = String::new();
    for entry in &plan.entries {
        let is_done = entry.status == wire::PlanEntryStatus::Completed;
        let mark = if is_done { 'x' } else { ' ' };
        shown += &faint(&format!("  [{mark}] {}", entry.content));
    }
    shown
}

/// The request, and its options by number.
pub fn question(request: &wire::RequestPermissionRequest) -> String {
    let call = &request.tool_call.fields;
    let title = call.title.as_deref().unwrap_or_default();
    let mut shown = paint(AnsiColor::Yellow.on_default(), &format!("? {title}"));
    for item in call.content.as_deref().unwrap_or_default() {
        shown += &match item {
            wire::ToolCallContent::Diff(change) => whole_diff(change),
            _ => paint(Style::new(), plain(item)),
        };
    }
    for (index, option) in request.options.iter().enumerate() {
        let _ = writeln!(shown, "  {}. {}", index + 1, printable(&option.name));
    }
    shown
}

/// A number, `y` or `n`. A `y` is never an "always".
pub fn answer(request: &wire::RequestPermissionRequest, typed: &str) -> Option<wire::RequestPermissionResponse> {
    let of_kind = |kind| request.options.iter().find(|option| option.kind == kind);
    let option = match &*typed.trim().to_lowercase() {
        "y" | "yes" => of_kind(wire::PermissionOptionKind::AllowOnce),
        "n" | "no" => of_kind(wire::PermissionOptionKind::RejectOnce),
        number => request.options.get(number.parse::<usize>().ok()?.checked_sub(1)?),
    };
    let chosen = wire::SelectedPermissionOutcome::new(option?.option_id.clone());
    Some(wire::RequestPermissionResponse::new(
        wire::RequestPermissionOutcome::Selected(chosen),
    ))
}
