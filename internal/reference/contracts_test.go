package reference

import (
	"cmp"
	"fmt"
	"go/types"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/belay-run/belay/contracts"
)

// bodies is a page about the types of package contracts. It ends with those that it has linked to.
type bodies struct {
	*Page
	source *Source
	linked map[string]reflect.Type
}

func newBodies(t *testing.T, title string) bodies {
	t.Helper()
	return bodies{NewPage(title, "package contracts"), Read(t, "contracts"), map[string]reflect.Type{}}
}

// words returns the constants of a type.
func (b bodies) words(t reflect.Type) []Decl {
	return slices.DeleteFunc(b.source.Constants(""), func(d Decl) bool {
		return d.Type == nil || types.ExprString(d.Type) != t.Name()
	})
}

// link names the type of a field.
func (b bodies) link(t reflect.Type) string {
	switch kind := t.Kind(); {
	case t == reflect.TypeFor[time.Time]():
		return "time"
	case t == reflect.TypeFor[[]byte]():
		return "bytes"
	case t == reflect.TypeFor[contracts.Value](), kind == reflect.Interface:
		return "any"
	case t == reflect.TypeFor[contracts.Event]():
		return "[Event](events.md)"
	case t == reflect.TypeFor[contracts.Verb]():
		return "[verb](subjects.md#commands)"
	case kind == reflect.Pointer:
		return b.link(t.Elem())
	case kind == reflect.Slice, kind == reflect.Map:
		return map[reflect.Kind]string{reflect.Slice: "list of ", reflect.Map: "map of "}[kind] + b.link(t.Elem())
	case kind == reflect.Struct, len(b.words(t)) > 0:
		b.linked[t.Name()] = t
		return fmt.Sprintf("[%s](#type-%s)", t.Name(), strings.ToLower(t.Name()))
	case kind == reflect.String, kind == reflect.Bool:
		return kind.String()
	}
	return "number"
}

// describe adds a type's comment, and its fields or its words.
func (b bodies) describe(t reflect.Type) {
	doc, _ := b.source.Type(t.Name(), "json")
	b.Text(b.nameEvents(Predicate(t.Name(), doc)))
	if t.Kind() == reflect.Struct {
		b.Table("Field", "Type", "Meaning")
		b.fields(t)
		return
	}
	b.Table("Word", "Meaning")
	for _, word := range b.words(t) {
		b.Row(Code(b.source.Value(word.Value)), b.source.Meaning(word))
	}
}

func (b bodies) fields(t reflect.Type) {
	_, docs := b.source.Type(t.Name(), "json")
	for f := range t.Fields() {
		switch name, options, _ := strings.Cut(f.Tag.Get("json"), ","); {
		case name != "":
			optional := map[bool]string{true: "?"}[options != ""]
			b.FieldRow(name, b.nameEvents(docs[name]), Code(name)+optional, b.link(f.Type))
		case f.Anonymous && f.Type != reflect.TypeFor[contracts.Header]():
			b.fields(f.Type)
		}
	}
}

// nameEvents puts run.ended in place of RunEnded, and "a delete" in place of "a Delete".
func (bodies) nameEvents(text string) string {
	for name, payload := range contracts.PayloadTypes() {
		text = strings.ReplaceAll(text, payload.Name(), Code(name))
	}
	for verb, body := range contracts.CommandTypes() {
		if verb != contracts.VerbStop { // The manual says "a Stop" too.
			text = regexp.MustCompile(`\b([Aa]|the) `+body.Name()+`\b`).ReplaceAllString(text, "$1 "+Code(verb))
		}
	}
	return text
}

// finish adds the types that the page links to, and those that they do in turn.
func (b bodies) finish(t *testing.T, file string) {
	t.Helper()
	for found := 0; found < len(b.linked); {
		found = len(b.linked)
		for _, linked := range slices.Collect(maps.Values(b.linked)) {
			bodies{NewPage("", ""), b.source, b.linked}.describe(linked)
		}
	}
	b.Text("## Types")
	for _, name := range slices.Sorted(maps.Keys(b.linked)) {
		b.Text("### Type " + name)
		b.describe(b.linked[name])
	}
	b.Check(t, file)
}

const aboutFields = "A field with ? may be absent. Readers must ignore the fields, words and events that they do not know."

func TestGeneratedSubjects(t *testing.T) {
	b := newBodies(t, "Subjects")
	ref := contracts.Ref{Project: "<project>", Thread: "<thread>"}
	b.Table("Subject", "Use")
	for _, subject := range [][2]string{
		{"CommandSubject", contracts.CommandSubject(ref, "<verb>")},
		{"APISubject", contracts.APISubject(ref, "<verb>")},
		{"ProjectSubject", contracts.ProjectSubject(ref.Project, "<verb>")},
		{"EventsSubject", contracts.EventsSubject(ref)},
		{"LiveSubject", contracts.LiveSubject(ref)},
		{"ReplyPrefix", contracts.ReplyPrefix(ref.Project)},
	} {
		b.Row(Code(subject[1]), b.source.Meaning(b.source.Decl(subject[0])))
	}
	bus := Read(t, "internal/bus")
	for _, name := range []string{"HealthSubject", "RoomSubject"} {
		b.Row(Code(bus.Value(bus.Decl(name).Value)), "Belay's own request about the store. Its answer may change.")
	}
	b.Text("Bodies are JSON or MessagePack, with the same field names, and a reply has its request's encoding. "+
		"An empty body is `{}`, and an unknown field is refused.", aboutFields)

	commands := slices.DeleteFunc(contracts.Verbs(), func(s contracts.VerbSpec) bool { return !s.Command })
	b.Text("## Commands", "Each is answered with a "+b.link(reflect.TypeFor[contracts.Receipt]())+
		", whose "+b.link(reflect.TypeFor[contracts.Code]())+" says why it was refused. Each role includes those before it: "+
		"viewer, sender, approver, admin.")
	b.Table("Verb", "Role", "Does")
	for _, spec := range commands {
		b.Row(fmt.Sprintf("[`%s`](#%[1]s)", spec.Verb), spec.Role.String(), spec.Summary)
	}
	b.Text("### Every command")
	b.describe(reflect.TypeFor[contracts.Header]())
	for _, spec := range commands {
		b.Text("### " + Code(spec.Verb))
		b.describe(spec.Body)
		if spec.Target == contracts.OnFamily {
			b.Text("It takes no `child`.")
		}
	}

	b.Text("## Queries")
	b.Table("Verb", "About", "Role", "Body", "Answer", "Gives")
	for _, spec := range slices.DeleteFunc(contracts.Verbs(), func(s contracts.VerbSpec) bool { return s.Command }) {
		var links [2]string
		for i, t := range []reflect.Type{spec.Body, spec.Answer} {
			if t != nil {
				links[i] = b.link(t)
			}
		}
		about := cmp.Or(map[contracts.Target]string{contracts.OnProject: "project"}[spec.Target], "thread")
		b.Row(Code(spec.Verb), about, spec.Role.String(), links[0], links[1], spec.Summary)
	}

	for _, kind := range []string{"Header", "Stream", "Bucket"} {
		b.Text("## " + kind + "s")
		b.Table(kind, "Holds")
		for _, source := range []*Source{b.source, bus} {
			for _, d := range source.Constants(kind) {
				assert.NotEmpty(t, d.Doc, "give %s a comment", d.Name)
				b.Row(Code(source.Value(d.Value)), source.Meaning(d))
			}
		}
	}
	b.Row(Code(contracts.BlobBucket(ref.Project)), b.source.Meaning(b.source.Decl("BlobBucket")))
	var records []string
	for _, record := range []any{contracts.StopMarker{}, contracts.Lease{}, contracts.Node{}, contracts.Drain{}} {
		records = append(records, b.link(reflect.TypeOf(record)))
	}
	b.Text("The values are JSON: " + strings.Join(records, ", ") + ".")
	b.finish(t, "subjects.md")
}

func TestGeneratedEvents(t *testing.T) {
	b := newBodies(t, "Events")
	b.describe(reflect.TypeFor[contracts.Event]())
	b.Text(aboutFields, "## Commits")
	b.describe(reflect.TypeFor[contracts.Commit]())
	b.Text("## The data of each event")
	payloads := contracts.PayloadTypes()
	for _, name := range slices.Sorted(maps.Keys(payloads)) {
		b.Text("### " + Code(name))
		b.describe(payloads[name])
	}
	b.finish(t, "events.md")
}
