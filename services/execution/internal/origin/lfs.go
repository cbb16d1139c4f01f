package origin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"github.com/belay-run/belay/internal/git"
	"github.com/belay-run/belay/services/execution/internal/disk"
)

// These are the bodies of Git LFS's batch API.
type (
	lfsBatch struct {
		Operation string      `json:"operation,omitempty"`
		Objects   []lfsObject `json:"objects"`
	}
	lfsObject struct {
		ID   string `json:"oid"`
		Size uint64 `json:"size"`
		// Authenticated keeps the guest from looking for credentials.
		Authenticated bool                 `json:"authenticated"`
		Actions       map[string]lfsAction `json:"actions,omitempty"`
		Error         *lfsFailure          `json:"error,omitempty"`
	}
	lfsAction struct {
		Href string `json:"href"`
	}
	lfsFailure struct {
		Code    int    `json:"code,omitempty"`
		Message string `json:"message"`
	}
)

// lfsFile is the path, after info/lfs/, of a file with its id and its size.
var lfsFile = regexp.MustCompile(`^objects/([0-9a-f]{64})/(\d{1,19})$`)

func answerLFS(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/vnd.git-lfs+json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // The guest has gone.
}

// serveLFS names the relay itself as the place of each file, since the source's own links carry tokens.
func (r *Relay) serveLFS(w http.ResponseWriter, req *http.Request, o *Origin, asked string) error {
	if file := lfsFile.FindStringSubmatch(asked); file != nil && req.Method == http.MethodGet {
		err := o.sendLFS(req.Context(), w, file[1], file[2])
		if err != nil && req.Context().Err() == nil {
			r.noteFailure(file[1], err)
		}
		return err
	}
	if asked != "objects/batch" {
		return errPush // The rest of the API is for locks.
	}
	var batch lfsBatch
	body, err := readBody(req)
	if err == nil {
		err = json.Unmarshal(body, &batch)
	}
	switch {
	case err != nil:
		return err
	case batch.Operation != "download":
		return errPush
	}
	objects := "http://" + req.Host + strings.TrimSuffix(req.URL.EscapedPath(), "batch")
	for i, wanted := range batch.Objects {
		href := fmt.Sprintf("%s%s/%d", objects, wanted.ID, wanted.Size)
		object := lfsObject{ID: wanted.ID, Size: wanted.Size, Authenticated: true, Error: r.takeFailure(wanted.ID)}
		if object.Error == nil {
			object.Actions = map[string]lfsAction{"download": {href}}
		}
		batch.Objects[i] = object
	}
	answerLFS(w, http.StatusOK, lfsBatch{Objects: batch.Objects})
	return nil
}

// noteFailure keeps a download's failure for the batch with which Git LFS tries again. Only there
// does it take no for an answer. It would go on for half a minute, though the node has tried enough.
func (r *Relay) noteFailure(id string, err error) {
	const most = 4096
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.failures) < most {
		r.failures[id] = &lfsFailure{Code: http.StatusNotFound, Message: err.Error()}
	}
}

func (r *Relay) takeFailure(id string) *lfsFailure {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer delete(r.failures, id)
	return r.failures[id]
}

func (o *Origin) sendLFS(ctx context.Context, w http.ResponseWriter, id, size string) error {
	gitDir := o.repo.Common
	if !o.isLocal() {
		scratch, err := o.mirrors.scratch()
		if err != nil {
			return err
		}
		defer os.RemoveAll(scratch)
		if err := o.downloadLFS(ctx, scratch, id, size); err != nil {
			return err
		}
		gitDir = scratch
	}
	file, err := openLFS(gitDir, id)
	if err != nil {
		return fmt.Errorf("the repository %s lacks the Git LFS file %s (%w): run `git lfs fetch` there",
			o.workspace.Repo, id, err)
	}
	defer file.Close()
	w.Header().Set("Content-Type", "application/octet-stream")
	_, _ = io.Copy(w, file) // The guest checks what it gets against the id.
	return nil
}

// openLFS follows no link out of the repository.
func openLFS(gitDir, id string) (*os.File, error) {
	root, err := os.OpenRoot(gitDir)
	if err != nil {
		return nil, fs.ErrNotExist
	}
	defer root.Close()
	return root.OpenFile(filepath.Join("lfs", "objects", id[:2], id[2:4], id), os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

// webQuery matches the part of a link that may be a token.
var webQuery = regexp.MustCompile(`(https?://[^\s?]*)\?\S*`)

// downloadLFS has the node's own Git LFS, which knows each way to sign in, put a file in a new repository.
func (o *Origin) downloadLFS(ctx context.Context, dir, id, size string) error {
	repo, err := git.BareAs(dir, git.SHA1)
	if err == nil {
		err = repo.Run(ctx, "config", "--", "remote.origin.url", o.address)
	}
	if err == nil {
		err = repo.Run(ctx, "config", "lfs.transfer.maxRetries", "2")
	}
	if err == nil {
		repo, err = o.mirrors.credentials.applyTo(repo)
	}
	if err != nil {
		return err
	}
	pointer := "version https://git-lfs.github.com/spec/v1\noid sha256:" + id + "\nsize " + size + "\n"
	err = o.mirrors.credentials.hide(repo.Pipe(ctx, io.Discard, pointer, "lfs", "smudge"))
	failure, failed := errors.AsType[*git.Error](err)
	if !failed {
		return err
	}
	failure.Stderr = webQuery.ReplaceAllString(failure.Stderr, "$1")
	return o.unreachable(err, "check that the node has git-lfs, and that `git lfs pull` works there")
}

// scratch makes a folder for one download. The first call removes those that a crash has left.
func (m *Mirrors) scratch() (string, error) {
	downloads := filepath.Join(m.dir, "downloads")
	m.swept.Do(func() { _ = disk.RemoveAll(downloads) }) // They only take room.
	if err := os.MkdirAll(downloads, 0o700); err != nil {
		return "", err
	}
	return os.MkdirTemp(downloads, "")
}
