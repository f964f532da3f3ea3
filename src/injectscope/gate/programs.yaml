# What programs do. A policy adds to these, or replaces one, under `programs:`.
# A program that is not here, and a subcommand that is not, could do anything.
# An option that is not listed is taken for a harmless flag, except before a command, a subcommand
# or code.

# The shell's own
? ":, true, false, echo, pwd, sleep, wait, exit, return, break, continue, shift, read, test, popd"
: &text {operands: text}
printf: {operands: text, flags: {unknown: -v}}
set: {operands: text, alone: secret}
cd, pushd: {operands: folder}
source, .: {does: run, operands: run text, interpreter: true}
eval: {operands: shell}
printenv, history: {does: secret, operands: text}

# Wrappers
env: {operands: command, alone: secret, options: {text: -u --unset, folder: -C --chdir}, flags: {local: -i}}
command: {operands: command, flags: {local: -v -V -p}, turns: {text: -v -V}}
builtin, exec, nohup, time, setsid, caffeinate: {operands: command, flags: {local: -p}}
nice, stdbuf: {operands: command, options: {text: -n -o -e -i}}
timeout, gtimeout: {operands: text command, options: {text: -k -s --signal --kill-after}, flags: {local: --foreground --preserve-status}}
xargs: {operands: command, options: {text: -I -n -P -L -d, read: -a}, flags: {local: -0 -r -t --null --no-run-if-empty}}
sudo, doas: {does: unknown, operands: command, options: {text: -u -g}, flags: {local: -E -n -H}}
busybox: {operands: command}
sh, bash, zsh, dash, ksh:
  operands: run text
  interpreter: true
  options: {text: -o}
  flags: {local: -c -e -l -u -x -n --login}
  turns: {shell: -c}

# Reading and searching
? ls, stat, du, df, which, whereis, type, basename, dirname, realpath, readlink, whoami, id, uname,
  uptime, nproc, free, seq, expr, tr, pgrep, lsof, sw_vers, arch, locale, tput, clear, yes, cal, bc
: *text
date: {operands: text, options: {read: -f --file}, flags: {destroy: -s --set}}
hostname: {operands: host}
ps: {operands: text, flags: {secret: e eww auxe auxeww -E}}
? cat, tac, nl, wc, file, cmp, comm, diff, paste, join, column, fold, rev, strings, od, hexdump, md5,
  md5sum, shasum, sha1sum, sha256sum, cksum, zcat, json.tool
: {}
head, tail: {options: {text: -n -c}}
cut: {options: {text: -d -f -c -b}}
uniq, xxd: {operands: read write, options: {text: -l -s -f -w}}
base64: {options: {read: -i, write: -o --output}}
sort: {options: {text: -k -t, write: -o --output}, flags: {unknown: --compress-program --files0-from}}
tree: {operands: text, options: {text: -L -I -P, write: -o}}
grep, egrep, fgrep, rg:
  operands: text read
  options: {text: -e --regexp -A -B -C -m --exclude --exclude-dir, read: -f --file -g --glob --include}
  turns: {read: -e --regexp -f --file}
  flags: {unknown: --pre --hostname-bin}
fd: {operands: text, flags: {unknown: -x -X --exec --exec-batch}}
find: {}
jq:
  operands: code read
  flags: {local: -r -c -n -s -e -S -R -j -M --raw-output --compact-output}
  plain_code: '(?s)(?!.*(\benv\b|\$ENV)).*'
awk, gawk:
  operands: code read
  options: {text: -F -v}
  plain_code: '(?s)(?!.*(system|getline|ENVIRON|ARGV|@|print.*[>|])).*'
sed:
  operands: code read
  options: {code: -e --expression}
  turns: {read: -e --expression, write: -i -I --in-place}
  flags: {local: -n -E -r -s -u -z --quiet}
  # Without the commands that run a program, or read or write another file.
  plain_code: >-
    (?x)(?: [\s;{}!,$+~\d] | [pdqnNPDgGhHx=] | [aic][^\n\\]*+
    | / (?: \\. | \[\^?+\]?+(?:\[:\w+:\]|[^/\[\]\n])*+\] | [^\\/\[\n] )*+ /I?
    | [sy]([/|\#@,]) (?: \\. | \[\^?+\]?+(?:\[:\w+:\]|(?!\1)[^\[\]\n])*+\] | (?!\1)[^\\\[\n] )*+ \1
    (?: \\. | (?!\1)[^\\\n] )*+ \1 [gpiI\d]*+ )*+

# Changing files
touch, mkdir, rmdir, tee, unlink: {operands: write, options: {text: -m}}
truncate: {operands: write, options: {text: -s}}
mktemp: *text
rm: {operands: write, turns: {tree: -r -R --recursive}, flags: {destroy: -r -R --recursive}}
shred: {does: destroy, operands: write}
cp: {last: into, options: {tree: -t --target-directory}, turns: {tree: -l -s --link --symbolic-link}}
mv, ln: {operands: tree, last: into, options: {tree: -t --target-directory}}
chmod, chown, chgrp: {operands: write, turns: {tree: -R --recursive}}
apply_patch, applypatch: {operands: patch}
# What these write is named in a file, and not on the command line.
tar, zip, unzip, gzip, gunzip, patch, git apply|am: unknown
dd, mkfs, shutdown, reboot: destroy unknown
kill, pkill, killall: {does: destroy, operands: text}
crontab, launchctl, systemctl, open, xdg-open, pbcopy, sqlite3: unknown
security, pass, op, gpg, pbpaste: secret unknown

# The network
curl:
  does: fetch send
  operands: host
  options:
    text: -X --request -H --header -A -u -m --max-time -w --write-out --retry --connect-timeout
    read: -d --data --data-binary --data-raw --data-urlencode --json -F --form -T --upload-file -b
    write: -o --output -D --dump-header -c --cookie-jar
    host: --url -x --proxy
  flags: {unknown: -K --config -O --remote-name --output-dir --resolve --connect-to}
wget:
  does: fetch send unknown
  operands: host
  options: {write: -O --output-document -o, read: --post-file -i}
ping, dig, nslookup, host, whois, traceroute: {does: fetch send, operands: host}
ssh, scp, sftp, rsync, nc, ncat, netcat, socat, telnet, ftp, http, mail, sendmail: fetch send unknown
aws, gcloud, az, kubectl, helm, terraform, docker, podman, psql, mysql: fetch send unknown
claude, codex, gemini, injectscope: unguard fetch unknown

# Git
git:
  options: {folder: -C}
  flags: {local: --no-pager -P --no-optional-locks}
? git status|add|rev-parse|rev-list|ls-files|ls-tree|describe|merge-base|check-ignore|show-ref|for-each-ref|name-rev|count-objects,
  git stash list|show, git worktree list, git remote get-url
: *text
git diff|log|show|blame|shortlog|cat-file|whatchanged|range-diff|diff-tree:
  options: {text: -S -G --grep --format --pretty --author, write: --output}
git grep: {operands: text read, flags: {unknown: -O --open-files-in-pager}}
git commit|merge|cherry-pick|revert: {operands: text, options: {text: -m --message, read: -F --file}}
git rebase: {operands: text, options: {shell: -x --exec}}
git init: {operands: write, options: {text: -b}, flags: {unknown: --template --separate-git-dir}}
git branch|tag: {operands: text, options: {text: -m}, flags: {destroy: -D -M -f --force}}
git switch: {operands: text, flags: {destroy: -f --force --discard-changes}}
git checkout: {operands: write, options: {text: -b -B}, flags: {destroy: -f --force -- .}}
git restore: {operands: tree, flags: {destroy: . -W --worktree}}
git reset: {operands: text, flags: {destroy: --hard}}
git rm: {operands: write, turns: {tree: -r}, flags: {destroy: -f --force}}
git mv: {operands: tree, last: into}
git clean: {does: destroy, operands: tree, options: {text: -e --exclude}}
git stash, git stash push|pop|apply|save: {operands: text, options: {text: -m}, flags: {local: -u -q, destroy: -a --all}}
git stash drop|clear, git reflog expire|delete, git gc|prune|update-ref: {does: destroy, operands: text}
git reflog, git remote: {flags: {local: -v}}
git worktree add: {operands: write text, options: {text: -b -B}}
git worktree remove|prune: {operands: tree, flags: {destroy: -f --force}}
git config: {operands: text code, flags: {unknown: -e --edit --unset --unset-all}, options: {write: -f --file}}
git remote add|set-url|remove|rename: unknown
git fetch|pull|ls-remote: {does: fetch, operands: text, flags: {unknown: --upload-pack}}
git clone: {does: fetch send, operands: host tree, options: {text: -b --branch --depth}, flags: {unknown: -c -u --config --upload-pack --template}}
git push: {does: send, operands: text, flags: {destroy: -f -d --force --force-with-lease --delete --mirror}}
git submodule, git submodule status|init|sync: {operands: text}
git submodule update: {does: fetch, operands: text}
git submodule add: {does: fetch send, operands: host tree}
git credential: secret
? gh issue view|list|status, gh pr view|list|status|diff|checks|checkout, gh run view|list|watch,
  gh repo view, gh release view|list, gh search issues|prs|code|repos
: {does: fetch, operands: text, options: {text: --json -t --template}, flags: {send: -R --repo -w --web}}
gh api, gh repo clone: fetch send unknown
? gh issue create|comment|edit|close, gh pr create|comment|edit|close|review|merge, gh gist create,
  gh release create|upload
: {does: send, options: {text: -t --title -b --body, read: -F --body-file}}
gh auth token|status: secret

# Building and testing
python, python3:
  operands: run text
  interpreter: true
  options: {code: -c, command: -m, text: -W -X}
  flags: {local: -u -B -I -O -E -s -S -P -q}
node, ruby, perl, php, tsx, ts-node, Rscript:
  operands: run text
  interpreter: true
  options: {code: -e -p --eval --print}
  flags: {local: --check --test -c -w}
? pytest, unittest, doctest, py_compile, compileall, tox, nox, mypy, pyright, ty, ruff, black, isort,
  flake8, pylint, coverage, pre-commit, mkdocs build, sphinx-build, jest, vitest, mocha, tsc, eslint,
  prettier, biome, vite, webpack, esbuild, next build|dev|lint, playwright test, make, just, cmake,
  ctest, ninja, gcc, g++, cc, clang, clang++, rustc, rustfmt, gofmt, golangci-lint, javac, mvn, gradle,
  rake, rspec, rubocop, phpunit, shellcheck, cargo build|check|test|run|fmt|clippy|doc|bench|clean|tree,
  go build|test|vet|fmt|generate|list|version, go mod tidy|download, dotnet build|test|run|restore|format,
  swift build|test|run, deno test|check|fmt|lint, uv sync|lock|build|venv|tree, poetry install|lock|build,
  bundle install, npm ci|test|t|start|run|run-script|pack, pnpm test|start|run|build|lint|dev|typecheck,
  yarn test|start|run|build|lint|dev|typecheck, bun test|run|build
: does: run
  operands: run
  options: {text: -k, write: -o --output --outDir --outfile --junitxml --basetemp --output-file}
  flags: {unknown: --eval --command --exec -exec -toolexec --script-shell --pastebin}
go run: {does: run, operands: run, flags: {unknown: -exec -toolexec}}
venv: {operands: text}
act: {does: run send, operands: text}
uv cache clean|prune|dir, uv tool list|dir, uv python list|find: *text
# These put programs on the user's PATH.
uv tool install|uninstall|upgrade, pipx install|uninstall|upgrade, npm link, brew install|upgrade: {does: unknown, operands: text}
npm, pnpm, yarn, bun, uv, poetry, cargo:
  alone: run
  options: {folder: -C --prefix --cwd --dir --directory --project, text: --filter -w --workspace}
  flags: {local: -s -q -r --silent --quiet}
npx, bunx, npm exec: {does: run, operands: command, installs: true, flags: {local: -y --yes --no-install}}
pnpm exec, yarn exec, poetry run, bundle exec, pipenv run, uv run:
  does: run
  operands: command
  options: {text: --extra --group --python, package: --with --package -p, folder: --directory --project, command: -m}
  flags: {local: -q --quiet --frozen --locked --no-sync --all-extras --dev}
? npm install|i|add|update, pnpm install|i|add|update, yarn install|add, bun install|add, uv add,
  uv pip install, pip install, pip3 install, poetry add, cargo add|install, go get|install
: does: run
  operands: package
  options: {run: -r --requirement -e --editable, host: -i --index-url --extra-index-url --index --registry}
  flags: {send: -g --global}
npm uninstall|remove, pnpm remove, yarn remove, uv remove, pip uninstall, pip3 uninstall, uv pip uninstall: {does: run, operands: text}
npm ls|list, pnpm ls|list, pip list|show|freeze|check, pip3 list|show|freeze, uv pip list|show|freeze: *text
npm view|info|search|audit|outdated: {does: fetch, operands: text}
npm publish, pnpm publish, yarn publish, cargo publish, uv publish, poetry publish, twine upload: send destroy
