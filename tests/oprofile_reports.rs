//! opreport, opannotate, opgprof and oparchive, on what operf and opcontrol record.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::{Scene, assert_share, assert_split, due, fetched, line_with, with_own_system};

/// 10,000 samples a second.
const CLOCK: &str = "-e cpu-clock:100000";

fn lines(scene: &Scene, command: &str) -> Vec<String> {
    let text = scene.run(command).stdout;
    println!("$ {command}\n{}", text.lines().take(40).collect::<Vec<_>>().join("\n"));
    text.lines().map(String::from).collect()
}

#[track_caller]
fn row<'a>(lines: &'a [String], end: &str) -> &'a str {
    lines.iter().find(|line| line.ends_with(end)).unwrap_or_else(|| panic!("no row ends in {end}"))
}

fn word(line: &str, index: usize) -> &str {
    line.split_whitespace().nth(index).unwrap()
}

fn number(line: &str, index: usize) -> u64 {
    word(line, index).parse().unwrap()
}

fn share(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole as f64 {
        0.0 => "      0".into(),
        100.0 => "100.000".into(),
        percent => format!("{percent:7.4}"),
    }
}

fn counted(scene: &Scene, run: u32) -> u64 {
    let report = scene.json(&format!("oprofile_data/samples/current/{run}.data"));
    report["totals"]["counted"].as_u64().unwrap()
}

fn address_in(scene: &Scene, binary: &str, symbol: &str) -> u64 {
    let symbols = lines(scene, &format!("nm {binary} | grep ' {symbol}$'"));
    u64::from_str_radix(word(&symbols[0], 0), 16).unwrap()
}

/// Elements as `[name, attributes, text, children]`, as a real parser reads them.
fn xml(scene: &Scene, arguments: &str) -> Value {
    let script = "import json, sys, xml.etree.ElementTree as tree
def plain(it): return [it.tag, it.attrib, it.text, [plain(child) for child in it]]
print(json.dumps(plain(tree.parse(sys.stdin).getroot())))";
    let run = scene.run(&format!("opreport -X {arguments} > xml && python3 -c '{script}' < xml"));
    serde_json::from_str(&run.stdout).unwrap()
}

fn children<'a>(element: &'a Value, name: &str) -> Vec<&'a Value> {
    element[3].as_array().unwrap().iter().filter(|child| child[0] == name).collect()
}

fn xml_count(element: &Value) -> u64 {
    let count =
        |it: &&Value| it[2].as_str().unwrap().strip_prefix('\n').unwrap().parse::<u64>().unwrap();
    children(element, "count").iter().map(count).sum()
}

#[test]
fn opreport_has_oprofiles_layouts_and_the_true_shares() {
    let scene = Scene::with_links();
    scene.compile("split", "split.c -g");
    let run = scene.run(&format!("operf {CLOCK} ./split 700"));
    let all = counted(&scene, 1);

    let said = scene.run("opreport").stderr;
    let samples = scene.path("oprofile_data/samples");
    assert!(said.starts_with(&format!("Using {}/ for samples directory.\n", samples.display())));
    let summary = lines(&scene, "opreport");
    assert!(summary[0].starts_with("CPU: ") && summary[0].ends_with(" MHz (estimated)"));
    assert!(summary[1].starts_with("Counted cpu-clock events ("));
    assert!(summary[1].ends_with(") with a unit mask of 0x00 (No unit mask) count 100000"));
    let header = [" cpu-clock:100000|", "  samples|      %|", "------------------"];
    assert_eq!(summary[2..5], header);
    let of_split = number(&summary[5], 0);
    assert_eq!(summary[5], format!("{of_split:>9} {} split", share(of_split, all)));
    assert_eq!(summary[6..9], header.map(|line| format!("\t{line}")));
    let own = number(&summary[9], 0);
    assert_eq!(summary[9], format!("\t{own:>9} {} split", share(own, of_split)));
    assert!(summary.iter().any(|line| line.starts_with('\t') && line.ends_with(" kallsyms")));

    let table = lines(&scene, "opreport -l ./split");
    assert_eq!(table[2], "samples  %        image name               symbol name");
    let (heavy, light) = (number(row(&table, " heavy"), 0), number(row(&table, " light"), 0));
    assert_split(&run, heavy, light);
    assert_eq!(table[3], format!("{heavy:<9}{}  {:<25}heavy", share(heavy, of_split), "split"));
    assert_eq!(table[3..].iter().map(|line| number(line, 0)).sum::<u64>(), of_split);

    let both = heavy + light;
    let table = lines(&scene, "opreport -lxna --sort symbol -r --include-sym=heavy,li*t");
    let so_far =
        format!("{heavy:<9}{both:<14}{}  {}    heavy", share(heavy, own), share(both, own));
    assert_eq!((table.len(), &table[1]), (2, &so_far));
    assert_eq!(lines(&scene, "opreport -l -n -t 10 -e heavy").len(), 1);
    assert!(lines(&scene, "opreport -lfn lib-image:split")[0].ends_with("  heavy"));

    let details = lines(&scene, "opreport -d -g -x -i heavy");
    assert_eq!(details[2], "vma      samples  %        linenr info                 symbol name");
    let (start, line) = (address_in(&scene, "split", "heavy"), line_with("split.c", "(3 * ns); }"));
    let (percent, location) = (share(heavy, own), format!("split.c:{line}"));
    assert_eq!(details[3], format!("{start:08x} {heavy:<9}{percent}  {location:<28}heavy"));
    for detail in &details[4..] {
        let (address, count) =
            (u64::from_str_radix(word(detail, 0), 16).unwrap(), number(detail, 1));
        let found = lines(&scene, &format!("addr2line -s -e split {address:x} | cut -d' ' -f1"));
        assert_eq!(
            *detail,
            format!("  {address:08x} {count:<9}{}  {}", share(count, heavy), found[0])
        );
    }
    assert_eq!(details[4..].iter().map(|line| number(line, 1)).sum::<u64>(), heavy);

    let graph = lines(&scene, "opreport -c -x -i heavy");
    let rule = "-".repeat(79);
    // Now and then a sample is in a stub that it calls.
    let called = graph[6..graph.len() - 1].iter().map(|line| number(line, 0)).sum();
    let block = [
        rule.clone(),
        format!("  {called:<9}100.000  main"),
        format!("{heavy:<9}{}  heavy", share(heavy, own)),
        format!("  {heavy:<9}{}  heavy [self]", share(heavy, called)),
    ];
    assert_eq!((&graph[3..7], graph.last()), (&block[..], Some(&rule)));
    assert_eq!(number(row(&lines(&scene, "opreport -c -x -i main"), " heavy"), 0), called);

    let document = xml(&scene, "-d -g ./split");
    let binary = children(&document, "binary")[0];
    assert_eq!((&document[1]["schemaversion"], xml_count(binary)), (&"3.1".into(), of_split));
    assert_eq!(own + children(binary, "module").into_iter().map(xml_count).sum::<u64>(), of_split);
    let symbol = children(binary, "symbol")[0];
    let entry = |table: &str, name: &str| {
        let entries = children(children(&document, table)[0], name);
        entries.into_iter().find(|it| it[1]["id"] == symbol[1]["idref"]).unwrap()
    };
    let data = &entry("symboltable", "symboldata")[1];
    assert!(data["name"] == "heavy" && data["startingaddr"] == format!("{start:08x}"));
    let details = children(entry("detailtable", "symboldetails"), "detaildata");
    assert_eq!([xml_count(symbol), details.into_iter().map(xml_count).sum()], [heavy; 2]);
    let bytes = entry("bytestable", "bytes")[2].as_str().unwrap().trim().len() / 2;
    assert_eq!(data["codelength"], bytes.to_string());
}

#[test]
fn threads_cpus_and_events_make_columns_and_two_axes_are_refused() {
    let scene = Scene::with_links();
    scene.compile("split", "split.c");
    let script = "taskset -c 0 ./split 100 & echo pid $!; taskset -c 1 ./split 300; wait";
    let run = scene.run(&format!("operf -t -c {CLOCK},page-faults:1 sh -c '{script}'"));
    let refused = scene.try_run("opreport");
    assert!(refused.status.code() == Some(1) && refused.stderr.contains("--merge=cpu"));

    let by_cpu = lines(&scene, "opreport -l -x -m tgid event:cpu-clock image:split");
    assert_eq!(
        by_cpu[2..5],
        ["Samples on CPU 0", "Samples on CPU 1", "samples  %        samples  %        symbol name"]
    );
    let mut heavy_ns = run.numbers("heavy_ns");
    heavy_ns.sort_unstable();
    let heavy = [0, 2].map(|index| number(row(&by_cpu, " heavy"), index));
    for (found, ns) in heavy.into_iter().zip(heavy_ns) {
        assert_share("heavy", found, due(ns, 10_000), 0.8..=1.1);
    }
    let pid = run.told("pid");
    let by_process = lines(&scene, "opreport -x -m cpu event:CPU-CLOCK split");
    assert!(by_process.contains(&format!("Processes with a thread group ID of {pid}")));
    assert!(by_process[4].contains(&format!(" tgid:{pid}|")));
    assert_eq!(
        number(&lines(&scene, &format!("opreport -ln -m all tgid:{pid} count:100000"))[0], 0),
        heavy[0]
    );
    let by_event = lines(&scene, "opreport -m all");
    assert_eq!(by_event[3], " cpu-clock:100000|    page-faults:1|");

    let document = xml(&scene, "-c");
    assert_eq!(children(children(&document, "classes")[0], "class").len(), 4);
    let is_first = |it: &&Value| {
        it[1]["pid"] == *pid.to_string() && it[1]["name"] == scene.path("split").to_str().unwrap()
    };
    let process = children(&document, "process").into_iter().find(is_first).unwrap();
    let modules = children(children(process, "thread")[0], "module");
    assert_eq!(modules.into_iter().map(xml_count).sum::<u64>(), xml_count(process));
    assert!(xml_count(process) > heavy[0]);
}

#[test]
fn sessions_are_appended_to_named_and_compared() {
    let scene = Scene::with_links();
    scene.compile("app", "split.c -Dlight=retired").run(&format!("operf {CLOCK} ./app 100"));
    scene
        .compile("app", "split.c")
        .run(&format!("operf {CLOCK} ./app 100; operf -a {CLOCK} ./app 100"));
    let sum = |arguments: &str| -> u64 {
        lines(&scene, &format!("opreport -ln {arguments}")).iter().map(|line| number(line, 0)).sum()
    };
    assert_eq!(sum(""), counted(&scene, 1) + counted(&scene, 2));
    assert_eq!(sum("session:previous,current"), sum("") + sum("session:previous"));

    let [old, new] =
        ["session:previous", ""].map(|it| lines(&scene, &format!("opreport -lx {it}")));
    let percent = |table: &[String]| word(row(table, " heavy"), 1).parse::<f64>().unwrap();
    let table = lines(&scene, "opreport -lx { session:previous } { }");
    assert_eq!(table[2], "samples  %        diff %    symbol name");
    let heavy = row(&table, " heavy");
    let change = 100.0 * (percent(&new) / percent(&old) - 1.0);
    assert!((word(heavy, 2).parse::<f64>().unwrap() - change).abs() < 0.001, "{change}");
    assert_eq!(heavy[..18], row(&new, " heavy")[..18]);
    assert_eq!(row(&table, " light")[18..], *"+++       light");
    let gone = number(row(&old, " retired"), 0);
    assert_eq!(row(&table, " retired"), format!("{gone:<9}---      ---       retired"));

    for (arguments, cause) in [
        ("opreport -c -d", "--callgraph is incompatible with --details"),
        ("opreport -g", "--debug-info is meaningless without --symbols"),
        ("opreport { session:previous } { }", "meaningless without --symbols"),
        ("opreport -l -%", "--global-percent"),
        ("opreport -x --merge=library", "--merge=lib is incompatible"),
        ("opreport -t 101", "percentage"),
        ("opreport session:none", "No sample found in"),
        ("opreport -l -i none", "No sample found in the chosen"),
        ("opreport image:a image:b", "given twice"),
        ("opreport /bin/none", "none matches"),
        ("opreport -o oprofile_data/samples/current/1.data", "the profile itself"),
        ("opannotate", "--source"),
        ("opannotate -s -i heavy", "no debug information"),
        ("opannotate -a { session:previous } { }", "differential"),
        ("opgprof 'lib-image:*.so*,kallsyms'", "exactly one binary"),
        (
            "mkdir -p 'theirs/samples/current/{root}'; opreport --session-dir=theirs",
            "OProfile's own binary",
        ),
    ] {
        let run = scene.try_run(arguments);
        assert!(
            run.status.code() == Some(1) && run.stderr.contains(cause),
            "{arguments}: {}",
            run.stderr
        );
        assert_eq!(run.stdout, "");
    }
}

#[test]
fn functions_binaries_and_builds_of_one_name_stay_apart() {
    let scene = Scene::with_links();
    scene.run("mkdir u v");
    scene
        .compile("split", "split.c")
        .run("objcopy --redefine-sym light=heavy split u/app; cp u/app v");
    scene.run(&format!("for run in 1 2; do operf {CLOCK} sh -c 'u/app 40; v/app 40'; done"));
    let starts: BTreeSet<String> =
        lines(&scene, "opreport -lnw -i heavy 'image:*/[u]/app' | cut -d' ' -f1")
            .into_iter()
            .collect();
    let theirs = lines(&scene, "nm u/app | grep ' heavy$' | cut -c9-16");
    assert_eq!((starts.len(), starts), (2, theirs.into_iter().collect()));
    assert_eq!(lines(&scene, "opreport -lnf -i heavy { session:previous } { }").len(), 2);

    let kernel = lines(&scene, "opreport -lnw lib-image:kallsyms | head -1");
    scene.run(&format!(
        "grep -i '^{} t {}' /proc/kallsyms",
        word(&kernel[0], 0),
        kernel[0].rsplit(' ').next().unwrap()
    ));
    scene.compile("u/app", "split.c -O1").run(&format!("operf -a {CLOCK} u/app 40"));
    assert!(scene.try_run("opgprof u/app").stderr.contains("2 builds"));
}

#[test]
fn gnu_gprof_reads_the_samples_and_the_calls() {
    for flags in ["", "-no-pie"] {
        let scene = Scene::with_links();
        scene.compile("split", &format!("split.c {flags}"));
        scene.run(&format!("operf -g {CLOCK} ./split 150 && opgprof ./split"));
        let (ours, flat) = (lines(&scene, "opreport -lx"), lines(&scene, "gprof -b -p split"));
        for name in [" heavy", " light"] {
            assert_eq!(word(row(&flat, name), 2), format!("{}.00", number(row(&ours, name), 0)));
        }
        let graph = lines(&scene, "gprof -b -q split");
        let own =
            graph.iter().position(|it| it.starts_with('[') && it.contains(" heavy [")).unwrap();
        assert!(graph[own - 1].contains(" main ["));
    }
}

#[test]
fn an_archive_reports_and_annotates_when_the_originals_are_gone() {
    let scene = Scene::with_links();
    scene.run("mkdir src bin; cp $W/hot_loop.c $W/spin.h src; cp $W/split.c src");
    let gcc = "gcc -O2 -g -D_GNU_SOURCE";
    scene.run(&format!(
        "{gcc} -DLONG -o bin/loop src/hot_loop.c && {gcc} -Wl,--build-id=none -o bin/split src/split.c
         cd bin && objcopy --only-keep-debug loop loop.dbg && objcopy -g --add-gnu-debuglink=loop.dbg loop"
    ));
    let run = scene.run(&format!("operf {CLOCK} sh -c 'bin/loop 300; bin/split 50'"));
    let mix = number(row(&lines(&scene, "opreport -l"), " mix"), 0);
    assert_share("mix", mix, due(run.told("loop_ns"), 10_000), 0.85..=1.1);

    let source = lines(&scene, "opannotate -s -i mix");
    assert_eq!(source[..3], ["/* ", " * Command line: opannotate -s -i mix ", " * "]);
    assert_eq!(
        source[4..6],
        [" * Output annotated source file with samples", " * Output all files"]
    );
    let title =
        format!(" * Total samples for file : \"{}\"", scene.path("src/hot_loop.c").display());
    assert_eq!(source[11..14], [title, " * ".into(), format!(" * {mix:>6} 100.000")]);
    let total = format!("long turns) {{ /* mix total: {mix:>6} 100.000 */");
    // Now and then a sample falls on the function's entry.
    assert!(row(&source, &total)[15..].starts_with(":FRAME static"));
    let body = row(&source, "// its body");
    assert!(body.starts_with(&format!(
        "{:>6} {} :        state",
        number(body, 0),
        share(number(body, 0), mix)
    )));
    let sampled = |lines: &[String]| -> u64 {
        let has_count = |line: &&String| {
            line.get(15..16) == Some(":") && line[..6].trim().parse::<u64>().is_ok()
        };
        lines.iter().filter(has_count).map(|line| number(line, 0)).sum()
    };
    assert_eq!(sampled(&source), mix);
    scene.run("opannotate -s -o out --include-file='*.c'");
    let saved = lines(&scene, "cat out/$PWD/src/hot_loop.c; test ! -e out/$PWD/src/spin.h");
    assert!(saved[line_with("hot_loop.c", "// its body") - 1].ends_with("// its body"));
    assert!(scene.try_run("opannotate -s -o /").stderr.contains("the source itself"));

    let assembly = lines(&scene, "opannotate -a -s -i mix");
    let start = address_in(&scene, "bin/loop", "mix");
    assert!(assembly.contains(&format!("{start:016x} <mix>: /* mix total: {mix:>6} 100.000 */")));
    assert!(row(&assembly, "// its body").starts_with("               :"));
    assert_eq!(sampled(&assembly), mix);
    let addresses = |lines: &[String]| -> BTreeSet<String> {
        let fronts = lines.iter().filter_map(|line| line.split_once(":\t"));
        fronts.filter_map(|(front, _)| Some(front.rsplit([' ', ':']).next()?.to_owned())).collect()
    };
    let theirs = lines(&scene, "objdump --disassemble=mix --no-show-raw-insn bin/loop");
    assert_eq!(addresses(&assembly), addresses(&theirs));

    let commands = ["opreport -d -g -x", "opannotate -a -s -x", "opannotate -s -x"];
    let outputs = |more: &str| {
        commands.map(|it| lines(&scene, &format!("{it} {more} | grep -v 'Command line'")))
    };
    let before = outputs("");
    assert!(
        lines(&scene, "oparchive -l").contains(&scene.path("bin/loop.dbg").display().to_string())
    );
    scene.run("oparchive -o archive && test -e archive/$PWD/bin/.debug/loop.debug && rm -r bin oprofile_data");
    assert!(outputs("archive:archive") == before);
    assert!(
        scene.try_run("oparchive archive:archive -o archive").stderr.contains("Choose another")
    );
    scene.run("mv src moved");
    let lacking = scene.run("opannotate -s -x archive:archive");
    assert!(lacking.stderr.contains("hot_loop.c is not found. Name its folder with --search-dirs"));
    let found = lines(&scene, "opannotate -s -i mix archive:archive -b $PWD/src -d moved");
    assert_eq!(sampled(&found), mix);
}

#[test]
fn the_opcontrol_recipe_for_java_gives_the_same_rows_as_operf_without_an_agent() {
    let scene = Scene::with_links();
    let java = format!("{}/jdk17/bin/java", fetched("runtimes").display());
    let work =
        format!("-XX:-TieredCompilation -cp {}/classes Split 1500", fetched("runtimes").display());
    let agent = format!("-agentpath:{}/libjvmti_oprofile.so", fetched("opagent").display());
    let recipe = format!(
        "opcontrol --event=default; opcontrol --no-vmlinux; opcontrol --init; opcontrol --start
         {java} {agent} {work} & echo pid $!; wait; opcontrol --shutdown
         opreport -l -t 0.1 > report; opannotate -s -d $W/java > source; opreport -c > graph"
    );
    let plain = format!(
        "operf -s & sleep 0.5; {java} {work} & echo pid $!; wait $!; kill -INT %1; wait; opreport -l -t 0.1 > report"
    );
    for script in [recipe, plain] {
        let run = scene.run(&crate::support::with_own_tmp(&with_own_system(&script)));
        let report = lines(&scene, "cat report");
        assert!(report[0].starts_with("CPU: ") && report[1].starts_with("Counted CPU_C"));
        assert_eq!(
            report[2],
            "samples  %        image name               app name                 symbol name"
        );
        let front = format!("{:<25}{:<25}", format!("{}.jo", run.told("pid")), "java");
        let bodies = |method: &str| -> Vec<&String> {
            let name = format!("{front}long Split.{method}(long, int)");
            let is_body = |line: &&String| {
                line[18..]
                    .strip_prefix(&name)
                    .is_some_and(|it| it.is_empty() || it.starts_with('~'))
            };
            report[3..].iter().filter(is_body).collect()
        };
        let samples = |method: &str| bodies(method).iter().map(|line| number(line, 0)).sum();
        assert_split(&run, samples("heavy"), samples("light"));
        // A loop is mostly compiled as it runs first, and then the whole method.
        assert!(["heavy", "light"].into_iter().flat_map(bodies).any(|line| line.contains(")~")));
        row(&report, &format!("{front}Interpreter"));
    }
    assert!(number(&lines(&scene, "grep '// the inlined line' source")[0], 0) > 1000);
    row(&lines(&scene, "cat graph"), "void Split.main(java.lang.String[]) [interpreted]");
}
