package natscli

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/belay-run/belay/e2e/internal/harness"
)

func TestCommandPublishedWhileAllServicesAreDownRunsWhenTheyReturn(t *testing.T) {
	for name, end := range map[string]func(*harness.Service){"SIGTERM": (*harness.Service).Stop, "SIGKILL": (*harness.Service).Kill} {
		t.Run(name, func(t *testing.T) {
			d, th := start(t, "")
			th.do("send", `{"agent": "shell", "text": "echo kept >note"}`)
			th.approve()
			th.await("run.ended")
			assert.NotEmpty(t, d.AgentProcesses(), "the agent should be warm")

			services := []*harness.Service{d.Node, d.Dispatch, d.Approval, d.Projection}
			for _, service := range services {
				end(service)
			}
			d.AwaitNoAgents()
			th.run("pub", "--jetstream", "belay.cmd."+key+".send", `{"text": "cat note"}`)
			for _, service := range slices.Backward(services) {
				service.Start()
			}

			th.approve()
			ended := th.await("run.ended")
			assert.Equal(t, "completed", ended.Data["outcome"])
			assert.Equal(t, "kept\n", th.said(ended.Run))
		})
	}
}
