//! What is typed after `/undo` or `/redo`.

use omp_acp_agents::contract::Direction;
use omp_acp_policy::limits;

const YES: [&str; 2] = ["--yes", "-y"];

#[derive(Debug, PartialEq, Eq)]
pub struct Request {
    pub extent: Extent,
    /// To the question about files that may be the user's.
    pub has_yes: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Extent {
    Turns(usize),
    /// As they were typed.
    Paths(Vec<String>),
}

impl Request {
    /// `None` unless it fits [`usage`].
    pub fn parse(direction: Direction, argument: &str) -> Option<Self> {
        let (options, words): (Vec<String>, Vec<String>) = shlex::split(argument)?
            .into_iter()
            .partition(|word| word.starts_with('-'));
        if options.iter().any(|option| !YES.contains(&option.as_str())) {
            return None;
        }
        // An empty word counts as a number, and is then refused.
        let is_number = |word: &String| word.bytes().all(|byte| byte.is_ascii_digit());
        let extent = match &words[..] {
            [] => Extent::Turns(1),
            [word] if is_number(word) && direction == Direction::Undo => {
                let count = word.parse().ok();
                Extent::Turns(count.filter(|count| (1..=limits::UNDO_TURNS).contains(count))?)
            }
            _ if words.iter().any(is_number) => return None,
            _ => Extent::Paths(words),
        };
        Some(Self {
            extent,
            has_yes: !options.is_empty(),
        })
    }
}

pub fn usage(direction: Direction) -> String {
    let forms = match direction {
        Direction::Undo => format!("/undo [--yes] [N | PATH…], for 1 to {} turns", limits::UNDO_TURNS),
        Direction::Redo => "/redo [PATH…]".to_owned(),
    };
    format!(
        "Usage: {forms}. Put a path with a space in quotes, and `./` before one that is a number or begins with `-`."
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_a_count_of_turns_and_never_a_path() {
        let extent = |argument| Request::parse(Direction::Undo, argument).map(|request| request.extent);
        assert_eq!(extent("--yes 3"), Some(Extent::Turns(3)));
        assert_eq!(
            extent("./3 'a b'"),
            Some(Extent::Paths(vec!["./3".into(), "a b".into()]))
        );
        for refused in ["0", "101", "-1", "2 a", "''", "'open", "--all"] {
            assert_eq!(extent(refused), None, "{refused}");
        }
        assert_eq!(Request::parse(Direction::Redo, "2"), None);
    }
}
