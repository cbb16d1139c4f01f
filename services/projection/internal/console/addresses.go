package console

import (
	"net/url"
	"slices"

	"github.com/belay-run/belay/contracts"
)

func address(r contracts.Ref, child string) string {
	return withQuery("/p/"+r.Project+"/t/"+r.Thread, "child", child)
}

func apiAddress(r contracts.Ref, verb string) string {
	return "/v1/projects/" + r.Project + "/threads/" + r.Thread + "/" + verb
}

func changesAddress(r contracts.Ref, child, run string) string {
	return withQuery(address(r, "")+"/changes", "child", child, "run", run)
}

// withQuery takes names and values in turn, and leaves out the empty.
func withQuery(path string, pairs ...string) string {
	query := url.Values{}
	for pair := range slices.Chunk(pairs, 2) {
		if pair[1] != "" {
			query.Set(pair[0], pair[1])
		}
	}
	return (&url.URL{Path: path, RawQuery: query.Encode()}).String()
}
