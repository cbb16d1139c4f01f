package shim

import (
	"bytes"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/fixture"
)

// A node that was upgraded while it was down reads the records of the release before.
func TestTheRecordsOfAnEarlierReleaseAreRead(t *testing.T) {
	fixture.Bodies(t, "testdata/facts.txt", fixture.Kinds{"facts": new(facts)}, contracts.JSON)
	fixture.Facts(t, "testdata/names.txt", fixture.Constants(t))
}

func FuzzRecord(f *testing.F) {
	const started = `{"isolation":"namespace","boot":"b"}` + "\n" + `{"shim":{"pid":7,"start":9}}` + "\n"
	for _, seed := range []string{"", started, started + `{"dead":true}` + "\n", started + `{"dea`, started + `{"later":[1]}`, "\x00\x00"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, record string) {
		read, damage := readFacts(strings.NewReader(record))
		if read.Dead {
			require.Contains(t, record, "true", "nothing but the shim's word proves a death")
		}
		var written bytes.Buffer
		require.NoError(t, note(&written, read))
		again, err := readFacts(&written)
		require.NoError(t, err)
		require.Equal(t, read, again)

		if damage == nil {
			torn, err := readFacts(strings.NewReader(record + "\n" + `{"dead":tr`))
			require.Error(t, err)
			require.Equal(t, read, torn, "a torn write adds nothing, and takes nothing away")
		}
	})
}
