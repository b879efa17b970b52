//! What is installed with the binary: completions, manual pages and the release's archive.

use std::fs;

use crate::cli::{BINARY, Folder, Ran, project};

#[test]
fn bash_completes_commands_and_options_but_no_hidden_command() {
    let folder = Folder::new();
    folder.write("completions", folder.run("completions bash").exits(0).stdout);
    let offered = |typed: &str| {
        let script = format!(
            "source completions; COMP_WORDS=({typed}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _holdpoint holdpoint \"${{COMP_WORDS[COMP_CWORD]}}\" \"${{COMP_WORDS[COMP_CWORD - 1]}}\"; echo ${{COMPREPLY[*]}}"
        );
        Ran::of(folder.program("bash").args(["-c", &script])).exits(0).stdout
    };
    assert_eq!(offered("holdpoint ke"), "keygen\n");
    assert_eq!(offered("holdpoint audit export --wi"), "--without-arguments\n");
}

#[test]
fn the_archive_has_a_manual_page_for_each_command_and_completions_for_each_shell() {
    let folder = Folder::new();
    // Packing the binary itself would take seconds.
    folder.write("holdpoint", format!("#!/bin/sh\nexec '{BINARY}' \"$@\"\n"));
    let script = "chmod +x holdpoint && \"$0\" ./holdpoint dist/name && tar -xzf dist/name.tar.gz";
    Ran::of(folder.program("bash").args(["-c", script]).arg(project(".github/archive"))).exits(0);

    assert_eq!(folder.read("name/man1/holdpoint.1").trim_end(), folder.run("man").exits(0).stdout.trim_end());
    assert!(folder.read("name/man1/holdpoint-audit-export.1").contains(r"\-\-without\-arguments"));
    assert!(folder.read("name/completions/_holdpoint").starts_with("#compdef holdpoint"));
    assert!(folder.read("name/completions/holdpoint.fish").contains("-l without-arguments"));
    let pages = fs::read_dir(folder.path("name/man1")).unwrap().map(|page| page.unwrap().file_name());
    assert!(pages.into_iter().all(|name| !name.to_string_lossy().contains("keep")));
}
