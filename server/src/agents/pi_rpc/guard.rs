//! Answers the guard extension's questions, from `policy` and from the thread.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use omp_acp_policy::confinement::Confinement;
use omp_acp_policy::profile::Loads;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::{instructions, secrets};
use serde::Deserialize;
use serde_json::{Value, json};

use super::frames::Message;
use super::gate::{Skills, Tools};
use super::tools::Change;
use super::{Link, gate, proposals, tools};
use crate::contract::{Answer, EditorRequest, Executable, Question, Signal};
use crate::disk::{Disk, blocking};
use crate::process::calls::Response;
use crate::secrets::credentials;
use crate::startup::Startup;
use crate::store::{Backup, FileChange, Version};
use crate::util::{Locked, fence};

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Request {
    Response(Response),
    Hello(Executable),
    /// A job has ended, and the runtime wants to tell the model.
    Report,
    /// Only in a trial.
    Model {
        body: String,
    },
    Secret {
        value: String,
    },
    Headers {
        headers: Value,
    },
    Credential {
        index: usize,
    },
    Context {
        path: PathBuf,
        text: String,
    },
    ToolCall {
        tool: String,
        input: Value,
        skills: Skills,
    },
    Open {
        path: PathBuf,
        own: Vec<PathBuf>,
    },
    WhyNot {
        tool: String,
    },
    Parts(proposals::Call),
    Approve(proposals::Proposed),
    /// A call that was allowed is writing a file.
    Writing(proposals::Write),
    /// A call that was allowed is about to change these.
    Changing {
        call: String,
        entry: String,
        files: Vec<Change>,
    },
    /// The agent is about to ask about a call by itself.
    OwnQuestion {
        tool: String,
        is_answered: bool,
    },
    /// The same for a subagent, which cannot.
    Confirm {
        title: String,
        message: String,
    },
    Plan {
        text: String,
    },
    Git {
        input: crate::git::Query,
    },
    Ran {
        call: String,
        tool: String,
        cwd: PathBuf,
        files: Vec<Change>,
        result: Option<Box<Message>>,
    },
    Editor(EditorRequest),
}

impl Link {
    /// An `Err` is thrown in the runtime, where the model reads it.
    pub(super) async fn answer(&self, request: Request) -> Result<Value, String> {
        match request {
            Request::Secret { value } => self.context.host.vault.learn(secrets::spellings(&value)),
            Request::Headers { headers } => {
                let headers = json!({"headers": headers});
                self.context.host.vault.learn(
                    secrets::configured(&headers)
                        .into_iter()
                        .flat_map(secrets::spellings)
                        .collect(),
                );
            }
            Request::Credential { index } => {
                let Startup { spec, credentials, .. } = &*self.context.startup;
                let command = credentials
                    .commands
                    .get(index)
                    .filter(|_| spec.profile.is_sandboxed)
                    .ok_or("no such command")?;
                let startup = self.context.startup.clone();
                let environment =
                    blocking(move |disk| startup.files.environment(&startup.spec.environment, disk)).await;
                let (output, code) = credentials::run(command, &environment, &self.context.host.vault).await;
                return Ok(json!({"output": output, "code": code}));
            }
            Request::Response(_) => {}
            Request::Report => {
                if let Some(listener) = self.context.listener() {
                    listener.await_turn().await;
                }
            }
            Request::Hello(program) => drop(self.reported.set(program)),
            Request::Model { body } => {
                let (host, model) = (
                    &self.context.host,
                    self.context.host.trial.as_ref().ok_or("this is no trial")?,
                );
                return model
                    .answer(&body, &host.vault)
                    .map(Value::from)
                    .map_err(|error| error.to_string());
            }
            Request::Context { path, text } => {
                let vet = move |confinement: &Confinement, disk| {
                    let admitted = instructions::admit_file(&path, confinement, &disk);
                    admitted.then(|| instructions::without_escaping_imports(&text, &path, confinement, &disk))
                };
                return Ok(json!(self.decide(vet).await?));
            }
            Request::ToolCall { tool, input, skills } => {
                let title = tools::call("", &tool, input.clone(), &self.startup().spec.place.cwd).title;
                let (tools, plans) = (self.tools, self.stream.locked().plans);
                if plans && Tools::is_plan_call(&tool, &input) {
                    return Ok(Value::Null);
                }
                let admit = move |confinement: &Confinement, disk| {
                    tools.admit_call(&tool, &input, &skills, &confinement.with_libraries(), &disk)
                };
                self.decide(admit)
                    .await?
                    .map_err(|refusal| self.refuse(refusal, title))?;
            }
            Request::Open { path, own } => self.admit_open(&path, own).await?,
            Request::WhyNot { tool } => {
                return Ok(json!(
                    self.tools.admit_name(&tool).err().unwrap_or(Refusal::Tool).explained()
                ));
            }
            Request::Git { input } => {
                return crate::git::ask(input, &self.startup(), &self.context.host)
                    .await
                    .map(Value::from);
            }
            Request::Plan { text } => {
                self.catch_up().await.map_err(|error| error.to_string())?;
                let listener = self.context.listener().ok_or(Refusal::Unattended.explained())?;
                return Ok(listener.review_plan(text).await.into());
            }
            Request::OwnQuestion { tool, is_answered } => self.own_questions.locked().expect(tool, is_answered),
            Request::Confirm { title, message } => {
                let listener = self.context.listener().ok_or(Refusal::Unattended.explained())?;
                let fence = fence(&message, 3);
                let answer = listener
                    .ask(Question::Confirm {
                        title,
                        message: format!("{fence}\n{message}\n{fence}"),
                    })
                    .await;
                return Ok(matches!(answer, Some(Answer::Allow { .. })).into());
            }
            Request::Changing { call, entry, files } => self.begin_backup(call, entry, files).await,
            Request::Parts(call) => return Ok(json!(proposals::parts(self, call))),
            Request::Approve(proposed) => return Ok(json!(proposals::approve(self, proposed).await?)),
            Request::Writing(write) => proposals::check_write(self, write).await?,
            Request::Ran {
                call,
                files,
                result: None,
                ..
            } => {
                self.end_backup(&call, &files).await;
                self.stream.locked().changes.insert(call, files);
            }
            Request::Ran {
                call,
                tool,
                cwd,
                files,
                result: Some(result),
            } => {
                self.end_backup(&call, &files).await;
                let ended = tools::ended(
                    Message {
                        tool_call_id: call,
                        tool_name: tool,
                        ..*result
                    },
                    files,
                    &cwd,
                );
                ended
                    .into_iter()
                    .take(1)
                    .for_each(|event| self.context.signal(Signal::Show(event)));
            }
            Request::Editor(request) => return self.use_editor(request).await,
        }
        Ok(Value::Null)
    }

    async fn begin_backup(&self, call: String, entry: String, files: Vec<Change>) {
        let files = blocking(move |disk| {
            let before = |Change { path, old, .. }| FileChange {
                before: Version::read(&path, old.as_deref(), disk),
                after: Version::Unknown,
                path,
            };
            files.into_iter().map(before).collect()
        });
        let backup = Backup {
            entry,
            call: call.clone(),
            files: files.await,
        };
        self.backups.locked().insert(call, backup);
    }

    async fn end_backup(&self, call: &str, seen: &[Change]) {
        let backup = self.backups.locked().remove(call);
        let Some((mut backup, listener)) = backup.zip(self.context.listener()) else {
            return;
        };
        let newest: HashMap<PathBuf, String> = seen
            .iter()
            .filter_map(|file| Some((file.path.clone(), file.new.clone()?)))
            .collect();
        let backup = blocking(move |disk| {
            for file in &mut backup.files {
                file.after = Version::read(&file.path, newest.get(&file.path).map(String::as_str), disk);
            }
            backup
        });
        listener.keep(backup.await).await;
    }

    async fn decide<T: Send + 'static>(
        &self,
        rule: impl FnOnce(&Confinement, Disk) -> T + Send + 'static,
    ) -> Result<T, String> {
        let startup = Some(self.startup())
            .filter(|startup| startup.spec.profile.loads != Loads::Project)
            .ok_or("this runtime has no gate")?;
        Ok(blocking(move |disk| rule(&startup.confinement, disk)).await)
    }

    fn refuse(&self, refusal: Refusal, action: String) -> String {
        self.context.signal(Signal::Refused(refusal, action));
        refusal.explained()
    }

    async fn admit_open(&self, path: &Path, own: Vec<PathBuf>) -> Result<(), String> {
        let (action, path) = (format!("Read {}", path.display()), path.to_owned());
        let admitted = self
            .decide(move |confinement, disk| gate::admit_open(&path, &own, &confinement.with_libraries(), &disk))
            .await?;
        admitted.map_err(|refusal| self.refuse(refusal, action))
    }

    async fn use_editor(&self, request: EditorRequest) -> Result<Value, String> {
        // The editor is outside the sandbox, so what it is asked to do passes the gate again.
        match &request {
            _ if !self.context.spec().profile.is_gated => {}
            EditorRequest::ReadFile(read) => self.admit_open(&read.path, Vec::new()).await?,
            _ => return Err(Refusal::Write.explained()),
        }
        let Some(listener) = self.context.listener() else {
            return Ok(Value::Null);
        };
        listener.use_editor(request).await.map_or(Ok(Value::Null), |reply| {
            Ok(json!({"result": reply.map_err(|error| error.message)?}))
        })
    }
}
