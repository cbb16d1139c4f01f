package contracts

import (
	"bytes"
	"encoding/json"
	"io"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"github.com/vmihailenco/msgpack/v5"
)

// What the guard lets through, the decoder reads to its last byte.
func FuzzGuard(f *testing.F) {
	f.Add(marshal(f, MessagePack, map[string]any{"a": []any{1, -200, 0.5, "é", []byte{1}, time.Unix(1, 1), nil}}))
	f.Add([]byte("\xdd\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, body []byte) {
		if guard(body) != nil {
			return
		}
		rest := bytes.NewReader(body)
		require.NoError(t, msgpack.NewDecoder(rest).Skip())
		_, err := rest.ReadByte()
		require.ErrorIs(t, err, io.EOF)
		require.ErrorIs(t, guard(body[:len(body)-1]), errTruncated)
	})
}

// A command means the same when it is sent again in either encoding, and a refusal
// is bounded text.
func FuzzCommand(f *testing.F) {
	for _, body := range []string{
		`{"id":"1","text":"hi","mode":" Queue","workspace":{"dir":"/a/../b"},"attachments":[{"object":"o"}]}`,
		`{"text":"hi","tools":[{"name":"f","input_schema":{"type":"object"}}]}`,
		`{"request":"Q1","value":{"a":[1e3,0.5,-0.0]}}`, `{"request":"q1","decision":"ALLOW","remember":"thread"}`,
		`{"message":"m","before":"n"}`, `{"message":"m","text":"t"}`, `{"run":"R1","child":"C1"}`, `{"schedule":"s"}`,
		`{"text":"t","cron":"0 9 * * MON-7","zone":"Europe/Paris"}`, `{"text":"t","at":"2030-01-31 09:00"}`,
		"\xef\xbb\xbf{}", "", "\x82\xa7request\xa2q1\xa5value\xca\x3d\xcc\xcc\xcd",
	} {
		f.Add([]byte(body))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		for _, verb := range CommandVerbs() {
			cmd, no := ParseCommand(verb, body)
			if no != nil {
				require.LessOrEqual(t, len(no.Detail), 2*MaxReason)
				require.True(t, utf8.ValidString(no.Detail), "%q", no.Detail)
				continue
			}
			require.Equal(t, cmd.Head().ID, PeekID(body))
			for _, e := range encodings {
				again, no := ParseCommand(verb, marshal(t, e, cmd))
				require.Nil(t, no, "%s in %s", verb, e)
				require.Equal(t, string(marshal(t, JSON, cmd)), string(marshal(t, JSON, again)), "%s in %s", verb, e)
			}
		}
	})
}

// A Value is canonical: neither encoding changes it.
func FuzzValue(f *testing.F) {
	for _, body := range []string{
		`{"b":[1.0,1e21,-0.0,18446744073709551615],"a":"\ud800<"}`, "null", "[9223372036854775808.5]", "\x91\xcb\x80\x00\x00\x00\x00\x00\x00\x00",
		"\x91\xca\x3d\xcc\xcc\xcd", "\x91\xd6\xff\x00\x00\x00\x01",
	} {
		f.Add([]byte(body))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		var value Value
		if Unmarshal(body, &value) != nil {
			return
		}
		require.True(t, value == "" || json.Valid([]byte(value)))
		for _, e := range encodings {
			var again []Value
			require.NoError(t, Unmarshal(marshal(t, e, []Value{value}), &again))
			require.Equal(t, []Value{value}, again, e)
		}
	})
}

// JSON means to Belay what it means to the standard library. Fingerprints rest on that.
func FuzzJSONTree(f *testing.F) {
	for _, text := range []string{
		` {"a\\" : [ 1 ,-2.50,true,false, null ,{ },[]],"\"":"\u00e9\ud800\n]"} `, `""`, "0",
		"[5e-324,2.4703282292062327e-324,2.4703282292062328E-324,-1e-400,1.7976931348623157e+308,2.2250738585072011e-308,1e0100]",
	} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		JSON.tooManyValues(text)
		PeekID(text)
		tree, err := JSON.tree(text)
		if err != nil {
			return
		}
		var want, got any
		require.NoError(t, json.Unmarshal(text, &want))
		require.NoError(t, json.Unmarshal(marshal(t, JSON, tree), &got))
		require.Equal(t, want, got)
	})
}

// An event that was read can be stored, and then reads the same.
func FuzzEvent(f *testing.F) {
	for _, e := range encodings {
		f.Add(marshal(f, e, eventOf(&RequestRaised{Ask: Ask{Action: Action{Input: `{"a":[1,0.5]}`, Whole: &Blob{}}}})))
		f.Add(marshal(f, e, eventOf(&AgentUsage{Cost: 0.5})))
		f.Add(marshal(f, e, Event{Type: "later", Data: &Unknown{`[1]`}}))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		var first, second Event
		if Unmarshal(body, &first) != nil || first.Data == nil {
			return
		}
		if _, unknown := first.Data.(*Unknown); !unknown {
			require.Equal(t, first.Type, TypeOf(first.Data))
		}
		stored := marshal(t, MessagePack, first)
		require.NoError(t, Unmarshal(stored, &second))
		require.Len(t, marshal(t, MessagePack, second), len(stored)) // Maps have no order.
		if text, err := JSON.Marshal(first); err == nil && first.Time.Location() == time.UTC && EncodingOf(body) == MessagePack {
			require.Equal(t, string(text), string(marshal(t, JSON, second)))
		}
	})
}

// No name can add a token to a subject, and no reply can leave the inboxes.
func FuzzNames(f *testing.F) {
	for _, text := range []string{"fix-42", "a.b", "*", "é", "_INBOX.x", "belay.reply.p.x", "belay.reply.px.y", "_INBOX.x y", "_INBOX..x"} {
		f.Add(text, uint8(5))
	}
	f.Fuzz(func(t *testing.T, text string, size uint8) {
		if CheckName("thread", text) == nil {
			require.Regexp(t, `\Abelay\.cmd\.p\.[\w-]{1,128}\.send\z`, CommandSubject(Ref{"p", text}, VerbSend))
		}
		if MayReply("p", text) {
			require.Regexp(t, `\A(_INBOX|belay\.reply\.p)(\.[^.*>\s]+)+\z`, text)
		}
		if checkLabel("id", text) == nil {
			require.False(t, strings.ContainsFunc(text, unicode.IsControl))
		}
		short := Abridge(text, int(size))
		require.LessOrEqual(t, len(short), max(int(size), len("…")))
		require.True(t, strings.HasPrefix(text, strings.TrimSuffix(short, "…")))
		require.True(t, utf8.ValidString(short) || !utf8.ValidString(text))
	})
}

// A schema that was refused accepts nothing, and a verdict is the same each time.
func FuzzSchema(f *testing.F) {
	f.Add(`{"type":"object","required":["a"],"properties":{"a":{"$ref":"#/$defs/n"}},"$defs":{"n":{"minimum":1}}}`, `{"a":2}`)
	f.Add(`{"$defs":{"a":{"$ref":"#/$defs/a"}},"$ref":"#/$defs/a"}`, `1`)
	f.Add(`{"$id":"x","pattern":"^a+$","enum":["a",1.5],"multipleOf":0.5}`, `"b"`)
	f.Fuzz(func(t *testing.T, schemaText, valueText string) {
		var schema, value Value
		if Unmarshal([]byte(schemaText), &schema) != nil || Unmarshal([]byte(valueText), &value) != nil || schema == "" {
			return
		}
		unusable, mismatch := CheckSchema(schema), value.Check(schema)
		require.Equal(t, unusable == nil, CheckSchema(schema) == nil)
		require.Equal(t, mismatch == nil, value.Check(schema) == nil)
		if unusable != nil {
			require.Error(t, mismatch)
		} else if mismatch != nil {
			require.LessOrEqual(t, len(mismatch.Error()), MaxReason)
		}
	})
}

// A cron line always moves on, and skips none of its own firings.
func FuzzTiming(f *testing.F) {
	f.Add("", "30 2 * * sat-7", "Europe/Paris", uint32(1901000000))
	f.Add("", "*/7 * 29 2 *", "Australia/Lord_Howe", uint32(1900000000))
	f.Add("", "@every 1h 30m", "", uint32(1))
	f.Add("2030-03-31 02:30", "", "Europe/Paris", uint32(0))
	f.Fuzz(func(t *testing.T, at, line, zone string, seconds uint32) {
		timing, now := Timing{At: at, Cron: line, Zone: zone}, time.Unix(int64(seconds), 0)
		next, err := timing.Next(now)
		switch {
		case err != nil:
		case at != "":
			again, err := Timing{At: next.Format(time.RFC3339Nano)}.Next(now)
			require.True(t, next.Equal(again) || err != nil && (next.Year() == 1999 || next.Year() == 3000))
		case strings.HasPrefix(line, "@every"):
			require.GreaterOrEqual(t, next.Sub(now), time.Second)
		default:
			require.True(t, next.After(now))
			again, err := timing.Next(next.Add(-time.Second))
			require.NoError(t, err)
			require.Equal(t, next, again)
		}
	})
}

// What is passed on of a traceparent has the form of version 00, and the same ids.
func FuzzTraceparent(f *testing.F) {
	const ids = "-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	for _, header := range []string{"00" + ids, " 01" + ids + "-more", "00" + ids + "\r\nBelay-Actor: x"} {
		f.Add(header)
	}
	f.Fuzz(func(t *testing.T, header string) {
		if kept := Traceparent(header); kept != "" {
			require.Regexp(t, `\A00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}\z`, kept)
			require.Contains(t, header, kept[2:])
			require.Equal(t, kept, Traceparent(kept))
		}
	})
}
