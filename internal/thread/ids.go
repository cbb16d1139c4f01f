package thread

import "strconv"

// The prefixes of the ids that a family counts out.
const (
	runPrefix       = "r"
	requestPrefix   = "q"
	rewindPrefix    = "w"
	redactionPrefix = "x"
)

func numbered(prefix string, n uint64) string { return prefix + strconv.FormatUint(n, 10) }

// givenOut reports whether id is among the first count ids with the prefix.
func givenOut(id, prefix string, count uint64) bool {
	n := numberOf(id, prefix)
	return n >= 1 && n <= count && id == numbered(prefix, n)
}

func numberOf(id, prefix string) uint64 {
	n, _ := strconv.ParseUint(id[min(len(id), len(prefix)):], 10, 64)
	return n
}
