package policy

import (
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

var (
	// oneDigit is a descriptor to every shell. To dash, a longer one is an argument.
	oneDigit = regexp.MustCompile(`^\d$`)
	// zshRedirect finds >! file, and the glob <1-9>.
	zshRedirect     = regexp.MustCompile(`^([&>|]+!|<\d*-\d*>)`)
	plainTerminator = regexp.MustCompile(`^(\\?\w+|'\w[\w.-]*'|"\w[\w.-]*")$`)
)

// hasWordAfterRedirectAll finds `a &>x b`, which to dash is `a & >x b`.
func hasWordAfterRedirectAll(stmt *syntax.Stmt) bool {
	return stmt.Cmd != nil && slices.ContainsFunc(stmt.Redirs, func(r *syntax.Redirect) bool {
		return (r.Op == syntax.RdrAll || r.Op == syntax.AppAll) && stmt.Cmd.End().After(r.OpPos)
	})
}

func (s scope) acceptsRedirect(r *syntax.Redirect) bool {
	switch {
	case r.N != nil && (!oneDigit.MatchString(r.N.Value) || r.Op == syntax.RdrAll || r.Op == syntax.AppAll):
		return false
	case r.Op == syntax.Hdoc || r.Op == syntax.DashHdoc:
		return r.Hdoc != nil && s.acceptsHereDocument(r)
	case r.Op == syntax.WordHdoc:
		return true
	}
	return !hasDollarQuote(r.Word) && !zshRedirect.MatchString(s.source[r.OpPos.Offset():])
}

// acceptsHereDocument finds the body by its lines alone, as bash does, and
// wants the parser to have found the same.
func (s scope) acceptsHereDocument(r *syntax.Redirect) bool {
	from, to := s.span(r.Word)
	start, end := s.span(r.Hdoc)
	typed := s.source[from:to]
	if !plainTerminator.MatchString(typed) || start != to+strings.IndexByte(s.source[to:], '\n')+1 || end >= s.end {
		return false
	}
	terminator := strings.Trim(typed, `\'"`)
	for line := range strings.SplitSeq(s.source[start:], "\n") {
		next := start + len(line) + 1
		if r.Op == syntax.DashHdoc {
			line = strings.TrimLeft(line, "\t")
		}
		switch {
		case line == terminator:
			return start <= end && end <= next
		case strings.HasPrefix(line, terminator) && strings.Contains(line, ")"):
			return false // In a substitution, bash ends the body here.
		case terminator == typed && strings.HasSuffix(line, `\`):
			return false
		}
		start = next
	}
	return false
}

func (s scope) hereDocument(r *syntax.Redirect) {
	if from, to := s.span(r.Word); strings.ContainsAny(s.source[from:to], `\'"`) {
		s.mark(r.Hdoc, verbatim)
		return
	}
	s.quoted = true
	syntax.Walk(r.Hdoc, s.visit)
}
