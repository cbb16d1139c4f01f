package httpapi

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"reflect"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/projection/internal/access"
)

const (
	headerKey = "Idempotency-Key"
	// decideWithin is how long a command waits for its receipt.
	decideWithin = 5 * time.Second
)

// verbs has every command. A test keeps it complete.
var verbs = map[contracts.Verb]struct {
	body    contracts.Command
	role    access.Role
	summary string
}{
	contracts.VerbSend:       {new(contracts.Send), access.Sender, "Give the agent a message. The first one creates the thread"},
	contracts.VerbStop:       {new(contracts.Stop), access.Sender, "End the run and every process of the agent, and hold the queue"},
	contracts.VerbPromote:    {new(contracts.Promote), access.Sender, "Steer with a queued message"},
	contracts.VerbRemove:     {new(contracts.Remove), access.Sender, "Take a message out of the queue"},
	contracts.VerbEdit:       {new(contracts.Edit), access.Sender, "Replace the text of a queued message"},
	contracts.VerbMove:       {new(contracts.Move), access.Sender, "Put a queued message before another, or last"},
	contracts.VerbResume:     {new(contracts.Resume), access.Sender, "Release the hold on the queue"},
	contracts.VerbSchedule:   {new(contracts.Schedule), access.Sender, "Send a message later, or again and again"},
	contracts.VerbUnschedule: {new(contracts.Unschedule), access.Sender, "End a schedule"},
	contracts.VerbAnswer:     {new(contracts.Answer), access.Approver, "Settle a request"},
	contracts.VerbRecover:    {new(contracts.Recover), access.Admin, "Lift a quarantine, on your word that the agent is dead"},
	contracts.VerbFork:       {new(contracts.Fork), access.Sender, "Create this thread from another's files and conversation at the end of a run"},
	contracts.VerbRewind:     {new(contracts.Rewind), access.Sender, "Take the files and the conversation back to the end of a run, or undo that"},
	contracts.VerbSave:       {new(contracts.Save), access.Sender, "Take a checkpoint of each folder now, and read it back"},
	contracts.VerbArchive:    {new(contracts.Archive), access.Sender, "Put the thread away, and free its node's disk once its work is saved"},
	contracts.VerbUnarchive:  {new(contracts.Unarchive), access.Sender, "Let an archived thread take commands again"},
	contracts.VerbDelete:     {new(contracts.Delete), access.Admin, "Erase all of the thread but its name, audit and usage, for good"},
	contracts.VerbRedact:     {new(contracts.Redact), access.Admin, "Erase a message or an output for good, and keep the thread"},
}

// undecided answers a command that is stored, and has no receipt yet.
type undecided struct {
	ID     string `json:"id"`
	Detail string `json:"detail"`
}

func commandRoute(verb contracts.Verb) route {
	about := verbs[verb]
	r := raw[none, contracts.Receipt](string(verb), threadPath+"/"+string(verb), about.summary,
		func(ctx context.Context, c *call, _ none) error { return c.do(ctx, verb) })
	r.method, r.command, r.body = http.MethodPost, true, reflect.TypeOf(about.body)
	r.role = cmp.Or(about.role, access.Admin) // A verb that was forgotten is not open to all.
	return r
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
		return refused(contracts.Refuse(contracts.CodeInvalid, `%s and the body's "id" differ: give only one of them`, headerKey).Receipt(key))
	}
	head.ID, head.Actor = cmp.Or(key, head.ID), c.who.Name

	ctx, cancel := context.WithTimeout(ctx, decideWithin)
	defer cancel()
	receipt, err := c.client.Do(client.WithTraceparent(ctx, c.r.Header.Get(contracts.HeaderTraceparent)), c.ref.Thread, cmd)
	switch {
	case err == nil:
		return c.reply(http.StatusOK, mediaJSON, receipt)
	case errors.Is(err, client.ErrUndecided):
		return c.reply(http.StatusAccepted, mediaJSON, undecided{
			ID: head.ID, Detail: client.ErrUndecided.Error() + ": to get its receipt, send it again with this id as the " + headerKey,
		})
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
