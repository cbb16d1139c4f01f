// Package localrepo looks at a repository on this machine that a thread is to be
// made from. It runs none of its hooks or filters, and leaves its index and refs alone.
package localrepo

import (
	"fmt"
	"net/url"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
)

// Address returns what a person typed for a repository as a node takes it: a path
// is made absolute. Anything else is a URL or a mistake, such as a URL without its
// https://, and stays as it is.
func Address(typed string) (string, error) {
	if path, isURL := strings.CutPrefix(typed, "file://localhost/"); isURL {
		return "file:///" + path, nil
	}
	path, isURL := strings.CutPrefix(typed, "file://")
	if isURL && strings.HasPrefix(path, "/") {
		return typed, nil
	}
	if isURL && path != "" || Exists(path) || strings.HasPrefix(path, ".") || strings.HasPrefix(path, "~") {
		return Abs(path)
	}
	return typed, nil
}

// Abs makes a path absolute. It expands a ~ that the shell did not, as in --repo=~/app.
func Abs(path string) (string, error) {
	first, rest, _ := strings.Cut(filepath.ToSlash(path), "/")
	_, absent := os.Lstat(first)
	if name, isHome := strings.CutPrefix(first, "~"); isHome && absent != nil {
		home, err := homeOf(name)
		if err != nil {
			return "", fmt.Errorf("cannot tell where %s is: %w", first, err)
		}
		path = home + string(filepath.Separator) + rest
	}
	if !slices.Contains(strings.Split(filepath.ToSlash(path), "/"), "..") {
		return filepath.Abs(path)
	}
	// After a symbolic link, .. leads to the parent of the link's target.
	if !filepath.IsAbs(path) {
		here, err := os.Getwd()
		if err != nil {
			return "", err
		}
		path = here + string(filepath.Separator) + path
	}
	dir, name := filepath.Split(path)
	if target, err := filepath.EvalSymlinks(dir); err == nil {
		dir = target
	}
	return filepath.Join(dir, name), nil
}

func homeOf(name string) (string, error) {
	if name == "" {
		return os.UserHomeDir()
	}
	account, err := user.Lookup(name)
	if err != nil {
		return "", err
	}
	return account.HomeDir, nil
}

// Exists reports whether there is anything at a path, with or without an ending
// that git clone would add.
func Exists(path string) bool {
	return path != "" && (exists(path) || exists(path+".git") || exists(path+".bundle"))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// folderOf returns the folder that git clone would look in for an address, or nothing
// if that is no folder on this machine.
func folderOf(address string) string {
	path, isURL := strings.CutPrefix(address, "file://")
	if unescaped, err := url.PathUnescape(path); isURL && err == nil {
		path = unescaped
	}
	if !filepath.IsAbs(path) {
		return ""
	}
	path = filepath.Clean(path)
	switch {
	case filepath.Base(path) == ".git" && exists(path):
		return filepath.Dir(path)
	case exists(filepath.Join(path, ".git")) || exists(filepath.Join(path, "HEAD")):
		return path
	case exists(path + ".git"):
		return path + ".git"
	}
	if info, err := os.Stat(path); err != nil || !info.IsDir() || exists(path+".bundle") {
		return ""
	}
	return path
}
