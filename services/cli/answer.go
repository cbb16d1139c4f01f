package cli

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
)

func (a *app) answer() *cobra.Command {
	var asJSON bool
	cmd := a.commanding(&cobra.Command{
		Use:   "answer THREAD [REQUEST] VALUE",
		Short: "Answer a question, or give the result of one of the thread's tools",
		Long: `Answer a question, or give the result of one of the thread's tools. REQUEST may be
left out when exactly one is open.

VALUE is text if the request's schema wants a string, and otherwise JSON. A form
with one field also takes that field's value alone. A VALUE of - is read from
stdin. Put -- before one that starts with a dash.`,
		Example: `  belay answer fix "use the staging database"
  belay answer fix q3 '{"rows": 12}'`,
		Args:              cobra.RangeArgs(2, 3),
		ValidArgsFunction: a.complete(a.threadNames, a.requestIDs),
		RunE: a.answering(func(ctx context.Context, args []string) error {
			thread, named, last := args[0], args[1:len(args)-1], args[len(args)-1]
			text, err := a.textOf(ctx, []string{last})
			if err != nil {
				return err
			}
			request, err := a.chooseRequest(ctx, thread, named)
			if err != nil {
				return err
			}
			if len(named) == 0 && strings.EqualFold(last, request.ID) {
				return usage("the value is missing").try("Use %s.", a.waysToAnswer(thread, request))
			}
			if last == "-" {
				text = strings.TrimSuffix(strings.TrimSuffix(text, "\n"), "\r")
			}
			value, err := valueFor(request, text)
			if asJSON {
				value, err = parseValue(text)
			}
			if err != nil {
				return unreadable(request, err)
			}
			return a.settle(ctx, thread, request, &contracts.Answer{Value: value}, "answered")
		}),
	})
	cmd.Flags().BoolVar(&asJSON, "as-json", false, "read VALUE as JSON, whatever the schema wants")
	return cmd
}

func unreadable(request contracts.Ask, err error) *failure {
	failure := usage("the value is no usable JSON: %v", err)
	if request.Schema != "" {
		return failure.try("It must match %s", request.Schema)
	}
	return failure
}

// valueFor reads what someone typed in answer to a request.
func valueFor(request contracts.Ask, text string) (contracts.Value, error) {
	var form struct{ Properties map[string]contracts.Value }
	_ = request.Schema.Decode(&form) // A schema may also be true or false.
	if request.Kind == contracts.KindQuestion && len(form.Properties) == 1 && !strings.HasPrefix(strings.TrimSpace(text), "{") {
		for name, schema := range form.Properties {
			field, err := readValue(schema, text)
			if err != nil {
				return "", err
			}
			return contracts.ValueOf(map[string]contracts.Value{name: field})
		}
	}
	return readValue(request.Schema, text)
}

func readValue(schema contracts.Value, text string) (contracts.Value, error) {
	var wants struct{ Type any }
	_ = schema.Decode(&wants) // A schema may also be true or false.
	literal, _ := contracts.ValueOf(text)
	parsed, err := parseValue(text)
	fits := func(v contracts.Value) bool { return v.Check(schema) == nil }
	switch trimmed := strings.TrimSpace(text); {
	case wants.Type == "string":
		return literal, nil
	case err == nil && (fits(parsed) || !fits(literal)):
		return parsed, nil
	// A slip in a structure must not turn it into a string.
	case err != nil && (strings.HasPrefix(trimmed, "{") || strings.HasPrefix(trimmed, "[")):
		return "", err
	}
	return literal, nil
}

func parseValue(text string) (value contracts.Value, err error) {
	if err = value.UnmarshalJSON([]byte(text)); err == nil && value == "" {
		err = errors.New("null is no answer")
	}
	return value, err
}
