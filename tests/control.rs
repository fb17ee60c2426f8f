//! The course of a recording: its start, pauses and end, its file, and its command.

use std::fs;
use std::os::unix::fs::MetadataExt;

use nix::sys::signal::Signal;

use crate::support::{OPBPF, Scene, assert_share, due};

#[test]
fn the_command_keeps_its_input_output_and_exit_status() {
    let scene = Scene::new();
    let run = scene.try_run("echo hello | opbpf record -- sh -c 'cat; exit 42'");
    assert_eq!((run.status.code(), run.stdout.as_str()), (Some(42), "hello\n"));
    assert_eq!(
        scene.try_run("opbpf record -- sh -c 'kill -SEGV $$'").status.code(),
        Some(128 + 11)
    );
    scene.totals();
}

#[test]
fn the_command_inherits_nothing_of_the_recorder() {
    let scene = Scene::new();
    for probe in [
        "grep -E 'Sig(Blk|Ign)' /proc/self/status",
        "grep files /proc/self/limits",
        "ls /proc/self/fd",
        "nice",
        "grep -F se.slice /proc/self/sched",
    ] {
        let output =
            |front: &str| scene.run(&format!("ulimit -Sn 200; nice -n 3 {front} {probe}")).stdout;
        assert_eq!(output("opbpf record --"), output(""));
    }
}

#[test]
fn the_recorder_is_ahead_of_its_targets_before_it_says_that_it_records() {
    let scene = Scene::new();
    // With its pipe full, the recorder stays in the middle of saying so.
    let script = r#"
        mkfifo said; exec 4<>said; dd if=/dev/zero of=said bs=1 oflag=nonblock 2>/dev/null
        sleep 600 & opbpf record --pid $! 2>said &
        until grep -q pipe_write /proc/$!/wchan; do sleep 0.01; done
        until (($(ps -L -o ni= -p $! | grep -cx " *$(nice)") >= 2)); do sleep 0.01; done
        echo ahead $(($(nice) - $(ps -L -o ni= -p $! | head -n 1)))
        sed -n 's/^se.slice *: */slice_ns /p' /proc/$!/sched
    "#;
    let run = scene.run(script);
    assert_eq!((run.told("ahead"), run.told("slice_ns")), (10, 100_000));
}

#[test]
fn nothing_is_sampled_while_paused() {
    let scene = Scene::new();
    let mut worker = scene.compile("worker", "worker.c").start("./worker 300 wait");
    worker.await_number("ready");
    let mut recorder = scene.attach(&format!("--paused --pid {}", worker.pid()));
    let mut sampled_ns = 0;
    for _ in 0..2 {
        worker.take_turn("work_ns");
        recorder.signal(Signal::SIGUSR2);
        recorder.await_message("opbpf: resumed");
        sampled_ns += worker.take_turn("work_ns");
        recorder.signal(Signal::SIGUSR1);
        recorder.await_message("opbpf: paused");
    }
    worker.take_turn("work_ns");
    recorder.interrupt();
    assert_share(
        "resumed",
        scene.stacks("").whole_with("main;work"),
        due(sampled_ns, 999),
        0.9..=1.1,
    );
}

#[test]
fn a_delay_and_a_duration_frame_the_recording_and_leave_the_command_alone() {
    let scene = Scene::new();
    scene.compile("early", "worker.c").compile("middle", "worker.c").compile("late", "worker.c");
    let script = "sleep 2.2 & ./early 100; wait; ./middle 100; read; ./late 100; exit 7";
    let mut recorder = scene.start(&format!("opbpf record --delay 2s -d 2 -- bash -c '{script}'"));
    recorder.await_message("opbpf: the recording is over");
    let run = recorder.finish();
    assert_eq!((run.status.code(), run.numbers("work_ns").len()), (Some(7), 3));
    let stacks = scene.stacks("");
    assert_eq!(
        ["early", "middle", "late"].map(|name| stacks.count(|it| it.thread == name) > 0),
        [false, true, false]
    );
    assert!(scene.json("")["recording"]["seconds"].as_f64().unwrap() >= 4.0);
}

#[test]
fn a_signal_to_the_recorder_ends_the_profile_and_then_the_command() {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let scene = Scene::new();
        let mut recorder =
            scene.compile("worker", "worker.c").start("opbpf record -- ./worker 100 wait");
        recorder.take_turn("work_ns");
        recorder.type_in(&"\n".repeat(10_000));
        recorder.signal(signal);
        assert_eq!(recorder.finish().status.code(), Some(128 + signal as i32));
        assert!(scene.stacks("").whole_with("main;work") > 50);
    }
}

#[test]
fn one_ctrl_c_at_a_terminal_ends_the_recording_and_reaches_the_command_once() {
    let scene = Scene::new();
    let counter = "import signal, time\n\
                   got = []\n\
                   signal.signal(signal.SIGINT, lambda *_: got.append(1))\n\
                   print('ready 1', flush=True)\n\
                   while not got: pass\n\
                   time.sleep(1.5)\n\
                   print('\\ninterrupts', len(got))\n";
    fs::write(scene.path("counter.py"), counter).unwrap();
    let mut terminal = scene.start(
        "script -qec 'exec opbpf record --no-debug-info -- /usr/bin/python3 counter.py' /dev/null",
    );
    terminal.await_number("ready");
    terminal.type_in("\x03");
    assert_eq!(terminal.await_number("interrupts"), 1);
    assert!(terminal.finish().succeeded().stdout.contains("Samples: "));
    assert!(scene.totals().taken > 0);
}

#[test]
fn a_killed_recorder_leaves_a_profile_with_names_and_a_running_target() {
    let scene = Scene::new();
    let mut worker = scene.compile("worker", "worker.c").start("./worker 1000 wait");
    worker.await_number("ready");
    let recorder = scene.attach(&format!("--slice 100ms --pid {}", worker.pid()));
    worker.take_turn("work_ns");
    recorder.signal(Signal::SIGKILL);
    recorder.finish();
    assert!(worker.take_turn("work_ns") > 0);
    assert!(scene.stacks("").whole_with("main;work") > 300);
    assert!(scene.run("opbpf report").stdout.contains("Warning: the file ends early"));
}

#[test]
fn the_previous_profile_becomes_old() {
    let scene = Scene::new();
    scene.run("opbpf record -o my.data -- true first; opbpf record -o my.data -- true second");
    assert_eq!(scene.json("my.data")["recording"]["target"], "true second");
    assert_eq!(scene.json("my.data.old")["recording"]["target"], "true first");
    assert_eq!(fs::read_dir(scene.path("")).unwrap().count(), 2);
}

#[test]
fn a_device_is_written_and_not_replaced() {
    let scene = Scene::new();
    let run = scene.run("mknod sink c 1 3 && opbpf record -o sink -- true && test -c sink && ls");
    assert!(run.stdout == "sink\n" && run.stderr.contains("Samples: "));
}

#[test]
fn under_sudo_the_profile_is_the_callers_and_the_command_can_be_another_users() {
    let scene = Scene::new();
    scene.compile("worker", "worker.c");
    let nobody = nix::unistd::User::from_name("nobody").unwrap().unwrap();
    fs::copy(OPBPF, scene.path("opbpf")).unwrap();
    // The rule that lets `nobody` use sudo exists only in this mount namespace.
    let script = "mount -t tmpfs -o mode=755 none /etc/sudoers.d && \
                  (umask 337; echo nobody ALL=NOPASSWD: $PWD/opbpf >/etc/sudoers.d/test) && \
                  runuser -u nobody -- sudo $PWD/opbpf record --user daemon -- sh -c \"id; ./worker 200\"";
    let run = scene.run(&format!("unshare --mount sh -c '{script}'"));
    assert!(
        run.stdout.starts_with("uid=1(daemon) gid=1(daemon) groups=1(daemon)\n"),
        "{}",
        run.stdout
    );
    let file = fs::metadata(scene.path("opbpf.data")).unwrap();
    assert_eq!(
        (file.uid(), file.gid(), file.mode() & 0o777),
        (nobody.uid.as_raw(), nobody.gid.as_raw(), 0o600)
    );
    assert!(
        scene
            .run("rm worker; runuser -u nobody -- ./opbpf report -f folded")
            .stdout
            .contains(";main;work ")
    );
}

#[test]
fn bpf_and_perfmon_are_rights_enough_for_ones_own_command() {
    let scene = Scene::new();
    scene.compile("worker", "worker.c");
    fs::copy(OPBPF, scene.path("opbpf")).unwrap();
    let rights = "--inh-caps=+bpf,+perfmon --ambient-caps=+bpf,+perfmon";
    scene.run(&format!(
        "setpriv --reuid=65534 --regid=65534 --clear-groups {rights} ./opbpf record -- ./worker 200"
    ));
    scene.stacks("").assert_always("work", "main;work", 150);
}
