//! Who decides about a runtime's tool calls.

use omp_acp_policy::profile::Profile;

use super::gate::{Gate, Tools};

#[derive(Clone, Copy)]
pub enum Judge {
    Gate(Gate),
    /// The thread, by its mode and the user's answers. Some calls need a trusted project as well.
    Thread {
        is_trusted: bool,
    },
}

impl Judge {
    pub fn of(profile: Profile, tools: &'static Tools) -> Self {
        match profile {
            Profile::ReadOnly => Self::Gate(Gate { tools, plans: false }),
            Profile::Plan => Self::Gate(Gate { tools, plans: true }),
            Profile::Untrusted => Self::Thread { is_trusted: false },
            Profile::Trusted => Self::Thread { is_trusted: true },
            Profile::Sandboxed { is_trusted } => Self::Thread { is_trusted },
        }
    }

    pub fn gate(self) -> Option<Gate> {
        match self {
            Self::Gate(gate) => Some(gate),
            Self::Thread { .. } => None,
        }
    }

    pub fn trusts_project(self) -> bool {
        matches!(self, Self::Thread { is_trusted: true })
    }
}
