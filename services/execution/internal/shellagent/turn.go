package shellagent

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/coder/acp-go-sdk"
)

const (
	optionAllow  = "allow"
	optionReject = "reject"
)

// A turn is one command, from the request for permission to its exit status.
type turn struct {
	conn     *acp.AgentSideConnection
	commands *commands
	session  acp.SessionId
	call     acp.ToolCallId
	dir      string
}

func (t turn) take(ctx context.Context, command string) (acp.StopReason, error) {
	input, err := json.Marshal(map[string]string{"command": command})
	if err != nil {
		return "", err
	}
	t.update(ctx, acp.StartToolCall(t.call, command,
		acp.WithStartKind(acp.ToolKindExecute), acp.WithStartStatus(acp.ToolCallStatusPending), acp.WithStartRawInput(json.RawMessage(input))))

	// The request repeats the call, so that it can be judged by itself.
	answer, err := t.conn.RequestPermission(ctx, acp.RequestPermissionRequest{
		SessionId: t.session,
		ToolCall: acp.ToolCallUpdate{
			ToolCallId: t.call,
			Title:      acp.PatchSet(command),
			Kind:       acp.PatchSet(acp.ToolKindExecute),
			RawInput:   acp.PatchSet[json.RawMessage](input),
		},
		Options: []acp.PermissionOption{
			{OptionId: optionAllow, Name: "Run it", Kind: acp.PermissionOptionKindAllowOnce},
			{OptionId: optionReject, Name: "Do not run it", Kind: acp.PermissionOptionKindRejectOnce},
		},
	})

	switch {
	case cancelled(ctx) || answer.Outcome.Cancelled != nil:
		t.fail(ctx, "Not run: the turn was cancelled.")
		return acp.StopReasonCancelled, nil
	case err != nil:
		t.fail(ctx, "Not run: the request for permission failed.")
		return "", fmt.Errorf("ask for permission: %w", err)
	case answer.Outcome.Selected == nil || answer.Outcome.Selected.OptionId != optionAllow:
		t.fail(ctx, "Not run: permission was denied.")
		t.say(ctx, "[not run: permission was denied]\n")
		return acp.StopReasonEndTurn, nil
	}

	t.run(ctx, command)
	if cancelled(ctx) {
		return acp.StopReasonCancelled, nil
	}
	return acp.StopReasonEndTurn, nil
}

func (t turn) run(ctx context.Context, command string) {
	t.update(ctx, acp.UpdateToolCall(t.call, acp.WithUpdateStatus(acp.ToolCallStatusInProgress)))
	out := &output{emit: func(text string) { t.say(ctx, text) }}
	code, err := t.commands.run(ctx, t.dir, command, out)
	out.flush()
	if err != nil {
		t.fail(ctx, fmt.Sprintf("Could not run the command in %s: %v", t.dir, err))
		return
	}
	status := acp.ToolCallStatusCompleted
	if code != 0 {
		status = acp.ToolCallStatusFailed
	}
	if code != 0 && !cancelled(ctx) {
		t.say(ctx, fmt.Sprintf("[exit status %d]\n", code))
	}
	t.update(ctx, acp.UpdateToolCall(t.call,
		acp.WithUpdateStatus(status), withText(out.tail), acp.WithUpdateRawOutput(map[string]int{"exit_code": code})))
}

func (t turn) fail(ctx context.Context, reason string) {
	t.update(ctx, acp.UpdateToolCall(t.call, acp.WithUpdateStatus(acp.ToolCallStatusFailed), withText(reason)))
}

func (t turn) say(ctx context.Context, text string) {
	t.update(ctx, acp.UpdateAgentMessageText(text))
}

// update goes out even after a cancel, so that the call is closed. It can only
// fail when the client has left, which ends the agent.
func (t turn) update(ctx context.Context, update acp.SessionUpdate) {
	_ = t.conn.SessionUpdate(context.WithoutCancel(ctx), acp.SessionNotification{SessionId: t.session, Update: update})
}

// cancelled reports a session/cancel, which ACP answers with a stop reason and not an error.
func cancelled(ctx context.Context) bool {
	return ctx.Err() != nil
}

func withText(text string) acp.ToolCallUpdateOpt {
	return acp.WithUpdateContent([]acp.ToolCallContent{acp.ToolContent(acp.TextBlock(text))})
}
