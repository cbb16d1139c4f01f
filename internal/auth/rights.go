package auth

import (
	"slices"
	"strings"

	"github.com/nats-io/jwt/v2"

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
	return []string{
		api + "CONSUMER.INFO." + name, api + "CONSUMER.MSG.NEXT." + name,
		acks + name + ".*.*.*.*.*", acks + "*.*." + name + ".*.*.*.*.>",
	}
}

func managing(stream string) []string {
	return append(consuming(stream, "*"), api+"CONSUMER.CREATE."+stream+".>", api+"CONSUMER.DELETE."+stream+".*")
}

// everyService is what package service needs to start, and to tell whether it is ready.
var everyService = []string{api + "INFO", api + "STREAM.NAMES", bus.HealthSubject}

// nodeBuckets have a key for each node.
var nodeBuckets = []string{contracts.BucketNodes, contracts.BucketRoster, contracts.BucketDrains}

// allBut denies a request on Belay's own streams. Next to a wildcard, that leaves the
// projects' object stores, whose names no wildcard can pick out.
func allBut(request string, spared ...string) []string {
	denied := slices.DeleteFunc(bus.StreamNames(), func(stream string) bool { return slices.Contains(spared, stream) })
	return each(api+request+".", denied...)
}

func serviceRights(u User) rights {
	answers := []string{"_INBOX.>", "belay.reply.>", crossing}
	r := rights{inbox: bus.InboxPrefix(string(u)) + ".>", hear: []string{"$SRV.>"}}
	switch u {
	case Dispatch:
		r.publish = slices.Concat(answers,
			[]string{api + ">", acks + ">", "$KV.>", "$O.>", bus.HealthSubject, bus.ServersSubject},
			each("belay.", "events.>", "redacted.>", "work.>", "screen.>", "dead.>", "tick.>", "cmd.>",
				"direct.cmd.>", "direct.tick.>", "replicas", "orders.*", "node.>", "api.*.*."+string(contracts.VerbStore)))
		r.except = []string{api + "STREAM.DELETE.*", api + "STREAM.UPDATE.*"}
		r.hear = append(r.hear, "belay.api.>", wire.DirectPrefix+".>", wire.ReplicasSubject)
	case Approval:
		r.publish = slices.Concat(answers, everyService,
			[]string{"belay.verdict.>", "belay.direct.verdict.>", "$KV." + bus.BucketGrants + ".>"},
			reading(contracts.StreamEvents, "KV_"+bus.BucketGrants),
			managing(contracts.StreamRequests), managing(contracts.StreamEvents))
		r.hear = append(r.hear, "belay.project.>")
	case Projection:
		// It sends the commands that come over HTTP, answers too.
		r.publish = slices.Concat(answers, everyService, each("belay.", "cmd.>", "api.>", "project.>"),
			[]string{"$SRV.PING.>", "$O.>"}, reading("*"), managing(contracts.StreamEvents))
		r.except = allBut("STREAM.MSG.GET", append(kv(nodeBuckets...), contracts.StreamEvents, contracts.StreamRedacted)...)
		r.hear = append(r.hear, "belay.project.>", "belay.live.>")
	default:
		return rights{publish: []string{">"}, inbox: ">"}
	}
	return r
}

func nodeRights(name, pool string) rights {
	own := []string{"$KV." + contracts.BucketLeases + ".>"}
	for _, bucket := range nodeBuckets {
		own = append(own, "$KV."+bucket+"."+name)
	}
	readable := append(kv(nodeBuckets...), kv(contracts.BucketLeases, contracts.BucketStops)...)
	return rights{
		publish: slices.Concat(everyService, own, reading("*"),
			consuming(contracts.StreamRuns, wire.NodeConsumer(name)),
			consuming(contracts.StreamRuns, wire.PoolConsumer(pool)),
			each("belay.api.*.*.", string(contracts.VerbEvents), string(contracts.VerbStore)), []string{bus.RoomSubject},
			// An upload that fails takes its chunks back.
			[]string{"belay.report.*.*." + name, "belay.direct.report.*.*." + name, "$O.>", api + "STREAM.MSG.DELETE.*"}),
		except: append(allBut("STREAM.MSG.DELETE"), allBut("STREAM.MSG.GET", readable...)...),
		hear:   []string{wire.OrdersSubject(name), "belay.live.>"},
		inbox:  "_INBOX.>",
		serve:  wire.PartSubject(name),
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

// LeastServer is the earliest nats-server that is known to hold a node to its rights.
const LeastServer = "2.15.3"

// exports are all that Belay's account offers. Only the operator's key can sign an
// account that imports one.
func exports() (all jwt.Exports) {
	requests := each("belay.", "cmd.>", "api.>", "project.>", "report.>", "direct.report.>")
	for _, subject := range append(requests, "$KV.>", "$O.>", acks+">") {
		all.Add(&jwt.Export{Subject: jwt.Subject(subject), Type: jwt.Service})
	}
	// A pull has many answers.
	all.Add(&jwt.Export{Subject: api + ">", Type: jwt.Service, ResponseType: jwt.ResponseTypeStream})
	for _, subject := range each("belay.", "live.>", "reply.>", "orders.*") {
		all.Add(&jwt.Export{Subject: jwt.Subject(subject), Type: jwt.Stream})
	}
	return all
}

// shareStats lets Belay's account ask for the servers' own statistics, which have their
// limits on storage and nothing about any account. Each server answers.
func shareStats(system, belay *jwt.AccountClaims) {
	system.Exports.Add(&jwt.Export{Subject: bus.ServersSubject, Type: jwt.Service, ResponseType: jwt.ResponseTypeStream})
	belay.Imports.Add(&jwt.Import{Account: system.Subject, Subject: bus.ServersSubject, Type: jwt.Service})
}

// join makes a guest's account reach Belay's, and the other way round if it serves.
func (r rights) join(guest, belay *jwt.AccountClaims) {
	services := r.publish
	// A node's rights have exceptions and depend on its pool, which imports cannot say.
	// From LeastServer on no reply subject may start with $JS, so there its permissions hold.
	if len(r.except) > 0 {
		services = slices.DeleteFunc(slices.Clone(services), func(s string) bool { return strings.HasPrefix(s, "$JS.") })
		services = append(services, api+">", acks+">")
	}
	for _, subject := range services {
		guest.Imports.Add(&jwt.Import{Account: belay.Subject, Subject: jwt.Subject(subject), Type: jwt.Service})
	}
	for _, subject := range r.hear {
		guest.Imports.Add(&jwt.Import{Account: belay.Subject, Subject: jwt.Subject(subject), Type: jwt.Stream})
	}
	if r.serve != "" {
		guest.Exports.Add(&jwt.Export{Subject: jwt.Subject(r.serve), Type: jwt.Service})
		belay.Imports.Add(&jwt.Import{Account: guest.Subject, Subject: jwt.Subject(r.serve), Type: jwt.Service})
	}
}

func (r rights) permissions() (p jwt.Permissions) {
	p.Pub.Allow.Add(r.publish...)
	p.Pub.Deny.Add(r.except...)
	p.Sub.Allow.Add(append(r.hear, r.inbox, r.serve)...) // It leaves out empty ones.
	if r.serve != "" {
		p.Pub.Allow.Add(crossing)
	}
	return p
}
