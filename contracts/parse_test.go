package contracts

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func TestBadCommandsAreToldTheCause(t *testing.T) {
	long := func(n int) string { return strings.Repeat("x", n+1) }
	for _, c := range []struct {
		verb       Verb
		body, want string
	}{
		{"sned", `{}`, `invalid: "sned" is no command: use one of answer, archive`},
		{VerbSend, ``, `invalid: the message is empty`},
		{VerbSend, `{"text": " \n"}`, `invalid: the message is empty`},
		{VerbSend, `hello`, `invalid: the body is not valid JSON: line 1`},
		{VerbSend, "{\n\"text\": \"a\",\n}", `line 3`},
		{VerbSend, "{\n\"text\": \"é\",}", `line 2, column 13: invalid character '}'`},
		{VerbSend, `{"text": "a"} // why`, `no comments or trailing commas`},
		{VerbSend, `{"text": "a"} {}`, `not valid JSON`},
		{VerbSend, `["a"]`, `not an object`},
		{VerbSend, "{\"text\": \"caf\xe9\"}", `not UTF-8`},
		{VerbSend, "\x81\xa4text\xa1\xe9", `not valid MessagePack: its text is not UTF-8`},
		{VerbSend, "\x81\x01\x01", `a key is not a string`},
		{VerbSend, `{"text": "a", "text": "b"}`, `"text" appears twice`},
		{VerbSend, `{"text": ` + strings.Repeat("[", 500) + strings.Repeat("]", 500) + `}`, `nests too deeply`},
		{VerbSend, `{"txt": "a"}`, `unknown field "txt": the fields are actor, agent, approvals, attachments`},
		{VerbSend, `{"workspace": {"folder": "/"}}`, `unknown field "workspace.folder"`},
		{VerbSend, `{"attachments": [{"file": "a"}]}`, `unknown field "attachments.file"`},
		{VerbSend, `{"attachments": [{"name": "a"}]}`, `in an attachment, "object" is missing`},
		{VerbSend, `{"attachments": [` + strings.Repeat(`{},`, MaxAttachments) + `{}]}`, `too_large: the message has 33 attachments`},
		{VerbSend, `{"text": 1}`, `"text" must be a string, not number`},
		{VerbSend, `{"workspace": "/srv"}`, `"workspace" must be an object, not string`},
		{VerbSend, `{"text": "a", "mode": "Fast"}`, `mode is "Fast": use one of auto, queue, steer, restart`},
		{VerbSend, `{"text": "a", "agent": "a.b"}`, `"a.b" is no agent name`},
		{VerbSend, `{"text": "a", "workspace": {"dir": "src"}}`, `give an absolute path`},
		{VerbSend, `{"text": "a", "workspace": {"repo": "r"}}`, `invalid: workspace.repo is "r"`},
		{VerbSend, `{"text": "` + long(MaxBody) + `"}`, `too_large: the body has`},
		{VerbStop, `{"id": "` + long(MaxLabel) + `"}`, `too_large: id has 257 bytes`},
		{VerbStop, `{"actor": "a\u001b[2J"}`, `actor has a line break or a control character`},
		{VerbStop, `{"origin": "robot"}`, `origin is "robot"`},
		{VerbPromote, `{}`, `"message" is missing`},
		{VerbRemove, `{}`, `"message" is missing`},
		{VerbMove, `{"before": "m"}`, `"message" is missing`},
		{VerbEdit, `{"message": "m"}`, `"text" is empty`},
		{VerbAnswer, `{"request": "q1"}`, `"decision" is missing`},
		{VerbAnswer, `{"request": "q1", "decision": " "}`, `decision is " "`},
		{VerbAnswer, `{"decision": "deny"}`, `"request" is missing`},
		{VerbAnswer, `{"request": "q1", "decision": "deny", "reason": "` + long(MaxReason) + `"}`, `too_large: reason has`},
	} {
		t.Run(c.want, func(t *testing.T) {
			_, no := ParseCommand(c.verb, []byte(c.body))
			require.NotNil(t, no)
			require.ErrorContains(t, no, c.want)
		})
	}
}

func TestEverySpellingGivesTheSameCommand(t *testing.T) {
	const plain = `{"text": "café", "mode": "steer", "workspace": {"dir": "/srv"}}`
	want := &Send{Header: Header{Origin: OriginUser}, Text: "café", Mode: ModeSteer, Setup: Setup{Workspace: Workspace{Dir: "/srv"}}}
	utf16 := func(order unicode.Endianness) string {
		text, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(plain)
		require.NoError(t, err)
		return text
	}
	for name, body := range map[string]string{
		"plain":       plain,
		"BOM":         "\ufeff" + plain,
		"UTF-16LE":    utf16(unicode.LittleEndian),
		"UTF-16BE":    utf16(unicode.BigEndian),
		"CRLF":        strings.ReplaceAll(plain, " ", "\r\n") + "\r\n",
		"capitals":    `{"text": "café", "mode": " STEER", "origin": "User", "workspace": {"dir": "/srv/"}, "id": null}`,
		"MessagePack": string(marshal(t, MessagePack, want)),
	} {
		got, no := ParseCommand(VerbSend, []byte(body))
		require.Nil(t, no, name)
		require.Equal(t, want, got, name)
	}
}

func TestAnEmptyBodyIsAnEmptyObject(t *testing.T) {
	for _, body := range []string{"", "\r\n", "\ufeff", "{}", "\x80"} {
		got, no := ParseCommand(VerbStop, []byte(body))
		require.Nil(t, no)
		require.Equal(t, &Stop{Header: Header{Origin: OriginUser}}, got)
	}
}

func TestNumbersDoNotWrap(t *testing.T) {
	for _, e := range encodings {
		require.ErrorContains(t, Parse(marshal(t, e, map[string]int{"after": -1}), new(EventsQuery)), "a whole number from 0 up")
	}
}

func TestPeekIDFindsTheIDOfARefusedCommand(t *testing.T) {
	for body, want := range map[string]string{
		`{"id": "a", "txt": 1}`: "a", `{"id": 1}`: "", `{"id": "a\n"}`: "", `{"id": "a"`: "",
		`{"x": [{"id": "b"}], "\u0069d": "a"}`: "a", `{"id": "a", "id": "b"}`: "", `["id", "a"]`: "", "\ufeff" + `{"id": "a"}`: "a", "": "",
		"\x82\xa1x\x81\xa2id\xa1b\xa2id\xa1a": "a", "\x82\xa2id\xa1a\xa2id\xa1b": "", "\x82\xa2id\xa1a": "", "\x92\xa2id\xa1a": "", "\xde\x00": "",
	} {
		require.Equal(t, want, PeekID([]byte(body)), body)
	}
}

func TestNamesMustFitASubject(t *testing.T) {
	require.Nil(t, Ref{"Web_2", strings.Repeat("-", MaxName)}.Check())
	for _, name := range []string{"", "a.b", "*", ">", "a b", "é", "a\n", strings.Repeat("a", MaxName+1)} {
		require.NotNil(t, Ref{"web", name}.Check(), name)
		require.NotNil(t, Ref{name, "t"}.Check(), name)
	}
}

func TestRepliesGoOnlyToInboxes(t *testing.T) {
	for _, subject := range []string{"_INBOX.a.b", "belay.reply.web.a"} {
		require.True(t, MayReply("web", subject), subject)
	}
	for _, subject := range []string{
		"", "_INBOX", "_INBOX.", "_INBOX..a", "_INBOXES.a", "_INBOX.*", "_INBOX.>", "_INBOX.a b", "_INBOX.a\r\n",
		"_INBOX." + strings.Repeat("a", 2000), "belay.reply.web", "belay.reply.webs.a", "belay.reply.api.a", "belay.cmd.web.t.stop",
	} {
		require.False(t, MayReply("web", subject), subject)
	}
}
