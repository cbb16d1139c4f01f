package contracts

import (
	"reflect"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var encodings = []Encoding{JSON, MessagePack}

func marshal(tb testing.TB, e Encoding, v any) []byte {
	tb.Helper()
	body, err := e.Marshal(v)
	require.NoError(tb, err)
	return body
}

// fill gives every field a value of its own, so that none is omitted or mistaken
// for another.
func fill(v reflect.Value, n *int) {
	*n++
	switch {
	case v.Type() == reflect.TypeFor[time.Time]():
		v.Set(reflect.ValueOf(time.Unix(int64(*n), 123456789).UTC()))
	case v.Type() == reflect.TypeFor[Value]():
		v.SetString(`{"a":[1,-2,0.5,null,true],"b":"<é>"}`)
	case v.Type() == reflect.TypeFor[Event]():
		v.Set(reflect.ValueOf(eventOf(new(RunEnded))))
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			fill(v.Field(i), n)
		}
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), n)
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0), n)
	case v.Kind() == reflect.Map:
		v.Set(reflect.ValueOf(map[string]float64{"USD": float64(*n) + 0.5}))
	case v.Kind() == reflect.String:
		v.SetString("text " + strconv.Itoa(*n))
	case v.Kind() == reflect.Bool:
		v.SetBool(true)
	default:
		v.Set(reflect.ValueOf(*n).Convert(v.Type()))
	}
}

func eventOf(p Payload) Event {
	return Event{Seq: 1, Time: time.Unix(1, 2).UTC(), Type: TypeOf(p), Child: "c", Run: "r1", Actor: "ann", Data: p}
}

// MessagePack silently stops inlining an embedded struct when one of its names
// is shadowed, so each type is tried.
func TestBothEncodingsSayTheSame(t *testing.T) {
	samples := []any{
		&Commit{}, &Receipt{}, &Thread{}, &EventsQuery{}, &EventPage{}, &ThreadsQuery{}, &ThreadPage{},
		&RequestPage{}, &Node{}, &Lease{}, &StopMarker{}, &ScheduleList{},
	}
	for _, p := range payloads {
		samples = append(samples, p)
	}
	for _, body := range CommandTypes() {
		samples = append(samples, reflect.New(body).Interface())
	}
	for _, sample := range samples {
		typ := reflect.TypeOf(sample).Elem()
		t.Run(typ.Name(), func(t *testing.T) {
			empty, full := reflect.New(typ), reflect.New(typ)
			fill(full.Elem(), new(int))
			for _, v := range []any{empty.Interface(), full.Interface()} {
				if p, ok := v.(Payload); ok {
					v = new(eventOf(p))
				}
				converted, err := ToJSON(marshal(t, MessagePack, v))
				require.NoError(t, err)
				require.JSONEq(t, string(marshal(t, JSON, v)), string(converted))
				for _, e := range encodings {
					back := reflect.New(reflect.TypeOf(v).Elem()).Interface()
					require.NoError(t, Unmarshal(marshal(t, e, v), back))
					require.Equal(t, v, back, e)
				}
			}
		})
	}
}

func TestPackedTimesComeBackInUTC(t *testing.T) {
	when := time.Date(2030, 1, 1, 9, 0, 0, 0, time.FixedZone("east", 9*3600))
	var page EventPage
	require.NoError(t, Unmarshal(marshal(t, MessagePack, EventPage{Events: []Event{{Time: when}}}), &page))
	require.Equal(t, when.UTC(), page.Events[0].Time)
}

func TestReadersPassOverWhatTheyDoNotKnow(t *testing.T) {
	type m = map[string]any
	for _, e := range encodings {
		var c Commit
		require.NoError(t, Unmarshal(marshal(t, e, m{"v": 1, "later": m{"a": 1}, "events": []m{
			{"type": "run.ended", "later": 1, "data": m{"outcome": "melted", "later": []int{1}}},
			{"type": "moon.rose", "data": m{"phase": 0.5}},
			{"type": "moon.set"},
			{"type": "queue.held", "data": nil},
		}}), &c))
		require.Equal(t, []Event{
			{Type: "run.ended", Data: &RunEnded{Outcome: "melted"}},
			{Type: "moon.rose", Data: &Unknown{`{"phase":0.5}`}},
			{Type: "moon.set", Data: &Unknown{}},
			{Type: "queue.held", Data: &QueueHeld{}},
		}, c.Events, e)

		var relayed Commit
		require.NoError(t, Unmarshal(marshal(t, e, c), &relayed))
		require.Equal(t, c, relayed, e)
	}
}

func TestValuesAreCanonical(t *testing.T) {
	for text, want := range map[string]Value{
		` { "b": 1.0, "a": {"d": 1e2, "c": "\u00e9\u003c"} } `: `{"a":{"c":"é<","d":100},"b":1}`,
		`[18446744073709551615,-9223372036854775808]`:          `[18446744073709551615,-9223372036854775808]`,
		`[0,-0,-0.0]`: `[0,0,0]`,
		`[{},[],""]`:  `[{},[],""]`,
		`null`:        ``,
	} {
		var got, back struct{ V Value }
		require.NoError(t, Unmarshal([]byte(`{"V":`+text+`}`), &got))
		require.Equal(t, want, got.V)
		require.NoError(t, Unmarshal(marshal(t, MessagePack, got), &back))
		require.Equal(t, want, back.V)
	}
}

func TestTheDeepestValueFitsInACommit(t *testing.T) {
	var tree any = 1
	for range MaxDepth {
		tree = []any{tree}
	}
	input, err := ValueOf(tree)
	require.NoError(t, err)
	commit := Commit{Events: []Event{eventOf(&ToolStarted{ToolCall: ToolCall{Action: Action{Input: input}}})}}
	var back Commit
	require.NoError(t, Unmarshal(marshal(t, MessagePack, commit), &back))
	require.Equal(t, commit, back)

	_, err = ValueOf([]any{tree})
	require.ErrorIs(t, err, errTooDeep)
}
