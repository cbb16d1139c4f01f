package toolserver

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/transcript"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/rpc"
)

// A hook is a process that an agent runs before each call, with the call on its standard input.
// It sends the node its token, hookMark and that call, and waits for a verdict.
const (
	hookArgument = "belay-hook"
	// hookMark can begin no message of MCP.
	hookMark = '?'
	// hookDenies is the exit status that stops the call. The model is given the hook's stderr.
	hookDenies = 2
)

// hookCall is what a PreToolUse hook is given.
type hookCall struct {
	ID    string          `json:"tool_use_id"`
	Tool  string          `json:"tool_name"`
	Input contracts.Value `json:"tool_input"`
	Dir   string          `json:"cwd"`
}

type verdict struct {
	Allowed bool
	Reason  string
}

// hookMain lets a call run only if the node has said so.
func hookMain(address, token string, call io.Reader, stderr io.Writer) int {
	v, err := askNode(address, token, call)
	if err != nil {
		v = verdict{Reason: fmt.Sprintf("This call has not run, as Belay could not be asked about it: %v", err)}
	}
	if v.Allowed {
		return 0
	}
	fmt.Fprintln(stderr, v.Reason)
	return hookDenies
}

func askNode(address, token string, call io.Reader) (v verdict, err error) {
	conn, err := new(net.Dialer).DialContext(context.Background(), "tcp", address)
	if err != nil {
		return v, err
	}
	defer conn.Close()
	if _, err := io.Copy(conn, io.MultiReader(strings.NewReader(token+string(hookMark)), call)); err != nil {
		return v, err
	}
	err = json.NewDecoder(conn).Decode(&v)
	if errors.Is(err, io.EOF) {
		err = errors.New("the node has closed the connection")
	}
	return v, err
}

// serveHook answers one hook. Its request is withdrawn if it goes away meanwhile.
func (s session) serveHook(from *bufio.Reader, to io.Writer) {
	var call hookCall
	if err := json.NewDecoder(io.LimitReader(from, rpc.MaxFrame)).Decode(&call); err != nil || call.Tool == "" {
		const unread = "This call has not run, as Belay cannot read it: it is over %d MiB, or is no call"
		_ = json.NewEncoder(to).Encode(verdict{Reason: fmt.Sprintf(unread, rpc.MaxFrame>>20)}) // Silence denies too.
		return
	}
	ctx, gone := context.WithCancel(s.ctx)
	defer gone()
	go func() {
		defer gone()
		_, _ = io.Copy(io.Discard, from)
	}()
	action := contracts.Action{Tool: call.Tool, Input: call.Input, Dir: call.Dir}
	outcome := s.ask(ctx, contracts.Ask{Kind: contracts.KindApproval, Call: call.ID, Action: action})
	_ = json.NewEncoder(to).Encode(verdictOf(outcome)) // Silence denies.
}

func verdictOf(o wire.Outcome) verdict {
	const advice = "Go on with the task if you can. Do not try this call again, or in another way, unless you are told to"
	switch reason := strings.TrimSpace(o.Reason); {
	case o.Result == contracts.RequestAllowed:
		return verdict{Allowed: true}
	case o.Result == contracts.RequestExpired:
		return verdict{Reason: "No one answered in time, so this call has not run. " + advice}
	case o.Result != contracts.RequestDenied:
		return verdict{Reason: "This call was cancelled, and has not run"}
	case reason == "":
		return verdict{Reason: "This call was denied, and has not run. " + advice}
	default:
		return verdict{Reason: "This call was denied, and has not run. The reason given:\n" + transcript.Quote(reason) +
			"\nFollow the reason. " + advice}
	}
}
