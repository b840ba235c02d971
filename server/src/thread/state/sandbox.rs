//! A thread's way from the mode `sandbox` to `ask` where no sandbox can be had, and back.

use omp_acp_policy::authority::Authority;

use super::State;
use crate::contract::Event;
use crate::sandbox::Unavailable;
use crate::thread::settings::SandboxMode;

impl State {
    /// A running turn keeps the mode that it has.
    pub fn find_sandbox(&mut self) {
        if self.settings.sandbox == SandboxMode::Missed && self.turn().is_some() {
            return;
        }
        self.untold_lack = None;
        self.change_settings(|settings| {
            settings.mode = settings.wanted_mode();
            settings.sandbox = SandboxMode::Offered;
        });
    }

    /// The record keeps the mode, so that the thread has it again once the machine is mended.
    pub fn lack_sandbox(&mut self, why: Unavailable) {
        if self.settings.mode == Authority::Sandbox {
            self.untold_lack = Some(why);
            self.change_settings(|settings| {
                settings.mode = Authority::Ask;
                settings.sandbox = SandboxMode::Missed;
            });
            self.bring_turn_to_ask();
        } else if self.settings.sandbox == SandboxMode::Offered {
            self.change_settings(|settings| settings.sandbox = SandboxMode::NotOffered);
        }
    }

    fn bring_turn_to_ask(&mut self) {
        if let Some(turn) = self.turn_mut()
            && turn.mode == Authority::Sandbox
        {
            turn.mode = Authority::Ask;
            self.tell_of_lack();
        }
    }

    /// It is said in a turn, because an editor drops what comes while it opens a thread.
    pub(super) fn tell_of_lack(&mut self) {
        let Some(Unavailable { cause, fix }) = self.untold_lack.take() else {
            return;
        };
        let text = format!(
            "**This thread is in Ask, not in Sandbox,** because {cause}. {fix} \
             Each command is asked about, whatever the rules say, until you choose a mode."
        );
        self.show(Event::Text(format!("\n\n{text}\n\n")));
        self.show(Event::Pause);
        self.keep_if_unseen(text);
    }
}
