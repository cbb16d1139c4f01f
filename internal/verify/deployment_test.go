package verify_test

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/natstest"
	"github.com/belay-run/belay/internal/verify"
)

const (
	journal = "belay.events.p.t"
	lease   = "$KV.belay_leases.p.t"
	marker  = "$KV.belay_stops.p.t"
	erasure = "belay.work.erase.p.t"
)

var receipt = fmt.Sprintf("$KV.belay_receipts.p.t.%.16x", sha256.Sum256([]byte("a")))

// stores is a server without services, which a test writes to in their place.
type stores struct {
	*bus.Bus
	t *testing.T
	// dispatch answers the question about its health.
	dispatch *nats.Subscription
}

func newStores(t *testing.T) *stores {
	t.Helper()
	s := &stores{Bus: natstest.Bus(t, natstest.Server(t)), t: t}
	s.answer(`{}`)
	return s
}

// answer has dispatch give a health from now on, or with none be down.
func (s *stores) answer(health string) {
	if s.dispatch != nil {
		require.NoError(s.t, s.dispatch.Unsubscribe())
	}
	if health == "" {
		return
	}
	var err error
	s.dispatch, err = s.Conn.Subscribe(bus.HealthSubject, func(m *nats.Msg) { _ = m.Respond([]byte(health)) })
	require.NoError(s.t, err)
}

func withJournal(t *testing.T, story string) *stores {
	t.Helper()
	s := newStores(t)
	for _, c := range commits(story) {
		require.NoError(t, s.Store(t.Context(), journal, c))
	}
	return s
}

func (s *stores) put(subject, body string) {
	_, err := s.JS.Publish(s.t.Context(), subject, []byte(body))
	require.NoError(s.t, err)
}

func (s *stores) verify(opts verify.Options) verify.Report {
	report, err := verify.Deployment(s.t.Context(), s.Conn, opts)
	require.NoError(s.t, err)
	return report
}

var brief = verify.Options{Grace: time.Millisecond}

func TestTheOtherStoresAreComparedWithTheJournal(t *testing.T) {
	type puts = map[string]string
	for name, c := range map[string]struct {
		story  string
		puts   puts
		detail string
	}{
		"a lease":               {"", puts{lease: `{"node":"n","epoch":1}`}, ""},
		"a released lease":      {"end free1", puts{lease: `{"node":"n","epoch":1}`}, "belay_leases p.t is a lease"},
		"another epoch":         {"", puts{lease: `{"node":"n","epoch":2}`}, "for environment 2"},
		"a child's lease":       {"", puts{lease + ".c1": `{"node":"n","epoch":1}`}, "belay_leases p.t.c1"},
		"no journal":            {"", puts{"$KV.belay_leases.p.other": `{"epoch":1}`}, "belay_leases p.other"},
		"no lease":              {"", puts{lease: `?`}, "is no lease"},
		"a marker":              {stopping, puts{marker: `{"stop":"s"}`}, ""},
		"a settled marker":      {stopping + "stopped free1 settle", puts{marker: `{"stop":"s"}`}, `marks Stop "s"`},
		"a receipt":             {"+a", puts{receipt: `{"receipt":{"id":"a","status":"accepted","seq":5}}`}, ""},
		"another receipt":       {"+a", puts{receipt: `{"receipt":{"id":"a","status":"refused","seq":5}}`}, "is not the receipt"},
		"an unindexed receipt":  {"+a", puts{"$KV.belay_snapshots.p.t": `{"revision":3}`}, ""},
		"a lost receipt":        {"+a", puts{"$KV.belay_snapshots.p.t": `{"revision":4}`}, "is missing"},
		"a work item":           {"end free1 queue2 dispatch2", puts{"belay.work.node.n.p.t.r2": `{}`}, ""},
		"no work item":          {"end free1 queue2 dispatch2", nil, "no work item"},
		"a warm run":            {"end queue2 dispatch2", nil, ""},
		"a run that turns cold": {"end queue2 dispatch2 free1", nil, "no work item"},
		"a chore":               {"end free1, +b chore", puts{"belay.work.node.n.p.t.chore8": `{}`}, ""},
		"no chore":              {"end free1, +b chore", nil, "of event 8 waits for node n"},
		"a screening":           {"ask", puts{"belay.screen.p.t.q1": `{}`}, ""},
		"no screening":          {"ask", nil, "no screening"},
		"a report":              {"", puts{journal: `{"v":1,"seq":5,"mark":{"epoch":1}}`}, ""},
		"a stale report":        {"", puts{journal: `{"v":1,"seq":5,"mark":{"epoch":7}}`}, "stale epoch 7"},
		"news":                  {"", puts{journal: `{"v":1,"x":1,"seq":6,"events":[{"seq":6,"type":"x.y","data":[1]}]}`}, ""},
		"an erasure":            {gone, puts{erasure: `{}`, receipt: `{}`}, ""},
		"no erasure":            {gone, nil, "no erasure"},
		"no commit":             {"", puts{journal: `hello`}, "is no commit"},
	} {
		t.Run(name, func(t *testing.T) {
			s := withJournal(t, running+c.story)
			for subject, body := range c.puts {
				s.put(subject, body)
			}
			report := s.verify(brief)
			assert.Empty(t, report.Overdue)
			if c.detail == "" {
				assert.Empty(t, report.Violations)
			} else if assert.Len(t, report.Violations, 1) {
				assert.Contains(t, report.Violations[0].Detail, c.detail)
			}
		})
	}
}

func TestAnErasedFamilyHasOnlyItsTombstone(t *testing.T) {
	for subject, detail := range map[string]string{
		"belay.work.node.n.p.t.deleted": "",
		receipt:                         "no erasure",
		"$KV.belay_snapshots.p.t":       "no erasure",
		lease:                           "is a lease",
	} {
		s := newStores(t)
		all := commits(running + gone)
		require.NoError(t, s.Store(t.Context(), journal, all[len(all)-1]))
		s.put(subject, "{}")
		if found := s.verify(brief).Violations; detail == "" {
			assert.Empty(t, found)
		} else if assert.Len(t, found, 1, subject) {
			assert.Contains(t, found[0].Detail, detail)
		}
	}
}

func TestAnEffectThatComesWithinTheGraceIsNoFinding(t *testing.T) {
	s := withJournal(t, running+"ask")
	// The auditor looks at the inbox only once a doubt has lasted.
	_, err := s.Conn.Subscribe("$JS.API.STREAM.MSG.GET."+contracts.StreamInbox, func(*nats.Msg) {
		_ = s.Conn.Publish("belay.screen.p.t.q1", nil) // The last look may come as the test ends.
	})
	require.NoError(t, err)
	report := s.verify(verify.Options{Grace: time.Minute})
	assert.Empty(t, report.Violations)
	assert.Empty(t, report.Overdue)
}

func TestAnEffectThatDispatchStillOwesIsOnlyOverdue(t *testing.T) {
	for why, hinder := range map[string]func(*stores){
		"input for the thread waits for dispatch": func(s *stores) { s.put("belay.report.p.t.n", "{}") },
		"dispatch does not answer":                func(s *stores) { s.answer("") },
		"the store is full":                       func(s *stores) { s.answer(`{"problem": "the store is full"}`) },
	} {
		s := withJournal(t, running+"+a ask")
		s.put(receipt, `{}`)
		hinder(s)
		report := s.verify(brief)
		require.Len(t, report.Overdue, 1, why)
		assert.Contains(t, report.Overdue[0].Detail, "no screening for it, while "+why)
		require.Len(t, report.Violations, 1, "a wrong receipt is nothing that dispatch owes")
		assert.Contains(t, report.Violations[0].Detail, "is not the receipt")
	}
}

func TestADispatchThatComesBackLateInTheGraceIsNotBlamed(t *testing.T) {
	s := withJournal(t, running+"ask")
	s.answer("")
	health := `{"problem": "the store is full"}`
	_, err := s.Conn.Subscribe(bus.HealthSubject, func(m *nats.Msg) {
		_ = m.Respond([]byte(health))
		health = `{}`
	})
	require.NoError(t, err)
	report := s.verify(brief)
	assert.Empty(t, report.Violations)
	assert.Len(t, report.Overdue, 1)
}

func TestWhatTakesTooLongIsOverdue(t *testing.T) {
	for story, detail := range map[string]string{
		stopping:    `Stop "s" has not settled`,
		"park1":     "has not torn environment 1 down",
		"ask":       "has not screened request q1",
		"ask lapse": "past its deadline",
	} {
		s := withJournal(t, running+story)
		s.put("belay.screen.p.t.q1", "{}")
		assert.Empty(t, s.verify(verify.Options{Overdue: 2 * time.Hour}).Overdue, story)
		overdue := s.verify(verify.Options{Overdue: time.Nanosecond}).Overdue
		require.Len(t, overdue, 1, story)
		assert.Contains(t, overdue[0].Detail, detail)
	}
}

func TestALaterFormatIsAnError(t *testing.T) {
	s := withJournal(t, running)
	s.put(journal, fmt.Sprintf(`{"events":"of another shape","v":%d}`, contracts.FormatVersion+1))
	_, err := verify.Deployment(t.Context(), s.Conn, brief)
	require.ErrorIs(t, err, verify.ErrNewerFormat)
	assert.ErrorContains(t, err, "p.t")
}

func TestAServerWithoutBelayIsAnError(t *testing.T) {
	conn, err := nats.Connect(natstest.Server(t))
	require.NoError(t, err)
	defer conn.Close()
	_, err = verify.Deployment(t.Context(), conn, brief)
	assert.ErrorIs(t, err, verify.ErrNoDeployment)
}

func TestAFloodOfFindingsIsCountedAndNotKept(t *testing.T) {
	report := withJournal(t, running+"end"+strings.Repeat(" text", 50)).verify(brief)
	assert.Len(t, report.Violations, 20)
	assert.Equal(t, 30, report.Omitted)
}
