# A coding agent's own tools: pushes, deletes and payments wait for a person, and everything else runs.
rules:
  - name: everything-else
    match: { upstream: &agents [claude-code, codex, cursor, gemini] }
    then: allow

  - name: pushes
    match:
      upstream: *agents
      command:
        - git {push,send-pack,http-push,subtree push,svn dcommit} *
        - gh {pr merge,release create,release upload,repo sync,workflow run} *
        - gh repo create * --push *
        - "{npm,pnpm,yarn,cargo,poetry,uv} publish *"
        - "{twine upload,gem push,docker push,podman push,docker image push,helm push} *"
    then: hold
    reason: It publishes work.

  - name: deletes
    match:
      upstream: *agents
      command: "{rm,rmdir,unlink,shred,rimraf} *"
    then: hold
    reason: It deletes files.

  - name: delete-tools
    match: { upstream: *agents, tool: Delete }
    then: hold
    reason: It deletes files.

  - name: discards
    match:
      upstream: *agents
      command:
        - git {clean,filter-branch,filter-repo} *
        - git reset * --hard *
        - git checkout * {--,.} *
        - git {checkout,switch} {-f,--force,--discard-changes} *
        - git restore * . *
        - git branch * {-D,-df,-fd} *
        - git branch {-d,--delete} * {-f,--force} *
        - git {stash drop,stash clear,reflog expire,reflog delete,update-ref -d} *
        - git worktree remove * {-f,--force} *
    then: hold
    reason: It throws away work that git may not be able to bring back.

  - name: infrastructure
    match:
      upstream: *agents
      command:
        - "{kubectl,oc} {apply,create,replace,patch,edit,set,scale,delete,drain} *"
        - "{kubectl,oc} rollout {restart,undo} *"
        - helm {install,upgrade,rollback,uninstall,delete} *
        - "{terraform,tofu} {apply,destroy} *"
        - gh {repo,release,issue,gist,secret,variable,run,label} delete *
        - gh api * {-X,--method} {DELETE,delete,PUT,put} *
        - gh api * {-X,--method=}{DELETE,delete,PUT,put} *
        - "{mkfs*,wipefs} *"
    then: hold
    reason: It changes or deletes something outside this folder.

  - name: payments
    match:
      upstream: *agents
      command:
        - stripe {post,delete} *
        - stripe {charges,payment_intents,refunds,payouts,transfers,topups} {create,capture,confirm} *
        - stripe {invoices pay,subscriptions create,subscriptions cancel} *
    then: hold
    reason: It moves money.

  - name: own-files
    match:
      upstream: *agents
      file:
        - $holdpoint
        - "**/.claude/{settings.json,settings.local.json}"
        - "**/.codex/{hooks.json,config.toml}"
        - "**/.cursor/hooks.json"
        - "**/.gemini/settings.json"
    then: hold
    reason: It names one of Holdpoint's own files, or the settings that install its hook.

  - name: own-commands
    match:
      upstream: *agents
      command: holdpoint {approve,resolve,revoke,init,stop,admin-token} *
    then: hold
    reason: Holdpoint is the user's to operate.
