package wording

import (
	"time"

	"github.com/belay-run/belay/contracts"
)

// Slept says what a sleep means for the thread.
func Slept(d *contracts.ThreadSlept) string {
	slept := (time.Duration(d.SleptMS) * time.Millisecond).Round(time.Second)
	return "Belay stood still for " + slept.String() + ", which counts against no limit or expiry"
}
