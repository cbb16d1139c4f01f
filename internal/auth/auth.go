// Package auth writes the NATS accounts and users of a deployment, each with no more
// rights than its job needs.
//
// Permissions alone would not hold. The server does not check a message's reply
// subject against them, so whoever may store a message in an account can have the
// server's answer stored in any stream there, the journals included. Only dispatch,
// approval, projection and the admin therefore share the account with the streams.
// Each node, and each role of each project, has an account to itself that imports
// just the subjects which it may use. An answer can then reach nothing else.
//
// For the same reason none of those may create a stream or a consumer, which can
// deliver anywhere. Dispatch makes the ones that they need.
package auth

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/nats-io/jwt/v2"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/wire"
)

// User names a credential: a service, "admin", "system", "node.NAME" or "project.NAME.ROLE".
type User string

// The users that every deployment has.
const (
	Dispatch   User = "dispatch"
	Approval   User = "approval"
	Projection User = "projection"
	// Admin may do anything to Belay, and System to the servers.
	Admin  User = "admin"
	System User = "system"
)

var builtIn = []User{Dispatch, Approval, Projection, Admin, System}

// Roles are those that have a user in each project. The role of admin is the user [Admin].
var Roles = []contracts.Role{contracts.RoleViewer, contracts.RoleSender, contracts.RoleApprover}

// Node returns the user of a node.
func Node(name string) User { return User("node." + name) }

// Member returns the user for a role in a project.
func Member(project string, role contracts.Role) User {
	return User("project." + project + "." + role.String())
}

// The accounts that are not named for their one user.
const (
	belayAccount  = "belay"
	systemAccount = "system"
)

func (u User) account() string {
	if u != System && slices.Contains(builtIn, u) {
		return belayAccount
	}
	return string(u)
}

// rights returns what u may do. A node takes new threads from its pool alone.
func (u User) rights(pool string) (rights, error) {
	switch parts := strings.Split(string(u), "."); {
	case slices.Contains(builtIn, u):
		return serviceRights(u), nil
	case len(parts) == 2 && parts[0] == "node":
		if no := cmp.Or(contracts.CheckName("node", parts[1]), contracts.CheckName("pool", pool)); no != nil {
			return rights{}, no
		}
		return nodeRights(parts[1], pool), nil
	case len(parts) == 3 && parts[0] == "project" && slices.Contains(Roles, contracts.RoleOf(parts[2])):
		if no := contracts.CheckName("project", parts[1]); no != nil {
			return rights{}, no
		}
		return memberRights(parts[1], contracts.RoleOf(parts[2])), nil
	}
	return rights{}, fmt.Errorf("%q is no user: give one of %v, node.NAME or project.NAME.ROLE, "+
		"where a name has only letters, digits, _ and -", u, builtIn)
}

// Inspect returns the user that a credentials file was written for, and the subjects
// which that user needs under this release but is not granted. The user is empty for a
// file that came from elsewhere.
func Inspect(file, pool string) (u User, lacks []string) {
	content, _ := os.ReadFile(file) // The connection reports a file that is no good.
	token, _ := jwt.ParseDecoratedJWT(content)
	claims, err := jwt.DecodeUserClaims(token)
	if err != nil {
		return "", nil
	}
	r, err := User(claims.Name).rights(pool)
	if err != nil {
		return "", nil
	}
	needs := r.permissions()
	for _, side := range [][2]jwt.Permission{{needs.Pub, claims.Pub}, {needs.Sub, claims.Sub}} {
		for _, subject := range side[0].Allow {
			covers := func(granted string) bool { return jwt.Subject(subject).IsContainedIn(jwt.Subject(granted)) }
			if granted := side[1].Allow; len(granted) > 0 && !slices.ContainsFunc(granted, covers) {
				lacks = append(lacks, subject)
			}
		}
	}
	return User(claims.Name), lacks
}

// NodeName is empty unless u is a node.
func (u User) NodeName() string {
	if name, ok := strings.CutPrefix(string(u), string(Node(""))); ok {
		return name
	}
	return ""
}

// Project is empty unless u is a role in one.
func (u User) Project() string {
	if parts := strings.Split(string(u), "."); len(parts) == 3 {
		return parts[1]
	}
	return ""
}

// Inbox starts the subjects on which u may get answers, when it works on a project.
func (u User) Inbox(project string) string {
	switch {
	case u == Dispatch, u == Approval, u == Projection:
		return bus.InboxPrefix(string(u))
	case u.NodeName() != "":
		return bus.InboxPrefix("execution")
	}
	return contracts.ReplyPrefix(project)
}

// rights are subjects. For a user outside Belay's account, they are its imports too.
type rights struct {
	// publish are those that it may send to, but for the ones in except.
	publish, except []string
	// hear are those that it may listen to, and inbox is where its answers come.
	hear  []string
	inbox string
	// serve are those whose requests it answers.
	serve []string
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
		serve:  []string{wire.PartSubject(name), wire.NodeForwards(name)},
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
	// A sender can have the agent do anything that its ports offer.
	if role >= contracts.RoleSender {
		r.publish, r.inbox = append(r.publish, wire.ForwardSubject(threads, "*")), wire.ForwardInbox+".>"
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
	requests := each("belay.", "cmd.>", "api.>", "project.>", "report.>", "direct.report.>", "forward.>")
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
	for _, subject := range r.serve {
		guest.Exports.Add(&jwt.Export{Subject: jwt.Subject(subject), Type: jwt.Service})
		belay.Imports.Add(&jwt.Import{Account: guest.Subject, Subject: jwt.Subject(subject), Type: jwt.Service})
	}
}

func (r rights) permissions() (p jwt.Permissions) {
	p.Pub.Allow.Add(r.publish...)
	p.Pub.Deny.Add(r.except...)
	p.Sub.Allow.Add(slices.Concat(r.hear, []string{r.inbox}, r.serve)...) // It leaves out empty ones.
	if len(r.serve) > 0 {
		p.Pub.Allow.Add(crossing)
	}
	return p
}
