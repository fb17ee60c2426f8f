//! Runtimes that write a perf map or a jitdump.

use std::fs;

use crate::support::{
    Running, Scene, assert_share, assert_split, due, fetched, rows, sum, with_own_tmp,
};

#[test]
fn functions_that_take_turns_at_one_address_have_their_true_shares() {
    for mode in ["reuse", "buffered", "lines"] {
        let scene = Scene::new();
        let run = scene
            .compile("jit", "jit.c")
            .run(&with_own_tmp(&format!("opbpf record -F 1999 -- ./jit {mode}")));
        let (stacks, names) = (scene.stacks(""), ["alpha", "beta", "gamma"]);
        let all_due = due(names.map(|name| run.told(name)).iter().sum(), 1999);
        assert!(all_due >= 5000.0);
        for name in names {
            let truth = due(run.told(name), 1999) / all_due;
            assert_share(
                name,
                stacks.whole_with(&format!("run;{name}")),
                all_due,
                truth - 0.03..=truth + 0.03,
            );
        }
        let bodies =
            rows(&scene.json("--jit")).iter().filter(|row| row["symbol"] == "alpha").count();
        assert!((if mode == "lines" { 40 } else { 50 }..=50).contains(&bodies), "{bodies} bodies");
    }
}

#[test]
fn a_jitdump_has_moves_lines_and_unwinding_rules_and_survives_a_damaged_record() {
    let scene = Scene::new();
    let run = scene.compile("jit", "jit.c").run("opbpf record -- ./jit records");
    let stacks = scene.stacks("");
    let mover_due = due(run.told("mover"), 999);
    assert_share("mover", stacks.whole_with("run;mover"), mover_due, 0.93..=1.03);
    assert_share(
        "its line",
        scene.stacks("--by line").count(|it| it.has("mover (my.lang:11)")),
        mover_due,
        0.93..=1.03,
    );
    assert_share(
        "left behind",
        stacks.whole_with("run;[anonymous code]"),
        due(run.told("left_behind"), 999),
        0.93..=1.03,
    );
    assert_share(
        "pusher",
        stacks.whole_with("run;pusher"),
        due(run.told("pusher"), 999),
        0.85..=1.03,
    );
    assert!(
        run.stderr.contains(&format!("jit-{}.dump has damaged records, 1 in all", run.told("pid"))),
        "{}",
        run.stderr
    );
}

#[test]
fn code_whose_mapping_is_split_protected_or_moved_loses_no_sample() {
    let scene = Scene::new();
    scene.compile("jit", "jit.c");
    let run = scene.undisturbed(|| scene.run(&with_own_tmp("opbpf record -F 3989 -- ./jit areas")));
    let stacks = scene.stacks("");
    for (name, ns) in [
        ("protected", run.told("protected") + run.told("split")),
        ("moved", run.told("moved")),
        ("shared", run.told("shared")),
    ] {
        assert_share(name, stacks.whole_with(&format!("run;{name}")), due(ns, 3989), 0.95..=1.03);
    }
    assert_eq!(stacks.count(|it| it.has("[anonymous code]")), 0);
}

/// A JIT that writes no file, with the path of its perf map, which goes when the test ends.
struct Silent {
    jit: Running,
    address: u64,
    map: String,
}

impl Silent {
    fn start(scene: &Scene) -> Self {
        let mut jit = scene.compile("jit", "jit.c").start("./jit silent");
        let (map, address) =
            (format!("/tmp/perf-{}.map", jit.await_number("pid")), jit.await_number("address"));
        Self { jit, address, map }
    }

    /// Returns what the recorder said.
    fn record_a_turn(&mut self, scene: &Scene) -> String {
        let recorder = scene.attach(&format!("--pid {}", self.jit.pid()));
        self.jit.take_turn("work_ns");
        recorder.interrupt().stderr
    }
}

impl Drop for Silent {
    fn drop(&mut self) {
        fs::remove_file(&self.map).ok();
    }
}

#[test]
fn an_untidy_perf_map_costs_only_its_bad_lines() {
    let scene = Scene::new();
    let mut silent = Silent::start(&scene);
    let at = silent.address;
    let text = format!(
        "\u{feff}{at:x} 100 replaced\r\n\r\nnonsense\n0X{at:016X}\t0x0b  the name; really \r\n{at:x} 0 empty\n{at:x} ffffffffffffffff huge\n{at:x} b half-writ"
    );
    fs::write(&silent.map, text).unwrap();
    let said = silent.record_a_turn(&scene);
    assert!(said.contains(&format!("{} has damaged lines, 2 in all", silent.map)), "{said}");
    assert!(scene.stacks("").whole_with("run;the name: really") > 150);
}

#[test]
fn a_perf_map_that_is_stale_foreign_or_no_file_is_not_used() {
    for (spoil, words) in [
        ("touch -d yesterday $MAP", "is older than the process"),
        ("chown daemon $MAP", "belongs to user 1"),
        ("rm $MAP; mkfifo $MAP", ""),
    ] {
        let scene = Scene::new();
        let mut silent = Silent::start(&scene);
        fs::write(&silent.map, format!("{:x} b wrong\n", silent.address)).unwrap();
        scene.run(&spoil.replace("$MAP", &silent.map));
        let said = silent.record_a_turn(&scene);
        assert!(
            words.is_empty()
                || said.lines().any(|it| it.contains(&silent.map) && it.contains(words)),
            "{said}"
        );
        assert!(scene.stacks("--jit").whole_with("run;[anonymous code]") > 150, "{spoil}");
    }
}

#[test]
fn report_jit_reads_a_perf_map_that_came_after_the_recording() {
    let scene = Scene::new();
    let mut silent = Silent::start(&scene);
    assert!(silent.record_a_turn(&scene).contains("had written no perf map or jitdump"));
    fs::write(&silent.map, format!("{:x} b late\n", silent.address)).unwrap();
    assert_eq!(scene.stacks("").whole_with("late"), 0);
    let report = scene.json("--jit");
    assert!(
        sum(&report, "self", "symbol", "late") > 150 && report["rows"][0]["runtime"] == "perf map"
    );
    let warns = |line: &str| scene.run(line).stdout.contains("had written no perf map");
    assert!(warns("opbpf report") && !warns("opbpf report --jit"));
}

#[test]
fn an_address_with_two_lines_and_no_times_gets_neither_name() {
    let scene = Scene::new();
    let mut silent = Silent::start(&scene);
    let lines = format!("{0:x} b first\n{0:x} b second\n", silent.address);
    let recorder = scene.attach(&format!("--pid {}", silent.jit.pid()));
    silent.jit.take_turn("work_ns");
    fs::write(&silent.map, lines).unwrap();
    assert!(recorder.interrupt().stderr.contains("reuses addresses and has no times"));
    assert!(scene.stacks("--jit").whole_with("run;[anonymous code]") > 150);
}

#[test]
fn a_perf_map_that_is_replaced_is_read_again() {
    let scene = Scene::new();
    let mut silent = Silent::start(&scene);
    let recorder = scene.attach(&format!("--pid {}", silent.jit.pid()));
    for name in ["first", "second"] {
        fs::remove_file(&silent.map).ok();
        fs::write(&silent.map, format!("{:x} b {name}\n", silent.address)).unwrap();
        silent.jit.take_turn("work_ns");
    }
    recorder.interrupt();
    let stacks = scene.stacks("");
    assert!(
        ["run;first", "run;second"].iter().all(|it| (120..=215).contains(&stacks.whole_with(it))),
        "{stacks:#?}"
    );
}

#[test]
fn a_forked_python_keeps_its_parents_names() {
    let (scene, python) = (Scene::new(), fetched("runtimes").join("python3.12/bin/python3"));
    let program = "import os\ndef work(): sum(range(15_000_000))\nwork()\nos.wait() if os.fork() else work()\n";
    fs::write(scene.path("forks.py"), program).unwrap();
    scene.run(&with_own_tmp(&format!("opbpf record -- {} -X perf forks.py", python.display())));
    let report = scene.json("--by process,symbol");
    let is_work = |row: &&serde_json::Value| {
        row["symbol"].as_str().unwrap().starts_with("py::work:") && row["total"].as_u64() > Some(50)
    };
    assert_eq!(rows(&report).iter().filter(is_work).count(), 2);
}

#[test]
fn a_perf_map_is_found_in_a_containers_tmp_under_its_pid_there() {
    let scene = Scene::new();
    let inside = with_own_tmp("unshare --pid --fork ./jit areas");
    let run = scene.compile("jit", "jit.c").run(&format!("opbpf record -- {inside}"));
    assert_eq!(run.told("pid"), 1);
    assert_share(
        "shared",
        scene.stacks("").whole_with("run;shared"),
        due(run.told("shared"), 999),
        0.9..=1.05,
    );
}

#[test]
fn node_is_named_by_its_perf_map_and_by_its_jitdump() {
    for flags in ["--perf-basic-prof", "--perf-prof", "--perf-prof --perf-prof-unwinding-info"] {
        println!("{flags}");
        let scene = Scene::new();
        // These files do not say what was inlined.
        let run = scene.run(&with_own_tmp(&format!(
            "opbpf record -F 1999 -- node --no-turbo-inlining {flags} $W/split.js"
        )));
        let stacks = scene.stacks("");
        assert_split(&run, stacks.whole_with("heavy"), stacks.whole_with("light"));
        scene.totals().assert_whole(0.98);
        let hottest = &scene.json("--jit")["rows"][0];
        assert!(hottest["runtime"] == "V8" && hottest["tier"] == "TurboFan", "{hottest}");
        assert!(hottest["signature"].as_str().unwrap().ends_with("split.js:4:15"), "{hottest}");
    }
}

#[test]
fn python_functions_are_named_through_its_trampolines() {
    for (python, option) in
        [("python3.12", "perf"), ("python3.13", "perf"), ("python3.13", "perf_jit")]
    {
        println!("{python} -X {option}");
        let (scene, python) = (Scene::new(), fetched("runtimes").join(python).join("bin/python3"));
        let run = scene.run(&with_own_tmp(&format!(
            "opbpf record -F 1999 -- {} -X {option} $W/split.py",
            python.display()
        )));
        let stacks = scene.stacks("");
        let below_main = |name: &str| {
            let has = |frames: &[String], name: &str| {
                frames.iter().any(|it| it.starts_with(&format!("py::{name}:")))
            };
            stacks.count(|it| it.is_whole() && has(&it.frames, "main") && has(&it.frames, name))
        };
        assert_split(&run, below_main("heavy"), below_main("light"));
        scene.totals().assert_whole(0.99);
    }
}
