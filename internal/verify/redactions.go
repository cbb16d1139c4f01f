package verify

import (
	"slices"

	"github.com/belay-run/belay/contracts"
)

func (j *Journal) enterRedaction(e *contracts.Event) {
	switch data := e.Data.(type) {
	case *contracts.RedactionRequested:
		switch {
		case !j.commanded:
			j.fault(intact, e, "comes without a command")
		case j.redacting != nil:
			j.fault(intact, e, "comes during redaction %s", j.redacting.ID)
		}
		j.requireNoWork(e)
		j.redacting = &data.Redaction
	case *contracts.RunDispatched:
		if j.redacting != nil {
			j.fault(intact, e, "comes during redaction %s, and its agent could be told the texts", j.redacting.ID)
		}
	case *contracts.ThreadRedacted:
		if j.redacting == nil || j.redacting.ID != data.ID || !slices.Equal(j.redacting.Events, data.Events) {
			j.fault(intact, e, "ends redaction %s, which is not what was asked for", data.ID)
		}
		for _, t := range j.threads {
			if t.env != nil && !t.env.lost {
				j.fault(intact, e, "leaves environment %d, whose agent knows the texts", t.env.epoch)
			}
		}
		j.redacting = nil
	default:
	}
}
