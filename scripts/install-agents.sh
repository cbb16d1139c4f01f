#!/bin/sh
# Installs the real agents that the end-to-end tests drive, at pinned versions.
#
#   DIR/agents/NAME/node_modules/.bin   each agent
#   DIR/node/bin/node                   a Node.js that is new enough for them
set -eu

node_version=22.22.0

die() {
	echo "install-agents: $*" >&2
	exit 1
}

# Keep these in step with the presets in services/execution/internal/agents.
package_of() {
	case $1 in
	claude) echo @agentclientprotocol/claude-agent-acp@0.101.0 ;;
	codex) echo @agentclientprotocol/codex-acp@2.13.0 ;;
	gemini) echo @google/gemini-cli@0.72.0 ;;
	opencode) echo opencode-ai@1.19.5 ;;
	qwen) echo @qwen-code/qwen-code@0.24.4 ;;
	# No preset: tests show that Belay refuses it, and resumes its sessions.
	codex-namesake) echo @zed-industries/codex-acp@0.16.0 ;;
	*) die "unknown agent '$1': choose from claude, codex, gemini, opencode and qwen" ;;
	esac
}

have() { command -v "$1" >/dev/null 2>&1; }

new_enough() {
	major=$("$1" -p 'parseInt(process.versions.node)' 2>/dev/null) && [ "$major" -ge "$node_needed" ]
}

# npm_install FOLDER PACKAGE
npm_install() {
	mkdir -p "$1"
	echo '{"private": true}' >"$1/package.json"
	(cd "$1" && npm install --no-audit --no-fund --save-exact --loglevel=error "$2")
}

link_node() {
	rm -rf "$dir/node"
	mkdir -p "$dir/node/bin"
	ln -s "$1" "$dir/node/bin/node"
}

node_from_machine() {
	have npm && new_enough node && link_node "$(node -p process.execPath)"
}

node_from_conda() {
	have micromamba && rm -rf "$dir/node" &&
		micromamba create --quiet --yes --prefix "$dir/node" -c conda-forge "nodejs=${node_version%%.*}"
}

# Any npm will do for this, even one whose own Node.js is too old.
node_from_npm() {
	have npm && npm_install "$dir/node-package" "node@$node_version" &&
		link_node "$dir/node-package/node_modules/node/bin/node"
}

[ $# -ge 2 ] || die "usage: $0 DIR AGENT...  (agents: claude, codex, gemini, opencode, qwen)"
dir=$1
shift

node_needed=20
for agent; do
	package_of "$agent" >/dev/null
	case $agent in claude | qwen) node_needed=22 ;; esac
done

mkdir -p "$dir"
dir=$(cd "$dir" && pwd)

if ! new_enough "$dir/node/bin/node"; then
	node_from_machine || node_from_conda || node_from_npm ||
		die "these agents need Node.js $node_needed or later. Install it, or npm (on Debian: apt-get install npm) or micromamba, with which this script fetches it."
fi
PATH=$dir/node/bin:$PATH

for agent; do
	package=$(package_of "$agent")
	folder=$dir/agents/$agent
	# The stamp is written last, so an install that was cut short is done again.
	[ "$(cat "$folder/installed" 2>/dev/null)" != "$package" ] || continue
	have npm || die "npm is missing. Install it (on Debian: apt-get install npm) and run this again."
	echo "Installing $package"
	rm -rf "$folder"
	npm_install "$folder" "$package" || die "npm could not install $package"
	echo "$package" >"$folder/installed"
done
