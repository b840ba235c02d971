//! One running bubblewrap, and the daemon's end of the socket to its first process.

use std::collections::HashMap;
use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};

use omp_acp_base::disk::Disk;
use omp_acp_base::util::Locked;
use omp_acp_policy::limits;
use rustix::process::{Pid, Signal};
use tokio::sync::watch;

use super::layout::Layout;
use super::messages::{Probe, Report, Request, Setup};
use super::network::Network;
use super::{Program, bubblewrap, wire};

/// How much of bubblewrap's complaint is kept.
const COMPLAINT_BYTES: u64 = 4096;
const KILLED: i32 = 128 + Signal::KILL.as_raw();

/// With the descriptors that have come with it.
type Answer = io::Result<Vec<OwnedFd>>;

/// Dropping it ends the sandbox too, but does not wait for that.
pub struct Instance {
    control: Arc<ControlSocket>,
    /// It closes when every process of the sandbox has gone.
    answers: Receiver<Answer>,
    next_id: u64,
}

/// A program that has been started.
pub struct Started {
    pub remote: Signaller,
    /// The id of the process under which all of its sandbox runs.
    pub bubblewrap: u32,
    exit: watch::Receiver<Option<i32>>,
}

/// Sends signals to one program.
#[derive(Clone)]
pub struct Signaller {
    control: Arc<ControlSocket>,
    id: u64,
}

struct ControlSocket {
    socket: UnixStream,
    sending: Mutex<()>,
    processes: Mutex<Processes>,
}

/// What the first process has reported so far.
#[derive(Default)]
struct Processes {
    /// Until it is reaped.
    bubblewrap: Option<Pid>,
    /// Where the exit of each is reported.
    programs: HashMap<u64, watch::Sender<Option<i32>>>,
}

impl Instance {
    pub fn make(
        bubblewrap: &Path,
        layout: &Layout,
        folder: &Path,
        network: &Arc<Network>,
        disk: Disk,
    ) -> io::Result<Self> {
        let (socket, inner_socket) = UnixStream::pair()?;
        socket.set_write_timeout(Some(limits::SANDBOX_ANSWER))?;
        let command = bubblewrap::command(bubblewrap, &layout.arguments, inner_socket.into(), folder, disk)?;
        let control = Arc::new(ControlSocket {
            socket,
            sending: Mutex::default(),
            processes: Mutex::default(),
        });
        let (answer, answers) = mpsc::channel();
        let followed = control.clone();
        std::thread::Builder::new().spawn(move || {
            let cause = followed.run(command, &answer);
            let _ = answer.send(Err(cause));
        })?;
        let instance = Self {
            control,
            answers,
            next_id: 0,
        };

        let (channel, inner_channel) = UnixStream::pair()?;
        // If bubblewrap has failed already, the answer says why.
        let _ = instance.control.send(&Setup, &[inner_channel.as_fd()], disk);
        let made = instance.answer(disk).and_then(|_| network.serve(channel));
        match made {
            Ok(()) => Ok(instance),
            Err(error) => {
                instance.end(disk);
                Err(error)
            }
        }
    }

    pub fn start(&mut self, program: Program, descriptors: &[(RawFd, OwnedFd)], disk: Disk) -> io::Result<Started> {
        self.next_id += 1;
        let id = self.next_id;
        let (report_exit, exit) = watch::channel(None);
        self.control.processes.locked().programs.insert(id, report_exit);

        let numbers = descriptors.iter().map(|(number, _)| *number).collect();
        let borrowed: Vec<_> = descriptors.iter().map(|(_, descriptor)| descriptor.as_fd()).collect();
        let sent = self
            .control
            .send(&Request::Start { id, program, numbers }, &borrowed, disk);
        if let Err(error) = sent.and_then(|()| self.answer(disk)) {
            self.control.processes.locked().programs.remove(&id);
            return Err(error);
        }
        let control = self.control.clone();
        let bubblewrap = self.control.processes.locked().bubblewrap;
        Ok(Started {
            bubblewrap: Pid::as_raw(bubblewrap).cast_unsigned(),
            remote: Signaller { control, id },
            exit,
        })
    }

    pub fn probe(&self, probe: Probe, disk: Disk) -> io::Result<()> {
        self.control.send(&Request::Probe(probe), &[], disk)?;
        self.answer(disk).map(drop)
    }

    /// A folder as the sandbox's programs see it.
    pub fn open(&self, path: &Path, disk: Disk) -> io::Result<OwnedFd> {
        self.control.send(&Request::Open(path.to_owned()), &[], disk)?;
        self.answer(disk)?.pop().ok_or(io::ErrorKind::InvalidData.into())
    }

    pub fn is_running(&self) -> bool {
        self.control.processes.locked().bubblewrap.is_some()
    }

    /// Kills every process, and waits until they have gone.
    pub fn end(self, _: Disk) {
        self.control.close();
        if self.wait_for_end() {
            return;
        }
        if let Some(bubblewrap) = self.control.processes.locked().bubblewrap {
            let _ = rustix::process::kill_process(bubblewrap, Signal::KILL);
        }
        self.wait_for_end();
    }

    fn wait_for_end(&self) -> bool {
        loop {
            if let Err(silence) = self.answers.recv_timeout(limits::SANDBOX_END) {
                return silence == RecvTimeoutError::Disconnected;
            }
        }
    }

    fn answer(&self, _: Disk) -> Answer {
        if let Ok(answer) = self.answers.recv_timeout(limits::SANDBOX_ANSWER) {
            return answer;
        }
        // A late answer would be taken for that of the next request.
        self.control.close();
        Err(io::Error::new(io::ErrorKind::TimedOut, "the sandbox does not answer"))
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.control.close();
    }
}

impl Started {
    /// Its exit code, or 128 and its signal. What it has started lives on. It is safe to cancel.
    pub async fn wait(&mut self) -> io::Result<i32> {
        let code = self.exit.wait_for(Option::is_some).await.ok().and_then(|code| *code);
        code.ok_or_else(|| io::Error::other("the sandbox has ended"))
    }
}

impl Signaller {
    /// It goes to the program's process group. A program whose sandbox has ended needs no signal.
    pub fn signal(&self, signal: i32, disk: Disk) {
        let _ = self.control.send(&Request::Signal { id: self.id, signal }, &[], disk);
    }
}

impl ControlSocket {
    fn send(&self, message: &impl serde::Serialize, descriptors: &[BorrowedFd], _: Disk) -> io::Result<()> {
        let _sending = self.sending.locked();
        let sent = wire::send_blocking(&self.socket, message, descriptors);
        if sent
            .as_ref()
            .is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
        {
            // Half a message may have gone out.
            self.close();
        }
        sent
    }

    fn close(&self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }

    /// The whole life of the sandbox, on an OS thread that lasts as long. Returns why it has ended.
    fn run(&self, mut command: Command, answer: &Sender<Answer>) -> io::Error {
        let spawned = command.spawn();
        // It holds the other end of the socket.
        drop(command);
        let mut child = match spawned {
            Ok(child) => child,
            Err(error) => return io::Error::other(format!("bubblewrap cannot be started: {error}")),
        };
        self.processes.locked().bubblewrap = Some(Pid::from_child(&child));
        while let Ok((report, descriptors)) = wire::receive_blocking(&self.socket) {
            if let Some(result) = self.note(report) {
                let _ = answer.send(result.map(|()| descriptors));
            }
        }
        self.close();

        let mut complaint = Vec::new();
        if let Some(errors) = child.stderr.take() {
            let _ = errors.take(COMPLAINT_BYTES).read_to_end(&mut complaint);
        }
        // bubblewrap waits for the first process, which the kernel keeps until all the others have gone.
        let _ = child.wait();
        let left = std::mem::take(&mut *self.processes.locked());
        for exit in left.programs.into_values() {
            exit.send_replace(Some(KILLED));
        }
        match String::from_utf8_lossy(&complaint).trim() {
            "" => io::Error::other("the sandbox has ended"),
            complaint => io::Error::other(complaint.to_owned()),
        }
    }

    /// Returns the answer to a request, if the report is one.
    fn note(&self, report: Report) -> Option<io::Result<()>> {
        let mut processes = self.processes.locked();
        match report {
            Report::Done => Some(Ok(())),
            Report::Failed(cause) => Some(Err(io::Error::other(cause))),
            Report::Reaped { exits } => {
                for exit in exits {
                    if let Some(reported) = processes.programs.remove(&exit.id) {
                        reported.send_replace(Some(exit.code));
                    }
                }
                None
            }
        }
    }
}
