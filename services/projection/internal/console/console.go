// Package console serves the pages for people.
//
// A page is a frame around regions, and a region is a list of parts (page.go). The
// same address, asked for as an event stream, draws the page again whenever the
// rows change, and sends the parts that differ (live.go). Each connection starts
// from nothing, so a reload or another replica cannot lose or double anything.
//
// Pages only read. Their script posts commands to the HTTP API.
package console

import (
	"embed"
	"errors"
	"html/template"
	"log/slog"
	"net/http"
	"slices"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/seats"
	"github.com/belay-run/belay/services/projection/internal/access"
	"github.com/belay-run/belay/services/projection/internal/model"
)

//go:embed templates static
var files embed.FS

var templates = template.Must(template.New("").Funcs(functions).ParseFS(files, "templates/*.html"))

type console struct {
	models model.Reader
	bus    *bus.Bus
	pools  seats.Pools
	log    *slog.Logger
	fleet  *fleet
	// redrawing has a value for each live page that is being drawn.
	redrawing chan struct{}
}

// New returns the console. With oidc, its sign-in page offers the identity provider.
func New(models model.Reader, b *bus.Bus, pools seats.Pools, log *slog.Logger, oidc bool) http.Handler {
	c := &console{models: models, bus: b, pools: pools, log: log, fleet: &fleet{bus: b}, redrawing: make(chan struct{}, redrawsAtOnce)}
	mux := http.NewServeMux()
	mux.Handle("GET /static/{file}", http.FileServerFS(files))
	mux.HandleFunc("GET /signin", func(w http.ResponseWriter, r *http.Request) { c.signIn(w, r, oidc) })
	mux.HandleFunc("GET /{$}", c.home)
	mux.Handle("GET /p/{project}", c.serve(c.threads))
	mux.Handle("GET /p/{project}/new", c.serve(c.newThread))
	mux.Handle("GET /p/{project}/t/{thread}", c.serve(c.thread))
	mux.Handle("GET /p/{project}/t/{thread}/changes", c.serve(c.changes))
	mux.Handle("GET /inbox", c.serve(c.inbox))
	mux.Handle("GET /nodes", c.serve(c.nodes))
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		c.fail(w, r, contracts.Refuse(contracts.CodeNotFound, "there is no such page"))
	})
	return mux
}

func (c *console) home(w http.ResponseWriter, r *http.Request) {
	projects, err := c.projects(r.Context())
	if err != nil {
		c.fail(w, r, err)
		return
	}
	http.Redirect(w, r, "/p/"+firstOf(projects), http.StatusSeeOther)
}

func firstOf(projects []string) string {
	if len(projects) == 0 || slices.Contains(projects, contracts.DefaultProject) {
		return contracts.DefaultProject
	}
	return projects[0]
}

var signInErrors = map[string]string{
	"token":  "That token is not known here. Check that you copied all of it.",
	"link":   "That link has expired. Run “belay console” for a new one.",
	"oidc":   "Your identity provider did not sign you in. Try again.",
	"groups": "None of your groups has a role in Belay. Ask an admin to add one.",
}

func (c *console) signIn(w http.ResponseWriter, r *http.Request, oidc bool) {
	c.write(w, http.StatusOK, "signin", map[string]any{"OIDC": oidc, "Next": r.FormValue("next"), "Error": signInErrors[r.FormValue("error")]})
}

func (c *console) fail(w http.ResponseWriter, r *http.Request, err error) {
	no, refused := errors.AsType[*contracts.Refusal](err)
	status, title, back := http.StatusServiceUnavailable, "Belay cannot show this now", "/"
	switch {
	case !refused:
		c.log.Warn("a page failed", "path", r.URL.Path, "error", err)
		no = contracts.Refuse(contracts.CodeBusy, "something went wrong on the server: try again shortly")
	case no.Code == contracts.CodeNotFound:
		status, title = http.StatusNotFound, "Not found"
	case no.Code == contracts.CodeDeleted:
		status, title, back = http.StatusGone, "Deleted", "/p/"+r.PathValue("project")
	case no.Code != contracts.CodeBusy:
		status, title = http.StatusBadRequest, "That address is not right"
	}
	if status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "1")
	}
	c.write(w, status, "failure", map[string]any{"Title": title, "Detail": no.Detail, "Back": back, "Name": access.From(r.Context()).Name})
}
