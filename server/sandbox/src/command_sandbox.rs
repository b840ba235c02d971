//! One sandbox, from its making to its end.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{OwnedFd, RawFd};
use std::sync::Arc;

use omp_acp_base::disk::Disk;
use omp_acp_policy::mounts::variables;

use super::instance::{Instance, Started};
use super::layout::Layout;
use super::network::Network;
use super::own_files::OwnFiles;
use super::repository::{Carried, SandboxRepository};
use super::{Machine, Program, SandboxSpec, User, bubblewrap};

pub struct CommandSandbox {
    folder: OwnFiles,
    repositories: Vec<SandboxRepository>,
    network: Arc<Network>,
    instance: Instance,
    /// What each program in it starts with.
    variables: BTreeMap<String, String>,
}

impl CommandSandbox {
    pub fn make(machine: &Machine, spec: &SandboxSpec, user: Arc<dyn User>, disk: Disk) -> io::Result<Self> {
        let Some(bubblewrap) = bubblewrap::find(&spec.directories, disk) else {
            return Err(io::Error::other("bubblewrap is not installed"));
        };
        let folder = OwnFiles::new(&machine.store, disk)?;
        let copies = folder.path.join("git");
        let repositories = SandboxRepository::find_all(&spec.directories, &copies, &spec.environment, disk)?;
        let network = Network::new(machine.allowances.hosts.clone(), machine.daemons_port, user);
        let try_with = |has_overlays| {
            let mounts = repositories
                .iter()
                .flat_map(|repository| repository.mounts.clone())
                .collect();
            let view = machine.view(spec, mounts, has_overlays, disk);
            let layout = Layout::prepare(&view, &folder.path, disk)?;
            let instance = Instance::make(&bubblewrap, layout, &folder.path, &network, disk)?;
            io::Result::Ok((instance, variables::of(&spec.environment, &view)))
        };
        // An older bubblewrap has no overlays, and some file systems cannot hold one.
        let (instance, variables) = try_with(true).or_else(|error| {
            tracing::debug!(%error, "trying a sandbox with empty caches");
            try_with(false)
        })?;
        Ok(Self {
            folder,
            repositories,
            network,
            instance,
            variables,
        })
    }

    /// Starts a program in a session of its own. Each descriptor becomes the one with that number.
    /// A program that is not there is [`io::ErrorKind::NotFound`].
    pub fn start(&mut self, mut program: Program, descriptors: &[(RawFd, OwnedFd)], disk: Disk) -> io::Result<Started> {
        let login = self.network.add_login(&program.label);
        let mut variables = self.variables.clone();
        variables.extend(login.variables());
        variables.append(&mut program.variables);
        program.variables = variables;
        self.instance.start(program, descriptors, login, disk)
    }

    /// Ends every process, and then carries its commits out. Returns what the user is to be told.
    pub fn end(self, disk: Disk) -> Vec<String> {
        self.instance.end(disk);
        let mut carried = Carried::default();
        for repository in self.repositories {
            repository.carry_out(&mut carried, disk);
        }
        let mut notes = self.network.take_notes();
        notes.append(&mut carried.notes);
        if carried.is_incomplete {
            notes.push(format!(
                "What was not carried out is kept in {}.",
                self.folder.path.display()
            ));
        } else {
            self.folder.delete(disk);
        }
        notes
    }
}
