package model

import (
	"fmt"
	"net/http"
	"time"
)

type reasoning struct {
	Effort string `json:"effort"`
}

// rejectAsOpenAI writes the errors that both of OpenAI's APIs have.
func rejectAsOpenAI(w http.ResponseWriter, o outage, model string) {
	status, problem := http.StatusInternalServerError, object{
		"type": "server_error", "message": "The server had an error while processing your request. Sorry about that!",
	}
	switch o.fault {
	case Overflow:
		status, problem = http.StatusBadRequest, object{
			"type": "invalid_request_error", "code": "context_length_exceeded", "param": "messages",
			"message": "This model's maximum context length is 200000 tokens. However, your messages resulted in 250000 tokens. Please reduce the length of the messages.",
		}
	case BadKey:
		status, problem = http.StatusUnauthorized, object{
			"type": "invalid_request_error", "code": "invalid_api_key",
			"message": "Incorrect API key provided: scr***ed. You can find your API key at https://platform.openai.com/account/api-keys.",
		}
	case RateLimit:
		status, problem = http.StatusTooManyRequests, object{
			"type": "requests", "code": "rate_limit_exceeded",
			"message": "Rate limit reached for " + model + " on requests per min (RPM): Limit 500, Used 500, Requested 1. Please try again in 10ms.",
		}
	case Overloaded:
		status, problem = http.StatusServiceUnavailable, object{"type": "server_error", "message": "The engine is currently overloaded, please try again later."}
	case UsageLimit: // As Alibaba, the maker of Qwen Code, words it.
		status, problem = http.StatusTooManyRequests, object{
			"type": "insufficient_quota", "code": "insufficient_quota",
			"message": "Your token-plan 5-hour quota has been exhausted. The quota will reset at " + o.resetAt.UTC().Format("01-02 15:04:05") + " UTC.",
		}
	case UnknownModel:
		status, problem = http.StatusNotFound, object{
			"type": "invalid_request_error", "code": "model_not_found",
			"message": fmt.Sprintf("The model `%s` does not exist or you do not have access to it.", model),
		}
	default:
	}
	writeJSON(w, status, object{"error": problem})
}

// rejectAsChatGPT writes the usage limit of a subscription.
func rejectAsChatGPT(w http.ResponseWriter, resetAt time.Time) {
	writeJSON(w, http.StatusTooManyRequests, object{"error": object{
		"type": "usage_limit_reached", "message": "The usage limit has been reached", "plan_type": "plus",
		"resets_at": resetAt.Unix(), "resets_in_seconds": int(time.Until(resetAt).Seconds()),
	}})
}
