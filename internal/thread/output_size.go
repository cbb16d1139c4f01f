package thread

import "github.com/belay-run/belay/contracts"

// eventBytes is about what an event takes besides its text. It makes a flood of
// empty events count too.
const eventBytes = 128

// weigh keeps count of a run's output, in the journal and in the object store.
func (e *Env) weigh(data contracts.Payload) {
	size := eventBytes
	switch data := data.(type) {
	case *contracts.RunDispatched, *contracts.RunEnded:
		e.Output = 0
		return
	case *contracts.AgentText:
		size += len(data.Text)
	case *contracts.AgentThought:
		size += len(data.Text)
	case *contracts.AgentNotice:
		size += len(data.Text)
	case *contracts.SetupOutput:
		size += len(data.Text)
	case *contracts.AgentPlan:
		for _, entry := range data.Entries {
			size += len(entry.Text)
		}
	case *contracts.ToolStarted:
		size += data.Size() + blobSize(data.Whole)
	case *contracts.ToolUpdated:
		size += data.Size() + blobSize(data.Whole)
	case *contracts.RequestRaised:
		size += data.Size() + blobSize(data.Whole) + len(data.Schema)
	case *contracts.ToolEnded:
		size += len(data.Output) + blobSize(data.Whole)
	case *contracts.AgentUsage, *contracts.TaskAnswered, *contracts.ModelWaiting:
	default:
		return
	}
	e.Output += int64(size)
}

func blobSize(b *contracts.Blob) int {
	if b == nil {
		return 0
	}
	return b.Size
}
