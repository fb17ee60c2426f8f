//! Unmodified JVMs, with no agent and no flags.

use std::collections::HashMap;
use std::fs;

use nix::sys::signal::Signal;

use crate::support::{
    Scene, Stacks, assert_share, assert_split, due, fetched, line_with, rows, sum, with_own_tmp,
};

const JDKS: [u32; 5] = [8, 11, 17, 21, 25];
const EXACT_INLINING: &str = "-XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints";

fn runtimes() -> String {
    fetched("runtimes").display().to_string()
}

fn java(jdk: u32) -> String {
    println!("JDK {jdk}");
    format!("{0}/jdk{jdk}/bin/java -cp {0}/classes:{0}/h2.jar", runtimes())
}

#[test]
fn two_methods_at_three_to_one_come_out_so_on_every_jdk_in_every_mode() {
    for (jdk, mode) in JDKS
        .into_iter()
        .flat_map(|jdk| ["", "-Xint", "-XX:TieredStopAtLevel=1"].map(|mode| (jdk, mode)))
    {
        let scene = Scene::new();
        // Attaching leaves out the start of the JVM, in which its thread has not reached `main`.
        let mut jvm =
            scene.start(&format!("{} {mode} Split 2700 wait", java(jdk))).with_number("ready");
        let recorder = scene.attach(&format!("-F 1999 --no-debug-info --pid {}", jvm.pid()));
        jvm.take_turn("light_ns");
        recorder.interrupt();
        let (run, stacks) = (jvm.finish().succeeded(), scene.stacks("--name main"));
        assert_split(
            &run,
            stacks.whole_with("Split.main;Split.heavy"),
            stacks.whole_with("Split.main;Split.light"),
        );
        assert_share(
            &format!("reaching main {mode}"),
            stacks.whole_with("Split.main"),
            stacks.count(|_| true) as f64,
            0.98..=1.0,
        );
        let hottest = &scene.json("--jit --no-inline")["rows"][0];
        let tier = match mode {
            "" => "C2",
            "-Xint" => "interpreted",
            _ => "C1",
        };
        assert!(
            hottest["runtime"] == "HotSpot" && hottest["tier"].as_str().unwrap().starts_with(tier),
            "{hottest}"
        );
    }
}

#[test]
fn a_launched_jvm_has_signatures_inlined_methods_and_lines_and_says_when_those_are_coarse() {
    for jdk in JDKS {
        let scene = Scene::new();
        let run = scene
            .run(&format!("opbpf record -F 6997 -- {} {EXACT_INLINING} Split 1000", java(jdk)));
        assert!(!run.stderr.contains("DebugNonSafepoints\n"), "{}", run.stderr);
        scene.totals().assert_whole(0.98);
        let heavy_due = due(run.told("heavy_ns"), 6997);
        let calls = format!(
            "Split.heavy (Split.java:{});Work.step (Work.java:{})",
            line_with("java/Split.java", "the calling line"),
            line_with("java/Work.java", "the inlined line")
        );
        assert_share(
            "inlined",
            scene.stacks("--by line").whole_with(&calls),
            heavy_due,
            0.5..=1.05,
        );
        assert_share(
            "heavy",
            sum(&scene.json(""), "total", "signature", "long Split.heavy(long, int)"),
            heavy_due,
            0.95..=1.05,
        );
        assert!(scene.run("opbpf report --jit -n 3").stdout.contains("inlined in HotSpot C2"));
    }
    let scene = Scene::new();
    let said = scene
        .run(&format!("opbpf record -- sh -c '{0} Split 300; {0} Split 300'", java(17)))
        .stderr;
    assert_eq!(said.matches(EXACT_INLINING).count(), 1, "{said}");
}

#[test]
fn a_jvm_that_a_script_starts_loses_nothing_while_its_sampler_is_loaded() {
    for jdk in JDKS {
        let scene = Scene::new();
        let line = format!("opbpf record -F 6997 -- env {} Split 600", java(jdk));
        let run = scene.undisturbed(|| scene.run(&line));
        let (found, totals) =
            (scene.stacks("").whole_with("Split.main;Split.heavy"), scene.totals());
        assert_share("heavy", found, due(run.told("heavy_ns"), 6997), 0.95..=1.15);
        assert_share("spilled", totals.spilled, totals.taken as f64, 0.0..=0.5);
        totals.assert_whole(0.98);
    }
}

#[test]
fn jvms_that_run_for_only_a_moment_have_their_methods_named() {
    let (scene, both) = (Scene::new(), [17, 21].map(|jdk| java(jdk) + " -version;").concat());
    // The median spares the test a recording in which the machine stalls.
    let mut unnamed = [(); 7].map(|()| {
        scene.run(&format!("opbpf record -- sh -c 'for _ in 1 2 3 4 5; do {both} done'"));
        let stacks = scene.stacks("");
        let in_java = stacks.count(|it| it.has("[call_stub]"));
        assert!(in_java >= 25, "only {in_java} samples in Java");
        stacks.count(|it| it.has("[unknown Java method]")) as f64 / in_java as f64
    });
    unnamed.sort_by(f64::total_cmp);
    assert!(unnamed[3] <= 0.04, "shares of Java stacks with an unnamed method: {unnamed:?}");
}

#[test]
fn a_jvm_that_starts_during_a_pause_has_its_sampler_at_the_end_of_that() {
    let scene = Scene::new();
    let line = format!("opbpf record --paused -F 6997 -- env {} Split 600 wait", java(21));
    let run = scene.undisturbed(|| {
        let mut recorder = scene.start(&line).with_number("ready");
        recorder.signal(Signal::SIGUSR2);
        recorder.await_message("opbpf: resumed");
        recorder.type_in("\n");
        recorder.finish().succeeded()
    });
    let totals = scene.totals();
    let found = scene.stacks("").whole_with("Split.main;Split.heavy");
    assert_share("heavy", found, due(run.told("heavy_ns"), 6997), 0.95..=1.15);
    assert_share("spilled", totals.spilled, totals.taken as f64, 0.0..=0.1);
}

fn compile_jni(scene: &Scene) -> &Scene {
    let headers = format!("-I{0}/jdk8/include -I{0}/jdk8/include/linux", runtimes());
    scene.compile("jni.so", &format!("jni.c -shared -fPIC {headers}"))
}

#[test]
fn awkward_frames_unwind_on_every_jdk() {
    for (jdk, mode) in JDKS.map(|jdk| (jdk, "")).into_iter().chain([
        (8, "-Xint"),
        (25, "-Xint"),
        (21, "-XX:-UseCompressedOops"),
    ]) {
        let scene = Scene::new();
        compile_jni(&scene);
        let flags = "-XX:CompileCommand=quiet -XX:CompileCommand=dontinline,Awkward::invalidate";
        scene.run(&format!(
            "opbpf record --no-debug-info -- {} {mode} {flags} Awkward $PWD/jni.so",
            java(jdk)
        ));
        let stacks = scene.stacks("");
        let native = "[call_stub];Awkward.main;Awkward.throughNative;Java_Awkward_throughNative";
        stacks.assert_always("native_work", &format!("{native};native_work"), 250);
        assert!(
            stacks.count(|it| it.is_whole()
                && it.has(native)
                && it.has("[call_stub];Awkward.calledBack;Awkward.spin"))
                > 150
        );
        assert!(stacks.count(|it| it.has("Awkward.throughNative") && it.has("do_syscall_64")) > 0);
        assert!(
            stacks.whole_with(
                "Awkward.withLambda;Awkward$$Lambda.getAsLong;Awkward.lambda$withLambda$0"
            ) > 150
        );
        assert!(stacks.whole_with("Awkward.main;Awkward.withCopies") > 250);
        assert!(stacks.whole_with("Awkward.main;Awkward.withDispatch") > 250);
        assert!(
            stacks
                .count(|it| it.thread == "a thread with a long name, é世" && it.has("Awkward.spin"))
                > 150
        );
        let line = line_with("java/Awkward.java", "the waiting line");
        let waiting = scene
            .stacks("--by line --symbol Awkward.spin")
            .whole_with(&format!("Awkward.deoptimized (Awkward.java:{line})"));
        assert!(waiting > 150);
        if mode.is_empty() {
            assert!(stacks.whole_with("Awkward.withDispatch;[vtable chunks]") > 0);
            let below_spin = scene.json("--jit --symbol Awkward.spin");
            let caller = rows(&below_spin)
                .iter()
                .find(|row| row["symbol"] == "Awkward.deoptimized")
                .unwrap();
            assert_ne!(caller["tier"], "interpreted");
        }
        scene.totals().assert_whole(0.98);
    }
}

#[test]
fn stacks_stay_whole_while_the_pages_of_a_jvms_files_are_reclaimed() {
    for (jdk, mode) in [(17, ""), (25, "-Xint")] {
        let scene = Scene::new();
        compile_jni(&scene).compile("evict", "evict.c");
        let run = scene.run(&format!(
            "opbpf record --no-debug-info -- ./evict {} {mode} Awkward $PWD/jni.so",
            java(jdk)
        ));
        assert!(run.told("areas") > 100);
        scene.totals().assert_whole(0.98);
        assert!(scene.stacks("").whole_with("Awkward.main;Awkward.withCopies") > 250);
    }
}

#[test]
fn a_virtual_threads_stack_is_whole_or_cut_with_that_reason() {
    for jdk in [21, 25] {
        let scene = Scene::new();
        scene.run(&format!("opbpf record --no-debug-info -- {} Virtual", java(jdk)));
        let stacks = scene.stacks("");
        let all_frames = |it: &crate::support::Stack| {
            it.frames.iter().filter(|it| *it == "Virtual.descend").count() == 201
        };
        let whole = |name: &str| stacks.count(|it| it.has(name) && it.is_whole() && all_frames(it));
        let all = |name: &str| stacks.count(|it| it.has(name)) as f64;
        assert!(all("Virtual.beforeYield") > 150.0 && all("Virtual.afterYield") > 150.0);
        assert_share(
            "before",
            whole("Virtual.beforeYield"),
            all("Virtual.beforeYield"),
            0.98..=1.0,
        );
        let cut = stacks
            .count(|it| it.has("Virtual.afterYield") && it.frames[0] == "[cut: virtual thread]");
        assert_share(
            "after",
            whole("Virtual.afterYield") + cut,
            all("Virtual.afterYield"),
            0.98..=1.0,
        );
    }
}

#[test]
fn a_jvm_in_a_container_is_read_too() {
    let scene = Scene::new();
    let inside = format!(
        "mkdir /tmp/jdk && mount --bind {0} /tmp/jdk && unshare --pid --fork --mount-proc /tmp/jdk/jdk21/bin/java -cp /tmp/jdk/classes Split 1000",
        runtimes()
    );
    let line = format!("opbpf record -F 4999 -- {}", with_own_tmp(&inside));
    let run = scene.undisturbed(|| scene.run(&line));
    let found = scene
        .stacks("")
        .count(|it| it.thread == "main" && it.is_whole() && it.has("Split.main;Split.heavy"));
    assert_share("heavy", found, due(run.told("heavy_ns"), 4999), 0.95..=1.05);
}

#[test]
fn eight_jvms_that_unload_classes_get_no_wrong_name() {
    let scene = Scene::new();
    let jvm = |(number, jdk): (u32, u32)| {
        // From JDK 20 on, the sampler trusts what it has read until the next collection starts.
        let mode = match number {
            4 => "-XX:+UseG1GC -XX:+ExplicitGCInvokesConcurrent -XX:MaxTenuringThreshold=0",
            5 => "-XX:+UseZGC",
            8 => "-XX:+UseSerialGC -Xint",
            _ => "-XX:+UseSerialGC",
        };
        format!("{} {mode} -Xmx32m -XX:ReservedCodeCacheSize=3m Churn {number}0000 50 &", java(jdk))
    };
    let jvms: String = (1..).zip([8, 11, 17, 21, 25, 17, 25, 21]).map(jvm).collect();
    let run = scene.run(&format!(
        "cp {}/classes/Job00000.class .; opbpf record -- sh -c '{jvms} wait'",
        runtimes()
    ));
    assert!(
        run.numbers("unloaded").len() == 8
            && run.numbers("unloaded").iter().all(|count| *count >= 45),
        "{}",
        run.stdout
    );
    let (stacks, work_due) = (scene.stacks(""), due(run.told("work_ns"), 999));
    assert!(work_due >= 5000.0);
    let mut right = 0;
    // The main thread constructs each job.
    for stack in stacks.0.iter().filter(|it| !it.frames.iter().any(|it| it.ends_with(".<init>"))) {
        let mut jobs =
            stack.frames.iter().filter(|it| it.starts_with("Job") && it.contains('.')).peekable();
        if jobs.peek().is_some() {
            let number: u32 = stack.thread.parse().unwrap_or_else(|_| panic!("{stack:?}"));
            let class = format!("Job{}", number - number % 4);
            let methods = [format!("{class}.run"), format!("{class}.work{number}")];
            assert!(jobs.all(|frame| methods.contains(frame)), "{stack:?}");
            let is_linking =
                stack.frames.iter().any(|it| it.starts_with("InterpreterRuntime::resolve"));
            right += if is_linking { 0 } else { stack.count };
        }
    }
    assert_share("right", right, work_due, 0.97..=1.1);
}

/// The shares of the innermost Java methods, among the samples that have one.
fn innermost_methods(
    stacks: &Stacks,
    is_java: impl Fn(&str) -> Option<String>,
) -> HashMap<String, f64> {
    let mut counts: HashMap<String, f64> = HashMap::new();
    for stack in &stacks.0 {
        if let Some(method) = stack.frames.iter().rev().find_map(|frame| is_java(frame)) {
            *counts.entry(method).or_default() += stack.count as f64;
        }
    }
    let all: f64 = counts.values().sum();
    assert!(all >= 5000.0, "only {all} samples");
    counts.into_iter().map(|(method, count)| (method, 100.0 * count / all)).collect()
}

/// Both profilers watch one run, since two runs compile differently.
fn compare_with_async_profiler(scene: &Scene, jdk: u32, arguments: &str) {
    let agent = format!(
        "-agentpath:{}/libasyncProfiler.so=start,event=cpu,interval=900us,threads,dot,ann,collapsed,file=theirs",
        runtimes()
    );
    scene.run(&format!(
        "opbpf record --no-debug-info -- {} {EXACT_INLINING} {agent} {arguments}",
        java(jdk)
    ));
    let in_java = scene.stacks("--by image");
    let has_java = |it: &crate::support::Stack| it.has("[java]") || it.frames[0] == "[cut]";
    assert_share(
        "whole Java stacks",
        in_java.count(|it| has_java(it) && it.frames[0] != "[cut]"),
        in_java.count(has_java) as f64,
        0.98..=1.0,
    );

    let report = scene.json("");
    let methods: std::collections::HashSet<&str> = rows(&report)
        .iter()
        .filter(|row| row["image"] == "[java]")
        .filter_map(|row| row["symbol"].as_str())
        .collect();
    let ours = innermost_methods(&scene.stacks(""), |frame| {
        (methods.contains(frame) && !frame.starts_with('[')).then(|| frame.into())
    });
    // It marks Java frames by how they ran, and leaves the address in the name of a lambda.
    let theirs = innermost_methods(
        &Stacks::parse(&fs::read_to_string(scene.path("theirs")).unwrap()),
        |frame| {
            let name = ["_[j]", "_[i]", "_[0]", "_[1]"]
                .iter()
                .find_map(|mark| frame.strip_suffix(mark))?;
            let (class, method) = name.rsplit_once('.')?;
            Some(match class.split_once("$$Lambda") {
                Some((outer, _)) => format!("{outer}$$Lambda.{method}"),
                None => format!("{}.{method}", class.split(".0x").next()?),
            })
        },
    );
    let mut hottest: Vec<(&String, &f64)> = theirs.iter().collect();
    hottest.sort_by(|a, b| b.1.total_cmp(a.1));
    for (method, share) in &hottest[..10] {
        let our_share = ours.get(*method).copied().unwrap_or(0.0);
        println!("{share:5.2} {our_share:5.2} {method}");
        assert!(our_share > 0.0 && (our_share - *share).abs() <= 2.0, "{method}");
    }
}

#[test]
fn h2_under_many_threads_agrees_with_async_profiler() {
    for jdk in [17, 21, 25] {
        compare_with_async_profiler(&Scene::new(), jdk, "Database 8000");
    }
}

#[test]
fn javac_on_a_large_tree_agrees_with_async_profiler() {
    for jdk in [17, 21, 25] {
        let scene = Scene::new();
        let sources = format!("{}/jdk{jdk}/lib/jvm/lib/src.zip", runtimes());
        scene.run(&format!("unzip -q {sources} 'java.xml/*' && find . -name '*.java' >files"));
        let javac =
            "com.sun.tools.javac.Main -Xlint:none -proc:none --patch-module java.xml=java.xml";
        compare_with_async_profiler(&scene, jdk, &format!("{javac} -d out @files"));
    }
}

#[test]
fn a_jvm_with_a_field_missing_says_so_and_is_named_by_its_perf_map() {
    let scene = Scene::new();
    let library = format!("{}/jdk17/lib/jvm/lib/server/libjvm.so", runtimes());
    scene.run(&format!("sed 's/_orig_pc_offset/_renamed_offset/' {library} >libjvm.so"));
    let flags = "-XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit -Xshare:off";
    let run = scene.run(&with_own_tmp(&format!(
        "mount --bind libjvm.so {library} && opbpf record -- {} {flags} Split 1000",
        java(17)
    )));
    assert!(
        run.stderr.contains("cannot be read: it has no field nmethod::_orig_pc_offset"),
        "{}",
        run.stderr
    );
    assert_share(
        "heavy",
        scene.stacks("").whole_with("Split.heavy"),
        due(run.told("heavy_ns"), 999),
        0.85..=1.05,
    );
}
