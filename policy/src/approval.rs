//! What must happen before a tool runs above read-only.

use serde::Deserialize;

use crate::authority::Authority;
use crate::permission::Needs;
use crate::profile::Profile;
use crate::refusal::Refusal;
use crate::rule::Rule;
use crate::rules::Rules;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ruling {
    Allow,
    Prompt,
    Deny,
}

/// What the user's own agent settings say about one call.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UserRules {
    pub only_reads: bool,
    /// By the rules for single tools and commands, with no blanket approval.
    pub by_rules: Ruling,
    /// By those rules and the blanket approval mode together.
    pub by_settings: Ruling,
}

impl UserRules {
    /// A write or a command of an agent that has no rules for them.
    pub const UNASKED: Self = Self {
        only_reads: false,
        by_rules: Ruling::Prompt,
        by_settings: Ruling::Allow,
    };
    pub const READS: Self = Self {
        only_reads: true,
        by_rules: Ruling::Allow,
        by_settings: Ruling::Allow,
    };
}

/// An earlier "always" answer that covers the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Always {
    Allow,
    Reject,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Approval {
    Run,
    Ask,
    Refuse(Refusal),
}

/// The mode that the user wants a thread in, and the one that it works in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThreadMode {
    wanted: Authority,
    has_sandbox: bool,
}

impl ThreadMode {
    pub fn new(wanted: Authority, has_sandbox: bool) -> Self {
        Self { wanted, has_sandbox }
    }

    /// The same thread in another mode.
    pub fn changed_to(self, wanted: Authority) -> Self {
        Self { wanted, ..self }
    }

    /// What the thread's record keeps.
    pub fn wanted(self) -> Authority {
        self.wanted
    }

    pub fn in_force(self) -> Authority {
        if self.has_sandbox {
            self.wanted
        } else {
            self.wanted.without_sandbox()
        }
    }

    pub fn lacks_sandbox(self) -> bool {
        self.wanted() != self.in_force()
    }

    /// What the mode gives before anything is known of the project.
    pub fn profile(self) -> Profile {
        Profile::of_mode(self.in_force())
    }

    pub fn only_reads(self) -> bool {
        self.profile().only_reads()
    }

    pub fn decide(self, mut user_rules: UserRules, rules: &Rules, needs: &Needs) -> Approval {
        let mut always = rules.verdict(self.in_force(), needs);
        if needs.is_confined && self.in_force() == Authority::Sandbox {
            always = always.or(Some(Always::Allow));
        }
        if !user_rules.only_reads && self.asks_each_time(needs) {
            if user_rules.by_rules == Ruling::Allow {
                user_rules.by_rules = Ruling::Prompt;
            }
            if always == Some(Always::Allow) {
                always = None;
            }
        }
        decide(self.in_force(), user_rules, always)
    }

    /// What "always" would add. With nothing here, it is not offered.
    pub fn to_offer(self, rules: &Rules, needs: &Needs) -> Vec<Rule> {
        if self.asks_each_time(needs) {
            return Vec::new();
        }
        rules.to_offer(self.in_force(), needs)
    }

    /// Whoever has chosen the sandbox counts on it. So no earlier answer and no setting lets a command run outside it.
    fn asks_each_time(self, needs: &Needs) -> bool {
        self.wanted == Authority::Sandbox && !needs.is_confined && !needs.is_write_or_tool
    }
}

pub fn decide(mode: Authority, user_rules: UserRules, always: Option<Always>) -> Approval {
    let ruling = match mode {
        Authority::ReadOnly | Authority::Plan if user_rules.only_reads => return Approval::Run,
        Authority::ReadOnly | Authority::Plan => return Approval::Refuse(Refusal::Write),
        Authority::Ask | Authority::Edits | Authority::Sandbox => user_rules.by_rules,
        Authority::Auto => user_rules.by_settings,
    };
    match (ruling, always) {
        (Ruling::Deny, _) => Approval::Refuse(Refusal::DeniedBySettings),
        (Ruling::Prompt, Some(Always::Reject)) => Approval::Refuse(Refusal::RejectedByRule),
        (Ruling::Prompt, None) => Approval::Ask,
        (Ruling::Prompt, Some(Always::Allow)) | (Ruling::Allow, _) => Approval::Run,
    }
}
