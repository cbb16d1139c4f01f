package examples

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/internal/auth"
)

func TestTheGoExample(t *testing.T) {
	program := filepath.Join(t.TempDir(), "example")
	out, err := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-ldflags=-w", "-o", program, "../../examples/go").CombinedOutput()
	require.NoError(t, err, "%s", out)
	converses(t, program)
}

func TestTheJavaScriptExample(t *testing.T) {
	if _, err := os.Stat("../../examples/js/node_modules"); err != nil {
		t.Skip("the NATS client for JavaScript is missing: `make test` installs it")
	}
	converses(t, "node", "../../examples/js/converse.js")
}

func converses(t *testing.T, program string, args ...string) {
	t.Helper()
	const project = "other"
	d := harness.Start(t, harness.Options{Secured: true})
	run := func(role contracts.Role, text string) (stdout, stderr string, err error) {
		ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
		defer cancel()
		var remarks strings.Builder
		cmd := exec.CommandContext(ctx, program, append(args, project, "hello", text)...)
		cmd.Env = []string{"NATS_URL=" + d.NATS.URL(), "NATS_CREDS=" + d.Creds.Creds(auth.Member(project, role))}
		cmd.Stderr = &remarks
		out, err := cmd.Output()
		return string(out), remarks.String(), err
	}

	stdout, stderr, err := run(contracts.RoleApprover, "expr 40 + 2")
	require.NoError(t, err, stderr)
	require.Equal(t, "allowing expr 40 + 2\n", stderr)
	require.Contains(t, stdout, "\n42\n")

	stdout, stderr, err = run(contracts.RoleApprover, "expr 50 + 8")
	require.NoError(t, err, stderr)
	require.Equal(t, "58\n", stdout, "a later run shows nothing of an earlier one")

	_, stderr, err = run(contracts.RoleViewer, "date")
	require.Error(t, err)
	require.Regexp(t, "(?i)permissions? violation|do not allow", stderr)
}
