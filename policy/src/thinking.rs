//! A thread's thinking level, when its model changes.

pub const RISING: [&str; 7] = ["off", "minimal", "low", "medium", "high", "xhigh", "max"];

/// `wanted` if it is offered, else the nearest level below it. Thinking that was on stays on if it can.
pub fn clip<'a>(wanted: &str, offered: &'a [String]) -> Option<&'a str> {
    if let Some(level) = offered.iter().find(|level| *level == wanted) {
        return Some(level);
    }
    let levels = offered.iter().map(String::as_str);
    let thinking = levels.filter(|level| rank(level) > rank("off"));
    let lower = thinking.clone().filter(|level| rank(level) < rank(wanted));
    if let Some(nearest) = lower.max_by_key(|level| rank(level)) {
        return Some(nearest);
    }
    if let Some(lowest) = thinking.min_by_key(|level| rank(level)) {
        return Some(lowest);
    }
    offered.first().map(String::as_str)
}

/// `None` for a level that we do not know, which compares as lower than any other.
fn rank(level: &str) -> Option<usize> {
    RISING.iter().position(|known| *known == level)
}
