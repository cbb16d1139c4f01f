#!/bin/sh
# Runs each fuzz target for a time, and goes on after one that fails.
#
#   scripts/fuzz.sh [TIME [PATTERN [FLAG...]]]
#
# TIME is 10s by default. PATTERN picks targets by folder or name, and the flags go
# to go test. Go writes a failing input under testdata/fuzz: commit it with the fix.
set -u
cd "$(dirname "$0")/.." || exit

time=${1:-10s} pattern=${2:-.}
shift $(($# < 2 ? $# : 2))

targets=$(grep -rEo --include='*_test.go' --exclude-dir='.?*' '^func Fuzz[A-Za-z0-9_]+' . | sed 's|/[^/]*:func |:|' | grep -E "$pattern" | sort)
if [ -z "$targets" ]; then
	echo "fuzz.sh: no target matches $pattern: give a part of a folder or a name, such as contracts or FuzzValue" >&2
	exit 2
fi

failed=
for target in $targets; do
	echo "== $target"
	# By default, shrinking one input may take a minute, in which nothing else is tried.
	go test "${target%:*}" -run '^$' -fuzz "^${target#*:}\$" -fuzztime "$time" -fuzzminimizetime 20x "$@" || failed="$failed $target"
done
if [ -n "$failed" ]; then
	echo "fuzz.sh: these failed:$failed" >&2
	exit 1
fi
