//! Rotating files, and reports on many files.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use jiff::Timestamp;
use nix::sys::signal::Signal;

use super::{Account, HZ, Sampling};
use crate::support::{
    Scene, assert_share, assert_split, due, fetched, rows, sum, with_own_system, with_own_tmp,
};

/// By name, with their contents.
fn files(scene: &Scene) -> BTreeMap<String, Vec<u8>> {
    let entries = fs::read_dir(scene.path("profiles")).unwrap().flatten();
    let files = entries.filter(|it| it.file_type().unwrap().is_file());
    files.map(|it| (it.file_name().into_string().unwrap(), fs::read(it.path()).unwrap())).collect()
}

fn profiles(scene: &Scene) -> Vec<String> {
    files(scene).into_keys().filter(|name| name.ends_with("Z.data")).collect()
}

#[test]
fn every_file_is_whole_by_itself_and_together_they_have_all_samples() {
    let scene = Scene::new();
    let java = format!("{0}/jdk17/bin/java -cp {0}/classes", fetched("runtimes").display());
    scene.compile("split", "split.c");
    for (command, calls) in
        [("./split".to_owned(), "main;"), (format!("{java} Split"), "Split.main;Split.")]
    {
        let run = scene.run(&format!(
            "rm -rf profiles; opbpf agent -F 4999 --dir profiles --interval 300ms -- {command} 1500"
        ));
        let stacks = scene.stacks("profiles");
        let [heavy, light] =
            ["heavy", "light"].map(|it| stacks.whole_with(&format!("{calls}{it}")));
        assert_split(&run, heavy, light);
        assert_share(
            "samples",
            heavy + light,
            due(run.told("heavy_ns") + run.told("light_ns"), 4999),
            0.9..=1.1,
        );
        let names = profiles(&scene);
        let of_each =
            Vec::from_iter(names.iter().map(|name| scene.stacks(&format!("profiles/{name}"))));
        assert!(
            names.len() >= 5 && of_each[names.len() - 2].whole_with(&format!("{calls}heavy")) > 100
        );
        let in_each: u64 = of_each.iter().map(|it| it.count(|_| true)).sum();
        assert_eq!([scene.totals_of("profiles").taken, Account::of(run, 0).counted], [in_each; 2]);
        assert_eq!(scene.run("stat -c %a profiles profiles/* | sort -u").stdout, "600\n700\n");
    }
}

#[test]
fn a_jit_files_names_are_in_every_interval() {
    // Each writes its last function out at once, and then runs it for many intervals.
    for (command, function) in [
        ("node --no-turbo-inlining --perf-basic-prof $W/split.js", "heavy"),
        ("./jit records", "pusher"),
    ] {
        let scene = Scene::new();
        scene.compile("jit", "jit.c").run(&with_own_tmp(&format!(
            "opbpf agent -F 999 --dir profiles --interval 100ms -- {command}"
        )));
        let of_file = |name: &String| scene.stacks(&format!("profiles/{name}"));
        let of_each = Vec::from_iter(profiles(&scene).iter().map(of_file));
        let first = of_each.iter().position(|it| it.count(|it| it.has(function)) > 0).unwrap();
        let later = |frame: &str| -> u64 {
            of_each[first + 1..].iter().map(|it| it.count(|it| it.has(frame))).sum()
        };
        assert!(later(function) > 300, "{of_each:?}");
        assert_share("unnamed", later("[anonymous code]"), later(function) as f64, 0.0..=0.05);
    }
}

#[test]
fn names_that_a_runtime_holds_back_are_missed_with_a_warning_and_found_by_the_report() {
    let scene = Scene::new();
    let run = scene
        .compile("jit", "jit.c")
        .run("opbpf agent -F 999 --dir profiles --interval 300ms -- ./jit buffered");
    assert!(run.stderr.contains("Its writer may be holding that back"), "{}", run.stderr);
    let gamma_due = due(run.told("gamma"), 999);
    let named = |flags: &str| {
        let stacks = scene.stacks(&format!("profiles {flags}"));
        stacks.count(|it| it.frames.iter().any(|frame| frame.starts_with("gamma")))
    };
    assert_share("in time", named(""), gamma_due, 0.0..=0.3);
    assert_share("afterwards", named("--jit"), gamma_due, 0.9..=1.1);
    let warns = |line: &str| scene.run(line).stdout.contains("holding that back");
    assert!(warns("opbpf report profiles") && !warns("opbpf report profiles --jit"));
}

#[test]
fn rotation_removes_the_agents_oldest_files_and_never_another() {
    let (scene, front) = (Scene::new(), "OTEL_RESOURCE_ATTRIBUTES=host.name=web");
    for host in ["", "-2"] {
        let mut earlier =
            Sampling::start(&scene, &format!("{front}{host}"), "--dir profiles --interval 100ms");
        earlier.work(4);
        earlier.terminate();
    }
    let own =
        Vec::from_iter(profiles(&scene).into_iter().filter(|it| !it.starts_with("opbpf-web-2-")));
    let alike = |number: u32| format!("opbpf-web-2001010{number}T000000.000Z.data");
    scene.run(&format!(
        "cd profiles; echo notes >{}; cp {} {}; mv {} {}; ln -s ../worker {}; mkfifo {}; mkdir {}
         cp {copied} copy; mv copy {copied}; opbpf record -o {} -- true; touch -hd 2001-01-01 *",
        alike(1),
        own[0],
        alike(2),
        own[1],
        alike(3),
        alike(4),
        alike(5),
        alike(6),
        alike(7),
        copied = own[2],
    ));
    let mut foreign = files(&scene);
    foreign.retain(|name, _| !own.contains(name) || *name == own[2]);

    let mut sampling =
        Sampling::start(&scene, front, "--dir profiles --interval 100ms --keep 32KB");
    let second = scene.try_run(&format!("{front} opbpf agent --dir profiles -- true"));
    assert!(second.stderr.contains("another agent of this host"), "{}", second.stderr);
    // This one is replaced while the agent still counts it as its own.
    let replaced = profiles(&scene)
        .into_iter()
        .rfind(|it| !foreign.contains_key(it) && !own.contains(it))
        .unwrap();
    scene.run(&format!("echo mine >mine; mv mine profiles/{replaced}"));
    foreign.insert(replaced, b"mine\n".into());
    sampling.work(10);
    sampling.terminate();

    let (kept, left): (BTreeMap<_, _>, BTreeMap<_, _>) =
        files(&scene).into_iter().partition(|it| foreign.contains_key(&it.0));
    assert!(kept == foreign);
    scene.run(&format!("cd profiles; test -L {} -a -p {} -a -d {}", alike(4), alike(5), alike(6)));
    assert!(
        left.len() >= 3 && left.values().map(Vec::len).sum::<usize>() <= 32 << 10,
        "{:?}",
        left.keys()
    );
    assert!(left.keys().all(|name| !own.contains(name)));
}

#[test]
fn files_older_than_the_age_to_keep_go_also_those_of_an_earlier_run() {
    let scene = Scene::new();
    scene.run("opbpf agent --dir profiles --interval 100ms -- sleep 0.5");
    let earlier = profiles(&scene);
    scene.run(&format!(
        "cd profiles; touch -d '3 days ago' {} {}; touch -d yesterday {}",
        earlier[0], earlier[1], earlier[2]
    ));
    scene.run("opbpf agent --dir profiles --keep 2d -- true");
    assert_eq!(profiles(&scene)[..earlier.len() - 2], earlier[2..]);
    assert_eq!(profiles(&scene).len(), earlier.len() - 1);
}

#[test]
fn a_full_disk_is_told_of_and_the_agent_goes_on_when_there_is_room() {
    let scene = Scene::new();
    scene.compile("first", "worker.c -DNAME=lost").compile("second", "worker.c -DNAME=kept");
    let work = "cat /dev/zero >disk/filler; sleep 0.5; ./first 400; sleep 0.5; rm disk/filler; sleep 0.5; ./second 400";
    let run = scene.run(&with_own_system(&format!(
        "mkdir disk; mount -t tmpfs -o size=1m none disk
         opbpf agent -F {HZ} --dir disk --interval 200ms -- bash -c '{work}' && cp -r disk profiles"
    )));
    let (account, stacks) = (Account::of(run, 0), scene.stacks("profiles"));
    assert!(account.log.contains("samples are not written to disk: No space left"));
    let unwritten = opbpf::text::count(account.counted - stacks.count(|_| true));
    assert!(account.log.contains(&format!("; {unwritten} not written")));
    assert!(stacks.whole_with("main;lost") == 0 && stacks.whole_with("main;kept") > 300);
}

#[test]
fn a_report_shows_what_ran_at_a_time_even_if_the_agent_was_stopped_then() {
    let scene = Scene::new();
    scene.compile("early", "worker.c -DNAME=early").compile("late", "worker.c -DNAME=late");
    let script = format!(
        r#"mkfifo said; opbpf agent -a -F {HZ} --dir profiles --interval 300ms --slice 100ms 2>said & agent=$!
        exec 4<said; read -u 4
        now() {{ sleep 0.3; date +"$1 %s%N"; sleep 0.3; }}
        now before; ./early 1100; now between
        ./late 400 wait < <(echo; sleep 0.6; kill -STOP $agent; sleep 2; kill -CONT $agent; sleep 0.2) >/dev/null
        now after; kill $agent; cat <&4 >&2; wait $agent"#
    );
    let run = scene.run(&with_own_system(&script));
    let [before, between, after] = ["before", "between", "after"]
        .map(|it| Timestamp::from_nanosecond(run.told(it).into()).unwrap());
    let samples = |range: &str| {
        ["early", "late"].map(|it| scene.stacks(&format!("profiles {range}")).whole_with(it))
    };
    let [early, late] = samples("");
    assert!(early > 1000 && late > 350);
    assert_eq!(samples(&format!("--since {before} --until {between}")), [early, 0]);
    assert_eq!(samples(&format!("--since {between}")), [0, late]);
    let taken = |range: String| scene.totals_of(&format!("profiles {range}")).taken;
    assert_eq!(
        taken(format!("--until {between}")) + taken(format!("--since {between}")),
        taken(String::new())
    );

    // A time of day is one of the local zone, here five and a half hours east.
    let at = |time: Timestamp| {
        let clock = (time + Duration::from_secs(5 * 3600 + 1800)).strftime("%T");
        scene.run(&format!("TZ=IST-5:30 opbpf report profiles --at {clock}")).stdout
    };
    let report = at(before + Duration::from_millis(850));
    assert!(
        report.contains("  early\n")
            && !report.contains("  late\n")
            && report.contains(" IST, from "),
        "{report}"
    );
    assert!(at(after - Duration::from_millis(1500)).starts_with("Time: "));
    let run = scene.try_run("opbpf report profiles --at '2001-01-01 03:12'");
    assert!(
        run.stderr.contains("nothing was recorded from 2001-01-01 03:12:00")
            && run.stderr.contains("The first profile starts at 2")
    );
}

#[test]
fn the_files_of_several_hosts_merge_and_stay_apart_by_host() {
    let scene = Scene::new();
    // Each is process 2 of its own system, and runs at the same time as the other.
    let start = |host: &str, hz: u64| {
        scene.compile(host, &format!("worker.c -DNAME=on_{host}"));
        scene.start(&with_own_system(&format!(
            "OTEL_RESOURCE_ATTRIBUTES=host.name={host} opbpf agent -F {hz} --dir all/{host} --interval 300ms -- ./{host} 1000"
        )))
    };
    let runs = [start("alpha", 2000), start("beta", 4000)].map(|it| it.finish().succeeded());
    let [alpha, beta] = runs.map(|run| Account::of(run, 0).counted);
    scene.run(
        "echo notes >all/README; mkfifo all/pipe; head -c -200 all/beta/$(ls all/beta | head -1) >all/a-copy",
    );

    let report = scene.json("all --by process");
    let of = |host: &str, column: &str| sum(&report, column, "host", host);
    assert_eq!(
        [of("alpha", "self"), of("beta", "self"), scene.totals_of("all").taken],
        [alpha, beta, alpha + beta]
    );
    assert_share(
        "alpha's time",
        of("alpha", "self_events"),
        of("beta", "self_events") as f64,
        0.85..=1.15,
    );
    let warnings = report["warnings"].to_string();
    assert!(
        warnings.contains("several rates") && warnings.contains("as a copy of another file"),
        "{warnings}"
    );
    assert_eq!(scene.totals_of("all/alpha/* all/beta").taken, alpha + beta);
    let stacks = scene.stacks("all --host 'b*'");
    assert!(stacks.count(|_| true) == beta && stacks.count(|it| it.has("on_alpha")) == 0);
    // What both ran is one row.
    assert_eq!(
        rows(&scene.json("all")).iter().filter(|it| it["symbol"] == "__libc_start_main").count(),
        1
    );

    scene.run("for format in tree svg pprof firefox html; do opbpf report all -f $format -o all/out.$format || exit; done");
    assert!(scene.run("go tool pprof -tags all/out.pprof").stdout.contains("beta"));
    assert!(scene.run("opbpf diff all/alpha all/beta").stdout.contains("on_beta"));
    assert!(
        scene.try_run("opbpf report all -o all/a-copy").stderr.contains("is the profile itself")
    );
    assert!(scene.try_run("mkdir none; opbpf report none").stderr.contains("none has no profiles"));
}

#[test]
fn the_file_of_an_agent_that_is_killed_has_its_slices_so_far() {
    let scene = Scene::new();
    let mut sampling = Sampling::start(&scene, "", "--dir profiles --interval 1h --slice 100ms");
    sampling.work(2);
    while scene.try_run("opbpf report profiles --symbol work | grep -q ' work$'").status.code()
        != Some(0)
    {
        sampling.work(1);
    }
    sampling.agent.signal(Signal::SIGKILL);
    sampling.agent.finish();
    assert!(scene.json("profiles")["warnings"].to_string().contains("Z.data: the file ends early"));
    scene.run("touch -d 2001-01-01 profiles/*; opbpf agent --dir profiles --keep 1d -- true");
    assert_eq!(profiles(&scene).len(), 1);
}
