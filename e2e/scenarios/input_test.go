package scenarios

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

// badInput is a command that must be refused. Its subject follows belay.cmd or belay.api.
type badInput struct {
	name, subject string
	body          []byte
	cause         string
}

func badInputs(t *testing.T, encoding contracts.Encoding) []badInput {
	t.Helper()
	encode := func(v any) []byte {
		body, err := encoding.Marshal(v)
		require.NoError(t, err)
		return body
	}
	type fields = map[string]any
	const send = "default.main.send"
	good := encode(fields{"text": "hello", "agent": "puppet"})
	inputs := []badInput{
		{"an empty object", send, encode(fields{}), "the message is empty"},
		{"a truncated body", send, good[:len(good)-2], "not valid " + string(encoding)},
		{"a list", send, encode([]string{"hello"}), "not an object"},
		{"a wrong type", send, encode(fields{"text": 7}), `"text" must be a string`},
		{"an unknown field", send, encode(fields{"txet": "hello"}), `unknown field "txet"`},
		{"an unknown mode", send, encode(fields{"text": "hello", "mode": "loud"}), `mode is "loud"`},
		{"an oversized body", send, encode(fields{"text": strings.Repeat("x", contracts.MaxBody)}), "send at most"},
		{"an unknown verb", "default.main.shout", good, `"shout" is no command`},
		{"an unknown agent", "default.new.send", encode(fields{"text": "hello", "agent": "clod"}), `unknown agent "clod"`},
		{"no such thread", "default.new.stop", encode(fields{}), "new"},
		{"a bad thread name", "default.fix/tests.send", good, "is no thread name"},
		{"a bad project name", "café.main.send", good, "is no project name"},
		{"too few tokens", "default.send", good, "<project>.<thread>.<verb>"},
		{"too many tokens", "default.v1.2.send", good, "<project>.<thread>.<verb>"},
	}
	if encoding == contracts.JSON {
		return append(inputs, badInput{"an empty body", send, nil, "the message is empty"})
	}
	return append(inputs, badInput{"12 bytes that declare 4 billion items", send, []byte("\x81\xa5title\xdd\xff\xff\xff\xff"), "ends before"})
}

// submit publishes a command or makes a request, as the subject calls for.
func submit(t *testing.T, d *harness.Deployment, subject string, body []byte) (receipt contracts.Receipt) {
	t.Helper()
	replies, err := d.Conn.SubscribeSync(nats.NewInbox())
	require.NoError(t, err)
	require.NoError(t, d.Conn.PublishMsg(addressed(subject, replies.Subject, body)))
	reply, err := replies.NextMsg(harness.Patience)
	require.NoError(t, err)
	require.Equal(t, contracts.EncodingOf(body), contracts.EncodingOf(reply.Data))
	require.NoError(t, contracts.Unmarshal(reply.Data, &receipt))
	return receipt
}

func addressed(subject, replyTo string, body []byte) *nats.Msg {
	if strings.HasPrefix(subject, "belay.api.") {
		return &nats.Msg{Subject: subject, Reply: replyTo, Data: body}
	}
	return &nats.Msg{Subject: subject, Header: nats.Header{contracts.HeaderReplyTo: {replyTo}}, Data: body}
}

func TestBadInputIsRefusedWithItsCauseAndBlocksNobody(t *testing.T) {
	// The API answers these by itself, so they never reach the inbox.
	turnedAway := []string{"an oversized body", "an unknown verb", "a bad thread name", "a bad project name", "too few tokens", "too many tokens"}
	d, thread := start(t, harness.Options{})
	turn := begin(d, thread, "work")
	before := thread.Events()

	for _, door := range []string{"cmd", "api"} {
		for _, encoding := range []contracts.Encoding{contracts.JSON, contracts.MessagePack} {
			for _, bad := range badInputs(t, encoding) {
				name := fmt.Sprintf("%s, in %s on belay.%s", bad.name, encoding, door)
				buried := len(d.DeadLetters())
				receipt := submit(t, d, "belay."+door+"."+bad.subject, bad.body)
				assert.Equal(t, contracts.Refused, receipt.Status, name)
				assert.Contains(t, receipt.Detail, bad.cause, name)

				letters := d.DeadLetters()[buried:]
				if door == "api" && slices.Contains(turnedAway, bad.name) {
					assert.Empty(t, letters, name)
				} else if assert.Len(t, letters, 1, name) {
					assert.Equal(t, "belay.cmd."+bad.subject, letters[0].Header.Get(contracts.HeaderSubject), name)
					assert.Equal(t, receipt.Detail, letters[0].Header.Get(contracts.HeaderReason), name)
				}
			}
		}
	}

	require.Equal(t, before, thread.Events())
	turn.End()
	converse(t, d, thread, "r2", "go on")
	converse(t, d, d.Thread("new", "puppet"), "r1", "hello")
}

func TestAReplyGoesOnlyToAnInbox(t *testing.T) {
	d, thread := start(t, harness.Options{})
	begin(d, thread, "work")
	for _, subject := range []string{"orders.new", "belay.reply.another.1"} {
		elsewhere, err := d.Conn.SubscribeSync(subject)
		require.NoError(t, err)
		for _, door := range []string{"cmd", "api"} {
			require.NoError(t, d.Conn.PublishMsg(addressed("belay."+door+".default.main.send", subject, []byte(`{"text": "`+door+`"}`))))
		}
		// This receipt takes the same way, so it comes after theirs would have.
		require.NoError(t, submit(t, d, "belay.api.default.main.resume", nil).Err())
		pending, _, err := elsewhere.Pending()
		require.NoError(t, err)
		require.Zero(t, pending, subject)
	}
	// A command needs no receipt, but a request without an answer is dropped.
	require.Equal(t, []string{"cmd", "cmd"}, thread.Queue())
	awaitLog(d, d.Dispatch, "its reply subject is no inbox")
}

func TestABOMCRLFAndCapitalsJustWork(t *testing.T) {
	d, thread := start(t, harness.Options{})
	const body = "\ufeff{\r\n  \"text\": \"one\\r\\ntwo\",\r\n  \"agent\": \"puppet\",\r\n  \"mode\": \"RESTART\"\r\n}\r\n"
	for _, door := range []string{"cmd", "api"} {
		require.NoError(t, submit(t, d, "belay."+door+".default.main.send", []byte(body)).Err())
		require.Contains(t, d.Puppet.Turn().Text(), "one\r\ntwo")
	}
	thread.RequireEnd("r1", contracts.RunRestarted)
}
