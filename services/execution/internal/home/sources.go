package home

import (
	"io/fs"
	"os"
	"sync"
)

// Sources are the user's files as they were when a copy was made of them. The zero value has no copy.
type Sources struct {
	mu sync.Mutex
	// seen has nil for a file that was missing.
	seen map[string]fs.FileInfo
}

// note comes before the file is read.
func (s *Sources) note(path string) {
	if s == nil {
		return
	}
	info, _ := os.Stat(path) // It is nil with an error.
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.seen == nil {
		s.seen = map[string]fs.FileInfo{}
	}
	s.seen[path] = info
}

// forget has the copy count as missing.
func (s *Sources) forget() {
	if s != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.seen = nil
	}
}

// unchanged reports whether the copy is still true.
func (s *Sources) unchanged() bool {
	if s == nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for path, was := range s.seen {
		now, _ := os.Stat(path) // As in note.
		same := now == nil && was == nil ||
			now != nil && was != nil && os.SameFile(now, was) && now.Size() == was.Size() && now.ModTime().Equal(was.ModTime())
		if !same {
			return false
		}
	}
	return s.seen != nil
}
