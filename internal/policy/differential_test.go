package policy_test

import (
	"context"
	"flag"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/policy"
)

var (
	shellCases = flag.Int("shell-cases", 300, "how many allowed commands to run under real shells")
	shellSeed  = flag.Uint64("shell-seed", 1, "the seed of those commands")
)

// The fragments name no program but ls and touch, and hold no slash, so that
// whatever they add up to stays in the folder where it runs.
var (
	// wrappings go around a text, which takes the place of the §.
	wrappings = []string{
		`'§'`, `'§'`, `"§"`, `"§"`, `$'§'`, `$"§"`, `$'\'§'`, `$(§)`, `$(ls §)`, "`§`", "`ls §`", `<(§)`, `<(ls §)`,
		`${x:-§}`, `${x-§}`, `${PWD#§}`, `${PWD:+§}`, `$x[§]`, `$((§))`, `{§,}`, `{Z..a}§`, `*(e:§:)`, `=(§)`,
		`;§;`, `; § #`, " #§\n", "\n§\n", `&>M §`, `2>&1 §`, `<<<§`, "$\\\n(§)",
		"<<E\n§\nE\n", "<<'E'\n§\nE\n", "<<-E\n\t§\n\tE\n", "<<EE\nE\\\nE\n§\nEE\n", "<<E §\nls\nE\n", "\nE\n§",
		"\"$(ls <<'E'\n§\nE\n)\"", `; case a in a) ls §;; esac`, `; { ls §; }`,
	}
	crumbs = []string{
		`'`, `"`, "`", `\`, `\\`, `\'`, `\"`, "\\`", "\\\n", " \\\n", "\n", " ", "\t", `$`, `$$`, `$x`, `$#`, `#`, ` #`,
		`(`, `)`, `{`, `}`, `[`, `]`, `;`, `&`, `|`, `!`, `=`, `E`, "\nE", "\nE)", `<<E`, `ls`, `é`,
	}
)

// tricky hides `touch M` in the arguments of ls, or only seems to.
func tricky(random *rand.Rand) string {
	pick := func(from []string) string { return from[random.IntN(len(from))] }
	text := pick([]string{"touch M", "$(touch M)", "`touch M`", ";touch M;", "\ntouch M\n"})
	for range 1 + random.IntN(4) {
		text = strings.Replace(pick(wrappings), "§", text, 1)
		for random.IntN(5) < 2 {
			at := []int{0, len(text), random.IntN(len(text))}[random.IntN(3)]
			text = text[:at] + pick(crumbs) + text[at:]
		}
	}
	return "ls " + text
}

// runsTouch runs a command in an empty folder, with stand-ins for ls and touch.
func runsTouch(t *testing.T, shell, standIns, line string) bool {
	t.Helper()
	dir, err := os.MkdirTemp(standIns, "run")
	require.NoError(t, err)
	defer os.RemoveAll(dir)
	mark := dir + ".touched"
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, shell, "-c", line)
	cmd.Dir, cmd.Env = dir, []string{"PATH=" + standIns, "HOME=" + dir, "MARK=" + mark}
	// Reading the output to its end waits for background jobs too. Many commands fail.
	if _, err := cmd.CombinedOutput(); err != nil {
		require.ErrorAs(t, err, new(*exec.ExitError))
	}
	require.NoError(t, ctx.Err(), "%s: %q", shell, line)
	return os.Remove(mark) == nil
}

func TestRealShellsRunNothingButWhatWasAllowed(t *testing.T) {
	standIns := t.TempDir()
	for name, script := range map[string]string{"ls": "", "touch": `: >"$MARK"`} {
		//nolint:gosec // It is a program.
		require.NoError(t, os.WriteFile(filepath.Join(standIns, name), []byte("#!/bin/sh\n"+script+"\n"), 0o700))
	}
	// With M open to writing, &> can be tried without a path outside the folder.
	p := load(t, policy.Ask, `{decision: allow, command: "ls *"}, {decision: allow, kind: edit, path: M}`)
	random := rand.New(rand.NewPCG(*shellSeed, 0)) //nolint:gosec // The seed makes a failure repeat.
	allowed := map[string]bool{}
	for tries := 0; len(allowed) < *shellCases; tries++ {
		require.Less(t, tries, 200**shellCases, "too few commands are allowed")
		if line := tricky(random); p.Judge(execute(line)).Decision == policy.Allow && strings.Contains(line, "touch") {
			allowed[line] = true
		}
	}
	for _, name := range []string{"bash", "dash", "zsh"} {
		t.Run(name, func(t *testing.T) {
			shell, err := exec.LookPath(name)
			if err != nil && name == "zsh" {
				t.Skip("zsh is not installed")
			}
			require.NoError(t, err, "install %s to run this test", name)
			require.True(t, runsTouch(t, shell, standIns, "ls $(touch M)"), "the stand-in leaves no mark")
			for line := range allowed {
				assert.False(t, runsTouch(t, shell, standIns, line), "%q", line)
			}
		})
	}
}
