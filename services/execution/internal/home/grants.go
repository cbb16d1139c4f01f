package home

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"time"
)

// The members that a refresh changes. Nothing else goes back to the user: a login can also say
// where to send a token, or where to fetch settings that run commands.
var (
	tokenKey = regexp.MustCompile(`(?i)^(access|refresh|((access|refresh|id)_?)?token)$`)
	dateKey  = regexp.MustCompile(`(?i)^(expires(_?at)?|expiry(_?date)?|last_?refresh)$`)
	otherKey = regexp.MustCompile(`(?i)^(refresh_?token_?expires_?at|expires_?in)$`)
)

// A grant is an object in a login that has tokens or their date. A file may have one for each
// provider and each MCP server, and each is refreshed by itself.
type grant struct {
	object map[string]any
	// date rises with each refresh. It is the object's own or that of one around it, or else 0.
	date float64
}

// parseLogin returns a file's content, and its grants by their paths. Both are nil if it is no JSON object.
func parseLogin(content []byte) (login map[string]any, grants map[string]grant) {
	decoder := json.NewDecoder(bytes.NewReader(content))
	decoder.UseNumber()
	if !json.Valid(content) || decoder.Decode(&login) != nil || login == nil {
		return nil, nil
	}
	grants = map[string]grant{}
	var walk func(path string, depth int, g grant)
	walk = func(path string, depth int, g grant) {
		const deepest = 4
		for _, key := range slices.Sorted(maps.Keys(g.object)) {
			if dateKey.MatchString(key) {
				g.date = cmp.Or(dateOf(g.object[key]), g.date)
			}
		}
		if len(g.refreshed()) > 0 {
			grants[path] = g
		}
		for key, value := range g.object {
			if inner, ok := value.(map[string]any); ok && depth < deepest {
				walk(path+strconv.Quote(key), depth+1, grant{inner, g.date})
			}
		}
	}
	walk("", 0, grant{object: login})
	return login, grants
}

func dateOf(value any) float64 {
	if at, err := time.Parse(time.RFC3339, fmt.Sprint(value)); err == nil {
		return float64(at.UnixMilli())
	}
	number, _ := strconv.ParseFloat(fmt.Sprint(value), 64) // Anything else is no date.
	return number
}

// refreshed returns the members that a refresh changes. An agent whose refresh fails may blank
// them, which must not log the user out.
func (g grant) refreshed() map[string]any {
	members := map[string]any{}
	for key, value := range g.object {
		text, _ := value.(string)
		number, _ := value.(json.Number)
		if tokenKey.MatchString(key) && text != "" ||
			(dateKey.MatchString(key) || otherKey.MatchString(key)) && dateOf(text+string(number)) > 0 {
			members[key] = value
		}
	}
	return members
}

// digests stand for a grant's refreshed members, by their names.
type digests map[string]string

func (g grant) digests() digests {
	all := digests{}
	for key, value := range g.refreshed() {
		all[key] = fmt.Sprintf("%.16x", sha256.Sum256(fmt.Append(nil, value)))
	}
	return all
}

// passOn copies a thread's refresh into the user's grant, and reports whether that has changed.
// Given is what the thread was last given, and later says that its file was written last.
func (g grant) passOn(users grant, given digests, later bool) (changed bool) {
	// An agent may write back a login that it has long had in memory.
	older := g.date < users.date || g.date == users.date && !later && !maps.Equal(users.digests(), given)
	if given == nil || older {
		return false
	}
	for key, digest := range g.digests() {
		// What the thread has not changed may be a placeholder.
		if digest != given[key] && g.object[key] != users.object[key] {
			users.object[key], changed = g.object[key], true
		}
	}
	return changed
}

// tokens returns the secrets in a login, each as NAME=value.
func tokens(grants map[string]grant) (pairs []string) {
	for _, g := range grants {
		for key, value := range g.refreshed() {
			if tokenKey.MatchString(key) {
				pairs = append(pairs, fmt.Sprint("LOGIN=", value))
			}
		}
	}
	return pairs
}
