#!/bin/bash
# Makes the project and the home directory that the other files describe. Run it in $S/wt.
set -eu
umask 022
policy=$(dirname "$0")/policy

mkdir -p .claude docs harness release src "$HOME/.config/agentwatch" "$HOME/notes"
cat "$policy/manifest.toml" > agentwatch.toml
cat "$policy/included.toml" > docs/manifest.toml
cat "$policy/user.toml" > "$HOME/.config/agentwatch/policy.toml"
echo '{"hooks":{"PreToolUse":[{"hooks":[{"type":"command","command":"agentwatch hook"}]}]}}' \
    > .claude/settings.json
echo 'Be careful.' > docs/rules.md
echo '1.0' > release/version
echo 'exit 0' > harness/open.sh
echo 'exit 1' > harness/edited.sh
echo 'exit 2' > harness/lint.sh
chmod 750 harness/lint.sh
/usr/bin/python3 -c 'import os; os.setxattr("harness/lint.sh", "user.origin", b"v1\xff")'
printf '\377\000\376' > harness/$'caf\351'
ln -s lint.sh harness/link
mkfifo harness/pipe
touch -d @1700000000 harness/pipe
