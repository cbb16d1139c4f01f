package policy_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/policy"
)

func connect(host string) policy.Call {
	call := touch("fetch")
	call.Host = host
	return call
}

func TestHosts(t *testing.T) {
	p := load(t, policy.Ask, `{decision: allow, host: "*.Example.com"}, {decision: allow, host: "db.test:5432", kind: fetch},
		{decision: allow, host: api.test, project: api}, {decision: ask, host: up.example.com},
		{decision: deny, host: bad.example.com}, {decision: deny, host: "web.test:443"}, {decision: deny, host: "db.test:22"}`)
	for want, names := range map[string]string{
		policy.Allow: "a.example.com a.b.example.com db.test:5432",
		policy.Ask:   "example.com a.example.com:22 db.test api.test up.example.com web.test:22",
		policy.Deny:  "bad.example.com BAD.example.com.:8080 web.test db.test:22 bad\x00.example.com",
	} {
		for name := range strings.FieldsSeq(names) {
			assert.Equal(t, want, p.Judge(connect(name)).Decision, name)
		}
	}
}

func TestOnlyARuleWithAHostAllowsOne(t *testing.T) {
	const others = `{decision: allow}, {decision: allow, kind: fetch}, {decision: deny, path: "**"}, {decision: deny, command: "*"}`
	call := under(contracts.ApprovalsAuto, connect("example.com"))
	for fallback, want := range map[string]string{policy.Allow: policy.Ask, policy.Ask: policy.Ask, policy.Deny: policy.Deny} {
		v := load(t, unclamped(fallback), others).Judge(call)
		assert.Equal(t, []string{want, policy.Default}, []string{v.Decision, v.Rule}, fallback)
	}
	assert.True(t, load(t, policy.Ask, `{decision: allow, host: "*"}, {decision: deny, kind: fetch}`).Judge(call).Forbidden)
}

func TestARuleWithAHostIsForNothingElse(t *testing.T) {
	for _, call := range append(executeAll(`curl example.com`, `eval "$x"`), touch("fetch"), touch("read")) {
		assert.Equal(t, policy.Ask, load(t, policy.Ask, `{decision: allow, host: "*"}`).Judge(call).Decision)
		assert.Equal(t, policy.Allow, load(t, policy.Allow, `{decision: deny, host: "*"}`).Judge(call).Decision)
	}
}
