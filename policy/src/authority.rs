//! How much a thread may do, and who may ask for how much.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::refusal::Refusal;

/// A thread's ACP modes, in rising order. All but `Plan` are also the operator's ceilings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Authority {
    ReadOnly,
    Plan,
    Ask,
    Edits,
    Sandbox,
    Auto,
}

impl Authority {
    pub const ALL: [Self; 6] = [
        Self::ReadOnly,
        Self::Plan,
        Self::Ask,
        Self::Edits,
        Self::Sandbox,
        Self::Auto,
    ];
    pub const CEILINGS: [Self; 5] = [Self::ReadOnly, Self::Ask, Self::Edits, Self::Sandbox, Self::Auto];

    pub fn id(self) -> &'static str {
        match self {
            Self::ReadOnly => "read-only",
            Self::Plan => "plan",
            Self::Ask => "ask",
            Self::Edits => "edits",
            Self::Sandbox => "sandbox",
            Self::Auto => "auto",
        }
    }

    /// As an editor shows it.
    pub fn name(self) -> &'static str {
        match self {
            Self::ReadOnly => "Read-only",
            Self::Plan => "Plan",
            Self::Ask => "Ask",
            Self::Edits => "Edits",
            Self::Sandbox => "Sandbox",
            Self::Auto => "Auto",
        }
    }

    pub fn description(self) -> &'static str {
        match self {
            Self::ReadOnly => "Reads this project. Changes and runs nothing",
            Self::Plan => "Reads this project, and puts a plan to you",
            Self::Ask => "Asks before each write and command",
            Self::Edits => "Edits this project unasked, and asks before commands",
            Self::Sandbox => "Works unasked on a copy of this project, until you apply its changes",
            Self::Auto => "Writes and runs commands as the agent's settings say",
        }
    }

    /// Where no sandbox can be had, `ask` stands in for that mode.
    pub fn without_sandbox(self) -> Self {
        if self == Self::Sandbox { Self::Ask } else { self }
    }

    /// The ceiling that it needs.
    pub fn level(self) -> Self {
        if self == Self::Plan { Self::ReadOnly } else { self }
    }
}

impl fmt::Display for Authority {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.id())
    }
}

impl FromStr for Authority {
    type Err = Refusal;

    fn from_str(id: &str) -> Result<Self, Refusal> {
        Self::ALL
            .into_iter()
            .find(|mode| mode.id() == id)
            .ok_or(Refusal::UnknownOption)
    }
}

/// Who is on the other end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peer {
    /// The same account on the socket, with no proof.
    Guest,
    /// The same account on the socket, with the proof.
    Owner,
    /// The editor that started this process.
    Stdio,
}

/// A peer, with the most that it may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caller {
    peer: Peer,
    ceiling: Authority,
    start: Authority,
    has_sandbox: bool,
}

impl Caller {
    pub fn new(peer: Peer, operator_ceiling: Authority) -> Self {
        let ceiling = if peer == Peer::Guest {
            Authority::ReadOnly
        } else {
            operator_ceiling
        };
        Self {
            peer,
            ceiling,
            start: Authority::Ask,
            has_sandbox: false,
        }
    }

    /// Says whether this machine and this agent can have a sandbox.
    pub fn with_sandbox(self, has_sandbox: bool) -> Self {
        Self { has_sandbox, ..self }
    }

    pub fn has_sandbox(self) -> bool {
        self.has_sandbox && self.may_have(Authority::Sandbox)
    }

    pub fn starting_in(self, mode: Option<Authority>) -> Self {
        Self {
            start: mode.unwrap_or(self.start),
            ..self
        }
    }

    pub fn peer(self) -> Peer {
        self.peer
    }

    pub fn is_owner(self) -> bool {
        !matches!(self.peer, Peer::Guest)
    }

    pub fn may_have(self, mode: Authority) -> bool {
        mode.level() <= self.ceiling
    }

    /// The modes that it is offered.
    pub fn modes(self) -> impl Iterator<Item = Authority> {
        Authority::ALL
            .into_iter()
            .filter(move |mode| self.may_have(*mode) && (*mode != Authority::Sandbox || self.has_sandbox))
    }

    /// The mode of a new thread, or of a stored one that was left in `stored`.
    pub fn starting_mode(self, stored: Option<Authority>) -> Authority {
        let wanted = stored.unwrap_or(self.start);
        if self.may_have(wanted) {
            wanted
        } else {
            self.ceiling.min(wanted.without_sandbox())
        }
    }

    /// The modes in which an approved plan can go on.
    pub fn modes_after_plan(self) -> impl Iterator<Item = Authority> {
        self.modes()
            .filter(move |mode| mode.level() > Authority::ReadOnly || *mode == self.ceiling)
    }

    pub fn choose_mode(self, id: &str) -> Result<Authority, Refusal> {
        let mode = if id == "default" {
            self.starting_mode(None)
        } else {
            id.parse()?
        };
        if self.may_have(mode) {
            return Ok(mode);
        }
        match self.peer {
            Peer::Guest => Err(Refusal::OwnerOnly),
            Peer::Owner | Peer::Stdio => Err(Refusal::AboveCeiling),
        }
    }

    /// What to tell a user whose read-only thread has refused something.
    pub fn how_to_allow_more(self) -> &'static str {
        if self.may_have(Authority::Ask) {
            return "To allow more, switch this thread's mode to Ask.";
        }
        match self.peer {
            Peer::Guest => "To allow more, connect through `omp-acp-shim` to a daemon started with `--authority ask`.",
            Peer::Owner => {
                "To allow more, run `omp-acp service install --authority ask`, or start the daemon by hand with `--authority ask`."
            }
            Peer::Stdio => "To allow more, start omp-acp with `--authority ask`.",
        }
    }
}
