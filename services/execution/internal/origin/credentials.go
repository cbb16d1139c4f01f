package origin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/belay-run/belay/internal/git"
)

var (
	// transportKey matches the settings that say how to reach a repository.
	transportKey = regexp.MustCompile(`^((credential|url|http)\..*|core\.(sshcommand|askpass)|` +
		`ssh\.variant|safe\.directory)$`)
	// transportVariable matches those of git's own variables that do. The others
	// could point it at another repository, or have it print secrets.
	transportVariable = regexp.MustCompile(`^GIT_(SSH|SSL_|ASKPASS=|HTTP_|PROXY_|EXEC_PATH=)`)
	secretKey         = regexp.MustCompile(`\.(helper|extraheader)$`)
	helperOutput      = regexp.MustCompile(`(password=|invalid credential line: )\S+`)
)

// credentials are how the node reached repositories when it started.
type credentials struct {
	env []string
	// trusted is a configuration file with the node's safe.directory settings.
	trusted string
	secrets []string
	// err is kept until a thread needs a repository.
	err error
}

func readCredentials(environ []string) (c credentials) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	user := git.Runner{Dir: "/", Env: environ, UserConfig: true}.With("GIT_DIR=" + os.DevNull)
	settings, err := user.Output(ctx, "config", "--list", "-z")
	version, versionErr := user.Output(ctx, "version")
	if err := cmp.Or(err, versionErr); err != nil {
		c.err = fmt.Errorf("the node could not read its git settings (%w): mend that, and restart the node", err)
		return c
	}

	// Before 2.32, only the lack of a home keeps git from the user's configuration.
	dropHome := strings.HasPrefix(version, "git version 2.31.")
	c.env = slices.DeleteFunc(slices.Clone(environ), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return strings.HasPrefix(name, "GIT_") && !transportVariable.MatchString(variable) ||
			dropHome && (name == "HOME" || name == "XDG_CONFIG_HOME")
	})
	count := 0
	for key, value := range eachSetting(settings) {
		if !transportKey.MatchString(key) {
			continue
		}
		c.env = append(c.env, fmt.Sprintf("GIT_CONFIG_KEY_%d=%s", count, key))
		c.env = append(c.env, fmt.Sprintf("GIT_CONFIG_VALUE_%d=%s", count, value))
		count++
		switch {
		case key == "safe.directory":
			c.trusted += "[safe]\n\tdirectory = " + quote(value) + "\n"
		case secretKey.MatchString(key) && len(strings.Fields(value)) > 1:
			words := strings.Fields(strings.TrimPrefix(value, "!"))
			c.secrets = append(c.secrets, strings.Join(words, " "))
			if len(words) > 1 && strings.HasSuffix(key, "header") {
				c.secrets = append(c.secrets, words[len(words)-1])
			}
		}
	}
	c.env = append(c.env, fmt.Sprintf("GIT_CONFIG_COUNT=%d", count))
	return c
}

// applyTo returns a Runner for a mirror that can reach the mirror's origin.
func (c credentials) applyTo(mirror git.Runner) (git.Runner, error) {
	if c.err != nil {
		return git.Runner{}, c.err
	}
	// The git that serves a local repository gets no settings from the environment.
	trusted := filepath.Join(mirror.Dir, "trusted")
	return mirror.With(c.env...).With("GIT_CONFIG_GLOBAL=" + trusted), git.Rewrite(trusted, c.trusted)
}

// hide keeps secrets out of an error, which every viewer of the thread will see.
// Git quotes a helper that fails, and a server may quote a header.
func (c credentials) hide(err error) error {
	if failure, ok := errors.AsType[*git.Error](err); ok {
		for _, secret := range c.secrets {
			failure.Stderr = strings.ReplaceAll(failure.Stderr, secret, "[hidden]")
		}
		failure.Stderr = helperOutput.ReplaceAllString(failure.Stderr, "$1[hidden]")
	}
	return err
}

// eachSetting yields the keys and values that git config --list -z printed.
func eachSetting(listing string) iter.Seq2[string, string] {
	return func(yield func(key, value string) bool) {
		for setting := range strings.SplitSeq(listing, "\x00") {
			key, value, hasValue := strings.Cut(setting, "\n")
			if !hasValue {
				value = "true"
			}
			if key != "" && !yield(key, value) {
				return
			}
		}
	}
}

var escapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// quote writes text as a value or a subsection's name in a configuration file, or
// as one of a list of paths.
func quote(text string) string { return `"` + escapes.Replace(text) + `"` }
