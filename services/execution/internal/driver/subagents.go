package driver

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

const (
	// quietSubagent is how long a subagent whose end will never be announced must
	// have nothing open and say nothing, to count as ended.
	quietSubagent = time.Minute
	// quietLooks is how often the subagents are looked at in that time.
	quietLooks = 6
)

// A subagent is one that the agent has started itself. It has a session of its own, or
// else stands behind one of its parent's calls.
type subagent struct {
	speaker
	parent, title string
	// startedBy is the call that stands for it, if it has no session of its own.
	startedBy acp.ToolCallId
	// announced is set while the agent says that it is at work, and so will say when it ends.
	announced bool
	ended     bool
	// quiet counts the looks since it was last heard. A clock would take the machine's sleep for silence.
	quiet int
}

// subagents reports when each subagent begins and ends, whether or not the agent says so.
type subagents struct {
	link     *link
	out      *output
	turns    *turns
	requests *requests

	// known has them by key, and working those that have not ended.
	known   map[string]*subagent
	working []*subagent
}

func sessionKey(id acp.SessionId) string {
	return fmt.Sprintf("session-%.8x", sha256.Sum256([]byte(id)))
}

func callKey(id acp.ToolCallId) string { return fmt.Sprintf("call-%.8x", sha256.Sum256([]byte(id))) }

func (ss *subagents) any() bool { return len(ss.working) > 0 }

// get returns the subagent with a key, which may be new.
func (ss *subagents) get(key string) *subagent {
	if ss.known[key] == nil {
		ss.known[key] = &subagent{speaker: speaker{out: ss.out, key: key}}
	}
	return ss.known[key]
}

// speakers returns all who may speak: the main agent if it is in a turn, then the subagents at work.
func (ss *subagents) speakers() (all []*speaker) {
	if t := ss.turns.current(); t != nil {
		all = append(all, &t.speaker)
	}
	for _, sub := range ss.working {
		all = append(all, &sub.speaker)
	}
	return all
}

// ownerOf finds an open call, and who made it.
func (ss *subagents) ownerOf(id acp.ToolCallId) (*speaker, *call) {
	if id == "" {
		return nil, nil
	}
	for _, s := range ss.speakers() {
		if c, _ := s.calls.open(id, false); c != nil {
			return s, c
		}
	}
	return nil, nil
}

// find returns the subagent that a message comes from, or nil if it is the main agent's.
func (ss *subagents) find(o origin) *subagent {
	if !ss.link.isMain(o.session) {
		return ss.get(sessionKey(o.session))
	}
	if o.parentCall != "" {
		sub := ss.get(callKey(o.parentCall))
		if owner, c := ss.ownerOf(o.parentCall); c != nil {
			sub.parent, sub.title, sub.startedBy = owner.key, c.Title, o.parentCall
		}
		return sub
	}
	if owner, _ := ss.ownerOf(o.call); owner != nil {
		return ss.known[owner.key]
	}
	return nil
}

// hear notes that a subagent is at work, and returns its speaker. Late words do not bring
// back one that has ended, so it returns nil for that, unless acts says that it works again.
func (ss *subagents) hear(sub *subagent, acts bool) *speaker {
	if sub.ended && !acts {
		return nil
	}
	sub.quiet = 0
	if !slices.Contains(ss.working, sub) {
		ss.working = append(ss.working, sub)
		sub.ended, sub.calls = false, calls{}
		ss.report(sub, wire.Subagent{Parent: sub.parent, Title: label(sub.title)})
	}
	return &sub.speaker
}

// end reports a subagent's end, and refuses what it still asks. Dispatch closes its calls.
func (ss *subagents) end(sub *subagent, outcome contracts.ChildOutcome) {
	i := slices.Index(ss.working, sub)
	if i < 0 {
		return
	}
	ss.requests.reportAll(true)
	ss.requests.each(&sub.speaker, ss.requests.cancel)
	if ss.link.cancelled {
		outcome = contracts.ChildStopped
	}
	ss.working = slices.Delete(ss.working, i, i+1)
	sub.ended, sub.announced, sub.calls = true, false, nil
	ss.report(sub, wire.Subagent{Ended: outcome})
}

func (ss *subagents) report(sub *subagent, news wire.Subagent) {
	sub.put(wire.Item{Subagent: &news})
	ss.out.signalChange()
}

// stopOutcomes are those of the stop reasons that are no failure.
var stopOutcomes = map[string]contracts.ChildOutcome{
	"": contracts.ChildCompleted, "end_turn": contracts.ChildCompleted, "cancelled": contracts.ChildStopped,
}

// update takes ACP's word on a subagent of the session parent.
func (ss *subagents) update(parent acp.SessionId, update json.RawMessage) {
	var u struct {
		SessionID          acp.SessionId
		Title, Description string
		State              struct{ State, StopReason string }
	}
	if json.Unmarshal(update, &u) != nil || !ss.link.isOpen() || ss.link.isMain(u.SessionID) {
		return
	}
	key, state := sessionKey(u.SessionID), u.State.State
	// Dispatch limits the subagents that work, but never hears of one that is idle from the start.
	if state == "idle" && ss.known[key] == nil && len(ss.known) >= contracts.MaxChildren {
		return
	}
	sub := ss.get(key)
	sub.title = label(cmp.Or(u.Title, sub.title, u.Description))
	if !ss.link.isMain(parent) && parent != u.SessionID {
		sub.parent = sessionKey(parent)
		ss.hear(ss.get(sub.parent), false) // This may be the first sign of the parent.
	}
	switch state {
	case "idle":
		ss.end(sub, cmp.Or(stopOutcomes[u.State.StopReason], contracts.ChildFailed))
		return
	case "running", "requires_action":
		sub.announced = true
	case "": // The state stays as it was.
	default:
		sub.announced = false
	}
	ss.hear(sub, sub.announced)
}

// message puts what a subagent is told into its timeline, which is all that a later
// run of that child knows of its work.
func (ss *subagents) message(session acp.SessionId, update json.RawMessage) {
	var u struct {
		RecipientSessionID acp.SessionId
		Content            json.RawMessage
	}
	// Each message comes twice: in the sender's session, and in the recipient's.
	if json.Unmarshal(update, &u) != nil || u.RecipientSessionID != session {
		return
	}
	if !ss.link.isOpen() || ss.link.isMain(session) {
		return
	}
	lines := []string{"Message from another agent:"}
	var blocks []acp.ContentBlock
	if json.Unmarshal(u.Content, &blocks) != nil { // It is one block then, or has no words.
		_ = with(u.Content, func(chunk acp.ContentBlock) { blocks = append(blocks, chunk) })
	}
	for _, block := range blocks {
		lines = append(lines, textOf(block))
	}
	if s := ss.hear(ss.get(sessionKey(session)), false); s != nil {
		s.put(notice(contracts.Abridge(strings.Join(lines, "\n"), contracts.MaxInline)))
	}
}

// callEnded ends the subagent that a call stood for, unless that goes on in the background.
func (ss *subagents) callEnded(id acp.ToolCallId, c *call, outcome contracts.ToolOutcome) {
	sub := ss.known[callKey(id)]
	if sub == nil {
		return
	}
	input := inputAs[struct {
		Background bool `json:"run_in_background"`
	}](c.Input)
	switch {
	case outcome == contracts.ToolFailed:
		ss.end(sub, contracts.ChildFailed)
	case !input.Background:
		ss.end(sub, contracts.ChildCompleted)
	}
}

// watch looks for quiet subagents, for as long as the agent's output lasts.
func (ss *subagents) watch() {
	tick := time.NewTicker(quietSubagent / quietLooks)
	defer tick.Stop()
	for {
		select {
		case <-tick.C:
			ss.link.do(ss.endQuiet)
		case <-ss.link.Drained():
			return
		}
	}
}

// endQuiet ends the subagents that would otherwise keep the environment for ever.
// That is a guess, so they are forgotten, and any word of theirs brings them back.
func (ss *subagents) endQuiet() {
	for _, sub := range slices.Clone(ss.working) {
		sub.quiet++
		if ss.isBusy(sub) {
			sub.quiet = 0
		}
		if sub.quiet > quietLooks {
			ss.end(sub, contracts.ChildCompleted)
			delete(ss.known, sub.key)
		}
	}
}

// isBusy reports whether more is to be expected of a subagent, however quiet it is.
func (ss *subagents) isBusy(sub *subagent) bool {
	asks := false
	ss.requests.each(&sub.speaker, func(uint64) { asks = true })
	_, start := ss.ownerOf(sub.startedBy)
	return sub.announced || asks || start != nil || sub.calls.anyPending()
}
