//! C, with the system's Clang and wasi-libc, or with the wasi-sdk that `WASI_SDK_PATH` names.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Result;
use wit_bindgen_c::Opts;

use crate::PLUGIN;
use crate::component::{BINDINGS, World};
use crate::tool::{Tool, missing, package};

/// The project's compiler options, in the file where clangd looks for them too.
pub const FLAGS: &str = "compile_flags.txt";
const INSTALL: &str = package(
    "sudo apt install clang lld wasi-libc libclang-rt-dev-wasm32",
    "brew install llvm lld wasi-libc wasi-runtimes && export PATH=$(brew --prefix llvm)/bin:$PATH",
);
/// One target, under its present name and its former one.
const TARGETS: [&str; 2] = ["--target=wasm32-wasip1", "--target=wasm32-wasi"];

pub fn build(project: &Path) -> Result<()> {
    let program = match env::var_os("WASI_SDK_PATH") {
        Some(sdk) => std::path::absolute(sdk)?.join("bin/clang"),
        None => "clang".into(),
    };
    let clang = || Tool::new(project, &program, INSTALL);
    let target = find_target(clang)?;

    let world = World::read(project)?;
    world.write_bindings(project, &mut *Opts::default().build())?;
    clang()
        .args([target, "-mexec-model=reactor", "-Wl,--strip-debug", "-o", PLUGIN])
        .args(files(project, &["c"])?)
        .args(files(&project.join(BINDINGS), &["c", "o"])?)
        .args(fs::read_to_string(project.join(FLAGS))?.lines().filter(|line| !line.is_empty()))
        .run()?;
    world.wrap(project)
}

/// Clang comes without the parts that WebAssembly needs, and its own errors do not say where from.
fn find_target(clang: impl Fn() -> Tool) -> Result<&'static str> {
    for target in TARGETS {
        // Of a file that it cannot find, it prints the bare name or where it should be.
        let has = |question| -> Result<bool> {
            let answer = PathBuf::from(clang().args([target, question]).read()?);
            Ok(answer.is_absolute() && answer.exists())
        };
        if !has("-print-file-name=crt1-reactor.o")? {
            continue;
        }
        if !has("-print-libgcc-file-name")? {
            return Err(missing("Clang's runtime library for WebAssembly", INSTALL));
        }
        if !has("-print-prog-name=wasm-ld")? {
            return Err(missing("wasm-ld", INSTALL));
        }
        return Ok(target);
    }
    Err(missing("wasi-libc", INSTALL))
}

fn files(folder: &Path, extensions: &[&str]) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut paths = entries.collect::<Result<Vec<_>>>()?;
    paths.retain(|path| extensions.iter().any(|&wanted| path.extension() == Some(wanted.as_ref())));
    paths.sort();
    Ok(paths)
}
