//! What one recording leaves for the next saves work, and never changes a stack or a name.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use crate::support::{Scene, assert_share, due};

/// Those of `sprawl.c`.
const CHUNKS: u64 = 200;

/// All builds have one inode, size, time of modification and build id.
fn build(scene: &Scene, frame_bytes: u32) {
    let flags = format!("-DFRAME_BYTES={frame_bytes} -g -gz -Wl,--build-id=0x0123456789abcdef");
    scene.compile("built", &format!("sprawl.c {flags}")).run("cp built sprawl");
    scene.run("truncate -s 20M sprawl && touch -d 2020-01-01 sprawl");
    // Nothing is kept of a file that has only just been written.
    std::thread::sleep(Duration::from_secs(2));
}

/// Checks the stacks, and returns how many spilled.
#[track_caller]
fn record(scene: &Scene, start: &str) -> u64 {
    let run = scene.run(&format!("{start} -- ./sprawl"));
    let is_step = |name: &String| name.starts_with("step_");
    let is_right = |it: &[String]| it[0] == "main" && is_step(&it[1]) && it[2] == "inlined";
    let right = scene.stacks("").count(|it| it.is_whole() && it.frames.windows(3).any(is_right));
    let totals = scene.totals();
    // Time that the host steals from a guest has samples, and is no CPU time.
    assert!(right as f64 >= 0.9 * due(run.told("cpu_ns"), 999), "only {right} are right");
    assert_share("right stacks", right, totals.taken as f64, 0.95..=1.0);
    totals.assert_whole(0.99);
    totals.spilled
}

/// Those of the workload.
fn entries(scene: &Scene) -> Vec<PathBuf> {
    let all = fs::read_dir(scene.cache().join("opbpf")).into_iter().flatten();
    let all = all.map(|it| it.unwrap().path());
    all.filter(|it| it.to_string_lossy().contains("-0123456789abcdef-")).collect()
}

#[test]
fn a_second_recording_finds_its_tables_unless_they_are_damaged_or_unwanted() {
    let scene = Scene::new();
    build(&scene, 200);
    assert!(record(&scene, "opbpf record") > CHUNKS * 3 / 4);
    assert_eq!(entries(&scene).len(), 4, "its tables and its three large sections");
    assert_eq!(scene.run("cd $XDG_CACHE_HOME && stat -c %a * */* | uniq").stdout, "700\n600\n");
    assert!(record(&scene, "opbpf record") < CHUNKS / 2);
    assert!(record(&scene, "opbpf record --no-cache") > CHUNKS * 3 / 4);

    let damages: [fn(&mut Vec<u8>); 2] = [|bytes| bytes[8..].reverse(), Vec::clear];
    for damage in damages {
        for path in entries(&scene) {
            let mut bytes = fs::read(&path).unwrap();
            damage(&mut bytes);
            fs::write(path, bytes).unwrap();
        }
        assert!(record(&scene, "opbpf record") > CHUNKS * 3 / 4);
    }
    assert!(record(&scene, "opbpf record") < CHUNKS / 2);
}

#[test]
fn a_binary_rewritten_in_place_with_the_same_build_id_and_size_gets_new_tables() {
    let scene = Scene::new();
    let mut files = Vec::new();
    for frame_bytes in [200, 400] {
        build(&scene, frame_bytes);
        files.push(scene.run("stat -c '%i %s %Y' sprawl").stdout);
        assert!(record(&scene, "opbpf record") > CHUNKS * 3 / 4);
    }
    assert_eq!(files[0], files[1]);
    assert_eq!(entries(&scene).len(), 8);
}

#[test]
fn nothing_is_kept_where_others_can_write_or_of_a_file_that_can_be_faked() {
    let scene = Scene::new();
    build(&scene, 200);
    for prepare in ["chown nobody .", "mkdir -m 770 opbpf"] {
        scene.run(&format!("mkdir -m 755 $XDG_CACHE_HOME && cd $XDG_CACHE_HOME && {prepare}"));
        record(&scene, "opbpf record");
        assert_eq!(scene.run("find $XDG_CACHE_HOME -type f -o -perm 700").stdout, "");
        fs::remove_dir_all(scene.cache()).unwrap();
    }
    record(&scene, "opbpf record --no-cache");
    assert!(!scene.cache().exists());

    let on_tmpfs = "mkdir other && mount -t tmpfs none other && cp sprawl other && sleep 2";
    scene.run(&format!("unshare --mount sh -c '{on_tmpfs} && opbpf record -- other/sprawl'"));
    assert!(scene.totals().spilled > CHUNKS * 3 / 4);
    assert_eq!(entries(&scene), [] as [PathBuf; 0]);
}
