package journal

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/fixture"
	"github.com/belay-run/belay/internal/natstest"
	"github.com/belay-run/belay/internal/thread"
)

func TestEveryRecordOfAnEarlierReleaseIsRead(t *testing.T) {
	held := []contracts.Event{{Type: "queue.held", Data: new(contracts.QueueHeld)}}
	commit := &Record{Commit: contracts.Commit{Version: contracts.FormatVersion, Events: held}}
	fixture.Bodies(t, "testdata/commits.txt", fixture.Kinds{"commit": commit}, contracts.MessagePack)
	fixture.Bodies(t, "testdata/buckets.txt", fixture.Kinds{
		"receipt": new(answer), "snapshot": new(snapshot), "watch": new(thread.Watch),
	}, contracts.JSON)
}

// A fingerprint that changed would turn a retry after an upgrade into id_conflict.
// The shortest commands catch a new field that is given a default.
func TestACommandKeepsItsFingerprint(t *testing.T) {
	prints := map[string]string{"the key of the receipt for m1": receiptKey(ref, "m1")}
	var verbs []contracts.Verb
	for _, line := range []string{
		`send {"id":"1","text":"hi"}`,
		`send {"id":"1","actor":"Zoë","origin":"system","child":"c1","text":"<é> \u2028","mode":"Steer","agent":"a","model":"m","pool":"p","title":"t",` +
			`"workspace":{"dir":"/w/"},"attachments":[{"object":"o","name":"n","media_type":"a/b"}],` +
			`"tools":[{"name":"f","description":"d","input_schema":{"type":"object"},"output_schema":{"type":"string"}}]}`,
		`stop {"id":"1"}`, `stop {"id":"1","run":"R1"}`,
		`promote {"id":"1","message":"m"}`, `remove {"id":"1","message":"m"}`, `edit {"id":"1","message":"m","text":"t"}`,
		`move {"id":"1","message":"m"}`, `move {"id":"1","message":"m","before":"n"}`,
		`answer {"id":"1","request":"q1","decision":"allow"}`,
		`answer {"id":"1","request":"q1","decision":"deny","reason":"r","remember":"project"}`,
		`answer {"id":"1","request":"q1","value":{"b":[1.0,0.5,1e21,18446744073709551615],"a":null}}`,
		`resume {"id":"1"}`, `recover {"id":"1"}`,
		`schedule {"id":"1","text":"t","at":"2030-01-31 09:00"}`,
		`schedule {"id":"1","text":"t","cron":"0 9 * * MON","zone":"Europe/Paris","agent":"a"}`,
		`unschedule {"id":"1","schedule":"s"}`,
		`send {"id":"1","text":"hi","workspace":{"repo":"https://example.com/a.git"}}`,
		`send {"id":"1","text":"hi","workspace":{"repo":"git@example.com:a.git","ref":"v1"}}`,
		`fork {"id":"1","from":"a"}`, `fork {"id":"1","from":"a","run":"R1","text":"t","agent":"a","model":"m","title":"t"}`,
		`archive {"id":"1"}`, `unarchive {"id":"1"}`, `delete {"id":"1"}`,
		`archive {"id":"1","discard":true}`, `save {"id":"1"}`, `save {"id":"1","node":"n1","discard":true}`,
		`rewind {"id":"1","run":"R1"}`, `rewind {"id":"1","undo":true}`, `rewind {"id":"1","undo":true,"rewind":"W2"}`,
		`redact {"id":"1","message":"m"}`, `redact {"id":"1","events":[4,2]}`,
		`send {"id":"refused"}`,
	} {
		verb, body, _ := strings.Cut(line, " ")
		c := command(contracts.Verb(verb), body)
		require.Equal(t, c.ID == "refused", c.Objection != nil, "%s: %v", line, c.Objection)
		var err error
		prints[line], err = fingerprint(c)
		require.NoError(t, err)
		verbs = append(verbs, c.Verb)
	}
	for _, verb := range contracts.CommandVerbs() {
		require.Contains(t, verbs, verb, "add a line such as `%s {\"id\":\"1\"}` to this test, with the fields that it requires, and run it with %s=1", verb, fixture.AddVariable)
	}
	fixture.Facts(t, "testdata/fingerprints.txt", prints)
}

// This fails if a change to the state machine needs a new thread.StateVersion.
func TestAnEarlierSnapshotGivesTheStateThatItsJournalDoes(t *testing.T) {
	inputs := []thread.Input{
		send("m1", "first"), claim, send("m2", "second"),
		command(contracts.VerbSchedule, `{"id": "daily", "text": "report", "cron": "@daily"}`),
		command(contracts.VerbStop, `{"id": "s1"}`),
	}
	files, err := filepath.Glob("testdata/snapshot-*.txt")
	require.NoError(t, err)
	for _, file := range files {
		url := natstest.Server(t)
		js, stored := natstest.Bus(t, url).JS, fixture.Read(t, file)
		fixture.Restore(t, js, stored)
		w := newWriter(t, url)
		restored := w.load()
		retry := w.submit(inputs[0])
		require.Equal(t, restored.Revision, retry.Revision, "%s: a retry was decided again", file)
		require.Equal(t, contracts.Receipt{ID: "m1", Status: contracts.Accepted, Seq: 3, Message: "m1", Run: "r1"}, *retry.Receipt, file)

		require.NoError(t, w.snapshots.Set(t.Context(), ref.String(), restored.Revision, nil))
		require.Equal(t, newWriter(t, url).load(), restored, file)
	}

	if file := fmt.Sprintf("testdata/snapshot-%d.txt", thread.StateVersion); !slices.Contains(files, file) {
		w := newWriter(t, natstest.Server(t))
		for _, in := range inputs {
			w.submit(in)
		}
		w.snapshotNow()
		needed := slices.DeleteFunc(fixture.Dump(t, w.bus.JS), func(e fixture.Entry) bool {
			return strings.HasPrefix(e.Name, "stream ") && !strings.Contains(e.Name, "EVENTS") &&
				!strings.Contains(e.Name, "snapshots") && !strings.Contains(e.Name, "receipts")
		})
		fixture.Add(t, file, "this state version", needed...)
	}
}
