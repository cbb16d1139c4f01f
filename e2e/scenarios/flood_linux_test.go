package scenarios

import (
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/internal/api"
)

// memoryCap is in MiB. The race detector multiplies what a program takes.
func memoryCap() int {
	if build, _ := debug.ReadBuildInfo(); slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return 1024
	}
	return 256
}

func TestHostileBodiesAreRefusedUnderAMemoryCap(t *testing.T) {
	d, thread := start(t, harness.Options{})
	turn := begin(d, thread, "work")
	const most = contracts.MaxBody - 16
	for _, hostile := range []struct {
		name, body string
		code       contracts.Code
		copies     int
	}{
		{"oversized", `{"text": "` + strings.Repeat("x", 1000<<10) + `"}`, contracts.CodeTooLarge, 48},
		{"nested JSON", `{"value": ` + strings.Repeat("[", most), contracts.CodeInvalid, 16},
		{"nested MessagePack", "\x81\xa5value" + strings.Repeat("\x91", most), contracts.CodeInvalid, 16},
		{"wide MessagePack", "\x81\xa5value\xdd\x00\x03\xff\xf0" + strings.Repeat("\x80", most), contracts.CodeTooLarge, 100},
		{"wide JSON", `{"value": [` + strings.Repeat("{},", 80_000) + `{}]}`, contracts.CodeTooLarge, 100},
		{"the widest that is parsed", `{"value": [` + strings.Repeat("{},", contracts.MaxValues-4) + `{}]}`, contracts.CodeInvalid, 32},
		{"a list that lies", "\x81\xa5value\xdd\xff\xff\xff\xff", contracts.CodeInvalid, 64},
		{"a map that lies", "\xdf\xff\xff\xff\xff", contracts.CodeInvalid, 64},
		{"a string that lies", "\x81\xa4text\xdb\xff\xff\xff\xff", contracts.CodeInvalid, 64},
		{"lists that all lie", "\x81\xa5value" + strings.Repeat("\xdc\xff\xff", most/3), contracts.CodeInvalid, 16},
	} {
		for _, door := range []string{"belay.cmd.default.t%d.send", "belay.api.default.t%d.send", "belay.api.default.t%d.get"} {
			replies, err := d.Conn.SubscribeSync(d.Conn.NewInbox())
			require.NoError(t, err)
			for n := range hostile.copies {
				// They go to many threads, so that many queues work at once.
				require.NoError(t, d.Conn.PublishMsg(addressed(fmt.Sprintf(door, n), replies.Subject, []byte(hostile.body))))
			}
			for range hostile.copies {
				reply, err := replies.NextMsg(harness.Patience)
				require.NoError(t, err, "%s on %s", hostile.name, door)
				var receipt contracts.Receipt
				require.NoError(t, contracts.Unmarshal(reply.Data, &receipt))
				// Queries that find no room are turned away unread.
				if receipt.Code == contracts.CodeBusy && strings.HasSuffix(door, ".get") && hostile.copies*len(hostile.body) > api.WaitingBytes {
					continue
				}
				require.Equal(t, hostile.code, receipt.Code, "%s on %s: %s", hostile.name, door, receipt.Detail)
			}
		}
	}

	for _, s := range []*harness.Service{d.Dispatch, d.Node, d.Approval, d.Projection} {
		t.Logf("%s took %d MiB at most", s.Name, s.PeakMebibytes(t))
		require.Less(t, s.PeakMebibytes(t), memoryCap(), s.Name)
	}
	turn.End()
	thread.RequireEnd("r1", contracts.RunCompleted)
}
