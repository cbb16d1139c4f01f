#!/bin/sh
# Builds an archive for each platform, and their checksums.
#
#   scripts/dist.sh FOLDER OS/ARCH...
#
# VERSION names the release. The default is what git describe says.
set -eu

die() {
	echo "dist: $*" >&2
	exit 1
}

[ $# -ge 2 ] || die "usage: $0 FOLDER OS/ARCH..."
mkdir -p "$1"
out=$(cd "$1" && pwd)
shift
cd "$(dirname "$0")/.."

version=${VERSION:-$(git describe --tags --always --dirty)} || die "this is no git clone: set VERSION, as in VERSION=v1.2.0"
case $version in
*[!A-Za-z0-9.+-]*) die "VERSION is '$version': use letters, digits, '.', '+' and '-', as in v1.2.0" ;;
esac

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

for platform; do
	os=${platform%/*} arch=${platform#*/}
	programs=./services/... format=tar.gz
	[ "$os" != windows ] || programs=./services/cli/cmd/belay format=zip
	name=belay_${version}_${os}_$arch
	echo "Building $name.$format"

	GOOS=$os GOARCH=$arch GOWORK=off go build -buildvcs=false -o "$stage/$name/bin/" \
		-ldflags "-s -w -X github.com/belay-run/belay/internal/version.stamp=$version" "$programs"
	for part in README.md CHANGELOG.md LICENSE* docs deploy examples; do
		[ ! -e "$part" ] || tar -cf - --exclude node_modules --exclude store.key "$part" | tar -xf - -C "$stage/$name"
	done
	go run ./internal/cmd/pack "$stage/$name" "$out/$name.$format" >>"$stage/sums"
	rm -rf "${stage:?}/$name"
done
cp "$stage/sums" "$out/belay_${version}_SHA256SUMS"
