//! The start of a thread's latest request to the model, which its runtimes hand on to each other.

use omp_acp_base::util::Locked;
use serde_json::Value;

use super::Link;
use crate::contract::RequestStart;

pub fn keep(link: &Link, start: Value, start_digest: String) {
    let startup = link.startup();
    let Some(listener) = link.context.listener() else {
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
pub fn kept_digest(link: &Link) -> Option<String> {
    read_kept(link, |kept| kept.start_digest.clone())
}

/// The start that a runtime which plans is to repeat.
pub fn earlier(link: &Link) -> Option<Value> {
    // It has the owner's own prompts and tools in it.
    if !link.context.planner()?.is_owner() {
        return None;
    }
    read_kept(link, |kept| kept.start.clone())
}

/// `None` if the thread has none, or it is out of date.
fn read_kept<T>(link: &Link, read: impl FnOnce(&RequestStart) -> T) -> Option<T> {
    let startup = link.startup();
    let listener = link.context.listener()?;
    let kept = listener.request_start()?.locked();
    let kept = kept.as_ref()?;
    if kept.place != startup.spec.place || kept.digest != startup.digest {
        return None;
    }
    Some(read(kept))
}
