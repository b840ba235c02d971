//! The model and the thinking level of a thread.

use serde::{Deserialize, Serialize};

/// `None` leaves a setting as it is.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Choice {
    pub model: Option<String>,
    pub thinking: Option<String>,
}

impl Choice {
    pub fn or(self, other: &Self) -> Self {
        Self {
            model: self.model.or_else(|| other.model.clone()),
            thinking: self.thinking.or_else(|| other.thinking.clone()),
        }
    }
}
