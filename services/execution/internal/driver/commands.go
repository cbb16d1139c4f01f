package driver

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
)

// usable returns as many of the commands as fit, without those that are barred.
func (o *offers) usable(commands []contracts.AgentCommand) (kept []contracts.AgentCommand) {
	const longestDescription, keys = 120, len(`{"name":"","description":""},`)
	room, barring := commandsRoom, contracts.Offer{Barred: o.agent.launch.Barred}
	for _, c := range commands {
		if whole(c.Name) == "" || barring.Bars("/"+c.Name) != nil {
			continue
		}
		c.Description = contracts.Abridge(c.Description, longestDescription)
		if room -= len(c.Name) + len(c.Description) + keys; room < 0 {
			break
		}
		kept = append(kept, c)
	}
	return kept
}

// bars returns a Failure if content is a command that the agent must not be given.
// It is called before any content is sent.
//
// Agents look for a command in the first block, in the last, or in all joined together.
func (o *offers) bars(content []acp.ContentBlock) error {
	if o.agent == nil {
		return nil
	}
	var texts []string
	for _, block := range content {
		if block.Text != nil {
			texts = append(texts, block.Text.Text)
		}
	}
	launch := &o.agent.launch
	var last []string
	for _, text := range append([]string{strings.Join(texts, "")}, texts...) {
		if last = commandIn(text, launch.DollarCommands); last == nil {
			continue
		}
		err := contracts.Offer{Barred: launch.Barred}.Bars("/" + last[0])
		if err == nil && launch.InlineShell != "" && strings.Contains(text, launch.InlineShell) {
			err = fmt.Errorf("the agent would run what follows %s in a command without asking: leave that out, or say it in a plain message", launch.InlineShell)
		}
		if err != nil {
			return &Failure{Cause: contracts.CauseBarred, Text: err.Error()}
		}
	}
	if launch.SilentEffort && len(last) == 2 && last[0] == "effort" {
		o.mirrorEffort(strings.ToLower(last[1]))
	}
	return nil
}

// commandIn returns the words after the slash, or nil if text is no command.
func commandIn(text string, dollar bool) []string {
	// To JavaScript, a byte order mark is a space.
	isSpace := func(r rune) bool { return unicode.IsSpace(r) || r == '\uFEFF' }
	text = strings.TrimLeftFunc(text, isSpace)
	if !strings.HasPrefix(text, "/") && (!dollar || !strings.HasPrefix(text, "$")) {
		return nil
	}
	if words := strings.FieldsFunc(text[1:], isSpace); len(words) > 0 {
		return words
	}
	return nil
}

// mirrorEffort does through ACP what the command /effort is about to do, so that the
// agent tells of it.
func (o *offers) mirrorEffort(effort string) {
	if effort == "auto" {
		effort = contracts.Default
	}
	if o.effort.has(effort) {
		o.setEffort(effort, func(error) {}) // The command will say what is wrong.
	}
}
