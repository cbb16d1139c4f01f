package draft

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/exit"
)

func TestWhatIsPipedJoinsTheMessageOrIsAttached(t *testing.T) {
	const joined = "why?\n\n<stdin>\ncafé\n</stdin>"
	long := strings.Repeat("x", contracts.MaxBody)
	for name, c := range map[string]struct {
		text, piped      string
		shell            bool
		want, attachedAs string
		refused          contracts.Code
	}{
		"text":                    {text: "why?", piped: "café\r\n", want: joined},
		"with a byte order mark":  {text: "why?", piped: "\ufeffcafé", want: joined},
		"UTF-16":                  {text: "why?", piped: "\xff\xfec\x00a\x00f\x00\xe9\x00", want: joined},
		"blank":                   {text: "why?", piped: " \n", want: "why?"},
		"alone":                   {piped: "café\n", want: "café\n"},
		"another encoding":        {text: "why?", piped: "caf\xe9", want: "why?", attachedAs: "stdin.txt"},
		"an image":                {text: "why?", piped: "\x89PNG\r\n\x1a\n\x00", want: "why?", attachedAs: "stdin"},
		"long":                    {text: "why?", piped: long, want: "why?", attachedAs: "stdin.txt"},
		"long and alone":          {piped: long, want: "The message is in the attached file stdin.txt.", attachedAs: "stdin.txt"},
		"too long to attach":      {text: "why?", piped: strings.Repeat("x", contracts.MaxAttachment+1), refused: contracts.CodeTooLarge},
		"after a shell's command": {text: "date", piped: "rm -r .", shell: true, want: "date", attachedAs: "stdin.txt"},
		"as a shell's command":    {piped: "date", shell: true, want: "date"},
		"too long for a shell":    {piped: long, shell: true, refused: contracts.CodeInvalid},
	} {
		t.Run(name, func(t *testing.T) {
			m := contracts.Send{Text: c.text}
			attachedAs, err := joinPiped(&m, []byte(c.piped), c.shell)
			if c.refused != "" {
				require.True(t, exit.RefusedAs(err, c.refused), err)
				return
			}
			require.NoError(t, err)
			require.Equal(t, []string{c.want, c.attachedAs}, []string{m.Text, attachedAs})
		})
	}
}
