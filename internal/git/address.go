package git

import "regexp"

var (
	// webSecrets has the user and password of a web address, and its query.
	webSecrets = regexp.MustCompile(`(?i)^(https?://)(?:[^/]*@)?([^?#]*).*`)
	password   = regexp.MustCompile(`^(\w+://[^/@:]*):[^/]*@`)
)

// WithoutSecrets takes all that may be a token out of a repository's address. The user
// of an ssh address stays: it is no secret, and a login needs it.
func WithoutSecrets(address string) string {
	return password.ReplaceAllString(webSecrets.ReplaceAllString(address, "$1$2"), "$1@")
}
