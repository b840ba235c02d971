//! A scripted model that streams as OpenAI's chat completions do, on loopback.

mod reply;

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

pub use self::reply::{Gate, Reply};

pub const KEY: &str = "sk-scripted-4f9a1c7e2b8d6053";
pub const HEADER_VALUE: &str = "tenant-7c1e5a93d2f4";

#[derive(Default)]
struct Script {
    replies: Vec<(String, VecDeque<Reply>)>,
    requests: Vec<Value>,
}

pub struct Model {
    server: Arc<tiny_http::Server>,
    script: Arc<Mutex<Script>>,
}

impl Model {
    pub fn start() -> Self {
        let server = Arc::new(tiny_http::Server::http("127.0.0.1:0").expect("a loopback port"));
        let model = Self {
            server: server.clone(),
            script: Arc::default(),
        };
        let script = model.script.clone();
        std::thread::spawn(move || {
            for request in server.incoming_requests() {
                let script = script.clone();
                std::thread::spawn(move || answer(request, &script));
            }
        });
        model
    }

    /// Points a pi agent directory at this model.
    pub fn configure_pi(&self, agent_directory: &Path) -> io::Result<()> {
        std::fs::create_dir_all(agent_directory)?;
        let model = |id: &str, reasoning: bool| json!({"id": id, "name": id, "reasoning": reasoning, "input": ["text", "image"], "contextWindow": 2_000_000, "maxTokens": 8000});
        let models = [model("small", true), model("plain", false)];
        let provider = json!({"baseUrl": self.url(), "apiKey": KEY, "api": "openai-completions", "models": models});
        std::fs::write(
            agent_directory.join("models.json"),
            json!({"providers": {"demo": provider}}).to_string(),
        )?;
        let settings = json!({"defaultProvider": "demo", "defaultModel": "small", "quietStartup": true, "retry": {"enabled": false}});
        std::fs::write(agent_directory.join("settings.json"), settings.to_string())
    }

    pub fn url(&self) -> String {
        format!("http://{}/v1", self.server.server_addr())
    }

    /// While the latest scripted prompt holds `marker`, the model gives these replies in turn. Then it says "ok".
    pub fn on(&self, marker: &str, replies: impl IntoIterator<Item = Reply>) {
        let mut script = self.script.lock().unwrap();
        script.replies.retain(|(known, _)| known != marker);
        script.replies.push((marker.to_owned(), replies.into_iter().collect()));
    }

    /// The body of each request so far, with its `authorization` header added.
    pub fn requests(&self) -> Vec<Value> {
        self.script.lock().unwrap().requests.clone()
    }

    pub fn take_requests(&self) -> Vec<Value> {
        std::mem::take(&mut self.script.lock().unwrap().requests)
    }

    /// Points an OMP agent directory at this model, and at nothing else.
    pub fn configure(&self, agent_directory: &Path) -> io::Result<()> {
        std::fs::create_dir_all(agent_directory)?;
        let settings = "modelRoles: {default: demo/small}\n\
            disabledProviders: [ollama, llama.cpp, lm-studio]\n\
            startup: {checkUpdate: false}\n";
        std::fs::write(agent_directory.join("config.yml"), settings)?;
        let common = "input: [text, image], contextWindow: 2000000, maxTokens: 8000";
        let models = format!(
            "providers:\n  demo:\n    baseUrl: \"{}\"\n    apiKey: {KEY}\n    api: openai-completions\n    \
             compat: {{thinkingFormat: openai}}\n    \
             headers: {{X-Tenant: {HEADER_VALUE}}}\n    models:\n      \
             - {{id: small, name: Small, reasoning: true, {common}, cost: {{input: 1, output: 2, cacheRead: 0, cacheWrite: 0}}}}\n      \
             - {{id: plain, name: Plain, reasoning: false, {common}}}\n",
            self.url()
        );
        std::fs::write(agent_directory.join("models.yml"), models)
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.server.unblock();
    }
}

/// The text of a message in a request.
pub fn text_of(message: &Value) -> String {
    let parts = message["content"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|part| part["text"].as_str());
    message["content"]
        .as_str()
        .into_iter()
        .chain(parts)
        .collect::<Vec<_>>()
        .join("\n")
}

/// The result of the latest tool call in a request.
pub fn last_result(request: &Value) -> String {
    let mut messages = request["messages"].as_array().into_iter().flatten();
    messages
        .rfind(|message| message["role"] == "tool")
        .map(text_of)
        .unwrap_or_default()
}

fn answer(mut request: tiny_http::Request, script: &Mutex<Script>) -> io::Result<()> {
    if request.url().ends_with("/models") {
        return request.respond(tiny_http::Response::from_string(r#"{"data": [{"id": "listed"}]}"#));
    }
    let mut body = Vec::new();
    request.as_reader().read_to_end(&mut body)?;
    let Ok(mut body @ Value::Object(_)) = serde_json::from_slice(&body) else {
        return request.respond(tiny_http::Response::empty(404));
    };
    let authorization = request
        .headers()
        .iter()
        .find(|header| header.field.equiv("authorization"));
    body["authorization"] = authorization.map(|header| header.value.as_str()).into();

    let reply = {
        let mut script = script.lock().unwrap();
        script.requests.push(body.clone());
        let prompts = body["messages"]
            .as_array()
            .into_iter()
            .flatten()
            .rev()
            .filter(|message| message["role"] == "user");
        let scripted = prompts
            .map(text_of)
            .find_map(|text| script.replies.iter().position(|(marker, _)| text.contains(marker)));
        // A request that offers no `read` is a side job, such as naming a subagent.
        scripted
            .filter(|_| body["tools"].to_string().contains("\"read\""))
            .and_then(|index| script.replies[index].1.pop_front())
    };
    reply.unwrap_or_else(|| Reply::text("ok")).send(request, &body)
}
