//go:build linux

package chaos

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
)

var (
	secret = regexp.MustCompile(`secrett\dx\d+z`)
	// opening is what a prompt has before its secret.
	opening = regexp.MustCompile(`m\d+ [a-z ]{3,20} $`)
)

// erased returns the texts that are to be gone. A fork keeps those of its source.
func (u *users) erased() (texts []string) {
	var gone func(thread string) bool
	forked := func(thread string) bool {
		return slices.ContainsFunc(u.forks[thread], func(fork string) bool { return !gone(fork) })
	}
	gone = func(thread string) bool {
		return u.d.record.deleted(thread) && !forked(thread)
	}
	for _, thread := range u.d.record.threads() {
		if gone(thread) {
			texts = append(texts, secretOf(thread))
		} else if !forked(thread) {
			texts = append(texts, u.redacted[thread]...)
		}
	}
	return texts
}

// awaitErased searches the blocks of the journals and the object store on each server,
// and all files of the nodes and projections. Raft logs are left out: they have
// every write until the server compacts them.
func (d *deployment) awaitErased(texts []string) {
	places := map[string][]string{}
	for _, p := range d.of("server") {
		places[p.Name] = []string{d.streamFolder(p, contracts.StreamEvents), d.streamFolder(p, contracts.StreamRedacted), d.streamFolder(p, objectStream)}
	}
	for _, p := range d.of("execution", "projection") {
		places[p.Name] = []string{d.disks[p.Name].path}
	}
	living := d.record.living()
	deleted := slices.DeleteFunc(d.record.threads(), func(thread string) bool { return !d.record.deleted(thread) })
	d.eventually("what was erased is in no file", func(context.Context) (err error) {
		for _, name := range slices.Sorted(maps.Keys(places)) {
			found, paths := search(places[name])
			for _, text := range texts {
				if path, ok := found[text]; ok {
					err = errors.Join(err, fmt.Errorf("%q is in %s", text, path))
				}
			}
			// What git has compressed cannot be searched, so the folders must be gone too.
			for _, thread := range deleted {
				if i := slices.IndexFunc(paths, func(path string) bool { return strings.HasPrefix(filepath.Base(path), thread+"-") }); i >= 0 {
					err = errors.Join(err, fmt.Errorf("%s is still there", paths[i]))
				}
			}
			sighted := slices.ContainsFunc(living, func(thread string) bool { return found[secretOf(thread)] != "" })
			if !sighted && !strings.HasPrefix(name, "execution") { // The drained node may be empty.
				err = errors.Join(err, fmt.Errorf("the search of %s proves nothing, as it finds no living thread's secret either", name))
			}
		}
		return err
	})
}

// search returns a file for each secret and each prompt, and all paths. Files come and go meanwhile.
func search(folders []string) (found map[string]string, paths []string) {
	found = map[string]string{}
	for _, folder := range folders {
		_ = filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
			if paths = append(paths, path); err == nil && entry.Type().IsRegular() {
				content, _ := os.ReadFile(path) //nolint:gosec // The folders are the test's own.
				for _, at := range secret.FindAllIndex(content, -1) {
					word := string(content[at[0]:at[1]])
					found[word], found[string(opening.Find(content[max(at[0]-32, 0):at[0]]))+word] = path, path
				}
			}
			return nil
		})
	}
	return found, paths
}
