package config

import (
	"regexp"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/belay-run/belay/contracts"
)

// AnyRepository is the Repository.URL that matches all.
const AnyRepository = "**"

func (e *Execution) readRepositories(v value) error {
	const example = "[https://example.com/team/*, {url: /srv/git/app.git, setup: make deps}]"
	if v.node.Kind != yaml.SequenceNode { // The usual error would quote a URL, which may have a password.
		return v.errorf("give a list, such as %s", example)
	}
	lines := map[string]int{}
	return list(&e.Repositories, example, func(r *Repository) reader {
		return func(v value) error {
			if err := r.read(v); err != nil {
				return err
			}
			for _, url := range []string{r.URL, AnyRepository} {
				if first, shadowed := lines[url]; shadowed {
					return v.errorf("the entry on line %d matches first, so this one would never count: join the two, or put this one before it", first)
				}
			}
			lines[r.URL] = v.line
			return nil
		}
	})(v)
}

func (r *Repository) read(v value) error {
	var err error
	switch {
	case v.node.Kind == yaml.ScalarNode && !isNull(v.node):
		err = r.readURL(v)
	case v.node.Kind == yaml.MappingNode && hasColonInKey(v.node):
		err = v.errorf("give a URL alone, or `url: …` with a space after the colon")
	default:
		err = v.section(keys{"url": r.readURL, "setup": text(&r.Setup), "pass_env": list(&r.PassEnv, "[NPM_TOKEN]", variable)})
	}
	switch {
	case err != nil:
		return err
	case r.URL == "":
		return v.errorf("the entry has no `url`: give a repository's, or '**' for any")
	case len(r.PassEnv) > 0 && strings.TrimSpace(r.Setup) == "":
		return v.errorf("pass_env is for the `setup` command, and there is none: an agent's variables go under agents")
	}
	return nil
}

func (r *Repository) readURL(v value) error {
	if err := text(&r.URL)(v); err != nil {
		return err
	}
	r.URL = strings.TrimSpace(r.URL)
	switch {
	case r.URL == "", r.URL == AnyRepository:
		return nil
	case strings.HasPrefix(r.URL, "url:"): // It would pass for a path on the host "url".
		return v.errorf("put a space after `url:`")
	case strings.HasPrefix(r.URL, "~/"):
		if err := folder(&r.URL)(v); err != nil {
			return err
		}
	}
	if no := contracts.CheckRepo("the url", r.URL); no != nil {
		return v.errorf("%s", no.Detail)
	}
	switch {
	case strings.ContainsAny(r.URL, pasted):
		return v.mismatch("it with plain hyphens, and no curly quotes")
	case strings.Contains(strings.TrimSuffix(r.URL, "*"), "**"):
		return v.mismatch("** only at the end, and * within one part of the path, as in https://example.com/*/apps/**")
	}
	return nil
}

func (r *Retention) read(v value) error {
	if err := v.section(keys{"archive_after": age(&r.ArchiveAfter), "delete_after": age(&r.DeleteAfter)}); err != nil {
		return err
	}
	if r.DeleteAfter > 0 && r.DeleteAfter < r.ArchiveAfter {
		return v.errorf("delete_after is below archive_after, and both count from a thread's last use: raise delete_after, or remove archive_after")
	}
	return nil
}

var bareMinutes = regexp.MustCompile(`^[\d.]+ *m$`)

// age is a duration where someone who means months must not get minutes.
func age(to *time.Duration) reader {
	return func(v value) error {
		if bareMinutes.MatchString(v.word()) {
			return v.mismatch("months as days, such as 180d, or minutes with their seconds, such as 30m0s")
		}
		return duration(to, 0)(v)
	}
}
