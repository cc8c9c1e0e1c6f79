//! Several engines in one process: on the same threads, and giving memory back to their host.

use tealight_engine::*;

use crate::support::*;

#[test]
fn engines_that_share_threads_answer_as_they_do_alone() {
    let compute = Compute::new(InstructionSet::fastest(), 3).unwrap();
    let asked = || request(tokens(1, 200), 100);
    let start = |precision| {
        Engine::start_on(compute.clone(), open(&TINY.packed(precision)).unwrap(), with_budget(512))
    };
    let engines = PRECISIONS.map(|precision| start(precision).unwrap());
    let running = engines.each_ref().map(|engine| engine.submit(vec![asked()]).unwrap().remove(0));
    for (precision, events) in PRECISIONS.into_iter().zip(running) {
        let alone = answer(&engine(precision, with_budget(512)), asked());
        assert_eq!(Answer::read(events).content(), alone.content());
    }
}

#[test]
fn a_cache_that_shrinks_keeps_its_newest_prefix_and_changes_no_bit() {
    let engine = engine(Q8, with_budget(512));
    let limit = |tokens: usize| {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        runtime.block_on(engine.limit_kv(tokens * engine.config().kv_bytes_per_token()));
    };
    let ask = |seed| answer(&engine, request(tokens(seed, 100), 20));
    let [oldest, _, newest] = [1, 2, 3].map(ask);

    limit(128);
    assert_eq!((engine.stats().kv_pages_total, engine.stats().kv_pages_cached), (8, 8));
    let again = ask(3);
    assert_eq!((again.cached_tokens, again.content()), (96, newest.content()));

    limit(0);
    let again = ask(1);
    assert_eq!((again.cached_tokens, again.content()), (0, oldest.content()), "a request gets what it needs");
}
