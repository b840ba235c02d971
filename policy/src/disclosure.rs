//! The `_meta` that says who is connected and what stands behind an answer.

use serde_json::{Map, Value, json};

use crate::authority::{Authority, Peer};
use crate::jail::Jail;
use crate::profile::Profile;
use crate::refusal::Refusal;

pub struct Disclosure<'a> {
    pub peer: Peer,
    pub client: Option<&'a str>,
    pub runtime: &'a str,
    pub model: Option<&'a str>,
    pub authority: Authority,
    /// What this machine's kernel offers. It is disclosed only where it is in use.
    pub jail: Option<Jail>,
    pub refused: &'a [Refusal],
    pub trusted: bool,
}

impl Disclosure<'_> {
    pub fn meta(&self) -> Map<String, Value> {
        let transport = match self.peer {
            Peer::Guest | Peer::Owner => "tcp",
            Peer::Stdio => "stdio",
        };
        let peer = match self.peer {
            Peer::Guest => "guest",
            Peer::Owner | Peer::Stdio => "owner",
        };
        let mut refused: Vec<&str> = Refusal::ALL
            .iter()
            .filter(|refusal| self.refused.contains(refusal))
            .map(|refusal| refusal.token())
            .collect();
        // Two wordings of one refusal have one token.
        refused.dedup();
        let profile = Profile::of_mode(self.authority);
        let jail = if profile.only_reads() {
            json!(self.jail)
        } else {
            Value::Null
        };
        let ours = json!({
            "origin": {"transport": transport, "peer": peer, "client": self.client},
            "disclosure": {
                "runtime": self.runtime,
                "model": self.model,
                "authority": self.authority.level(),
                "sandbox": jail,
                "refused": refused,
                "trusted": self.trusted,
            },
        });
        Map::from_iter([("omp-acp".to_owned(), ours)])
    }
}
