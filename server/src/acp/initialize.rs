//! `initialize`, and the `_meta` that its result shares with others.

use std::collections::HashMap;
use std::sync::Arc;

use agent_client_protocol::v1::schema as wire;
use omp_acp_agents::startup::Services;
use omp_acp_policy::approval::ThreadMode;
use omp_acp_policy::authority::{Authority, Peer};
use omp_acp_policy::disclosure::Disclosure;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::surface::{self, Method};
use serde_json::{Map, Value, json};

use super::connection::Connection;
use super::editor::EditorLink;
use super::params::SavedState;
use crate::thread::{Client, OptionalUpdates};

pub const AUTH_METHOD: &str = "omp-setup";

impl Connection {
    pub(super) fn initialize(&self, request: wire::InitializeRequest, link: &EditorLink) -> wire::InitializeResponse {
        self.note_client(&request);
        let mut auth_methods = Vec::new();
        if surface::serves(Method::Authenticate, self.caller) {
            auth_methods.extend(self.auth_method(&request.client_capabilities));
        }
        link.save_in_shim("", Some(&SavedState::Initialize(Box::new(request))));
        let starting_mode = ThreadMode::new(self.caller.starting_mode(None), self.caller.has_sandbox()).in_force();
        let mut own = self.meta(starting_mode, None, &[], false);
        own.extend(meta("steering", json!({"supported": self.offers.has(Method::Steer)})));
        wire::InitializeResponse::new(agent_client_protocol::schema::ProtocolVersion::V1)
            .agent_info(wire::Implementation::new("omp-acp", env!("CARGO_PKG_VERSION")).title("omp-acp"))
            .agent_capabilities(self.capabilities())
            .auth_methods(auth_methods)
            .meta(own)
    }

    pub(super) fn note_client(&self, request: &wire::InitializeRequest) {
        let wire::ClientCapabilities {
            fs,
            terminal,
            elicitation,
            subagents,
            session,
            meta,
            ..
        } = &request.client_capabilities;
        let offered = Services {
            read_text_file: fs.read_text_file,
            write_text_file: fs.write_text_file,
            terminal: *terminal,
        };
        let is_elsewhere = self.caller.peer() != Peer::Guest && self.environment.is_of_ssh_command();
        let _ = self.client.set(Arc::new(Client {
            id: self.id,
            caller: self.caller,
            name: request.client_info.as_ref().map(|info| info.name.clone()),
            environment: self.environment.clone(),
            services: if is_elsewhere { Services::default() } else { offered },
            has_files_elsewhere: is_elsewhere && (offered.read_text_file || offered.write_text_file),
            optional_updates: OptionalUpdates {
                notices: session.as_ref().is_some_and(|session| session.notices.is_some()),
                compaction: session.as_ref().is_some_and(|session| session.compaction.is_some()),
                subagents: subagents.is_some(),
                terminal_output: meta.as_ref().and_then(|meta| meta.get("terminal_output")) == Some(&Value::Bool(true)),
            },
            questions: elicitation
                .as_ref()
                .is_some_and(|elicitation| elicitation.form.is_some()),
        }));
    }

    /// The editor runs its own command again, with these arguments added. Older editors say in `_meta` that they can
    /// open a terminal, and look there for the whole command.
    fn auth_method(&self, offers: &wire::ClientCapabilities) -> Option<wire::AuthMethod> {
        let is_older = offers.meta.as_ref().and_then(|meta| meta.get("terminal-auth")) == Some(&Value::Bool(true));
        if !is_older && !offers.auth.terminal {
            return None;
        }
        let mut added = vec!["--terminal-login".to_owned()];
        let mut variables = HashMap::new();
        let mut own_arguments: Vec<String> = std::env::args().skip(1).collect();
        // A shim knows nothing of how the daemon starts its agent.
        if self.caller.peer() == Peer::Owner {
            own_arguments.clear();
            added.extend(["--runtime", self.server.threads.pool.agent.name()].map(str::to_owned));
            let launcher = &self.server.host().launcher;
            if !launcher.words.is_empty() {
                added.push("--".to_owned());
                added.extend(launcher.words.iter().map(|word| word.to_string_lossy().into_owned()));
            }
            for (name, path) in [
                ("OMP_ACP_RUNTIME_COMMAND", &launcher.command),
                ("OMP_ACP_AGENT_DIR", &launcher.agent_directory),
            ] {
                variables.extend(path.as_ref().map(|path| (name.to_owned(), path.display().to_string())));
            }
        }
        let label = "Log in with the agent";
        let mut method = wire::AuthMethodTerminal::new(AUTH_METHOD, label)
            .description("Opens the agent in a terminal, where /login adds a provider")
            .args(added.clone())
            .env(variables.clone());
        if is_older {
            let (command, _) = self.server.executable.as_ref()?;
            let mut whole = json!({"command": command.display().to_string(), "args": ([own_arguments, added].concat()), "label": label});
            if !variables.is_empty() {
                whole["env"] = json!(variables);
            }
            method = method.meta(meta("terminal-auth", whole));
        }
        Some(wire::AuthMethod::Terminal(method))
    }

    /// Dispatch asks the same table, so what is advertised is what is served.
    fn capabilities(&self) -> wire::AgentCapabilities {
        let offers = self.offers;
        let starts_mcp = self.caller.may_have(Authority::Ask);
        let serves = |method| surface::serves(method, self.caller) && offers.has(method);
        let mut session = wire::SessionCapabilities::new();
        session.close = capability(serves(Method::Close));
        session.list = capability(serves(Method::List));
        session.resume = capability(serves(Method::Resume));
        session.fork = capability(serves(Method::Fork));
        session.title = capability(serves(Method::SetTitle));
        session.delete = capability(serves(Method::Delete));
        session.additional_directories = capability(offers.more_directories);
        wire::AgentCapabilities::new()
            .load_session(serves(Method::Load))
            .prompt_capabilities(
                wire::PromptCapabilities::new()
                    .image(offers.images)
                    .embedded_context(offers.embedded_context),
            )
            .mcp_capabilities(
                wire::McpCapabilities::new()
                    .http(starts_mcp && offers.mcp_http)
                    .sse(starts_mcp && offers.mcp_sse),
            )
            .session_capabilities(session)
    }

    pub(super) fn meta(
        &self,
        authority: Authority,
        model: Option<&str>,
        refused: &[Refusal],
        trusted: bool,
    ) -> wire::Meta {
        let disclosure = Disclosure {
            peer: self.caller.peer(),
            client: self.client.get().and_then(|client| client.name.as_deref()),
            runtime: self.server.threads.pool.agent.name(),
            model,
            authority,
            jail: self.server.host().jail,
            refused,
            trusted,
        };
        disclosure.meta()
    }
}

/// ACP advertises a capability by an empty object.
fn capability<T: Default>(is_offered: bool) -> Option<T> {
    is_offered.then(T::default)
}

pub fn meta(key: &str, value: Value) -> wire::Meta {
    Map::from_iter([(key.to_owned(), value)])
}
