package approval

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/api"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/wire"
)

// grants are the remembered decisions. Nothing is cached, so a revocation counts
// on every replica as soon as it is answered.
type grants struct{ bucket bus.Bucket[contracts.Grant] }

// unknown is the decision of a grant whose value is damaged. It may have been a denial.
const unknown contracts.Decision = "unknown"

func newGrants(b *bus.Bus) grants {
	damaged := func(time.Time) contracts.Grant { return contracts.Grant{Decision: unknown} }
	return grants{bus.NewBucket[contracts.Grant](b, bus.BucketGrants).IfDamaged(damaged)}
}

// covering returns the grant that decides a call, or nil. A denial beats an allow.
func (g grants) covering(
	ctx context.Context, ref contracts.Ref, agent, fingerprint string,
) (allow *contracts.Grant, err error) {
	for _, scope := range []contracts.Scope{contracts.ScopeThread, contracts.ScopeProject} {
		switch grant, err := g.bucket.Get(ctx, wire.GrantKey(scope, ref, agent, fingerprint)); {
		case err != nil:
			return nil, err
		case grant == nil || revoked(*grant):
		case grant.Decision == contracts.Deny:
			return grant, nil
		case grant.Decision == contracts.Allow:
			allow = cmp.Or(allow, grant)
		default:
			return nil, fmt.Errorf("the grant for the %s is damaged: answer such a request with remember, which replaces it",
				scope)
		}
	}
	return allow, nil
}

func revoked(g contracts.Grant) bool { return !g.RevokedAt.IsZero() }

func (g grants) list(ctx context.Context, c api.Call) (any, error) {
	var query contracts.GrantsQuery
	if no := contracts.Parse(c.Body, &query); no != nil {
		return nil, no
	}
	after, err := parseCursor(query.Cursor)
	if err != nil {
		return nil, err
	}
	all, err := g.bucket.List(ctx, c.Project+".>")
	if err != nil {
		return nil, err
	}
	all = slices.DeleteFunc(all, func(grant contracts.Grant) bool {
		return revoked(grant) && !query.Revoked || byAge(grant, after) <= 0
	})
	slices.SortFunc(all, byAge)

	page, room := contracts.GrantPage{Grants: []contracts.Grant{}}, c.Room
	for i, grant := range all {
		room -= c.Size(grant) + 1
		if room < 0 && i > 0 || i == contracts.PageSize(query.Limit) {
			page.Next = formatCursor(all[i-1])
			break
		}
		page.Grants = append(page.Grants, grant)
	}
	return page, nil
}

func byAge(a, b contracts.Grant) int {
	return cmp.Or(a.GrantedAt.Compare(b.GrantedAt), cmp.Compare(a.ID, b.ID))
}

// A cursor is a grant's place in the order, so it holds after that grant has gone.
const cursorFormat = "%d %s"

func formatCursor(last contracts.Grant) string {
	return api.FormatCursor(contracts.VerbGrants, cursorFormat, last.GrantedAt.UnixNano(), last.ID)
}

func parseCursor(text string) (last contracts.Grant, err error) {
	if text == "" {
		return last, nil
	}
	var nanos int64
	err = api.ParseCursor(contracts.VerbGrants, text, cursorFormat, &nanos, &last.ID)
	last.GrantedAt = time.Unix(0, nanos)
	return last, err
}

// revoke keeps the record. If the key were removed, dispatch would write the grant
// again when it repeats its effects.
func (g grants) revoke(ctx context.Context, c api.Call) (any, error) {
	r, no := parseRevocation(c.Body)
	if no != nil {
		return nil, no
	}
	all, err := g.bucket.List(ctx, c.Project+".>")
	if err != nil {
		return nil, err
	}
	notFound := contracts.Refuse(contracts.CodeNotFound, "project %s has no grant %q: list them with `belay grants`",
		c.Project, contracts.Abridge(r.Grant, contracts.MaxName))
	i := slices.IndexFunc(all, func(grant contracts.Grant) bool { return grant.ID == r.Grant })
	if i < 0 {
		return nil, notFound
	}

	grant := all[i]
	key := wire.GrantKey(grant.Scope, grant.Ref, grant.Agent, grant.Fingerprint)
	err = g.bucket.Update(ctx, key, 0, 0, func(stored *contracts.Grant) (*contracts.Grant, error) {
		// A later decision on the same call may have taken the key since the list was read.
		if stored == nil || stored.ID != r.Grant {
			return nil, notFound
		}
		grant = *stored
		if !revoked(grant) {
			grant.RevokedBy, grant.RevokedAt = cmp.Or(r.Actor, contracts.ByAnonymous), time.Now().UTC()
		}
		return &grant, nil
	})
	return grant, err
}

func parseRevocation(body []byte) (r contracts.Revocation, no *contracts.Refusal) {
	switch no = contracts.Parse(body, &r); {
	case no != nil:
	case r.Grant == "":
		no = contracts.Refuse(contracts.CodeInvalid, `no grant is named: give its id as "grant"`)
	case len(r.Actor) > contracts.MaxLabel || strings.ContainsFunc(r.Actor, unicode.IsControl):
		no = contracts.Refuse(contracts.CodeInvalid,
			"actor is too long or has a control character: use one plain line of at most %d bytes", contracts.MaxLabel)
	}
	return r, no
}
