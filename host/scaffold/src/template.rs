//! Writes a new project from the embedded templates, whose README says how they combine.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use include_dir::{Dir, include_dir};
use itertools::Itertools;

use crate::{Kind, Language};

static TEMPLATES: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../templates");

/// Writes a project into `dir`, which is made if need be. If a file is in the way, it writes nothing.
pub fn create(dir: &Path, language: Language, kind: Kind) -> Result<()> {
    fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
    let folder = dir.canonicalize()?;
    let name = package_name(&folder.file_name().unwrap_or_default().to_string_lossy());
    let files = files(&name, language, kind);

    let in_the_way: Vec<_> = (files.keys().flat_map(|path| path.ancestors()).unique())
        .filter(|&path| {
            let found = dir.join(path);
            found.symlink_metadata().is_ok() && (files.contains_key(path) || !found.is_dir())
        })
        .collect();
    ensure!(
        in_the_way.is_empty(),
        "{} already has {}; nothing was written",
        dir.display(),
        in_the_way.iter().map(|path| path.display()).join(", ")
    );

    for (path, text) in &files {
        let path = dir.join(path);
        fs::create_dir_all(path.parent().unwrap_or(dir))
            .and_then(|()| File::create_new(&path)?.write_all(text.as_bytes()))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

fn files(name: &str, language: Language, kind: Kind) -> BTreeMap<PathBuf, String> {
    let (layers, source): (&[&str], _) = match language {
        Language::Rust => (&["any", "rust"], "src/lib.rs"),
        Language::Python => (&["any", "python"], "app.py"),
        Language::Js => (&["any", "node", "js"], "plugin.js"),
        Language::Ts => (&["any", "node", "ts"], "plugin.ts"),
        Language::Go => (&["any", "go"], "export_wit_world/plugin.go"),
        Language::C => (&["any", "c"], "plugin.c"),
    };
    let (kind, contract) = match kind {
        Kind::Handler => ("handler", include_str!("../../../wit/handler.wit")),
        Kind::Assignor => ("assignor", include_str!("../../../wit/assignor.wit")),
    };

    let mut files = BTreeMap::new();
    files.insert(format!("wit/deps/verdict/{kind}.wit").into(), contract.into());
    let parts = layers.iter().cartesian_product(["common", kind]);
    for part in parts.filter_map(|(layer, part)| TEMPLATES.get_dir(format!("{layer}/{part}"))) {
        for file in below(part) {
            let text = String::from_utf8_lossy(file.contents())
                .replace("{{name}}", name)
                .replace("{{kind}}", kind)
                .replace("{{source}}", source);
            files.insert(file.path().iter().skip(part.path().iter().count()).collect(), text);
        }
    }
    files
}

fn below<'a>(dir: &'a Dir) -> Vec<&'a include_dir::File<'a>> {
    dir.files().chain(dir.dirs().flat_map(below)).collect()
}

/// A name that Cargo, npm and the broker all accept.
fn package_name(folder: &str) -> String {
    const MAX_WORDS_BYTES: usize = 48;
    let words = folder.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut name = words.map(str::to_ascii_lowercase).join("-");
    name.truncate(MAX_WORDS_BYTES);
    if !name.starts_with(|c: char| c.is_ascii_alphabetic()) {
        name.insert_str(0, "plugin-");
    }
    name.trim_end_matches('-').into()
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;

    #[test]
    fn any_folder_gives_a_plain_name() {
        for (folder, name) in [
            ("check-orders", "check-orders"),
            ("My Orders v1.2", "my-orders-v1-2"),
            ("2fa", "plugin-2fa"),
            (".hidden", "hidden"),
            ("заказы", "plugin"),
            ("\"{{kind}}\"", "kind"),
        ] {
            assert_eq!(package_name(folder), name);
        }
    }

    #[test]
    fn every_project_is_filled_in_and_its_readme_names_its_files() {
        for &language in Language::value_variants() {
            for &kind in Kind::value_variants() {
                let files = files("check", language, kind);
                assert!(files.values().all(|text| !text.contains("{{")), "{language:?} {kind:?}");
                assert!(files[Path::new(".gitignore")].contains("/plugin.wasm"));
                for named in files[Path::new("README.md")].split('`').skip(1).step_by(2).take(2) {
                    assert!(files.contains_key(Path::new(named)), "{language:?} lacks {named}");
                }
            }
        }
    }

    #[test]
    fn nothing_is_written_if_a_file_is_in_the_way() {
        for mine in ["README.md", "wit"] {
            let dir = tempfile::tempdir().unwrap();
            fs::write(dir.path().join(mine), "mine").unwrap();
            let error = create(dir.path(), Language::Go, Kind::Handler).unwrap_err();
            assert!(error.to_string().contains(&format!("already has {mine};")), "{error}");
            assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
            assert_eq!(fs::read_to_string(dir.path().join(mine)).unwrap(), "mine");
        }
    }

    #[test]
    fn other_files_may_be_there_already() {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join("src")).unwrap();
        fs::write(dir.path().join("LICENSE"), "mine").unwrap();
        create(dir.path(), Language::Rust, Kind::Assignor).unwrap();
        assert!(dir.path().join("src/lib.rs").is_file());
    }
}
