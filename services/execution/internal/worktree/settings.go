package worktree

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/belay-run/belay/internal/checkpoint"
	"github.com/belay-run/belay/internal/git"
	"github.com/belay-run/belay/services/execution/internal/gitdir"
)

// config is every setting that a repository's git has, the weakest first.
type config []checkpoint.Setting

func readConfig(ctx context.Context, r git.Runner) (c config, err error) {
	out, err := r.Output(ctx, "config", "--list", "--show-scope", "-z")
	for records := git.Records(out); len(records) > 1; records = records[2:] {
		key, value, hasValue := strings.Cut(records[1], "\n")
		if !hasValue {
			value = "true"
		}
		c = append(c, checkpoint.Setting{Scope: records[0], Key: key, Value: value})
	}
	return c, err
}

func (c config) get(key string) string {
	for _, setting := range slices.Backward(c) {
		if setting.Key == key {
			return setting.Value
		}
	}
	return ""
}

func (c config) format() string { return cmp.Or(c.get("extensions.objectformat"), git.SHA1) }

func (c config) isSparse() bool {
	return slices.Contains([]string{"true", "yes", "on", "1"}, strings.ToLower(c.get("core.sparsecheckout")))
}

// isPartial reports whether the repository may lack objects that its origin has.
func (c config) isPartial() bool {
	return slices.ContainsFunc(c, func(s checkpoint.Setting) bool { return strings.HasSuffix(s.Key, ".promisor") })
}

// requireSmudges returns the settings that have git fail where a filter does, and not go on without it.
func (c config) requireSmudges() (settings []string) {
	for _, s := range c {
		if match := smudgeKey.FindStringSubmatch(s.Key); match != nil && s.Value != "" {
			settings = append(settings, match[1]+".required=true")
		}
	}
	return settings
}

var smudgeKey = regexp.MustCompile(`^(filter\..+)\.(smudge|process)$`)

// configured returns a git with settings, each as key=value, that outrank all files.
func configured(r git.Runner, settings ...string) git.Runner {
	count := 0
	for _, variable := range r.Env {
		if n, isCount := strings.CutPrefix(variable, "GIT_CONFIG_COUNT="); isCount {
			count, _ = strconv.Atoi(n) // Git too could make nothing of it.
		}
	}
	for _, setting := range settings {
		split := strings.LastIndexByte(setting, '=')
		r = r.With(fmt.Sprintf("GIT_CONFIG_KEY_%d=%s", count, setting[:split]), fmt.Sprintf("GIT_CONFIG_VALUE_%d=%s", count, setting[split+1:]))
		count++
	}
	return r.With(fmt.Sprint("GIT_CONFIG_COUNT=", count))
}

// savedKey lists what a checkpoint keeps. Any other setting may hold a secret, as
// http.extraHeader and credential.helper do.
var savedKey = regexp.MustCompile(`^(core\.(autocrlf|eol|filemode|sparsecheckout|sparsecheckoutcone|excludesfile|attributesfile)` +
	`|extensions\.worktreeconfig|index\.sparse|user\.(name|email)|filter\..+\.(clean|smudge|process|required)` +
	`|branch\..+\.(remote|merge|rebase)|remote\..+\.(url|fetch|promisor|partialclonefilter)|submodule\..+\.(url|active))$`)

// folderName stands for the workspace in a saved value, as a restore may be elsewhere.
const folderName = "\x00"

// saved returns the settings of the repository's own that a checkpoint keeps.
func (c config) saved(folder string) (kept []checkpoint.Setting) {
	for _, s := range c {
		if (s.Scope == "local" || s.Scope == "worktree") && savedKey.MatchString(s.Key) {
			s.Value = strings.ReplaceAll(git.WithoutSecrets(s.Value), folder, folderName)
			kept = append(kept, s)
		}
	}
	// The order of keys means nothing, and a restore does not keep it.
	slices.SortStableFunc(kept, func(a, b checkpoint.Setting) int {
		return cmp.Or(cmp.Compare(a.Scope, b.Scope), cmp.Compare(a.Key, b.Key))
	})
	return kept
}

// rules returns a hash of all that decides how git converts files, given what the
// work tree's own files of attributes have.
func (c config) rules(dir gitdir.Repository, attributes []string) string {
	sum := sha256.New()
	for _, s := range c {
		if section, _, _ := strings.Cut(s.Key, "."); section == "core" || section == "filter" {
			fmt.Fprintf(sum, "%q %q\n", s.Key, s.Value)
		}
	}
	home := os.Getenv("HOME")
	users := cmp.Or(c.get("core.attributesfile"), filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), home+"/.config"), "git", "attributes"))
	if rest, inHome := strings.CutPrefix(users, "~/"); inHome {
		users = filepath.Join(home, rest)
	}
	for _, file := range []string{"/etc/gitattributes", users, filepath.Join(dir.Common, "info", "attributes")} {
		fmt.Fprintf(sum, "%q\n", gitdir.ReadSmall(file))
	}
	fmt.Fprintf(sum, "%q", slices.Sorted(slices.Values(attributes)))
	return fmt.Sprintf("%x", sum.Sum(nil))
}
