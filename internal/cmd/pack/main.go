// Command pack writes a folder into a .tar.gz or a .zip, and prints the archive's
// line for sha256sum. The same files give the same bytes on any machine, which the
// tar and zip programs of Linux and macOS do not.
package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"time"
)

// modified is the time of every file. A zip can hold none before 1980.
var modified = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

// adder starts an entry in an archive.
type adder func(name string, mode fs.FileMode, size int) (io.Writer, error)

func main() {
	if len(os.Args) != 3 {
		fmt.Fprintln(os.Stderr, "usage: pack FOLDER ARCHIVE")
		os.Exit(2)
	}
	if err := pack(os.Args[1], os.Args[2]); err != nil {
		fmt.Fprintln(os.Stderr, "pack:", err)
		os.Exit(1)
	}
}

func pack(folder, file string) error {
	write := writeTar
	if filepath.Ext(file) == ".zip" {
		write = writeZip
	}
	var archive bytes.Buffer
	if err := write(&archive, folder); err != nil {
		return err
	}
	fmt.Printf("%x  %s\n", sha256.Sum256(archive.Bytes()), filepath.Base(file))
	return os.WriteFile(file, archive.Bytes(), 0o644) //nolint:gosec // A release is for all to read.
}

func writeTar(to io.Writer, folder string) error {
	compressed := gzip.NewWriter(to)
	w := tar.NewWriter(compressed)
	err := addAll(folder, func(name string, mode fs.FileMode, size int) (io.Writer, error) {
		return w, w.WriteHeader(&tar.Header{Name: name, Mode: int64(mode), Size: int64(size), ModTime: modified})
	})
	return errors.Join(err, w.Close(), compressed.Close())
}

func writeZip(to io.Writer, folder string) error {
	w := zip.NewWriter(to)
	err := addAll(folder, func(name string, mode fs.FileMode, _ int) (io.Writer, error) {
		header := &zip.FileHeader{Name: name, Method: zip.Deflate, Modified: modified}
		header.SetMode(mode)
		return w.CreateHeader(header)
	})
	return errors.Join(err, w.Close())
}

// addAll adds the files in order of name, with modes that no umask has changed.
func addAll(folder string, add adder) error {
	files := os.DirFS(folder)
	return fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := fs.Stat(files, name)
		if err != nil {
			return err
		}
		mode := fs.FileMode(0o644)
		if info.Mode()&0o100 != 0 {
			mode = 0o755
		}
		content, err := fs.ReadFile(files, name)
		if err != nil {
			return err
		}
		w, err := add(path.Join(filepath.Base(folder), name), mode, len(content))
		if err == nil {
			_, err = w.Write(content)
		}
		return err
	})
}
