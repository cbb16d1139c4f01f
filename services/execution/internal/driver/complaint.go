package driver

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
)

// A complaint is what an agent has said of an error, with the JSON taken apart that
// agents wrap around their provider's.
type complaint struct {
	text string
	// kinds are the names for programs that came with it, such as "model_not_found".
	kinds []string
	// status is the model's HTTP status, or 0.
	status  int
	resetAt time.Time
}

const (
	// mostRead bounds the text that is searched, and mostDepth the JSON within JSON.
	mostRead  = 16 << 10
	mostDepth = 8
	mostKinds = 32
)

var statusPattern = regexp.MustCompile(`(?i)(?:^|\bstatus(?: code)?:? |\bAPI Error: |\bHTTP |\()([45]\d\d)\b`)

// complaintIn returns false unless err is an agent's answer.
func complaintIn(err error) (c complaint, ok bool) {
	refused, ok := errors.AsType[*acp.RequestError](err)
	if !ok {
		return c, false
	}
	const authRequired, internal = -32000, "Internal error"
	switch code := int(refused.Code); {
	case code == authRequired:
		c.kinds = []string{kindLogin}
	case code >= 400 && code < 600 && code != 500: // Gemini's code is the status, but 500 for any other error too.
		c.status = code
	}
	var data any
	_ = json.Unmarshal(refused.Data, &data) // Most errors have none.
	message, detail := c.read(refused.Message, 0), c.take(data, 0)
	if rest, generic := strings.CutPrefix(message, internal); generic && (rest == "" || rest[0] == ':') {
		message = strings.TrimLeft(rest, ": ")
	}
	switch {
	case message != "" && detail != "":
		c.text = message + ": " + detail
	case message == "" && detail == "":
		c.text = strings.TrimSpace(internal + " " + strings.Join(leaves(data), " "))
	default:
		c.text = message + detail
	}
	return c.finished(), true
}

// complain reads the text of an error.
func complain(text string) (c complaint) {
	c.text = c.read(text, 0)
	c.kinds = append(c.kinds, c.text) // Gemini's reason for a retry may be a bare name.
	return c.finished()
}

func (c complaint) finished() complaint {
	c.text = strings.Join(strings.Fields(strings.ToValidUTF8(c.text, "\uFFFD")), " ")
	if match := statusPattern.FindStringSubmatch(c.text); c.status == 0 && match != nil {
		c.status, _ = strconv.Atoi(match[1]) // They are three digits.
	}
	return c
}

// read returns text with the message of a JSON object in place of that object.
func (c *complaint) read(text string, depth int) string {
	text = text[:min(len(text), mostRead)]
	start := strings.IndexByte(text, '{')
	if start < 0 {
		return text
	}
	var object map[string]any
	decoder := json.NewDecoder(strings.NewReader(text[start:]))
	if decoder.Decode(&object) != nil {
		return text
	}
	message := cmp.Or(c.take(object, depth+1), strings.Join(leaves(object), " "))
	before, after := text[:start], text[start+int(decoder.InputOffset()):]
	return strings.TrimSuffix(before, "[") + message + strings.TrimPrefix(strings.TrimLeft(after, "\n"), "]") // Google sends a list of one.
}

// take notes the kinds and the status in a JSON value, and returns its message.
func (c *complaint) take(value any, depth int) (message string) {
	if depth > mostDepth {
		return ""
	}
	switch value := value.(type) {
	case string:
		return c.read(value, depth)
	case []any:
		for _, member := range value {
			message = cmp.Or(message, c.take(member, depth+1))
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			message = cmp.Or(message, c.member(key, value[key], depth))
		}
	}
	return message
}

var (
	messageKeys = []string{"message", "details", "detail", "error"}
	statusKeys  = []string{"code", "status", "statusCode", "http_status_code"}
)

func (c *complaint) member(key string, value any, depth int) (message string) {
	switch value := value.(type) {
	case float64:
		if slices.Contains(statusKeys, key) && value >= 400 && value < 600 {
			c.status = int(value)
		}
		return ""
	case string:
		if !slices.Contains(messageKeys, key) {
			c.name(value)
			return ""
		}
	case map[string]any:
		c.name(key) // Codex names some kinds so.
	}
	return c.take(value, depth+1)
}

func (c *complaint) name(kind string) {
	if len(c.kinds) < mostKinds {
		c.kinds = append(c.kinds, kind)
	}
}

// leaves spells out an object that has no message.
func leaves(value any) (words []string) {
	object, _ := value.(map[string]any)
	for _, key := range slices.Sorted(maps.Keys(object)) {
		switch member := object[key].(type) {
		case string:
			words = append(words, key+"="+member)
		case float64:
			words = append(words, key+"="+strconv.FormatFloat(member, 'g', -1, 64))
		default:
			words = append(words, leaves(member)...)
		}
	}
	return words
}

// within returns what is wrong, followed by the agent's own words for it.
func (c complaint) within(what string) string {
	if c.text == "" {
		return what
	}
	return what + " (" + contracts.Abridge(strings.TrimSuffix(c.text, "."), contracts.MaxReason/2) + ")"
}
