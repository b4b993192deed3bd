//! The source keeps to the layout that docs/architecture.md states.

mod imports;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use imports::Imports;

/// Each crate whose modules are in layers, with the heading above the table of them.
const CRATES: [(&str, &str); 2] =
    [("monitor", "## Modules"), ("monitor-ebpf", "## The kernel programs")];

#[test]
fn modules_import_only_those_listed_before_them() {
    for (name, heading) in CRATES {
        let (imports, order) = (Imports::of(&sources(name)), documented_order(heading));
        let listed: BTreeSet<_> = order.iter().map(String::as_str).collect();
        assert_eq!(imports.top_modules(), listed, "the modules of {name}, and those in the docs");
        assert_eq!(upward_imports(&imports, &order), [""; 0], "in {name}");
    }
}

#[test]
fn no_files_import_one_another() {
    for name in ["monitor", "monitor-ebpf", "monitor-common"] {
        assert_eq!(Imports::of(&sources(name)).cycles(), BTreeSet::new(), "in {name}");
    }
}

#[test]
fn an_upward_import_is_found_however_it_is_written() {
    let check = |low: &str| {
        let files = [("lib.rs", ""), ("high.rs", "use crate::low::a::A;"), ("low/mod.rs", "")];
        let files = files.into_iter().chain([("low/a.rs", low)]);
        let imports = Imports::of(&files.map(|(path, text)| (path.into(), text.into())).collect());
        (upward_imports(&imports, &["low".into(), "high".into()]), imports.cycles().len())
    };
    for low in [
        "use crate::high::H;",
        "use crate::{low, high::{self, H}};",
        "use super::super::high as other;",
        "use crate::high::*;",
        "fn f() { assert!(crate::high::f()); }",
        "mod inner { use super::super::super::high::H; }",
        "#[cfg(test)] mod tests {} use crate::high::H;",
    ] {
        assert_eq!(check(low), (vec!["low::a imports high".into()], 1), "{low}");
    }
    assert_eq!(check("pub(crate) use crate::high::H;").0, ["low::a imports high"]);
    for low in ["use other::high::H;", "// crate::high", "#[cfg(test)] use crate::high::H;"] {
        assert_eq!(check(low), (Vec::new(), 0), "{low}");
    }
}

#[test]
fn only_the_adapters_and_the_schema_name_a_client() {
    let schema = &sources("monitor")[Path::new("records/call.rs")];
    let variants = schema.split_once("enum Client {").unwrap().1.split_once('}').unwrap().0;
    let variants = variants.lines().filter_map(|line| line.trim().strip_suffix(','));
    // `cursor` alone is also a place among the records.
    let spellings = |name: String| match &*name {
        "cursor" => {
            ["client::cursor", "cursor-agent", "\".cursor", ".cursor/"].map(String::from).into()
        }
        _ => vec![name],
    };
    let clients: Vec<_> = variants.map(str::to_lowercase).flat_map(spellings).collect();
    assert!(clients.len() >= 3, "{clients:?}");

    let mut found = Vec::new();
    for name in ["monitor", "monitor-ebpf", "monitor-common"] {
        for (path, text) in sources(name) {
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_lowercase();
            let may = path.starts_with("clients") || path == Path::new("records/call.rs");
            let named = clients.iter().filter(|client| !may && code.contains(*client));
            found.extend(
                named.map(|client| format!("{name}/src/{} names {client}", path.display())),
            );
        }
    }
    assert_eq!(found, [""; 0]);
}

fn upward_imports(imports: &Imports, order: &[String]) -> Vec<String> {
    let rank = |module: &str| order.iter().position(|listed| listed == module);
    // What is not listed is an item of the crate's root, which is above all.
    let is_above =
        |used: &str, file: &[String]| rank(used).is_none_or(|it| Some(it) > rank(&file[0]));
    let upward = imports.top_level_uses().filter(|(file, used)| is_above(used, file));
    let lines = upward.map(|(file, used)| format!("{} imports {used}", file.join("::")));
    lines.collect::<BTreeSet<_>>().into_iter().collect()
}

/// The first column of the first table under `heading`.
fn documented_order(heading: &str) -> Vec<String> {
    let page = fs::read_to_string(workspace().join("docs/architecture.md")).unwrap();
    let section = page.lines().skip_while(|line| *line != heading);
    let table =
        section.skip_while(|line| !line.starts_with('|')).map_while(|it| it.split('|').nth(1));
    table.flat_map(|cell| cell.split('`').skip(1).step_by(2)).map(str::to_owned).collect()
}

/// The files of a crate by their paths from `src`, without its tests and without `compat`, which is
/// exempt. No module can import `compat`, since it then counts as an item of the root.
fn sources(name: &str) -> BTreeMap<PathBuf, String> {
    let src = workspace().join(name).join("src");
    let (mut files, mut pending) = (BTreeMap::new(), vec![src.clone()]);
    while let Some(path) = pending.pop() {
        if path.file_stem().is_some_and(|stem| stem == "tests" || stem == "compat") {
            continue;
        }
        if path.is_dir() {
            pending.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else {
            files.insert(
                path.strip_prefix(&src).unwrap().into(),
                fs::read_to_string(&path).unwrap(),
            );
        }
    }
    files
}

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}
