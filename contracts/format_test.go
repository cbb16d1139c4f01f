package contracts_test

import (
	"reflect"
	"testing"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/fixture"
)

func TestEveryBodyOfAnEarlierReleaseIsRead(t *testing.T) {
	held := func() []contracts.Event {
		return []contracts.Event{{Type: "queue.held", Data: new(contracts.QueueHeld)}}
	}
	kinds := fixture.Kinds{
		"commit":  &contracts.Commit{Version: contracts.FormatVersion, Events: held()},
		"receipt": new(contracts.Receipt),

		"bucket drain":       new(contracts.Drain),
		"bucket grant":       new(contracts.Grant),
		"bucket lease":       new(contracts.Lease),
		"bucket node":        new(contracts.Node),
		"bucket stop marker": new(contracts.StopMarker),

		"query audit":      new(contracts.AuditQuery),
		"query changes":    new(contracts.ChangesQuery),
		"query checkpoint": new(contracts.PartQuery),
		"query events":     new(contracts.EventsQuery),
		"query grants":     new(contracts.GrantsQuery),
		"query outcome":    new(contracts.OutcomeQuery),
		"query revoke":     new(contracts.Revocation),
		"query threads":    new(contracts.ThreadsQuery),
		"query search":     new(contracts.SearchQuery),
		"query usage":      new(contracts.UsageQuery),

		"answer audit":      new(contracts.AuditPage),
		"answer changes":    new(contracts.Changes),
		"answer checkpoint": new(contracts.Part),
		"answer events":     &contracts.EventPage{Events: held()},
		"answer get":        new(contracts.Thread),
		"answer grants":     new(contracts.GrantPage),
		"answer outcome":    new(contracts.Outcome),
		"answer policy":     new(contracts.PolicyStatus),
		"answer requests":   new(contracts.RequestPage),
		"answer threads":    new(contracts.ThreadPage),
		"answer search":     new(contracts.SearchPage),
		"answer usage":      new(contracts.ProjectUsage),

		"answer schedules of a project": new(contracts.SchedulePage),
		"answer schedules of a thread":  new(contracts.ScheduleList),
		"answer about a task":           new(contracts.Task),
		"answer about a file":           new(contracts.FileChange),
	}
	for name, payload := range contracts.PayloadTypes() {
		data := reflect.New(payload).Interface().(contracts.Payload)
		kinds["event "+string(name)] = &contracts.Event{Type: name, Data: data}
	}
	for verb, body := range contracts.CommandTypes() {
		kinds["command "+string(verb)] = reflect.New(body).Interface()
	}
	fixture.Bodies(t, "testdata/bodies.txt", kinds, contracts.JSON, contracts.MessagePack)
	kinds.CoverPackage(t)
}

func TestWordsAndSubjectsKeepTheirSpelling(t *testing.T) {
	ref := contracts.Ref{Project: "p", Thread: "t"}
	names := fixture.Constants(t)
	names["CommandSubject"] = contracts.CommandSubject(ref, "verb")
	names["APISubject"] = contracts.APISubject(ref, "verb")
	names["ProjectSubject"] = contracts.ProjectSubject("p", "verb")
	names["EventsSubject"] = contracts.EventsSubject(ref)
	names["LiveSubject"] = contracts.LiveSubject(ref)
	names["ReplyPrefix"] = contracts.ReplyPrefix("p")
	names["BlobBucket"] = contracts.BlobBucket("p")
	names["CheckpointObject"] = contracts.CheckpointObject("t", "f00d")
	fixture.Facts(t, "testdata/names.txt", names)
}
