//! The "always" answers that count in a thread: reading them, adding to them, and `/permissions`.

use std::path::Path;

use omp_acp_policy::approval::Always;
use omp_acp_policy::authority::Peer;
use omp_acp_policy::confinement::Files;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::rule::Rule;
use omp_acp_policy::rules::{Offer, Project, Rules, Scope};

use super::actor::Change;
use super::{Client, Fault, Message, Thread};
use crate::disk::{Disk, blocking};
use crate::store::trust::in_repository;
use crate::store::{self, Store};

const USAGE: &str = "`/permissions drop N` drops one, and `/permissions clear` drops all.";

/// What is stored at one moment. Another thread or process may change it at any time, so it is read for each use.
#[derive(Default)]
pub struct StoredRules {
    of_thread: Rules,
    of_project: Rules,
    /// `None` in a folder that is too broad to be one, and where its rules cannot be read.
    pub project: Option<Project>,
    /// Why the project's rules cannot be read.
    pub damage: Option<String>,
}

/// One line of the list.
struct Entry {
    scope: Scope,
    always: Always,
    rule: Rule,
}

enum RulesChange {
    Add(Always, Vec<Rule>),
    Drop(Always, Rule),
    Clear,
}

impl StoredRules {
    pub fn read(store: &Store, thread: &str, cwd: &Path, home: &Path, disk: Disk) -> Self {
        let of_thread = store
            .record(thread, disk)
            .map(|record| record.rules)
            .unwrap_or_default();
        let mut stored = Self {
            of_thread,
            ..Self::default()
        };
        let Some(project) = Project::of(cwd, in_repository(cwd, disk).as_deref(), home) else {
            return stored;
        };
        match store::project_rules::read(store, &project, disk) {
            Ok(rules) => {
                stored.of_project = rules;
                stored.project = Some(project);
            }
            Err(error) => stored.damage = Some(format!("The project's rules cannot be read: {error}.")),
        }
        stored
    }

    pub fn in_force(&self) -> Rules {
        self.of_thread.with(&self.of_project)
    }

    fn scopes(&self) -> Vec<(Scope, &Rules)> {
        let mut scopes = Vec::new();
        if let Some(project) = &self.project {
            scopes.push((Scope::Project(project.clone()), &self.of_project));
        }
        scopes.push((Scope::Thread, &self.of_thread));
        scopes
    }

    fn entries(&self) -> Vec<Entry> {
        let mut entries = Vec::new();
        for (scope, rules) in self.scopes() {
            for (always, rule) in rules.iter() {
                entries.push(Entry {
                    scope: scope.clone(),
                    always,
                    rule: rule.clone(),
                });
            }
        }
        entries
    }

    fn list(&self) -> String {
        let entries = self.entries();
        let mut text = String::new();
        for (index, entry) in entries.iter().enumerate() {
            text += &format!("{}. {}\n", index + 1, entry.label());
        }
        if entries.is_empty() {
            text += "No \"always\" answers are in force.";
        } else {
            text += &format!("\n{USAGE}");
        }
        if let Some(damage) = &self.damage {
            text += &format!("\n\n{damage}");
        }
        text
    }
}

impl Entry {
    fn label(&self) -> String {
        Offer {
            rules: vec![self.rule.clone()],
            scope: self.scope.clone(),
        }
        .label(self.always)
    }
}

impl RulesChange {
    fn apply(self, rules: &mut Rules) {
        match self {
            Self::Add(always, added) => rules.add(always, &added),
            Self::Drop(always, rule) => rules.remove(always, &rule),
            Self::Clear => *rules = Rules::default(),
        }
    }
}

impl Thread {
    pub(super) async fn keep_answer(&self, always: Always, offer: &Offer) -> Result<(), Fault> {
        self.change_rules(offer.scope.clone(), RulesChange::Add(always, offer.rules.clone()))
            .await
    }

    /// Carries out `/permissions`, and returns what to tell the user.
    pub(super) async fn permissions(&self, argument: &str, client: &Client, cwd: &Path) -> Result<String, Fault> {
        if client.caller.peer() == Peer::Guest {
            return Err(Fault::about("/permissions")(Refusal::OwnerOnly));
        }
        let stored = self.stored_rules(client, cwd).await;
        let words: Vec<&str> = argument.split_whitespace().collect();
        let done = match words[..] {
            [] => return Ok(stored.list()),
            ["clear"] => {
                for (scope, _) in stored.scopes() {
                    self.change_rules(scope, RulesChange::Clear).await?;
                }
                String::new()
            }
            ["drop", number] => {
                let index = number.parse::<usize>().ok().and_then(|number| number.checked_sub(1));
                let Some(entry) = index.and_then(|index| stored.entries().into_iter().nth(index)) else {
                    return Ok(format!("No rule has that number.\n\n{}", stored.list()));
                };
                let dropped = format!("Dropped: {}.\n\n", entry.label());
                self.change_rules(entry.scope, RulesChange::Drop(entry.always, entry.rule))
                    .await?;
                dropped
            }
            _ => return Ok(format!("`/permissions` lists the rules. {USAGE}")),
        };
        Ok(done + &self.stored_rules(client, cwd).await.list())
    }

    async fn stored_rules(&self, client: &Client, cwd: &Path) -> StoredRules {
        let store = self.threads.pool.host.store.clone();
        let id = self.id.clone();
        let cwd = cwd.to_owned();
        let home = client.environment.home();
        blocking(move |disk| StoredRules::read(&store, &id, &cwd, &disk.resolve(&home), disk)).await
    }

    async fn change_rules(&self, scope: Scope, change: RulesChange) -> Result<(), Fault> {
        let apply = move |rules: &mut Rules| change.apply(rules);
        match scope {
            Scope::Thread => {
                self.ask(|reply| Message::Change(Change::Rules(Box::new(apply)), reply))
                    .await?
            }
            Scope::Project(project) => {
                let store = self.threads.pool.host.store.clone();
                blocking(move |disk| store::project_rules::change(&store, &project, apply, disk))
                    .await
                    .map_err(Fault::Store)
            }
        }
    }
}
