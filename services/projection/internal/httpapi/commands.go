package httpapi

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/client"
)

const (
	// headerKey is a command's `id`. A refusal stays with its key, so try a refused command again with a new one.
	// The `actor` is always the name of the token or the sign-in, whatever the body says.
	headerKey = "Idempotency-Key"
	// decideWithin is how long a command waits for its receipt. One that is stored but not decided by then gets
	// 202 and its `id`. It will be decided, and sending it again with that key fetches the receipt.
	decideWithin = 5 * time.Second
)

// undecided answers a command that is stored, and has no receipt yet.
type undecided struct {
	ID     string `json:"id"`
	Detail string `json:"detail"`
}

func commandRoute(spec contracts.VerbSpec) route {
	r := raw[none, contracts.Receipt](func(ctx context.Context, c *call, _ none) error { return c.do(ctx, spec.Verb) })
	r.method, r.command, r.body = http.MethodPost, true, spec.Body
	return r.of(spec)
}

func (c *call) do(ctx context.Context, verb contracts.Verb) error {
	body, err := c.body(contracts.MaxBody, "send long texts as attachments")
	if err != nil {
		return err
	}
	key := c.r.Header.Get(headerKey)
	cmd, no := contracts.ParseCommand(verb, body)
	if no != nil {
		return refused(no.Receipt(cmp.Or(key, contracts.PeekID(body))))
	}
	head := cmd.Head()
	if key != "" && head.ID != "" && key != head.ID {
		no := contracts.Refuse(contracts.CodeInvalid, `%s and the body's "id" differ: give only one of them`, headerKey)
		return refused(no.Receipt(key))
	}
	head.ID, head.Actor = cmp.Or(key, head.ID), c.who.Name

	ctx, cancel := context.WithTimeout(ctx, decideWithin)
	defer cancel()
	ctx = client.WithTraceparent(ctx, c.r.Header.Get(contracts.HeaderTraceparent))
	receipt, err := c.client.Do(ctx, c.ref.Thread, cmd)
	switch {
	case err == nil:
		return c.reply(http.StatusOK, mediaJSON, receipt)
	case errors.Is(err, client.ErrUndecided):
		const remedy = ": to get its receipt, send it again with this id as the " + headerKey
		return c.reply(http.StatusAccepted, mediaJSON, undecided{ID: head.ID, Detail: client.ErrUndecided.Error() + remedy})
	}
	no, ok := errors.AsType[*contracts.Refusal](err)
	switch {
	case !ok: // It may have been stored, so this is no refusal.
		p := newProblem(codeUnavailable, err.Error())
		p.ID = head.ID
		return p
	case receipt.Status != contracts.Refused:
		receipt = no.Receipt(head.ID)
	}
	return refused(receipt)
}

func revoke(ctx context.Context, c *call, _ none) (grant contracts.Grant, err error) {
	body, err := c.body(contracts.MaxBody, `send only "grant"`)
	if err != nil {
		return grant, err
	}
	var revocation contracts.Revocation
	if no := contracts.Parse(body, &revocation); no != nil {
		return grant, no
	}
	revocation.Actor = c.who.Name
	return c.client.Revoke(ctx, revocation)
}
