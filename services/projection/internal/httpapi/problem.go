package httpapi

import (
	"cmp"
	"context"
	"errors"
	"net/http"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/client"
)

// The codes that only HTTP has.
const (
	codeForbidden   contracts.Code = "forbidden"
	codeMethod      contracts.Code = "method_not_allowed"
	codeUnavailable contracts.Code = "unavailable"
	codeInternal    contracts.Code = "internal"
)

// statuses lacks the codes that are about a thread's state, such as unsaved and damaged.
// Those are conflicts.
var statuses = map[contracts.Code]int{
	contracts.CodeInvalid:     http.StatusBadRequest,
	contracts.CodeNotFound:    http.StatusNotFound,
	contracts.CodeDeleted:     http.StatusGone,
	contracts.CodeTooLarge:    http.StatusRequestEntityTooLarge,
	contracts.CodeIDConflict:  http.StatusUnprocessableEntity,
	contracts.CodeUnsupported: http.StatusUnprocessableEntity,
	contracts.CodeBusy:        http.StatusServiceUnavailable,
	codeForbidden:             http.StatusForbidden,
	codeMethod:                http.StatusMethodNotAllowed,
	codeUnavailable:           http.StatusServiceUnavailable,
	codeInternal:              http.StatusInternalServerError,
}

// problem is an error in the form of RFC 9457.
type problem struct {
	Title  string         `json:"title"`
	Status int            `json:"status"`
	Code   contracts.Code `json:"code"`
	Detail string         `json:"detail"`
	// Receipt is set if a command was refused, and ID if it may have been stored.
	Receipt *contracts.Receipt `json:"receipt,omitempty"`
	ID      string             `json:"id,omitempty"`
}

func (p *problem) Error() string { return p.Detail }

func newProblem(code contracts.Code, detail string) *problem {
	status := cmp.Or(statuses[code], http.StatusConflict)
	return &problem{Title: http.StatusText(status), Status: status, Code: code, Detail: detail}
}

func refused(receipt contracts.Receipt) *problem {
	p := newProblem(receipt.Code, receipt.Detail)
	p.Receipt = &receipt
	return p
}

func (c *call) problemOf(err error) *problem {
	if p, ok := errors.AsType[*problem](err); ok {
		return p
	}
	if no, ok := errors.AsType[*contracts.Refusal](err); ok {
		return newProblem(no.Code, no.Detail)
	}
	switch {
	case errors.Is(err, client.ErrUnavailable):
		return newProblem(codeUnavailable, err.Error())
	case errors.Is(err, context.DeadlineExceeded), c.r.Context().Err() != nil, !c.bus.Conn.IsConnected():
		return newProblem(codeUnavailable, "this replica is shutting down, or has no answer from NATS: try again shortly")
	}
	c.log.Error("an HTTP request failed", "route", c.r.Pattern, "error", err)
	return newProblem(codeInternal, "the request failed: the log of the projection service says why")
}

func (c *call) fail(err error) {
	p := c.problemOf(err)
	if p.Status == http.StatusServiceUnavailable {
		c.w.Header().Set("Retry-After", "1")
	}
	_ = c.reply(p.Status, mediaProblem, p) // A problem always encodes.
}
