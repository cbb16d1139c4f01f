package worktree

import "sync"

// memory has what a worker's last survey read, for the next one. A key must say all that
// its value depends on, as other workers may use the folder in between. No one may
// change a value.
type memory[K comparable, V any] struct {
	mu         sync.Mutex
	last, next map[K]V
}

// recall reads a value unless it has it.
func (m *memory[K, V]) recall(key K, read func() (V, error)) (value V, err error) {
	m.mu.Lock()
	value, has := m.next[key]
	if !has {
		value, has = m.last[key]
	}
	m.mu.Unlock()
	if !has {
		if value, err = read(); err != nil {
			return value, err
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.next == nil {
		m.next = map[K]V{}
	}
	m.next[key] = value
	return value, nil
}

// age forgets what has not been recalled since the last time.
func (m *memory[K, V]) age() { m.last, m.next = m.next, nil }
