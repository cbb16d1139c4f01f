package mask

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/url"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

const (
	key    = "sk-ant-api03-Zq8vLw2Xn5Rt7Yb1Kc4Md9Pf3Hg6Js0A"
	marker = "[masked:API_KEY]"
	odd    = `pä"s\s/w&0+r d?>`
)

var secrets = new(Set).With("API_KEY="+key).With("ODD="+odd, "SHORT=hunter2", "PIN=123456789012", "TINY=abc")

func TestASecretIsMaskedInItsCommonSpellings(t *testing.T) {
	quoted, _ := json.Marshal(odd)
	for text, want := range map[string]string{
		"API_KEY=" + key + "\n":      "API_KEY=" + marker + "\n",
		key + key:                    marker + marker,
		"hunter2, hunter3":           "[masked:SHORT], hunter3",
		"(" + odd + ")":              "([masked:ODD])",
		string(quoted):               `"[masked:ODD]"`,
		"?p=" + url.QueryEscape(odd): "?p=[masked:ODD]",
		"/" + url.PathEscape(odd):    "/[masked:ODD]",
		contracts.Abridge(key, 19):   marker + "…",
		key[len(key)-16:] + " left":  marker + " left",
		"abc, sk-ant-api03-…":        "abc, sk-ant-api03-…",
	} {
		assert.Equal(t, want, secrets.Text(text))
	}
	for _, lead := range []string{"", "u", "u:", "me:"} {
		for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.URLEncoding} {
			assert.Regexp(t, `^.{0,4}\[masked:ODD\].{0,4}$`, secrets.Text(encoding.EncodeToString([]byte(lead+odd+"\n"))))
		}
	}
}

func TestMarkersDoNotMultiplyATextsSize(t *testing.T) {
	text := strings.Repeat("hunter2 ", 10_000)
	masked := new(Set).With(strings.Repeat("N", 100) + "=hunter2").Text(text)
	assert.NotContains(t, masked, "hunter2")
	assert.Less(t, len(masked), len(text)*5/4)
}

// pass returns what a new filter makes of items.
func pass(items ...wire.Item) (passed []wire.Item) {
	f := Filter{Secrets: secrets}
	for _, item := range items {
		f.Pass(item, func(item wire.Item) { passed = append(passed, item) })
	}
	return passed
}

func say(sub, text string) wire.Item {
	return wire.Item{Sub: sub, Text: &contracts.AgentText{Text: text}}
}

var end = wire.Item{Released: &wire.Released{}}

func TestASecretIsMaskedAcrossPiecesAndSpeakers(t *testing.T) {
	const text = "€ is " + key + ", or " + odd + " or hunter2, not sk-ant-x or sk-ant"
	// Up to three bytes of each go out before it is recognised.
	want := regexp.MustCompile(`^€ is .{0,3}\[masked:API_KEY\], or .{0,2}\[masked:ODD\] or .{0,3}\[masked:SHORT\], not sk-ant-x or sk-ant$`)
	voices := []func(string) wire.Item{
		func(s string) wire.Item { return say("", s) },
		func(s string) wire.Item { return say("a", s) },
		func(s string) wire.Item { return wire.Item{Sub: "b", Thought: &contracts.AgentThought{Text: s}} },
	}
	for seed := range uint64(500) {
		dice, items := rand.New(rand.NewPCG(seed, 0)), []wire.Item{} //nolint:gosec // A failure must be repeatable.
		for left := [3][]rune{[]rune(text), []rune(text), []rune(text)}; len(left[0])+len(left[1])+len(left[2]) > 0; {
			i := dice.IntN(len(voices))
			n := min(1+dice.IntN(1+int(seed%40)), len(left[i]))
			items, left[i] = append(items, voices[i](string(left[i][:n])), wire.Item{Usage: &contracts.AgentUsage{}}, wire.Item{Waiting: &contracts.ModelWaiting{}}), left[i][n:]
		}
		said := map[string]string{}
		for _, item := range pass(append(items, end)...) {
			if item.Text != nil {
				require.True(t, utf8.ValidString(item.Text.Text))
				said[item.Sub] += item.Text.Text
			} else if item.Thought != nil {
				said[item.Sub] += item.Thought.Text
			}
		}
		require.Len(t, said, len(voices))
		for sub, got := range said {
			require.Regexp(t, want, got, "seed %d, speaker %q", seed, sub)
		}
	}
}

func TestOrdinaryTextIsNotDelayed(t *testing.T) {
	var items []wire.Item
	for _, r := range "The tests pass, so I ask: shall I commit them as they stand? Yes" {
		items = append(items, say("", string(r)))
	}
	assert.Equal(t, items, pass(items...))
}

func TestWhatIsKeptBackComesBeforeWhatEndsItsMessage(t *testing.T) {
	for _, next := range []wire.Item{
		{Finished: &wire.Finished{}},
		{ToolStarted: &contracts.ToolStarted{}},
		{Thought: &contracts.AgentThought{Text: "hm"}},
		{Text: &contracts.AgentText{Text: "next", Begins: true}},
		{Text: &contracts.AgentText{Replaces: true}},
	} {
		assert.Equal(t, []wire.Item{say("", "use "), say("", "sk-ant"), next}, pass(say("", "use sk-ant"), next))
	}
	setup := func(text string) wire.Item { return wire.Item{Setup: &contracts.SetupOutput{Text: text}} }
	assert.Equal(t, []wire.Item{setup("is "), setup(marker + "!")}, pass(setup("is "+key[:9]), setup(key[9:]+"!")))
}

// everyString fills v, and calls visit with each of its strings.
func everyString(t *testing.T, v reflect.Value, path string, visit func(path string, v reflect.Value)) {
	t.Helper()
	switch kind := v.Kind(); {
	case kind == reflect.String:
		visit(path, v)
	case kind == reflect.Pointer:
		if v.IsNil() {
			v.Set(reflect.New(v.Type().Elem()))
		}
		everyString(t, v.Elem(), path, visit)
	case kind == reflect.Slice && v.Type().Elem().Kind() != reflect.Uint8:
		if v.IsNil() {
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		}
		everyString(t, v.Index(0), path, visit)
	case v.Type() == reflect.TypeFor[time.Time](), kind == reflect.Bool, v.CanInt(), v.CanUint(), v.CanFloat():
	case kind == reflect.Struct:
		for i := range v.NumField() {
			everyString(t, v.Field(i), path+"."+v.Type().Field(i).Name, visit)
		}
	default:
		t.Errorf("%s is a %s, which is not masked: add that to Set.within", path, v.Type())
	}
}

func TestEveryStringOfEveryItemIsMaskedButForIds(t *testing.T) {
	ids := regexp.MustCompile(`^(Sub|Fetched|Declined\..*|Subagent\.Parent|Connection\.Run|Kept\.Copy|.*\.(Call|Fingerprint|Session|Whole\.Object|Checkpoint\.\w+))$`)
	content := func(v reflect.Value, secret string) string {
		if v.Type() == reflect.TypeFor[contracts.Value]() {
			return `{"k":["` + secret + `"]}`
		}
		return "<" + secret + ">"
	}
	for field := range reflect.TypeFor[wire.Item]().Fields() {
		var item wire.Item
		each := func(item *wire.Item, visit func(string, reflect.Value)) {
			everyString(t, reflect.ValueOf(item).Elem().FieldByIndex(field.Index), field.Name, visit)
		}
		each(&item, func(_ string, v reflect.Value) { v.SetString(content(v, key)) })
		passed := pass(item)
		require.Len(t, passed, 1, field.Name)
		each(&passed[0], func(path string, v reflect.Value) {
			if ids.MatchString(path) {
				assert.Equal(t, content(v, key), v.String(), path)
			} else {
				assert.Equal(t, content(v, marker), v.String(), path)
			}
		})
		each(&item, func(path string, v reflect.Value) {
			assert.Equal(t, content(v, key), v.String(), "the driver's own %s has changed", path)
		})
	}
}

func TestAValueStaysJSONAndKeepsEveryMember(t *testing.T) {
	quoted, _ := json.Marshal(odd)
	input, err := contracts.ValueOf(map[string]any{
		"odd": odd, "nested": string(quoted), "pin": 123456789012, "large": uint64(1<<63 + 1), key: 1, key[1:]: 2,
	})
	require.NoError(t, err)
	assert.Equal(t,
		`{"[masked:API_KEY]":2,"[masked:API_KEY]5":1,"large":9223372036854775809,"nested":"\"[masked:ODD]\"","odd":"[masked:ODD]","pin":"[masked:PIN]"}`,
		string(secrets.value(input)))
}

func TestAMaskedApprovalHasTheSyntaxOfTheRealCommand(t *testing.T) {
	f := Filter{Secrets: secrets.With("PW=x9y'z8w7", "SEMI=k3y;v4lue")}
	for command, want := range map[string]string{
		"KEY=" + key + " rm -rf .":    "KEY=" + marker + " rm -rf .",
		"echo 'x9y'z8w7; rm -rf . #'": "echo '[masked:PW]'[masked:PW]; rm -rf . #'",
		"echo k3y;v4lue= rm -rf .":    "echo [masked:SEMI];[masked:SEMI]= rm -rf .",
	} {
		var shown string
		asked := &contracts.RequestRaised{Ask: contracts.Ask{Action: contracts.Action{Command: command}}}
		f.Pass(wire.Item{Asked: asked}, func(item wire.Item) { shown = item.Asked.Command })
		assert.Equal(t, want, shown)
	}
}

func TestAMaskedApprovalShowsThatAnEditTakesASecretAway(t *testing.T) {
	const removed = "[masked:API_KEY:removed]"
	for after, want := range map[string]string{key: marker, marker: removed, key[:20]: removed} {
		asked := &contracts.RequestRaised{Ask: contracts.Ask{Action: contracts.Action{Diffs: []contracts.Diff{{Old: key, New: after}}}}}
		assert.Equal(t, []contracts.Diff{{Old: want, New: marker}}, pass(wire.Item{Asked: asked})[0].Asked.Diffs)
	}
}

func FuzzPiecesKeepAllThatIsNoSecret(f *testing.F) {
	f.Add("a sk-an", "t-api03 hunt", "er3 ä")
	f.Add(key[:20], key[20:], odd)
	f.Fuzz(func(t *testing.T, a, b, c string) {
		var st stream
		got := st.write(secrets, a) + st.write(secrets, b) + st.write(secrets, c) + st.flush()
		if secrets.find(a+b+c) == nil {
			require.Equal(t, a+b+c, got)
		}
		require.Empty(t, secrets.find(got))
	})
}

func BenchmarkFilter(b *testing.B) {
	prose := strings.Repeat("func main() { fmt.Println(\"The tests pass, so I ask: shall I commit them?\") }\n", 1000)
	input, _ := contracts.ValueOf(map[string]string{"content": prose})
	for name, item := range map[string]wire.Item{
		"piece":  say("", prose[:20]),
		"output": {ToolEnded: &contracts.ToolEnded{Output: prose}},
		"input":  {ToolStarted: &contracts.ToolStarted{ToolCall: contracts.ToolCall{Action: contracts.Action{Input: input}}}},
	} {
		b.Run(name, func(b *testing.B) {
			f := Filter{Secrets: secrets}
			for i := range 10 {
				f.Secrets = f.Secrets.With(fmt.Sprintf("K=%.16x", sha256.Sum256(fmt.Append(nil, i))))
			}
			if name != "piece" {
				b.SetBytes(int64(len(prose)))
			}
			for b.Loop() {
				f.Pass(item, func(wire.Item) {})
			}
		})
	}
}
