//! Which runtime a turn gets in a project that may hold code, and the question that settles it.

use std::path::Path;
use std::sync::Arc;

use omp_acp_policy::authority::Authority;
use omp_acp_policy::confinement::Files;
use omp_acp_policy::profile::{AgentKind, Profile, Project};
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::trust::{ThreadAnswer, Trust};

use super::actor::Change;
use super::{Attachment, Client, Fault, Message, Thread, Threads, View};
use crate::contract::{Answer, Event, Question};
use crate::disk::blocking;
use crate::pool::{Lease, User};
use crate::startup::{Place, ProjectFiles, Spec};
use crate::store;

impl Threads {
    async fn project_code(&self, spec: &Spec) -> Vec<String> {
        let (files, cwd, home) = (
            self.pool.agent.project_files(),
            spec.place.cwd.clone(),
            spec.environment.home(),
        );
        blocking(move |disk| {
            files
                .unwrap_or(&ProjectFiles::ANY)
                .found(&cwd, &disk.resolve(&home), disk)
        })
        .await
    }

    /// For work that cannot wait for a question. An agent that would load the project's code stays out of the project.
    pub(super) async fn before_any_answer(&self, id: &str, spec: Spec) -> Result<Spec, Fault> {
        if spec.profile.is_gated {
            return Ok(spec);
        }
        match self.trust(id, &spec.place.cwd).await {
            Trust::Folder => {
                return Ok(Spec {
                    profile: profile_in(Authority::Ask, true),
                    ..spec
                });
            }
            _ if self.pool.agent.project_files().is_some() || self.project_code(&spec).await.is_empty() => {
                return Ok(spec);
            }
            _ => {}
        }
        let store = self.pool.host.store.clone();
        let place = blocking(move |disk| {
            store
                .folder("empty", disk)
                .map(|empty| Place::new(empty, Vec::new(), disk))
        })
        .await?;
        Ok(Spec { place, ..spec })
    }
}

impl Thread {
    /// Returns the runtime for a turn in `mode`, and whether the project is trusted.
    pub(super) async fn lease(
        &self,
        attachment: &Attachment,
        view: &View,
        mode: Authority,
    ) -> Result<(Lease, bool), Fault> {
        let (threads, client, directories) = (
            &self.threads,
            &attachment.client,
            view.settings.directories(&attachment.more_directories),
        );
        let (pool, can_close) = (&threads.pool, threads.pool.agent.project_files().is_some());
        let spec = async |mode, is_trusted| {
            let spec = threads.spec(client, view.cwd.clone(), &directories, mode).await?;
            Ok::<_, Fault>(Spec {
                profile: profile_in(mode, is_trusted),
                ..spec
            })
        };
        let lease = async |spec: Spec| {
            let mcp_servers = if !spec.profile.starts_mcp_servers {
                Vec::new()
            } else {
                attachment.mcp_servers.clone()
            };
            pool.lease(
                User {
                    client: client.id,
                    thread: self.id.clone(),
                    mcp_servers,
                },
                spec,
            )
            .await
        };
        let (mut trust, mut mode, mut closed) = (threads.trust(&self.id, &view.cwd).await, mode, None);
        let untrusted = spec(mode, false).await?;
        if !Profile::of_mode(mode).is_gated && !trust.is_trusted() {
            let mut found = threads.project_code(&untrusted).await;
            if found.is_empty() && can_close && trust != Trust::Never {
                let servers = closed
                    .insert(lease(untrusted).await?)
                    .runtime
                    .driver()
                    .await?
                    .language_servers()
                    .await;
                found.extend(servers.iter().map(|name| format!("the language server {name}")));
            }
            if trust.asks_about(&found) {
                trust = self.ask_trust(client, &view.cwd, found.clone()).await?;
            }
            if !can_close && !found.is_empty() && !trust.is_trusted() {
                self.send(Message::Show(Event::warning(
                    "This agent cannot leave out the project's code, so the turn is read-only.",
                )));
                mode = Authority::ReadOnly;
            }
        }
        let lease = match closed.filter(|_| !trust.is_trusted()) {
            Some(closed) => closed,
            None => lease(spec(mode, trust.is_trusted()).await?).await?,
        };
        // A spare starts when nobody can be asked, so it loads a project only on a lasting answer.
        let is_lasting = trust == Trust::Folder;
        if Profile::of_mode(mode).is_gated && client.caller.may_have(Authority::Ask) && (can_close || is_lasting) {
            spec(Authority::Ask, is_lasting)
                .await
                .into_iter()
                .for_each(|raised| pool.want_spare(Arc::new(raised)));
        }
        if Profile::of_mode(mode).is_gated || is_lasting || (can_close && !trust.is_trusted()) {
            pool.want_spare(lease.runtime.startup.spec.clone());
        }
        Ok((lease, trust.is_trusted()))
    }

    async fn ask_trust(&self, client: &Client, cwd: &Path, about: Vec<String>) -> Result<Trust, Fault> {
        let question = Question::Trust {
            folder: cwd.to_owned(),
            would_load: about.clone(),
        };
        let (trusted, is_lasting) = match self.ask_in_turn(&question).await {
            Ok(Answer::Allow { always }) => (true, always),
            Ok(Answer::Reject { always }) => (false, always),
            Ok(Answer::Text(_) | Answer::GoOn(_)) | Err(Refusal::Rejected) => (false, false),
            Err(_) => return Ok(Trust::Undecided(about)),
        };
        let (store, folder, home) = (
            self.threads.pool.host.store.clone(),
            cwd.to_owned(),
            client.environment.home(),
        );
        match blocking(move |disk| is_lasting.then(|| store::trust::set(&store, &folder, Some(trusted), &home, disk)))
            .await
        {
            Some(Ok(_)) => return Ok(self.threads.trust(&self.id, cwd).await),
            Some(Err(error)) => self.send(Message::Show(Event::Warning(format!(
                "The answer holds for this thread only. {error}"
            )))),
            None => {}
        }
        let answer = ThreadAnswer {
            folder: cwd.to_owned(),
            trusted,
            about,
        };
        self.ask(|reply| Message::Change(Change::Trust(answer), reply))
            .await??;
        Ok(self.threads.trust(&self.id, cwd).await)
    }
}

pub fn profile_in(mode: Authority, is_trusted: bool) -> Profile {
    let project = if is_trusted {
        Project::Trusted
    } else {
        Project::WithoutCode
    };
    Profile::of(mode, project, AgentKind::CanLeaveOutProject)
}
