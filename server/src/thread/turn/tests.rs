use std::time::Duration;

use omp_acp_agents::contract::{Activity, Prompt, RuntimeError};

use super::{Begun, Done, Machine, Next, Phase, TurnStep};
use crate::thread::queue::Work;

fn activity(busy: bool, background: bool) -> Activity {
    Activity {
        busy,
        background,
        ..Activity::default()
    }
}

#[test]
fn a_run_is_over_when_the_runtime_is_idle_and_has_said_so_or_stays_idle() {
    for (phase, busy, background, expected) in [
        (Phase::Ended, true, false, Some(Phase::Ended)),
        (Phase::Ended, false, true, None),
        (Phase::Paused, false, true, None),
        (Phase::Paused, false, false, Some(Phase::Quiet)),
        (Phase::Sent, false, false, Some(Phase::Sent)),
        (Phase::Running, false, false, Some(Phase::Quiet)),
        (Phase::Quiet, true, false, Some(Phase::Running)),
        (Phase::Quiet, false, false, None),
    ] {
        assert_eq!(phase.after(&activity(busy, background)), expected, "{phase:?}");
    }
}

fn step(machine: &mut Machine, done: Done) -> TurnStep {
    match machine.next(done, true) {
        Next::Step(step) => step,
        Next::End(_) => panic!("the turn has ended"),
    }
}

/// It has asked for [`TurnStep::Lease`].
fn leasing() -> Machine {
    let mut machine = Machine::new(&Work::Prompt(Prompt(Vec::new())));
    assert!(matches!(step(&mut machine, Done::Finished), TurnStep::Begin));
    let begun = Begun {
        is_own_command: false,
        is_trusted: false,
    };
    assert!(matches!(step(&mut machine, Done::Begun(begun)), TurnStep::Lease));
    machine
}

/// It has asked for [`TurnStep::Send`].
fn sending() -> Machine {
    let mut machine = leasing();
    let assignment = crate::thread::tests::assignment(crate::pool::RuntimeId(1));
    assert!(matches!(step(&mut machine, Done::Leased(assignment)), TurnStep::Open));
    assert!(matches!(step(&mut machine, Done::Finished), TurnStep::Send));
    machine
}

#[test]
fn a_runtime_that_retires_as_it_opens_the_thread_is_replaced_once() {
    let leased = || Done::Leased(crate::thread::tests::assignment(crate::pool::RuntimeId(1)));
    let retired = || Done::RuntimeRetired(RuntimeError::Failed("refused".to_owned()).into());
    let mut machine = leasing();
    assert!(matches!(step(&mut machine, leased()), TurnStep::Open));
    assert!(matches!(step(&mut machine, retired()), TurnStep::Lease));
    assert!(matches!(step(&mut machine, leased()), TurnStep::Open));
    assert!(matches!(step(&mut machine, retired()), TurnStep::Release));
    let next = machine.next(Done::Released { has_background: false }, true);
    assert!(matches!(next, Next::End(end) if end.fault.is_some()));
}

#[test]
fn a_look_during_which_the_run_went_on_says_nothing() {
    let mut machine = sending();
    machine.enter(Phase::Ended);
    let sent = Done::Sent { answer_is_plan: false };
    assert!(matches!(step(&mut machine, sent), TurnStep::Look));
    machine.enter(Phase::Running);
    machine.enter(Phase::Ended);
    assert!(matches!(
        step(&mut machine, Done::Looked(activity(false, false))),
        TurnStep::Look
    ));
    let next = step(&mut machine, Done::Looked(activity(true, false)));
    assert!(matches!(next, TurnStep::Wait(pause) if pause < Duration::from_millis(100)));
}

#[test]
fn an_approved_answer_is_carried_out_on_another_runtime() {
    let mut machine = sending();
    machine.enter(Phase::Ended);
    step(&mut machine, Done::Sent { answer_is_plan: true });
    let next = step(&mut machine, Done::Looked(activity(false, false)));
    assert!(matches!(next, TurnStep::ReviewPlan));
    machine.approve_plan();
    assert!(matches!(step(&mut machine, Done::Finished), TurnStep::Close(Some(_))));
    assert!(matches!(step(&mut machine, Done::Finished), TurnStep::BeginPlan));
}

#[test]
fn a_cancel_stops_only_a_runtime_that_may_have_the_prompt_and_kills_one_that_does_not_stop() {
    assert!(matches!(step(&mut leasing(), Done::Cancelled), TurnStep::Release));
    let mut machine = sending();
    assert!(matches!(step(&mut machine, Done::Cancelled), TurnStep::Stop));
    assert!(matches!(step(&mut machine, Done::Overdue), TurnStep::Abandon));
    assert!(matches!(step(&mut machine, Done::Finished), TurnStep::Release));
}
