package proxy

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/belay-run/belay/contracts"
)

// splitter finds the JSON in an answer: the data of each server-sent event, or else all of it.
// It goes by the first byte, as some providers name no type.
type splitter struct {
	begun, isJSON bool
	pending       []byte
	// overlong is set while a piece is passed over for its size.
	overlong bool
}

// split calls found for each piece that is complete, and says whether that is the whole answer.
func (s *splitter) split(more []byte, ended bool, found func(data []byte, whole bool)) {
	if text := bytes.TrimSpace(more); !s.begun && len(text) > 0 {
		s.begun, s.isJSON = true, text[0] == '{' || text[0] == '['
	}
	for !s.isJSON {
		line, rest, complete := bytes.Cut(more, []byte("\n"))
		if !complete {
			break
		}
		s.keep(line)
		s.finish(found)
		more = rest
	}
	s.keep(more)
	if ended {
		s.finish(found)
	}
}

func (s *splitter) keep(more []byte) {
	s.overlong = s.overlong || len(s.pending)+len(more) > mostBodyBytes
	if !s.overlong {
		s.pending = append(s.pending, more...)
	}
}

func (s *splitter) finish(found func([]byte, bool)) {
	data, isData := bytes.CutPrefix(s.pending, []byte("data:"))
	if !s.overlong && (isData || s.isJSON) {
		found(bytes.TrimSpace(data), s.isJSON)
	}
	s.pending, s.overlong = s.pending[:0], false
}

// An event is a piece of an answer, or a whole one, in any vendor's form.
type event struct {
	Type                 string
	Usage, UsageMetadata *usage
	// Anthropic's first event has a Message. OpenAI's events have a Response, and so do those of Gemini's login.
	Message, Response *event
	Candidates        []struct{ FinishReason string }
}

// lastEvents are the types that end a stream.
var lastEvents = []string{"message_stop", "response.completed", "response.incomplete", "response.failed"}

// readEvent returns the usage that a piece tells of, and whether no more can follow.
func readEvent(data []byte) (told figures, last bool) {
	if string(data) == "[DONE]" {
		return told, true
	}
	if !slices.ContainsFunc([]string{`"usage`, `"message_stop"`, `"finishReason"`}, func(word string) bool {
		return bytes.Contains(data, []byte(word))
	}) {
		return told, false // Most are only words.
	}
	// A field of another form than was expected stays empty.
	events := make([]*event, 1)
	if data[0] == '[' {
		_ = json.Unmarshal(data, &events)
	} else {
		_ = json.Unmarshal(data, &events[0])
	}
	for i := 0; i < len(events); i++ {
		if e := events[i]; e != nil {
			events = append(events, e.Message, e.Response)
			told = told.merge(e.Usage.figures()).merge(e.UsageMetadata.figures())
			counted := e.UsageMetadata != nil && e.UsageMetadata.TotalTokenCount > 0
			last = last || slices.Contains(lastEvents, e.Type) ||
				counted && len(e.Candidates) > 0 && e.Candidates[0].FinishReason != ""
		}
	}
	return told, last
}

// usage has the fields of all vendors.
type usage struct {
	// Anthropic's input leaves the cache out. If it has Iterations, as after a compaction, only those have all.
	Input      int64    `json:"input_tokens"`
	Output     int64    `json:"output_tokens"`
	CacheRead  int64    `json:"cache_read_input_tokens"`
	CacheWrite int64    `json:"cache_creation_input_tokens"`
	Iterations []*usage `json:"iterations"`

	// OpenAI's input includes the cache, and its output the reasoning.
	Prompt            int64   `json:"prompt_tokens"`
	Completion        int64   `json:"completion_tokens"`
	Total             int64   `json:"total_tokens"`
	CacheHit          int64   `json:"prompt_cache_hit_tokens"`
	InputDetails      details `json:"input_tokens_details"`
	OutputDetails     details `json:"output_tokens_details"`
	PromptDetails     details `json:"prompt_tokens_details"`
	CompletionDetails details `json:"completion_tokens_details"`

	// Google's prompt includes the cache, and its thoughts are apart.
	PromptTokenCount, ToolUsePromptTokenCount, CachedContentTokenCount int64
	CandidatesTokenCount, ThoughtsTokenCount, TotalTokenCount          int64
}

type details struct {
	Cached     int64 `json:"cached_tokens"`
	CacheWrite int64 `json:"cache_write_tokens"`
	Reasoning  int64 `json:"reasoning_tokens"`
}

// figures are a call's tokens so far. Each only grows. The input is either fresh, or read with the cache.
type figures struct{ fresh, read, cacheRead, cacheWrite, written, thought int64 }

func (u *usage) figures() figures {
	if u == nil {
		return figures{}
	}
	f := figures{
		read: max(u.Prompt, u.PromptTokenCount+u.ToolUsePromptTokenCount),
		cacheRead: max(u.CacheRead, u.CacheHit, u.InputDetails.Cached, u.PromptDetails.Cached,
			u.CachedContentTokenCount),
		cacheWrite: max(u.CacheWrite, u.InputDetails.CacheWrite, u.PromptDetails.CacheWrite),
		written:    max(u.Output, u.Completion, u.CandidatesTokenCount+u.ThoughtsTokenCount),
		thought:    max(u.OutputDetails.Reasoning, u.CompletionDetails.Reasoning, u.ThoughtsTokenCount),
	}
	if u.InputDetails == (details{}) {
		f.fresh = u.Input
	} else {
		f.read = u.Input
	}
	if u.Prompt > 0 { // Some that copy OpenAI's API have the reasoning only in the total.
		f.written = max(f.written, u.Total-u.Prompt)
	}
	var all figures
	for _, iteration := range u.Iterations {
		one := iteration.figures()
		all.fresh, all.written = all.fresh+one.fresh, all.written+one.written
		all.cacheRead, all.cacheWrite = all.cacheRead+one.cacheRead, all.cacheWrite+one.cacheWrite
	}
	return f.merge(all)
}

func (f figures) merge(g figures) figures {
	return figures{
		max(f.fresh, g.fresh), max(f.read, g.read), max(f.cacheRead, g.cacheRead), max(f.cacheWrite, g.cacheWrite),
		max(f.written, g.written), max(f.thought, g.thought),
	}
}

// tokens has no token in two kinds.
func (f figures) tokens() contracts.Usage {
	return contracts.Usage{
		InputTokens: max(f.fresh, f.read-f.cacheRead-f.cacheWrite), OutputTokens: max(f.written-f.thought, 0),
		CacheReadTokens: f.cacheRead, CacheWriteTokens: f.cacheWrite, ThoughtTokens: f.thought,
	}
}
