package httpapi

import (
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
)

// body reads up to limit bytes. The remedy is for a client that has sent more.
func (c *call) body(limit int64, remedy string) ([]byte, error) {
	body, err := io.ReadAll(http.MaxBytesReader(c.w, c.r.Body, limit))
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return nil, contracts.Refuse(contracts.CodeTooLarge, "the body has more than %d bytes: %s", limit, remedy)
	}
	if err != nil {
		return nil, contracts.Refuse(contracts.CodeInvalid, "the body did not arrive whole (%v): send it again", err)
	}
	return body, nil
}

// parameters returns the fields of a query's struct by their JSON names.
func parameters(query reflect.Type) map[string]reflect.StructField {
	fields := map[string]reflect.StructField{}
	for _, f := range reflect.VisibleFields(query) {
		if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); name != "" {
			fields[name] = f
		}
	}
	return fields
}

// parseQuery reads a query string into the struct at v, and refuses what it does not understand.
func parseQuery(text string, v any) *contracts.Refusal {
	values, err := url.ParseQuery(text)
	if err != nil {
		return contracts.Refuse(contracts.CodeInvalid, "the query cannot be read (%v): percent-encode its values", err)
	}
	query := reflect.ValueOf(v).Elem()
	known := parameters(query.Type())
	for _, name := range slices.Sorted(maps.Keys(values)) {
		field, ok := known[name]
		switch shown := contracts.Abridge(name, contracts.MaxName); {
		case len(known) == 0:
			return contracts.Refuse(contracts.CodeInvalid, "unknown parameter %q: this route takes none", shown)
		case !ok:
			return contracts.Refuse(contracts.CodeInvalid, "unknown parameter %q: the parameters are %s",
				shown, strings.Join(slices.Sorted(maps.Keys(known)), ", "))
		case len(values[name]) > 1:
			return contracts.Refuse(contracts.CodeInvalid, "the parameter %q is repeated: give it once", name)
		}
		if no := set(query.FieldByIndex(field.Index), name, values.Get(name)); no != nil {
			return no
		}
	}
	return nil
}

// set stores a text in a field. An empty text leaves the default, as a form's blank does.
func set(field reflect.Value, name, text string) *contracts.Refusal {
	if text == "" {
		return nil
	}
	var want string
	var err error
	switch target := field.Addr().Interface().(type) {
	case *bool:
		want = "true or false"
		*target, err = strconv.ParseBool(text)
	case *time.Time:
		want = "a time like 2030-01-31T09:00:00Z, with %2B for a +"
		*target, err = time.Parse(time.RFC3339, text)
	case *uint, *uint64:
		want = "a whole number from 0 up"
		var n uint64
		n, err = strconv.ParseUint(text, 10, 63) // SQLite's integers have a sign.
		field.SetUint(n)
	default:
		field.SetString(text)
	}
	if err != nil {
		return contracts.Refuse(contracts.CodeInvalid, "%s is %q: use %s", name, contracts.Abridge(text, contracts.MaxName), want)
	}
	return nil
}
