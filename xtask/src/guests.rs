//! Fetches the kernels that the tests boot in QEMU, into `guests/SERIES/` in the target folder.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::setup;
use crate::shell::{Run, target_folder};

const SERIES: [&str; 2] = ["6.1", "6.12"];
/// A module that the tests load, to see it named.
const MODULE: &str = "brd.ko";

pub fn fetch() -> Result<()> {
    for series in SERIES {
        let folder = target_folder().join("guests").join(series);
        if !folder.join("vmlinuz").exists() {
            fetch_one(series, &folder).with_context(|| format!("cannot fetch Linux {series}"))?;
        }
    }
    Ok(())
}

fn fetch_one(series: &str, folder: &Path) -> Result<()> {
    setup::update_package_lists();
    let names =
        Command::new("apt-cache").args(["pkgnames", &format!("linux-image-{series}.")]).text()?;
    let numbers = |name: &&str| -> Vec<u32> {
        name.split(|it: char| !it.is_ascii_digit()).filter_map(|it| it.parse().ok()).collect()
    };
    let package = names.lines().filter(|name| name.ends_with("-cloud-amd64")).max_by_key(numbers);
    let package = package.context("apt knows no such kernel; the tasks expect Debian 12")?;
    let scratch = tempfile::tempdir()?;
    fs::create_dir_all(folder)?;
    // The kernel comes last, since it marks the folder as complete.
    let script = r#"
        apt-get download -qq "$1" && dpkg-deb --extract ./*.deb . &&
        module=$(find . -name "$3*") && xz --decompress --force --stdout "$module" >"$2/$3" &&
        cp boot/vmlinuz-* "$2/vmlinuz"
    "#;
    Command::new("sh")
        .args(["-c", script, "sh", package])
        .arg(folder)
        .arg(MODULE)
        .current_dir(&scratch)
        .run()
}
