package wire

import "strings"

// Incarnation names one start of a node: the id of its data folder, and a word
// that is new each time.
func Incarnation(folder, word string) string { return join(folder, word) }

// SameFolder reports whether two incarnations have had one data folder, and so the
// same workspaces and records.
func SameFolder(a, b string) bool {
	folder := func(incarnation string) string { return incarnation[:strings.IndexByte(incarnation, '.')+1] }
	return folder(a) == folder(b)
}
