//! Whole stacks without frame pointers, or a reason at the root.

use crate::support::{Scene, Stack, Stacks, assert_share, assert_split, due, in_tree};

#[test]
fn python_has_whole_stacks_and_few_spills() {
    let scene = Scene::new();
    scene.run(&format!(
        "opbpf record -F 1999 -- /usr/bin/python3 {} 3",
        in_tree("examples/json_work.py")
    ));
    let totals = scene.totals();
    assert!(totals.taken >= 5000);
    totals.assert_whole(0.99);
    let reaching_main =
        scene.stacks("").count(|it| it.frames[0] == "_start" && it.has("Py_BytesMain"));
    assert_share("below Py_BytesMain", reaching_main, totals.taken as f64, 0.99..=1.0);
    assert_share("spilled", totals.spilled, totals.taken as f64, 0.0..=0.05);
}

#[test]
fn unwind_memory_grows_with_the_tables_and_the_sampler_reads_all_of_it() {
    let scene = Scene::new();
    scene.compile("dense_rules", "dense_rules.c");
    let banks_after = |command: &str| {
        let script = format!("{command}; grep bpf-map /proc/$PPID/maps");
        let maps = scene.run(&format!("opbpf record -F 1999 -- sh -c '{script}'")).stdout;
        let is_bank = |line: &&str| {
            let mut ends = line.split(['-', ' ']).map(|it| u64::from_str_radix(it, 16).unwrap());
            ends.next().unwrap() + (1 << 20) == ends.next().unwrap()
        };
        maps.lines().filter(is_bank).count()
    };
    assert_eq!(banks_after("true"), 1);
    // The second time, the tables come from the cache, all at once.
    std::thread::sleep(std::time::Duration::from_secs(2));
    for _ in 0..2 {
        assert!((3..8).contains(&banks_after("./dense_rules 2000")));
        let (totals, stacks) = (scene.totals(), scene.stacks(""));
        for name in (0..6).map(|number| format!("dense_{number}")) {
            stacks.assert_always(&name, &format!("main;{name}"), 300);
        }
        assert_share("spilled", totals.spilled, totals.taken as f64, 0.0..=0.1);
    }
}

#[test]
fn a_32_bit_command_stops_spilling_once_the_sampler_has_the_code_for_it() {
    let scene = Scene::new();
    scene.compile_with("gcc -m32", "deep", "deep.c").run("opbpf record -F 1999 -- ./deep 20 2000");
    scene.stacks("").assert_always("leaf", &calls_of_depth(20), 3000);
    let totals = scene.totals();
    assert_share("spilled", totals.spilled, totals.taken as f64, 0.0..=0.15);
}

fn calls_of_depth(depth: usize) -> String {
    let levels: String = (0..depth).map(|level| format!("level_{};", level % 8)).collect();
    format!("main;{levels}leaf")
}

#[test]
fn nine_hundred_frames_are_all_there_in_order() {
    let scene = Scene::new();
    scene.compile("deep", "deep.c").run("opbpf record -F 1999 -- ./deep 900 3000");
    let totals = scene.totals();
    assert!(totals.taken >= 5000);
    assert_share(
        "exact",
        scene.stacks("").whole_with(&calls_of_depth(900)),
        totals.taken as f64,
        0.99..=1.0,
    );
    assert_share("spilled", totals.spilled, totals.taken as f64, 0.0..=0.05);
}

#[test]
fn stacks_are_whole_up_to_the_limit_and_marked_past_it() {
    let scene = Scene::new();
    scene.compile("deep", "deep.c");
    // Each run fits even if all of it spills, as when the host holds up the recorder.
    let record = "opbpf record --ring-size 128M --";
    for depth in [1, 127, 128, 1000, 2000] {
        scene.run(&format!("{record} ./deep {depth} 100"));
        scene.stacks("").assert_always("leaf", &calls_of_depth(depth), 50);
    }
    scene.run(&format!("{record} ./deep 10000 200"));
    let stacks = scene.stacks("--no-inline --symbol leaf");
    assert!(stacks.count(|_| true) > 100);
    assert!(stacks.0.iter().all(|it| it.frames[0] == "[cut: too deep]" && it.frames.len() == 2049));
}

/// Records `./awkward`, and checks all but its PLT and the vDSO.
fn awkward_stacks(scene: &Scene) -> Stacks {
    scene.run("opbpf record -F 1999 -- ./awkward");
    let stacks = scene.stacks("");
    for caller in ["with_signal", "with_signal_stack"] {
        let calls = format!("main;{caller};await_signal");
        let in_handler =
            stacks.count(|it| it.is_whole() && it.has(&calls) && it.has("handler;leaf"));
        assert!(in_handler > 200, "{caller}: {stacks:#?}");
    }
    stacks.assert_always("library_nothing", "main;with_plt;library_nothing", 5);
    stacks.assert_always("with_variable_frame", "main;with_variable_frame", 200);
    stacks.assert_always("with_realigned_stack", "main;with_realigned_stack", 200);
    stacks.assert_always("never_returns", "main;with_call_at_end;never_returns", 200);
    scene.totals().assert_whole(0.99);
    stacks
}

fn assert_whole_in_vdso(scene: &Scene) {
    let images = scene.stacks("--by image --symbol with_vdso");
    assert!(images.count(|it| it.is_whole() && it.leaf() == "[vdso]") > 30, "{images:?}");
    let all = scene.stacks("");
    let lacks_rule = |it: &Stack| it.has("[cut: no unwind table or frame pointer]");
    assert_eq!(all.count(|it| lacks_rule(it) && it.leaf().contains("vdso")), 0, "{all:?}");
}

#[test]
fn awkward_frames_unwind_with_every_linker() {
    for linking in [
        "-fuse-ld=bfd",
        "-fuse-ld=gold -no-pie",
        "-fuse-ld=lld",
        "-fuse-ld=mold",
        "-fcf-protection -Wl,-z,ibtplt,-z,now",
    ] {
        println!("{linking}");
        let scene = Scene::new();
        scene.compile("library.so", "library.c -shared -fPIC");
        scene.compile("awkward", &format!("awkward.c ./library.so {linking}"));
        let stub = "library_nothing@plt";
        awkward_stacks(&scene).assert_always(stub, &format!("main;with_plt;{stub}"), 5);
        assert_whole_in_vdso(&scene);
    }
}

#[test]
fn awkward_frames_unwind_with_musl_and_in_32_bits() {
    for compiler in ["musl-gcc", "gcc -m32"] {
        println!("{compiler}");
        let scene = Scene::new();
        scene.compile_with(compiler, "library.so", "library.c -shared -fPIC");
        scene.compile_with(compiler, "awkward", "awkward.c ./library.so");
        awkward_stacks(&scene);
        assert_whole_in_vdso(&scene);
    }
}

#[test]
fn programs_unwind_wherever_their_code_is_laid_out() {
    for (compiler, linking) in [
        ("gcc", "-static"),
        ("gcc", "-static-pie"),
        ("gcc", "-Wl,-z,max-page-size=65536,-z,common-page-size=65536"),
        ("gcc", "-fuse-ld=lld -Wl,-z,max-page-size=65536"),
        ("gcc", "-no-pie -Wl,-Ttext-segment=0x10000000"),
        ("gcc", "-Wl,--section-start=.text=0x2345670"),
        ("gcc", "-m32 -static"),
        ("musl-gcc", "-static"),
    ] {
        println!("{compiler} {linking}");
        let scene = Scene::new();
        scene.compile_with(compiler, "deep", &format!("deep.c {linking}"));
        scene.run("opbpf record -F 1999 -- ./deep 20 100");
        scene.stacks("").assert_always("leaf", &calls_of_depth(20), 100);
    }
}

#[test]
fn code_that_node_copies_onto_huge_pages_keeps_its_names_and_tables() {
    let scene = Scene::new();
    let node = "node --use-largepages=on $W/huge_pages.js";
    for is_launched in [true, false] {
        let recorder = if is_launched { "opbpf record -F 1999 --" } else { "" };
        let mut node = scene.start(&format!("{recorder} {node}"));
        assert_eq!(node.await_number("is_copied"), 1, "this needs transparent huge pages");
        let recorder = (!is_launched).then(|| scene.attach(&format!("-F 1999 -p {}", node.pid())));
        node.type_in("\n");
        node.finish().succeeded();
        recorder.map(|it| it.finish().succeeded());
        let stacks = scene.stacks("");
        let is_named = |it: &Stack| it.has("node::Start") && it.has("v8::internal::JsonStringify");
        assert!(stacks.count(|it| it.is_whole() && is_named(it)) > 30, "{stacks:#?}");
    }
}

#[test]
fn code_without_a_table_unwinds_by_its_frame_pointers_or_its_instructions() {
    for flags in ["-fno-omit-frame-pointer", "-fno-omit-frame-pointer -m32", ""] {
        println!("{flags}");
        let scene = Scene::new();
        scene.compile("deep", &format!("deep.c -fno-asynchronous-unwind-tables {flags}"));
        scene.run("opbpf record -F 1999 -- ./deep 20 150");
        let stacks = scene.stacks("");
        let exact = stacks.whole_with(&calls_of_depth(20));
        stacks.assert_always("leaf", &calls_of_depth(20), 200);
        assert_eq!(stacks.count(|it| it.frames[0] == "_start" && it.has("leaf")), exact);
    }
}

#[test]
fn assembly_is_whole_where_its_frame_can_be_found_and_else_says_why() {
    for compiler in ["gcc", "musl-gcc"] {
        let scene = Scene::new();
        scene.compile_with(compiler, "bare", "bare.c").run("opbpf record -F 1999 -- ./bare");
        let stacks = scene.stacks("");
        stacks.assert_always("indexed", "in_thread;repeat;indexed", 80);
        stacks.assert_always("helper", "in_thread;repeat;helped;helper", 80);
        let cut = ["[cut: no unwind table or frame pointer]", "hidden"];
        let hidden = stacks.count(|it| it.has("hidden"));
        assert!(
            hidden > 80 && stacks.count(|it| it.frames.iter().take(2).eq(cut)) == hidden,
            "{stacks:?}"
        );
    }
}

#[test]
fn a_coroutine_is_a_stack_of_its_own() {
    let scene = Scene::new();
    scene.compile("coroutine", "coroutine.c -fno-omit-frame-pointer");
    scene.run("opbpf record -F 1999 -- ./coroutine");
    let stacks = scene.stacks("--symbol leaf");
    stacks.assert_always("leaf", "coroutine;leaf", 100);
    assert!(stacks.0.iter().all(|it| it.frames[1] == "coroutine"), "{stacks:?}");
}

#[test]
fn stacks_without_a_known_top_do_not_fill_the_ring_while_the_recorder_waits() {
    let scene = Scene::new();
    scene.compile("unattended", "unattended.c").run("opbpf record -F 4999 -- ./unattended");
    let totals = scene.totals();
    // Copies of the full size would fill it after 24.
    assert!(totals.spilled > 80 && totals.cut("ring full") == 0);
    scene.stacks("").assert_always("leaf", "coroutine;leaf", 80);
}

#[test]
fn go_unwinds_from_leaves_and_across_its_stacks_with_and_without_cgo() {
    // Debian's is from before Go 1.21, which gave the runtime's assembly frames.
    for (go, cgo, linking) in
        [("/usr/bin/go", 0, "-s"), ("/usr/bin/go", 1, ""), ("go", 0, ""), ("go", 1, "-s")]
    {
        println!("{go} {cgo} {linking}");
        let scene = Scene::new();
        scene.run(&format!(
            "cd $W/frames_go && env -u GOROOT CGO_ENABLED={cgo} {go} build -buildvcs=false -ldflags='{linking}' -o $OLDPWD/frames"
        ));
        scene.run("opbpf record -F 4999 -- ./frames");
        // The copy in a spill has only one of a thread's stacks.
        let mut stacks = scene.stacks("--no-inline");
        stacks.0.retain(|it| it.frames[0] != "[cut: stack not readable]");
        let below = |work: &str| format!("runtime.main;main.main;main.repeat;main.{work}");
        stacks.assert_always("main.leaf", &format!("{};main.leaf", below("withLeaf")), 200);
        let is_below = |it: &Stack, work: &str, part: &str| {
            it.is_whole()
                && it.has(&below(work))
                && it.frames.iter().any(|name| name.contains(part))
        };
        assert!(
            stacks.count(|it| is_below(it, "withSystemStack", "runtime.systemstack")) > 20,
            "{stacks:#?}"
        );
        assert!(stacks.count(|it| is_below(it, "withClock", "time.now")) > 100, "{stacks:#?}");
        assert!(
            cgo == 0 || stacks.count(|it| is_below(it, "withC", "asmcgocall")) > 200,
            "{stacks:#?}"
        );
        let totals = scene.totals();
        let explained = totals.whole + totals.cut("stack not readable").min(totals.spilled);
        assert_share("whole, or spilled", explained, totals.taken as f64, 0.98..=1.0);
    }
}

#[test]
fn kernel_frames_stand_on_their_user_frames() {
    let scene = Scene::new();
    scene.run("opbpf record -- dd if=/dev/urandom of=/dev/null bs=64k count=2000");
    let stacks = scene.stacks("");
    stacks.assert_always("vfs_read", "__libc_start_main", 50);
    stacks.assert_always("vfs_read", "do_syscall_64", 50);
    let images = scene.stacks("--by image --symbol vfs_read");
    assert!(images.0.iter().all(|it| it.frames[1..].contains(&"libc.so.6".into())), "{images:?}");
}

#[test]
fn two_functions_that_split_their_time_three_to_one_come_out_so() {
    let scene = Scene::new();
    let run = scene.compile("split", "split.c").run("opbpf record -F 1999 -- ./split 3000");
    let stacks = scene.stacks("");
    let (heavy, light) = (stacks.whole_with("main;heavy"), stacks.whole_with("main;light"));
    assert_split(&run, heavy, light);
    assert_share("both", heavy + light, due(run.told("cpu_ns"), 1999), 0.97..=1.03);
}

#[test]
fn a_frame_that_is_larger_than_a_spill_is_crossed() {
    let scene = Scene::new();
    scene.compile("first.so", "library.c -shared -fPIC -DNAME=in_one -DPADDING=600000");
    scene.compile("second.so", "library.c -shared -fPIC -DNAME=in_two -DPADDING=300000");
    // While the recorder is stopped, every sample spills. The ring has room for twice as many.
    let unattended = "kill -STOP $PPID; ./swap ./first.so ./second.so; kill -CONT $PPID";
    scene.compile("swap", "swap.c -DTURNS=10");
    scene.run(&format!("opbpf record --ring-size 128M -- sh -c '{unattended}'"));
    let totals = scene.totals();
    assert!(totals.spilled >= 100 && totals.cut("stack not readable") <= 2);
    assert!(scene.stacks("").whole_with("main;run_first;library_run;in_one") > 100);
}
