package contracts

import (
	"bytes"
	"encoding/json"
	"io"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/vmihailenco/msgpack/v5"
)

func TestGuardStandsBeforeEveryDecode(t *testing.T) {
	for name, c := range map[string]struct{ value, want string }{
		"huge array":     {"\xdd\xff\xff\xff\xff", "ends before"},
		"huge map":       {"\xdf\xff\xff\xff\xff", "ends before"},
		"huge string":    {"\xdb\xff\xff\xff\xff", "ends before"},
		"huge binary":    {"\xc6\xff\xff\xff\xff", "ends before"},
		"huge extension": {"\xc9\xff\xff\xff\xff\x01", "ends before"},
		"deep arrays":    {string(bytes.Repeat([]byte("\x91"), 50000)) + "\x00", "nests too deeply"},
		"deep maps":      {string(bytes.Repeat([]byte("\x81\xa0"), 50000)) + "\x00", "nests too deeply"},
		"trailing bytes": {"\x90\x00\x00", "2 stray bytes"},
		"unused byte":    {"\xc1", "starts no value"},
	} {
		t.Run(name, func(t *testing.T) {
			body := []byte("\x81\xa6events" + c.value)
			require.ErrorContains(t, Unmarshal(body, new(Commit)), c.want)
			_, err := ToJSON(body)
			require.ErrorContains(t, err, c.want)
			_, no := ParseCommand(VerbSend, body)
			require.ErrorContains(t, no, c.want)
		})
	}
}

func TestGuardMeasuresEveryFormatAsTheDecoderDoes(t *testing.T) {
	for first := range 256 {
		if first == 0xc1 {
			continue
		}
		// Where a length follows, this makes it 1, 256 or 65536, by its width.
		for _, length := range []string{"\x01\x00", "\x00\x01"} {
			if length[0] == 1 && bytes.IndexByte([]byte("\xc6\xc9\xdb\xdd\xdf"), byte(first)) >= 0 {
				length = "\x00\x00\x00\x01"
			}
			body := append(append([]byte{byte(first)}, length...), make([]byte, 1<<18)...)
			rest := bytes.NewReader(body)
			require.NoError(t, msgpack.NewDecoder(rest).Skip(), "%#x", first)
			end, err := rest.Seek(0, io.SeekCurrent)
			require.NoError(t, err)

			require.NoError(t, guard(body[:end]), "%#x", first)
			require.ErrorIs(t, guard(body[:end-1]), errTruncated, "%#x", first)
			require.ErrorContains(t, guard(body[:end+1]), "stray", "%#x", first)
		}
	}
}

func FuzzDecoding(f *testing.F) {
	for _, e := range encodings {
		f.Add(marshal(f, e, Send{Text: "hi", Attachments: []Attachment{{Object: "o"}}}))
		f.Add(marshal(f, e, Commit{Receipt: &Receipt{}, Events: []Event{
			eventOf(&RequestRaised{Ask: Ask{Action: Action{Input: `{"a":[1,0.5]}`, Whole: &Blob{}}}}),
			{Type: "later", Data: &Unknown{`[1]`}},
		}}))
	}
	f.Add([]byte("\x81\xa6events\x91\x82\xa4time\xc0\xa4data\xc0"))
	f.Add([]byte("\x81\xa6events\x91\xc0"))
	f.Fuzz(func(t *testing.T, body []byte) {
		_ = Unmarshal(body, new(Commit)) // It may fail, as long as it returns.
		if text, err := ToJSON(body); err == nil {
			require.True(t, json.Valid(text))
		}
		if cmd, no := ParseCommand(VerbSend, body); no == nil {
			again, no := ParseCommand(VerbSend, marshal(t, MessagePack, cmd))
			require.Nil(t, no)
			require.Equal(t, marshal(t, JSON, cmd), marshal(t, JSON, again))
		}
	})
}
