use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    thread,
    time::Duration,
};

use tealight_kernels::{Cpu, InstructionSet};

#[test]
fn every_item_is_visited_once_whether_workers_spin_or_sleep() {
    for threads in [0, 1, 2, 5] {
        let mut cpu = Cpu::new(InstructionSet::SCALAR, threads).unwrap();
        for len in 0..300 {
            let (mut items, size) = (vec![0; len], 1 + len % 7);
            cpu.pool().for_each_chunk(&mut items, size, |index, chunk| {
                chunk.iter_mut().zip(index * size..).for_each(|(item, position)| *item += position + 1);
            });
            assert!(items.iter().copied().eq(1..=len));
            if len % 50 == 0 {
                thread::sleep(Duration::from_millis(3));
            }
        }
    }
}

#[test]
fn a_panic_reaches_the_caller_and_the_pool_goes_on() {
    let mut cpu = Cpu::new(InstructionSet::SCALAR, 3).unwrap();
    for failing in [0, 63] {
        let run =
            || cpu.pool().for_each_chunk(&mut [(); 64], 1, |index, _| assert!(index != failing, "failed"));
        assert_eq!(catch_unwind(AssertUnwindSafe(run)).unwrap_err().downcast_ref(), Some(&"failed"));
    }
    let mut items = [0; 64];
    cpu.pool().for_each_chunk(&mut items, 1, |_, item| item[0] = 1);
    assert_eq!(items, [1; 64]);
}
