package httpapi

import (
	"net/url"
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
)

// Each route takes a query or calls it invalid, and a text arrives as it was sent.
func FuzzQuery(f *testing.F) {
	for _, text := range []string{"limit=5&cursor=", "since=2030-01-31T09:00:00%2B05:30", "after=18446744073709551615", "a=%zz", "text=a;b", "revoked=1&revoked=0"} {
		f.Add(text)
	}
	all := routes()
	f.Fuzz(func(t *testing.T, text string) {
		for _, r := range all {
			if no := parseQuery(text, reflect.New(r.query).Interface()); no != nil {
				require.Equal(t, contracts.CodeInvalid, no.Code)
			}
		}
		var search contracts.SearchQuery
		require.Nil(t, parseQuery("text="+url.QueryEscape(text), &search))
		require.Equal(t, contracts.SearchQuery{Text: text}, search)
	})
}
