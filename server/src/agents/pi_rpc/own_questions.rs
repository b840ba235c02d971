//! The questions that OMP is about to ask by itself, so that the user is not asked about one call twice.

/// In the order in which the guard has announced them.
#[derive(Default)]
pub struct OwnQuestions(Vec<Expected>);

struct Expected {
    tool: String,
    is_answered: bool,
}

impl OwnQuestions {
    pub fn expect(&mut self, tool: String, is_answered: bool) {
        self.0.push(Expected { tool, is_answered });
    }

    /// Removes the announcement of a question that has now come, and returns whether the user's yes covers it.
    ///
    /// OMP's question names only the tool. So if one of several calls of that tool still needs a question,
    /// they all get one.
    pub fn take(&mut self, tool: &str) -> bool {
        let Some(first) = self.0.iter().position(|expected| expected.tool == tool) else {
            return false;
        };
        let is_answered = self
            .0
            .iter()
            .all(|expected| expected.tool != tool || expected.is_answered);
        self.0.remove(first);
        for expected in self.0.iter_mut().filter(|expected| expected.tool == tool) {
            expected.is_answered = is_answered;
        }
        is_answered
    }
}
