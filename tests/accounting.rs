//! Every sample is accounted for, also when buffers overflow. `Scene::totals` checks the balance.

use nix::sys::signal::Signal;

use crate::support::{Scene, Stack, assert_share, due};

/// Whether a stack of `many_stacks` has the leaf that its callers call for.
fn is_consistent(stack: &Stack) -> bool {
    let ones = stack.frames.iter().filter(|frame| *frame == "one").count();
    let zeros = stack.frames.iter().filter(|frame| *frame == "zero").count();
    ones + zeros == 16 && stack.has(if ones % 2 == 1 { "odd" } else { "even" })
}

fn record_many_stacks(options: &str) -> (Scene, String) {
    let scene = Scene::new();
    scene.compile("many_stacks", "many_stacks.c");
    let line = format!("opbpf record -F 4999 {options} -- ./many_stacks 1500");
    let run = scene.undisturbed(|| scene.run(&line));
    assert_share("taken", scene.totals().taken, due(run.told("cpu_ns"), 4999), 0.97..=1.03);
    for stack in
        scene.stacks("").0.iter().filter(|it| it.is_whole() && (it.has("odd") || it.has("even")))
    {
        assert!(is_consistent(stack), "{stack:?}");
    }
    (scene, run.stderr)
}

#[test]
fn thousands_of_distinct_stacks_fit_the_default_tables() {
    let (scene, said) = record_many_stacks("");
    let totals = scene.totals();
    assert_eq!(totals.dropped, 0);
    totals.assert_whole(0.999);
    assert!(scene.stacks("").0.len() > 5000);
    let line = said.lines().find(|line| line.starts_with("Samples: ")).unwrap();
    assert!(scene.run("opbpf report").stdout.contains(line));
}

#[test]
fn a_full_table_counts_by_process_and_says_so() {
    let (scene, said) = record_many_stacks("--table-entries 256");
    assert!(scene.totals().cut("count table full") > 5000);
    assert!(said.contains("lost their callers: count table full. Raise --table-entries"), "{said}");
}

#[test]
fn a_table_too_full_even_for_that_drops_samples_and_says_so() {
    let scene = Scene::new();
    scene.compile("many_stacks", "many_stacks.c");
    // A host that stalls this machine for 40 ms must not cost 3% of the samples.
    let said = scene.run("opbpf record -F 4999 --table-entries 8 -- sh -c 'for i in $(seq 24); do ./many_stacks 200; done'");
    let totals = scene.totals();
    assert_share("taken", totals.taken, due(said.told("cpu_ns"), 4999), 0.97..=1.05);
    assert!(totals.dropped > 1000);
    assert_eq!(totals.json["dropped_by_cause"]["count table full"], totals.dropped);
    for text in
        [said.stderr, scene.run("opbpf report").stdout, scene.run("opbpf report -f folded").stderr]
    {
        assert!(text.contains("were dropped: count table full. Raise --table-entries"), "{text}");
    }
}

#[test]
fn a_full_ring_costs_callers_and_no_samples() {
    let (scene, said) = record_many_stacks("--ring-size 4K");
    let totals = scene.totals();
    assert!(totals.dropped == 0 && totals.cut("ring full") > 100);
    assert!(scene.stacks("").count(|it| it.frames == ["[cut: ring full]", "odd"]) > 0);
    assert!(said.contains("Raise --ring-size"), "{said}");
}

#[test]
fn little_unwind_memory_costs_spills_and_no_stacks() {
    let scene = Scene::new();
    let python = format!("/usr/bin/python3 {} 1", crate::support::in_tree("examples/json_work.py"));
    // This holds the tables of any one stack, but not those of all.
    scene.run(&format!("opbpf record --unwind-memory 192K -- {python}"));
    let totals = scene.totals();
    totals.assert_whole(0.99);
    assert!(totals.spilled > 60, "nothing was evicted");

    // Young processes reach the tables without being published.
    scene.compile("repeat", "repeat.c");
    scene.run("opbpf record --unwind-memory 192K -- ./repeat 40 2 /usr/bin/python3 -c pass");
    scene.totals().assert_whole(0.99);

    let said = scene.run(&format!("opbpf record --unwind-memory 4K -- {python}")).stderr;
    assert!(
        scene.totals().cut("unwind memory full") > 500 && said.contains("Raise --unwind-memory"),
        "{said}"
    );
}

#[test]
fn a_stopped_recorder_holds_nothing_up_and_still_balances() {
    let scene = Scene::new();
    scene.compile("storm", "storm.c").compile("worker", "worker.c").compile("repeat", "repeat.c");
    let script = "echo ready 1; read; ./storm 3000; ./repeat 300 2 ./worker 3; echo done 1; read; ./worker 300";
    let mut recorder = scene.start(&format!("opbpf record -- bash -c '{script}'"));
    recorder.await_number("ready");
    recorder.signal(Signal::SIGSTOP);
    recorder.take_turn("done");
    recorder.signal(Signal::SIGCONT);
    let run = recorder.finish().succeeded();
    let last_work_ns = *run.numbers("work_ns").last().unwrap();
    assert_share(
        "taken",
        scene.totals().taken,
        due(run.told("cpu_ns") + last_work_ns, 999),
        0.95..=1.25,
    );
    assert!(
        run.stderr.contains("Raise --ring-size") && run.stderr.contains("fell behind"),
        "{}",
        run.stderr
    );
    let last = scene.stacks(&format!("--pid {}", run.numbers("pid").last().unwrap()));
    assert_share("afterwards", last.whole_with("main;work"), due(last_work_ns, 999), 0.7..=1.1);
}

#[test]
fn samples_that_the_kernel_never_delivers_are_estimated() {
    let scene = Scene::new();
    scene.compile("map_calls", "map_calls.c");
    // A move within a slice would share its missing runs with whatever else had either CPU.
    let run = scene.run("opbpf record -F 1999 -- taskset -c 0 ./map_calls");
    let totals = scene.totals();
    let (all_due, undelivered) =
        (due(run.told("cpu_ns"), 1999), totals.json["undelivered"].as_u64().unwrap());
    assert_share("undelivered", undelivered, all_due, 0.03..=0.95);
    assert_share("taken and undelivered", totals.taken + undelivered, all_due, 0.95..=1.05);
    assert!(run.stderr.contains("Warning: the kernel did not deliver"), "{}", run.stderr);
}
