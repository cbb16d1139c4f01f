package home

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"github.com/belay-run/belay/internal/git"
)

// Git says where git finds the user's settings. The zero value is nowhere.
type Git struct {
	// Home is the user's. ConfigHome and Global are the node's XDG_CONFIG_HOME and GIT_CONFIG_GLOBAL.
	Home, ConfigHome, Global string
	// Copied, if set, spares [Folder.FurnishGit] a copy that would change nothing.
	Copied *Sources
}

// gitFolder has the user's identity, which leaves ~/.gitconfig to the thread and its setup command.
const gitFolder = ".config/git"

// gitKeys say who commits, and what git makes of a file. Other keys may have a token, or
// need what a thread lacks, as credential helpers and signing do.
var gitKeys = regexp.MustCompile(`^((user|author|committer)\.(name|email)|init\.defaultbranch|safe\.directory|` +
	`core\.(autocrlf|eol|safecrlf|whitespace)|pull\.(ff|rebase)|filter\..+\.(clean|smudge|process|required))$`)

// FurnishGit comes before each task of git's worker. Without the user's ignore rules as they are
// now, a checkpoint would have what those keep out. All else stays, as an agent may be alive there.
func (f Folder) FurnishGit(ctx context.Context, users Git) error {
	if users.Copied.unchanged() {
		return nil
	}
	if err := f.Make(); err != nil {
		return err
	}
	furniture := Furniture{Git: users, Notice: func(string) {}}
	return f.enter(func(root *os.Root) error { return f.furnishGit(ctx, root, furniture) })
}

func (f Folder) furnishGit(ctx context.Context, root *os.Root, furniture Furniture) (err error) {
	g := furniture.Git
	if g.Home == "" {
		return nil
	}
	if f.User != nil { // The variables are about the node's own user.
		g = Git{Home: g.Home, Copied: g.Copied}
	}
	g.Copied.forget()
	defer func() {
		if err != nil {
			g.Copied.forget()
		}
	}()
	usual := filepath.Join(cmp.Or(g.ConfigHome, filepath.Join(g.Home, ".config")), "git")
	files := []string{filepath.Join(usual, "config"), filepath.Join(g.Home, ".gitconfig")}
	if g.Global != "" {
		files = []string{g.Global}
	}
	if err := remove(root, gitFolder); err != nil {
		return err
	}
	c := gitCopier{copier: copier{root: root, hide: replacer(nil), bytes: mostBytes, entries: mostEntries}, home: g.Home}
	c.sources = g.Copied
	config, err := c.identity(ctx, files...)
	for _, name := range []string{"ignore", "attributes"} {
		c.sources.note(filepath.Join(usual, name))
		err = cmp.Or(err, c.copy(filepath.Join(usual, name), filepath.Join(gitFolder, name)))
	}
	if c.missed != nil {
		furniture.Notice(fmt.Sprintf("Git lacks some of its user's settings: %v.", c.missed))
	}
	if err != nil || config == "" {
		return err
	}
	// Without this file, `git config --global` would write to the other.
	if own, err := root.OpenFile(".gitconfig", os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		_ = own.Close() // Nothing was written.
	}
	return put(root, filepath.Join(gitFolder, "config"), []byte(config), 0o600)
}

// gitCopier copies the user's identity, with the files that it names.
type gitCopier struct {
	copier
	home    string
	sources *Sources
	// named counts those files.
	named int
}

var gitEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// identity returns a configuration with what a thread may have of some files. It keeps the
// conditions of their includes, by which people have an address for work and another for home.
func (c *gitCopier) identity(ctx context.Context, files ...string) (string, error) {
	const mostNamed = 64
	var config strings.Builder
	for _, file := range files {
		c.sources.note(file)
		entries, err := gitEntries(ctx, file)
		if err != nil && !errors.Is(err, git.ErrMissing) {
			_ = c.miss(err)
		}
		for _, entry := range entries {
			key, value, valued := strings.Cut(entry, "\n")
			includes := key == "include.path" || strings.HasPrefix(key, "includeif.") && strings.HasSuffix(key, ".path")
			switch {
			case gitKeys.MatchString(key) && !valued:
				value = "true"
			case gitKeys.MatchString(key):
			case c.named < mostNamed && (includes || key == "core.excludesfile" || key == "core.attributesfile"):
				if value, err = c.bring(ctx, c.expand(value, file), includes); err != nil {
					return "", err
				}
			default:
				continue
			}
			dot := strings.LastIndexByte(key, '.')
			section, sub, divided := strings.Cut(key[:dot], ".")
			kind, dir, _ := strings.Cut(sub, ":")
			if includes && (strings.HasPrefix(dir, "~/") || strings.HasPrefix(dir, "./")) {
				sub = kind + ":" + c.expand(dir, file)
			}
			if divided {
				section += ` "` + gitEscapes.Replace(sub) + `"`
			}
			fmt.Fprintf(&config, "[%s]\n\t%s = \"%s\"\n", section, key[dot+1:], gitEscapes.Replace(value))
		}
	}
	return config.String(), nil
}

// expand makes a path in a file absolute. It keeps a final slash, which has a meaning in a condition.
func (c *gitCopier) expand(path, file string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		return filepath.Clean(c.home) + "/" + rest
	}
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Dir(file) + "/" + strings.TrimPrefix(path, "./")
}

// bring copies a file that the configuration names, and returns its new name.
func (c *gitCopier) bring(ctx context.Context, path string, included bool) (string, error) {
	c.named++
	name := fmt.Sprintf("%s/named-%d", gitFolder, c.named)
	if !included {
		c.sources.note(path)
		if info, err := os.Stat(path); err == nil && info.Mode().Type() == fs.ModeDir {
			return "~/" + name, nil
		}
		return "~/" + name, c.copy(path, name)
	}
	config, err := c.identity(ctx, path)
	return "~/" + name, cmp.Or(err, put(c.root, name, []byte(config), 0o600))
}

// parsed has a gitFile for each path, which spares most starts a run of git.
var parsed sync.Map

type gitFile struct {
	content string
	entries []string
}

// gitEntries has git parse a file. Each entry is a key, a line break and the value.
func gitEntries(ctx context.Context, path string) ([]string, error) {
	content, _, err := read(os.OpenFile, path, mostBytes)
	if err != nil {
		return nil, err
	}
	if known, ok := parsed.Load(path); ok && known.(gitFile).content == string(content) {
		return known.(gitFile).entries, nil
	}
	var list strings.Builder
	err = git.Runner{Dir: "/"}.Pipe(ctx, &list, string(content), "config", "--file=-", "--no-includes", "--list", "-z")
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	entries := git.Records(list.String())
	parsed.Store(path, gitFile{string(content), entries})
	return entries, nil
}
