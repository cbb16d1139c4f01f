package schema

import (
	_ "embed"
	"encoding/json"
	"reflect"
	"sync"

	"github.com/belay-run/belay/contracts"
)

// note is what the source says about a type, and reflection cannot.
type note struct {
	Text string `json:"text,omitempty"`
	// Fields are comments, by the field's name in JSON.
	Fields map[string]string `json:"fields,omitempty"`
	// Words are the type's constants.
	Words []word `json:"words,omitempty"`
}

type word struct {
	Word string `json:"word"`
	Text string `json:"text,omitempty"`
}

// notesFile is generated, as the service that serves the OpenAPI document has no source to read.
//
//go:embed notes.json
var notesFile []byte

var notes = sync.OnceValue(func() (byType map[string]note) {
	_ = json.Unmarshal(notesFile, &byType) // A test holds the file to what it should be.
	return byType
})

var contractsPath = reflect.TypeFor[contracts.Event]().PkgPath()

func noteOn(t reflect.Type) note {
	if t.PkgPath() != contractsPath {
		return note{}
	}
	return notes()[t.Name()]
}
