#!/bin/sh
# Makes the key with which the NATS servers encrypt their stores, as the file that
# serve.sh reads.
set -eu

die() {
	echo "make-key: $*" >&2
	exit 1
}

[ $# -eq 1 ] || die "usage: $0 FILE"
command -v openssl >/dev/null || die "openssl is missing: install it and run this again"
[ ! -e "$1" ] || die "$1 exists, and a store cannot be read without its key: keep it, or name another file"

key=$(openssl rand -hex 32)
umask 077
echo "$key" >"$1"
echo "$1 has a new key: keep a copy, away from the servers' disks"
