//! opbpf on arm64, in emulated guests. They are slow, so each is booted once and does much. They
//! are also the only machines of the tests that have a PMU.
//!
//! A guest's clock counts its instructions, 2 ns for each. So the load of the host changes nothing
//! in it, and a sample can fall on any instruction, not only on one that follows a branch.

use std::fs;

use serde_json::Value;

use crate::support::{Finished, Scene, Stack, assert_share, fetched, line_with, sum};

/// The guest has one serial line, so its profiles follow its output, as text.
const INIT: &str = r#"#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t devtmpfs devtmpfs /dev
# The kernel would lower its limit on the rate, as the CPU is slow.
echo 0 >/proc/sys/kernel/perf_cpu_time_max_percent
echo; sh -e /script; echo "status $?"
tar cz $(ls *.data *.json 2>/dev/null) | base64 | sed 's/^/@/'
poweroff -f
"#;

/// Its programs sign their return addresses, which a CPU without that feature ignores.
fn compile(scene: &Scene, output: &str, source_and_flags: &str) {
    let flags = format!("{source_and_flags} -mbranch-protection=standard");
    scene.compile_with("aarch64-linux-gnu-gcc", &format!("root/{output}"), &flags);
}

fn new_scene() -> Scene {
    let scene = Scene::new();
    scene.run("mkdir -p root/bin root/proc root/sys root/dev root/tmp");
    scene
}

/// Runs `script` in the scene's folder `root`, laid over `roots`, and brings back its profiles.
fn boot(scene: &Scene, kernel: &str, cpu: &str, roots: &[&str], script: &str) -> Finished {
    let (guests, build) = (fetched("guests"), fetched("aarch64-unknown-linux-gnu"));
    let (guests, build, roots) = (guests.display(), build.display(), roots.join(" "));
    fs::write(scene.path("root/init"), INIT).unwrap();
    fs::write(scene.path("root/script"), script).unwrap();
    scene.run(&format!(
        "set -e; chmod +x root/init; cp {build}/release/opbpf root/bin
         pack() (cd $1; find . | cpio --quiet -o -H newc)
         {{ for root in {roots}; do pack {guests}/$root; done; pack root; }} >initramfs"
    ));
    let run = scene.run(&format!(
        "set -e -o pipefail
         qemu-system-aarch64 -M virt -cpu {cpu} -icount shift=1,sleep=off -m 1536 -nic none \
         -display none -no-reboot -serial stdio -kernel {guests}/{kernel}/vmlinuz -initrd initramfs \
         -append 'console=ttyAMA0 quiet panic=-1' | tr -d '\\r' >console
         grep -v ^@ console"
    ));
    let last_lines: Vec<&str> = run.stdout.lines().rev().take(30).collect();
    assert_eq!(run.told("status"), 0, "the console, from its end: {last_lines:#?}");
    scene.run("sed -n s/^@//p console | base64 -d | tar xz");
    run
}

#[track_caller]
fn assert_whole(scene: &Scene, profile: &str) {
    let stacks = scene.stacks(profile);
    let all = stacks.count(|_| true);
    assert_share(
        &format!("whole in {profile}"),
        stacks.count(Stack::is_whole),
        all as f64,
        0.99..=1.0,
    );
}

#[track_caller]
fn assert_heavy_share(run: &Finished, heavy: u64, light: u64) {
    let truth = run.told("heavy_ns") as f64 / (run.told("heavy_ns") + run.told("light_ns")) as f64;
    assert_share("heavy", heavy, (heavy + light) as f64, truth - 0.03..=truth + 0.03);
}

const NATIVE: &str = "
opbpf record -e cycles:1000000 -o split.data -- ./split 2000
opbpf count -e cycles,instructions -o count.json -- ./calls 300 | sed s/^/counted_/
opbpf record -e cycles:500000 -o awkward.data -- ./awkward
opbpf record -e cycles:200000 -o calls.data -- ./calls 300 >/dev/null
opbpf record -e cycles:500000 -o plain.data --engine perf -- ./calls 300 >/dev/null
opbpf record -F 4999 -o bare.data -- ./bare 1500 >/dev/null
opbpf record -F 499 -o deep.data -- ./deep 900 300 >/dev/null
opbpf record -e cycles:50021 -o signals.data -- ./signals 100
opbpf record -o young.data -- ./repeat 50 1 ./worker 4 >/dev/null
mkfifo said; opbpf record -a -F 1999 --ring-size 32M -o all.data 2>said & recorder=$!
exec 4<said; read line <&4
./storm 500 >/dev/null
# With few dirty pages allowed, a kernel thread must do the writing.
echo 4194304 >/proc/sys/vm/dirty_bytes
insmod brd.ko rd_nr=1 rd_size=32768; dd if=/dev/zero of=/dev/ram0 bs=1M count=32
kill -INT $recorder; cat <&4; wait $recorder
";

/// QEMU's PMU counts a cycle for each nanosecond.
fn check_cycles(scene: &Scene, run: &Finished) {
    let recording = scene.json("split.data")["recording"].take();
    assert!(!recording.to_string().contains("cpu-clock"), "{recording}");
    let stacks = scene.stacks("split.data");
    let (heavy, light) = (stacks.whole_with("main;heavy"), stacks.whole_with("main;light"));
    assert_heavy_share(run, heavy, light);
    assert_share(
        "sampled cycles",
        (heavy + light) * 1_000_000,
        run.told("cpu_ns") as f64,
        0.97..=1.03,
    );
    assert_whole(scene, "split.data");

    let counts: Value =
        serde_json::from_slice(&fs::read(scene.path("count.json")).unwrap()).unwrap();
    let count = |event: &str| counts["total"]["events"][event]["count"].as_u64().unwrap();
    let cpu_ns = run.told("counted_cpu_ns") as f64;
    assert_share("counted cycles", count("cycles"), cpu_ns, 0.97..=1.03);
    assert_share("counted instructions", count("instructions"), cpu_ns / 2.0, 0.97..=1.03);
}

#[test]
fn cycles_and_native_stacks_with_signed_return_addresses_on_linux_6_12() {
    let scene = new_scene();
    compile(&scene, "library.so", "library.c -shared -fPIC -Wl,-soname,/library.so");
    compile(&scene, "awkward", "awkward.c root/library.so");
    compile(&scene, "bare", "calls.c -static -fno-asynchronous-unwind-tables -fno-unwind-tables");
    for program in ["calls", "deep", "repeat", "signals", "split", "storm", "worker"] {
        compile(&scene, program, &format!("{program}.c"));
    }
    scene.run(&format!("cp {}/arm64-6.12/brd.ko root", fetched("guests").display()));
    let run = boot(&scene, "arm64-6.12", "max,pauth-impdef=on", &["arm64-root"], NATIVE);
    check_cycles(&scene, &run);

    let stacks = scene.stacks("awkward.data");
    for caller in ["with_signal", "with_signal_stack"] {
        let calls = format!("main;{caller};await_signal;[signal];handler;leaf");
        assert!(stacks.whole_with(&calls) > 20, "{caller}: {stacks:#?}");
    }
    stacks.assert_always("library_nothing@plt", "main;with_plt;library_nothing@plt", 5);
    stacks.assert_always("with_variable_frame", "main;with_variable_frame", 20);
    stacks.assert_always("with_realigned_stack", "main;with_realigned_stack", 20);
    stacks.assert_always("never_returns", "main;with_call_at_end;never_returns", 20);
    let images = scene.stacks("awkward.data --by image --symbol with_vdso");
    assert!(images.count(|it| it.is_whole() && it.leaf() == "[vdso]") > 10, "{images:?}");
    assert_whole(&scene, "awkward.data");

    for profile in ["calls.data", "plain.data", "bare.data"] {
        let stacks = scene.stacks(profile);
        stacks.assert_always("leaf", "main;sometimes;large;small;leaf", 20);
        stacks.assert_always("small", "main;sometimes;large;small", 20);
        stacks.assert_always("large", "main;sometimes;large", 20);
        stacks.assert_always("sometimes", "main;sometimes", 20);
        assert_whole(&scene, profile);
    }

    let levels: String = (0..900).map(|level| format!("level_{};", level % 8)).collect();
    let stacks = scene.stacks("deep.data");
    let (exact, all) =
        (stacks.whole_with(&format!("main;{levels}leaf")), stacks.count(|it| it.has("leaf")));
    assert_share("900 frames", exact, all as f64, 0.99..=1.0);

    let stacks = scene.stacks("signals.data");
    stacks.assert_always("[signal]", "main;send_signals;kill;[signal];handler", 20);
    assert!(stacks.whole_with("main;send_signals;kill;__kernel_rt_sigreturn") > 50);

    scene.stacks("young.data").assert_always("work", "main;work", 150);
    let spilled = scene.json("young.data")["totals"]["spilled"].as_u64().unwrap();
    assert_share("spills a process", spilled, 50.0, 0.0..=0.9);

    assert_whole(&scene, "all.data");
    let stacks = scene.stacks("all.data");
    assert!(stacks.whole_with("short_work") > 20);
    assert!(stacks.whole_with("kthread") > 20, "no kernel thread");
    assert!(stacks.count(|it| it.has("brd_submit_bio")) > 0, "no module");
    assert!(stacks.count(|it| it.is_whole() && it.has("main;storm") && it.has("el0_svc")) > 0);
    assert!(stacks.0.iter().flat_map(|it| &it.frames).all(|name| !name.starts_with('$')));
}

/// The PMU has seven counters, and the lowered limit allows a sample for each timer tick. The PMU
/// stands still while a sample is taken, which the worker's clock does not, so the periods are long.
/// An event's turns can coincide with the recorder's, so the worker runs for many of them.
const CROWDED: &str = r#"
sampled=cycles:$(seq -s ,cycles: 10000001 10000012)
for engine in bpf perf; do
    opbpf record --engine $engine -e $sampled -o crowded-$engine.data -- ./worker 4500 | sed s/^/crowded_${engine}_/
done
counted=$(for name in cycles r11 instructions r8; do echo -n $name,$name:u,$name:k,; done)
opbpf count -e ${counted%,} -o count.json -- ./worker 1000 | sed s/^/counted_/
cd /proc/sys/kernel; echo 25 >perf_cpu_time_max_percent; echo 1000 >perf_event_max_sample_rate
echo 0 >perf_cpu_time_max_percent; cd /
for engine in bpf perf; do
    opbpf record --engine $engine -e cycles:300000 -o throttled-$engine.data -- ./worker 1500 | sed s/^/throttled_${engine}_/
done
"#;

#[test]
fn multiplexing_and_throttling_are_stated_and_scaled_for() {
    let scene = new_scene();
    compile(&scene, "worker", "worker.c");
    let run = boot(&scene, "arm64-6.1", "cortex-a72", &["arm64-root"], CROWDED);
    for engine in ["bpf", "perf"] {
        for (trouble, event, off, warning) in [
            ("crowded", "cycles:10000001", "multiplexed_percent", "other events had the PMU"),
            ("crowded", "cycles:10000012", "multiplexed_percent", "other events had the PMU"),
            ("throttled", "cycles", "throttled_percent", "the kernel throttled the event"),
        ] {
            let report = scene.json(&format!("{trouble}-{engine}.data --event {event}"));
            let totals = &report["totals"];
            assert!(totals[off].as_f64() > Some(30.0), "{totals}");
            assert!(report["warnings"].to_string().contains(warning), "{report}");
            let truth = run.told(&format!("{trouble}_{engine}_work_ns")) as f64;
            let cycles = sum(&report, "total_events", "symbol", "work");
            assert_share(&format!("{trouble}, {engine}"), cycles, truth, 0.95..=1.05);
        }
    }
    let counts: Value =
        serde_json::from_slice(&fs::read(scene.path("count.json")).unwrap()).unwrap();
    let cycles = &counts["total"]["events"]["r11"];
    assert!(cycles["counted_percent"].as_f64() < Some(70.0), "{counts}");
    let truth = run.told("counted_work_ns") as f64;
    assert_share("counted", cycles["count"].as_u64().unwrap(), truth, 0.97..=1.03);
}

const JAVA: &str = r#"
java="/usr/lib/jvm/java-17-openjdk-arm64/bin/java -XX:+UseSerialGC -cp /classes"
exact="-XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints"
opbpf record --no-debug-info -e cycles:500000 -o split.data -- $java $exact Split 1500
opbpf record --no-debug-info -o awkward.data -- env $java Awkward /jni.so
"#;

#[test]
fn a_jvms_stacks_on_linux_6_1() {
    let (scene, runtimes) = (new_scene(), fetched("runtimes"));
    let headers = format!("-I{0}/jdk8/include -I{0}/jdk8/include/linux", runtimes.display());
    compile(&scene, "jni.so", &format!("jni.c -shared -fPIC {headers}"));
    scene.run(&format!("cp -r {}/classes root", runtimes.display()));
    let run = boot(&scene, "arm64-6.1", "cortex-a72", &["arm64-root", "arm64-java"], JAVA);

    let stacks = scene.stacks("split.data");
    let (heavy, light) =
        (stacks.whole_with("Split.main;Split.heavy"), stacks.whole_with("Split.main;Split.light"));
    assert_heavy_share(&run, heavy, light);
    let inlined = format!(
        "Split.heavy (Split.java:{});Work.step (Work.java:{})",
        line_with("java/Split.java", "the calling line"),
        line_with("java/Work.java", "the inlined line")
    );
    assert!(scene.stacks("split.data --by line").whole_with(&inlined) > 0);
    let bodies = scene.run("opbpf report split.data --jit -n 1000").stdout;
    for tier in ["HotSpot interpreted", "HotSpot C1", "HotSpot C2"] {
        assert!(bodies.contains(tier), "no {tier} in {bodies}");
    }
    assert_whole(&scene, "split.data");

    let stacks = scene.stacks("awkward.data");
    let native = "[call_stub];Awkward.main;Awkward.throughNative;Java_Awkward_throughNative";
    stacks.assert_always("native_work", &format!("{native};native_work"), 20);
    let called_back = "[call_stub];Awkward.calledBack;Awkward.spin";
    assert!(stacks.count(|it| it.is_whole() && it.has(native) && it.has(called_back)) > 10);
    for calls in [
        "Awkward.withLambda;Awkward$$Lambda.getAsLong;Awkward.lambda$withLambda$0",
        "Awkward.main;Awkward.withCopies",
        "Awkward.main;Awkward.withDispatch",
        "Awkward.withDeoptimization;Awkward.deoptimized;Awkward.invalidate;Awkward.spin",
    ] {
        assert!(stacks.whole_with(calls) > 10, "{calls}");
    }
    assert_whole(&scene, "awkward.data");
}
