package workspace

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/git"
	"github.com/belay-run/belay/services/execution/internal/disk"
	"github.com/belay-run/belay/services/execution/internal/gitdir"
)

// monkey makes random repositories, and does random things in them.
type monkey struct {
	*rand.Rand
	t    *testing.T
	home string
	// tokens counts the files that it has written. Each has a token of its own.
	tokens int
	// clock gives dates to commits and files. Rules is what converted the files when they were last touched.
	clock time.Time
	rules string
}

var (
	randomFolders = []string{"", "", "src/", "src/deep/", "docs/", "build/", "a b/"}
	randomNames   = []string{"main.c", "notes.txt", "run.bat", "key.enc", "cells.nb", "out.log", ".envrc", "é.txt", "\xff.c", "-x", "src", "deep"}
	randomLines   = []string{"one\n", "two\n", "three\r\n", "$Id$\n", "#out 42\n", "no end", "\x00\x01"}
	ignoreRules   = []string{"*.log", "build/", ".envrc", "/notes.txt", "!out.log", "deep", "*.c", "!src/*.c"}
	attributes    = []string{
		"* text=auto", "*.bat text eol=crlf", "*.txt text", "*.txt -text", "*.c ident", "*.enc filter=cipher", "*.nb filter=strip",
		"docs/** eol=crlf", "*.c filter=cipher", "*.nb filter=unknown",
	}
)

const cipher = "tr a-zA-Z n-za-mN-ZA-M"

func newMonkey(t *testing.T, seed uint64, home string) *monkey {
	t.Helper()
	m := &monkey{Rand: rand.New(rand.NewPCG(seed, 0)), t: t, home: home, clock: time.Unix(1e9, 0)} //nolint:gosec // It is seeded.
	settings := "[user]\nname = A\nemail = a@example.com\n[protocol \"file\"]\nallow = always\n[init]\ndefaultBranch = trunk\n" +
		"[filter \"cipher\"]\nclean = " + cipher + "\nsmudge = " + cipher + "\n[core]\nautocrlf = " + pick(m, "false", "false", "true", "input") + "\n"
	ignore := pick(m, ".config/git/ignore", "my ignore")
	if ignore == "my ignore" {
		settings += "excludesFile = ~/my ignore\n"
	}
	write(t, home, files{".gitconfig": settings, ignore: m.some(ignoreRules, 2), ".config/git/attributes": m.some(attributes, 1)})
	return m
}

func pick[T any](m *monkey, choices ...T) T { return choices[m.IntN(len(choices))] }

// some returns up to most lines.
func (m *monkey) some(lines []string, most int) (text string) {
	for range m.IntN(most + 1) {
		text += pick(m, lines...) + "\n"
	}
	return text
}

// git is that of a person with the monkey's HOME.
func (m *monkey) git(dir string) git.Runner {
	m.clock = m.clock.Add(time.Minute)
	date := m.clock.Format(time.RFC3339)
	return git.Runner{Dir: dir, UserConfig: true}.With("HOME="+m.home, "GIT_CONFIG_NOSYSTEM=1", "GIT_EDITOR=true", "GIT_AUTHOR_DATE="+date, "GIT_COMMITTER_DATE="+date)
}

// try runs a git that may well refuse.
func (m *monkey) try(dir string, args ...string) {
	err := m.git(dir).Run(m.t.Context(), args...)
	m.t.Logf("%s: git %q: %v", filepath.Base(dir), args, err)
}

func (m *monkey) must(dir string, args ...string) string {
	m.t.Helper()
	out, err := m.git(dir).Output(m.t.Context(), args...)
	require.NoError(m.t, err)
	return out
}

func (m *monkey) name() string { return pick(m, randomFolders...) + pick(m, randomNames...) }

// existing returns a path that git knows of, if there is one.
func (m *monkey) existing(dir string) string {
	names := git.Records(m.must(dir, "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", ":!sub", ":!.gitmodules"))
	return pick(m, append(names, m.name())...)
}

// clear makes way for a file.
func (m *monkey) clear(dir, name string) string {
	for above := filepath.Dir(name); above != "."; above = filepath.Dir(above) {
		if info, err := os.Lstat(filepath.Join(dir, above)); err == nil && !info.IsDir() {
			remove(m.t, dir, above)
		}
	}
	path := filepath.Join(dir, name)
	require.NoError(m.t, os.MkdirAll(filepath.Dir(path), 0o700))
	remove(m.t, dir, name)
	return path
}

func (m *monkey) put(dir, name, content string) {
	m.t.Logf("%s: write %q: %q", filepath.Base(dir), name, content)
	require.NoError(m.t, os.WriteFile(m.clear(dir, name), []byte(content), pick[os.FileMode](m, 0o600, 0o600, 0o600, 0o700)))
}

func (m *monkey) edit(dir, name string) {
	m.tokens++
	content := fmt.Sprintf("token%04d\n", m.tokens)
	for range m.IntN(4) {
		content += pick(m, randomLines...)
	}
	m.put(dir, name, content)
}

// origin makes a repository, with a submodule if one is given.
func (m *monkey) origin(format, submodule string) string {
	dir := disk.Resolved(m.t.TempDir())
	m.must(dir, "init", "--object-format="+format)
	if submodule != "" {
		m.must(dir, "submodule", "add", submodule, "sub")
	}
	for range 2 {
		m.put(dir, pick(m, "", "", "docs/")+".gitattributes", m.some(attributes, 4))
		for range 5 {
			m.edit(dir, m.name())
		}
		m.must(dir, "add", "--all", "--force")
		m.put(dir, pick(m, "", "", "docs/")+".gitignore", m.some(ignoreRules, 3))
		m.must(dir, "add", "--all")
		m.must(dir, "commit", "--allow-empty", "--message=theirs")
	}
	return dir
}

// act does one thing in a checkout, or in its submodule.
func (m *monkey) act(top, origin string) {
	dir := top
	if len(repositories(top)) > 1 && m.IntN(3) == 0 {
		dir = filepath.Join(top, "sub")
	}
	gitFile := func(name, content string) {
		own, _ := gitdir.Read(filepath.Join(dir, ".git"))
		m.put(own.Own, name, content)
	}
	branch := pick(m, "trunk", "side", "fix/it")
	commitAll := func() {
		m.edit(dir, m.existing(dir))
		m.try(dir, "add", "--all")
		m.try(dir, "commit", "--message=mine")
	}
	pick(m,
		func() { m.edit(dir, m.name()) },
		func() { m.edit(dir, m.name()) },
		func() { m.edit(dir, m.existing(dir)) },
		func() { m.edit(dir, m.existing(dir)) },
		func() { m.clear(dir, m.existing(dir)) },
		func() { require.NoError(m.t, os.Symlink("nowhere", m.clear(dir, m.name()))) },
		func() { m.put(dir, pick(m, "", "docs/")+".gitignore", m.some(ignoreRules, 3)) },
		func() { m.put(dir, pick(m, "", "docs/")+".gitattributes", m.some(attributes, 4)) },
		func() { gitFile("info/exclude", m.some(ignoreRules, 2)) },
		func() { gitFile("info/attributes", m.some(attributes, 2)) },
		func() { m.try(dir, "config", "filter.strip.clean", "sed /^#out/d") },
		func() { m.try(dir, "config", "core.autocrlf", pick(m, "true", "false")) },
		func() { m.try(dir, "add", pick(m, "--force", "--intent-to-add", "--verbose"), "--", m.existing(dir)) },
		func() { m.try(dir, "add", "--all") },
		func() { m.try(dir, "rm", "--cached", "--", m.existing(dir)) },
		func() { m.try(dir, "mv", "--", m.existing(dir), pick(m, randomNames...)) },
		commitAll,
		commitAll,
		func() { m.try(dir, "commit", "--amend", "--all", "--message=amended") },
		func() { m.try(dir, "switch", "--create", branch); commitAll() },
		func() { m.try(dir, "switch", branch) },
		func() { m.try(dir, "switch", "--detach", pick(m, "HEAD", "HEAD~")) },
		func() { m.try(dir, "branch", "-D", branch) },
		func() { m.try(dir, "tag", "--force", "--message=tagged", "v1") },
		func() { m.try(dir, "stash", "push", pick(m, "--include-untracked", "--keep-index", "--message=later")) },
		func() { m.try(dir, "stash", pick(m, "pop", "drop")) },
		func() { m.try(dir, "reset", pick(m, "--hard", "--soft", "--mixed"), pick(m, "HEAD", "HEAD~")) },
		func() { m.try(dir, pick(m, "merge", "rebase", "cherry-pick"), branch) },
		func() { m.try(dir, "gc", "--prune=now") },
		func() { m.try(top, "submodule", "update", "--init") },
		func() {
			m.try(top, "sparse-checkout", "set", pick(m, "--cone", "--sparse-index", "--no-cone"), "sub", pick(m, "src", "docs"))
		},
		func() { m.try(top, "sparse-checkout", "disable") },
		func() {
			m.edit(origin, m.existing(origin))
			m.must(origin, "add", "--all")
			m.must(origin, "commit", "--allow-empty", "--message=upstream")
			m.try(top, "fetch", "origin")
			m.try(top, pick(m, "merge", "rebase"), "--autostash", "origin/trunk")
		},
	)()
	m.touch(top)
}

// repositories returns a checkout, and its submodule if that is in use.
func repositories(top string) []string {
	if _, found := gitdir.Read(filepath.Join(top, "sub", ".git")); found {
		return []string{top, filepath.Join(top, "sub")}
	}
	return []string{top}
}

// touch keeps the oracle from depending on the time. Git trusts a file whose time its
// index has, unless that is the index's own second, even if the rules have changed since.
func (m *monkey) touch(top string) {
	var rules strings.Builder
	for _, dir := range repositories(top) {
		own, _ := gitdir.Read(filepath.Join(dir, ".git"))
		rules.WriteString(m.must(dir, "ls-files", "--stage", "*.gitattributes"))
		for _, name := range []string{own.Own + "/config", own.Own + "/info/attributes", dir + "/.gitattributes", dir + "/docs/.gitattributes"} {
			rules.WriteString(gitdir.ReadSmall(name) + "\x00")
		}
	}
	m.clock = m.clock.Add(time.Minute)
	require.NoError(m.t, filepath.Walk(top, func(path string, info fs.FileInfo, err error) error {
		switch {
		case err != nil:
			return err
		case info.IsDir() && info.Name() == ".git":
			return filepath.SkipDir
		case info.Mode().IsRegular() && (rules.String() != m.rules || info.ModTime().After(m.clock)):
			return os.Chtimes(path, m.clock, m.clock) //nolint:gosec // No one else works in the folder.
		}
		return nil
	}))
	m.rules = rules.String()
}
