package console

import (
	"fmt"
	"html"
	"html/template"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/linediff"
	"github.com/belay-run/belay/internal/wording"
)

var functions = template.FuncMap{
	"exact": exact, "plain": plain, "markdown": markdown, "diff": diff, "parsePatch": parsePatch,
	"address": address, "api": apiAddress, "changesAddress": changesAddress,
	"lasted": lasted, "short": short, "count": count, "abridge": contracts.Abridge, "indent": wording.Indent,
	"saysMore": saysMore, "beyondSummary": beyondSummary, "otherPaths": linediff.OtherPaths,
	"stall": wording.Stall, "lastOutcome": wording.LastOutcome, "inUse": wording.InUse, "settings": wording.Settings,
	"choice": wording.Choice, "standIn": wording.StandIn, "weakness": wording.Weakness, "inVain": wording.InVain,
	"usage": wording.Usage, "kinds": wording.Kinds, "costs": wording.Costs,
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

// unseen reports whether r could hide or reorder text, or pass for a space.
func unseen(r rune) bool {
	return r != '\n' && r != '\t' && r != ' ' && unicode.In(r,
		unicode.Cc, unicode.Cf, unicode.Z, unicode.Other_Default_Ignorable_Code_Point, unicode.Variation_Selector)
}

// unseenInProse lets through what emoji, Persian and French cannot do without.
func unseenInProse(r rune) bool {
	return unseen(r) && !strings.ContainsRune("\u200c\u200d\ufe0e\ufe0f\u00a0\u202f\u3000", r)
}

func spell(text string, hidden func(rune) bool, format string) string {
	var out strings.Builder
	for _, r := range text {
		if hidden(r) {
			fmt.Fprintf(&out, format, r)
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

// exact shows every character of a command, a path or a diff for what it is.
func exact(text string) template.HTML {
	marked := spell(html.EscapeString(text), unseen, `<mark class="unseen">%U</mark>`)
	return template.HTML(marked) //nolint:gosec // It has just been escaped.
}

// plain is for words, also where no markup can go.
func plain(text string) string {
	return spell(strings.ReplaceAll(text, "\r\n", "\n"), unseenInProse, "⟨%U⟩")
}

func address(r contracts.Ref, child string) string {
	return withQuery("/p/"+r.Project+"/t/"+r.Thread, "child", child)
}

func apiAddress(r contracts.Ref, verb string) string {
	return "/v1/projects/" + r.Project + "/threads/" + r.Thread + "/" + verb
}

func changesAddress(r contracts.Ref, child, run string) string {
	return withQuery(address(r, "")+"/changes", "child", child, "run", run)
}

// withQuery takes names and values in turn, and leaves out the empty.
func withQuery(path string, pairs ...string) string {
	query := url.Values{}
	for pair := range slices.Chunk(pairs, 2) {
		if pair[1] != "" {
			query.Set(pair[0], pair[1])
		}
	}
	return (&url.URL{Path: path, RawQuery: query.Encode()}).String()
}
