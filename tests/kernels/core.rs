//! The cases that run on every kernel. They ask for the bpf engine, which so cannot give way to the other.

use super::Case;
use crate::support::{Finished, Scene, Stack, assert_share, due};

fn check_split(scene: &Scene, run: &Finished) {
    let stacks = scene.stacks("");
    for name in ["heavy", "light"] {
        let found = stacks.whole_with(&format!("main;{name}"));
        assert_share(name, found, due(run.told(&format!("{name}_ns")), 1999), 0.85..=1.15);
    }
    assert_share("all", scene.totals().taken, due(run.told("cpu_ns"), 1999), 0.9..=1.1);
    scene.totals().assert_whole(0.98);
}

/// Those of the page faults and the `munmap` of `faults.c`.
fn kernel_frames(stack: &Stack) -> Option<&[String]> {
    let last = stack.frames.iter().rposition(|it| it == "touch" || it == "munmap")?;
    Some(&stack.frames[last + 1..]).filter(|it| !it.is_empty())
}

pub(super) const CASES: &[Case] = &[
    Case {
        name: "two functions have their shares",
        programs: &[("split", "split.c")],
        script: "opbpf record --engine bpf -F 1999 -- ./split 600",
        check: check_split,
    },
    Case {
        name: "so they have with the perf engine",
        programs: &[("split", "split.c")],
        script: "opbpf record --engine perf --stack-size 8K -F 1999 -- ./split 600",
        check: check_split,
    },
    Case {
        name: "short threads are sampled, in a PID namespace below the recorder's",
        programs: &[("storm", "storm.c")],
        script: "opbpf record --engine bpf -F 1999 -- unshare -p -f ./storm 800",
        check: |scene, run| {
            let stacks = scene.stacks("--name storm");
            assert_share("all", stacks.count(|_| true), due(run.told("cpu_ns"), 1999), 0.85..=1.35);
            assert_share(
                "work",
                stacks.whole_with("short_work"),
                due(run.told("work_ns"), 1999),
                0.7..=1.5,
            );
        },
    },
    Case {
        name: "short processes have whole stacks, with the recorder in a PID namespace",
        programs: &[("worker", "worker.c"), ("repeat", "repeat.c")],
        script: "unshare -p -f -m --mount-proc opbpf record --engine bpf -F 1999 -- ./repeat 60 2 ./worker 5",
        check: |scene, run| {
            let found = scene.stacks("").whole_with("main;work");
            assert_share("work", found, due(run.told("work_ns"), 1999), 0.85..=1.15);
        },
    },
    Case {
        name: "young processes do not spill, though they swap libraries and a file is overwritten",
        programs: &[
            ("swap", "swap.c -DTURNS=1"),
            ("repeat", "repeat.c"),
            ("first.so", "library.c -shared -fPIC -DNAME=in_one -DPADDING=200"),
            ("second.so", "library.c -shared -fPIC -DNAME=in_two -DPADDING=600"),
            ("third.so", "library.c -shared -fPIC -DNAME=in_new -DPADDING=900"),
        ],
        script: "runs='./repeat 30 1 ./swap ./first.so ./second.so'
                 opbpf record --engine bpf -- sh -c \"$runs; sleep 0.3; cat third.so >first.so; $runs\"",
        check: |scene, run| {
            let stacks = scene.stacks("");
            for (which, function, part) in
                [("first", "in_one", 0.5), ("first", "in_new", 0.5), ("second", "in_two", 1.0)]
            {
                let right = stacks.whole_with(&format!("main;run_{which};library_run;{function}"));
                assert_eq!(right, stacks.count(|it| it.has(function)), "{stacks:#?}");
                let all_due = due(run.told(&format!("{which}_ns")), 999);
                assert_share(function, right, part * all_due, 0.85..=1.15);
            }
            // Linux 6.1 does not count the changes of a process's mappings.
            if !scene.json("")["recording"]["kernel"].as_str().unwrap().starts_with("6.1.") {
                assert_share("spills a process", scene.totals().spilled, 60.0, 0.0..=0.9);
            }
        },
    },
    Case {
        name: "programs that exec each other keep their names",
        programs: &[
            ("one", "relay.c -no-pie -DNAME=in_one"),
            ("two", "relay.c -no-pie -DNAME=in_two"),
        ],
        script: "opbpf record --engine bpf -- ./one ./two",
        check: |scene, _| {
            scene.stacks("--name one").assert_always("in_one", "main;in_one", 150);
            scene.stacks("--name two").assert_always("in_two", "main;in_two", 150);
        },
    },
    Case {
        name: "libraries that take each other's place keep their names",
        programs: &[
            ("swap", "swap.c -DTURNS=25"),
            ("first.so", "library.c -shared -fPIC -DNAME=in_one -DPADDING=200"),
            ("second.so", "library.c -shared -fPIC -DNAME=in_two -DPADDING=600"),
        ],
        script: "opbpf record --engine bpf -F 1999 -- ./swap ./first.so ./second.so",
        check: |scene, run| {
            let stacks = scene.stacks("");
            for (which, function) in [("first", "in_one"), ("second", "in_two")] {
                let right = stacks.whole_with(&format!("main;run_{which};library_run;{function}"));
                assert_eq!(right, stacks.whole_with(function));
                assert_share(
                    function,
                    right,
                    due(run.told(&format!("{which}_ns")), 1999),
                    0.8..=1.15,
                );
            }
        },
    },
    Case {
        name: "deep stacks, prologues and epilogues unwind",
        programs: &[("deep", "deep.c"), ("calls", "calls.c")],
        script: "opbpf record --engine bpf -F 499 -o deep.data -- ./deep 900 200
                 opbpf record --engine bpf -F 1999 -- ./calls 300",
        check: |scene, _| {
            let levels: String = (0..900).map(|level| format!("level_{};", level % 8)).collect();
            scene.stacks("deep.data").assert_always("leaf", &format!("main;{levels}leaf"), 60);
            scene.stacks("").assert_always("small", "main;sometimes;large;small", 50);
        },
    },
    Case {
        name: "full tables and a full ring lose no count",
        programs: &[("many_stacks", "many_stacks.c")],
        script: "opbpf record --engine bpf -F 1999 --table-entries 256 --ring-size 4K -- ./many_stacks 400",
        check: |scene, run| {
            let totals = scene.totals();
            assert_share("taken", totals.taken, due(run.told("cpu_ns"), 1999), 0.9..=1.1);
            assert!(totals.cut("ring full") + totals.cut("count table full") > 0);
        },
    },
    Case {
        name: "every page fault is sampled, and counted",
        programs: &[("faults", "faults.c")],
        script: "opbpf record --engine bpf -e page-faults:1 -- ./faults 1 >/dev/null
                 opbpf count -e page-faults --by thread -o count.json -- ./faults 1",
        check: |scene, run| {
            assert_eq!(scene.stacks("").count(|it| it.leaf() == "touch"), run.told("faults"));
            let counts: serde_json::Value =
                serde_json::from_str(&scene.run("cat count.json").stdout).unwrap();
            let counted = counts["total"]["events"]["page-faults"]["count"].as_u64().unwrap();
            assert_share("counted", counted, run.told("faults") as f64, 1.0..=1.01);
        },
    },
    Case {
        name: "kernel frames are named without reading the list of all symbols",
        programs: &[("faults", "faults.c")],
        script: "grep -m1 ' T ' /proc/kallsyms >few
                 unshare -m sh -c 'mount --bind few /proc/kallsyms && opbpf record --engine bpf -F 4999 -- ./faults 1'",
        check: |scene, _| {
            let stacks = scene.stacks("");
            assert!(stacks.whole_with("touch;asm_exc_page_fault") > 0);
            assert!(stacks.count(|it| it.leaf() == "[kernel]") <= stacks.count(|_| true) / 20);
        },
    },
    Case {
        name: "kernel frames are those that the kernel's own unwinder gives the perf engine",
        programs: &[("faults", "faults.c")],
        script: "record() { opbpf record -F 4999 $1 -- sh -c \"for run in $2; do ./faults 1; done\"; }
                 record '--engine bpf' '1 2'
                 record '--engine perf --stack-size 4K -o perf.data' '1 2 3 4 5 6'",
        check: |scene, _| {
            let (stacks, truth) = (scene.stacks(""), scene.stacks("perf.data"));
            let known: Vec<_> = truth.0.iter().filter_map(kernel_frames).collect();
            let all = stacks.count(|it| kernel_frames(it).is_some());
            let same = stacks.count(|it| kernel_frames(it).is_some_and(|it| known.contains(&it)));
            assert!(all >= 50, "{stacks:#?}");
            // Some stacks are too rare to be in both. In a guest, 45 samples are under 3%.
            assert_share("the same", same, all as f64, (1.0 - 45.0 / all as f64).max(0.8)..=1.0);
        },
    },
    Case {
        name: "sleeps are off-CPU time",
        programs: &[("sleeper", "sleeper.c")],
        script: "opbpf record --off-cpu -F 99 -- ./sleeper",
        check: |scene, run| {
            let naps = scene.stacks("--event off-cpu").whole_with("main;nap");
            assert_share("naps", naps, run.told("nap_ns") as f64 / 1e3, 0.97..=1.03);
        },
    },
    Case {
        name: "the agent finds the service of short processes",
        programs: &[("worker", "worker.c"), ("repeat", "repeat.c")],
        script: "opbpf agent --engine bpf --off-cpu -F 499 --interval 1h --dir kept -- \
                 env OTEL_SERVICE_NAME=cart ./repeat 60 2 ./worker 5
                 cp kept/*.data opbpf.data",
        check: |scene, run| {
            let found = scene.stacks("--service cart").whole_with("main;work");
            assert_share("work", found, due(run.told("work_ns"), 499), 0.75..=1.25);
            assert_eq!(found, scene.stacks("").count(|it| it.has("work")));
        },
    },
    Case {
        name: "a JVM that a script starts gets its sampler, and its methods are named and unwound",
        programs: &[],
        script: "opbpf record --engine bpf --no-debug-info -F 999 -- sh -c '
                     programs() { grep -sh ^prog_id /proc/$PPID/fdinfo/* | sort -u | wc -l; }
                     echo before $(programs); $JAVA -XX:+UseSerialGC Split 1000; echo after $(programs)'",
        check: |scene, run| {
            assert_eq!(run.told("after"), run.told("before") + 1);
            let totals = scene.totals();
            assert_share("spilled", totals.spilled, totals.taken as f64, 0.0..=0.5);
            let found = scene.stacks("").whole_with("Split.main;Split.heavy");
            assert_share("heavy", found, due(run.told("heavy_ns"), 999), 0.85..=1.15);
        },
    },
];
