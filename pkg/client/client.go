// Package client talks to Belay over NATS. The belay command is built on it.
//
//	c, err := client.Connect(url, "web")
//	receipt, err := c.Do(ctx, "fix-tests", &contracts.Send{
//		Text:  "fix the tests",
//		Setup: contracts.Setup{Agent: "codex"},
//	})
//	for event, err := range c.Watch(ctx, "fix-tests", receipt.Seq) { … }
//
// When Belay turns something down, the error is a *contracts.Refusal.
package client

import (
	"errors"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
)

var (
	// ErrUnavailable means that the service which would answer is not running.
	ErrUnavailable = errors.New("no answer from Belay")
	// ErrUndecided means that a command is stored, and will be decided when
	// dispatch gets to it. Sending it again with its id fetches the receipt.
	ErrUndecided = errors.New("the command is stored, but dispatch has not decided it yet")
)

// Client works on one project. It is safe for concurrent use.
type Client struct {
	conn    *nats.Conn
	js      jetstream.JetStream
	project string
	// refusals hears of none unless Connect made the connection.
	refusals *refusals
}

// Connect opens a connection whose replies come to the project's own inboxes.
// It reconnects for as long as it is open.
func Connect(url, project string, opts ...nats.Option) (*Client, error) {
	if no := contracts.CheckName("project", project); no != nil {
		return nil, no
	}
	refused := new(refusals)
	conn, err := nats.Connect(url, append([]nats.Option{
		nats.CustomInboxPrefix(contracts.ReplyPrefix(project)),
		nats.MaxReconnects(-1),
		nats.ErrorHandler(refused.hear),
	}, opts...)...)
	if err != nil {
		return nil, err
	}
	js, err := jetstream.New(conn)
	return &Client{conn: conn, js: js, project: project, refusals: refused}, err
}

// New returns a client that uses an open connection.
func New(conn *nats.Conn, project string) (*Client, error) {
	if no := contracts.CheckName("project", project); no != nil {
		return nil, no
	}
	js, err := jetstream.New(conn)
	return &Client{conn: conn, js: js, project: project, refusals: new(refusals)}, err
}

// Conn returns the connection.
func (c *Client) Conn() *nats.Conn { return c.conn }

// Close closes the connection.
func (c *Client) Close() { c.conn.Close() }

// Project returns the project that the client works on.
func (c *Client) Project() string { return c.project }

func (c *Client) ref(thread string) (contracts.Ref, error) {
	ref := contracts.Ref{Project: c.project, Thread: thread}
	if no := ref.Check(); no != nil {
		return ref, no
	}
	return ref, nil
}
