package console

import (
	"fmt"
	"html/template"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/linediff"
	"github.com/belay-run/belay/internal/wording"
)

var functions = template.FuncMap{
	"exact": exact, "plain": plain, "markdown": markdown, "diff": diff, "indent": wording.Indent, "address": address, "lasted": lasted,
	"api": apiAddress, "parsePatch": parsePatch, "changesAddress": changesAddress, "short": short, "count": count,
	"abridge": contracts.Abridge, "saysMore": saysMore, "beyondSummary": beyondSummary, "otherPaths": otherPaths,
	"stall": wording.Stall, "lastOutcome": wording.LastOutcome, "inUse": wording.InUse, "settings": wording.Settings,
	"choice": wording.Choice, "standIn": wording.StandIn, "usage": wording.Usage, "kinds": wording.Kinds, "costs": wording.Costs,
	"partial": func() string { return wording.Partial },
	"number":  func(n any) string { return message.NewPrinter(language.English).Sprintf("%d", n) },
	"words":   func(word any) string { return strings.ReplaceAll(fmt.Sprint(word), "_", " ") },
	// pair passes two values to a template, as First and Second.
	"pair": func(first, second any) any { return struct{ First, Second any }{first, second} },
}

// short is a commit's id as people quote it.
func short(commit string) string { return commit[:min(len(commit), 10)] }

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return message.NewPrinter(language.English).Sprintf("%d %s", n, noun)
}

func lasted(d time.Duration) string {
	switch {
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	case d < time.Minute:
		return d.Round(100 * time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}

// saysMore reports whether an action's input has anything besides its command.
func saysMore(a contracts.Action) bool {
	bare, _ := contracts.ValueOf(map[string]string{"command": a.Command}) // It is one string.
	return a.Input != "" && a.Input != bare
}

// beyondSummary leaves out a command that the line above a call shows whole.
func beyondSummary(a contracts.Action) contracts.Action {
	if len(a.Command) <= 200 && !strings.Contains(a.Command, "\n") && !saysMore(a) {
		a.Command, a.Input = "", ""
	}
	return a
}

// otherPaths returns those that no diff names, such as where a link really leads.
func otherPaths(a contracts.Action) []string {
	return slices.DeleteFunc(slices.Clone(a.Paths), func(path string) bool {
		return slices.ContainsFunc(a.Diffs, func(d contracts.Diff) bool { return d.Path == path })
	})
}

type diffLine struct{ Kind, Text string }

var lineKinds = map[byte]string{'-': "removed", '+': "added", '@': "hunk", '\\': "hunk"}

// change is what a call does to a file. Unshown tallies the lines after Lines, if there are any.
type change struct {
	Lines                []diffLine
	Path, Tally, Unshown string
}

func diff(diffs []contracts.Diff) (changes []change) {
	for _, file := range linediff.Files(diffs) {
		c, shown := change{Path: file.Path, Tally: file.Tally()}, min(len(file.Lines), mostLines)
		for _, line := range file.Lines[:shown] {
			c.Lines = append(c.Lines, diffLine{lineKinds[line[0]], line})
		}
		if shown < len(file.Lines) {
			c.Unshown = file.Lines[shown:].Tally()
		}
		changes = append(changes, c)
	}
	return changes
}
