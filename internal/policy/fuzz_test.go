package policy_test

import (
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/policy"
)

// However a path is spelled, a rule allows nothing outside its folder, and denies
// all that is inside it.
func FuzzPath(f *testing.F) {
	for _, name := range []string{"src/a.go", "src/../../etc/x", "/ws//src/./b", "~/src/a", "SECRET/k", "src/../secret/k", "src/\x00"} {
		f.Add(name)
	}
	p := load(f, policy.Ask, `{decision: deny, path: "secret/**"}, {decision: allow, path: "src/**"}`)
	f.Fuzz(func(t *testing.T, name string) {
		target := path.Join("/ws", name)
		if path.IsAbs(name) {
			target = path.Clean(name)
		}
		decision := p.Judge(touch("edit", name)).Decision
		if decision == policy.Allow {
			require.True(t, strings.HasPrefix(target+"/", "/ws/src/"), target)
		}
		if strings.HasPrefix(target, "/ws/secret/") && name[0] != '~' {
			require.Equal(t, policy.Deny, decision, target)
		}
	})
}
