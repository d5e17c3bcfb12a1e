//! The protected call on tokio.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use resilience::{Call, CallError, Counter, Engine, Priority, Reason, current_priority};

use crate::support::*;

type Answer = Result<u32, &'static str>;

#[tokio::test]
async fn an_early_return_reaches_the_breaker() {
    let (_, a, _) = manual("[[breaker]]; resource='a'; consecutive_errors=2");
    let call = a.call_async();
    let work = |_| async { Answer::Ok(Answer::Err("down")? + 1) };
    for _ in 0..2 {
        assert!(matches!(call.run(work).await, Err(CallError::Failed("down"))));
    }
    let refused = call.run(work).await;
    assert!(matches!(refused, Err(CallError::Rejected(why)) if why.reason() == Reason::Breaker));
}

#[tokio::test]
async fn a_timeout_drops_the_work_and_then_frees_its_seat() {
    let text = "[[timeout]]; resource='a'; after='5ms'; [[bulkhead]]; resource='a'; max=1;
                [[retry]]; resource='a'; backoff='1ms'";
    let (a, held) = (Engine::new(rules(text)).unwrap().guard("a").unwrap(), Arc::new(()));
    let call = a.call_async().retry_on_timeout().fallback(|_| async { Ok(9) });
    let hang = |_| async {
        let _held = held.clone();
        assert_eq!(Arc::strong_count(&held), 2);
        pending::<Answer>().await
    };
    assert_eq!(call.run(hang).await.unwrap(), 9);
    assert_eq!((count(&a, Counter::TimedOut), a.stats().unwrap().in_flight), (3, 0));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn spawned_tasks_wait_for_seats_without_a_thread_each() {
    let engine = Engine::new(rules("[[bulkhead]]; resource='a'; max=2; queue=200")).unwrap();
    let (a, running) = (engine.guard("a").unwrap(), Arc::new(AtomicU32::new(0)));
    let holders = fill(&a, Call::new());
    let mut tasks = tokio::task::JoinSet::new();
    for key in 0..200_u64 {
        let (a, running) = (a.clone(), running.clone());
        tasks.spawn(async move {
            let work = |_| async {
                assert!(running.fetch_add(1, SeqCst) < 2);
                tokio::task::yield_now().await;
                Answer::Ok(running.fetch_sub(1, SeqCst))
            };
            let call = a.call_async().with(Call::new().key(key)).within(LONG_WAIT);
            call.run(work).await.is_ok()
        });
    }
    drop(holders);
    assert_eq!(tasks.join_all().await, [true; 200]);
}

#[tokio::test]
async fn a_dropped_future_gives_up_its_place_in_the_queue() {
    let (_, a, _) = manual("[[bulkhead]]; resource='a'; max=1; queue=1");
    let (holder, call) = (a.enter().unwrap(), a.call_async());
    assert!(tokio::time::timeout(ms(1), call.run(|_| pending::<Answer>())).await.is_err());
    let next = a.enter_async(&Call::new(), Some(LONG_WAIT));
    holder.succeed();
    next.await.unwrap().succeed();
    assert_eq!(count(&a, Counter::Admitted), 2);
}

#[tokio::test]
async fn the_work_inherits_the_calls_priority() {
    let (_, a, _) = manual("[]");
    let call = a.call_async().with(Call::new().priority(Priority::Low));
    let seen = call.run(|_| async { Ok::<_, ()>(current_priority()) }).await;
    assert_eq!((seen.unwrap(), current_priority()), (Priority::Low, Priority::Normal));
}
