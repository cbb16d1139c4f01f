#!/bin/sh
# Runs go test with the arguments given, and says what was skipped, which go test
# does not. With CI=true, a skipped test is a failure.
set -u

log=$(mktemp)
trap 'rm -f "$log"' EXIT

go run gotest.tools/gotestsum@v1.13.0 --format pkgname --jsonfile "$log" -- -count=1 -vet=off -timeout 18m "$@" || exit

if [ "${CI:-}" = true ] && grep '"Action":"skip"' "$log" | grep -q '"Test":'; then
	echo "test.sh: tests were skipped, and CI skips nothing" >&2
	exit 1
fi
