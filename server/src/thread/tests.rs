//! Threads and the pool's decisions together, over random orders of what can happen, with no I/O and no clock.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use async_trait::async_trait;
use omp_acp_policy::approval::UserRules;
use omp_acp_policy::authority::{Authority, Caller, Peer};
use omp_acp_policy::permission::Needs;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::rule::Rule;
use omp_acp_policy::rules::Rules;
use proptest::prelude::*;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::settings::Settings;
use super::state::{End, Proposed, State};
use super::turn::{Act, Job, Phase, Work};
use super::{Attachment, Client, Editor, Fault, Outcome, Reply};
use crate::contract::{
    Activity, Answer, EditorReply, EditorRequest, Event, Prompt, Question, RuntimeError, Signal, ToolCall, ToolKind,
};
use crate::pool::slots::{Decision, Purpose, Slot};
use crate::pool::tests::{LIMITS, need, user};
use crate::pool::{ClientId, RuntimeId, User, slots};
use crate::util::Locked;

#[derive(Default)]
struct Screen(Mutex<String>);

#[async_trait]
impl Editor for Screen {
    fn show(&self, event: &Event) {
        if let Event::Text(text) = event {
            *self.0.locked() += text;
        }
    }

    async fn has_room(&self) -> bool {
        true
    }

    fn is_listening(&self) -> bool {
        true
    }

    async fn ask(&self, _: &Question) -> Reply {
        Reply::Gone
    }

    async fn serve(&self, _: EditorRequest) -> EditorReply {
        None
    }
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Attach(u64),
    Detach(usize),
    Prompt(usize),
    Withdraw(usize),
    Cancel,
    Speak,
    Ask,
    AllowAlways,
    Finish(bool),
    Die,
}

fn steps() -> impl Strategy<Value = Vec<(usize, Step)>> {
    let step = (0..12usize, 0..4usize).prop_map(|(kind, n)| {
        use Step::*;
        [
            Attach(n as u64 % 2),
            Detach(n),
            Prompt(n),
            Prompt(n),
            Withdraw(n),
            Cancel,
            Speak,
            Ask,
            AllowAlways,
            Finish(false),
            Finish(n == 0),
            Die,
        ][kind]
    });
    prop::collection::vec((0..3usize, step), 0..150)
}

struct Model {
    id: String,
    state: State,
    editors: Vec<(Arc<Attachment>, Arc<Screen>)>,
    prompts: Vec<(CancellationToken, oneshot::Receiver<Result<Outcome, Fault>>)>,
    runtime: Option<RuntimeId>,
    /// The running turn's text, and a question with the token of the turn that it was asked in.
    said: String,
    question: Option<(CancellationToken, CancellationToken, Act)>,
}

#[derive(Default)]
struct Books {
    slots: Vec<Slot>,
    first_clients: Vec<ClientId>,
}

impl Books {
    fn lease(&mut self, user: User) -> Option<RuntimeId> {
        let need = need(Purpose::Turn(user.clone()), "/p");
        let id = loop {
            match slots::choose(&self.slots, &need, LIMITS) {
                Decision::Reuse(id) | Decision::Move(id) => break id,
                Decision::Refuse => return None,
                Decision::Evict(id) => {
                    assert!(
                        self.slots
                            .extract_if(.., |slot| slot.id == id)
                            .all(|slot| slot.may_be_stopped())
                    )
                }
                Decision::Start => {
                    self.slots.push(Slot {
                        has_started: true,
                        ..Slot::spare(RuntimeId(self.first_clients.len() as u64), &need, Instant::now())
                    });
                    self.first_clients.push(user.client);
                }
            }
        };
        let slot = self.slots.iter_mut().find(|slot| slot.id == id)?;
        assert_eq!(
            self.first_clients[id.0 as usize], user.client,
            "a runtime never passes to another connection"
        );
        assert!(
            !matches!(slot.state, slots::State::Leased(_)),
            "a runtime has one turn at a time"
        );
        slot.state = slots::State::Leased(user);
        Some(id)
    }
}

impl Model {
    fn new(id: usize) -> Self {
        let (state, (editors, prompts, runtime, said, question)) = (
            State::new("/p".into(), None, None, Settings::new(Authority::Ask)),
            Default::default(),
        );
        Self {
            id: id.to_string(),
            state,
            editors,
            prompts,
            runtime,
            said,
            question,
        }
    }

    fn take(&mut self, step: Step, books: &mut Books) {
        match (step, self.runtime) {
            (Step::Attach(client), _) => self.attach(client),
            (Step::Detach(index), _) if index < self.editors.len() => self.editors.remove(index).0.left.cancel(),
            (Step::Prompt(index), _) if index < self.editors.len() => {
                let ((reply, replied), cancel, attachment) = (
                    oneshot::channel(),
                    CancellationToken::new(),
                    self.editors[index].0.clone(),
                );
                self.prompts.push((cancel.clone(), replied));
                self.state.enqueue(Job {
                    attachment,
                    work: Work::Prompt(Prompt(Vec::new())),
                    cancel,
                    reply: Some(reply),
                });
            }
            (Step::Withdraw(back), _) => self
                .prompts
                .iter()
                .rev()
                .skip(back)
                .take(1)
                .for_each(|(cancel, _)| cancel.cancel()),
            (Step::Cancel, _) => self.state.cancel(),
            (Step::Speak, Some(runtime)) => {
                let text = format!("<{} {}>", self.prompts.len(), self.said.len());
                self.said += &text;
                self.state.signal(runtime, Signal::Show(Event::Text(text)));
            }
            (Step::Ask, Some(_)) => {
                let (call, turn) = (
                    ToolCall::own(&uuid::Uuid::now_v7().to_string(), ToolKind::Other, ""),
                    self.state.turn().unwrap().cancel.clone(),
                );
                let needs = Needs {
                    rules: [Rule::Tool(call.name.clone())].into(),
                    is_whole: true,
                    ..Needs::default()
                };
                let act = Act {
                    call: Arc::new(call),
                    user_rules: UserRules::UNASKED,
                    needs,
                    rules: Rules::default(),
                };
                if let Proposed::Ask(question) = self.state.propose(&act) {
                    self.question = Some((question, turn, act));
                }
            }
            (Step::AllowAlways, _) => self.answer(),
            (Step::Finish(has_background), Some(runtime)) => {
                books
                    .slots
                    .iter_mut()
                    .filter(|slot| slot.id == runtime)
                    .for_each(|slot| slot.give_back(has_background, Instant::now()));
                self.end(Ok(None), has_background);
            }
            (Step::Die, Some(runtime)) => {
                books.slots.retain(|slot| slot.id != runtime);
                self.end(Err(RuntimeError::KeepsDying.into()), false);
            }
            _ => {}
        }
        while let Some(start) = self.state.advance() {
            assert!(
                self.runtime.is_none() && !start.cancel.is_cancelled(),
                "one turn at a time, and none that was cancelled"
            );
            self.runtime = books.lease(user(start.attachment.client.id.0, &self.id));
            match self.runtime {
                Some(runtime) => self.state.assign(runtime, Arc::default(), false),
                None => self.end(Err(RuntimeError::Refused(Refusal::TooManyRuntimes).into()), false),
            }
        }
    }

    fn attach(&mut self, client: u64) {
        let (screen, (name, environment, services, more_directories, mcp_servers, left)) =
            (Arc::<Screen>::default(), Default::default());
        let client = Arc::new(Client {
            id: ClientId(client),
            caller: Caller::new(Peer::Owner, Authority::Ask),
            name,
            environment,
            services,
            questions: false,
            shows: Default::default(),
        });
        let attachment = Arc::new(Attachment {
            client,
            editor: screen.clone(),
            more_directories,
            mcp_servers,
            left,
        });
        self.state.attach(attachment.clone(), true);
        assert!(self.state.catch_up(&attachment).is_none());
        self.editors.push((attachment, screen));
    }

    fn answer(&mut self) {
        let Some((question, turn, act)) = self.question.take() else {
            return;
        };
        let answered = self.state.answer(&act, &question, Ok(Answer::Allow { always: true }));
        assert!(
            answered.verdict.is_err() || !turn.is_cancelled(),
            "a question ends with its turn"
        );
        assert_eq!(
            answered.always.is_some(),
            answered.verdict.is_ok(),
            "only an answer that counted is kept"
        );
    }

    fn end(&mut self, worked: Result<Option<Activity>, Fault>, has_background: bool) {
        self.state.end(End { worked, has_background });
        assert!(has_background || self.question.iter().all(|(question, ..)| question.is_cancelled()));
        // A prompt that has been answered can no longer be withdrawn.
        self.prompts.retain_mut(|(_, replied)| replied.try_recv().is_err());
        (self.runtime, self.said) = (None, String::new());
        self.editors.iter().for_each(|(_, screen)| screen.0.locked().clear());
    }
}

proptest! {
    #![proptest_config(crate::util::seeded())]

    #[test]
    fn invariants_hold_in_any_order(steps in steps()) {
        let (mut threads, mut books) = ([0, 1, 2].map(Model::new), Books::default());
        for (index, step) in steps {
            let thread = &mut threads[index];
            thread.take(step, &mut books);
            prop_assert!(thread.editors.iter().all(|(_, screen)| *screen.0.locked() == thread.said), "each editor has each piece once");
            prop_assert_eq!(thread.state.view().clients.len(), thread.editors.len());
            let of = |client| books.slots.iter().filter(|slot| slot.client() == Some(ClientId(client))).count();
            prop_assert!(books.slots.len() <= LIMITS.runtimes && of(0).max(of(1)) <= LIMITS.per_connection);
        }
        for thread in &mut threads {
            [Step::Cancel, Step::Finish(false)].into_iter().for_each(|step| thread.take(step, &mut books));
            prop_assert!(thread.prompts.iter_mut().all(|(_, replied)| replied.try_recv().is_ok()), "every prompt is answered");
        }
    }
}

#[test]
fn a_turn_is_over_when_the_runtime_is_idle_and_has_said_so_or_stays_idle() {
    let after = |phase: Phase, busy, background| {
        phase.after(&Activity {
            busy,
            background,
            ..Activity::default()
        })
    };
    assert_eq!(
        [after(Phase::Ended, true, false), after(Phase::Ended, false, true)],
        [Some(Phase::Ended), None]
    );
    assert_eq!(
        [after(Phase::Paused, false, true), after(Phase::Paused, false, false)],
        [None, Some(Phase::Quiet)]
    );
    assert_eq!(
        [after(Phase::Sent, false, false), after(Phase::Running, false, false)],
        [Some(Phase::Sent), Some(Phase::Quiet)]
    );
    assert_eq!(
        [after(Phase::Quiet, true, false), after(Phase::Quiet, false, false)],
        [Some(Phase::Running), None]
    );
}
