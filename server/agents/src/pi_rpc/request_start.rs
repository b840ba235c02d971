//! The start of a thread's latest request to the model, which its runtimes hand on to each other.

use omp_acp_base::util::Locked;
use serde_json::Value;

use super::RpcRuntime;
use crate::contract::RequestStart;

pub fn keep(runtime: &RpcRuntime, start: Value, start_digest: String) {
    let startup = runtime.startup();
    let Some(listener) = runtime.context.listener() else {
        return;
    };
    if let Some(kept) = listener.request_start() {
        *kept.locked() = Some(RequestStart {
            place: startup.spec.place.clone(),
            digest: startup.digest,
            start,
            start_digest,
        });
    }
}

/// By this the guard knows that it need not send the same start again.
pub fn kept_digest(runtime: &RpcRuntime) -> Option<String> {
    read_kept(runtime, |kept| kept.start_digest.clone())
}

/// The start that a runtime which plans is to repeat.
pub fn earlier(runtime: &RpcRuntime) -> Option<Value> {
    // It has the owner's own prompts and tools in it.
    if !runtime.context.planner()?.is_owner() {
        return None;
    }
    read_kept(runtime, |kept| kept.start.clone())
}

/// `None` if the thread has none, or it is out of date.
fn read_kept<T>(runtime: &RpcRuntime, read: impl FnOnce(&RequestStart) -> T) -> Option<T> {
    let startup = runtime.startup();
    let listener = runtime.context.listener()?;
    let kept = listener.request_start()?.locked();
    let kept = kept.as_ref()?;
    if kept.place != startup.spec.place || kept.digest != startup.digest {
        return None;
    }
    Some(read(kept))
}
