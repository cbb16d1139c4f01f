package policy

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// The forms of the subset are matched against the text as it was typed: the
// tree has lost the details on which the parser and the shells part ways.
var (
	plainParameter = regexp.MustCompile(`^\$(\w+|[@*#?$!-]|\{#?\w+(\[(\d+|@)\])?\}|` +
		`\{\w+(:?[-+]|##?|%%?)[\w ./*?:,@+~-]*\})$`)
	plainBackticks = regexp.MustCompile("^`[\\w ./=:,@%+-]*`$")
	plainSum       = regexp.MustCompile(`^\$\(\([\d +*/%()-]*\)\)$`)
	// plainDollar is a $ that starts nothing. To zsh, $~x and $=x are expansions.
	plainDollar = regexp.MustCompile(`^\$($|[\s"'|/.)\\])`)
	// suffix is what some shell takes for more of the $name before it. zsh
	// evaluates subscripts and modifiers.
	suffix = regexp.MustCompile(`^([\w[({]|:[a-zA-Z&]|[^[:ascii:]])`)
	// letterRange is dangerous in bash, where {Z..a} yields a live \ and `.
	letterRange = regexp.MustCompile(`\{\D\.\.\D`)
	control     = regexp.MustCompile(`[\x00-\x08\x0b-\x1f\x7f]`)
)

// zone is what a byte of a script belongs to.
type zone byte

const (
	betweenWords zone = iota
	inWord
	verbatim
)

// subset checks that a script keeps to the syntax that bash, dash and zsh read
// as the parser does, or refuse to run. Any of them may be given the command,
// so outside it the tree does not show what will run.
type subset struct {
	source string
	zones  []zone
	// strange is the first text that is outside the subset.
	strange string
}

// scope is where a node stands.
type scope struct {
	*subset
	// end is where the innermost substitution closes, or else the script.
	end int
	// quoted is set in double quotes and here-documents.
	quoted bool
}

// outsideSubset returns a piece of a script that is not understood, or "".
func outsideSubset(source string, stmts []*syntax.Stmt) string {
	if control.MatchString(source) {
		return source
	}
	s := &subset{source: source, zones: make([]zone, len(source))}
	for _, stmt := range stmts {
		syntax.Walk(stmt, scope{subset: s, end: len(source) + 1}.visit)
	}
	for i, z := range s.zones {
		spaced := i > 0 && isBlank(source[i-1]) && s.zones[i-1] == betweenWords
		if s.strange == "" && z != verbatim && !spaced && strings.HasPrefix(source[i:], "\\\n") {
			return source[strings.LastIndexByte(source[:i], '\n')+1 : i+1]
		}
	}
	return s.strange
}

func isBlank(c byte) bool { return c == ' ' || c == '\t' }

func (s *subset) span(node syntax.Node) (start, end int) {
	end = min(int(node.End().Offset()), len(s.source))
	return min(int(node.Pos().Offset()), end), end
}

func (s *subset) mark(node syntax.Node, z zone) {
	for i, end := s.span(node); i < end; i++ {
		s.zones[i] = z
	}
}

func (s scope) visit(node syntax.Node) bool {
	if node == nil || s.strange != "" {
		return false
	}
	start, end := s.span(node)
	if !s.accepts(node, start, end) {
		s.strange = cmp.Or(s.source[start:end], s.source)
		return false
	}
	switch node := node.(type) {
	case *syntax.Word, *syntax.Comment:
		s.mark(node, inWord)
	case *syntax.SglQuoted:
		if !node.Dollar {
			s.mark(node, verbatim)
		}
	case *syntax.DblQuoted:
		s.quoted = true
		walkAll(s, node.Parts)
		return false
	case *syntax.CmdSubst:
		s.substitution(node, node.Stmts, node.Last)
		return false
	case *syntax.ProcSubst:
		s.substitution(node, node.Stmts, node.Last)
		return false
	case *syntax.Redirect:
		syntax.Walk(node.Word, s.visit)
		if node.Hdoc != nil {
			s.hereDocument(node)
		}
		return false
	case *syntax.ParamExp, *syntax.ArithmExp:
		return false // Their forms cover all that is in them.
	}
	return true
}

func walkAll[N syntax.Node](s scope, nodes []N) {
	for _, node := range nodes {
		syntax.Walk(node, s.visit)
	}
}

func (s scope) substitution(node syntax.Node, stmts []*syntax.Stmt, last []syntax.Comment) {
	s.mark(node, betweenWords)
	_, s.end = s.span(node)
	s.quoted = false
	walkAll(s, stmts)
	for i := range last {
		s.visit(&last[i])
	}
}

// accepts is the list of what is understood.
func (s scope) accepts(node syntax.Node, start, end int) bool {
	typed, outermost := s.source[start:end], s.end > len(s.source)
	switch node := node.(type) {
	case *syntax.BinaryCmd, *syntax.Block, *syntax.Subshell, *syntax.IfClause, *syntax.WhileClause,
		*syntax.WordIter, *syntax.CaseItem, *syntax.Assign, *syntax.ProcSubst:
		return true
	case *syntax.FuncDecl, *syntax.DeclClause, *syntax.TimeClause, *syntax.TestClause:
		return true // No command rule allows them.
	case *syntax.UnaryTest:
		return node.Op != syntax.TsVarSet && node.Op != syntax.TsRefVar
	case *syntax.BinaryTest:
		return slices.Contains([]string{"=", "==", "!="}, node.Op.String())
	case *syntax.ForClause:
		return !node.Select && !node.Braces
	case *syntax.CaseClause:
		return outermost && !node.Braces
	case *syntax.Comment:
		return outermost && (start == 0 || isBlank(s.source[start-1]) || s.source[start-1] == '\n') &&
			!strings.HasSuffix(strings.TrimRight(node.Text, "\n"), `\`)
	case *syntax.Stmt:
		return !hasWordAfterRedirectAll(node)
	case *syntax.CallExpr:
		return len(node.Args) == 0 || !hasDollarQuote(node.Args[0])
	case *syntax.Redirect:
		return s.acceptsRedirect(node)
	case *syntax.Word:
		return len(node.Parts) == 1 || !slices.ContainsFunc(node.Parts, isProcSubst)
	case *syntax.Lit:
		return s.hasPlainDollars(start, end) && (s.quoted || !letterRange.MatchString(typed))
	case *syntax.SglQuoted:
		// To dash, $'…' is a $ and a quote that ends at the next '.
		return !s.quoted && !strings.Contains(node.Value, "'")
	case *syntax.DblQuoted:
		return !s.quoted && !node.Dollar
	case *syntax.ParamExp:
		rest := s.source[end:]
		return plainParameter.MatchString(typed) &&
			(!node.Short || !suffix.MatchString(rest) && (typed != "$$" || !strings.HasPrefix(rest, "'")))
	case *syntax.ArithmExp:
		return plainSum.MatchString(typed)
	case *syntax.CmdSubst:
		return strings.HasPrefix(typed, "$(") && !strings.HasPrefix(typed, "$((") || plainBackticks.MatchString(typed)
	}
	return false
}

func (s scope) hasPlainDollars(start, end int) bool {
	for i := start; i < end; i++ {
		if s.source[i] == '\\' {
			i++
		} else if s.source[i] == '$' && !plainDollar.MatchString(s.source[i:]) {
			return false
		}
	}
	return true
}

func isProcSubst(part syntax.WordPart) bool {
	_, ok := part.(*syntax.ProcSubst)
	return ok
}

// hasDollarQuote finds $'…', which names another program or file in dash.
func hasDollarQuote(w *syntax.Word) bool {
	return slices.ContainsFunc(w.Parts, func(part syntax.WordPart) bool {
		quote, ok := part.(*syntax.SglQuoted)
		return ok && quote.Dollar
	})
}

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
