//! First inputs, from the repository's own tests and data.

use std::fs;

pub type Seeds = Vec<Vec<u8>>;

pub fn given(texts: &[&str]) -> Seeds {
    texts.iter().map(|text| text.as_bytes().into()).collect()
}

/// `pattern` is a glob below the repository's root.
pub fn files(pattern: &str) -> Vec<String> {
    let paths = glob::glob(&format!("{}/../{pattern}", glob::Pattern::escape(env!("CARGO_MANIFEST_DIR")))).unwrap();
    let texts: Vec<_> = paths.map(|path| fs::read_to_string(path.unwrap()).unwrap()).collect();
    assert!(!texts.is_empty(), "no file matches {pattern}");
    texts
}

/// The first lines of each file.
pub fn lines(pattern: &str) -> Seeds {
    let texts = files(pattern);
    texts.iter().flat_map(|text| text.lines().take(60)).map(|line| line.replace('⏎', "\n").into()).collect()
}

/// The string literals of Rust files, as far as a glance finds them.
pub fn literals(pattern: &str) -> Seeds {
    let mut found = Vec::new();
    for text in files(pattern) {
        found.extend(text.split("r#\"").skip(1).filter_map(|rest| Some(rest.split_once("\"#")?.0.to_owned())));
        let plain = text.lines().flat_map(|line| line.split('"').skip(1).step_by(2));
        found.extend(plain.filter_map(|inside| serde_json::from_str(&format!("\"{inside}\"")).ok()));
    }
    found.into_iter().map(String::into_bytes).collect()
}

/// The fenced YAML of the manual.
pub fn documented_yaml() -> Seeds {
    let pages = files("docs/*.md");
    let blocks = pages.iter().flat_map(|page| page.split("```yaml\n").skip(1));
    blocks.filter_map(|rest| Some(rest.split_once("```")?.0.into())).collect()
}

pub fn prefixed(prefix: &[u8], seeds: Seeds) -> Seeds {
    seeds.iter().map(|seed| [prefix, seed].concat()).collect()
}
