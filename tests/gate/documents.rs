//! The examples in the README, the manual and `config/` work as printed.

use std::{fs, path::Path};

use regex::Regex;

use crate::cli::{BINARY, Folder, Ran, project};

/// The code blocks of one language. YAML that is not Holdpoint's own is fenced as `yml`.
pub fn blocks(page: &Path, language: &str) -> Vec<String> {
    let fence = Regex::new(&format!("(?ms)^```{language}\n(.*?)^```")).unwrap();
    fence.captures_iter(&fs::read_to_string(page).unwrap()).map(|block| block[1].to_owned()).collect()
}

fn shipped(name: &str) -> String {
    fs::read_to_string(project("config").join(name)).unwrap()
}

/// Makes the keys, certificates and secrets that a configuration names.
fn furnish(folder: &Folder, yaml: &str) {
    let named = |pattern: &str| {
        let names = Regex::new(pattern).unwrap();
        names.captures_iter(yaml).map(|name| name[1].to_owned()).collect::<Vec<_>>()
    };
    named(r" (\w[\w/-]*)\.pub\b").iter().for_each(|stem| folder.key_pair(stem));
    named(r" (\w[\w/-]*)\.pem\b").iter().for_each(|stem| folder.certificate(stem));
    let app_key = fs::read(project("tests/data/github/app.pem")).unwrap();
    named(r"app_key: ([\w/.-]+)").iter().for_each(|name| folder.write(name, &app_key));
    named(r"\w_file: (\w[\w/.-]*)").iter().for_each(|name| folder.write(name, name.repeat(32)));
}

/// An excerpt borrows the sections that it leaves out from the annotated example.
fn completed(excerpt: &str) -> String {
    let example = shipped("holdpoint.yaml");
    let lacks = |key: &str| !excerpt.lines().any(|line| line.starts_with(key));
    let sections = example.split("\n\n").filter(|section| {
        ["upstreams:", "issuers:", "approvers:"].into_iter().any(|key| section.starts_with(key) && lacks(key))
    });
    sections.chain([excerpt]).collect::<Vec<_>>().join("\n")
}

/// A block of `tests:` runs against the configuration above it, or else the annotated example.
#[test]
fn every_yaml_example_loads_and_every_example_test_passes() {
    let pages = fs::read_dir(project("docs")).unwrap().map(|entry| entry.unwrap().path()).chain([project("README.md")]);
    let mut count = 0;
    for page in pages.filter(|page| page.is_file() && page.extension().is_some_and(|extension| extension == "md")) {
        let folder = Folder::configured(&shipped("holdpoint.yaml"));
        for block in blocks(&page, "yaml") {
            let ran = if block.lines().any(|line| line == "tests:") {
                folder.write("tests.yaml", &block);
                folder.run("test tests.yaml")
            } else {
                furnish(&folder, &block);
                folder.write("holdpoint.yaml", completed(&block));
                folder.run("check")
            };
            assert_eq!(ran.code, 0, "in {}:\n{block}\n{}{}", page.display(), ran.stdout, ran.stderr);
            count += 1;
        }
    }
    assert!(count >= 6);
}

#[test]
fn the_shell_examples_of_the_commands_succeed() {
    let folder = Folder::configured(&shipped("holdpoint.yaml"));
    folder.write("holdpoint.test.yaml", shipped("holdpoint.test.yaml"));
    let script = format!("holdpoint() {{ \"$0\" \"$@\"; }}\n{}", blocks(&project("docs/commands.md"), "sh").concat());
    Ran::of(folder.program("bash").args(["-exc", &script, BINARY])).exits(0).says("payloadType");
}

#[test]
fn the_annotated_example_passes_its_tests_as_shipped() {
    let mut test = Folder::new().command("test holdpoint.test.yaml");
    Ran::of(test.current_dir(project("config"))).exits(0).says(" 0 failed");
}

#[test]
fn the_shell_example_of_grants_succeeds() {
    let (folder, page) = (Folder::new(), project("docs/grants.md"));
    let yaml = blocks(&page, "yaml").remove(0);
    furnish(&folder, &yaml);
    folder.write("holdpoint.yaml", yaml);
    let script = format!("holdpoint() {{ \"$0\" \"$@\"; }}\n{}", blocks(&page, "sh").concat());
    Ran::of(folder.program("bash").args(["-exc", &script, BINARY])).exits(0).says("It rests on grant:");
}

#[test]
fn every_link_in_the_manual_leads_somewhere_and_the_readme_lists_every_page() {
    let (link, heading) = (Regex::new(r"\]\(([^):#]*)(?:#([^)]+))?\)").unwrap(), Regex::new("(?m)^#+ (.*)$").unwrap());
    let anchor = |title: &str| {
        title.to_lowercase().replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "").replace(' ', "-")
    };
    let readme = fs::read_to_string(project("README.md")).unwrap();
    let pages = glob::glob(&project("docs/*.md").to_string_lossy()).unwrap().map(Result::unwrap);
    for page in pages.chain([project("README.md")]) {
        let name = page.file_name().unwrap().to_string_lossy();
        assert!(name == "README.md" || readme.contains(&format!("(docs/{name})")), "the README does not list {name}");
        for found in link.captures_iter(&fs::read_to_string(&page).unwrap()) {
            let target = if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            let has = |wanted: &str| {
                heading.captures_iter(&fs::read_to_string(&target).unwrap()).any(|it| anchor(&it[1]) == wanted)
            };
            assert!(target.exists() && found.get(2).is_none_or(|it| has(it.as_str())), "{name}: {}", &found[0]);
        }
    }
}
