package monitoring

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/belay-run/belay/e2e/internal/harness"
)

const (
	alerts     = "../../deploy/monitoring/alerts.yml"
	alertTests = "../../deploy/monitoring/alerts_test.yml"
	dashboard  = "../../deploy/monitoring/dashboard.json"
	reference  = "../../docs/reference/metrics.md"
	runbook    = "../../docs/operating.md"

	metricName = `\b(belay_\w+)`
)

func read(t *testing.T, file string) string {
	t.Helper()
	text, err := os.ReadFile(file)
	require.NoError(t, err)
	return string(text)
}

// found returns what the pattern's group matches in text, sorted and without repeats.
func found(t *testing.T, pattern, text string) (names []string) {
	t.Helper()
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		names = append(names, match[1])
	}
	require.NotEmpty(t, names, "nothing matches %s", pattern)
	slices.Sort(names)
	return slices.Compact(names)
}

func dashboardQueries(t *testing.T) (queries []string) {
	t.Helper()
	var board struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	require.NoError(t, json.Unmarshal([]byte(read(t, dashboard)), &board))
	for _, panel := range board.Panels {
		require.NotEmpty(t, panel.Targets)
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr)
		}
	}
	require.NotEmpty(t, queries)
	return queries
}

func TestEveryMetricThatIsNamedIsServed(t *testing.T) {
	d := start(t, harness.Options{})
	d.Thread("main", "puppet").Send("work")
	d.Puppet.Turn()
	// A scrape leaves out the gauges that it cannot read in time. These two are read last.
	var served string
	eventually(t, func(c *assert.CollectT) {
		served = ""
		for _, s := range services(d) {
			served += get(t, s, "/metrics") + "\n"
		}
		assert.Contains(c, served, "\nbelay_nodes ")
		assert.Contains(c, served, "\nbelay_threads{")
	})
	series := found(t, `(?m)^`+metricName, served)
	for _, text := range append(dashboardQueries(t), read(t, alerts)) {
		assert.Subset(t, series, found(t, metricName, text))
	}
	assert.Equal(t, found(t, "# TYPE "+metricName, served), found(t, metricName, read(t, reference)), "the reference has each, and no other")
}

func TestEveryAlertHasATestAndARunbookEntry(t *testing.T) {
	names := found(t, `- alert: (\w+)`, read(t, alerts))
	assert.Equal(t, names, found(t, `- alertname: (\w+)`, read(t, alertTests)))
	assert.Equal(t, names, found(t, "`(Belay[A-Z]\\w+)`", read(t, runbook)))
}

func TestPromtoolAcceptsTheAlertsAndTheDashboard(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("promtool"); err != nil && os.Getenv("CI") != "true" {
		t.Skip("SKIPPED: promtool is not installed. Debian has it in the package prometheus.")
	}
	var rules []map[string]string
	for _, query := range dashboardQueries(t) {
		rules = append(rules, map[string]string{"record": "panel", "expr": strings.ReplaceAll(query, "$__rate_interval", "5m")})
	}
	text, err := yaml.Marshal(map[string]any{"groups": []any{map[string]any{"name": "dashboard", "rules": rules}}})
	require.NoError(t, err)
	queries := filepath.Join(t.TempDir(), "queries.yml")
	require.NoError(t, os.WriteFile(queries, text, 0o600))

	for _, args := range [][]string{{"check", "rules", "--lint-fatal", alerts}, {"test", "rules", alertTests}, {"check", "rules", "--lint=none", queries}} {
		out, err := exec.CommandContext(t.Context(), "promtool", args...).CombinedOutput()
		assert.NoError(t, err, "%s", out)
	}
}
