package driver

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
)

// claudeReport is what the driver reads of Claude's own messages, of several types.
type claudeReport struct {
	Type, Subtype string
	// Error is the kind of an assistant's message that stands for an error, or of a retry.
	Error string
	// Parent is set for a subagent's message.
	Parent  string `json:"parent_tool_use_id"`
	Message struct {
		ID    string
		Usage anthropicUsage
	}

	// These are a result's. Usage is the main agent's in this turn, and the other
	// figures are the session's totals.
	Failed     bool `json:"is_error"`
	Result     string
	Errors     []string
	Status     int    `json:"api_error_status"`
	StopReason string `json:"stop_reason"`
	Ending     string `json:"terminal_reason"`
	Usage      anthropicUsage
	Cost       float64 `json:"total_cost_usd"`
	ModelUsage map[string]struct {
		InputTokens, OutputTokens, CacheReadInputTokens, CacheCreationInputTokens int64
	}

	// These say whether it is at work, in which session, and what it has in the background.
	State   string
	Session string `json:"session_id"`
	Tasks   []backgroundTask

	// RetryStatus is 0 if the model did not answer.
	RetryStatus int `json:"error_status"`

	Allowance struct {
		Status   string
		ResetsAt int64
		// IsUsingOverage is set if calls go on, at a price.
		IsUsingOverage bool
	} `json:"rate_limit_info"`
}

type anthropicUsage struct {
	Input      int64 `json:"input_tokens"`
	Output     int64 `json:"output_tokens"`
	CacheRead  int64 `json:"cache_read_input_tokens"`
	CacheWrite int64 `json:"cache_creation_input_tokens"`
}

func (u anthropicUsage) tokens() contracts.Usage {
	return contracts.Usage{InputTokens: u.Input, OutputTokens: u.Output, CacheReadTokens: u.CacheRead, CacheWriteTokens: u.CacheWrite}
}

func (r claudeReport) totals() (sum contracts.Usage) {
	for _, u := range r.ModelUsage {
		sum = sum.Plus(anthropicUsage{u.InputTokens, u.OutputTokens, u.CacheReadInputTokens, u.CacheCreationInputTokens}.tokens())
	}
	return sum
}

func (r claudeReport) retry() complaint {
	if r.RetryStatus == 0 {
		return complaint{kinds: []string{kindUnreachable}, text: "no connection"}
	}
	return complaint{kinds: []string{r.Error}, status: r.RetryStatus, text: strings.TrimSpace(fmt.Sprint("status ", r.RetryStatus, " ", http.StatusText(r.RetryStatus)))}
}

// claudeVerdict is what Claude itself has said of a step's end, which is more than its
// adapter passes on.
type claudeVerdict struct {
	// kind is that of the main agent's last message.
	kind   string
	result claudeReport
	// resetAt is set while a subscription refuses calls.
	resetAt time.Time
}

func (v *claudeVerdict) follow(r claudeReport) {
	switch {
	case r.Type == "assistant" && r.Parent == "":
		v.kind = r.Error
	case r.Type == "result":
		v.result = r
	case r.Type == "rate_limit_event":
		v.resetAt = time.Time{}
		if a := r.Allowance; a.Status == "rejected" && !a.IsUsingOverage && a.ResetsAt > 0 {
			v.resetAt = time.Unix(r.Allowance.ResetsAt, 0)
		}
	}
}

func (v *claudeVerdict) addTo(c complaint) complaint {
	if !v.result.Failed {
		return c
	}
	c.kinds, c.status = append(c.kinds, v.kind, v.result.Ending), cmp.Or(v.result.Status, c.status)
	c.text = cmp.Or(complain(v.result.Result).text, c.text)
	if !v.resetAt.IsZero() && c.status == http.StatusTooManyRequests {
		c.kinds, c.resetAt = append(c.kinds, kindUsageLimit), v.resetAt
	}
	return c
}

// failure is for a step whose end the adapter does not report.
func (v *claudeVerdict) failure() (c complaint, failed bool) {
	c = v.addTo(complain(strings.Join(v.result.Errors, "; ")))
	c.kinds = append(c.kinds, v.result.StopReason)
	return c, v.result.Failed || v.result.StopReason == "refusal" || v.result.StopReason == "max_tokens"
}
