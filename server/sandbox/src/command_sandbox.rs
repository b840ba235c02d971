//! One sandbox, from its making to its end.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{OwnedFd, RawFd};
use std::path::Path;
use std::sync::Arc;

use omp_acp_base::disk::Disk;
use omp_acp_policy::walls::variables;

use super::folder::Folder;
use super::instance::{Instance, Started};
use super::layout::Layout;
use super::network::Network;
use super::repository::Repository;
use super::{Machine, Program, Site, User, bubblewrap};

pub struct CommandSandbox {
    folder: Folder,
    repositories: Vec<Repository>,
    network: Arc<Network>,
    instance: Instance,
    /// What each program in it starts with.
    variables: BTreeMap<String, String>,
}

impl CommandSandbox {
    pub fn make(machine: &Machine, site: &Site, user: Arc<dyn User>, disk: Disk) -> io::Result<Self> {
        let Some(bubblewrap) = bubblewrap::find(&site.directories, disk) else {
            return Err(io::Error::other("bubblewrap is not installed"));
        };
        let folder = Folder::new(&machine.store, disk)?;
        let copies = folder.path.join("git");
        let repositories = Repository::find_all(&site.directories, &copies, &site.environment, disk)?;
        let network = Network::new(machine.allowances.hosts.clone(), machine.daemons_port, user);
        let try_with = |has_overlays| {
            let mounts = repositories.iter().flat_map(Repository::mounts).collect();
            let view = machine.view(site, mounts, has_overlays, disk);
            let layout = Layout::prepare(&view, &folder.path, disk)?;
            let instance = Instance::make(&bubblewrap, layout, &folder.path, &network, disk)?;
            io::Result::Ok((instance, variables::of(&site.environment, &view)))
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
        let pass = self.network.pass(&program.label);
        let mut variables = self.variables.clone();
        variables.extend(pass.variables());
        variables.append(&mut program.variables);
        program.variables = variables;
        self.instance.start(program, descriptors, pass, disk)
    }

    /// Ends every process, and then carries its commits out. Returns what the user is to be told.
    pub fn end(mut self, disk: Disk) -> Vec<String> {
        self.instance.end(disk);
        let mut notes = self.network.take_notes();
        for repository in &mut self.repositories {
            notes.extend(repository.exchange(disk));
        }
        if self.repositories.iter().any(Repository::is_unfinished) {
            notes.push(kept_note(&self.folder.path));
        } else {
            self.folder.delete(disk);
        }
        notes
    }
}

fn kept_note(folder: &Path) -> String {
    format!("What was not carried out is kept in {}.", folder.display())
}
