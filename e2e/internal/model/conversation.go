package model

import (
	"encoding/json"
	"iter"
	"strings"
)

// A conversation is a request with its dialect taken away.
type conversation struct {
	model    string
	effort   string
	messages []message
	tools    []tool
	// answered counts the messages before the model's last call, in the Responses API.
	answered int
}

// A message is something that the model was told. Its own words are left out.
type message struct {
	text string
	// result marks the result of a tool call, as opposed to the user's words.
	result bool
	// call is the id of the call that it is the result of.
	call string
}

func (c *conversation) addUser(text string) {
	c.messages = append(c.messages, message{text: text})
}

func (c *conversation) addResult(call, text string) {
	c.messages = append(c.messages, message{text: text, result: true, call: call})
}

// A reply is text, or calls, or a failure.
type reply struct {
	// text yields the pieces at the pace at which they are to be sent.
	text    iter.Seq[string]
	calls   []call
	failure int
	// fault is CutOff or Refusal for a text that does not end well.
	fault Fault
}

// ending picks a vendor's word for how the reply ends.
func (r reply) ending(done, calls, cutOff, refused string) string {
	switch {
	case r.fault == CutOff:
		return cutOff
	case r.fault == Refusal:
		return refused
	case len(r.calls) > 0:
		return calls
	}
	return done
}

// wholeText waits for all the pieces.
func (r reply) wholeText() string {
	var whole strings.Builder
	for piece := range r.text {
		whole.WriteString(piece)
	}
	return whole.String()
}

// content is what three of the APIs have in a message: a string or a list of blocks.
type content []block

type block struct {
	Type string `json:"type"`
	Text string `json:"text"`
	// Call and Content are those of one of Anthropic's tool_result blocks.
	Call    string  `json:"tool_use_id"`
	Content content `json:"content"`
}

func (c *content) UnmarshalJSON(data []byte) error {
	if data[0] != '"' {
		return json.Unmarshal(data, (*[]block)(c))
	}
	*c = content{{Type: "text"}}
	return json.Unmarshal(data, &(*c)[0].Text)
}

func (c content) String() string {
	texts := make([]string, len(c))
	for i, b := range c {
		texts[i] = b.Text
	}
	return strings.Join(texts, "\n")
}
