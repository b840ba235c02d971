//! `initialize`, and the `_meta` that its result shares with others.

use std::sync::Arc;

use omp_acp_policy::authority::Authority;
use omp_acp_policy::disclosure::Disclosure;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::surface::{self, Method};
use serde_json::{Value, json};

use super::connection::Connection;
use super::editor::Wire;
use super::params::Memo;
use crate::agent::Services;
use crate::thread::{Client, Fault};

pub const AUTH_METHOD: &str = "omp-setup";
const PROTOCOL_VERSION: u16 = 1;

impl Connection {
    pub(super) fn initialize(&self, params: Value, wire: &Wire) -> Result<Value, Fault> {
        if !params["protocolVersion"].is_u64() {
            return Err(Fault::Refused(Refusal::InvalidParams, "`protocolVersion` must be a number".to_owned()));
        }
        self.meet(&params);
        let auth_methods: Vec<Value> = surface::serves(Method::Authenticate, self.caller)
            .then(|| auth_method(&params))
            .flatten()
            .into_iter()
            .collect();
        wire.remember("", Some(Memo::Initialize(params)));
        Ok(json!({
            "protocolVersion": PROTOCOL_VERSION,
            "agentInfo": {"name": "omp-acp", "version": env!("CARGO_PKG_VERSION")},
            "agentCapabilities": surface::capabilities(self.caller, self.offers),
            "authMethods": auth_methods,
            "_meta": self.meta(self.caller.starting_mode(None), None, &[]),
        }))
    }

    pub(super) fn meet(&self, params: &Value) {
        let offers = &params["clientCapabilities"];
        let _ = self.client.set(Arc::new(Client {
            id: self.id,
            caller: self.caller,
            name: params["clientInfo"]["name"].as_str().map(str::to_owned),
            environment: self.environment.clone(),
            services: Services {
                read_text_file: offers["fs"]["readTextFile"] == true,
                write_text_file: offers["fs"]["writeTextFile"] == true,
                terminal: offers["terminal"] == true,
            },
            questions: offers["elicitation"]["form"].is_object(),
        }));
    }

    pub(super) fn meta(&self, authority: Authority, model: Option<&str>, refused: &[Refusal]) -> Value {
        let disclosure = Disclosure {
            peer: self.caller.peer(),
            client: self.client.get().and_then(|client| client.name.as_deref()),
            runtime: self.server.threads.pool.agent.name(),
            model,
            authority,
            sandbox: self.server.host().sandbox,
            refused,
        };
        disclosure.meta()
    }
}

/// Older editors say in `_meta` that they can open a terminal, and look there for the command.
fn auth_method(params: &Value) -> Option<Value> {
    let offers = &params["clientCapabilities"];
    let (label, arguments) = ("Log in with the agent", ["--terminal-login"]);
    let mut method = json!({
        "type": "terminal",
        "id": AUTH_METHOD,
        "name": label,
        "description": "Opens the agent in a terminal, where /login adds a provider",
        "args": arguments,
    });
    let is_older = offers["_meta"]["terminal-auth"] == true;
    if is_older {
        let command = std::env::current_exe().ok()?.display().to_string();
        let arguments: Vec<String> = std::env::args().skip(1).chain(arguments.map(str::to_owned)).collect();
        method["_meta"] = json!({"terminal-auth": {"command": command, "args": arguments, "label": label}});
    }
    (is_older || offers["auth"]["terminal"] == true).then_some(method)
}
