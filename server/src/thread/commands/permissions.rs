//! `/permissions`: listing the "always" answers, and dropping them.

use omp_acp_policy::approval::Always;
use omp_acp_policy::authority::Peer;
use omp_acp_policy::confinement::Files;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::rule::Rule;
use omp_acp_policy::rules::{Offer, Scope};

use super::CommandContext;
use crate::thread::Fault;
use crate::thread::rules::{self, RulesChange, StoredRules};

const USAGE: &str = "`/permissions drop N` drops one, and `/permissions clear` drops all.";

/// One line of the list.
struct ListedRule {
    scope: Scope,
    always: Always,
    rule: Rule,
}

impl ListedRule {
    fn label(&self) -> String {
        let offer = Offer {
            rules: vec![self.rule.clone()],
            scope: self.scope.clone(),
        };
        offer.label(self.always)
    }
}

/// Returns what to tell the user.
pub async fn run(argument: &str, context: &CommandContext<'_>) -> Result<String, Fault> {
    if context.attachment.client.caller.peer() == Peer::Guest {
        return Err(Fault::about("/permissions")(Refusal::OwnerOnly));
    }
    let stored = read(context).await;
    let words: Vec<&str> = argument.split_whitespace().collect();
    match words[..] {
        [] => Ok(list(&stored)),
        ["clear"] => {
            for (scope, _) in stored.scopes() {
                rules::change(context.thread, scope, RulesChange::Clear).await?;
            }
            Ok(list(&read(context).await))
        }
        ["drop", number] => {
            let Some(entry) = numbered(&stored, number) else {
                return Ok(format!("No rule has that number.\n\n{}", list(&stored)));
            };
            let label = entry.label();
            rules::change(context.thread, entry.scope, RulesChange::Drop(entry.always, entry.rule)).await?;
            Ok(format!("Dropped: {label}.\n\n{}", list(&read(context).await)))
        }
        _ => Ok(format!("`/permissions` lists the rules. {USAGE}")),
    }
}

async fn read(context: &CommandContext<'_>) -> StoredRules {
    let id = context.thread.id.clone();
    let cwd = context.view.cwd.clone();
    let home = context.attachment.client.environment.home();
    context
        .thread
        .threads
        .with_store(move |store, disk| StoredRules::read(store, &id, &cwd, &disk.resolve(&home), disk))
        .await
}

fn entries(stored: &StoredRules) -> Vec<ListedRule> {
    let mut entries = Vec::new();
    for (scope, rules) in stored.scopes() {
        for (always, rule) in rules.iter() {
            entries.push(ListedRule {
                scope: scope.clone(),
                always,
                rule: rule.clone(),
            });
        }
    }
    entries
}

/// The list counts from 1.
fn numbered(stored: &StoredRules, number: &str) -> Option<ListedRule> {
    let index = number.parse::<usize>().ok()?.checked_sub(1)?;
    entries(stored).into_iter().nth(index)
}

fn list(stored: &StoredRules) -> String {
    let mut lines = Vec::new();
    for (index, entry) in entries(stored).iter().enumerate() {
        lines.push(format!("{}. {}", index + 1, entry.label()));
    }
    if lines.is_empty() {
        lines.push("No \"always\" answers are in force.".to_owned());
    } else {
        lines.push(format!("\n{USAGE}"));
    }
    if let Some(damage) = &stored.damage {
        lines.push(format!("\n{damage}"));
    }
    lines.join("\n")
}
