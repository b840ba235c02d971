//! Builds the server, runs it until a signal or its own end, and leaves nothing behind.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use omp_acp_agents::contract::Agent;
use omp_acp_base::disk::blocking;
use omp_acp_checkpoint::restore;
use omp_acp_policy::authority::Authority;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tokio::io::AsyncReadExt;

use super::early_trial;
use crate::acp::Server;
use crate::pool::Pool;
use crate::thread::{Notifier, Threads};

/// How often the pool stops unused runtimes and starts spare ones.
const TIDY: Duration = Duration::from_secs(1);
/// Longer than a cancel and a runtime's exit take together.
const SHUTDOWN: Duration = Duration::from_secs(10);

pub struct Configuration {
    pub agent: Arc<dyn Agent>,
    pub ceiling: Authority,
    pub start: Option<Authority>,
    pub roots: Vec<PathBuf>,
    pub editor_wait: Duration,
    pub idle_limit: Duration,
}

pub enum Serving {
    /// One editor, which nothing outlives.
    Stdio,
    /// Other editors may come, so runtimes are started and tried ahead of need.
    Daemon(Notifier),
}

/// `serve` is to return soon after the server's threads start closing.
pub async fn run_server(
    configuration: Configuration,
    serving: Serving,
    serve: impl AsyncFnOnce(Arc<Server>),
) -> io::Result<()> {
    let pool = Pool::new(configuration.agent, configuration.idle_limit);
    let notifier = match serving {
        Serving::Stdio => None,
        Serving::Daemon(notifier) => Some(notifier),
    };
    let works_ahead = notifier.is_some();
    let store = pool.host.store.clone();
    blocking(move |disk| {
        restore::recover(&store, disk);
        omp_acp_checkpoint::recover(&store, disk);
    })
    .await;
    let no_sandbox = prove_sandbox(&pool, configuration.ceiling).await.err().map(Arc::from);
    let threads = Threads::new(
        pool.clone(),
        configuration.roots,
        no_sandbox,
        configuration.editor_wait,
        notifier,
    );
    let server = Server::new(threads.clone(), configuration.ceiling, configuration.start).await;
    let signalled = stop_signal()?;

    let watch = async {
        tokio::select! {
            () = signalled => {}
            () = keep_tidy(&pool, works_ahead) => {}
            () = early_trial::watch_executable(&server), if works_ahead => {}
        }
        tracing::info!("stopping");
        threads.closing.cancel();
        pool.close();
        tokio::time::sleep(SHUTDOWN).await;
    };
    tokio::select! {
        () = serve(server.clone()) => {}
        () = watch => {}
    }

    threads.closing.cancel();
    pool.close();
    pool.host.tasks.close();
    let _ = tokio::time::timeout(SHUTDOWN, pool.host.tasks.wait()).await;
    blocking(move |disk| pool.host.watcher.close(disk)).await;
    Ok(())
}

/// An `Err` says why no thread can have a sandbox, as the end of a sentence.
async fn prove_sandbox(pool: &Pool, ceiling: Authority) -> Result<(), String> {
    if ceiling < Authority::Sandbox {
        return Err(format!("omp-acp runs with `--authority {ceiling}`."));
    }
    if !pool.agent.abilities().has_sandbox {
        return Err("that mode is for OMP, when omp-acp chooses its arguments.".to_owned());
    }
    let store = pool.host.store.clone();
    blocking(move |disk| omp_acp_sandbox::proof::run(&store, disk))
        .await
        .map_err(|cause| cause.to_string())
}

async fn keep_tidy(pool: &Arc<Pool>, starts_spares: bool) {
    loop {
        tokio::time::sleep(TIDY).await;
        pool.tidy();
        pool.host.watcher.tidy();
        omp_acp_base::platform::return_free_memory();
        if starts_spares {
            pool.refill().await;
        }
    }
}

/// A future that ends at the next SIGTERM, SIGINT or SIGHUP.
pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let (woken, waker) = UnixStream::pair()?;
    for signal in [SIGTERM, SIGINT, SIGHUP] {
        signal_hook::low_level::pipe::register(signal, waker.try_clone()?)?;
    }
    woken.set_nonblocking(true)?;
    let mut woken = tokio::net::UnixStream::from_std(woken)?;
    Ok(async move {
        let _ = woken.read_u8().await;
    })
}
