package httpapi

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

func TestAnyReplicaReadsAWriteAndResumesAStream(t *testing.T) {
	d, as := start(t)
	second := d.Add("projection")
	here, there := as("sender"), as("sender").on(second)
	here.command("send", hello)
	turn := d.Puppet.Turn()
	events := here.watch("", 0)
	turn.Say("one")
	events.until("agent.text")

	d.Projection.Kill()
	turn.End()
	events = there.watch("?after=1", events.seq, "Last-Event-ID", fmt.Sprint(events.seq))
	events.until("run.ended")
	there.command("send", hello)
	d.Puppet.Turn().End()
	second.Stop() // An open stream does not hold it up.
	d.Projection.Start()
	events = here.watch(fmt.Sprint("?after=", events.seq), events.seq)
	require.Equal(t, "r2", events.until("run.ended").Run)

	second.Start()
	for seq := uint64(0); seq < events.seq; {
		page := ok[contracts.EventPage](there.get(fmt.Sprint(mainThread, "/events?limit=2&after=", seq)))
		require.Contains(t, []int{1, 2}, len(page.Events))
		require.Equal(t, seq+1, page.Events[0].Seq)
		seq += uint64(len(page.Events))
	}
	want := []string{"main"}
	for i := range 10 {
		name := fmt.Sprint("t", i)
		want = append(want, name)
		receipt := ok[contracts.Receipt](here.post(project+"/threads/"+name+"/schedule", `{"agent": "puppet", "text": "x", "cron": "0 0 1 1 *"}`))
		require.Equal(t, receipt.Seq, ok[contracts.EventPage](there.get(project+"/threads/"+name+"/events")).Seq)
	}
	var listed []string
	for cursor, more := "", true; more; more = cursor != "" {
		page := ok[contracts.ThreadPage](here.get(project + "/threads?limit=4&cursor=" + url.QueryEscape(cursor)))
		require.LessOrEqual(t, len(page.Threads), 4)
		for _, thread := range page.Threads {
			listed = append(listed, thread.Thread)
		}
		cursor, here, there = page.Next, there, here
	}
	require.ElementsMatch(t, want, listed)
}

// narrow keeps a connection's buffers small at both ends. The sender's grows with
// the size of a segment, and on loopback would take megabytes.
func narrow(_, _ string, socket syscall.RawConn) (err error) {
	failed := socket.Control(func(fd uintptr) {
		err = errors.Join(
			syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, 4<<10),
			syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_MAXSEG, 536))
	})
	return errors.Join(failed, err)
}

func TestASlowReaderIsDroppedAndHoldsUpNoOne(t *testing.T) {
	d, as := start(t)
	u := as("sender")
	u.command("send", hello)
	turn := d.Puppet.Turn()
	slow, err := (&net.Dialer{Control: narrow}).DialContext(t.Context(), "tcp", strings.TrimPrefix(u.url, "http://"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = slow.Close() })
	_, err = fmt.Fprintf(slow, "GET %s/events HTTP/1.1\r\nHost: %s\r\nAccept: text/event-stream\r\nAuthorization: Bearer %s\r\n\r\n",
		mainThread, slow.RemoteAddr(), u.token)
	require.NoError(t, err)
	status := make([]byte, len("HTTP/1.1 200"))
	_, err = slow.Read(status)
	require.NoError(t, err)
	require.Equal(t, "HTTP/1.1 200", string(status))

	// JSON makes six bytes of each of these, so this is more than the kernel buffers.
	for range 10 {
		turn.Say(strings.Repeat("\x01", 16<<10))
	}
	turn.End()
	u.watch("", 0).until("run.ended")

	// Reading would make it a fast reader. A write fails once the other end is closed.
	require.Eventually(t, func() bool {
		_, err := slow.Write([]byte("\n"))
		return err != nil
	}, harness.Patience, 100*time.Millisecond)
}
