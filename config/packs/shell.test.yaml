# For a configuration with `include: [shell]` and an approver.
tests:
  - { call: claude-code Bash, args: { command: cargo test && git commit -am wip }, expect: proceed }
  - { call: claude-code Edit, args: { file_path: src/main.rs }, expect: proceed }
  - { call: claude-code Bash, args: { command: echo "git push" }, expect: proceed }
  - { call: claude-code Bash, args: { command: git push origin main }, expect: escalate, rule: shell/pushes }
  - { call: codex Bash, args: { command: "bash -lc 'git -C app push'" }, expect: escalate, rule: shell/pushes }
  - { call: cursor Shell, args: { command: gh pr -R acme/app merge 7 }, expect: escalate, rule: shell/pushes }
  - { call: gemini run_shell_command, args: { command: npm publish }, expect: escalate, rule: shell/pushes }
  - { call: claude-code Bash, args: { command: rm -rf build }, expect: escalate, rule: shell/deletes }
  - { call: claude-code Bash, args: { command: find . -name '*.o' -delete }, expect: escalate, rule: shell/deletes }
  - { call: cursor Delete, args: { file_path: notes.md }, expect: escalate, rule: shell/delete-tools }
  - call: codex apply_patch
    args: { command: "*** Begin Patch\n*** Delete File: notes.md\n*** End Patch" }
    expect: escalate
    rule: shell/delete-tools
  - call: codex apply_patch
    args: { command: "*** Begin Patch\n*** Add File: notes.md\n+rm -rf (x\n*** End Patch" }
    expect: proceed
  - { call: claude-code Bash, args: { command: git reset HEAD~1 --hard }, expect: escalate, rule: shell/discards }
  - { call: claude-code Bash, args: { command: git checkout -- src }, expect: escalate, rule: shell/discards }
  - { call: claude-code Bash, args: { command: git checkout -b topic }, expect: proceed }
  - { call: claude-code Bash, args: { command: kubectl -n web get pods }, expect: proceed }
  - { call: claude-code Bash, args: { command: kubectl -n web delete pod a }, expect: escalate, rule: shell/infrastructure }
  - { call: claude-code Bash, args: { command: gh api -X DELETE repos/a/b }, expect: escalate, rule: shell/infrastructure }
  - { call: claude-code Bash, args: { command: stripe refunds list }, expect: proceed }
  - { call: claude-code Bash, args: { command: stripe refunds create --charge ch_1 }, expect: escalate, rule: shell/payments }
  - { call: claude-code Write, args: { file_path: ~/.claude/settings.json }, expect: escalate, rule: shell/own-files }
  - { call: claude-code Bash, args: { command: holdpoint cases }, expect: proceed }
  - { call: claude-code Bash, args: { command: holdpoint init --undo }, expect: escalate, rule: shell/own-commands }
  - { call: claude-code Bash, args: { command: holdpoint admin-token }, expect: escalate, rule: shell/own-commands }
