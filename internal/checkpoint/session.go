package checkpoint

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/belay-run/belay/contracts"
)

// An agent's session is saved beside the checkpoints, as a chain of copies. Each is named by its
// SHA-256, and is gzip of a line of JSON, a sessionHeader, and then what it adds to each file.
// Agents mostly append, so a copy has little more than its run's turn.

const (
	// MaxSession bounds the size of a session's files together.
	MaxSession = 64 << 20
	// MaxSessionFiles bounds their number.
	MaxSessionFiles = 1000
	// longestSessionChain bounds how many copies a restore or a fork reads, and maxChainBytes what they add.
	longestSessionChain = 64
	maxChainBytes       = 2 * MaxSession
	maxSessionHeader    = 1 << 20
	// sessionBlock is the unit in which a file is compared with what it was.
	sessionBlock = 4 << 10
)

// Session is an agent's own record of a conversation.
type Session struct {
	ID string
	// Dir is the workspace that it was in.
	Dir   string
	Files map[string][]byte
}

type sessionHeader struct {
	Format int    `json:"format"`
	ID     string `json:"id"`
	Dir    string `json:"dir"`
	// Parent is the copy whose files these begin with, if any do.
	Parent string        `json:"parent,omitempty"`
	Files  []sessionFile `json:"files"`
}

type sessionFile struct {
	Name string `json:"name"`
	// Kept bytes of the parent's file come first, and then Added bytes of this copy.
	Kept  int `json:"kept,omitempty"`
	Added int `json:"added,omitempty"`
}

// SessionMark is what it takes to store only what a session has gained since a copy. The zero value has no copy.
type SessionMark struct {
	Copy string `json:"copy,omitempty"`
	ID   string `json:"id,omitempty"`
	Dir  string `json:"dir,omitempty"`
	// Links and Bytes are those of its chain.
	Links int `json:"links,omitempty"`
	Bytes int `json:"bytes,omitempty"`
	// Blocks has a digest for each block of each file.
	Blocks map[string][]uint64 `json:"blocks,omitempty"`
}

func markOf(s Session) SessionMark {
	mark := SessionMark{ID: s.ID, Dir: s.Dir, Blocks: map[string][]uint64{}}
	for name, content := range s.Files {
		mark.Blocks[name] = nil
		for block := range slices.Chunk(content, sessionBlock) {
			digest := sha256.Sum256(block)
			mark.Blocks[name] = append(mark.Blocks[name], binary.BigEndian.Uint64(digest[:]))
		}
	}
	return mark
}

// SaveSession stores a copy, unless the session is as at the mark. Its files must be within the bounds.
func SaveSession(ctx context.Context, to Store, s Session, since SessionMark) (SessionMark, error) {
	mark := markOf(s)
	unchanged := since.ID == s.ID && since.Dir == s.Dir && maps.EqualFunc(since.Blocks, mark.Blocks, slices.Equal)
	if unchanged && since.Copy != "" {
		return since, nil
	}
	header, added := headerOf(s, mark, since)
	if header.Parent == "" || since.Links >= longestSessionChain || since.Bytes+added > maxChainBytes {
		since = SessionMark{}
		header, added = headerOf(s, mark, since)
	}
	var stored bytes.Buffer
	packer, _ := gzip.NewWriterLevel(&stored, gzip.BestSpeed) // That is a level.
	err := json.NewEncoder(packer).Encode(header)
	for _, file := range header.Files {
		_, _ = packer.Write(s.Files[file.Name][file.Kept:]) // Close repeats an error.
	}
	if err := errors.Join(err, packer.Close()); err != nil {
		return mark, err
	}
	mark.Copy = fmt.Sprintf("%x", sha256.Sum256(stored.Bytes()))
	mark.Links, mark.Bytes = since.Links+1, since.Bytes+added
	return mark, to.Put(ctx, mark.Copy, &stored)
}

func headerOf(s Session, now, since SessionMark) (header sessionHeader, added int) {
	header = sessionHeader{Format: 1, ID: s.ID, Dir: s.Dir}
	for _, name := range slices.Sorted(maps.Keys(s.Files)) {
		was, is, same := since.Blocks[name], now.Blocks[name], 0
		for same < min(len(was), len(is)) && was[same] == is[same] {
			same++
		}
		file := sessionFile{Name: name, Kept: min(same*sessionBlock, len(s.Files[name]))}
		file.Added = len(s.Files[name]) - file.Kept
		if file.Kept > 0 {
			header.Parent = since.Copy
		}
		header.Files, added = append(header.Files, file), added+file.Added
	}
	return header, added
}

type sessionLink struct {
	sessionHeader
	copy          string
	stored, added []byte
}

// sessionChain reads a copy and those that it rests on, the oldest first.
func sessionChain(ctx context.Context, open Source, id string) (chain []sessionLink, err error) {
	room := maxChainBytes
	for ; id != ""; id = chain[0].Parent {
		if !contracts.IsSessionCopy(id) || len(chain) == longestSessionChain {
			return nil, errors.New("a saved session is damaged: its chain has no beginning")
		}
		link := sessionLink{copy: id}
		if err := link.read(ctx, open, room); err != nil {
			return nil, fmt.Errorf("reading the saved session %s: %w", id, err)
		}
		chain, room = slices.Insert(chain, 0, link), room-len(link.added)
	}
	return chain, nil
}

func (l *sessionLink) read(ctx context.Context, open Source, room int) error {
	object, err := open(ctx, l.copy)
	if err != nil {
		return err
	}
	defer object.Close()
	if l.stored, err = io.ReadAll(io.LimitReader(object, int64(room+2*maxSessionHeader))); err != nil {
		return err
	}
	if fmt.Sprintf("%x", sha256.Sum256(l.stored)) != l.copy {
		return errors.New("it is damaged")
	}
	unpacker, err := gzip.NewReader(bytes.NewReader(l.stored))
	if err != nil {
		return err
	}
	content := bufio.NewReader(io.LimitReader(unpacker, int64(room+maxSessionHeader)))
	first, err := content.ReadBytes('\n')
	if err != nil || len(first) > maxSessionHeader || json.Unmarshal(first, &l.sessionHeader) != nil || l.Format != 1 {
		return errors.New("it is of a format that this release does not know")
	}
	if l.added, err = io.ReadAll(content); err == nil && len(l.added) > room {
		return errors.New("it is too large")
	}
	return err
}

// LoadSession reads a copy. Whoever may write to a project's store could have made it, so its
// names are not to be trusted.
func LoadSession(ctx context.Context, open Source, id string) (s Session, mark SessionMark, err error) {
	chain, err := sessionChain(ctx, open, id)
	if err != nil {
		return s, mark, err
	}
	var size int
	for _, link := range chain {
		files, rest, room := map[string][]byte{}, link.added, MaxSession
		for _, file := range link.Files {
			old := s.Files[file.Name]
			room -= file.Kept + file.Added
			if room < 0 || len(link.Files) > MaxSessionFiles ||
				file.Kept < 0 || file.Kept > len(old) || file.Added < 0 || file.Added > len(rest) {
				return s, mark, fmt.Errorf("the saved session %s is damaged", link.copy)
			}
			files[file.Name], rest = append(old[:file.Kept], rest[:file.Added]...), rest[file.Added:]
		}
		s, size = Session{ID: link.ID, Dir: link.Dir, Files: files}, size+len(link.added)
	}
	mark = markOf(s)
	mark.Copy, mark.Links, mark.Bytes = id, len(chain), size
	return s, mark, nil
}

// CopySession gives to all that a LoadSession of id needs.
func CopySession(ctx context.Context, from Source, to Store, id string) error {
	chain, err := sessionChain(ctx, from, id)
	for _, link := range chain {
		var has bool
		if has, err = to.Has(ctx, link.copy); !has && err == nil {
			err = to.Put(ctx, link.copy, bytes.NewReader(link.stored))
		}
		if err != nil {
			break
		}
	}
	return err
}
