package mask

import (
	"encoding/json"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// What a name says of its value. Names are matched as in API_KEY, whatever their own style.
var (
	secretName = regexp.MustCompile(`(KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL)S?(_|\d|$)|` +
		`(^|_)(PASS|PWD|PAT|AUTH|AUTHORIZATION|BEARER|COOKIE|SIG|SIGNATURE|WEBHOOK)(_|$)`)
	settingName = regexp.MustCompile(`(^|_)(PATH|FILE|DIR|HOME|ROOT|SOCK|HOST|ENDPOINT|REGION|LOCATION|ZONE|` +
		`PROJECT|PROFILE|BUCKET|DEPLOYMENT|MODEL|NAME|USER|USERNAME|EMAIL|TYPE|MODE|METHOD|LEVEL|LOG|VERSION|TZ|` +
		`BRANCH|COMMIT|SHA|FLAGS|OPTS|OPTIONS|PROXY|ENV|VAR|HELPER|COMMAND)$`)
	// credentialName is that of a variable whose whole value is a secret, whatever it looks like.
	credentialName = regexp.MustCompile(`(?i)(API_?KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|_PASS)$`)
	camelCase      = regexp.MustCompile(`([a-z])([A-Z])`)
)

// What a value looks like.
var (
	// ordinary values turn up in other output, such as 8192, true, postgres or not-needed.
	// So do references to a value, such as $TOKEN or {env:TOKEN}.
	ordinary = regexp.MustCompile(`^(\d{1,11}|[A-Za-z][a-z_-]{0,14}|[A-Z_]{1,15}|\$[A-Z_]+|\$[{(].*|\{\w+:.*\})$`)
	// A placeholder is what people put where no secret is needed.
	placeholder = regexp.MustCompile(`^((?i:not.needed|unused|placeholder|example|change.?me|password|secret|` +
		`postgres|ollama|lm-studio)|\$[A-Z_]+|\$[{(].*|\{\w+:.*\})$`)
	// address is a host or a mailbox, or a list of them.
	address = regexp.MustCompile(`^([a-z0-9*@_-]*(\.[a-z0-9@_-]+)*\.[a-z]{2,8}(:\d+)?,?)+$`)
	// classChanges, as from a letter to a digit, are rare in words, and frequent in what is random.
	classChanges = regexp.MustCompile(`[a-z][A-Z]|[A-Za-z]\d|\d[A-Za-z]`)
	base64ish    = regexp.MustCompile(`^[A-Za-z0-9+/=]+$`)
)

// Where a text can have a secret within it.
var (
	urls      = regexp.MustCompile(`[a-zA-Z][\w+.-]*://[^\s"']+`)
	userinfo  = regexp.MustCompile(`(?:://([^\s/:@]*)(?::([^\s/]*))?|^([^\s/:@]+):([^\s/]+))@[\w\[]`)
	labels    = regexp.MustCompile(`--([\w-]+) +|([\w.-]+)(?:=|: +)`)
	labelled  = regexp.MustCompile(`^(?:"([^"]*)"|'([^']*)'|((?i:bearer |basic |token )?[^\s"',;&]+))`)
	schemes   = regexp.MustCompile(`^(?i:bearer|basic|token)( |%20)`)
	pemBorder = regexp.MustCompile(`-----[A-Z ]+-----`)
)

// Of returns the secrets that a variable is or has, each as NAME=value. If the
// configuration names the variable, a value that could be a key is taken for one.
func Of(name, value string, named bool) []string {
	found := secretsOf(name, value, named)
	value = strings.TrimSpace(value)
	if len(found) == 0 && credentialName.MatchString(name) && !placeholder.MatchString(value) && !exists(value) {
		found = []string{value}
	}
	return pairs(name, found)
}

// Within returns the secrets in a text such as a command, each as NAME=value: the
// passwords of URLs, and what follows a label such as --api-key.
func Within(name, text string) []string { return pairs(name, embedded(text)) }

func pairs(name string, values []string) (found []string) {
	for _, value := range values {
		if pair := name + "=" + value; len(value) >= Shortest && !slices.Contains(found, pair) {
			found = append(found, pair)
		}
	}
	return found
}

func secretsOf(name, value string, named bool) []string {
	var object map[string]any
	value = strings.TrimSpace(value)
	if json.Unmarshal([]byte(value), &object) == nil {
		return members(name, object)
	}
	return append(whole(name, value, named), embedded(value)...)
}

func members(name string, node any) (found []string) {
	switch node := node.(type) {
	case string:
		return secretsOf(name, node, false)
	case []any:
		for _, element := range node {
			found = append(found, members(name, element)...)
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(node)) {
			found = append(found, members(key, node[key])...)
		}
	}
	return found
}

// whole returns value if it is a secret. A private key goes by lines, as programs indent those.
func whole(name, value string, named bool) []string {
	name = strings.ToUpper(strings.NewReplacer("-", "_", ".", "_").Replace(camelCase.ReplaceAllString(name, "${1}_$2")))
	says := secretName.MatchString(name)
	value = schemes.ReplaceAllString(value, "")
	switch {
	case strings.Contains(value, "PRIVATE KEY-----"):
		return strings.Fields(strings.ReplaceAll(pemBorder.ReplaceAllString(value, " "), `\n`, " "))
	case says && len(value) >= fragment && isRandom(value) && !strings.ContainsAny(value, "/ \t\n"):
		return []string{value} // Even if its name ends like a setting's, as in GITHUB_TOKEN_USER.
	case settingName.MatchString(name), ordinary.MatchString(value), isPath(value):
		return nil
	case urls.FindString(value) == value:
		// A webhook's address has its key in the path.
		return slices.DeleteFunc(strings.Split(value, "/"), func(part string) bool {
			return !says || len(part) < fragment || !isRandom(part)
		})
	case says:
		return strings.FieldsFunc(value, func(r rune) bool { return r == '\n' || r == '\r' })
	case !named, strings.HasSuffix(name, "_ID"), strings.ContainsAny(value, " \t\n"), address.MatchString(value):
		return nil
	case len(value) >= fragment, isRandom(value):
		return []string{value}
	}
	return nil
}

func isRandom(value string) bool { return len(classChanges.FindAllString(value, 3)) == 3 }

// isPath is careful because a key in base64 can begin with a slash too.
func isPath(value string) bool {
	first, rest, found := strings.Cut(value, "/")
	if !found || first != "" {
		return found && slices.Contains([]string{".", "..", "~"}, first)
	}
	top, _, _ := strings.Cut(rest, "/")
	return exists("/"+top) || !base64ish.MatchString(value) || !isRandom(value)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil && filepath.IsAbs(path)
}

func embedded(text string) (found []string) {
	for _, m := range userinfo.FindAllStringSubmatch(text, -1) {
		switch user, password := m[1]+m[3], m[2]+m[4]; {
		case strings.HasPrefix(password, "$"): // A shell fills it in.
		case len(password) >= Shortest && !ordinary.MatchString(password):
			found = append(found, password, unescaped(password))
		case password != "" && len(user+password) < fragment-1: // Elsewhere, it is just a word.
			found = append(found, user+":"+password+"@")
		case password != "":
			found = append(found, ":"+password+"@")
		}
		if user := m[1]; len(user) >= fragment && isRandom(user) {
			found = append(found, user)
		}
	}
	for _, at := range labels.FindAllStringIndex(text, -1) {
		if m := labelled.FindStringSubmatch(text[at[1]:]); m != nil && !strings.HasPrefix(m[3], "-") {
			for _, value := range whole(strings.TrimRight(text[at[0]:at[1]], "=: "), m[1]+m[2]+m[3], false) {
				found = append(found, value, unescaped(value))
			}
		}
	}
	return found
}

func unescaped(text string) string {
	if plain, err := url.PathUnescape(text); err == nil {
		return plain
	}
	return text
}
