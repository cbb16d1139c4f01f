package model

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const tickInterval = 100 * time.Millisecond

var directivePattern = regexp.MustCompile(`\b(SAY|RUN|PARALLEL|WRITE|TOOL|SUBAGENT|PLAN|SCRIPT|STREAM|RECALL|MODEL|FAIL):(.*)`)

// hookReason matches the reason for a denial, which Codex is given as the call's result.
var hookReason = regexp.MustCompile(`blocked by PreToolUse hook: .*The reason given:\n(?:>.*\n)+`)

type directive struct{ verb, argument string }

func (m message) directives() []directive {
	text := m.text
	if m.result {
		text = hookReason.FindString(text)
	}
	var found []directive
	for _, match := range directivePattern.FindAllStringSubmatch(text, -1) {
		found = append(found, directive{verb: match[1], argument: strings.TrimSpace(match[2])})
	}
	return found
}

// reply decides what the model answers. ctx ends when the client leaves.
func (c conversation) reply(ctx context.Context) (reply, error) {
	if c.isAside() {
		return say("Scripted title"), nil
	}
	for i, m := range slices.Backward(c.messages) {
		found := m.directives()
		if len(found) == 0 {
			continue
		}
		since, last := c.messages[i+1:], len(found)-1
		if polls := c.polls(); len(polls) > 0 && found[last].verb != "TOOL" {
			return calling(polls...), nil
		}
		paused := slices.ContainsFunc(c.messages[i:], message.continues)
		if results := resultsIn(since); len(results) > 0 && !paused {
			return c.done(results), nil
		}
		if slices.ContainsFunc(c.messages[i:], message.approvesPlan) {
			return c.done([]string{"approved"}), nil
		}
		r, err := c.obey(ctx, found[last], append(history(c.messages[:i]), lines(found[:last])...))
		if err != nil || !paused || len(r.calls) == 0 {
			return r, err
		}
		return c.resume(r.calls, c.messages[i:]), nil
	}
	return say("NO DIRECTIVE"), nil
}

func resultsIn(messages []message) (results []string) {
	for _, m := range messages {
		if m.result {
			results = append(results, m.text)
		}
	}
	return results
}

func (c conversation) done(results []string) reply {
	return c.conclude("DONE " + strings.Join(results, " | "))
}

// isAside spots what agents ask for themselves, such as a title or a guess at
// the next prompt. These quote the conversation, directives and all.
func (c conversation) isAside() bool {
	if len(c.tools) == 0 {
		return true
	}
	return len(c.messages) > 0 && strings.Contains(c.messages[len(c.messages)-1].text, "[SUGGESTION MODE")
}

func (c conversation) obey(ctx context.Context, d directive, earlier []string) (reply, error) {
	switch d.verb {
	case "RUN":
		return c.runCommands(d.argument)
	case "PARALLEL":
		return c.runCommands(strings.Split(d.argument, ";;")...)
	case "WRITE":
		path, text, _ := strings.Cut(d.argument, " ")
		return c.writeFile(path, text)
	case "TOOL":
		name, arguments, _ := strings.Cut(d.argument, " ")
		return c.callNamed(name, arguments)
	case "SUBAGENT":
		return c.startSubagent(d.argument)
	case "PLAN":
		plan, err := strconv.Unquote(d.argument)
		return say("<proposed_plan>\n" + plan + "\n</proposed_plan>"), err
	case "SCRIPT":
		script, err := strconv.Unquote(d.argument)
		return calling(call{id: newID("call"), tool: tool{name: "exec"}, freeform: script}), err
	case "STREAM":
		return stream(ctx, d.argument)
	case "RECALL":
		return c.conclude("RECALLED\n" + strings.Join(earlier, "\n")), nil
	case "MODEL":
		return c.conclude("MODEL " + c.model), nil
	case "FAIL":
		return fail(d.argument)
	default:
		return c.conclude(d.argument), nil
	}
}

func history(messages []message) []string {
	var told []string
	for _, m := range messages {
		if m.result {
			told = append(told, "result "+strconv.Quote(m.text))
		}
		told = append(told, lines(m.directives())...)
	}
	return told
}

// lines leaves out the colons, so that a recollection is not obeyed when a
// later prompt quotes it.
func lines(directives []directive) []string {
	var out []string
	for _, d := range directives {
		out = append(out, strings.TrimSpace(d.verb+" "+d.argument))
	}
	return out
}

func say(text string) reply {
	return reply{text: slices.Values([]string{text})}
}

func fail(argument string) (reply, error) {
	status, err := strconv.Atoi(argument)
	if err != nil || status < 400 || status > 599 {
		return reply{}, fmt.Errorf("FAIL takes a status from 400 to 599, not %q", argument)
	}
	return reply{failure: status}, nil
}

func stream(ctx context.Context, argument string) (reply, error) {
	var end <-chan time.Time
	if argument != "" {
		length, err := time.ParseDuration(argument)
		if err != nil {
			return reply{}, fmt.Errorf("STREAM takes nothing, or a duration such as 2s: %w", err)
		}
		end = time.After(length)
	}
	return reply{text: func(yield func(string) bool) {
		// Gemini takes text that repeats itself for a loop, and ends the turn.
		for n := 1; yield(fmt.Sprintf("tick %d ", n)); n++ {
			select {
			case <-time.After(tickInterval):
			case <-end:
				return
			case <-ctx.Done():
				return
			}
		}
	}}, nil
}
