//! The cases that need a whole machine, and so run only in guests.

use super::Case;
use crate::support::{Finished, Scene, Stack, assert_share, due, rows, sum};

/// `function` must have samples, all of them whole and on `cpu`.
fn assert_is_on(scene: &Scene, run: &Finished, function: &str, cpu: u32) {
    let report = scene.json(&format!("--by cpu --symbol {function}"));
    assert!(rows(&report).len() == 1 && sum(&report, "self", "cpu", cpu) > 0, "{report}");
    scene.stacks("").assert_always(function, &format!("main;{function}"), 20);
    assert!(
        run.stdout.contains(&format!("CPU {cpu} came online, or into the targets' cpuset. Up to"))
    );
}

pub(super) const CASES: &[Case] = &[
    Case {
        name: "-a has what ran before, kernel threads, and a module that is loaded later",
        programs: &[("early", "worker.c -DNAME=in_early")],
        script: "mkfifo turns said told; ./early 1000 wait <turns >told &
                 exec 3>turns 5<told
                 opbpf record --engine bpf -a -F 499 --ring-size 64M --no-debug-info 2>said & recorder=$!
                 exec 4<said; read line <&4; echo >&3; grep -m 1 work_ns <&5
                 insmod /brd.ko rd_nr=1 rd_size=65536
                 # With few dirty pages allowed, a kernel thread must do the writing.
                 echo 4194304 >/proc/sys/vm/dirty_bytes
                 for turn in 1 2; do dd if=/dev/zero of=/dev/ram0 bs=1M count=64; done
                 kill -INT $recorder; cat <&4; wait $recorder; rmmod brd",
        check: |scene, run| {
            let (stacks, totals) = (scene.stacks(""), scene.totals());
            assert!(totals.json["idle"].as_u64().unwrap() > 0 && totals.json["bystanders"] == 0);
            // The profile must own up to the timers that were late.
            let (found, early_due) = (stacks.whole_with("main;in_early"), due(run.told("work_ns"), 499));
            assert_share("early", found, early_due, 0.04..=1.1);
            let undelivered = totals.json["undelivered"].as_u64().unwrap();
            assert!((found + undelivered) as f64 >= 0.9 * early_due, "{}", totals.json);
            assert!(stacks.whole_with("kthread") > 0, "no kernel thread");
            assert!(sum(&scene.json("--by image"), "total", "image", "[brd]") > 0);
            assert!(stacks.count(|it| it.has("brd_submit_bio")) > 0, "no module");
        },
    },
    Case {
        name: "a CPU that goes off and on within a slice is sampled again",
        programs: &[("worker", "worker.c")],
        script: "online=/sys/devices/system/cpu/cpu1/online
                 opbpf record --engine bpf -F 499 --no-debug-info -- sh -ec \"
                     echo 0 >$online; echo 1 >$online; $AWAIT_CPU; taskset 2 ./worker 500\"",
        check: |scene, run| assert_is_on(scene, run, "work", 1),
    },
    Case {
        name: "a CPU that was offline at the start is sampled once it is online",
        programs: &[("worker", "worker.c")],
        script: "online=/sys/devices/system/cpu/cpu1/online; echo 0 >$online
                 opbpf record --engine bpf -F 499 --no-debug-info -- sh -ec \"echo 1 >$online; $AWAIT_CPU; taskset 2 ./worker 500\"",
        check: |scene, run| assert_is_on(scene, run, "work", 1),
    },
    Case {
        name: "a cpuset that lacks the first CPU is followed as it changes",
        programs: &[("before", "worker.c -DNAME=before"), ("after", "worker.c -DNAME=after")],
        script: "mount -t cgroup2 none /sys/fs/cgroup; set=/sys/fs/cgroup/set
                 echo +cpuset >/sys/fs/cgroup/cgroup.subtree_control; mkdir $set
                 echo 1 >$set/cpuset.cpus; echo $$ >$set/cgroup.procs
                 opbpf record --engine bpf -F 499 --no-debug-info -- sh -ec \"
                     ./before 500; echo 0 >$set/cpuset.cpus; $AWAIT_CPU; ./after 500\"",
        check: |scene, run| {
            assert!(run.stdout.contains("on CPUs 1\n") && scene.stacks("").whole_with("main;before") > 20);
            assert_is_on(scene, run, "after", 0);
        },
    },
    Case {
        name: "the agent finds containers in either version of cgroups",
        programs: &[("old", "worker.c -DNAME=in_old"), ("new", "worker.c -DNAME=in_new")],
        script: "mkdir one two; mount -t cgroup -o cpu,cpuacct none one; mount -t cgroup2 none two
                 old=one/docker/$(printf %064d 1)/inner new=two/crio-$(printf %064d 2).scope
                 mkdir -p $old $new
                 opbpf agent --engine bpf -F 499 --interval 1h --dir kept -- sh -ec \"
                     echo 0 >$old/cgroup.procs; ./old 500; echo 0 >$new/cgroup.procs; ./new 500\"
                 cp kept/*.data opbpf.data",
        check: |scene, _| {
            for (id, function) in [(1, "in_old"), (2, "in_new")] {
                let report = scene.json(&format!("--by container --symbol {function}"));
                let inside = sum(&report, "total", "container", format!("{id:064}"));
                assert!(rows(&report).len() == 1 && inside > 20, "{report}");
            }
        },
    },
    Case {
        name: "from Linux 6.3 on, the sampler finds kernel frames without the kernel's unwinder",
        programs: &[("faults", "faults.c")],
        // The kernel's unwinder is limited to the leaf, and the recorder does not learn of that.
        script: "limit=/proc/sys/kernel/perf_event_max_stack; cat $limit >usual
                 set_limit() { until echo $1 >$limit; do sleep 0.1; done; }
                 set_limit 1
                 unshare -m sh -c \"mount --bind usual $limit && opbpf record --engine bpf --no-debug-info -- ./faults 1\"
                 set_limit $(cat usual)",
        check: |scene, _| {
            let stacks = scene.stacks("");
            let all = stacks.count(|it| it.has("touch") && it.leaf() != "touch");
            let walked = stacks.whole_with("touch;asm_exc_page_fault;exc_page_fault");
            let is_old = scene.json("")["recording"]["kernel"].as_str().unwrap().starts_with("6.1.");
            assert_share("walked", walked, all as f64, if is_old { 0.0..=0.0 } else { 0.8..=1.0 });
        },
    },
    Case {
        name: "tracers that replace return addresses take no kernel frame away",
        programs: &[("faults", "faults.c")],
        script: "mount -t tracefs none /sys/kernel/tracing; at=/sys/kernel/tracing
                 echo handle_mm_fault >$at/set_ftrace_filter; echo function_graph >$at/current_tracer
                 echo 'r:hook __handle_mm_fault' >$at/kprobe_events; echo 1 >$at/events/kprobes/enable
                 opbpf record --engine bpf --no-debug-info -- ./faults 1
                 echo 0 >$at/events/kprobes/enable; echo nop >$at/current_tracer",
        check: |scene, _| {
            let calls = "exc_page_fault;do_user_addr_fault;handle_mm_fault;__handle_mm_fault";
            let stacks = scene.stacks("");
            let callees = ["__mem_cgroup_charge", "clear_page_rep"];
            let inner = |it: &Stack| it.has("touch") && callees.iter().any(|name| it.has(name));
            assert!(stacks.count(inner) > 0 && stacks.count(|it| inner(it) && !it.has(calls)) == 0, "{stacks:#?}");
        },
    },
    Case {
        name: "hidden kernel addresses are said, and cost no other name",
        programs: &[("faults", "faults.c")],
        script: "echo 2 >/proc/sys/kernel/kptr_restrict; opbpf record --engine bpf --no-debug-info -- ./faults 1
                 echo 0 >/proc/sys/kernel/kptr_restrict",
        check: |scene, run| {
            assert!(run.stdout.contains("the kernel hides its addresses"));
            assert!(scene.stacks("").whole_with("main;touch;[kernel]") > 10);
        },
    },
];
