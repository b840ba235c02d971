//! Builds the server, runs it until a signal or its own end, and leaves nothing behind.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use omp_acp_agents::contract::Agent;
use omp_acp_base::disk::blocking;
use omp_acp_checkpoint::restore;
use omp_acp_policy::authority::{Authority, Caller, Peer};
use omp_acp_policy::environment::Environment;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tokio::io::AsyncReadExt;

use super::ahead;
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
    /// Whether runtimes are started ahead of need, which pays only if another editor may come.
    pub keeps_spares: bool,
    pub notifier: Option<Notifier>,
}

/// `serve` is to return soon after the server's threads start closing.
pub async fn run_server(configuration: Configuration, serve: impl AsyncFnOnce(Arc<Server>)) -> io::Result<()> {
    let Configuration {
        agent,
        ceiling,
        start,
        roots,
        editor_wait,
        idle_limit,
        keeps_spares,
        notifier,
    } = configuration;
    let pool = Pool::new(agent, idle_limit, keeps_spares);
    let store = pool.host.store.clone();
    blocking(move |disk| restore::recover(&store, disk)).await;
    let threads = Threads::new(pool.clone(), roots, editor_wait, notifier);
    let environment = Environment::default().with(std::env::vars_os());
    let server = Server::new(threads.clone(), ceiling, start, environment.clone());
    let executable = blocking(|disk| std::env::current_exe().map(|path| (path.clone(), disk.stamp(&path)))).await;
    if let Ok(executable) = executable {
        let _ = server.executable.set(executable);
    }
    let signalled = stop_signal()?;

    let first_mode = Caller::new(Peer::Owner, ceiling).starting_in(start).starting_mode(None);
    let watch = async {
        tokio::select! {
            () = signalled => {}
            () = keep_tidy(&pool) => {}
            () = ahead::keep_proving(&pool, first_mode, environment), if keeps_spares => {}
        }
        tracing::info!("stopping");
        threads.closing.cancel();
        pool.close();
        tokio::time::sleep(SHUTDOWN).await;
    };
    tokio::select! {
        () = serve(server) => {}
        () = watch => {}
    }

    threads.closing.cancel();
    pool.close();
    pool.host.tasks.close();
    let _ = tokio::time::timeout(SHUTDOWN, pool.host.tasks.wait()).await;
    Ok(())
}

async fn keep_tidy(pool: &Arc<Pool>) {
    loop {
        tokio::time::sleep(TIDY).await;
        pool.tidy();
        pool.host.watcher.tidy();
        omp_acp_base::platform::return_free_memory();
        pool.refill().await;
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
