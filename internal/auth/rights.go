package auth

import (
	"slices"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/wire"
)

// rights are subjects. For a user outside Belay's account, they are its imports too.
type rights struct {
	// publish are those that it may send to, but for the ones in except.
	publish, except []string
	// hear are those that it may listen to, and inbox is where its answers come.
	hear  []string
	inbox string
	// serve is one whose requests it answers.
	serve string
}

const (
	api  = "$JS.API."
	acks = "$JS.ACK."
	// crossing starts the reply subject of a request from another account.
	crossing = "_R_.>"
)

func each(prefix string, names ...string) (subjects []string) {
	for _, name := range names {
		subjects = append(subjects, prefix+name)
	}
	return subjects
}

func kv(buckets ...string) []string { return each("KV_", buckets...) }

// reading lets a user read streams, one message at a time.
func reading(streams ...string) []string {
	return slices.Concat(each(api+"STREAM.INFO.", streams...), each(api+"STREAM.MSG.GET.", streams...))
}

// direct is for `nats object put`, which reads a description before it writes.
func direct(stream string) string { return api + "DIRECT.GET." + stream + ".$O.>" }

// consuming lets a user take messages from a consumer that exists. Acks have two forms,
// of 9 tokens and of 11 or more. Without those lengths each pattern would match any
// consumer in the other form, and an ack can ask for the next message.
func consuming(stream, consumer string) []string {
	name := stream + "." + consumer
	return []string{api + "CONSUMER.INFO." + name, api + "CONSUMER.MSG.NEXT." + name, acks + name + ".*.*.*.*.*", acks + "*.*." + name + ".*.*.*.*.>"}
}

func managing(stream string) []string {
	return append(consuming(stream, "*"), api+"CONSUMER.CREATE."+stream+".>", api+"CONSUMER.DELETE."+stream+".*")
}

// everyService is what package service needs to start, and to tell whether it is ready.
var everyService = []string{api + "INFO", api + "STREAM.NAMES", bus.HealthSubject}

// allBut denies a request on Belay's own streams. Next to a wildcard, that leaves the
// projects' object stores, whose names no wildcard can pick out.
func allBut(request string, spared ...string) []string {
	return each(api+request+".", slices.DeleteFunc(bus.StreamNames(), func(stream string) bool { return slices.Contains(spared, stream) })...)
}

func serviceRights(u User) rights {
	answers := []string{"_INBOX.>", "belay.reply.>", crossing}
	r := rights{inbox: bus.InboxPrefix(string(u)) + ".>", hear: []string{"$SRV.>"}}
	switch u {
	case Dispatch:
		r.publish = slices.Concat(answers, []string{api + ">", acks + ">", "$KV.>", "$O.>", bus.HealthSubject, bus.ServersSubject},
			each("belay.", "events.>", "redacted.>", "work.>", "screen.>", "dead.>", "tick.>", "cmd.>", "direct.cmd.>", "direct.tick.>", "replicas", "orders.*", "node.>", "api.*.*."+string(contracts.VerbStore)))
		r.except = []string{api + "STREAM.DELETE.*", api + "STREAM.UPDATE.*"}
		r.hear = append(r.hear, "belay.api.>", wire.DirectPrefix+".>", wire.ReplicasSubject)
	case Approval:
		r.publish = slices.Concat(answers, everyService, []string{"belay.verdict.>", "belay.direct.verdict.>", "$KV." + bus.BucketGrants + ".>"},
			reading(contracts.StreamEvents, "KV_"+bus.BucketGrants), managing(contracts.StreamRequests), managing(contracts.StreamEvents))
		r.hear = append(r.hear, "belay.project.>")
	case Projection:
		// It sends the commands that come over HTTP, answers too.
		r.publish = slices.Concat(answers, everyService, each("belay.", "cmd.>", "api.>", "project.>"), []string{"$SRV.PING.>", "$O.>"},
			reading("*"), managing(contracts.StreamEvents))
		r.except = allBut("STREAM.MSG.GET", append(kv(contracts.BucketNodes, contracts.BucketRoster, contracts.BucketDrains), contracts.StreamEvents, contracts.StreamRedacted)...)
		r.hear = append(r.hear, "belay.project.>", "belay.live.>")
	default:
		return rights{publish: []string{">"}, inbox: ">"}
	}
	return r
}

func nodeRights(name, pool string) rights {
	own := each("$KV.", contracts.BucketNodes+"."+name, contracts.BucketRoster+"."+name, contracts.BucketDrains+"."+name, contracts.BucketLeases+".>")
	return rights{
		publish: slices.Concat(everyService, own, reading("*"),
			consuming(contracts.StreamRuns, wire.NodeConsumer(name)), consuming(contracts.StreamRuns, wire.PoolConsumer(pool)),
			each("belay.api.*.*.", string(contracts.VerbEvents), string(contracts.VerbStore)), []string{bus.RoomSubject},
			// An upload that fails takes its chunks back.
			[]string{"belay.report.*.*." + name, "belay.direct.report.*.*." + name, "$O.>", api + "STREAM.MSG.DELETE.*"}),
		except: append(allBut("STREAM.MSG.DELETE"), allBut("STREAM.MSG.GET",
			kv(contracts.BucketNodes, contracts.BucketRoster, contracts.BucketDrains, contracts.BucketLeases, contracts.BucketStops)...)...),
		hear:  []string{wire.OrdersSubject(name), "belay.live.>"},
		inbox: "_INBOX.>",
		serve: wire.PartSubject(name),
	}
}

// memberRights are those of a role in a project: the verbs that the table gives it, and what it
// takes to follow the project's events and to read its objects.
func memberRights(project string, role contracts.Role) rights {
	threads, bucket := contracts.Ref{Project: project, Thread: "*"}, contracts.BlobBucket(project)
	r := rights{
		publish: slices.Concat(
			[]string{api + "INFO", bus.HealthSubject, bus.RoomSubject, direct("OBJ_" + bucket)},
			reading("OBJ_"+bucket),
			consuming(contracts.StreamEvents, contracts.ProjectConsumer(project)),
		),
		hear: []string{contracts.LiveSubject(threads), contracts.ReplyPrefix(project) + ".>"},
	}
	for _, spec := range contracts.Verbs() {
		if role < spec.Role {
			continue
		}
		r.publish = append(r.publish, spec.Subject(threads))
		if spec.Command {
			r.publish = append(r.publish, contracts.CommandSubject(threads, spec.Verb))
		}
		if spec.Verb == contracts.VerbStore { // The upload that follows it.
			r.publish = append(r.publish, "$O."+bucket+".>")
		}
	}
	return r
}
