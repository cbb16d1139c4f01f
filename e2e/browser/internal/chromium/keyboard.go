package chromium

import (
	"context"

	"github.com/go-rod/rod/lib/input"
	"github.com/go-rod/rod/lib/proto"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/e2e/internal/harness"
)

// Key is a key, with those that are held down meanwhile.
type Key struct {
	key  input.Key
	held int
}

// The keys that do more than type.
var (
	Tab       = Key{input.Tab, 0}
	ShiftTab  = Key{input.Tab, input.ModifierShift}
	Enter     = Key{input.Enter, 0}
	CtrlEnter = Key{input.Enter, input.ModifierControl}
)

// Hit presses a key and lets it go, wherever the focus is. The browser takes it as a
// keyboard's, and so does what it would not for a script's event, such as submit a form.
func (p Person) Hit(k Key) {
	p.tb.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), harness.Patience)
	defer cancel()
	for _, move := range []proto.InputDispatchKeyEventType{proto.InputDispatchKeyEventTypeKeyDown, proto.InputDispatchKeyEventTypeKeyUp} {
		require.NoError(p.tb, k.key.Encode(move, k.held).Call(p.page.Context(ctx)))
	}
}

// Type hits the key of each character, which must be ASCII.
func (p Person) Type(text string) {
	p.tb.Helper()
	for _, character := range text {
		p.Hit(Key{key: input.Key(character)})
	}
}

// Reach waits until a control can be used, and hits a key until that has the focus.
func (p Person) Reach(name string, by Key) {
	p.tb.Helper()
	const mostHits = 50
	for range mostHits {
		if p.Focused(name) {
			return
		}
		p.Hit(by)
	}
	p.tb.Fatalf("the keyboard does not reach %q", name)
}

// Focused reports whether a control has the focus, once it can be used.
func (p Person) Focused(name string) bool {
	p.tb.Helper()
	return p.until("the control", name, "const c = eyes.control(it, beside); if (c) return String(c === document.activeElement)") == "true"
}
