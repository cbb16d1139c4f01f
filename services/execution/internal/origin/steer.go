package origin

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Variable makes every git that inherits it fetch through the relay, and changes no repository's own
// settings. It names a file, as a submodule's own submodules are known only once that is fetched. It
// is the variable behind `git -c`: agents drop GIT_CONFIG_KEY_0 for its name, and git then fails.
func (r *Relay) Variable() string {
	include := "include.path=" + filepath.Join(r.guest.Settings, "config")
	return "GIT_CONFIG_PARAMETERS='" + strings.ReplaceAll(include, "'", `'\''`) + "'"
}

// steer writes the guest's settings. The caller holds mu, if the relay is in use.
func (r *Relay) steer() error {
	var text strings.Builder
	base := r.guest.Proxy + r.path
	// The node sends a file of Git LFS only when it has all of it.
	fmt.Fprintf(&text, "[protocol]\n\tversion = 2\n[lfs %s]\n\tactivityTimeout = 0\n", quote(r.guest.Proxy))

	// Git takes the longest beginning that matches, so what is the guest's own stays as it is.
	var seen []string
	replace := func(beginning, with string) {
		if !slices.Contains(seen, beginning) {
			seen = append(seen, beginning)
			fmt.Fprintf(&text, "[url %s]\n\tinsteadOf = %s\n", quote(with), quote(beginning))
		}
	}
	own := []string{r.guest.Folder}
	for _, dir := range r.guest.Own {
		own = append(own, strings.TrimSuffix(dir, "/")+"/")
	}
	for _, beginning := range spellings(own) {
		replace(beginning, beginning)
	}
	for _, beginning := range spellings(r.beginnings()) {
		replace(beginning, base+url.PathEscape(beginning))
	}

	// Git will not clone a path that it cannot see, whatever is to replace it. It will clone that path's URL.
	var errs []error
	for i, known := range r.related {
		if known.parent == nil || !filepath.IsAbs(known.url) {
			continue
		}
		name, address := fmt.Sprint("submodule-", i), url.URL{Scheme: "file", Path: known.url}
		setting := fmt.Sprintf("[submodule %s]\n\turl = %s\n", quote(known.submodule), quote(address.String()))
		errs = append(errs, r.put(name, setting))
		fmt.Fprintf(&text, "[includeIf %s]\n\tpath = %s\n", quote("gitdir:"+literally.Replace(known.parent.gitDir)), name)
	}
	return errors.Join(append(errs, r.put("config", text.String()))...)
}

var literally = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`)

// beginnings are those of the addresses that lead to the relay.
func (r *Relay) beginnings() (all []string) {
	for _, known := range r.related {
		all = append(all, withoutEnding(known.url))
	}
	for _, rule := range r.mirrors.allowed {
		fixed, _, isPattern := strings.Cut(rule.URL, "*")
		switch {
		case isCatchAll(rule):
		case isPattern:
			all = append(all, fixed)
		default:
			all = append(all, withoutEnding(fixed))
		}
	}
	if r.guest.Walled {
		all = append(all, "git@", "ssh://") // These could only fail, and the relay says why.
	}
	return all
}

// spellings adds the URL of each path, and the path of each such URL.
func spellings(addresses []string) (all []string) {
	for _, address := range addresses {
		all = append(all, address)
		if path, local := localPath(address); local {
			all = append(all, path, (&url.URL{Scheme: "file", Path: path}).String())
		}
	}
	return all
}

// put replaces one of the guest's files in one step, as a git may be reading it.
func (r *Relay) put(name, content string) error {
	file := filepath.Join(r.guest.Settings, name)
	err := errors.Join(os.MkdirAll(r.guest.Settings, 0o700), os.WriteFile(file+".new", []byte(content), 0o600))
	if err == nil && r.guest.Show != nil {
		err = r.guest.Show(r.guest.Settings, file+".new")
	}
	if err != nil {
		return err
	}
	return os.Rename(file+".new", file)
}
