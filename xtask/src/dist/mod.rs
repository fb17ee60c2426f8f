//! Makes the tarball and the Debian package. `parts` gathers what is built or generated, `layout`
//! says where each file goes, and tar and dpkg-deb pack the result.

mod deb;
mod layout;
mod licences;
mod parts;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use self::layout::Package;
use crate::shell::{Run, cargo, cargo_as_shipped, target_folder, workspace};
use crate::{jmh, opagent, setup};

const VERSION: &str = env!("CARGO_PKG_VERSION");
pub const TOOLS: &[&str] = &["binutils", "dpkg-dev"];

#[derive(clap::Args)]
pub struct Arguments {
    /// Pack the build that the tests use, which holds paths of this machine, into target/shipping
    #[arg(long)]
    for_tests: bool,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    setup::packages(TOOLS)?;
    jmh::build()?;
    if arguments.for_tests {
        cargo().args(["build", "--release", "--locked"]).run()?;
        opagent::build()?;
        return pack_for_tests();
    }
    // Other flags rebuild everything, so this build has a folder of its own.
    let target = target_folder().join("dist-build");
    let places = places_on_this_machine()?;
    let flags = places
        .each_ref()
        .map(|(place, name)| format!("--remap-path-prefix={}={name}", place.display()));
    let without_places = |mut cargo: Command| {
        cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")).env("CARGO_INCREMENTAL", "0");
        cargo
    };
    without_places(cargo_as_shipped())
        .args(["build", "--release", "--locked", "-p=opbpf", "--target-dir"])
        .arg(&target)
        .run()?;
    opagent::build_with(without_places(cargo()), &target)?;
    let parts = parts::gather(&target)?;
    ensure_absent(&places.map(|(place, _)| place), parts.path())?;
    pack(parts.path(), &target_folder().join("dist"))
}

/// It builds nothing, so tests may be using the binary and the libraries meanwhile.
pub fn pack_for_tests() -> Result<()> {
    pack(parts::gather(&target_folder())?.path(), &target_folder().join("shipping/packages"))
}

/// The folders that the compiler names in panic messages, each with the name that it is to use.
/// Where two match, the later holds.
fn places_on_this_machine() -> Result<[(PathBuf, &'static str); 4]> {
    let home = std::env::home_dir().unwrap_or_default().join(".cargo");
    let sysroot = Command::new("rustc").args(["--print", "sysroot"]).text()?;
    Ok([
        (workspace().to_owned(), "opbpf"),
        (target_folder(), "target"),
        (std::env::var_os("CARGO_HOME").map_or(home, PathBuf::from), "cargo"),
        (Path::new(&sysroot).join("lib/rustlib"), "rust"),
    ])
}

fn ensure_absent(places: &[PathBuf], parts: &Path) -> Result<()> {
    let in_jar = tempfile::tempdir()?;
    Command::new("jar").arg("xf").arg(parts.join(parts::JAR)).current_dir(&in_jar).run()?;
    // A folder such as /src cannot be told from a piece of a relative path.
    for place in places.iter().filter(|it| it.components().count() > 2) {
        let search = Command::new("grep")
            .args(["--recursive", "--files-with-matches", "--fixed-strings"])
            .args([&place.join(""), parts, in_jar.path()])
            .output()?;
        ensure!(
            search.status.code() == Some(1),
            "nothing that is shipped may name {}, but grep says:\n{}",
            place.display(),
            String::from_utf8_lossy(&[search.stdout, search.stderr].concat())
        );
    }
    Ok(())
}

fn pack(parts: &Path, folder: &Path) -> Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    fs::create_dir_all(folder)?;
    for file in [pack_tarball(parts, folder)?, deb::pack(parts, folder)?] {
        println!("{}", file.display());
    }
    Ok(())
}

fn pack_tarball(parts: &Path, folder: &Path) -> Result<PathBuf> {
    let name = format!("opbpf-{VERSION}-{}-linux", std::env::consts::ARCH);
    let (stage, file) = (tempfile::tempdir()?, folder.join(format!("{name}.tar.gz")));
    layout::lay_out(Package::Tarball, parts, stage.path())?;
    fs::rename(stage.path().join("usr"), stage.path().join(&name))?;
    (Command::new("tar").args(["--create", "--gzip", "--sort=name", "--owner=root:0"]))
        .args(["--group=root:0", "--file"])
        .args([&file, Path::new(&name)])
        .current_dir(&stage)
        .run()?;
    Ok(file)
}
