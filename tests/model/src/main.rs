//! The quickstart's stand-in for a model: it has the agent read README.md, and quotes the start of it.
//!
//! Usage: omp-acp-model AGENT_DIRECTORY

use omp_acp_model::{Model, Reply, last_result};
use serde_json::json;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let model = Model::start();
    let quote = Reply::from(|request| {
        let start = last_result(request)
            .lines()
            .take(6)
            .flat_map(|line| ["    ", line, "\n"])
            .collect::<String>();
        Reply::text("This is the scripted model. OMP has read README.md for it, which begins:\n\n").then(&start)
    });
    model.on("", [Reply::call("read", json!({"path": "README.md"})), quote]);
    model.configure(std::env::args_os().nth(1).ok_or("name an agent directory")?.as_ref())?;
    println!("listening on {}", model.url());
    loop {
        std::thread::park();
    }
}
