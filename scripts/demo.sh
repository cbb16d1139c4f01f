#!/bin/sh
# Runs real shell commands through Belay: an approval, a restart and a Stop.
# It keeps to a temporary folder and a free port, and checks what it claims.
set -eu

BELAY=${BELAY:-$(cd "$(dirname "$0")/.." && pwd)/bin/belay}
[ -x "$BELAY" ] || { echo "demo: $BELAY is missing: run make demo" >&2; exit 1; }

tmp=$(mktemp -d)
up=
cleanup() {
	[ -z "$up" ] || { kill "$up" 2>/dev/null && wait "$up"; } || true
	rm -rf "$tmp"
}
trap cleanup EXIT
trap 'exit 130' INT TERM HUP

unset NATS_URL NATS_CREDS BELAY_PROJECT
export XDG_CONFIG_HOME="$tmp/config" XDG_STATE_HOME="$tmp/state" BELAY_DATA="$tmp/data"

say() { printf '\n== %s\n' "$*"; }
die() { printf 'demo: %s\n' "$*" >&2; exit 1; }

# belay shows a command, and runs it.
belay() {
	printf '$ belay'
	for word; do
		case $word in *' '*) printf " '%s'" "$word" ;; *) printf ' %s' "$word" ;; esac
	done
	echo
	"$BELAY" "$@"
}

# await RUN TYPE TEXT waits for an event of a run, and checks that it has TEXT.
await() {
	event=$("$BELAY" watch demo --json --run "$1" --until "$2,run.ended" | tail -n 1)
	case $event in *"\"type\":\"$2\""*"$3"*) ;; *) die "expected $2 $3 in run $1, but got: $event" ;; esac
}

# The long commands write to a named pipe. A line in it shows that one runs, and
# the pipe ends only when the last of its processes is dead.
started() {
	await "$1" request.settled allowed
	exec 3<"$tmp/pulse"
	read -r _ <&3 || die "the command did not start"
}
dead() {
	cat <&3 >/dev/null
	echo "No process of that command is left."
}

say "Start Belay: NATS and the four services, in one process"
mkfifo "$tmp/ready" "$tmp/pulse"
"$BELAY" up --port 0 --http-port 0 >"$tmp/ready" 2>"$tmp/log" &
up=$!
read -r ready <"$tmp/ready" || die "Belay did not start: $(cat "$tmp/log")"
echo "$ready"

say "A ten-minute command waits for approval"
belay send demo --agent shell --dir "$tmp" 'echo working; (echo; sleep 600) >pulse'
await r1 request.pending 'sleep 600'
belay approve demo
started r1

say "A follow-up restarts the run"
belay send demo --mode restart 'echo a change of plan'
await r1 run.ended '"restarted"'
dead
await r2 request.pending 'a change of plan'
belay approve demo
await r2 tool.ended 'a change of plan'
await r2 run.ended '"completed"'

say "A Stop ends even a command that ignores SIGTERM and has a child in the background"
belay send demo 'echo working; (trap "" TERM; sleep 600 & echo; sleep 600) >pulse'
await r3 request.pending 'sleep 600'
belay approve demo
started r3
belay stop demo
await r3 run.ended '"stopped"'
dead

say "The timeline"
belay show demo

kill "$up"
wait "$up" || die "Belay did not shut down cleanly: $(cat "$tmp/log")"
up=
say 'Done. Next, in a project of yours: belay run "fix the tests" --agent codex'
echo "To see it all in a browser, run this and open the sign-in link that it prints:"
echo "  $BELAY up"
