// Package browser tests the console in headless Chromium, each test against a
// deployment of its own.
package browser

import (
	"os"
	"strings"
	"testing"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/browser/internal/chromium"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

var browser chromium.Browser

func TestMain(m *testing.M) {
	status := harness.Main(m.Run)
	browser.Close()
	os.Exit(status)
}

// patient lets a test hold a teardown up for as long as it likes.
const patient = "execution: {cancel_grace: 10m, stop_timeout: 20m}"

// mainPage is the page of the thread that start returns.
const mainPage = "/p/default/t/main"

// site is a deployment with a console.
type site struct {
	*harness.Deployment
	tb testing.TB
}

func deploy(tb testing.TB, options harness.Options) site {
	tb.Helper()
	browser.Need(tb)
	options.HTTP = true
	return site{harness.Start(tb, options), tb}
}

// start gives a parallel test a site, and a thread whose agent has its first message.
func start(t *testing.T, options harness.Options) (site, *harness.Thread, *puppet.Turn) {
	t.Helper()
	t.Parallel()
	s := deploy(t, options)
	thread, turn := s.begin("main", "Build it")
	return s, thread, turn
}

func (s site) begin(name, message string) (*harness.Thread, *puppet.Turn) {
	s.tb.Helper()
	thread := s.Thread(name, "puppet")
	thread.Send(message)
	return thread, s.Puppet.Turn()
}

// arrive brings someone to a page, who has not signed in.
func (s site) arrive(path string) chromium.Person {
	s.tb.Helper()
	person := browser.Person(s.tb)
	person.Open(s.Projection.URL() + path)
	return person
}

// visit brings someone to a page, who signs in with the token of a name.
func (s site) visit(name, path string) chromium.Person {
	s.tb.Helper()
	person := s.arrive(path)
	person.Fill("Token", s.Token(name))
	person.Press("Sign in")
	person.SeeNo("Sign in to Belay")
	return person
}

// sentence is a refusal as the console shows it.
func sentence(refusal contracts.Receipt) string {
	return strings.ToUpper(refusal.Detail[:1]) + refusal.Detail[1:]
}
