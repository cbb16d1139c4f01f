package client

import (
	"context"

	"github.com/belay-run/belay/contracts"
)

// Audit returns a page of the project's settled requests.
func (c *Client) Audit(ctx context.Context, q contracts.AuditQuery) (contracts.AuditPage, error) {
	return ask[contracts.AuditPage](ctx, c, "projection", contracts.ProjectSubject(c.project, contracts.VerbAudit), q)
}

// Grants returns a page of the project's remembered decisions.
func (c *Client) Grants(ctx context.Context, q contracts.GrantsQuery) (contracts.GrantPage, error) {
	return ask[contracts.GrantPage](ctx, c, "approval", contracts.ProjectSubject(c.project, contracts.VerbGrants), q)
}

// Revoke ends a grant, and returns it as it is then.
func (c *Client) Revoke(ctx context.Context, r contracts.Revocation) (contracts.Grant, error) {
	return ask[contracts.Grant](ctx, c, "approval", contracts.ProjectSubject(c.project, contracts.VerbRevoke), r)
}

// Policy returns the state of the rules in one replica of the approval service.
func (c *Client) Policy(ctx context.Context) (contracts.PolicyStatus, error) {
	return ask[contracts.PolicyStatus](ctx, c, "approval", contracts.ProjectSubject(c.project, contracts.VerbPolicy), struct{}{})
}
