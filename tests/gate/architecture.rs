//! The source keeps to the table in `docs/architecture.md`.

use std::{collections::BTreeSet, fs, path::PathBuf, sync::LazyLock};

use regex::Regex;

use crate::cli::project;

/// Each module in order, and whether it may do I/O.
fn table() -> Vec<(String, bool)> {
    let page = fs::read_to_string(project("docs/architecture.md")).unwrap();
    let rows = Regex::new(r"(?m)^\| `([a-z]+)` \|.*\| (.*) \|$").unwrap();
    rows.captures_iter(&page).map(|row| (row[1].to_owned(), &row[2] != "none")).collect()
}

/// Each file of a module, without its comments and tests.
fn code(module: &str) -> Vec<(PathBuf, String)> {
    let ignored = Regex::new(r"(?m)^\s*//.*$|(?s)#\[cfg\(test\)\]\nmod tests \{.*").unwrap();
    let files = glob::glob(&format!("{}/**/*.rs", project("src").join(module).display())).unwrap().map(Result::unwrap);
    let is_test = |path: &PathBuf| path.ends_with("tests.rs") || path.parent().unwrap().ends_with("tests");
    let read = |path: PathBuf| (path.clone(), ignored.replace_all(&fs::read_to_string(path).unwrap(), "").into());
    files.filter(|path| !is_test(path)).map(read).collect()
}

/// What follows `root::` in the code, also inside braces.
fn used(root: &str, code: &str) -> BTreeSet<String> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[A-Za-z0-9_]+|[{},]").unwrap());
    let mut names = BTreeSet::new();
    for (start, path) in code.match_indices(&format!("{root}::")) {
        let (mut depth, mut at_name) = (0, true);
        for token in TOKEN.find_iter(&code[start + path.len()..]) {
            match token.as_str() {
                "{" => depth += 1,
                "}" => depth -= 1,
                "," => at_name = depth == 1,
                name if std::mem::take(&mut at_name) => drop(names.insert(name.to_owned())),
                _ => {}
            }
            if depth == 0 {
                break;
            }
        }
    }
    names
}

#[test]
fn a_module_uses_only_those_above_it_and_a_pure_one_does_no_io() {
    let sample = "use crate::{a::{x, y}, b::z}; crate::c::f(d, e)";
    assert_eq!(Vec::from_iter(used("crate", sample)), ["a", "b", "c"]);
    let table = [("telemetry".to_owned(), true)].into_iter().chain(table()).collect::<Vec<_>>();
    let folders = fs::read_dir(project("src")).unwrap().map(Result::unwrap).filter(|entry| entry.path().is_dir());
    let folders: BTreeSet<_> = folders.map(|entry| entry.file_name().into_string().unwrap()).collect();
    assert_eq!(folders, table.iter().map(|(name, _)| name.clone()).collect());
    for (rank, (module, does_io)) in table.iter().enumerate() {
        let allowed = &table[usize::from(!does_io)..=rank];
        for (path, code) in code(module) {
            for other in used("crate", &code) {
                assert!(allowed.iter().any(|(name, _)| *name == other), "{} uses `{other}`", path.display());
            }
            let io = used("std", &code).iter().any(|it| ["fs", "process", "env", "thread"].contains(&&**it));
            let impure = io || code.contains("tokio::") || code.contains("Timestamp::now");
            assert!(*does_io || !impure, "{} does I/O or reads the clock", path.display());
        }
    }
}
