package config

import (
	"math"
	"regexp"
	"strconv"
	"strings"
)

// Size is a number of bytes.
type Size int64

// MarshalYAML writes the size in a form that Load reads.
func (s Size) MarshalYAML() (any, error) {
	return strconv.FormatFloat(float64(s)/(1<<10), 'f', -1, 64) + "KiB", nil
}

var sizeWithUnit = regexp.MustCompile(`^(\d+(?:\.\d+)?) *([kmgt])i?b$`)

// size takes KB, MB and so on for powers of 1024, as nats-server does, so that a
// figure can be copied from its configuration.
func size(to *Size) reader {
	return func(v value) error {
		if v.word() == "0" {
			*to = 0
			return nil
		}
		if parts := sizeWithUnit.FindStringSubmatch(v.word()); parts != nil {
			n, _ := strconv.ParseFloat(parts[1], 64) // Too many digits give infinity.
			if n = math.Ceil(math.Ldexp(n, 10*(1+strings.Index("kmgt", parts[2])))); n < math.MaxInt64 {
				*to = Size(n)
				return nil
			}
		}
		return v.mismatch("a size with a unit, such as 512MiB or 10GB, or 0 for no limit")
	}
}
