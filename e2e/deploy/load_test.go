//go:build linux

package deploy

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/auth"
	"github.com/belay-run/belay/pkg/client"
)

// team is a project's sender and approver, who have the shell agent run commands.
type team struct {
	sender, approver *client.Client
	// repeats counts the calls that failed, and were made again.
	repeats atomic.Int64
}

func (c *cluster) connect(role contracts.Role) *client.Client {
	c.t.Helper()
	creds := auth.Folder(filepath.Join(c.dir, "creds")).Creds(auth.Member(project, role))
	url := c.localize("admin", c.file.Services["admin"].Environment["NATS_URL"])
	user, err := client.Connect(url, project, nats.UserCredentials(creds), nats.RootCAs(filepath.Join(c.dir, "tls/ca.crt")))
	require.NoError(c.t, err)
	c.t.Cleanup(user.Close)
	return user
}

// insist repeats a call through an election, as any client must.
func (m *team) insist(ctx context.Context, call func() error) error {
	for {
		err := call()
		no, refused := errors.AsType[*contracts.Refusal](err)
		if err == nil || ctx.Err() != nil || refused && no.Code != contracts.CodeBusy {
			return err
		}
		m.repeats.Add(1)
		select {
		case <-time.After(pollEvery):
		case <-ctx.Done():
		}
	}
}

func (m *team) do(ctx context.Context, user *client.Client, thread string, command contracts.Command) (receipt contracts.Receipt, err error) {
	err = m.insist(ctx, func() (err error) {
		receipt, err = user.Do(ctx, thread, command) // It keeps its id.
		return err
	})
	return receipt, err
}

// shell sends a command line, approves it, and follows its run, which must
// complete. It calls began when the command first prints.
func (m *team) shell(ctx context.Context, thread, line string, began func()) error {
	receipt, err := m.do(ctx, m.sender, thread, &contracts.Send{Text: line, Setup: contracts.Setup{Agent: "shell"}})
	if err != nil {
		return fmt.Errorf("send to %s: %w", thread, err)
	}
	var ended *contracts.RunEnded
	seen, unsaved := receipt.Seq, ""
	err = m.insist(ctx, func() error {
		for e, err := range m.sender.Watch(ctx, thread, seen) {
			switch data := e.Data.(type) {
			case *contracts.RequestPending:
				_, err = m.do(ctx, m.approver, thread, &contracts.Answer{Request: data.ID, Decision: contracts.Allow})
			case *contracts.AgentText:
				began()
			case *contracts.CheckpointFailed:
				unsaved = data.Error
			case *contracts.RunEnded:
				ended = data
				return nil
			}
			if err != nil {
				return err
			}
			seen = e.Seq
		}
		return ctx.Err()
	})
	switch {
	case err != nil:
		return fmt.Errorf("follow %s after event %d: %w", thread, seen, err)
	case ended.Outcome != contracts.RunCompleted:
		return fmt.Errorf("%q on %s is %s: %s", line, thread, ended.Outcome, ended.Error)
	case unsaved != "":
		return fmt.Errorf("the files of %s were not saved: %s", thread, unsaved)
	}
	return nil
}

// added returns the lines that a thread has added to its files.
func (m *team) added(ctx context.Context, thread string) (lines []string, err error) {
	var diff strings.Builder
	err = m.insist(ctx, func() error {
		changes, err := m.sender.Changes(ctx, thread, contracts.ChangesQuery{})
		if diff.Reset(); err != nil {
			return err
		}
		return m.sender.Diff(ctx, &diff, thread, changes)
	})
	for line := range strings.Lines(diff.String()) {
		if line[0] == '+' && !strings.HasPrefix(line, "+++") {
			lines = append(lines, strings.TrimSpace(line[1:]))
		}
	}
	return lines, err
}
