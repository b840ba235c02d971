//! Refusals and faults as JSON-RPC errors.

use agent_client_protocol::Error;
use omp_acp_agents::contract::RuntimeError;
use omp_acp_base::secrets::Vault;
use omp_acp_policy::refusal::Refusal;
use serde_json::{Value, json};

use crate::thread::Fault;

const PARSE_ERROR: i32 = -32700;
const INVALID_REQUEST: i32 = -32600;
const METHOD_REFUSED: i32 = -32601;
const VALUE_REFUSED: i32 = -32602;
const INTERNAL_ERROR: i32 = -32603;
const NOT_FOUND: i32 = -32002;
const AUTH_REQUIRED: i32 = -32000;

fn refused(code: i32, refusal: Refusal, message: String) -> Error {
    Error::new(code, message).data(json!({"refusal": refusal.token()}))
}

pub fn method_refused(method: &str, refusal: Refusal) -> Error {
    refused(METHOD_REFUSED, refusal, format!("{method}: {refusal}"))
}

/// A request that is refused whatever it asks for.
pub fn request_refused(refusal: Refusal) -> Error {
    let code = match refusal {
        Refusal::MalformedLine => PARSE_ERROR,
        _ => INVALID_REQUEST,
    };
    refused(code, refusal, refusal.to_string())
}

/// For a line that never reaches the engine.
pub fn refusal_line(id: &Value, refusal: Refusal) -> String {
    json!({"jsonrpc": "2.0", "id": id, "error": request_refused(refusal)}).to_string()
}

pub fn from_fault(fault: &Fault, vault: &Vault) -> Error {
    let message = vault.scrub(&fault.to_string());
    match fault {
        Fault::Refused(Refusal::UnknownThread, _) => refused(NOT_FOUND, Refusal::UnknownThread, message),
        Fault::Refused(refusal, _) | Fault::Runtime(RuntimeError::Refused(refusal)) => {
            refused(VALUE_REFUSED, *refusal, message)
        }
        Fault::Runtime(RuntimeError::NoModel | RuntimeError::Credentials(_)) => Error::new(AUTH_REQUIRED, message),
        Fault::UnconfirmedUndo(_) => refused(VALUE_REFUSED, Refusal::Unattended, message),
        Fault::Withdrawn => Error::request_cancelled(),
        _ => Error::new(INTERNAL_ERROR, message),
    }
}
