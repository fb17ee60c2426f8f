//! Whole stacks without frame pointers, or a reason at the root.

use crate::support::{Scene, assert_share, assert_split, due, in_tree};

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
    for depth in [1, 127, 128, 2000] {
        scene.run(&format!("opbpf record -- ./deep {depth} 100"));
        scene.stacks("").assert_always("leaf", &calls_of_depth(depth), 50);
    }
    scene.run("opbpf record -- ./deep 10000 200");
    let stacks = scene.stacks("--no-inline --symbol leaf");
    assert!(stacks.count(|_| true) > 100);
    assert!(stacks.0.iter().all(|it| it.frames[0] == "[cut: too deep]" && it.frames.len() == 2049));
}

#[test]
fn awkward_frames_unwind_with_every_linker() {
    for linking in [
        "-fuse-ld=bfd",
        "-fuse-ld=gold -no-pie",
        "-fuse-ld=lld",
        "-fcf-protection -Wl,-z,ibtplt,-z,now",
    ] {
        println!("{linking}");
        let scene = Scene::new();
        scene.compile("library.so", "library.c -shared -fPIC");
        scene.compile("awkward", &format!("awkward.c ./library.so {linking}"));
        scene.run("opbpf record -F 1999 -- ./awkward");
        let stacks = scene.stacks("");
        for caller in ["with_signal", "with_signal_stack"] {
            let calls = format!("main;{caller};await_signal");
            let in_handler =
                stacks.count(|it| it.is_whole() && it.has(&calls) && it.has("handler;leaf"));
            assert!(in_handler > 200, "{caller}: {stacks:#?}");
        }
        stacks.assert_always("library_nothing@plt", "main;with_plt;library_nothing@plt", 5);
        stacks.assert_always("with_variable_frame", "main;with_variable_frame", 200);
        stacks.assert_always("with_realigned_stack", "main;with_realigned_stack", 200);
        stacks.assert_always("never_returns", "main;with_call_at_end;never_returns", 200);
        let images = scene.stacks("--by image --symbol with_vdso");
        assert!(images.count(|it| it.is_whole() && it.leaf() == "[vdso]") > 30, "{images:?}");
        scene.totals().assert_whole(0.99);
    }
}

#[test]
fn static_programs_unwind() {
    for linking in ["-static", "-static-pie"] {
        let scene = Scene::new();
        scene.compile("deep", &format!("deep.c {linking}")).run("opbpf record -- ./deep 20 200");
        scene.stacks("").assert_always("leaf", &calls_of_depth(20), 100);
    }
}

#[test]
fn code_without_a_table_unwinds_by_its_frame_pointers() {
    let scene = Scene::new();
    scene.compile("deep", "deep.c -fno-asynchronous-unwind-tables -fno-omit-frame-pointer");
    scene.run("opbpf record -- ./deep 20 300");
    scene.stacks("").assert_always("leaf", &calls_of_depth(20), 200);
}

#[test]
fn code_with_neither_is_cut_and_says_why() {
    let scene = Scene::new();
    scene
        .compile("deep", "deep.c -fno-asynchronous-unwind-tables")
        .run("opbpf record -- ./deep 20 300");
    let stacks = scene.stacks("--symbol leaf");
    assert!(stacks.count(|_| true) > 200);
    assert!(
        stacks
            .0
            .iter()
            .all(|it| it.frames[..2] == ["[cut: no unwind table or frame pointer]", "leaf"]),
        "{stacks:?}"
    );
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
