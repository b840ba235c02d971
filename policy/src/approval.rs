//! What must happen before a tool runs above read-only.

use serde::Deserialize;

use crate::authority::Authority;
use crate::refusal::Refusal;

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

    /// For a call that only the user's own answer may allow.
    pub fn ask_unless_denied(&mut self) {
        self.only_reads = false;
        for ruling in [&mut self.by_rules, &mut self.by_settings] {
            if *ruling == Ruling::Allow {
                *ruling = Ruling::Prompt;
            }
        }
    }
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
