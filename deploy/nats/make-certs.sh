#!/bin/sh
# Makes a private CA, and one certificate for all the NATS servers. Run again on the
# same folder, it keeps the CA and renews the certificate.
#
#   FOLDER/ca.crt            for every server and client
#   FOLDER/tls.crt, tls.key  for the servers
#   FOLDER/ca.key            for this script alone
set -eu

die() {
	echo "make-certs: $*" >&2
	exit 1
}

[ $# -ge 2 ] || die "usage: $0 FOLDER HOST...  (every name by which a server is reached)"
command -v openssl >/dev/null || die "openssl is missing: install it and run this again"
folder=$1
shift

names=
for host; do
	case $host in
	'' | *[!A-Za-z0-9.*-]*) die "'$host' is no host name: give one such as nats-1.example.com, with no port" ;;
	*[!0-9.]*) names=$names${names:+,}DNS:$host ;;
	*) die "'$host' is an address: give a host name, as the servers know each other by those" ;;
	esac
done

mkdir -p -- "$folder"
cd -- "$folder"
[ -f ca.key ] || [ ! -f ca.crt ] || die "$folder has ca.crt but not ca.key: put it back, or use an empty folder for a new CA"
umask 077

# openssl reports its progress and its errors alike.
quietly() { said=$("$@" 2>&1) || die "$said"; }

# certify NAME SUBJECT OPTION...
certify() {
	name=$1 subject=$2
	shift 2
	quietly openssl req -config /dev/null -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
		-subj "/CN=$subject" -keyout "$name.key.new" -out "$name.crt.new" "$@"
	chmod 644 "$name.crt.new"
	mv "$name.key.new" "$name.key"
	mv "$name.crt.new" "$name.crt"
}

[ -f ca.crt ] || certify ca "Belay CA" -days 3650 \
	-addext basicConstraints=critical,CA:TRUE,pathlen:0 -addext keyUsage=critical,keyCertSign

# On a route, a server is a client too.
certify tls "Belay NATS" -days 825 -CA ca.crt -CAkey ca.key \
	-addext basicConstraints=critical,CA:FALSE -addext keyUsage=critical,digitalSignature \
	-addext extendedKeyUsage=serverAuth,clientAuth -addext "subjectAltName=$names"

echo "$folder/tls.crt is for $*, $(openssl x509 -in tls.crt -noout -enddate | sed 's/notAfter=/until /')"
