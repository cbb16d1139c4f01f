package follow

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wording"
	"github.com/belay-run/belay/services/cli/internal/input"
	"github.com/belay-run/belay/services/cli/internal/screen"
)

var scopes = map[string]contracts.Scope{
	"t": contracts.ScopeThread, "thread": contracts.ScopeThread,
	"p": contracts.ScopeProject, "project": contracts.ScopeProject,
}

var refusal = regexp.MustCompile(`(?i)^no?(?:(?:[,:;.]\s*|\s+)(.*))?$`)

// keys are the letters that answer an approval.
func keys(r contracts.Request) string {
	if wording.Reach(r) == "" {
		return "y/n"
	}
	return "y/t/p/n"
}

// showChoices says what each of the keys does.
func showChoices(to *screen.Writer, r contracts.Request) {
	if r.Host == "" {
		to.Println(screen.Plain, "  y  allow once")
	} else {
		to.Println(screen.Plain, "  y  allow for now, until the agent's processes end")
	}
	if reach := screen.Line(wording.Reach(r)); reach != "" {
		to.Println(screen.Plain, "  t  allow "+reach+" for this thread")
		to.Println(screen.Plain, "  p  allow "+reach+" for this project")
	}
	to.Println(screen.Plain, "  n  deny, or n REASON to say why")
}

// answerIn reads a line as the answer to a request, or says why it is none.
func answerIn(r contracts.Request, text string) (answer *contracts.Answer, err error) {
	if r.Kind == contracts.KindApproval {
		return decisionIn(r, text)
	}
	answer = &contracts.Answer{Request: r.ID}
	answer.Value, err = input.ValueFor(r.Ask, text)
	if err == nil {
		err = answer.Value.Check(r.Schema)
	}
	if err != nil {
		return nil, fmt.Errorf("%q does not fit: %w", contracts.Abridge(text, 40), err)
	}
	return answer, nil
}

func decisionIn(r contracts.Request, text string) (*contracts.Answer, error) {
	scope, remembers := scopes[strings.ToLower(text)], wording.Reach(r) != ""
	switch no := refusal.FindStringSubmatch(strings.ToValidUTF8(text, "\ufffd")); {
	case input.Decision(text) == contracts.Allow:
		return &contracts.Answer{Request: r.ID, Decision: contracts.Allow}, nil
	case scope != "" && remembers:
		return &contracts.Answer{Request: r.ID, Decision: contracts.Allow, Remember: scope, Prefix: r.Prefix != ""}, nil
	case no != nil && len(no[1]) > contracts.MaxReason:
		return nil, fmt.Errorf("the reason has %d bytes: use at most %d", len(no[1]), contracts.MaxReason)
	case no != nil:
		return &contracts.Answer{Request: r.ID, Decision: contracts.Deny, Reason: no[1]}, nil
	case remembers:
		return nil, fmt.Errorf("%q is none of y, t, p and n", contracts.Abridge(text, 40))
	}
	return nil, fmt.Errorf("%q is neither y nor n", contracts.Abridge(text, 40))
}
