package api

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/times"
)

// ApprovalService is the name under which the approval service must serve.
const ApprovalService = "belay-approval"

// approvalVerbs are the project's verbs that the approval service answers. Projection has the rest.
var approvalVerbs = []contracts.Verb{contracts.VerbGrants, contracts.VerbRevoke, contracts.VerbPolicy}

// ApprovalEndpoint serves one of the approval service's verbs.
func ApprovalEndpoint(verb contracts.Verb, handle Handler) Endpoint {
	// NATS joins the queue groups of one name across all subjects that match. In
	// the default group, some of these calls would go to projection alone.
	return Endpoint{Name: string(verb), Subject: contracts.ProjectSubject("*", verb), Handle: handle, queue: ApprovalService}
}

// ProjectionEndpoint passes projection's verbs to handle. It listens for every
// verb, because only a wildcard can refuse those that no one knows.
func ProjectionEndpoint(conn *nats.Conn, handle Handler) Endpoint {
	var known []string
	for _, spec := range contracts.Verbs() {
		if spec.Target == contracts.OnProject {
			known = append(known, string(spec.Verb))
		}
	}
	route := func(ctx context.Context, call Call) (any, error) {
		switch {
		case slices.Contains(approvalVerbs, call.Verb):
			return nil, refuseIfDown(ctx, conn, call.Verb)
		case slices.Contains(known, string(call.Verb)):
			return handle(ctx, call)
		}
		return nil, contracts.Refuse(contracts.CodeInvalid, "%q is no query about a project: use one of %s",
			contracts.Abridge(string(call.Verb), contracts.MaxName), strings.Join(known, ", "))
	}
	return Endpoint{Name: "project", Subject: contracts.ProjectSubject("*", "*"), Handle: route}
}

// refuseIfDown stands in for the server's "no responders", which the wildcard
// keeps the caller from getting.
func refuseIfDown(ctx context.Context, conn *nats.Conn, verb contracts.Verb) error {
	ctx, cancel := context.WithTimeout(ctx, times.Exchange)
	defer cancel()
	ping, err := micro.ControlSubject(micro.PingVerb, ApprovalService, "")
	if err != nil {
		return err
	}
	if _, err := conn.RequestWithContext(ctx, ping, nil); errors.Is(err, nats.ErrNoResponders) {
		return contracts.Refuse(contracts.CodeBusy, "no one is there to answer %s: check that the approval service runs", verb)
	}
	return nil
}
