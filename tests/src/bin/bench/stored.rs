//! Threads that are written straight into OMP's folder.

use omp_acp_tests::{World, json};

/// Each message has about 1 KB.
pub fn thread(world: &World, id: &str, messages: usize) {
    let time = "2026-01-01T00:00:00.000Z";
    let header = json!({"type": "session", "version": 3, "id": id, "timestamp": time, "cwd": world.project});
    let mut lines = vec![header.to_string()];
    for number in 0..messages {
        let content = json!([{"type": "text", "text": "word ".repeat(175)}]);
        let mut message = json!({"role": "user", "content": content, "timestamp": number});
        if number % 2 == 1 {
            let cost = json!({"input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0, "total": 0});
            let usage =
                json!({"input": 1, "output": 1, "cacheRead": 0, "cacheWrite": 0, "totalTokens": 2, "cost": cost});
            message = json!({
                "role": "assistant", "content": content, "timestamp": number, "usage": usage, "stopReason": "stop",
                "api": "openai-completions", "provider": "demo", "model": "small",
            });
        }
        let parent = number.checked_sub(1).map(|parent| parent.to_string());
        let entry = json!({"type": "message", "id": number.to_string(), "parentId": parent, "timestamp": time, "message": message});
        lines.push(entry.to_string());
    }
    let file = world.agent.join(format!("sessions/-project/2026_{id}.jsonl"));
    world.write(file, &(lines.join("\n") + "\n"));
}
