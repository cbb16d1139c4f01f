// Package mask replaces secrets with a marker that names their variable, such as
// [masked:OPENAI_API_KEY].
//
// It is for accidents, such as an approved `env`. An agent that wants to pass a
// secret on can always spell it in a way that is not known here.
package mask

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"maps"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

const (
	// Shortest is the length below which a value is not masked. It would turn up by chance.
	Shortest = 6
	// fragment is the length from which a part of a secret is masked too, as after a cut
	// or a line break. It exceeds what all keys of a kind begin with, such as sk-ant-api03-.
	fragment = 16
	// shortMarker is the marker for a text that the names have made too long.
	shortMarker = "[***]"
)

// Set is some secrets. It never changes, and the nil Set masks nothing.
type Set struct {
	pairs []string
	// needles are sorted.
	needles []needle
	// starts has a bit for the beginning of each needle, so that most text needs no search.
	starts [1 << 11]uint64
}

// A needle is a fragment of one spelling of a secret, or all of a short one.
type needle struct{ text, marker string }

// With returns s with further secrets, each as NAME=value.
func (s *Set) With(pairs ...string) *Set {
	if len(pairs) == 0 {
		return s
	}
	if s != nil {
		pairs = slices.Concat(s.pairs, pairs)
	}
	next := &Set{pairs: pairs}
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		if len(value) < Shortest {
			continue
		}
		marker := markerOf(name)
		for _, form := range spellings(value) {
			for i, size := 0, min(len(form), fragment); i+size <= len(form); i++ {
				word, bit := startOf(form[i:])
				next.starts[word] |= bit
				next.needles = append(next.needles, needle{form[i : i+size], marker})
			}
		}
	}
	slices.SortStableFunc(next.needles, func(a, b needle) int { return cmp.Compare(a.text, b.text) })
	next.needles = slices.CompactFunc(next.needles, func(a, b needle) bool { return a.text == b.text })
	return next
}

// markerOf returns one word to a shell, so that a masked command has the words that it
// had. To the policy it is a pattern, which could stand for anything.
func markerOf(name string) string {
	const longest = 48
	return "[masked:" + strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' {
			return r
		}
		return '_'
	}, name[:min(len(name), longest)]) + "]"
}

// spellings are the ways in which programs commonly print a value.
func spellings(value string) []string {
	quoted, _ := json.Marshal(value) // A string always encodes.
	escaped := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(value)
	query := url.QueryEscape(value)
	forms := []string{
		value, string(quoted[1 : len(quoted)-1]), escaped, strings.ReplaceAll(escaped, "/", `\/`),
		query, strings.ReplaceAll(query, "+", "%20"), strings.ReplaceAll(query, "%2F", "/"), url.PathEscape(value),
	}
	// Within longer data, the value may begin at any byte of a group of three. The
	// characters that it shares with its neighbours are left out.
	for lead := range 3 {
		for _, encoding := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
			encoded := encoding.EncodeToString(append(make([]byte, lead), value...))
			forms = append(forms, encoded[(8*lead+5)/6:8*(lead+len(value))/6])
		}
	}
	slices.Sort(forms)
	return slices.Compact(forms)
}

// opening is how many bytes startOf reads.
const opening = 4

// startOf returns the place in Set.starts for the beginning of text.
func startOf(text string) (word uint32, bit uint64) {
	hash := binary.LittleEndian.Uint32([]byte(text[:opening])) * 0x9E3779B1 >> 15
	return hash >> 6, 1 << (hash & 63)
}

// from returns the needles from the first that does not sort before text.
func (s *Set) from(text string) []needle {
	i, _ := slices.BinarySearchFunc(s.needles, text, func(n needle, text string) int { return cmp.Compare(n.text, text) })
	return s.needles[i:]
}

// A span is a stretch of text that is to be replaced.
type span struct {
	start, end int
	marker     string
}

// find returns spans in order. They do not overlap, and split no character.
func (s *Set) find(text string) (spans []span) {
	if s == nil {
		return nil
	}
	for i := 0; i+Shortest <= len(text); i++ {
		if word, bit := startOf(text[i:]); s.starts[word]&bit == 0 {
			continue
		}
		found := s.longestAt(text[i:])
		if found.text == "" {
			continue
		}
		start, end := runeEdge(text, i, -1), runeEdge(text, i+len(found.text), +1)
		if last := len(spans) - 1; last >= 0 && start < spans[last].end {
			spans[last].end = max(spans[last].end, end)
		} else {
			spans = append(spans, span{start, end, found.marker})
		}
	}
	return spans
}

func (s *Set) longestAt(text string) (longest needle) {
	for _, n := range s.from(text[:Shortest]) {
		if n.text > text {
			break
		}
		if strings.HasPrefix(text, n.text) {
			longest = n
		}
	}
	return longest
}

// runeEdge steps from i to the nearest place between two characters.
func runeEdge(text string, i, step int) int {
	for steps := 1; steps < utf8.UTFMax && i > 0 && i < len(text) && !utf8.RuneStart(text[i]); steps++ {
		i += step
	}
	return i
}

// Text returns text without the secrets.
func (s *Set) Text(text string) string { return replace(text, s.find(text)) }

// replace bounds how far the markers lengthen a text, as it has to fit a message.
func replace(text string, spans []span) string {
	if len(spans) == 0 {
		return text
	}
	var out strings.Builder
	out.Grow(len(text))
	done, room := 0, 512+len(text)/8
	for _, found := range spans {
		room -= len(found.marker) - (found.end - found.start)
		if room < 0 && found.marker != "" {
			found.marker = shortMarker
		}
		out.WriteString(text[done:found.start])
		out.WriteString(found.marker)
		done = found.end
	}
	out.WriteString(text[done:])
	return out.String()
}

// command is Text for a command that someone is to judge. It leaves those characters of
// a secret that mean something to a shell: behind a marker, a quote or a semicolon could
// make a second command look like an argument of the first.
func (s *Set) command(command string) string {
	const syntax = " \t\r\n'\"`\\$;&|<>(){}#"
	var parts []span
	for _, found := range s.find(command) {
		for start := found.start; start < found.end; {
			size := strings.IndexAny(command[start:found.end], syntax)
			if size < 0 {
				size = found.end - start
			}
			if size > 0 {
				parts = append(parts, span{start, start + size, found.marker})
			}
			start += size + 1
		}
	}
	return replace(command, parts)
}

// old is Text for what an edit replaces. A secret that the edit does not keep has a marker
// of its own, or an edit that cuts it, or overwrites it with its marker, would look like none.
func (s *Set) old(diff contracts.Diff) string {
	kept := map[string]int{}
	for _, found := range s.find(diff.New) {
		kept[diff.New[found.start:found.end]]++
	}
	spans := s.find(diff.Old)
	for i, found := range spans {
		secret := diff.Old[found.start:found.end]
		kept[secret]--
		if kept[secret] < 0 {
			spans[i].marker = strings.TrimSuffix(found.marker, "]") + ":removed]"
		}
	}
	return replace(diff.Old, spans)
}

// spared are the only fields that are not masked. Programs look things up by them. A
// declined message goes back to the queue, and is in the journal already.
var spared = map[reflect.Type][]string{
	reflect.TypeFor[wire.Item]():                  {"Sub", "Fetched", "Declined"},
	reflect.TypeFor[wire.Subagent]():              {"Parent"},
	reflect.TypeFor[wire.Connection]():            {"Fingerprint", "Run"},
	reflect.TypeFor[contracts.ToolCall]():         {"Call"},
	reflect.TypeFor[contracts.ToolEnded]():        {"Call"},
	reflect.TypeFor[contracts.Ask]():              {"Call", "Fingerprint"},
	reflect.TypeFor[contracts.EnvironmentReady](): {"Session"},
	reflect.TypeFor[contracts.SessionChanged]():   {"Session"},
	reflect.TypeFor[contracts.SessionSaved]():     {"Session", "Copy"},
	reflect.TypeFor[contracts.Checkpoint]():       {"Base", "Began", "Commit"},
	reflect.TypeFor[contracts.Blob]():             {"Object"},
}

func (s *Set) item(item wire.Item) wire.Item {
	masked := item
	s.within(reflect.ValueOf(&masked).Elem())
	if item.Asked != nil {
		masked.Asked.Command = s.command(item.Asked.Command)
		for i, diff := range item.Asked.Diffs {
			masked.Asked.Diffs[i].Old = s.old(diff)
		}
	}
	return masked
}

// within masks every string in v, so that no new field can be forgotten. It copies what
// v points to, as the driver goes on using that.
func (s *Set) within(v reflect.Value) {
	switch kind := v.Kind(); {
	case v.IsZero():
	case v.Type() == reflect.TypeFor[contracts.Value]():
		v.SetString(string(s.value(contracts.Value(v.String()))))
	case kind == reflect.String:
		v.SetString(s.Text(v.String()))
	case kind == reflect.Pointer:
		clone := reflect.New(v.Type().Elem())
		clone.Elem().Set(v.Elem())
		s.within(clone.Elem())
		v.Set(clone)
	case kind == reflect.Slice:
		v.Set(reflect.AppendSlice(reflect.MakeSlice(v.Type(), 0, v.Len()), v))
		for i := range v.Len() {
			s.within(v.Index(i))
		}
	case kind == reflect.Struct:
		for i := range v.NumField() {
			field := v.Field(i)
			if field.CanSet() && !field.IsZero() && !slices.Contains(spared[v.Type()], v.Type().Field(i).Name) {
				s.within(field)
			}
		}
	}
}

// value masks the strings in JSON, and not its text, where a secret may share an escape.
func (s *Set) value(v contracts.Value) contracts.Value {
	if !strings.Contains(string(v), `\`) && s.find(string(v)) == nil {
		return v
	}
	var tree any
	decoder := json.NewDecoder(strings.NewReader(string(v)))
	decoder.UseNumber()
	_ = decoder.Decode(&tree) // A Value is JSON.
	tree, changed := s.tree(tree)
	if changed {
		v, _ = contracts.ValueOf(tree) // It has the shape of a Value.
	}
	return v
}

func (s *Set) tree(node any) (_ any, changed bool) {
	switch node := node.(type) {
	case string:
		masked := s.Text(node)
		return masked, masked != node
	case json.Number:
		if masked := s.Text(string(node)); masked != string(node) {
			return masked, true
		}
	case []any:
		for i, element := range node {
			masked, differs := s.tree(element)
			node[i], changed = masked, changed || differs
		}
	case map[string]any:
		for i, key := range slices.Sorted(maps.Keys(node)) {
			masked, differs := s.tree(node[key])
			delete(node, key)
			name := s.Text(key)
			// Two members must not become one, which would hide the other.
			for base, n := name, i; has(node, name); n++ {
				name = base + strconv.Itoa(n)
			}
			node[name], changed = masked, changed || differs || name != key
		}
	}
	return node, changed
}

func has(object map[string]any, key string) bool {
	_, found := object[key]
	return found
}

// Filter masks the items of one environment, in their order. It is not safe for
// concurrent use.
type Filter struct {
	Secrets *Set
	// texts has an entry for each kind of text of each speaker.
	texts []*text
}

type kind int

const (
	reply kind = iota
	thought
	setupOutput
)

type text struct {
	sub  string
	kind kind
	stream
}

// Pass gives put what is to be reported now that item has come. It changes nothing
// that item points to.
func (f *Filter) Pass(item wire.Item, put func(wire.Item)) {
	if f.Secrets == nil {
		put(item)
		return
	}
	switch {
	case item.Text != nil:
		piece, t := *item.Text, f.turnTo(item.Sub, reply, put)
		if piece.Begins || piece.Replaces {
			t.release(put)
		}
		piece.Text = t.write(f.Secrets, piece.Text)
		put(wire.Item{Sub: item.Sub, Text: &piece})
	case item.Thought != nil:
		t := f.turnTo(item.Sub, thought, put)
		t.put(t.write(f.Secrets, item.Thought.Text), put)
	case item.Setup != nil && item.Setup.Command == "":
		t := f.turnTo(item.Sub, setupOutput, put)
		t.put(t.write(f.Secrets, item.Setup.Text), put)
	default:
		f.endTexts(item, put)
		put(f.Secrets.item(item))
	}
}

// turnTo returns the text that a speaker goes on with, and ends its others.
func (f *Filter) turnTo(sub string, k kind, put func(wire.Item)) (current *text) {
	for _, t := range f.texts {
		switch {
		case t.sub == sub && t.kind == k:
			current = t
		case t.sub == sub:
			t.release(put)
		}
	}
	if current == nil {
		current = &text{sub: sub, kind: k}
		f.texts = append(f.texts, current)
	}
	return current
}

// endTexts releases what has to come before item.
func (f *Filter) endTexts(item wire.Item, put func(wire.Item)) {
	// These can come in the middle of a sentence.
	if item.Usage != nil || item.Waiting != nil || item.Offered != nil || item.Background != nil ||
		item.Title != "" || item.ToolUpdated != nil || item.ToolEnded != nil || item.Connection != nil ||
		item.Blocked != nil {
		return
	}
	last := item.Released != nil || item.Unproven != ""
	for _, t := range f.texts {
		if last || t.sub == item.Sub {
			t.release(put)
		}
	}
	if item.Subagent != nil && item.Subagent.Ended != "" {
		f.texts = slices.DeleteFunc(f.texts, func(t *text) bool { return t.sub == item.Sub })
	}
}

func (t *text) release(put func(wire.Item)) { t.put(t.flush(), put) }

func (t *text) put(piece string, put func(wire.Item)) {
	switch {
	case piece == "":
	case t.kind == reply:
		put(wire.Item{Sub: t.sub, Text: &contracts.AgentText{Text: piece}})
	case t.kind == thought:
		put(wire.Item{Sub: t.sub, Thought: &contracts.AgentThought{Text: piece}})
	default:
		put(wire.Item{Setup: &contracts.SetupOutput{Text: piece}})
	}
}

// A stream masks a text that comes in pieces.
//
// It keeps back the end of a piece only if that is at least four bytes of a needle,
// which ordinary text hardly ever is. Up to three bytes of a secret can therefore go
// out before it is recognised. It remembers those, so that the rest is still masked.
type stream struct {
	// sent is the end of what has gone out, as it was before the masking. Held follows it.
	sent, held string
	// masked is set if the last that went out was a marker.
	masked bool
}

// write returns what can go out, now that piece has come.
func (st *stream) write(s *Set, piece string) string {
	text, from := st.sent+st.held+piece, len(st.sent)
	until := max(from, s.undecided(text))
	var spans []span
	for _, found := range s.find(text) {
		if found.end <= from {
			continue
		}
		if found.start < from && st.masked {
			found.marker = "" // It goes on with the one that has gone out.
		}
		until = max(until, found.end)
		spans = append(spans, span{max(found.start-from, 0), found.end - from, found.marker})
	}
	if until > from {
		st.masked = len(spans) > 0 && spans[len(spans)-1].end == until-from
	}
	st.sent, st.held = strings.Clone(text[max(until-fragment, 0):until]), strings.Clone(text[until:])
	return replace(text[from:until], spans)
}

// flush gives up waiting for the rest of what may be a secret.
func (st *stream) flush() (held string) {
	held, st.held = st.held, ""
	if held != "" {
		sent := st.sent + held
		st.sent, st.masked = sent[max(len(sent)-fragment, 0):], false
	}
	return held
}

// undecided returns where the end of text begins to look like a needle, or else its length.
func (s *Set) undecided(text string) int {
	for i := max(len(text)-fragment+1, 0); i+opening <= len(text); i++ {
		if word, bit := startOf(text[i:]); s.starts[word]&bit == 0 {
			continue
		}
		if next := s.from(text[i:]); len(next) > 0 && strings.HasPrefix(next[0].text, text[i:]) {
			return runeEdge(text, i, -1)
		}
	}
	return len(text)
}
