package driver

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
)

// Failure is an error of a known kind.
type Failure struct {
	Cause contracts.Cause
	Text  string
	// ResetAt is when a usage limit ends, if the agent has said.
	ResetAt time.Time
}

func (f *Failure) Error() string { return f.Text }

// FailureOf returns the Failure in err, or one without a cause.
func FailureOf(err error) Failure {
	if f, ok := errors.AsType[*Failure](err); ok {
		return *f
	}
	return Failure{}
}

// explainer puts an agent's errors into words, with a cause and a remedy where it knows them.
type explainer struct {
	// login is the advice for logging in to this agent, and env has its time zone.
	login string
	env   []string
	// noModel is set for an agent whose errors cannot be a model's, such as the shell.
	noModel bool
}

func (x explainer) explain(err error) error {
	if e, ok := parseError(err); ok {
		return x.failure(e.cause(), e)
	}
	return err
}

func (x explainer) failure(cause contracts.Cause, e errorReport) error {
	meaning, known := meanings[cause]
	if !known || x.noModel {
		return errors.New(contracts.Abridge(e.text, contracts.MaxReason))
	}
	if cause == contracts.CauseLogin {
		meaning.remedy = cmp.Or(x.login, meaning.remedy)
	}
	f := &Failure{Cause: cause, Text: e.quotedAfter(meaning.what) + ". " + meaning.remedy}
	if cause == contracts.CauseUsageLimit {
		f.ResetAt = cmp.Or(e.resetAt, resetIn(e.text, time.Now(), zoneOf(x.env)))
	}
	return f
}

// meanings put causes into words. Dispatch adds when a thread goes on after a usage limit.
var meanings = map[contracts.Cause]struct{ what, remedy string }{
	contracts.CauseCutOff:      {"the model's reply was cut off", "Tell the agent to go on, or ask for less at once."},
	contracts.CauseRefused:     {"the model refused to go on", "Put the task another way, or choose another model."},
	contracts.CauseUnsupported: {"the provider does not have the model", "Choose another."},
	contracts.CauseContextFull: {
		"the conversation is too long for the model",
		"Send /compact if the agent has that command, choose a model with more context, or start a new thread.",
	},
	contracts.CauseLogin: {
		"the agent is not logged in",
		"Log in as the node's user, or name the variable with its key under the agent's pass_env.",
	},
	contracts.CauseRateLimit: {
		"the model's provider limits the rate of calls",
		"Wait a minute and tell the agent to go on, or run fewer agents at once.",
	},
	contracts.CauseUsageLimit: {
		"the account's allowance is used up", "Wait for it, raise it, or choose another model or agent.",
	},
	contracts.CauseModelUnreachable: {
		"the model is not answering", "Check the node's network and the provider's status, and tell the agent to go on.",
	},
}

// The kinds of the reports that the driver makes up from other signs.
const (
	kindCutOff      = string(contracts.CauseCutOff)
	kindContextFull = string(contracts.CauseContextFull)
	kindLogin       = string(contracts.CauseLogin)
	kindUsageLimit  = string(contracts.CauseUsageLimit)
	kindUnreachable = string(contracts.CauseModelUnreachable)
)

// A sign tells a cause by any one of its fields.
type sign struct {
	cause contracts.Cause
	kinds []string
	// words are for the agents that pass on nothing else.
	words  *regexp.Regexp
	status func(int) bool
}

func kinds(cause contracts.Cause, names ...string) sign { return sign{cause: cause, kinds: names} }

func words(cause contracts.Cause, patterns ...string) sign {
	return sign{cause: cause, words: regexp.MustCompile("(?i)" + strings.Join(patterns, "|"))}
}

func (s sign) fits(e errorReport) bool {
	return s.words != nil && s.words.MatchString(e.text) || s.status != nil && s.status(e.status) ||
		slices.ContainsFunc(s.kinds, func(kind string) bool { return slices.Contains(e.kinds, kind) })
}

// signs are all the ways to know a cause. The first that fits counts, so what is exact
// comes before words, and words before what several causes share, such as status 429.
var signs = []sign{
	kinds(contracts.CauseLogin, kindLogin, "authentication_failed", "authentication_error", "oauth_org_not_allowed",
		"cloud_credential_error", "unauthorized", "invalid_api_key", "API_KEY_INVALID", "UNAUTHENTICATED",
		"ProviderAuthError"),
	kinds(contracts.CauseContextFull, kindContextFull, "prompt_too_long", "blocking_limit", "rapid_refill_breaker",
		"contextWindowExceeded", "context_length_exceeded", "ContextOverflowError"),
	kinds(contracts.CauseUsageLimit, kindUsageLimit, "billing_error", "usageLimitExceeded", "usage_limit_reached",
		"insufficient_quota"),
	kinds(contracts.CauseUnsupported, "model_not_found", "ProviderModelNotFoundError"),
	kinds(contracts.CauseRefused, "refusal", "cyberPolicy", "SAFETY_BLOCKED", "RECITATION_BLOCKED", "OTHER_BLOCKED"),
	// Google words this as OpenAI does a used-up allowance.
	kinds(contracts.CauseRateLimit, "GenerateRequestsPerMinutePerProjectPerModel"),

	words(contracts.CauseContextFull, `prompt is too long`, `maximum context length`,
		`(exceeds?|reached) (the|its) context window`, `input token count .* exceeds`),
	words(contracts.CauseCutOff, `reason: max_output_tokens`),
	words(contracts.CauseRefused, `reason: content_filter`, `flagged as potentially violating`),
	words(contracts.CauseLogin, `(incorrect|invalid|missing) (x-)?api.key`, `api key (is )?(not valid|invalid|expired)`,
		`token (has|is) expired`, `could not be refreshed`),
	words(contracts.CauseRateLimit, `not your usage limit`, `per min`, `retry (after|in) [\d.]+m?s`),
	words(contracts.CauseUsageLimit, `usage limit`, `you've (hit|reached) your`, `out of (extra )?usage`, `daily quota`,
		`quota (has been |is )?(exhausted|exceeded)`, `exceeded your current quota`, `quota will reset`,
		`credit balance is too low`, `insufficient (balance|credits)`),
	words(contracts.CauseUnsupported, `\bmodel\b.{0,200} (does not|may not) exist`, `models/\S+ is not found`,
		`\bmodel\b.{0,200} is not supported`, `(unknown|invalid) model`, `model not found`),

	kinds(contracts.CauseCutOff, kindCutOff, "max_tokens", "max_output_tokens", "MAX_TOKENS_EXCEEDED",
		"NO_RESPONSE_TEXT", "NO_FINISH_REASON", "THINKING_ONLY_RESPONSE", "MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL"),
	{cause: contracts.CauseLogin, status: func(s int) bool { return s == http.StatusUnauthorized }},
	{cause: contracts.CauseRateLimit, status: func(s int) bool { return s == http.StatusTooManyRequests }},
	{cause: contracts.CauseModelUnreachable, status: func(s int) bool { return s >= 500 }},
	{cause: contracts.CauseModelUnreachable, status: func(s int) bool { return s == http.StatusRequestTimeout }},
	kinds(contracts.CauseRateLimit, "rate_limit", "rate_limit_error", "rate_limit_exceeded"),
	kinds(contracts.CauseModelUnreachable, kindUnreachable, "server_error", "overloaded", "serverOverloaded",
		"internalServerError", "httpConnectionFailed", "responseStreamConnectionFailed",
		"responseStreamDisconnected"),
	words(contracts.CauseRateLimit, `rate.limit`, `too many requests`),
	words(contracts.CauseModelUnreachable, `overloaded`, `high demand`, `server had an error`, `internal server error`,
		`service unavailable`, `bad gateway`, `fetch failed`, `error sending request`, `stream disconnected`,
		`connection error`, `(cannot|unable to) connect to (the )?api`, `socket connection was closed`),
}

// longestRateLimit is the longest wait that counts as a rate limit. A longer one is a usage limit.
const longestRateLimit = 5 * time.Minute

// cause is empty if the error is of no known kind.
func (e errorReport) cause() contracts.Cause {
	i := slices.IndexFunc(signs, func(s sign) bool { return s.fits(e) })
	if i < 0 {
		return ""
	}
	cause := signs[i].cause
	if cause == contracts.CauseRateLimit && time.Until(resetIn(e.text, time.Now(), time.UTC)) > longestRateLimit {
		return contracts.CauseUsageLimit
	}
	return cause
}

// An errorReport is what an agent has said of an error, with the JSON taken apart that
// agents wrap around their provider's.
type errorReport struct {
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

// parseError returns false unless err is an agent's answer.
func parseError(err error) (e errorReport, ok bool) {
	refused, ok := errors.AsType[*acp.RequestError](err)
	if !ok {
		return e, false
	}
	const authRequired, internal = -32000, "Internal error"
	switch code := int(refused.Code); {
	case code == authRequired:
		e.kinds = []string{kindLogin}
	case code >= 400 && code < 600 && code != 500: // Gemini's code is the status, but 500 for any other error too.
		e.status = code
	}
	var data any
	_ = json.Unmarshal(refused.Data, &data) // Most errors have none.
	message, detail := e.read(refused.Message, 0), e.take(data, 0)
	if rest, generic := strings.CutPrefix(message, internal); generic && (rest == "" || rest[0] == ':') {
		message = strings.TrimLeft(rest, ": ")
	}
	if message != "" && detail != "" {
		message += ": " + detail
	}
	e.text = cmp.Or(message, detail, internal+" "+strings.Join(leaves(data), " "))
	return e.finished(), true
}

// parseErrorText reads the text of an error.
func parseErrorText(text string) (e errorReport) {
	e.text = e.read(text, 0)
	e.kinds = append(e.kinds, e.text) // Gemini's reason for a retry may be a bare name.
	return e.finished()
}

func (e errorReport) finished() errorReport {
	e.text = strings.Join(strings.Fields(strings.ToValidUTF8(e.text, "\uFFFD")), " ")
	if match := statusPattern.FindStringSubmatch(e.text); e.status == 0 && match != nil {
		e.status, _ = strconv.Atoi(match[1]) // They are three digits.
	}
	return e
}

// read returns text with the message of a JSON object in place of that object.
func (e *errorReport) read(text string, depth int) string {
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
	message := cmp.Or(e.take(object, depth+1), strings.Join(leaves(object), " "))
	before, after := text[:start], text[start+int(decoder.InputOffset()):]
	// Google sends a list of one, whose brackets go too.
	return strings.TrimSuffix(before, "[") + message + strings.TrimPrefix(strings.TrimLeft(after, "\n"), "]")
}

// take notes the kinds and the status in a JSON value, and returns its message.
func (e *errorReport) take(value any, depth int) (message string) {
	if depth > mostDepth {
		return ""
	}
	switch value := value.(type) {
	case string:
		return e.read(value, depth)
	case []any:
		for _, member := range value {
			message = cmp.Or(message, e.take(member, depth+1))
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			message = cmp.Or(message, e.member(key, value[key], depth))
		}
	}
	return message
}

var (
	messageKeys = []string{"message", "details", "detail", "error"}
	statusKeys  = []string{"code", "status", "statusCode", "httpStatusCode"}
)

func (e *errorReport) member(key string, value any, depth int) (message string) {
	switch value := value.(type) {
	case float64:
		if slices.Contains(statusKeys, key) && value >= 400 && value < 600 {
			e.status = int(value)
		}
		return ""
	case string:
		if !slices.Contains(messageKeys, key) {
			e.name(value)
			return ""
		}
	case map[string]any:
		e.name(key) // Codex names some kinds so.
	}
	return e.take(value, depth+1)
}

func (e *errorReport) name(kind string) {
	if len(e.kinds) < mostKinds {
		e.kinds = append(e.kinds, kind)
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

// quotedAfter returns what is wrong, followed by the agent's own words for it.
func (e errorReport) quotedAfter(what string) string {
	if e.text == "" {
		return what
	}
	return what + " (" + contracts.Abridge(strings.TrimSuffix(e.text, "."), contracts.MaxReason/2) + ")"
}

var (
	// Codex gives the agent's local time, and a date unless that is today.
	codexReset = regexp.MustCompile(`(?i)try again at (?:(\w{3} \d+)\w\w(, \d{4}) )?(\d+:\d\d [AP]M)`)
	// Alibaba gives no year.
	alibabaReset = regexp.MustCompile(`reset at (\d\d-\d\d \d\d:\d\d:\d\d) UTC`)
	waitPattern  = regexp.MustCompile(`(?i)(?:resets?|retry|try again) (?:after|in) ((?:[\d.]+ ?[a-z]+,? ?)+)`)
	spanPattern  = regexp.MustCompile(`(?i)([\d.]+) ?(ms|d|h|m|s)`)

	units = map[string]time.Duration{
		"ms": time.Millisecond, "s": time.Second, "m": time.Minute, "h": time.Hour, "d": 24 * time.Hour,
	}
)

// resetIn returns when a limit ends by an error's words, or the zero time.
func resetIn(text string, now time.Time, zone *time.Location) time.Time {
	if m := codexReset.FindStringSubmatch(text); m != nil {
		day := m[1] + m[2]
		if day == "" {
			day = now.In(zone).Format("Jan 2, 2006")
		}
		if at, err := time.ParseInLocation("Jan 2, 2006 3:04 PM", day+" "+m[3], zone); err == nil {
			return at.Add(time.Minute) // It leaves out the seconds.
		}
	}
	if m := alibabaReset.FindStringSubmatch(text); m != nil {
		for _, year := range []int{now.UTC().Year(), now.UTC().Year() + 1} {
			if at, err := time.Parse(time.DateTime, strconv.Itoa(year)+"-"+m[1]); err == nil && now.Sub(at) < units["d"] {
				return at
			}
		}
	}
	var seconds float64
	if m := waitPattern.FindStringSubmatch(text); m != nil {
		for _, span := range spanPattern.FindAllStringSubmatch(m[1], -1) {
			n, _ := strconv.ParseFloat(span[1], 64) // What is no number adds nothing.
			seconds += n * units[strings.ToLower(span[2])].Seconds()
		}
	}
	if seconds == 0 {
		return time.Time{}
	}
	const year = 365 * 24 * 60 * 60
	return now.Add(time.Duration(min(seconds, year) * float64(time.Second)))
}

// zoneOf returns the time zone of a program with that environment.
func zoneOf(env []string) *time.Location {
	for _, variable := range env {
		if name, ok := strings.CutPrefix(variable, "TZ="); ok {
			if zone, err := time.LoadLocation(strings.TrimPrefix(name, ":")); err == nil {
				return zone
			}
		}
	}
	return time.Local
}
