package approval

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/service"
	"github.com/belay-run/belay/internal/wire"
)

const rules = `approval:
  park_after: 1m
  closure_timeout: 2m
  expire_after: 3m
  rules:
    - {decision: allow, command: "go test *"}
    - {decision: deny, command: "git push *", reason: open a pull request}
`

const undecided contracts.Decision = ""

func TestRulesDecide(t *testing.T) {
	w := newWorld(t, rules)
	w.start()
	require.NoError(t, w.bus.Issue(t.Context(), "belay.screen.web.fix.q0", "no request"))
	for command, want := range map[string]contracts.Decision{"go test ./...": contracts.Allow, "git push": contracts.Deny, "make": undecided} {
		v := w.screen(fix, approval(command))
		assert.Equal(t, want, v.Decision, command)
		assert.NotEmpty(t, v.Rule, command)
		assert.Equal(t, []time.Duration{time.Minute, 2 * time.Minute, 3 * time.Minute}, []time.Duration{v.ParkAfter, v.ClosureTimeout, v.ExpireAfter})
	}
}

func TestGrantsOverrideAllButADenyRule(t *testing.T) {
	w := newWorld(t, rules)
	w.start()
	w.grant("g1", fix, contracts.ScopeThread, contracts.Allow, "make")
	w.grant("g2", fix, contracts.ScopeProject, contracts.Allow, "ls")
	w.grant("g3", fix, contracts.ScopeProject, contracts.Allow, "git")
	w.grant("g4", fix, contracts.ScopeThread, contracts.Allow, "go")
	w.grant("g5", fix, contracts.ScopeProject, contracts.Deny, "go")

	sibling, foreign := contracts.Ref{Project: "web", Thread: "other"}, contracts.Ref{Project: "api", Thread: "fix"}
	for _, c := range []struct {
		ref     contracts.Ref
		command string
		want    contracts.Decision
		grant   string
	}{
		{fix, "make", contracts.Allow, "g1"},
		{sibling, "make", undecided, ""},
		{sibling, "ls", contracts.Allow, "g2"},
		{foreign, "ls", undecided, ""},
		{fix, "git push", contracts.Deny, ""},
		{fix, "go test", contracts.Deny, "g5"},
	} {
		v := w.screen(c.ref, approval(c.command))
		assert.Equal(t, c.want, v.Decision, "%+v", c)
		assert.Equal(t, c.grant != "", v.Rule == "grant "+c.grant, "%+v: %s", c, v.Rule)
	}
	assert.Equal(t, undecided, w.screen(fix, contracts.Ask{Kind: contracts.KindQuestion, Fingerprint: "make"}).Decision)
}

func TestUnreadableGrantsNeverAllow(t *testing.T) {
	w := newWorld(t, rules)
	w.start()
	_, err := w.bus.JS.Publish(t.Context(), "$KV."+bus.BucketGrants+"."+wire.GrantKey(contracts.ScopeProject, fix, "codex", "go"), []byte("{"))
	require.NoError(t, err)
	w.grant("g1", fix, contracts.ScopeThread, contracts.Allow, "go")
	assert.Equal(t, undecided, w.decision("go test"))
	assert.Equal(t, undecided, w.decision("go vet"))
	assert.Contains(t, w.log.String(), "cannot be read")
}

func TestRevoke(t *testing.T) {
	w := newWorld(t, rules)
	w.start()
	w.grant("g1", fix, contracts.ScopeProject, contracts.Allow, "make")

	assert.Equal(t, contracts.CodeNotFound, ask[contracts.Receipt](w, "api", contracts.VerbRevoke, `{"grant": "g1"}`).Code)
	for body, code := range map[string]contracts.Code{
		`{"grant": ">"}`: contracts.CodeNotFound, `{}`: contracts.CodeInvalid, `{"grant": "g1", "actor": "a\nb"}`: contracts.CodeInvalid,
	} {
		assert.Equal(t, code, ask[contracts.Receipt](w, "web", contracts.VerbRevoke, body).Code, body)
	}
	assert.Equal(t, contracts.CodeInvalid, ask[contracts.Receipt](w, "*", contracts.VerbRevoke, `{"grant": "g1"}`).Code)
	require.Equal(t, contracts.Allow, w.decision("make"))

	first := ask[contracts.Grant](w, "web", contracts.VerbRevoke, `{"grant": "g1", "actor": "bo"}`)
	assert.Equal(t, "bo", first.RevokedBy)
	assert.Equal(t, first, ask[contracts.Grant](w, "web", contracts.VerbRevoke, `{"grant": "g1", "actor": "cy"}`))
	assert.Equal(t, undecided, w.decision("make"))
	assert.Empty(t, ask[contracts.GrantPage](w, "web", contracts.VerbGrants, "").Grants)
	assert.Equal(t, []contracts.Grant{first}, ask[contracts.GrantPage](w, "web", contracts.VerbGrants, `{"revoked": true}`).Grants)
}

func TestGrantsAreListedInPagesOldestFirst(t *testing.T) {
	w := newWorld(t, rules)
	w.start()
	w.grant("foreign", contracts.Ref{Project: "web2", Thread: "fix"}, contracts.ScopeProject, contracts.Allow, "a")
	for _, id := range strings.Fields("e d c b a") {
		w.grant(id, fix, contracts.ScopeThread, contracts.Allow, id)
	}
	var pages []string
	for cursor := ""; cursor != "" || pages == nil; {
		page, ids := ask[contracts.GrantPage](w, "web", contracts.VerbGrants, `{"limit": 2, "cursor": "`+cursor+`"}`), ""
		for _, g := range page.Grants {
			ids += g.ID
		}
		pages, cursor = append(pages, ids), page.Next
	}
	assert.Equal(t, []string{"ed", "cb", "a"}, pages)
	assert.Equal(t, contracts.CodeInvalid, ask[contracts.Receipt](w, "web", contracts.VerbGrants, `{"cursor": "junk"}`).Code)
}

func TestAChildIsHeldToTheRulesOfAllThatItWorksFor(t *testing.T) {
	w := newWorld(t, `approval:
  rules:
    - {decision: allow, command: "go *"}
    - {decision: allow, agent: codex, command: "make"}
    - {decision: ask, agent: gemini, command: "go *"}
    - {decision: deny, agent: claude, command: "go run *", reason: not for claude}
    - {decision: deny, agent: codex, command: "go clean"}
`)
	w.start()
	for _, c := range []struct {
		command, lineage string
		want             contracts.Decision
	}{
		{"go run .", "", contracts.Allow},
		{"go run .", "opencode", contracts.Allow},
		{"go run .", "opencode gemini", undecided},
		{"go run .", "claude gemini", contracts.Deny},
		{"go run .", "gemini claude", contracts.Deny},
		{"go clean", "opencode", contracts.Deny},
		{"make", "", contracts.Allow},
		{"make", "opencode", undecided},
	} {
		assert.Equal(t, c.want, w.screen(fix, approval(c.command), strings.Fields(c.lineage)...).Decision, "%+v", c)
	}

	w.grant("g1", fix, contracts.ScopeProject, contracts.Allow, "go")
	v := w.screen(fix, approval("go run ."), "claude")
	assert.Equal(t, contracts.Deny, v.Decision, "the child's grant does not lift its parent's deny rule")
	assert.Equal(t, "not for claude", v.Reason)
}

func TestOnlyAPersonAllowsAPlan(t *testing.T) {
	w := newWorld(t, `approval:
  default: allow
  rules:
    - {decision: allow, kind: switch_mode}
    - {decision: deny, path: "**"}
    - {decision: deny, project: api, kind: switch_mode}
`)
	w.start()
	w.grant("g1", fix, contracts.ScopeProject, contracts.Allow, "liked")
	w.grant("g2", fix, contracts.ScopeProject, contracts.Deny, "disliked")
	decision := func(ref contracts.Ref, plan, fingerprint string) contracts.Decision {
		ask := approval("make")
		ask.ToolKind, ask.Action, ask.Fingerprint = "switch_mode", contracts.Action{Plan: plan}, fingerprint
		return w.screen(ref, ask).Decision
	}
	assert.Equal(t, contracts.Allow, decision(fix, "", "other"), "a change of mode that has no plan")
	assert.Equal(t, undecided, decision(fix, "1. Rewrite it", "other"))
	assert.Equal(t, undecided, decision(fix, "1. Rewrite it", "liked"))
	assert.Equal(t, contracts.Deny, decision(fix, "1. Rewrite it", "disliked"))
	assert.Equal(t, contracts.Deny, decision(contracts.Ref{Project: "api", Thread: "fix"}, "1. Rewrite it", "other"))
}

func TestAPrefixIsOfferedAndItsGrantCoversOtherCommands(t *testing.T) {
	w := newWorld(t, rules)
	w.start()
	exactly := func(command string) wire.Verdict {
		ask := approval(command)
		ask.Fingerprint = wire.PrefixFingerprint("exactly " + command)
		return w.screen(fix, ask)
	}
	assert.Equal(t, "make", exactly("make all && go test").Prefix)
	assert.Empty(t, exactly("make && git commit").Prefix)

	w.grant("g1", fix, contracts.ScopeThread, contracts.Allow, wire.PrefixFingerprint("make"))
	w.grant("g2", fix, contracts.ScopeProject, contracts.Allow, wire.PrefixFingerprint("git push"))
	w.grant("g3", fix, contracts.ScopeProject, contracts.Deny, wire.PrefixFingerprint("exactly make clean"))
	v := exactly("make test")
	assert.Equal(t, wire.Verdict{Decision: contracts.Allow, Rule: "grant g1", Reason: "ana had this decision remembered for the thread"},
		wire.Verdict{Decision: v.Decision, Rule: v.Rule, Reason: v.Reason, Prefix: v.Prefix})
	assert.Equal(t, "git commit", exactly("make && git commit").Prefix)
	assert.Equal(t, undecided, exactly("make && rm -rf x").Decision)
	assert.Equal(t, contracts.Deny, exactly("git push").Decision)
	assert.Equal(t, contracts.Deny, exactly("make clean").Decision)
	assert.Equal(t, undecided, w.screen(contracts.Ref{Project: "web", Thread: "other"}, approval("make")).Decision)

	ask[contracts.Grant](w, "web", contracts.VerbRevoke, `{"grant": "g1"}`)
	assert.Equal(t, undecided, exactly("make test").Decision)
}

func TestAFleetAllowsNoMoreThanAskUntilItsFileSaysSo(t *testing.T) {
	w := newWorld(t, rules)
	w.approvals = contracts.ApprovalsAuto
	stop := w.start()
	assert.Equal(t, "approvals: ask", w.screen(fix, approval("ls")).Rule)
	v := w.screen(fix, approval("make"))
	assert.Equal(t, undecided, v.Decision)
	assert.Contains(t, v.Reason, "`approval.most` in the configuration is ask")
	w.save(rules + "  most: auto\n")
	assert.Equal(t, "approvals: auto", w.screen(fix, approval("make")).Rule)
	stop()

	w.save(rules)
	w.resident = new(service.Resident)
	w.start()
	assert.Equal(t, "approvals: auto", w.screen(fix, approval("make")).Rule)
	w.grant("g1", fix, contracts.ScopeProject, contracts.Deny, "make")
	assert.Equal(t, contracts.Deny, w.decision("make"), "a remembered denial counts in every mode")
	w.save(rules + "  most: edits\n")
	assert.Equal(t, undecided, w.decision("npm test"))
}

func TestAGrantAllowsAHost(t *testing.T) {
	w := newWorld(t, "approval: {default: allow, rules: [{decision: deny, host: bad.example}]}")
	w.start()
	decision := func(host string) contracts.Decision {
		return w.screen(fix, contracts.Ask{
			Kind: contracts.KindApproval, ToolKind: "fetch", Action: contracts.Action{Host: host}, Fingerprint: "host",
		}).Decision
	}
	assert.Equal(t, undecided, decision("good.example"))
	w.grant("g1", fix, contracts.ScopeProject, contracts.Allow, "host")
	assert.Equal(t, contracts.Allow, decision("good.example"))
	assert.Equal(t, contracts.Deny, decision("bad.example"))
}
