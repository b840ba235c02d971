//! Threads, their turns and the pool's decisions together, over random orders of what can happen, with no I/O and no clock.
//! The model plays the runner: it holds the step that is under way, and ends it when the order says so.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use async_trait::async_trait;
use omp_acp_agents::contract::{
    Activity, Answer, Content, EditorReply, EditorRequest, Event, Prompt, Question, RuntimeError, Signal, ToolCall,
    ToolKind,
};
use omp_acp_agents::startup::Services;
use omp_acp_base::util::Locked;
use omp_acp_policy::approval::UserRules;
use omp_acp_policy::authority::{Authority, Caller, Peer};
use omp_acp_policy::permission::Needs;
use omp_acp_policy::profile::Profile;
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::rule::Rule;
use omp_acp_policy::rules::Rules;
use proptest::prelude::*;
use tokio::sync::oneshot;
use tokio::sync::oneshot::error::TryRecvError;
use tokio_util::sync::CancellationToken;

use super::queue::{QueuedTurn, Work};
use super::restart::RestartPhase;
use super::settings::Settings;
use super::state::{CallDecision, PendingCall, State};
use super::turn::{Assignment, Begun, Done, OnCancel, Start, Steering, TurnStep};
use super::{Attachment, Client, Editor, Fault, OptionalUpdates, Outcome, QuestionOutcome};
use crate::pool::slots::{Decision, Purpose, Slot};
use crate::pool::tests::{LIMITS, need, tenant};
use crate::pool::{ClientId, RuntimeId, Tenant, slots};

/// Of a turn that is cancelled, each step included.
const MOST_STEPS_AFTER_CANCEL: usize = 8;
/// What a prompt's text makes the model do with it.
const OWN_COMMAND: &str = "own";
const PLAN: &str = "plan";
const HELD: &str = "held";

/// The pieces of the answer that an editor has been shown in this turn.
#[derive(Default)]
struct RecordingEditor(Mutex<String>);

#[async_trait]
impl Editor for RecordingEditor {
    fn show(&self, event: &Event) {
        if let Event::Text(text) = event
            && text.starts_with('<')
        {
            *self.0.locked() += text;
        }
    }

    async fn has_room(&self) -> bool {
        true
    }

    fn is_listening(&self) -> bool {
        true
    }

    async fn ask(&self, _: &Question) -> QuestionOutcome {
        QuestionOutcome::Gone
    }

    async fn serve(&self, _: EditorRequest) -> EditorReply {
        None
    }
}

#[derive(Clone, Copy, Debug)]
enum Stimulus {
    Attach(u64),
    Detach(usize),
    Prompt(usize, &'static str),
    Steer(usize),
    Withdraw(usize),
    Cancel,
    Restart(RestartPhase),
    /// The step under way ends well.
    Proceed,
    /// It fails, or outlasts its grace.
    Fail,
    Speak,
    RunEnds {
        has_background: bool,
    },
    Report,
    Ask,
    AllowAlways,
}

fn stimuli() -> impl Strategy<Value = Vec<(usize, Stimulus)>> {
    let editor = || 0..3usize;
    let text = prop::sample::select(vec!["", "", OWN_COMMAND, PLAN]);
    let restart = prop::sample::select(vec![
        RestartPhase::NotAnnounced,
        RestartPhase::NotAnnounced,
        RestartPhase::Announced,
    ]);
    let stimulus = prop_oneof![
        4 => (0..2u64).prop_map(Stimulus::Attach),
        1 => editor().prop_map(Stimulus::Detach),
        5 => (editor(), text).prop_map(|(editor, text)| Stimulus::Prompt(editor, text)),
        2 => editor().prop_map(Stimulus::Steer),
        1 => editor().prop_map(Stimulus::Withdraw),
        1 => Just(Stimulus::Cancel),
        1 => restart.prop_map(Stimulus::Restart),
        40 => Just(Stimulus::Proceed),
        1 => Just(Stimulus::Fail),
        3 => Just(Stimulus::Speak),
        6 => any::<bool>().prop_map(|has_background| Stimulus::RunEnds { has_background }),
        2 => Just(Stimulus::Report),
        2 => Just(Stimulus::Ask),
        2 => Just(Stimulus::AllowAlways),
    ];
    prop::collection::vec((0..3usize, stimulus), 0..500)
}

pub fn assignment(runtime: RuntimeId) -> Assignment {
    Assignment {
        runtime,
        profile: Profile::of_mode(Authority::Ask),
        catalog: Arc::default(),
        is_trusted: false,
        missed: BTreeSet::new(),
        withheld: None,
    }
}

#[derive(Default)]
struct SimulatedPool {
    slots: Vec<Slot>,
    /// By the runtime's number.
    first_clients: Vec<ClientId>,
}

impl SimulatedPool {
    fn slot(&mut self, id: RuntimeId) -> Option<&mut Slot> {
        self.slots.iter_mut().find(|slot| slot.id == id)
    }

    fn lease(&mut self, tenant: Tenant) -> Option<RuntimeId> {
        let need = need(Purpose::Turn(tenant.clone()), "/p");
        let id = loop {
            match slots::choose(&self.slots, &need, LIMITS) {
                Decision::Reuse(id) | Decision::Move(id) => break id,
                Decision::Refuse => return None,
                Decision::Evict(id) => {
                    assert!(self.slot(id).unwrap().may_be_stopped());
                    self.slots.retain(|slot| slot.id != id);
                }
                Decision::Start => {
                    let mut slot = Slot::spare(RuntimeId(self.first_clients.len() as u64), &need, Instant::now());
                    slot.has_started = true;
                    self.slots.push(slot);
                    self.first_clients.push(tenant.client);
                }
            }
        };
        let first_client = self.first_clients[usize::try_from(id.0).unwrap()];
        assert_eq!(
            first_client, tenant.client,
            "a runtime never passes to another connection"
        );
        let slot = self.slot(id)?;
        assert!(
            !matches!(slot.state, slots::SlotState::Leased(_)),
            "a runtime has one turn at a time"
        );
        slot.state = slots::SlotState::Leased(tenant);
        Some(id)
    }
}

/// What the runner would hold.
struct SimulatedRunner {
    start: Start,
    text: String,
    step: TurnStep,
    runtime: Option<RuntimeId>,
    /// The runtime has the prompt, and has neither ended its run nor been stopped.
    is_busy: bool,
    has_background: bool,
    has_approved_plan: bool,
    steps_after_cancel: usize,
}

struct Prompted {
    cancel: CancellationToken,
    replied: oneshot::Receiver<Result<Outcome, Fault>>,
    is_held: bool,
}

struct AskedCall {
    question: CancellationToken,
    turn: CancellationToken,
    pending: PendingCall,
}

struct SimulatedThread {
    id: String,
    state: State,
    restart: RestartPhase,
    editors: Vec<(Arc<Attachment>, Arc<RecordingEditor>)>,
    /// Those that have no answer yet.
    prompts: Vec<Prompted>,
    steered: Vec<oneshot::Receiver<()>>,
    running: Option<SimulatedRunner>,
    /// The running turn's text.
    said: String,
    asked: Option<AskedCall>,
}

impl SimulatedThread {
    fn new(id: usize) -> Self {
        Self {
            id: id.to_string(),
            state: State::new("/p".into(), None, None, Settings::new(Authority::Ask, None)),
            restart: RestartPhase::NotAnnounced,
            editors: Vec::new(),
            prompts: Vec::new(),
            steered: Vec::new(),
            running: None,
            said: String::new(),
            asked: None,
        }
    }

    fn take(&mut self, stimulus: Stimulus, pool: &mut SimulatedPool) {
        match stimulus {
            Stimulus::Attach(client) => self.attach(client),
            Stimulus::Detach(index) if index < self.editors.len() => self.editors.remove(index).0.left.cancel(),
            Stimulus::Prompt(index, text) if index < self.editors.len() => self.prompt(index, text),
            Stimulus::Steer(index) if index < self.editors.len() => self.steer(index),
            Stimulus::Withdraw(index) if index < self.prompts.len() => self.prompts[index].cancel.cancel(),
            Stimulus::Cancel => self.state.cancel(),
            Stimulus::Restart(restart) => self.restart = restart,
            Stimulus::Proceed => self.end_step(true, pool),
            Stimulus::Fail => self.end_step(false, pool),
            Stimulus::Report => self.report(pool),
            Stimulus::AllowAlways => self.answer(),
            Stimulus::Speak | Stimulus::RunEnds { .. } | Stimulus::Ask => self.hear_from_runtime(stimulus),
            Stimulus::Detach(_) | Stimulus::Prompt(..) | Stimulus::Steer(_) | Stimulus::Withdraw(_) => {}
        }
        if let Some(start) = self.state.advance(self.restart) {
            self.start(start);
        }
        self.prompts.retain_mut(|prompted| match prompted.replied.try_recv() {
            Err(TryRecvError::Empty) => true,
            Err(TryRecvError::Closed) => panic!("a prompt was dropped without an answer"),
            Ok(outcome) => {
                let is_handed_back = matches!(outcome, Err(Fault::Runtime(RuntimeError::Refused(Refusal::Restarting))));
                assert!(prompted.is_held || !is_handed_back, "only a held prompt is handed back");
                false
            }
        });
    }

    fn attach(&mut self, client: u64) {
        let screen = Arc::<RecordingEditor>::default();
        let client = Client {
            id: ClientId(client),
            caller: Caller::new(Peer::Owner, Authority::Ask),
            name: None,
            environment: Arc::default(),
            services: Services::default(),
            has_files_elsewhere: false,
            questions: false,
            optional_updates: OptionalUpdates::default(),
        };
        let attachment = Arc::new(Attachment {
            client: Arc::new(client),
            editor: screen.clone(),
            more_directories: Vec::new(),
            mcp_servers: Vec::new(),
            left: CancellationToken::new(),
        });
        self.state.attach(attachment.clone(), true);
        assert!(self.state.catch_up(&attachment).is_none());
        self.editors.push((attachment, screen));
    }

    fn prompt(&mut self, editor: usize, text: &str) {
        let is_held = self.restart != RestartPhase::NotAnnounced;
        let text = if is_held { HELD } else { text };
        let (reply, replied) = oneshot::channel();
        let cancel = CancellationToken::new();
        let queued = QueuedTurn {
            attachment: self.editors[editor].0.clone(),
            work: Work::Prompt(Prompt(vec![Content::Text(text.to_owned())])),
            cancel: cancel.clone(),
            reply: Some(reply),
        };
        self.state.enqueue(queued, self.restart);
        self.prompts.push(Prompted {
            cancel,
            replied,
            is_held,
        });
    }

    fn steer(&mut self, editor: usize) {
        let (taken, is_taken) = oneshot::channel();
        self.state.steer(Steering {
            author: self.editors[editor].0.clone(),
            prompt: Prompt(Vec::new()),
            queue: omp_acp_agents::contract::SteeringQueue::default(),
            taken,
        });
        self.steered.push(is_taken);
    }

    /// A runtime with work in the background wants a turn.
    fn report(&mut self, pool: &SimulatedPool) {
        let is_own = |slot: &&Slot| slot.serves(&self.id) && matches!(slot.state, slots::SlotState::Background(_));
        let (Some(slot), Some((attachment, _))) = (pool.slots.iter().find(is_own), self.editors.first()) else {
            return;
        };
        let queued = QueuedTurn {
            attachment: attachment.clone(),
            work: Work::Report {
                runtime: slot.id,
                job_started: None,
                go_ahead: oneshot::channel().0,
            },
            cancel: CancellationToken::new(),
            reply: None,
        };
        self.state.enqueue(queued, self.restart);
    }

    fn start(&mut self, start: Start) {
        assert!(self.running.is_none(), "one turn at a time");
        assert!(!start.cancel.is_cancelled(), "a cancelled turn does not begin");
        let text = match &start.work {
            Work::Prompt(prompt) => prompt.texts().collect(),
            Work::Report { .. } | Work::BegunReport { .. } => String::new(),
        };
        assert!(
            text != HELD || self.restart == RestartPhase::NotAnnounced,
            "a held prompt waits"
        );
        self.running = Some(SimulatedRunner {
            start,
            text,
            step: TurnStep::Lock,
            runtime: None,
            is_busy: false,
            has_background: false,
            has_approved_plan: false,
            steps_after_cancel: 0,
        });
    }

    fn hear_from_runtime(&mut self, stimulus: Stimulus) {
        let Some(running) = self.running.as_mut().filter(|running| running.is_busy) else {
            return;
        };
        let runtime = running.runtime.unwrap();
        if let Stimulus::RunEnds { has_background } = stimulus {
            running.is_busy = false;
            running.has_background = has_background;
            self.state.signal(runtime, Signal::Ended);
        } else if let Stimulus::Speak = stimulus {
            let text = format!("<{} {}>", self.prompts.len(), self.said.len());
            self.said += &text;
            self.state.signal(runtime, Signal::Show(Event::Text(text)));
        } else {
            let turn = running.start.cancel.clone();
            self.propose(turn);
        }
    }

    fn propose(&mut self, turn: CancellationToken) {
        let call = ToolCall::own("tool", ToolKind::Other, "");
        let needs = Needs {
            rules: [Rule::Tool(call.name.clone())].into(),
            is_whole: true,
            ..Needs::default()
        };
        let pending = PendingCall {
            call: Arc::new(call),
            user_rules: UserRules::UNASKED,
            needs,
            rules: Rules::default(),
        };
        if let CallDecision::Ask(question) = self.state.propose(&pending) {
            self.asked = Some(AskedCall {
                question,
                turn,
                pending,
            });
        }
    }

    fn answer(&mut self) {
        let Some(AskedCall {
            question,
            turn,
            pending,
        }) = self.asked.take()
        else {
            return;
        };
        let answered = self
            .state
            .answer(&pending, &question, &Ok(Answer::Allow { always: true }));
        assert!(
            answered.verdict.is_err() || !turn.is_cancelled(),
            "a cancel withdraws a question"
        );
        assert_eq!(
            answered.always.is_some(),
            answered.verdict.is_ok(),
            "only an answer that counted is kept"
        );
    }

    fn end_step(&mut self, goes_well: bool, pool: &mut SimulatedPool) {
        let Some(mut running) = self.running.take() else { return };
        let step = std::mem::replace(&mut running.step, TurnStep::Release);
        let is_cancelled = running.start.cancel.is_cancelled();
        running.steps_after_cancel += usize::from(is_cancelled);
        assert!(
            running.steps_after_cancel <= MOST_STEPS_AFTER_CANCEL,
            "a cancel ends the turn"
        );
        let cannot_fail = matches!(step, TurnStep::Abandon | TurnStep::Release);
        let done = match step.on_cancel() {
            OnCancel::Interrupt if is_cancelled => Done::Cancelled,
            OnCancel::Grace if is_cancelled && !goes_well => Done::Overdue,
            _ if goes_well || cannot_fail => self.perform(step, &mut running, pool),
            _ => {
                running.is_busy = false;
                Done::Failed(RuntimeError::KeepsDying.into())
            }
        };
        match self.state.step_done(done) {
            Some(step) => {
                let begins_plan = matches!(step, TurnStep::BeginPlan);
                assert!(
                    !begins_plan || (running.has_approved_plan && !is_cancelled),
                    "a plan needs its yes"
                );
                running.step = step;
                self.running = Some(running);
            }
            None => self.note_end(&running),
        }
    }

    fn perform(&mut self, step: TurnStep, running: &mut SimulatedRunner, pool: &mut SimulatedPool) -> Done {
        match step {
            TurnStep::Lock | TurnStep::RunOwnCommand | TurnStep::Open | TurnStep::Offer => Done::Finished,
            TurnStep::Begin | TurnStep::BeginPlan => {
                if let TurnStep::BeginPlan = step {
                    running.text.clear();
                    running.has_approved_plan = false;
                }
                Done::Begun(Begun {
                    is_own_command: running.text == OWN_COMMAND,
                    is_trusted: false,
                })
            }
            TurnStep::Lease => self.lease(running, pool),
            TurnStep::Send => {
                running.is_busy = true;
                Done::Sent {
                    answer_is_plan: running.text == PLAN,
                }
            }
            TurnStep::Wait(_) => Done::Waited { timed_out: true },
            TurnStep::Look | TurnStep::Stop => {
                if let TurnStep::Stop = step {
                    running.is_busy = false;
                }
                Done::Looked(Activity {
                    busy: running.is_busy,
                    background: running.has_background,
                    ..Activity::default()
                })
            }
            TurnStep::Steer(steering) => Done::Steered(steering),
            TurnStep::ReviewPlan => {
                assert_eq!(running.text, PLAN);
                running.has_approved_plan = true;
                self.state.approve_plan();
                Done::Finished
            }
            TurnStep::Abandon => {
                let runtime = running.runtime.take().unwrap();
                running.is_busy = false;
                pool.slots.retain(|slot| slot.id != runtime);
                Done::Finished
            }
            TurnStep::Close(_) => {
                give_back(running, pool);
                Done::Finished
            }
            TurnStep::Release => {
                give_back(running, pool);
                Done::Released {
                    has_background: running.has_background,
                }
            }
        }
    }

    fn lease(&self, running: &mut SimulatedRunner, pool: &mut SimulatedPool) -> Done {
        assert!(running.runtime.is_none(), "a turn has one runtime at a time");
        assert_ne!(running.text, OWN_COMMAND, "our own commands need no runtime");
        if let Some(id) = running.start.work.runtime() {
            let Some(slot) = pool.slot(id).filter(|slot| slot.serves(&self.id)) else {
                return Done::NothingToReport;
            };
            slot.state = slots::SlotState::Leased(slot.tenant().unwrap().clone());
            running.runtime = Some(id);
        } else {
            running.runtime = pool.lease(tenant(running.start.attachment.client.id.0, &self.id));
        }
        match running.runtime {
            Some(runtime) => Done::Leased(assignment(runtime)),
            None => Done::Failed(RuntimeError::Refused(Refusal::TooManyRuntimes).into()),
        }
    }

    fn note_end(&mut self, running: &SimulatedRunner) {
        assert!(running.runtime.is_none(), "a turn gives its runtime back");
        let is_withdrawn = self.asked.iter().all(|asked| asked.question.is_cancelled());
        assert!(
            running.has_background || is_withdrawn,
            "only background work keeps a question open"
        );
        for mut steered in self.steered.drain(..) {
            assert_ne!(
                steered.try_recv(),
                Err(TryRecvError::Empty),
                "steering is taken or turned down"
            );
        }
        self.said.clear();
        for (_, screen) in &self.editors {
            screen.0.locked().clear();
        }
    }
}

fn give_back(running: &mut SimulatedRunner, pool: &mut SimulatedPool) {
    assert!(!running.is_busy, "a runtime is not given back while it is at work");
    if let Some(runtime) = running.runtime.take() {
        pool.slot(runtime)
            .unwrap()
            .give_back(running.has_background, Instant::now());
    }
}

proptest! {
    #[test]
    fn invariants_hold_in_any_order(stimuli in stimuli()) {
        let mut threads = [0, 1, 2].map(SimulatedThread::new);
        let mut pool = SimulatedPool::default();
        for (index, stimulus) in stimuli {
            let thread = &mut threads[index];
            thread.take(stimulus, &mut pool);
            for (_, screen) in &thread.editors {
                prop_assert_eq!(&*screen.0.locked(), &thread.said, "each editor has each piece once");
            }
            prop_assert_eq!(thread.state.view().clients.len(), thread.editors.len());
            let of = |client| pool.slots.iter().filter(|slot| slot.client() == Some(ClientId(client))).count();
            prop_assert!(pool.slots.len() <= LIMITS.runtimes);
            prop_assert!(of(0).max(of(1)) <= LIMITS.per_connection);
        }
        for thread in &mut threads {
            if thread.restart == RestartPhase::Announced {
                thread.restart = RestartPhase::HandingOver;
            }
            thread.take(Stimulus::Cancel, &mut pool);
            while thread.running.is_some() {
                thread.take(Stimulus::Cancel, &mut pool);
                thread.take(Stimulus::Proceed, &mut pool);
            }
            prop_assert!(thread.prompts.is_empty(), "every prompt is answered");
        }
    }
}
