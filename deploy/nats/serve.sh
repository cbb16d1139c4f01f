#!/bin/sh
# Runs nats-server with these arguments, and restarts it after a write has failed, as
# soon as one works again. Until a restart, a stream keeps its first write error, and a
# clustered server that ran out of room keeps JetStream off.
#
# It also gives the server the key in store.key, in the working folder.
#
# The server tells of some such errors only in its log, so leave that on stderr, with its times.
set -u
: "${STORE_DIR:?set it to the folder for the store}"

# nats-server damages a plain store that it is given a key for. So an encrypted one has a
# folder of its own, and a server keeps to its plain store until that folder is made.
if [ -d "$STORE_DIR/jetstream" ] && [ ! -d "$STORE_DIR/encrypted" ]; then
	echo "serve.sh: this store is not encrypted: make the folder $STORE_DIR/encrypted and restart, on one server at a time" >&2
	export STORE_KEY='""'
elif [ -s store.key ]; then
	key=$(tr -d '[:space:]' <store.key) || exit
	export STORE_DIR="$STORE_DIR/encrypted" STORE_KEY="\"${key:?store.key has no key}\""
else
	echo "serve.sh: there is no key in $PWD/store.key, which nats.conf needs: make one with make-key.sh" >&2
fi

server='' ending=''
pass() {
	interrupted=yes
	[ -z "$server" ] || kill "-$1" "$server" 2>/dev/null
}
trap 'ending=yes; pass TERM' TERM INT
trap 'ending=yes; pass USR2' USR2
trap 'pass HUP' HUP

# relay copies the log until it tells of a failed write. It fails if the log ends first.
relay() {
	while interrupted=''; IFS= read -r line <&3 || [ -n "$interrupted" ]; do
		[ -z "$line" ] || printf '%s\n' "$line" >&2
		# The patterns hold from the start of the text, as other lines quote what clients say.
		case ${line#\[*\] * * \[???\] } in
		Filestore*'Critical write error'* | RAFT*'Critical write error'* | JetStream*'critical write error'* | 'JetStream out of '* | \
			Filestore*'no space left on device' | Error*'no space left on device' | '  Error'*'no space left on device')
			return 0
			;;
		esac
	done
	return 1
}

# 16 MiB hold two of the server's blocks.
has_room() {
	dd if=/dev/urandom of="$STORE_DIR/trial" bs=1048576 count=16 conv=fsync 2>/dev/null
	wrote=$?
	rm -f "$STORE_DIR/trial"
	return $wrote
}

while :; do
	log=$STORE_DIR/log.pipe
	mkdir -p "$STORE_DIR" && rm -f "$log" && mkfifo "$log" || exit
	nats-server "$@" 2>"$log" &
	server=$!
	until command exec 3<"$log"; do :; done
	rm -f "$log"
	[ -z "$ending" ] || pass TERM

	failed=''
	if relay; then
		failed=yes
		cat <&3 >&2 &
		echo 'serve.sh: a write has failed: the server restarts when its disk has room' >&2
		while sleep 1; [ -z "$ending" ] && ! has_room; do :; done
		[ -n "$ending" ] || pass TERM
	fi
	while interrupted=''; wait "$server"; status=$?; [ -n "$interrupted" ] && kill -0 "$server" 2>/dev/null; do :; done
	server=''
	wait
	[ -n "$failed" ] && [ -z "$ending" ] || exit "$status"
done
