//! A call from a sandbox to an MCP server. That runs outside, so the call is judged where it leaves.

use std::sync::{Arc, Weak};

use omp_acp_base::util::Locked;
use omp_acp_policy::approval::{Ruling, UserRules};
use omp_acp_policy::permission::Effect;
use omp_acp_policy::refusal::Refusal;
use serde_json::Value;

use crate::contract::{Proposal, ToolContent};
use crate::pi_rpc::{RpcRuntime, tools};

/// `rule` is what the user's own settings say about the tool. An `Err` is the explanation for the model.
pub async fn approve_relayed(
    gateway: &RpcRuntime,
    client: &str,
    tool: &str,
    input: Value,
    rule: Option<Ruling>,
) -> Result<(), String> {
    let inner = gateway.relayed.locked().get(client).and_then(Weak::upgrade);
    let inner = inner.ok_or(Refusal::Unattended.explained())?;
    let preview = vec![ToolContent::Output(format!("{input:#}"))];
    let id = format!("relayed-{}", uuid::Uuid::now_v7());
    let proposal = Proposal {
        call: Arc::new(tools::call(&id, tool, input, &inner.spec().place.cwd)),
        user_rules: UserRules {
            by_rules: rule.unwrap_or(Ruling::Prompt),
            ..UserRules::UNASKED
        },
        effect: Effect::Tool(tool.to_owned()),
    };
    inner.approve_shown(proposal, preview).await.map_err(Refusal::explained)
}
