package auth

import (
	"slices"
	"strings"

	"github.com/nats-io/jwt/v2"

	"github.com/belay-run/belay/internal/bus"
)

// LeastServer is the earliest nats-server that is known to hold a node to its rights.
const LeastServer = "2.15.3"

// exports are all that Belay's account offers. Only the operator's key can sign an
// account that imports one.
func exports() (all jwt.Exports) {
	for _, subject := range slices.Concat(each("belay.", "cmd.>", "api.>", "project.>", "report.>", "direct.report.>"), []string{"$KV.>", "$O.>", acks + ">"}) {
		all.Add(&jwt.Export{Subject: jwt.Subject(subject), Type: jwt.Service})
	}
	// A pull has many answers.
	all.Add(&jwt.Export{Subject: api + ">", Type: jwt.Service, ResponseType: jwt.ResponseTypeStream})
	for _, subject := range each("belay.", "live.>", "reply.>", "orders.*") {
		all.Add(&jwt.Export{Subject: jwt.Subject(subject), Type: jwt.Stream})
	}
	return all
}

// shareFigures lets Belay's account ask for the servers' own figures, which have their
// limits on storage and nothing about any account. Each server answers.
func shareFigures(system, belay *jwt.AccountClaims) {
	system.Exports.Add(&jwt.Export{Subject: bus.ServersSubject, Type: jwt.Service, ResponseType: jwt.ResponseTypeStream})
	belay.Imports.Add(&jwt.Import{Account: system.Subject, Subject: bus.ServersSubject, Type: jwt.Service})
}

// join makes a guest's account reach Belay's, and the other way round if it serves.
func (r rights) join(guest, belay *jwt.AccountClaims) {
	services := r.publish
	// A node's rights have exceptions and depend on its pool, which imports cannot say.
	// From LeastServer on no reply subject may start with $JS, so there its permissions hold.
	if len(r.except) > 0 {
		services = append([]string{api + ">", acks + ">"}, slices.DeleteFunc(slices.Clone(services), func(s string) bool { return strings.HasPrefix(s, "$JS.") })...)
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
