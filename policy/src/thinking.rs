//! A thread's thinking level, when its model changes.

pub const RISING: [&str; 7] = ["off", "minimal", "low", "medium", "high", "xhigh", "max"];

/// `wanted` if it is offered, else the nearest level below it. Thinking that was on stays on if it can.
pub fn clip<'a>(wanted: &str, offered: &'a [String]) -> Option<&'a str> {
    let rank = |level: &str| RISING.iter().position(|known| *known == level);
    let offered = || offered.iter().map(String::as_str);
    let thinking = || offered().filter(|level| rank(level) > Some(0));
    offered()
        .find(|level| *level == wanted)
        .or_else(|| {
            thinking()
                .filter(|level| rank(level) < rank(wanted))
                .max_by_key(|level| rank(level))
        })
        .or_else(|| thinking().min_by_key(|level| rank(level)))
        .or_else(|| offered().next())
}
