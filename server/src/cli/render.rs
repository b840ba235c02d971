//! A thread as lines of a terminal. Only the escape sequences of our own colours are in them.

use std::time::Duration;

use agent_client_protocol::v1::schema as wire;
use anstyle::{AnsiColor, Style};
use similar::TextDiff;

use super::printable;

/// Of a tool's output. What is asked about is never cut.
const LINES: usize = 8;

pub fn paint(style: impl Into<Style>, text: &str) -> String {
    let style: Style = style.into();
    printable(text)
        .lines()
        .map(|line| format!("{style}{line}{style:#}\n"))
        .collect()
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
    let fenced = text
        .split_once('\n')
        .filter(|(fence, _)| fence.starts_with("```"))
        .and_then(|(fence, rest)| rest.strip_suffix(fence));
    fenced.unwrap_or(text)
}

fn diff(diff: &wire::Diff) -> String {
    let lines = TextDiff::configure()
        .timeout(Duration::from_secs(1))
        .diff_lines(diff.old_text.as_deref().unwrap_or_default(), &diff.new_text);
    let line = |line: &str| match line.chars().next() {
        Some('+') => paint(AnsiColor::Green.on_default(), line),
        Some('-') => paint(AnsiColor::Red.on_default(), line),
        _ => faint(line),
    };
    faint(&diff.path.to_string_lossy())
        + &lines
            .unified_diff()
            .missing_newline_hint(false)
            .to_string()
            .lines()
            .map(line)
            .collect::<String>()
}

pub fn content(content: &[wire::ToolCallContent], is_whole: bool) -> String {
    let item = |item: &wire::ToolCallContent| match item {
        wire::ToolCallContent::Diff(change) => diff(change),
        _ if is_whole => paint(Style::new(), plain(item)),
        _ => {
            let more = plain(item)
                .lines()
                .count()
                .checked_sub(LINES + 1)
                .map(|more| format!("… and {} more lines", more + 1));
            plain(item)
                .lines()
                .take(LINES)
                .chain(more.as_deref())
                .map(|line| faint(&format!("  {line}")))
                .collect()
        }
    };
    content.iter().map(item).collect()
}

/// The request, and its options by number.
pub fn question(request: &wire::RequestPermissionRequest) -> String {
    let call = &request.tool_call.fields;
    let options = (1..)
        .zip(&request.options)
        .map(|(number, option): (u8, _)| format!("  {number}. {}\n", printable(&option.name)));
    paint(
        AnsiColor::Yellow.on_default(),
        &format!("? {}", call.title.as_deref().unwrap_or_default()),
    ) + &content(call.content.as_deref().unwrap_or_default(), true)
        + &options.collect::<String>()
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
