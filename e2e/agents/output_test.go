//go:build linux

package agents

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

// secret is the value of ACME, which the agent's entry passes on.
const secret = "Zq8vLw2Xn5Rt7Yb1Kc4Md9Pf3Hg6Js0A" //nolint:gosec // It opens nothing.

func (c *conversation) maskSecret() {
	run, call := c.begin("env | grep -e ACME -e _KEY")
	c.RequireEnd(run, contracts.RunCompleted)
	require.Contains(c.t, c.AwaitResult(call).Output, "ACME=[masked:ACME]")
	require.Regexp(c.t, `ACME=.{0,3}\[masked:ACME\]`, c.Reply(run), "the reply repeats it")
	if c.is.hasModel() {
		require.True(c.t, c.scripted.Heard(secret), "the agent itself has the key")
	}

	traces := c.belay.Traces("[masked:ACME]", secret[3:19], secret[16:])
	require.NotEmpty(c.t, traces["[masked:ACME]"])
	require.Len(c.t, traces, 1, traces)
}

// readLongResult goes by what the model says, which is what the agent has let it see.
func (c *conversation) readLongResult() {
	const lines = 2500
	task, request := c.delegate("shell", fmt.Sprintf(`seq -f '"n%%g"' %d; seq -f 'n%%g-of-a-line-that-is-longer-than-the-others' %d %d`, lines-500, lines-499, lines))
	run := c.Send(fmt.Sprintf(`TOOL: wait_task {"task": %q}`, task)).Run
	c.Await("task.awaited", harness.InRun(run))
	c.Answer(request.ID, contracts.Allow)
	c.RequireEnd(run, contracts.RunCompleted)
	require.Contains(c.t, c.Reply(run), "call check_task with its task and page 1")
	numbers := regexp.MustCompile(`n(\d+)(?:\\*"|-of)`)
	requireRun := func(text string, next int) int {
		for _, match := range numbers.FindAllStringSubmatch(text, -1) {
			if n, _ := strconv.Atoi(match[1]); next == 0 {
				next = n
			}
			require.Equal(c.t, strconv.Itoa(next), match[1], "a part is missing")
			next++
		}
		return next
	}
	_, result, _ := strings.Cut(c.Reply(run), "result")
	require.Equal(c.t, lines+1, requireRun(result, 0))

	next := 1
	for page := 1; next <= lines; page++ {
		reply := c.Reply(c.ask(fmt.Sprintf(`TOOL: check_task {"task": %q, "page": %d}`, task, page)))
		require.Contains(c.t, reply, fmt.Sprintf("page %d of", page))
		next = requireRun(reply, next)
	}
}
