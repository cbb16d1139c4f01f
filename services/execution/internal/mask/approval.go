package mask

import (
	"strings"

	"github.com/belay-run/belay/contracts"
)

// command is Text for a command that someone is to judge. It leaves those characters of
// a secret that mean something to a shell: behind a marker, a quote or a semicolon could
// make a second command look like an argument of the first.
func (s *Set) command(command string) string {
	const syntax = " \t\r\n'\"`\\$;&|<>(){}#"
	var parts []span
	for _, found := range s.find(command) {
		for start := found.start; start < found.end; {
			size := strings.IndexAny(command[start:found.end], syntax)
			if size < 0 {
				size = found.end - start
			}
			if size > 0 {
				parts = append(parts, span{start, start + size, found.marker})
			}
			start += size + 1
		}
	}
	return replace(command, parts)
}

// old is Text for what an edit replaces. A secret that the edit does not keep has a marker
// of its own, or an edit that cuts it, or overwrites it with its marker, would look like none.
func (s *Set) old(diff contracts.Diff) string {
	kept := map[string]int{}
	for _, found := range s.find(diff.New) {
		kept[diff.New[found.start:found.end]]++
	}
	spans := s.find(diff.Old)
	for i, found := range spans {
		secret := diff.Old[found.start:found.end]
		if kept[secret]--; kept[secret] < 0 {
			spans[i].marker = strings.TrimSuffix(found.marker, "]") + ":removed]"
		}
	}
	return replace(diff.Old, spans)
}
