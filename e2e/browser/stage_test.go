package browser

import (
	"fmt"
	"math"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/wire"
)

// stage is a thread for which the test reports in the node's place, so that a page can
// be shown anything that any agent might cause. Its pool has no node.
type stage struct {
	*harness.Thread
	site   site
	node   contracts.Node
	number uint64
}

// stage returns a thread whose agent has its first message.
func (s site) stage(name, message string) *stage {
	s.tb.Helper()
	return s.stageIn(contracts.Sandbox{}, name, message)
}

func (s site) stageIn(walls contracts.Sandbox, name, message string) *stage {
	s.tb.Helper()
	nodes, err := s.Client.Nodes(s.tb.Context())
	require.NoError(s.tb, err)
	st := &stage{Thread: s.Thread(name, "puppet"), site: s, node: nodes[0].Node}
	st.Setup.Pool = "stage"
	st.Send(message)
	st.claim("r1", 0)
	st.report(wire.Item{Ready: &contracts.EnvironmentReady{Epoch: 1, Checkpoints: true, Commits: true, Session: "s", Tokens: contracts.CoverageAll, Sandbox: walls}})
	st.Await("message.delivered")
	s.tb.Cleanup(func() { st.leave() })
	return st
}

func (st *stage) claim(run string, epoch uint64) {
	st.publish(wire.Report{Epoch: epoch, Claim: &wire.Claim{Run: run, Isolation: st.node.Isolation, StopTimeout: time.Hour}})
}

// report also says that the agent has had every order.
func (st *stage) report(items ...wire.Item) {
	st.number++
	st.publish(wire.Report{Epoch: 1, Number: st.number, Done: math.MaxInt64, Items: items})
}

func (st *stage) publish(report wire.Report) {
	report.Incarnation = st.node.Incarnation
	msg, err := bus.Message(wire.InboxSubject(wire.FromNode, st.Ref, st.node.Name), report)
	require.NoError(st.site.tb, err)
	_, err = st.site.Conn.RequestMsg(msg, harness.Patience)
	require.NoError(st.site.tb, err)
}

// ask announces a call, and asks for its approval.
func (st *stage) ask(call string, action contracts.Action) {
	kind := "other"
	if action.Command != "" {
		kind = "execute"
	}
	st.report(
		wire.Item{ToolStarted: &contracts.ToolStarted{ToolCall: contracts.ToolCall{Call: call, Kind: kind, Action: action}}},
		wire.Item{Asked: &contracts.RequestRaised{
			Waiting: contracts.Waiting{Wait: st.number + 1}, Ask: contracts.Ask{
				Kind: contracts.KindApproval, Call: call, ToolKind: kind, Action: action, Fingerprint: call,
			},
		}})
}

// connect asks for a host, as the proxy does.
func (st *stage) connect(host string) {
	st.report(wire.Item{Asked: &contracts.RequestRaised{
		Waiting: contracts.Waiting{Wait: st.number + 1},
		Ask:     contracts.Ask{Kind: contracts.KindApproval, Action: contracts.Action{Host: host}, Fingerprint: fmt.Sprintf("%x", host)},
	}})
}

func (st *stage) finish() { st.report(wire.Item{Finished: &wire.Finished{}}) }

// leave ends the environment, as the auditor expects of a node that shuts down.
func (st *stage) leave(ended ...string) {
	st.report(wire.Item{Closing: &contracts.EnvironmentClosing{Reason: contracts.CloseShutdown}}, wire.Item{Released: &wire.Released{Ended: ended}})
}
