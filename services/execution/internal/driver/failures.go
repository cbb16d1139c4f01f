package driver

import (
	"cmp"
	"errors"
	"net/http"
	"regexp"
	"slices"
	"time"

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

// The kinds of the complaints that the driver makes up from other signs.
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

func words(cause contracts.Cause, pattern string) sign {
	return sign{cause: cause, words: regexp.MustCompile("(?i)" + pattern)}
}

// signs are all the ways to know a cause. The first that fits counts, so what is exact
// comes before words, and words before what several causes share, such as status 429.
var signs = []sign{
	kinds(contracts.CauseLogin, kindLogin, "authentication_failed", "authentication_error", "oauth_org_not_allowed", "cloud_credential_error",
		"unauthorized", "invalid_api_key", "API_KEY_INVALID", "UNAUTHENTICATED", "ProviderAuthError"),
	kinds(contracts.CauseContextFull, kindContextFull, "prompt_too_long", "blocking_limit", "rapid_refill_breaker",
		"context_window_exceeded", "context_length_exceeded", "ContextOverflowError"),
	kinds(contracts.CauseUsageLimit, kindUsageLimit, "billing_error", "usage_limit_exceeded", "usage_limit_reached", "insufficient_quota"),
	kinds(contracts.CauseUnsupported, "model_not_found", "ProviderModelNotFoundError"),
	kinds(contracts.CauseRefused, "refusal", "cyber_policy", "SAFETY_BLOCKED", "RECITATION_BLOCKED", "OTHER_BLOCKED"),
	// Google words this as OpenAI does a used-up allowance.
	kinds(contracts.CauseRateLimit, "GenerateRequestsPerMinutePerProjectPerModel"),

	words(contracts.CauseContextFull, `prompt is too long|maximum context length|(exceeds?|reached) (the|its) context window|input token count .* exceeds`),
	words(contracts.CauseCutOff, `reason: max_output_tokens`),
	words(contracts.CauseRefused, `reason: content_filter|flagged as potentially violating`),
	words(contracts.CauseLogin, `(incorrect|invalid|missing) (x-)?api.key|api key (is )?(not valid|invalid|expired)|token (has|is) expired|could not be refreshed`),
	words(contracts.CauseRateLimit, `not your usage limit|per min|retry (after|in) [\d.]+m?s`),
	words(contracts.CauseUsageLimit, `usage limit|you've (hit|reached) your|out of (extra )?usage|daily quota|quota (has been |is )?(exhausted|exceeded)|`+
		`exceeded your current quota|quota will reset|credit balance is too low|insufficient (balance|credits)`),
	words(contracts.CauseUnsupported, `\bmodel\b.{0,200} (does not|may not) exist|models/\S+ is not found|\bmodel\b.{0,200} is not supported|(unknown|invalid) model|model not found`),

	kinds(contracts.CauseCutOff, kindCutOff, "max_tokens", "max_output_tokens", "MAX_TOKENS_EXCEEDED",
		"NO_RESPONSE_TEXT", "NO_FINISH_REASON", "THINKING_ONLY_RESPONSE", "MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL"),
	{cause: contracts.CauseLogin, status: func(s int) bool { return s == http.StatusUnauthorized }},
	{cause: contracts.CauseRateLimit, status: func(s int) bool { return s == http.StatusTooManyRequests }},
	{cause: contracts.CauseModelUnreachable, status: func(s int) bool { return s >= 500 || s == http.StatusRequestTimeout }},
	kinds(contracts.CauseRateLimit, "rate_limit", "rate_limit_error", "rate_limit_exceeded"),
	kinds(contracts.CauseModelUnreachable, kindUnreachable, "server_error", "overloaded", "server_overloaded", "internal_server_error",
		"http_connection_failed", "response_stream_connection_failed", "response_stream_disconnected"),
	words(contracts.CauseRateLimit, `rate.limit|too many requests`),
	words(contracts.CauseModelUnreachable, `overloaded|high demand|server had an error|internal server error|service unavailable|bad gateway|`+
		`fetch failed|error sending request|stream disconnected|connection error|(cannot|unable to) connect to (the )?api|socket connection was closed`),
}

// longestRateLimit is the longest wait that is taken for a rate limit.
const longestRateLimit = 5 * time.Minute

// cause is empty if it is of no known kind.
func (c complaint) cause() contracts.Cause {
	for _, s := range signs {
		fits := s.words != nil && s.words.MatchString(c.text) || s.status != nil && s.status(c.status) ||
			slices.ContainsFunc(s.kinds, func(kind string) bool { return slices.Contains(c.kinds, kind) })
		switch {
		case fits && s.cause == contracts.CauseRateLimit && time.Until(resetIn(c.text, time.Now(), time.UTC)) > longestRateLimit:
			return contracts.CauseUsageLimit
		case fits:
			return s.cause
		}
	}
	return ""
}

// meanings put causes into words. Dispatch adds when a thread goes on after a usage limit.
var meanings = map[contracts.Cause]struct{ what, remedy string }{
	contracts.CauseCutOff:           {"the model's reply was cut off", "Tell the agent to go on, or ask for less at once."},
	contracts.CauseRefused:          {"the model refused to go on", "Put the task another way, or choose another model."},
	contracts.CauseContextFull:      {"the conversation is too long for the model", "Send /compact if the agent has that command, choose a model with more context, or start a new thread."},
	contracts.CauseLogin:            {"the agent is not logged in", "Log in as the node's user, or name the variable with its key under the agent's pass_env."},
	contracts.CauseRateLimit:        {"the model's provider limits the rate of calls", "Wait a minute and tell the agent to go on, or run fewer agents at once."},
	contracts.CauseUsageLimit:       {"the account's allowance is used up", "Wait for it, raise it, or choose another model or agent."},
	contracts.CauseModelUnreachable: {"the model is not answering", "Check the node's network and the provider's status, and tell the agent to go on."},
	contracts.CauseUnsupported:      {"the provider does not have the model", "Choose another."},
}

// explain puts an agent's error into words.
func (a *Agent) explain(err error) error {
	if c, ok := complaintIn(err); ok {
		return a.failure(c.cause(), c)
	}
	return err
}

func (a *Agent) failure(cause contracts.Cause, c complaint) error {
	meaning, known := meanings[cause]
	if !known || !a.hasModel() {
		return errors.New(contracts.Abridge(c.text, contracts.MaxReason))
	}
	f := &Failure{Cause: cause}
	switch cause {
	case contracts.CauseLogin:
		meaning.remedy = cmp.Or(a.launch.Login, meaning.remedy)
	case contracts.CauseUsageLimit:
		if f.ResetAt = c.resetAt; f.ResetAt.IsZero() {
			f.ResetAt = resetIn(c.text, time.Now(), zoneOf(a.launch.Env))
		}
	default:
	}
	f.Text = c.within(meaning.what) + ". " + meaning.remedy
	return f
}

func without(names []string, name string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(n string) bool { return n == name })
}
