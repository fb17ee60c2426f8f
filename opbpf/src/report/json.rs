//! The table and the totals as one JSON object; `docs/report.md` lists its members.

use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Map, Value, json};

use super::rows::{Row, rows};
use super::{View, summary};
use crate::text::is_obeyed;

pub fn write(view: &View<'_>, output: &mut dyn Write) -> io::Result<()> {
    let (recording, totals) = (&view.profile.recording, view.totals);
    let start = UNIX_EPOCH + Duration::from_nanos(recording.start_unix_ns);
    let report = json!({
        "recording": {
            "target": recording.target,
            "host": recording.host,
            "kernel": recording.kernel,
            "architecture": recording.architecture,
            "start": humantime::format_rfc3339_millis(start).to_string(),
            "seconds": view.profile.duration().as_secs_f64(),
            "cpus": recording.cpus,
        },
        "event": { "name": view.event.name, "unit": view.event.unit, "period": view.event.period },
        "totals": {
            "taken": totals.taken,
            "counted": totals.counted,
            "dropped": totals.all_dropped(),
            "dropped_by_cause": totals.dropped,
            "whole": totals.whole(),
            "cut_by_reason": totals.cut,
            "spilled": totals.spilled,
            "undelivered": totals.undelivered(),
            "idle": totals.idle,
            "bystanders": totals.bystanders,
        },
        "warnings": summary::warnings(totals, &view.profile.notes),
        "shown": view.shown,
        "rows": rows(view).0.iter().map(row).collect::<Vec<Value>>(),
    });
    // JSON escapes only the first 32 control characters, and this may go to a terminal.
    let mut text = String::new();
    for character in serde_json::to_string_pretty(&report)?.chars() {
        if character == '\n' || !is_obeyed(character) {
            text.push(character);
        } else {
            text += &format!("\\u{:04x}", u32::from(character));
        }
    }
    writeln!(output, "{text}")
}

fn row(row: &Row<'_>) -> Value {
    let (group, label) = (&row.group, &row.label);
    let members = [
        ("self", Some(json!(row.own))),
        ("total", Some(json!(row.total))),
        ("process", group.process.map(|(name, _)| json!(name))),
        ("pid", group.process.map(|(_, pid)| json!(pid))),
        ("thread", group.thread.map(|(name, _)| json!(name))),
        ("tid", group.thread.map(|(_, tid)| json!((tid != 0).then_some(tid)))),
        ("cpu", group.cpu.map(|cpu| json!(cpu))),
        ("symbol", label.symbol.map(|symbol| json!(symbol.bare))),
        (
            "signature",
            label.symbol.filter(|it| it.full != it.bare).map(|symbol| json!(symbol.full)),
        ),
        ("image", label.image.map(|path| json!((!path.is_empty()).then_some(path)))),
        ("runtime", label.body.map(|(body, _)| json!(body.runtime))),
        ("tier", label.body.map(|(body, _)| json!((!body.tier.is_empty()).then_some(&body.tier)))),
        ("body", label.body.map(|(body, _)| json!((body.number != 0).then_some(body.number)))),
        ("inlined", label.body.map(|(_, is_inlined)| json!(is_inlined))),
        ("file", label.line.map(|(file, _)| json!((!file.is_empty()).then_some(file)))),
        ("line", label.line.map(|(_, line)| json!((line != 0).then_some(line)))),
    ];
    let present = members.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
    Value::Object(present.collect::<Map<String, Value>>())
}
