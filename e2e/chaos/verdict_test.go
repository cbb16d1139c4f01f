//go:build linux

package chaos

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/belay-run/belay/internal/verify"
)

// audit returns the auditor's findings by thread.
func (d *deployment) audit() map[string][]violation {
	var report verify.Report
	d.eventuallyEach(*patience, "the deployment is audited", func(ctx context.Context) (err error) {
		report, err = verify.Deployment(ctx, d.conn, verify.Options{})
		return err
	})
	found := map[string][]violation{}
	for _, v := range slices.Concat(report.Violations, report.Overdue) {
		found[v.Ref.Thread] = append(found[v.Ref.Thread], violation{v.Seq, fmt.Sprint("verify: ", v)})
	}
	return found
}

// convict adds the judge's findings to the auditor's, prints them with the events
// around them, and counts them.
func (d *deployment) convict(all histories, found map[string][]violation, judge func(*history) []violation) (count int) {
	const around, mostShown = 20, 5
	for thread, h := range all {
		found[thread] = append(found[thread], judge(h)...)
	}
	for _, thread := range slices.Sorted(maps.Keys(found)) {
		for _, v := range found[thread] {
			d.t.Errorf("%s: %s", thread, v.text)
			if count++; count <= mostShown {
				d.t.Log("\n" + all.of(thread).excerpt(max(v.near, around)-around, v.near+around))
			}
		}
	}
	if d.t.Failed() {
		for thread, h := range all {
			d.write(thread+".events", h.excerpt(0, math.MaxUint64))
		}
	}
	return count
}
