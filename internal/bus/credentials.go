package bus

import (
	"errors"
	"fmt"
	"os"

	"github.com/nats-io/nats.go"
)

// InboxPrefix starts the inboxes of a service, so that permissions can keep each
// from reading another's answers.
func InboxPrefix(service string) string { return "_INBOX." + service }

// SecretVariables name the files that let their reader act as this process.
var SecretVariables = []string{"NATS_CREDS", "NATS_NKEY", "NATS_KEY"}

// Credentials reads the variables that the nats CLI does.
//
//   - `NATS_CREDS` or `NATS_NKEY` is the path of a credentials file, or of a user's seed.
//   - `NATS_CA` is the path of the servers' certificate authority. The default is the system's.
//   - `NATS_CERT` and `NATS_KEY` are the paths of a client certificate and its key.
func Credentials() ([]nats.Option, error) {
	for _, name := range append([]string{"NATS_CA", "NATS_CERT"}, SecretVariables...) {
		if file := os.Getenv(name); file != "" {
			if _, err := os.ReadFile(file); err != nil {
				// The path is left out, as the variable may hold the secret itself.
				return nil, fmt.Errorf("%s must name a file that this user can read: %w", name, errors.Unwrap(err))
			}
		}
	}
	var options []nats.Option
	switch creds, nkey := os.Getenv("NATS_CREDS"), os.Getenv("NATS_NKEY"); {
	case creds != "" && nkey != "":
		return nil, errors.New("both NATS_CREDS and NATS_NKEY are set: unset one")
	case creds != "":
		options = append(options, nats.UserCredentials(creds))
	case nkey != "":
		option, err := nats.NkeyOptionFromSeed(nkey)
		if err != nil {
			return nil, fmt.Errorf("NATS_NKEY must name a file with a user's seed: %w", err)
		}
		options = append(options, option)
	}
	secure, err := TLS()
	return append(options, secure...), err
}

// TLS is the part of Credentials that names no user.
func TLS() (options []nats.Option, err error) {
	switch cert, key := os.Getenv("NATS_CERT"), os.Getenv("NATS_KEY"); {
	case (cert == "") != (key == ""):
		return nil, errors.New("only one of NATS_CERT and NATS_KEY is set: a client certificate needs both")
	case cert != "":
		options = append(options, nats.ClientCert(cert, key))
	}
	if ca := os.Getenv("NATS_CA"); ca != "" {
		options = append(options, nats.RootCAs(ca))
	}
	return options, nil
}
