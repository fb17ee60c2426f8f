//! Threads and processes that are gone before other profilers notice them.

use std::time::Duration;

use nix::sys::signal::Signal;

use crate::support::{Finished, Scene, assert_share, due};

const FREQUENCY_HZ: u64 = 1999;

fn assert_storm_is_sampled(scene: &Scene, storm: &Finished) {
    let (all_due, stacks) = (due(storm.told("cpu_ns"), FREQUENCY_HZ), scene.stacks(""));
    assert!(all_due >= 5000.0 && storm.told("threads") > 5000);
    // Timers also catch the last moments of a thread, which its clock no longer counts.
    assert_share("all samples", stacks.count(|it| it.thread == "storm"), all_due, 0.97..=1.25);
    let work_due = due(storm.told("work_ns"), FREQUENCY_HZ);
    assert_share("in the threads' work", stacks.whole_with("short_work"), work_due, 0.97..=1.25);
    scene.totals().assert_whole(0.99);
}

#[test]
fn threads_of_a_tenth_of_a_millisecond_are_sampled_in_a_command() {
    let scene = Scene::new();
    scene.compile("storm", "storm.c -DLANES");
    let storm = scene.run(&format!("opbpf record -F {FREQUENCY_HZ} --slice 10s -- ./storm 5000"));
    assert_storm_is_sampled(&scene, &storm);
    // Past a limit, small threads are folded into their name.
    assert!(scene.json("--by thread")["rows"][0]["tid"].is_null());
}

#[test]
fn threads_of_a_tenth_of_a_millisecond_are_sampled_after_attaching() {
    let scene = Scene::new();
    let mut storm = scene.compile("storm", "storm.c -DLANES").start("./storm 5000 wait");
    storm.await_number("ready");
    let recorder = scene.attach(&format!("-F {FREQUENCY_HZ} --pid {}", storm.pid()));
    storm.take_turn("cpu_ns");
    recorder.interrupt();
    assert_storm_is_sampled(&scene, &storm.finish());
}

#[test]
fn one_interrupt_ends_the_recording_of_a_raging_storm_and_leaves_it_running() {
    let scene = Scene::new();
    let mut storm = scene.compile("storm", "storm.c").start("./storm 300 wait");
    storm.type_in(&"\n".repeat(10_000));
    storm.await_number("threads");
    let recorder = scene.attach(&format!("--pid {}", storm.pid()));
    (0..5).for_each(|_| assert!(storm.await_number("threads") > 0));
    let said = recorder.interrupt().stderr;
    assert!(said.contains("Samples: ") && said.contains("short_work"), "{said}");
    assert!(scene.totals().taken > 0);
    assert!(!scene.json("")["warnings"].to_string().contains("ends early"));
    (0..20).for_each(|_| assert!(storm.await_number("threads") > 0));
}

#[test]
fn five_hundred_processes_of_three_milliseconds_have_whole_stacks() {
    let scene = Scene::new();
    scene.compile("worker", "worker.c").compile("repeat", "repeat.c");
    let run = scene.run("opbpf record -F 3989 -- ./repeat 500 4 ./worker 3");
    let (work_due, stacks) = (due(run.told("work_ns"), 3989), scene.stacks(""));
    assert!(work_due >= 5000.0 && run.numbers("pid").len() == 500);
    let in_work = stacks.count(|it| it.frames[0] == "_start" && it.has("main;work"));
    assert_share("whole in the programs' own code", in_work, work_due, 0.97..=1.05);
    scene.totals().assert_whole(0.99);

    for call in ["do_exit", "load_elf_binary"] {
        assert!(stacks.whole_with(call) > 0, "no sample in {call}");
        let report = scene.json(&format!("--by image --symbol {call}"));
        assert!(
            crate::support::rows(&report)
                .iter()
                .all(|row| row["image"].as_str().unwrap().starts_with('['))
        );
    }
}

#[test]
fn a_parallel_make_has_whole_stacks() {
    let scene = Scene::new();
    scene.compile("repeat", "repeat.c");
    let makefile = "all: $(addsuffix .so,$(shell seq 40))\n\
                    %.so: %.o ; gcc -shared -o $@ $<\n\
                    %.o: ; gcc -O2 -g -fPIC -c -o $@ $(W)/awkward.c\n";
    std::fs::write(scene.path("Makefile"), makefile).unwrap();
    let run = scene.run("opbpf record -F 1999 -- ./repeat 1 1 make -rs -j4");
    let (all_due, totals, stacks) =
        (due(run.told("cpu_ns"), 1999), scene.totals(), scene.stacks(""));
    assert!(all_due >= 5000.0);
    assert_share("whole of those due", totals.whole, all_due, 0.97..=1.1);
    let compiler = stacks.count(|it| it.thread == "cc1") as f64;
    assert_share(
        "compiler below main",
        stacks.whole_with("main;toplev::main"),
        compiler,
        0.75..=1.0,
    );
    for program in ["make", "gcc", "as", "ld"] {
        assert!(
            stacks.count(|it| it.thread == program && it.is_whole()) > 0,
            "no sample of {program}"
        );
    }
}

#[test]
fn a_known_program_keeps_its_name_in_an_overlay_that_ends_with_it() {
    let scene = Scene::new();
    scene.run("mkdir lower empty both");
    scene.compile("lower/worker", "worker.c").compile("repeat", "repeat.c");
    let inside = "mount -t overlay -o lowerdir=lower:empty none both; exec both/worker 20";
    let script = format!("lower/worker 100 >/dev/null; ./repeat 20 1 unshare -m sh -ec '{inside}'");
    let run = scene.run(&format!("opbpf record -- sh -c \"{script}\""));
    let all_due = due(run.told("work_ns"), 999) + 100.0;
    assert_share("named", scene.stacks("").whole_with("main;work"), all_due, 0.9..=1.1);
}

#[test]
fn the_children_of_a_process_whose_fork_was_lost_have_names() {
    let scene = Scene::new();
    scene.compile("worker", "worker.c").compile("repeat", "repeat.c");
    let script = "./worker 100 >/dev/null; echo ready 1; read
                  ./repeat 2000 1 true
                  sh -c \"echo forked 1; read line; exec ./repeat 6 1 ./worker 150\"; true";
    let mut recorder = scene
        .start(&format!("opbpf record -F 199 -- taskset -c 0 bash -c '{script}'"))
        .with_number("ready");
    std::thread::sleep(Duration::from_millis(200));
    recorder.signal(Signal::SIGSTOP);
    recorder.take_turn("forked");
    recorder.signal(Signal::SIGCONT);
    scene
        .run("timeout 30 sh -c 'until opbpf report | grep -q \"fell behind\"; do sleep 0.1; done'");
    recorder.type_in("\n");
    let run = recorder.finish().succeeded();
    // A process's first sample has its mappings read, and comes before them.
    let all_due = due(run.told("work_ns"), 199) + 20.0;
    assert_share("named", scene.stacks("").whole_with("main;work"), all_due, 0.9..=1.1);
}
